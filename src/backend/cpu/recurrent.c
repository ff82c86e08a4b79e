/* Recurrent layers, for chains and trees. Each starts with a causal convolution, and a gated short
 * convolution is no more than that. The other two then do this, with S a head's state:
 *
 *     output = a S'q + (k.q) u;   S = a S + k u'
 *
 * In Gated DeltaNet u = beta (v - a S'k). In Mamba-2 u = dt v, and D v joins the output.
 *
 * The columns of S never meet, so a head is cut into strips that stay in the first-level cache
 * while all rows pass: memory sees the state once, however large the tree or the chunk. The output
 * needs only the state before the token, so each update waits for the next token's sweep, and a
 * tree's leaves are never applied at all. Every row steps from its parent with these same
 * operations, so neither chunks nor trees show in a result. */
#include "backend/cpu/cpu.h"

typedef struct fr_cpu_recurrent {
    fr_cpu *cpu;
    fr_recurrent_shape shape;
    fr_state_layout at;
    fr_recurrent_inputs rows;
    fr_rows *convolved; /* channels; a head's outputs replace its values */
    fr_rows *overlaps;  /* k.q for each key head */
    fr_rows *slots;
    fr_rows *records; /* for each output */
    fr_rows *scratch; /* for each thread */
    float query_norm[FR_MAX_HEAD_SIZE];
    float key_norm[FR_MAX_HEAD_SIZE];
    float ones[FR_MAX_HEAD_SIZE]; /* what a convolution's bias weighs, as one more tap */
} fr_cpu_recurrent;

/* A strip for each depth of a tree, or a head's convolution weights; then two floats for each row.
 */
static size_t scratch_for_strips(const fr_state_layout *at)
{
    return FR_MAX(FR_MAX_TREE * at->strip, (1 + FR_MAX_TAPS) * FR_MAX_HEAD_SIZE);
}

void fr_cpu_start_recurrent(fr_cpu *cpu)
{
    fr_backend *b = cpu->backend;
    fr_cpu_recurrent *r = cpu->recurrent = fr_backend_alloc(b, 1, sizeof *r);
    if (!r) return;
    const fr_backend_options *o = &cpu->options;
    const fr_recurrent_shape *shape = &o->recurrent;
    const fr_state_layout at = fr_state_layout_for(shape);
    *r = (fr_cpu_recurrent){
        .cpu = cpu,
        .shape = *shape,
        .at = at,
        .rows = b->recurrent_rows,
        .convolved = fr_host_rows_create(b, o->max_rows, at.channels),
        .overlaps = fr_host_rows_create(b, o->max_rows, FR_MAX(1, shape->key_heads)),
        .slots = fr_host_rows_create(b, o->states, shape->layers * at.slot),
        .records = fr_host_rows_create(b, o->max_outputs, shape->layers * at.record),
        .scratch = fr_host_rows_create(
            b, o->threads, scratch_for_strips(&at) + FR_ROUND_UP(2 * o->max_rows, FR_STRIP)),
    };
    for (size_t i = 0; i < FR_MAX_HEAD_SIZE; i++) r->ones[i] = 1;
    /* An L2 norm is an RMS norm over the root of the size, and queries are divided by that again.
     */
    for (size_t i = 0; i < shape->key_size; i++) {
        r->key_norm[i] = 1 / sqrtf((float)shape->key_size);
        r->query_norm[i] = 1 / (float)shape->key_size;
    }
}

static float *state_of(const fr_cpu_recurrent *r, uint32_t slot, size_t layer)
{
    return fr_row(r->slots, slot) + layer * r->at.slot;
}

static float *record_of(const fr_cpu_recurrent *r, const fr_segment *segment, size_t node,
                        size_t layer)
{
    return fr_row(r->records, segment->first_output + node) + layer * r->at.record;
}

static size_t key_head_of(const fr_recurrent_shape *s, size_t head)
{
    return s->heads_cycle ? head % s->key_heads : head / (s->value_heads / s->key_heads);
}

/* One segment in one layer. */
typedef struct walk {
    const fr_cpu_recurrent *r;
    const fr_kernels *kernels;
    const fr_recurrence *rule;
    const fr_segment *segment;
    const uint32_t *positions; /* from the segment's first row on */
    float *state;
    float *scratch;
} walk;

typedef struct job {
    const fr_cpu_recurrent *r;
    const fr_batch *batch;
    const fr_recurrence *rule;
} job;

