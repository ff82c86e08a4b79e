/* The operations that work on one row at a time. */
#include "backend/cuda/cuda.h"

/* A block for each run of columns of each row. */
static fr_grid grid_over(size_t rows, size_t width)
{
    return (fr_grid){rows, FR_DIV_UP(width, FR_ROW_THREADS), .threads = FR_ROW_THREADS};
}

/* A warp for each slab of each row. */
static fr_grid grid_over_slabs(size_t rows, size_t width)
{
    return grid_over(rows, FR_DIV_UP(width, FR_SLAB) * FR_WARP);
}

void fr_cuda_embed(fr_backend *backend, const fr_batch *batch, const fr_matrix *table, fr_rows *out)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    const fr_embed_args args = {
        fr_cuda_matrix(table),
        fr_cuda_stage(cuda, batch->tokens, batch->rows * sizeof *batch->tokens), out->gpu_data};
    FR_LAUNCH(cuda, embed, grid_over_slabs(out->count, out->width), &args);
}

void fr_cuda_quantize(fr_cuda *cuda, fr_device_input input, size_t rows, size_t inputs)
{
    FR_LAUNCH(cuda, quantize, grid_over_slabs(rows, inputs), (&(fr_quantize_args){input, inputs}));
    if (input.quantized == cuda->quantized) cuda->quantized_version = 0;
}

fr_device_input fr_cuda_input(fr_cuda *cuda, const fr_rows *rows, bool quantized)
{
    const fr_device_input input = {rows->gpu_data, rows->width, cuda->quantized};
    if (quantized && cuda->quantized_version != rows->version) {
        fr_cuda_quantize(cuda, input, rows->count, rows->width);
        cuda->quantized_version = rows->version;
    }
    return input;
}

/* A product nearly always follows, so the result is quantized for it at once. */
void fr_cuda_norm(fr_cuda *cuda, const float *in, const fr_vector *norm_weight, size_t size,
                  float epsilon, fr_rows *out)
{
    const bool quantizes = size == out->width && size % FR_INPUT_GROUP == 0 &&
                           fr_slabs_for(out->count, size) <= cuda->quantized_slabs;
    const fr_norm_args args = {.in = in,
                               .norm_weight = norm_weight->gpu_data,
                               .out = out->gpu_data,
                               .quantized = quantizes ? cuda->quantized : NULL,
                               .stretches = norm_weight->count / size,
                               .size = size,
                               .epsilon = epsilon};
    const fr_grid grid = {out->count * (out->width / size), .threads = FR_NORM_THREADS};
    FR_LAUNCH(cuda, rms_norm, grid, &args);
    if (quantizes) cuda->quantized_version = out->version;
}

void fr_cuda_rms_norm(fr_backend *backend, const fr_rows *in, const fr_vector *norm_weight,
                      float epsilon, fr_rows *out)
{
    fr_cuda_norm(fr_cuda_of(backend), in->gpu_data, norm_weight, norm_weight->count, epsilon, out);
}

/* `in` may be NULL. */
static fr_update_args update_of(fr_rows *rows, const fr_rows *in, float number)
{
    return (fr_update_args){.rows = rows->gpu_data,
                            .in = in ? in->gpu_data : NULL,
                            .width = rows->width,
                            .stride = rows->width,
                            .in_stride = in ? in->width : 0,
                            .number = number};
}

void fr_cuda_add_and_scale(fr_backend *backend, fr_rows *total, const fr_rows *in, float scale)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    const fr_update_args args = update_of(total, in, scale);
    FR_LAUNCH(cuda, add_and_scale, grid_over(total->count, total->width), &args);
}

void fr_cuda_soft_cap(fr_backend *backend, fr_rows *rows, float cap)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    const fr_update_args args = update_of(rows, NULL, cap);
    FR_LAUNCH(cuda, soft_cap, grid_over(rows->count, rows->width), &args);
}

