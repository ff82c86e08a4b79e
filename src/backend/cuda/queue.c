/* Lists launches, and runs a list by itself the first time and as a graph after that. */
#include <xxhash.h>

#include "backend/cuda/cuda.h"

enum {
    LIST_BYTES = 1 << 20,
    REMEMBERED = 256, /* lists: a few dozen sizes of tree, at a few lengths of context */
    FEWEST_FOR_GRAPH = 4,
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
} known_list;

typedef struct fr_launch_queue {
    size_t count;
    size_t used;
    uint64_t runs;
    bool without_graphs; /* the driver refused to make one */
    known_list known[REMEMBERED];
    _Alignas(launch) uint8_t list[LIST_BYTES];
} launch_queue;

bool fr_cuda_ok(fr_cuda *cuda, int result, const char *doing)
{
    return cuda->failure.status == FR_OK &&
           fr_device_status(cuda->device, result, doing, &cuda->failure) == FR_OK;
}

bool fr_cuda_queue_create(fr_cuda *cuda)
{
    cuda->queue = fr_alloc_zeroed(1, sizeof *cuda->queue);
    if (!cuda->queue) return fr_fail_memory(&cuda->failure) == FR_OK;
    const fr_driver *driver = fr_device_enter(cuda->device);
    return fr_cuda_ok(cuda, driver->StreamCreate(&cuda->stream, FR_CU_STREAM_NON_BLOCKING),
                      "starting");
}

void fr_cuda_queue_free(fr_cuda *cuda)
{
    const fr_driver *driver = fr_device_enter(cuda->device);
    for (size_t i = 0; cuda->queue && i < REMEMBERED; i++) {
        if (cuda->queue->known[i].graph) driver->GraphExecDestroy(cuda->queue->known[i].graph);
    }
    if (cuda->stream) driver->StreamDestroy(cuda->stream);
    fr_free(cuda->queue);
}

void fr_cuda_launch(fr_cuda *cuda, fr_kernel kernel, fr_grid grid, const void *arguments,
                    size_t size)
{
    launch_queue *q = cuda->queue;
    if (grid.x == 0) return;
    const size_t whole = sizeof(launch) + FR_ROUND_UP(size, _Alignof(launch));
    if (q->used + whole > LIST_BYTES) fr_cuda_flush(cuda);
    launch *listed = memset(q->list + q->used, 0, whole);
    *listed = (launch){kernel, grid, whole};
    memcpy(listed + 1, arguments, size);
    q->used += whole;
    q->count++;
}

static int launch_each(const fr_cuda *cuda)
{
    const fr_device *device = cuda->device;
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

/* NULL the first time that this list is seen. */
static void *graph_for_list(fr_cuda *cuda)
{
    launch_queue *q = cuda->queue;
    if (q->count < FEWEST_FOR_GRAPH || q->without_graphs) return NULL;
    const XXH128_hash_t hash = XXH3_128bits(q->list, q->used);
    known_list *oldest = q->known;
    for (known_list *known = q->known; known < q->known + REMEMBERED; known++) {
        if (known->last_run < oldest->last_run) oldest = known;
        if (!XXH128_isEqual(known->hash, hash)) continue;
        known->last_run = ++q->runs;
        if (!known->graph) known->graph = make_graph(cuda);
        q->without_graphs = !known->graph;
        return known->graph;
    }
    if (oldest->graph) cuda->device->driver.GraphExecDestroy(oldest->graph);
    *oldest = (known_list){hash, ++q->runs, NULL};
    return NULL;
}

void fr_cuda_flush(fr_cuda *cuda)
{
    launch_queue *q = cuda->queue;
    const fr_driver *driver = fr_device_enter(cuda->device);
    if (cuda->failure.status == FR_OK) {
        void *graph = graph_for_list(cuda);
        fr_cuda_ok(cuda, graph ? driver->GraphLaunch(graph, cuda->stream) : launch_each(cuda),
                   "launching kernels");
        cuda->counts.graphs_run += graph != NULL;
        cuda->counts.launches += q->count;
    }
    q->count = q->used = 0;
}

bool fr_cuda_finish(fr_cuda *cuda)
{
    fr_cuda_flush(cuda);
    cuda->staged = 0;
    return fr_cuda_ok(cuda, cuda->device->driver.StreamSynchronize(cuda->stream), "running a pass");
}
