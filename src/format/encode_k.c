/* encode_k.c - the K types, whose sub-blocks have scales that are themselves small integers.
 *
 * The search minimises squared error. It ends by trying integer scales just as they will be stored,
 * so their rounding is a choice rather than a second loss. A block is transposed so that each
 * sub-block is a vector lane: sums then keep one order, whatever the vector width. */
#include "format/codecs.h"
#include "format/rounding.h"

enum { MAX_LANES = 16, K4_LANES = 8, K6_LANES = 16, K4_TOP_STEP = 63, K6_TOP_STEP = 127 };

/* The helpers are inlined, so that a block's shape is a constant in their loops. */
#define INLINE static inline __attribute__((always_inline))

typedef struct block_shape {
    size_t lanes;
    float least, most; /* of a quant */
} block_shape;

typedef struct block {
    float weights[FR_SUPERBLOCK]; /* weight i of a sub-block is at i * lanes + lane */
    float low[MAX_LANES], high[MAX_LANES];
} block;

/* For each sub-block: weight = scale * quant - depth. */
typedef struct grids {
    float scale[MAX_LANES], depth[MAX_LANES];
} grids;

/* The best grids so far, in the units that the block stores. */
typedef struct search {
    float scale_unit, depth_unit;
    grids steps;
    float error[MAX_LANES];
} search;

INLINE float nearest(float value, float least, float most)
{
    /* Floats of this size are whole numbers, so the addition rounds. */
    return (fr_clamp(value, least, most) + 0x1.8p23F) - 0x1.8p23F;
}

INLINE void load_block(block *b, block_shape shape, const float *weights)
{
    const size_t size = FR_SUPERBLOCK / shape.lanes;
    for (size_t lane = 0; lane < shape.lanes; lane++) {
        for (size_t i = 0; i < size; i++) b->weights[i * shape.lanes + lane] = *weights++;
    }
    for (size_t i = 0; i < FR_SUPERBLOCK; i++) {
        const float weight = fr_tame(b->weights[i], 0x1p21F);
        b->weights[i] = __builtin_fabsf(weight) < 0x1p-40F ? 0 : weight;
    }
    FR_VECTOR_LOOP
    for (size_t lane = 0; lane < shape.lanes; lane++) {
        float low = 0, high = b->weights[lane];
#pragma GCC unroll 32
        for (size_t i = 0; i < size; i++) {
            const float weight = b->weights[i * shape.lanes + lane];
            low = FR_MIN(low, weight);
            high = FR_MAX(high, weight);
        }
        b->low[lane] = low, b->high[lane] = high;
    }
}

/* The smallest half of which `steps` reach every value. */
INLINE float unit_for(const float *values, block_shape shape, float steps)
{
    float largest = 0;
    for (size_t lane = 0; lane < shape.lanes; lane++) {
        largest = FR_MAX(largest, __builtin_fabsf(values[lane]));
    }
    const float exact = FR_MIN(largest / steps, FR_LARGEST_HALF);
    const fr_half rounded = fr_half_from_float(exact);
    return fr_half_to_float((fr_half)(rounded + (fr_half_to_float(rounded) < exact)));
}

INLINE void start_search(search *s, float scale_unit, float depth_unit)
{
    *s = (search){.scale_unit = scale_unit, .depth_unit = depth_unit};
    for (size_t lane = 0; lane < MAX_LANES; lane++) s->error[lane] = __builtin_inff();
}

/* Each sub-block takes these steps if they beat its best. */
INLINE void try_steps(search *restrict s, const block *b, block_shape shape, const grids *steps)
{
    const bool has_depth = shape.least == 0;
    FR_VECTOR_LOOP
    for (size_t lane = 0; lane < shape.lanes; lane++) {
        const float scale = s->scale_unit * steps->scale[lane], inverse = fr_inverse(scale);
        const float depth = has_depth ? s->depth_unit * steps->depth[lane] : -0.0F;
        float error = 0;
#pragma GCC unroll 32
        for (size_t i = 0; i < FR_SUPERBLOCK / shape.lanes; i++) {
            const float raised = b->weights[i * shape.lanes + lane] + depth;
            const float miss = nearest(raised * inverse, shape.least, shape.most) * scale - raised;
            error += miss * miss;
        }
        const float old_scale = s->steps.scale[lane], old_depth = s->steps.depth[lane];
        const float new_scale = steps->scale[lane], new_depth = steps->depth[lane];
        const bool better = error < s->error[lane];
        s->steps.scale[lane] = better ? new_scale : old_scale;
        s->steps.depth[lane] = better ? new_depth : old_depth;
        s->error[lane] = FR_MIN(error, s->error[lane]);
    }
}

