/* bpe.h - turns one word into tokens by merging neighbours, best pair first, in n log n. */
#pragma once

#include "tokenizer/alphabet.h"
#include "tokenizer/vocabulary.h"

typedef struct fr_bpe {
    const fr_vocabulary *vocabulary;
    bool by_score;    /* SentencePiece: any two merge if they spell a piece, highest score first */
    bool whole_words; /* a word that is a piece skips merging */
    bool byte_fallback; /* a character that is no piece becomes its <0xNN> pieces */
    bool fuse_unknown;  /* a run of unknown characters is one token */
    fr_token unknown;   /* with FR_NO_TOKEN, unknown characters are dropped */

    bool merges_special; /* some merge would make a special token, so each must be checked */
    fr_token byte_tokens[256];
    fr_token character_tokens[FR_ALPHABET_END];
} fr_bpe;

/* Fills in the last three fields, once the others are set. */
void fr_bpe_prepare(fr_bpe *bpe);

/* Start from {0}. */
typedef struct fr_bpe_scratch {
    struct fr_bpe_symbol *symbols;
    size_t symbol_capacity;
    struct fr_bpe_candidate *heap;
    size_t heap_capacity;
} fr_bpe_scratch;

/* Appends the word's tokens. No spelling becomes a special token here. */
fr_status fr_bpe_encode(const fr_bpe *bpe, fr_bpe_scratch *scratch, const char *text, size_t size,
                        fr_token_list *tokens, fr_error *error);

/* A count that the word's tokens are sure to reach. It reads the whole vocabulary once. */
size_t fr_bpe_least_tokens(const fr_bpe *bpe, const char *text, size_t size);

void fr_bpe_scratch_free(fr_bpe_scratch *scratch);
