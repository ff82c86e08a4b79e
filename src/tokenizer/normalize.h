/* normalize.h - the edits that a tokenizer makes to text before splitting it. */
#pragma once

#include "tokenizer/passage.h"
#include "tokenizer/pattern.h"

enum { FR_MAX_STEPS = 32 };

typedef enum fr_edit_kind {
    FR_EDIT_NFC,
    FR_EDIT_NFD,
    FR_EDIT_NFKC,
    FR_EDIT_NFKD,
    FR_EDIT_PREPEND,
    FR_EDIT_REPLACE,
} fr_edit_kind;

typedef struct fr_edit {
    fr_edit_kind kind;
    fr_pattern *pattern; /* what is replaced */
    const char *text;    /* what is put in */
} fr_edit;

typedef struct fr_normalizer {
    fr_edit edits[FR_MAX_STEPS];
    size_t count;
} fr_normalizer;

typedef struct fr_edited_text {
    fr_buffer text;
    fr_buffer plain;
} fr_edited_text;

/* Start from {0}. */
typedef struct fr_normalize_scratch {
    fr_edited_text versions[2]; /* each edit reads one and writes the other */
    int32_t *characters;
    size_t character_capacity;
    uint64_t *sort_keys;
    size_t sort_key_capacity;
} fr_normalize_scratch;

/* Afterwards `passage` may point into `scratch`. Invalid bytes pass unchanged, and what is made
 * from plain bytes is plain. */
fr_status fr_normalize(const fr_normalizer *normalizer, fr_scanner *scanner,
                       fr_normalize_scratch *scratch, fr_passage *passage, fr_error *error);

void fr_normalize_scratch_free(fr_normalize_scratch *scratch);