static walk start_walk(const job *j, size_t index, size_t thread)
{
    const fr_segment *segment = &j->batch->segments[index];
    return (walk){j->r,
                  j->r->cpu->kernels,
                  j->rule,
                  segment,
                  j->batch->positions + segment->first_row,
                  state_of(j->r, segment->state, j->rule->layer),
                  fr_row(j->r->scratch, thread)};
}

static float *row_of(const walk *w, const fr_rows *rows, size_t node)
{
    return fr_row(rows, w->segment->first_row + node);
}

/* A head's share of each row is short and far from the last, so the processor does not foresee it.
 */
static void prefetch_ahead(const walk *w, const fr_rows *rows, size_t node, size_t first,
                           size_t count)
{
    enum { ROWS_AHEAD = 4 };
    if (node + ROWS_AHEAD >= w->segment->rows) return;
    const float *share = row_of(w, rows, node + ROWS_AHEAD) + first;
    for (size_t i = 0; i < count; i += FR_CACHE_LINE / sizeof *share) __builtin_prefetch(share + i);
}

/* ---- The convolution ---- */

/* The input at `index` of the sequence: the slot's history, then the rows that `line` lists. */
static const float *input_at(const walk *w, const uint8_t *line, size_t index)
{
    const size_t kept = w->r->shape.taps - 1;
    if (index < kept) return w->state + w->r->at.history + index * w->r->at.channels;
    return row_of(w, w->r->rows.inputs, line ? line[index - kept] : index - kept);
}

/* Writes the history that follows the first `rows` rows of a chain. */
static void store_history(const walk *w, size_t rows, uint32_t slot, size_t first, size_t count)
{
    float *history = state_of(w->r, slot, w->rule->layer) + w->r->at.history + first;
    for (size_t i = 0; i + 1 < w->r->shape.taps; i++, history += w->r->at.channels)
        memcpy(history, input_at(w, NULL, rows + i) + first, count * sizeof *history);
}

/* The kernels' `convolve`, without its SiLU. */
static void convolve_linearly(const float *const *inputs, const float *restrict weights,
                              size_t taps, size_t count, float *restrict out)
{
    for (size_t i = 0; i < count; i++) out[i] = inputs[0][i] * weights[i];
    for (size_t tap = 1; tap < taps; tap++) {
        for (size_t i = 0; i < count; i++) out[i] += inputs[tap][i] * weights[tap * count + i];
    }
}

/* Convolves one head's channels for all rows, and with a weight norms them. */
static void convolve_head(const walk *w, size_t first, size_t count, const float *norm_weight)
{
    const fr_segment *segment = w->segment;
    const size_t taps = w->r->shape.taps;
    const fr_vector *bias = w->rule->convolution_bias;
    const size_t lead = bias != NULL;
    const bool linear = w->r->shape.rule == FR_SHORT_CONV_RULE;
    float *weights = w->scratch;
    if (bias) memcpy(weights, bias->data + first, count * sizeof *weights);
    for (size_t tap = 0; tap < taps; tap++) {
        for (size_t i = 0; i < count; i++)
            weights[(lead + tap) * count + i] =
                w->rule->convolution->data[(first + i) * taps + tap];
    }
    for (size_t i = 0; w->positions[0] == 0 && i + 1 < taps; i++)
        memset(w->state + w->r->at.history + i * w->r->at.channels + first, 0,
               count * sizeof(float));

    uint8_t line[FR_MAX_TREE]; /* the row's ancestor at each depth */
    for (size_t node = 0; node < segment->rows; node++) {
        const size_t depth = w->positions[node] - w->positions[0];
        prefetch_ahead(w, w->r->rows.inputs, node, first, count);
        prefetch_ahead(w, w->r->convolved, node, first, count);
        if (segment->tentative) {
            line[depth] = (uint8_t)node;
            memcpy(record_of(w->r, segment, node, w->rule->layer) + first,
                   row_of(w, w->r->rows.inputs, node) + first, count * sizeof(float));
        }
        const float *inputs[1 + FR_MAX_TAPS];
        inputs[0] = w->r->ones;
        for (size_t tap = 0; tap < taps; tap++)
            inputs[lead + tap] = input_at(w, segment->tentative ? line : NULL, depth + tap) + first;
        float plain[FR_MAX_HEAD_SIZE];
        float *out = row_of(w, w->r->convolved, node) + first;
        (linear ? convolve_linearly : w->kernels->convolve)(inputs, weights, lead + taps, count,
                                                            norm_weight ? plain : out);
        if (norm_weight)
            w->kernels->rms_norm(plain, norm_weight, FR_L2_EPSILON / (float)count, count, out);
    }
    for (size_t i = 0; i < segment->save_count; i++)
        store_history(w, segment->saves[i].rows, segment->saves[i].slot, first, count);
    store_history(w, segment->tentative ? 1 : segment->rows, segment->state, first, count);
}

