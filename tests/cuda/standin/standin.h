/* standin.h - a library that takes the place of NVIDIA's driver and runs the kernels' own source on
 * the host. This is what its files share.
 *
 * It is stricter than a GPU: what would be undefined there ends the process here, with a message.
 * One lock covers every call. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    STANDIN_WARP = 32,
    STANDIN_MAX_THREADS = 1024,
    STANDIN_MAX_PARAMETERS = 4096,
    STANDIN_PLAIN_SHARED = 48 << 10,   /* more needs a function attribute */
    STANDIN_MAX_SHARED = 99 << 10,     /* the least that any of sm_80 to sm_120 allows */
    STANDIN_STACK = (128 << 10) + 320, /* so that their tops fall in different cache sets */
};

typedef struct standin_dim {
    unsigned x, y, z;
} standin_dim;

typedef struct standin_kernel {
    const char *name;
    void (*run)(const void *parameters);
    size_t parameter_size;
    unsigned max_threads;
    unsigned allowed_shared;
    struct standin_kernel *next;
} standin_kernel;

typedef struct standin_launch {
    const standin_kernel *kernel;
    standin_dim grid;
    standin_dim block;
    unsigned shared;
} standin_launch;

/* ---- driver.c ---- */

void standin_register(standin_kernel *kernel);

/* ---- threads.c ---- */

typedef struct standin_place {
    standin_dim thread;
    standin_dim block;
    const standin_launch *launch;
    unsigned index; /* of the thread in its block */
    bool awaited;
    const uint8_t *stack;
} standin_place;

void standin_run(const standin_launch *launch, const void *parameters);

/* NULL outside a kernel. */
extern __attribute__((visibility("hidden"))) const standin_place *standin_here;

/* These never change for the thread that asks. */
__attribute__((const)) standin_dim standin_thread(void);
__attribute__((const)) standin_dim standin_block(void);
__attribute__((const)) standin_dim standin_block_size(void);
__attribute__((const)) standin_dim standin_grid_size(void);

/* Names the kernel and the thread, if there is one. */
__attribute__((noreturn, format(printf, 1, 2))) void standin_fault(const char *format, ...);

void standin_sync_block(int line);

/* A warp's lanes meet, and the last to come calls `act` with all of their operands. */
typedef void (*standin_act)(void *const operands[STANDIN_WARP]);
void standin_meet(standin_act act, void *operands, int line);

/* A kernel may start early, so it may not touch device memory before it has called this. */
void standin_await_earlier(void);

/* ---- warp.c ---- */

uint64_t standin_shuffle(uint64_t value, unsigned source, int line);
void standin_sync_warp(int line);

/* One lane's registers for mma.m16n8 on signed bytes: `steps` of `b`, and twice as many of `a`. */
typedef struct standin_mma {
    unsigned steps;
    const uint32_t *a;
    const uint32_t *b;
    int *sums; /* four */
} standin_mma;

void standin_multiply(standin_mma *operands, int line);

/* ---- access.c ---- */

void *standin_dynamic_shared(void);
void standin_start_block(unsigned dynamic_shared);
void standin_note_block_barrier(void);
void standin_note_warp_barrier(unsigned warp);

typedef enum standin_use { STANDIN_READ, STANDIN_WRITE, STANDIN_ATOMIC } standin_use;

/* Faults unless the running thread may touch these bytes now. */
void standin_access(const void *address, size_t size, standin_use use);

/* ---- memory.c ---- */

bool standin_is_device(const void *address, size_t size);
bool standin_is_pinned(const void *address, size_t size);

/* The host can touch device memory only while it is open. */
void standin_open_memory(bool open);

#ifdef __cplusplus
}
#endif
