/* Matrix products: quantizes the input once, then shares out panels among the threads. */
#include "backend/cpu/panel.h"

enum {
    PREFETCHED_ROWS = 16,
    TASKS_PER_THREAD = 4, /* with fewer, threads idle for much of the last round */
    SMALLEST_BAND = 32,   /* rows: each band unpacks the weights again */
    MOST_BANDS = 32,
    MANY_ROWS = 256,   /* from here on, the input would not stay in a core's own cache */
    CACHED_BAND = 128, /* rows */
    FEW_ROWS = 16,
    FINE_TASKS = 6,  /* for each thread */
    LONGEST_RUN = 8, /* of panels */
};

/* ---- Adapters ----
 *
 * Both factors are packed like any matrix and go through the same float kernels, so a row's bits do
 * not depend on the tier or on its neighbours. The second factor is multiplied a panel at a time,
 * while that panel's sums are still in the cache. */

static void multiply_factor(const fr_kernels *kernels, const fr_matrix *factor, size_t panel,
                            const float *in, size_t rows, float *sums)
{
    const fr_input input = {rows, in, NULL};
    fr_multiply_panel(kernels, &(fr_panel){factor, factor->data, panel, NULL}, &input, NULL, sums);
}

typedef struct reduction {
    const fr_cpu *cpu;
    const fr_rows *in;
    const fr_lora_term *terms;
    size_t most_panels;
} reduction;

static void reduce_panel(void *context, size_t task, size_t thread)
{
    const reduction *j = context;
    const fr_kernels *kernels = j->cpu->kernels;
    const fr_lora_term *term = &j->terms[task / j->most_panels];
    const fr_matrix *down = &term->change->down;
    const size_t panel = task % j->most_panels;
    const size_t first = panel * kernels->panel;
    if (first >= down->outputs) return;
    float *sums = fr_workspace_of(j->cpu, thread, term->rows).sums[0];
    multiply_factor(kernels, down, panel, fr_row(j->in, term->first_row), term->rows, sums);
    kernels->add_and_scale(sums, NULL, term->scale, term->rows * kernels->panel);
    for (size_t row = 0; row < term->rows; row++) {
        memcpy(j->cpu->reduced + term->reduced + row * down->outputs + first,
               sums + row * kernels->panel,
               FR_MIN(kernels->panel, down->outputs - first) * sizeof *sums);
    }
}

/* Runs the input through the first factor of all the product's terms, up to the end of `last`. */
static void reduce_terms(fr_cpu *cpu, const fr_rows *in, fr_lora_terms last)
{
    reduction j = {cpu, in, cpu->backend->terms, 0};
    const size_t count = last.end ? (size_t)(last.end - j.terms) : 0;
    for (size_t i = 0; i < count; i++) {
        const size_t panels = fr_panel_count(&j.terms[i].change->down);
        j.most_panels = FR_MAX(j.most_panels, panels);
    }
    if (count) fr_pool_run(cpu->pool, reduce_panel, &j, count * j.most_panels);
}

/* Runs that through one panel of the second factor, and adds it to the panel's sums. */
static void add_terms(const fr_cpu *cpu, fr_lora_terms terms, size_t panel,
                      const fr_workspace *space, float *sums)
{
    const fr_kernels *kernels = cpu->kernels;
    for (const fr_lora_term *term = terms.first; term != terms.end; term++) {
        multiply_factor(kernels, &term->change->up, panel, cpu->reduced + term->reduced, term->rows,
                        space->joined);
        kernels->store_sums(space->joined, term->rows, sums + term->first_row * kernels->panel,
                            kernels->panel, true);
    }
}

/* ---- Projections ---- */

/* A matrix, and the input in the form that its type multiplies. */
typedef struct operand {
    const fr_matrix *matrix;
    fr_input_group *groups; /* NULL for floats */
    bool shares_groups;     /* with an earlier operand */
    size_t panels;
    fr_lora_terms terms;
} operand;

/* A task multiplies one panel by one band of rows, which is all of them if panels are plenty. */
typedef struct band {
    size_t first;
    size_t rows;
} band;

