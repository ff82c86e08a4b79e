/* Every change is made under one lock, and ends in `arrange`, which decides what follows from it.
 * Whatever is slow happens on a thread of the model's own. */
#include "server/registry.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/alloc.h"
#include "base/system.h"
#include "server/api/failure.h"
#include "server/on_disk.h"
#include "server/residents.h"
#include "server/watchers.h"

enum {
    FRESH_MS = 1000, /* for which a name goes on meaning what the disk last said */
    TICK_MS = 50,    /* nothing announces that a waiting client has left */
    PRESSURE_EVERY_MS = 2000,
    PRESSURE_SHARE = 32, /* the machine is short of memory below this part of the budget, */
    MOST_PRESSURE_BYTES = 256 << 20, /* or this if it is less */
};

typedef enum phase { ON_DISK, MEASURING, OPENING, SERVING, CLOSING } phase;

/* One version of a model that has been asked for. It lasts as long as the registry. */
struct offer {
    served_model served; /* first, so that it leads back here */
    offer *next;
    struct registry *registry;
    fr_store_listing *listing;
    const fr_stored_model *stored;
    char asked_as[LONGEST_MODEL_NAME + 1];
    double found_ms;
    bool retired; /* it is gone from the disk, or its name means another */

    phase phase;
    fr_runtime_share share; /* `least_bytes` is 0 until it is measured */
    resident resident;      /* from OPENING to CLOSING */
    size_t readers;
    double keep_alive_s;
    fr_error failure;

    uint64_t ticket; /* its place in the line, or 0 */
    claim *waiting;  /* oldest first */
    bool ordered;    /* it stays in line even if nobody waits */
};

typedef struct registry {
    server *server;
    model_source source;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    fr_quota *holders_quota;
    offer *offers;
    uint64_t tickets;
    size_t threads;
    atomic_bool closing;
} registry;

/* What is allocated under the lock is no request's, and must not fail because one has left. */
static void lock(registry *r)
{
    pthread_mutex_lock(&r->lock);
    r->holders_quota = fr_quota_enter(NULL);
}

static void unlock(registry *r)
{
    fr_quota_enter(r->holders_quota);
    pthread_mutex_unlock(&r->lock);
}

static void arrange(registry *r);

/* ---- The line ---- */

static bool is_stopping(const registry *r)
{
    return r->closing || r->server->http->stopping;
}

static void join_line(registry *r, offer *o)
{
    if (o->ticket) return;
    o->ticket = ++r->tickets;
    o->failure.status = FR_OK;
    if (o->phase != SERVING) announce_status(r->server, o->stored->name, "loading", NULL);
    pthread_cond_signal(&r->changed);
}

static void grant(claim *c)
{
    offer *o = c->offer;
    c->served = &o->served;
    o->readers += c->terms.only_reads;
    o->resident.users += !c->terms.only_reads;
    o->registry->server->model_users += !c->terms.only_reads;
    if (c->terms.sets_keep_alive) o->keep_alive_s = c->terms.keep_alive_s;
}

static void resume(claim *c)
{
    c->waited_ms = fr_now_ms() - c->since_ms;
    queue_exchange(c->exchange);
}

/* All that wait get the model at once, so each load serves them however soon it must go again. */
static void leave_line(offer *o)
{
    for (claim *c; (c = o->waiting);) {
        o->waiting = c->next;
        if (o->phase == SERVING) {
            grant(c);
        } else {
            c->status = REFUSE(&c->why, STATUS_FAILED, "the model '%.200s' failed to load: %s",
                               o->stored->name, o->failure.message);
        }
        resume(c);
    }
    o->ticket = 0;
    o->ordered = false;
}