/* The quants, from 0 and in the weights' own order. */
INLINE void round_block(const search *s, const block *b, block_shape shape, uint8_t *quants)
{
    const size_t size = FR_SUPERBLOCK / shape.lanes;
    int32_t transposed[FR_SUPERBLOCK];
    FR_VECTOR_LOOP
    for (size_t lane = 0; lane < shape.lanes; lane++) {
        const float inverse = fr_inverse(s->scale_unit * s->steps.scale[lane]);
        const float depth = s->depth_unit * s->steps.depth[lane];
#pragma GCC unroll 32
        for (size_t i = 0; i < size; i++) {
            const size_t at = i * shape.lanes + lane;
            const float quant =
                nearest((b->weights[at] + depth) * inverse, shape.least, shape.most);
            transposed[at] = (int32_t)(quant - shape.least);
        }
    }
    for (size_t lane = 0; lane < shape.lanes; lane++) {
        for (size_t i = 0; i < size; i++) *quants++ = (uint8_t)transposed[i * shape.lanes + lane];
    }
}

static void pack_q6_k(const search *s, const uint8_t *restrict quants, uint8_t *restrict out)
{
    for (size_t half = 0; half < 2; half++, quants += 128) {
        for (size_t i = 0; i < 64; i++) {
            out[64 * half + i] = (uint8_t)((quants[i] & 15) | quants[64 + i] << 4);
        }
        for (size_t i = 0; i < 32; i++) {
            out[128 + 32 * half + i] =
                (uint8_t)(quants[i] >> 4 | (quants[32 + i] >> 4) << 2 | (quants[64 + i] >> 4) << 4 |
                          (quants[96 + i] >> 4) << 6);
        }
    }
    for (size_t lane = 0; lane < K6_LANES; lane++)
        out[192 + lane] = (uint8_t)(int)s->steps.scale[lane];
    fr_store_half(out + 208, s->scale_unit);
}

void fr_encode_q6_k(const float *weights, size_t count, uint8_t *blocks)
{
    /* The quants to which a sub-block's peak may be sent: the negative end reaches one further. */
    static const float reaches[] = {32.2F, 31.7F, 31.2F, 30.7F, 30.1F, 29.6F};
    const block_shape shape = {K6_LANES, -32, 31};
    for (size_t at = 0; at < count; at += FR_SUPERBLOCK, blocks += 210) {
        block b;
        load_block(&b, shape, weights + at);
        float peak[K6_LANES];
        FR_VECTOR_LOOP
        for (size_t lane = 0; lane < shape.lanes; lane++)
            peak[lane] = b.high[lane] > -b.low[lane] ? b.high[lane] : b.low[lane];

        search s;
        start_search(&s, unit_for(peak, shape, K6_TOP_STEP * reaches[FR_COUNT_OF(reaches) - 1]), 0);
        grids steps = {0};
        for (size_t i = 0; i < FR_COUNT_OF(reaches); i++) {
            const float inverse = fr_inverse(s.scale_unit * -reaches[i]);
            /* The last try rounds outwards: with very few steps, all the others could clip. */
            const float outwards = i + 1 == FR_COUNT_OF(reaches) ? 0.5F : 0;
            FR_VECTOR_LOOP
            for (size_t lane = 0; lane < shape.lanes; lane++) {
                const float exact = peak[lane] * inverse;
                steps.scale[lane] = nearest(exact + __builtin_copysignf(outwards, exact),
                                            -K6_TOP_STEP, K6_TOP_STEP);
            }
            try_steps(&s, &b, shape, &steps);
        }
        uint8_t quants[FR_SUPERBLOCK];
        round_block(&s, &b, shape, quants);
        pack_q6_k(&s, quants, blocks);
    }
}

/* Rounds each sub-block with its ends sent to `bottom` and `top`, fits a grid to those quants by
 * least squares, and keeps it if it explains more of the weights' energy than the best so far. */
