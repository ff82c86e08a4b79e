/* cuda.h - an NVIDIA GPU as a device, and a back end's queue of launches on it.
 *
 * Launches are only listed until the host needs a result. A list that comes again, byte for byte,
 * becomes a CUDA graph, so whatever changes from step to step belongs in memory and not in a
 * kernel's arguments. The first failure sticks, and nothing runs after it. */
#pragma once

#include "backend/cuda/driver.h"
#include "backend/cuda/kernels/list.h"
#include "backend/device.h"

extern const fr_device_ops fr_cuda_ops;

#define FR_CUDA_OPERATIONS(X) \
    FR_OPERATIONS(X) \
    X(pack) \
    X(panel_bytes) \
    X(uploader_create) X(top_logits) X(backend_read_rate) X(send) X(receive) X(submit) X(wait)
#define FR_CUDA_OPERATION(name) FR_OP_TYPE(name) fr_cuda_##name;
FR_CUDA_OPERATIONS(FR_CUDA_OPERATION)

/* ---- The GPU, with our kernels loaded ---- */

enum { FR_MAX_MODULES = 16, FR_TYPE_NUMBERS = FR_TYPE_FP8 + 1 };

typedef struct fr_cuda_device {
    fr_device base;
    fr_driver driver;
    int handle;
    void *context;
    void *stream; /* for weights */
    void *modules[FR_MAX_MODULES];
    void *kernels[FR_KERNEL_COUNT];
    uint32_t *codebooks[FR_TYPE_NUMBERS]; /* in its memory, for the types that have one */
    bool launches_early;                  /* a kernel may start before the one before it ends */
    size_t processors;
    size_t most_shared; /* bytes for one block */
    size_t cache_bytes; /* of its L2 */
    size_t total_bytes;
} fr_cuda_device;

/* Makes it the calling thread's device, which every other call of the driver needs. */
const fr_driver *fr_cuda_enter(const fr_cuda_device *device);

/* Turns the driver's result into a status. `doing` ends the phrase "the GPU failed while". */
fr_status fr_cuda_status(const fr_cuda_device *device, int result, const char *doing,
                         fr_error *error);

/* ---- Its state in a back end ---- */

typedef struct fr_queue_counts {
    uint64_t launches; /* of kernels, by themselves or in a graph */
    uint64_t graphs_made;
    uint64_t graphs_run;
    uint64_t bytes_read; /* by the host */
} fr_queue_counts;

typedef struct fr_cuda {
    const fr_cuda_device *device;
    fr_backend *backend;
    fr_backend_options options; /* with only the GPU's layers */
    void *stream;
    fr_queue_counts counts;

    struct fr_launch_queue *queue;
    uint8_t *staging; /* pinned */
    size_t staged;

    fr_input_slab *quantized; /* the latest input of an integer product */
    size_t quantized_slabs;
    uint64_t quantized_version; /* of the rows that it was made from, or 0 */
    float *spare; /* for one operation: as many rows as a pass, and as wide as any input */
    size_t spare_floats;
    float *reduced; /* [rows][rank], for adapters */

    struct fr_cuda_description *description; /* of the latest batch */
    struct fr_cuda_attention *attention;
    fr_delta_args recurrent; /* the part that never changes */
    struct fr_cuda_experts *experts;
} fr_cuda;

static inline fr_cuda *fr_cuda_of(const fr_backend *backend)
{
    return backend->state[FR_GPU];
}

/* The parts of fr_cuda_start. */
void fr_cuda_start_batch(fr_cuda *cuda);
void fr_cuda_start_attention(fr_cuda *cuda);
void fr_cuda_start_recurrent(fr_cuda *cuda);
void fr_cuda_start_experts(fr_cuda *cuda);

/* ---- Launches ---- */

typedef struct fr_grid {
    uint32_t x, y, z; /* blocks; y and z may be left at 0 for 1 */
    uint32_t threads;
    uint32_t shared; /* dynamic bytes */
} fr_grid;

