#include "kv/states.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"

typedef struct entry {
    bool held;
    fr_kv_key key;
    fr_token *tokens;     /* the key's spans lie in the same block, before them */
    size_t count;         /* 0 unless it is a checkpoint */
    struct entry *parent; /* the longest other checkpoint within its tokens */
    uint64_t used;
    uint64_t text_used; /* when it or any descendant was */
} entry;

struct fr_state_pool {
    void (*dropping)(void *user, uint32_t slot);
    void *watcher;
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
    for (size_t i = 0; pool && i < pool->count; i++) fr_free((void *)pool->slots[i].key.spans);
    fr_free(pool);
}

void fr_state_watch(fr_state_pool *pool, void (*dropping)(void *user, uint32_t slot), void *user)
{
    pool->dropping = dropping;
    pool->watcher = user;
}

size_t fr_state_checkpoints(const fr_state_pool *pool)
{
    size_t count = 0;
    for (size_t i = 0; i < pool->count; i++) count += pool->slots[i].count > 0;
    return count;
}

static bool begins(const entry *e, fr_kv_key key, const fr_token *tokens, size_t count)
{
    return e->count <= count &&
           fr_kv_common_prefix(e->key, e->tokens, key, tokens, e->count) == e->count;
}

static entry *longest_within(fr_state_pool *pool, fr_kv_key key, const fr_token *tokens,
                             size_t count)
{
    entry *best = NULL;
    for (entry *e = pool->slots; e < pool->slots + pool->count; e++) {
        if (e->count > (best ? best->count : 0) && begins(e, key, tokens, count)) best = e;
    }
    return best;
}

static void touch(fr_state_pool *pool, entry *e)
{
    e->used = ++pool->clock;
    for (; e; e = e->parent) e->text_used = pool->clock;
}

size_t fr_state_find(fr_state_pool *pool, fr_kv_key key, const fr_token *tokens, size_t count,
                     uint32_t *slot)
{
    entry *best = longest_within(pool, key, tokens, count);
    *slot = best ? (uint32_t)(best - pool->slots) : FR_NO_STATE;
    if (!best) return 0;
    if (best->used != pool->clock) touch(pool, best);
    return best->count;
}

/* The tokens that it saves over its parent, discounted by both of its ages. A conversation that
 * goes on thus keeps a few checkpoints all along it, densest at its end, and one that has stopped
 * soon loses them all. */
static double worth(const fr_state_pool *pool, const entry *e)
{
    const size_t saved = e->count - (e->parent ? e->parent->count : 0);
    return (double)saved / (double)(pool->clock + 1 - e->used) /
           (double)(pool->clock + 1 - e->text_used);
}

static void evict(fr_state_pool *pool, entry *old)
{
    if (pool->dropping) pool->dropping(pool->watcher, (uint32_t)(old - pool->slots));
    for (entry *e = pool->slots; e < pool->slots + pool->count; e++) {
        if (e->parent == old) e->parent = old->parent;
    }
    fr_free((void *)old->key.spans);
    *old = (entry){0};
}

uint32_t fr_state_take(fr_state_pool *pool)
{
    entry *const end = pool->slots + pool->count;
    entry *least = NULL;
    for (entry *e = pool->slots; e < end; e++) {
        if (!e->held && (!least || worth(pool, e) < worth(pool, least))) least = e;
    }
    if (!least) return FR_NO_STATE;
    evict(pool, least);
    least->held = true;
    return (uint32_t)(least - pool->slots);
}

void fr_state_give(fr_state_pool *pool, uint32_t slot, fr_kv_key key, const fr_token *tokens,
                   size_t count)
{
    entry *own = &pool->slots[slot];
    assert(own->held);
    own->held = false;
    if (count == 0) return;
    entry *parent = longest_within(pool, key, tokens, count);
    if (parent && parent->count == count) {
        touch(pool, parent);
        return;
    }
    fr_kv_span *spans = fr_alloc(1, key.span_count * sizeof *spans + count * sizeof *tokens);
    if (!spans) return; /* a checkpoint only saves time */
    for (size_t i = 0; i < key.span_count; i++) spans[i] = key.spans[i];
    key.spans = spans;
    fr_token *copy = memcpy(spans + key.span_count, tokens, count * sizeof *tokens);
    *own = (entry){.key = key, .tokens = copy, .count = count, .parent = parent};
    for (entry *e = pool->slots; e < pool->slots + pool->count; e++) {
        if (e != own && e->parent == parent && begins(own, e->key, e->tokens, e->count))
            e->parent = own;
    }
    touch(pool, own);
}

void fr_state_forget(fr_state_pool *pool, fr_kv_key key, const fr_token *tokens, size_t count,
                     size_t kept)
{
    for (entry *e; (e = longest_within(pool, key, tokens, count)) && e->count > kept;)
        evict(pool, e);
}
