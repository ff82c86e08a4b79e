/* rows.h - the arguments of rows.cu. Most grids are rows, then runs of columns. */
#pragma once

#include "backend/cuda/kernels/matrix.h"
#include "backend/grid_cell.h"

enum { FR_ROW_THREADS = 256, FR_NORM_THREADS = 512, FR_COPY_UNIT = 16 };

typedef struct fr_copy_args {
    void *to;
    const void *from;
    uint64_t bytes;
} fr_copy_args;

typedef struct fr_embed_args {
    fr_device_matrix table;
    const int32_t *tokens;
    float *out;
} fr_embed_args;

typedef struct fr_quantize_args {
    fr_device_input input;
    uint64_t inputs;
} fr_quantize_args;

/* A block norms each stretch of `size`, and the stretches take those of the weight in turn. */
typedef struct fr_norm_args {
    const float *in;
    const float *norm_weight;
    float *out;
    fr_input_slab *quantized; /* or NULL */
    uint64_t stretches;       /* of the weight */
    uint32_t size;
    float epsilon;
} fr_norm_args;

/* Changes `width` columns of the rows, each by the same column of `in`. */
typedef struct fr_update_args {
    float *rows;
    const float *in;
    uint64_t width;
    uint64_t stride;
    uint64_t in_stride;
    float number;
    uint32_t activation;
} fr_update_args;

typedef struct fr_keep_args {
    float *rows;
    const uint32_t *outputs;
    uint32_t count;
    uint32_t width;
} fr_keep_args;

typedef struct fr_angle_args {
    float *angles;
    const uint32_t *positions;
    const float *frequencies;
    const uint8_t *axes; /* or NULL, and then there are no cells */
    const fr_grid_cell *cells;
    uint32_t pairs;
    float magnitude;
} fr_angle_args;

#define FR_ROW_KERNELS(X) \
    X(copy, fr_copy_args) \
    X(read_memory, fr_copy_args) \
    X(embed, fr_embed_args) \
    X(quantize, fr_quantize_args) \
    X(rms_norm, fr_norm_args) \
    X(add_and_scale, fr_update_args) \
    X(soft_cap, fr_update_args) \
    X(square_relu, fr_update_args) \
    X(activate, fr_update_args) \
    X(place_rows, fr_update_args) \
    X(keep_outputs, fr_keep_args) \
    X(rope_angles, fr_angle_args)
