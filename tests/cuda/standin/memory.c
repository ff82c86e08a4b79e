/* Device memory and pinned memory.
 *
 * Device memory starts as NaNs, has gaps between allocations, and is unmapped while the host runs.
 * CUDA_STANDIN_MIB sets its size, and CUDA_STANDIN_PINNED_MIB how much may be pinned. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "calls.h"

enum { GRAIN = 256 /* cuMemAlloc's alignment */, GAP = 4 * GRAIN, PAGE = 2 << 20 };
static const size_t SPAN = (size_t)1 << 34;

typedef struct block {
    uint8_t *bytes;
    size_t size;
    struct block *next;
} block;

static uint8_t *arena;
static uint16_t *usable; /* the bytes of each grain that are allocated */
static size_t top;       /* addresses are used again only when all have been freed */
static size_t used;
static size_t used_pinned;
static block *device;
static block *pinned;

static size_t total_memory(void)
{
    return standin_setting("CUDA_STANDIN_MIB", 2048) << 20;
}

bool standin_take(size_t bytes)
{
    if (used + bytes > total_memory()) return false;
    used += bytes;
    return true;
}

void standin_give_back(size_t bytes)
{
    used -= bytes;
}

/* The driver gives a large allocation whole pages of 2 MiB. */
static size_t footprint(size_t size)
{
    const size_t page = size > 1 << 20 ? 2 << 20 : GRAIN;
    return (size + page - 1) / page * page;
}

bool standin_is_device(const void *address, size_t size)
{
    const size_t first = (uintptr_t)address - (uintptr_t)arena;
    if (first >= top || size > top - first) return false;
    const size_t last = first + size - 1;
    for (size_t grain = first / GRAIN; grain < last / GRAIN; grain++) {
        if (usable[grain] != GRAIN) return false;
    }
    return last % GRAIN < usable[last / GRAIN];
}

bool standin_is_pinned(const void *address, size_t size)
{
    for (const block *b = pinned; b; b = b->next) {
        const size_t offset = (uintptr_t)address - (uintptr_t)b->bytes;
        if (offset < b->size && size <= b->size - offset) return true;
    }
    return false;
}

void standin_open_memory(bool open)
{
    if (top) mprotect(arena, (top + PAGE - 1) / PAGE * PAGE, open ? PROT_READ | PROT_WRITE : 0);
}

static void *reserve(size_t size, int protection)
{
    void *bytes = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED) standin_fault("cannot reserve %zu bytes", size);
    return bytes;
}

static void remember(block **list, void *bytes, size_t size)
{
    block *added = standin_alloc(sizeof *added);
    *added = (block){bytes, size, *list};
    *list = added;
}

/* Waits for the device, as the driver does. Returns the block's size. */
static size_t forget(block **list, const void *bytes)
{
    standin_finish_all();
    while (*list && (*list)->bytes != bytes) list = &(*list)->next;
    block *found = *list;
    if (!found) standin_fault("%p is freed, but was not allocated that way", bytes);
    const size_t size = found->size;
    *list = found->next;
    free(found);
    return size;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize)
{
    ENTER();
    if (bytesize == 0) return CUDA_ERROR_INVALID_VALUE;
    if (bytesize > SPAN || !standin_take(footprint(bytesize))) return CUDA_ERROR_OUT_OF_MEMORY;
    if (!arena) {
        /* Huge pages are quick to fill, and to open and close. */
        arena = reserve(SPAN + PAGE, PROT_NONE);
        arena += -(uintptr_t)arena % PAGE;
        madvise(arena, SPAN, MADV_HUGEPAGE);
        usable = reserve(SPAN / GRAIN * sizeof *usable, PROT_READ | PROT_WRITE);
    }
    uint8_t *bytes = arena + top + GAP;
    for (size_t at = 0; at < bytesize; at += GRAIN)
        usable[(top + GAP + at) / GRAIN] =
            (uint16_t)(bytesize - at < GRAIN ? bytesize - at : GRAIN);
    top += GAP + (bytesize + GRAIN - 1) / GRAIN * GRAIN;
    if (top > SPAN) standin_fault("out of addresses");
    standin_open_memory(true);
    memset(bytes, 0xFF, bytesize);
    standin_open_memory(false);
    remember(&device, bytes, bytesize);
    *dptr = (uintptr_t)bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr dptr)
{
    ENTER();
    if (!dptr) return CUDA_SUCCESS;
    const size_t size = forget(&device, standin_pointer(dptr));
    memset(usable + (dptr - (uintptr_t)arena) / GRAIN, 0,
           (size + GRAIN - 1) / GRAIN * sizeof *usable);
    standin_give_back(footprint(size));
    if (!device) top = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total)
{
    ENTER();
    *total = total_memory();
    *free = *total > used ? *total - used : 0;
    return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **pp, size_t bytesize, unsigned int Flags)
{
    ENTER();
    (void)Flags;
    if (bytesize == 0) return CUDA_ERROR_INVALID_VALUE;
    if (used_pinned + bytesize > standin_setting("CUDA_STANDIN_PINNED_MIB", 1 << 20) << 20)
        return CUDA_ERROR_OUT_OF_MEMORY;
    if (posix_memalign(pp, GRAIN, bytesize) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
    memset(*pp, 0xFF, bytesize);
    used_pinned += bytesize;
    remember(&pinned, *pp, bytesize);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *p)
{
    ENTER();
    used_pinned -= forget(&pinned, p);
    free(p);
    return CUDA_SUCCESS;
}
