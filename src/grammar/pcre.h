/* pcre.h - the little that grammars ask of PCRE2: Unicode's tables, and where a trigger began. */
#pragma once

#include "base/error.h"

typedef struct fr_pcre fr_pcre;

/* Reads `source` as ECMAScript would. With `whole`, it must match all of a text. */
fr_status fr_pcre_compile(const char *source, bool whole, fr_pcre **pattern, fr_error *error);
void fr_pcre_free(fr_pcre *pattern);

typedef struct fr_pcre_match {
    bool found;
    size_t start;
    size_t end;
    size_t capture; /* where the first capture that is not empty starts, or else `start` */
} fr_pcre_match;

/* The first match at or after `from`. FR_ERR_MEMORY or FR_ERR_LIMIT on failure. */
fr_status fr_pcre_find(const fr_pcre *pattern, const char *text, size_t size, size_t from,
                       fr_pcre_match *match);