static float dot(const float *a, const float *b, size_t count)
{
    enum { LANES = 8 };
    float sums[LANES] = {0};
    size_t at = 0;
    for (; at + LANES <= count; at += LANES) {
        for (size_t i = 0; i < LANES; i++) sums[i] += a[at + i] * b[at + i];
    }
    for (size_t i = 0; at + i < count; i++) sums[i] += a[at + i] * b[at + i];
    return ((sums[0] + sums[4]) + (sums[2] + sums[6])) +
           ((sums[1] + sums[5]) + (sums[3] + sums[7]));
}

static void key_task(void *context, size_t task, size_t thread)
{
    const job *j = context;
    const fr_cpu_recurrent *r = j->r;
    const fr_recurrent_shape *s = &r->shape;
    const walk w = start_walk(j, task / s->key_heads, thread);
    const size_t head = task % s->key_heads;
    const size_t own = head * s->key_size;
    const size_t query = r->at.first_query + own, key = r->at.first_key + own;
    const bool normed = s->rule == FR_DELTA_RULE;
    convolve_head(&w, query, s->key_size, normed ? r->query_norm : NULL);
    convolve_head(&w, key, s->key_size, normed ? r->key_norm : NULL);
    for (size_t node = 0; node < w.segment->rows; node++) {
        const float *row = row_of(&w, r->convolved, node);
        row_of(&w, r->overlaps, node)[head] = dot(row + query, row + key, s->key_size);
        if (!w.segment->tentative) continue;
        memcpy(record_of(r, w.segment, node, j->rule->layer) + r->at.keys + own, row + key,
               s->key_size * sizeof *row);
    }
}

static void multiply_by(float *restrict values, const float *restrict factors, size_t count)
{
    for (size_t i = 0; i < count; i++) values[i] *= factors[i];
}

static void short_conv_task(void *context, size_t task, size_t thread)
{
    const job *j = context;
    const fr_cpu_recurrent *r = j->r;
    const walk w = start_walk(j, task / r->shape.value_heads, thread);
    const size_t count = r->shape.value_size, first = task % r->shape.value_heads * count;
    for (size_t node = 0; node < w.segment->rows; node++) {
        multiply_by(row_of(&w, r->rows.inputs, node) + first,
                    row_of(&w, r->rows.betas, node) + first, count);
    }
    convolve_head(&w, first, count, NULL);
    for (size_t node = 0; node < w.segment->rows; node++) {
        multiply_by(row_of(&w, r->rows.gates, node) + first, row_of(&w, r->convolved, node) + first,
                    count);
    }
}

/* ---- The state ---- */

static fr_gating gating_of(const walk *w, size_t node, size_t head)
{
    const float x = row_of(w, w->r->rows.alphas, node)[head] + w->rule->step_bias->data[head];
    const float rate = w->rule->rate->data[head];
    const fr_recurrent_shape *s = &w->r->shape;
    if (s->rule == FR_MAMBA_RULE) return fr_mamba_gating(rate, x, s->least_step, s->most_step);
    return (fr_gating){fr_delta_decay(rate, x),
                       fr_sigmoid(row_of(w, w->r->rows.betas, node)[head])};
}

/* FR_STRIP columns of one value head. */
typedef struct strip {
    const walk *w;
    const fr_gating *gates; /* for each row */
    size_t key_head;
    size_t values;  /* its first channel */
    size_t columns; /* the rest are padding, and stay zero */
    size_t index;   /* among all of the layer's */
    float skip;     /* Mamba's D */
} strip;