/* Copies the arguments. A grid with an x of 0 runs nothing. */
void fr_cuda_launch(fr_cuda *cuda, fr_kernel kernel, fr_grid grid, const void *arguments,
                    size_t size);

#define FR_LAUNCH(cuda, name, grid, arguments) \
    fr_cuda_launch(cuda, FR_KERNEL_##name, grid, (const fr_args_##name *){arguments}, \
                   sizeof(fr_args_##name))

/* Sizes that creep up are rounded like this, or each would need a graph of its own. */
static inline size_t fr_power_of_two(size_t least)
{
    size_t power = 1;
    while (power < least) power *= 2;
    return power;
}

/* ---- Memory ---- */

enum { FR_STAGING = 8 << 20, FR_MOST_STAGED = FR_STAGING / 4 };

static inline void *fr_cuda_alloc(fr_cuda *cuda, size_t bytes)
{
    return fr_backend_reserve(cuda->backend, FR_GPU, FR_DENSE, 1, bytes);
}

static inline void *fr_cuda_alloc_pinned(fr_cuda *cuda, size_t bytes)
{
    return fr_backend_reserve(cuda->backend, FR_GPU, FR_PINNED, 1, bytes);
}

/* A pinned copy of at most FR_MOST_STAGED bytes, for the next launch to read once. Without `from`
 * it is room for that launch to write, which the host may read just after it has finished. */
void *fr_cuda_stage(fr_cuda *cuda, const void *from, size_t bytes);

/* Among device and pinned memory. */
void fr_cuda_copy(fr_cuda *cuda, void *to, const void *from, size_t bytes);

/* ---- A pass, which the GPU learns of in memory, so that the launches stay the same ---- */

/* Uploads the batch unless it is the one that is there. */
fr_device_batch fr_cuda_batch(fr_cuda *cuda, const fr_batch *batch);

/* All but its position and its pages. */
fr_device_path *fr_cuda_stage_path(fr_cuda *cuda, const fr_segment *segment, const uint32_t *path,
                                   size_t length);

/* Of a segment's page `index`. */
fr_page_numbers fr_page_numbers_of(const fr_cuda *cuda, const fr_segment *segment, size_t index);

/* ---- The operands of products ---- */

fr_device_matrix fr_cuda_matrix(const fr_matrix *matrix);

/* A lane's codes of one slab, while they are packed. */
typedef struct fr_lane_codes {
    uint32_t words[FR_FRAGMENTS];
} fr_lane_codes;

/* Adds a block of a type with a codebook to its stretch, which starts as zeros. `multipliers` and
 * `header` are the channel's. */
void fr_cuda_pack_runs(fr_type type, const uint8_t *block, size_t channel,
                       fr_lane_codes lanes[2][FR_WARP], uint8_t *multipliers, uint8_t *header);

/* Fills device->codebooks, which the device releases as it closes. */
fr_status fr_cuda_upload_codebooks(fr_cuda_device *device, fr_error *error);

/* RMS-norms each stretch of `size` of `in`, which has the shape of `out`. The weight covers one
 * stretch, or several in turn. */
void fr_cuda_norm(fr_cuda *cuda, const float *in, const fr_vector *norm_weight, size_t size,
                  float epsilon, fr_rows *out);

/* The rows as an input: `quantized` for integer types too, until the next rows are. */
fr_device_input fr_cuda_input(fr_cuda *cuda, const fr_rows *rows, bool quantized);

/* Quantizes the first `inputs` of each of an input's rows of floats into fr_slabs_for(rows, inputs)
 * slabs. */
void fr_cuda_quantize(fr_cuda *cuda, fr_device_input input, size_t rows, size_t inputs);

static inline size_t fr_slabs_for(size_t rows, size_t inputs)
{
    return FR_DIV_UP(rows, FR_TILE_ROWS) * FR_DIV_UP(inputs, FR_SLAB);
}
