/* A back end's memory and rows, and the sending of each operation to a device.
 *
 * An operation runs where its weights or its KV pages are, and one that has neither where its rows
 * are. Rows move to the side that reads them. All devices give the same bits, so this only affects
 * speed. */
#include <math.h>

#include "backend/device.h"
#include "base/system.h"

/* ---- Memory ---- */

enum { BLOCK_BYTES = 8 * FR_HUGE_PAGE, BLOCK_ALIGNMENT = 4096 };

typedef struct fr_allocation {
    const fr_device *device;
    fr_memory_kind kind;
    void *memory;
    size_t bytes;
    struct fr_allocation *next;
} allocation;

void *fr_backend_alloc(fr_backend *b, size_t count, size_t size)
{
    if (b->failure.status != FR_OK) return NULL;
    void *memory = fr_arena_alloc(&b->arena, count, size);
    if (!memory) (void)fr_fail_memory(&b->failure);
    return memory;
}

static void *reserve_apart(fr_backend *b, fr_side side, fr_memory_kind kind, size_t size)
{
    allocation *a = fr_backend_alloc(b, 1, sizeof *a);
    if (!a) return NULL;
    *a = (allocation){b->weights->devices[side], kind, NULL, size, b->allocations};
    b->allocations = a;
    return a->device->ops->allocate(a->device, kind, size, &a->memory, &b->failure) == FR_OK
               ? a->memory
               : NULL;
}

/* Activations are faster in huge pages, and most are too small to fill one alone. */
static void *reserve_in_block(fr_backend *b, size_t size)
{
    size = FR_ROUND_UP(size, BLOCK_ALIGNMENT);
    if (!b->block || b->block_used + size > BLOCK_BYTES) {
        b->block = reserve_apart(b, FR_HOST, FR_DENSE, BLOCK_BYTES);
        b->block_used = 0;
    }
    if (b->failure.status != FR_OK) return NULL;
    b->block_used += size;
    return b->block + b->block_used - size;
}

void *fr_backend_reserve(fr_backend *b, fr_side side, fr_memory_kind kind, size_t count,
                         size_t size)
{
    if (__builtin_mul_overflow(count, size, &size)) (void)fr_fail_memory(&b->failure);
    return side == FR_HOST && kind == FR_DENSE && size < FR_HUGE_PAGE
               ? reserve_in_block(b, size)
               : reserve_apart(b, side, kind, size);
}

static void start_side(fr_backend *b, fr_side side)
{
    if (b->failure.status != FR_OK) return;
    fr_backend_options own = b->options;
    own.kv = fr_kv_side(&own.kv, side == FR_GPU);
    own.recurrent = fr_recurrent_side(&own.recurrent, side == FR_GPU);
    b->ops[side] = b->weights->devices[side]->ops;
    b->ops[side]->start(b, &own);
}

static size_t betas_of(const fr_recurrent_shape *s)
{
    return s->value_heads * (s->rule == FR_SHORT_CONV_RULE ? s->value_size : 1);
}

static void start(fr_backend *b)
{
    fr_backend_options *o = &b->options;
    const bool has_gpu = b->weights->devices[FR_GPU] != NULL;
    if (!has_gpu) o->kv.host_layers = o->kv.layers;
    if (!has_gpu) o->recurrent.host_layers = o->recurrent.layers;
    b->home = has_gpu && o->kv.host_layers + o->recurrent.host_layers == 0 ? FR_GPU : FR_HOST;
    b->logits = fr_backend_alloc(b, o->max_outputs, sizeof *b->logits);
    b->terms = fr_backend_reserve(b, FR_HOST, FR_SPARSE, o->max_rows,
                                  sizeof *b->terms * FR_MAX_PROJECTIONS * FR_MAX_ADAPTERS);
    const fr_recurrent_shape *s = &o->recurrent;
    if (s->layers) {
        b->recurrent_rows =
            (fr_recurrent_inputs){fr_rows_create(b, o->max_rows, fr_recurrent_channels(s)),
                                  fr_rows_create(b, o->max_rows, s->value_heads * s->value_size),
                                  fr_rows_create(b, o->max_rows, s->value_heads),
                                  fr_rows_create(b, o->max_rows, betas_of(s))};
    }
    if (b->weights->mixtures) fr_router_start(b);
    start_side(b, FR_HOST);
    if (!has_gpu) return;
    b->top = fr_backend_reserve(b, FR_GPU, FR_PINNED, o->max_outputs, sizeof *b->top);
    start_side(b, FR_GPU);
}