static void drop_unwanted(registry *r, offer *o)
{
    for (claim **link = &o->waiting, *c; (c = *link);) {
        if (!is_stopping(r) && !c->exchange->quota.cancelled) {
            link = &c->next;
            continue;
        }
        *link = c->next;
        c->status = REFUSE(&c->why, STATUS_UNAVAILABLE, "%s",
                           is_stopping(r) ? "the server is shutting down" : "the client has left");
        resume(c);
    }
    /* A load that has begun goes on, since a client that timed out will try again. */
    if (!o->ticket || o->waiting || (o->ordered && !is_stopping(r)) || o->phase == OPENING) return;
    leave_line(o);
    if (o->phase == SERVING) return;
    o->keep_alive_s = r->source.keep_alive_s; /* an order to unload it ends here too */
    announce_status(r->server, o->stored->name, "unloaded", NULL);
}

/* ---- A model's own thread ---- */

static bool is_alone(const registry *r, const offer *o)
{
    for (const offer *other = r->offers; other; other = other->next) {
        if (other != o && other->phase != ON_DISK) return false;
    }
    return true;
}

/* A share is only an estimate, and other programs take of a GPU too. So a model that ran out of
 * memory is tried once more, with the whole of both budgets. */
static void fail_load(registry *r, offer *o, const fr_error *why)
{
    const uint64_t budget = r->source.budget, on_device = r->source.device_budget;
    const bool lacked_room =
        why->status == FR_ERR_MEMORY || (why->status == FR_ERR_LIMIT && o->phase == OPENING);
    const bool had_all = o->resident.bytes == budget && o->resident.device_bytes == on_device;
    const bool had_less = o->phase == OPENING ? !had_all : !is_alone(r, o);
    o->phase = ON_DISK;
    if (lacked_room && had_less) {
        o->share.least_bytes = o->share.wanted_bytes = budget;
        o->share.least_device_bytes = o->share.wanted_device_bytes = on_device;
        o->share.gpu_layers = -1;
        return;
    }
    o->share = (fr_runtime_share){0};
    o->failure = *why;
    o->keep_alive_s = r->source.keep_alive_s;
    if (!is_stopping(r)) r->source.report(r->source.user, o->stored, why);
    announce_status(r->server, o->stored->name, "unloaded", why->message);
    leave_line(o);
}

/* Under the lock, which it releases. */
static void *end_thread(registry *r)
{
    r->threads--;
    arrange(r);
    pthread_cond_signal(&r->changed);
    unlock(r);
    return NULL;
}

static void *measure(void *user)
{
    offer *o = user;
    registry *r = o->registry;
    fr_runtime_share share;
    fr_error why;
    const fr_status status = r->source.measure(r->source.user, o->stored, &share, &why);
    lock(r);
    if (status == FR_OK) {
        o->share = share;
        o->phase = ON_DISK;
    } else {
        fail_load(r, o, &why);
    }
    return end_thread(r);
}

static bool goes_on_loading(void *user, const char *what, uint64_t done, uint64_t total)
{
    (void)what, (void)done, (void)total;
    return !is_stopping(user);
}

static void begin_serving(registry *r, offer *o, double began_ms)
{
    const uint64_t bytes = fr_runtime_bytes(o->served.runtime);
    const uint64_t on_device = fr_runtime_device_bytes(o->served.runtime);
    lock(r);
    const double now_ms = fr_now_ms();
    o->phase = SERVING;
    o->resident = (resident){.bytes = FR_MIN(o->resident.bytes, bytes),
                             .device_bytes = FR_MIN(o->resident.device_bytes, on_device),
                             .loaded_ms = now_ms,
                             .load_ms = now_ms - began_ms,
                             .used_ms = now_ms};
    announce_status(r->server, o->stored->name, "loaded", NULL);
    leave_line(o);
    arrange(r);
    unlock(r);
}

