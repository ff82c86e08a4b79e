/* Loading reads each panel's rows into a small buffer and packs them into place, so the file's
 * pages never count against the process and no matrix exists twice. */
#include <stdatomic.h>

#include "backend/device.h"
#include "base/system.h"

enum { BYTES_PER_TASK = FR_HUGE_PAGE }; /* so that threads seldom fault on the same one */

/* Of pinned memory, which experts leave for back ends: their kernels can read no other. */
enum { PINNED_RESERVE = 64 << 20 };

static size_t buffer_size(const fr_weights *weights)
{
    const size_t panel = weights->devices[FR_GPU] ? FR_MAX_PANEL : weights->devices[FR_HOST]->panel;
    return FR_ROUND_UP(panel * weights->widest_loaded * sizeof(float), FR_CACHE_LINE);
}

/* Rows as read, which may be doubles; one of them as floats; and the rows as converted. */
size_t fr_pack_scratch_size(const fr_weights *weights)
{
    return 4 * buffer_size(weights);
}

static fr_status convert_rows(const fr_packing *p, const fr_matrix *m, size_t count, uint8_t *out)
{
    fr_tensor source = *m->source.tensor;
    source.type = fr_view_type(&m->source);
    source.shape[0] = m->inputs;
    float *floats = (float *)(p->scratch + 2 * buffer_size(p->weights));
    for (size_t c = 0; c < count; c++) {
        FR_TRY(fr_tensor_convert_row(&source,
                                     p->scratch + c * fr_type_bytes(source.type, m->inputs),
                                     m->type, floats, out + c * fr_row_bytes(m), p->error));
    }
    return FR_OK;
}

static fr_status load_panel(const fr_packing *p, const fr_matrix *m, size_t first, uint8_t *packed)
{
    const size_t panel = m->device->panel;
    const size_t channels = FR_MIN(panel, m->outputs - first);
    const size_t bytes = fr_row_bytes(m);
    const uint8_t *rows;
    if (p->held && fr_can_map(m) && channels == panel) {
        rows = p->held->items[0].bytes + first * bytes;
    } else {
        uint8_t *read = p->scratch;
        FR_TRY(fr_view_read(&m->source, p->held, first, channels, read, p->error));
        if (m->type != fr_view_type(&m->source)) {
            read = p->scratch + 3 * buffer_size(p->weights);
            FR_TRY(convert_rows(p, m, channels, read));
        }
        memset(read + channels * bytes, 0, (panel - channels) * bytes);
        rows = read;
    }
    if (m->mapped) {
        memcpy(packed + first * bytes, rows, channels * bytes);
    } else {
        fr_pack_panel(m, rows, first, packed);
    }
    return FR_OK;
}

static fr_status load_panels(const fr_packing *p, const fr_matrix *m, size_t first, size_t end,
                             uint8_t *packed)
{
    for (; first < end; first += m->device->panel) FR_TRY(load_panel(p, m, first, packed));
    return FR_OK;
}

size_t fr_experts_packed_size(const fr_experts *experts)
{
    return experts->packed_size;
}

size_t fr_experts_pieces(const fr_experts *experts)
{
    return FR_EXPERT_PARTS - experts->interleaved;
}

/* A piece runs from its first part up to the next piece's. */
static size_t first_part(const fr_experts *experts, size_t piece)
{
    return piece + (piece > 0 && experts->interleaved);
}

fr_extents fr_experts_extents(const fr_experts *experts, size_t expert, size_t piece)
{
    fr_extents extents = fr_view_extents(&experts->views[first_part(experts, piece)][expert]);
    const fr_extents last =
        fr_view_extents(&experts->views[first_part(experts, piece + 1) - 1][expert]);
    for (size_t i = 0; i < extents.count; i++)
        extents.items[i].size = last.items[i].offset + last.items[i].size - extents.items[i].offset;
    return extents;
}

