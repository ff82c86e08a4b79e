#include "kv/key.h"

/* The calls that replace these allocate and can fail, which a step must not. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"

fr_digest fr_digest_chain(fr_digest previous, const void *bytes, size_t size)
{
    SHA256_CTX context;
    SHA256_Init(&context);
    SHA256_Update(&context, &previous, sizeof previous);
    SHA256_Update(&context, bytes, size);
    fr_digest next;
    SHA256_Final((unsigned char *)next.words, &context);
    return next;
}

fr_digest fr_digest_chain_bulk(fr_digest previous, const void *bytes, size_t size)
{
    const XXH128_hash_t hash = XXH3_128bits(bytes, size);
    const uint64_t summary[] = {hash.low64, hash.high64, size};
    return fr_digest_chain(previous, summary, sizeof summary);
}

bool fr_digests_equal(fr_digest a, fr_digest b)
{
    return memcmp(&a, &b, sizeof a) == 0;
}

size_t fr_kv_spans_differ_at(fr_kv_key a, fr_kv_key b)
{
    size_t i = 0;
    while (i < FR_MIN(a.span_count, b.span_count) && a.spans[i].first == b.spans[i].first &&
           fr_digests_equal(a.spans[i].digest, b.spans[i].digest))
        i++;
    const size_t in_a = i < a.span_count ? a.spans[i].first : SIZE_MAX;
    return i < b.span_count ? FR_MIN(in_a, b.spans[i].first) : in_a;
}

size_t fr_kv_common_prefix(fr_kv_key a, const fr_token *a_tokens, fr_kv_key b,
                           const fr_token *b_tokens, size_t count)
{
    if (!fr_digests_equal(a.root, b.root)) return 0;
    const size_t alike = fr_kv_spans_differ_at(a, b);
    count = FR_MIN(count, alike);
    size_t length = 0;
    const size_t run = 64; /* checkpoints are long, and memcmp is quick */
    while (length + run <= count &&
           !memcmp(a_tokens + length, b_tokens + length, run * sizeof(fr_token)))
        length += run;
    while (length < count && a_tokens[length] == b_tokens[length]) length++;
    return length;
}

fr_page_content fr_content_of(fr_digest prefix, fr_kv_key key, const fr_token *tokens, size_t first,
                              size_t end)
{
    end = FR_MIN(end, first + FR_PAGE);
    fr_page_content content = {prefix, .count = end - first};
    for (size_t at = first; at < end; at++)
        content.symbols[at - first].words[1] = (uint32_t)tokens[at];
    for (size_t i = 0; i < key.span_count; i++) {
        const fr_kv_span *span = &key.spans[i];
        const uint64_t *digest = span->digest.words;
        for (size_t at = FR_MAX(first, span->first); at < FR_MIN(end, span->first + span->count);
             at++)
            content.symbols[at - first] =
                (fr_kv_symbol){{digest[0] | 1, digest[1] + at - span->first}};
    }
    return content;
}

size_t fr_content_shared(const fr_page_content *a, const fr_page_content *b)
{
    if (!fr_digests_equal(a->prefix, b->prefix)) return 0;
    size_t at = 0;
    while (at < FR_MIN(a->count, b->count) &&
           !memcmp(&a->symbols[at], &b->symbols[at], sizeof *a->symbols))
        at++;
    return at;
}

fr_digest fr_content_digest(const fr_page_content *content)
{
    return fr_digest_chain(content->prefix, content->symbols,
                           content->count * sizeof(fr_kv_symbol));
}