static void *load_and_serve(void *user)
{
    offer *o = user;
    registry *r = o->registry;
    const model_source *source = &r->source;
    const double began_ms = fr_now_ms();
    const model_grant given = {o->share, o->resident.bytes, o->resident.device_bytes,
                               goes_on_loading, r};
    fr_runtime *runtime = NULL;
    fr_error why;
    queue_reopen(&o->served.arrivals);
    fr_status status = source->open(source->user, o->stored, &given, &runtime, &why);
    if (status == FR_OK) status = open_served_model(&o->served, r->server, runtime, &why);
    if (status == FR_OK) {
        begin_serving(r, o, began_ms);
        while (step_served_model(&o->served)) continue;
    }
    vacate_served_model(&o->served);
    if (runtime) source->close(source->user, o->stored, runtime);
    lock(r);
    if (status != FR_OK) fail_load(r, o, &why);
    o->phase = ON_DISK;
    return end_thread(r);
}

/* False if the load has failed instead. */
static bool start_thread(registry *r, offer *o, phase next)
{
    pthread_t thread;
    fr_error why;
    o->phase = next;
    if (fr_thread_start(&thread, next == MEASURING ? measure : load_and_serve, o, &why) != FR_OK) {
        fail_load(r, o, &why);
        return false;
    }
    pthread_detach(thread);
    r->threads++;
    return true;
}

/* ---- Deciding ---- */

static void unload(registry *r, offer *o)
{
    assert(o->phase == SERVING && o->resident.users == 0 && o->readers == 0);
    o->phase = CLOSING;
    o->resident.is_closing = true;
    /* Those who wait for it to come back have yet to say how long it shall stay. */
    if (!o->ordered) o->keep_alive_s = r->source.keep_alive_s;
    queue_close(&o->served.arrivals);
    announce_status(r->server, o->stored->name, "unloaded", NULL);
    if (o->ticket) announce_status(r->server, o->stored->name, "loading", NULL);
}

static bool is_idle(const offer *o)
{
    return o->phase == SERVING && o->resident.users == 0 && o->readers == 0;
}

static bool has_expired(const offer *o, double now_ms)
{
    return o->retired ||
           (o->keep_alive_s >= 0 && now_ms >= o->resident.used_ms + o->keep_alive_s * 1e3);
}

/* NULL if there is none, or if another is being loaded. */
static offer *first_in_line(const registry *r)
{
    offer *first = NULL;
    for (offer *o = r->offers; o; o = o->next) {
        if (o->phase == MEASURING || o->phase == OPENING) return NULL;
        if (o->ticket && o->phase != SERVING && (!first || o->ticket < first->ticket)) first = o;
    }
    return first;
}

static resident *link_residents(const registry *r)
{
    resident *first = NULL;
    for (offer *o = r->offers; o; o = o->next) {
        if (o->phase != SERVING && o->phase != CLOSING) continue;
        o->resident.next = first;
        first = &o->resident;
    }
    return first;
}

/* Starts its load, or marks those that must leave first. False if it has failed instead. */
static bool advance(registry *r, offer *o, double now_ms)
{
    if (o->phase == CLOSING) return true;
    if (!o->share.least_bytes) return start_thread(r, o, MEASURING);
    const capacity all = {r->source.budget, r->source.device_budget, r->source.most_models};
    const capacity least = {o->share.least_bytes, o->share.least_device_bytes, 1};
    const capacity room = make_room(link_residents(r), all, least, now_ms);
    if (!room.models) return true;
    o->resident =
        (resident){.bytes = FR_MIN(room.bytes, o->share.wanted_bytes),
                   .device_bytes = FR_MIN(room.device_bytes, o->share.wanted_device_bytes)};
    return start_thread(r, o, OPENING);
}

static void arrange(registry *r)
{
    const double now_ms = fr_now_ms();
    for (offer *o = r->offers; o; o = o->next) {
        drop_unwanted(r, o);
        o->resident.must_leave = false;
        if (is_idle(o) && !o->ticket && (r->closing || has_expired(o, now_ms))) unload(r, o);
    }
    for (offer *first; (first = first_in_line(r)) && !advance(r, first, now_ms);) continue;
    for (offer *o = r->offers; o; o = o->next) {
        if (o->resident.must_leave && is_idle(o)) unload(r, o);
        if (!o->resident.must_leave && o->phase == SERVING) leave_line(o);
    }
}