/* Applies `pending`, if any, and runs a row on the result. Returns the row's own update. */
static fr_delta_update run_row(const strip *t, size_t node, const float *from, float *to,
                               const fr_delta_update *pending, float *change)
{
    const fr_cpu_recurrent *r = t->w->r;
    const fr_recurrent_shape *s = &r->shape;
    float *row = row_of(t->w, r->convolved, node);
    fr_delta_reading reading;
    reading.query = row + r->at.first_query + t->key_head * s->key_size;
    reading.key = row + r->at.first_key + t->key_head * s->key_size;
    t->w->kernels->delta_step(from, to, s->key_size, pending, &reading);

    const fr_gating g = t->gates[node];
    const float overlap = row_of(t->w, r->overlaps, node)[t->key_head];
    float *values = row + t->values;
    if (s->rule == FR_DELTA_RULE) {
        for (size_t i = 0; i < t->columns; i++) {
            change[i] = g.beta * (values[i] - g.decay * reading.by_key[i]);
            values[i] = g.decay * reading.by_query[i] + overlap * change[i];
        }
    } else {
        const float skip = t->skip;
        for (size_t i = 0; i < t->columns; i++) {
            change[i] = g.beta * values[i];
            values[i] = g.decay * reading.by_query[i] + overlap * change[i] + skip * values[i];
        }
    }
    for (size_t i = t->columns; i < FR_STRIP; i++) change[i] = 0;
    return (fr_delta_update){g.decay, reading.key, change};
}

static void run_chain(const strip *t, float *state)
{
    const walk *w = t->w;
    const fr_segment *segment = w->segment;
    const size_t size = w->r->at.strip;
    float change[FR_STRIP];
    fr_delta_update pending = run_row(t, 0, state, state, NULL, change);
    for (size_t done = 1; done <= segment->rows; done++) {
        if (done < segment->rows) {
            pending = run_row(t, done, state, state, &pending, change);
        } else {
            w->kernels->delta_step(state, state, w->r->shape.key_size, &pending, NULL);
        }
        for (const fr_state_save *save = segment->saves;
             save < segment->saves + segment->save_count; save++) {
            if (save->rows != done) continue;
            memcpy(state_of(w->r, save->slot, w->rule->layer) + t->index * size, state,
                   size * sizeof *state);
        }
    }
}

static void run_tree(const strip *t, float *state)
{
    const walk *w = t->w;
    const fr_state_layout *at = &w->r->at;
    fr_delta_update updates[FR_MAX_TREE]; /* of the row's ancestor at each depth */
    for (size_t node = 0; node < w->segment->rows; node++) {
        const size_t depth = w->positions[node] - w->positions[0];
        /* The root is certain, so the state that its children see is the slot's own. */
        float *before = depth <= 1 ? state : w->scratch + depth * at->strip;
        const float *earlier = depth <= 2 ? state : before - at->strip;
        /* Only a first child applies its parent; the others find that state in place. */
        const bool applied = node == 0 || w->positions[node] <= w->positions[node - 1];
        float *change =
            record_of(w->r, w->segment, node, w->rule->layer) + at->changes + t->index * FR_STRIP;
        updates[depth] = applied ? run_row(t, node, before, before, NULL, change)
                                 : run_row(t, node, earlier, before, &updates[depth - 1], change);
    }
}

static void value_task(void *context, size_t task, size_t thread)
{
    const job *j = context;
    const fr_cpu_recurrent *r = j->r;
    const fr_recurrent_shape *s = &r->shape;
    const walk w = start_walk(j, task / s->value_heads, thread);
    const fr_segment *segment = w.segment;
    const size_t head = task % s->value_heads;
    const size_t values = r->at.first_value + head * s->value_size;
    convolve_head(&w, values, s->value_size, NULL);

    fr_gating *gates = (fr_gating *)(w.scratch + scratch_for_strips(&r->at));
    for (size_t node = 0; node < segment->rows; node++) {
        gates[node] = gating_of(&w, node, head);
        if (segment->tentative)
            record_of(r, segment, node, j->rule->layer)[r->at.decays + head] = gates[node].decay;
    }
    for (size_t i = 0; i < r->at.strips; i++) {
        const strip t = {&w,
                         gates,
                         key_head_of(s, head),
                         values + i * FR_STRIP,
                         FR_MIN(FR_STRIP, s->value_size - i * FR_STRIP),
                         head * r->at.strips + i,
                         j->rule->skip ? j->rule->skip->data[head] : 0};
        float *state = w.state + t.index * r->at.strip;
        if (w.positions[0] == 0) memset(state, 0, r->at.strip * sizeof *state);
        (segment->tentative && segment->rows > 1 ? run_tree : run_chain)(&t, state);
    }
    for (size_t node = 0; node < segment->rows; node++) {
        prefetch_ahead(&w, r->rows.gates, node, head * s->value_size, s->value_size);
        float normed[FR_MAX_HEAD_SIZE];
        const float *result = row_of(&w, r->convolved, node) + values;
        if (s->rule == FR_DELTA_RULE) {
            w.kernels->rms_norm(result, j->rule->norm_weight->data, j->rule->epsilon, s->value_size,
                                normed);
            result = normed;
        }
        w.kernels->activate(FR_SILU, (fr_clamp){0},
                            row_of(&w, r->rows.gates, node) + head * s->value_size, result,
                            s->value_size);
    }
}

