#include "server/api/openai/response_store.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>
#include <sys/queue.h>

#include "base/alloc.h"
#include "base/hash_table.h"
#include "base/quota.h"

enum { BUCKETS = 1 << 16 };

typedef struct shelf {
    TAILQ_HEAD(, entry) by_use; /* the least recent first */
    size_t count;
    size_t bytes;
} shelf;

typedef struct item {
    fr_text text; /* first, so that it leads back here */
    LIST_ENTRY(item) in_bucket;
    shelf *shelf;
    uint64_t owner;
    size_t holders;
    bool counted; /* on its shelf, which it is once a published response has it */
    char bytes[];
} item;

typedef struct entry {
    stored_response response; /* first, likewise */
    response_store *store;
    shelf *shelf;
    uint64_t owner;
    size_t holders; /* the shelf, later responses, and requests */
    size_t item_capacity;
    size_t history_items; /* both with those that it continues */
    size_t history_bytes;

    /* Only while it can be found */
    fr_text json;
    LIST_ENTRY(entry) in_bucket;
    TAILQ_ENTRY(entry) on_shelf;
} entry;

struct response_store {
    pthread_mutex_t lock;
    size_t room;
    size_t bytes;
    LIST_HEAD(item_list, item) items[BUCKETS];
    LIST_HEAD(entry_list, entry) entries[BUCKETS];
    size_t shelf_count;
    shelf shelves[];
};

static size_t bucket_of(const char *text, size_t size)
{
    return fr_hash_bytes(text, size) / 2 % BUCKETS; /* its lowest bit is always set */
}

/* What is freed under the lock was never the caller's, so its quota gets nothing back. */
static fr_quota *lock_for_freeing(response_store *s)
{
    pthread_mutex_lock(&s->lock);
    return fr_quota_enter(NULL);
}

static void unlock_after_freeing(response_store *s, fr_quota *quota)
{
    fr_quota_enter(quota);
    pthread_mutex_unlock(&s->lock);
}

/* ---- Under the lock ---- */

static size_t size_of_item(const item *it)
{
    return sizeof *it + it->text.size;
}

static size_t size_of_entry(const entry *e)
{
    return sizeof *e + e->item_capacity * sizeof(fr_text *);
}

static void count_in(const entry *e, size_t bytes)
{
    e->shelf->bytes += bytes;
    e->store->bytes += bytes;
}

static void count_out(const entry *e, size_t bytes)
{
    assert(e->shelf->bytes >= bytes);
    e->shelf->bytes -= bytes;
    e->store->bytes -= bytes;
}

static void let_go(entry *e)
{
    while (e && --e->holders == 0) {
        for (size_t i = 0; i < e->response.item_count; i++) {
            item *it = (item *)e->response.items[i];
            if (--it->holders > 0) continue;
            if (it->counted) count_out(e, size_of_item(it));
            LIST_REMOVE(it, in_bucket);
            fr_free(it);
        }
        if (e->response.published) count_out(e, size_of_entry(e));
        entry *previous = (entry *)e->response.previous;
        fr_free((void *)e->response.items);
        fr_free(e);
        e = previous;
    }
}

static void take_off_shelf(entry *e)
{
    LIST_REMOVE(e, in_bucket);
    TAILQ_REMOVE(&e->shelf->by_use, e, on_shelf);
    e->shelf->count--;
    count_out(e, e->json.size);
    fr_free(e->json.data);
    e->json = (fr_text){0};
    let_go(e);
}

/* Other tenants give way only for as long as they have more than it needs. */
static bool could_fit(const entry *e, size_t needed)
{
    const response_store *s = e->store;
    size_t kept = needed;
    for (const shelf *other = s->shelves; other < s->shelves + s->shelf_count; other++)
        kept += other == e->shelf ? 0 : FR_MIN(other->bytes, needed);
    return kept <= s->room && e->history_items <= MAX_STORED_ITEMS;
}

static entry *choose_to_drop(const entry *newest)
{
    const response_store *s = newest->store;
    if (newest->shelf->count > MAX_STORED_RESPONSES) return TAILQ_FIRST(&newest->shelf->by_use);
    entry *chosen = NULL;
    for (size_t i = 0; s->bytes > s->room && i < s->shelf_count; i++) {
        entry *oldest = TAILQ_FIRST(&s->shelves[i].by_use);
        if (oldest && oldest != newest && (!chosen || oldest->shelf->bytes > chosen->shelf->bytes))
            chosen = oldest;
    }
    return chosen;
}

static void put_on_shelf(entry *e, fr_text json)
{
    e->response.published = true;
    e->json = json;
    e->holders++;
    e->shelf->count++;
    count_in(e, size_of_entry(e) + json.size);
    for (size_t i = 0; i < e->response.item_count; i++) {
        item *it = (item *)e->response.items[i];
        if (!it->counted) count_in(e, size_of_item(it));
        it->counted = true;
    }
    LIST_INSERT_HEAD(&e->store->entries[bucket_of(e->response.id, RESPONSE_ID_SIZE)], e, in_bucket);
    TAILQ_INSERT_TAIL(&e->shelf->by_use, e, on_shelf);
}

