/* Starting and stopping, and the HTTP thread's share of a request. */
#include <time.h>

#include "base/alloc.h"
#include "base/system.h"
#include "server/api/openai/response_store.h"
#include "server/job.h"

enum {
    BODIES_IN_MEMORY = 16, /* of the largest size, or 1 GiB, is the most that requests get */
    KEEP_ALIVE_S = 5,
    RESPONSE_STORE_SHARE = 8, /* it gets at most this part of the spare memory */
};

/* ---- Requests ---- */

static void interrupt_engines(server *s)
{
    interrupt_reading_ahead(&s->model.ahead);
    if (s->registry) interrupt_models(s->registry);
}

static void on_request(server *s, exchange *e)
{
    e->server = s;
    e->route = find_route(e->path, e->method);
    query q = {s, .exchange = e};
    int status = check_request(s, e, &q.why);
    if (status == STATUS_OK && !needs_a_worker(e)) {
        q.served = s->served;
        status = run_query(&q);
    } else if (status == STATUS_OK) {
        if (exchange_keep_body(e)) {
            s->unprepared++; /* or an engine could start to render between these two */
            interrupt_engines(s);
            queue_exchange(e);
            s->unprepared--;
            return;
        }
        status = REFUSE(&q.why, STATUS_FAILED, "out of memory");
    }
    send_answer(&q, status);
}

/* Its route is not known yet, and the clients of all three APIs can read Anthropic's errors. */
static int on_overflow(server *s, const fr_quota *quota, fr_buffer *body)
{
    fr_error why;
    const int status = explain_refusal(quota, &why);
    log_line(s, "a request that was still arriving: %d %s", status, why.message);
    write_failure(body, ANTHROPIC, &(failure){status, .message = why.message});
    return status;
}

static void on_refusal(server *s, const char *status_line)
{
    log_line(s, "a request that was still arriving: %s", status_line);
}

/* ---- Threads ---- */

static void *run_http(void *user)
{
    server *s = user;
    transport_run(s->transport);
    interrupt_engines(s);
    for (size_t i = 0; i < LANES; i++) queue_close(&s->lanes[i]);
    queue_close(&s->model.arrivals);
    if (s->registry) close_registry(s->registry);
    return NULL;
}

static void *run_worker(void *work_queue)
{
    for (work_item *work; (work = queue_pop(work_queue, -1));) work->run(work);
    return NULL;
}

static fr_status start_thread(server *s, void *(*run)(void *), void *user, fr_error *error)
{
    FR_TRY(fr_thread_start(&s->threads[s->thread_count], run, user, error));
    s->thread_count++;
    return FR_OK;
}

static fr_status start_workers(server *s, lane l, size_t count, fr_error *error)
{
    for (size_t i = 0; i < count; i++) FR_TRY(start_thread(s, run_worker, &s->lanes[l], error));
    return FR_OK;
}

static void join_threads(server *s)
{
    while (s->thread_count > 0) pthread_join(s->threads[--s->thread_count], NULL);
}

static fr_status set_up(server *s, fr_error *error)
{
    const server_options *o = &s->options;
    const transport_options options = {
        .host = o->host,
        .port = o->port,
        .max_body_bytes = (size_t)o->max_body_mib << 21, /* up to twice the limit, we say why */
        .timeout_s = o->timeout_s,
        .keep_alive_s = o->ping_s > 0 ? o->ping_s : KEEP_ALIVE_S,
        .drain_s = o->drain_s,
        .memory = &s->memory,
        .on_request = on_request,
        .on_overflow = on_overflow,
        .on_refusal = on_refusal,
        .server = s,
    };
    FR_TRY(digest_keys(s, error));
    FR_TRY(transport_open(&options, &s->transport, error));
    s->http = transport_get_status(s->transport);
    FR_TRY(start_thread(s, run_http, s, error));
    FR_TRY(start_workers(s, LANE_REQUESTS, REQUEST_WORKERS, error));
    FR_TRY(start_workers(s, LANE_REPLIES, REPLY_WORKERS, error));
    return start_workers(s, LANE_HEAVY, HEAVY_WORKERS, error);
}

