/* A back end's stream. It lists launches, and runs a list by itself the first time and as a graph
 * after that. Copies are kernels that reach pinned memory, so a whole pass is one chain of them. */
#include <xxhash.h>

#include "backend/cuda/cuda.h"
#include "base/system.h"

enum {
    LIST_BYTES = 1 << 20,
    REMEMBERED = 256, /* lists: a few dozen sizes of tree, at a few lengths of context */
    FEWEST_FOR_GRAPH = 4,
    GRAPH_LAUNCH_BYTES = 10 << 10, /* of the GPU's memory, as NVIDIA's CCCL reckons */
    GRAPHS_SHARE = 64,             /* of that memory: a part of what budgets leave */
    STAGING_LINE = 128,
};

/* Its arguments follow it. */
typedef struct launch {
    uint32_t kernel;
    fr_grid grid;
    uint64_t size; /* with them */
} launch;

typedef struct known_list {
    XXH128_hash_t hash;
    uint64_t last_run;
    void *graph; /* from its second run on */
    size_t count;
} known_list;

typedef struct fr_launch_queue {
    size_t count;
    size_t used;
    uint64_t runs;
    size_t in_graphs;    /* launches */
    bool without_graphs; /* the driver refused to make one */
    known_list known[REMEMBERED];
    _Alignas(launch) uint8_t list[LIST_BYTES];
} launch_queue;

/* Notes a failure unless `result` is 0. True while nothing has failed. */
static bool ok(fr_cuda *cuda, int result, const char *doing)
{
    return cuda->backend->failure.status == FR_OK &&
           fr_cuda_status(cuda->device, result, doing, &cuda->backend->failure) == FR_OK;
}

void fr_cuda_start(fr_backend *b, const fr_backend_options *o)
{
    fr_cuda *cuda = b->state[FR_GPU] = fr_backend_alloc(b, 1, sizeof *cuda);
    if (!cuda) return;
    const size_t widest_input = b->weights->widest_input;
    *cuda = (fr_cuda){(const fr_cuda_device *)b->weights->devices[FR_GPU], b, *o,
                      .quantized_slabs = fr_slabs_for(o->max_rows, widest_input),
                      .spare_floats = o->max_rows * widest_input};
    const fr_driver *driver = fr_cuda_enter(cuda->device);
    ok(cuda, driver->StreamCreate(&cuda->stream, FR_CU_STREAM_NON_BLOCKING), "starting");
    cuda->queue = fr_backend_reserve(b, FR_HOST, FR_SPARSE, 1, sizeof *cuda->queue);
    cuda->staging = fr_cuda_alloc_pinned(cuda, FR_STAGING);
    cuda->quantized = fr_cuda_alloc(cuda, cuda->quantized_slabs * sizeof *cuda->quantized);
    cuda->spare = fr_cuda_alloc(cuda, cuda->spare_floats * sizeof(float));
    cuda->reduced = fr_cuda_alloc(cuda, o->max_rows * FR_MAX_RANK * sizeof(float));
    fr_cuda_start_batch(cuda);
    fr_cuda_start_attention(cuda);
    if (o->recurrent.layers) fr_cuda_start_recurrent(cuda);
    if (b->weights->mixtures) fr_cuda_start_experts(cuda);
}

/* What is only listed is dropped, but what runs must end before its memory goes. */
void fr_cuda_stop(fr_backend *backend)
{
    const fr_cuda *cuda = fr_cuda_of(backend);
    if (!cuda->stream) return;
    const fr_driver *driver = fr_cuda_enter(cuda->device);
    driver->StreamSynchronize(cuda->stream);
    for (size_t i = 0; cuda->queue && i < REMEMBERED; i++) {
        if (cuda->queue->known[i].graph) driver->GraphExecDestroy(cuda->queue->known[i].graph);
    }
    driver->StreamDestroy(cuda->stream);
}

/* ---- Launches ---- */

