/* OpenAI's Responses API. A part is an output item. */
#include <stdio.h>
#include <string.h>

#include "server/api/openai/history.h"
#include "server/api/report.h"
#include "server/api/toolbox.h"

enum { MAX_LIKELIEST = 20 }; /* OpenAI's own limit; a stream repeats each list five times */

typedef struct item_kind {
    const char *type;
    const char *id_prefix;
    const char *field; /* that holds its text */
    const char *delta; /* the events' names; NULL if it comes only whole */
    const char *done;
} item_kind;

static const item_kind *kind_of(const part *p)
{
    static const item_kind TEXTS[] = {
        [PART_TEXT] = {"message", "msg", "text", "response.output_text.delta",
                       "response.output_text.done"},
        [PART_REASONING] = {"reasoning", "rs", "text", "response.reasoning_text.delta",
                            "response.reasoning_text.done"},
    };
    static const item_kind CALLS[] = {
        [TOOL_FUNCTION] = {"function_call", "fc", "arguments",
                           "response.function_call_arguments.delta",
                           "response.function_call_arguments.done"},
        [TOOL_CUSTOM] = {"custom_tool_call", "ctc", "input",
                         "response.custom_tool_call_input.delta",
                         "response.custom_tool_call_input.done"},
        [TOOL_SEARCH] = {"tool_search_call", "tsc", "arguments", NULL, NULL},
    };
    return p->kind != PART_CALL ? &TEXTS[p->kind] : &CALLS[p->tool ? p->tool->kind : TOOL_FUNCTION];
}

static size_t index_of(const job *j, const part *p)
{
    return (size_t)(p - j->choices->parts);
}

static void put_item_id(job *j, const char *key, const part *p)
{
    char id[64];
    snprintf(id, sizeof id, "%s_%s_%zu", kind_of(p)->id_prefix, j->id, index_of(j, p));
    FR_PUT(&j->out, FR_FIELD(key, id));
}

static void put_text_logprobs(job *j, size_t first, size_t end)
{
    put_logprobs(j, "logprobs", j->choices, first, j->wants.logprobs ? end : first);
}

static void put_content(job *j, const char *key, const part *p)
{
    const bool is_text = p->kind == PART_TEXT;
    FR_IN_OBJECT (&j->out, key) {
        FR_PUT(&j->out, FR_FIELD("type", is_text ? "output_text" : "reasoning_text"),
               FR_FIELD("text", p->text), FR_FIELD_IF(is_text, "annotations", FR_EMPTY_ARRAY));
        if (is_text) put_text_logprobs(j, p->first_token, p->token_end);
    }
}

static void put_name(job *j, const part *p)
{
    FR_PUT(&j->out, FR_FIELD("name", p->tool ? p->tool->name : p->name),
           FR_FIELD_IF(p->tool && p->tool->space, "namespace", p->tool->space));
}

static void put_item(job *j, const part *p)
{
    const item_kind *kind = kind_of(p);
    const char *status = !p->closed ? "in_progress" : p->cut ? "incomplete" : "completed";
    put_item_id(j, "id", p);
    FR_PUT(&j->out, FR_FIELD("status", status), FR_FIELD("type", kind->type));
    if (p->kind != PART_CALL) {
        FR_PUT(&j->out, p->kind == PART_TEXT ? FR_FIELD("role", "assistant")
                                             : FR_FIELD("summary", FR_EMPTY_ARRAY));
        FR_IN_ARRAY (&j->out, "content")
            if (p->text.size) put_content(j, NULL, p);
    } else if (kind->delta) {
        put_name(j, p);
        FR_PUT(&j->out, FR_FIELD("call_id", p->call_id), FR_FIELD(kind->field, p->text));
    } else {
        FR_PUT(&j->out, FR_FIELD("call_id", p->call_id), FR_FIELD("execution", "client"),
               FR_FIELD("arguments", arguments_of(j, p)));
    }
}

