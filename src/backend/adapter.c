/* Packs an adapter's factors like any matrix, on the side of the matrix that they change. */
#include "backend/cpu/adapter.h"
#include "backend/cuda/device.h"

size_t fr_matrix_inputs(const fr_matrix *matrix)
{
    return matrix->inputs;
}

size_t fr_matrix_outputs(const fr_matrix *matrix)
{
    return matrix->outputs;
}

fr_adapter *fr_adapter_create(const fr_weights *weights)
{
    fr_adapter *adapter = fr_alloc_zeroed(1, sizeof *adapter);
    if (adapter) adapter->kernels = weights->kernels;
    return adapter;
}

static void free_factors(const fr_packed_change *change)
{
    if (change->down.device) fr_device_free(change->down.device, change->down.data);
    if (change->up.device) fr_device_free(change->up.device, change->up.data);
}

void fr_adapter_free(fr_adapter *adapter)
{
    if (!adapter) return;
    for (size_t i = 0; i < adapter->count; i++) free_factors(&adapter->changes[i]);
    fr_arena_free(&adapter->arena);
    fr_free(adapter->changes);
    fr_free(adapter);
}

size_t fr_adapter_bytes(const fr_adapter *adapter)
{
    return adapter->arena.total;
}

static bool pack_into(const fr_kernels *kernels, const float *values, const fr_matrix *matrix,
                      uint8_t *data)
{
    const size_t panel = fr_panel_of(kernels, matrix);
    uint8_t *rows = fr_alloc(panel, fr_row_bytes(matrix));
    if (!rows) return false;
    for (size_t first = 0; first < matrix->outputs; first += panel) {
        memset(rows, 0, panel * fr_row_bytes(matrix));
        matrix->type->encode(values + first * matrix->inputs,
                             FR_MIN(panel, matrix->outputs - first) * matrix->inputs, rows);
        fr_pack_panel(kernels, matrix, rows,
                      data + first / panel * fr_panel_bytes(kernels, matrix));
    }
    fr_free(rows);
    return true;
}

static bool pack_for_device(const float *values, fr_matrix *matrix)
{
    const size_t size = fr_packed_size(NULL, matrix);
    uint8_t *outbound = fr_alloc(1, size);
    void *data = NULL;
    const bool packed = outbound && pack_into(NULL, values, matrix, outbound) &&
                        fr_device_alloc(matrix->device, size, &data, NULL) == FR_OK &&
                        fr_device_upload(matrix->device, data, outbound, size, NULL) == FR_OK;
    matrix->data = data;
    fr_free(outbound);
    return packed;
}

/* `matrix` has its shape and its side. */
static bool pack(fr_adapter *adapter, fr_factor factor, fr_matrix *matrix)
{
    const bool kept = factor.type->block_size == 1 && fr_type_has_kernel(factor.type);
    matrix->type = kept ? factor.type : fr_type_by_number(FR_TYPE_F32);
    if (matrix->layout) return pack_for_device(factor.values, matrix);
    const size_t size = fr_packed_size(adapter->kernels, matrix);
    uint8_t *data = fr_arena_alloc(&adapter->arena, 1, size + FR_CACHE_LINE);
    if (!data) return false;
    matrix->data = data += -(uintptr_t)data % FR_CACHE_LINE;
    return pack_into(adapter->kernels, factor.values, matrix, data);
}

static fr_matrix beside(const fr_matrix *matrix, size_t inputs, size_t outputs)
{
    return (fr_matrix){
        .inputs = inputs, .outputs = outputs, .layout = matrix->layout, .device = matrix->device};
}

bool fr_adapter_add(fr_adapter *adapter, const fr_matrix *matrix, const fr_low_rank *change)
{
    fr_packed_change made = {matrix, beside(matrix, matrix->inputs, change->rank),
                             beside(matrix, change->rank, matrix->outputs), change->scale};
    if (!FR_RESERVE(adapter->changes, adapter->capacity, adapter->count + 1) ||
        !pack(adapter, change->down, &made.down) || !pack(adapter, change->up, &made.up)) {
        free_factors(&made);
        return false;
    }
    const size_t at = fr_place_of_change(adapter, matrix);
    memmove(adapter->changes + at + 1, adapter->changes + at,
            (adapter->count++ - at) * sizeof made);
    adapter->changes[at] = made;
    return true;
}
