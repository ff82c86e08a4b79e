#include "draft/neural/neural.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "draft/neural/mirror.h"

enum {
    COMMON_TOKENS = 12288, /* in the draft vocabulary, or an eighth of a larger one */
    RECENT_TOKENS = 8192,
    MOST_TOUCHED = 2048, /* tokens at the end of a prompt */
    NODES_IN_STEP = 8,
    MOST_DRAWS = 24, /* nodes of a tree whose children are drawn */
    PATIENCE = 64,   /* idle passes before a retry, at least */
    TRIAL_STEPS = 4, /* the first touch fresh memory, so their time must not rule out more */
};

static const double RETRY_SHARE = 0.005; /* of the time */
static const float FIRST_HIT_RATE = 0.5F;
static const float HIT_RATE_WINDOW = 32; /* nodes that the text reaches */
/* Scoring a node also gives it lesser children, corrects others' guesses and opens later steps. */
static const float WIDER_GAIN = 1.5F;
/* Where the trees' size is fixed, a node is scored if a child this probable would get in. */
static const float HOPED_FOR = 0.75F;
static const float UNLIKELY = 0.1F;

/* ---- The runner and its pages ---- */

static size_t outputs_for(const fr_engine_options *options)
{
    return FR_MIN(FR_DRAFT_ROWS, 32 * (size_t)options->sequences);
}

fr_draft_vocabulary_size fr_neural_vocabulary_size(const fr_draft_network *network,
                                                   const fr_engine_options *options)
{
    /* Isolated requests and owners must not learn even this much of each other's text. */
    const bool whole = options->isolate || options->owner_count > 1 ||
                       network->layers.network->output.bias || network->tokens ||
                       network->picks_tokens;
    const size_t all = network->layers.shape->vocabulary;
    return (fr_draft_vocabulary_size){whole ? all : FR_MAX(COMMON_TOKENS, all / 8), RECENT_TOKENS};
}

fr_draft_memory fr_neural_memory(const fr_draft_network *network, const fr_engine_options *options)
{
    const fr_layer_stack *l = &network->layers;
    const fr_kv_shape own = network->borrows_pages ? (fr_kv_shape){.layer = l->kv->layer} : *l->kv;
    const uint64_t page =
        fr_kv_page_bytes(l->weights, &own, false) + fr_kv_page_bytes(l->weights, &own, true);
    const size_t outputs = outputs_for(options);
    return (fr_draft_memory){
        .fixed = network->bytes + network->spare_pages * (size_t)options->sequences * page +
                 FR_DRAFT_ROWS * fr_mixture_row_bytes(l->weights, FR_GPU) +
                 fr_draft_vocabulary_bytes(l->network->output.matrix, l->shape->vocabulary,
                                           fr_neural_vocabulary_size(network, options)) +
                 fr_pass_bytes(l->shape, network->amend != NULL, FR_DRAFT_ROWS, outputs) +
                 fr_kv_draft_bytes(l->weights, &own, outputs),
        .page = page,
    };
}

static void copy_page(void *user, bool windowed, uint32_t from, uint32_t to)
{
    (void)windowed; /* both classes are numbered alike here, and cover the whole context */
    const fr_neural *n = user;
    fr_copy_page(n->runner->pass.backend, false, from, to);
    if (n->network.layers.kv->window) fr_copy_page(n->runner->pass.backend, true, from, to);
}