/* ---- Names ---- */

static bool is_version(const offer *o, const fr_stored_model *stored)
{
    return strcmp(o->stored->name, stored->name) == 0 &&
           strcmp(o->stored->path, stored->path) == 0 &&
           strcmp(o->stored->digest, stored->digest) == 0;
}

/* Takes the listing if the model is new. NULL when out of memory. */
static offer *offer_for(registry *r, fr_store_listing **listing)
{
    const fr_stored_model *stored = (*listing)->models;
    offer *found = NULL, **last = &r->offers;
    for (offer *o; (o = *last); last = &o->next) {
        if (strcmp(o->stored->name, stored->name) != 0) continue;
        o->retired = !is_version(o, stored);
        if (!o->retired) found = o;
    }
    if (found || !(found = *last = fr_alloc(1, sizeof *found))) return found;
    *found = (offer){.served = {.name = stored->name,
                                .path = stored->path,
                                .arrivals = EMPTY_QUEUE,
                                .snapshot.lock = PTHREAD_MUTEX_INITIALIZER},
                     .registry = r,
                     .listing = *listing,
                     .stored = stored,
                     .keep_alive_s = r->source.keep_alive_s};
    *listing = NULL;
    return found;
}

static offer *recall(registry *r, const char *name)
{
    lock(r);
    offer *o = r->offers;
    while (o && (o->phase != SERVING || o->retired || fr_now_ms() > o->found_ms + FRESH_MS ||
                 strcmp(o->asked_as, name) != 0))
        o = o->next;
    unlock(r);
    return o;
}

static int find_offer(registry *r, const char *name, offer **found, fr_error *why)
{
    int status = check_model_name(name, why);
    if (status != STATUS_OK || (*found = recall(r, name))) return status;
    fr_store_listing *listing = NULL;
    status = find_on_disk(&r->source, name, &listing, why);
    if (status != STATUS_OK) return status;
    lock(r);
    offer *o = *found = offer_for(r, &listing);
    if (o) {
        snprintf(o->asked_as, sizeof o->asked_as, "%s", name);
        o->found_ms = fr_now_ms();
    }
    unlock(r);
    free_listing(listing);
    return o ? STATUS_OK : REFUSE(why, STATUS_FAILED, "out of memory");
}

void models_changed(server *s)
{
    registry *r = s->registry;
    fr_store_listing *all = NULL;
    if (!r || scan_disk(&r->source, NULL, &all, NULL) != FR_OK) return;
    lock(r);
    for (offer *o = r->offers; o; o = o->next) {
        o->retired = true;
        for (size_t i = 0; i < all->count; i++) o->retired &= !is_version(o, &all->models[i]);
    }
    arrange(r);
    unlock(r);
    free_listing(all);
    announce(s, "*", "models_reload", FR_NULL);
}

/* ---- Claims and orders ---- */

static bool can_grant(const claim *c)
{
    return c->offer->phase == SERVING && (c->terms.only_reads || !c->offer->resident.must_leave);
}

int claim_model(exchange *e, const char *name, claim_terms terms, fr_error *why)
{
    if (e->claim && e->claim->status) *why = e->claim->why;
    if (e->claim) return e->claim->status ? e->claim->status : STATUS_OK;
    registry *r = e->server->registry;
    offer *o = NULL;
    int status = find_offer(r, name, &o, why);
    if (status != STATUS_OK) return status;
    lock(r);
    if (!terms.may_load && o->phase != SERVING && !o->ticket) {
        status = REFUSE(why, STATUS_BAD_REQUEST,
                        "model is not loaded: POST /models/load loads '%.200s'", o->stored->name);
    } else if ((e->claim = fr_alloc(1, sizeof *e->claim))) {
        *e->claim = (claim){terms, .exchange = e, .offer = o, .since_ms = fr_now_ms()};
        if (can_grant(e->claim)) grant(e->claim);
    } else {
        status = REFUSE(why, STATUS_FAILED, "out of memory");
    }
    unlock(r);
    return status;
}

