/* types.h - the ways a row of weights is stored. Numbers and block layouts are GGUF's. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum fr_type {
    FR_TYPE_F32 = 0,
    FR_TYPE_F16 = 1,
    FR_TYPE_Q4_0 = 2,
    FR_TYPE_Q4_1 = 3,
    FR_TYPE_Q5_0 = 6,
    FR_TYPE_Q5_1 = 7,
    FR_TYPE_Q8_0 = 8,
    FR_TYPE_Q8_1 = 9,
    FR_TYPE_Q2_K = 10,
    FR_TYPE_Q3_K = 11,
    FR_TYPE_Q4_K = 12,
    FR_TYPE_Q5_K = 13,
    FR_TYPE_Q6_K = 14,
    FR_TYPE_Q8_K = 15,
    FR_TYPE_IQ2_XXS = 16,
    FR_TYPE_IQ2_XS = 17,
    FR_TYPE_IQ3_XXS = 18,
    FR_TYPE_IQ1_S = 19,
    FR_TYPE_IQ4_NL = 20,
    FR_TYPE_IQ3_S = 21,
    FR_TYPE_IQ2_S = 22,
    FR_TYPE_IQ4_XS = 23,
    FR_TYPE_I8 = 24,
    FR_TYPE_I16 = 25,
    FR_TYPE_I32 = 26,
    FR_TYPE_I64 = 27,
    FR_TYPE_F64 = 28,
    FR_TYPE_IQ1_M = 29,
    FR_TYPE_BF16 = 30,
    FR_TYPE_TQ1_0 = 34,
    FR_TYPE_TQ2_0 = 35,
    FR_TYPE_MXFP4 = 39,
    FR_TYPE_NVFP4 = 40,
    FR_TYPE_Q1_0 = 41,
    FR_TYPE_Q2_0 = 42,
    FR_TYPE_F8_E4M3 = 43,
    /* Not GGUF's, and only ever in memory: a float's scale, then 32 weights in F8_E4M3. */
    FR_TYPE_FP8 = 63,
    FR_TYPE_OTHER = 0xFFFF, /* a safetensors type that has a name here, and nothing more */
} fr_type;

enum { FR_WEIGHT_GROUP = 32, FR_SUPERBLOCK = 256, FR_FP8_BLOCK_BYTES = 4 + FR_WEIGHT_GROUP };

/* 32 consecutive weights as small integers. With h = i / 16,
 *     weight[i] = (scale[h] * multiplier[h]) * quants[i] + minimum[h]
 * Integer matrix products are defined on this view. */
typedef struct fr_weight_group {
    int8_t quants[FR_WEIGHT_GROUP];
    int8_t multiplier[2];
    float scale[2];
    float minimum[2];
} fr_weight_group;

/* What a type's groups have beyond one scale, with multipliers of 1 and minimums of 0. */
typedef enum fr_group_form {
    FR_FLOATS, /* the type has no such view */
    FR_SCALED,
    FR_WITH_MINIMUM, /* one for both halves */
    FR_MULTIPLIED,
    FR_TWO_MINIMA, /* and multipliers */
    FR_TWO_SCALES,
} fr_group_form;

/* The types that have this view, and so integer kernels, which derive their layouts from here.
 * After the form come the bits of a stored code, those of the integer that it stands for (more if
 * it is looked up), and a block's weights, bytes, and bytes of scales apart from multipliers. */
