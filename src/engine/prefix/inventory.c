#include "engine/prefix/inventory.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"

/* Headers that one search reads. Thousands of texts may part in one page. */
enum { MOST_PEEKS = 1024 };

static size_t text_count(const fr_inventory *inv)
{
    return inv->shelves->head.pool ? 2 : 1;
}

static uint32_t hash_of(const uint64_t half[2])
{
    return fr_hash_bytes(half, 2 * sizeof *half);
}

bool fr_inventory_init(fr_inventory *inv, const fr_shelves *shelves, fr_kv_text text, size_t most)
{
    *inv = (fr_inventory){shelves, most, .depths = most / FR_PAGE + 1};
    inv->parents = fr_alloc_zeroed(text_count(inv) * inv->depths, sizeof *inv->parents);
    inv->pages = fr_alloc_zeroed(FR_SHELVES * inv->depths, sizeof *inv->pages);
    if (!inv->parents || !inv->pages ||
        !fr_hash_reserve(&inv->by_parent, text_count(inv) * inv->depths))
        return false;
    for (size_t t = 0; t < text_count(inv); t++) {
        fr_paged_text *paged = &inv->texts[t];
        if (!fr_paged_text_follow(paged, t ? fr_head_text(text) : text, most)) return false;
        for (size_t depth = 0; depth < paged->known; depth++) {
            const size_t place = t * inv->depths + depth;
            inv->parents[place] = fr_shelf_name(&shelves->all[t ? FR_HEAD_SHELF : FR_PAGE_SHELF],
                                                paged->prefixes[depth]);
            if (depth * FR_PAGE < paged->text.count)
                fr_hash_add(&inv->by_parent, hash_of(inv->parents[place].words), (uint32_t)place);
        }
    }
    return true;
}

void fr_inventory_free(fr_inventory *inv)
{
    for (size_t t = 0; t < FR_COUNT_OF(inv->texts); t++) fr_free(inv->texts[t].prefixes);
    fr_hash_free(&inv->by_parent);
    fr_free(inv->parents);
    fr_free(inv->pages);
    fr_free(inv->states);
}

/* ---- Taking in records ---- */

static const fr_paged_text *text_on(const fr_inventory *inv, size_t shelf)
{
    return &inv->texts[shelf == FR_HEAD_SHELF];
}

static const fr_digest *parent_of(const fr_inventory *inv, const fr_found *found)
{
    return &inv->parents[(found->shelf == FR_HEAD_SHELF) * inv->depths + found->depth];
}

/* Finds the shelf and the depth at which a record of this name branches off the text. */
static bool place(const fr_inventory *inv, fr_kv_store_name name, fr_found *found)
{
    for (fr_hash_slot *slot = NULL;
         (slot = fr_hash_next(&inv->by_parent, hash_of(name.parent), slot));) {
        if (!fr_kv_store_means(name.parent, inv->parents[slot->value]) ||
            name.kind > FR_STATE_RECORD)
            continue;
        const size_t shelf = slot->value < inv->depths ? name.kind : FR_HEAD_SHELF;
        *found = (fr_found){shelf, slot->value % inv->depths, .name = name};
        return inv->shelves->all[shelf].backend && inv->shelves->all[shelf].kind == name.kind;
    }
    return false;
}

fr_found fr_inventory_match(const fr_inventory *inv, const fr_kv_header *header)
{
    fr_found found;
    if (!place(inv, fr_kv_store_name_of(header->kind, header->parent, header->own), &found) ||
        !fr_digests_equal(header->parent, *parent_of(inv, &found)) ||
        header->size != inv->shelves->all[found.shelf].bytes)
        return (fr_found){0};
    const fr_page_content own = fr_page_at(text_on(inv, found.shelf), found.depth, inv->most);
    fr_page_content stored = {own.prefix, .count = header->count};
    memcpy(stored.symbols, header->symbols, sizeof stored.symbols);
    const size_t shared = fr_content_shared(&own, &stored);
    if (shared == 0 || (found.shelf == FR_STATE_SHELF && shared < stored.count))
        return (fr_found){0};
    found.end = found.depth * FR_PAGE + shared;
    return found;
}

fr_found *fr_inventory_page(const fr_inventory *inv, size_t shelf, size_t depth)
{
    return &inv->pages[shelf * inv->depths + depth];
}

bool fr_inventory_add(fr_inventory *inv, fr_found found)
{
    if (found.shelf != FR_STATE_SHELF) {
        fr_found *best = fr_inventory_page(inv, found.shelf, found.depth);
        if (found.end > best->end) *best = found;
        return true;
    }
    if (!FR_RESERVE(inv->states, inv->state_capacity, inv->state_count + 1)) return false;
    inv->states[inv->state_count++] = found;
    return true;
}