fr_status fr_neural_start(fr_neural *n, fr_draft_network network, const fr_draft_setup *setup,
                          fr_error *error)
{
    assert(network.trust->children <= FR_MAX_CHILDREN);
    const fr_layer_stack *l = &network.layers;
    const size_t spare = network.spare_pages * (size_t)setup->options->sequences * FR_PAGE;
    const size_t context = FR_MIN(FR_MAX_CONTEXT, setup->context + spare);
    n->network = network;
    n->context = FR_MIN(context, network.longest);
    n->outputs = outputs_for(setup->options);
    FR_TRY(fr_draft_vocabulary_init(&n->vocabulary, l->network->output.matrix, l->shape->vocabulary,
                                    fr_neural_vocabulary_size(&network, setup->options), error));
    if (network.tokens)
        FR_TRY(fr_draft_vocabulary_map(&n->vocabulary, network.tokens, network.embedded, error));
    const fr_runner_size size = {
        .pool = setup->pool,
        .threads = fr_pool_size(setup->pool),
        .context = context,
        .max_rows = FR_DRAFT_ROWS,
        .max_outputs = n->outputs,
        .states = network.states,
        .max_captured = network.amend != NULL,
        .output_matrix = n->vocabulary.reduced,
        .lender = network.borrows_pages ? setup->target_pages : NULL,
    };
    FR_TRY(network.model ? fr_runner_create(network.model, size, &n->runner, error)
                         : fr_runner_create_bare(*l, size, &n->runner, error));
    n->pages = fr_kv_pool_create(
        &(fr_kv_pool_options){.pages = FR_DIV_UP(context, FR_PAGE), .copy = copy_page, .user = n});
    if (!n->pages) return fr_fail_memory(error);
    n->picker = (fr_child_picker){network.trust, &n->vocabulary, .target = setup->model};
    return fr_candidates_init(&n->picker.candidates,
                              fr_backend_logit_kernels(n->runner->pass.backend),
                              n->vocabulary.columns, error);
}

void fr_neural_stop(void *self)
{
    fr_neural *n = self;
    fr_candidates_free(&n->picker.candidates);
    fr_kv_pool_free(n->pages);
    fr_draft_vocabulary_free(&n->vocabulary);
    fr_runner_free(n->runner);
}

void fr_neural_release(fr_neural *n, fr_neural_sequence *s)
{
    fr_kv_release(n->pages, &s->kv);
    s->ahead.count = 0;
    s->ready = s->attached = false;
}

void fr_neural_forget(void *self, void *sequence)
{
    fr_neural_sequence *s = sequence;
    fr_neural_release(self, s);
    fr_free(s->states);
    fr_free(s->proposals);
}

fr_segment *fr_neural_open(fr_neural *n, fr_neural_sequence *s, size_t positions)
{
    if (fr_kv_reserve(n->pages, &s->kv, positions) != FR_OK) return NULL;
    return fr_batch_add_segment(&n->runner->batch, s->kv.pages);
}

void fr_neural_add_row(fr_neural *n, const fr_draft_job *job, fr_token token, size_t position,
                       bool output)
{
    const bool known = (size_t)token < n->network.embedded;
    /* A head with RoPE axes was trained at its target's positions. A draft model reads no image. */
    const bool follows = !n->network.model && n->network.layers.network->rope[0].rope.axes;
    const fr_kv_key *key = &job->request->kv_key;
    fr_batch_add_input(&n->runner->batch, fr_row_among(key->spans, follows ? key->span_count : 0,
                                                       known ? token : 0, position, output));
}

static size_t root_position(const fr_neural *n, const fr_draft_job *job)
{
    return job->text.count - 1 - n->network.shift;
}

size_t fr_neural_backlog(const fr_neural *n, const fr_draft_job *job)
{
    const fr_neural_sequence *s = job->sequence;
    assert(s->kv.length <= root_position(n, job));
    return n->network.borrows_pages ? 0 : root_position(n, job) - s->kv.length;
}

/* Such rows do not attend to each other, so they need no ancestors and can pass for a chain. */
static void add_borrowing_step(fr_neural *n, const fr_draft_job *job)
{
    fr_neural_sequence *s = job->sequence;
    fr_draft_step *step = &s->step;
    assert(n->network.by_levels && job->kv->length == root_position(n, job));
    step->segment = fr_batch_add_segment(&n->runner->batch, job->kv->pages);
    step->segment->window_pages = job->kv->window_pages;
    step->output = step->segment->first_output;
    for (const uint8_t *node = step->nodes; node < step->nodes + step->count; node++) {
        if (s->scored[*node]) continue;
        fr_neural_add_row(n, job, job->tree->nodes[*node].token,
                          job->kv->length + step->segment->rows, true);
    }
}

