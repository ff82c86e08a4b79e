#include "kv/pages.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"

/* Pages wait in rings, oldest first. A ring's head is a link past those of the pages. */
typedef struct link {
    uint32_t older;
    uint32_t newer;
} link;

/* Pages that already take memory are used again first. */
typedef struct stack {
    uint32_t *items;
    size_t count;
} stack;

typedef struct page {
    uint32_t holders;
    uint32_t parent; /* the page before it, once it has content */
    uint32_t window; /* its page of the second class, or FR_NO_PAGE */
    uint32_t window_holders;
    bool marked;
} page;

typedef struct entry {
    fr_page_content content; /* with a count of 0 if the page is not in the index */
    fr_digest digest;        /* once it is full */
} entry;

struct fr_kv_pool {
    fr_kv_pool_options options;
    page *pages;
    entry *entries;   /* one for each page */
    uint32_t *sorted; /* the pages that have content */
    size_t sorted_count;
    stack free;
    stack free_windows;
    link *cached; /* one ring */
    size_t cached_count;
    size_t held_count;
    link *cached_windows; /* two: of unmarked pages, and of marked ones */
    fr_kv_dropping_fn dropping;
    void *watcher;
};

static void ring_add(link *links, uint32_t head, uint32_t id)
{
    links[id] = (link){links[head].older, head};
    links[links[head].older].newer = id;
    links[head].older = id;
}

static void ring_remove(link *links, uint32_t id)
{
    links[links[id].older].newer = links[id].newer;
    links[links[id].newer].older = links[id].older;
}

static uint32_t head_of(const fr_kv_pool *pool, bool marked)
{
    return (uint32_t)pool->options.pages + marked;
}

static link *make_rings(size_t pages)
{
    link *links = fr_alloc(pages + 2, sizeof *links);
    for (size_t i = pages; links && i < pages + 2; i++) links[i] = (link){(uint32_t)i, (uint32_t)i};
    return links;
}

static stack make_stack(size_t count)
{
    const stack made = {fr_alloc(count, sizeof *made.items), count};
    for (size_t i = 0; made.items && i < count; i++) made.items[i] = (uint32_t)(count - 1 - i);
    return made;
}

size_t fr_kv_window_pages(size_t window, size_t sequences, size_t chunk)
{
    /* Beside its window, a sequence needs a page for a tree, and one as neither is aligned. */
    return window ? sequences * (FR_DIV_UP(window, FR_PAGE) + 2) + chunk / FR_PAGE : 0;
}
_Static_assert((int)FR_MAX_TREE <= (int)FR_PAGE, "a tree adds at most one page");

fr_kv_pool *fr_kv_pool_create(const fr_kv_pool_options *options)
{
    fr_kv_pool *pool = fr_alloc(1, sizeof *pool);
    if (!pool) return NULL;
    *pool = (fr_kv_pool){
        .options = *options,
        .pages = fr_alloc(options->pages, sizeof *pool->pages),
        .entries = fr_alloc_zeroed(options->pages, sizeof *pool->entries),
        .sorted = fr_alloc(options->pages, sizeof *pool->sorted),
        .free = make_stack(options->pages),
        .free_windows = make_stack(options->window_pages),
        .cached = make_rings(options->pages),
        .cached_windows = make_rings(options->pages),
    };
    if (pool->pages && pool->entries && pool->sorted && pool->free.items &&
        pool->free_windows.items && pool->cached && pool->cached_windows)
        return pool;
    fr_kv_pool_free(pool);
    return NULL;
}

void fr_kv_pool_free(fr_kv_pool *pool)
{
    if (!pool) return;
    fr_free(pool->entries);
    fr_free(pool->sorted);
    fr_free(pool->pages);
    fr_free(pool->free.items);
    fr_free(pool->free_windows.items);
    fr_free(pool->cached);
    fr_free(pool->cached_windows);
    fr_free(pool);
}

void fr_kv_watch(fr_kv_pool *pool, fr_kv_dropping_fn dropping, void *user)
{
    pool->dropping = dropping;
    pool->watcher = user;
}

size_t fr_kv_cached(const fr_kv_pool *pool)
{
    return pool->cached_count;
}