static size_t group_size(const fr_recurrent_shape *s)
{
    return s->value_heads / s->key_heads * s->value_size;
}

/* Mamba norms after its gate, and all the heads of a group together. */
static void norm_group(void *context, size_t piece)
{
    const job *j = context;
    const fr_cpu_recurrent *r = j->r;
    const size_t row = piece / r->shape.key_heads, size = group_size(&r->shape);
    const size_t first = piece % r->shape.key_heads * size;
    float *result = fr_row(r->rows.gates, row) + first, *copy = fr_row(r->convolved, row) + first;
    memcpy(copy, result, size * sizeof *copy);
    r->cpu->kernels->rms_norm(copy, j->rule->norm_weight->data + first, j->rule->epsilon, size,
                              result);
}

void fr_cpu_recur(fr_backend *backend, const fr_batch *batch, const fr_recurrence *rule)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    const fr_recurrent_shape *s = &cpu->recurrent->shape;
    job j = {cpu->recurrent, batch, rule};
    if (s->rule == FR_SHORT_CONV_RULE) {
        fr_pool_run(cpu->pool, short_conv_task, &j, batch->segment_count * s->value_heads);
        return;
    }
    fr_pool_run(cpu->pool, key_task, &j, batch->segment_count * s->key_heads);
    fr_pool_run(cpu->pool, value_task, &j, batch->segment_count * s->value_heads);
    if (s->rule == FR_MAMBA_RULE)
        fr_each_piece(cpu, norm_group, &j, batch->rows * s->key_heads, group_size(s));
}

/* ---- After the pass ---- */

typedef struct path_job {
    const fr_cpu_recurrent *r;
    const fr_segment *segment;
    const uint32_t *path;
    size_t length;
} path_job;

static void keep_history(const path_job *j, size_t layer)
{
    const fr_state_layout *at = &j->r->at;
    const size_t kept = j->r->shape.taps - 1;
    float *history = state_of(j->r, j->segment->state, layer) + at->history;
    for (size_t i = 0; i < kept; i++) {
        const size_t index = i + j->length - 1;
        const float *input = index < kept
                                 ? history + index * at->channels
                                 : record_of(j->r, j->segment, j->path[index - kept + 1], layer);
        memcpy(history + i * at->channels, input, at->channels * sizeof *input);
    }
}

static void keep_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const path_job *j = context;
    const fr_recurrent_shape *s = &j->r->shape;
    const fr_state_layout *at = &j->r->at;
    const size_t layer = task / s->value_heads;
    const size_t head = task % s->value_heads;
    if (head == 0) keep_history(j, layer);
    for (size_t index = head * at->strips; index < (head + 1) * at->strips; index++) {
        float *state = state_of(j->r, j->segment->state, layer) + index * at->strip;
        for (size_t i = 1; i < j->length; i++) {
            const float *record = record_of(j->r, j->segment, j->path[i], layer);
            const fr_delta_update update = {record[at->decays + head],
                                            record + at->keys + key_head_of(s, head) * s->key_size,
                                            record + at->changes + index * FR_STRIP};
            j->r->cpu->kernels->delta_step(state, state, s->key_size, &update, NULL);
        }
    }
}

void fr_cpu_keep_state(fr_backend *backend, const fr_batch *batch, const fr_segment *segment,
                       const uint32_t *path, size_t length)
{
    (void)batch;
    const fr_cpu_recurrent *recurrent = fr_cpu_of(backend)->recurrent;
    fr_pool_run(recurrent->cpu->pool, keep_task, &(path_job){recurrent, segment, path, length},
                recurrent->shape.layers * recurrent->shape.value_heads);
}

void fr_cpu_copy_state(fr_backend *backend, uint32_t from, uint32_t to)
{
    const fr_rows *slots = fr_cpu_of(backend)->recurrent->slots;
    memcpy(fr_row(slots, to), fr_row(slots, from), slots->width * sizeof(float));
}

uint8_t *fr_cpu_locate_state(const fr_backend *backend, uint32_t slot)
{
    return (uint8_t *)state_of(fr_cpu_of(backend)->recurrent, slot, 0);
}
