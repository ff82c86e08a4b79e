/* Declares weights, and plans where they will lie. */
#include "backend/cuda/cuda.h"
#include "base/system.h"

fr_status fr_weights_create(const char *tier, fr_weights **weights, fr_error *error)
{
    *weights = NULL;
    const fr_kernels *kernels = NULL;
    FR_TRY(fr_kernels_find(tier, &kernels, error));
    *weights = fr_alloc_zeroed(1, sizeof **weights);
    if (!*weights) return fr_fail_memory(error);
    (*weights)->kernels = kernels;
    (*weights)->matrices_end = &(*weights)->matrices;
    return FR_OK;
}

void fr_weights_free(fr_weights *weights)
{
    if (!weights) return;
    fr_pages_release(weights->memory, weights->memory_size);
    for (const fr_experts *e = weights->experts; e && weights->device; e = e->next) {
        if (e->residence == FR_STREAMED && e->data)
            fr_device_enter(weights->device)->MemFreeHost((void *)e->data);
    }
    fr_device_free(weights->device, weights->device_memory);
    if (!weights->borrows_device) fr_device_close(weights->device);
    fr_arena_free(&weights->arena);
    fr_free(weights);
}

const char *fr_weights_tier(const fr_weights *weights)
{
    return weights->kernels->name;
}

fr_status fr_weights_create_beside(const fr_weights *other, fr_weights **weights, fr_error *error)
{
    FR_TRY(fr_weights_create(fr_weights_tier(other), weights, error));
    (*weights)->device = other->device;
    (*weights)->borrows_device = true;
    fr_weights_place(*weights, true);
    return FR_OK;
}

fr_status fr_weights_use_cuda(fr_weights *weights, fr_error *error)
{
    FR_TRY(fr_device_open(&weights->device, error));
    weights->for_device = true;
    return FR_OK;
}

const char *fr_weights_device(const fr_weights *weights)
{
    return weights->device ? weights->device->name : NULL;
}

uint64_t fr_weights_device_room(const fr_weights *weights)
{
    return weights->device ? fr_device_free_bytes(weights->device) : 0;
}

uint64_t fr_weights_device_bytes(const fr_weights *weights)
{
    return weights->declared_for_device;
}

void fr_weights_place(fr_weights *weights, bool on_device)
{
    weights->for_device = on_device && weights->device;
}

static fr_matrix declare(fr_weights *weights, fr_view view, const fr_type_info *type, bool table)
{
    weights->widest_loaded = FR_MAX(weights->widest_loaded, view.inputs);
    if (!table) weights->widest_input = FR_MAX(weights->widest_input, view.inputs);
    return (fr_matrix){view, type, view.inputs, view.outputs, .table = table};
}

static void assign_side(const fr_weights *weights, fr_matrix *matrix)
{
    if (!weights->for_device || matrix->table) return;
    matrix->layout = &fr_cuda_layout;
    matrix->device = weights->device;
}

static const fr_matrix *append(fr_weights *weights, fr_matrix matrix)
{
    fr_matrix *added = fr_arena_alloc(&weights->arena, 1, sizeof *added);
    if (!added) return NULL;
    *added = matrix;
    assign_side(weights, added);
    *weights->matrices_end = added;
    weights->matrices_end = &added->next;
    if (added->layout) weights->declared_for_device += fr_packed_size(NULL, added);
    return added;
}

const fr_matrix *fr_weights_add_matrix(fr_weights *weights, const fr_tensor *tensor,
                                       const fr_type_info *type)
{
    return append(weights,
                  declare(weights, fr_view_rows(tensor, 0, tensor->shape[1]), type, false));
}

const fr_matrix *fr_weights_add_table(fr_weights *weights, const fr_tensor *tensor,
                                      const fr_type_info *type)
{
    return append(weights, declare(weights, fr_view_rows(tensor, 0, tensor->shape[1]), type, true));
}

const fr_matrix *fr_weights_add_transposed(fr_weights *weights, const fr_tensor *tensor,
                                           const fr_type_info *type)
{
    const fr_view view = {.tensor = tensor,
                          .inputs = tensor->shape[1],
                          .outputs = tensor->shape[0],
                          .step = 1,
                          .transposed = true};
    return append(weights, declare(weights, view, type, false));
}

const fr_vector *fr_weights_add_vector(fr_weights *weights, const fr_tensor *tensor,
                                       fr_adjust_fn adjust)
{
    size_t count = 1;
    for (size_t d = 0; d < tensor->dims; d++) count *= tensor->shape[d];
    fr_vector *vector = fr_arena_alloc(&weights->arena, 1, sizeof *vector);
    float *data = fr_arena_alloc(&weights->arena, count, sizeof *data);
    if (!vector || !data) return NULL;
    *vector =
        (fr_vector){tensor, adjust, count, data, weights->for_device, .next = weights->vectors};
    weights->vectors = vector;
    return vector;
}

fr_experts *fr_weights_add_experts(fr_weights *weights, size_t count,
                                   const fr_expert_source sources[FR_EXPERT_PARTS])
{
    fr_experts *added = fr_arena_alloc(&weights->arena, 1, sizeof *added);
    if (!added) return NULL;
    added->count = count;
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
        added->views[p] = fr_arena_alloc(&weights->arena, count, sizeof(fr_view));
        if (!added->views[p]) return NULL;
        memcpy(added->views[p], sources[p].views, count * sizeof(fr_view));
        added->parts[p] = declare(weights, sources[p].views[0], sources[p].type, false);
        assign_side(weights, &added->parts[p]);
        added->biases[p] = sources[p].bias;
        added->offsets[p] = added->packed_size;
        added->packed_size += fr_packed_size(weights->kernels, &added->parts[p]);
    }
    const fr_view *gate = added->views[FR_GATE];
    added->interleaved =
        gate->tensor == added->views[FR_UP]->tensor && (gate->step > 1 || gate->transposed);

    fr_experts **last = &weights->experts;
    while (*last) last = &(*last)->next;
    *last = added;
    return added;
}

