/* kernels.h - the inner loops, as a table for each instruction set.
 *
 * portable.c and rowwise.h define every result. The other tiers give the same bits. */
#pragma once

#include "backend/arithmetic.h"
#include "base/alloc.h"

/* 32 activations of one row, quantized to 8 bits. */
typedef struct fr_input_group {
    int8_t quants[FR_INPUT_GROUP];
    float scale;
    union {
        struct {
            float sum;          /* scale times the sum of the quants */
            float half_sums[2]; /* the same for each half */
        };
        int32_t bias[4]; /* what a tier's dot products start from, to undo the weights' offset */
    };
} fr_input_group;

/* A panel is a few output channels of a matrix, interleaved so that each vector lane owns one.
 * This multiplies one panel by all rows. */
typedef struct fr_product {
    const fr_type_info *type; /* a float type, or one with `unpack` */
    const uint8_t *panel;
    size_t inputs;
    size_t rows;
    const float *floats;          /* for a float type: [rows][inputs] */
    const fr_input_group *groups; /* otherwise: [K slice][tile][group][row of the tile] */
    const uint8_t *upcoming;      /* a panel's worth of bytes to prefetch meanwhile */
    float *sums;                  /* the result: [rows][panel], aligned to a cache line */
} fr_product;

enum { FR_VALUE_ALIGNMENT = 16 }; /* the lanes of the widest vector */

/* One head's keys and values in one page, as byte offsets. Keys lie [pair of dimensions][position]
 * and values [pair of positions][dimension], with the two of a pair side by side. In both of
 * attention's products a 32-bit lane is then an output, and one instruction takes in a pair.
 *
 * Q8_0 has bytes in place of the 16-bit integers, and adds their multipliers: [group][position] for
 * keys, and [pair of positions][group][2] for values. */
typedef struct fr_page_layout {
    fr_kv_type type;
    size_t key_pairs;
    size_t value_width;     /* a value's size, rounded up to whole vectors */
    size_t key_multipliers; /* the keys come first */
    size_t key_scales;      /* a float for each position */
    size_t values;
    size_t value_multipliers;
    size_t value_scales;
    size_t bytes;
} fr_page_layout;

/* Where element [k][n] lies, if rows of `width` elements are paired. */
static inline size_t fr_paired_index(size_t k, size_t n, size_t width)
{
    return (k / 2 * width + n) * 2 + k % 2;
}

typedef struct fr_query {
    float scale;
    uint32_t oldest; /* the positions that it sees */
    uint32_t newest;
    fr_softmax total;
} fr_query;

/* Some queries of one KV head, and the page that they take in next. */
typedef struct fr_page_attention {
    size_t key_pairs;
    size_t value_width;
    float cap; /* of scores, or 0 */

    const int16_t *keys;
    const float *key_scales;
    const int16_t *values;
    const float *value_scales;
    uint32_t start; /* its first position */
    size_t visible; /* no query sees more of its positions than these */

    size_t count;
    fr_query *queries;
    const int16_t *vectors; /* [query][2 * key_pairs] */
    float *mixed;           /* [query][value_width]: the weighted sum of the values so far */

    const uint8_t *upcoming; /* to prefetch meanwhile */
    size_t upcoming_bytes;
} fr_page_attention;

enum { FR_HEAD_RUN = 16 };

/* The same head of up to FR_HEAD_RUN consecutive rows. */
typedef struct fr_head_run {
    const float *first;
    size_t stride;
    size_t count;
    size_t size;
    float factor; /* that every element is first multiplied by */
} fr_head_run;

/* state = decay * state + key * change' */
typedef struct fr_delta_update {
    float decay;
    const float *key;
    const float *change;
} fr_delta_update;

/* A strip's columns, multiplied by two vectors. */
typedef struct fr_delta_reading {
    const float *key;
    const float *query;
    float by_key[FR_STRIP];
    float by_query[FR_STRIP];
} fr_delta_reading;

