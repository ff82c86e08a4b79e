/* Fills a cache in device memory from the host's, on a stream of its own. The driver takes ordinary
 * memory through a pinned buffer of its own, and `start` then waits for that.
 *
 * Copies run in the order in which they start, and none can be taken back. */
#include "backend/cuda/cuda.h"

typedef struct uploader {
    fr_expert_loader loader;
    const fr_cuda_device *device;
    void *stream;
    fr_error error; /* the first; every load after it is spoiled */
    uint64_t bytes;
    size_t slots;
    size_t slot_bytes;
    void *events[]; /* one for each slot */
} uploader;

static bool ok(uploader *u, int result)
{
    return u->error.status == FR_OK &&
           fr_cuda_status(u->device, result, "taking an expert", &u->error) == FR_OK;
}

static void *event_of(const uploader *u, const fr_expert_load *load)
{
    return u->events[(size_t)(load->packed - u->loader.memory) / u->slot_bytes];
}

static void start(fr_expert_loader *loader, fr_expert_load *load, bool urgent)
{
    (void)urgent;
    uploader *u = (uploader *)loader;
    const fr_driver *driver = fr_cuda_enter(u->device);
    const size_t size = load->experts->packed_size;
    const uint8_t *from = load->experts->data + load->expert * size;
    load->spoiled = !ok(u, driver->MemcpyHtoDAsync(load->packed, from, size, u->stream)) ||
                    !ok(u, driver->EventRecord(event_of(u, load), u->stream));
    load->unfinished = !load->spoiled;
    u->bytes += size;
}

static void hurry(fr_expert_loader *loader, fr_expert_load *load)
{
    (void)loader, (void)load;
}

static bool cancel(fr_expert_loader *loader, fr_expert_load *load)
{
    (void)loader, (void)load;
    return false;
}

static fr_load_state await(fr_expert_loader *loader, fr_expert_load *load, bool patient)
{
    uploader *u = (uploader *)loader;
    if (load->unfinished) {
        const fr_driver *driver = fr_cuda_enter(u->device);
        const int result =
            (patient ? driver->EventSynchronize : driver->EventQuery)(event_of(u, load));
        if (result == FR_CU_NOT_READY) return FR_LOAD_BUSY;
        load->unfinished = 0;
        load->spoiled = !ok(u, result);
    }
    return load->spoiled ? FR_LOAD_SPOILED : FR_LOAD_DONE;
}

static fr_loader_report report(fr_expert_loader *loader)
{
    const uploader *u = (const uploader *)loader;
    return (fr_loader_report){u->bytes, .error = u->error};
}

static void destroy(fr_expert_loader *loader)
{
    uploader *u = (uploader *)loader;
    const fr_driver *driver = fr_cuda_enter(u->device);
    if (u->stream) {
        driver->StreamSynchronize(u->stream);
        driver->StreamDestroy(u->stream);
    }
    for (size_t i = 0; i < u->slots && u->events[i]; i++) driver->EventDestroy(u->events[i]);
    if (loader->memory)
        fr_cuda_ops.release(&u->device->base, FR_DENSE, loader->memory, u->slots * u->slot_bytes);
    fr_free(u);
}

fr_status fr_cuda_uploader_create(const fr_weights *weights, size_t slots, size_t slot_bytes,
                                  fr_expert_loader **loader, fr_error *error)
{
    uploader *u = fr_alloc_zeroed(1, sizeof *u + slots * sizeof(void *));
    if (!u) return fr_fail_memory(error);
    u->loader = (fr_expert_loader){NULL, start, hurry, cancel, await, report, destroy};
    u->device = (const fr_cuda_device *)weights->devices[FR_GPU];
    u->slots = slots;
    u->slot_bytes = slot_bytes;
    *loader = &u->loader;

    void *memory = NULL;
    const fr_status status =
        fr_cuda_ops.allocate(&u->device->base, FR_DENSE, slots * slot_bytes, &memory, error);
    u->loader.memory = memory;
    FR_TRY(status);
    const fr_driver *driver = &u->device->driver;
    int result = driver->StreamCreate(&u->stream, FR_CU_STREAM_NON_BLOCKING);
    for (size_t i = 0; result == 0 && i < slots; i++)
        result = driver->EventCreate(&u->events[i], FR_CU_EVENT_UNTIMED);
    return fr_cuda_status(u->device, result, "starting the expert cache", error);
}