/* A response repeats these fields of its request. */
static void put_echoes(job *j)
{
    const fr_json defaults = FR_OBJECT(
        FR_FIELD("instructions", FR_NULL), FR_FIELD("max_output_tokens", FR_NULL),
        FR_FIELD("metadata", FR_EMPTY_OBJECT), FR_FIELD("parallel_tool_calls", FR_BOOL(true)),
        FR_FIELD("previous_response_id", FR_NULL), FR_FIELD("reasoning", FR_NULL),
        FR_FIELD("text", FR_OBJECT(FR_FIELD("format", FR_OBJECT(FR_FIELD("type", "text"))))),
        FR_FIELD("tool_choice", "auto"), FR_FIELD("tools", FR_EMPTY_ARRAY));
    for (const fr_json_member *m = defaults.members; m < defaults.members + defaults.count; m++) {
        const fr_json *given = fr_json_get(j->body, m->key);
        fr_json_put(&j->out, m->key, given ? *given : m->value);
    }
    FR_PUT(&j->out, FR_FIELD("temperature", j->options.temperature),
           FR_FIELD("top_p", j->options.top_p), FR_FIELD("store", FR_BOOL(j->stored != NULL)));
}

/* `ending` has the members that follow the output. */
static void put_response(job *j, const char *status, fr_json ending)
{
    const choice *c = j->choices;
    FR_IN_OBJECT (&j->out, j->out.inside == FR_JSON_OBJECT ? "response" : NULL) {
        put_id(j);
        FR_PUT(&j->out, FR_FIELD("object", "response"), FR_FIELD("created_at", j->created),
               FR_FIELD("model", j->served->name), FR_FIELD("status", status));
        put_echoes(j);
        put_warnings(j);
        FR_IN_ARRAY (&j->out, "output") {
            for (size_t i = 0; i < c->part_count; i++)
                FR_IN_OBJECT (&j->out, NULL) put_item(j, &c->parts[i]);
        }
        fr_json_put_members(&j->out, ending);
    }
}

/* These two write in an `out` of their own. Later requests have no use for log-probabilities. */
static bool store_output(job *j)
{
    const bool logprobs = j->wants.logprobs;
    bool added = true;
    j->wants.logprobs = false;
    for (size_t i = 0; added && i < j->choices->part_count; i++) {
        FR_IN_OBJECT (&j->out, NULL) put_item(j, &j->choices->parts[i]);
        added = add_stored_item(j->stored, &j->out.text, false);
        fr_buffer_free(&j->out.text);
    }
    j->wants.logprobs = logprobs;
    return added;
}

static bool store_whole(job *j, const char *status, fr_json ending)
{
    put_response(j, status, ending);
    const bool published = publish_response(j->stored, &j->out.text);
    fr_buffer_free(&j->out.text);
    return published;
}

/* Before the client hears of the ending, which then says whether it was stored. */
static void store(job *j, const char *status, fr_json ending)
{
    if (!j->stored || j->stored->published) return;
    const fr_json_writer reply = j->out;
    j->out = (fr_json_writer){0};
    const bool stored = store_output(j) && store_whole(j, status, ending);
    j->out = reply;
    if (stored) return;
    release_response(j->stored);
    j->stored = NULL;
    warn(j, "the response is not stored, since there is no room for it and its history; see "
            "--response-store-mib");
}

static void conclude(job *j, const char *status, fr_json ending)
{
    store(j, status, ending);
    put_response(j, status, ending);
}

/* A client that leaves a stream has its ids, and may refer to what it has read. */
static void drop(job *j)
{
    j->wants.logprobs = false; /* they are not written for a client that has left */
    if (j->streaming) store(j, "cancelled", FR_OBJECT(FR_FIELD("error", FR_NULL)));
    release_response(j->stored);
}

static void whole(job *j)
{
    const usage u = add_up_usage(j);
    const choice *c = j->choices;
    const fr_json input =
        FR_OBJECT(FR_FIELD("cached_tokens", u.cached), FR_FIELD("cache_write_tokens", 0));
    const fr_json output = FR_OBJECT(FR_FIELD("reasoning_tokens", c->reasoning_tokens));
    const fr_json counts =
        FR_OBJECT(FR_FIELD("input_tokens", u.prompt), FR_FIELD("input_tokens_details", input),
                  FR_FIELD("output_tokens", u.generated), FR_FIELD("output_tokens_details", output),
                  FR_FIELD("total_tokens", u.prompt + u.generated));
    const fr_json cut = was_cut(c) ? FR_OBJECT(FR_FIELD("reason", "max_output_tokens")) : FR_NULL;
    conclude(j, was_cut(c) ? "incomplete" : "completed",
             FR_OBJECT(FR_FIELD("error", FR_NULL), FR_FIELD("incomplete_details", cut),
                       FR_FIELD("usage", counts)));
}