void fr_cuda_launch(fr_cuda *cuda, fr_kernel kernel, fr_grid grid, const void *arguments,
                    size_t size)
{
    launch_queue *q = cuda->queue;
    if (grid.x == 0) return;
    const size_t whole = sizeof(launch) + FR_ROUND_UP(size, _Alignof(launch));
    if (q->used + whole > LIST_BYTES) fr_cuda_submit(cuda->backend);
    launch *listed = memset(q->list + q->used, 0, whole);
    *listed = (launch){kernel, grid, whole};
    memcpy(listed + 1, arguments, size);
    q->used += whole;
    q->count++;
}

static int launch_each(const fr_cuda *cuda)
{
    const fr_cuda_device *device = cuda->device;
    fr_launch_attribute early = {FR_CU_LAUNCH_EARLY, {1}};
    int result = 0;
    for (size_t at = 0; result == 0 && at < cuda->queue->used;) {
        launch *next = (launch *)(cuda->queue->list + at);
        const fr_grid *grid = &next->grid;
        /* The first waits in the ordinary way, for whatever else is on the stream. */
        const fr_launch_config config = {.grid = {grid->x, FR_MAX(grid->y, 1), FR_MAX(grid->z, 1)},
                                         .block = {grid->threads, 1, 1},
                                         .shared = grid->shared,
                                         .stream = cuda->stream,
                                         .attributes = &early,
                                         .attribute_count = device->launches_early && at > 0};
        result = device->driver.LaunchKernelEx(&config, device->kernels[next->kernel],
                                               (void *[]){next + 1}, NULL);
        at += next->size;
    }
    return result;
}

/* NULL if the driver will not. */
static void *make_graph(fr_cuda *cuda)
{
    const fr_driver *driver = &cuda->device->driver;
    if (driver->StreamBeginCapture(cuda->stream, FR_CU_CAPTURE_THREAD_LOCAL) != 0) return NULL;
    const bool listed = launch_each(cuda) == 0;
    void *captured = NULL;
    if (driver->StreamEndCapture(cuda->stream, &captured) != 0) return NULL;
    void *graph = NULL;
    if (listed && driver->GraphInstantiateWithFlags(&graph, captured, 0) != 0) graph = NULL;
    driver->GraphDestroy(captured);
    cuda->counts.graphs_made += graph != NULL;
    return graph;
}

/* Frees the place of the list that has gone longest without a run. */
static known_list *forget_oldest(fr_cuda *cuda, bool with_graph)
{
    launch_queue *q = cuda->queue;
    known_list *oldest = NULL;
    for (known_list *known = q->known; known < q->known + REMEMBERED; known++) {
        if (with_graph && !known->graph) continue;
        if (!oldest || known->last_run < oldest->last_run) oldest = known;
    }
    assert(oldest);
    if (oldest->graph) {
        cuda->device->driver.GraphExecDestroy(oldest->graph);
        q->in_graphs -= oldest->count;
    }
    *oldest = (known_list){0};
    return oldest;
}

/* NULL the first time that this list is seen. */
static void *graph_for_list(fr_cuda *cuda)
{
    launch_queue *q = cuda->queue;
    const size_t most = cuda->device->total_bytes / GRAPHS_SHARE / GRAPH_LAUNCH_BYTES;
    if (q->count < FEWEST_FOR_GRAPH || q->count > most || q->without_graphs) return NULL;
    const XXH128_hash_t hash = XXH3_128bits(q->list, q->used);
    for (known_list *known = q->known; known < q->known + REMEMBERED; known++) {
        if (!XXH128_isEqual(known->hash, hash)) continue;
        known->last_run = ++q->runs;
        if (known->graph) return known->graph;
        for (q->in_graphs += q->count; q->in_graphs > most;) forget_oldest(cuda, true);
        known->graph = make_graph(cuda);
        q->without_graphs = !known->graph;
        return known->graph;
    }
    known_list *place = forget_oldest(cuda, false);
    *place = (known_list){hash, ++q->runs, NULL, q->count};
    return NULL;
}

