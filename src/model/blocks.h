/* blocks.h - the parts that families are assembled from. Each is bound once and then run. */
#pragma once

#include "backend/project.h"
#include "model/binder.h"
#include "model/rope.h"

/* One forward pass: its rows, and room for their activations. */
typedef struct fr_pass {
    fr_backend *backend;
    const fr_batch *batch;
    const fr_shape *shape;
    const fr_rope *rope;
    fr_rows *residual; /* width */
    fr_rows *normed;   /* width */
    fr_rows *angles;   /* 2 * pairs */
    fr_rows *queries;  /* heads * head_size */
    fr_rows *keys;     /* kv_heads * head_size */
    fr_rows *values;   /* kv_heads * head_size */
    fr_rows *attended; /* heads * head_size */
    fr_rows *hidden;   /* ffn_width */
    fr_rows *logits;   /* vocabulary, for the outputs only */
} fr_pass;

typedef struct fr_attention_block {
    size_t layer;
    const fr_vector *norm;
    fr_linear query;
    fr_linear key;
    fr_linear value;
    fr_linear output;
} fr_attention_block;

typedef struct fr_ffn_block {
    const fr_vector *norm;
    const fr_matrix *gate;
    const fr_matrix *up;
    fr_linear down;
} fr_ffn_block;

typedef struct fr_head_block {
    const fr_vector *norm;
    const fr_matrix *output;
} fr_head_block;

fr_attention_block fr_bind_attention(fr_binder *binder, size_t layer);
fr_ffn_block fr_bind_ffn(fr_binder *binder, size_t layer);
fr_head_block fr_bind_head(fr_binder *binder, const fr_matrix *embedding);

/* Both add their result to the residual stream. After the last layer's attention nothing more is
 * needed of rows without logits, so there the stream shrinks to the batch's outputs. */
void fr_run_attention(const fr_pass *pass, const fr_attention_block *block);
void fr_run_ffn(const fr_pass *pass, const fr_ffn_block *block);

void fr_run_head(const fr_pass *pass, const fr_head_block *block);
