/* arithmetic.h - the scalar rules on which every CPU tier and every GPU must agree to the bit.
 *
 * All kernels compile this text. The order of the sums around it is defined by cpu/portable.c and
 * cpu/rowwise.h, and the weight types by format/types.h. */
#pragma once

#include <assert.h>

#include "backend/kernel_types.h"
#include "base/fmath.h"
#include "format/types.h"

/* Rises whenever a release changes any bit of any result. Bits that are kept from one run to the
 * next are good only under the same number. */
enum { FR_ARITHMETIC_VERSION = 2 };

/* ---- Matrix products ---- */

enum {
    FR_INPUT_GROUP = 32, /* activations that are quantized with one scale */
    /* Split-K: a product is summed in K slices of this many inputs, each from zero, and the
     * K slices are added in order. Threads may then share one sum and still give the same bits. */
    FR_K_SLICE = 512,
    FR_K_SLICE_GROUPS = FR_K_SLICE / FR_INPUT_GROUP,
};
static_assert((int)FR_INPUT_GROUP == (int)FR_WEIGHT_GROUP, "an integer dot spans one of each");

/* Compared as these, a NaN is a group's largest magnitude, so it reaches the scale and shows. */
FR_INLINE uint32_t fr_magnitude_bits(float x)
{
    return fr_float_bits(x) & 0x7FFFFFFF;
}

/* A group is quantized to 8 bits with its largest magnitude at 127. */
FR_INLINE float fr_group_scale(float largest)
{
    return largest / 127;
}

FR_INLINE float fr_group_inverse(float largest)
{
    return largest > 1e-30F ? 127 / largest : 0;
}

/* To nearest, ties to even. */
FR_INLINE int8_t fr_quantize_value(float x, float inverse)
{
    return (int8_t)fr_float_bits(x * inverse + FR_ROUNDER);
}

/* ---- Sums along a row ---- */

/* Element i goes to lane i mod FR_SUM_LANES, so the vector width never shows in a result. */
enum { FR_SUM_LANES = 16 };

/* The tree that a warp's butterfly of shuffles makes. */
FR_INLINE float fr_sum_lanes(const float lanes[FR_SUM_LANES])
{
    float quarter[4];
    for (size_t i = 0; i < 4; i++)
        quarter[i] = (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]);
    return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
}

FR_INLINE float fr_rms_factor(float sum_of_squares, float count, float epsilon)
{
    return 1 / sqrtf(sum_of_squares / count + epsilon);
}

/* A row of logits sums short runs in float lanes, and the runs in a double, to stay accurate. */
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

/* ---- Activations ---- */

/* value * sigmoid(x) */
FR_INLINE float fr_times_sigmoid(float value, float x)
{
    return value / (1 + fr_expf(-x));
}

FR_INLINE float fr_sigmoid(float x)
{
    return fr_times_sigmoid(1, x);
}

FR_INLINE float fr_glu(uint32_t activation, fr_clamp clamp, float gate, float up)
{
    float x = gate;
    /* (1 + tanh(z)) / 2 is sigmoid(2z), and 2z is 2 sqrt(2 / pi) (g + 0.044715 g^3). */
    if (activation == FR_GELU) x = gate * (1.59576912F + 0.0713548163F * (gate * gate));
    if (activation == FR_CLAMPED) {
        gate = gate > clamp.limit ? clamp.limit : gate;
        up = up > clamp.limit ? clamp.limit : up;
        up = (up < -clamp.limit ? -clamp.limit : up) + 1;
        x = clamp.slope * gate;
    }
    return fr_times_sigmoid(gate, x) * up;
}

/* cap * tanh(x / cap) */
FR_INLINE float fr_soft_capped(float x, float cap)
{
    return cap * (1 - 2 / (1 + fr_expf(x * (2 / cap))));
}

/* ---- Attention ---- */

/* RoPE takes a pair (x, y) to these two. */
FR_INLINE float fr_rotated_x(float x, float y, float cosine, float sine)
{
    return fmaf(x, cosine, -(y * sine));
}

FR_INLINE float fr_rotated_y(float x, float y, float cosine, float sine)
{
    return fmaf(x, sine, y * cosine);
}

/* The angle is rounded to a float, as it was when these models were trained. */
FR_INLINE void fr_rope_angle(uint32_t position, float frequency, float magnitude, float *cosine,
                             float *sine)
{
    float s, c;
    fr_sincos((float)position * frequency, &s, &c);
    *cosine = c * magnitude;
    *sine = s * magnitude;
}

/* See fr_attention. */
FR_INLINE float fr_query_scale(float scale, float growth, uint32_t period, uint32_t position)
{
    if (growth == 0) return scale;
    const uint32_t periods = position / period;
    return scale * (1 + growth * (float)fr_log(1 + (double)periods));
}

/* The ends of what a position sees, up to `last`, through a window or with 0 none. */
FR_INLINE uint32_t fr_oldest_visible(uint32_t window, bool chunked, uint32_t position)
{
    if (window && chunked) return position - position % window;
    return window && position >= window ? position + 1 - window : 0;
}

