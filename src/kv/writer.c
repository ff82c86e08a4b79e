#include "kv/writer.h"

#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/system.h"

enum {
    MOST_JOBS = 1 << 14,
    MOST_COPIED = 128 << 20, /* bytes, beside those of the first job */
    /* Bytes that it writes before it lowers its priority. That cannot be raised again, and on a
     * busy machine even the end of such a thread takes long. */
    UNNOTICED = 16 << 20,
};

typedef struct job {
    struct job *next;
    fr_kv_order order;
    bool checked;  /* the store lacks it */
    bool stored;   /* the store has it */
    bool in_place; /* its shelf still has it */
    uint8_t *copy; /* or else this does, unless it is over */
} job;

struct fr_kv_writer {
    fr_kv_writer_options options;
    pthread_t thread;
    bool has_thread;
    bool needs_fetching; /* some shelf is out of the thread's reach */
    atomic_bool closing;
    atomic_bool has_news;
    _Atomic uint64_t saved_bytes;
    _Atomic uint64_t unsaved_bytes;

    pthread_mutex_t lock; /* for all the rest, and never held across a call to a file */
    pthread_cond_t changed;
    bool working; /* a thread has the store, and the first or the first unchecked job */
    bool flushing;
    bool nameless; /* so it can write nothing */
    fr_error failure;
    job *first;
    job *last;
    job *unchecked; /* and all that follow it */
    size_t count;
    uint64_t copied;
    job **in_place[]; /* by shelf and id */
};

/* ---- Jobs, under the lock ---- */

static const fr_shelf *shelf_of(const fr_kv_writer *w, const job *j)
{
    return &w->options.shelves[j->order.shelf];
}

static const uint8_t *bytes_of(const fr_kv_writer *w, const job *j)
{
    const fr_shelf *shelf = shelf_of(w, j);
    return j->in_place ? fr_kv_part_memory(shelf->backend, shelf->parts, j->order.id) : j->copy;
}

static void leave_place(fr_kv_writer *w, job *j)
{
    if (j->in_place) w->in_place[j->order.shelf][j->order.id] = NULL;
    j->in_place = false;
}

/* It stays in the queue until it is the first. */
static void end_job(fr_kv_writer *w, job *j)
{
    leave_place(w, j);
    if (j->copy) w->copied -= shelf_of(w, j)->bytes;
    fr_free(j->copy);
    j->copy = NULL;
}

static void remove_first(fr_kv_writer *w)
{
    job *j = w->first;
    end_job(w, j);
    w->unsaved_bytes -= fr_kv_record_bytes(shelf_of(w, j)->bytes);
    w->first = j->next;
    w->count--;
    fr_free(j);
}

static bool copy_out(fr_kv_writer *w, job *j)
{
    const fr_shelf *shelf = shelf_of(w, j);
    if (j != w->first && w->copied + shelf->bytes > MOST_COPIED) return false;
    if (!(j->copy = fr_alloc(shelf->bytes, 1))) return false;
    w->copied += shelf->bytes;
    fr_kv_export(shelf->backend, shelf->parts, j->order.id, j->copy);
    leave_place(w, j);
    if (fr_backend_status(shelf->backend, NULL) != FR_OK) end_job(w, j);
    return true;
}

static void report(fr_kv_writer *w, const fr_error *failure)
{
    if (w->failure.status != FR_OK) return;
    w->failure = *failure;
    w->has_news = true;
}

/* ---- Files, without it ---- */

static void remove_shorter(const fr_kv_writer *w, const job *j)
{
    int folder = -1;
    if (fr_kv_store_open(w->options.store, &folder, NULL) != FR_OK) return;
    const fr_shelf *shelf = shelf_of(w, j);
    fr_page_content content = j->order.item.content;
    const fr_digest parent = fr_shelf_name(shelf, content.prefix);
    while (--content.count > 0) {
        const fr_kv_store_name name = fr_kv_store_name_of(
            shelf->kind, parent, fr_shelf_name(shelf, fr_content_digest(&content)));
        fr_kv_store_unlink(folder, &name);
    }
    close(folder);
}

static bool is_stored(const fr_kv_writer *w, const job *j)
{
    int folder = -1;
    if (fr_kv_store_open(w->options.store, &folder, NULL) != FR_OK) return false;
    if (j->order.shelf == 0 && j->order.item.depth == 0)
        w->options.keep_notes(w->options.user, folder);
    const fr_kv_header header = fr_kv_header_for(shelf_of(w, j), &j->order.item);
    const bool stored = fr_kv_store_refresh(folder, &header);
    close(folder);
    return stored;
}

