/* save.h - hands the writer what a running sequence computes, as it goes. */
#pragma once

#include "engine/prefix/cache.h"

/* How far one text's pages have been handed over. */
typedef struct fr_saved_pages {
    fr_paged_text paged;
    size_t end;
} fr_saved_pages;

/* Start from {0}. */
typedef struct fr_saving {
    fr_prefix_cache *cache; /* NULL unless it is saving */
    fr_saved_pages own;
    fr_saved_pages head;
    size_t
        start; /* the sequence's lengths: at first, at the last call, and at its last checkpoint */
    size_t length;
    size_t checkpoint;
} fr_saving;

/* As it starts, after each of its passes, and before it lets its pages go. */
void fr_saving_start(fr_saving *saving, fr_prefix_cache *cache, const fr_sequence *s);
void fr_saving_go_on(fr_saving *saving, const fr_sequence *s);
void fr_saving_stop(fr_saving *saving, const fr_sequence *s);
