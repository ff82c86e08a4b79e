/* attend.h - attention over one page. Both of its products are small integer matrix products in
 * which a lane is an output: a position for the scores, a dimension for the mixed values. */
#pragma once

#include "backend/cpu/softmax.h"

enum {
    TILE_QUERIES = 6,
    QUERY_BATCH = 4 * TILE_QUERIES, /* whose scores stay in the first cache between the products */
    STRIP = PAIR_VECTORS * LANES,   /* the outputs of a tile */
    PREFETCHES = FR_DIV_UP(STRIP * 4, FR_CACHE_LINE), /* in a step: as much as it reads */
};
_Static_assert(FR_PAGE % STRIP == 0, "scores take whole strips");

/* Scores and mixed values both end as out = dot * scale, the first times a factor for each
 * column as well, and the second added to what is there. */
typedef struct query_output {
    float *out;
    float scale;
    float share; /* of mixed values */
} query_output;

/* dot[q][n] = the sum over k of left[q][k] * right[k][n], where each k is a pair. */
typedef struct pair_product {
    const int16_t *left;
    size_t left_stride;
    const int16_t *right;
    size_t width; /* of `right` */
    size_t depth;
    const float *key_scales; /* NULL when it mixes values */
    const query_output *outputs;

    /* Every step prefetches an equal share of the next page, so memory stays busy throughout. */
    const uint8_t *upcoming;
    size_t upcoming_step;
} pair_product;

INLINE void pair_tile(size_t vectors, size_t queries, pair_product *p, size_t first, size_t column)
{
    pair_sums sums[TILE_QUERIES][PAIR_VECTORS];
    EACH (q, queries) {
        EACH (v, vectors) sums[q][v] = (pair_sums){0};
    }
    const size_t stride = p->left_stride, step = p->upcoming_step;
    const int16_t *left = p->left + first * stride, *right = p->right + 2 * column;
    const uint8_t *upcoming = p->upcoming;
    const size_t width = p->width;
    const int16_t *end = left + 2 * p->depth;
    do {
        EACH (i, FR_DIV_UP(PREFETCHES * vectors, PAIR_VECTORS)) {
            prefetch_line(upcoming);
            upcoming += step;
        }
        words columns[PAIR_VECTORS];
        EACH (v, vectors) columns[v] = load_words(right + 2 * LANES * v);
        EACH (q, queries) {
            const words pair = splat_word(left + q * stride);
            EACH (v, vectors) sums[q][v] = add_pairs(sums[q][v], columns[v], pair);
        }
        left += 2, right += 2 * width;
    } while (left < end);
    p->upcoming = upcoming;

    const float *key_scales = p->key_scales;
    EACH (q, queries) {
        const query_output o = p->outputs[first + q];
        EACH (v, vectors) {
            const size_t at = column + v * LANES;
            const floats dot = to_floats(pair_totals(sums[q][v]));
            store_floats(o.out + at, key_scales ? dot * load_floats(key_scales + at) * o.scale
                                                : fused(dot * o.scale, splat(o.share),
                                                        load_floats(o.out + at)));
        }
    }
}

typedef void (*pair_tile_fn)(pair_product *p, size_t first, size_t column);

/* clang-format off */
#define PAIR_TILE(queries) \
    static void strip_by_##queries(pair_product *p, size_t first, size_t column) \
    { \
        pair_tile(PAIR_VECTORS, queries, p, first, column); \
    } \
    static void vector_by_##queries(pair_product *p, size_t first, size_t column) \
    { \
        if (FR_VALUE_ALIGNMENT % STRIP) pair_tile(1, queries, p, first, column); \
    }
PAIR_TILE(1) PAIR_TILE(2) PAIR_TILE(3) PAIR_TILE(4) PAIR_TILE(5) PAIR_TILE(6)
static const pair_tile_fn PAIR_TILES[2][TILE_QUERIES + 1] = {
    {NULL, vector_by_1, vector_by_2, vector_by_3, vector_by_4, vector_by_5, vector_by_6},
    {NULL, strip_by_1, strip_by_2, strip_by_3, strip_by_4, strip_by_5, strip_by_6},
};
/* clang-format on */

/* A strip of `right` stays in the first cache while all the queries pass over it. */
static void multiply_pairs(pair_product *p, size_t count, size_t columns)
{
    const uint32_t tiles = FR_DIV_UP((uint32_t)count, TILE_QUERIES);
    const size_t fewest = (uint32_t)count / tiles, larger = (uint32_t)count % tiles;
    for (size_t column = 0; column < columns;) {
        const bool whole = column + STRIP <= p->width;
        for (size_t tile = 0, first = 0; tile < tiles; tile++) {
            const size_t queries = fewest + (tile < larger);
            PAIR_TILES[whole][queries](p, first, column);
            first += queries;
        }
        column += whole ? STRIP : LANES;
    }
}

