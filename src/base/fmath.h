/* fmath.h - elementary functions that give the same bits everywhere, which C libraries do not.
 * They use only IEEE addition, multiplication and division, in a fixed order. */
#pragma once

#include "base/half.h"

#define FR_PI 3.14159265358979323846

/* Adding this rounds a float of magnitude below 2^22 to an integer, left in the sum's low bits. */
#define FR_ROUNDER 0x1.8p23F

/* Within 2 ulp from -87 to 88; zero below that range, and capped above it. It has no branches, so
 * loops over it vectorise. */
static inline float fr_expf(float x)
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
double fr_log(double x);

/* `x` is between -700 and 700. */
double fr_exp(double x);

/* `angle` is from 0 to 2^24. */
void fr_sincos(double angle, float *sine, float *cosine);