void fr_cuda_submit(fr_backend *backend)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    launch_queue *q = cuda->queue;
    const fr_driver *driver = fr_cuda_enter(cuda->device);
    if (cuda->backend->failure.status == FR_OK) {
        void *graph = graph_for_list(cuda);
        ok(cuda, graph ? driver->GraphLaunch(graph, cuda->stream) : launch_each(cuda),
           "launching kernels");
        cuda->counts.graphs_run += graph != NULL;
        cuda->counts.launches += q->count;
    }
    q->count = q->used = 0;
}

bool fr_cuda_wait(fr_backend *backend)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    fr_cuda_submit(cuda->backend);
    cuda->staged = 0;
    return ok(cuda, cuda->device->driver.StreamSynchronize(cuda->stream), "running a pass");
}

/* ---- Copies ---- */

void *fr_cuda_stage(fr_cuda *cuda, const void *from, size_t bytes)
{
    assert(bytes <= FR_MOST_STAGED);
    if (cuda->staged + bytes > FR_STAGING) fr_cuda_wait(cuda->backend);
    uint8_t *room = cuda->staging + cuda->staged;
    cuda->staged += FR_ROUND_UP(bytes, STAGING_LINE);
    return from ? memcpy(room, from, bytes) : room;
}

void fr_cuda_copy(fr_cuda *cuda, void *to, const void *from, size_t bytes)
{
    const size_t blocks = FR_DIV_UP(bytes, FR_COPY_UNIT * FR_ROW_THREADS);
    const fr_grid grid = {FR_MIN(blocks, 8 * cuda->device->processors), .threads = FR_ROW_THREADS};
    FR_LAUNCH(cuda, copy, grid, (&(fr_copy_args){to, from, bytes}));
}

void fr_cuda_send(fr_backend *backend, void *to, const void *from, size_t bytes)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    for (size_t at = 0; at < bytes; at += FR_MOST_STAGED) {
        const size_t size = FR_MIN(FR_MOST_STAGED, bytes - at);
        const void *staged = fr_cuda_stage(cuda, (const uint8_t *)from + at, size);
        fr_cuda_copy(cuda, (uint8_t *)to + at, staged, size);
    }
}

void fr_cuda_receive(fr_backend *backend, void *to, const void *from, size_t bytes)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    for (size_t at = 0; at < bytes; at += FR_MOST_STAGED) {
        const size_t size = FR_MIN(FR_MOST_STAGED, bytes - at);
        void *room = fr_cuda_stage(cuda, NULL, size);
        fr_cuda_copy(cuda, room, (const uint8_t *)from + at, size);
        if (fr_cuda_wait(cuda->backend)) memcpy((uint8_t *)to + at, room, size);
    }
    cuda->counts.bytes_read += bytes;
}

fr_status fr_cuda_backend_read_rate(fr_backend *backend, double *rate, fr_error *error)
{
    fr_cuda *cuda = fr_cuda_of(backend);
    enum { CACHEFULS = 20, READINGS = 8, ATTEMPTS = 5 };
    const fr_device *gpu = &cuda->device->base;
    const size_t bytes =
        FR_MIN(CACHEFULS * cuda->device->cache_bytes, gpu->ops->free_bytes(gpu) / 8);
    void *memory = NULL;
    (void)gpu->ops->allocate(gpu, FR_DENSE, bytes, &memory, &backend->failure);
    const fr_grid grid = {8 * cuda->device->processors, .threads = FR_ROW_THREADS};
    *rate = 0;
    for (size_t attempt = 0; attempt < ATTEMPTS && fr_cuda_wait(cuda->backend); attempt++) {
        const double start = fr_now_ms();
        for (size_t i = 0; i < READINGS; i++)
            FR_LAUNCH(cuda, read_memory, grid, (&(fr_copy_args){cuda->reduced, memory, bytes}));
        fr_cuda_wait(cuda->backend);
        const double measured = (double)bytes * READINGS / (fr_now_ms() - start) * 1e3;
        *rate = FR_MAX(*rate, measured);
    }
    if (memory) gpu->ops->release(gpu, FR_DENSE, memory, bytes);
    return fr_backend_status(cuda->backend, error);
}
