/* network.h - a model's weights, and the one forward pass that every family runs. */
#pragma once

#include "model/layers/attention.h"
#include "model/layers/recurrent.h"
#include "model/layers/rope.h"

/* A feed-forward block: SwiGLU, GeGLU, or with no gate squared ReLU. */
typedef struct fr_dense_block {
    fr_linear gate;
    fr_linear up;
    fr_linear down;
} fr_dense_block;

/* Gates the layer's own embedding of the token by the residual stream, and adds it. */
typedef struct fr_layer_input_block {
    fr_linear gate;
    fr_linear output;
    const fr_vector *post_norm;
} fr_layer_input_block;

/* What the layer's shape leaves out is NULL. */
typedef struct fr_layer {
    size_t kv_layer;
    const fr_vector *attention_norm; /* before attention, or the recurrent block in its place */
    fr_attention_block attention;
    fr_recurrent_block recurrent;
    const fr_vector *attention_post_norm;

    const fr_vector *ffn_norm;
    fr_dense_block dense;
    const fr_mixture *mixture;
    fr_linear to_latent; /* these two, where its experts are latent */
    fr_linear from_latent;
    const fr_vector *dense_post_norm; /* these three, where a layer has both */
    const fr_vector *mixture_norm;
    const fr_vector *mixture_post_norm;
    const fr_vector *ffn_post_norm;

    fr_layer_input_block input;
    float scale;
} fr_layer;

typedef struct fr_encoder fr_encoder;

typedef struct fr_network {
    fr_rope_table rope[2];      /* the second is the windowed layers', where they have their own */
    const fr_matrix *embedding; /* [vocabulary][width] */
    const fr_matrix *layer_embedding;
    fr_linear layer_projection;
    const fr_vector *layer_projection_norm;
    fr_layer *layers;
    const fr_vector *output_norm;
    fr_linear output;          /* the LM head, which may be the embedding; an embedder has none */
    const fr_encoder *encoder; /* or NULL; it takes the place of all but the embedding and RoPE */
} fr_network;

/* Also lists the layers' keys and values in `kv`, whose type is already set. */
void fr_network_bind(fr_network *network, fr_binder *binder, fr_kv_shape *kv);

/* The same without what comes before and after the layers. */
void fr_network_bind_layers(fr_network *network, fr_binder *binder, fr_kv_shape *kv);

/* Leaves a row of logits for each of the batch's outputs, and the captured states of every row. */
void fr_network_run(const fr_network *network, const fr_pass *pass, const fr_capture *capture);

/* Its last step, from the normed hidden states. */
void fr_compute_logits(const fr_pass *pass, const fr_rows *normed);

/* A layer in two halves. The first reads the pass's normed rows. The second adds what the first
 * returned to the residual rows, and runs the rest; between them, rows may be dropped.
 * The first returns NULL for a layer that is only a feed-forward block. */
fr_rows *fr_layer_attend(const fr_network *network, const fr_pass *pass, size_t index);
void fr_layer_finish(const fr_network *network, const fr_pass *pass, size_t index,
                     const fr_rows *attended);

/* In place of both, for an attention layer: only stores the keys and values. */
void fr_layer_store(const fr_network *network, const fr_pass *pass, size_t index);
