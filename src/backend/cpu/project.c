/* Matrix products: rounds the input once, then shares out panels among the threads. */
#include <stdatomic.h>

#include "backend/cpu/cpu.h"

enum { PREFETCH_DISTANCE = 3072, PREFETCHED_ROWS = 16 };

/* A matrix, and the input in the form that its type multiplies. */
typedef struct operand {
    const fr_matrix *matrix;
    fr_input_group *groups; /* NULL for floats */
    bool shares_groups;     /* with an earlier operand */
    size_t panels;
} operand;

typedef struct job {
    const fr_backend *backend;
    const fr_rows *in;
    fr_tiling tiling;
    operand operands[FR_MAX_PROJECTIONS];
    size_t operand_count;
    const fr_projection *projections;
    void (*run_panel)(const struct job *job, size_t index, uint8_t *scratch);
    size_t panels;
    _Alignas(2 * FR_CACHE_LINE) atomic_size_t next_panel;
} job;

static size_t sums_size(size_t rows)
{
    return rows * FR_MAX_PANEL * sizeof(float);
}

static size_t float_panel_size(size_t inputs)
{
    return FR_MAX_PANEL * inputs * sizeof(float);
}

/* Two panels' sums, then a mapped panel's rows and its packed form. */
size_t fr_project_scratch_size(size_t max_rows, size_t widest_input)
{
    return 2 * sums_size(max_rows) + 2 * float_panel_size(widest_input);
}

static void quantize_row(void *context, size_t row)
{
    const job *j = context;
    for (const operand *o = j->operands; o < j->operands + j->operand_count; o++) {
        if (!o->groups || o->shares_groups) continue;
        fr_quantize_row(j->backend->kernels, o->matrix->type, fr_row(j->in, row), j->in->width,
                        &j->tiling, row, o->groups);
    }
}

/* Returns its number of panels. */
static size_t add_operand(job *j, const fr_matrix *matrix)
{
    const fr_backend *backend = j->backend;
    const size_t index = j->operand_count++;
    operand *added = &j->operands[index];
    *added =
        (operand){.matrix = matrix, .panels = FR_DIV_UP(matrix->outputs, backend->kernels->panel)};
    if (matrix->type->unpack) {
        added->groups =
            (fr_input_group *)backend->quantized.bytes + index * backend->groups_per_input;
        for (const operand *o = j->operands; o < added; o++) {
            if (o->groups && !o->shares_groups &&
                backend->kernels->same_input(o->matrix->type, matrix->type)) {
                added->groups = o->groups;
                added->shares_groups = true;
            }
        }
    }
    return added->panels;
}

/* Packs rows of the file for one use, so that mapped weights run through the same kernels. */
static void pack_mapped(const fr_kernels *kernels, const fr_matrix *matrix, size_t channels,
                        uint8_t *scratch, fr_product *product)
{
    const uint8_t *rows = product->panel;
    size_t row_bytes = fr_row_bytes(matrix);
    product->upcoming = rows + kernels->panel * row_bytes;
    if (!fr_type_has_kernel(matrix->type)) {
        fr_type_decode(matrix->type, rows, channels * matrix->inputs, (float *)scratch);
        product->type = fr_type_by_number(FR_TYPE_F32);
        product->upcoming = rows = scratch;
        row_bytes = matrix->inputs * sizeof(float);
    }
    if (channels < kernels->panel) {
        rows = memmove(scratch, rows, channels * row_bytes);
        memset(scratch + channels * row_bytes, 0, (kernels->panel - channels) * row_bytes);
    }
    uint8_t *packed = scratch + float_panel_size(matrix->inputs);
    kernels->pack(product->type, rows, matrix->inputs, packed);
    product->panel = packed;
}

static size_t channels_in(const job *j, const operand *o, size_t index)
{
    const size_t panel = j->backend->kernels->panel;
    return FR_MIN(panel, o->matrix->outputs - index * panel);
}

/* Leaves [rows][panel] sums in the first or the second `slot` of the scratch space. */
static float *multiply_panel(const job *j, const operand *o, size_t index, uint8_t *scratch,
                             size_t slot)
{
    const fr_kernels *kernels = j->backend->kernels;
    const fr_matrix *matrix = o->matrix;
    fr_product product = {
        .type = matrix->type,
        .panel = matrix->data + index * kernels->panel * fr_row_bytes(matrix),
        .inputs = matrix->inputs,
        .rows = j->in->count,
        .tiling = j->tiling,
        .floats = j->in->data,
        .groups = o->groups,
        .sums = (float *)(scratch + slot * sums_size(j->in->count)),
    };
    /* The first of several tiles reads a whole segment before the others have prefetched theirs. */
    const size_t lead =
        j->tiling.tiles > 1 ? fr_type_bytes(matrix->type, FR_SEGMENT) * kernels->panel : 0;
    product.upcoming = product.panel + lead + PREFETCH_DISTANCE;
    if (matrix->mapped) {
        pack_mapped(kernels, matrix, channels_in(j, o, index),
                    scratch + 2 * sums_size(j->in->count), &product);
    }
    kernels->multiply(&product);
    return product.sums;
}