/* Each stage runs over all the queries before the next begins, which hides their latencies. */
static void attend_batch(const fr_page_attention *a, size_t first, size_t count, pair_product *p)
{
    _Alignas(FR_CACHE_LINE) float scores[QUERY_BATCH][FR_PAGE];
    _Alignas(FR_CACHE_LINE) int16_t weights[QUERY_BATCH][FR_PAGE];
    query_output outputs[QUERY_BATCH];
    fr_query *queries = a->queries + first;
    const size_t columns = FR_ROUND_UP(a->visible, STRIP), size = 2 * a->key_pairs;
    for (size_t q = 0; q < count; q++)
        outputs[q] = (query_output){scores[q], .scale = queries[q].scale};
    *p = (pair_product){a->vectors + first * size,
                        size,
                        a->keys,
                        FR_PAGE,
                        a->key_pairs,
                        a->key_scales,
                        outputs,
                        p->upcoming,
                        p->upcoming_step};
    multiply_pairs(p, count, columns);

    size_t takers[QUERY_BATCH], taken = 0;
    fr_softmax pages[QUERY_BATCH];
    for (size_t q = 0; q < count; q++) {
        takers[taken] = q;
        taken += mask_scores(a, &queries[q], scores[q], &pages[taken].max);
    }
    if (taken == 0) return;
    float sums[QUERY_BATCH];
    for (size_t i = 0; i < taken; i++) {
        pages[i].sum = weigh_scores(scores[takers[i]], a->value_scales, pages[i].max);
        sums[i] = sum_of_page(scores[takers[i]]);
    }
    for (size_t i = 0; i < taken; i++) {
        const size_t q = takers[i];
        const fr_rescaling by = fr_merge_softmax(&queries[q].total, pages[i]);
        float *mixed = a->mixed + (first + q) * a->value_width;
        if (by.total != 1) add_and_scale(mixed, NULL, by.total, a->value_width);
        outputs[i] =
            (query_output){mixed, quantize_weights(scores[q], sums[i], weights[i]), by.page};
    }
    *p = (pair_product){weights[0], FR_PAGE, a->values,   a->value_width,  FR_DIV_UP(a->visible, 2),
                        NULL,       outputs, p->upcoming, p->upcoming_step};
    multiply_pairs(p, taken, a->value_width);
}

static void attend(const fr_page_attention *a)
{
    const size_t words_read = FR_PAGE * (a->key_pairs + a->value_width / 2);
    const size_t prefetches = FR_DIV_UP(a->count, TILE_QUERIES) * words_read / STRIP * PREFETCHES;
    pair_product p = {
        .upcoming = a->upcoming,
        .upcoming_step = FR_MIN(FR_CACHE_LINE, FR_DIV_UP(a->upcoming_bytes, prefetches + 1)),
    };
    for (size_t first = 0; first < a->count; first += QUERY_BATCH)
        attend_batch(a, first, FR_MIN(QUERY_BATCH, a->count - first), &p);
    const uint8_t *end = a->upcoming + a->upcoming_bytes;
    for (; a->visible == FR_PAGE && p.upcoming < end; p.upcoming += FR_CACHE_LINE)
        prefetch_line(p.upcoming);
}

typedef int16_t pairs __attribute__((vector_size(sizeof(words))));

static void widen_page(const fr_page_layout *layout, const uint8_t *page, size_t visible,
                       int16_t *keys, int16_t *values)
{
    enum { GROUP_PAIRS = FR_KV_GROUP / 2 };
    const size_t key_groups = layout->key_pairs / GROUP_PAIRS;
    for (size_t g = 0; g < key_groups; g++) {
        for (size_t p = 0; p < visible; p += LANES) {
            const uint8_t *bytes = page + layout->key_multipliers + g * FR_PAGE + p;
            const words multiplier = (words)load_signed_bytes(bytes) & 0xFF;
            const pairs twice = (pairs)(multiplier << 16 | multiplier);
            EACH (pair, GROUP_PAIRS) {
                const size_t at = 2 * ((g * GROUP_PAIRS + pair) * FR_PAGE + p);
                store_words(keys + at, (words)((pairs)load_byte_pairs(page + at) * twice));
            }
        }
    }
    const size_t groups = values ? FR_DIV_UP(visible, 2) * layout->value_width / FR_KV_GROUP : 0;
    const uint8_t *multipliers = page + layout->value_multipliers, *bytes = page + layout->values;
    for (size_t g = 0; g < groups; g++) {
        const uint32_t both = multipliers[2 * g] | (uint32_t)multipliers[2 * g + 1] << 16;
        EACH (v, FR_KV_GROUP / LANES) {
            const size_t at = 2 * (g * FR_KV_GROUP + v * LANES);
            store_words(values + at,
                        (words)((pairs)load_byte_pairs(bytes + at) * (pairs)splat_word(&both)));
        }
    }
}
