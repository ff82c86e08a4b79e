/* added.h - finds the tokens that are cut out of a text whole, such as <|im_end|>. */
#pragma once

#include "tokenizer/normalize.h"
#include "tokenizer/vocabulary.h"

typedef struct fr_added_token {
    const char *text; /* what is sought, which may be the piece's normalised form */
    size_t size;
    const fr_piece *piece;
    fr_token id;
} fr_added_token;

typedef struct fr_added_set {
    fr_added_token *tokens; /* sorted by text */
    size_t count;
    bool first_bytes[256];
} fr_added_set;

/* With a normaliser, collects the added tokens that are sought in its output; with NULL, those
 * sought in the caller's text. The set lives in `arena`. */
fr_status fr_added_set_build(fr_added_set *set, const fr_vocabulary *vocabulary,
                             const fr_normalizer *normalizer, fr_arena *arena, fr_error *error);

/* A walk over a passage. Set the first three fields and zero the rest. */
typedef struct fr_added_scan {
    const fr_added_set *set;
    fr_passage passage;
    bool allow_special;
    size_t cursor; /* where the search goes on */
    size_t taken;  /* where the last token ended, with the whitespace that it swallowed */
} fr_added_scan;

/* Returns the leftmost, longest token and the text before it. At the end it returns FR_NO_TOKEN
 * and the text that is left. */
fr_token fr_added_next(fr_added_scan *scan, fr_passage *before);
