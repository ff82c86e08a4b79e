/* fp8.h - matrices in F8_E4M3, whose scales are a tensor beside them. */
#pragma once

#include "format/checkpoint.h"

/* Each matrix of a stack is cut into blocks that share a scale. Those at its edges may be smaller.
 */
typedef struct fr_scale_grid {
    fr_tensor scales; /* [matrix][row of blocks][block] */
    uint64_t origin;  /* the weights' offset, which tells where a slice of them lies */
    uint64_t matrix_rows;
    uint64_t block_rows;
    uint64_t block_columns;
} fr_scale_grid;

/* Where a tensor that is a slice of another starts. */
static inline uint64_t fr_fp8_first_row(const fr_tensor *tensor)
{
    return (tensor->offset - tensor->grid->origin) / tensor->shape[0];
}

/* Whether config.json's quantization_config describes such weights. */
bool fr_fp8_is_stated(const fr_json *quantization);

/* Gives each FP8 tensor its grid. The scales leave the checkpoint's list, and so do the ranges for
 * rounding activations, which are of no use here. */
fr_status fr_fp8_join_scales(fr_checkpoint *checkpoint, fr_error *error);

/* Keeps the scales that were read last. It starts as zeros but for `tensor`, which has a grid. */
typedef struct fr_scale_reader {
    const fr_tensor *tensor;
    uint64_t first;
    size_t count;
    float values[1024];
} fr_scale_reader;

/* The scale of one of the tensor's weights. */
fr_status fr_fp8_scale(fr_scale_reader *reader, uint64_t row, uint64_t column, float *scale,
                       fr_error *error);