typedef struct search {
    fr_inventory *inventory;
    const atomic_bool *cancelled;
    fr_found *doubtful; /* whose names do not tell how much of the text they have */
    size_t count;
    size_t capacity;
} search;

static bool sort_name(void *user, const fr_kv_store_name *name)
{
    search *s = user;
    fr_inventory *inv = s->inventory;
    fr_found found;
    if (!place(inv, *name, &found)) return !*s->cancelled;
    if (found.depth + 1 < text_on(inv, found.shelf)->known &&
        fr_kv_store_means(name->own, parent_of(inv, &found)[1])) {
        found.end = (found.depth + 1) * FR_PAGE;
        return fr_inventory_add(inv, found);
    }
    if (!FR_RESERVE(s->doubtful, s->capacity, s->count + 1)) return false;
    s->doubtful[s->count++] = found;
    return true;
}

static int deepest_first(const void *left, const void *right)
{
    const fr_found *a = left, *b = right;
    return (a->depth < b->depth) - (a->depth > b->depth);
}

void fr_inventory_search(fr_inventory *inv, int folder, const atomic_bool *cancelled)
{
    search s = {inv, .cancelled = cancelled};
    fr_kv_store_visit(folder, sort_name, &s);
    if (s.count) qsort(s.doubtful, s.count, sizeof *s.doubtful, deepest_first);
    for (size_t i = 0, peeks = 0; i < s.count && peeks < MOST_PEEKS && !*cancelled; i++) {
        const fr_found *f = &s.doubtful[i];
        if (fr_inventory_page(inv, f->shelf, f->depth)->end == (f->depth + 1) * FR_PAGE) continue;
        fr_kv_header header;
        if (fr_kv_store_peek(folder, &f->name, &header))
            fr_inventory_add(inv, fr_inventory_match(inv, &header));
        peeks++;
    }
    fr_free(s.doubtful);
}

/* ---- Planning ---- */

fr_found *fr_inventory_state(const fr_inventory *inv, size_t most)
{
    fr_found *best = NULL;
    for (size_t i = 0; i < inv->state_count; i++) {
        fr_found *state = &inv->states[i];
        if (state->end <= most && state->end > (best ? best->end : 0)) best = state;
    }
    return best;
}

/* How far a shelf's pages run on without a gap, from one of them. */
static size_t reach(const fr_inventory *inv, size_t shelf, size_t depth, size_t most)
{
    size_t end = depth * FR_PAGE;
    for (; end == depth * FR_PAGE && end < most; depth++)
        end = FR_MAX(end, fr_inventory_page(inv, shelf, depth)->end);
    return FR_MIN(end, most);
}

size_t fr_inventory_known(const fr_inventory *inv)
{
    return reach(inv, FR_PAGE_SHELF, 0, inv->most);
}

size_t fr_inventory_resumable(const fr_inventory *inv, size_t most)
{
    const size_t window = inv->shelves->window;
    for (size_t end = reach(inv, FR_PAGE_SHELF, 0, most); end > 0;) {
        if (inv->shelves->states) {
            const fr_found *state = fr_inventory_state(inv, end);
            end = state ? state->end : 0;
        }
        if (!window) return end;
        const size_t covered = reach(inv, FR_WINDOW_SHELF, fr_kv_window_start(window, end), end);
        if (covered == end) return end;
        end = covered; /* any position between would lack the same page */
    }
    return 0;
}

fr_restore_plan fr_inventory_plan_at(const fr_inventory *inv, size_t end)
{
    const fr_shelf *all = inv->shelves->all;
    const size_t head_end = reach(inv, FR_HEAD_SHELF, 0, end);
    const size_t pages = FR_DIV_UP(end, FR_PAGE);
    const size_t windows = pages - FR_MIN(pages, fr_kv_window_start(inv->shelves->window, end));
    const uint64_t bytes = pages * all[FR_PAGE_SHELF].bytes + windows * all[FR_WINDOW_SHELF].bytes +
                           all[FR_STATE_SHELF].bytes +
                           FR_DIV_UP(head_end, FR_PAGE) * all[FR_HEAD_SHELF].bytes;
    return (fr_restore_plan){end, head_end, .bytes = bytes};
}

fr_restore_plan fr_inventory_plan(const fr_inventory *inv)
{
    const fr_restore_plan plan = fr_inventory_plan_at(inv, fr_inventory_resumable(inv, inv->most));
    if (!inv->shelves->head.pool) return plan;
    return fr_inventory_plan_at(inv, fr_inventory_resumable(inv, plan.head_end));
}