fr_status fr_experts_pack(const fr_packing *packing, const fr_experts *experts, size_t expert,
                          size_t piece, uint8_t *packed)
{
    for (size_t p = first_part(experts, piece); p < first_part(experts, piece + 1); p++) {
        fr_matrix matrix = experts->parts[p];
        matrix.source = experts->views[p][expert];
        FR_TRY(load_panels(packing, &matrix, 0, matrix.outputs, packed + experts->offsets[p]));
    }
    return FR_OK;
}

typedef struct loader {
    fr_weights *weights;
    fr_pool *pool;
    fr_progress_fn progress;
    void *user;
    uint8_t *scratch; /* for each thread: its room for packing, then for a piece of an expert */
    size_t scratch_per_thread;

    fr_status (*load)(const struct loader *job, size_t task, fr_packing *packing);
    const fr_matrix *matrix;
    size_t channels_per_task;
    const fr_experts *experts;
    uint8_t *packed;         /* where the tasks write */
    uint8_t *outbound;       /* room for a matrix on its way to the GPU */
    size_t filled[FR_SIDES]; /* of the weights' memory */
    size_t held;             /* of experts, for a GPU's cache */
    bool pins;               /* those, until it fails */
    atomic_int status;
    fr_error error; /* the first */
} loader;

static fr_status load_channels(const loader *job, size_t task, fr_packing *packing)
{
    const size_t first = task * job->channels_per_task;
    return load_panels(packing, job->matrix, first,
                       FR_MIN(first + job->channels_per_task, job->matrix->outputs), job->packed);
}

/* Scattered weights would take a system call for every few bytes, so their piece is read whole. */
static size_t staging_size(const fr_experts *experts, size_t piece)
{
    if (fr_view_is_plain(experts->views[first_part(experts, piece)])) return 0;
    const fr_extents extents = fr_experts_extents(experts, 0, piece);
    return extents.items[0].size + extents.items[1].size;
}

static fr_status load_piece(const loader *job, size_t task, fr_packing *packing)
{
    const fr_experts *experts = job->experts;
    const size_t expert = task / fr_experts_pieces(experts);
    const size_t piece = task % fr_experts_pieces(experts);
    fr_extents extents = fr_experts_extents(experts, expert, piece);
    fr_packing own = *packing;
    if (staging_size(experts, piece)) {
        uint8_t *staging = own.scratch + fr_pack_scratch_size(job->weights);
        for (fr_extent *e = extents.items; e < extents.items + extents.count; e++) {
            FR_TRY(fr_file_read(e->file, e->offset, staging, e->size, own.error));
            e->bytes = staging;
            staging += e->size;
        }
        own.held = &extents;
    }
    return fr_experts_pack(&own, experts, expert, piece,
                           job->packed + expert * experts->packed_size);
}

static void run_task(void *context, size_t task, size_t thread)
{
    loader *job = context;
    if (job->status != FR_OK) return;
    fr_error error;
    fr_packing packing = {job->weights, NULL, job->scratch + thread * job->scratch_per_thread,
                          &error};
    const fr_status status = job->load(job, task, &packing);
    int expected = FR_OK;
    if (status != FR_OK && atomic_compare_exchange_strong(&job->status, &expected, status))
        job->error = error;
}

static fr_status pack_into(loader *job, size_t tasks, uint8_t *packed, fr_error *error)
{
    job->packed = packed;
    fr_pool_run(job->pool, run_task, job, tasks);
    if (job->status != FR_OK && error) *error = job->error;
    return job->status;
}

static fr_status report_progress(const loader *job, fr_error *error)
{
    const fr_weights *weights = job->weights;
    const uint64_t done = job->filled[FR_HOST] + job->filled[FR_GPU] + job->held;
    uint64_t all = weights->memory_size[FR_HOST] + weights->memory_size[FR_GPU];
    for (const fr_experts *e = weights->experts; e && weights->devices[FR_GPU]; e = e->next) {
        if (e->residence == FR_STREAMED) all += e->count * e->packed_size;
    }
    if (!job->progress || job->progress(job->user, "loading weights", done, all)) return FR_OK;
    return fr_fail(error, FR_ERR_CANCELLED, "loading was cancelled");
}

