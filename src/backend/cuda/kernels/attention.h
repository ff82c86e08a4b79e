/* attention.h - KV pages on a device, and the arguments of attention.cu.
 *
 * A head's share of a page has 64 keys and 64 values, cut into pieces of 16 bytes. Keys lie
 * [piece][position] and values [position][piece], so a warp reads either in whole lines. Each has a
 * scale, and Q8_0 adds multipliers, [group][position]. The rows of trees wait in pages of the same
 * form, one in each slot. */
#pragma once

#include "backend/cuda/kernels/batch.h"
#include "backend/cuda/kernels/matrix.h"

enum { FR_ATTEND_THREADS = 256, FR_STORE_THREADS = 128, FR_FLOAT4 = 4 };

/* Keys or values, within a head's share. A latent layer's values are its keys. */
typedef struct fr_paged_vectors {
    uint32_t size;
    uint32_t first; /* these are bytes */
    uint32_t piece_stride;
    uint32_t slot_stride;
    uint32_t scales;
    uint32_t multipliers;
} fr_paged_vectors;

typedef struct fr_paged_layer {
    uint8_t *pages; /* its share of page 0 */
    uint8_t *drafts;
    uint64_t page_stride;
    uint64_t draft_stride;
    fr_paged_vectors keys;
    fr_paged_vectors values;
    uint32_t heads;
    uint32_t head_bytes;
    uint32_t window;       /* or 0 */
    uint32_t window_ahead; /* see fr_window_ahead */
    uint16_t chunked;
    uint16_t latent;
    uint32_t quantized; /* to Q8_0 */
} fr_paged_layer;

typedef struct fr_device_heads {
    const float *first; /* NULL if absent */
    const float *norm_weight;
    uint64_t row_stride;
    uint32_t stride;
    uint32_t normed;
} fr_device_heads;

/* The grid is rows, then a warp for each head of the queries, the keys and the values. */
typedef struct fr_prepare_args {
    fr_device_batch batch;
    fr_paged_layer layer;
    fr_device_heads queries;
    fr_device_heads query_tails;
    fr_device_heads keys;
    fr_device_heads values;
    const float *angles; /* or NULL */
    float *prepared;     /* the queries: [row][head][their integers, and then the scale] */
    uint32_t query_heads;
    uint32_t pairs;
    uint32_t adjacent;
    uint32_t growth_period;
    float growth;
    float scale;
    float epsilon;
    uint32_t growth_offset;
} fr_prepare_args;

/* Four dimensions of a query's result, over the pages so far. */
typedef struct fr_running_quad {
    float mixed[FR_FLOAT4];
    float max;
    float sum;
} fr_running_quad;

/* The grid is a warp for each row and each few queries of a group, then KV heads. With `partials`
 * its third dimension is `span` pages, from the `skipped`th that a row sees. */
typedef struct fr_attend_args {
    fr_device_batch batch;
    fr_paged_layer layer;
    fr_device_heads gates;
    const float *queries;
    const float *sinks;
    float *out;
    float
        *partials; /* [query][page]: the mixed values in whole quads, then a quad for the softmax */
    fr_running_quad *carried; /* from one span to the next */
    uint32_t rows;
    uint32_t group;
    uint32_t skipped;
    uint32_t span;
    uint32_t warp_bytes; /* of shared memory */
    float cap;
} fr_attend_args;

/* The grid is layers. */
typedef struct fr_keep_entries_args {
    const fr_paged_layer *layers;
    const fr_device_path *path;
} fr_keep_entries_args;

#define FR_ATTENTION_KERNELS(X) \
    X(prepare_heads, fr_prepare_args) \
    X(attend_2, fr_attend_args) \
    X(attend_4, fr_attend_args) \
    X(merge_pages, fr_attend_args) \
    X(keep_entries, fr_keep_entries_args)