size_t fr_kv_available(const fr_kv_pool *pool)
{
    assert(pool->free.count + pool->cached_count + pool->held_count == pool->options.pages);
    return pool->free.count + pool->cached_count;
}

/* ---- The prefix index ----
 *
 * A full page is known by a chained hash: the digest of its content and of the page before it, or
 * of its key's root. Pages are kept sorted by what they follow and what they hold, so the best
 * partial match is always a neighbour of the place where a binary search ends. */

/* Up to a page of positions that follow `parent`, from `first` on and before `end`. */
static fr_page_content content_after(const fr_kv_pool *pool, uint32_t parent, fr_kv_key key,
                                     const fr_token *tokens, size_t first, size_t end)
{
    assert(parent == FR_NO_PAGE || pool->entries[parent].content.count == FR_PAGE);
    const fr_digest prefix = parent == FR_NO_PAGE ? key.root : pool->entries[parent].digest;
    return fr_content_of(prefix, key, tokens, first, end);
}

/* Pages with equal contents go by their numbers. */
static bool precedes(const fr_page_content *a, uint32_t a_id, const fr_page_content *b,
                     uint32_t b_id)
{
    int order = memcmp(&a->prefix, &b->prefix, sizeof a->prefix);
    if (!order)
        order = memcmp(a->symbols, b->symbols, FR_MIN(a->count, b->count) * sizeof *a->symbols);
    if (order) return order < 0;
    return a->count != b->count ? a->count < b->count : a_id < b_id;
}

