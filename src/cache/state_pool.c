#include "cache/state_pool.h"

#include <string.h>

#include "base/alloc.h"

typedef struct entry {
    bool held;
    uint64_t used; /* 0 unless it is a checkpoint */
    uint64_t key;
    fr_token *tokens;
    size_t count;
} entry;

struct fr_state_pool {
    uint64_t clock;
    size_t count;
    entry slots[];
};

fr_state_pool *fr_state_pool_create(size_t slots)
{
    fr_state_pool *pool = fr_alloc_zeroed(1, sizeof *pool + slots * sizeof(entry));
    if (pool) pool->count = slots;
    return pool;
}

void fr_state_pool_free(fr_state_pool *pool)
{
    for (size_t i = 0; pool && i < pool->count; i++) fr_free(pool->slots[i].tokens);
    fr_free(pool);
}

size_t fr_state_checkpoints(const fr_state_pool *pool)
{
    size_t count = 0;
    for (size_t i = 0; i < pool->count; i++) count += pool->slots[i].count > 0;
    return count;
}

static entry *longest_within(fr_state_pool *pool, uint64_t key, const fr_token *tokens,
                             size_t count)
{
    entry *best = NULL;
    for (entry *e = pool->slots; e < pool->slots + pool->count; e++) {
        if (e->key == key && e->count <= count && e->count > (best ? best->count : 0) &&
            memcmp(e->tokens, tokens, e->count * sizeof *tokens) == 0)
            best = e;
    }
    return best;
}

size_t fr_state_find(fr_state_pool *pool, uint64_t key, const fr_token *tokens, size_t count,
                     uint32_t *slot)
{
    entry *best = longest_within(pool, key, tokens, count);
    *slot = best ? (uint32_t)(best - pool->slots) : FR_NO_SLOT;
    if (!best) return 0;
    best->used = ++pool->clock;
    return best->count;
}

uint32_t fr_state_take(fr_state_pool *pool)
{
    entry *oldest = NULL;
    for (entry *e = pool->slots; e < pool->slots + pool->count; e++) {
        if (!e->held && (!oldest || e->used < oldest->used)) oldest = e;
    }
    if (!oldest) return FR_NO_SLOT;
    fr_free(oldest->tokens);
    *oldest = (entry){.held = true};
    return (uint32_t)(oldest - pool->slots);
}

void fr_state_give(fr_state_pool *pool, uint32_t slot, uint64_t key, const fr_token *tokens,
                   size_t count)
{
    pool->slots[slot].held = false;
    if (count == 0) return;
    entry *same = longest_within(pool, key, tokens, count);
    if (same && same->count == count) {
        same->used = ++pool->clock;
        return;
    }
    fr_token *copy = fr_alloc(count, sizeof *copy);
    if (!copy) return; /* a checkpoint only saves time */
    memcpy(copy, tokens, count * sizeof *copy);
    pool->slots[slot] = (entry){.used = ++pool->clock, .key = key, .tokens = copy, .count = count};
}