INLINE void try_fit(const block *b, block_shape shape, float bottom, float top,
                    grids *restrict best, float *restrict best_energy)
{
    const float n = FR_GROUP;
    FR_VECTOR_LOOP
    for (size_t lane = 0; lane < shape.lanes; lane++) {
        const float stretch = (top - bottom) * fr_inverse(b->high[lane] - b->low[lane]);
        const float shift = bottom - b->low[lane] * stretch;
        float w = 0, q = 0, qq = 0, qw = 0; /* sums of weights, quants and their products */
#pragma GCC unroll 32
        for (size_t i = 0; i < FR_GROUP; i++) {
            const float weight = b->weights[i * shape.lanes + lane];
            const float quant = nearest(weight * stretch + shift, 0, shape.most);
            w += weight, q += quant, qq += quant * quant, qw += quant * weight;
        }
        const float free_scale = (n * qw - q * w) * fr_inverse(n * qq - q * q);
        const float free_depth = (free_scale * q - w) / n;
        /* A depth cannot be negative. */
        const float scale = free_depth < 0 ? qw * fr_inverse(qq) : free_scale;
        const float depth = FR_MAX(free_depth, 0);
        const float energy = scale * qw - depth * w;

        const float old_scale = best->scale[lane], old_depth = best->depth[lane];
        const bool better = energy > best_energy[lane];
        best->scale[lane] = better ? scale : old_scale;
        best->depth[lane] = better ? depth : old_depth;
        best_energy[lane] = FR_MAX(energy, best_energy[lane]);
    }
}

/* Writes the first 16 bytes of a Q4_K or Q5_K block, and gives its quants. */
static void search_k4(const float *weights, float most, uint8_t *out, uint8_t *quants)
{
    /* How far past the grid's end an extreme weight may be sent, in quants. */
    static const float overhangs[] = {0, 0.35F, -0.35F, 0.7F};
    const block_shape shape = {K4_LANES, 0, most};
    block b;
    load_block(&b, shape, weights);

    grids ideal = {0};
    float energy[K4_LANES] = {0};
    for (size_t below = 0; below < FR_COUNT_OF(overhangs); below++) {
        for (size_t above = 0; above < FR_COUNT_OF(overhangs); above++) {
            try_fit(&b, shape, -overhangs[below], most + overhangs[above], &ideal, energy);
        }
    }

    search s;
    start_search(&s, unit_for(ideal.scale, shape, K4_TOP_STEP),
                 unit_for(ideal.depth, shape, K4_TOP_STEP));
    const float per_scale = fr_inverse(s.scale_unit), per_depth = fr_inverse(s.depth_unit);
    for (int wider = -1; wider <= 1; wider++) {
        for (int deeper = -1; deeper <= 1; deeper++) {
            grids steps;
            FR_VECTOR_LOOP
            for (size_t lane = 0; lane < shape.lanes; lane++) {
                steps.scale[lane] =
                    nearest(ideal.scale[lane] * per_scale + (float)wider, 0, K4_TOP_STEP);
                steps.depth[lane] =
                    nearest(ideal.depth[lane] * per_depth + (float)deeper, 0, K4_TOP_STEP);
            }
            try_steps(&s, &b, shape, &steps);
        }
    }
    round_block(&s, &b, shape, quants);

    fr_store_half(out, s.scale_unit);
    fr_store_half(out + 2, s.depth_unit);
    for (size_t i = 0; i < 4; i++) {
        const int late_scale = (int)s.steps.scale[4 + i], late_depth = (int)s.steps.depth[4 + i];
        out[4 + i] = (uint8_t)((int)s.steps.scale[i] | (late_scale >> 4) << 6);
        out[8 + i] = (uint8_t)((int)s.steps.depth[i] | (late_depth >> 4) << 6);
        out[12 + i] = (uint8_t)((late_scale & 15) | late_depth << 4);
    }
}

static void pack_k4_nibbles(const uint8_t *restrict quants, uint8_t *restrict out)
{
    for (size_t pair = 0; pair < K4_LANES / 2; pair++, quants += 2 * FR_GROUP, out += FR_GROUP) {
        for (size_t i = 0; i < FR_GROUP; i++) {
            out[i] = (uint8_t)((quants[i] & 15) | quants[FR_GROUP + i] << 4);
        }
    }
}

void fr_encode_q4_k(const float *weights, size_t count, uint8_t *blocks)
{
    for (size_t at = 0; at < count; at += FR_SUPERBLOCK, blocks += 144) {
        uint8_t quants[FR_SUPERBLOCK];
        search_k4(weights + at, 15, blocks, quants);
        pack_k4_nibbles(quants, blocks + 16);
    }
}

void fr_encode_q5_k(const float *weights, size_t count, uint8_t *blocks)
{
    for (size_t at = 0; at < count; at += FR_SUPERBLOCK, blocks += 176) {
        uint8_t quants[FR_SUPERBLOCK];
        search_k4(weights + at, 31, blocks, quants);
        for (size_t i = 0; i < FR_GROUP; i++) {
            unsigned fifth_bits = 0;
            for (size_t lane = 0; lane < K4_LANES; lane++) {
                fifth_bits |= (unsigned)(quants[lane * FR_GROUP + i] >> 4) << lane;
            }
            blocks[16 + i] = (uint8_t)fifth_bits;
        }
        pack_k4_nibbles(quants, blocks + 48);
    }
}