/* The first job's, which was being read in place. */
static bool was_steady(void *user)
{
    fr_kv_writer *w = user;
    pthread_mutex_lock(&w->lock);
    const bool steady = w->first->in_place;
    pthread_mutex_unlock(&w->lock);
    return steady;
}

static fr_status write_record(fr_kv_writer *w, const job *j, const uint8_t *bytes, bool in_place,
                              fr_error *error)
{
    const fr_shelf *shelf = shelf_of(w, j);
    const fr_kv_header header = fr_kv_header_for(shelf, &j->order.item);
    const fr_kv_store_name parent = fr_kv_store_name_of(
        FR_PAGE_RECORD, fr_shelf_name(shelf, j->order.grandparent), header.parent);
    const fr_kv_store_addition entry = {&header, bytes, header.depth ? &parent : NULL,
                                        in_place ? was_steady : NULL, w};
    int folder = -1;
    FR_TRY(fr_kv_store_open(w->options.store, &folder, error));
    const fr_status status = fr_kv_store_write(w->options.store, folder, &entry, error);
    if (status == FR_OK) w->saved_bytes += fr_kv_record_bytes(header.size);
    close(folder);
    return status;
}

/* The rest of a page that is not full may be changing, or hold another text's keys and values. */
static fr_status write_job(fr_kv_writer *w, const job *j, const uint8_t *bytes, bool in_place,
                           fr_error *error)
{
    const fr_shelf *shelf = shelf_of(w, j);
    const size_t count = j->order.item.content.count;
    if (count == FR_PAGE || shelf->kind == FR_STATE_RECORD)
        return write_record(w, j, bytes, in_place, error);
    uint8_t *clean = fr_alloc(shelf->bytes, 1);
    if (!clean) return fr_fail_memory(error);
    fr_kv_scrub(shelf->backend, shelf->parts, count, memcpy(clean, bytes, shelf->bytes));
    const fr_status status = write_record(w, j, clean, in_place, error);
    fr_free(clean);
    return status;
}

static void tidy(const fr_kv_writer *w, bool with_notes)
{
    int folder = -1;
    fr_kv_store *store = w->options.store;
    if (!store->budget || fr_kv_store_open(store, &folder, NULL) != FR_OK) return;
    fr_kv_store_tidy(store, folder);
    if (with_notes) w->options.keep_notes(w->options.user, folder);
    close(folder);
}

/* ---- Working through the queue ---- */

static void begin_work(fr_kv_writer *w)
{
    w->working = true;
    pthread_mutex_unlock(&w->lock);
}

static void end_work(fr_kv_writer *w)
{
    pthread_mutex_lock(&w->lock);
    w->working = false;
    pthread_cond_broadcast(&w->changed);
}

static void check_next(fr_kv_writer *w)
{
    job *j = w->unchecked;
    bool is_over = w->nameless || !(j->in_place || j->copy);
    if (!is_over) {
        begin_work(w);
        is_over = j->stored = is_stored(w, j);
        end_work(w);
    }
    if (is_over) end_job(w, j);
    j->checked = true;
    w->unchecked = j->next;
}

/* False if there is nothing that can be done now. Checking is quick and spares copies, so it goes
 * first. */
static bool work(fr_kv_writer *w)
{
    if (w->unchecked) {
        check_next(w);
        return true;
    }
    job *j = w->first;
    if (!j) return false;
    const bool in_place = j->in_place;
    const uint8_t *bytes = bytes_of(w, j);
    if (!bytes && in_place) return false;
    if (bytes) {
        fr_error failure;
        begin_work(w);
        const fr_status status = write_job(w, j, bytes, in_place, &failure);
        end_work(w);
        if (status == FR_ERR_CANCELLED && in_place && j->copy) return true; /* it was rescued */
        if (status != FR_OK && status != FR_ERR_CANCELLED) report(w, &failure);
        j->stored = status == FR_OK;
    }
    if (j->stored && j->order.lengthens) { /* only now, since an earlier job may have written one */
        begin_work(w);
        remove_shorter(w, j);
        end_work(w);
    }
    remove_first(w);
    return true;
}

static void *run(void *user)
{
    fr_kv_writer *w = user;
    fr_error failure;
    const fr_status status = w->options.prepare(w->options.user, &w->closing, &failure);
    tidy(w, status == FR_OK);
    end_work(w);
    w->nameless = status != FR_OK;
    if (status != FR_OK && status != FR_ERR_CANCELLED) report(w, &failure);
    for (bool is_lowered = false; !w->closing;) {
        if (!is_lowered && w->saved_bytes >= UNNOTICED) {
            begin_work(w);
            fr_thread_lower_priority();
            end_work(w);
            is_lowered = true;
            continue;
        }
        if (w->flushing || !work(w)) pthread_cond_wait(&w->changed, &w->lock);
    }
    pthread_mutex_unlock(&w->lock);
    return NULL;
}

