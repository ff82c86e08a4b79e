#include "server/job.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#include "base/alloc.h"
#include "base/system.h"
#include "base/text.h"
#include "forerun_tools.h"
#include "server/api/report.h"
#include "server/watchers.h"

enum { HEAVY_BODY = 1 << 20, QUICK_TO_FREE = 8 << 20, QUICK_TO_PREPARE_MS = 50 };

static void destroy(job *j)
{
    if (j->api && j->api->drop) j->api->drop(j);
    for (size_t k = 0; k < j->choice_count; k++) {
        choice *c = &j->choices[k];
        fr_request_free(c->request);
        fr_reply_free(c->reply);
        for (size_t i = 0; i < c->part_count; i++) fr_buffer_free(&c->parts[i].text);
        fr_free(c->parts);
    }
    fr_embedding_free(j->embedding);
    free_model_list(&j->looked_up);
    fr_chat_task_free(j->task);
    fr_grammar_free(j->grammar);
    fr_settings_free(j->settings);
    fr_arena_free(&j->parsed);
    fr_arena_free(&j->arena);
    fr_free(j);
}

static reply_piece take_piece(job *j, int status, bool last)
{
    assert(j->out.inside == FR_JSON_NULL);
    const char *type = j->streaming ? j->api->framing->content_type : JSON_TYPE;
    const reply_piece piece = {status, type, j->streaming, last, j->out.text, j->keep_alive};
    j->out.text = j->keep_alive = (fr_buffer){0};
    return piece;
}

void job_post(job *j)
{
    assert(j->streaming);
    exchange_post(j->exchange, take_piece(j, STATUS_OK, false));
}

static int find_status(job *j)
{
    const fr_quota *quota = &j->exchange->quota;
    if (quota->tokens_reached) (void)check_length(j, quota->tokens_reached, &j->error);
    if (j->failure.status) return j->failure.status;
    if (j->error.status == FR_ERR_MEMORY && quota->refusal)
        return explain_refusal(quota, &j->error);
    return http_status(j->error.status);
}

/* Returns the status. */
static int put_error(job *j)
{
    const int status = find_status(j);
    failure f = j->failure;
    f.status = status;
    f.message = j->error.message;
    log_line(j->server, "%s: %d %s", j->exchange->name, status, f.message);
    const dialect d = j->exchange->route->dialect;
    if (!j->streaming || j->out.text.failed) fr_buffer_free(&j->out.text);
    if (!j->streaming) {
        write_failure(&j->out.text, d, &f);
    } else if (j->api->fail) {
        j->api->fail(j, &f);
    } else {
        begin_event(j, d == ANTHROPIC ? "error" : NULL);
        write_failure(&j->out.text, d, &f);
        end_event(j);
    }
    return status;
}

/* The last piece comes last, since it ends the quota that counts the job's memory. */
static void end_now(work_item *work)
{
    job *j = (job *)work;
    exchange *e = j->exchange;
    transport *t = j->server->transport;
    const bool left = e->quota.cancelled;
    reply_piece piece = take_piece(j, j->status == FR_OK || left ? STATUS_OK : put_error(j), true);
    destroy(j);
    release_model(e);
    exchange_post(e, piece);
    transport_flush(t);
}

void job_end(job *j)
{
    /* A finished request no longer belongs to the engine thread. */
    for (size_t i = 0; i < j->choice_count && j->choices[i].request; i++)
        fr_request_cancel(j->choices[i].request);
    j->work.run = end_now;
    const bool repeats_much = j->status != FR_OK && j->api && j->api->fail && j->wants.logprobs;
    if (j->exchange->quota.held <= QUICK_TO_FREE && !repeats_much) {
        end_now(&j->work);
    } else {
        queue_push(&j->server->lanes[LANE_REPLIES], &j->work);
    }
}

fr_status fail_as(job *j, int status, fr_error *error, const char *message)
{
    j->failure.status = status;
    return fr_fail(error, FR_ERR_CANCELLED, "%s", message);
}

fr_status check_wanted(job *j, fr_error *error)
{
    if (!j->exchange->quota.cancelled && !j->server->http->stopping) return FR_OK;
    return fail_as(j, STATUS_UNAVAILABLE, error, "the server is shutting down");
}

