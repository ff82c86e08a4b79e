/* The engine thread: submits jobs, steps, and passes on what they have gained. */
#include <stdio.h>

#include "base/alloc.h"
#include "job.h"
#include "report.h"
#include "state.h"

typedef struct generator {
    server *server;
    fr_engine *engine;
    job *jobs; /* oldest first */
    size_t admitted;
    fr_status cause; /* of the last step's failure */
} generator;

static fr_status submit(generator *g, job *j, fr_error *error)
{
    FR_TRY(check_wanted(j, error));
    fr_request_options options = j->options;
    for (choice *c = j->choices; c < j->choices + j->choice_count; c++) {
        options.seed = c->seed;
        FR_TRY(fr_engine_submit(g->engine, c->prompt->ids, c->prompt->count, &options, &c->request,
                                error));
        c->result = fr_request_result(c->request);
    }
    return FR_OK;
}

/* The engine checks the settings, so a stream's headers wait until it has taken them. */
static void admit(generator *g, job *j)
{
    fr_error error;
    if (submit(g, j, &error) != FR_OK) {
        job_fail(j, &error);
        return;
    }
    j->number = g->admitted++;
    job **last = &g->jobs;
    while (*last) last = &(*last)->next;
    *last = j;
    j->streaming = j->stream;
    if (!j->streaming) return;
    begin_stream(j);
    job_post(j);
}

static void publish(const generator *g)
{
    board *b = &g->server->board;
    const size_t slots = (size_t)g->server->options.slots;
    const fr_engine_stats *stats = fr_engine_get_stats(g->engine);
    const fr_expert_stats *experts = fr_engine_get_expert_stats(g->engine);
    pthread_mutex_lock(&b->lock);
    b->stats = *stats;
    if (experts) b->experts = *experts;
    b->busy_slots = 0;
    for (const job *j = g->jobs; j && b->busy_slots < slots; j = j->next) {
        for (size_t i = 0; i < j->choice_count && b->busy_slots < slots; i++) {
            const fr_result *r = j->choices[i].result;
            if (r->finish) continue;
            b->slots[b->busy_slots++] = (slot){j->number,       j->exchange->key, j->options,
                                               r->prompt_count, r->prompt_read,   r->token_count};
        }
    }
    pthread_mutex_unlock(&b->lock);
}

static void log_job(const job *j)
{
    const usage u = add_up_usage(j);
    char line[256];
    snprintf(line, sizeof line,
             "request %zu: prompt of %zu tokens (%zu cached), answer of %zu at %.1f tokens/s",
             j->number, u.prompt, u.cached, u.generated, decode_speed(j->choices->result));
    j->server->options.log(line);
}

static void count_guesses(board *b, const job *j)
{
    pthread_mutex_lock(&b->lock);
    for (const choice *c = j->choices; c < j->choices + j->choice_count; c++) {
        b->drafter_count = FR_MIN(c->result->drafter_count, FR_COUNT_OF(b->drafters));
        for (size_t i = 0; i < b->drafter_count; i++) {
            const fr_drafter_count *own = &c->result->drafters[i];
            b->drafters[i].name = own->name;
            b->drafters[i].drafted += own->drafted;
            b->drafters[i].accepted += own->accepted;
        }
    }
    pthread_mutex_unlock(&b->lock);
}

static fr_status advance_job(const generator *g, job *j, bool *done, fr_error *error)
{
    *done = true;
    for (choice *c = j->choices; c < j->choices + j->choice_count; c++) {
        if (c->result->finish == FR_FINISH_ERROR)
            return fr_fail(error, g->cause, "%s", c->result->error);
        FR_TRY(advance_choice(j, c, error));
        *done &= c->ended;
    }
    FR_TRY(check_logprob_count(j, error));
    if (!*done) return check_wanted(j, error);
    void (*write)(job *) = j->stream ? j->api->end : j->api->whole;
    if (write) write(j);
    if (j->server->options.log) log_job(j);
    return FR_OK;
}

static void advance_jobs(generator *g)
{
    for (job **link = &g->jobs, *j; (j = *link);) {
        bool done = false;
        fr_error error;
        const fr_status status = advance_job(g, j, &done, &error);
        if (status == FR_OK && !done) {
            if (j->out.size || j->out.failed) job_post(j);
            link = &j->next;
            continue;
        }
        *link = j->next;
        count_guesses(&g->server->board, j);
        status == FR_OK ? job_end(j) : job_fail(j, &error);
    }
}

void run_engine(server *s, const served_model *served, fr_engine *engine)
{
    generator g = {s, engine, .cause = FR_ERR_IO};
    publish(&g);
    s->served = served;
    served->on_ready(served->user);
    for (;;) {
        for (job *j; (j = queue_pop(&s->to_generate, !g.jobs));) admit(&g, j);
        if (!g.jobs) return;
        publish(&g);
        outbox_flush(&s->outbox);
        const fr_status status = fr_engine_step(engine, NULL);
        /* What is malformed here is the model, which is no fault of a request's. */
        if (status != FR_OK) g.cause = status == FR_ERR_MALFORMED ? FR_ERR_IO : status;
        publish(&g); /* before any reply, so that a client's next look at the figures counts it */
        advance_jobs(&g);
        publish(&g);
        outbox_flush(&s->outbox);
        served->between_steps(served->user);
    }
}
