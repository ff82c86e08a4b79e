/* device.h - one GPU, with our kernels loaded. It belongs to a model's weights.
 *
 * Nothing changes after it is opened, so any thread may use it. */
#pragma once

#include "backend/cuda/driver.h"
#include "backend/cuda/kernels/list.h"
#include "base/error.h"

enum { FR_MAX_MODULES = 16 };

typedef struct fr_device {
    fr_driver driver;
    int handle;
    void *context;
    void *stream; /* for weights */
    void *modules[FR_MAX_MODULES];
    void *kernels[FR_KERNEL_COUNT];
    bool launches_early; /* a kernel may start before the one before it ends */
    size_t processors;
    size_t most_shared; /* bytes for one block */
    size_t cache_bytes; /* of its L2 */
    char name[128];
} fr_device;

/* The first that CUDA_VISIBLE_DEVICES leaves. */
fr_status fr_device_open(fr_device **device, fr_error *error);
void fr_device_close(fr_device *device);

/* Makes it the calling thread's device, which every other call of the driver needs. */
const fr_driver *fr_device_enter(const fr_device *device);

/* Turns the driver's result into a status. `doing` ends the phrase "the GPU failed while". */
fr_status fr_device_status(const fr_device *device, int result, const char *doing, fr_error *error);

uint64_t fr_device_free_bytes(const fr_device *device);

/* Memory on the device, not cleared. */
fr_status fr_device_alloc(const fr_device *device, size_t bytes, void **memory, fr_error *error);
void fr_device_free(const fr_device *device, const void *memory);

/* Both wait for their copy. */
fr_status fr_device_upload(const fr_device *device, void *to, const void *from, size_t bytes,
                           fr_error *error);
fr_status fr_device_copy(const fr_device *device, void *to, const void *from, size_t bytes,
                         fr_error *error);
