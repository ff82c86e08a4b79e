/* recurrent_rule.h - the kinds of recurrent layer, and their gating. It is also valid CUDA. */
#pragma once

#include "base/fmath.h"

typedef enum fr_recurrent_rule {
    FR_DELTA_RULE, /* Gated DeltaNet */
    /* Mamba-2, whose C, B and x are queries, keys and values. A group is a key head. */
    FR_MAMBA_RULE,
    FR_SHORT_CONV_RULE, /* only values, whose heads just share out the work */
} fr_recurrent_rule;

/* How much of a head's state a row keeps, and how strongly it writes there. */
typedef struct fr_gating {
    float decay;
    float beta; /* or Mamba's time step */
} fr_gating;

FR_INLINE float fr_softplus(float x)
{
    return x < 20 ? (float)fr_log(1 + (double)fr_expf(x)) : x;
}

/* A very fast decay forgets everything, which keeps slow denormals out of the state. */
FR_INLINE float fr_decay(float rate, float step)
{
    return rate * step < -40 ? 0 : fr_expf(rate * step);
}

FR_INLINE float fr_delta_decay(float rate, float x)
{
    return fr_decay(rate, fr_softplus(x));
}

FR_INLINE fr_gating fr_mamba_gating(float rate, float x, float least_step, float most_step)
{
    float step = fr_softplus(x);
    step = step < least_step ? least_step : step > most_step ? most_step : step;
    const fr_gating gating = {fr_decay(rate, step), step};
    return gating;
}
