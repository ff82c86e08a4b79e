/* restore.h - brings a waiting sequence's prefix from the folder into the caches, while the engine
 * goes on with others. */
#pragma once

#include "engine/prefix/cache.h"

typedef struct fr_restore fr_restore;

/* For the scheduler's `restore` hook. NULL if there is nothing to try. */
fr_restore *fr_restore_start(fr_prefix_cache *cache, fr_sequence *s, size_t most);

/* Does the engine's share of the work so far, and tells whether it is over. */
bool fr_restore_poll(fr_restore *restore);

typedef struct fr_restored {
    size_t tokens; /* more than memory had */
    double ms;
} fr_restored;

/* Gives up whatever is still under way, and frees it. */
fr_restored fr_restore_end(fr_restore *restore);
