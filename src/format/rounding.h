/* rounding.h - the arithmetic of the encoders, on vectors of four floats.
 *
 * It is IEEE addition, multiplication and division in a fixed order, so encoders write the same
 * bytes on every machine. The vectors are explicit because gcc does not find minps and packsswb by
 * itself, which costs a factor of three or more. */
#pragma once

#include "base/alloc.h"
#include "format/bytes.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#define FR_LARGEST_HALF 65504.0F

enum { FR_QUAD = 4 };

typedef float fr_quad __attribute__((vector_size(16)));
typedef int32_t fr_quad_mask __attribute__((vector_size(16)));

static inline fr_quad fr_quad_of(float value)
{
    return (fr_quad){value, value, value, value};
}

static inline fr_quad fr_quad_load(const float *values)
{
    fr_quad quad;
    memcpy(&quad, values, sizeof quad);
    return quad;
}

static inline fr_quad fr_quad_select(fr_quad_mask mask, fr_quad yes, fr_quad no)
{
    return (fr_quad)((mask & (fr_quad_mask)yes) | (~mask & (fr_quad_mask)no));
}

static inline fr_quad fr_quad_min(fr_quad a, fr_quad b)
{
#ifdef __SSE2__
    return _mm_min_ps(a, b);
#else
    return fr_quad_select(a < b, a, b);
#endif
}

static inline fr_quad fr_quad_max(fr_quad a, fr_quad b)
{
#ifdef __SSE2__
    return _mm_max_ps(a, b);
#else
    return fr_quad_select(a > b, a, b);
#endif
}

/* Truncates four quads, whose values must fit a signed byte. */
static inline void fr_quads_to_bytes(const fr_quad *quads, uint8_t *bytes)
{
#ifdef __SSE2__
    const __m128i low = _mm_packs_epi32(_mm_cvttps_epi32(quads[0]), _mm_cvttps_epi32(quads[1]));
    const __m128i high = _mm_packs_epi32(_mm_cvttps_epi32(quads[2]), _mm_cvttps_epi32(quads[3]));
    _mm_storeu_si128((__m128i *)bytes, _mm_packs_epi16(low, high));
#else
    for (size_t i = 0; i < 16; i++) bytes[i] = (uint8_t)(int)quads[i / FR_QUAD][i % FR_QUAD];
#endif
}

static inline float fr_quad_largest(fr_quad quad)
{
    quad = fr_quad_max(quad, (fr_quad){quad[2], quad[3], quad[0], quad[1]});
    return fr_quad_max(quad, (fr_quad){quad[1], quad[0], quad[3], quad[2]})[0];
}

static inline fr_quad fr_quad_with_sign(fr_quad magnitude, fr_quad sign)
{
    return fr_quad_select((fr_quad_mask)fr_quad_of(-0.0F), sign, magnitude);
}

static inline fr_quad fr_quad_abs(fr_quad quad)
{
    return fr_quad_with_sign(quad, fr_quad_of(0));
}

static inline fr_quad fr_quad_clamp(fr_quad quad, float low, float high)
{
    return fr_quad_min(fr_quad_max(quad, fr_quad_of(low)), fr_quad_of(high));
}

/* Keeps scales finite: NaN, and anything below `least` in magnitude, becomes zero. */
static inline fr_quad fr_quad_tame(fr_quad quad, float least, float most)
{
    const fr_quad kept = fr_quad_select(fr_quad_abs(quad) >= least, quad, fr_quad_of(0));
    return fr_quad_clamp(kept, -most, most);
}

/* Zero where the inverse would overflow; such a scale is zero as a half anyway. */
static inline fr_quad fr_quad_inverse(fr_quad scale)
{
    return fr_quad_select(fr_quad_abs(scale) > 0x1p-128F, 1 / scale, fr_quad_of(0));
}
