/* rowwise.h - the kernels that work along one row.
 *
 * Every tier compiles this same text with its own instructions. Floats are summed in 16 lanes, by
 * index, and the lanes in one fixed tree, so the vector width never shows in a result. */
#pragma once

#include "backend/cpu/kernels.h"

/* Of a group. */
static inline float largest_magnitude(const float *in)
{
    int32_t largest = 0;
#pragma GCC unroll 4
    for (size_t i = 0; i < FR_INPUT_GROUP; i++) {
        const int32_t magnitude = (int32_t)fr_magnitude_bits(in[i]);
        largest = FR_MAX(largest, magnitude);
    }
    return fr_float_from_bits((uint32_t)largest);
}

static inline void quantize_group(const float *restrict in, float largest,
                                  fr_input_group *restrict group)
{
    const float inverse = fr_group_inverse(largest);
    for (size_t i = 0; i < FR_INPUT_GROUP; i++)
        group->quants[i] = fr_quantize_value(in[i], inverse);
    group->scale = fr_group_scale(largest);
}

static inline float sum_of_squares(const float *in, size_t count)
{
    float squares[FR_SUM_LANES] = {0};
    size_t at = 0;
    for (; at + FR_SUM_LANES <= count; at += FR_SUM_LANES) {
#pragma GCC unroll 1
        for (size_t i = 0; i < FR_SUM_LANES; i++) squares[i] += in[at + i] * in[at + i];
    }
    for (size_t i = 0; at + i < count; i++) squares[i] += in[at + i] * in[at + i];
    return fr_sum_lanes(squares);
}

static void rms_norm(const float *restrict in, const float *restrict norm_weight, float epsilon,
                     size_t count, float *restrict out)
{
    const float scale = fr_rms_factor(sum_of_squares(in, count), (float)count, epsilon);
    for (size_t i = 0; i < count; i++)
        out[i] = norm_weight ? in[i] * scale * norm_weight[i] : in[i] * scale;
}

static inline float sum_of(const float *in, size_t count)
{
    float sums[FR_SUM_LANES] = {0};
    size_t at = 0;
    for (; at + FR_SUM_LANES <= count; at += FR_SUM_LANES) {
#pragma GCC unroll 1
        for (size_t i = 0; i < FR_SUM_LANES; i++) sums[i] += in[at + i];
    }
    for (size_t i = 0; at + i < count; i++) sums[i] += in[at + i];
    return fr_sum_lanes(sums);
}

static void layer_norm(float *restrict row, const float *restrict weight,
                       const float *restrict bias, float epsilon, size_t count)
{
    const float mean = sum_of(row, count) / (float)count;
    for (size_t i = 0; i < count; i++) row[i] -= mean;
    const float scale = fr_rms_factor(sum_of_squares(row, count), (float)count, epsilon);
    for (size_t i = 0; i < count; i++) row[i] = fmaf(row[i] * scale, weight[i], bias[i]);
}

static void gelu(float *values, size_t count)
{
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) values[i] = fr_gelu(values[i]);
}

static void add_and_scale(float *restrict total, const float *restrict in, float scale,
                          size_t count)
{
    for (size_t i = 0; i < count; i++) total[i] = (in ? total[i] + in[i] : total[i]) * scale;
}

static void sigmoid_gate(float *restrict values, const float *restrict gates, size_t count)
{
    for (size_t i = 0; i < count; i++) values[i] = fr_times_sigmoid(values[i], gates[i]);
}

/* A loop for each kind, so that each vectorises. */
static void activate(fr_activation kind, fr_clamp clamp, float *restrict gate,
                     const float *restrict up, size_t count)
{
    if (kind == FR_SILU) {
        for (size_t i = 0; i < count; i++) gate[i] = fr_glu(FR_SILU, clamp, gate[i], up[i]);
    } else if (kind == FR_GELU) {
        for (size_t i = 0; i < count; i++) gate[i] = fr_glu(FR_GELU, clamp, gate[i], up[i]);
    } else {
        for (size_t i = 0; i < count; i++) gate[i] = fr_glu(FR_CLAMPED, clamp, gate[i], up[i]);
    }
}