void wait_for_model(exchange *e)
{
    claim *c = e->claim;
    registry *r = c->offer->registry;
    assert(!c->served && !c->status);
    lock(r);
    claim **last = &c->offer->waiting;
    while (*last) last = &(*last)->next;
    *last = c;
    join_line(r, c->offer);
    arrange(r);
    unlock(r);
}

void release_model(exchange *e)
{
    claim *c = e->claim;
    if (!c) return;
    offer *o = c->offer;
    registry *r = o->registry;
    e->claim = NULL;
    lock(r);
    if (c->served && c->terms.only_reads) {
        o->readers--;
    } else if (c->served) {
        o->resident.users--;
        o->resident.used_ms = fr_now_ms();
        r->server->model_users--;
    }
    fr_free(c);
    arrange(r);
    unlock(r);
}

int order_load(server *s, const char *name, double keep_alive_s, fr_error *why)
{
    registry *r = s->registry;
    offer *o = NULL;
    const int status = find_offer(r, name, &o, why);
    if (status != STATUS_OK) return status;
    lock(r);
    o->keep_alive_s = keep_alive_s;
    o->resident.used_ms = fr_now_ms();
    o->ordered = true;
    join_line(r, o);
    arrange(r);
    unlock(r);
    return STATUS_OK;
}

/* One that another program has deleted still holds its memory, and its room on the disk. */
static offer *find_loaded(registry *r, const char *name)
{
    const fr_stored_model *match;
    lock(r);
    offer *o = r->offers;
    while (o && (o->phase != SERVING || fr_store_match(o->listing, name, &match, NULL) != FR_OK))
        o = o->next;
    unlock(r);
    return o;
}

int order_unload(server *s, const char *name, fr_error *why)
{
    registry *r = s->registry;
    offer *o = NULL;
    const int status = find_offer(r, name, &o, why);
    if (status == STATUS_NOT_FOUND) o = find_loaded(r, name);
    if (!o) return status;
    lock(r);
    o->ordered = false;
    const bool comes = o->waiting || o->phase == OPENING || o->phase == SERVING;
    o->keep_alive_s = comes ? 0 : r->source.keep_alive_s;
    arrange(r);
    unlock(r);
    return STATUS_OK;
}

/* ---- The list ---- */

static model_status status_on_disk(const fr_stored_model *stored)
{
    return (model_status){stored->name, stored->path, stored,
                          .embeds = stored->abilities & (FR_CAN_EMBED | FR_CAN_RERANK),
                          .sees = stored->abilities & FR_CAN_SEE};
}

static void describe(offer *o, model_list *list, model_status *status)
{
    const char *why = o->failure.message;
    if (o->failure.status != FR_OK) {
        status->failure = fr_arena_text(&list->arena, why, strlen(why));
        if (!status->failure) status->failure = "out of memory";
    }
    if (o->ticket) status->state = MODEL_LOADING;
    if (o->phase != SERVING) return;
    o->readers++;
    const double idle_s = o->resident.users ? 0 : (fr_now_ms() - o->resident.used_ms) / 1e3;
    status->state = MODEL_LOADED;
    status->served = &o->served;
    status->embeds = o->served.info->embedder != NULL;
    status->sees = o->served.sees;
    status->bytes = o->resident.bytes;
    status->expires = o->keep_alive_s < 0 ? 0 : time(NULL) + (int64_t)(o->keep_alive_s - idle_s);
}

