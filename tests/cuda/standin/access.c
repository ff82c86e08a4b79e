/* Checks every load and store of a kernel.
 *
 * The kernels are compiled with -fsanitize=thread, which makes each access call a function. Those
 * functions are here, in place of the sanitizer's. They allow only memory that a GPU could reach,
 * and find threads that share a byte of shared memory with no barrier between them. */
#include <stdlib.h>
#include <string.h>

#include "standin.h"

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names, and the compiler's */
#define LOCAL __attribute__((visibility("hidden")))
extern LOCAL const char __ehdr_start[], _end[];

/* The kernels' `__shared__` variables are their only data that starts as zeros. This file is linked
 * just before them, and has no other such data, so all shared memory lies from here to the end. */
static _Alignas(128) uint8_t dynamic[STANDIN_MAX_SHARED + 4096];

/* Who touched a byte, and when. The clock ticks at each barrier. */
typedef struct touch {
    uint64_t time : 54;
    uint64_t thread : 10;
} touch;

typedef struct history {
    touch write;
    touch read;
} history;

static struct {
    uint64_t now;
    uint64_t block_start;
    uint64_t block_barrier;
    uint64_t warp_barriers[STANDIN_MAX_THREADS / STANDIN_WARP];
    unsigned dynamic_size;
    history *bytes;
} shared = {.now = 1};

void *standin_dynamic_shared(void)
{
    return dynamic;
}

void standin_start_block(unsigned dynamic_shared)
{
    if (!shared.bytes) shared.bytes = calloc((uintptr_t)_end - (uintptr_t)dynamic, sizeof(history));
    if (!shared.bytes) standin_fault("out of memory");
    shared.block_start = shared.block_barrier = ++shared.now;
    shared.dynamic_size = dynamic_shared;
}

void standin_note_block_barrier(void)
{
    shared.block_barrier = ++shared.now;
}

void standin_note_warp_barrier(unsigned warp)
{
    shared.warp_barriers[warp] = ++shared.now;
}

static bool is_shared(const void *address)
{
    return (uintptr_t)address >= (uintptr_t)dynamic && (uintptr_t)address < (uintptr_t)_end;
}

static bool races(touch earlier, unsigned thread)
{
    const unsigned warp = thread / STANDIN_WARP;
    return earlier.time >= shared.block_barrier && earlier.thread != thread &&
           (earlier.thread / STANDIN_WARP != warp || earlier.time >= shared.warp_barriers[warp]);
}

/* What this access makes of a byte's history. */
static history touched(history h, size_t offset, bool write)
{
    const touch own = {shared.now, standin_here->index};
    const bool read_meanwhile = races(h.read, own.thread);
    if (races(h.write, own.thread) || (write && read_meanwhile)) {
        const touch other = write && read_meanwhile ? h.read : h.write;
        standin_fault("it races with thread %u for byte %zu of shared memory",
                      (unsigned)other.thread, offset);
    }
    if (write) return (history){own, h.read};
    return (history){h.write, read_meanwhile ? h.read : own};
}

/* Atomic operations count as reads, since they do not race with each other. */
static void access_shared(uint8_t *bytes, size_t size, bool write)
{
    const size_t offset = (uintptr_t)bytes - (uintptr_t)dynamic;
    if (offset < sizeof dynamic && offset + size > shared.dynamic_size) {
        standin_fault("byte %zu of shared memory is past the %u that the launch asked for",
                      offset + size - 1, shared.dynamic_size);
    }
    history *h = shared.bytes + offset;
    for (size_t i = 0; i < size;) {
        /* Neighbours mostly have one history, and so one verdict. */
        const history before = h[i], after = touched(before, offset + i, write);
        const bool never_written = after.write.time < shared.block_start;
        do {
            if (never_written) bytes[i] = 0xFF; /* a NaN */
            h[i++] = after;
        } while (i < size && memcmp(&h[i], &before, sizeof before) == 0);
    }
}

static __attribute__((noinline)) void access_beyond_stack(const void *address, size_t size,
                                                          standin_use use)
{
    const bool write = use != STANDIN_READ;
    if (is_shared(address)) {
        access_shared((uint8_t *)address, size, use == STANDIN_WRITE);
        return;
    }
    if (!write && (uintptr_t)address >= (uintptr_t)__ehdr_start &&
        (uintptr_t)address < (uintptr_t)dynamic)
        return; /* a constant */
    if (!standin_is_device(address, size) && !standin_is_pinned(address, size)) {
        standin_fault("it %s %zu bytes at %p, outside every allocation that a device can reach",
                      write ? "writes" : "reads", size, address);
    }
    if (!standin_here->awaited)
        standin_fault("it touches memory while earlier kernels may still run");
}

void standin_access(const void *address, size_t size, standin_use use)
{
    if (standin_here && (uintptr_t)address - (uintptr_t)standin_here->stack >= STANDIN_STACK)
        access_beyond_stack(address, size, use);
}

#define HOOK(name, size, use) \
    LOCAL void name(const void *address); \
    void name(const void *address) \
    { \
        standin_access(address, size, use); \
    }
#define HOOKS(size) \
    HOOK(__tsan_read##size, size, STANDIN_READ) \
    HOOK(__tsan_write##size, size, STANDIN_WRITE) \
    HOOK(__tsan_unaligned_read##size, size, STANDIN_READ) \
    HOOK(__tsan_unaligned_write##size, size, STANDIN_WRITE)
HOOKS(1)
HOOKS(2)
HOOKS(4)
HOOKS(8)
HOOKS(16)

LOCAL void __tsan_read_range(const void *address, size_t size);
void __tsan_read_range(const void *address, size_t size)
{
    standin_access(address, size, STANDIN_READ);
}

LOCAL void __tsan_write_range(const void *address, size_t size);
void __tsan_write_range(const void *address, size_t size)
{
    standin_access(address, size, STANDIN_WRITE);
}

LOCAL void __tsan_init(void);
void __tsan_init(void)
{
}
/* NOLINTEND(bugprone-reserved-identifier) */
