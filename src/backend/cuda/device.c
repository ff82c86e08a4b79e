/* Finds the driver, opens the first GPU that CUDA_VISIBLE_DEVICES leaves, and fills its table. */
#include <dlfcn.h>
#include <inttypes.h>

#include "backend/cuda/cuda.h"

#ifdef FR_CUDA_IMAGES
#define EMBED(name, path) \
    __asm__(".pushsection .rodata\n.balign 16\nfr_image_" #name ":\n.incbin \"" path \
            "\"\n.popsection"); \
    extern const char fr_image_##name[] __attribute__((visibility("hidden")))
#include FR_CUDA_IMAGES
#else
/* No real driver accepts this. The tests' stand-in does, since it brings the kernels itself. */
static const char NO_IMAGE[64];
static const void *const IMAGES[] = {NO_IMAGE};
#define ORIGIN "this build was made without nvcc"
#endif
_Static_assert(FR_COUNT_OF(IMAGES) <= FR_MAX_MODULES, "each image is a module");

enum { LEAST_MAJOR = 8, FIRST_TO_LAUNCH_EARLY = 90 };

static fr_status find_driver(fr_driver *driver, fr_error *error)
{
    static const struct {
        const char *symbol;
        size_t offset;
    } calls[] = {
#define CALL(name, suffix, ...) {"cu" #name #suffix, offsetof(fr_driver, name)},
        FR_DRIVER_CALLS(CALL)
#undef CALL
    };
    /* It is never closed, because it starts threads of its own. */
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "NVIDIA's driver was not found: %s", dlerror());
    for (size_t i = 0; i < FR_COUNT_OF(calls); i++) {
        void *call = dlsym(library, calls[i].symbol);
        if (!call) {
            return fr_fail(error, FR_ERR_UNSUPPORTED, "NVIDIA's driver is too old: it lacks %s",
                           calls[i].symbol);
        }
        memcpy((char *)driver + calls[i].offset, &call, sizeof call);
    }
    return FR_OK;
}

fr_status fr_cuda_status(const fr_cuda_device *device, int result, const char *doing,
                         fr_error *error)
{
    if (result == 0) return FR_OK;
    const char *text = NULL;
    if (device->driver.GetErrorString(result, &text) != 0 || !text) text = "unknown error";
    const fr_status status = result == FR_CU_OUT_OF_MEMORY ? FR_ERR_MEMORY : FR_ERR_IO;
    return fr_fail(error, status, "the GPU failed while %s: %s (CUDA error %d)", doing, text,
                   result);
}

#define TRY_DRIVER(call, doing) FR_TRY(fr_cuda_status(device, device->driver.call, doing, error))

static fr_status describe(fr_cuda_device *device, fr_error *error)
{
    const int wanted[] = {FR_CU_MAJOR, FR_CU_MINOR, FR_CU_PROCESSORS, FR_CU_MOST_SHARED,
                          FR_CU_CACHE_BYTES};
    int found[FR_COUNT_OF(wanted)] = {0};
    TRY_DRIVER(DeviceGetName(device->base.name, sizeof device->base.name - 1, device->handle),
               "starting");
    for (size_t i = 0; i < FR_COUNT_OF(wanted); i++)
        TRY_DRIVER(DeviceGetAttribute(&found[i], wanted[i], device->handle), "starting");
    device->processors = (size_t)found[2];
    device->most_shared = (size_t)found[3];
    device->cache_bytes = (size_t)found[4];
    if (found[0] >= LEAST_MAJOR) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED, "%s has compute capability %d.%d, but %d.0 is needed",
                   device->base.name, found[0], found[1], LEAST_MAJOR);
}

static fr_status find_kernel(fr_cuda_device *device, const char *name, void **kernel,
                             fr_error *error)
{
    int result = FR_CU_NOT_FOUND;
    for (size_t i = 0; result == FR_CU_NOT_FOUND && i < FR_COUNT_OF(IMAGES); i++)
        result = device->driver.ModuleGetFunction(kernel, device->modules[i], name);
    FR_TRY(fr_cuda_status(device, result, "finding a kernel", error));

    int version = 0;
    int fixed = 0;
    TRY_DRIVER(FuncGetAttribute(&version, FR_CU_KERNEL_PTX_VERSION, *kernel), "loading kernels");
    TRY_DRIVER(FuncGetAttribute(&fixed, FR_CU_KERNEL_SHARED, *kernel), "loading kernels");
    TRY_DRIVER(
        FuncSetAttribute(*kernel, FR_CU_KERNEL_DYNAMIC_SHARED, (int)device->most_shared - fixed),
        "loading kernels");
    /* Code for older GPUs runs on newer ones, but would not wait for its inputs. */
    device->launches_early &= version >= FIRST_TO_LAUNCH_EARLY;
    return FR_OK;
}

static fr_status load_kernels(fr_cuda_device *device, fr_error *error)
{
#define NAME(name, arguments) "fr_kernel_" #name,
    static const char *const names[] = {FR_KERNELS(NAME)};
#undef NAME
    for (size_t i = 0; i < FR_COUNT_OF(IMAGES); i++)
        TRY_DRIVER(ModuleLoadData(&device->modules[i], IMAGES[i]), "loading kernels");
    device->launches_early = true;
    for (size_t i = 0; i < FR_KERNEL_COUNT; i++)
        FR_TRY(find_kernel(device, names[i], &device->kernels[i], error));
    return FR_OK;
}

