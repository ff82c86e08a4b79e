/* encode.c - the types with one scale to 32 weights, which the weights' range alone decides. */
#include "format/codecs.h"
#include "format/rounding.h"

enum { HALF_GROUP = FR_GROUP / 2, LANES = 4 };

typedef struct group {
    const float *weights;
    float low, high;
    float tamed[FR_GROUP];
} group;

/* False if a weight is NaN or beyond the limit. */
static inline bool find_range(group *g, float limit)
{
    float low[LANES], high[LANES], sum[LANES];
    FR_VECTOR_LOOP
    for (size_t lane = 0; lane < LANES; lane++) {
        float least = g->weights[lane], most = least, total = least;
        for (size_t i = LANES; i < FR_GROUP; i += LANES) {
            const float weight = g->weights[i + lane];
            least = FR_MIN(least, weight);
            most = FR_MAX(most, weight);
            total += weight;
        }
        low[lane] = least, high[lane] = most, sum[lane] = total;
    }
    float least = low[0], most = high[0], total = sum[0];
    for (size_t lane = 1; lane < LANES; lane++) {
        least = FR_MIN(least, low[lane]);
        most = FR_MAX(most, high[lane]);
        total += sum[lane];
    }
    g->low = least, g->high = most;
    return !__builtin_isnan(total) && least >= -limit && most <= limit;
}

static inline void load_group(group *g, const float *weights, float limit)
{
    g->weights = weights;
    while (!find_range(g, limit)) {
        for (size_t i = 0; i < FR_GROUP; i++) g->tamed[i] = fr_tame(weights[i], limit);
        g->weights = g->tamed;
    }
}

/* The first weight of the largest magnitude. */
static inline float peak_of(const group *g)
{
    const float magnitude = FR_MAX(g->high, -g->low);
    if (g->high != -g->low) return __builtin_copysignf(magnitude, g->high + g->low);
    size_t i = 0;
    while (__builtin_fabsf(g->weights[i]) != magnitude) i++;
    return g->weights[i];
}

/* Rounds to 0..2*centre-1, with the peak at 0, and stores the scale. */
static inline void round_centred(const float *weights, float centre, uint8_t *block,
                                 uint8_t *restrict quants)
{
    group g;
    load_group(&g, weights, FR_LARGEST_HALF * centre);
    const float scale = peak_of(&g) / -centre, inverse = fr_inverse(scale);
    fr_store_half(block, scale);
    const uint8_t top = (uint8_t)(2 * centre - 1);
    for (size_t i = 0; i < FR_GROUP; i++) {
        const uint8_t quant = (uint8_t)(int)(g.weights[i] * inverse + (centre + 0.5F));
        quants[i] = FR_MIN(quant, top);
    }
}

static inline void pack_nibbles(const uint8_t *restrict quants, uint8_t *restrict nibbles)
{
    FR_VECTOR_LOOP
    for (size_t i = 0; i < HALF_GROUP; i++) {
        nibbles[i] = (uint8_t)((quants[i] & 15) | quants[i + HALF_GROUP] << 4);
    }
}

static void pack_five_bits(const uint8_t *quants, uint8_t *bytes)
{
    uint32_t fifth_bits = 0;
    for (size_t i = 0; i < FR_GROUP; i++) fifth_bits |= (uint32_t)(quants[i] >> 4) << i;
    memcpy(bytes, &fifth_bits, sizeof fifth_bits);
    pack_nibbles(quants, bytes + sizeof fifth_bits);
}

void fr_encode_q4_0(const float *weights, size_t count, uint8_t *blocks)
{
    for (size_t at = 0; at < count; at += FR_GROUP, blocks += 18) {
        uint8_t quants[FR_GROUP];
        round_centred(weights + at, 8, blocks, quants);
        pack_nibbles(quants, blocks + 2);
    }
}

void fr_encode_q5_0(const float *weights, size_t count, uint8_t *blocks)
{
    for (size_t at = 0; at < count; at += FR_GROUP, blocks += 22) {
        uint8_t quants[FR_GROUP];
        round_centred(weights + at, 16, blocks, quants);
        pack_five_bits(quants, blocks + 2);
    }
}

void fr_encode_q5_1(const float *weights, size_t count, uint8_t *blocks)
{
    for (size_t at = 0; at < count; at += FR_GROUP, blocks += 24) {
        group g;
        load_group(&g, weights + at, FR_LARGEST_HALF);
        const float scale = (g.high - g.low) / 31, inverse = fr_inverse(scale);
        uint8_t quants[FR_GROUP];
        for (size_t i = 0; i < FR_GROUP; i++) {
            const float raised = (g.weights[i] - g.low) * inverse + 0.5F;
            quants[i] = (uint8_t)(int)raised;
        }
        fr_store_half(blocks, scale);
        fr_store_half(blocks + 2, g.low);
        pack_five_bits(quants, blocks + 4);
    }
}

void fr_encode_q8_0(const float *weights, size_t count, uint8_t *blocks)
{
    /* Adding the float just below a half, then truncating, rounds ties away from zero exactly. */
    const float almost_half = 0x1.FFFFFEp-2F;
    for (size_t at = 0; at < count; at += FR_GROUP, blocks += 34) {
        group g;
        load_group(&g, weights + at, FR_LARGEST_HALF * 127);
        const float scale = __builtin_fabsf(FR_MAX(g.high, -g.low)) / 127;
        const float inverse = fr_inverse(scale);
        int8_t quants[FR_GROUP];
        for (size_t i = 0; i < FR_GROUP; i++) {
            const float scaled = g.weights[i] * inverse;
            quants[i] = (int8_t)(int)(scaled + __builtin_copysignf(almost_half, scaled));
        }
        fr_store_half(blocks, scale);
        memcpy(blocks + 2, quants, sizeof quants);
    }
}
