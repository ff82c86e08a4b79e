/* key_index.h - finds what a clause says about one key without reading all of it, which for each
 * key of a large object would take quadratic time. */
#pragma once

#include "grammar/schema/clauses.h"

typedef struct fr_key_index {
    const fr_term_list *facts;
    uint64_t *named; /* sorted: a key in the high half, and the place of a fact about it */
    size_t named_count;
    size_t *rules; /* the places of facts about many keys */
    size_t rule_count;
    fr_term_list found;
} fr_key_index;

fr_key_index fr_key_index_of(fr_terms *terms, const fr_term_list *facts);

/* The facts that may bear on `key`, in their order, until the next call. `rank` receives what
 * fr_clause_requires would give for the whole clause. */
const fr_term_list *fr_key_facts(fr_compiler *c, fr_key_index *index, fr_term key, size_t *rank);

/* For qsort, of uint64_t. */
int fr_by_word(const void *one, const void *other);
