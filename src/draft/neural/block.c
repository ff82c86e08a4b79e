/* Guesses from a block drafter. Its first step runs one block for each sequence, which gives logits
 * for every depth. The later steps cost little: they give the likeliest nodes children from the row
 * for their depth, corrected for the node's own token.
 *
 * Its pages are kept as any head's. A block's own keys and values lie past the text, where the next
 * states overwrite them. */
#include "draft/neural/block.h"

#include <math.h>

#include "base/alloc.h"
#include "base/system.h"
#include "draft/neural/head.h"
#include "model/heads/block.h"

enum {
    NODES_IN_STEP = 16, /* of all trees */
    NODES_OF_TREE = 4,
};
_Static_assert((int)FR_DRAFT_ROWS <= (int)FR_MAX_BLOCK_ROWS, "a pass has room for its blocks");

static const float FIRST_HIT_RATE = 0.75F;

typedef struct block_drafter {
    fr_neural neural;
    const fr_block *block;
    fr_block_runner runner;
    fr_matrix *successors; /* DSpark's rows for a reduced draft vocabulary, or NULL */
    size_t *copied;        /* by block of those: which of the whole matrix's it is */

    fr_logits *rows; /* what the blocks gave, once they have run for this pass's trees */
    double began_ms;
    fr_logits logits[NODES_IN_STEP];
    float *corrected; /* [NODES_IN_STEP][column] */
} block_drafter;

typedef struct block_learned {
    fr_neural_learned neural;
    float gain_in_hits; /* the probability of a node's best child, less FIRST_HIT_RATE */
} block_learned;

static float hit_rate(const fr_draft_job *job)
{
    return FIRST_HIT_RATE + ((const block_learned *)job->learned)->gain_in_hits;
}

/* ---- How long a block is ---- */

/* By how much a guess's chance is expected to pass the bar. Its chance will be known only after the
 * block has run, so it is taken to be spread about its mean, as Beta(1, 1 / mean - 1). */
static float expected_surplus(float mean, float bar)
{
    return mean > 0 && bar < 1 ? mean * powf(1 - bar, 1 / mean) : 0;
}

fr_block_plan fr_block_plan_for(const fr_draft_job *job, float hits, float row_share, size_t most)
{
    const fr_draft_terms *terms = job->terms;
    const fr_tree *tree = job->tree;
    const float bar = fr_tree_bar(tree, 0, terms);
    most = FR_MIN(most, FR_MIN(tree->max_depth, terms->most));
    fr_block_plan plan = {0};
    for (size_t node = 0; node < tree->count; node++) {
        float chance = fr_tree_uncovered(tree, node);
        for (size_t depth = tree->nodes[node].depth + 1U; depth <= most; depth++) {
            chance *= hits;
            const float price = terms->prices[depth - 1]; /* its ancestors take the cheaper rows */
            const float surplus = expected_surplus(chance, FR_MAX(bar, price));
            if (surplus <= row_share * price) break;
            plan.gain += surplus;
            plan.depth = FR_MAX(plan.depth, depth);
        }
    }
    plan.required = terms->least && fr_tree_nth_chance(tree, terms->least) < FIRST_HIT_RATE;
    if (plan.required) plan.depth = FR_MAX(plan.depth, FR_MIN(most, terms->least));
    return plan;
}

/* Sets each sequence's depth, and tells whether they are worth a pass. */
static bool plan_blocks(block_drafter *b, const fr_draft_job *jobs, size_t count)
{
    const fr_neural *n = &b->neural;
    const double token_ms = jobs->terms->token_ms;
    const bool trial = fr_neural_is_on_trial(n, token_ms);
    const fr_draft_head *head = n->head.head;
    const float row_share = (float)head->shape.layers / (float)head->target->shape.layers;
    const size_t anchor = fr_block_rows(b->block, 0);
    size_t rows = n->outputs;
    double gain = 0;
    bool required = false;
    for (size_t i = 0; i < count; i++) {
        const fr_draft_job *job = &jobs[i];
        fr_block_sequence *s = job->sequence;
        s->depth = 0;
        if (!fr_neural_can_expand(n, job) || rows <= anchor) continue;
        const size_t share = FR_MAX(rows / (count - i), anchor + 1) - anchor;
        const fr_block_plan plan =
            fr_block_plan_for(job, FR_MAX(hit_rate(job), trial ? FIRST_HIT_RATE : 0), row_share,
                              FR_MIN(share, fr_block_depth(b->block)));
        s->depth = plan.depth;
        if (s->depth) rows -= fr_block_rows(b->block, s->depth);
        gain += plan.gain;
        required |= plan.required;
    }
    return required || gain * token_ms > (trial ? 0 : n->step_ms);
}

/* ---- Running the blocks ---- */