void fr_cuda_square_relu(fr_backend *backend, fr_rows *rows)
{
    const fr_update_args args = update_of(rows, NULL, 0);
    FR_LAUNCH(fr_cuda_of(backend), square_relu, grid_over(rows->count, rows->width), &args);
}

void fr_cuda_activate(fr_backend *backend, fr_activation activation, fr_rows *gate,
                      const fr_rows *up, size_t first)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    fr_update_args args = update_of(gate, up, 0);
    args.in += first;
    args.activation = activation;
    FR_LAUNCH(cuda, activate, grid_over(gate->count, gate->width), &args);
}

void fr_cuda_place_rows(fr_backend *backend, const fr_rows *in, fr_rows *out, size_t column)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    fr_update_args args = update_of(out, in, 0);
    args.rows += column;
    args.width = in->width;
    FR_LAUNCH(cuda, place_rows, grid_over(in->count, in->width), &args);
}

void fr_cuda_keep_outputs(fr_backend *backend, const fr_batch *batch, fr_rows *rows)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    const size_t count = batch->output_count;
    fr_keep_args args = {rows->gpu_data, .count = count, .width = rows->width};
    if (count == 0 || batch->outputs[count - 1] == count - 1) return; /* none moves */
    args.outputs = fr_cuda_stage(cuda, batch->outputs, count * sizeof *batch->outputs);
    FR_LAUNCH(cuda, keep_outputs, grid_over(1, rows->width), &args);
}

void fr_cuda_rope_angles(fr_backend *backend, const fr_batch *batch, const fr_rope *rope,
                         fr_rows *angles)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    fr_angle_args args = {
        .angles = angles->gpu_data, .pairs = rope->pairs, .magnitude = rope->magnitude};
    if (rope->pairs == 0) return;
    /* A wait between these copies would free the room of the earlier ones. */
    if (cuda->staged + FR_MOST_STAGED > FR_STAGING) fr_cuda_wait(backend);
    args.positions = fr_cuda_stage(cuda, batch->rope_positions, batch->rows * sizeof(uint32_t));
    args.frequencies = fr_cuda_stage(cuda, rope->frequencies, rope->pairs * sizeof(float));
    if (rope->axes) {
        args.axes = fr_cuda_stage(cuda, rope->axes, rope->pairs);
        args.cells = fr_cuda_stage(cuda, batch->cells, batch->rows * sizeof *batch->cells);
    }
    FR_LAUNCH(cuda, rope_angles, grid_over(batch->rows, rope->pairs), &args);
}

/* Finds the maximum of every block, then the sums of every run, then each row's list. */
bool fr_cuda_top_logits(fr_backend *backend, const fr_rows *logits)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    const size_t rows = logits->count;
    fr_logit_args args = {.logits = logits->gpu_data,
                          .maxima = cuda->spare,
                          .lists = backend->top,
                          .vocabulary = logits->width,
                          .blocks = FR_DIV_UP(logits->width, FR_LOGIT_BLOCK),
                          .runs = FR_DIV_UP(logits->width, FR_EXP_RUN)};
    if (rows * (args.blocks + args.runs * FR_SUMS_PER_RUN) > cuda->spare_floats) return false;
    args.sums = args.maxima + rows * args.blocks;
    fr_grid grid = {rows, FR_DIV_UP(args.blocks, FR_LOGIT_THREADS / FR_WARP),
                    .threads = FR_LOGIT_THREADS};
    FR_LAUNCH(cuda, block_maxima, grid, &args);
    grid.y = FR_DIV_UP(args.runs, FR_RUNS_TOGETHER);
    FR_LAUNCH(cuda, logit_sums, grid, &args);
    grid.y = 1;
    FR_LAUNCH(cuda, top_logits, grid, &args);
    cuda->counts.bytes_read += rows * sizeof(fr_top_logits);
    return fr_cuda_wait(backend);
}