static item *find_item(const struct item_list *bucket, const entry *e, const fr_buffer *json)
{
    item *it;
    LIST_FOREACH (it, bucket, in_bucket) {
        if (it->shelf == e->shelf && it->owner == e->owner && it->text.size == json->size &&
            memcmp(it->bytes, json->data, json->size) == 0)
            break;
    }
    return it;
}

/* ---- The interface ---- */

response_store *open_response_store(size_t room, size_t tenant_count)
{
    response_store *s = fr_alloc_zeroed(1, sizeof *s + tenant_count * sizeof *s->shelves);
    if (!s) return NULL;
    s->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    s->room = room;
    s->shelf_count = tenant_count;
    for (size_t i = 0; i < tenant_count; i++) TAILQ_INIT(&s->shelves[i].by_use);
    return s;
}

void close_response_store(response_store *s)
{
    if (!s) return;
    for (size_t i = 0; i < s->shelf_count; i++) {
        for (entry *e; (e = TAILQ_FIRST(&s->shelves[i].by_use));) take_off_shelf(e);
    }
    assert(s->bytes == 0);
    fr_free(s);
}

stored_response *begin_response(response_store *s, size_t tenant, uint64_t owner, const char *id,
                                stored_response *previous)
{
    assert(tenant < s->shelf_count && strlen(id) == RESPONSE_ID_SIZE);
    entry *e = fr_alloc(1, sizeof *e), *before = (entry *)previous;
    if (!e) return NULL;
    *e = (entry){{.previous = previous}, s, &s->shelves[tenant], owner, .holders = 1};
    memcpy(e->response.id, id, RESPONSE_ID_SIZE);
    if (before) {
        assert(before->shelf == e->shelf);
        e->history_items = before->history_items;
        e->history_bytes = before->history_bytes;
        pthread_mutex_lock(&s->lock);
        before->holders++;
        pthread_mutex_unlock(&s->lock);
    }
    return &e->response;
}

bool add_stored_item(stored_response *r, const fr_buffer *json, bool is_input)
{
    entry *e = (entry *)r;
    assert(!r->published && (!is_input || r->input_count == r->item_count));
    if (json->failed || !FR_RESERVE(r->items, e->item_capacity, r->item_count + 1)) return false;
    struct item_list *bucket = &e->store->items[bucket_of(json->data, json->size)];
    pthread_mutex_lock(&e->store->lock);
    item *it = find_item(bucket, e, json);
    if (!it && (it = fr_alloc(1, sizeof *it + json->size))) {
        *it = (item){{it->bytes, json->size}, .shelf = e->shelf, .owner = e->owner};
        memcpy(it->bytes, json->data, json->size);
        LIST_INSERT_HEAD(bucket, it, in_bucket);
    }
    if (it) it->holders++;
    pthread_mutex_unlock(&e->store->lock);
    if (!it) return false;
    r->items[r->item_count++] = &it->text;
    r->input_count += is_input;
    e->history_items++;
    e->history_bytes += size_of_item(it);
    return true;
}

bool publish_response(stored_response *r, const fr_buffer *json)
{
    entry *e = (entry *)r;
    assert(!r->published);
    const fr_text copy = {json->failed ? NULL : fr_alloc(json->size, 1), json->size};
    if (!copy.data) return false;
    memcpy(copy.data, json->data, json->size);
    e->history_bytes += size_of_entry(e);

    fr_quota *quota = lock_for_freeing(e->store);
    const bool fits = could_fit(e, e->history_bytes + copy.size);
    if (fits) put_on_shelf(e, copy);
    for (entry *old; fits && (old = choose_to_drop(e));) take_off_shelf(old);
    unlock_after_freeing(e->store, quota);
    if (!fits) fr_free(copy.data);
    return fits;
}

stored_response *find_response(response_store *s, size_t tenant, const char *id)
{
    if (!s) return NULL;
    entry *e;
    pthread_mutex_lock(&s->lock);
    LIST_FOREACH (e, &s->entries[bucket_of(id, strlen(id))], in_bucket) {
        if (e->shelf != &s->shelves[tenant] || strcmp(e->response.id, id) != 0) continue;
        e->holders++;
        TAILQ_REMOVE(&e->shelf->by_use, e, on_shelf);
        TAILQ_INSERT_TAIL(&e->shelf->by_use, e, on_shelf);
        break;
    }
    pthread_mutex_unlock(&s->lock);
    return e ? &e->response : NULL;
}

void release_response(stored_response *r)
{
    if (!r) return;
    response_store *s = ((entry *)r)->store;
    fr_quota *quota = lock_for_freeing(s);
    let_go((entry *)r);
    unlock_after_freeing(s, quota);
}

bool copy_response(stored_response *r, fr_buffer *out)
{
    const entry *e = (const entry *)r;
    pthread_mutex_lock(&e->store->lock);
    const bool there = e->json.data != NULL;
    if (there) fr_buffer_append(out, e->json.data, e->json.size);
    pthread_mutex_unlock(&e->store->lock);
    return there;
}

void drop_response(stored_response *r)
{
    entry *e = (entry *)r;
    response_store *s = e->store;
    fr_quota *quota = lock_for_freeing(s);
    if (e->json.data) take_off_shelf(e);
    unlock_after_freeing(s, quota);
}
