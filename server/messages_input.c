/* An Anthropic request as a chat request. */
#include <string.h>

#include "prompts.h"
#include "transcript.h"

/* Claude Code starts its system prompt with a line that changes in every request, which would
 * leave no prefix to reuse. */
static void add_without_billing_line(transcript *t, const fr_json *text)
{
    static const char BILLING[] = "x-anthropic-billing-header:";
    size_t skipped = 0;
    if (strcmp(t->role, "system") == 0 && strncmp(text->text, BILLING, strlen(BILLING)) == 0) {
        skipped = strcspn(text->text, "\n");
        skipped += strspn(text->text + skipped, "\n");
        if (skipped == text->count) return;
    }
    add_text(t, text->text + skipped, text->count - skipped);
}

static fr_status add_text_block(transcript *t, const fr_json *block, fr_error *error)
{
    if (!field_is(block, "type", "text")) return refuse_content(block, error);
    const fr_json *text;
    FR_TRY(require_field(block, "text", FR_JSON_STRING, &text, error));
    add_without_billing_line(t, text);
    return FR_OK;
}

/* A string or text blocks under `key`, if there is anything. */
static fr_status add_texts(transcript *t, const fr_json *object, const char *key, fr_error *error)
{
    const fr_json *content = fr_json_get(object, key);
    if (fr_json_is(content, FR_JSON_STRING)) {
        add_without_billing_line(t, content);
        return FR_OK;
    }
    FR_TRY(get_field(object, key, FR_JSON_ARRAY, &content, error));
    EACH_ITEM (block, content) FR_TRY(add_text_block(t, block, error));
    return FR_OK;
}

static fr_status add_tool_use(transcript *t, const fr_json *block, fr_error *error)
{
    const fr_json *id, *name, *input;
    FR_TRY(require_field(block, "id", FR_JSON_STRING, &id, error));
    FR_TRY(require_field(block, "name", FR_JSON_STRING, &name, error));
    FR_TRY(require_field(block, "input", FR_JSON_OBJECT, &input, error));
    fr_buffer arguments = {0};
    put(&arguments, "%p", input);
    add_call(t, id, name, fr_buffer_text(&arguments), arguments.size);
    t->calls.failed |= arguments.failed;
    fr_buffer_free(&arguments);
    return FR_OK;
}

static fr_status add_block(transcript *t, const char *role, const fr_json *block, fr_error *error)
{
    if (field_is(block, "type", "tool_result")) {
        start_message(t, "tool");
        FR_TRY(require_field(block, "tool_use_id", FR_JSON_STRING, &t->call_id, error));
        return add_texts(t, block, "content", error);
    }
    if (t->role != role) start_message(t, role);
    if (field_is(block, "type", "tool_use")) return add_tool_use(t, block, error);
    if (field_is(block, "type", "redacted_thinking")) return FR_OK;
    if (!field_is(block, "type", "thinking")) return add_text_block(t, block, error);
    const fr_json *thinking;
    FR_TRY(require_field(block, "thinking", FR_JSON_STRING, &thinking, error));
    fr_buffer_append(&t->reasoning, thinking->text, thinking->count);
    return FR_OK;
}

/* As in Anthropic's API, neighbours of one role make one turn. A late system message stays late. */
static fr_status add_message(transcript *t, const fr_json *message, fr_error *error)
{
    static const char *const ROLES[] = {"user", "assistant", "system", NULL};
    const char *const *role = ROLES;
    while (*role && !field_is(message, "role", *role)) role++;
    if (!*role) return fr_fail(error, FR_ERR_MALFORMED, "role must be user, assistant or system");
    const fr_json *content = fr_json_get(message, "content");
    if (!content) return fr_fail(error, FR_ERR_MALFORMED, "content is missing");
    EACH_ITEM (block, content) FR_TRY(add_block(t, *role, block, error));
    if (items_begin(content)) return FR_OK;
    if (t->role != *role) start_message(t, *role);
    return add_texts(t, message, "content", error);
}

