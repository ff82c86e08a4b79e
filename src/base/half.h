/* half.h - 16-bit floats. The conversions give the bits that F16C and NEON give. */
#pragma once

#include <stdint.h>
#include <string.h>

/* For what a GPU's kernels share with the host. */
#ifdef __CUDACC__
#define FR_INLINE static __host__ __device__ inline
#else
#define FR_INLINE static inline
#endif

typedef uint16_t fr_half;

FR_INLINE float fr_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

FR_INLINE uint32_t fr_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

FR_INLINE float fr_bf16_to_float(uint16_t bits)
{
    return fr_float_from_bits((uint32_t)bits << 16);
}

FR_INLINE float fr_half_to_float(fr_half half)
{
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    const uint32_t magnitude = half & 0x7FFF;
    if (magnitude >= 0x7C00) return fr_float_from_bits(sign | 0x7F800000 | magnitude << 13);
    if (magnitude >= 0x0400) return fr_float_from_bits(sign | ((magnitude << 13) + (112U << 23)));
    return fr_float_from_bits(sign | fr_float_bits((float)magnitude * 0x1p-24F));
}

/* Rounds to nearest, ties to even. */
FR_INLINE fr_half fr_half_from_float(float value)
{
    const uint32_t sign = fr_float_bits(value) >> 16 & 0x8000;
    const uint32_t magnitude = fr_float_bits(value) & 0x7FFFFFFF;
    if (magnitude > 0x7F800000) return (fr_half)(sign | 0x7E00 | (magnitude >> 13 & 0x3FF));
    if (magnitude >= 0x477FF000) return (fr_half)(sign | 0x7C00);
    if (magnitude < 0x38800000) {
        /* Floats next to 0.5 are spaced like subnormal halves, so the addition does the rounding.
         */
        return (fr_half)(sign | (fr_float_bits(fr_float_from_bits(magnitude) + 0.5F) & 0x7FF));
    }
    return (fr_half)(sign | (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13);
}
