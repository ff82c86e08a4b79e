/* eviction.h - which of a folder's records go first. No file is touched here. */
#pragma once

#include "kv/store.h"

typedef struct fr_evictable {
    fr_kv_store_name name;
    uint64_t depth;
    uint64_t bytes;
    double saves_ms;
    double idle_s; /* since its last use */
    double worth;  /* which the sorting works out */
} fr_evictable;

/* Puts first what saves the least time for its size and its age. A page comes after all that need
 * it, so a text is cut from its end. False when out of memory. */
bool fr_eviction_sort(fr_evictable *records, size_t count);
