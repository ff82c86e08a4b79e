/* vit.h - the vision transformer that all families share: its description, and its blocks.
 *
 * The patches of one token, a square of `merge` by `merge`, are consecutive rows, so joining or
 * pooling them needs no gathering. A family adds its own positions and its own projector. */
#pragma once

#include "backend/backend.h"
#include "vision/tower.h"

/* LayerNorm, or without a bias RMSNorm. Without a weight it is absent. */
typedef struct fr_vit_norm {
    const fr_vector *weight;
    const fr_vector *bias;
    float epsilon;
} fr_vit_norm;

typedef struct fr_vit_linear {
    const fr_matrix *matrix;
    const fr_vector *bias; /* or NULL */
    const float *bounds;   /* or NULL: the least and most of its inputs, then of its outputs */
} fr_vit_linear;

typedef struct fr_vit_mlp {
    fr_vit_linear gate; /* may have no matrix */
    fr_vit_linear up;
    fr_vit_linear down;
    fr_activation gating;         /* with a gate */
    fr_nonlinearity nonlinearity; /* without */
} fr_vit_mlp;

typedef struct fr_vit_layer {
    fr_vit_norm attention_norm;
    fr_vit_linear query;
    fr_vit_linear key;
    fr_vit_linear value;
    fr_vit_linear output;
    /* If these RMSNorms of heads are there, values are normed too, without a weight. */
    fr_vit_norm query_norm;
    fr_vit_norm key_norm;
    fr_vit_norm after_attention; /* of what is added to the residual */
    fr_vit_norm mlp_norm;
    fr_vit_mlp mlp;
    fr_vit_norm after_mlp;
    const float *scale; /* of its result, or NULL */
    bool windowed;
    size_t tap; /* unless 0, its result is also projected, to this part of the output's rows */
} fr_vit_layer;

/* Where a patch lies, in a view of so many rows and columns of them. */
typedef struct fr_patch_place {
    size_t row;
    size_t column;
    size_t rows;
    size_t columns;
} fr_patch_place;

typedef struct fr_vit fr_vit;

/* What a family's hooks work with. All rows have room for a step's. */
typedef struct fr_vit_pass {
    const fr_vit *vit;
    fr_backend *backend;
    size_t tokens;   /* that are being projected */
    fr_rows *normed; /* these two are the hook's own */
    fr_rows *result;
    fr_rows *clipped; /* and the blocks below use the rest */
    fr_rows *gates;
    fr_rows *hidden;
} fr_vit_pass;

struct fr_vit {
    fr_tower_input input;
    size_t width;
    size_t layers; /* may be 0 */
    size_t heads;
    size_t kv_heads;
    size_t head_size;
    float attention_scale; /* 0 means 1 / sqrt(head_size) */
    size_t window;         /* of the windowed layers, in tokens along a side */

    /* Unless the base is 0, pair i is (i, i + head_size / 2). The first half of the pairs turn with
     * the patch's row and the second half with its column, or the other way round. */
    float rope_base;
    bool rope_column_first;

    /* A patch is [channel][frame][y][x], with the same picture in each frame, or [y][x][channel].
     */
    size_t frames; /* 0 means 1 */
    bool channels_last;
    bool centred;      /* a level x becomes 2 (x - 0.5) */
    size_t most_along; /* patches along a side that have a position, or 0 for any number */
    fr_vit_norm before_embedding;
    fr_vit_linear embedding;
    const fr_matrix *second_embedding; /* or NULL; the two products are added */
    fr_vit_norm after_embedding;

    fr_vit_layer *layer;
    size_t deepstack; /* the largest tap */
    size_t output_width;
    bool bidirectional; /* in the language model */

    /* Adds a patch's position to its row. It may be NULL, and runs on any thread. */
    void (*add_position)(const fr_vit *vit, fr_patch_place place, float *row);
    /* Turns the patches of some tokens into a row for each token, in `result`. `tap` is 0 after the
     * last layer. */
    void (*project)(const fr_vit_pass *pass, size_t tap, const fr_rows *patches);
    const void *own; /* the family's weights for those two */
};

/* `out` may be `in` only for a LayerNorm. */
void fr_vit_run_norm(const fr_vit_pass *pass, fr_vit_norm norm, const fr_rows *in, fr_rows *out);

void fr_vit_run_linear(const fr_vit_pass *pass, fr_vit_linear linear, const fr_rows *in,
                       fr_rows *out, bool add);
void fr_vit_run_mlp(const fr_vit_pass *pass, const fr_vit_mlp *mlp, const fr_rows *in, fr_rows *out,
                    bool add);

/* Makes the rows of each token's patches one row, in place. */
void fr_vit_join_patches(const fr_vit_pass *pass, fr_rows *rows);

/* Averages them instead. The host may change the result, [token][width]. */
float *fr_vit_pool_patches(const fr_vit_pass *pass, const fr_rows *in, fr_rows *out);

static inline size_t fr_token_patches(const fr_vit *vit)
{
    return vit->input.merge * vit->input.merge;
}

static inline void fr_add_floats(float *total, const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) total[i] += values[i];
}
