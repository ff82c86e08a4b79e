/* A block's threads, as fibers.
 *
 * Each warp runs as far as it can before the next one starts, and blocks, warps and lanes take
 * turns at going first and last. Code that relies on an order which CUDA does not promise fails. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "fiber.h"
#include "standin.h"

typedef enum state { READY, IN_WARP, IN_BLOCK, DONE } state;

typedef struct thread {
    standin_place place;
    fiber context;
    state state;
    int line; /* of the call in which it waits */
    standin_act act;
} thread;

typedef struct warp {
    uint32_t ready;
    uint32_t waiting;
    void *operands[STANDIN_WARP];
} warp;

static _Alignas(16) uint8_t stacks[STANDIN_MAX_THREADS][STANDIN_STACK];
static thread threads[STANDIN_MAX_THREADS];
static warp warps[STANDIN_MAX_THREADS / STANDIN_WARP];
static thread *running;
static fiber scheduler;
static const void *arguments;
static bool backwards;

const standin_place *standin_here;

static void set_running(thread *t)
{
    running = t;
    standin_here = t ? &t->place : NULL;
}

standin_dim standin_thread(void)
{
    return running->place.thread;
}

standin_dim standin_block(void)
{
    return running->place.block;
}

standin_dim standin_block_size(void)
{
    return running->place.launch->block;
}

standin_dim standin_grid_size(void)
{
    return running->place.launch->grid;
}

void standin_fault(const char *format, ...)
{
    fputs("CUDA stand-in: ", stderr);
    if (running) {
        const standin_place *p = &running->place;
        fprintf(stderr, "%s, block (%u, %u, %u), thread %u: ", p->launch->kernel->name, p->block.x,
                p->block.y, p->block.z, p->index);
    }
    va_list values;
    va_start(values, format);
    vfprintf(stderr, format, values);
    va_end(values);
    fputc('\n', stderr);
    abort();
}

static thread *take_ready(size_t index)
{
    warp *w = &warps[index];
    const int lane = backwards ? 31 - __builtin_clz(w->ready) : __builtin_ctz(w->ready);
    w->ready &= ~(1U << lane);
    set_running(&threads[index * STANDIN_WARP + (size_t)lane]);
    running->state = READY;
    return running;
}

/* Goes straight to the warp's next lane, if one can run. */
static void pause_as(state why)
{
    thread *self = running;
    const size_t index = self->place.index / STANDIN_WARP;
    self->state = why;
    fiber_switch(&self->context, warps[index].ready ? &take_ready(index)->context : &scheduler);
}

static void thread_main(void)
{
    running->place.launch->kernel->run(arguments);
    if (!running->place.awaited) standin_fault("it never waited for the kernels before it");
    pause_as(DONE);
}

void standin_sync_block(int line)
{
    running->line = line;
    pause_as(IN_BLOCK);
}

void standin_meet(standin_act act, void *operands, int line)
{
    const unsigned lane = running->place.index % STANDIN_WARP;
    warp *w = &warps[running->place.index / STANDIN_WARP];
    const thread *other = w->waiting ? running - lane + __builtin_ctz(w->waiting) : NULL;
    if (other && (other->act != act || other->line != line))
        standin_fault("a warp has diverged: lanes wait at lines %d and %d", other->line, line);
    running->act = act;
    running->line = line;
    w->operands[lane] = operands;
    if ((w->waiting | 1U << lane) != UINT32_MAX) {
        w->waiting |= 1U << lane;
        pause_as(IN_WARP);
        return;
    }
    act(w->operands);
    w->ready = w->waiting;
    w->waiting = 0;
}

void standin_await_earlier(void)
{
    running->place.awaited = true;
}

static standin_dim split(size_t index, standin_dim size)
{
    return (standin_dim){(unsigned)(index % size.x), (unsigned)(index / size.x % size.y),
                         (unsigned)(index / size.x / size.y)};
}

/* When no thread can run. False if they have all ended. */
static bool open_barrier(unsigned count)
{
    const thread *first = NULL;
    for (unsigned i = 0; i < count; i++) {
        set_running(&threads[i]);
        if (running->state == DONE) continue;
        if (running->state == IN_WARP)
            standin_fault("line %d waits for lanes that never come", running->line);
        if (!first) first = running;
        if (running->line != first->line) {
            standin_fault("a block has diverged: threads wait at lines %d and %d", first->line,
                          running->line);
        }
        warps[i / STANDIN_WARP].ready |= 1U << i % STANDIN_WARP;
    }
    standin_note_block_barrier();
    return first != NULL;
}

static void run_block(const standin_launch *launch, standin_dim block)
{
    const unsigned count = launch->block.x * launch->block.y * launch->block.z;
    const unsigned warp_count = (count + STANDIN_WARP - 1) / STANDIN_WARP;
    standin_start_block(launch->shared);
    for (unsigned i = 0; i < count; i++) {
        thread *t = &threads[i];
        t->place = (standin_place){split(i, launch->block), block, launch, i, false, stacks[i]};
        fiber_start(&t->context, stacks[i], STANDIN_STACK, thread_main);
        warps[i / STANDIN_WARP].ready |= 1U << i % STANDIN_WARP;
    }
    do {
        for (unsigned i = 0; i < warp_count; i++) {
            const unsigned index = backwards ? warp_count - 1 - i : i;
            if (warps[index].ready) fiber_switch(&scheduler, &take_ready(index)->context);
        }
    } while (open_barrier(count));
}

void standin_run(const standin_launch *launch, const void *parameters)
{
    static uint32_t chance = 1;
    chance = chance * 1664525 + 1013904223;
    backwards = chance >> 31;
    arguments = parameters;
    const size_t blocks = (size_t)launch->grid.x * launch->grid.y * launch->grid.z;
    for (size_t i = 0; i < blocks; i++)
        run_block(launch, split(backwards ? blocks - 1 - i : i, launch->grid));
    set_running(NULL);
}