FR_INLINE uint32_t fr_newest_visible(uint32_t window, uint32_t position, uint32_t last)
{
    return window && position + window - 1 < last ? position + window - 1 : last;
}

/* Queries, keys and values are 16-bit integers with one scale for each vector, which gives it the
 * length FR_HEAD_NORM. No dot product of two, nor any part of one, can then leave 32 bits. A page's
 * softmax weights take on their values' scales, and are quantized so that they add up to the same
 * number, which bounds the other product. */
enum { FR_HEAD_NORM = 32000 };

FR_INLINE float fr_head_norm(float sum_of_squares)
{
    return sum_of_squares < 1e-30F ? 0 : sqrtf(sum_of_squares);
}

FR_INLINE float fr_head_scale(float norm)
{
    return norm * (1.0F / FR_HEAD_NORM);
}

/* 0 if the norm is not finite, which the scale then shows. */
FR_INLINE float fr_head_inverse(float norm)
{
    return norm > 1e-30F ? FR_HEAD_NORM / norm : 0;
}

FR_INLINE int16_t fr_head_quant(float x, float inverse)
{
    return (int16_t)fr_float_bits(fmaf(x, inverse, FR_ROUNDER));
}

/* A Q8_0 cache keeps each group of those integers as bytes, and a multiplier that restores them. */
FR_INLINE uint8_t fr_kv_multiplier(int32_t largest_magnitude)
{
    return (uint8_t)(largest_magnitude > 127 ? (largest_magnitude + 126) / 127 : 1);
}
static_assert(FR_HEAD_NORM <= 127 * 255, "a multiplier is a byte");

FR_INLINE int8_t fr_kv_byte(int16_t quant, uint8_t multiplier)
{
    return fr_quantize_value(quant, 1 / (float)multiplier);
}

FR_INLINE float fr_score(int32_t dot, float key_scale, float query_scale)
{
    return (float)dot * key_scale * query_scale;
}

/* A score this far below its page's best has no weight, and neither has one that is masked. */
FR_INLINE bool fr_is_weightless(float score_less_max)
{
    return score_less_max < -30;
}

/* exp(x) for the others, as 2^n * 2^f, within three parts in a million. */
FR_INLINE float fr_softmax_weight(float x)
{
    const float rounded = fmaf(x, 1.44269504F, FR_ROUNDER + 127);
    const float f = fmaf(x, 1.44269504F, (FR_ROUNDER + 127) - rounded);
    const float power = fmaf(
        f, fmaf(f, fmaf(f, fmaf(f, 0.0095828558F, 0.0559064677F), 0.240240988F), 0.693124189F), 1);
    return power * fr_float_from_bits(fr_float_bits(rounded) << 23);
}

/* GELU in its erf form, x Phi(x), within one part in a million of 1. That is max(x, 0) less
 * |x| Phi(-|x|), and the logarithm of that tail is close to a polynomial. */
FR_INLINE float fr_gelu(float x)
{
    const float a = fabsf(x) < 6 ? fabsf(x) : 6;
    const float high = fmaf(a, fmaf(a, -0.000331900344F, 0.00493993564F), -0.0360051207F);
    const float log_tail =
        fmaf(a, fmaf(a, fmaf(a, high, -0.318742901F), -0.797717929F), -0.69316417F);
    return fmaf(-a, fr_softmax_weight(log_tail), 0 > x ? 0 : x);
}

/* A query's online softmax, over the pages that it has seen. */
typedef struct fr_softmax {
    float max;
    float sum;
} fr_softmax;

/* What the values so far, and a page's, are multiplied by when they are added. */
typedef struct fr_rescaling {
    float total;
    float page;
} fr_rescaling;

FR_INLINE float fr_rescaled_sum(fr_rescaling by, float total, float page)
{
    return fmaf(page, by.page, total * by.total);
}

/* A query leaves out a page if all of its weights would round to zero in 16 bits, beside the best
 * before it. Past 16,384 positions each doubling adds a bit, or what is left out could add up. */
FR_INLINE bool fr_skips_page(fr_softmax total, float page_max, uint32_t page)
{
    const uint32_t doublings = (fr_float_bits((float)(page | 255)) >> 23) - (127 + 7);
    return page_max < total.max - (float)(16 + doublings) * (float)FR_LN2;
}

/* Whichever side has the smaller maximum shrinks to the other's. */
FR_INLINE fr_rescaling fr_merge_softmax(fr_softmax *total, fr_softmax page)
{
    const bool rises = page.max > total->max;
    const float shrink = fr_expf(-fabsf(page.max - total->max));
    const fr_rescaling by = {rises ? shrink : 1, rises ? 1 : shrink};
    total->max = rises ? page.max : total->max;
    total->sum = fr_rescaled_sum(by, total->sum, page.sum);
    return by;
}

/* ---- Gated DeltaNet and routers ---- */

#define FR_L2_EPSILON 1e-6F      /* of DeltaNet's queries and keys */
#define FR_ROUTER_EPSILON 1e-20F /* in the sum that renormalises the chosen experts' weights */