/* The tasks fill the next `size` bytes of the weights' memory on one side, which become `data`. */
static fr_status run_tasks(loader *job, size_t tasks, size_t size, fr_side side,
                           const uint8_t **data, fr_error *error)
{
    const fr_device *device = job->weights->devices[side];
    uint8_t *place = (uint8_t *)job->weights->memory[side] + job->filled[side];
    job->filled[side] += size;
    assert(job->filled[side] <= job->weights->memory_size[side]); /* as it was planned */
    FR_TRY(pack_into(job, tasks, side == FR_GPU ? job->outbound : place, error));
    if (side == FR_GPU) FR_TRY(device->ops->upload(device, place, job->packed, size, error));
    *data = place;
    return report_progress(job, error);
}

static fr_status load_matrix(loader *job, fr_matrix *matrix, fr_error *error)
{
    if (matrix->mapped) {
        const fr_extent extent = fr_view_extents(&matrix->source).items[0];
        FR_TRY(fr_file_map(extent.file, error));
        matrix->data = extent.file->mapping + extent.offset;
        return FR_OK;
    }
    const size_t share = FR_MIN(BYTES_PER_TASK / fr_row_bytes(matrix),
                                matrix->outputs / (2 * fr_pool_size(job->pool)));
    job->load = load_channels;
    job->matrix = matrix;
    const size_t panel = matrix->device->panel;
    job->channels_per_task = FR_MAX(panel, share / panel * panel);
    return run_tasks(job, FR_DIV_UP(matrix->outputs, job->channels_per_task),
                     fr_packed_size(matrix), matrix->side, &matrix->data, error);
}

/* NULL if the system will pin no more. */
static void *try_pinning(const fr_device *gpu, size_t size)
{
    void *memory = NULL;
    return gpu->ops->allocate(gpu, FR_PINNED, size, &memory, NULL) == FR_OK ? memory : NULL;
}

/* A GPU's cache fills itself from these. Ordinary memory serves too, only more slowly. */
static fr_status hold_experts(loader *job, fr_experts *experts, size_t tasks, fr_error *error)
{
    const fr_device *host = job->weights->devices[FR_HOST];
    const size_t size = experts->count * experts->packed_size;
    void *memory = job->pins ? try_pinning(experts->parts->device, size) : NULL;
    job->pins = experts->pinned = memory != NULL;
    if (!memory) FR_TRY(host->ops->allocate(host, FR_DENSE, size, &memory, error));
    experts->data = memory;
    job->held += size;
    FR_TRY(pack_into(job, tasks, memory, error));
    return report_progress(job, error);
}

static fr_status load_experts(loader *job, fr_experts *experts, fr_error *error)
{
    const fr_side side = experts->parts->side;
    const bool held = side == FR_GPU && experts->residence == FR_STREAMED;
    const bool maps =
        experts->residence == FR_MAPPED || (held && job->weights->streaming.host_share > 0);
    for (size_t p = 0; maps && p < FR_EXPERT_PARTS; p++) {
        if (!fr_can_map(&experts->parts[p])) {
            return fr_fail(error, FR_ERR_UNSUPPORTED,
                           "the CPU reads its share of experts from the file, but %s is converted "
                           "on loading: quantize the model to a file first",
                           experts->views[p]->tensor->name);
        }
        for (size_t e = 0; e < experts->count; e++)
            FR_TRY(fr_file_map(experts->views[p][e].tensor->file, error));
    }
    job->load = load_piece;
    job->experts = experts;
    const size_t tasks = experts->count * fr_experts_pieces(experts);
    if (held) return hold_experts(job, experts, tasks, error);
    if (experts->residence != FR_RESIDENT) return FR_OK;
    return run_tasks(job, tasks, experts->count * experts->packed_size, side, &experts->data,
                     error);
}

