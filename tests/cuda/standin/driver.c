/* The device, its context and its kernels. It claims compute capability 9.0, with the least shared
 * memory of any supported device. CUDA_STANDIN_DEVICES=0 takes it away. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"

struct CUctx_st {
    unsigned holders;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct CUctx_st primary;
static _Thread_local CUcontext current;
static standin_kernel *kernels;

bool standin_enter(void)
{
    pthread_mutex_lock(&lock);
    return current && current->holders > 0;
}

void standin_leave(const bool *entered)
{
    (void)entered;
    pthread_mutex_unlock(&lock);
}

void *standin_alloc(size_t size)
{
    void *bytes = calloc(1, size);
    if (!bytes) standin_fault("out of memory");
    return bytes;
}

size_t standin_setting(const char *name, size_t otherwise)
{
    const char *value = getenv(name);
    return value ? strtoull(value, NULL, 10) : otherwise;
}

void standin_register(standin_kernel *kernel)
{
    kernel->next = kernels;
    kernels = kernel;
}

CUresult cuInit(unsigned int Flags)
{
    if (Flags) return CUDA_ERROR_INVALID_VALUE;
    return standin_setting("CUDA_STANDIN_DEVICES", 1) ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuGetErrorString(CUresult error, const char **pStr)
{
    switch (error) {
    case CUDA_ERROR_INVALID_VALUE: *pStr = "invalid argument"; break;
    case CUDA_ERROR_OUT_OF_MEMORY: *pStr = "out of memory"; break;
    case CUDA_ERROR_NO_DEVICE: *pStr = "no CUDA-capable device is detected"; break;
    case CUDA_ERROR_INVALID_DEVICE: *pStr = "invalid device ordinal"; break;
    case CUDA_ERROR_INVALID_CONTEXT: *pStr = "invalid device context"; break;
    case CUDA_ERROR_NOT_FOUND: *pStr = "named symbol not found"; break;
    default: *pStr = "operation not permitted"; break;
    }
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    *device = 0;
    return ordinal == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev)
{
    (void)dev;
    snprintf(name, (size_t)len, "host stand-in");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev)
{
    (void)dev;
    switch (attrib) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *pi = 9; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *pi = 0; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *pi = 4; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *pi = STANDIN_MAX_SHARED; break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *pi = 4096; break;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: *pi = 1000000; break; /* kHz */
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: *pi = 64; break;
    default: standin_fault("device attribute %d is not known here", attrib);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev)
{
    (void)dev;
    pthread_mutex_lock(&lock);
    primary.holders++;
    pthread_mutex_unlock(&lock);
    *pctx = &primary;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev)
{
    (void)dev;
    pthread_mutex_lock(&lock);
    if (primary.holders-- == 0) standin_fault("the context is released once too often");
    if (primary.holders == 0) standin_finish_all();
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext ctx)
{
    current = ctx;
    return CUDA_SUCCESS;
}

/* Every module has all the kernels. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    ENTER();
    *module = (CUmodule)&kernels;
    return image ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuModuleUnload(CUmodule hmod)
{
    ENTER();
    return hmod ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    ENTER();
    if (!hmod) return CUDA_ERROR_INVALID_HANDLE;
    standin_kernel *kernel = kernels;
    while (kernel && strcmp(kernel->name, name) != 0) kernel = kernel->next;
    *hfunc = (CUfunction)kernel;
    return kernel ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

/* Static shared memory cannot be measured here. The compiler checks its limit. */
CUresult cuFuncGetAttribute(int *pi, CUfunction_attribute attrib, CUfunction hfunc)
{
    ENTER();
    switch (attrib) {
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *pi = 0; break;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: *pi = 90; break;
    default: standin_fault("function attribute %d is not known here", attrib);
    }
    return hfunc ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value)
{
    ENTER();
    if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        standin_fault("function attribute %d is not known here", attrib);
    if (value < 0 || value > STANDIN_MAX_SHARED) return CUDA_ERROR_INVALID_VALUE;
    ((standin_kernel *)hfunc)->allowed_shared = (unsigned)value;
    return CUDA_SUCCESS;
}

static void check_limits(const standin_launch *launch)
{
    const standin_kernel *k = launch->kernel;
    const standin_dim grid = launch->grid;
    const uint64_t threads = (uint64_t)launch->block.x * launch->block.y * launch->block.z;
    if (grid.x - 1 >= INT32_MAX || grid.y - 1 >= UINT16_MAX || grid.z - 1 >= UINT16_MAX)
        standin_fault("%s: a grid of %u by %u by %u", k->name, grid.x, grid.y, grid.z);
    if (threads == 0 || threads > k->max_threads || threads > STANDIN_MAX_THREADS)
        standin_fault("%s: %zu threads, of at most %u", k->name, (size_t)threads, k->max_threads);
    if (launch->shared > k->allowed_shared) {
        standin_fault("%s: %u bytes of shared memory, of at most %u", k->name, launch->shared,
                      k->allowed_shared);
    }
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction f, void **kernelParams,
                          void **extra)
{
    ENTER();
    if (!f || extra) return CUDA_ERROR_INVALID_VALUE;
    for (unsigned i = 0; i < config->numAttrs; i++) {
        if (config->attrs[i].id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION ||
            config->attrs[i].value.programmaticStreamSerializationAllowed != 1)
            standin_fault("launch attribute %d is not known here", config->attrs[i].id);
    }
    const standin_launch launch = {(const standin_kernel *)f,
                                   {config->gridDimX, config->gridDimY, config->gridDimZ},
                                   {config->blockDimX, config->blockDimY, config->blockDimZ},
                                   config->sharedMemBytes};
    check_limits(&launch);
    return standin_queue_launch(config->hStream, &launch, kernelParams[0]);
}