fr_status check_logprob_count(const job *j, fr_error *error)
{
    uint64_t tokens = 0;
    for (const choice *c = j->choices; c < j->choices + j->choice_count; c++)
        tokens += c->result.token_count + (j->options.prompt_logprobs ? c->prompt->count : 0);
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

static fr_status parse_body(job *j, fr_error *error)
{
    exchange *e = j->exchange;
    if (e->route->needs_no_body && e->body_size == 0) return FR_OK;
    fr_text body = {fr_alloc_zeroed(e->body_size + 1, 1), e->body_size};
    if (!body.data) return fr_fail_memory(error);
    exchange_copy_body(e, body.data);
    if (e->quota.deadline_ms == 0 && j->server->served)
        exchange_drop_body(e);                       /* or it may start again */
    fr_status status = fr_text_decode(&body, error); /* it may be a file that curl has sent */
    if (status == FR_OK) status = fr_json_parse(&j->parsed, body.data, body.size, &j->body, error);
    fr_text_free(&body);
    if (status != FR_OK) {
        fr_error_prefix(error, "the body");
        return status;
    }
    const bool array = e->route->takes_array;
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

/* A grammar keeps the masks that answers have needed, so its speed tells what they said. */
static fr_status unshare_grammar(job *j, fr_error *error)
{
    const fr_grammar *shared = j->served->defaults.grammar;
    if (!shared || j->options.grammar != shared || j->options.owner == 0) return FR_OK;
    FR_TRY(fr_runtime_copy_grammar(j->served->runtime, &j->grammar, error));
    j->options.grammar = j->grammar;
    return FR_OK;
}

fr_status check_length(job *j, size_t count, fr_error *error)
{
    const size_t most = j->exchange->quota.most_tokens;
    if (count <= most) return FR_OK;
    if (!j->exchange->route->generates)
        return fr_fail(error, FR_ERR_LIMIT, "the text has more than the limit of %zu tokens", most);
    j->failure = (failure){.prompt_count = count, .context = j->served->context};
    const bool held =
        j->served->context == fr_model_get_info(j->served->info->model)->longrope_context;
    const size_t seen = j->task ? fr_chat_task_get_info(j->task)->image_tokens : 0;
    char by_images[96] = "";
    if (seen) {
        snprintf(by_images, sizeof by_images,
                 "; its images take %zu, which --image-max-tokens may lower", seen);
    }
    /* Agents look for one of these two wordings, and then shorten their history. */
    return fr_fail(error, FR_ERR_LIMIT,
                   "prompt is too long: %zu tokens > %zu maximum; the request exceeds the "
                   "available context size%s%s%s",
                   count, most, held ? ", which --longrope long would raise" : "",
                   j->exchange->quota.tokens_reached ? ", and was not counted to its end" : "",
                   by_images);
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

/* Parsed, a body may take sixteen times its size, and the job may wait long. */
static void drop_body(job *j)
{
    if (j->task) { /* a chat's tools point into it, and some replies repeat it */
        j->repeated_bytes = j->exchange->body_size;
        return;
    }
    j->body = NULL;
    fr_arena_free(&j->parsed);
}

static fr_status prepare(job *j, fr_error *error)
{
    FR_TRY(check_wanted(j, error));
    FR_TRY(name_job(j, error));
    FR_TRY(parse_body(j, error));
    FR_TRY(read_owner(j, error));
    const route *r = j->exchange->route;
    if (!r->needs_no_model) FR_TRY(use_model(j, error));
    FR_TRY(r->prepare(j, error));
    if (r->describe) {
        FR_IN_OBJECT (&j->out, NULL) {
            r->describe(j);
            put_warnings(j);
        }
    } else if (j->api && !j->errand) {
        FR_TRY(unshare_grammar(j, error));
        FR_TRY(make_choices(j, error));
        FR_TRY(check_logprob_count(j, error));
        drop_body(j);
        if (j->wants.stream) begin_stream(j);
    }
    return j->out.text.failed ? fr_fail_memory(error) : FR_OK;
}

/* Whatever it has made so far was made with failing allocations, so none of it is kept. */
static void start_again(job *j)
{
    exchange *e = j->exchange;
    const bool waits = j->waits;
    fr_buffer_free(&j->out.text);
    fr_buffer_free(&j->keep_alive);
    destroy(j);
    fr_quota_close(&e->quota);
    fr_quota_force(&e->quota, e->body_size);
    e->quota.refusal = FR_REFUSED_NOTHING;
    e->quota.tokens_reached = 0;
    if (waits) {
        wait_for_model(e);
        return;
    }
    e->server->unprepared++;
    e->work.run = take_exchange;
    queue_push(&e->server->lanes[LANE_HEAVY], &e->work);
}

static void run_errand(work_item *work)
{
    job *j = (job *)work;
    j->status = check_wanted(j, &j->error);
    if (j->status == FR_OK) j->status = j->errand(j, &j->error);
    end_now(work);
}

static void pass_on(job *j)
{
    server *s = j->server;
    const bool ready = j->status == FR_OK;
    if (ready && j->errand) {
        j->work.run = run_errand;
        queue_push(&s->lanes[s->registry ? LANE_ERRANDS : LANE_HEAVY], &j->work);
    } else if (ready && j->watches) {
        add_watcher(j);
    } else if (ready && (j->api || j->slot.reply || j->embedding)) {
        queue_push(&j->served->arrivals, &j->work);
    } else {
        end_now(&j->work);
    }
}

void queue_exchange(exchange *e)
{
    const bool heavy = e->route->prepare && e->body_size > HEAVY_BODY;
    e->server->unprepared++;
    e->work.run = e->route->answer ? take_query : heavy ? take_exchange : take_small_exchange;
    queue_push(&e->server->lanes[heavy ? LANE_HEAVY : LANE_REQUESTS], &e->work);
}

void take_exchange(work_item *work)
{
    exchange *e = (exchange *)work;
    server *s = e->server;
    job *j = fr_alloc(1, sizeof *j);
    if (!j) {
        release_model(e);
        exchange_post(e, (reply_piece){.last = true, .bytes.failed = true});
        transport_flush(s->transport);
        s->unprepared--;
        return;
    }
    *j = (job){.server = s, .exchange = e, .tree.arena = &j->parsed, .copies = 1};
    fr_quota_enter(&e->quota);
    j->status = prepare(j, &j->error);
    e->quota.deadline_ms = 0;
    const bool again = j->waits || e->quota.refusal == FR_REFUSED_AS_LATE;
    if (!again) exchange_drop_body(e);
    fr_quota_enter(NULL);
    again ? start_again(j) : pass_on(j);
    s->unprepared--;
}

void take_small_exchange(work_item *work)
{
    exchange *e = (exchange *)work;
    server *s = e->server;
    if (++s->preparing == REQUEST_WORKERS)
        e->quota.deadline_ms = fr_thread_ms() + QUICK_TO_PREPARE_MS;
    take_exchange(work);
    s->preparing--;
}