/* Another core may hold these lines, and fetching them takes about as long as a small product. */
static void prefetch_results(const job *j, const fr_projection *to, size_t index)
{
    for (size_t row = 0; row < FR_MIN(j->in->count, PREFETCHED_ROWS); row++) {
        __builtin_prefetch(fr_row(to->out, row) + index * j->backend->kernels->panel, 1);
    }
}

static void store_results(const job *j, const fr_projection *to, size_t index, float *sums)
{
    const fr_kernels *kernels = j->backend->kernels;
    const size_t first = index * kernels->panel;
    const size_t channels = FR_MIN(kernels->panel, to->out->width - first);
    for (size_t row = 0; to->bias && row < j->in->count; row++) {
        for (size_t c = 0; c < channels; c++)
            sums[row * kernels->panel + c] += to->bias->data[first + c];
    }
    if (channels == kernels->panel) {
        kernels->store_sums(sums, j->in->count, to->out->data + first, to->out->width, to->add);
        return;
    }
    for (size_t row = 0; row < j->in->count; row++, sums += kernels->panel) {
        float *out = fr_row(to->out, row) + first;
        for (size_t c = 0; c < channels; c++) out[c] = to->add ? out[c] + sums[c] : sums[c];
    }
}

static void run_plain_panel(const job *j, size_t index, uint8_t *scratch)
{
    size_t which = 0;
    while (index >= j->operands[which].panels) index -= j->operands[which++].panels;
    prefetch_results(j, &j->projections[which], index);
    store_results(j, &j->projections[which], index,
                  multiply_panel(j, &j->operands[which], index, scratch, 0));
}

static void run_gated_panel(const job *j, size_t index, uint8_t *scratch)
{
    const fr_kernels *kernels = j->backend->kernels;
    prefetch_results(j, j->projections, index);
    float *gate = multiply_panel(j, &j->operands[0], index, scratch, 0);
    const float *up = multiply_panel(j, &j->operands[1], index, scratch, 1);
    kernels->gate(gate, up, j->in->count * kernels->panel);
    store_results(j, j->projections, index, gate);
}

/* Threads take long runs at first, which stream well, and short ones at the end, so that they
 * finish together. */
static void run_panels(void *context, size_t task, size_t thread)
{
    (void)task;
    job *j = context;
    uint8_t *scratch = fr_thread_scratch(j->backend, thread);
    for (size_t first = j->next_panel; first < j->panels;) {
        const size_t end = first + FR_DIV_UP(j->panels - first, 2 * j->backend->options.threads);
        if (!atomic_compare_exchange_weak(&j->next_panel, &first, end)) continue;
        while (first < end) j->run_panel(j, first++, scratch);
    }
}

static void run(fr_backend *backend, job *j, size_t panels)
{
    if (j->in->count == 0) return;
    j->panels = panels;
    j->tiling = fr_tile_rows(j->in->count, backend->kernels->tile_rows);
    fr_each_row(backend, quantize_row, j, j->in->count);
    fr_pool_run(backend->pool, run_panels, j, FR_MIN(backend->options.threads, j->panels));
}

void fr_project(fr_backend *backend, const fr_rows *in, const fr_projection *projections,
                size_t count)
{
    job j = {
        .backend = backend, .in = in, .projections = projections, .run_panel = run_plain_panel};
    size_t panels = 0;
    for (size_t i = 0; i < count; i++) {
        panels += add_operand(&j, projections[i].matrix);
        projections[i].out->count = in->count;
    }
    run(backend, &j, panels);
}

void fr_project_gated(fr_backend *backend, const fr_rows *in, const fr_matrix *gate,
                      const fr_matrix *up, fr_rows *out)
{
    const fr_projection result = {.out = out};
    job j = {.backend = backend, .in = in, .projections = &result, .run_panel = run_gated_panel};
    const size_t panels = add_operand(&j, gate);
    add_operand(&j, up);
    out->count = in->count;
    run(backend, &j, panels);
}
