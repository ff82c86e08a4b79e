/* pre_tokenize.h - the pre-tokenizer: cuts normalised text into the words that a model spells. */
#pragma once

#include "base/quota.h"
#include "tokenizer/bpe.h"
#include "tokenizer/normalize.h"
#include "tokenizer/unigram.h"
#include "tokenizer/wordpiece.h"

typedef enum fr_word_step_kind {
    FR_WORDS_SPLIT,
    FR_WORDS_METASPACE,    /* each space becomes `text` */
    FR_WORDS_PREFIX,       /* a word that does not start with `text` gets it */
    FR_WORDS_PREFIX_FIRST, /* the same, for the word that opens the input */
    FR_WORDS_BYTE_LEVEL,   /* each byte becomes a character of alphabet.h */
} fr_word_step_kind;

/* What a split does with its matches. */
typedef enum fr_split_rule {
    FR_SPLIT_ISOLATE,
    FR_SPLIT_REMOVE,
    FR_SPLIT_JOIN_PREVIOUS,
    FR_SPLIT_JOIN_NEXT,
    FR_SPLIT_JOIN_RUNS,
} fr_split_rule;

typedef struct fr_word_step {
    fr_word_step_kind kind;
    const char *text;
    fr_pattern *pattern;
    fr_split_rule rule;
    bool invert; /* the rule is for what lies between the matches */
} fr_word_step;

/* Each step works on the words of the one before. */
typedef struct fr_pre_tokenizer {
    fr_word_step steps[FR_PIPELINE_STEPS];
    size_t count;
} fr_pre_tokenizer;

enum { FR_LARGE_TEXT = 256 << 10 };

/* One thread's work. Set the first seven fields and zero the rest. */
typedef struct fr_word_encoder {
    const fr_pre_tokenizer *steps;
    const fr_bpe *bpe;
    const fr_wordpiece *wordpiece; /* either of these two, unless it is NULL, spells in its place */
    const fr_unigram *unigram;
    fr_pattern_scanner *scanner;
    fr_error *error;
    fr_quota *quota; /* NULL unless the text is large, and the quota's limit holds for it */
    fr_token_list tokens;
    fr_buffer rewritten[FR_PIPELINE_STEPS];
    size_t passage_size;
    size_t written[FR_PIPELINE_STEPS]; /* by each step, for this passage */
    fr_bpe_scratch scratch;
    fr_unigram_lattice lattice;
} fr_word_encoder;

/* Appends the tokens of every word to the encoder's. */
fr_status fr_encode_words(fr_word_encoder *encoder, fr_passage passage);

/* Frees the scanner and the tokens too. */
void fr_word_encoder_free(fr_word_encoder *encoder);