typedef struct job {
    const fr_cpu *cpu;
    const fr_rows *in;
    band bands[MOST_BANDS];
    size_t band_count;
    size_t band_tasks; /* if a band's tasks are consecutive, and otherwise 0 */
    size_t run;        /* panels in a task */
    operand operands[FR_MAX_PROJECTIONS];
    size_t operand_count;
    const fr_projection *projections;
    fr_activation activation;
    fr_nonlinearity nonlinearity;
    const struct job *next; /* the product that takes this one's results through GELU */
    void (*run_panel)(const struct job *job, const band *b, size_t index,
                      const fr_workspace *space);
} job;

static fr_input_group *groups_of(const job *j, const operand *o, const band *b)
{
    return o->groups ? o->groups + b->first * (j->in->width / FR_INPUT_GROUP) : NULL;
}

/* A piece is one row's K slice. They come in the order in which they lie, so that threads write to
 * different cache lines. */
static void quantize_piece(void *context, size_t piece)
{
    const job *j = context;
    const size_t row = piece % j->in->count;
    const size_t first = piece / j->in->count * FR_K_SLICE_GROUPS;
    const size_t all = j->in->width / FR_INPUT_GROUP;
    const band *b = &j->bands[row / j->bands->rows];
    const fr_input_place place =
        fr_place_input(j->cpu->kernels, b->rows, all, row - b->first, first);
    for (const operand *o = j->operands; o < j->operands + j->operand_count; o++) {
        if (!o->groups || o->shares_groups) continue;
        j->cpu->kernels->quantize(o->matrix->type, fr_row(j->in, row) + first * FR_INPUT_GROUP,
                                  FR_MIN(FR_K_SLICE_GROUPS, all - first),
                                  groups_of(j, o, b) + place.index, place.stride);
    }
}

/* Returns its number of panels. */
static size_t add_operand(job *j, const fr_matrix *matrix)
{
    const fr_cpu *cpu = j->cpu;
    const size_t index = j->operand_count++;
    operand *added = &j->operands[index];
    *added = (operand){.matrix = matrix, .panels = fr_panel_count(matrix)};
    added->terms = fr_list_terms(cpu->backend, matrix, j->in->count,
                                 index ? added[-1].terms : (fr_lora_terms){0});
    if (matrix->type->unpack) {
        added->groups = cpu->quantized + index * cpu->groups_per_input;
        for (const operand *o = j->operands; o < added; o++) {
            if (o->groups && !o->shares_groups &&
                cpu->kernels->same_input(o->matrix->type, matrix->type)) {
                added->groups = o->groups;
                added->shares_groups = true;
            }
        }
    }
    return added->panels;
}

static void multiply_panel(const job *j, const operand *o, const band *b, size_t index,
                           const fr_workspace *space, float *sums)
{
    fr_multiply_panel(j->cpu->kernels, &(fr_panel){o->matrix, o->matrix->data, index, NULL},
                      &(fr_input){b->rows, fr_row(j->in, b->first), groups_of(j, o, b)},
                      space->packed, sums);
    add_terms(j->cpu, o->terms, index, space, sums);
}

/* Another core may hold these lines, and fetching them takes about as long as a small product. */
static void prefetch_results(const job *j, const fr_projection *to, const band *b, size_t index)
{
    for (size_t row = 0; row < FR_MIN(b->rows, PREFETCHED_ROWS); row++) {
        __builtin_prefetch(fr_row(to->out, b->first + row) + index * j->cpu->kernels->panel, 1);
    }
}

static void add_bias(const fr_kernels *kernels, const fr_vector *bias, size_t index, size_t rows,
                     float *sums)
{
    if (!bias) return;
    const size_t first = index * kernels->panel;
    float padded[FR_MAX_PANEL] = {0};
    const bool is_short = bias->count - first < kernels->panel;
    if (is_short) memcpy(padded, bias->data + first, (bias->count - first) * sizeof(float));
    kernels->add_bias(sums, rows, is_short ? padded : bias->data + first);
}

static void store_results(const job *j, const fr_projection *to, const band *b, size_t index,
                          float *sums)
{
    const fr_kernels *kernels = j->cpu->kernels;
    const size_t rows = b->rows;
    const size_t first = index * kernels->panel;
    const size_t channels = FR_MIN(kernels->panel, to->out->width - first);
    const float scale = to->scale;
    add_bias(kernels, to->bias, index, rows, sums);
    if (scale != 0 && scale != 1) {
        for (size_t i = 0; i < rows * kernels->panel; i++) sums[i] *= scale;
    }
    fr_store_panel(kernels, sums, rows, channels, fr_row(to->out, b->first) + first, to->out->width,
                   to->add);
}

