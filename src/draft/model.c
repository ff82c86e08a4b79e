/* Guesses from a smaller model. It comes after the cheap drafters, so each of its steps also
 * judges and extends their guesses, and it takes a step only where they leave enough to gain. */
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "draft/model_guess.h"
#include "draft/model_step.h"

enum {
    NODES_IN_STEP = 8,
    MOST_DRAWS = 24,    /* nodes of a tree whose children are drawn */
    PATIENCE = 64,      /* idle passes before a retry, at least */
    LEAST_SLICE = 24,   /* rows of catching up */
    USUAL_ANSWER = 256, /* tokens that we expect to come, or as many as have */
};

static const double SLICE_TOKENS = 1.5;  /* catching up delays a pass by this many tokens' time */
static const double RETRY_SHARE = 0.005; /* of the time */
static const float FIRST_COVERAGE = 0.75F;
static const float UNLIKELY = 0.1F;

typedef struct sequence {
    fr_reading reading;
    bool scored[FR_MAX_GUESSES];
    fr_step step;
    fr_proposal *proposals; /* MOST_DRAWS, from the first draw on */
    size_t proposal_count;
} sequence;

typedef struct drafter {
    fr_reader reader;
    fr_guesser guesser;
    double step_ms; /* both 0 until measured */
    double row_ms;  /* of catching up */
    float coverage;
    size_t idle;
} drafter;

static fr_status start(void *shared, const fr_draft_setup *setup, fr_error *error)
{
    drafter *d = shared;
    const fr_model *model = setup->options->draft_model;
    fr_status status = fr_vocabularies_agree(setup->model->tokenizer, model->tokenizer, error);
    if (status == FR_OK && model->shape.recurrent.layers)
        status = fr_fail(error, FR_ERR_UNSUPPORTED,
                         "a model with recurrent layers cannot be a draft model");
    if (status == FR_OK) status = fr_reader_init(&d->reader, setup, error);
    if (status != FR_OK) {
        fr_error_prefix(error, "%s", model->checkpoint->path);
        return status;
    }
    d->coverage = FIRST_COVERAGE;
    d->guesser.shortlist = &d->reader.shortlist;
    d->guesser.vocabulary = setup->model->shape.vocabulary;
    return fr_candidates_init(&d->guesser.candidates, d->reader.runner->pass.backend,
                              d->reader.shortlist.columns, error);
}

static void stop(void *shared)
{
    drafter *d = shared;
    fr_candidates_free(&d->guesser.candidates);
    fr_reader_free(&d->reader);
}

/* A pass that was interrupted, or that touched fresh memory, must not count for much. */
static void measure(double *estimate, double ms)
{
    const bool restart = *estimate == 0 || ms < *estimate / 2;
    *estimate = restart ? ms : *estimate + (FR_MIN(ms, 2 * *estimate) - *estimate) / 8;
}

static size_t backlog_of(const fr_draft_job *job)
{
    return job->request.count - 1 - ((const fr_reading *)job->sequence)->kv.length;
}

static bool can_draft(const drafter *d, const fr_draft_job *job)
{
    return job->sequence && job->tree->max_depth > 0 && job->request.count < d->reader.context;
}

/* Idleness teaches nothing, so now and then it takes a step whatever the estimates say. */
static bool retry_is_due(const drafter *d, double token_ms)
{
    return d->idle >= PATIENCE && (double)d->idle * token_ms * RETRY_SHARE >= d->step_ms;
}

/* ---- Catching up ---- */

static bool pays_to_read(const drafter *d, const fr_draft_job *job, size_t sharers, size_t rows,
                         fr_account *account)
{
    const fr_draft_request *r = &job->request;
    if (r->least) return true;
    /* Only if a step would follow: not while cheaper drafters have the text in hand. */
    const double gain_ms = fr_tree_uncovered(job->tree, 0) * d->coverage * r->token_ms - r->row_ms;
    if (gain_ms * (double)sharers <= d->step_ms && !retry_is_due(d, r->token_ms)) return false;
    const size_t left = FR_MIN(r->room, FR_MAX(USUAL_ANSWER, r->count - r->prompt_count));
    return fr_account_invest(account, d->row_ms * (double)rows, d->row_ms * (double)backlog_of(job),
                             left, r->token_ms);
}

