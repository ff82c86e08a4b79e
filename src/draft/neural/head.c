/* Guesses from a draft head. A node's row starts from what its parent's row gave, so the tree grows
 * a level at a time, wherever its likeliest leaves are.
 *
 * Position i of its pages holds the pair of the target's hidden state at i and token i + 1. So they
 * are indexed by the text without its first token, and a reused prefix is right up to its last row.
 * Hidden states last only until the next pass, so it absorbs every real row, whoever guessed it and
 * even while it backs off. That overwrites whatever it wrote from its own states. The last pair is
 * the root of the next tree, whose row is written again: it is kept out of the index until then,
 * since a page there may be shared. */
#include "draft/neural/head.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"

enum { STATES = 1 + FR_MAX_GUESSES };

/* A head is less sure than a draft model, so it names more children, but its softmax is a fair
 * estimate as it is. The weights are near those that were fitted for a head of SmolLM2-135M on
 * tools/replay/requests.jsonl. */
const fr_draft_trust fr_head_trust = {
    .children = 10,
    .sharpness = 1,
    .counts_tail = true,
    .weights = {{0, 1, 0, 0.5F, -0.1F}, {1.5F, 0.45F, 0.7F, 0.5F, 0}},
};

static size_t width_of(const fr_neural *n)
{
    return n->network.layers.shape->width;
}

/* ---- Keeping its pages true to the text ---- */

static fr_kv_key key_of(const fr_draft_job *job)
{
    return fr_head_key(job->request->kv_key, job->text.tokens[0]);
}

static fr_kv_match find(const fr_neural *n, const fr_draft_job *job, size_t most)
{
    return fr_kv_find(n->pages, key_of(job), job->text.tokens + 1,
                      FR_MIN(most, job->text.count - 1));
}

size_t fr_head_reach(void *self, const fr_draft_job *job, size_t most)
{
    return find(self, job, most).length;
}

/* A text that once finds no page goes without until it is attached again. */
void fr_head_attach(void *self, const fr_draft_job *job, size_t position)
{
    fr_neural *n = self;
    fr_neural_sequence *s = job->sequence;
    assert(!s->attached && !s->ready);
    const size_t states = n->network.by_levels ? STATES : 1;
    if (!s->states) s->states = fr_alloc(states * width_of(n), sizeof *s->states);
    const fr_kv_match match = find(n, job, position);
    s->kv.key = key_of(job);
    s->absorbed = position;
    s->attached = s->states && match.length == position &&
                  fr_kv_start(n->pages, &s->kv, match, position) == FR_OK;
}

void fr_head_detach(void *self, const fr_draft_job *job)
{
    fr_neural *n = self;
    fr_neural_sequence *s = job->sequence;
    if (!s->attached) return;
    if (s->absorbed > s->kv.length)
        fr_kv_advance(n->pages, &s->kv, job->text.tokens + 1, s->absorbed);
    fr_neural_release(n, s);
}

fr_head_pages fr_head_show_pages(void *self)
{
    const fr_neural *n = self;
    return (fr_head_pages){n->head.head, n->pages, n->runner->pass.backend};
}

/* Pairs that wait for a pass, which is run whenever it is full. */
typedef struct queue {
    const float *hidden[FR_DRAFT_ROWS];      /* by row */
    const fr_draft_job *jobs[FR_DRAFT_ROWS]; /* by segment */
} queue;

static void flush(fr_neural *n, queue *q)
{
    fr_batch *batch = &n->runner->batch;
    if (batch->rows == 0) return;
    const float *states = fr_draft_head_absorb(&n->head, q->hidden);
    for (size_t i = 0; i < batch->segment_count; i++) {
        const fr_segment *segment = &batch->segments[i];
        const fr_history text = q->jobs[i]->text;
        fr_neural_sequence *s = q->jobs[i]->sequence;
        s->absorbed += segment->rows;
        fr_kv_advance(n->pages, &s->kv, text.tokens + 1, s->absorbed - 1);
        s->ready = s->absorbed + 1 == text.count;
        memcpy(s->states, states + (segment->first_row + segment->rows - 1) * width_of(n),
               width_of(n) * sizeof *states);
    }
    fr_batch_clear(batch);
}

