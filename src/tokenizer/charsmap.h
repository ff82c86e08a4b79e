/* charsmap.h - SentencePiece's precompiled table of replacements. It holds a 32-bit size, a
 * double-array trie of that many bytes, and the NUL-terminated texts that its leaves point to. */
#pragma once

#include "base/error.h"

typedef struct fr_charsmap {
    const char *units;
    size_t unit_count;
    const char *texts;
    size_t texts_size;
} fr_charsmap;

/* The map points into `bytes`, which has a NUL after it. */
fr_status fr_charsmap_open(const char *bytes, size_t size, fr_charsmap *map, fr_error *error);

/* The replacement of the shortest key that the text starts with, or NULL. */
const char *fr_charsmap_find(const fr_charsmap *map, const char *text, size_t size);
