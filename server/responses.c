/* OpenAI's Responses API, without storage. A part is an output item. */
#include <stdio.h>

#include "base/alloc.h"
#include "report.h"
#include "settings.h"
#include "transcript.h"

static const struct {
    const char *id_prefix;
    const char *delta; /* the events' names */
    const char *done;
} KINDS[] = {
    [PART_TEXT] = {"msg", "response.output_text.delta", "response.output_text.done"},
    [PART_REASONING] = {"rs", "response.reasoning_text.delta", "response.reasoning_text.done"},
    [PART_CALL] = {"fc", "response.function_call_arguments.delta",
                   "response.function_call_arguments.done"},
};

static size_t index_of(const job *j, const part *p)
{
    return (size_t)(p - j->choices->parts);
}

static void put_item_id(job *j, const char *key, const part *p)
{
    char id[64];
    snprintf(id, sizeof id, "%s_%s_%zu", KINDS[p->kind].id_prefix, j->id, index_of(j, p));
    put(&j->out, "%s:%s", key, id);
}

static void put_content(job *j, const part *p)
{
    if (p->kind == PART_TEXT) {
        put(&j->out, "{'type':'output_text','text':%.*s,'annotations':[],'logprobs':[]}",
            BUFFER(p->text));
    } else {
        put(&j->out, "{'type':'reasoning_text','text':%.*s}", BUFFER(p->text));
    }
}

static void put_item(job *j, const part *p)
{
    put(&j->out, "{");
    put_item_id(j, "id", p);
    put(&j->out, "'status':%s", !p->closed ? "in_progress" : p->cut ? "incomplete" : "completed");
    if (p->kind == PART_CALL) {
        put(&j->out, "'type':'function_call','call_id':%s,'name':%s,'arguments':%.*s}", p->call_id,
            p->name, BUFFER(p->text));
        return;
    }
    if (p->kind == PART_TEXT) {
        put(&j->out, "'type':'message','role':'assistant','content':[");
    } else {
        put(&j->out, "'type':'reasoning','summary':[],'content':[");
    }
    if (p->text.size) put_content(j, p);
    put(&j->out, "]}");
}

/* A response repeats these fields of its request. */
static void put_echoes(job *j)
{
    static const char *const ECHOES[][2] = {
        {"instructions", "null"},    {"max_output_tokens", "null"},
        {"metadata", "{}"},          {"parallel_tool_calls", "true"},
        {"reasoning", "null"},       {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"tool_choice", "\"auto\""}, {"tools", "[]"},
    };
    for (size_t i = 0; i < FR_COUNT_OF(ECHOES); i++) {
        const fr_json *given = fr_json_get(j->body, ECHOES[i][0]);
        put(&j->out, "%s:", ECHOES[i][0]);
        given ? put(&j->out, "%p", given) : fr_buffer_puts(&j->out, ECHOES[i][1]);
    }
    put(&j->out, "'temperature':%g,'top_p':%g,'store':false", j->options.temperature,
        j->options.top_p);
}

/* Leaves the object open. */
static void open_response(job *j, const char *status)
{
    const choice *c = j->choices;
    put(&j->out, "{'id':%s,'object':'response','created_at':%zu,'model':%s,'status':%s",
        reply_id(j, "resp_").text, j->created, j->served->name, status);
    put_echoes(j);
    put(&j->out, "'output':[");
    for (size_t i = 0; i < c->part_count; i++) put_item(j, &c->parts[i]);
    put(&j->out, "]");
}

static void whole(job *j)
{
    const usage u = add_up_usage(j);
    const choice *c = j->choices;
    open_response(j, was_cut(c) ? "incomplete" : "completed");
    put(&j->out, "'error':null,'incomplete_details':");
    was_cut(c) ? put(&j->out, "{'reason':'max_output_tokens'}") : put(&j->out, "null");
    put(&j->out,
        "'usage':{'input_tokens':%zu,'input_tokens_details':{'cached_tokens':%zu,"
        "'cache_write_tokens':0},'output_tokens':%zu,'output_tokens_details':{'reasoning_tokens':%"
        "zu},"
        "'total_tokens':%zu}}",
        u.prompt, u.cached, u.generated, c->reasoning_tokens, u.prompt + u.generated);
}

