/* Declares weights, and plans where they will lie. */
#include "backend/device.h"

static fr_weights *create(void)
{
    fr_weights *weights = fr_alloc_zeroed(1, sizeof *weights);
    if (weights) weights->matrices_end = &weights->matrices;
    return weights;
}

fr_status fr_weights_create(const char *tier, fr_weights **weights, fr_error *error)
{
    *weights = create();
    if (!*weights) return fr_fail_memory(error);
    const fr_status status = fr_host_ops->open(tier, &(*weights)->devices[FR_HOST], error);
    if (status == FR_OK) return FR_OK;
    fr_weights_free(*weights);
    *weights = NULL;
    return status;
}

fr_status fr_weights_create_beside(const fr_weights *other, fr_weights **weights, fr_error *error)
{
    *weights = create();
    if (!*weights) return fr_fail_memory(error);
    for (fr_side side = 0; side < FR_SIDES; side++)
        (*weights)->devices[side] = other->devices[side];
    (*weights)->borrows_devices = true;
    return FR_OK;
}

fr_status fr_weights_use_device(fr_weights *weights, const char *name, fr_error *error)
{
    assert(!weights->matrices && !weights->vectors && !weights->devices[FR_GPU]);
    const fr_device_ops *ops = NULL;
    FR_TRY(fr_device_find(name, &ops, error));
    return ops == fr_host_ops ? FR_OK : ops->open(NULL, &weights->devices[FR_GPU], error);
}

void fr_weights_free(fr_weights *weights)
{
    if (!weights) return;
    for (const fr_experts *e = weights->experts; e; e = e->next) {
        if (e->residence != FR_STREAMED || !e->data) continue;
        const fr_device *owner = weights->devices[e->pinned ? FR_GPU : FR_HOST];
        owner->ops->release(owner, e->pinned ? FR_PINNED : FR_DENSE, (void *)e->data,
                            e->count * e->packed_size);
    }
    for (fr_side side = 0; side < FR_SIDES && weights->devices[side]; side++) {
        fr_device *device = weights->devices[side];
        if (weights->memory[side])
            device->ops->release(device, FR_DENSE, weights->memory[side],
                                 weights->memory_size[side]);
        if (!weights->borrows_devices) device->ops->close(device);
    }
    fr_arena_free(&weights->arena);
    fr_free(weights);
}

const char *fr_weights_tier(const fr_weights *weights)
{
    return weights->devices[FR_HOST]->name;
}

const char *fr_weights_device(const fr_weights *weights)
{
    return weights->devices[FR_GPU] ? weights->devices[FR_GPU]->name : NULL;
}

uint64_t fr_weights_device_room(const fr_weights *weights)
{
    const fr_device *gpu = weights->devices[FR_GPU];
    return gpu ? gpu->ops->free_bytes(gpu) : 0;
}

fr_status fr_uploader_create(const fr_weights *weights, size_t slots, size_t slot_bytes,
                             fr_expert_loader **loader, fr_error *error)
{
    return weights->devices[FR_GPU]->ops->uploader_create(weights, slots, slot_bytes, loader,
                                                          error);
}

/* ---- Declaring ---- */

static fr_side side_at(const fr_weights *weights, fr_priority priority, fr_priority cut)
{
    return priority > cut ? fr_chief_side(weights) : FR_HOST;
}

static void choose_side(const fr_weights *weights, fr_matrix *matrix, fr_priority cut)
{
    matrix->side = side_at(weights, matrix->priority, cut);
    matrix->device = weights->devices[matrix->side];
    matrix->mapped = false;
}

static fr_matrix declare(fr_weights *weights, fr_view view, const fr_type_info *type, bool table,
                         fr_priority priority)
{
    weights->widest_loaded = FR_MAX(weights->widest_loaded, view.inputs);
    if (!table) weights->widest_input = FR_MAX(weights->widest_input, view.inputs);
    fr_matrix matrix = {view, type, view.inputs, view.outputs, table, .priority = priority};
    choose_side(weights, &matrix, 0);
    return matrix;
}

