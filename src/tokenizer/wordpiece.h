/* wordpiece.h - BERT's model: takes the longest piece that fits, again and again. */
#pragma once

#include "tokenizer/piece_trie.h"

/* What BERT was published with, and so what a file means if it is silent. */
#define FR_WORDPIECE_PREFIX "##"
enum { FR_WORDPIECE_LONGEST_WORD = 100 };

typedef struct fr_wordpiece {
    const char *prefix;  /* marks a piece that continues a word */
    size_t longest_word; /* in characters */
    fr_token unknown;    /* stands for a whole word that is longer, or that cannot be spelled */

    fr_piece_trie pieces;
    int32_t after_prefix; /* the node where continuing pieces start */
} fr_wordpiece;

/* Fills in the last two fields, once the others are set. */
fr_status fr_wordpiece_prepare(fr_wordpiece *model, const fr_vocabulary *vocabulary,
                               fr_error *error);

/* Appends the word's tokens. */
fr_status fr_wordpiece_encode(const fr_wordpiece *model, const char *text, size_t size,
                              fr_token_list *tokens, fr_error *error);