/* Adds a job's step to the batch, unless pages are short: then its segment stays NULL. */
static void add_step(fr_neural *n, const fr_draft_job *job)
{
    fr_neural_sequence *s = job->sequence;
    fr_draft_step *step = &s->step;
    const fr_node *nodes = job->tree->nodes;
    const size_t root = root_position(n, job);
    size_t depth = 0;
    for (size_t i = 0; i < step->count; i++) depth = FR_MAX(depth, nodes[step->nodes[i]].depth);
    step->segment = fr_neural_open(n, s, root + depth + 1);
    if (!step->segment) return;
    step->output = step->segment->first_output + (step->branches ? step->backlog : 0);
    for (size_t at = root - step->backlog; at < root; at++)
        fr_neural_add_row(n, job, job->text.tokens[at], at, step->branches);
    for (size_t i = 0; i < step->count; i++) {
        const fr_node *node = &nodes[step->nodes[i]];
        fr_neural_add_row(n, job, node->token, root + node->depth, true);
    }
}

/* After the pass: keeps the backlog and the likeliest path. */
static void keep_step(fr_neural *n, const fr_draft_job *job)
{
    fr_neural_sequence *s = job->sequence;
    const fr_draft_step *step = &s->step;
    const fr_node *nodes = job->tree->nodes;
    s->ahead.count = nodes[step->nodes[0]].depth;
    size_t length = 0;
    while (length < step->count && nodes[step->nodes[length]].depth == s->ahead.count)
        s->ahead.tokens[s->ahead.count++] = nodes[step->nodes[length++]].token;
    if (step->branches) {
        uint32_t path[FR_MAX_TREE];
        for (uint32_t row = 0; row < FR_MAX_TREE; row++) path[row] = row;
        const fr_pass *pass = &n->runner->pass;
        fr_keep_path(pass->backend, pass->batch, step->segment, path, step->backlog + length);
    }
    if (n->network.states) s->ahead.count = 0;
    if (step->backlog) fr_kv_advance(n->pages, &s->kv, job->text.tokens, job->text.count - 1);
}

/* ---- What scoring a node is worth, in tokens ---- */

static float best_probability(const fr_tree *tree, size_t node)
{
    float best = 0;
    for (const fr_node *child = tree->nodes + node + 1; child < tree->nodes + tree->count;
         child++) {
        if (child->parent == node) best = FR_MAX(best, fr_tree_probability(tree, child));
    }
    return best;
}

/* The probability of a node's best child once it is scored, if that is `known` before. */
static float expected_best(float known, float hit_rate)
{
    return known + (1 - known) * hit_rate;
}

/* It follows from how much further the node's best child will pass the bar. Only the step will tell
 * that child's probability, so it is taken to be spread as Beta(mean / (1 - mean), 1). */
static float expected_gain(float chance, float known, float hit_rate, float bar)
{
    if (chance <= bar) return 0;
    const float mean = expected_best(known, hit_rate);
    const float needed = bar / chance;
    const float surplus = mean - needed + (1 - mean) * powf(needed, 1 / FR_MAX(1 - mean, 0.01F));
    return WIDER_GAIN * chance * FR_MAX(0, surplus - FR_MAX(0, known - needed));
}

/* The job as it is in the target's tokens. */
static const fr_draft_job *real_job(const fr_draft_job *job)
{
    return job->mirror ? &job->mirror->real : job;
}

float fr_neural_root_gain(const fr_draft_job *job)
{
    const fr_tree *tree = real_job(job)->tree;
    return expected_gain(1, best_probability(tree, 0),
                         ((const fr_neural_learned *)job->learned)->hit_rate,
                         fr_tree_bar(tree, 0, job->terms));
}

/* ---- Choosing a step's nodes. A page holds one path, so the nodes to be scored run along with
 * their ancestors, back to where they part or to where the path in the page leaves them. ---- */