static const fr_matrix *append(fr_weights *weights, fr_matrix matrix)
{
    fr_matrix *added = fr_arena_alloc(&weights->arena, 1, sizeof *added);
    if (!added) return NULL;
    *added = matrix;
    *weights->matrices_end = added;
    weights->matrices_end = &added->next;
    return added;
}

const fr_matrix *fr_weights_add_matrix(fr_weights *weights, const fr_tensor *tensor,
                                       const fr_type_info *type, fr_priority priority)
{
    return append(weights, declare(weights, fr_view_rows(tensor, 0, tensor->shape[1]), type, false,
                                   priority));
}

const fr_matrix *fr_weights_add_listed(fr_weights *weights, const fr_tensor *tensor,
                                       const int32_t *rows, size_t count, const fr_type_info *type,
                                       fr_priority priority)
{
    fr_view view = fr_view_rows(tensor, 0, count);
    view.listed = rows;
    return append(weights, declare(weights, view, type, false, priority));
}

const fr_matrix *fr_weights_add_table(fr_weights *weights, const fr_tensor *tensor,
                                      const fr_type_info *type)
{
    return append(weights,
                  declare(weights, fr_view_rows(tensor, 0, tensor->shape[1]), type, true, FR_HOST));
}

const fr_matrix *fr_weights_add_transposed(fr_weights *weights, const fr_tensor *tensor,
                                           const fr_type_info *type, fr_priority priority)
{
    const fr_view view = {.tensor = tensor,
                          .inputs = tensor->shape[1],
                          .outputs = tensor->shape[0],
                          .step = 1,
                          .transposed = true};
    return append(weights, declare(weights, view, type, false, priority));
}

const fr_vector *fr_weights_add_vector(fr_weights *weights, const fr_tensor *tensor,
                                       fr_adjust_fn adjust, fr_priority priority)
{
    size_t count = 1;
    for (size_t d = 0; d < tensor->dims; d++) count *= tensor->shape[d];
    fr_vector *vector = fr_arena_alloc(&weights->arena, 1, sizeof *vector);
    float *data = fr_arena_alloc(&weights->arena, count, sizeof *data);
    if (!vector || !data) return NULL;
    *vector = (fr_vector){tensor,
                          adjust,
                          count,
                          side_at(weights, priority, 0),
                          data,
                          .next = weights->vectors,
                          .priority = priority};
    weights->vectors = vector;
    return vector;
}

void fr_experts_lay_out(fr_experts *experts)
{
    experts->packed_size = 0;
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
        experts->offsets[p] = experts->packed_size;
        experts->packed_size += fr_packed_size(&experts->parts[p]);
    }
}

fr_experts *fr_weights_add_experts(fr_weights *weights, size_t count,
                                   const fr_expert_source sources[FR_EXPERT_PARTS],
                                   fr_priority priority)
{
    fr_experts *added = fr_arena_alloc(&weights->arena, 1, sizeof *added);
    if (!added) return NULL;
    added->count = count;
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
        added->views[p] = fr_arena_alloc(&weights->arena, count, sizeof(fr_view));
        if (!added->views[p]) return NULL;
        memcpy(added->views[p], sources[p].views, count * sizeof(fr_view));
        added->parts[p] = declare(weights, sources[p].views[0], sources[p].type, false, priority);
        added->biases[p] = sources[p].bias;
    }
    fr_experts_lay_out(added);
    const fr_view *gate = added->views[FR_GATE];
    added->interleaved = gate->tensor == added->views[FR_UP]->tensor &&
                         (gate->step > 1 || gate->transposed || !gate->outputs);

    fr_experts **last = &weights->experts;
    while (*last) last = &(*last)->next;
    *last = added;
    return added;
}

fr_expert_source fr_experts_source(const fr_experts *experts, fr_expert_part part)
{
    return (fr_expert_source){experts->views[part], experts->parts[part].type,
                              experts->biases[part]};
}