fr_status fr_backend_create(const fr_weights *weights, const fr_backend_options *options,
                            fr_backend **backend, fr_error *error)
{
    fr_backend *made = *backend = fr_alloc(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    *made = (fr_backend){weights, .options = *options};
    start(made);
    const fr_status status = fr_backend_status(made, error);
    if (status == FR_OK) return FR_OK;
    fr_backend_free(made);
    *backend = NULL;
    return status;
}

void fr_backend_free(fr_backend *b)
{
    if (!b) return;
    for (fr_side side = 0; side < FR_SIDES; side++) {
        if (b->state[side]) b->ops[side]->stop(b);
    }
    for (const allocation *a = b->allocations; a; a = a->next) {
        if (a->memory) a->device->ops->release(a->device, a->kind, a->memory, a->bytes);
    }
    fr_arena_free(&b->arena);
    fr_free(b);
}

const fr_backend_options *fr_backend_options_of(const fr_backend *b)
{
    return &b->options;
}

fr_status fr_backend_status(const fr_backend *b, fr_error *error)
{
    if (b->failure.status != FR_OK && error) *error = b->failure;
    return b->failure.status;
}

bool fr_backend_wait(fr_backend *b)
{
    return b->ops[FR_GPU] ? b->ops[FR_GPU]->wait(b) : b->failure.status == FR_OK;
}

void fr_begin_pass(fr_backend *b, const fr_batch *batch)
{
    assert(batch->rows <= b->options.max_rows && batch->output_count <= b->options.max_outputs);
    fr_backend_wait(b); /* so that a GPU's list for a pass is the same whatever came before */
    if (b->options.lender) fr_backend_wait(b->options.lender); /* it may still be keeping a path */
    b->adapted = NULL;
    for (const fr_segment *segment = batch->segments;
         segment < batch->segments + batch->segment_count; segment++) {
        if (segment->adapters && segment->adapters->key) b->adapted = batch;
    }
}

static const fr_device_ops *chief(const fr_backend *b)
{
    return b->ops[fr_chief_side(b->weights)];
}

fr_status fr_backend_read_rate(fr_backend *b, double *rate, fr_error *error)
{
    return chief(b)->backend_read_rate(b, rate, error);
}

double fr_backend_integer_rate(fr_backend *b)
{
    return chief(b)->backend_integer_rate ? chief(b)->backend_integer_rate(b) : 0;
}

/* ---- Rows ---- */

fr_rows *fr_host_rows_create(fr_backend *b, size_t capacity, size_t width)
{
    float *data = fr_backend_reserve(b, FR_HOST, FR_DENSE, capacity, width * sizeof(float));
    fr_rows *rows = fr_backend_alloc(b, 1, sizeof *rows);
    if (rows)
        *rows =
            (fr_rows){data, .width = width, .capacity = capacity * width, .current = {true, true}};
    return rows;
}

fr_rows *fr_rows_create(fr_backend *b, size_t capacity, size_t width)
{
    fr_rows *rows = fr_host_rows_create(b, capacity, width);
    if (!rows || !b->weights->devices[FR_GPU]) return rows;
    rows->gpu_data = fr_backend_reserve(b, FR_GPU, FR_DENSE, rows->capacity, sizeof(float));
    return rows->gpu_data ? rows : NULL;
}

void fr_will_read(fr_backend *b, fr_side side, const fr_rows *rows)
{
    if (!rows || rows->current[side]) return;
    const size_t bytes = rows->count * rows->width * sizeof(float);
    if (side == FR_GPU) {
        b->ops[FR_GPU]->send(b, rows->gpu_data, rows->data, bytes);
    } else {
        b->ops[FR_GPU]->receive(b, rows->data, rows->gpu_data, bytes);
        if (b->sparse == rows) b->sparse = NULL;
    }
    ((fr_rows *)rows)->current[side] = true; /* their values are the same */
}

void fr_will_write(fr_backend *b, fr_side side, fr_rows *rows, size_t count, size_t width)
{
    assert(count * width <= rows->capacity);
    rows->count = count;
    rows->width = width;
    rows->current[side] = true;
    rows->current[!side] = false;
    rows->version = ++b->writes;
    if (side == FR_HOST && b->sparse == rows) b->sparse = NULL;
}

/* These two give the side's operations, once it is ready to read `in`, which may be NULL, and to
 * replace `out`, or to change it in place. */
static const fr_device_ops *replacing(fr_backend *b, fr_side side, const fr_rows *in, fr_rows *out,
                                      size_t count, size_t width)
{
    fr_will_read(b, side, in);
    fr_will_write(b, side, out, count, width);
    return b->ops[side];
}

static const fr_device_ops *updating(fr_backend *b, fr_side side, const fr_rows *in, fr_rows *out)
{
    fr_will_read(b, side, out);
    return replacing(b, side, in, out, out->count, out->width);
}

const float *fr_rows_read(fr_backend *b, const fr_rows *rows)
{
    fr_will_read(b, FR_HOST, rows);
    return rows->data;
}

void fr_rows_write(fr_backend *b, fr_rows *rows, const float *const *from, size_t count,
                   size_t width)
{
    for (size_t i = 0; i < count; i++) {
        if (!from[i]) fr_will_read(b, FR_HOST, rows);
    }
    fr_will_write(b, FR_HOST, rows, count, width);
    for (size_t i = 0; i < count; i++) {
        if (from[i]) memcpy(fr_row(rows, i), from[i], width * sizeof(float));
    }
}

float *fr_rows_fill(fr_backend *b, fr_rows *rows, size_t count, size_t width)
{
    fr_will_write(b, FR_HOST, rows, count, width);
    return rows->data;
}

void fr_rows_lend(fr_backend *b, fr_rows *rows, float *values, size_t count, size_t width)
{
    assert(!rows->gpu_data);
    rows->data = values;
    rows->capacity = count * width;
    fr_will_write(b, FR_HOST, rows, count, width);
}

/* ---- Logits, of which a GPU may send only the top ---- */

/* Leaves the host's row all -INFINITY, which is little work if it has only held a list. */
static void erase(const fr_top_logits *held, float *row, size_t vocabulary)
{
    for (size_t i = 0; i < held->count; i++) row[held->items[i].token] = -INFINITY;
    for (size_t token = 0; held->count == 0 && token < vocabulary; token++) row[token] = -INFINITY;
}

static bool read_top(fr_backend *b, const fr_rows *rows)
{
    const bool known = b->sparse == rows && b->sparse_width == rows->width;
    for (size_t i = 0; !known && i < b->options.max_outputs; i++) b->top[i].count = 0;
    b->ops[FR_GPU]->submit(b); /* the pass runs while the host erases */
    for (size_t i = 0; i < rows->count; i++) erase(&b->top[i], fr_row(rows, i), rows->width);
    b->sparse = b->ops[FR_GPU]->top_logits(b, rows) ? rows : NULL;
    b->sparse_width = rows->width;
    return b->sparse != NULL;
}

static void spread(fr_logits *row, fr_top_logits *top, float *values)
{
    row->top = top;
    /* A row that is not finite, or that is too flat to cut, is judged whole. */
    if (top->count == 0 || !isfinite(top->sum_exp)) fr_logits_complete(row);
    top->least = INFINITY;
    for (const fr_token_logit *item = top->items; item < top->items + top->count; item++) {
        values[item->token] = item->logit;
        top->least = FR_MIN(top->least, item->logit);
    }
}

fr_logits *fr_rows_read_logits(fr_backend *b, const fr_rows *rows, bool top_suffices)
{
    assert(rows->count <= b->options.max_outputs);
    const bool cut = top_suffices && !rows->current[FR_HOST] && read_top(b, rows);
    if (!cut) fr_will_read(b, FR_HOST, rows);
    for (size_t i = 0; i < rows->count; i++) {
        b->logits[i] = (fr_logits){fr_row(rows, i), NULL, b, i};
        if (cut) spread(&b->logits[i], &b->top[i], fr_row(rows, i));
    }
    return b->logits;
}

void fr_logits_complete(fr_logits *row)
{
    if (!row->top) return;
    fr_backend *b = row->source;
    const fr_rows *rows = b->sparse;
    assert(rows && row->index < rows->count); /* no later pass has replaced them */
    b->ops[FR_GPU]->receive(b, fr_row(rows, row->index), rows->gpu_data + row->index * rows->width,
                            rows->width * sizeof(float));
    b->top[row->index].count = 0;
    row->top = NULL;
}

const fr_logit_kernels *fr_backend_logit_kernels(const fr_backend *b)
{
    return fr_host_ops->logit_kernels(b ? b->weights->devices[FR_HOST] : NULL);
}

fr_status fr_logits_status(const fr_logits *row, fr_error *error)
{
    return row->source ? fr_backend_status(row->source, error) : FR_OK;
}

/* ---- Operations along a row ---- */

/* Rows stay on the host only if it has layers of its own. */
static fr_side side_of(const fr_backend *b, const fr_rows *rows)
{
    return rows->current[FR_HOST] ? b->home : FR_GPU;
}

#define IF_IT_HAS(b, side, operation) ((b)->ops[side]->operation ? (side) : FR_HOST)

void fr_rms_norm(fr_backend *b, const fr_rows *in, const fr_vector *weight, float epsilon,
                 fr_rows *out)
{
    assert(in != out && in->width % weight->count == 0);
    replacing(b, IF_IT_HAS(b, weight->side, rms_norm), in, out, in->count, in->width)
        ->rms_norm(b, in, weight, epsilon, out);
}

void fr_layer_norm(fr_backend *b, const fr_rows *in, const fr_vector *weight, const fr_vector *bias,
                   float epsilon, fr_rows *out)
{
    assert(in->width == weight->count && in->width == bias->count);
    replacing(b, FR_HOST, in, out, in->count, in->width)
        ->layer_norm(b, in, weight, bias, epsilon, out);
}

void fr_clip(fr_backend *b, const fr_rows *in, float least, float most, fr_rows *out)
{
    replacing(b, FR_HOST, in, out, in->count, in->width)->clip(b, in, least, most, out);
}

void fr_add_and_scale(fr_backend *b, fr_rows *total, const fr_rows *in, float scale)
{
    assert(!in || (in->count == total->count && in->width == total->width));
    if (!in && scale == 1) return;
    updating(b, IF_IT_HAS(b, side_of(b, total), add_and_scale), in, total)
        ->add_and_scale(b, total, in, scale);
}

void fr_square_relu(fr_backend *b, fr_rows *rows)
{
    updating(b, IF_IT_HAS(b, side_of(b, rows), square_relu), NULL, rows)->square_relu(b, rows);
}

void fr_soft_cap(fr_backend *b, fr_rows *rows, float cap)
{
    updating(b, IF_IT_HAS(b, side_of(b, rows), soft_cap), NULL, rows)->soft_cap(b, rows, cap);
}

void fr_activate(fr_backend *b, fr_activation activation, fr_rows *gate, const fr_rows *up,
                 size_t first)
{
    assert(up->count == gate->count && first + gate->width <= up->width);
    updating(b, IF_IT_HAS(b, side_of(b, gate), activate), up, gate)
        ->activate(b, activation, gate, up, first);
}

void fr_place_rows(fr_backend *b, const fr_rows *in, fr_rows *out, size_t column)
{
    assert(column + in->width <= out->width);
    const fr_side side = IF_IT_HAS(b, side_of(b, in), place_rows);
    fr_will_read(b, side, out);
    replacing(b, side, in, out, in->count, out->width)->place_rows(b, in, out, column);
}

void fr_keep_outputs(fr_backend *b, const fr_batch *batch, fr_rows *rows)
{
    assert(batch->output_count == 0 || batch->outputs[batch->output_count - 1] < rows->count);
    const fr_side side = IF_IT_HAS(b, side_of(b, rows), keep_outputs);
    replacing(b, side, rows, rows, batch->output_count, rows->width)->keep_outputs(b, batch, rows);
}

void fr_rope_angles(fr_backend *b, const fr_batch *batch, const fr_rope *rope, fr_rows *angles)
{
    replacing(b, IF_IT_HAS(b, b->home, rope_angles), NULL, angles, batch->rows, 2 * rope->pairs)
        ->rope_angles(b, batch, rope, angles);
}

/* ---- Matrix products ---- */

void fr_embed(fr_backend *b, const fr_batch *batch, const fr_matrix *table, fr_rows *out)
{
    replacing(b, table->side, NULL, out, batch->rows, table->inputs)->embed(b, batch, table, out);
}

void fr_project(fr_backend *b, const fr_rows *in, const fr_projection *projections, size_t count)
{
    assert(count >= 1 && count <= FR_MAX_PROJECTIONS);
    const fr_side side = projections->matrix->side;
    for (const fr_projection *p = projections; p < projections + count; p++) {
        assert(p->matrix->side == side && p->matrix->inputs == in->width && p->out != in);
        assert(!p->add || (p->out->count == in->count && p->out->width == p->matrix->outputs));
        if (p->add) fr_will_read(b, side, p->out);
        replacing(b, side, in, p->out, in->count, p->matrix->outputs);
    }
    b->ops[side]->project(b, in, projections, count);
}

void fr_project_gated(fr_backend *b, const fr_rows *in, const fr_matrix *gate, const fr_matrix *up,
                      fr_activation activation, fr_rows *out)
{
    assert(gate->side == up->side && gate->outputs == up->outputs && gate->inputs == in->width);
    replacing(b, gate->side, in, out, in->count, gate->outputs)
        ->project_gated(b, in, gate, up, activation, out);
}

void fr_project_through(fr_backend *b, const fr_rows *in, const fr_projection *up,
                        fr_nonlinearity nonlinearity, const fr_projection *down)
{
    assert(!b->adapted && up->matrix->side == FR_HOST && down->matrix->side == FR_HOST);
    assert(up->matrix->inputs == in->width && up->matrix->outputs == down->matrix->inputs);
    assert(!up->add && up->scale == 0 && up->out != in && up->out != down->out);
    if (down->add) fr_will_read(b, FR_HOST, down->out);
    replacing(b, FR_HOST, in, up->out, in->count, up->matrix->outputs);
    replacing(b, FR_HOST, NULL, down->out, in->count, down->matrix->outputs)
        ->project_through(b, in, up, nonlinearity, down);
}

void fr_project_heads(fr_backend *b, const fr_rows *in, const fr_matrix *const *matrices,
                      size_t heads, fr_rows *out, size_t out_stride)
{
    assert(matrices[0]->inputs <= in->width / heads && matrices[0]->outputs <= out_stride);
    replacing(b, matrices[0]->side, in, out, in->count, heads * out_stride)
        ->project_heads(b, in, matrices, heads, out, out_stride);
}

/* ---- Attention ---- */

static fr_kv_shape layers_on(const fr_weights *weights, const fr_kv_shape *shape, fr_side side)
{
    return weights->devices[FR_GPU] ? fr_kv_side(shape, side == FR_GPU) : *shape;
}

uint64_t fr_kv_page_bytes(const fr_weights *weights, const fr_kv_shape *shape, bool windowed)
{
    uint64_t bytes = 0;
    for (fr_side side = 0; side <= fr_chief_side(weights); side++) {
        const fr_kv_shape own = layers_on(weights, shape, side);
        bytes += weights->devices[side]->ops->page_bytes(&own, windowed);
    }
    return bytes;
}

uint64_t fr_kv_draft_bytes(const fr_weights *weights, const fr_kv_shape *shape, size_t outputs)
{
    uint64_t bytes = 0;
    for (fr_side side = 0; side <= fr_chief_side(weights); side++) {
        const fr_kv_shape own = layers_on(weights, shape, side);
        bytes += weights->devices[side]->ops->draft_bytes(&own, outputs);
    }
    return bytes;
}

static bool has_pages(const fr_backend *b, fr_side side)
{
    return fr_kv_side(&b->options.kv, side == FR_GPU).layers > 0;
}

static bool has_states(const fr_backend *b, fr_side side)
{
    return fr_recurrent_side(&b->options.recurrent, side == FR_GPU).layers > 0;
}

void fr_attend(fr_backend *b, const fr_batch *batch, const fr_attention *attention, fr_rows *out)
{
    const fr_kv_shape *kv = &b->options.kv;
    fr_attention a = *attention;
    assert(a.layer < kv->layers && b->options.query_heads % kv->layer[a.layer].heads == 0);
    assert(!b->options.lender || !a.keys.rows);
    const fr_side side = a.layer < kv->host_layers ? FR_HOST : FR_GPU;
    const fr_rows *read[] = {a.queries.rows,     a.keys.rows,  a.values.rows,
                             a.query_tails.rows, a.gates.rows, a.rope ? a.angles : NULL};
    for (size_t i = 0; i < FR_COUNT_OF(read); i++) fr_will_read(b, side, read[i]);
    const size_t width = b->options.query_heads * kv->layer[a.layer].value_size;
    if (a.queries.rows) fr_will_write(b, side, out, batch->rows, width);
    if (side == FR_GPU) a.layer -= kv->host_layers;
    b->ops[side]->attend(b, batch, &a, out);
}

void fr_keep_path(fr_backend *b, const fr_batch *batch, const fr_segment *segment,
                  const uint32_t *path, size_t length)
{
    if (length < 2) return; /* the root is in place */
    assert(length <= segment->rows && path[0] == 0 && path[length - 1] < segment->rows);
    for (fr_side side = 0; side < FR_SIDES; side++) {
        if (segment->mask == FR_TREE && has_pages(b, side))
            b->ops[side]->keep_path(b, batch, segment, path, length);
        if (has_states(b, side)) b->ops[side]->keep_state(b, batch, segment, path, length);
    }
    if (b->ops[FR_GPU]) b->ops[FR_GPU]->submit(b); /* it runs while the host drafts */
}

void fr_copy_page(fr_backend *b, bool windowed, uint32_t from, uint32_t to)
{
    assert(from != to &&
           FR_MAX(from, to) < (windowed ? b->options.window_pages : b->options.pages));
    for (fr_side side = 0; side < FR_SIDES; side++) {
        if (has_pages(b, side)) b->ops[side]->copy_page(b, windowed, from, to);
    }
}

/* ---- Recurrent layers ---- */

fr_state_layout fr_state_layout_for(const fr_recurrent_shape *shape)
{
    const fr_recurrent_shape *s = shape;
    const size_t keys = s->key_heads * s->key_size, values = s->value_heads * s->value_size;
    const bool values_first = s->rule == FR_MAMBA_RULE;
    fr_state_layout at = {.channels = fr_recurrent_channels(s),
                          .first_query = values_first ? values + keys : 0,
                          .first_key = values_first ? values : keys,
                          .first_value = values_first ? 0 : 2 * keys,
                          .strips = keys ? FR_DIV_UP(s->value_size, FR_STRIP) : 0,
                          .strip = s->key_size * FR_STRIP};
    at.history = s->value_heads * at.strips * at.strip;
    at.slot = at.history + FR_ROUND_UP((s->taps - 1) * at.channels, FR_STRIP);
    at.keys = at.channels;
    at.changes = at.keys + keys;
    at.decays = at.changes + s->value_heads * at.strips * FR_STRIP;
    at.record = at.decays + s->value_heads;
    return at;
}

uint64_t fr_recurrent_slot_bytes(const fr_recurrent_shape *shape)
{
    return shape->layers * fr_state_layout_for(shape).slot * sizeof(float);
}

uint64_t fr_recurrent_pass_bytes(const fr_recurrent_shape *s, size_t rows, size_t outputs)
{
    const fr_state_layout at = fr_state_layout_for(s);
    const uint64_t row =
        2 * at.channels + s->value_heads * (s->value_size + 1) + betas_of(s) + s->key_heads;
    return (rows * row + outputs * s->layers * at.record) * sizeof(float);
}

const fr_recurrent_inputs *fr_recurrent_rows(const fr_backend *b)
{
    return &b->recurrent_rows;
}

void fr_recur(fr_backend *b, const fr_batch *batch, const fr_recurrence *rule)
{
    assert(rule->layer < b->options.recurrent.layers);
    const size_t host_layers = b->options.recurrent.host_layers;
    const fr_side side = rule->layer < host_layers ? FR_HOST : FR_GPU;
    fr_recurrence own = *rule;
    if (side == FR_GPU) own.layer -= host_layers;
    const fr_recurrent_inputs *rows = &b->recurrent_rows;
    fr_will_read(b, side, rows->alphas);
    fr_will_read(b, side, rows->betas);
    updating(b, side, rows->inputs, rows->gates)->recur(b, batch, &own);
}

void fr_copy_state(fr_backend *b, uint32_t from, uint32_t to)
{
    assert(from != to && FR_MAX(from, to) < b->options.states);
    for (fr_side side = 0; side < FR_SIDES; side++) {
        if (has_states(b, side)) b->ops[side]->copy_state(b, from, to);
    }
}
