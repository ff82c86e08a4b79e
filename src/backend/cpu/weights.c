/* Loading reads each panel's rows into a small buffer and packs them into place, so the file's
 * pages never count against the process and no matrix exists twice. */
#include <stdatomic.h>

#include "backend/cpu/matrix.h"
#include "base/system.h"

enum { BYTES_PER_TASK = 2 << 20 }; /* a huge page, so that threads seldom fault on the same one */

fr_status fr_weights_create(const char *tier, fr_weights **weights, fr_error *error)
{
    *weights = NULL;
    const fr_kernels *kernels = NULL;
    FR_TRY(fr_kernels_find(tier, &kernels, error));
    *weights = fr_alloc_zeroed(1, sizeof **weights);
    if (!*weights) return fr_fail_memory(error);
    (*weights)->kernels = kernels;
    return FR_OK;
}

void fr_weights_free(fr_weights *weights)
{
    if (!weights) return;
    fr_pages_release(weights->memory, weights->memory_size);
    fr_arena_free(&weights->arena);
    fr_free(weights);
}

const char *fr_weights_tier(const fr_weights *weights)
{
    return weights->kernels->name;
}

const fr_matrix *fr_weights_add_matrix(fr_weights *weights, const fr_tensor *tensor,
                                       const fr_type_info *type)
{
    fr_matrix **last = &weights->matrices;
    while (*last) last = &(*last)->next;
    *last = fr_arena_alloc(&weights->arena, 1, sizeof **last);
    if (!*last) return NULL;
    **last = (fr_matrix){
        .source = tensor, .type = type, .inputs = tensor->shape[0], .outputs = tensor->shape[1]};
    weights->widest_input = FR_MAX(weights->widest_input, tensor->shape[0]);
    return *last;
}

const fr_vector *fr_weights_add_vector(fr_weights *weights, const fr_tensor *tensor)
{
    fr_vector *vector = fr_arena_alloc(&weights->arena, 1, sizeof *vector);
    float *data = fr_arena_alloc(&weights->arena, tensor->shape[0], sizeof *data);
    if (!vector || !data) return NULL;
    *vector = (fr_vector){.source = tensor, .data = data, .next = weights->vectors};
    weights->vectors = vector;
    return vector;
}

static size_t packed_size(const fr_weights *weights, const fr_matrix *matrix)
{
    const size_t channels = FR_ROUND_UP(matrix->outputs, weights->kernels->panel);
    return FR_ROUND_UP(channels * fr_row_bytes(matrix), FR_CACHE_LINE);
}

fr_weights_size fr_weights_plan(fr_weights *weights, uint64_t room)
{
    fr_weights_size size = {0};
    for (const fr_vector *v = weights->vectors; v; v = v->next)
        size.bytes += v->source->shape[0] * sizeof(float);
    for (const fr_matrix *m = weights->matrices; m; m = m->next)
        size.bytes += m->outputs * fr_row_bytes(m);

    const bool repack = weights->kernels->panel > 1 && size.bytes <= room;
    weights->memory_size = 0;
    for (fr_matrix *m = weights->matrices; m; m = m->next) {
        m->mapped = m->type == m->source->type && !(repack && fr_type_has_kernel(m->type));
        if (m->mapped) {
            size.mapped += m->source->bytes;
        } else {
            weights->memory_size += packed_size(weights, m);
        }
    }
    size.resident = size.bytes - size.mapped;
    return size;
}

typedef struct loader {
    const fr_kernels *kernels;
    const fr_matrix *matrix;
    uint8_t *packed;
    size_t channels_per_task;
    uint8_t *scratch; /* three buffers a thread: as read, as floats, and as converted */
    size_t buffer_size;
    atomic_int status;
    fr_error error; /* the first */
} loader;

