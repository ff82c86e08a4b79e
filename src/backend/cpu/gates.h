/* gates.h - the activations of feed-forward layers. Like rowwise.h, every tier compiles it. */
#pragma once

#include "backend/cpu/kernels.h"
#include "base/fmath.h"

static void silu_gate(float *restrict gate, const float *restrict up, size_t count)
{
    for (size_t i = 0; i < count; i++) gate[i] = gate[i] / (1 + fr_expf(-gate[i])) * up[i];
}

/* (1 + tanh(z)) / 2 is sigmoid(2z), and 2z is 2 sqrt(2 / pi) (g + 0.044715 g^3). */
static void gelu_gate(float *restrict gate, const float *restrict up, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const float g = gate[i];
        gate[i] = g / (1 + fr_expf(-g * (1.59576912F + 0.0713548163F * (g * g)))) * up[i];
    }
}

static void clamped_gate(fr_clamp clamp, float *restrict gate, const float *restrict up,
                         size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const float g = gate[i] > clamp.limit ? clamp.limit : gate[i];
        const float capped = up[i] > clamp.limit ? clamp.limit : up[i];
        const float u = capped < -clamp.limit ? -clamp.limit : capped;
        gate[i] = g / (1 + fr_expf(-clamp.slope * g)) * (u + 1);
    }
}

static void activate(fr_activation activation, fr_clamp clamp, float *gate, const float *up,
                     size_t count)
{
    switch (activation) {
    case FR_SILU: silu_gate(gate, up, count); break;
    case FR_GELU: gelu_gate(gate, up, count); break;
    case FR_CLAMPED: clamped_gate(clamp, gate, up, count); break;
    }
}
