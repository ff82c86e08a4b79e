/* Sends the recurrent layers to the CPU or to the device. They are never split between the two. */
#include "backend/cpu/recurrent.h"
#include "backend/cuda/operations.h"

struct fr_recurrent {
    fr_delta_rows rows;
    fr_cpu_recurrent *cpu;
    fr_cuda_recurrent *cuda;
};

static fr_status set_up(fr_recurrent *r, fr_backend *backend, const fr_recurrent_shape *shape,
                        size_t slots, fr_error *error)
{
    const size_t rows = backend->options.max_rows;
    r->rows = (fr_delta_rows){fr_rows_create(backend, rows, fr_recurrent_channels(shape)),
                              fr_rows_create(backend, rows, shape->value_heads * shape->value_size),
                              fr_rows_create(backend, rows, shape->value_heads),
                              fr_rows_create(backend, rows, shape->value_heads)};
    FR_TRY(fr_backend_status(backend, error));
    if (!r->rows.inputs || !r->rows.gates || !r->rows.alphas || !r->rows.betas)
        return fr_fail_memory(error);
    if (backend->cuda)
        return fr_cuda_recurrent_create(backend->cuda, shape, slots, &r->rows, &r->cuda, error);
    return fr_cpu_recurrent_create(backend, shape, slots, &r->rows, &r->cpu, error);
}

fr_status fr_recurrent_create(fr_backend *backend, const fr_recurrent_shape *shape, size_t slots,
                              fr_recurrent **recurrent, fr_error *error)
{
    *recurrent = fr_alloc_zeroed(1, sizeof **recurrent);
    if (!*recurrent) return fr_fail_memory(error);
    const fr_status status = set_up(*recurrent, backend, shape, slots, error);
    if (status != FR_OK) {
        fr_recurrent_free(*recurrent);
        *recurrent = NULL;
    }
    return status;
}

void fr_recurrent_free(fr_recurrent *recurrent)
{
    if (!recurrent) return;
    fr_free(recurrent->cpu);
    fr_free(recurrent->cuda);
    fr_free(recurrent);
}

const fr_delta_rows *fr_recurrent_rows(const fr_recurrent *recurrent)
{
    return &recurrent->rows;
}

void fr_recur(fr_recurrent *recurrent, const fr_batch *batch, const fr_delta_rule *rule)
{
    if (recurrent->cuda) {
        fr_cuda_recur(recurrent->cuda, batch, rule);
    } else {
        fr_cpu_recur(recurrent->cpu, batch, rule);
    }
}

void fr_recurrent_keep_path(fr_recurrent *recurrent, const fr_part *part, const uint32_t *path,
                            size_t length)
{
    if (recurrent->cuda) {
        fr_cuda_keep_state(recurrent->cuda, part, path, length);
    } else {
        fr_cpu_keep_state(recurrent->cpu, part, path, length);
    }
}

void fr_recurrent_copy(fr_recurrent *recurrent, uint32_t from, uint32_t to)
{
    if (recurrent->cuda) {
        fr_cuda_copy_state(recurrent->cuda, from, to);
    } else {
        fr_cpu_copy_state(recurrent->cpu, from, to);
    }
}
