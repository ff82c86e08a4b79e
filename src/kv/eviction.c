#include "kv/eviction.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/hash_table.h"

static const double LEAST_IDLE_S = 1e-3;

static bool is_page(const fr_evictable *r)
{
    return r->name.kind == FR_PAGE_RECORD;
}

static int compare_parents(const fr_evictable *a, const fr_evictable *b)
{
    return memcmp(a->name.parent, b->name.parent, sizeof a->name.parent);
}

/* Siblings stand together, with checkpoints before the pages that they end in. */
static int children_first(const void *left, const void *right)
{
    const fr_evictable *a = left, *b = right;
    if (a->depth != b->depth) return a->depth > b->depth ? -1 : 1;
    return compare_parents(a, b) ? compare_parents(a, b) : is_page(a) - is_page(b);
}

static int by_worth(const void *left, const void *right)
{
    const fr_evictable *a = left, *b = right;
    if (a->worth != b->worth) return a->worth < b->worth ? -1 : 1;
    return children_first(a, b);
}

static void pass_to_parent(const fr_hash_table *pages, fr_evictable *all, const fr_evictable *child)
{
    const uint32_t hash = fr_hash_bytes(child->name.parent, sizeof child->name.parent);
    for (fr_hash_slot *slot = NULL; (slot = fr_hash_next(pages, hash, slot));) {
        fr_evictable *page = &all[slot->value];
        if (memcmp(page->name.own, child->name.parent, sizeof page->name.own) == 0)
            page->worth = FR_MAX(page->worth, child->worth);
    }
}

bool fr_eviction_sort(fr_evictable *records, size_t count)
{
    fr_hash_table pages = {0};
    if (!fr_hash_reserve(&pages, count)) return false;
    qsort(records, count, sizeof *records, children_first);
    for (size_t i = 0; i < count; i++) {
        fr_evictable *r = &records[i];
        r->worth = r->saves_ms / (double)r->bytes / FR_MAX(r->idle_s, LEAST_IDLE_S);
        if (is_page(r))
            fr_hash_add(&pages, fr_hash_bytes(r->name.own, sizeof r->name.own), (uint32_t)i);
    }
    double checkpoints = 0; /* the best among these siblings */
    for (fr_evictable *r = records; r < records + count; r++) {
        if (r > records && compare_parents(r, r - 1)) checkpoints = 0;
        if (is_page(r)) r->worth = FR_MAX(r->worth, checkpoints);
        if (!is_page(r)) checkpoints = FR_MAX(r->worth, checkpoints);
        pass_to_parent(&pages, records, r);
    }
    fr_hash_free(&pages);
    qsort(records, count, sizeof *records, by_worth);
    return true;
}