static size_t slice_rows(const drafter *d, const fr_draft_request *request)
{
    if (request->least) return FR_READER_ROWS;
    const double rows = d->row_ms > 0 ? SLICE_TOKENS * request->token_ms / d->row_ms : 0;
    return (size_t)FR_MIN(FR_MAX(rows, LEAST_SLICE), FR_READER_ROWS);
}

/* Reads a slice of the texts that it has fallen behind on, oldest request first. */
static void catch_up(void *shared, fr_draft_job *jobs, size_t count, fr_account *account)
{
    drafter *d = shared;
    fr_reader *reader = &d->reader;
    fr_batch *batch = &reader->runner->batch;
    fr_reader_follow(reader, jobs, count);
    fr_batch_clear(batch);
    const size_t slice = slice_rows(d, &jobs->request);
    const fr_draft_job *readers[FR_READER_ROWS];
    size_t reader_count = 0;
    for (const fr_draft_job *job = jobs; job < jobs + count && batch->rows < slice; job++) {
        if (!can_draft(d, job) || backlog_of(job) <= FR_MAX_BACKLOG) continue;
        fr_reading *reading = job->sequence;
        const size_t rows = FR_MIN(backlog_of(job), slice - batch->rows);
        const size_t end = reading->kv.length + rows;
        if (!pays_to_read(d, job, count, rows, account) || !fr_reader_open(reader, reading, end))
            continue;
        readers[reader_count++] = job;
        for (size_t at = reading->kv.length; at < end; at++)
            fr_reader_add_row(reader, job->request.tokens[at], at, false);
    }
    if (batch->rows == 0) return;
    const double began = fr_now_ms();
    if (!fr_runner_pass(reader->runner)) return;
    measure(&d->row_ms, (fr_now_ms() - began) / (double)batch->rows);
    for (size_t i = 0; i < reader_count; i++) {
        fr_kv_sequence *kv = &((fr_reading *)readers[i]->sequence)->kv;
        fr_kv_advance(reader->pages, kv, readers[i]->request.tokens,
                      kv->length + batch->parts[i].rows);
    }
}

/* ---- Drafting ---- */

/* Plans each sequence's rows, and tells whether they are worth a pass. */
static bool plan(drafter *d, const fr_draft_job *jobs, size_t count)
{
    const double token_ms = jobs->request.token_ms;
    const bool retry = retry_is_due(d, token_ms);
    const double row_ms = d->row_ms > 0 ? d->row_ms : d->step_ms / NODES_IN_STEP;
    fr_step_terms terms = {
        .coverage =
            retry || jobs->request.least ? FR_MAX(d->coverage, FIRST_COVERAGE) : d->coverage,
        .row_cost = token_ms > 0 ? (float)(row_ms / token_ms) : 1,
        .nodes = FR_MAX(1, FR_MIN(NODES_IN_STEP, d->reader.outputs / count / 2)),
        .rows = FR_READER_ROWS,
        .outputs = d->reader.outputs,
    };
    double gain = 0;
    bool required = false;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        sequence *s = job->sequence;
        if (s) s->step = (fr_step){0};
        if (!can_draft(d, job) || backlog_of(job) > FR_MAX_BACKLOG) continue;
        terms.pins = FR_MIN(job->request.most_pinned, MOST_DRAWS - 1);
        s->step = fr_step_plan(job, s->scored, terms);
        if (s->step.count == 0) continue;
        terms.rows -= s->step.backlog + s->step.count;
        terms.outputs -= (s->step.branches ? s->step.backlog : 0) + s->step.count;
        gain += s->step.gain;
        required |= s->step.required;
    }
    return required || gain * token_ms > (retry ? 0 : d->step_ms);
}

/* Drawing below a guess commits the target to running it, and this step may have just shown that
 * it is not worth a row. */
