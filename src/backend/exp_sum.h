/* exp_sum.h - how the exponentials of a row of logits are summed, on the CPU and on a device. */
#pragma once

#include "base/fmath.h"

/* Short runs are summed in float lanes, and the runs in a double, which stays accurate. */
enum { FR_EXP_LANES = 64, FR_EXP_RUN = 32 * FR_EXP_LANES };

/* sum + exp(x) for x <= 0, as 2^n * 2^f. Fused steps make it half the work of fr_expf. */
FR_INLINE float fr_add_exp(float sum, float x)
{
    const float bounded = -87 > x ? -87 : x; /* NaN stays NaN */
    const float rounded = fmaf(bounded, 1.44269504F, FR_ROUNDER + 127);
    const float f = fmaf(bounded, 1.44269504F, (FR_ROUNDER + 127) - rounded);
    float power = fmaf(f, 0.00132647238F, 0.00967151858F);
    power = fmaf(f, fmaf(f, fmaf(f, fmaf(f, power, 0.0555073395F), 0.240222424F), 0.693147004F), 1);
    return fmaf(power, fr_float_from_bits(fr_float_bits(rounded) << 23), sum);
}