/* What a step may cost and can give. Gains and costs are in tokens. */
typedef struct step_terms {
    float hit_rate;
    float row_cost; /* of one more row in the drafter's pass */
    size_t backlog; /* tokens before the root that have not been read */
    size_t nodes;   /* the most that it may score */
    size_t rows;
    size_t outputs;
    bool by_levels;
} step_terms;

/* Each row of a branching segment has logits, so behind a longer backlog only a chain is run. */
enum { BACKLOG_BEFORE_TREE = 3 };

typedef struct choice {
    const fr_tree *tree;
    bool by_levels;
    bool wanted[FR_MAX_GUESSES]; /* to be scored */
    bool needed[FR_MAX_GUESSES]; /* those, and their ancestors */
    size_t needed_count;
    size_t last;
} choice;

/* The likeliest node that is next to those already taken, or FR_MAX_GUESSES. */
static size_t next_node(const choice *c, const bool *scored, size_t max_depth, bool chain)
{
    if (!scored[0] && !c->wanted[0]) return 0;
    const fr_node *nodes = c->tree->nodes;
    size_t best = FR_MAX_GUESSES;
    for (size_t i = 1; i < c->tree->count; i++) {
        const size_t parent = nodes[i].parent;
        const bool next =
            chain ? parent == c->last : scored[parent] || (c->wanted[parent] && !c->by_levels);
        if (scored[i] || c->wanted[i] || !next || nodes[i].depth >= max_depth) continue;
        if (best == FR_MAX_GUESSES || nodes[i].chance > nodes[best].chance) best = i;
    }
    return best;
}

/* False if that would make more than `most`. */
static bool take(choice *c, size_t node, size_t most)
{
    size_t count = c->needed_count;
    for (size_t i = node; i && !c->needed[i]; i = c->tree->nodes[i].parent) count++;
    if (count > most) return false;
    for (size_t i = node; !c->needed[i]; i = c->tree->nodes[i].parent) c->needed[i] = true;
    c->needed_count = count;
    c->wanted[c->last = node] = true;
    return true;
}

/* The likeliest needed child, or 0. */
static size_t best_child(const choice *c, size_t node, size_t *count)
{
    const fr_node *nodes = c->tree->nodes;
    size_t best = 0;
    *count = 0;
    for (size_t i = node + 1; i < c->tree->count; i++) {
        if (nodes[i].parent != node || !c->needed[i]) continue;
        if (++*count == 1 || nodes[i].chance > nodes[best].chance) best = i;
    }
    return best;
}

/* The first node that has to run. */
static size_t find_top(const choice *c, const fr_draft_path *path)
{
    size_t top = 0;
    for (size_t depth = 0; depth < path->count; depth++) {
        size_t children = 0;
        const size_t child = best_child(c, top, &children);
        if (c->wanted[top] || children != 1 || path->tokens[depth] != c->tree->nodes[top].token)
            break;
        top = child;
    }
    return top;
}

static void list_nodes(choice *c, size_t node, fr_draft_step *step)
{
    c->needed[node] = false;
    step->nodes[step->count++] = (uint8_t)node;
    for (size_t children = 0, child; (child = best_child(c, node, &children)) != 0;) {
        step->branches |= children > 1;
        list_nodes(c, child, step);
    }
}

size_t fr_neural_most_scored(const fr_draft_job *job)
{
    if (job->request->residual_temperature <= 0) return SIZE_MAX;
    const fr_tree *tree = job->tree;
    size_t pins = FR_MIN(job->terms->most_pinned, MOST_DRAWS - 1);
    for (size_t i = 1; i < tree->count && pins > 0; i++) pins -= tree->nodes[i].chosen;
    return !((const fr_neural_sequence *)job->sequence)->scored[0] + pins;
}

