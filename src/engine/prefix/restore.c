#include "engine/prefix/restore.h"

#include <unistd.h>

#include "base/alloc.h"
#include "base/system.h"
#include "engine/prefix/load.h"

enum {
    GRACE_MS = 2000,  /* that a sequence waits beyond what computing its tokens would take */
    TRUSTED_MS = 500, /* of reading, after which its rate counts */
    MOST_ATTEMPTS = 8,
};

typedef enum stage { NAMING, SEARCHING, READING } stage;

struct fr_restore {
    fr_prefix_cache *cache;
    fr_sequence *sequence;
    fr_kv_text text;
    size_t position; /* that memory had */
    size_t most;
    double began_ms;
    double deadline_ms;

    stage stage;
    bool searched;
    fr_inventory inventory;
    fr_load load;
    size_t attempts;
    double reading_since_ms;
    size_t restored;

    pthread_t thread; /* which has the inventory and the load */
    bool has_thread;
    atomic_bool done;
    double done_ms;
};

/* ---- Its thread ---- */

static void search(fr_restore *r)
{
    r->searched = fr_inventory_init(&r->inventory, &r->cache->shelves, r->text, r->most) &&
                  fr_kv_store_open(&r->cache->store, &r->load.folder, NULL) == FR_OK;
    if (r->searched) fr_inventory_search(&r->inventory, r->load.folder, &r->load.cancelled);
}

static void *run(void *user)
{
    fr_restore *r = user;
    if (r->stage == SEARCHING) search(r);
    if (r->stage == READING) fr_load_read(&r->load);
    r->done_ms = fr_now_ms();
    r->done = true;
    return NULL;
}

static bool start_stage(fr_restore *r, stage next)
{
    r->stage = next;
    r->done = false;
    r->reading_since_ms = fr_now_ms();
    return r->has_thread = fr_thread_start(&r->thread, run, r, NULL) == FR_OK;
}

static void join(fr_restore *r)
{
    if (!r->has_thread) return;
    pthread_join(r->thread, NULL);
    r->has_thread = false;
    if (r->stage == READING) r->cache->read_ms += r->done_ms - r->reading_since_ms;
}

/* ---- The engine's share. Each of these tells whether there is more to wait for. ---- */

static bool begin_search(fr_restore *r)
{
    const fr_naming naming = r->cache->naming;
    return naming == FR_NAME_AWAITED || (naming == FR_NAME_KNOWN && start_stage(r, SEARCHING));
}

/* Each verdict halves the evidence, so a disk that was slow is soon tried again. */
static bool beats_computing(const fr_restore *r, fr_restore_plan plan)
{
    fr_prefix_cache *c = r->cache;
    if (c->read_ms < TRUSTED_MS) return true;
    const uint64_t held = r->position / FR_PAGE * c->shelves.all[FR_PAGE_SHELF].bytes;
    const double reading_ms = (double)(plan.bytes - held) * c->read_ms / (c->read_bytes + 1);
    c->read_ms /= 2;
    c->read_bytes /= 2;
    return reading_ms < fr_prefix_cache_cost_ms(c, plan.end - r->position);
}

static bool begin_reading(fr_restore *r)
{
    fr_sequence *s = r->sequence;
    const fr_restore_plan plan = fr_inventory_plan(&r->inventory);
    s->parts_at = fr_inventory_known(&r->inventory);
    if (plan.end < r->position + FR_WORTH_STORING || r->attempts++ == MOST_ATTEMPTS ||
        !beats_computing(r, plan))
        return false;
    fr_kv_release(r->cache->shelves.pages, &s->kv);
    return fr_load_begin(&r->load, plan, &s->kv, s->count) == FR_OK && start_stage(r, READING);
}

static bool end_round(fr_restore *r)
{
    fr_prefix_cache *c = r->cache;
    if (fr_load_go_on(&r->load)) return start_stage(r, READING);
    c->read_bytes += (double)r->load.bytes;
    if (!fr_load_end(&r->load)) return begin_reading(r);
    r->restored = r->load.plan.end - r->position;
    c->stats->restored_tokens += r->restored;
    c->stats->restored_bytes += r->load.bytes;
    return false;
}

fr_restore *fr_restore_start(fr_prefix_cache *cache, fr_sequence *s, size_t most)
{
    if (!cache->writer || most < s->kv.length + FR_WORTH_STORING) return NULL;
    fr_restore *r = fr_alloc(1, sizeof *r);
    if (!r) return NULL;
    *r = (fr_restore){cache,
                      s,
                      fr_text_of(s),
                      s->kv.length,
                      most,
                      .began_ms = fr_now_ms(),
                      .load = {&r->inventory, .folder = -1}};
    r->deadline_ms = r->began_ms + GRACE_MS + fr_prefix_cache_cost_ms(cache, most - r->position);
    if (begin_search(r)) return r;
    fr_free(r);
    return NULL;
}

bool fr_restore_poll(fr_restore *r)
{
    const bool waits = r->stage == NAMING ? r->cache->naming == FR_NAME_AWAITED : !r->done;
    if (waits) return fr_now_ms() > r->deadline_ms;
    join(r);
    if (r->stage == NAMING) return !begin_search(r);
    return !(r->stage == SEARCHING ? r->searched && begin_reading(r) : end_round(r));
}

fr_restored fr_restore_end(fr_restore *r)
{
    r->load.cancelled = true;
    join(r);
    if (r->load.kv) { /* what it did read tells the rate too */
        const size_t pieces = FR_MIN(r->load.next, r->load.count);
        r->cache->read_bytes +=
            (double)r->load.bytes * (double)pieces / (double)(r->load.count + 1);
    }
    fr_load_end(&r->load);
    if (r->load.folder >= 0) close(r->load.folder);
    fr_inventory_free(&r->inventory);
    const fr_restored restored = {r->restored, fr_now_ms() - r->began_ms};
    fr_free(r);
    return restored;
}
