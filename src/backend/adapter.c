/* Packs an adapter's factors like any matrix, on the side of the matrix that they change, and lists
 * the terms that a pass's adapters add to a product. */
#include "backend/device.h"

enum { TERM_ROWS = 48 }; /* longer runs are cut, to give the threads a prompt's first factors */

struct fr_adapter {
    fr_packed_change *changes; /* sorted by the address of their matrix */
    size_t count;
    size_t capacity;
    fr_arena arena; /* the factors on the host */
};

fr_adapter *fr_adapter_create(void)
{
    return fr_alloc_zeroed(1, sizeof(fr_adapter));
}

static void free_factor(const fr_matrix *factor)
{
    if (factor->side == FR_HOST || !factor->data) return;
    factor->device->ops->release(factor->device, FR_DENSE, (void *)factor->data,
                                 fr_packed_size(factor));
}

static void free_factors(const fr_packed_change *change)
{
    free_factor(&change->down);
    free_factor(&change->up);
}

void fr_adapter_free(fr_adapter *adapter)
{
    if (!adapter) return;
    for (size_t i = 0; i < adapter->count; i++) free_factors(&adapter->changes[i]);
    fr_arena_free(&adapter->arena);
    fr_free(adapter->changes);
    fr_free(adapter);
}

size_t fr_adapter_bytes(const fr_adapter *adapter, fr_side side)
{
    if (side == FR_HOST) return adapter->arena.total;
    size_t bytes = 0;
    for (size_t i = 0; i < adapter->count; i++) {
        const fr_packed_change *c = &adapter->changes[i];
        if (c->down.side == FR_GPU) bytes += fr_packed_size(&c->down) + fr_packed_size(&c->up);
    }
    return bytes;
}

static bool pack_into(const float *values, const fr_matrix *matrix, uint8_t *data)
{
    const size_t panel = matrix->device->panel;
    uint8_t *rows = fr_alloc(panel, fr_row_bytes(matrix));
    if (!rows) return false;
    for (size_t first = 0; first < matrix->outputs; first += panel) {
        memset(rows, 0, panel * fr_row_bytes(matrix));
        matrix->type->encode(values + first * matrix->inputs,
                             FR_MIN(panel, matrix->outputs - first) * matrix->inputs, rows);
        fr_pack_panel(matrix, rows, first, data);
    }
    fr_free(rows);
    return true;
}

static bool pack_for_gpu(const float *values, fr_matrix *matrix)
{
    const fr_device *gpu = matrix->device;
    const size_t size = fr_packed_size(matrix);
    uint8_t *outbound = fr_alloc(1, size);
    void *data = NULL;
    const bool packed = outbound && pack_into(values, matrix, outbound) &&
                        gpu->ops->allocate(gpu, FR_DENSE, size, &data, NULL) == FR_OK &&
                        gpu->ops->upload(gpu, data, outbound, size, NULL) == FR_OK;
    matrix->data = data;
    fr_free(outbound);
    return packed;
}

/* `matrix` has its shape and its side. */
static bool pack(fr_adapter *adapter, fr_factor factor, fr_matrix *matrix)
{
    const bool kept = factor.type->block_size == 1 && factor.type->encode;
    matrix->type = kept ? factor.type : fr_type_by_number(FR_TYPE_F32);
    if (matrix->side == FR_GPU) return pack_for_gpu(factor.values, matrix);
    const size_t size = fr_packed_size(matrix);
    uint8_t *data = fr_arena_alloc(&adapter->arena, 1, size + FR_CACHE_LINE);
    if (!data) return false;
    matrix->data = data += -(uintptr_t)data % FR_CACHE_LINE;
    return pack_into(factor.values, matrix, data);
}

static fr_matrix beside(const fr_matrix *matrix, size_t inputs, size_t outputs)
{
    return (fr_matrix){
        .inputs = inputs, .outputs = outputs, .side = matrix->side, .device = matrix->device};
}

/* Where the matrix's change is, or would go. */
static size_t place_of_change(const fr_adapter *adapter, const fr_matrix *matrix)
{
    size_t low = 0;
    for (size_t high = adapter->count; low < high;) {
        const size_t middle = (low + high) / 2;
        if ((uintptr_t)adapter->changes[middle].matrix < (uintptr_t)matrix) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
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
    const size_t at = place_of_change(adapter, matrix);
    memmove(adapter->changes + at + 1, adapter->changes + at,
            (adapter->count++ - at) * sizeof made);
    adapter->changes[at] = made;
    return true;
}

static uint64_t key_of(const fr_segment *segment)
{
    return segment->adapters ? segment->adapters->key : 0;
}

/* Among `rows` rows that are the batch's own or only its outputs. */
static size_t first_row_of(const fr_batch *batch, size_t segment, size_t rows)
{
    if (segment == batch->segment_count) return rows;
    return rows == batch->rows ? batch->segments[segment].first_row
                               : batch->segments[segment].first_output;
}

static fr_lora_term *add_term(const fr_backend *backend, fr_lora_term *term, fr_lora_term made)
{
    if (term > backend->terms)
        made.reduced = term[-1].reduced + term[-1].rows * term[-1].change->down.outputs;
    *term = made;
    return term + 1;
}

static fr_lora_term *list_run(const fr_backend *backend, const fr_adapter_set *set,
                              const fr_matrix *matrix, size_t first, size_t end, fr_lora_term *next)
{
    for (size_t i = 0; set && i < set->count; i++) {
        const fr_adapter *adapter = set->adapters[i];
        const size_t at = place_of_change(adapter, matrix);
        if (at == adapter->count || adapter->changes[at].matrix != matrix) continue;
        const fr_packed_change *change = &adapter->changes[at];
        for (size_t row = first; row < end; row += TERM_ROWS) {
            next = add_term(backend, next,
                            (fr_lora_term){change, set->scales[i] * change->scale, row,
                                           .rows = FR_MIN(TERM_ROWS, end - row)});
        }
    }
    return next;
}

fr_lora_terms fr_list_terms(const fr_backend *backend, const fr_matrix *matrix, size_t rows,
                            fr_lora_terms earlier)
{
    const fr_batch *batch = backend->adapted;
    if (!batch) return (fr_lora_terms){0};
    assert(rows == batch->rows || rows == batch->output_count);
    fr_lora_term *first = earlier.end ? earlier.end : backend->terms;
    fr_lora_term *next = first;
    /* Neighbours with the same adapters share one reading of them. */
    for (size_t segment = 0, end = 0; segment < batch->segment_count; segment = end) {
        while (end < batch->segment_count &&
               key_of(&batch->segments[end]) == key_of(&batch->segments[segment]))
            end++;
        next = list_run(backend, batch->segments[segment].adapters, matrix,
                        first_row_of(batch, segment, rows), first_row_of(batch, end, rows), next);
    }
    return (fr_lora_terms){first, next};
}