/* Picks the nodes whose children promise the most. `scored` marks those of earlier steps. */
static fr_draft_step plan_step(const fr_draft_job *job, const bool *scored,
                               const fr_draft_path *path, step_terms terms)
{
    const fr_draft_terms *pass = job->terms;
    const fr_tree *tree = job->tree;
    fr_draft_step step = {.backlog = terms.backlog};
    const bool chain = step.backlog > BACKLOG_BEFORE_TREE;
    const size_t outputs_before = chain ? 0 : step.backlog;
    if (step.backlog >= terms.rows || outputs_before >= terms.outputs) return step;
    const size_t most_rows = FR_MIN(FR_MIN(terms.rows - step.backlog, FR_MAX_TREE - outputs_before),
                                    terms.outputs - outputs_before);
    const size_t most_scored = fr_neural_most_scored(job);
    terms.nodes = FR_MIN(terms.nodes, most_scored);

    const size_t stem = job->mirror ? job->mirror->stem : 0;
    const float bar = fr_tree_bar(tree, stem, pass);
    const float required_bar = pass->least ? fr_tree_nth_chance(tree, pass->least) : 1;
    choice c = {tree, terms.by_levels, .needed = {true}, .needed_count = 1};
    for (size_t taken = 0; taken < terms.nodes; taken++) {
        const size_t node = next_node(&c, scored, tree->max_depth, chain);
        if (node == FR_MAX_GUESSES) break;
        const float chance = tree->nodes[node].chance;
        const bool required = chance * HOPED_FOR > required_bar;
        /* Its row is cheap beside the step, so it is scored even if another drafter is sure. */
        const float promise = expected_gain(chance, 0, terms.hit_rate, bar);
        if (node > stem && !required && promise <= terms.row_cost) break;
        if (!take(&c, node, most_rows)) break;
        step.required |= required;
        if (node >= stem)
            step.gain += expected_gain(chance, best_probability(tree, node), terms.hit_rate, bar);
    }
    const size_t top = find_top(&c, path);
    if (c.wanted[c.last]) list_nodes(&c, top, &step);
    return step;
}

/* ---- Expanding trees ---- */

/* A pass that was interrupted, or that touched fresh memory, must not count for much. */
void fr_neural_time(double *estimate, double ms)
{
    const bool restart = *estimate == 0 || ms < *estimate / 2;
    *estimate = restart ? ms : *estimate + (FR_MIN(ms, 2 * *estimate) - *estimate) / 8;
}

bool fr_neural_can_expand(const fr_neural *n, const fr_draft_job *job)
{
    const fr_neural_sequence *s = job->sequence;
    return s->ready && job->tree->max_depth > 0 && job->text.count < n->context;
}

bool fr_neural_retry_is_due(const fr_neural *n, double token_ms)
{
    return n->idle >= PATIENCE && (double)n->idle * token_ms * RETRY_SHARE >= n->step_ms;
}

bool fr_neural_is_on_trial(const fr_neural *n, double token_ms)
{
    return n->timed_steps < TRIAL_STEPS || fr_neural_retry_is_due(n, token_ms);
}

/* Plans each sequence's rows, and tells whether they are worth a pass. */
static bool plan(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    const double token_ms = jobs->terms->token_ms;
    const bool retry = fr_neural_is_on_trial(n, token_ms);
    const double row_ms = n->row_ms > 0 ? n->row_ms : n->step_ms / NODES_IN_STEP;
    step_terms terms = {
        .row_cost = token_ms > 0 ? (float)(row_ms / token_ms) : 1,
        .nodes = FR_MAX(1, FR_MIN(NODES_IN_STEP, n->outputs / count / 2)),
        .rows = FR_DRAFT_ROWS,
        .outputs = n->outputs,
        .by_levels = n->network.by_levels,
    };
    if (n->network.prepare) n->network.prepare(n, jobs, count);
    double gain = 0;
    bool required = false;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        fr_neural_sequence *s = job->sequence;
        const fr_neural_learned *learned = job->learned;
        s->step = (fr_draft_step){0};
        if (!fr_neural_can_expand(n, job)) continue;
        terms.backlog = fr_neural_backlog(n, job);
        if (terms.backlog > FR_MAX_BACKLOG) continue;
        terms.hit_rate = FR_MAX(learned->hit_rate, retry ? FIRST_HIT_RATE : 0);
        s->step = plan_step(job, s->scored, &s->ahead, terms);
        if (s->step.count == 0) continue;
        terms.rows -= s->step.backlog + s->step.count;
        terms.outputs -= (s->step.branches ? s->step.backlog : 0) + s->step.count;
        gain += s->step.gain;
        required |= s->step.required;
    }
    return required || gain * token_ms > (retry ? 0 : n->step_ms);
}

