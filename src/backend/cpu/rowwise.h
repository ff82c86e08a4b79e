/* rowwise.h - the kernels that work along one row.
 *
 * Every tier compiles this same text with its own instructions. Floats are summed in 16 lanes, by
 * index, and the lanes in one fixed tree, so the vector width never shows in a result. */
#pragma once

#include <math.h>

#include "backend/cpu/gates.h"
#include "backend/exp_sum.h"

enum { SUM_LANES = 16 };

static inline float sum_lanes(const float lanes[SUM_LANES])
{
    float quarter[4];
    for (size_t i = 0; i < 4; i++) {
        quarter[i] = (lanes[i] + lanes[i + 8]) + (lanes[i + 4] + lanes[i + 12]);
    }
    return (quarter[0] + quarter[2]) + (quarter[1] + quarter[3]);
}

/* Of a group. Compared as bits, a NaN is the largest, so it reaches the scale and is not hidden. */
static inline float largest_magnitude(const float *in)
{
    int32_t largest = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < FR_GROUP; i++) {
        const int32_t magnitude = (int32_t)(fr_float_bits(in[i]) & 0x7FFFFFFF);
        largest = FR_MAX(largest, magnitude);
    }
    return fr_float_from_bits((uint32_t)largest);
}

/* Rounds to nearest, ties to even, with the largest magnitude at 127. */
static inline void round_group(const float *restrict in, float largest,
                               fr_input_group *restrict group)
{
    const float inverse = largest > 1e-30F ? 127 / largest : 0;
    for (size_t i = 0; i < FR_GROUP; i++)
        group->quants[i] = (int8_t)fr_float_bits(in[i] * inverse + FR_ROUNDER);
    group->scale = largest / 127;
}

static void rms_norm(const float *restrict in, const float *restrict gain, float epsilon,
                     size_t count, float *restrict out)
{
    float squares[SUM_LANES] = {0};
    size_t at = 0;
    for (; at + SUM_LANES <= count; at += SUM_LANES) {
#pragma GCC unroll 1
        for (size_t i = 0; i < SUM_LANES; i++) squares[i] += in[at + i] * in[at + i];
    }
    for (size_t i = 0; at + i < count; i++) squares[i] += in[at + i] * in[at + i];
    const float scale = 1 / sqrtf(sum_lanes(squares) / (float)count + epsilon);
    for (size_t i = 0; i < count; i++) out[i] = gain ? in[i] * scale * gain[i] : in[i] * scale;
}

static void add_and_scale(float *restrict total, const float *restrict in, float scale,
                          size_t count)
{
    for (size_t i = 0; i < count; i++) total[i] = (in ? total[i] + in[i] : total[i]) * scale;
}

static void sigmoid_gate(float *restrict values, const float *restrict gates, size_t count)
{
    for (size_t i = 0; i < count; i++) values[i] /= 1 + fr_expf(-gates[i]);
}

static void soft_cap(float *values, size_t count, float cap)
{
    const float rate = 2 / cap;
    for (size_t i = 0; i < count; i++) values[i] = cap * (1 - 2 / (1 + fr_expf(values[i] * rate)));
}

/* Adjacent pairs come out as halves. Queries and keys only meet each other, so their order is free,
 * and this way a GGUF file sums them as the folder that it was made from does. */
static void rotate(float *restrict head, const float *restrict angles, size_t pairs, bool adjacent,
                   float scale, size_t head_size)
{
    float parted[FR_MAX_HEAD_SIZE];
    for (size_t i = 0; adjacent && i < pairs; i++) {
        parted[i] = head[2 * i];
        parted[pairs + i] = head[2 * i + 1];
    }
    if (adjacent) memcpy(head, parted, 2 * pairs * sizeof *head);

    const float *sines = angles + pairs;
    for (size_t i = 0; i < pairs; i++) {
        const float x = head[i];
        const float y = head[pairs + i];
        head[i] = fmaf(x, angles[i], -(y * sines[i]));
        head[pairs + i] = fmaf(x, sines[i], y * angles[i]);
    }
    for (size_t i = 0; i < head_size; i++) head[i] *= scale;
}