static void send_response_so_far(job *j, const char *type)
{
    const fr_json ending =
        FR_OBJECT(FR_FIELD("error", FR_NULL), FR_FIELD("incomplete_details", FR_NULL),
                  FR_FIELD("usage", FR_NULL));
    IN_EVENT (j, type) put_response(j, "in_progress", ending);
}

static void begin(job *j, const choice *c)
{
    (void)c;
    send_response_so_far(j, "response.created");
    send_response_so_far(j, "response.in_progress");
}

static void send_item(job *j, const char *type, const part *p)
{
    IN_EVENT (j, type) {
        FR_PUT(&j->out, FR_FIELD("output_index", index_of(j, p)));
        FR_IN_OBJECT (&j->out, "item") put_item(j, p);
    }
}

static void put_place(job *j, const part *p)
{
    put_item_id(j, "item_id", p);
    FR_PUT(&j->out, FR_FIELD("output_index", index_of(j, p)),
           FR_FIELD_IF(p->kind != PART_CALL, "content_index", 0));
}

static void send_content(job *j, const char *type, const part *p)
{
    if (p->kind == PART_CALL) return;
    IN_EVENT (j, type) {
        put_place(j, p);
        put_content(j, "part", p);
    }
}

static void open_part(job *j, const choice *c, const part *p)
{
    (void)c;
    send_item(j, "response.output_item.added", p);
    send_content(j, "response.content_part.added", p);
}

static void grow(job *j, const choice *c, const part *p, fr_json text)
{
    const char *type = kind_of(p)->delta;
    if (!type) return;
    IN_EVENT (j, type) {
        put_place(j, p);
        fr_json_put(&j->out, "delta", text);
        if (p->kind == PART_TEXT)
            put_text_logprobs(j, c->tokens_sent, text.count ? c->tokens_read : c->tokens_sent);
    }
}

static void close_part(job *j, const choice *c, const part *p)
{
    (void)c;
    const item_kind *kind = kind_of(p);
    if (kind->done) {
        IN_EVENT (j, kind->done) {
            put_place(j, p);
            FR_PUT(&j->out, FR_FIELD(kind->field, p->text));
            if (p->kind == PART_CALL) put_name(j, p);
            if (p->kind == PART_TEXT) put_text_logprobs(j, p->first_token, p->token_end);
        }
    }
    send_content(j, "response.content_part.done", p);
    send_item(j, "response.output_item.done", p);
}

static void finish(job *j, const choice *c)
{
    IN_EVENT (j, was_cut(c) ? "response.incomplete" : "response.completed") whole(j);
}

static void fail(job *j, const failure *f)
{
    const fr_json why =
        FR_OBJECT(FR_FIELD("code", "server_error"), FR_FIELD("message", f->message));
    IN_EVENT (j, "response.failed") conclude(j, "failed", FR_OBJECT(FR_FIELD("error", why)));
}

/* Clients may take an event's response for all there is, so a growing item gets an empty delta. */
static void keep_alive(job *j, const choice *c, const part *p)
{
    if (p && kind_of(p)->delta) {
        grow(j, c, p, FR_JSON(""));
    } else {
        send_response_so_far(j, "response.in_progress");
    }
}

static const api RESPONSES = {
    &SERVER_SENT_EVENTS, RESPONSE_PREFIX, .numbers_events = true, .begin = begin, open_part,  grow,
    close_part,          finish,          .fail = fail,           whole,          keep_alive, drop};

static fr_status read_logprobs(job *j, fr_error *error)
{
    int32_t *likeliest = &j->options.top_logprobs;
    *likeliest = 0;
    FR_TRY(get_integer(j->body, "top_logprobs", 0, MAX_LIKELIEST, likeliest, error));
    j->wants.logprobs = *likeliest > 0;
    EACH_ITEM (wanted, fr_json_get(j->body, "include"))
        j->wants.logprobs |=
            strcmp(fr_json_string(wanted, ""), "message.output_text.logprobs") == 0;
    return FR_OK;
}

fr_status serve_responses(job *j, fr_error *error)
{
    j->api = &RESPONSES;
    FR_TRY(read_settings(j, error));
    FR_TRY(read_logprobs(j, error));
    return read_responses(j, error);
}