static void soft_cap(float *values, size_t count, float cap)
{
    for (size_t i = 0; i < count; i++) values[i] = fr_soft_capped(values[i], cap);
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
        head[i] = fr_rotated_x(x, y, angles[i], sines[i]);
        head[pairs + i] = fr_rotated_y(x, y, angles[i], sines[i]);
    }
    for (size_t i = 0; i < head_size; i++) head[i] *= scale;
}

static float quantize_head(const float *restrict head, size_t size, int16_t *restrict quants)
{
    const float norm = fr_head_norm(sum_of_squares(head, size));
    const float inverse = fr_head_inverse(norm);
    for (size_t i = 0; i < size; i++) quants[i] = fr_head_quant(head[i], inverse);
    if (inverse == 0)
        memset(quants, 0, size * sizeof *quants); /* a NaN's low bits may be anything */
    if (size % 2) quants[size] = 0;
    return fr_head_scale(norm);
}

/* `size` is a multiple of FR_SUM_LANES. */
static void quantize_heads(const fr_head_run *run, int16_t *restrict quants,
                           float scales[restrict FR_HEAD_RUN])
{
    const size_t size = run->size, count = run->count, stride = run->stride;
    const float factor = run->factor, *restrict heads = run->first;
    float squares[FR_HEAD_RUN][FR_SUM_LANES] = {{0}}, inverses[FR_HEAD_RUN];
    for (size_t at = 0; at < size; at += FR_SUM_LANES) {
        for (size_t h = 0; h < count; h++) {
#pragma GCC unroll 1
            for (size_t i = 0; i < FR_SUM_LANES; i++) {
                const float x = heads[h * stride + at + i] * factor;
                squares[h][i] += x * x;
            }
        }
    }
#pragma GCC unroll 1
    for (size_t h = 0; h < FR_HEAD_RUN; h++) {
        const float norm = fr_head_norm(fr_sum_lanes(squares[h]));
        inverses[h] = fr_head_inverse(norm);
        scales[h] = fr_head_scale(norm);
    }
    for (size_t h = 0; h < count; h++, quants += size) {
        const float inverse = inverses[h], *head = heads + h * stride;
        for (size_t i = 0; i < size; i++) quants[i] = fr_head_quant(head[i] * factor, inverse);
        if (inverse == 0) memset(quants, 0, size * sizeof *quants);
    }
}

static void merge(fr_softmax *total, float *restrict total_mixed, fr_softmax page,
                  const float *restrict mixed, size_t width)
{
    const fr_rescaling by = fr_merge_softmax(total, page);
    for (size_t i = 0; i < width; i++)
        total_mixed[i] = fr_rescaled_sum(by, total_mixed[i], mixed[i]);
}

static inline float larger(float a, float b)
{
    return a > b ? a : b;
}

/* Halves the block until one value is left. */
static inline float maximum_of(const float block[FR_LOGIT_BLOCK])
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
_Static_assert(FR_LOGIT_BLOCK == 64, "maximum_of merges 64 values");

static void block_maxima(const float *restrict logits, size_t count, float *restrict maxima)
{
    for (; count >= FR_LOGIT_BLOCK; count -= FR_LOGIT_BLOCK, logits += FR_LOGIT_BLOCK)
        *maxima++ = maximum_of(logits);
    for (size_t i = 0; i < count; i++) *maxima = i ? larger(logits[i], *maxima) : logits[0];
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
        for (size_t i = 0; i < WIDTH; i += FR_SUM_LANES) total += fr_sum_lanes(sums + i);
    }
    return total;
}

#define ROWWISE_KERNELS \
    .logits = {block_maxima, sum_exp}, .rms_norm = rms_norm, .activate = activate, \
    .rotate = rotate, .add_and_scale = add_and_scale, .sigmoid_gate = sigmoid_gate, \
    .soft_cap = soft_cap, .quantize_head = quantize_head, .merge = merge, \
    .quantize_heads = quantize_heads, .layer_norm = layer_norm, .gelu = gelu
