/* model.h - a loaded model, and the table of functions that makes a family. */
#pragma once

#include "model/blocks.h"

typedef struct fr_family {
    const char *architecture;   /* GGUF's general.architecture */
    const char *model_types[4]; /* config.json's model_type */
    bool gguf_pairs_adjacent;   /* the converter reorders each head's query and key rows */
    void (*bind)(fr_model *model, fr_binder *binder);
    /* Leaves a row of logits for each of the batch's outputs. */
    void (*forward)(const fr_model *model, const fr_pass *pass);
} fr_family;

typedef struct fr_layer {
    fr_attention_block attention;
    fr_ffn_block ffn;
} fr_layer;

struct fr_model {
    const fr_family *family;
    fr_checkpoint *checkpoint;
    fr_binding *bindings; /* one for each of the checkpoint's tensors */
    fr_tokenizer *tokenizer;
    fr_weights *weights;
    bool loaded; /* false if it was only described */

    fr_shape shape;
    fr_kv_shape kv;
    fr_rope_table rotary;
    const fr_matrix *embedding;
    fr_layer *layers;
    fr_head_block head;

    uint64_t resident_bytes;
    fr_model_info info;
    char weight_types[256];
};

/* Picks the family and sets the settings' architecture. NULL, with a failure, if there is none. */
const fr_family *fr_family_find(fr_settings *settings);
