/* driver.h - the calls of NVIDIA's driver that we use, found at run time.
 *
 * They are declared here so that the host side builds without the toolkit. Handles and device
 * addresses are plain pointers, and a result is 0 or the driver's error. */
#pragma once

#include <stddef.h>

enum {
    FR_CU_OUT_OF_MEMORY = 2,
    FR_CU_NOT_FOUND = 500,
    FR_CU_NOT_READY = 600,
    FR_CU_PROCESSORS = 16, /* attributes of a device */
    FR_CU_CACHE_BYTES = 38,
    FR_CU_MAJOR = 75,
    FR_CU_MINOR = 76,
    FR_CU_MOST_SHARED = 97,
    FR_CU_KERNEL_SHARED = 1, /* of a kernel */
    FR_CU_KERNEL_PTX_VERSION = 5,
    FR_CU_KERNEL_DYNAMIC_SHARED = 8,
    FR_CU_LAUNCH_EARLY = 6, /* of a launch */
    FR_CU_STREAM_NON_BLOCKING = 1,
    FR_CU_EVENT_UNTIMED = 2,
    FR_CU_CAPTURE_THREAD_LOCAL = 1,
};

typedef struct fr_launch_attribute {
    int id;
    union {
        int number;
        void *aligned;
        char bytes[64];
    } value;
} fr_launch_attribute;

typedef struct fr_launch_config {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared;
    void *stream;
    fr_launch_attribute *attributes;
    unsigned attribute_count;
} fr_launch_config;

/* The name after "cu", the suffix of its symbol, and its parameters. */
#define FR_DRIVER_CALLS(X) \
    X(Init, , unsigned flags) \
    X(GetErrorString, , int result, const char **text) \
    X(DeviceGet, , int *device, int ordinal) \
    X(DeviceGetName, , char *name, int size, int device) \
    X(DeviceGetAttribute, , int *value, int attribute, int device) \
    X(DevicePrimaryCtxRetain, , void **context, int device) \
    X(DevicePrimaryCtxRelease, _v2, int device) \
    X(CtxSetCurrent, , void *context) \
    X(ModuleLoadData, , void **module, const void *image) \
    X(ModuleUnload, , void *module) \
    X(ModuleGetFunction, , void **function, void *module, const char *name) \
    X(FuncGetAttribute, , int *value, int attribute, void *function) \
    X(FuncSetAttribute, , void *function, int attribute, int value) \
    X(MemGetInfo, _v2, size_t *free_bytes, size_t *total_bytes) \
    X(MemAlloc, _v2, void **memory, size_t bytes) \
    X(MemFree, _v2, void *memory) \
    X(MemHostAlloc, , void **memory, size_t bytes, unsigned flags) \
    X(MemFreeHost, , void *memory) \
    X(MemsetD8Async, , void *memory, unsigned char value, size_t bytes, void *stream) \
    X(MemcpyHtoDAsync, _v2, void *to, const void *from, size_t bytes, void *stream) \
    X(MemcpyDtoDAsync, _v2, void *to, const void *from, size_t bytes, void *stream) \
    X(StreamCreate, , void **stream, unsigned flags) \
    X(StreamDestroy, _v2, void *stream) \
    X(StreamSynchronize, , void *stream) \
    X(EventCreate, , void **event, unsigned flags) \
    X(EventDestroy, _v2, void *event) \
    X(EventRecord, , void *event, void *stream) \
    X(EventQuery, , void *event) \
    X(EventSynchronize, , void *event) \
    X(LaunchKernelEx, , const fr_launch_config *config, void *function, void **parameters, \
      void **extra) \
    X(StreamBeginCapture, _v2, void *stream, int mode) \
    X(StreamEndCapture, , void *stream, void **graph) \
    X(GraphInstantiateWithFlags, , void **runnable, void *graph, unsigned long long flags) \
    X(GraphLaunch, , void *runnable, void *stream) \
    X(GraphDestroy, , void *graph) \
    X(GraphExecDestroy, , void *runnable)

typedef struct fr_driver {
#define FR_DRIVER_FIELD(name, suffix, ...) int (*name)(__VA_ARGS__);
    FR_DRIVER_CALLS(FR_DRIVER_FIELD)
#undef FR_DRIVER_FIELD
} fr_driver;