fr_status server_start(const server_options *options, server **s, fr_error *error)
{
    *s = NULL;
    server *made = fr_alloc(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    *made = (server){
        .options = *options,
        .started = time(NULL),
        .memory.size = FR_MAX(1 << 30, ((size_t)options->max_body_mib << 20) * BODIES_IN_MEMORY),
        .lanes = {EMPTY_QUEUE, EMPTY_QUEUE, EMPTY_QUEUE, EMPTY_QUEUE},
        .watchers.lock = PTHREAD_MUTEX_INITIALIZER,
        .downloads.lock = PTHREAD_MUTEX_INITIALIZER,
        .model = {.arrivals = EMPTY_QUEUE, .snapshot.lock = PTHREAD_MUTEX_INITIALIZER},
    };
    const fr_status status = set_up(made, error);
    if (status != FR_OK) {
        server_free(made);
        return status;
    }
    *s = made;
    return FR_OK;
}

const char *server_url(const server *s)
{
    return s->http->url;
}

bool server_on_loopback(const server *s)
{
    return s->http->on_loopback;
}

static fr_status share_out_memory(server *s, uint64_t spare, fr_error *error)
{
    const uint64_t for_responses =
        FR_MIN((uint64_t)s->options.response_store_mib << 20, spare / RESPONSE_STORE_SHARE);
    const uint64_t for_requests =
        (spare - for_responses) / (FR_QUOTA_CACHE_SHARE + FR_QUOTA_CACHES) * FR_QUOTA_CACHE_SHARE;
    if (for_requests < s->memory.size) s->memory.size = for_requests;
    if (s->options.response_store_mib == 0) return FR_OK;
    s->responses = open_response_store(for_responses, tenant_count(s));
    return s->responses ? FR_OK : fr_fail_memory(error);
}

static uint64_t spare_bytes_of(const served_model *m)
{
    if (!m->info->embedder) return m->snapshot.stats.spare_bytes;
    const uint64_t budget = fr_model_get_info(m->info->model)->memory_budget;
    return FR_MAX(budget - FR_MIN(budget, m->bytes), FR_MIN(budget / 8, WANTED_REQUEST_BYTES));
}

fr_status server_add_model(server *s, fr_runtime *runtime, const char *name, const char *path,
                           fr_error *error)
{
    s->model.name = name;
    s->model.path = path;
    FR_TRY(open_served_model(&s->model, s, runtime, error));
    FR_TRY(share_out_memory(s, spare_bytes_of(&s->model), error));
    /* Until now there was nothing to finish or save, so a signal just ended the process. */
    FR_TRY(transport_catch_signals(s->transport, error));
    s->served = &s->model;
    s->slot_count = s->model.slot_count;
    return FR_OK;
}

fr_status server_offer_models(server *s, const model_source *source, fr_error *error)
{
    struct registry *registry = NULL;
    FR_TRY(share_out_memory(s, source->request_bytes, error));
    FR_TRY(start_workers(s, LANE_ERRANDS, ERRAND_WORKERS, error));
    FR_TRY(open_registry(s, source, &registry, error));
    s->registry = registry;
    FR_TRY(transport_catch_signals(s->transport, error));
    s->slot_count = source->sequences * FR_MIN(source->most_models, USUAL_MODELS);
    return FR_OK;
}

void server_run(server *s)
{
    if (s->registry) run_registry(s->registry);
    while (s->served && step_served_model(s->served)) continue;
    join_threads(s);
}

void server_free(server *s)
{
    if (!s) return;
    if (s->thread_count > 0) transport_stop(s->transport);
    join_threads(s);
    transport_close(s->transport);
    close_served_model(&s->model);
    free_registry(s->registry);
    close_response_store(s->responses);
    fr_free(s->key_digests);
    fr_free(s);
}