static void add_block(block_drafter *b, const fr_draft_job *job)
{
    fr_block_sequence *s = job->sequence;
    const size_t root = job->text.count - 1;
    const size_t rows = fr_block_rows(b->block, s->depth);
    const fr_segment *segment = fr_neural_open(&b->neural, &s->neural, root + rows);
    if (!segment) {
        s->depth = 0;
        return;
    }
    s->first_row = segment->first_output;
    for (size_t i = 0; i < rows; i++) {
        fr_neural_add_row(&b->neural, job, i ? b->block->mask_token : job->text.tokens[root],
                          root + i, i + s->depth >= rows);
    }
}

static void follow_vocabulary(block_drafter *b)
{
    const fr_draft_vocabulary *v = &b->neural.vocabulary;
    for (size_t place = 0; b->successors && place < v->columns / FR_SUBMATRIX_BLOCK; place++) {
        const size_t block =
            (size_t)fr_draft_token(v, place * FR_SUBMATRIX_BLOCK) / FR_SUBMATRIX_BLOCK;
        if (b->copied[place] != block)
            fr_submatrix_set(b->successors, place, b->block->successors, block);
        b->copied[place] = block;
    }
}

static bool run_blocks(block_drafter *b, const fr_draft_job *jobs, size_t count)
{
    fr_batch *batch = &b->neural.runner->batch;
    if (!plan_blocks(b, jobs, count)) return false;
    b->began_ms = fr_now_ms();
    fr_batch_clear(batch);
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        if (((const fr_block_sequence *)job->sequence)->depth) add_block(b, job);
    }
    if (batch->rows == 0) return false;
    follow_vocabulary(b);
    b->rows = fr_block_run(&b->runner);
    return true;
}

/* ---- A node's logits ---- */

static void select_among_best(block_drafter *b, size_t row, fr_token previous, float *logits)
{
    const fr_draft_vocabulary *v = &b->neural.vocabulary;
    fr_candidates *c = &b->neural.picker.candidates;
    fr_candidates_start(c, &b->rows[row]);
    const size_t count = fr_candidates_find_best(c, b->block->selected);
    fr_token tokens[FR_MAX_SELECTED];
    float terms[FR_MAX_SELECTED];
    for (size_t i = 0; i < count; i++) tokens[i] = fr_draft_token(v, (size_t)c->list[i].token);
    if (count) fr_block_affinities(&b->runner, row, previous, tokens, count, terms);
    for (size_t i = 0; i < v->columns; i++) logits[i] = -INFINITY;
    for (size_t i = 0; i < count; i++) logits[c->list[i].token] = c->list[i].logit + terms[i];
}

/* For the nodes of the jobs' steps, in order. */
static fr_logits *forward(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    block_drafter *b = (block_drafter *)n;
    const fr_block *block = b->block;
    size_t rows[NODES_IN_STEP];
    fr_token previous[NODES_IN_STEP];
    size_t nodes = 0;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        const fr_block_sequence *s = job->sequence;
        for (size_t i = 0; i < s->neural.step.count; i++, nodes++) {
            const fr_node *node = &job->tree->nodes[s->neural.step.nodes[i]];
            rows[nodes] = s->first_row + node->depth;
            previous[nodes] = node->token;
        }
    }
    const size_t columns = n->vocabulary.columns;
    const float *biases =
        fr_block_has_biases(block)
            ? fr_block_biases(&b->runner, b->successors ? b->successors : block->successors,
                              previous, nodes)
            : NULL;
    for (size_t i = 0; i < nodes; i++) {
        b->logits[i] = b->rows[rows[i]];
        if (!block->rank) continue;
        float *own = b->corrected + i * columns;
        if (!biases) select_among_best(b, rows[i], previous[i], own);
        for (size_t c = 0; biases && c < columns; c++)
            own[c] = b->logits[i].values[c] + biases[i * columns + c];
        b->logits[i] = (fr_logits){.values = own};
    }
    return b->logits;
}

/* ---- Growing the trees ---- */

/* Takes the likeliest nodes whose parents are scored. Those far behind the best wait, since its
 * children may yet leave them no room. */
static void choose_nodes(const fr_draft_job *job, size_t most)
{
    fr_block_sequence *s = job->sequence;
    fr_draft_step *step = &s->neural.step;
    const bool *scored = s->neural.scored;
    const fr_node *nodes = job->tree->nodes;
    if (most && !scored[0]) step->nodes[step->count++] = 0;
    float bar = fr_tree_bar(job->tree, 0, job->terms);
    if (job->terms->least) bar = FR_MIN(bar, fr_tree_nth_chance(job->tree, job->terms->least));
    bool taken[FR_MAX_GUESSES] = {0};
    while (step->count < most) {
        size_t best = 0;
        for (size_t i = 1; i < job->tree->count; i++) {
            if (scored[i] || taken[i] || !scored[nodes[i].parent] || nodes[i].depth >= s->depth)
                continue;
            if (nodes[i].chance > (best ? nodes[best].chance : bar)) best = i;
        }
        if (!best) return;
        taken[best] = true;
        step->nodes[step->count++] = (uint8_t)best;
        bar = FR_MAX(bar, nodes[best].chance / NODES_OF_TREE);
    }
}

