/* floats.c - weights stored as plain floating-point numbers. */
#include "format/bytes.h"
#include "format/codecs.h"

void fr_decode_f32(const uint8_t *blocks, size_t count, float *weights)
{
    memcpy(weights, blocks, count * sizeof *weights);
}

void fr_decode_f16(const uint8_t *restrict blocks, size_t count, float *restrict weights)
{
    for (size_t i = 0; i < count; i++) weights[i] = fr_load_half(blocks + 2 * i);
}

void fr_decode_bf16(const uint8_t *restrict blocks, size_t count, float *restrict weights)
{
    for (size_t i = 0; i < count; i++) weights[i] = fr_bf16_to_float(fr_load_u16(blocks + 2 * i));
}

void fr_encode_f32(const float *weights, size_t count, uint8_t *blocks)
{
    memcpy(blocks, weights, count * sizeof *weights);
}

void fr_encode_f16(const float *restrict weights, size_t count, uint8_t *restrict blocks)
{
    for (size_t i = 0; i < count; i++) fr_store_half(blocks + 2 * i, weights[i]);
}

void fr_encode_bf16(const float *restrict weights, size_t count, uint8_t *restrict blocks)
{
    for (size_t i = 0; i < count; i++) {
        const uint32_t bits = fr_float_bits(weights[i]);
        const uint32_t nearest_even = bits + 0x7FFF + (bits >> 16 & 1);
        const uint32_t quiet_nan = bits | 0x400000;
        const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
        fr_store_u16(blocks + 2 * i, (uint16_t)((is_nan ? quiet_nan : nearest_even) >> 16));
    }
}

void fr_decode_f8_e4m3(const uint8_t *blocks, size_t count, float *weights)
{
    for (size_t i = 0; i < count; i++) {
        const bool is_nan = (blocks[i] & 0x7F) == FR_E4M3_NAN;
        const float magnitude = is_nan ? __builtin_nanf("") : fr_e4m3_magnitude(blocks[i]);
        weights[i] = blocks[i] & 0x80 ? -magnitude : magnitude;
    }
}

void fr_decode_fp8(const uint8_t *blocks, size_t count, float *weights)
{
    for (size_t first = 0; first < count; first += FR_WEIGHT_GROUP, blocks += FR_FP8_BLOCK_BYTES) {
        float scale;
        memcpy(&scale, blocks, sizeof scale);
        fr_decode_f8_e4m3(blocks + sizeof scale, FR_WEIGHT_GROUP, weights + first);
        for (size_t i = first; i < first + FR_WEIGHT_GROUP; i++) weights[i] *= scale;
    }
}
