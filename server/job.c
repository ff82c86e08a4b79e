#include "job.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#include "base/alloc.h"
#include "base/text.h"
#include "guard.h"
#include "report.h"
#include "state.h"

static void destroy(job *j)
{
    for (size_t k = 0; k < j->choice_count; k++) {
        choice *c = &j->choices[k];
        fr_request_free(c->request);
        fr_reply_free(c->reply);
        for (size_t i = 0; i < c->part_count; i++) fr_buffer_free(&c->parts[i].text);
        fr_free(c->parts);
    }
    fr_chat_task_free(j->task);
    fr_grammar_free(j->grammar);
    fr_arena_free(&j->arena);
    fr_free(j);
}

static void post(job *j, int status, bool last)
{
    reply_piece piece = {status, j->streaming, last, j->out, j->keep_alive};
    j->out = j->keep_alive = (fr_buffer){0};
    outbox_post(&j->server->outbox, j->exchange, &piece);
    if (!last) return;
    outbox_flush(&j->server->outbox);
    destroy(j);
}

void job_post(job *j)
{
    post(j, STATUS_OK, false);
}

void job_end(job *j)
{
    post(j, STATUS_OK, true);
}

void job_fail(job *j, const fr_error *error)
{
    failure f = j->failure;
    f.message = error->message;
    if (!f.status) f.status = http_status(error->status);
    const dialect d = j->exchange->route->dialect;
    if (!j->streaming) {
        fr_buffer_free(&j->out);
        put_failure(&j->out, d, &f);
    } else if (j->api->fail) {
        j->api->fail(j, &f);
    } else {
        open_event(j, d == ANTHROPIC ? "error" : NULL);
        put_failure(&j->out, d, &f);
        fr_buffer_puts(&j->out, "\n\n");
    }
    post(j, f.status, true);
}

fr_status fail_as(job *j, int status, fr_error *error, const char *message)
{
    j->failure.status = status;
    return fr_fail(error, FR_ERR_CANCELLED, "%s", message);
}

fr_status check_wanted(job *j, fr_error *error)
{
    if (!j->exchange->abandoned && !j->server->stopping) return FR_OK;
    return fail_as(j, STATUS_UNAVAILABLE, error, "the server is shutting down");
}

fr_status check_logprob_count(const job *j, fr_error *error)
{
    uint64_t tokens = 0;
    for (const choice *c = j->choices; c < j->choices + j->choice_count; c++)
        tokens += c->tokens_read + (j->options.prompt_logprobs ? c->prompt->count : 0);
    if (tokens * (uint64_t)FR_MAX(j->options.top_logprobs, 0) <= MAX_TOP_LOGPROBS) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT, "the reply would list more than %d top log-probabilities",
                   MAX_TOP_LOGPROBS);
}

static fr_status name_job(job *j, fr_error *error)
{
    uint64_t bits[3];
    if (getentropy(bits, sizeof bits) != 0)
        return fr_fail(error, FR_ERR_IO, "the system gives no random numbers");
    snprintf(j->id, sizeof j->id, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    j->random = bits[2];
    j->created = (size_t)time(NULL);
    return FR_OK;
}

static fr_status read_body(job *j, fr_error *error)
{
    fr_text *body = &j->exchange->body;
    fr_status status = fr_text_decode(body, error); /* it may be a file that curl has sent */
    if (status == FR_OK) status = fr_json_parse(&j->arena, body->data, body->size, &j->body, error);
    if (status != FR_OK) {
        fr_error_prefix(error, "the body");
        return status;
    }
    const bool array = j->exchange->route->takes_array;
    if (j->body->kind == (array ? FR_JSON_ARRAY : FR_JSON_OBJECT)) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "the body must be a JSON %s",
                   array ? "array" : "object");
}

/* vLLM's cache_salt keeps one key's users apart. */
static fr_status read_owner(job *j, fr_error *error)
{
    const fr_json *salt;
    FR_TRY(get_field(j->body, "cache_salt", FR_JSON_STRING, &salt, error));
    return find_owner(&j->server->options, j->exchange->key, salt ? salt->text : "",
                      salt ? salt->count : 0, &j->options.owner, error);
}

static fr_status check_prompts(job *j, fr_error *error)
{
    const int32_t context = j->served->context;
    for (const prompt *p = j->prompts; p < j->prompts + j->prompt_count; p++) {
        if (p->count < (size_t)context) continue;
        j->failure = (failure){.prompt_count = p->count, .context = context};
        /* Agents look for one of these two wordings, and then shorten their history. */
        return fr_fail(error, FR_ERR_LIMIT,
                       "prompt is too long: %zu tokens > %d maximum; the request exceeds the "
                       "available context size",
                       p->count, context - 1);
    }
    return FR_OK;
}

static fr_status make_choices(job *j, fr_error *error)
{
    const size_t copies = (size_t)j->copies, count = j->prompt_count * copies;
    if (count > MAX_CHOICES)
        return fr_fail(error, FR_ERR_LIMIT, "%zu choices, more than the limit of %d", count,
                       MAX_CHOICES);
    /* Every token of every choice pays for them all, and other requests wait meanwhile. */
    if (count * j->options.logit_bias_count > MAX_BIASES)
        return fr_fail(error, FR_ERR_LIMIT,
                       "logit_bias names %zu tokens for %zu choices, more than %d in all",
                       j->options.logit_bias_count, count, MAX_BIASES);
    j->choices = fr_arena_alloc(&j->arena, count, sizeof *j->choices);
    if (!j->choices) return fr_fail_memory(error);
    j->choice_count = count;
    for (size_t i = 0; i < count; i++) {
        choice *c = &j->choices[i];
        *c = (choice){i, &j->prompts[i / copies], .seed = j->options.seed + i % copies};
        if (j->task) FR_TRY(fr_reply_create(j->task, j->random + i, &c->reply, error));
    }
    return FR_OK;
}

static fr_status prepare(job *j, fr_error *error)
{
    const route *r = j->exchange->route;
    if (r->method == POST) {
        FR_TRY(check_wanted(j, error));
        FR_TRY(name_job(j, error));
        FR_TRY(read_body(j, error));
        FR_TRY(read_owner(j, error));
    }
    FR_TRY(r->handle(j, error));
    if (!j->api) return FR_OK;
    FR_TRY(check_prompts(j, error));
    FR_TRY(make_choices(j, error));
    return check_logprob_count(j, error);
}

void take_exchange(server *s, exchange *e)
{
    job *j = fr_alloc(1, sizeof *j);
    if (!j) {
        outbox_post(&s->outbox, e, &(reply_piece){.last = true, .bytes.failed = true});
        outbox_flush(&s->outbox);
        return;
    }
    const served_model *served = s->served;
    *j = (job){
        .server = s,
        .served = served,
        .tokenizer = fr_model_tokenizer(served->model),
        .exchange = e,
        .copies = 1,
        .options = served->defaults,
    };
    fr_error error;
    if (prepare(j, &error) != FR_OK) {
        job_fail(j, &error);
    } else if (j->api) {
        queue_push(&s->to_generate, &j->link);
    } else {
        job_end(j);
    }
}

void *run_preparer(void *user)
{
    server *s = user;
    for (exchange *e; (e = queue_pop(&s->to_prepare, true));) take_exchange(s, e);
    return NULL;
}