/* Drawing below a guess commits the target to running it, and this step may have just shown that
 * it is not worth a row. */
static bool worth_pinning(const fr_draft_job *job, size_t node)
{
    const fr_draft_terms *terms = job->terms;
    const fr_node *guess = &job->tree->nodes[node];
    if (node == 0) return true;
    if (!job->tree->nodes[guess->parent].chosen) return false;
    return terms->least ? guess->chance > UNLIKELY
                        : guess->chance >= fr_tree_bar(job->tree, 0, terms);
}

/* The node is pinned before the draw, so that whether the draw counts cannot depend on it. */
static fr_proposal *begin_draw(fr_neural_sequence *s, fr_node *node)
{
    assert(s->proposal_count < MOST_DRAWS && !node->drawn);
    node->chosen = true;
    node->drawn = &s->proposals[s->proposal_count];
    return &s->proposals[s->proposal_count++];
}

void fr_neural_expand(fr_neural *n, const fr_draft_job *job, fr_logits *logits)
{
    fr_neural_sequence *s = job->sequence;
    fr_neural_learned *learned = job->learned;
    const bool draws = job->request->residual_temperature > 0 && s->proposals;
    for (size_t i = 0, output = s->step.output; i < s->step.count; i++) {
        const size_t node = s->step.nodes[i];
        fr_expansion e = {job, node, logits + output, &learned->calibration, NULL};
        output += !(s->scored[node] && n->network.by_levels);
        if (s->scored[node]) continue;
        s->scored[node] = s->took_part = true;
        if (draws && !worth_pinning(job, node)) continue;
        /* Another drafter's draw must stand: we saw it before we chose to take this step. */
        if (draws && !job->tree->nodes[node].drawn)
            e.proposal = begin_draw(s, &job->tree->nodes[node]);
        fr_logits amended;
        if (n->network.amend) {
            amended = n->network.amend(n, job, node, e.logits);
            e.logits = &amended;
        }
        const float expected = expected_best(best_probability(job->tree, node), learned->hit_rate);
        fr_pick_children(&n->picker, &e);
        const float surprise = best_probability(job->tree, node) - expected;
        learned->hit_rate = FR_MAX(0, learned->hit_rate + job->tree->nodes[node].chance * surprise /
                                                              HIT_RATE_WINDOW);
    }
}

bool fr_neural_step(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    if (n->network.step) return n->network.step(n, jobs, count);
    if (!plan(n, jobs, count)) return false;
    const double began = fr_now_ms();
    fr_batch_clear(&n->runner->batch);
    size_t backlog = 0;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        const fr_neural_sequence *s = job->sequence;
        if (s->step.count == 0) continue;
        (n->network.borrows_pages ? add_borrowing_step : add_step)(n, job);
        backlog = FR_MAX(backlog, s->step.backlog);
    }
    if (n->runner->batch.rows == 0) return false;
    fr_logits *logits = n->network.forward(n, jobs, count);
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        fr_neural_sequence *s = job->sequence;
        if (!logits) s->ahead.count = 0;
        if (!logits || !s->step.segment) continue;
        if (!n->network.borrows_pages) keep_step(n, job);
        fr_neural_expand(n, job, logits);
    }
    /* A backlog has to be read some time, so it is no part of a step's price. */
    if (backlog < NODES_IN_STEP / 2) {
        fr_neural_time(&n->step_ms, fr_now_ms() - began);
        n->timed_steps++;
    }
    n->idle = 0;
    return logits != NULL;
}