static void wake_and_unlock(fr_kv_writer *w)
{
    pthread_mutex_unlock(&w->lock);
    pthread_cond_broadcast(&w->changed);
}

/* ---- The engine's side ---- */

fr_status fr_kv_writer_create(const fr_kv_writer_options *o, fr_kv_writer **writer, fr_error *error)
{
    *writer = NULL;
    fr_kv_writer *w = fr_alloc_zeroed(1, sizeof *w + o->shelf_count * sizeof *w->in_place);
    if (!w) return fr_fail_memory(error);
    w->options = *o;
    w->working = true;
    pthread_mutex_init(&w->lock, NULL);
    pthread_cond_init(&w->changed, NULL);
    fr_status status = FR_OK;
    for (size_t i = 0; i < o->shelf_count; i++) {
        const fr_shelf *shelf = &o->shelves[i];
        if (!shelf->backend) continue;
        w->needs_fetching |= !fr_kv_part_memory(shelf->backend, shelf->parts, 0);
        w->in_place[i] = fr_alloc_zeroed(shelf->count, sizeof(job *));
        if (!w->in_place[i]) status = fr_fail_memory(error);
    }
    if (status == FR_OK) status = fr_thread_start(&w->thread, run, w, error);
    w->has_thread = status == FR_OK;
    if (status == FR_OK) *writer = w;
    if (status != FR_OK) fr_kv_writer_free(w);
    return status;
}

void fr_kv_writer_free(fr_kv_writer *w)
{
    if (!w) return;
    pthread_mutex_lock(&w->lock);
    w->closing = true;
    wake_and_unlock(w);
    if (w->has_thread) pthread_join(w->thread, NULL);
    while (w->first) remove_first(w);
    for (size_t i = 0; i < w->options.shelf_count; i++) fr_free(w->in_place[i]);
    pthread_cond_destroy(&w->changed);
    pthread_mutex_destroy(&w->lock);
    fr_free(w);
}

void fr_kv_writer_add(fr_kv_writer *w, const fr_kv_order *order)
{
    pthread_mutex_lock(&w->lock);
    job **place = &w->in_place[order->shelf][order->id];
    const bool is_new = !*place || (*place)->order.item.content.count < order->item.content.count;
    job *j = is_new && w->count < MOST_JOBS ? fr_alloc(1, sizeof *j) : NULL;
    if (j) {
        *j = (job){.order = *order, .in_place = true};
        if (*place) end_job(w, *place);
        *place = j;
        *(w->first ? &w->last->next : &w->first) = j;
        w->last = j;
        if (!w->unchecked) w->unchecked = j;
        w->count++;
        w->unsaved_bytes += fr_kv_record_bytes(shelf_of(w, j)->bytes);
    }
    wake_and_unlock(w);
}

void fr_kv_writer_rescue(fr_kv_writer *w, size_t shelf, uint32_t id)
{
    if (w->unsaved_bytes == 0) return;
    pthread_mutex_lock(&w->lock);
    job *j = w->in_place[shelf][id];
    if (j && !copy_out(w, j)) end_job(w, j);
    wake_and_unlock(w);
}

double fr_kv_writer_fetch(fr_kv_writer *w, double most_ms)
{
    if (!w->needs_fetching || w->unsaved_bytes == 0) return 0;
    const double start = fr_now_ms();
    pthread_mutex_lock(&w->lock);
    for (job *j = w->first; j && j->checked && fr_now_ms() - start < most_ms; j = j->next) {
        if (j->in_place && !bytes_of(w, j) && !copy_out(w, j)) break;
    }
    wake_and_unlock(w);
    return fr_now_ms() - start;
}

void fr_kv_writer_flush(fr_kv_writer *w)
{
    pthread_mutex_lock(&w->lock);
    w->flushing = true;
    while (w->first) {
        if (w->working) {
            pthread_cond_wait(&w->changed, &w->lock);
        } else if (!work(w) && !copy_out(w, w->first)) {
            end_job(w, w->first);
        }
    }
    if (!w->working && w->options.store->added) { /* other processes may have written too */
        begin_work(w);
        tidy(w, false);
        end_work(w);
    }
    w->flushing = false;
    wake_and_unlock(w);
}

fr_status fr_kv_writer_news(fr_kv_writer *w, fr_error *error)
{
    if (!atomic_exchange(&w->has_news, false)) return FR_OK;
    *error = w->failure;
    return error->status;
}

void fr_kv_writer_count(const fr_kv_writer *w, fr_engine_stats *stats)
{
    stats->saved_bytes = w->saved_bytes;
    stats->unsaved_bytes = w->unsaved_bytes;
}
