/* One picture at a time is decoded and cut, on a thread of its own, and one view at a time is
 * encoded. Nothing here points into a request between steps, so any may end at any time. */
#include "engine/viewer.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/system.h"
#include "model/budget.h"

enum {
    KEPT_VIEWS = 1024,
    KEPT_BYTES = 64 << 20,   /* of rows that no request is waiting to read */
    PHOTO_BYTES = 224 << 20, /* a JPEG of 50 megapixels: its file, its bitmap and its views */
    PHOTO_SHARE = 8,         /* of the budget, at most, is set aside for such a photo */
};

/* Views are shared as prefixes are: within an owner, unless the request reuses nothing. */
typedef struct view_name {
    fr_digest digest;
    uint64_t owner;
    uint64_t only_for; /* a sequence's number, or 0 */
} view_name;

typedef struct encoded_view {
    view_name name;
    float *rows;
    uint64_t bytes;
    uint64_t wanted_at; /* the last step in which a sequence had yet to read it */
} encoded_view;

/* Until it is done, its thread owns all but `name`. */
typedef struct cutting {
    view_name name; /* of the picture */
    const fr_sight *sight;
    size_t threads; /* for loading the tower */
    fr_text file;
    fr_bitmap views[FR_MAX_IMAGE_VIEWS];
    fr_error failure;
    double ms; /* that no request has been told of */
    pthread_t thread;
    atomic_bool done;
} cutting;

struct fr_viewer {
    const fr_model *model;
    fr_pool *pool;
    fr_engine_stats *stats;
    uint64_t bytes;
    uint64_t steps;
    uint64_t turn; /* sequences take turns by their numbers, a picture each, from this one on */

    cutting *cutting;      /* or NULL */
    fr_encoding *encoding; /* of one of its views, or NULL */
    encoded_view coming;

    uint64_t kept_bytes;
    size_t kept_count;
    encoded_view kept[];
};

/* ---- Memory ---- */

static uint64_t weight_bytes(const fr_model *model)
{
    return fr_tower_get_info(model->sight->tower)->weight_bytes;
}

static uint64_t with_largest_view(const fr_model *model, size_t context, size_t threads)
{
    const size_t tokens = FR_MIN(model->sight->most_tokens, context);
    return weight_bytes(model) + fr_view_bytes(model, tokens, threads);
}

uint64_t fr_viewer_usual_bytes(const fr_model *model)
{
    if (!model->sight) return 0;
    const uint64_t photo =
        with_largest_view(model, SIZE_MAX, (size_t)model->info.threads) + PHOTO_BYTES;
    return FR_MIN(photo, model->sight->info.bytes + model->info.memory_budget / PHOTO_SHARE);
}

uint64_t fr_viewer_bytes_within(const fr_model *model, size_t context, size_t threads,
                                uint64_t room)
{
    if (!model->sight) return 0;
    const uint64_t largest = with_largest_view(model, context, threads);
    if (room < FR_MIN(largest, model->sight->info.bytes)) return 0;
    return FR_MIN(room, largest + FR_MAX_IMAGE_BYTES + FR_MAX_DECODING_BYTES + KEPT_BYTES);
}

static uint64_t encoding_bytes(const fr_viewer *v, size_t tokens)
{
    return fr_view_bytes(v->model, tokens, fr_pool_size(v->pool));
}

/* The decoded picture is gone before a view of it is encoded. */
static uint64_t needed_for(const fr_viewer *v, const fr_picture *picture, size_t tokens)
{
    return weight_bytes(v->model) + picture->file.size +
           fr_image_layout_bytes(&v->model->sight->processor, &picture->layout) +
           FR_MAX(picture->decoding_bytes, encoding_bytes(v, tokens));
}

