#include "backend/cpu/panel.h"

/* Several times what arrives within memory's latency, which under load varies widely. */
enum { PREFETCH_DISTANCE = 10 << 10 };

static size_t float_panel_size(size_t inputs)
{
    return FR_MAX_PANEL * inputs * sizeof(float);
}

/* A workspace, and a panel more for the rows that a head gathers. */
size_t fr_project_scratch_size(size_t max_rows, size_t widest_input)
{
    return 3 * max_rows * FR_OUTPUT_TILE * sizeof(float) + 3 * float_panel_size(widest_input);
}

fr_workspace fr_workspace_of(const fr_cpu *cpu, size_t thread, size_t rows)
{
    float *floats = fr_thread_scratch(cpu, thread);
    const size_t size = rows * FR_OUTPUT_TILE;
    return (fr_workspace){
        {floats, floats + size}, floats + 2 * size, (uint8_t *)(floats + 3 * size)};
}

/* Packs rows of the file for one use, so that mapped weights run through the same kernels. */
static void pack_mapped(const fr_kernels *kernels, const fr_panel *panel, uint8_t *scratch,
                        fr_product *product)
{
    const fr_matrix *matrix = panel->matrix;
    const size_t channels = FR_MIN(kernels->panel, matrix->outputs - panel->index * kernels->panel);
    const uint8_t *rows = product->panel;
    const size_t row_bytes = fr_row_bytes(matrix);
    if (!panel->upcoming) product->upcoming = rows + kernels->panel * row_bytes;
    if (channels < kernels->panel) {
        rows = memmove(scratch, rows, channels * row_bytes);
        memset(scratch + channels * row_bytes, 0, (kernels->panel - channels) * row_bytes);
    }
    uint8_t *packed = scratch + float_panel_size(matrix->inputs);
    kernels->pack(product->type, rows, matrix->inputs, packed);
    product->panel = packed;
}

void fr_multiply_panel(const fr_kernels *kernels, const fr_panel *panel, const fr_input *input,
                       uint8_t *packed, float *sums)
{
    const fr_matrix *matrix = panel->matrix;
    fr_product product = {
        .type = matrix->type,
        .panel = panel->data + panel->index * kernels->panel * fr_row_bytes(matrix),
        .inputs = matrix->inputs,
        .rows = input->rows,
        .floats = input->floats,
        .groups = input->groups,
        .upcoming = panel->upcoming,
        .sums = sums,
    };
    /* The first of several tiles reads a whole K slice before the others have prefetched theirs. */
    const size_t lead = input->rows > kernels->tile_rows
                            ? fr_type_bytes(matrix->type, FR_K_SLICE) * kernels->panel
                            : 0;
    if (!product.upcoming) product.upcoming = product.panel + lead + PREFETCH_DISTANCE;
    if (matrix->mapped) pack_mapped(kernels, panel, packed, &product);
    kernels->multiply(&product);
}

void fr_store_panel(const fr_kernels *kernels, const float *sums, size_t rows, size_t channels,
                    float *out, size_t stride, bool add)
{
    if (channels >= kernels->panel) {
        kernels->store_sums(sums, rows, out, stride, add);
        return;
    }
    for (size_t row = 0; row < rows; row++, sums += kernels->panel, out += stride) {
        for (size_t c = 0; c < channels; c++) out[c] = add ? out[c] + sums[c] : sums[c];
    }
}