/* How many entries precede this one. */
static size_t rank_of(const fr_kv_pool *pool, const fr_page_content *content, uint32_t id)
{
    size_t low = 0;
    for (size_t high = pool->sorted_count; low < high;) {
        const size_t middle = (low + high) / 2;
        const uint32_t other = pool->sorted[middle];
        if (precedes(&pool->entries[other].content, other, content, id)) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

static void shift(fr_kv_pool *pool, size_t first, size_t end, size_t to)
{
    memmove(pool->sorted + to, pool->sorted + first, (end - first) * sizeof *pool->sorted);
}

/* Enters a page, or lengthens its content. */
static void index_extend(fr_kv_pool *pool, uint32_t id, const fr_page_content *content)
{
    entry *own = &pool->entries[id];
    if (content->count <= own->content.count) return;
    assert(fr_content_shared(&own->content, content) == own->content.count);
    size_t rank = rank_of(pool, content, id);
    if (own->content.count == 0) {
        shift(pool, rank, pool->sorted_count++, rank + 1);
    } else { /* a longer content sorts later, and seldom passes another */
        const size_t old = rank_of(pool, &own->content, id);
        shift(pool, old + 1, rank--, old);
    }
    pool->sorted[rank] = id;
    own->content = *content;
    if (content->count == FR_PAGE) own->digest = fr_content_digest(content);
}

static void index_remove(fr_kv_pool *pool, uint32_t id)
{
    fr_page_content *own = &pool->entries[id].content;
    if (own->count == 0) return;
    const size_t rank = rank_of(pool, own, id);
    assert(pool->sorted[rank] == id);
    shift(pool, rank + 1, pool->sorted_count--, rank);
    own->count = 0;
}

/* How much of the content the best page begins with. */
static size_t index_find(const fr_kv_pool *pool, const fr_page_content *content, uint32_t *id)
{
    const size_t rank = rank_of(pool, content, 0);
    size_t best = 0;
    *id = FR_NO_PAGE;
    for (size_t i = rank ? rank - 1 : 0; i <= rank && i < pool->sorted_count; i++) {
        const size_t length = fr_content_shared(&pool->entries[pool->sorted[i]].content, content);
        if (length <= best) continue;
        best = length;
        *id = pool->sorted[i];
    }
    return best;
}

fr_kv_page fr_kv_look_up(const fr_kv_pool *pool, const fr_page_content *content)
{
    fr_kv_page found = {.window = FR_NO_PAGE};
    found.shared = index_find(pool, content, &found.id);
    if (found.shared == 0) return found;
    found.window = pool->pages[found.id].window;
    found.content = &pool->entries[found.id].content;
    return found;
}

/* How many full pages of these tokens there are, and the last of them. */
static size_t find_whole(const fr_kv_pool *pool, fr_kv_key key, const fr_token *tokens,
                         size_t count, uint32_t *last)
{
    size_t whole = 0;
    for (*last = FR_NO_PAGE; whole < count / FR_PAGE; whole++) {
        const fr_page_content content =
            content_after(pool, *last, key, tokens, whole * FR_PAGE, count);
        uint32_t id = FR_NO_PAGE;
        if (index_find(pool, &content, &id) < FR_PAGE) break;
        *last = id;
    }
    return whole;
}

static size_t rank_of_first_child(const fr_kv_pool *pool, fr_digest prefix)
{
    return rank_of(pool, &(fr_page_content){.prefix = prefix}, 0);
}

static bool is_child(const fr_kv_pool *pool, size_t rank, fr_digest prefix)
{
    return rank < pool->sorted_count &&
           fr_digests_equal(pool->entries[pool->sorted[rank]].content.prefix, prefix);
}

/* ---- Single pages ---- */

static void hold_window(fr_kv_pool *pool, uint32_t id)
{
    if (pool->pages[id].window_holders++ == 0) ring_remove(pool->cached_windows, id);
}

static void let_window_go(fr_kv_pool *pool, uint32_t id)
{
    page *p = &pool->pages[id];
    assert(p->window_holders > 0);
    if (--p->window_holders == 0) ring_add(pool->cached_windows, head_of(pool, p->marked), id);
}

static void free_window(fr_kv_pool *pool, uint32_t id)
{
    page *p = &pool->pages[id];
    if (p->window == FR_NO_PAGE) return;
    if (pool->dropping) pool->dropping(pool->watcher, true, p->window);
    if (p->window_holders == 0) ring_remove(pool->cached_windows, id);
    pool->free_windows.items[pool->free_windows.count++] = p->window;
    *p = (page){p->holders, p->parent, .window = FR_NO_PAGE};
}

static uint32_t take_window(fr_kv_pool *pool, uint32_t id)
{
    for (int marked = 0; marked < 2 && pool->free_windows.count == 0; marked++) {
        const uint32_t oldest = pool->cached_windows[head_of(pool, marked)].newer;
        if (oldest < pool->options.pages) free_window(pool, oldest);
    }
    assert(pool->free_windows.count > 0); /* see fr_kv_window_pages */
    pool->pages[id].window_holders = 1;
    return pool->pages[id].window = pool->free_windows.items[--pool->free_windows.count];
}

static void hold(fr_kv_pool *pool, uint32_t id)
{
    if (pool->pages[id].holders++ > 0) return;
    ring_remove(pool->cached, id);
    pool->cached_count--;
    pool->held_count++;
}

static void let_go(fr_kv_pool *pool, uint32_t id)
{
    assert(pool->pages[id].holders > 0);
    if (--pool->pages[id].holders > 0) return;
    ring_add(pool->cached, head_of(pool, false), id);
    pool->cached_count++;
    pool->held_count--;
}

/* For a page that has no children. */
static void free_page(fr_kv_pool *pool, uint32_t id)
{
    assert(pool->pages[id].holders == 1);
    if (pool->dropping) pool->dropping(pool->watcher, false, id);
    pool->held_count--;
    free_window(pool, id);
    index_remove(pool, id);
    pool->free.items[pool->free.count++] = id;
}

/* Whoever holds a page holds its parent and lets that go later, so the oldest has no children. */
static uint32_t take_page(fr_kv_pool *pool)
{
    if (pool->free.count == 0) {
        const uint32_t oldest = pool->cached[head_of(pool, false)].newer;
        hold(pool, oldest);
        free_page(pool, oldest);
    }
    const uint32_t id = pool->free.items[--pool->free.count];
    pool->held_count++;
    pool->pages[id] = (page){.holders = 1, .window = FR_NO_PAGE};
    return id;
}

/* ---- Sequences ---- */

static size_t window_start(const fr_kv_pool *pool, size_t position)
{
    return fr_kv_window_start(pool->options.window, position);
}

/* index_find among the nearest pages that have their window pages. A page that was restored up to a
 * checkpoint may stand beside a longer one that has lost its own. */
static size_t index_find_windowed(const fr_kv_pool *pool, const fr_page_content *content,
                                  uint32_t *id)
{
    enum { NEAR = 8 };
    const size_t rank = rank_of(pool, content, 0);
    size_t best = 0;
    for (size_t i = rank - FR_MIN(rank, NEAR); i < FR_MIN(rank + NEAR, pool->sorted_count); i++) {
        const size_t length = fr_content_shared(&pool->entries[pool->sorted[i]].content, content);
        if (length <= best || pool->pages[pool->sorted[i]].window == FR_NO_PAGE) continue;
        best = length;
        *id = pool->sorted[i];
    }
    return best;
}

fr_kv_match fr_kv_find(const fr_kv_pool *pool, fr_kv_key key, const fr_token *tokens, size_t count)
{
    fr_kv_match match = {.last = FR_NO_PAGE};
    size_t unbroken = 0; /* from here on, the pages have their window pages */
    uint32_t id = FR_NO_PAGE;
    for (size_t i = 0; match.known == i * FR_PAGE && match.known < count; i++) {
        const fr_page_content content = content_after(pool, id, key, tokens, match.known, count);
        const size_t found = index_find(pool, &content, &id);
        if (found == 0) break;
        match.known += found;
        const bool is_bare = pool->options.window && pool->pages[id].window == FR_NO_PAGE;
        uint32_t last = id;
        const size_t usable = is_bare ? index_find_windowed(pool, &content, &last) : found;
        if (usable > 0 && unbroken <= window_start(pool, i * FR_PAGE + usable)) {
            match.length = i * FR_PAGE + usable;
            match.last = last;
        }
        if (is_bare) unbroken = i + 1;
    }
    return match;
}

static bool grow_tables(const fr_kv_pool *pool, fr_kv_sequence *sequence, size_t count)
{
    return FR_RESERVE(sequence->pages, sequence->page_capacity, count) &&
           (!pool->options.window ||
            FR_RESERVE(sequence->window_pages, sequence->window_capacity, count));
}

fr_status fr_kv_reserve(fr_kv_pool *pool, fr_kv_sequence *sequence, size_t positions)
{
    const size_t needed = FR_DIV_UP(positions, FR_PAGE);
    if (needed <= sequence->page_count) return FR_OK;
    if (needed - sequence->page_count > fr_kv_available(pool)) return FR_ERR_LIMIT;
    if (!grow_tables(pool, sequence, needed)) return FR_ERR_MEMORY;
    while (sequence->page_count < needed) sequence->pages[sequence->page_count++] = take_page(pool);
    return FR_OK;
}

void fr_kv_open_window(fr_kv_pool *pool, fr_kv_sequence *sequence, size_t positions)
{
    assert(positions <= sequence->page_count * FR_PAGE);
    if (!pool->options.window) return;
    for (; sequence->window_end * FR_PAGE < positions; sequence->window_end++) {
        const size_t i = sequence->window_end;
        sequence->window_pages[i] = take_window(pool, sequence->pages[i]);
    }
}

/* Adds a page that the sequence holds along with others, or takes over from the cache. */
static void join_page(fr_kv_pool *pool, fr_kv_sequence *sequence, uint32_t id)
{
    const size_t i = sequence->page_count++;
    hold(pool, sequence->pages[i] = id);
    if (!pool->options.window || i < sequence->window_first) return;
    hold_window(pool, id);
    sequence->window_pages[sequence->window_end++] = pool->pages[id].window;
}

/* Making room may evict the source, which is harmless, as nothing overwrites it before the copy. */
static void copy_page(fr_kv_pool *pool, fr_kv_sequence *sequence, uint32_t source, size_t count)
{
    const fr_kv_pool_options *o = &pool->options;
    const uint32_t source_window = pool->pages[source].window;
    const uint32_t parent = pool->pages[source].parent;
    fr_page_content content = pool->entries[source].content;
    content.count = count;

    const uint32_t id = sequence->pages[sequence->page_count++] = take_page(pool);
    pool->pages[id].parent = parent;
    index_extend(pool, id, &content);
    if (id != source) o->copy(o->user, false, source, id);
    fr_kv_open_window(pool, sequence, sequence->length);
    if (pool->pages[id].window != source_window)
        o->copy(o->user, true, source_window, pool->pages[id].window);
}

static void empty(fr_kv_sequence *sequence)
{
    fr_free(sequence->pages);
    fr_free(sequence->window_pages);
    *sequence = (fr_kv_sequence){.key = sequence->key};
}

static fr_status refuse(fr_kv_sequence *sequence, fr_status status)
{
    empty(sequence);
    return status;
}

/* Its window will be that of the position `resumed`. */
static fr_status start(fr_kv_pool *pool, fr_kv_sequence *sequence, fr_kv_match match,
                       size_t resumed, size_t positions)
{
    assert(sequence->page_count == 0 && match.length <= positions);
    const size_t whole = match.length / FR_PAGE;
    const size_t rest = match.length % FR_PAGE;
    size_t needed = FR_DIV_UP(positions, FR_PAGE);
    if (!grow_tables(pool, sequence, needed)) return refuse(sequence, FR_ERR_MEMORY);
    uint32_t id = rest ? pool->pages[match.last].parent : match.last;
    for (size_t i = whole; i-- > 0; id = pool->pages[id].parent) {
        sequence->pages[i] = id;
        needed -= pool->pages[id].holders > 0;
    }
    if (needed > fr_kv_available(pool)) return refuse(sequence, FR_ERR_LIMIT);

    sequence->length = match.length;
    if (pool->options.window)
        sequence->window_first = sequence->window_end = window_start(pool, resumed);
    for (size_t i = 0; i < whole; i++) join_page(pool, sequence, sequence->pages[i]);
    if (rest && pool->pages[match.last].holders == 0 &&
        pool->entries[match.last].content.count == rest) {
        join_page(pool, sequence, match.last);
    } else if (rest) {
        copy_page(pool, sequence, match.last, rest);
    }
    return fr_kv_reserve(pool, sequence, positions);
}

fr_status fr_kv_start(fr_kv_pool *pool, fr_kv_sequence *sequence, fr_kv_match match,
                      size_t positions)
{
    return start(pool, sequence, match, match.length, positions);
}

static size_t available_windows(const fr_kv_pool *pool)
{
    size_t count = pool->free_windows.count;
    for (int marked = 0; marked < 2; marked++) {
        const uint32_t head = head_of(pool, marked);
        for (uint32_t id = head; (id = pool->cached_windows[id].newer) != head;) count++;
    }
    return count;
}

/* Pages in the window are its own, since others must not find a window page before it is filled. */
fr_status fr_kv_start_ahead(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens,
                            size_t end, size_t positions)
{
    size_t shared = end;
    if (pool->options.window) {
        shared = window_start(pool, end) * FR_PAGE;
        if (FR_DIV_UP(end - shared, FR_PAGE) > available_windows(pool)) return FR_ERR_LIMIT;
    }
    fr_kv_match match = {0};
    match.length = FR_PAGE * find_whole(pool, sequence->key, tokens, shared, &match.last);
    FR_TRY(start(pool, sequence, match, end, positions));
    fr_kv_open_window(pool, sequence, end);
    return FR_OK;
}

fr_status fr_kv_start_bare(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens,
                           size_t end)
{
    assert(end % FR_PAGE == 0);
    fr_kv_match match = {0};
    match.length = FR_PAGE * find_whole(pool, sequence->key, tokens, end, &match.last);
    return start(pool, sequence, match, end + pool->options.window, end);
}

void fr_kv_mark(fr_kv_pool *pool, const fr_kv_sequence *sequence, size_t position)
{
    const size_t end = FR_MIN(sequence->window_end, FR_DIV_UP(position, FR_PAGE));
    for (size_t i = window_start(pool, position); i < end; i++)
        pool->pages[sequence->pages[i]].marked = true;
}

/* Equal contents have equal bits, so of two such pages the newcomer goes. That leaves one path
 * through the tree for any text. */
static void merge_page(fr_kv_pool *pool, fr_kv_sequence *sequence, size_t i, uint32_t equal)
{
    page *own = &pool->pages[sequence->pages[i]];
    page *kept = &pool->pages[equal];
    hold(pool, equal);
    if (own->window != FR_NO_PAGE && kept->window != FR_NO_PAGE) {
        hold_window(pool, equal);
        sequence->window_pages[i] = kept->window;
    } else if (own->window != FR_NO_PAGE) {
        kept->window = own->window;
        kept->window_holders = own->window_holders;
        own->window = FR_NO_PAGE;
    }
    kept->marked |= own->marked;
    free_page(pool, sequence->pages[i]);
    sequence->pages[i] = equal;
}

void fr_kv_advance(fr_kv_pool *pool, fr_kv_sequence *sequence, const fr_token *tokens,
                   size_t length)
{
    assert(sequence->length <= length && length <= sequence->page_count * FR_PAGE);
    for (size_t i = sequence->length / FR_PAGE; i * FR_PAGE < length; i++) {
        const uint32_t parent = i ? sequence->pages[i - 1] : FR_NO_PAGE;
        const fr_page_content content =
            content_after(pool, parent, sequence->key, tokens, i * FR_PAGE, length);
        assert(pool->pages[sequence->pages[i]].holders == 1); /* a shared page never changes */
        uint32_t equal = FR_NO_PAGE;
        if (content.count == FR_PAGE && index_find(pool, &content, &equal) == FR_PAGE) {
            merge_page(pool, sequence, i, equal);
        } else {
            pool->pages[sequence->pages[i]].parent = parent;
            index_extend(pool, sequence->pages[i], &content);
        }
    }
    sequence->length = length;
    while (sequence->window_first < FR_MIN(sequence->window_end, window_start(pool, length)))
        let_window_go(pool, sequence->pages[sequence->window_first++]);
}

static void keep_pages(fr_kv_pool *pool, fr_kv_sequence *sequence, size_t count)
{
    while (sequence->page_count > count) free_page(pool, sequence->pages[--sequence->page_count]);
    sequence->window_end = FR_MIN(sequence->window_end, count);
}

void fr_kv_trim(fr_kv_pool *pool, fr_kv_sequence *sequence)
{
    keep_pages(pool, sequence, sequence->length / FR_PAGE + 1);
}

/* A page that begins with all of an unfinished one's content, or FR_NO_PAGE. */
static uint32_t cover_of(fr_kv_pool *pool, uint32_t id)
{
    const fr_page_content content = pool->entries[id].content;
    uint32_t other = FR_NO_PAGE;
    index_remove(pool, id);
    const size_t found = index_find(pool, &content, &other);
    index_extend(pool, id, &content);
    if (found < content.count) return FR_NO_PAGE;
    return pool->options.window && pool->pages[other].window == FR_NO_PAGE ? FR_NO_PAGE : other;
}

void fr_kv_release(fr_kv_pool *pool, fr_kv_sequence *sequence)
{
    const size_t whole = sequence->length / FR_PAGE;
    keep_pages(pool, sequence, FR_DIV_UP(sequence->length, FR_PAGE));
    const uint32_t cover =
        whole < sequence->page_count ? cover_of(pool, sequence->pages[whole]) : FR_NO_PAGE;
    if (cover != FR_NO_PAGE) merge_page(pool, sequence, whole, cover);
    fr_kv_mark(pool, sequence, sequence->length);
    while (sequence->window_end > sequence->window_first)
        let_window_go(pool, sequence->pages[--sequence->window_end]);
    while (sequence->page_count > 0) let_go(pool, sequence->pages[--sequence->page_count]);
    empty(sequence);
}

static bool is_needed(const fr_kv_pool *pool, uint32_t id)
{
    const entry *e = &pool->entries[id];
    return pool->pages[id].holders > 0 ||
           (e->content.count == FR_PAGE &&
            is_child(pool, rank_of_first_child(pool, e->digest), e->digest));
}

void fr_kv_forget(fr_kv_pool *pool, fr_kv_key key, const fr_token *tokens, size_t count)
{
    uint32_t parent = FR_NO_PAGE;
    for (size_t i = find_whole(pool, key, tokens, count, &parent) + 1; i-- > 0;) {
        const fr_page_content own = content_after(pool, parent, key, tokens, i * FR_PAGE, count);
        for (size_t rank = rank_of_first_child(pool, own.prefix);
             is_child(pool, rank, own.prefix);) {
            const uint32_t id = pool->sorted[rank];
            const fr_page_content *other = &pool->entries[id].content;
            if (fr_content_shared(other, &own) < other->count || is_needed(pool, id)) {
                rank++;
                continue;
            }
            hold(pool, id);
            free_page(pool, id);
        }
        if (i > 0) parent = pool->pages[parent].parent;
    }
}