fr_status fr_viewer_check(const fr_viewer *v, const fr_prompt *prompt, fr_error *error)
{
    for (size_t i = 0; i < prompt->span_count; i++) {
        const fr_picture *picture = prompt->sources[i].picture;
        const size_t tokens = prompt->spans[i].count;
        const uint64_t needed = picture ? needed_for(v, picture, tokens) : 0;
        if (needed <= v->bytes) continue;
        const fr_size size = picture->layout.picture;
        const bool is_large = picture->decoding_bytes > encoding_bytes(v, tokens) &&
                              v->bytes > weight_bytes(v->model);
        return fr_fail(error, FR_ERR_LIMIT,
                       "the vision tower needs %" PRIu64 " MiB to %s an image of %zu x %zu pixels "
                       "and %zu tokens, but the memory budget leaves it %" PRIu64
                       "; raise `memory_budget`, lower `context`, or %s",
                       FR_DIV_UP(needed, 1 << 20), is_large ? "decode" : "encode", size.width,
                       size.height, tokens, v->bytes >> 20,
                       is_large ? "send a smaller image" : "lower `image_max_tokens`");
    }
    return FR_OK;
}

static void drop_view(fr_viewer *v, encoded_view *view)
{
    v->kept_bytes -= view->bytes;
    fr_free(view->rows);
    *view = v->kept[--v->kept_count];
}

/* Drops the views that have gone unwanted for longest. False if wanted ones are in the way. */
static bool make_room(fr_viewer *v, uint64_t needed)
{
    for (;;) {
        encoded_view *oldest = NULL;
        uint64_t idle = 0;
        for (encoded_view *view = v->kept; view < v->kept + v->kept_count; view++) {
            if (view->wanted_at == v->steps) continue;
            idle += view->bytes;
            if (!oldest || view->wanted_at < oldest->wanted_at) oldest = view;
        }
        const bool fits = v->kept_count < KEPT_VIEWS && v->kept_bytes + needed <= v->bytes;
        if (!oldest || (fits && idle <= KEPT_BYTES)) return fits;
        drop_view(v, oldest);
    }
}

/* ---- What sequences need ---- */

static view_name name_for(fr_sequence *s, fr_digest digest)
{
    return (view_name){digest, s->owner, fr_request_shares(fr_request_of(s)) ? 0 : s->number};
}

static bool same_name(view_name a, view_name b)
{
    return a.owner == b.owner && a.only_for == b.only_for && fr_digests_equal(a.digest, b.digest);
}

static encoded_view *find(fr_viewer *v, view_name name)
{
    for (encoded_view *view = v->kept; view < v->kept + v->kept_count; view++) {
        if (same_name(view->name, name)) return view;
    }
    return NULL;
}

typedef struct need {
    fr_sequence *sequence; /* NULL if there is none */
    const fr_kv_span *span;
    const fr_span_source *source;
} need;

/* The first view that it lacks. Those before are kept for it, unless its caller holds it up. */
static need next_need(fr_viewer *v, fr_sequence *s)
{
    const fr_prompt *prompt = fr_request_prompt(fr_request_of(s));
    for (size_t i = fr_prompt_span_from(prompt, s->kv.length); i < prompt->span_count; i++) {
        if (!prompt->sources[i].picture) continue;
        encoded_view *view = find(v, name_for(s, prompt->spans[i].digest));
        if (!view) return (need){s, &prompt->spans[i], &prompt->sources[i]};
        if (!s->held) view->wanted_at = v->steps;
    }
    return (need){0};
}

size_t fr_viewer_reach(fr_viewer *v, fr_sequence *s)
{
    const need n = next_need(v, s);
    return n.sequence ? FR_MAX(n.span->first, s->kv.length) : SIZE_MAX;
}

void fr_viewer_fill(fr_viewer *v, fr_sequence *s, fr_input_row *row)
{
    const fr_prompt *prompt = fr_request_prompt(fr_request_of(s));
    const size_t i = fr_prompt_span_from(prompt, row->position);
    if (i == prompt->span_count || row->position < prompt->spans[i].first) return;
    const size_t index = row->position - prompt->spans[i].first;
    const fr_span_source *source = &prompt->sources[i];
    if (source->rows) row->embedding = source->rows + index * v->model->shape.width;
    if (!source->picture) return;
    const encoded_view *view = find(v, name_for(s, prompt->spans[i].digest));
    assert(view);
    row->embedding = view->rows + index * v->model->sight->row_floats;
    row->deepstack = (uint8_t)v->model->sight->deepstack;
    row->token = 0; /* Gemma 4's per-layer embeddings look up its padding for an image */
}

