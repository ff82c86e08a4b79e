/* Streams, events and graphs.
 *
 * Nothing runs until the host waits for it. The other streams then either stand still or run as far
 * ahead as they may, by turns, so a missing dependency gives wrong results in either direction. */
#include <stdlib.h>
#include <string.h>

#include "calls.h"

enum { MOST_STREAMS = 256, NODE_BYTES = 10 << 10 /* of device memory, in a graph */ };

typedef enum kind { LAUNCH, COPY, FILL, WAIT } kind;

/* The moment when a stream has done `count` tasks. */
struct CUevent_st {
    CUstream stream;
    uint64_t count;
};

typedef struct task {
    kind kind;
    standin_launch launch;
    struct CUevent_st awaited;
    void *to;
    const void *from; /* NULL for `held` */
    size_t size;
    size_t held_size;
    struct task *next;
    _Alignas(16) uint8_t held[]; /* parameters, a copy's pageable source, or a byte to fill with */
} task;

struct CUgraph_st {
    task *first;
    task *last;
};

struct CUgraphExec_st {
    struct CUgraph_st tasks;
    size_t bytes;
};

struct CUstream_st {
    bool taken;
    struct CUgraph_st queue;
    uint64_t queued; /* these two never restart, since events outlive streams */
    uint64_t done;
    CUgraph capture;
};

static struct CUstream_st streams[MOST_STREAMS] = {{.taken = true}};

static bool toss(void)
{
    static uint32_t chance = 1;
    chance = chance * 1664525 + 1013904223;
    return chance >> 31;
}

static CUstream resolve(CUstream stream)
{
    if (stream && !stream->taken) standin_fault("a stream is used after it was destroyed");
    return stream ? stream : streams;
}

static void append(CUgraph list, const task *model, const void *held)
{
    task *added = standin_alloc(sizeof *added + model->held_size);
    *added = *model;
    added->next = NULL;
    if (model->held_size) memcpy(added->held, held, model->held_size);
    *(list->first ? &list->last->next : &list->first) = added;
    list->last = added;
}

static void drop_first(CUgraph list)
{
    task *first = list->first;
    list->first = first->next;
    free(first);
}

static CUresult queue(CUstream stream, const task *model, const void *held)
{
    stream = resolve(stream);
    append(stream->capture ? stream->capture : &stream->queue, model, held);
    stream->queued += !stream->capture;
    return CUDA_SUCCESS;
}

static void run_until(struct CUevent_st moment)
{
    while (moment.stream && moment.stream->done < moment.count) {
        const task *t = moment.stream->queue.first;
        switch (t->kind) {
        case LAUNCH: standin_run(&t->launch, t->held); break;
        case COPY: memcpy(t->to, t->from ? t->from : t->held, t->size); break;
        case FILL: memset(t->to, t->held[0], t->size); break;
        case WAIT: run_until(t->awaited); break;
        }
        drop_first(&moment.stream->queue);
        moment.stream->done++;
    }
}

static struct CUevent_st end_of(CUstream stream)
{
    return (struct CUevent_st){stream, stream->queued};
}

static void wait_for(struct CUevent_st moment, bool others_first)
{
    standin_open_memory(true);
    for (CUstream other = streams; others_first && other < streams + MOST_STREAMS; other++) {
        if (other != moment.stream) run_until(end_of(other));
    }
    run_until(moment);
    standin_open_memory(false);
}

void standin_finish_all(void)
{
    wait_for((struct CUevent_st){0}, true);
}

CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags)
{
    ENTER();
    if (Flags > CU_STREAM_NON_BLOCKING) return CUDA_ERROR_INVALID_VALUE;
    for (*phStream = streams; *phStream < streams + MOST_STREAMS; ++*phStream) {
        if ((*phStream)->taken) continue;
        (*phStream)->taken = true;
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuStreamDestroy(CUstream hStream)
{
    ENTER();
    if (!hStream) return CUDA_ERROR_INVALID_HANDLE;
    resolve(hStream)->taken = false; /* what it has queued still runs */
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    ENTER();
    if (resolve(hStream)->capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    wait_for(end_of(resolve(hStream)), toss());
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned int Flags)
{
    ENTER();
    if (Flags) return CUDA_ERROR_INVALID_VALUE;
    if (resolve(hStream)->capture) return CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
    return queue(hStream, &(task){WAIT, .awaited = *hEvent}, NULL);
}

CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags)
{
    ENTER();
    if (Flags & ~(unsigned)(CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING))
        return CUDA_ERROR_INVALID_VALUE;
    *phEvent = standin_alloc(sizeof **phEvent);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    ENTER();
    free(hEvent);
    return hEvent ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    ENTER();
    if (resolve(hStream)->capture) standin_fault("events cannot be captured here");
    *hEvent = end_of(resolve(hStream));
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    ENTER();
    wait_for(*hEvent, toss());
    return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent hEvent)
{
    ENTER();
    if (!hEvent->stream || hEvent->stream->done >= hEvent->count) return CUDA_SUCCESS;
    if (toss()) return CUDA_ERROR_NOT_READY;
    wait_for(*hEvent, toss());
    return CUDA_SUCCESS;
}

/* Pinned memory is read when the copy runs, and pageable memory at once. */
CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
                           CUstream hStream)
{
    ENTER();
    void *to = standin_pointer(dstDevice);
    if (ByteCount == 0) return CUDA_SUCCESS;
    if (!standin_is_device(to, ByteCount)) return CUDA_ERROR_INVALID_VALUE;
    if (standin_is_pinned(srcHost, ByteCount))
        return queue(hStream, &(task){COPY, .to = to, .from = srcHost, .size = ByteCount}, NULL);
    if (resolve(hStream)->capture) standin_fault("a copy from pageable memory is captured");
    return queue(hStream, &(task){COPY, .to = to, .size = ByteCount, .held_size = ByteCount},
                 srcHost);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
                           CUstream hStream)
{
    ENTER();
    void *to = standin_pointer(dstDevice);
    const void *from = standin_pointer(srcDevice);
    if (ByteCount == 0) return CUDA_SUCCESS;
    if (!standin_is_device(from, ByteCount) || !standin_is_device(to, ByteCount))
        return CUDA_ERROR_INVALID_VALUE;
    return queue(hStream, &(task){COPY, .to = to, .from = from, .size = ByteCount}, NULL);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
    ENTER();
    void *to = standin_pointer(dstDevice);
    if (N == 0) return CUDA_SUCCESS;
    if (!standin_is_device(to, N)) return CUDA_ERROR_INVALID_VALUE;
    return queue(hStream, &(task){FILL, .to = to, .size = N, .held_size = 1}, &uc);
}

CUresult standin_queue_launch(CUstream stream, const standin_launch *launch, const void *parameters)
{
    return queue(stream, &(task){LAUNCH, *launch, .held_size = launch->kernel->parameter_size},
                 parameters);
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    ENTER();
    if (mode > CU_STREAM_CAPTURE_MODE_RELAXED) return CUDA_ERROR_INVALID_VALUE;
    if (!hStream || resolve(hStream)->capture) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    hStream->capture = standin_alloc(sizeof *hStream->capture);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    ENTER();
    *phGraph = resolve(hStream)->capture;
    resolve(hStream)->capture = NULL;
    return *phGraph ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags)
{
    ENTER();
    if (flags || !hGraph) return CUDA_ERROR_INVALID_VALUE;
    size_t bytes = 0;
    for (const task *t = hGraph->first; t; t = t->next) bytes += NODE_BYTES;
    if (!standin_take(bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    *phGraphExec = standin_alloc(sizeof **phGraphExec);
    (*phGraphExec)->bytes = bytes;
    for (const task *t = hGraph->first; t; t = t->next) append(&(*phGraphExec)->tasks, t, t->held);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream)
{
    ENTER();
    for (const task *t = hGraphExec->tasks.first; t; t = t->next) queue(hStream, t, t->held);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph)
{
    ENTER();
    if (!hGraph) return CUDA_ERROR_INVALID_VALUE;
    while (hGraph->first) drop_first(hGraph);
    free(hGraph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec)
{
    ENTER();
    if (!hGraphExec) return CUDA_ERROR_INVALID_VALUE;
    standin_give_back(hGraphExec->bytes);
    while (hGraphExec->tasks.first) drop_first(&hGraphExec->tasks);
    free(hGraphExec);
    return CUDA_SUCCESS;
}
