#include "engine/prefix/cache.h"

#include <math.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/system.h"
#include "model/identity.h"

enum {
    CHECKPOINT_INTERVAL = 2048, /* or four windows, so that most window pages need no saving */
    QUICKLY_HASHED = 256 << 20, /* bytes of weights, whose name is always worth waiting for */
    NAP_NS = 1000 * 1000,
};

static const double FETCH_SHARE = 0.02; /* of the engine's time */
/* Until a prompt has been timed: the weights that two cores go through in a millisecond. */
static const double PARAMETERS_PER_MS = 4e8;

static bool has_folder(const fr_engine_options *options)
{
    return options->prefix_cache && !options->isolate;
}

static fr_status open_store(fr_kv_store *store, const fr_engine_options *o, fr_error *error)
{
    const fr_status status =
        fr_kv_store_init(store, o->prefix_cache, (uint64_t)o->prefix_cache_mib << 20, error);
    if (status != FR_OK) fr_error_prefix(error, "`prefix_cache`");
    return status;
}

fr_status fr_prefix_cache_check(const fr_engine_options *options, fr_error *error)
{
    if (!has_folder(options)) return FR_OK;
    fr_kv_store store;
    const fr_status status = open_store(&store, options, error);
    fr_free(store.path);
    return status;
}

size_t fr_prefix_cache_interval(const fr_model *model, const fr_engine_options *options)
{
    const bool needs_any = model->kv.window || model->shape.recurrent.layers;
    if (!has_folder(options) || !needs_any) return 0;
    return FR_MAX(CHECKPOINT_INTERVAL, FR_ROUND_UP(4 * model->kv.window, FR_PAGE));
}

/* ---- The identity, on the writer's thread ---- */

static bool holds_digest(const void *user, const fr_kv_header *header)
{
    (void)user;
    return header->size == sizeof(fr_digest);
}

typedef struct kin_search {
    fr_digest outline;
    bool found;
} kin_search;

static bool look_for_kin(void *user, const fr_kv_store_name *name)
{
    kin_search *search = user;
    search->found =
        name->kind == FR_MODEL_RECORD && fr_kv_store_means(name->parent, search->outline);
    return !search->found;
}

/* A note is named by the files' stamp, under their outline. So one for any copy of them shows that
 * the folder may have their pages. `folder` may be negative. */
static fr_status find_digest(fr_prefix_cache *c, size_t set, int folder,
                             const atomic_bool *cancelled, fr_error *error)
{
    const fr_model *model = c->shelves.files[set];
    fr_model_note *note = &c->notes[set];
    fr_kv_header fields = {
        .kind = FR_MODEL_RECORD,
        .size = sizeof note->digest,
        .parent = fr_files_outline(model->checkpoint),
        .own = fr_files_stamp(model->checkpoint),
        .saves_ms = (float)model->info.weight_bytes / 1e6F,
    };
    const fr_kv_store_name name = fr_kv_store_name_of(fields.kind, fields.parent, fields.own);
    if (!fr_kv_store_read(folder, &name, holds_digest, NULL, &note->digest)) {
        kin_search kin = {fields.parent,
                          .found = set > 0 || model->info.weight_bytes <= QUICKLY_HASHED};
        if (!kin.found) fr_kv_store_visit(folder, look_for_kin, &kin);
        if (!kin.found) c->naming = FR_NAME_NEW;
        fr_files_digest files;
        FR_TRY(fr_files_hash(model->checkpoint, cancelled, &files, error));
        note->digest = files.digest;
        if (!files.lasts) fields.own = (fr_digest){0}; /* which is no stamp */
    }
    note->header = fr_kv_header_seal(fields);
    return FR_OK;
}

static fr_status name_shelves(void *user, const atomic_bool *cancelled, fr_error *error)
{
    fr_prefix_cache *c = user;
    int folder = -1;
    if (c->store.path) (void)fr_kv_store_open(&c->store, &folder, NULL);
    fr_digest digests[FR_MOST_FILE_SETS] = {0};
    fr_status status = FR_OK;
    for (size_t i = 0; i < c->shelves.file_sets && status == FR_OK; i++) {
        status = find_digest(c, i, folder, cancelled, error);
        digests[i] = c->notes[i].digest;
    }
    if (folder >= 0) close(folder);
    if (status == FR_OK) fr_shelves_name(&c->shelves, digests);
    c->naming = status == FR_OK ? FR_NAME_KNOWN : FR_NAME_MISSING;
    return status;
}

