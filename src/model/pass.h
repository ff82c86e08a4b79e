/* pass.h - one forward pass: its rows, room for their activations, and its linear layers. */
#pragma once

#include "backend/backend.h"
#include "model/layers/mixture.h"

enum { FR_MAX_CAPTURED = 8 };

/* Hidden states that a pass returns for all of its rows: the residual stream as it enters these
 * layers. The count of layers stands for what leaves the last, and one more for that once normed.
 */
typedef struct fr_capture {
    size_t count;
    size_t layer[FR_MAX_CAPTURED];
} fr_capture;

typedef struct fr_pass {
    fr_backend *backend;
    const fr_batch *batch;
    const fr_shape *shape;
    fr_mixtures *mixtures; /* if the model has such layers */
    fr_linear output;      /* the output matrix */
    size_t max_captured;

    /* Activations. All but the logits have a row for each of the batch's. */
    fr_rows *residual; /* these four are [width] */
    fr_rows *normed;
    fr_rows *branch; /* a block's result, where it is normed before it is added; or latent experts'
                        input */
    fr_rows *beside; /* a dense block's, while the experts beside it run; or latent experts' */
    fr_rows *angles[2];    /* cosines, then sines, for each of the model's RoPE tables */
    fr_rows *queries;      /* [head][head size] */
    fr_rows *keys;         /* [KV head][head size], or a latent and its RoPE key */
    fr_rows *values;       /* [KV head][value size] */
    fr_rows *absorbed;     /* [head][latent rank]: latent attention's queries */
    fr_rows *attended;     /* [head][value size, or latent rank] */
    fr_rows *intermediate; /* [feed-forward width] */
    fr_rows *layer_inputs; /* [layer][per-layer embedding's width] */
    fr_rows *captured;     /* [captured layer][width] */
    fr_rows *logits;       /* [vocabulary], for each output */
} fr_pass;

/* Makes the rows, on the pass's back end. False when out of memory. */
bool fr_pass_allocate(fr_pass *pass, size_t rows, size_t outputs);

/* What those rows take. */
uint64_t fr_pass_bytes(const fr_shape *shape, size_t captured, size_t rows, size_t outputs);

typedef struct fr_linear_use {
    const fr_linear *linear;
    fr_rows *out;
} fr_linear_use;

/* Runs up to FR_MAX_PROJECTIONS linear layers that share an input. */
void fr_run_linear(const fr_pass *pass, const fr_rows *in, const fr_linear_use *uses, size_t count);

/* out = scale * linear(in), or with `add` that is added to it. */
void fr_run_scaled(const fr_pass *pass, const fr_rows *in, fr_linear_use use, float scale,
                   bool add);
