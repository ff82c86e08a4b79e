/* matrix.h - weights as the CPU back end holds them. */
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/weights.h"

struct fr_matrix {
    const fr_tensor *source;
    const fr_type_info *type;
    size_t inputs;
    size_t outputs;
    bool mapped; /* read in place from the file, and packed a panel at a time when used */
    const uint8_t *data;
    struct fr_matrix *next;
};

struct fr_vector {
    const fr_tensor *source;
    float *data;
    struct fr_vector *next;
};

struct fr_weights {
    const fr_kernels *kernels;
    fr_matrix *matrices;
    fr_vector *vectors;
    size_t widest_input;
    uint8_t *memory; /* every packed matrix, in the order of use */
    size_t memory_size;
    fr_arena arena;
};

static inline size_t fr_row_bytes(const fr_matrix *matrix)
{
    return fr_type_bytes(matrix->type, matrix->inputs);
}
