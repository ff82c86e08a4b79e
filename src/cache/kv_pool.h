/* kv_pool.h - which sequence holds which KV page. The pages themselves are the back end's.
 *
 * A sequence that stops is parked with its tokens, so that a later prompt with the same beginning
 * need not be read again. Parked pages are given up, last page first, when others need them.
 * Invariant: free + parked + held by running sequences == total. */
#pragma once

#include "base/error.h"

/* Start from {0}. */
typedef struct fr_kv_sequence {
    uint32_t *pages;
    size_t page_count;
    size_t page_capacity;
    size_t length; /* positions whose keys and values are final */
} fr_kv_sequence;

typedef struct fr_kv_pool fr_kv_pool;

/* NULL when out of memory. */
fr_kv_pool *fr_kv_pool_create(size_t pages, size_t most_parked);
void fr_kv_pool_free(fr_kv_pool *pool);

/* Pages that are free or parked. */
size_t fr_kv_available(const fr_kv_pool *pool);

/* Makes room for `positions` in all. On FR_ERR_LIMIT (too few pages) and on FR_ERR_MEMORY nothing
 * has changed. */
fr_status fr_kv_reserve(fr_kv_pool *pool, fr_kv_sequence *sequence, size_t positions);

/* Gives back the pages past the one that holds the next position. */
void fr_kv_trim(fr_kv_pool *pool, fr_kv_sequence *sequence);

/* Parks the sequence, whose history is `tokens`, and leaves it empty. */
void fr_kv_park(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens);

/* Starts an empty sequence from the parked one that shares the most of `tokens`, if any does. */
void fr_kv_resume(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens, size_t count);