static fr_status put_tools(transcript *t, const fr_json *body, fr_error *error)
{
    const fr_json *tools, *name, *schema;
    FR_TRY(get_field(body, "tools", FR_JSON_ARRAY, &tools, error));
    if (!items_begin(tools)) return FR_OK;
    put(&t->request, "'tools':[");
    EACH_ITEM (tool, tools) {
        FR_TRY(require_field(tool, "name", FR_JSON_STRING, &name, error));
        FR_TRY(get_field(tool, "input_schema", FR_JSON_OBJECT, &schema, error));
        /* The others are tools that Anthropic runs, such as web search. */
        if (!fr_json_get(tool, "type") || field_is(tool, "type", "custom"))
            put_tool(t, tool, schema);
    }
    put(&t->request, "]");
    return FR_OK;
}

static fr_status put_tool_choice(transcript *t, const fr_json *body, fr_error *error)
{
    const fr_json *wanted, *name;
    FR_TRY(get_field(body, "tool_choice", FR_JSON_OBJECT, &wanted, error));
    if (!wanted) return FR_OK;
    if (field_is(wanted, "type", "tool")) {
        FR_TRY(require_field(wanted, "name", FR_JSON_STRING, &name, error));
        put(&t->request, "'tool_choice':{'type':'function','function':{'name':%p}}", name);
    } else if (field_is(wanted, "type", "any")) {
        put(&t->request, "'tool_choice':'required'");
    } else if (field_is(wanted, "type", "auto") || field_is(wanted, "type", "none")) {
        put_member(&t->request, "tool_choice", fr_json_get(wanted, "type"));
    } else {
        return fr_fail(error, FR_ERR_MALFORMED, "tool_choice.type must be auto, any, tool or none");
    }
    if (fr_json_bool(fr_json_get(wanted, "disable_parallel_tool_use"), false))
        put(&t->request, "'parallel_tool_calls':false");
    return FR_OK;
}

static fr_status put_output(transcript *t, const fr_json *body, fr_error *error)
{
    const fr_json *thinking, *config, *format, *schema;
    FR_TRY(get_field(body, "thinking", FR_JSON_OBJECT, &thinking, error));
    if (thinking)
        put(&t->request, "'chat_template_kwargs':{'enable_thinking':%i}",
            !field_is(thinking, "type", "disabled"));
    put_member(&t->request, "thinking_budget_tokens", fr_json_get(thinking, "budget_tokens"));

    FR_TRY(get_field(body, "output_config", FR_JSON_OBJECT, &config, error));
    FR_TRY(get_field(config, "format", FR_JSON_OBJECT, &format, error));
    if (!format) FR_TRY(get_field(body, "output_format", FR_JSON_OBJECT, &format, error));
    if (!format) return FR_OK;
    FR_TRY(require_field(format, "schema", FR_JSON_OBJECT, &schema, error));
    put_schema(t, schema);
    return FR_OK;
}

fr_status transcribe_messages(const fr_json *body, transcript *t, fr_error *error)
{
    const fr_json *messages;
    FR_TRY(require_field(body, "messages", FR_JSON_ARRAY, &messages, error));
    if (messages->count == 0) return fr_fail(error, FR_ERR_MALFORMED, "messages is empty");
    start_message(t, "system");
    FR_TRY(add_texts(t, body, "system", error));
    if (t->text.size == 0) t->role = NULL; /* the template may have one of its own */
    EACH_ITEM (message, messages) {
        const fr_status status = add_message(t, message, error);
        if (status == FR_OK) continue;
        fr_error_prefix(error, "messages[%zu]", (size_t)(message - messages->items));
        return status;
    }
    end_messages(t);
    FR_TRY(put_tools(t, body, error));
    FR_TRY(put_tool_choice(t, body, error));
    return put_output(t, body, error);
}
