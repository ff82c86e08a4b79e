/* calls.h - what the files that implement the driver's calls share. They are compiled against
 * NVIDIA's own header, so the names and signatures are the real ones. */
#pragma once

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "standin.h"

/* Takes the lock. False if the calling thread has no context. */
bool standin_enter(void);
void standin_leave(const bool *entered);

/* Starts a call that needs a context, and holds the lock until it returns. */
#define ENTER() \
    __attribute__((cleanup(standin_leave))) const bool entered = standin_enter(); \
    if (!entered) return CUDA_ERROR_INVALID_CONTEXT

static inline void *standin_pointer(CUdeviceptr address)
{
    return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

void *standin_alloc(size_t size);

/* The value of an environment variable, or `otherwise`. */
size_t standin_setting(const char *name, size_t otherwise);

/* Of the device's memory. False if less is free. */
bool standin_take(size_t bytes);
void standin_give_back(size_t bytes);

/* Runs all that has been queued on any stream. */
void standin_finish_all(void);

/* Copies the parameters. */
CUresult standin_queue_launch(CUstream stream, const standin_launch *launch,
                              const void *parameters);