static fr_status upload_vectors(loader *job, fr_error *error)
{
    const fr_weights *weights = job->weights;
    const fr_device *gpu = weights->devices[FR_GPU];
    for (fr_vector *v = weights->vectors; gpu && v; v = v->next) {
        uint8_t *place = (uint8_t *)weights->memory[FR_GPU] + job->filled[FR_GPU];
        const size_t size = v->count * sizeof(float);
        FR_TRY(gpu->ops->upload(gpu, place, v->data, size, error));
        v->gpu_data = (const float *)place;
        job->filled[FR_GPU] += FR_ROUND_UP(size, FR_CACHE_LINE);
    }
    return FR_OK;
}

static fr_status load_all(loader *job, fr_error *error)
{
    FR_TRY(upload_vectors(job, error));
    for (fr_matrix *m = job->weights->matrices; m; m = m->next) FR_TRY(load_matrix(job, m, error));
    for (fr_experts *e = job->weights->experts; e; e = e->next) FR_TRY(load_experts(job, e, error));
    return FR_OK;
}

static fr_status load_vector(const fr_vector *vector, fr_error *error)
{
    const fr_tensor *source = vector->source;
    uint8_t *bytes = fr_alloc(source->bytes, 1);
    if (!bytes) return fr_fail_memory(error);
    const fr_status status =
        fr_file_read(source->file, source->offset, bytes, source->bytes, error);
    if (status == FR_OK) fr_type_decode(source->type, bytes, vector->count, vector->data);
    if (status == FR_OK && vector->adjust) vector->adjust(vector->data, vector->count);
    fr_free(bytes);
    return status;
}

/* Gives the size of its largest matrix, or layer of experts. */
static fr_status check_gpu(const fr_weights *weights, size_t *largest, fr_error *error)
{
    for (const fr_matrix *m = weights->matrices; m; m = m->next) {
        if (m->side == FR_HOST) continue;
        *largest = FR_MAX(*largest, fr_packed_size(m));
    }
    for (const fr_experts *e = weights->experts; e; e = e->next) {
        if (e->parts->side == FR_HOST) continue;
        if (e->residence == FR_RESIDENT) *largest = FR_MAX(*largest, e->count * e->packed_size);
    }
    return weights->borrows_devices ? FR_OK : fr_device_check(weights, error);
}

fr_status fr_weights_load(fr_weights *weights, fr_pool *pool, fr_progress_fn progress, void *user,
                          fr_error *error)
{
    size_t outbound = 0;
    if (weights->devices[FR_GPU]) FR_TRY(check_gpu(weights, &outbound, error));
    for (const fr_vector *v = weights->vectors; v; v = v->next) FR_TRY(load_vector(v, error));

    for (fr_side side = 0; side <= fr_chief_side(weights); side++) {
        const fr_device *device = weights->devices[side];
        if (weights->memory[side]) continue; /* an earlier attempt failed */
        FR_TRY(device->ops->allocate(device, FR_DENSE, weights->memory_size[side],
                                     &weights->memory[side], error));
    }
    size_t staging = 0;
    for (const fr_experts *e = weights->experts; e; e = e->next) {
        for (size_t p = 0; p < fr_experts_pieces(e); p++)
            staging = FR_MAX(staging, staging_size(e, p));
    }
    loader job = {
        .weights = weights,
        .pool = pool,
        .progress = progress,
        .user = user,
        .scratch_per_thread = fr_pack_scratch_size(weights) + FR_ROUND_UP(staging, FR_CACHE_LINE),
    };
    const size_t scratch_size = fr_pool_size(pool) * job.scratch_per_thread + outbound;
    job.scratch = fr_pages_reserve(scratch_size, false);
    if (!job.scratch) return fr_fail_memory(error);
    job.outbound = job.scratch + scratch_size - outbound;
    const fr_device *gpu = weights->devices[FR_GPU];
    void *reserve = gpu && weights->streaming.cache_bytes ? try_pinning(gpu, PINNED_RESERVE) : NULL;
    job.pins = reserve != NULL;
    const fr_status status = load_all(&job, error);
    if (reserve) gpu->ops->release(gpu, FR_PINNED, reserve, PINNED_RESERVE);
    fr_pages_release(job.scratch, scratch_size);
    return status;
}
