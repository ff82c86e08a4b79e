#include "format/types.h"

#include "base/alloc.h"
#include "format/codecs.h"

#define TYPE(id, label, size, bytes, ...) \
    [FR_TYPE_##id] = {FR_TYPE_##id, .name = (label), .block_size = (size), .block_bytes = (bytes), \
                      __VA_ARGS__}

static const fr_type_info types[] = {
    TYPE(F32, "f32", 1, 4, .decode = fr_decode_f32, .encode = fr_encode_f32),
    TYPE(F16, "f16", 1, 2, .decode = fr_decode_f16, .encode = fr_encode_f16),
    TYPE(BF16, "bf16", 1, 2, .decode = fr_decode_bf16, .encode = fr_encode_bf16),

    TYPE(Q4_0, "q4_0", 32, 18, .unpack = fr_unpack_q4_0, .encode = fr_encode_q4_0),
    TYPE(Q4_1, "q4_1", 32, 20, .unpack = fr_unpack_q4_1, .has_minimum = true),
    TYPE(Q5_0, "q5_0", 32, 22, .unpack = fr_unpack_q5_0, .encode = fr_encode_q5_0),
    TYPE(Q5_1, "q5_1", 32, 24, .unpack = fr_unpack_q5_1, .encode = fr_encode_q5_1,
         .has_minimum = true),
    TYPE(Q8_0, "q8_0", 32, 34, .unpack = fr_unpack_q8_0, .encode = fr_encode_q8_0),
    TYPE(Q3_K, "q3_k", 256, 110, .unpack = fr_unpack_q3_k),
    TYPE(Q4_K, "q4_k", 256, 144, .unpack = fr_unpack_q4_k, .encode = fr_encode_q4_k,
         .has_minimum = true),
    TYPE(Q5_K, "q5_k", 256, 176, .unpack = fr_unpack_q5_k, .encode = fr_encode_q5_k,
         .has_minimum = true),
    TYPE(Q6_K, "q6_k", 256, 210, .unpack = fr_unpack_q6_k, .encode = fr_encode_q6_k),
    TYPE(IQ4_NL, "iq4_nl", 32, 18, .unpack = fr_unpack_iq4_nl),
    TYPE(IQ4_XS, "iq4_xs", 256, 136, .unpack = fr_unpack_iq4_xs),
    TYPE(MXFP4, "mxfp4", 32, 17, .unpack = fr_unpack_mxfp4),

    TYPE(Q2_K, "q2_k", 256, 84, .decode = fr_decode_q2_k),
    TYPE(IQ1_S, "iq1_s", 256, 50, .decode = fr_decode_iq1_s),
    TYPE(IQ1_M, "iq1_m", 256, 56, .decode = fr_decode_iq1_m),
    TYPE(IQ2_XXS, "iq2_xxs", 256, 66, .decode = fr_decode_iq2_xxs),
    TYPE(IQ2_XS, "iq2_xs", 256, 74, .decode = fr_decode_iq2_xs),
    TYPE(IQ2_S, "iq2_s", 256, 82, .decode = fr_decode_iq2_s),
    TYPE(IQ3_XXS, "iq3_xxs", 256, 98, .decode = fr_decode_iq3_xxs),
    TYPE(IQ3_S, "iq3_s", 256, 110, .decode = fr_decode_iq3_s),
    TYPE(TQ1_0, "tq1_0", 256, 54, .decode = fr_decode_tq1_0),
    TYPE(TQ2_0, "tq2_0", 256, 66, .decode = fr_decode_tq2_0),
    TYPE(NVFP4, "nvfp4", 64, 36, .decode = fr_decode_nvfp4),
    TYPE(Q1_0, "q1_0", 128, 18, .decode = fr_decode_q1_0),
    TYPE(Q2_0, "q2_0", 64, 18, .decode = fr_decode_q2_0),
    TYPE(F8_E4M3, "f8_e4m3", 1, 1, .decode = fr_decode_f8_e4m3),

    /* These hold no weights, but a file that has them can still be opened. */
    TYPE(Q8_1, "q8_1", 32, 36, .decode = NULL),
    TYPE(Q8_K, "q8_k", 256, 292, .decode = NULL),
    TYPE(I8, "i8", 1, 1, .decode = NULL),
    TYPE(I16, "i16", 1, 2, .decode = NULL),
    TYPE(I32, "i32", 1, 4, .decode = NULL),
    TYPE(I64, "i64", 1, 8, .decode = NULL),
    TYPE(F64, "f64", 1, 8, .decode = NULL),
};

const fr_type_info *fr_type_by_number(uint32_t number)
{
    return number < FR_COUNT_OF(types) && types[number].name ? &types[number] : NULL;
}

static bool same_name(const char *lower, const char *name)
{
    for (; *lower; lower++, name++) {
        if (*lower != (*name >= 'A' && *name <= 'Z' ? *name - 'A' + 'a' : *name)) return false;
    }
    return !*name;
}

const fr_type_info *fr_type_by_name(const char *name)
{
    for (size_t i = 0; i < FR_COUNT_OF(types); i++) {
        if (types[i].name && same_name(types[i].name, name)) return &types[i];
    }
    return NULL;
}

bool fr_type_can_decode(const fr_type_info *type)
{
    return type->decode || type->unpack;
}

static void decode_group(const fr_weight_group *group, bool has_minimum, float *restrict weights)
{
    /* Adding -0 changes nothing, not even the sign of a zero. */
    const float minimum = has_minimum ? group->minimum : -0.0F;
    for (size_t half = 0; half < 2; half++) {
        const float scale = group->scale * (float)group->multiplier[half];
        const int8_t *quants = group->quants + half * 16;
        for (size_t i = 0; i < 16; i++) weights[half * 16 + i] = scale * (float)quants[i] + minimum;
    }
}

void fr_type_decode(const fr_type_info *type, const uint8_t *blocks, size_t count, float *weights)
{
    if (type->decode) {
        type->decode(blocks, count, weights);
        return;
    }
    for (const float *end = weights + count; weights < end; blocks += type->block_bytes) {
        for (size_t index = 0; index < type->block_size / FR_GROUP; index++, weights += FR_GROUP) {
            fr_weight_group group;
            type->unpack(blocks, index, &group);
            decode_group(&group, type->has_minimum, weights);
        }
    }
}