/* It follows the nodes that the text is likely to reach. */
static void learn_hit_rate(const fr_draft_job *job)
{
    const fr_draft_step *step = &((const fr_neural_sequence *)job->sequence)->step;
    const fr_node *nodes = job->tree->nodes;
    block_learned *learned = job->learned;
    for (const uint8_t *node = step->nodes; node < step->nodes + step->count; node++) {
        float best = 0;
        for (size_t i = *node + 1U; i < job->tree->count; i++) {
            if (nodes[i].parent == *node) best = FR_MAX(best, nodes[i].chance);
        }
        learned->gain_in_hits += (best - nodes[*node].chance * hit_rate(job)) / 32;
    }
}

static bool step(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    block_drafter *b = (block_drafter *)n;
    if (!b->rows && !run_blocks(b, jobs, count)) return false;
    size_t nodes = 0;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        fr_block_sequence *s = job->sequence;
        s->neural.step = (fr_draft_step){.output = nodes};
        const size_t room = FR_MIN(NODES_OF_TREE, NODES_IN_STEP - nodes);
        const size_t allowed = s->depth ? fr_neural_most_scored(job) : 0;
        choose_nodes(job, FR_MIN(room, allowed));
        nodes += s->neural.step.count;
    }
    if (nodes == 0) {
        fr_neural_time(&n->step_ms, fr_now_ms() - b->began_ms);
        n->timed_steps++;
        n->idle = 0;
        return false;
    }
    fr_logits *logits = n->network.forward(n, jobs, count);
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        fr_neural_expand(n, job, logits);
        learn_hit_rate(job);
    }
    return true;
}

static void begin_trees(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    ((block_drafter *)n)->rows = NULL;
    fr_head_skip_gaps(n, jobs, count);
}

/* ---- Setting up ---- */

static fr_draft_network network_of(const fr_draft_setup *setup)
{
    const fr_draft_head *head = setup->head;
    const fr_block *block = head->block;
    const size_t vocabulary = head->shape.vocabulary;
    const uint64_t floats = (uint64_t)setup->options->sequences * head->shape.width +
                            (block->rank ? NODES_IN_STEP * vocabulary : 0);
    return (fr_draft_network){
        .layers = fr_head_layers(head),
        .bytes = head->size.resident + head->size.device +
                 fr_head_runner_bytes(head, FR_DRAFT_ROWS) +
                 fr_block_runner_bytes(head, FR_DRAFT_ROWS, NODES_IN_STEP) + floats * sizeof(float),
        .embedded = head->embedded,
        .tokens = head->tokens,
        .longest = SIZE_MAX,
        .shift = 1,
        .spare_pages = 2,
        .trust = &fr_head_trust,
        .catch_up = begin_trees,
        .forward = forward,
        .step = step,
    };
}

static fr_draft_memory memory(const fr_draft_setup *setup)
{
    const fr_draft_network network = network_of(setup);
    const fr_block *block = setup->head->block;
    fr_draft_memory all = fr_neural_memory(&network, setup->options);
    if (fr_block_has_biases(block)) {
        all.fixed += fr_draft_vocabulary_bytes(block->successors, setup->head->shape.vocabulary,
                                               fr_neural_vocabulary_size(&network, setup->options));
    }
    return all;
}

static fr_status start(void *self, const fr_draft_setup *setup, fr_error *error)
{
    block_drafter *b = self;
    const fr_draft_vocabulary *v = &b->neural.vocabulary;
    b->block = setup->head->block;
    FR_TRY(fr_head_start(&b->neural, network_of(setup), setup, error));
    if (!fr_block_runner_init(&b->runner, setup->head, b->neural.runner, NODES_IN_STEP))
        return fr_fail_memory(error);
    if (!b->block->rank) return FR_OK;
    b->corrected = fr_alloc(NODES_IN_STEP * v->columns, sizeof *b->corrected);
    if (!b->corrected) return fr_fail_memory(error);
    if (!fr_block_has_biases(b->block) || !v->reduced) return FR_OK;
    const size_t places = v->columns / FR_SUBMATRIX_BLOCK;
    b->successors = fr_submatrix_create(b->block->successors, places);
    b->copied = fr_alloc(places, sizeof *b->copied);
    if (!b->successors || !b->copied) return fr_fail_memory(error);
    for (size_t i = 0; i < places; i++) b->copied[i] = i;
    return FR_OK;
}

static void stop(void *self)
{
    block_drafter *b = self;
    fr_free(b->copied);
    fr_free(b->corrected);
    fr_submatrix_free(b->successors);
    fr_block_runner_free(&b->runner);
    fr_neural_stop(self);
}

const fr_drafter fr_drafter_block = {
    .size = sizeof(block_drafter),
    .learned_size = sizeof(block_learned),
    .sequence_size = sizeof(fr_block_sequence),
    .cost = 1,
    .memory = memory,
    .start = start,
    .stop = stop,
    .forget = fr_neural_forget,
    .propose_batch = fr_neural_propose,
    .learn = fr_neural_learn,
    .observe = fr_head_observe,
    .reach = fr_head_reach,
    .resume = fr_head_attach,
    .pause = fr_head_detach,
    .pages = fr_head_show_pages,
};