/* Work that has begun goes first, so that none is done twice. */
typedef enum urgency { CAN_WAIT, IS_NEAR, IS_CUT, IS_BEGUN } urgency;

static urgency urgency_of(const fr_viewer *v, need n)
{
    fr_sequence *s = n.sequence;
    if (!s) return CAN_WAIT;
    if (v->encoding && same_name(v->coming.name, name_for(s, n.span->digest))) return IS_BEGUN;
    if (s->held) return CAN_WAIT;
    if (v->cutting && same_name(v->cutting->name, name_for(s, n.source->picture->digest)))
        return IS_CUT;
    return n.span->first <= s->kv.length + FR_DEFAULT_CHUNK ? IS_NEAR : CAN_WAIT;
}

/* ---- Cutting ---- */

static fr_status cut(cutting *c, fr_error *error)
{
    const fr_processor *processor = &c->sight->processor;
    fr_bitmap picture = {0};
    fr_image_layout layout = {0};
    fr_status status = fr_image_decode(c->file, &picture, error);
    if (status == FR_OK) status = fr_image_layout_make(processor, picture.size, &layout, error);
    if (status == FR_OK)
        status = fr_image_layout_cut(processor, &layout, &picture, c->views, error);
    fr_image_layout_free(&layout);
    fr_bitmap_free(&picture);
    return status == FR_OK ? fr_tower_load(c->sight->tower, c->threads, error) : status;
}

static void *cut_on_thread(void *user)
{
    cutting *c = user;
    const double start = fr_now_ms();
    fr_use_default_float_modes();
    c->failure.status = cut(c, &c->failure);
    c->ms = fr_now_ms() - start;
    c->done = true;
    return NULL;
}

static fr_status start_cutting(fr_viewer *v, need n, size_t threads, fr_error *error)
{
    const fr_picture *picture = n.source->picture;
    cutting *c = fr_alloc_zeroed(1, sizeof *c + picture->file.size + 1);
    if (!c) return fr_fail_memory(error);
    v->turn = n.sequence->number + 1;
    c->name = name_for(n.sequence, picture->digest);
    c->sight = v->model->sight;
    c->threads = threads;
    c->file = (fr_text){memcpy(c + 1, picture->file.data, picture->file.size), picture->file.size};
    const fr_status status = fr_thread_start(&c->thread, cut_on_thread, c, error);
    if (status == FR_OK) v->cutting = c;
    if (status != FR_OK) fr_free(c);
    return status;
}

static void drop_cutting(fr_viewer *v)
{
    assert(!v->encoding);
    if (!v->cutting) return;
    pthread_join(v->cutting->thread, NULL);
    for (size_t i = 0; i < FR_MAX_IMAGE_VIEWS; i++) fr_bitmap_free(&v->cutting->views[i]);
    fr_free(v->cutting);
    v->cutting = NULL;
}

/* ---- Encoding ---- */

static void drop_encoding(fr_viewer *v)
{
    fr_encoding_free(v->encoding);
    fr_free(v->coming.rows);
    v->encoding = NULL;
    v->coming.rows = NULL;
}

static fr_status start_encoding(fr_viewer *v, need n, fr_error *error)
{
    const fr_sight *sight = v->model->sight;
    const uint64_t bytes = n.span->count * sight->row_floats * sizeof(float);
    v->coming =
        (encoded_view){name_for(n.sequence, n.span->digest), fr_alloc(bytes, 1), .bytes = bytes};
    if (!v->coming.rows) return fr_fail_memory(error);
    return fr_encoding_start(sight->tower, &v->cutting->views[n.source->view],
                             &(fr_encoding_options){.pool = v->pool}, v->coming.rows, &v->encoding,
                             error);
}

