#include "transcript.h"

#include <string.h>

#include "base/alloc.h"
#include "prompts.h"

static void end_message(transcript *t)
{
    fr_buffer *out = &t->request;
    if (t->role) {
        put(out, "{'role':%s,'content':%.*s", t->role, BUFFER(t->text));
        put_member(out, "tool_call_id", t->call_id);
        if (t->reasoning.size) put(out, "'reasoning_content':%.*s", BUFFER(t->reasoning));
        if (t->calls.size) {
            put(out, "'tool_calls':[");
            append_and_free(out, &t->calls);
            put(out, "]");
        }
        put(out, "}");
    }
    out->failed |= t->text.failed || t->reasoning.failed || t->calls.failed;
    fr_buffer_free(&t->text);
    fr_buffer_free(&t->reasoning);
    fr_buffer_free(&t->calls);
    t->role = NULL;
    t->call_id = NULL;
}

void start_message(transcript *t, const char *role)
{
    end_message(t);
    t->role = role;
}

void add_text(transcript *t, const char *text, size_t size)
{
    if (t->text.size && strcmp(t->role, "assistant") != 0) fr_buffer_putc(&t->text, '\n');
    fr_buffer_append(&t->text, text, size);
}

void add_call(transcript *t, const fr_json *id, const fr_json *name, const char *arguments,
              size_t size)
{
    put(&t->calls, "{'id':%p,'type':'function','function':{'name':%p,'arguments':%.*s}}", id, name,
        (int)size, arguments);
}

void end_messages(transcript *t)
{
    end_message(t);
    put(&t->request, "]");
}

void put_tool(transcript *t, const fr_json *tool, const fr_json *parameters)
{
    put(&t->request, "{'type':'function','function':{'name':%p", fr_json_get(tool, "name"));
    put_member(&t->request, "description", fr_json_get(tool, "description"));
    put_member(&t->request, "parameters", parameters);
    put(&t->request, "}}");
}

void put_schema(transcript *t, const fr_json *schema)
{
    put(&t->request, "'response_format':{'type':'json_schema','json_schema':{'schema':%p}}",
        schema);
}

fr_status read_transcript(job *j, fr_status (*write)(const fr_json *, transcript *, fr_error *),
                          fr_error *error)
{
    /* llama-server's own fields. They come last, so they win over what `write` has made. */
    static const char *const PASSED_ON[] = {"chat_template_kwargs",
                                            "grammar",
                                            "lark",
                                            "regex",
                                            "json_schema",
                                            "reasoning_format",
                                            "thinking_budget_tokens",
                                            "reasoning_budget_tokens"};
    transcript t = {0};
    put(&t.request, "{'messages':[");
    fr_status status = write(j->body, &t, error);
    end_message(&t);
    for (size_t i = 0; i < FR_COUNT_OF(PASSED_ON); i++)
        put_member(&t.request, PASSED_ON[i], fr_json_get(j->body, PASSED_ON[i]));
    put(&t.request, "}");
    if (status == FR_OK && t.request.failed) status = fr_fail_memory(error);
    if (status == FR_OK) status = read_chat(j, t.request.data, t.request.size, error);
    fr_buffer_free(&t.request);
    return status;
}