static fr_status start(fr_cuda_device *device, fr_error *error)
{
    FR_TRY(find_driver(&device->driver, error));
    TRY_DRIVER(Init(0), "starting");
    TRY_DRIVER(DeviceGet(&device->handle, 0), "starting");
    FR_TRY(describe(device, error));
    TRY_DRIVER(DevicePrimaryCtxRetain(&device->context, device->handle), "starting");
    TRY_DRIVER(CtxSetCurrent(device->context), "starting");
    TRY_DRIVER(MemGetInfo(&(size_t){0}, &device->total_bytes), "starting");
    TRY_DRIVER(StreamCreate(&device->stream, FR_CU_STREAM_NON_BLOCKING), "starting");
    const fr_status status = load_kernels(device, error);
    if (status != FR_OK) fr_error_prefix(error, ORIGIN);
    FR_TRY(status);
    return fr_cuda_upload_codebooks(device, error);
}

static fr_status open_gpu(const char *variant, fr_device **device, fr_error *error)
{
    (void)variant;
    fr_cuda_device *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->base = (fr_device){&fr_cuda_ops, .panel = FR_TILE};
    *device = &made->base;
    return start(made, error);
}
static_assert(FR_MAX_PANEL % FR_TILE == 0, "a tile is a panel");

static void close_gpu(fr_device *base)
{
    fr_cuda_device *device = (fr_cuda_device *)base;
    if (device->context) {
        const fr_driver *driver = fr_cuda_enter(device);
        for (size_t i = 0; i < FR_MAX_MODULES; i++) {
            if (device->modules[i]) driver->ModuleUnload(device->modules[i]);
        }
        for (size_t i = 0; i < FR_TYPE_NUMBERS; i++) {
            if (device->codebooks[i]) driver->MemFree(device->codebooks[i]);
        }
        if (device->stream) driver->StreamDestroy(device->stream);
        driver->DevicePrimaryCtxRelease(device->handle);
    }
    fr_free(device);
}

const fr_driver *fr_cuda_enter(const fr_cuda_device *device)
{
    device->driver.CtxSetCurrent(device->context); /* if this fails, so does the next call */
    return &device->driver;
}

static const fr_cuda_device *enter(const fr_device *base)
{
    const fr_cuda_device *device = (const fr_cuda_device *)base;
    fr_cuda_enter(device);
    return device;
}

static uint64_t free_bytes(const fr_device *base)
{
    size_t available = 0;
    size_t total = 0;
    return enter(base)->driver.MemGetInfo(&available, &total) == 0 ? available : 0;
}

static void release(const fr_device *base, fr_memory_kind kind, void *memory, size_t bytes)
{
    (void)bytes;
    const fr_driver *driver = &enter(base)->driver;
    (kind == FR_PINNED ? driver->MemFreeHost : driver->MemFree)(memory);
}

static fr_status allocate(const fr_device *base, fr_memory_kind kind, size_t bytes, void **memory,
                          fr_error *error)
{
    const fr_cuda_device *device = enter(base);
    void *made = NULL;
    bytes = FR_MAX(bytes, 1);
    if (kind == FR_PINNED) {
        TRY_DRIVER(MemHostAlloc(&made, bytes, 0), "pinning the host's memory");
        *memory = made;
        return FR_OK;
    }
    const int result = device->driver.MemAlloc(&made, bytes);
    if (result == FR_CU_OUT_OF_MEMORY) {
        return fr_fail(error, FR_ERR_MEMORY,
                       "%s is out of memory: %zu MiB more is needed, and %" PRIu64 " MiB would fit",
                       base->name, FR_DIV_UP(bytes, 1 << 20), free_bytes(base) >> 20);
    }
    FR_TRY(fr_cuda_status(device, result, "setting memory aside", error));
    *memory = made;
    TRY_DRIVER(MemsetD8Async(made, 0, bytes, device->stream), "clearing memory");
    TRY_DRIVER(StreamSynchronize(device->stream), "clearing memory");
    return FR_OK;
}

static fr_status upload(const fr_device *base, void *to, const void *from, size_t bytes,
                        fr_error *error)
{
    const fr_cuda_device *device = enter(base);
    TRY_DRIVER(MemcpyHtoDAsync(to, from, bytes, device->stream), "taking weights");
    TRY_DRIVER(StreamSynchronize(device->stream), "taking weights");
    return FR_OK;
}

static fr_status copy(const fr_device *base, void *to, const void *from, size_t bytes,
                      fr_error *error)
{
    const fr_cuda_device *device = enter(base);
    TRY_DRIVER(MemcpyDtoDAsync(to, from, bytes, device->stream), "copying weights");
    TRY_DRIVER(StreamSynchronize(device->stream), "copying weights");
    return FR_OK;
}

#define MEMBER(name) .name = fr_cuda_##name,
const fr_device_ops fr_cuda_ops = {.name = "cuda",
                                   .open = open_gpu,
                                   .close = close_gpu,
                                   .allocate = allocate,
                                   .release = release,
                                   .copy = copy,
                                   .free_bytes = free_bytes,
                                   .upload = upload,
                                   FR_CUDA_OPERATIONS(MEMBER)};
