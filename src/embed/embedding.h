/* embedding.h - some texts on their way to vectors or scores. */
#pragma once

#include "model/model.h"

typedef struct fr_embedder fr_embedder;

/* An input, as the model reads it. */
typedef struct fr_input_tokens {
    fr_tokens tokens;
    size_t second_text; /* where the tokens of type 1 start */
} fr_input_tokens;

struct fr_embedding {
    fr_embedding_info info;
    const fr_model *model;
    fr_input_tokens *inputs;
    size_t *token_counts;
    size_t unpooled; /* tokens at the start of each, which are the prompt's */
    bool normalizes;
    float *vectors;
    fr_error failure;

    /* While it waits: */
    fr_embedder *embedder;
    fr_embedding *next;
    size_t begun;       /* inputs */
    size_t next_vector; /* where the next one's results go */
};

/* As fr_embedding_create. */
fr_status fr_embedding_prepare(const fr_model *model, const fr_embedding_input *inputs,
                               size_t count, const fr_embedding_options *options,
                               fr_embedding **embedding, fr_error *error);

/* Frees one that does not wait. */
void fr_embedding_destroy(fr_embedding *embedding);