/* Only a listed owner's texts may change the draft vocabulary, and with several it is whole. */
static void show_text(fr_neural *n, const fr_draft_job *job)
{
    fr_neural_sequence *s = job->sequence;
    if (job->request->owner == FR_UNLISTED) return;
    if (job->text.count > s->touched + MOST_TOUCHED) s->touched = job->text.count - MOST_TOUCHED;
    while (s->touched < job->text.count)
        fr_draft_vocabulary_touch(&n->vocabulary, job->text.tokens[s->touched++]);
}

static void begin_tree(fr_neural *n, const fr_draft_job *job)
{
    fr_neural_sequence *s = job->sequence;
    memset(s->scored, 0, sizeof s->scored);
    s->proposal_count = 0;
    const fr_tree *before = real_job(job)->tree;
    const float bar = fr_tree_bar(before, 0, job->terms);
    for (size_t i = 0; i < FR_MAX_GUESSES; i++)
        s->unaided[i] = i < before->count && before->nodes[i].chance >= bar;
    if (job->request->residual_temperature > 0 && !s->proposals)
        s->proposals = fr_alloc(MOST_DRAWS, sizeof *s->proposals);
    for (size_t i = 1; job->request->owner != FR_UNLISTED && i < job->tree->count; i++) {
        const fr_node *node = &job->tree->nodes[i];
        if (node->chance > UNLIKELY / 2) fr_draft_vocabulary_touch(&n->vocabulary, node->token);
    }
}

void fr_neural_begin(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        fr_neural_learned *learned = job->learned;
        show_text(n, job);
        if (learned->started) continue;
        *learned = (fr_neural_learned){.started = true, .hit_rate = FIRST_HIT_RATE};
        fr_calibration_start(&learned->calibration, n->network.trust->weights);
    }
    if (n->network.catch_up) n->network.catch_up(n, jobs, count);
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        if (fr_neural_can_expand(n, job)) begin_tree(n, job);
    }
    n->idle++;
}

double fr_neural_propose(void *self, const fr_draft_job *jobs, size_t count)
{
    fr_neural *n = self;
    /* Where the user has fixed the trees' size, it never backs off. */
    const fr_draft_terms *terms = real_job(jobs)->terms;
    if (!terms->least && !fr_backoff_may_run(&n->backoff, terms->token_ms)) return 0;
    fr_neural_begin(n, jobs, count);
    const double start = fr_now_ms();
    while (fr_neural_step(n, jobs, count)) continue;
    const double ms = fr_now_ms() - start;
    fr_backoff_charge(&n->backoff, ms);
    return ms;
}

/* ---- Learning ---- */

void fr_neural_learn(void *self, void *learned, const fr_node *guess, uint32_t note, bool right)
{
    (void)self, (void)guess;
    fr_calibration_learn(&((fr_neural_learned *)learned)->calibration, note, right);
}

/* What the pass has gained in tokens, less the price of its rows, against one without it. */
static float gain_of(const fr_draft_job *job)
{
    const fr_draft_outcome *o = job->outcome;
    const bool *unaided = ((const fr_neural_sequence *)job->sequence)->unaided;
    size_t guesses = 0;
    for (size_t i = 1; i < o->tree->count; i++) guesses += unaided[i];
    size_t kept = 1;
    for (size_t node = 0; kept <= o->kept; kept++) {
        node = fr_tree_child(o->tree, node, o->text.tokens[o->position + kept]);
        if (!node || !unaided[node]) break;
    }
    return (float)o->kept - fr_price_of(job->terms, o->rows - 1) -
           ((float)kept - fr_price_of(job->terms, FR_MIN(guesses, FR_MAX_TREE)));
}

void fr_neural_observe(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs,
                       size_t count)
{
    (void)pass;
    fr_neural *n = self;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        fr_neural_sequence *s = job->sequence;
        if (s->took_part && fr_was_verified(job->outcome))
            fr_backoff_settle(&n->backoff, job->outcome->kept, gain_of(job) * job->terms->token_ms);
        s->took_part = false;
    }
}
