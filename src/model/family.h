/* family.h - a family is the way in which its shape differs from Llama's. */
#pragma once

#include "model/shape.h"

typedef struct fr_family {
    const char *architecture;   /* GGUF's general.architecture */
    const char *model_types[4]; /* config.json's model_type */
    /* Changes what fr_shape_read gave. A failure sticks in the config. */
    void (*describe)(fr_config *config, fr_shape *shape);
    bool gguf_pairs_adjacent; /* the converter reorders each head's query and key rows */
    bool only_embeds;         /* or reranks; it attends both ways */
    bool is_encoder;          /* encoder.h reads its shape, so it needs no description */
} fr_family;

/* Picks the family, and gives the config its architecture and defaults, which go in `arena`.
 * NULL, with a failure, if there is none. */
const fr_family *fr_family_find(fr_config *config, fr_arena *arena);