/* Leaves the object open. */
static void open_typed(job *j, const char *type)
{
    open_event(j, type);
    put(&j->out, "{'type':%s,'sequence_number':", type);
    fr_buffer_putc(&j->out, SEQUENCE_NUMBER);
}

static void send_empty_response(job *j, const char *type)
{
    open_typed(j, type);
    put(&j->out, "'response':");
    open_response(j, "in_progress");
    put(&j->out, "'error':null,'incomplete_details':null,'usage':null}");
    close_event(j);
}

static void begin(job *j, const choice *c)
{
    (void)c;
    send_empty_response(j, "response.created");
    send_empty_response(j, "response.in_progress");
}

static void send_item(job *j, const char *type, const part *p)
{
    open_typed(j, type);
    put(&j->out, "'output_index':%zu,'item':", index_of(j, p));
    put_item(j, p);
    close_event(j);
}

static void open_part_event(job *j, const char *type, const part *p)
{
    open_typed(j, type);
    put_item_id(j, "item_id", p);
    put(&j->out, "'output_index':%zu", index_of(j, p));
    if (p->kind != PART_CALL) put(&j->out, "'content_index':0");
}

static void send_content(job *j, const char *type, const part *p)
{
    if (p->kind == PART_CALL) return;
    open_part_event(j, type, p);
    put(&j->out, "'part':");
    put_content(j, p);
    close_event(j);
}

static void open_part(job *j, const choice *c, const part *p)
{
    (void)c;
    send_item(j, "response.output_item.added", p);
    send_content(j, "response.content_part.added", p);
}

static void grow(job *j, const choice *c, const part *p, const char *text, size_t size)
{
    (void)c;
    open_part_event(j, KINDS[p->kind].delta, p);
    put(&j->out, "'delta':%.*s", (int)size, text);
    if (p->kind == PART_TEXT) put(&j->out, "'logprobs':[]");
    close_event(j);
}

static void close_part(job *j, const choice *c, const part *p)
{
    (void)c;
    open_part_event(j, KINDS[p->kind].done, p);
    put(&j->out, "%s:%.*s", p->kind == PART_CALL ? "arguments" : "text", BUFFER(p->text));
    if (p->kind == PART_CALL) put(&j->out, "'name':%s", p->name);
    if (p->kind == PART_TEXT) put(&j->out, "'logprobs':[]");
    close_event(j);
    send_content(j, "response.content_part.done", p);
    send_item(j, "response.output_item.done", p);
}

static void finish(job *j, const choice *c)
{
    open_typed(j, was_cut(c) ? "response.incomplete" : "response.completed");
    put(&j->out, "'response':");
    whole(j);
    close_event(j);
}

static void fail(job *j, const failure *f)
{
    open_typed(j, "response.failed");
    put(&j->out, "'response':");
    open_response(j, "failed");
    put(&j->out, "'error':{'code':'server_error','message':%s}}", f->message);
    close_event(j);
}

/* Clients may take an event's response for all that there is, so an item gets an empty delta. */
static void keep_alive(job *j, const choice *c, const part *p)
{
    p ? grow(j, c, p, "", 0) : send_empty_response(j, "response.in_progress");
}

static const api RESPONSES = {
    .begin = begin, open_part, grow, close_part, finish, .fail = fail, .whole = whole, .keep_alive = keep_alive};

fr_status serve_responses(job *j, fr_error *error)
{
    j->api = &RESPONSES;
    FR_TRY(read_settings(j, error));
    return read_transcript(j, transcribe_responses, error);
}

fr_status serve_responses_count(job *j, fr_error *error)
{
    FR_TRY(read_transcript(j, transcribe_responses, error));
    put_input_tokens(j);
    return FR_OK;
}
