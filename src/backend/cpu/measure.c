/* The machine's two limits, against which benchmarks judge a pass. */
#include <stdatomic.h>

#include "backend/cpu/cpu.h"
#include "base/system.h"

enum {
    SLICE = 4 << 20,
    SLICES = 256, /* together, far larger than any cache */
    DOT_ROUNDS = 1 << 19,
    ATTEMPTS = 9, /* the best counts: other work only ever slows a run down */
};

typedef struct job {
    const fr_kernels *kernels;
    uint8_t *memory;
    atomic_uint_fast64_t work;
} job;

static void fill_slice(void *context, size_t slice, size_t thread)
{
    (void)thread;
    memset(((job *)context)->memory + slice * SLICE, 1, SLICE);
}

static void read_slice(void *context, size_t slice, size_t thread)
{
    (void)thread;
    job *j = context;
    j->kernels->read_memory(j->memory + slice * SLICE, SLICE);
    j->work += SLICE;
}

static void spin(void *context, size_t task, size_t thread)
{
    (void)task, (void)thread;
    job *j = context;
    j->work += j->kernels->spin_dots(DOT_ROUNDS);
}

static double best_rate(fr_backend *backend, fr_task_fn run, job *j, size_t tasks)
{
    double best = 0;
    for (size_t attempt = 0; attempt < ATTEMPTS; attempt++) {
        j->work = 0;
        const double start = fr_now_ms();
        fr_pool_run(backend->pool, run, j, tasks);
        const double rate = (double)j->work / (fr_now_ms() - start) * 1e3;
        best = FR_MAX(best, rate);
    }
    return best;
}

fr_status fr_cpu_read_rate(fr_backend *backend, double *rate, fr_error *error)
{
    const size_t slices = FR_MAX(1, FR_MIN(SLICES, fr_machine_read("").memory / 2 / SLICE));
    job j = {backend->kernels, fr_pages_reserve(slices * SLICE, true), 0};
    if (!j.memory) return fr_fail_memory(error);
    fr_pool_run(backend->pool, fill_slice, &j, slices);
    *rate = best_rate(backend, read_slice, &j, slices);
    fr_pages_release(j.memory, slices * SLICE);
    return FR_OK;
}

double fr_cpu_integer_rate(fr_backend *backend)
{
    job j = {.kernels = backend->kernels};
    return j.kernels->spin_dots ? best_rate(backend, spin, &j, 4 * backend->options.threads) : 0;
}