const fr_mixture *fr_weights_add_mixture(fr_weights *weights, const fr_mixture *mixture)
{
    size_t index = 0;
    fr_mixture **last = &weights->mixtures;
    for (; *last; index++) last = &(*last)->next;
    *last = fr_arena_alloc(&weights->arena, 1, sizeof **last);
    if (!*last) return NULL;
    **last = *mixture;
    (*last)->experts->routed = true;
    (*last)->index = index;
    (*last)->next = NULL;
    return *last;
}

const fr_mixture *fr_weights_mixtures(const fr_weights *weights)
{
    return weights->mixtures;
}

static uint64_t bytes_of(const fr_matrix *matrix)
{
    return matrix->outputs * fr_row_bytes(matrix);
}

static uint64_t bytes_of_experts(const fr_experts *experts)
{
    uint64_t bytes = 0;
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) bytes += bytes_of(&experts->parts[p]);
    return bytes * experts->count;
}

void fr_weights_set_streaming(fr_weights *weights, const fr_streaming *streaming)
{
    weights->streaming = *streaming;
}

const fr_streaming *fr_weights_streaming(const fr_weights *weights)
{
    return &weights->streaming;
}

static fr_residence residence_of(const fr_weights *weights, const fr_experts *experts, bool fits)
{
    if (experts->routed && weights->streaming.cache_bytes) return FR_STREAMED;
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
        if (!fr_can_map(&experts->parts[p])) return FR_RESIDENT;
    }
    return !fits || (experts->routed && weights->streaming.map) ? FR_MAPPED : FR_RESIDENT;
}

static void place_matrix(fr_weights *weights, fr_matrix *m, bool fits, fr_weights_size *size)
{
    if (m->layout) return;
    const bool repack =
        fits && weights->kernels->panel > 1 && !m->table && fr_type_has_kernel(m->type);
    m->mapped = fr_can_map(m) && !repack;
    *(m->mapped ? &size->mapped : &size->resident) += bytes_of(m);
    if (!m->mapped) weights->memory_size += fr_packed_size(weights->kernels, m);
}

static void place_experts(fr_weights *weights, fr_experts *e, bool fits, fr_weights_size *size)
{
    if (e->parts->layout) {
        if (e->residence == FR_STREAMED) size->resident += e->count * e->packed_size;
        return;
    }
    e->residence = residence_of(weights, e, fits);
    for (fr_matrix *m = e->parts; m < e->parts + FR_EXPERT_PARTS; m++)
        m->mapped = e->residence == FR_MAPPED || !fr_type_has_kernel(m->type);
    if (e->residence == FR_MAPPED) size->mapped += bytes_of_experts(e);
    if (e->residence != FR_RESIDENT) return;
    size->resident += bytes_of_experts(e);
    weights->memory_size += e->count * e->packed_size;
}

/* Returns the bytes, as the file counts them, that the host is spared. */
static uint64_t plan_device(fr_weights *weights)
{
    uint64_t moved = 0;
    weights->device_size = 0;
    for (const fr_vector *v = weights->vectors; v && weights->device; v = v->next)
        weights->device_size += FR_ROUND_UP(v->count * sizeof(float), FR_CACHE_LINE);
    for (const fr_matrix *m = weights->matrices; m; m = m->next) {
        if (!m->layout) continue;
        weights->device_size += fr_packed_size(NULL, m);
        moved += bytes_of(m);
    }
    const uint64_t cache_bytes = weights->streaming.cache_bytes;
    for (fr_experts *e = weights->experts; e; e = e->next) {
        if (!e->parts->layout) continue;
        e->residence = e->routed && cache_bytes ? FR_STREAMED : FR_RESIDENT;
        if (e->residence == FR_STREAMED) continue;
        weights->device_size += e->count * e->packed_size;
        moved += bytes_of_experts(e);
    }
    return moved;
}

fr_weights_size fr_weights_plan(fr_weights *weights, uint64_t room)
{
    const fr_streaming *streaming = &weights->streaming;
    fr_weights_size size = {0};
    for (const fr_vector *v = weights->vectors; v; v = v->next)
        size.bytes += v->count * sizeof(float);
    const uint64_t host_cache = weights->device ? 0 : streaming->cache_bytes;
    size.resident = size.bytes + host_cache;
    for (const fr_matrix *m = weights->matrices; m; m = m->next) size.bytes += bytes_of(m);
    for (const fr_experts *e = weights->experts; e; e = e->next) {
        size.bytes += bytes_of_experts(e);
        if (e->routed) size.experts += bytes_of_experts(e);
    }

    const uint64_t elsewhere =
        plan_device(weights) + (streaming->map || host_cache ? size.experts : 0);
    size.device = weights->device_size + streaming->cache_bytes - host_cache;
    const bool fits = size.bytes - elsewhere + host_cache <= room;
    weights->memory_size = 0;
    for (fr_matrix *m = weights->matrices; m; m = m->next) place_matrix(weights, m, fits, &size);
    for (fr_experts *e = weights->experts; e; e = e->next) place_experts(weights, e, fits, &size);
    return size;
}
