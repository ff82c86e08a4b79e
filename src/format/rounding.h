/* rounding.h - what the encoders share.
 *
 * Encoders use only IEEE addition, multiplication and division, in a fixed order, so they write
 * the same bytes on every machine. Their scales are always finite: NaN counts as zero, and anything
 * too large for the type is clamped. */
#pragma once

#include "base/alloc.h"
#include "format/bytes.h"

#define FR_LARGEST_HALF 65504.0F

/* Before a short loop: gcc would unroll it first, and then fail to vectorise it. */
#if defined(__clang__)
#define FR_VECTOR_LOOP
#else
#define FR_VECTOR_LOOP _Pragma("GCC unroll 1")
#endif

static inline float fr_clamp(float value, float low, float high)
{
    const float raised = FR_MAX(value, low);
    return FR_MIN(raised, high);
}

static inline float fr_tame(float value, float limit)
{
    return fr_clamp(__builtin_isnan(value) ? 0 : value, -limit, limit);
}

/* Zero where the inverse would overflow; such a scale is zero as a half anyway. */
static inline float fr_inverse(float scale)
{
    return __builtin_fabsf(scale) > 0x1p-128F ? 1 / scale : 0;
}
