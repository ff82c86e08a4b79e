#include "format/types.h"

#include "base/alloc.h"
#include "format/codecs.h"

#define TYPE(id, label, size, bytes, ...) \
    [FR_TYPE_##id] = {FR_TYPE_##id, .name = (label), .block_size = (size), .block_bytes = (bytes), \
                      __VA_ARGS__}

#define INTEGER_TYPE(id, label, group_form, code_bits, value_bits, size, bytes, ...) \
    [FR_TYPE_##id].type = FR_TYPE_##id, [FR_TYPE_##id].name = #label, \
    [FR_TYPE_##id].block_size = (size), [FR_TYPE_##id].block_bytes = (bytes), \
    [FR_TYPE_##id].form = (group_form), [FR_TYPE_##id].unpack = fr_unpack_##label,

#define COMPACT_TYPE(id, label, group_form, value_bits, size, bytes) \
    TYPE(id, #label, size, bytes, .form = (group_form), .unpack = fr_unpack_##label),

/* clang-format off */
static const fr_type_info types[] = {
    TYPE(F32, "f32", 1, 4, .decode = fr_decode_f32, .encode = fr_encode_f32),
    TYPE(F16, "f16", 1, 2, .decode = fr_decode_f16, .encode = fr_encode_f16),
    TYPE(BF16, "bf16", 1, 2, .decode = fr_decode_bf16, .encode = fr_encode_bf16),
    TYPE(F8_E4M3, "f8_e4m3", 1, 1, .decode = fr_decode_f8_e4m3),
    TYPE(FP8, "fp8", FR_WEIGHT_GROUP, FR_FP8_BLOCK_BYTES, .decode = fr_decode_fp8),

    FR_COMPACT_TYPES(COMPACT_TYPE)
    FR_INTEGER_TYPES(INTEGER_TYPE) /* and those of them that `quantize` writes */
    [FR_TYPE_Q4_0].encode = fr_encode_q4_0,
    [FR_TYPE_Q5_0].encode = fr_encode_q5_0,
    [FR_TYPE_Q5_1].encode = fr_encode_q5_1,
    [FR_TYPE_Q8_0].encode = fr_encode_q8_0,
    [FR_TYPE_Q4_K].encode = fr_encode_q4_k,
    [FR_TYPE_Q5_K].encode = fr_encode_q5_k,
    [FR_TYPE_Q6_K].encode = fr_encode_q6_k,

    /* These hold no weights, but a file that has them can still be opened. */
    TYPE(Q8_1, "q8_1", 32, 36, .decode = NULL),
    TYPE(Q8_K, "q8_k", 256, 292, .decode = NULL),
    TYPE(I8, "i8", 1, 1, .decode = NULL),
    TYPE(I16, "i16", 1, 2, .decode = NULL),
    TYPE(I32, "i32", 1, 4, .decode = NULL),
    TYPE(I64, "i64", 1, 8, .decode = NULL),
    TYPE(F64, "f64", 1, 8, .decode = NULL),
};
/* clang-format on */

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

static void decode_group(const fr_weight_group *group, fr_group_form form, float *restrict weights)
{
    const bool has_minimum = form == FR_WITH_MINIMUM || form == FR_TWO_MINIMA;
    for (size_t half = 0; half < 2; half++) {
        /* Adding -0 changes nothing, not even the sign of a zero. */
        const float minimum = has_minimum ? group->minimum[half] : -0.0F;
        const float scale = group->scale[half] * (float)group->multiplier[half];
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
        for (size_t index = 0; index < type->block_size / FR_WEIGHT_GROUP;
             index++, weights += FR_WEIGHT_GROUP) {
            fr_weight_group group;
            type->unpack(blocks, index, &group);
            decode_group(&group, type->form, weights);
        }
    }
}