static void run_plain_panel(const job *j, const band *b, size_t index, const fr_workspace *space)
{
    size_t which = 0;
    while (index >= j->operands[which].panels) index -= j->operands[which++].panels;
    prefetch_results(j, &j->projections[which], b, index);
    multiply_panel(j, &j->operands[which], b, index, space, space->sums[0]);
    store_results(j, &j->projections[which], b, index, space->sums[0]);
}

static void run_gated_panels(const job *j, const band *b, size_t index, const fr_workspace *space)
{
    const fr_kernels *kernels = j->cpu->kernels;
    const size_t first = index * j->run;
    const size_t count = FR_MIN(j->run, j->operands[0].panels - first);
    const size_t size = b->rows * kernels->panel;
    for (size_t i = 0; i < count; i++) prefetch_results(j, j->projections, b, first + i);
    for (size_t o = 0; o < 2; o++) {
        for (size_t i = 0; i < count; i++)
            multiply_panel(j, &j->operands[o], b, first + i, space, space->sums[o] + i * size);
    }
    kernels->activate(j->activation, (fr_clamp){0}, space->sums[0], space->sums[1], count * size);
    for (size_t i = 0; i < count; i++)
        store_results(j, j->projections, b, first + i, space->sums[0] + i * size);
}

static void panel_task(void *context, size_t task, size_t thread)
{
    const job *j = context;
    const size_t each = j->band_tasks;
    const band *b = &j->bands[each ? task / each : task % j->band_count];
    const fr_workspace space = fr_workspace_of(j->cpu, thread, b->rows * j->run);
    j->run_panel(j, b, each ? task % each : task / j->band_count, &space);
}

/* Adapters' terms cut the rows in a way of their own, so with those there is one band. */
static void cut_bands(job *j, size_t panels)
{
    assert(panels > 0);
    const size_t rows = j->in->count;
    const size_t tile_rows = j->cpu->kernels->tile_rows;
    const size_t wanted = FR_MAX(FR_DIV_UP(TASKS_PER_THREAD * j->cpu->options.threads, panels),
                                 rows >= MANY_ROWS ? FR_DIV_UP(rows, CACHED_BAND) : 1);
    const size_t most = j->cpu->backend->adapted ? 1 : FR_MIN(MOST_BANDS, rows / SMALLEST_BAND);
    const size_t size = FR_ROUND_UP(FR_DIV_UP(rows, FR_MAX(1, FR_MIN(wanted, most))), tile_rows);
    for (size_t first = 0; first < rows; first += size) {
        const size_t own = FR_MIN(size, rows - first);
        j->bands[j->band_count++] = (band){first, own};
    }
}

/* Passes repeat themselves, so the product that followed this one last time will again. Plain
 * projections of one input lie one after another, and count as one stream. */
static void expect_next(fr_cpu *cpu, const job *j, size_t panels)
{
    const fr_matrix *first = j->operands[0].matrix;
    const uint8_t *up = j->run_panel == run_gated_panels ? j->operands[1].matrix->data : NULL;
    const bool again = first->data == cpu->products[0].streams[0] || !cpu->products[0].streams[0];
    cpu->product = again ? 0 : (cpu->product + 1) % (FR_REMEMBERED_PRODUCTS - 1);
    cpu->products[cpu->product] =
        (fr_reading){{first->data, up}, j->run * cpu->kernels->panel * fr_row_bytes(first), panels};
    fr_pool_expect(cpu->pool, &cpu->products[cpu->product + 1]);
}

static void quantize_input(fr_cpu *cpu, job *j)
{
    bool quantizes = false;
    for (size_t i = 0; i < j->operand_count; i++) quantizes |= j->operands[i].groups != NULL;
    if (quantizes) {
        fr_each_piece(cpu, quantize_piece, j, j->in->count * FR_DIV_UP(j->in->width, FR_K_SLICE),
                      FR_K_SLICE);
    }
}

/* A thread is dealt consecutive tasks. With few rows those are a stretch of the weights. With many
 * they are a stretch of the rows, which then stay with that thread from one operation to the next.
 */
static void multiply_bands(fr_cpu *cpu, job *j, size_t panels)
{
    if (j->in->count >= MANY_ROWS) j->band_tasks = panels;
    expect_next(cpu, j, panels);
    fr_pool_run(cpu->pool, panel_task, j, panels * j->band_count);
}

