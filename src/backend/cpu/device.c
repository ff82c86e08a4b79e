/* The CPU's table, its memory and threads, and the machine's limits that benchmarks judge by. */
#include <stdatomic.h>
#include <stdio.h>

#include "backend/cpu/cpu.h"
#include "base/system.h"

typedef struct cpu_device {
    fr_device base;
    const fr_kernels *kernels;
} cpu_device;

static fr_status open_tier(const char *tier, fr_device **device, fr_error *error)
{
    const fr_kernels *kernels = NULL;
    FR_TRY(fr_kernels_find(tier, &kernels, error));
    cpu_device *made = fr_alloc(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    *made = (cpu_device){{&fr_cpu_ops, .panel = kernels->panel}, kernels};
    snprintf(made->base.name, sizeof made->base.name, "%s", kernels->name);
    *device = &made->base;
    return FR_OK;
}

static void close_tier(fr_device *device)
{
    fr_free(device);
}

const fr_kernels *fr_kernels_of(const fr_weights *weights)
{
    return ((const cpu_device *)weights->devices[FR_HOST])->kernels;
}

static const fr_logit_kernels *logit_kernels(const fr_device *device)
{
    const fr_kernels *kernels =
        device ? ((const cpu_device *)device)->kernels : &fr_kernels_portable;
    if (!device) fr_kernels_find(NULL, &kernels, NULL);
    return &kernels->logits;
}

static fr_status allocate(const fr_device *device, fr_memory_kind kind, size_t bytes, void **memory,
                          fr_error *error)
{
    (void)device;
    *memory = fr_pages_reserve(bytes, kind == FR_DENSE);
    return *memory ? FR_OK : fr_fail_memory(error);
}

static void release(const fr_device *device, fr_memory_kind kind, void *memory, size_t bytes)
{
    (void)device, (void)kind;
    fr_pages_release(memory, bytes);
}

static fr_status copy(const fr_device *device, void *to, const void *from, size_t bytes,
                      fr_error *error)
{
    (void)device, (void)error;
    memcpy(to, from, bytes);
    return FR_OK;
}

static size_t panel_bytes(const fr_device *device, const fr_type_info *type, size_t inputs)
{
    return device->panel * fr_type_bytes(type, inputs);
}

static void pack(const fr_device *device, const fr_type_info *type, const uint8_t *rows,
                 size_t inputs, uint8_t *panel)
{
    ((const cpu_device *)device)->kernels->pack(type, rows, inputs, panel);
}

void fr_cpu_start(fr_backend *b, const fr_backend_options *o)
{
    fr_cpu *cpu = b->state[FR_HOST] = fr_backend_alloc(b, 1, sizeof *cpu);
    if (!cpu) return;
    *cpu = (fr_cpu){b, fr_kernels_of(b->weights), *o, .pool = o->pool};
    if (!cpu->pool) (void)fr_pool_create(o->threads, &cpu->pool, &b->failure);
    fr_cpu_start_pages(cpu);
    if (b->failure.status != FR_OK) return;

    const size_t widest_input = b->weights->widest_input;
    const size_t scratch =
        FR_MAX(fr_project_scratch_size(o->max_rows, widest_input), fr_attend_scratch_size(cpu));
    cpu->scratch_per_thread = FR_ROUND_UP(scratch, 2 * FR_CACHE_LINE);
    cpu->scratch = fr_backend_reserve(b, FR_HOST, FR_SPARSE, o->threads, cpu->scratch_per_thread);
    cpu->groups_per_input = o->max_rows * FR_DIV_UP(widest_input, FR_INPUT_GROUP);
    cpu->quantized = fr_backend_reserve(
        b, FR_HOST, FR_DENSE, FR_MAX_PROJECTIONS * cpu->groups_per_input, sizeof(fr_input_group));
    cpu->reduced = fr_backend_reserve(b, FR_HOST, FR_SPARSE, o->max_rows,
                                      sizeof(float) * FR_MAX_PROJECTIONS * FR_MAX_RANK);
    if (o->recurrent.layers) fr_cpu_start_recurrent(cpu);
    if (b->weights->mixtures &&
        (b->weights->mixtures->router->side == FR_HOST || b->router.host_in))
        fr_cpu_start_experts(cpu);
}

void fr_cpu_stop(fr_backend *backend)
{
    const fr_cpu *cpu = fr_cpu_of(backend);
    if (!cpu->options.pool) fr_pool_free(cpu->pool);
}

/* ---- The machine's two limits ---- */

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

static double best_rate(fr_cpu *cpu, fr_task_fn run, job *j, size_t tasks)
{
    double best = 0;
    for (size_t attempt = 0; attempt < ATTEMPTS; attempt++) {
        j->work = 0;
        const double start = fr_now_ms();
        fr_pool_run(cpu->pool, run, j, tasks);
        const double rate = (double)j->work / (fr_now_ms() - start) * 1e3;
        best = FR_MAX(best, rate);
    }
    return best;
}

static fr_status read_rate(fr_backend *backend, double *rate, fr_error *error)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    const uint64_t room = fr_memory_left(0) / 2;
    const size_t slices = FR_MAX(1, FR_MIN(SLICES, room / SLICE));
    job j = {cpu->kernels, fr_pages_reserve(slices * SLICE, true), 0};
    if (!j.memory) return fr_fail_memory(error);
    fr_pool_run(cpu->pool, fill_slice, &j, slices);
    *rate = best_rate(cpu, read_slice, &j, slices);
    fr_pages_release(j.memory, slices * SLICE);
    return FR_OK;
}

static double integer_rate(fr_backend *backend)
{
    fr_cpu *cpu = fr_cpu_of(backend);
    job j = {.kernels = cpu->kernels};
    return j.kernels->spin_dots ? best_rate(cpu, spin, &j, 4 * cpu->options.threads) : 0;
}

#define MEMBER(name) .name = fr_cpu_##name,
const fr_device_ops fr_cpu_ops = {.name = "cpu",
                                  .open = open_tier,
                                  .close = close_tier,
                                  .allocate = allocate,
                                  .release = release,
                                  .copy = copy,
                                  .panel_bytes = panel_bytes,
                                  .pack = pack,
                                  .logit_kernels = logit_kernels,
                                  .backend_read_rate = read_rate,
                                  .backend_integer_rate = integer_rate,
                                  FR_OPERATIONS(MEMBER) FR_HOST_OPERATIONS(MEMBER)};