/* clang-format off */
#define FR_INTEGER_TYPES(X) \
    X(Q4_0,   q4_0,   FR_SCALED,       4, 4,  32,  18,  2) \
    X(Q5_0,   q5_0,   FR_SCALED,       5, 5,  32,  22,  2) \
    X(Q8_0,   q8_0,   FR_SCALED,       8, 8,  32,  34,  2) \
    X(IQ4_NL, iq4_nl, FR_SCALED,       4, 8,  32,  18,  2) \
    X(IQ4_XS, iq4_xs, FR_SCALED,       4, 8, 256, 136,  8) \
    X(MXFP4,  mxfp4,  FR_SCALED,       4, 5,  32,  17,  1) \
    X(Q4_1,   q4_1,   FR_WITH_MINIMUM, 4, 4,  32,  20,  4) \
    X(Q5_1,   q5_1,   FR_WITH_MINIMUM, 5, 5,  32,  24,  4) \
    X(Q4_K,   q4_k,   FR_WITH_MINIMUM, 4, 4, 256, 144, 16) \
    X(Q5_K,   q5_k,   FR_WITH_MINIMUM, 5, 5, 256, 176, 16) \
    X(Q3_K,   q3_k,   FR_MULTIPLIED,   3, 3, 256, 110,  2) \
    X(Q6_K,   q6_k,   FR_MULTIPLIED,   6, 6, 256, 210,  2)

/* The other types with that view, whose layouts each device spells out. After the form come the
 * bits of the integers, and a block's weights and bytes. */
#define FR_COMPACT_TYPES(X) \
    X(Q2_K,    q2_k,    FR_TWO_MINIMA, 2, 256,  84) \
    X(IQ1_S,   iq1_s,   FR_SCALED,     5, 256,  50) \
    X(IQ1_M,   iq1_m,   FR_MULTIPLIED, 5, 256,  56) \
    X(IQ2_XXS, iq2_xxs, FR_SCALED,     7, 256,  66) \
    X(IQ2_XS,  iq2_xs,  FR_MULTIPLIED, 7, 256,  74) \
    X(IQ2_S,   iq2_s,   FR_MULTIPLIED, 7, 256,  82) \
    X(IQ3_XXS, iq3_xxs, FR_SCALED,     7, 256,  98) \
    X(IQ3_S,   iq3_s,   FR_SCALED,     5, 256, 110) \
    X(TQ1_0,   tq1_0,   FR_SCALED,     2, 256,  54) \
    X(TQ2_0,   tq2_0,   FR_SCALED,     3, 256,  66) \
    X(Q1_0,    q1_0,    FR_SCALED,     2, 128,  18) \
    X(Q2_0,    q2_0,    FR_SCALED,     3,  64,  18) \
    X(NVFP4,   nvfp4,   FR_TWO_SCALES, 5,  64,  36)
/* clang-format on */

/* Blocks may lie at any address. `count` is in weights, and a multiple of block_size. */
typedef struct fr_type_info {
    fr_type type;
    fr_group_form form;
    const char *name; /* lower case: "q4_k" */
    size_t block_size;
    size_t block_bytes;
    /* Group `index` of one block. NULL for a type that has no such view. */
    void (*unpack)(const uint8_t *block, size_t index, fr_weight_group *group);
    /* NULL where `unpack` says it all, or for a type that holds no weights. Use fr_type_decode. */
    void (*decode)(const uint8_t *blocks, size_t count, float *weights);
    /* NULL for a type that is only read. Integer types store NaN as zero, and clamp the rest. */
    void (*encode)(const float *weights, size_t count, uint8_t *blocks);
} fr_type_info;

/* NULL for a number that is not a standard type. */
const fr_type_info *fr_type_by_number(uint32_t number);

/* In either case. NULL if there is none. */
const fr_type_info *fr_type_by_name(const char *name);

bool fr_type_can_decode(const fr_type_info *type);
void fr_type_decode(const fr_type_info *type, const uint8_t *blocks, size_t count, float *weights);

static inline size_t fr_type_bytes(const fr_type_info *type, size_t count)
{
    return count / type->block_size * type->block_bytes;
}

/* What the four bits of IQ4_NL and IQ4_XS stand for, and twice what those of MXFP4 and NVFP4 do. */
extern const int8_t fr_iq4_values[16];
extern const int8_t fr_mxfp4_values[16];