static void run(fr_cpu *cpu, job *j, size_t panels)
{
    if (j->in->count == 0) return;
    cut_bands(j, panels);
    quantize_input(cpu, j);
    reduce_terms(cpu, j->in, j->operands[j->operand_count - 1].terms);
    multiply_bands(cpu, j, panels);
}

void fr_cpu_project(fr_backend *backend, const fr_rows *in, const fr_projection *projections,
                    size_t count)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    job j = {
        .cpu = cpu, .in = in, .run = 1, .projections = projections, .run_panel = run_plain_panel};
    size_t panels = 0;
    for (size_t i = 0; i < count; i++) panels += add_operand(&j, projections[i].matrix);
    run(cpu, &j, panels);
}

/* Each change between the two matrices restarts the processor's own prefetcher. So while memory is
 * the limit and tasks are plenty, a task reads several panels of one before it turns to the other.
 */
static size_t run_length(const fr_cpu *cpu, const fr_matrix *gate, size_t rows)
{
    if (rows == 0 || rows > FEW_ROWS) return 1;
    const size_t spare = fr_panel_count(gate) / (FINE_TASKS * cpu->options.threads);
    return FR_MAX(1, FR_MIN(FR_MIN(spare, LONGEST_RUN), cpu->options.max_rows / rows));
}

void fr_cpu_project_gated(fr_backend *backend, const fr_rows *in, const fr_matrix *gate,
                          const fr_matrix *up, fr_activation activation, fr_rows *out)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    const fr_projection result = {.out = out};
    job j = {.cpu = cpu,
             .in = in,
             .projections = &result,
             .activation = activation,
             .run_panel = run_gated_panels};
    const size_t panels = add_operand(&j, gate);
    add_operand(&j, up);
    j.run = run_length(cpu, gate, in->count);
    run(cpu, &j, FR_DIV_UP(panels, j.run));
}

/* ---- Two products with GELU between them ----
 *
 * A task of the first computes one group of the second's inputs, and quantizes it while it is still
 * in the cache. The wide rows between the two are then never written as floats. */

static void hand_on(const job *j, const band *b, size_t group, const float *joined)
{
    const fr_kernels *kernels = j->cpu->kernels;
    const operand *down = j->next->operands;
    const fr_rows *between = j->next->in;
    const size_t first = group * FR_INPUT_GROUP;
    for (size_t row = 0; !down->groups && row < b->rows; row++) {
        memcpy(fr_row(between, b->first + row) + first, joined + row * FR_INPUT_GROUP,
               FR_MIN(FR_INPUT_GROUP, between->width - first) * sizeof *joined);
    }
    /* The rows of a tile lie side by side there, as a row's groups do in `joined`. */
    for (size_t row = 0; down->groups && row < b->rows; row += kernels->tile_rows) {
        const fr_input_place place =
            fr_place_input(kernels, b->rows, between->width / FR_INPUT_GROUP, row, group);
        kernels->quantize(down->matrix->type, joined + row * FR_INPUT_GROUP, place.stride,
                          groups_of(j->next, down, b) + place.index, 1);
    }
}

/* The two approximations are gates with nothing to let through but a factor of 1. */
static void apply_gelu(const fr_kernels *kernels, fr_nonlinearity kind, float *values, size_t count)
{
    if (kind == FR_ERF_GELU) {
        kernels->gelu(values, count);
        return;
    }
    float up[256];
    for (size_t i = 0; i < FR_COUNT_OF(up); i++) up[i] = kind == FR_TANH_GELU ? 1 : 0;
    for (size_t at = 0; at < count; at += FR_COUNT_OF(up)) {
        kernels->activate(kind == FR_TANH_GELU ? FR_GELU : FR_CLAMPED, (fr_clamp){1.702F, INFINITY},
                          values + at, up, FR_MIN(FR_COUNT_OF(up), count - at));
    }
}

