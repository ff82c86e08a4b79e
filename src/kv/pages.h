/* pages.h - which sequences hold which KV pages. The pages' memory is the back end's.
 *
 * Whatever a sequence has computed can be found by others at once. Full pages never change, so they
 * are shared; part of a page is copied. A page that nobody holds stays cached until it is needed,
 * the longest unused first and always before its parent.
 *
 * Windowed layers have a second, smaller class of pages. Each goes with a page of the first class,
 * but is held only while it is inside a sequence's window. */
#pragma once

#include "backend/batch.h"
#include "base/error.h"
#include "kv/key.h"

#define FR_NO_PAGE UINT32_MAX

typedef struct fr_kv_pool_options {
    size_t pages;
    size_t window; /* positions, the token's own included; 0 without windowed layers */
    size_t window_pages;
    void (*copy)(void *user, bool windowed, uint32_t from, uint32_t to);
    void *user;
} fr_kv_pool_options;

/* Start from {0}, with a key. */
typedef struct fr_kv_sequence {
    fr_kv_key key;
    size_t length; /* positions whose keys and values are final */
    uint32_t *pages;
    size_t page_count;
    size_t page_capacity;
    uint32_t *window_pages; /* numbered like `pages`, and valid from the first to the end: */
    size_t window_first;
    size_t window_end;
    size_t window_capacity;
} fr_kv_sequence;

/* Valid until the pool next changes. */
typedef struct fr_kv_match {
    size_t length; /* a sequence can start with this many positions */
    size_t known;  /* and could with this many, if no window pages were gone */
    uint32_t last; /* the page in which `length` ends */
} fr_kv_match;

typedef struct fr_kv_pool fr_kv_pool;

/* The first page that a token at `position` sees in a windowed layer. */
static inline size_t fr_kv_window_start(size_t window, size_t position)
{
    return position < window ? 0 : (position + 1 - window) / FR_PAGE;
}

/* The window pages with which none ever lacks one, if a pass has up to `chunk` rows of prompts. */
size_t fr_kv_window_pages(size_t window, size_t sequences, size_t chunk);

/* NULL when out of memory. */
fr_kv_pool *fr_kv_pool_create(const fr_kv_pool_options *options);
void fr_kv_pool_free(fr_kv_pool *pool);

/* Is told of each page that is about to lose its content, while that is still there. */
typedef void (*fr_kv_dropping_fn)(void *user, bool windowed, uint32_t page);
void fr_kv_watch(fr_kv_pool *pool, fr_kv_dropping_fn dropping, void *user);

size_t fr_kv_cached(const fr_kv_pool *pool);

/* Pages that are free or cached. */
size_t fr_kv_available(const fr_kv_pool *pool);

fr_kv_match fr_kv_find(const fr_kv_pool *pool, fr_kv_key key, const fr_token *tokens, size_t count);

/* The page that begins with the most of some content. Valid until the pool next changes. */
typedef struct fr_kv_page {
    size_t shared; /* with 0 there is none */
    uint32_t id;
    uint32_t window; /* or FR_NO_PAGE */
    const fr_page_content *content;
} fr_kv_page;

fr_kv_page fr_kv_look_up(const fr_kv_pool *pool, const fr_page_content *content);

/* Both make room for `positions` in all; the first starts an empty sequence from a match. On
 * FR_ERR_LIMIT (too few pages) and on FR_ERR_MEMORY nothing has changed. */
fr_status fr_kv_start(fr_kv_pool *pool, fr_kv_sequence *sequence, fr_kv_match match,
                      size_t positions);
fr_status fr_kv_reserve(fr_kv_pool *pool, fr_kv_sequence *sequence, size_t positions);

/* fr_kv_start, for a sequence whose positions up to `end` will be filled in from elsewhere. It
 * starts with whole pages that are cached, and has only the window pages that `end` needs, so it
 * must be advanced to there at once, or released. */
fr_status fr_kv_start_ahead(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens,
                            size_t end, size_t positions);

/* The same for whole pages without any window pages, on the way to a later position. */
fr_status fr_kv_start_bare(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens,
                           size_t end);

/* Before a pass: adds window pages up to `positions`, which have been reserved. */
void fr_kv_open_window(fr_kv_pool *pool, fr_kv_sequence *sequence, size_t positions);

/* Before advancing to or past `position`: others are likely to resume there, so its window pages
 * outlast those that are not marked. */
void fr_kv_mark(fr_kv_pool *pool, const fr_kv_sequence *sequence, size_t position);

/* After a pass: the first `length` of the sequence's `tokens` are final. */
void fr_kv_advance(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens,
                   size_t length);

/* Gives back the pages past the one that holds the next position. */
void fr_kv_trim(fr_kv_pool *pool, fr_kv_sequence *sequence);

/* Leaves the sequence empty but for its key, and what it computed cached. */
void fr_kv_release(fr_kv_pool *pool, fr_kv_sequence *sequence);

/* Frees the cached pages of a text, as far as no sequence and no other text has them. */
void fr_kv_forget(fr_kv_pool *pool, fr_kv_key key, const fr_token *tokens, size_t count);
