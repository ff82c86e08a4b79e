/* The engine thread: submits jobs, steps, and passes on what they have gained. */
#include <assert.h>

#include "base/alloc.h"
#include "server/api/llama/line_limits.h"
#include "server/api/report.h"

enum {
    QUICK_WRITE = 2048,    /* in entries: a few milliseconds */
    SLOW_WRITE = 64 << 10, /* and a tenth of a second */
    BATCH_BYTES = 64 << 10,
    BYTES_PER_ENTRY = 256,
    ENTRIES_PER_EVENT = 8,
    HELD_WAIT_MS = 10, /* nothing announces that a slow client has caught up */
    IDLE_WAIT_MS = 1000,
};

/* ---- Submitting ---- */

static fr_status submit_next(served_model *m, job *j, fr_error *error)
{
    assert(j->run.submitted < j->choice_count && !j->run.lent);
    choice *c = &j->choices[j->run.submitted];
    fr_request_options options = j->options;
    options.seed = c->seed;
    options.group = j->run.number + 1;
    fr_quota_enter(&j->exchange->quota);
    const fr_status status = fr_engine_submit(m->info->engine, c->prompt->ids, c->prompt->count,
                                              &options, &c->request, error);
    fr_quota_enter(NULL);
    FR_TRY(status);
    c->result = *fr_request_result(c->request);
    j->run.submitted++;
    m->free_slots -= m->free_slots > 0;
    return FR_OK;
}

/* A choice costs time and memory only from when it could run: the job takes the slots that are
 * free, and keeps one choice in line for the next. */
static fr_status submit(served_model *m, job *j, fr_error *error)
{
    size_t unfinished = 0;
    bool in_line = false;
    for (const choice *c = j->choices; c < j->choices + j->run.submitted; c++) {
        unfinished += !c->result.finish;
        in_line |= !c->result.finish && !c->result.running;
    }
    for (; j->run.submitted < j->choice_count && unfinished < m->slot_count &&
           (m->free_slots > 0 || !in_line);
         unfinished++, in_line = true)
        FR_TRY(submit_next(m, j, error));
    return FR_OK;
}

/* The engine checks the settings, so a stream's headers wait until it has taken them. */
static void admit(served_model *m, job *j)
{
    j->run.number = m->admitted++;
    pthread_mutex_lock(&m->snapshot.lock);
    j->run.own_number = tenant_of(m, j->exchange->key)->admitted++;
    pthread_mutex_unlock(&m->snapshot.lock);
    j->status = check_wanted(j, &j->error);
    if (j->status == FR_OK) j->status = submit(m, j, &j->error);
    if (j->status != FR_OK) {
        job_end(j);
        return;
    }
    place_in_slot(m, j);
    job **last = &m->jobs;
    while (*last) last = &(*last)->run.next;
    *last = j;
    j->streaming = j->wants.stream;
    if (j->streaming) job_post(j);
}

/* ---- The snapshot ---- */

static void count_result(tenant *t, const fr_result *r)
{
    fr_engine_stats *sum = &t->totals;
    sum->prompt_tokens += r->prompt_read - r->prompt_cached;
    sum->cached_tokens += r->prompt_cached;
    sum->restored_tokens += r->prompt_restored;
    sum->generated_tokens += r->token_count;
    sum->passes += r->passes;
    sum->pauses += r->pauses;
    sum->drafted_tokens += r->drafted;
    sum->accepted_tokens += r->drafts_accepted;
    sum->longest_sequence = FR_MAX(sum->longest_sequence, r->prompt_read + r->token_count);
    sum->images_encoded += r->images_encoded;
    sum->image_ms += r->image_ms;
    sum->prompt_ms += r->prompt_ms;
    sum->decode_ms += r->decode_ms;
    t->drafter_count = FR_MIN(r->drafter_count, FR_COUNT_OF(t->drafters));
    for (size_t i = 0; i < t->drafter_count; i++) {
        t->drafters[i].name = r->drafters[i].name;
        t->drafters[i].drafted += r->drafters[i].drafted;
        t->drafters[i].accepted += r->drafters[i].accepted;
    }
}

static void tell_of_long_prompt(const served_model *m, const fr_result *r)
{
    enum { LONG_PROMPT_MS = 5000, LONG_PROMPT_TOKENS = 4096 };
    const size_t read = r->prompt_read - r->prompt_cached;
    if (m->server->options.on_long_prompt &&
        (r->prompt_ms > LONG_PROMPT_MS || read >= LONG_PROMPT_TOKENS))
        m->server->options.on_long_prompt(read, r->prompt_ms / 1e3);
}

static void count_job(served_model *m, const job *j)
{
    if (j->run.submitted) tell_of_long_prompt(m, &j->choices->result);
    pthread_mutex_lock(&m->snapshot.lock);
    for (const choice *c = j->choices; c < j->choices + j->run.submitted; c++)
        count_result(tenant_of(m, j->exchange->key), &c->result);
    pthread_mutex_unlock(&m->snapshot.lock);
}