const fr_tensor *fr_vector_source(const fr_vector *vector)
{
    return vector->source;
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

const fr_mixture *fr_weights_cacheable(const fr_weights *weights)
{
    const fr_mixture *first = weights->mixtures;
    while (first && first->router->side != fr_chief_side(weights)) first = first->next;
    return first;
}

size_t fr_matrix_inputs(const fr_matrix *matrix)
{
    return matrix->inputs;
}

size_t fr_matrix_outputs(const fr_matrix *matrix)
{
    return matrix->outputs;
}

/* ---- Planning ---- */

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

void fr_weights_split(fr_weights *weights, fr_priority cut)
{
    assert(!weights->memory[FR_HOST]);
    for (fr_vector *v = weights->vectors; v; v = v->next)
        v->side = side_at(weights, v->priority, cut);
    for (fr_matrix *m = weights->matrices; m; m = m->next) choose_side(weights, m, cut);
    for (fr_experts *e = weights->experts; e; e = e->next) {
        for (size_t p = 0; p < FR_EXPERT_PARTS; p++) choose_side(weights, &e->parts[p], cut);
        fr_experts_lay_out(e);
    }
}

static uint64_t gpu_bytes_of(const fr_weights *weights, fr_matrix matrix, fr_priority cut)
{
    choose_side(weights, &matrix, cut);
    return matrix.side == FR_GPU ? fr_packed_size(&matrix) : 0;
}

static uint64_t gpu_vector_bytes(const fr_weights *weights)
{
    uint64_t bytes = 0;
    for (const fr_vector *v = weights->vectors; v && weights->devices[FR_GPU]; v = v->next)
        bytes += FR_ROUND_UP(v->count * sizeof(float), FR_CACHE_LINE);
    return bytes;
}

fr_gpu_share fr_weights_gpu_share(const fr_weights *weights, fr_priority cut)
{
    fr_gpu_share share = {gpu_vector_bytes(weights), 0};
    for (const fr_matrix *m = weights->matrices; m; m = m->next)
        share.dense += gpu_bytes_of(weights, *m, cut);
    for (const fr_experts *e = weights->experts; e; e = e->next) {
        uint64_t *total = e->routed ? &share.experts : &share.dense;
        for (size_t p = 0; p < FR_EXPERT_PARTS; p++)
            *total += e->count * gpu_bytes_of(weights, e->parts[p], cut);
    }
    return share;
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
    if (experts->routed && weights->streaming.cache_bytes && !weights->devices[FR_GPU])
        return FR_STREAMED;
    for (size_t p = 0; p < FR_EXPERT_PARTS; p++) {
        if (!fr_can_map(&experts->parts[p])) return FR_RESIDENT;
    }
    return !fits || (experts->routed && weights->streaming.map) ? FR_MAPPED : FR_RESIDENT;
}

static void place_matrix(fr_weights *weights, fr_matrix *m, bool fits, fr_weights_size *size)
{
    if (m->side == FR_GPU) return;
    const bool repack = fits && m->device->panel > 1 && !m->table;
    m->mapped = fr_can_map(m) && !repack;
    *(m->mapped ? &size->mapped : &size->resident) += bytes_of(m);
    if (!m->mapped) weights->memory_size[FR_HOST] += fr_packed_size(m);
}

static void place_experts(fr_weights *weights, fr_experts *e, bool fits, fr_weights_size *size)
{
    if (e->parts->side == FR_GPU) {
        if (e->residence == FR_STREAMED) size->resident += e->count * e->packed_size;
        return;
    }
    e->residence = residence_of(weights, e, fits);
    for (fr_matrix *m = e->parts; m < e->parts + FR_EXPERT_PARTS; m++)
        m->mapped = e->residence == FR_MAPPED;
    if (e->residence == FR_MAPPED) size->mapped += bytes_of_experts(e);
    if (e->residence != FR_RESIDENT) return;
    size->resident += bytes_of_experts(e);
    weights->memory_size[FR_HOST] += e->count * e->packed_size;
}

/* Returns the bytes, as the file counts them, that the host is spared. */
static uint64_t plan_gpu(fr_weights *weights)
{
    uint64_t moved = 0;
    weights->memory_size[FR_GPU] = gpu_vector_bytes(weights);
    for (const fr_matrix *m = weights->matrices; m; m = m->next) {
        if (m->side == FR_HOST) continue;
        weights->memory_size[FR_GPU] += fr_packed_size(m);
        moved += bytes_of(m);
    }
    const uint64_t cache_bytes = weights->streaming.cache_bytes;
    for (fr_experts *e = weights->experts; e; e = e->next) {
        if (e->parts->side == FR_HOST) continue;
        e->residence = e->routed && cache_bytes ? FR_STREAMED : FR_RESIDENT;
        if (e->residence == FR_STREAMED) continue;
        weights->memory_size[FR_GPU] += e->count * e->packed_size;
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
    const uint64_t host_cache = weights->devices[FR_GPU] ? 0 : streaming->cache_bytes;
    size.resident = size.bytes + host_cache;
    for (const fr_matrix *m = weights->matrices; m; m = m->next) size.bytes += bytes_of(m);
    for (const fr_experts *e = weights->experts; e; e = e->next) {
        size.bytes += bytes_of_experts(e);
        if (!e->routed) continue;
        size.experts += bytes_of_experts(e);
        if (e->parts->side == fr_chief_side(weights)) size.cacheable += bytes_of_experts(e);
    }

    const uint64_t elsewhere =
        plan_gpu(weights) + (streaming->map || host_cache ? size.experts : 0);
    size.device = weights->memory_size[FR_GPU] + streaming->cache_bytes - host_cache;
    const bool fits = size.bytes - elsewhere + host_cache <= room;
    weights->memory_size[FR_HOST] = 0;
    for (fr_matrix *m = weights->matrices; m; m = m->next) place_matrix(weights, m, fits, &size);
    for (fr_experts *e = weights->experts; e; e = e->next) place_experts(weights, e, fits, &size);
    return size;
}

/* ---- Submatrices ---- */

/* So a block is the same run of bytes, whether the matrix is packed or mapped. */
static_assert(FR_SUBMATRIX_BLOCK % FR_MAX_PANEL == 0, "a block is whole panels");

uint64_t fr_submatrix_bytes(const fr_matrix *source, size_t blocks)
{
    return blocks * FR_SUBMATRIX_BLOCK / source->device->panel * fr_panel_bytes(source);
}

fr_matrix *fr_submatrix_create(const fr_matrix *source, size_t blocks)
{
    assert(blocks * FR_SUBMATRIX_BLOCK <= source->outputs);
    fr_matrix *made = fr_alloc(1, sizeof *made);
    if (!made) return NULL;
    const fr_device *device = source->device;
    const size_t size = fr_submatrix_bytes(source, blocks);
    void *data = NULL;
    const bool copied = device->ops->allocate(device, FR_DENSE, size, &data, NULL) == FR_OK &&
                        device->ops->copy(device, data, source->data, size, NULL) == FR_OK;
    *made = *source;
    made->outputs = blocks * FR_SUBMATRIX_BLOCK;
    made->data = data;
    made->next = NULL;
    if (copied) return made;
    fr_submatrix_free(made);
    return NULL;
}

void fr_submatrix_free(fr_matrix *submatrix)
{
    if (submatrix && submatrix->data) {
        submatrix->device->ops->release(
            submatrix->device, FR_DENSE, (void *)submatrix->data,
            fr_submatrix_bytes(submatrix, submatrix->outputs / FR_SUBMATRIX_BLOCK));
    }
    fr_free(submatrix);
}

/* A GPU that fails here fails the next pass too, which reports it. */
void fr_submatrix_set(fr_matrix *submatrix, size_t place, const fr_matrix *source, size_t block)
{
    assert(place < submatrix->outputs / FR_SUBMATRIX_BLOCK &&
           block < source->outputs / FR_SUBMATRIX_BLOCK);
    const size_t size = fr_submatrix_bytes(source, 1);
    (void)submatrix->device->ops->copy(submatrix->device, (uint8_t *)submatrix->data + place * size,
                                       source->data + block * size, size, NULL);
}
