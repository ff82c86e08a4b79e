/* A request of OpenAI's Responses API as a chat request. */
#include <string.h>

#include "prompts.h"
#include "transcript.h"

/* A string or text parts under `key`. */
static fr_status add_texts(transcript *t, const fr_json *item, const char *key, fr_error *error)
{
    const fr_json *content = fr_json_get(item, key);
    if (fr_json_is(content, FR_JSON_STRING)) {
        add_text(t, content->text, content->count);
        return FR_OK;
    }
    FR_TRY(require_field(item, key, FR_JSON_ARRAY, &content, error));
    EACH_ITEM (piece, content) {
        const fr_json *text = fr_json_get(piece, "text");
        if (!text) text = fr_json_get(piece, "refusal");
        if (!fr_json_is(text, FR_JSON_STRING)) return refuse_content(piece, error);
        add_text(t, text->text, text->count);
    }
    return FR_OK;
}

/* An assistant's turn comes as several items: reasoning, a message and calls. */
static void join_assistant(transcript *t)
{
    if (!t->role || strcmp(t->role, "assistant") != 0) start_message(t, "assistant");
}

static fr_status add_message(transcript *t, const fr_json *item, fr_error *error)
{
    const fr_json *role;
    FR_TRY(require_field(item, "role", FR_JSON_STRING, &role, error));
    field_is(item, "role", "assistant") ? join_assistant(t) : start_message(t, role->text);
    return add_texts(t, item, "content", error);
}

static void add_reasoning(transcript *t, const fr_json *item)
{
    const fr_json *content = fr_json_get(item, "content");
    join_assistant(t);
    EACH_ITEM (piece, items_begin(content) ? content : fr_json_get(item, "summary"))
        fr_buffer_puts(&t->reasoning, fr_json_string(fr_json_get(piece, "text"), ""));
}

static fr_status add_function_call(transcript *t, const fr_json *item, fr_error *error)
{
    const fr_json *id, *name, *arguments;
    FR_TRY(require_field(item, "call_id", FR_JSON_STRING, &id, error));
    FR_TRY(require_field(item, "name", FR_JSON_STRING, &name, error));
    FR_TRY(require_field(item, "arguments", FR_JSON_STRING, &arguments, error));
    join_assistant(t);
    add_call(t, id, name, arguments->text, arguments->count);
    return FR_OK;
}

static fr_status add_item(transcript *t, const fr_json *item, fr_error *error)
{
    const char *type = fr_json_string(fr_json_get(item, "type"), "message");
    if (strcmp(type, "message") == 0) return add_message(t, item, error);
    if (strcmp(type, "function_call") == 0) return add_function_call(t, item, error);
    if (strcmp(type, "function_call_output") == 0) {
        start_message(t, "tool");
        FR_TRY(require_field(item, "call_id", FR_JSON_STRING, &t->call_id, error));
        return add_texts(t, item, "output", error);
    }
    if (strcmp(type, "reasoning") != 0)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "items of type '%.100s' are not supported", type);
    add_reasoning(t, item);
    return FR_OK;
}

static fr_status add_input(transcript *t, const fr_json *body, fr_error *error)
{
    const fr_json *input = fr_json_get(body, "input");
    if (!fr_json_is(input, FR_JSON_ARRAY)) {
        start_message(t, "user");
        return add_texts(t, body, "input", error);
    }
    if (input->count == 0) return fr_fail(error, FR_ERR_MALFORMED, "input is empty");
    EACH_ITEM (item, input) {
        const fr_status status = add_item(t, item, error);
        if (status == FR_OK) continue;
        fr_error_prefix(error, "input[%zu]", (size_t)(item - input->items));
        return status;
    }
    return FR_OK;
}

/* Tools that OpenAI would run, such as web search, are left out. */
static fr_status put_tools(transcript *t, const fr_json *body, fr_error *error)
{
    const fr_json *tools, *name, *wanted = fr_json_get(body, "tool_choice");
    FR_TRY(get_field(body, "tools", FR_JSON_ARRAY, &tools, error));
    size_t count = 0;
    EACH_ITEM (tool, tools) {
        if (!field_is(tool, "type", "function")) continue;
        FR_TRY(require_field(tool, "name", FR_JSON_STRING, &name, error));
        if (count++ == 0) put(&t->request, "'tools':[");
        put_tool(t, tool, fr_json_get(tool, "parameters"));
    }
    if (count) put(&t->request, "]");
    if (field_is(wanted, "type", "function")) {
        put(&t->request, "'tool_choice':{'type':'function','function':{'name':%p}}",
            fr_json_get(wanted, "name"));
    } else {
        put_member(&t->request, "tool_choice", wanted);
    }
    put_member(&t->request, "parallel_tool_calls", fr_json_get(body, "parallel_tool_calls"));
    return FR_OK;
}

static fr_status put_output(transcript *t, const fr_json *body, fr_error *error)
{
    const fr_json *reasoning, *text, *format, *schema;
    FR_TRY(get_field(body, "reasoning", FR_JSON_OBJECT, &reasoning, error));
    put_member(&t->request, "reasoning_effort", fr_json_get(reasoning, "effort"));
    FR_TRY(get_field(body, "text", FR_JSON_OBJECT, &text, error));
    FR_TRY(get_field(text, "format", FR_JSON_OBJECT, &format, error));
    if (!field_is(format, "type", "json_schema")) {
        put_member(&t->request, "response_format", format);
        return FR_OK;
    }
    FR_TRY(require_field(format, "schema", FR_JSON_OBJECT, &schema, error));
    put_schema(t, schema);
    return FR_OK;
}

fr_status transcribe_responses(const fr_json *body, transcript *t, fr_error *error)
{
    if (fr_json_get(body, "previous_response_id") || fr_json_get(body, "conversation"))
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "this server stores nothing, so it takes no previous_response_id or "
                       "conversation; send the earlier items as input");
    const fr_json *instructions;
    FR_TRY(get_field(body, "instructions", FR_JSON_STRING, &instructions, error));
    if (instructions && instructions->count) {
        start_message(t, "system");
        add_text(t, instructions->text, instructions->count);
    }
    FR_TRY(add_input(t, body, error));
    end_messages(t);
    FR_TRY(put_tools(t, body, error));
    return put_output(t, body, error);
}
