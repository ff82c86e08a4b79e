/* key.h - what, besides its tokens, decides the keys and values of a sequence.
 *
 * Reuse trusts these digests and compares nothing behind them, so they are SHA-256: nobody can make
 * a prompt that reaches another owner's pages, or an image that passes for another. */
#pragma once

#include "backend/kernel_types.h"
#include "forerun.h"

typedef struct fr_digest {
    uint64_t words[4];
} fr_digest;

/* The digest of `previous` followed by the bytes. A chain starts from {0}. */
fr_digest fr_digest_chain(fr_digest previous, const void *bytes, size_t size);

/* The same, many times quicker, for weights: it tells files apart, but not forgeries. */
fr_digest fr_digest_chain_bulk(fr_digest previous, const void *bytes, size_t size);

bool fr_digests_equal(fr_digest a, fr_digest b);

/* Positions of a prompt that are more than their tokens, as an image is. */
typedef struct fr_kv_span {
    size_t first;
    size_t count;
    bool bidirectional;
    fr_digest digest; /* of all that its rows are made from, their count and tokens included */
    size_t columns;   /* of its grid, if RoPE has axes; with 0 its rows count up as text does */
} fr_kv_span;

typedef struct fr_kv_key {
    fr_digest root;          /* of the owner and the adapters: only equal ones share anything */
    const fr_kv_span *spans; /* in order */
    size_t span_count;
} fr_kv_key;

/* For plain text. */
static inline fr_kv_key fr_kv_key_of(const void *bytes, size_t size)
{
    return (fr_kv_key){.root = fr_digest_chain((fr_digest){{0}}, bytes, size)};
}

/* The first position at which their spans differ, or SIZE_MAX. */
size_t fr_kv_spans_differ_at(fr_kv_key a, fr_kv_key b);

/* How many of their first `count` positions two sequences can share. */
size_t fr_kv_common_prefix(fr_kv_key a, const fr_token *a_tokens, fr_kv_key b,
                           const fr_token *b_tokens, size_t count);

/* Stands for a position: a token is {0, id}, and a span's row is its digest plus its number. */
typedef struct fr_kv_symbol {
    uint64_t words[2];
} fr_kv_symbol;

typedef struct fr_page_content {
    fr_digest prefix; /* of all that comes before: the key's root, or the last page's digest */
    size_t count;
    fr_kv_symbol symbols[FR_PAGE];
} fr_page_content;

/* Up to a page of positions, from `first` on and before `end`. */
fr_page_content fr_content_of(fr_digest prefix, fr_kv_key key, const fr_token *tokens, size_t first,
                              size_t end);

/* How many positions two contents begin with alike. */
size_t fr_content_shared(const fr_page_content *a, const fr_page_content *b);

fr_digest fr_content_digest(const fr_page_content *content);