fr_status fill_list(registry *r, model_list *list, fr_error *error)
{
    const fr_store_listing *listing = list->listing;
    lock(r);
    list->registry = r;
    size_t most = listing ? listing->count : 0;
    for (const offer *o = r->offers; o && !listing; o = o->next) most++;
    list->items = fr_arena_alloc(&list->arena, most + 1, sizeof *list->items);
    for (size_t i = 0; list->items && listing && i < most; i++)
        list->items[list->count++] = status_on_disk(&listing->models[i]);
    for (offer *o = r->offers; list->items && o; o = o->next) {
        size_t i = 0;
        while (i < list->count && !is_version(o, list->items[i].local)) i++;
        if (!listing && !o->retired && (o->ticket || o->phase == SERVING))
            list->items[list->count++] = status_on_disk(o->stored);
        if (i < list->count) describe(o, list, &list->items[i]);
    }
    unlock(r);
    return list->items ? FR_OK : fr_fail_memory(error);
}

void let_go_of_list(registry *r, model_list *list)
{
    lock(r);
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].served) ((offer *)list->items[i].served)->readers--;
    }
    fr_arena_free(&list->arena);
    arrange(r);
    unlock(r);
}

/* ---- Its life ---- */

fr_status open_registry(server *s, const model_source *source, registry **r, fr_error *error)
{
    *r = fr_alloc(1, sizeof **r);
    if (!*r) return fr_fail_memory(error);
    **r = (registry){s, *source, .lock = PTHREAD_MUTEX_INITIALIZER,
                     .changed = PTHREAD_COND_INITIALIZER};
    return FR_OK;
}

const model_source *source_of(const registry *r)
{
    return &r->source;
}

void interrupt_models(registry *r)
{
    lock(r);
    for (offer *o = r->offers; o; o = o->next) interrupt_reading_ahead(&o->served.ahead);
    unlock(r);
}

static offer *longest_idle(const registry *r)
{
    offer *found = NULL;
    for (offer *o = r->offers; o; o = o->next) {
        if (is_idle(o) && (!found || o->resident.used_ms < found->resident.used_ms)) found = o;
    }
    return found;
}

/* Other programs may take what was free when the budget was set. */
static void relieve_pressure(registry *r)
{
    if (!longest_idle(r)) return;
    unlock(r);
    const uint64_t free_bytes = fr_machine_read("").memory;
    lock(r);
    offer *o = longest_idle(r);
    if (o && fr_now_ms() - o->resident.used_ms > PRESSURE_EVERY_MS &&
        free_bytes < FR_MIN(r->source.budget / PRESSURE_SHARE, MOST_PRESSURE_BYTES))
        unload(r, o);
}

static void wait_a_while(registry *r)
{
    enum { IDLE_TICKS = 5 };
    bool in_line = false;
    for (const offer *o = r->offers; o; o = o->next) in_line |= o->ticket != 0;
    const struct timespec end = time_after(TICK_MS * (in_line ? 1 : IDLE_TICKS));
    pthread_cond_timedwait(&r->changed, &r->lock, &end);
    r->holders_quota = NULL; /* others have held the lock meanwhile */
}

void run_registry(registry *r)
{
    lock(r);
    for (double checked_ms = 0; !r->closing || r->threads > 0; wait_a_while(r)) {
        if (fr_now_ms() - checked_ms > PRESSURE_EVERY_MS) {
            checked_ms = fr_now_ms();
            relieve_pressure(r);
        }
        arrange(r);
        tend_watchers(r->server);
    }
    unlock(r);
}

void close_registry(registry *r)
{
    lock(r);
    r->closing = true;
    pthread_cond_signal(&r->changed);
    unlock(r);
}

void free_registry(registry *r)
{
    if (!r) return;
    assert(r->threads == 0);
    for (offer *o; (o = r->offers);) {
        r->offers = o->next;
        close_served_model(&o->served);
        fr_store_listing_free(o->listing);
        fr_free(o);
    }
    fr_free(r);
}
