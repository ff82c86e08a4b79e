/* fmath.h - elementary functions that give the same bits everywhere, which C libraries do not.
 * They use only IEEE addition, multiplication and division, in a fixed order. */
#pragma once

#include <math.h> /* for frexp, ldexp and floor, which are exact */

#include "base/half.h"

#define FR_PI 3.14159265358979323846
#define FR_LN2 0.693147180559945309417

/* Adding this rounds a float of magnitude below 2^22 to an integer, left in the sum's low bits. */
#define FR_ROUNDER 0x1.8p23F

/* Within 2 ulp from -87 to 88; zero below that range, and capped above it. It has no branches, so
 * loops over it vectorise. */
FR_INLINE float fr_expf(float x)
{
    const float capped = x > 88 ? 88 : x;
    const float rounded = capped * 1.44269504F + FR_ROUNDER;
    const float n = rounded - FR_ROUNDER;
    const float r = (capped - n * 0.693359375F) + n * 2.12194440e-4F; /* ln 2, in two parts */
    const float r2 = r * r;
    const float low = 0.49999994F + 0.16666521F * r;
    const float high = (0.041668389F + 0.0083687100F * r) + 0.0013814613F * r2;
    const float power_of_two = fr_float_from_bits((fr_float_bits(rounded) + 127) << 23);
    const float result = (1 + (r + r2 * (low + r2 * high))) * power_of_two;
    return x < -87 ? 0 : result;
}

/* `x` is positive, finite and normal. */
FR_INLINE double fr_log(double x)
{
    int exponent = 0;
    double fraction = frexp(x, &exponent);
    if (fraction < 0.70710678118654752) {
        fraction *= 2;
        exponent--;
    }
    /* ln f = 2 (s + s^3/3 + s^5/5 + ...), and here |s| < 0.172. */
    static const double terms[] = {1.0 / 19, 1.0 / 17, 1.0 / 15, 1.0 / 13, 1.0 / 11,
                                   1.0 / 9,  1.0 / 7,  1.0 / 5,  1.0 / 3,  1};
    const double s = (fraction - 1) / (fraction + 1);
    double series = 0;
    for (size_t i = 0; i < sizeof terms / sizeof *terms; i++) series = series * (s * s) + terms[i];
    return 2 * s * series + exponent * FR_LN2;
}

/* `x` is between -700 and 700. */
FR_INLINE double fr_exp(double x)
{
    const double n = floor(x / FR_LN2 + 0.5);
    const double r = x - n * FR_LN2;
    double series = 1;
    for (int k = 14; k > 0; k--) series = 1 + series * r / k;
    return ldexp(series, (int)n);
}

/* `angle` is from 0 to 2^24. */
FR_INLINE void fr_sincos(double angle, float *sine, float *cosine)
{
    /* Pi/2 in two parts. The first has 29 bits, so its product with `quarters` is exact. */
    const double quarters = floor(angle * (2 / FR_PI) + 0.5);
    const double r = (angle - quarters * 0x1.921fb54p0) - quarters * 0x1.10b4611a62633p-30;
    double s = 1;
    double c = 1;
    for (int k = 12; k > 0; k -= 2) {
        s = 1 - s * (r * r) / (k * (k + 1));
        c = 1 - c * (r * r) / (k * (k - 1));
    }
    const double turns[] = {s * r, c, -s * r, -c};
    *sine = (float)turns[(uint64_t)quarters % 4];
    *cosine = (float)turns[((uint64_t)quarters + 1) % 4];
}