/* Integers that sort as their floats do. Their maximum is exact in any order, so it vectorises. */
static inline int32_t float_order(int32_t bits)
{
    return bits ^ (bits < 0 ? INT32_MAX : 0);
}

static fr_softmax weigh(float *scores, size_t visible)
{
    for (size_t p = visible; p < FR_PAGE; p++) scores[p] = -INFINITY;
    int32_t largest = INT32_MIN;
    for (size_t p = 0; p < FR_PAGE; p++) {
        const int32_t order = float_order((int32_t)fr_float_bits(scores[p]));
        largest = FR_MAX(largest, order);
    }
    const float max = fr_float_from_bits((uint32_t)float_order(largest));

    for (size_t p = 0; p < FR_PAGE; p++) scores[p] = fr_expf(scores[p] - max);
    float sums[SUM_LANES];
#pragma GCC unroll 1
    for (size_t i = 0; i < SUM_LANES; i++) {
        sums[i] = (scores[i] + scores[i + 16]) + (scores[i + 32] + scores[i + 48]);
    }
    return (fr_softmax){max, sum_lanes(sums)};
}
_Static_assert(FR_PAGE == 4 * SUM_LANES, "weigh adds four runs of lanes");

static void fold(fr_softmax *total, float *restrict total_mixed, fr_softmax page,
                 const float *restrict mixed, size_t width)
{
    /* Whichever side has the smaller maximum shrinks to the other's. */
    const bool rises = page.max > total->max;
    const float shrink = fr_expf(-fabsf(page.max - total->max));
    const float old_share = rises ? shrink : 1;
    const float new_share = rises ? 1 : shrink;
    total->max = rises ? page.max : total->max;
    total->sum = total->sum * old_share + page.sum * new_share;
    for (size_t i = 0; i < width; i++) {
        total_mixed[i] = total_mixed[i] * old_share + mixed[i] * new_share;
    }
}

static inline float larger(float a, float b)
{
    return a > b ? a : b;
}

/* Halves the block until one value is left. */
static inline float peak_of(const float block[FR_LOGIT_BLOCK])
{
    float eighth[8];
#pragma GCC unroll 1
    for (size_t i = 0; i < 8; i++) {
        const float *at = block + i;
        eighth[i] = larger(larger(larger(at[0], at[8]), larger(at[16], at[24])),
                           larger(larger(at[32], at[40]), larger(at[48], at[56])));
    }
    float quarter[4];
#pragma GCC unroll 1
    for (size_t i = 0; i < 4; i++) quarter[i] = larger(eighth[i], eighth[i + 4]);
    return larger(larger(quarter[0], quarter[2]), larger(quarter[1], quarter[3]));
}
_Static_assert(FR_LOGIT_BLOCK == 64, "peak_of folds 64 values");

static void logit_peaks(const float *restrict logits, size_t count, float *restrict peaks)
{
    for (; count >= FR_LOGIT_BLOCK; count -= FR_LOGIT_BLOCK, logits += FR_LOGIT_BLOCK)
        *peaks++ = peak_of(logits);
    for (size_t i = 0; i < count; i++) *peaks = i ? larger(logits[i], *peaks) : logits[0];
}

static double sum_exp(const float *logits, size_t count, float max)
{
    enum { WIDTH = FR_EXP_LANES, RUN = FR_EXP_RUN };
    double total = 0;
    for (size_t at = 0; at < count;) {
        const size_t end = FR_MIN(at + RUN, count);
        float sums[WIDTH] = {0};
        for (; at + WIDTH <= end; at += WIDTH) {
#pragma GCC unroll 8
            for (size_t i = 0; i < WIDTH; i++) sums[i] = fr_add_exp(sums[i], logits[at + i] - max);
        }
        for (size_t i = 0; at < end; i++) sums[i] = fr_add_exp(sums[i], logits[at++] - max);
        for (size_t i = 0; i < WIDTH; i += SUM_LANES) total += sum_lanes(sums + i);
    }
    return total;
}

#define ROWWISE_KERNELS \
    .logits = {logit_peaks, sum_exp}, .rms_norm = rms_norm, .activate = activate, \
    .rotate = rotate, .add_and_scale = add_and_scale, .sigmoid_gate = sigmoid_gate, \
    .soft_cap = soft_cap, .weigh = weigh, .fold = fold
