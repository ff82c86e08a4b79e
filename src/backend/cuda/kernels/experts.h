/* experts.h - the arguments of routing.cu and experts.cu.
 *
 * A row and one of its experts are a pair, numbered row * chosen + rank. */
#pragma once

#include "backend/cuda/kernels/matrix.h"

enum { FR_GROUPING_THREADS = 256, FR_MOST_LISTED = 16 };

/* The grid is rows, of one warp each. */
typedef struct fr_choose_args {
    const float *logits;
    const float *choice_bias; /* these two may be NULL */
    const float *expert_scales;
    int32_t *experts;  /* by pair */
    int32_t *reported; /* the same in pinned memory, or NULL */
    float *weights;
    uint32_t *ascending; /* each row's pairs, in the order of their experts */
    uint32_t count;
    uint32_t chosen;
    uint32_t groups;
    uint32_t kept_groups;
    uint16_t sigmoid;
    uint16_t renormalise;
    float scale;
} fr_choose_args;

/* The pairs, sorted by expert. */
typedef struct fr_expert_groups {
    uint32_t *members;
    uint32_t *starts; /* of each expert's members, and then their end */
    int32_t *active;  /* the experts that have any, and then -1 */
} fr_expert_groups;

/* The grid is one block. */
typedef struct fr_group_args {
    fr_expert_groups groups;
    const int32_t *experts;
    uint32_t pairs;
    uint32_t count;
} fr_group_args;

typedef struct fr_expert_matrix {
    fr_device_matrix matrix; /* without its data */
    uint64_t offset;         /* in a packed expert */
    const float *bias;       /* or NULL */
    uint32_t bias_stride;
    uint32_t bias_step;
} fr_expert_matrix;

/* Experts in a cache, each at its own address. */
typedef struct fr_listed_experts {
    const uint8_t *packed[FR_MOST_LISTED];
    int32_t experts[FR_MOST_LISTED];
} fr_listed_experts;

/* Gate and up joined, up alone, or down. The grid is an expert's members, then channels, then
 * experts: the active ones if they are `resident`, and otherwise the listed ones. A shared expert
 * has no groups, and each row is a pair. */
typedef struct fr_expert_args {
    fr_expert_matrix parts[2];
    fr_device_input input;
    float *out;                 /* by pair */
    const float *input_weights; /* by pair, or NULL */
    fr_expert_groups groups;
    const uint8_t *resident;
    uint64_t packed_size;
    fr_listed_experts listed;
    uint32_t part_count;
    uint32_t rows;
    uint32_t pairs_for_an_input;
    uint32_t split;
    uint32_t squares; /* the one part goes through squared ReLU */
    uint32_t activation;
    fr_clamp clamp;
} fr_expert_args;

/* The grid is rows, then columns. */
typedef struct fr_sum_experts_args {
    const float *results; /* by pair */
    const float *weights; /* NULL if they went into the inputs */
    const uint32_t *ascending;
    const float *shared; /* these two may be NULL */
    const float *shared_logits;
    float *out;
    uint32_t width;
    uint32_t chosen;
    uint32_t add;
    float scale;
} fr_sum_experts_args;

#define FR_EXPERT_KERNELS(X) \
    X(choose_experts, fr_choose_args) \
    X(group_pairs, fr_group_args) \
    X(sum_experts, fr_sum_experts_args) \
    X(multiply_experts_8, fr_expert_args) \
    X(multiply_experts_32, fr_expert_args)