static void run_gelu_group(const job *j, const band *b, size_t group, const fr_workspace *space)
{
    const fr_kernels *kernels = j->cpu->kernels;
    const size_t count = FR_INPUT_GROUP / kernels->panel;
    float *sums = space->sums[0], *joined = count == 1 ? sums : space->joined;
    for (size_t i = 0, index = group * count; i < count && index < j->operands->panels;
         i++, index++) {
        multiply_panel(j, j->operands, b, index, space, sums);
        add_bias(kernels, j->projections->bias, index, b->rows, sums);
        apply_gelu(kernels, j->nonlinearity, sums, b->rows * kernels->panel);
        if (joined != sums)
            kernels->store_sums(sums, b->rows, joined + i * kernels->panel, FR_INPUT_GROUP, false);
    }
    hand_on(j, b, group, joined);
}

void fr_cpu_project_through(fr_backend *backend, const fr_rows *in, const fr_projection *up,
                            fr_nonlinearity nonlinearity, const fr_projection *down)
{
    if (in->count == 0) return;
    fr_cpu *cpu = fr_cpu_of(backend);
    job second = {
        .cpu = cpu, .in = up->out, .run = 1, .projections = down, .run_panel = run_plain_panel};
    job first = {.cpu = cpu,
                 .in = in,
                 .run = 1,
                 .projections = up,
                 .nonlinearity = nonlinearity,
                 .next = &second,
                 .run_panel = run_gelu_group};
    add_operand(&first, up->matrix);
    const size_t panels = add_operand(&second, down->matrix);
    if (second.operands->groups) second.operands->groups += cpu->groups_per_input;
    cut_bands(&first, panels); /* alike, since the groups lie band by band */
    cut_bands(&second, panels);
    quantize_input(cpu, &first);
    multiply_bands(cpu, &first, FR_DIV_UP(up->matrix->outputs, FR_INPUT_GROUP));
    multiply_bands(cpu, &second, panels);
}

/* ---- A small matrix for each head. A task is one head and a block of rows. ---- */

enum { BLOCK_ROWS = FR_MAX_PANEL };

typedef struct heads_job {
    const fr_cpu *cpu;
    const fr_rows *in;
    const fr_matrix *const *matrices;
    size_t heads;
    fr_rows *out;
    size_t out_stride;
} heads_job;

static fr_input gather(const heads_job *j, size_t head, size_t first_row, size_t rows,
                       uint8_t *room)
{
    const fr_kernels *kernels = j->cpu->kernels;
    const fr_matrix *matrix = j->matrices[head];
    const fr_input input = {rows, (const float *)room, (const fr_input_group *)room};
    for (size_t row = 0; row < rows; row++) {
        const float *slice = fr_row(j->in, first_row + row) + head * (j->in->width / j->heads);
        if (matrix->type->unpack) {
            fr_quantize_row(kernels, matrix->type, slice, matrix->inputs, rows, row,
                            (fr_input_group *)room);
        } else {
            memcpy((float *)room + row * matrix->inputs, slice, matrix->inputs * sizeof *slice);
        }
    }
    return input;
}

static void run_block(void *context, size_t task, size_t thread)
{
    const heads_job *j = context;
    const fr_kernels *kernels = j->cpu->kernels;
    const size_t blocks = FR_DIV_UP(j->in->count, BLOCK_ROWS);
    const size_t head = task / blocks;
    const size_t first_row = task % blocks * BLOCK_ROWS;
    const size_t rows = FR_MIN(BLOCK_ROWS, j->in->count - first_row);
    const fr_matrix *matrix = j->matrices[head];
    const fr_workspace space = fr_workspace_of(j->cpu, thread, rows);
    const fr_input input = gather(j, head, first_row, rows, space.packed);
    uint8_t *packed = space.packed + BLOCK_ROWS * matrix->inputs * sizeof(float);
    float *out = fr_row(j->out, first_row) + head * j->out_stride;
    for (size_t index = 0; index < fr_panel_count(matrix); index++) {
        const size_t first = index * kernels->panel;
        fr_multiply_panel(kernels, &(fr_panel){matrix, matrix->data, index, NULL}, &input, packed,
                          space.sums[0]);
        fr_store_panel(kernels, space.sums[0], rows, matrix->outputs - first, out + first,
                       j->out->width, false);
    }
}

void fr_cpu_project_heads(fr_backend *backend, const fr_rows *in, const fr_matrix *const *matrices,
                          size_t heads, fr_rows *out, size_t out_stride)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    fr_pool_run(cpu->pool, run_block, &(heads_job){cpu, in, matrices, heads, out, out_stride},
                heads * FR_DIV_UP(in->count, BLOCK_ROWS));
}
