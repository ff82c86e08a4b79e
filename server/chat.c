/* OpenAI's chat completions. */
#include "prompts.h"
#include "report.h"
#include "settings.h"

static void open_object(job *j)
{
    put(&j->out,
        "{'id':%s,'object':%s,'created':%zu,'model':%s,'system_fingerprint':%s,'choices':[",
        reply_id(j, "chatcmpl-").text, j->stream ? "chat.completion.chunk" : "chat.completion",
        j->created, j->served->name, "forerun-" FR_VERSION);
}

static void put_choice_logprobs(job *j, const choice *c, size_t first)
{
    if (!j->logprobs || first == c->tokens_read) {
        put(&j->out, "'logprobs':null");
        return;
    }
    put(&j->out, "'logprobs':{'refusal':null,'content':");
    put_logprobs(j, c, first);
    put(&j->out, "}");
}

static void open_delta(job *j, const choice *c)
{
    open_event(j, NULL);
    open_object(j);
    put(&j->out, "{'index':%zu,'delta':{", c->index);
}

/* For a delta that speaks for no tokens. Leaves the chunk open. */
static void close_plain_delta(job *j)
{
    put(&j->out, "},'logprobs':null,'finish_reason':null}]");
}

static void progress(job *j, const choice *c)
{
    open_delta(j, c);
    close_plain_delta(j);
    put_progress(j, c);
    close_event(j);
}

static void begin(job *j, const choice *c)
{
    open_delta(j, c);
    put(&j->out, "'role':'assistant','content':null");
    close_plain_delta(j);
    close_event(j);
}

static void open_part(job *j, const choice *c, const part *p)
{
    if (p->kind != PART_CALL) return;
    open_delta(j, c);
    put(&j->out,
        "'tool_calls':[{'index':%zu,'id':%s,'type':'function',"
        "'function':{'name':%s,'arguments':''}}]",
        p->call_index, p->call_id, p->name);
    close_plain_delta(j);
    close_event(j);
}

static void grow(job *j, const choice *c, const part *p, const char *text, size_t size)
{
    open_delta(j, c);
    if (p->kind == PART_CALL) {
        put(&j->out, "'tool_calls':[{'index':%zu,'function':{'arguments':%.*s}}]}", p->call_index,
            (int)size, text);
    } else {
        put(&j->out, "%s:%.*s}", p->kind == PART_TEXT ? "content" : "reasoning_content", (int)size,
            text);
    }
    put_choice_logprobs(j, c, c->tokens_sent);
    put(&j->out, "'finish_reason':null}]");
    put_extras(j, c);
    close_event(j);
}

static void finish(job *j, const choice *c)
{
    open_delta(j, c);
    put(&j->out, "}");
    put_choice_logprobs(j, c, c->tokens_sent);
    put(&j->out, "'finish_reason':%s}]", finish_reason(c));
    put_last_extras(j, c);
    close_event(j);
}

static void end(job *j)
{
    end_openai_stream(j, open_object);
}

static void put_message(fr_buffer *out, const fr_message *m)
{
    put(out, "'message':{'role':'assistant','content':");
    if (m->call_count && m->content_size == 0) {
        put(out, "null");
    } else {
        put(out, "%.*s", (int)m->content_size, m->content);
    }
    if (m->reasoning_size)
        put(out, "'reasoning_content':%.*s", (int)m->reasoning_size, m->reasoning);
    if (m->call_count) put(out, "'tool_calls':[");
    for (size_t i = 0; i < m->call_count; i++) {
        const fr_tool_call *call = m->calls[i];
        put(out, "{'id':%s,'type':'function','function':{'name':%s,'arguments':%.*s}}", call->id,
            call->name, (int)call->arguments_size, call->arguments);
    }
    if (m->call_count) put(out, "]");
    put(out, "}");
}

static void whole(job *j)
{
    open_object(j);
    for (const choice *c = j->choices; c < j->choices + j->choice_count; c++) {
        put(&j->out, "{'index':%zu", c->index);
        put_message(&j->out, fr_reply_message(c->reply));
        put_choice_logprobs(j, c, 0);
        put(&j->out, "'finish_reason':%s}", finish_reason(c));
    }
    put(&j->out, "]");
    put_totals(j);
    put(&j->out, "}");
}

static const api CHAT = {progress,         begin,      open_part,     grow,
                         .finish = finish, .end = end, .whole = whole};

/* A template would drop any other part, or print it as Python, and the model would answer without
 * it. A tool's result may be an array of anything but media. */
static fr_status check_part(const fr_json *item, bool from_tool, fr_error *error)
{
    const fr_json *field;
    if (field_is(item, "type", "text"))
        return require_field(item, "text", FR_JSON_STRING, &field, error);
    const bool is_media = field_is(item, "type", "image_url") ||
                          field_is(item, "type", "input_audio") || field_is(item, "type", "file");
    if (field_is(item, "type", "thinking") || (from_tool && !is_media)) return FR_OK;
    FR_TRY(require_field(item, "type", FR_JSON_STRING, &field, error));
    return refuse_content(item, error);
}

static fr_status check_parts(const fr_json *messages, fr_error *error)
{
    EACH_ITEM (message, messages) {
        const bool from_tool =
            field_is(message, "role", "tool") || field_is(message, "role", "ipython");
        EACH_ITEM (item, fr_json_get(message, "content")) {
            const fr_status status = check_part(item, from_tool, error);
            if (status == FR_OK) continue;
            fr_error_prefix(error, "messages[%zu].content", (size_t)(message - messages->items));
            return status;
        }
    }
    return FR_OK;
}

static fr_status read_messages(job *j, fr_error *error)
{
    FR_TRY(check_parts(fr_json_get(j->body, "messages"), error));
    return read_chat(j, j->exchange->body.data, j->exchange->body.size, error);
}

fr_status serve_chat(job *j, fr_error *error)
{
    j->api = &CHAT;
    FR_TRY(read_settings(j, error));
    FR_TRY(read_copies(j, error));
    FR_TRY(get_bool(j->body, "logprobs", &j->logprobs, error));
    FR_TRY(get_integer(j->body, "top_logprobs", 0, INT32_MAX, &j->options.top_logprobs, error));
    j->logprobs |= j->options.top_logprobs > 0;
    FR_TRY(read_messages(j, error));
    /* The task's own grammar knows nothing of a client's triggers. */
    const bool lazy = fr_json_bool(fr_json_get(j->body, "grammar_lazy"), false);
    return lazy ? read_constraint(j, error) : FR_OK;
}

fr_status serve_chat_render(job *j, fr_error *error)
{
    FR_TRY(read_messages(j, error));
    put(&j->out, "{");
    put_ids(&j->out, "token_ids", j->prompts->ids, j->prompts->count);
    put(&j->out, "}");
    return FR_OK;
}

fr_status serve_chat_count(job *j, fr_error *error)
{
    FR_TRY(read_messages(j, error));
    put_input_tokens(j);
    return FR_OK;
}

fr_status serve_apply_template(job *j, fr_error *error)
{
    FR_TRY(read_messages(j, error));
    const fr_chat_task_info *info = fr_chat_task_get_info(j->task);
    put(&j->out, "{'prompt':%.*s}", (int)info->prompt_size, info->prompt);
    return FR_OK;
}