static void keep_notes(void *user, int folder)
{
    fr_prefix_cache *c = user;
    for (const fr_model_note *note = c->notes; note < c->notes + c->shelves.file_sets; note++) {
        const fr_kv_store_addition entry = {&note->header, .payload = &note->digest};
        if (!fr_kv_store_refresh(folder, &note->header))
            (void)fr_kv_store_write(&c->store, folder, &entry, NULL);
    }
}

fr_status fr_prefix_cache_name(fr_prefix_cache *c, fr_error *error)
{
    while (c->writer && c->naming < FR_NAME_KNOWN)
        nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    return c->naming == FR_NAME_KNOWN ? FR_OK : name_shelves(c, NULL, error);
}

/* ---- Its life ---- */

static void rescue_page(void *writer, bool windowed, uint32_t page)
{
    fr_kv_writer_rescue(writer, windowed ? FR_WINDOW_SHELF : FR_PAGE_SHELF, page);
}

static void rescue_head_page(void *writer, bool windowed, uint32_t page)
{
    (void)windowed;
    fr_kv_writer_rescue(writer, FR_HEAD_SHELF, page);
}

static void rescue_state(void *writer, uint32_t slot)
{
    fr_kv_writer_rescue(writer, FR_STATE_SHELF, slot);
}

static void watch(const fr_shelves *shelves, fr_kv_writer *writer)
{
    fr_kv_watch(shelves->pages, writer ? rescue_page : NULL, writer);
    if (shelves->states) fr_state_watch(shelves->states, writer ? rescue_state : NULL, writer);
    if (shelves->head.pool)
        fr_kv_watch(shelves->head.pool, writer ? rescue_head_page : NULL, writer);
}

fr_status fr_prefix_cache_create(const fr_request_env *env, fr_backend *backend,
                                 const fr_engine_options *o, fr_engine_stats *stats,
                                 fr_prefix_cache **cache, fr_error *error)
{
    fr_prefix_cache *c = *cache = fr_alloc(1, sizeof *c);
    if (!c) return fr_fail_memory(error);
    *c = (fr_prefix_cache){fr_shelves_of(env, backend), .stats = stats,
                           .interval = fr_prefix_cache_interval(env->model, o), .log = o->log,
                           .log_user = o->log_user};
    if (!has_folder(o)) return FR_OK;
    FR_TRY(open_store(&c->store, o, error));
    const fr_kv_writer_options writing = {&c->store,    c->shelves.all, FR_SHELVES,
                                          name_shelves, keep_notes,     c};
    FR_TRY(fr_kv_writer_create(&writing, &c->writer, error));
    watch(&c->shelves, c->writer);
    return FR_OK;
}

static void tell_news(const fr_prefix_cache *c)
{
    fr_error failure;
    if (fr_kv_writer_news(c->writer, &failure) != FR_OK)
        fr_warn(c->log, c->log_user, "the prefix cache is not being saved: %s", failure.message);
}

void fr_prefix_cache_flush(fr_prefix_cache *c)
{
    if (!c->writer) return;
    fr_kv_writer_flush(c->writer);
    tell_news(c);
}

void fr_prefix_cache_free(fr_prefix_cache *c)
{
    if (!c) return;
    fr_prefix_cache_flush(c);
    watch(&c->shelves, NULL);
    fr_kv_writer_free(c->writer);
    fr_free(c->store.path);
    fr_free(c);
}

void fr_prefix_cache_tend(fr_prefix_cache *c, double step_ms)
{
    if (!c->writer) return;
    if (step_ms > 0) {
        c->fetch_ms = FR_MIN(c->fetch_ms, 0) + FETCH_SHARE * step_ms;
        c->fetch_ms -= fr_kv_writer_fetch(c->writer, c->fetch_ms);
    } else {
        fr_kv_writer_fetch(c->writer, INFINITY);
    }
    tell_news(c);
}

void fr_prefix_cache_count(const fr_prefix_cache *c)
{
    if (c->writer) fr_kv_writer_count(c->writer, c->stats);
}

double fr_prefix_cache_cost_ms(const fr_prefix_cache *c, size_t tokens)
{
    const double guess_ms =
        FR_PAGE * (double)c->shelves.files[0]->info.parameters / PARAMETERS_PER_MS;
    return (double)tokens * (c->stats->prompt_ms + guess_ms) /
           (double)(c->stats->prompt_tokens + FR_PAGE);
}
