#include "server/api/ollama/reply.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/system.h"
#include "server/api/report.h"
#include "server/api/request.h"

enum { MOST_ECHOED = 512 }; /* of a name, which every line repeats */

const framing JSON_LINES = {"application/x-ndjson", NULL, "", "\n", ""};

struct ollama_reply {
    const char *model;
    double started_ms;
};

fr_status start_reply(job *j, fr_error *error)
{
    const char *name;
    FR_TRY(read_model_name(j, &name, error));
    if (!name) name = j->served ? j->served->name : "";
    j->ollama = fr_arena_alloc(&j->arena, 1, sizeof *j->ollama);
    if (!j->ollama) return fr_fail_memory(error);
    *j->ollama = (struct ollama_reply){fr_arena_text(&j->arena, name, strnlen(name, MOST_ECHOED)),
                                       fr_now_ms()};
    return j->ollama->model ? FR_OK : fr_fail_memory(error);
}

static void put_moment(fr_json_writer *out, const char *key, struct timespec moment)
{
    struct tm parts = {0};
    char text[64];
    gmtime_r(&moment.tv_sec, &parts);
    const size_t size = strftime(text, sizeof text, "%Y-%m-%dT%H:%M:%S", &parts);
    snprintf(text + size, sizeof text - size, ".%06ldZ", moment.tv_nsec / 1000);
    FR_PUT(out, FR_FIELD(key, text));
}

void put_time(fr_json_writer *out, const char *key, int64_t seconds)
{
    put_moment(out, key, (struct timespec){.tv_sec = seconds});
}

void put_model_name(job *j)
{
    FR_PUT(&j->out, FR_FIELD("model", j->ollama->model));
}

static void put_header(job *j)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    put_model_name(j);
    put_moment(&j->out, "created_at", now);
}

/* ---- What was said ---- */

/* NULL for a call that was cut off, which Ollama's clients have no form for. */
static const fr_json *whole_arguments(job *j, const part *p)
{
    const fr_json *arguments = NULL;
    j->out.text.failed |= fr_json_parse(&j->arena, fr_buffer_text(&p->text), p->text.size,
                                        &arguments, NULL) == FR_ERR_MEMORY;
    if (!arguments) warn(j, "a tool call is left out, since the answer ended inside it");
    return arguments;
}

/* Of these parts, the calls. */
static fr_json list_calls(job *j, const part *parts, size_t count)
{
    fr_json calls = FR_EMPTY_ARRAY;
    for (size_t i = 0; i < count; i++) {
        const part *p = &parts[i];
        const fr_json *arguments = p->kind == PART_CALL ? whole_arguments(j, p) : NULL;
        if (!arguments) continue;
        const fr_json function =
            FR_OBJECT(FR_FIELD("index", p->call_index), FR_FIELD("name", p->name),
                      FR_FIELD("arguments", arguments));
        fr_json_append(&j->tree, &calls,
                       FR_OBJECT(FR_FIELD("id", p->call_id), FR_FIELD("function", function)));
    }
    j->out.text.failed |= j->tree.failed;
    return j->tree.failed ? FR_EMPTY_ARRAY : calls;
}

/* Start from {0}. */
typedef struct saying {
    fr_json text;
    fr_json thinking;
    fr_json calls;
    size_t first_token;
    size_t token_end;
} saying;

static void put_saying(job *j, const api *kind, const saying *s, bool done)
{
    const fr_json text = s->text.count ? s->text : FR_JSON("");
    const fr_json_member thinking = FR_FIELD_IF(s->thinking.count, "thinking", s->thinking);
    put_header(j);
    if (kind == &OLLAMA_CHAT) {
        fr_json_put(&j->out, "message",
                    FR_OBJECT(FR_FIELD("role", "assistant"), FR_FIELD("content", text), thinking,
                              FR_FIELD_IF(s->calls.count, "tool_calls", s->calls)));
    } else {
        FR_PUT(&j->out, FR_FIELD("response", text), thinking);
    }
    FR_PUT(&j->out, FR_FIELD("done", done));
    if (j->wants.logprobs && s->first_token < s->token_end)
        put_logprobs(j, "logprobs", j->choices, s->first_token, s->token_end);
}

/* ---- The ending ---- */

/* Never 0, since clients divide by it. */
static int64_t nanoseconds(double ms)
{
    return FR_MAX((int64_t)(ms * 1e6), 1);
}

void put_durations(job *j)
{
    const double total_ms = j->waited_ms + fr_now_ms() - j->ollama->started_ms;
    FR_PUT(&j->out, FR_FIELD("total_duration", nanoseconds(total_ms)),
           FR_FIELD("load_duration", nanoseconds(j->waited_ms)));
}

