/* matrix.h - weights as the CPU back end holds them. */
#pragma once

#include "backend/cpu/kernels.h"
#include "backend/streaming.h"

struct fr_matrix {
    fr_view source;
    const fr_type_info *type;
    size_t inputs;
    size_t outputs;
    bool table;  /* only looked up, so packing it would gain nothing */
    bool mapped; /* in the file's layout, and packed a panel at a time when used */
    const uint8_t *data;
    struct fr_matrix *next;
};

struct fr_vector {
    const fr_tensor *source;
    fr_adjust_fn adjust;
    size_t count;
    float *data;
    struct fr_vector *next;
};

typedef enum fr_residence { FR_RESIDENT, FR_MAPPED, FR_STREAMED } fr_residence;

struct fr_experts {
    size_t count;
    bool routed; /* not a shared one */
    fr_residence residence;
    fr_matrix parts[FR_EXPERT_PARTS]; /* their shapes and types, without data */
    fr_view *views[FR_EXPERT_PARTS];
    fr_expert_bias biases[FR_EXPERT_PARTS];
    size_t offsets[FR_EXPERT_PARTS]; /* in a packed expert */
    size_t packed_size;
    bool interleaved;    /* gate and up share their stretch of the file */
    const uint8_t *data; /* resident experts, one after another */
    struct fr_experts *next;
};

struct fr_weights {
    const fr_kernels *kernels;
    fr_matrix *matrices;
    fr_matrix **matrices_end;
    fr_vector *vectors;
    fr_experts *experts;
    fr_mixture *mixtures;
    fr_streaming streaming;
    size_t widest_input;
    size_t widest_loaded; /* the same, counting tables */
    uint8_t *memory;      /* every packed matrix, in the order of use, and then the experts */
    size_t memory_size;
    fr_arena arena;
};

static inline size_t fr_row_bytes(const fr_matrix *matrix)
{
    return fr_type_bytes(matrix->type, matrix->inputs);
}

static inline size_t fr_packed_size(const fr_kernels *kernels, const fr_matrix *matrix)
{
    const size_t channels = FR_ROUND_UP(matrix->outputs, kernels->panel);
    return FR_ROUND_UP(channels * fr_row_bytes(matrix), FR_CACHE_LINE);
}

static inline bool fr_can_map(const fr_matrix *matrix)
{
    return fr_view_is_plain(&matrix->source) && matrix->type == fr_view_type(&matrix->source);
}
