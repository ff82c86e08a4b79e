#include "cache/kv_pool.h"

#include <string.h>

#include "backend/batch.h"
#include "base/alloc.h"

typedef struct parked {
    fr_kv_sequence sequence;
    fr_token *tokens;
} parked;

struct fr_kv_pool {
    uint32_t *free_pages; /* a stack: pages that already take memory are used again first */
    size_t free_count;
    parked *parked; /* oldest first */
    size_t parked_count;
    size_t most_parked;
};

fr_kv_pool *fr_kv_pool_create(size_t pages, size_t most_parked)
{
    fr_kv_pool *pool = fr_alloc_zeroed(1, sizeof *pool);
    if (!pool) return NULL;
    pool->free_pages = fr_alloc(pages, sizeof *pool->free_pages);
    pool->parked = fr_alloc(most_parked, sizeof *pool->parked);
    pool->most_parked = most_parked;
    if (!pool->free_pages || !pool->parked) {
        fr_free(pool->free_pages);
        fr_free(pool->parked);
        fr_free(pool);
        return NULL;
    }
    while (pages > 0) pool->free_pages[pool->free_count++] = (uint32_t)--pages;
    return pool;
}

static void keep_pages(fr_kv_pool *pool, fr_kv_sequence *sequence, size_t count)
{
    while (sequence->page_count > count)
        pool->free_pages[pool->free_count++] = sequence->pages[--sequence->page_count];
    sequence->length = FR_MIN(sequence->length, sequence->page_count * FR_PAGE);
}

static void release(fr_kv_pool *pool, fr_kv_sequence *sequence)
{
    keep_pages(pool, sequence, 0);
    fr_free(sequence->pages);
    *sequence = (fr_kv_sequence){0};
}

static fr_kv_sequence unpark(fr_kv_pool *pool, size_t index)
{
    const parked taken = pool->parked[index];
    memmove(&pool->parked[index], &pool->parked[index + 1],
            (--pool->parked_count - index) * sizeof taken);
    fr_free(taken.tokens);
    return taken.sequence;
}

static void drop_oldest(fr_kv_pool *pool)
{
    fr_kv_sequence oldest = unpark(pool, 0);
    release(pool, &oldest);
}

void fr_kv_pool_free(fr_kv_pool *pool)
{
    if (!pool) return;
    while (pool->parked_count > 0) drop_oldest(pool);
    fr_free(pool->parked);
    fr_free(pool->free_pages);
    fr_free(pool);
}

size_t fr_kv_available(const fr_kv_pool *pool)
{
    size_t count = pool->free_count;
    for (size_t i = 0; i < pool->parked_count; i++) count += pool->parked[i].sequence.page_count;
    return count;
}

fr_status fr_kv_reserve(fr_kv_pool *pool, fr_kv_sequence *sequence, size_t positions)
{
    const size_t needed = FR_DIV_UP(positions, FR_PAGE);
    if (needed <= sequence->page_count) return FR_OK;
    if (needed - sequence->page_count > fr_kv_available(pool)) return FR_ERR_LIMIT;
    if (!FR_RESERVE(sequence->pages, sequence->page_capacity, needed)) return FR_ERR_MEMORY;
    while (sequence->page_count < needed) {
        if (pool->free_count == 0) {
            fr_kv_sequence *oldest = &pool->parked[0].sequence;
            keep_pages(pool, oldest, oldest->page_count - 1);
            if (oldest->page_count == 0) drop_oldest(pool);
        }
        sequence->pages[sequence->page_count++] = pool->free_pages[--pool->free_count];
    }
    return FR_OK;
}

void fr_kv_trim(fr_kv_pool *pool, fr_kv_sequence *sequence)
{
    keep_pages(pool, sequence, sequence->length / FR_PAGE + 1);
}

void fr_kv_park(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens)
{
    fr_token *copy = sequence->length ? fr_alloc(sequence->length, sizeof *copy) : NULL;
    if (!copy) { /* parking only saves time, so it need not succeed */
        release(pool, sequence);
        return;
    }
    memcpy(copy, tokens, sequence->length * sizeof *copy);
    keep_pages(pool, sequence, FR_DIV_UP(sequence->length, FR_PAGE));
    if (pool->parked_count == pool->most_parked) drop_oldest(pool);
    pool->parked[pool->parked_count++] = (parked){*sequence, copy};
    *sequence = (fr_kv_sequence){0};
}

void fr_kv_resume(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens, size_t count)
{
    size_t best = 0;
    size_t best_length = 0;
    for (size_t i = 0; i < pool->parked_count; i++) {
        const parked *candidate = &pool->parked[i];
        const size_t most = FR_MIN(count, candidate->sequence.length);
        size_t length = 0;
        while (length < most && candidate->tokens[length] == tokens[length]) length++;
        if (length > best_length) {
            best = i;
            best_length = length;
        }
    }
    if (best_length == 0) return;
    /* Resuming cuts off the rest, so a few common tokens must not cost another's long history. */
    const bool slight =
        best_length < FR_PAGE && best_length < pool->parked[best].sequence.length / 2;
    if (slight && pool->parked_count < pool->most_parked) return;
    *sequence = unpark(pool, best);
    sequence->length = best_length;
    fr_kv_trim(pool, sequence);
}
