/* roles.h - what a tensor is for, and what each format calls it. */
#pragma once

#include "format/checkpoint.h"

typedef enum fr_role {
    FR_ROLE_EMBEDDING,
    FR_ROLE_OUTPUT_NORM,
    FR_ROLE_OUTPUT,
    FR_ROLE_LAYER_EMBEDDING, /* these three make an input for each layer */
    FR_ROLE_LAYER_PROJECTION,
    FR_ROLE_LAYER_PROJECTION_NORM,
    FR_ROLE_POSITIONS, /* these three are an encoder's */
    FR_ROLE_TOKEN_TYPES,
    FR_ROLE_EMBEDDING_NORM,
    FR_ROLE_POOLER, /* and these four follow pooling */
    FR_ROLE_CLASSIFIER,
    FR_ROLE_DENSE_2,
    FR_ROLE_DENSE_3,

    /* The rest belong to a layer. */
    FR_ROLE_ATTENTION_NORM,
    FR_ROLE_QUERY,
    FR_ROLE_KEY,
    FR_ROLE_VALUE,
    FR_ROLE_QKV,
    FR_ROLE_QUERY_NORM,
    FR_ROLE_KEY_NORM,
    FR_ROLE_SINKS,
    FR_ROLE_ATTENTION_OUTPUT,
    FR_ROLE_ATTENTION_POST_NORM,

    FR_ROLE_QUERY_DOWN,
    FR_ROLE_QUERY_DOWN_NORM,
    FR_ROLE_QUERY_UP,
    FR_ROLE_LATENT,
    FR_ROLE_LATENT_NORM,
    FR_ROLE_LATENT_UP,   /* each head's keys, then its values */
    FR_ROLE_LATENT_KEYS, /* the same apart, with the keys transposed */
    FR_ROLE_LATENT_VALUES,

    FR_ROLE_DELTA_QKV,
    FR_ROLE_DELTA_GATE,
    FR_ROLE_DELTA_ALPHA,
    FR_ROLE_DELTA_BETA,
    FR_ROLE_DELTA_QKV_GATE, /* newer GGUF files join those four in pairs */
    FR_ROLE_DELTA_BETA_ALPHA,
    FR_ROLE_DELTA_QKVZ, /* and Qwen3-Next interleaves the same pairs */
    FR_ROLE_DELTA_BA,
    FR_ROLE_DELTA_CONV,
    FR_ROLE_DELTA_DECAY,
    FR_ROLE_DELTA_STEP,
    FR_ROLE_DELTA_NORM,
    FR_ROLE_DELTA_OUTPUT,

    FR_ROLE_MAMBA_INPUT, /* the gate, the convolution's channels and the time steps */
    FR_ROLE_MAMBA_CONV,
    FR_ROLE_MAMBA_DECAY,
    FR_ROLE_MAMBA_STEP,
    FR_ROLE_MAMBA_SKIP,
    FR_ROLE_MAMBA_NORM,
    FR_ROLE_MAMBA_OUTPUT,

    FR_ROLE_SHORT_CONV_INPUT, /* the gates before and after the convolution, and its channels */
    FR_ROLE_SHORT_CONV,
    FR_ROLE_SHORT_CONV_OUTPUT,

    FR_ROLE_FFN_NORM,
    FR_ROLE_GATE,
    FR_ROLE_UP,
    FR_ROLE_GATE_UP,
    FR_ROLE_DOWN,
    FR_ROLE_FFN_POST_NORM,
    FR_ROLE_DENSE_POST_NORM, /* these three are for experts beside a dense block */
    FR_ROLE_MIXTURE_NORM,
    FR_ROLE_MIXTURE_POST_NORM,

    FR_ROLE_ROUTER,
    FR_ROLE_ROUTER_BIAS, /* added only to choose */
    FR_ROLE_ROUTER_SCALE,
    FR_ROLE_EXPERT_SCALE,
    FR_ROLE_EXPERTS_GATE, /* stacked */
    FR_ROLE_EXPERTS_UP,
    FR_ROLE_EXPERTS_GATE_UP,
    FR_ROLE_EXPERTS_DOWN,
    FR_ROLE_EXPERT_GATE, /* a tensor for each expert */
    FR_ROLE_EXPERT_UP,
    FR_ROLE_EXPERT_DOWN,
    FR_ROLE_SHARED_GATE,
    FR_ROLE_SHARED_UP,
    FR_ROLE_SHARED_GATE_UP,
    FR_ROLE_SHARED_DOWN,
    FR_ROLE_SHARED_WEIGHT,
    FR_ROLE_TO_LATENT, /* these two are around latent experts */
    FR_ROLE_FROM_LATENT,

    FR_ROLE_LAYER_INPUT_GATE,
    FR_ROLE_LAYER_INPUT_OUTPUT,
    FR_ROLE_LAYER_INPUT_NORM,
    FR_ROLE_LAYER_SCALE,

    FR_ROLE_ENCODER_ATTENTION_NORM, /* each comes after its block's residual sum */
    FR_ROLE_ENCODER_FFN_NORM,

    FR_ROLE_HEAD_FUSION, /* the rest are a head's: see head.h */
    FR_ROLE_HEAD_TOKEN_NORM,
    FR_ROLE_HEAD_STATE_NORM,
    FR_ROLE_HEAD_CAPTURED_NORM,
    FR_ROLE_HEAD_EACH_NORM, /* numbered like experts */
    FR_ROLE_HEAD_OUTPUT_NORM,
    FR_ROLE_HEAD_EMBEDDING,
    FR_ROLE_HEAD_OUTPUT,
    FR_ROLE_HEAD_PRE_PROJECTION, /* these three are an assistant's */
    FR_ROLE_HEAD_POST_PROJECTION,
    FR_ROLE_HEAD_CENTROIDS,

    FR_ROLE_BLOCK_STATE_NORM, /* and these a block drafter's: see block.h */
    FR_ROLE_BLOCK_ATTENTION_TAPS,
    FR_ROLE_BLOCK_ATTENTION_TAP_PROJECTION,
    FR_ROLE_BLOCK_FFN_TAPS,
    FR_ROLE_BLOCK_FFN_TAP_PROJECTION,
    FR_ROLE_BLOCK_MARKOV_IN,
    FR_ROLE_BLOCK_MARKOV_OUT,
    FR_ROLE_BLOCK_CONFIDENCE,
    FR_ROLE_BLOCK_PREDECESSORS,
    FR_ROLE_BLOCK_SUCCESSORS,
    FR_ROLE_BLOCK_GATE,
} fr_role;

typedef struct fr_place {
    fr_role role;
    size_t layer;
    bool bias;
    size_t expert;
    const char *suffix; /* or NULL; a quantised checkpoint keeps a tensor's parts under these */
    const char *block;  /* or NULL; all that comes before the name, in place of a layer's number */
} fr_place;

static inline fr_place fr_place_at(fr_role role, size_t layer)
{
    return (fr_place){.role = role, .layer = layer};
}

typedef struct fr_tensor_name {
    char text[128];
} fr_tensor_name;

/* A role may have several spellings in a format. `root` is what a folder puts before the language
 * model's tensors, such as "model.". The text is empty past the last spelling. */
fr_tensor_name fr_place_spelling(fr_place place, fr_format format, const char *root, size_t index);

/* The usual spelling. */
fr_tensor_name fr_place_name(fr_place place, fr_format format);