static fr_status load_panel(const loader *job, size_t first, uint8_t *scratch, fr_error *error)
{
    const fr_matrix *m = job->matrix;
    const fr_tensor *source = m->source;
    const size_t channels = FR_MIN(job->kernels->panel, m->outputs - first);
    const size_t source_bytes = fr_type_bytes(source->type, m->inputs);
    const size_t bytes = fr_row_bytes(m);

    uint8_t *rows = scratch;
    FR_TRY(fr_file_read(source->file, source->offset + first * source_bytes, rows,
                        channels * source_bytes, error));
    if (m->type != source->type) {
        float *floats = (float *)(scratch + job->buffer_size);
        rows = scratch + 2 * job->buffer_size;
        for (size_t c = 0; c < channels; c++) {
            FR_TRY(fr_tensor_convert_row(source, scratch + c * source_bytes, m->type, floats,
                                         rows + c * bytes, error));
        }
    }
    memset(rows + channels * bytes, 0, (job->kernels->panel - channels) * bytes);
    job->kernels->pack(m->type, rows, m->inputs, job->packed + first * bytes);
    return FR_OK;
}

static void load_task(void *context, size_t task, size_t thread)
{
    loader *job = context;
    const size_t end = FR_MIN((task + 1) * job->channels_per_task, job->matrix->outputs);
    for (size_t first = task * job->channels_per_task; first < end && job->status == FR_OK;
         first += job->kernels->panel) {
        fr_error error;
        const fr_status status =
            load_panel(job, first, job->scratch + thread * 3 * job->buffer_size, &error);
        int expected = FR_OK;
        if (status != FR_OK && atomic_compare_exchange_strong(&job->status, &expected, status)) {
            job->error = error;
        }
    }
}

static fr_status pack_matrix(loader *job, fr_pool *pool, fr_matrix *matrix, fr_error *error)
{
    const size_t panel = job->kernels->panel;
    const size_t share =
        FR_MIN(BYTES_PER_TASK / fr_row_bytes(matrix), matrix->outputs / (2 * fr_pool_size(pool)));
    job->matrix = matrix;
    job->channels_per_task = FR_MAX(panel, share / panel * panel);
    fr_pool_run(pool, load_task, job, FR_DIV_UP(matrix->outputs, job->channels_per_task));
    matrix->data = job->packed;
    if (job->status != FR_OK && error) *error = job->error;
    return job->status;
}

static fr_status load_matrices(fr_weights *weights, loader *job, fr_pool *pool,
                               fr_progress_fn progress, void *user, fr_error *error)
{
    for (fr_matrix *m = weights->matrices; m; m = m->next) {
        if (m->mapped) {
            FR_TRY(fr_file_map(m->source->file, error));
            m->data = m->source->file->mapping + m->source->offset;
            continue;
        }
        FR_TRY(pack_matrix(job, pool, m, error));
        job->packed += packed_size(weights, m);
        if (progress &&
            !progress(user, "loading weights", (uint64_t)(job->packed - weights->memory),
                      weights->memory_size)) {
            return fr_fail(error, FR_ERR_CANCELLED, "loading was cancelled");
        }
    }
    return FR_OK;
}

static fr_status load_vector(const fr_vector *vector, fr_error *error)
{
    const fr_tensor *source = vector->source;
    uint8_t *bytes = fr_alloc(source->bytes, 1);
    if (!bytes) return fr_fail_memory(error);
    const fr_status status =
        fr_file_read(source->file, source->offset, bytes, source->bytes, error);
    if (status == FR_OK) fr_type_decode(source->type, bytes, source->shape[0], vector->data);
    fr_free(bytes);
    return status;
}

fr_status fr_weights_load(fr_weights *weights, fr_pool *pool, fr_progress_fn progress, void *user,
                          fr_error *error)
{
    for (const fr_vector *v = weights->vectors; v; v = v->next) FR_TRY(load_vector(v, error));

    weights->memory = fr_pages_reserve(weights->memory_size, true);
    if (!weights->memory) return fr_fail_memory(error);
    loader job = {
        .kernels = weights->kernels,
        .packed = weights->memory,
        .buffer_size = weights->kernels->panel * weights->widest_input * sizeof(float),
    };
    const size_t scratch_size = fr_pool_size(pool) * 3 * job.buffer_size;
    job.scratch = fr_pages_reserve(scratch_size, false);
    if (!job.scratch) return fr_fail_memory(error);
    const fr_status status = load_matrices(weights, &job, pool, progress, user, error);
    fr_pages_release(job.scratch, scratch_size);
    return status;
}