static bool worth_pinning(const fr_draft_job *job, size_t node)
{
    const fr_draft_request *r = &job->request;
    const fr_node *guess = &job->tree->nodes[node];
    if (node == 0) return true;
    if (!job->tree->nodes[guess->parent].chosen) return false;
    return r->least ? guess->chance > UNLIKELY : guess->chance * r->token_ms > r->row_ms;
}

/* The node is pinned before the draw, so that whether the draw counts cannot depend on it. */
static fr_proposal *begin_draw(sequence *s, fr_node *node)
{
    node->chosen = true;
    node->drawn = &s->proposals[s->proposal_count];
    return &s->proposals[s->proposal_count++];
}

static void grow_tree(drafter *d, const fr_draft_job *job, const float *logits)
{
    sequence *s = job->sequence;
    const size_t columns = d->reader.shortlist.columns;
    const bool draws = job->request.residual_temperature > 0 && s->proposals;
    logits += fr_step_keep(&s->step, &d->reader, job) * columns;
    for (size_t i = 0; i < s->step.count; i++, logits += columns) {
        const size_t node = s->step.nodes[i];
        if (s->scored[node]) continue;
        s->scored[node] = true;
        if (draws && !worth_pinning(job, node)) continue;
        fr_proposal *proposal = draws ? begin_draw(s, &job->tree->nodes[node]) : NULL;
        const float covered = fr_guess_children(&d->guesser, job, node, logits, proposal);
        d->coverage += (covered - d->coverage) / 32;
    }
}

static bool take_step(drafter *d, const fr_draft_job *jobs, size_t count)
{
    const double began = fr_now_ms();
    fr_batch *batch = &d->reader.runner->batch;
    fr_batch_clear(batch);
    size_t backlog = 0;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        sequence *s = job->sequence;
        if (!s || s->step.count == 0) continue;
        fr_step_add(&s->step, &d->reader, job);
        backlog = FR_MAX(backlog, s->step.backlog);
    }
    if (batch->rows == 0) return false;
    const float *logits = fr_runner_pass(d->reader.runner);
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        sequence *s = job->sequence;
        if (s && !logits) s->reading.ahead_count = 0;
        if (s && logits && s->step.part) grow_tree(d, job, logits);
    }
    /* A backlog has to be read some time, so it is no part of a step's price. */
    if (backlog < NODES_IN_STEP / 2) measure(&d->step_ms, fr_now_ms() - began);
    d->idle = 0;
    return logits != NULL;
}

static void begin_tree(drafter *d, const fr_draft_job *job)
{
    sequence *s = job->sequence;
    memset(s->scored, 0, sizeof s->scored);
    s->proposal_count = 0;
    if (job->request.residual_temperature > 0 && !s->proposals)
        s->proposals = fr_alloc(MOST_DRAWS, sizeof *s->proposals);
    for (size_t i = 1; i < job->tree->count; i++) {
        const fr_node *node = &job->tree->nodes[i];
        if (node->chance > UNLIKELY / 2) fr_shortlist_mention(&d->reader.shortlist, node->token);
    }
}

static void propose_all(void *shared, fr_draft_job *jobs, size_t count)
{
    drafter *d = shared;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        if (can_draft(d, job)) begin_tree(d, job);
    }
    d->idle++;
    while (plan(d, jobs, count) && take_step(d, jobs, count)) continue;
}

static void learn(void *shared, const fr_node *guess, bool right)
{
    fr_guesser_learn(&((drafter *)shared)->guesser, guess->note, right);
}

static void forget(void *shared, void *state)
{
    sequence *s = state;
    fr_reader_forget(&((drafter *)shared)->reader, &s->reading);
    fr_free(s->proposals);
}

const fr_drafter fr_drafter_model = {
    .sources = 1 << FR_SOURCE_MODEL,
    .shared_size = sizeof(drafter),
    .sequence_size = sizeof(sequence),
    .memory = fr_reader_memory,
    .start = start,
    .stop = stop,
    .catch_up = catch_up,
    .propose_all = propose_all,
    .learn = learn,
    .forget = forget,
};
