/* A small matrix for each head. A task is one head and a block of rows, whose slices it gathers. */
#include "backend/cpu/panel.h"

enum { BLOCK_ROWS = FR_MAX_PANEL };

typedef struct job {
    const fr_backend *backend;
    const fr_rows *in;
    const fr_matrix *const *matrices;
    size_t heads;
    fr_rows *out;
} job;

static fr_input gather(const job *j, size_t head, size_t first_row, size_t rows, uint8_t *room)
{
    const fr_kernels *kernels = j->backend->kernels;
    const fr_matrix *matrix = j->matrices[head];
    const fr_input input = {rows, fr_tile_rows(rows, kernels->tile_rows), (const float *)room,
                            (const fr_input_group *)room};
    for (size_t row = 0; row < rows; row++) {
        const float *slice = fr_row(j->in, first_row + row) + head * (j->in->width / j->heads);
        if (matrix->type->unpack) {
            fr_quantize_row(kernels, matrix->type, slice, matrix->inputs, &input.tiling, row,
                            (fr_input_group *)room);
        } else {
            memcpy((float *)room + row * matrix->inputs, slice, matrix->inputs * sizeof *slice);
        }
    }
    return input;
}

static void run_block(void *context, size_t task, size_t thread)
{
    const job *j = context;
    const fr_kernels *kernels = j->backend->kernels;
    const size_t blocks = FR_DIV_UP(j->in->count, BLOCK_ROWS);
    const size_t head = task / blocks;
    const size_t first_row = task % blocks * BLOCK_ROWS;
    const size_t rows = FR_MIN(BLOCK_ROWS, j->in->count - first_row);
    const fr_matrix *matrix = j->matrices[head];
    const fr_workspace space = fr_workspace_of(j->backend, thread, rows);
    const fr_input input = gather(j, head, first_row, rows, space.packed);
    uint8_t *packed = space.packed + BLOCK_ROWS * matrix->inputs * sizeof(float);
    float *out = fr_row(j->out, first_row) + head * (j->out->width / j->heads);
    for (size_t index = 0; index < fr_panel_count(kernels, matrix); index++) {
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
    out->count = in->count;
    out->width = heads * out_stride;
    fr_pool_run(backend->pool, run_block, &(job){backend, in, matrices, heads, out},
                heads * FR_DIV_UP(in->count, BLOCK_ROWS));
}
