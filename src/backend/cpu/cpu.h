/* cpu.h - the CPU as a device: its state in a back end, shared by the files of its operations. */
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/device.h"

extern const fr_device_ops fr_cpu_ops;

#define FR_CPU_OPERATION(name) FR_OP_TYPE(name) fr_cpu_##name;
FR_OPERATIONS(FR_CPU_OPERATION)
FR_HOST_OPERATIONS(FR_CPU_OPERATION)

/* The tier called `name`, if this processor runs it. NULL asks for the fastest that it does. */
fr_status fr_kernels_find(const char *name, const fr_kernels **kernels, fr_error *error);

/* The tier that these weights were opened with. */
const fr_kernels *fr_kernels_of(const fr_weights *weights);

/* Consecutive rows of a segment that attend together: a whole tree, or a chain's within a page. */
typedef struct fr_row_block {
    const fr_segment *segment;
    size_t first_row;
    size_t rows;
} fr_row_block;

enum { FR_REMEMBERED_PRODUCTS = 1024 };

typedef struct fr_cpu {
    fr_backend *backend;
    const fr_kernels *kernels;
    fr_backend_options options; /* with only the host's layers */
    fr_pool *pool;

    uint8_t *scratch; /* a slice for each thread */
    size_t scratch_per_thread;
    fr_input_group *quantized; /* a slice for each projection's input */
    size_t groups_per_input;
    float *reduced;                              /* see fr_lora_term */
    fr_reading products[FR_REMEMBERED_PRODUCTS]; /* in the order in which the last pass ran them */
    size_t product;                              /* the latest */

    struct fr_stored_layer *layers;
    uint8_t *pages[2]; /* of layers without a window, and with: [page][layer][head] */
    size_t page_bytes[2];
    uint8_t *drafts; /* keys and values of trees' rows: [output][layer][head] */
    size_t draft_bytes;
    fr_row_block *blocks;
    float *partials; /* what single pages give each query */

    struct fr_cpu_recurrent *recurrent;
    struct fr_cpu_experts *experts;
} fr_cpu;

static inline fr_cpu *fr_cpu_of(const fr_backend *backend)
{
    return backend->state[FR_HOST];
}

static inline void *fr_thread_scratch(const fr_cpu *cpu, size_t thread)
{
    return cpu->scratch + thread * cpu->scratch_per_thread;
}

/* Squared ReLU, which keeps a NaN. It is too light to need a kernel for each tier. */
static inline void fr_square_positives(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const float positive = 0 > values[i] ? 0 : values[i];
        values[i] = positive * positive;
    }
}

/* The parts of fr_cpu_start. */
void fr_cpu_start_pages(fr_cpu *cpu);
void fr_cpu_start_recurrent(fr_cpu *cpu);
void fr_cpu_start_experts(fr_cpu *cpu);

/* What one thread needs. */
size_t fr_project_scratch_size(size_t max_rows, size_t widest_input);
size_t fr_attend_scratch_size(const fr_cpu *cpu);

/* Calls `run` for each of `count` rows or other pieces, on as many threads as the work pays for.
 * A piece takes about as long as norming `cost` floats. */
void fr_each_piece(fr_cpu *cpu, void (*run)(void *job, size_t piece), void *job, size_t count,
                   size_t cost);

/* Leaves the chosen experts, best first, with ties going to the lower. They are distinct whatever
 * the logits hold. `logits` is overwritten. */
void fr_choose_experts(const fr_mixture *mixture, float *logits, int32_t *experts, float *weights);