/* An image's placeholders would mean nothing without it. */
static void put_prompt(job *j, const prompt *p)
{
    const size_t first =
        j->task ? fr_images_differ_at(fr_chat_task_images(j->task), NULL) : SIZE_MAX;
    for (size_t i = 0; i < p->count; i++) {
        if (i < first || p->ids[i] != p->ids[first]) {
            FR_PUT_ITEM(&j->out, p->ids[i]);
        } else if (i == first) {
            FR_PUT_ITEM(&j->out, (int)IMAGES_IN_CONTEXT);
        }
    }
}

/* The prompt, and the answer as the client has it: without its end token or its stop string. */
static void put_context(job *j, const choice *c)
{
    const fr_result *r = &c->result;
    size_t count = r->token_count - (r->finish == FR_FINISH_END_TOKEN);
    while (count > 0 && r->text_ends[count - 1] > r->text_size) count--;
    const size_t end = count ? r->text_ends[count - 1] : 0;
    fr_tokens rest = {0};
    if (r->stop && end < r->text_size)
        j->out.text.failed |=
            fr_tokenize(j->tokenizer, r->text + end, r->text_size - end, 0, &rest, NULL) != FR_OK;
    FR_IN_ARRAY (&j->out, "context") {
        put_prompt(j, c->prompt);
        for (size_t i = 0; i < count; i++) FR_PUT_ITEM(&j->out, r->tokens[i]);
        for (size_t i = 0; i < rest.count; i++) FR_PUT_ITEM(&j->out, rest.ids[i]);
    }
    fr_tokens_free(&rest);
}

static void put_ending(job *j, const choice *c)
{
    const fr_result *r = &c->result;
    FR_PUT(&j->out, FR_FIELD("done_reason", was_cut(c) ? "length" : "stop"));
    put_durations(j);
    FR_PUT(&j->out, FR_FIELD("prompt_eval_count", r->prompt_count),
           FR_FIELD("prompt_eval_cached_count", r->prompt_cached),
           FR_FIELD("prompt_eval_duration", nanoseconds(r->prompt_ms)),
           FR_FIELD("eval_count", r->token_count),
           FR_FIELD("eval_duration", nanoseconds(r->decode_ms)));
    if (j->api == &OLLAMA_GENERATE && j->wants.return_tokens) put_context(j, c);
    put_warnings(j);
}

/* ---- Streamed, and whole ---- */

static void grow(job *j, const choice *c, const part *p, fr_json text)
{
    if (p->kind == PART_CALL) return;
    saying s = {.first_token = c->tokens_sent, c->tokens_read};
    *(p->kind == PART_TEXT ? &s.text : &s.thinking) = text;
    IN_EVENT (j, NULL) put_saying(j, j->api, &s, false);
}

/* Arguments are an object, so a call goes out only when it is whole. */
static void close_part(job *j, const choice *c, const part *p)
{
    (void)c;
    if (p->kind != PART_CALL) return;
    const saying s = {.calls = list_calls(j, p, 1), p->first_token, p->token_end};
    IN_EVENT (j, NULL) put_saying(j, j->api, &s, false);
}

static void finish(job *j, const choice *c)
{
    IN_EVENT (j, NULL) {
        put_saying(j, j->api, &(saying){.first_token = c->tokens_sent, c->tokens_read}, true);
        put_ending(j, c);
    }
}

static void whole(job *j)
{
    const choice *c = j->choices;
    saying s = {FR_STRING(c->result.text, c->result.text_size),
                .calls = list_calls(j, c->parts, c->part_count), .token_end = c->tokens_read};
    if (c->reply) {
        const fr_message *m = fr_reply_message(c->reply);
        s.text = FR_STRING(m->content, m->content_size);
        s.thinking = FR_STRING(m->reasoning, m->reasoning_size);
    }
    FR_IN_OBJECT (&j->out, NULL) {
        put_saying(j, j->api, &s, true);
        put_ending(j, c);
    }
}

const api OLLAMA_CHAT = {&JSON_LINES, .grow = grow, close_part, finish, .whole = whole};
const api OLLAMA_GENERATE = {&JSON_LINES, .grow = grow, .finish = finish, .whole = whole};

void write_empty_reply(job *j, const api *kind, const char *reason)
{
    FR_IN_OBJECT (&j->out, NULL) {
        put_saying(j, kind, &(saying){0}, true);
        FR_PUT(&j->out, FR_FIELD("done_reason", reason));
    }
    fr_buffer_putc(&j->out.text, '\n'); /* for a client that reads lines */
}
