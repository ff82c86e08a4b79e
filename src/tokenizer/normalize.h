/* normalize.h - the edits that a tokenizer makes to text before splitting it. */
#pragma once

#include "tokenizer/charsmap.h"
#include "tokenizer/passage.h"
#include "tokenizer/pattern.h"

enum { FR_PIPELINE_STEPS = 32 };

typedef enum fr_normalizer_kind {
    FR_NORMALIZE_NFC,
    FR_NORMALIZE_NFD,
    FR_NORMALIZE_NFKC,
    FR_NORMALIZE_NFKD,
    FR_NORMALIZE_PREPEND,
    FR_NORMALIZE_REPLACE,
    FR_NORMALIZE_SURROUND, /* puts the text on both sides of each match */
    FR_NORMALIZE_LOWERCASE,
    FR_NORMALIZE_CHARSMAP,
} fr_normalizer_kind;

typedef struct fr_normalizer_step {
    fr_normalizer_kind kind;
    fr_pattern *pattern; /* what is replaced */
    const char *text;    /* what is put in */
    fr_charsmap charsmap;
} fr_normalizer_step;

typedef struct fr_normalizer {
    fr_normalizer_step edits[FR_PIPELINE_STEPS];
    size_t count;
} fr_normalizer;

typedef struct fr_normalized_text {
    fr_buffer text;
    fr_buffer plain;
} fr_normalized_text;

/* Start from {0}. */
typedef struct fr_normalize_scratch {
    fr_normalized_text versions[2]; /* each edit reads one and writes the other */
    int32_t *characters;
    size_t character_capacity;
    uint64_t *sort_keys;
    size_t sort_key_capacity;
} fr_normalize_scratch;

/* Afterwards `passage` may point into `scratch`. Invalid bytes pass unchanged, and what is made
 * from plain bytes is plain. */
fr_status fr_normalize(const fr_normalizer *normalizer, fr_pattern_scanner *scanner,
                       fr_normalize_scratch *scratch, fr_passage *passage, fr_error *error);

void fr_normalize_scratch_free(fr_normalize_scratch *scratch);