typedef struct fr_kernels {
    const char *name;
    size_t panel;     /* channels in a panel; with 1, a panel is a row of the file */
    size_t tile_rows; /* in every tile but the last, which may have fewer */

    /* Interleaves `panel` consecutive rows of the file's layout. The size does not change. */
    void (*pack)(const fr_type_info *type, const uint8_t *rows, size_t inputs, uint8_t *panel);
    void (*read_channel)(const fr_type_info *type, const uint8_t *panel, size_t inputs,
                         size_t channel, float *weights);

    /* Quantizes up to a K slice for weights of `type`, into every `stride`th of `groups`. */
    void (*quantize)(const fr_type_info *type, const float *row, size_t count,
                     fr_input_group *groups, size_t stride);
    /* Whether rows that were quantised for one type also serve the other. */
    bool (*same_input)(const fr_type_info *a, const fr_type_info *b);
    void (*multiply)(const fr_product *product);
    /* Copies or adds a whole panel's sums to rows that are `stride` apart. */
    void (*store_sums)(const float *sums, size_t rows, float *out, size_t stride, bool add);
    /* Adds a panel's worth of biases to each row of its sums. */
    void (*add_bias)(float *sums, size_t rows, const float *bias);
    /* totals[rows[i]] += weights[i] * sums[i], fused, where a row of either is a panel wide. */
    void (*add_weighted)(const float *sums, size_t count, const uint32_t *rows,
                         const float *weights, float *totals);

    /* `norm_weight` and `in`, in these two, may be NULL. */
    void (*add_and_scale)(float *total, const float *in, float scale, size_t count);
    void (*rms_norm)(const float *in, const float *norm_weight, float epsilon, size_t count,
                     float *out);
    void (*layer_norm)(float *row, const float *weight, const float *bias, float epsilon,
                       size_t count);
    void (*gelu)(float *values, size_t count);
    void (*activate)(fr_activation activation, fr_clamp clamp, float *gate, const float *up,
                     size_t count);
    void (*sigmoid_gate)(float *values, const float *gates, size_t count);
    void (*soft_cap)(float *values, size_t count, float cap);
    void (*rotate)(float *head, const float *angles, size_t pairs, bool adjacent, float scale,
                   size_t head_size);

    /* Returns the scale. An odd size is padded with a zero. */
    float (*quantize_head)(const float *head, size_t size, int16_t *quants);
    /* The same for several, whose quants follow one another. Small heads are bound by the latency
     * of their norms, which this hides. */
    void (*quantize_heads)(const fr_head_run *run, int16_t *quants, float scales[FR_HEAD_RUN]);
    /* Restores the 16-bit keys, and values unless NULL, of a Q8_0 page's first positions. */
    void (*widen_page)(const fr_page_layout *layout, const uint8_t *page, size_t visible,
                       int16_t *keys, int16_t *values);
    /* Merges the page into each query's `total` and `mixed`. */
    void (*attend)(const fr_page_attention *attention);
    /* The same for what `attend` made of one page, from an empty total. */
    void (*merge)(fr_softmax *total, float *total_mixed, fr_softmax page, const float *mixed,
                  size_t width);

    /* out = silu(the sum of inputs[tap] * weights[tap]), element by element. */
    void (*convolve)(const float *const *inputs, const float *weights, size_t taps, size_t count,
                     float *out);
    /* Updates a strip into `to`, which may be `from`, and reads the result. Either may be NULL. */
    void (*delta_step)(const float *from, float *to, size_t key_size, const fr_delta_update *update,
                       fr_delta_reading *reading);

    fr_logit_kernels logits;

    /* For measuring the machine. The first sums whole cache lines; the second, which may be NULL,
     * issues `rounds` of independent 8-bit dot products and returns their multiply-adds. */
    uint32_t (*read_memory)(const uint8_t *bytes, size_t size);
    uint64_t (*spin_dots)(size_t rounds);
} fr_kernels;

extern const fr_kernels fr_kernels_portable;
extern const fr_kernels fr_kernels_avx2;
extern const fr_kernels fr_kernels_avxvnni;
extern const fr_kernels fr_kernels_avx512;
extern const fr_kernels fr_kernels_neon;
extern const fr_kernels fr_kernels_i8mm;

/* A type's codebook, as the vector kernels read it. A spread entry has level i in byte i % 4, and
 * in its high nibble from the fifth on. A folded one has the upper two bytes of that moved into the
 * gaps of the lower two. */
typedef struct fr_spread_codebook {
    _Alignas(FR_CACHE_LINE) uint16_t folded[2048];
    uint32_t spread[2048];
    const int8_t *values;
    float unit_scale;
} fr_spread_codebook;

const fr_spread_codebook *fr_spread_codebook_of(fr_type type);

fr_page_layout fr_page_layout_for(fr_kv_type type, size_t key_size, size_t value_size);

/* Among fr_product's `groups`. The stride, to the row's next group, is the rows in its tile. */
typedef struct fr_input_place {
    size_t index;
    size_t stride;
} fr_input_place;

/* Where one of a row's `groups` groups lies. */
fr_input_place fr_place_input(const fr_kernels *kernels, size_t rows, size_t groups, size_t row,
                              size_t group);

/* Quantizes one row's activations into their places among fr_product's `groups`. */
void fr_quantize_row(const fr_kernels *kernels, const fr_type_info *type, const float *activations,
                     size_t inputs, size_t rows, size_t row, fr_input_group *groups);