static void publish(served_model *m)
{
    snapshot *shot = &m->snapshot;
    const size_t slots = m->slot_count;
    const fr_engine_stats *stats = fr_engine_get_stats(m->info->engine);
    const fr_expert_stats *experts = fr_engine_get_expert_stats(m->info->engine);
    m->free_slots = slots - FR_MIN(slots, stats->running + stats->waiting);
    pthread_mutex_lock(&shot->lock);
    shot->stats = *stats;
    if (experts) shot->experts = *experts;
    shot->busy_slots = 0;
    for (const job *j = m->jobs; j; j = j->run.next)
        shot->stats.waiting += j->choice_count - j->run.submitted;
    /* Those that run come first, and then those that are about to. */
    for (int running = 1; running >= 0; running--) {
        for (const job *j = m->jobs; j && shot->busy_slots < slots; j = j->run.next) {
            for (size_t i = 0; i < j->run.submitted && shot->busy_slots < slots; i++) {
                const fr_result *r = fr_request_result(j->choices[i].request);
                if (r->finish || r->running != running) continue;
                shot->slots[shot->busy_slots++] =
                    (slot_status){j->run.own_number,
                                  j->exchange->key,
                                  j->options,
                                  r->prompt_count,
                                  r->prompt_read,
                                  r->token_count,
                                  j->slot.placed && i == 0 ? j->slot.id : SIZE_MAX};
            }
        }
    }
    pthread_mutex_unlock(&shot->lock);
}

/* ---- Writing: on the engine thread if that is quick, or else on a worker ---- */

/* Roughly how long writing would take, in tokens and log-probabilities to be written. */
static size_t cost_of_writing(const job *j)
{
    const size_t per_token = j->wants.logprobs ? 2 + j->choices->result.top_count : 1;
    bool all_finished = true;
    size_t now = 0, at_the_end = 0;
    for (const choice *c = j->choices; c < j->choices + j->choice_count; c++) {
        const fr_result *r = &c->result;
        const size_t echo = j->wants.echo ? c->prompt->count * per_token : 0;
        const size_t ending = (r->text_size + j->repeated_bytes) / BYTES_PER_ENTRY;
        all_finished &= r->finish != FR_FINISH_NONE;
        if (!j->wants.stream) {
            now += r->token_count - c->tokens_read;
            at_the_end += r->token_count * per_token + echo + ending + ENTRIES_PER_EVENT;
        } else if (!c->ended && (r->token_count > c->tokens_read || r->finish)) {
            now += (r->token_count - c->tokens_sent) * per_token + ENTRIES_PER_EVENT;
            if (!c->begun) now += echo;
            if (r->finish) now += ending;
            /* A part is repeated as it closes, which any token may cause if it starts a call. */
            const bool may_close =
                r->finish || (j->wants.logprobs && j->api->close && j->tools.count);
            if (j->task && may_close) now += r->token_count * per_token;
        }
    }
    return now + (all_finished ? at_the_end : 0);
}

static fr_status write_gains(job *j, fr_error *error)
{
    bool done = true;
    for (choice *c = j->choices; c < j->choices + j->choice_count; c++) {
        FR_TRY(advance_choice(j, c, error));
        done &= c->ended;
    }
    void (*write)(job *) = j->wants.stream ? j->api->end : j->api->whole;
    if (done && write) write(j);
    if (j->out.text.failed) return fr_fail_memory(error);
    j->run.written = done;
    if (!done) return FR_OK;
    const usage u = add_up_usage(j);
    log_line(j->server,
             "request %zu: prompt of %zu tokens (%zu cached), answer of %zu at %.1f tokens/s",
             j->run.number, u.prompt, u.cached, u.generated, decode_speed(&j->choices->result));
    return FR_OK;
}

/* Sets `status`, and at last `written`. */
static void write_job(job *j)
{
    fr_quota_enter(&j->exchange->quota);
    j->status = write_gains(j, &j->error);
    fr_quota_enter(NULL);
}

static void hold(job *j, bool held)
{
    j->run.held = held;
    for (size_t i = 0; i < j->run.submitted; i++) fr_request_hold(j->choices[i].request, held);
}

static fr_status look_at_choices(job *j, fr_error *error)
{
    for (choice *c = j->choices; c < j->choices + j->run.submitted; c++) {
        if (c->result.finish) continue;
        c->result = *fr_request_result(c->request);
        if (c->result.finish != FR_FINISH_ERROR) apply_line_limits(j, c);
        if (c->result.finish != FR_FINISH_ERROR) continue;
        /* What is malformed here is the model, which is no fault of a request's. */
        return fr_fail(error, c->result.status == FR_ERR_MALFORMED ? FR_ERR_IO : c->result.status,
                       "%s", c->result.error);
    }
    return check_logprob_count(j, error);
}

static void write_and_return(work_item *work)
{
    job *j = (job *)work;
    assert(j->run.lent && j->run.held); /* or a step could move what its results point to */
    write_job(j);
    queue_push(&j->served->arrivals, work);
}