static void enqueue(fr_neural *n, queue *q, const fr_draft_job *job)
{
    const fr_batch *batch = &n->runner->batch;
    const fr_draft_outcome *o = job->outcome;
    fr_neural_sequence *s = job->sequence;
    const size_t width = fr_captured_width(n->head.head);
    if (o->position != s->absorbed) fr_head_detach(n, job);
    if (!s->attached) return;
    s->ahead.count = 0;
    fr_kv_trim(n->pages, &s->kv);
    for (size_t i = 0; i < o->kept;) {
        const size_t end = FR_MIN(o->kept, i + FR_DRAFT_ROWS - batch->rows);
        if (!fr_neural_open(n, s, o->position + end)) {
            fr_head_detach(n, job);
            return;
        }
        q->jobs[batch->segment_count - 1] = job;
        for (; i < end; i++) {
            q->hidden[batch->rows] = o->hidden + fr_kept_row(o, i) * width;
            fr_neural_add_row(n, job, job->text.tokens[o->position + i + 1], o->position + i,
                              false);
        }
        if (batch->rows == FR_DRAFT_ROWS) flush(n, q);
    }
}

void fr_head_observe(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs, size_t count)
{
    fr_neural *n = self;
    fr_neural_observe(self, pass, jobs, count);
    queue q = {0};
    fr_batch_clear(&n->runner->batch);
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) enqueue(n, &q, job);
    flush(n, &q);
}

/* ---- Guessing ---- */

/* Only the target's states could fill a gap, and memory may have been short for a late row's. */
void fr_head_skip_gaps(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        const fr_neural_sequence *s = job->sequence;
        if (s->ready && fr_neural_backlog(n, job) > 0) fr_head_detach(n, job);
    }
}

static fr_logits *forward(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    const size_t width = width_of(n);
    const float *states[FR_DRAFT_ROWS] = {0};
    uint32_t wanted[FR_DRAFT_ROWS] = {0};
    float *results[FR_DRAFT_ROWS];
    size_t outputs = 0;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        fr_neural_sequence *s = job->sequence;
        if (!s->step.segment) continue;
        s->step.output = outputs;
        for (size_t i = 0; i < s->step.count; i++) {
            const size_t node = s->step.nodes[i];
            const size_t row = s->step.segment->first_row + i;
            states[row] =
                s->states + (node ? 1 + (size_t)job->tree->nodes[node].parent : 0) * width;
            if (s->scored[node]) continue;
            wanted[outputs] = (uint32_t)row;
            results[outputs++] = s->states + (1 + node) * width;
        }
    }
    const fr_head_results made = fr_draft_head_propose(&n->head, states, wanted, outputs);
    for (size_t i = 0; i < outputs; i++)
        memcpy(results[i], made.states + i * width, width * sizeof(float));
    return made.logits;
}

static fr_draft_network network_of(const fr_draft_setup *setup)
{
    const fr_draft_head *head = setup->head;
    const uint64_t states = (uint64_t)setup->options->sequences * STATES * head->shape.width;
    return (fr_draft_network){
        .layers = fr_head_layers(head),
        .bytes = head->size.resident + head->size.device +
                 fr_head_runner_bytes(head, FR_DRAFT_ROWS) + states * sizeof(float),
        .embedded = head->embedded,
        .tokens = head->tokens,
        .longest = SIZE_MAX, /* its config often states only the length of its training texts */
        .shift = 1,
        /* Its text may part from others a page before the target's, and guess into one more. */
        .spare_pages = 2,
        .by_levels = true,
        .trust = &fr_head_trust,
        .catch_up = fr_head_skip_gaps,
        .forward = forward,
    };
}

static fr_draft_memory memory(const fr_draft_setup *setup)
{
    if (!setup->head) return (fr_draft_memory){0}; /* the model's own is not open yet */
    const fr_draft_network network = network_of(setup);
    return fr_neural_memory(&network, setup->options);
}

fr_status fr_head_start(fr_neural *n, fr_draft_network network, const fr_draft_setup *setup,
                        fr_error *error)
{
    if (!setup->head->loaded)
        return fr_fail(error, FR_ERR_ARGUMENT, "the model was opened with `describe_only`");
    FR_TRY(fr_neural_start(n, network, setup, error));
    return fr_head_runner_init(&n->head, setup->head, n->runner) ? FR_OK : fr_fail_memory(error);
}

static fr_status start(void *self, const fr_draft_setup *setup, fr_error *error)
{
    return fr_head_start(self, network_of(setup), setup, error);
}

const fr_drafter fr_drafter_head = {
    .size = sizeof(fr_neural),
    .learned_size = sizeof(fr_neural_learned),
    .sequence_size = sizeof(fr_neural_sequence),
    .cost = 1,
    .memory = memory,
    .start = start,
    .stop = fr_neural_stop,
    .forget = fr_neural_forget,
    .propose_batch = fr_neural_propose,
    .learn = fr_neural_learn,
    .observe = fr_head_observe,
    .reach = fr_head_reach,
    .resume = fr_head_attach,
    .pause = fr_head_detach,
    .pages = fr_head_show_pages,
};
