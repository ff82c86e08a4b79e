/* unigram.h - SentencePiece's Unigram model: the pieces whose scores have the highest sum. */
#pragma once

#include "tokenizer/piece_trie.h"

typedef struct fr_unigram {
    fr_token unknown; /* stands for a run of characters that have no piece */

    const fr_vocabulary *vocabulary;
    fr_piece_trie pieces;
    double unknown_score;
} fr_unigram;

/* Fills in the last three fields. */
fr_status fr_unigram_prepare(fr_unigram *model, const fr_vocabulary *vocabulary, fr_error *error);

/* Start from {0}, and free `paths`. */
typedef struct fr_unigram_lattice {
    struct fr_unigram_path *paths;
    size_t capacity;
} fr_unigram_lattice;

/* Appends the word's tokens. */
fr_status fr_unigram_encode(const fr_unigram *model, fr_unigram_lattice *lattice, const char *text,
                            size_t size, fr_token_list *tokens, fr_error *error);