static fr_status encode(fr_viewer *v, need n, fr_error *error)
{
    const double start = fr_now_ms() - v->cutting->ms;
    v->cutting->ms = 0;
    bool done = false;
    if (!v->encoding) FR_TRY(start_encoding(v, n, error));
    FR_TRY(fr_encoding_step(v->encoding, &done, error));
    const double ms = fr_now_ms() - start;
    v->stats->image_ms += ms;
    v->stats->prompt_ms += ms;
    v->stats->images_encoded +=
        fr_request_count_encoding(fr_request_of(n.sequence), done ? n.source->picture : NULL, ms);
    if (!done) return FR_OK;
    v->coming.wanted_at = v->steps;
    v->kept[v->kept_count++] = v->coming;
    v->kept_bytes += v->coming.bytes;
    v->coming.rows = NULL;
    drop_encoding(v);
    return FR_OK;
}

/* ---- The step ---- */

/* `threads` may load the tower. */
static fr_status serve(fr_viewer *v, need n, size_t threads, bool *worked, fr_error *error)
{
    if (v->cutting && v->cutting->failure.status != FR_OK) {
        *error = v->cutting->failure;
        return error->status;
    }
    if (!v->encoding && !make_room(v, needed_for(v, n.source->picture, n.span->count)))
        return FR_OK;
    if (!v->cutting) return start_cutting(v, n, threads, error);
    *worked = true;
    return encode(v, n, error);
}

fr_status fr_viewer_step(fr_viewer *v, fr_sequence *queue, bool *worked, fr_error *error)
{
    *worked = false;
    v->steps++;
    need first = {0};
    urgency most = CAN_WAIT;
    bool streams = false;
    for (fr_sequence *s = queue; s; s = s->next) {
        if (!s->running || s->restoring) continue;
        streams |= s->count > s->prompt_count;
        const need n = next_need(v, s);
        const urgency its = urgency_of(v, n);
        /* A picture stays with the one that began it, or it would be counted for both. */
        const uint64_t from = its == IS_NEAR ? v->turn : v->turn - 1;
        const bool is_sooner = first.sequence && s->number - from < first.sequence->number - from;
        if (its > most || (its == most && is_sooner)) first = n, most = its;
    }
    if (v->cutting && !v->cutting->done) return FR_OK;
    if (most < IS_BEGUN) drop_encoding(v);
    if (most < IS_CUT) drop_cutting(v);
    if (most == CAN_WAIT) return FR_OK;

    fr_error failure;
    if (serve(v, first, streams ? 1 : fr_pool_size(v->pool), worked, &failure) == FR_OK)
        return FR_OK;
    drop_encoding(v);
    drop_cutting(v);
    if (first.sequence->held) return FR_OK; /* its result may not change, so it will try again */
    return fr_request_abort(fr_request_of(first.sequence), &failure, error);
}

void fr_viewer_forget(fr_viewer *v, fr_sequence *queue, uint64_t owner, fr_kv_key key)
{
    v->steps++;
    for (fr_sequence *s = queue; s; s = s->next) {
        if (s->running) next_need(v, s);
    }
    for (size_t i = v->kept_count; i-- > 0;) {
        encoded_view *view = &v->kept[i];
        bool is_its = false;
        for (size_t k = 0; k < key.span_count && !is_its; k++)
            is_its = fr_digests_equal(key.spans[k].digest, view->name.digest);
        if (is_its && view->name.owner == owner && view->wanted_at != v->steps) drop_view(v, view);
    }
}

fr_viewer *fr_viewer_create(const fr_model *model, uint64_t bytes, fr_pool *pool,
                            fr_engine_stats *stats)
{
    fr_viewer *v = fr_alloc(1, sizeof *v + (model->sight ? KEPT_VIEWS * sizeof *v->kept : 0));
    if (v) *v = (fr_viewer){model, pool, stats, .bytes = bytes};
    return v;
}

void fr_viewer_free(fr_viewer *v)
{
    if (!v) return;
    drop_encoding(v);
    drop_cutting(v);
    for (size_t i = 0; i < v->kept_count; i++) fr_free(v->kept[i].rows);
    fr_free(v);
}