static void write_or_lend(server *s, job *j)
{
    j->status = look_at_choices(j, &j->error);
    if (j->status != FR_OK) return;
    const size_t cost = cost_of_writing(j);
    if (cost <= QUICK_WRITE) {
        write_job(j);
        return;
    }
    j->run.lent = true;
    hold(j, true);
    j->work.run = write_and_return;
    queue_push(&s->lanes[cost <= SLOW_WRITE ? LANE_REPLIES : LANE_HEAVY], &j->work);
}

/* ---- A step ---- */

/* Returns whether the job goes on. A client that is behind gets its events in batches, and one that
 * is far behind gets no more until it catches up. */
static bool go_on(served_model *m, job *j)
{
    if (j->run.written) return false;
    if (j->status == FR_OK) j->status = check_wanted(j, &j->error);
    const size_t backlog = j->exchange->backlog;
    if (j->status == FR_OK && backlog <= MAX_BACKLOG) j->status = submit(m, j, &j->error);
    if (j->status != FR_OK) return false;
    if (j->out.text.size && (backlog < BATCH_BYTES || j->out.text.size >= BATCH_BYTES)) job_post(j);
    if (j->run.held != (backlog > MAX_BACKLOG)) hold(j, !j->run.held);
    return true;
}

static void advance_jobs(served_model *m)
{
    for (job **link = &m->jobs, *j; (j = *link);) {
        if (!j->run.lent && !j->run.held) write_or_lend(m->server, j);
        if (j->run.lent || go_on(m, j)) {
            link = &j->run.next;
            continue;
        }
        *link = j->run.next;
        leave_slot(m, j);
        count_job(m, j);
        expect_next_turn(m, j);
        job_end(j);
    }
}

static int32_t time_to_wait(const served_model *m)
{
    for (const job *j = m->jobs; j; j = j->run.next) {
        if (!j->run.held) return 0;
    }
    if (m->jobs || m->slot_actions) return HELD_WAIT_MS;
    const int32_t ahead_ms = time_to_read_ahead(m);
    return ahead_ms < 0 ? IDLE_WAIT_MS : ahead_ms;
}

bool step_served_model(served_model *m)
{
    if (m->info->embedder) return step_embedder(m);
    int32_t wait_ms = slot_action_is_due(m) ? 0 : time_to_wait(m);
    for (job *j; (j = (job *)queue_pop(&m->arrivals, wait_ms)); wait_ms = 0) {
        pause_reading_ahead(m);
        if (j->slot.reply) {
            take_slot_action(m, j);
        } else if (!j->run.lent) {
            admit(m, j);
        } else {
            j->run.lent = false;
        }
    }
    run_slot_actions(m);
    if (!m->jobs && !m->slot_actions && read_ahead(m)) return !queue_is_spent(&m->arrivals);
    publish(m);
    transport_flush(m->server->transport);
    fr_runtime_step(m->runtime, NULL); /* a failure shows in the results that it touched */
    publish(m); /* before any reply, so that a client's next look at the figures counts it */
    advance_jobs(m);
    publish(m);
    transport_flush(m->server->transport);
    return m->jobs || m->slot_actions || !queue_is_spent(&m->arrivals);
}

fr_status open_served_model(served_model *m, server *s, fr_runtime *runtime, fr_error *error)
{
    m->server = s;
    m->runtime = runtime;
    m->info = fr_runtime_get_info(runtime);
    m->bytes = fr_runtime_bytes(runtime);
    const fr_embedder_info *embedder = m->info->embedder;
    m->context = embedder ? embedder->max_tokens : fr_engine_context(m->info->engine);
    m->slot_count = (size_t)FR_MAX(m->info->sequences, 1);
    m->speculates = !embedder && *fr_engine_drafters(m->info->engine) != '\0';
    m->sees = fr_model_get_info(m->info->model)->vision != NULL;
    FR_TRY(fr_runtime_request_options(runtime, NULL, &m->defaults, sizeof m->defaults, error));
    snapshot *shot = &m->snapshot;
    shot->tenant_count = tenant_count(s);
    if (!shot->tenants) shot->tenants = fr_alloc_zeroed(shot->tenant_count, sizeof *shot->tenants);
    shot->slots = fr_alloc_zeroed(m->slot_count, sizeof *shot->slots);
    if (!shot->tenants || !shot->slots) return fr_fail_memory(error);
    if (!embedder) publish(m);
    return FR_OK;
}

void vacate_served_model(served_model *m)
{
    assert(!m->jobs && !m->slot_actions);
    stop_reading_ahead(m);
    free_slots(m);
    fr_free(m->snapshot.slots);
    m->snapshot.slots = NULL;
}

void close_served_model(served_model *m)
{
    vacate_served_model(m);
    for (size_t i = 0; m->snapshot.tenants && i < m->snapshot.tenant_count; i++)
        fr_free(m->snapshot.tenants[i].lora_scales);
    fr_free(m->snapshot.tenants);
}
