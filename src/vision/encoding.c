/* Takes one view through a tower, a band of rows at a time.
 *
 * Only the residual and one layer's keys and values are as long as the view. A layer is two sweeps
 * over the bands: the first stores all keys and values, and the second does the rest. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "backend/arithmetic.h"
#include "base/alloc.h"
#include "base/system.h"
#include "vision/loaded.h"

enum {
    THREAD_STEP_WORK = 1 << 30, /* multiply-adds: 10 to 40 ms on the cores of recent years */
    LONGEST_STEP_MS = 100,      /* where that work, or a band of a large view, would take longer */
    SMALLEST_BAND = 4,
    LARGEST_BAND = 512,
};

typedef enum sweep { EMBEDDING, STORING, ATTENDING, TAPPING, PROJECTING, FINISHED } sweep;

/* Consecutive rows that attend to each other. */
typedef struct span {
    size_t first;
    size_t rows;
    size_t first_page;
} span;

struct fr_encoding {
    const fr_tower *tower;
    const fr_vit *vit;
    const fr_bitmap *view;
    float *out;
    fr_pool *pool;
    size_t band;
    double step_work; /* 0 if a step is one band of a fixed size */
    double most_work; /* that has lately been done in LONGEST_STEP_MS */

    size_t columns; /* of tokens */
    size_t tokens;
    size_t rows;
    uint32_t *order; /* each token's place in the view's grid, window by window */
    span *windows;
    size_t window_count;
    size_t page_count;
    uint32_t *pages;
    float *turns; /* for each step along an axis: its cosines, then its sines */
    float *residual;
    fr_arena arena;

    fr_kv_layer kv;
    fr_batch batch;
    fr_vit_pass pass;
    fr_rows *stream; /* the band's part of the residual */
    fr_rows *angles;

    sweep sweep;
    size_t layer;
    size_t first; /* of the band */
    bool is_finite;
};

/* ---- Sizes ---- */

static size_t patch_size(const fr_vit *vit)
{
    return 3 * FR_MAX(1, vit->frames) * vit->input.patch * vit->input.patch;
}

static uint64_t work_of(const fr_matrix *matrix)
{
    return matrix ? (uint64_t)fr_matrix_inputs(matrix) * fr_matrix_outputs(matrix) : 0;
}

/* Of a row in a layer's second sweep, when it sees so many others. */
static uint64_t attending_work(const fr_vit *vit, const fr_vit_layer *l, size_t seen)
{
    return work_of(l->query.matrix) + work_of(l->output.matrix) + work_of(l->mlp.gate.matrix) +
           work_of(l->mlp.up.matrix) + work_of(l->mlp.down.matrix) +
           (uint64_t)2 * seen * vit->heads * vit->head_size;
}

/* Whole pages, so that no block of queries is cut short. */
static size_t choose_band(const fr_vit *vit, size_t rows, size_t threads)
{
    const uint64_t work =
        vit->layers ? attending_work(vit, vit->layer, rows) : work_of(vit->embedding.matrix);
    assert(work > 0);
    const size_t pages = (uint64_t)THREAD_STEP_WORK * threads / work / FR_PAGE;
    return FR_MIN(LARGEST_BAND, FR_MAX(1, pages) * FR_PAGE);
}

static size_t band_tokens(const fr_vit *vit, size_t band)
{
    return FR_MAX(1, band / fr_token_patches(vit));
}

/* What any of a band's results fits in. */
static size_t band_floats(const fr_tower *t, size_t band)
{
    const fr_vit *vit = &t->vit;
    size_t widest = FR_MAX(FR_MAX(vit->width, patch_size(vit)), vit->heads * vit->head_size);
    for (size_t i = 0; i < vit->layers; i++)
        widest = FR_MAX(widest, fr_matrix_outputs(vit->layer[i].mlp.up.matrix));
    return FR_MAX(FR_MAX(band, fr_token_patches(vit)) * widest, band_tokens(vit, band) * t->widest);
}

static fr_kv_shape kv_shape_of(const fr_vit *vit, fr_kv_layer *layer)
{
    *layer = (fr_kv_layer){vit->kv_heads, vit->head_size, .value_size = vit->head_size};
    return (fr_kv_shape){FR_KV_F16, vit->layers > 0, .layer = layer};
}

uint64_t fr_encoding_bytes(const fr_tower *t, size_t tokens, size_t threads)
{
    enum { BAND_BUFFERS = 8 }; /* the pass's, and the back end's for quantised inputs */
    const fr_vit *vit = &t->vit;
    const size_t rows = tokens * fr_token_patches(vit), band = choose_band(vit, rows, threads);
    fr_kv_layer layer;
    const fr_kv_shape kv = kv_shape_of(vit, &layer);
    /* At worst the view is one token high, and each window has a page to itself. */
    const size_t pages = FR_DIV_UP(rows, FR_PAGE) + (vit->window ? tokens / vit->window + 1 : 0);
    return ((uint64_t)rows * vit->width + BAND_BUFFERS * band_floats(t, band)) * sizeof(float) +
           pages * fr_kv_page_bytes(t->weights, &kv, false);
}

/* ---- Where the patches lie ---- */

static void order_tokens(fr_encoding *e, size_t side)
{
    const size_t height = e->tokens / e->columns, patches = fr_token_patches(e->vit);
    size_t token = 0;
    for (size_t top = 0; top < height; top += side) {
        for (size_t left = 0; left < e->columns; left += side) {
            const size_t first = token;
            for (size_t y = top; y < FR_MIN(top + side, height); y++) {
                for (size_t x = left; x < FR_MIN(left + side, e->columns); x++)
                    e->order[token++] = (uint32_t)(y * e->columns + x);
            }
            const size_t rows = (token - first) * patches;
            e->windows[e->window_count++] = (span){first * patches, rows, e->page_count};
            e->page_count += FR_DIV_UP(rows, FR_PAGE);
        }
    }
}

static fr_patch_place place_of(const fr_encoding *e, size_t row)
{
    const size_t merge = e->vit->input.merge, within = row % (merge * merge);
    const size_t token = e->order[row / (merge * merge)];
    return (fr_patch_place){token / e->columns * merge + within / merge,
                            token % e->columns * merge + within % merge,
                            e->tokens / e->columns * merge, e->columns * merge};
}

static void tabulate_turns(fr_encoding *e, size_t steps)
{
    const size_t pairs = e->vit->head_size / 4;
    for (size_t i = 0; i < pairs; i++) {
        const float frequency =
            (float)fr_exp(-fr_log(e->vit->rope_base) * (double)i / (double)pairs);
        for (size_t step = 0; step < steps; step++) {
            float *turn = e->turns + step * 2 * pairs + i;
            fr_rope_angle((uint32_t)step, frequency, 1, turn, turn + pairs);
        }
    }
}

/* ---- Starting ---- */

static fr_status check_view(const fr_vit *vit, const fr_bitmap *view, fr_error *error)
{
    const size_t patch = vit->input.patch;
    const size_t across = view->size.width / patch, down = view->size.height / patch;
    assert(across && down && across % vit->input.merge == 0 && down % vit->input.merge == 0);
    if (across * down > FR_MAX_VIEW_PATCHES)
        return fr_fail(error, FR_ERR_LIMIT, "the image has %zu patches, but the limit is %d",
                       across * down, FR_MAX_VIEW_PATCHES);
    if (vit->most_along && FR_MAX(across, down) > vit->most_along)
        return fr_fail(error, FR_ERR_LIMIT,
                       "the image is %zu patches long, but the vision tower has positions for %zu",
                       FR_MAX(across, down), vit->most_along);
    return FR_OK;
}

static size_t residual_bytes(const fr_encoding *e)
{
    return e->rows * e->vit->width * sizeof(float);
}

static fr_status lay_out(fr_encoding *e, fr_error *error)
{
    const fr_vit *vit = e->vit;
    const size_t longest = FR_MAX(e->columns, e->tokens / e->columns);
    const size_t steps = vit->rope_base != 0 ? longest * vit->input.merge : 0;
    e->order = fr_arena_alloc(&e->arena, e->tokens, sizeof *e->order);
    e->windows = fr_arena_alloc(&e->arena, vit->window ? e->tokens : 1, sizeof *e->windows);
    e->turns = fr_arena_alloc(&e->arena, steps, vit->head_size / 2 * sizeof *e->turns);
    if (!e->order || !e->windows || !e->turns) return fr_fail_memory(error);
    order_tokens(e, vit->window ? vit->window : longest);
    if (steps) tabulate_turns(e, steps);

    e->pages = fr_arena_alloc(&e->arena, e->page_count, sizeof *e->pages);
    e->batch.positions = fr_arena_alloc(&e->arena, e->band, sizeof *e->batch.positions);
    e->batch.rope_positions = e->batch.positions;
    e->batch.segments = fr_arena_alloc(&e->arena, e->band, sizeof *e->batch.segments);
    e->residual = fr_pages_reserve(residual_bytes(e), true);
    if (!e->pages || !e->batch.positions || !e->batch.segments || !e->residual)
        return fr_fail_memory(error);
    for (size_t i = 0; i < e->page_count; i++) e->pages[i] = (uint32_t)i;
    return FR_OK;
}

static fr_status start_backend(fr_encoding *e, fr_error *error)
{
    const fr_backend_options options = {.threads = fr_pool_size(e->pool),
                                        .pool = e->pool,
                                        .max_rows = FR_MAX(e->band, fr_token_patches(e->vit)),
                                        .query_heads = e->vit->heads,
                                        .pages = e->page_count,
                                        .kv = kv_shape_of(e->vit, &e->kv)};
    fr_vit_pass *p = &e->pass;
    FR_TRY(fr_backend_create(e->tower->weights, &options, &p->backend, error));
    fr_rows **const buffers[] = {&p->normed, &p->result, &p->clipped, &p->gates, &p->hidden};
    for (size_t i = 0; i < FR_COUNT_OF(buffers); i++)
        *buffers[i] = fr_rows_create(p->backend, 1, band_floats(e->tower, e->band));
    e->angles = fr_rows_create(p->backend, e->band, e->vit->head_size);
    e->stream = fr_rows_create(p->backend, 0, 0);
    return fr_backend_status(p->backend, error);
}

fr_status fr_encoding_start(const fr_tower *tower, const fr_bitmap *view,
                            const fr_encoding_options *options, float *out, fr_encoding **encoding,
                            fr_error *error)
{
    const fr_vit *vit = &tower->vit;
    assert(tower->is_loaded);
    *encoding = NULL;
    FR_TRY(check_view(vit, view, error));
    fr_encoding *e = fr_alloc(1, sizeof *e);
    if (!e) return fr_fail_memory(error);
    *e = (fr_encoding){tower, vit, view, out, options->pool, .pass.vit = vit, .is_finite = true};

    const size_t side = vit->input.patch * vit->input.merge, threads = fr_pool_size(e->pool);
    e->columns = view->size.width / side;
    e->tokens = e->columns * (view->size.height / side);
    e->rows = e->tokens * fr_token_patches(vit);
    e->band = options->step_rows ? options->step_rows : choose_band(vit, e->rows, threads);
    e->band = FR_MIN(e->band, e->rows);
    e->step_work = options->step_rows ? 0 : (double)THREAD_STEP_WORK * (double)threads;
    fr_status status = lay_out(e, error);
    if (status == FR_OK) status = start_backend(e, error);
    if (status == FR_OK) {
        *encoding = e;
    } else {
        fr_encoding_free(e);
    }
    return status;
}

void fr_encoding_free(fr_encoding *e)
{
    if (!e) return;
    fr_backend_free(e->pass.backend);
    if (e->residual) fr_pages_release(e->residual, residual_bytes(e));
    fr_arena_free(&e->arena);
    fr_free(e);
}

/* ---- Embedding ---- */

typedef struct band_job {
    const fr_encoding *encoding;
    float *rows;
} band_job;

static void read_patch(void *context, size_t row, size_t thread)
{
    (void)thread;
    const band_job *j = context;
    const fr_encoding *e = j->encoding;
    const fr_vit *vit = e->vit;
    const size_t side = vit->input.patch, frames = FR_MAX(1, vit->frames), area = side * side;
    const fr_patch_place place = place_of(e, e->first + row);
    float *patch = j->rows + row * patch_size(vit);
    for (size_t y = 0; y < side; y++) {
        const uint8_t *byte = e->view->pixels + 3 * ((place.row * side + y) * e->view->size.width +
                                                     place.column * side);
        for (size_t pixel = y * side; pixel < (y + 1) * side; pixel++) {
            for (size_t c = 0; c < 3; c++) {
                const float level = e->tower->info.processor.levels[c][*byte++];
                patch[vit->channels_last ? 3 * pixel + c : c * frames * area + pixel] =
                    vit->centred ? 2 * (level - 0.5F) : level;
            }
        }
    }
    for (size_t plane = 0; plane < 3 * frames; plane++) {
        if (plane % frames)
            memcpy(patch + plane * area, patch + (plane - 1) * area, area * sizeof *patch);
    }
}

static void add_position(void *context, size_t row, size_t thread)
{
    (void)thread;
    const band_job *j = context;
    const fr_encoding *e = j->encoding;
    e->vit->add_position(e->vit, place_of(e, e->first + row), j->rows + row * e->vit->width);
}

static void embed_band(fr_encoding *e, size_t rows)
{
    const fr_vit *vit = e->vit;
    const fr_vit_pass *p = &e->pass;
    float *patches = fr_rows_fill(p->backend, p->normed, rows, patch_size(vit));
    fr_pool_run(e->pool, read_patch, &(band_job){e, patches}, rows);
    if (vit->before_embedding.weight)
        fr_vit_run_norm(p, vit->before_embedding, p->normed, p->normed);
    fr_vit_run_linear(p, vit->embedding, p->normed, e->stream, false);
    if (vit->second_embedding)
        fr_vit_run_linear(p, (fr_vit_linear){.matrix = vit->second_embedding}, p->normed, e->stream,
                          true);
    if (vit->after_embedding.weight) fr_vit_run_norm(p, vit->after_embedding, e->stream, e->stream);
    if (vit->add_position)
        fr_pool_run(e->pool, add_position, &(band_job){e, e->residual + e->first * vit->width},
                    rows);
}

/* ---- A layer ---- */

/* The band's part of each window, or of the whole view, is a segment. */
static void cut_segments(fr_encoding *e, size_t rows)
{
    const bool windowed = e->vit->layer[e->layer].windowed;
    const span whole = {0, e->rows, 0}, *s = windowed ? e->windows : &whole;
    fr_batch *batch = &e->batch;
    batch->rows = rows;
    batch->segment_count = 0;
    for (size_t row = 0; row < rows; s++) {
        assert(windowed || s == &whole);
        if (s->first + s->rows <= e->first + row) continue;
        const size_t end = FR_MIN(rows, s->first + s->rows - e->first);
        batch->segments[batch->segment_count++] = (fr_segment){.first_row = row,
                                                               .rows = end - row,
                                                               .mask = FR_BIDIRECTIONAL,
                                                               .pages = e->pages + s->first_page,
                                                               .whole_length = (uint32_t)s->rows};
        for (; row < end; row++) batch->positions[row] = (uint32_t)(e->first + row - s->first);
    }
}

static void gather_angles(fr_encoding *e, size_t rows)
{
    const size_t size = e->vit->head_size, quarter = size / 4;
    float *angles = fr_rows_fill(e->pass.backend, e->angles, rows, size);
    for (size_t row = 0; row < rows; row++, angles += size) {
        const fr_patch_place place = place_of(e, e->first + row);
        for (size_t part = 0; part < 4; part++) {
            const size_t step = part % 2 != e->vit->rope_column_first ? place.column : place.row;
            memcpy(angles + part * quarter, e->turns + (2 * step + part / 2) * quarter,
                   quarter * sizeof *angles);
        }
    }
}

/* With either its queries, or its keys and values. The result is in the pass's `normed`. */
static void attend(fr_encoding *e, size_t rows, fr_attention attention)
{
    const fr_vit *vit = e->vit;
    const fr_rope rope = {.pairs = vit->head_size / 2};
    attention.epsilon = vit->layer[e->layer].key_norm.epsilon;
    attention.scale =
        vit->attention_scale != 0 ? vit->attention_scale : 1 / sqrtf((float)vit->head_size);
    if (vit->rope_base != 0) {
        gather_angles(e, rows);
        attention.rope = &rope;
        attention.angles = e->angles;
    }
    cut_segments(e, rows);
    fr_attend(e->pass.backend, &e->batch, &attention, e->pass.normed);
}

static fr_heads heads_of(const fr_encoding *e, const fr_rows *rows, fr_vit_norm norm)
{
    return (fr_heads){rows, 0, e->vit->head_size, norm.weight != NULL, norm.weight};
}

static void store_band(fr_encoding *e, const fr_vit_layer *l, size_t rows)
{
    const fr_vit_pass *p = &e->pass;
    fr_vit_run_norm(p, l->attention_norm, e->stream, p->normed);
    fr_vit_run_linear(p, l->key, p->normed, p->gates, false);
    fr_vit_run_linear(p, l->value, p->normed, p->hidden, false);
    fr_heads values = heads_of(e, p->hidden, l->key_norm);
    values.norm_weight = NULL;
    attend(e, rows, (fr_attention){.keys = heads_of(e, p->gates, l->key_norm), .values = values});
}

/* A block's result goes straight into the residual, unless a norm comes between. */
static fr_rows *result_before(const fr_encoding *e, fr_vit_norm after)
{
    return after.weight ? e->pass.result : e->stream;
}

static void add_normed_result(const fr_encoding *e, fr_vit_norm after)
{
    if (!after.weight) return;
    fr_vit_run_norm(&e->pass, after, e->pass.result, e->pass.normed);
    fr_add_and_scale(e->pass.backend, e->stream, e->pass.normed, 1);
}

static void attend_band(fr_encoding *e, const fr_vit_layer *l, size_t rows)
{
    const fr_vit_pass *p = &e->pass;
    fr_vit_run_norm(p, l->attention_norm, e->stream, p->normed);
    fr_vit_run_linear(p, l->query, p->normed, p->result, false);
    attend(e, rows, (fr_attention){.queries = heads_of(e, p->result, l->query_norm)});
    fr_vit_run_linear(p, l->output, p->normed, result_before(e, l->after_attention),
                      !l->after_attention.weight);
    add_normed_result(e, l->after_attention);

    fr_vit_run_norm(p, l->mlp_norm, e->stream, p->normed);
    fr_vit_run_mlp(p, &l->mlp, p->normed, result_before(e, l->after_mlp), !l->after_mlp.weight);
    add_normed_result(e, l->after_mlp);
    if (l->scale) fr_add_and_scale(p->backend, e->stream, NULL, *l->scale);
}

/* ---- Steps ---- */

static void project_band(fr_encoding *e, size_t tap, size_t rows)
{
    const fr_vit *vit = e->vit;
    const size_t width = vit->output_width, first = e->first / fr_token_patches(vit);
    e->pass.tokens = rows / fr_token_patches(vit);
    vit->project(&e->pass, tap, e->stream);
    const float *row = fr_rows_read(e->pass.backend, e->pass.result);
    for (size_t token = first; token < first + e->pass.tokens; token++, row += width) {
        memcpy(e->out + (e->order[token] * (1 + vit->deepstack) + tap) * width, row,
               width * sizeof *row);
        for (size_t i = 0; i < width; i++) e->is_finite &= isfinite(row[i]) != 0;
    }
}

static void next_sweep(fr_encoding *e)
{
    e->first = 0;
    if (e->sweep == STORING || e->sweep == PROJECTING ||
        (e->sweep == ATTENDING && e->vit->layer[e->layer].tap)) {
        e->sweep++;
        return;
    }
    e->layer += e->sweep != EMBEDDING;
    e->sweep = e->layer < e->vit->layers ? STORING : PROJECTING;
}

/* Roughly, in this sweep. */
static uint64_t row_work(const fr_encoding *e)
{
    const fr_vit *vit = e->vit;
    if (e->sweep == EMBEDDING) return work_of(vit->embedding.matrix);
    if (e->sweep >= TAPPING)
        return (uint64_t)vit->width * (fr_token_patches(vit) * vit->width + vit->output_width);
    const fr_vit_layer *l = &vit->layer[e->layer];
    if (e->sweep == STORING) return 2 * work_of(l->key.matrix);
    return attending_work(vit, l, l->windowed ? e->windows->rows : e->rows);
}

static size_t next_rows(const fr_encoding *e, double work)
{
    size_t rows = e->band;
    while (e->step_work > 0 && rows > SMALLEST_BAND && (double)rows * work > e->most_work)
        rows /= 2;
    if (e->sweep >= TAPPING) rows = band_tokens(e->vit, rows) * fr_token_patches(e->vit);
    return FR_MIN(rows, e->rows - e->first);
}

/* Returns the work that it did. */
static double run_band(fr_encoding *e)
{
    const fr_vit *vit = e->vit;
    const double work = (double)row_work(e), start = fr_thread_ms();
    const size_t rows = next_rows(e, work);
    fr_rows_lend(e->pass.backend, e->stream, e->residual + e->first * vit->width, rows, vit->width);
    if (e->sweep == EMBEDDING) {
        embed_band(e, rows);
    } else if (e->sweep == STORING) {
        store_band(e, &vit->layer[e->layer], rows);
    } else if (e->sweep == ATTENDING) {
        attend_band(e, &vit->layer[e->layer], rows);
    } else {
        project_band(e, e->sweep == TAPPING ? vit->layer[e->layer].tap : 0, rows);
    }
    e->first += rows;
    if (e->first == e->rows) next_sweep(e);
    /* One band that was held up does not make the next ones tiny. */
    const double done = (double)rows * work, ms = FR_MAX(fr_thread_ms() - start, 1e-3);
    e->most_work = FR_MAX(done * LONGEST_STEP_MS / ms, e->most_work / 2);
    return done;
}

fr_status fr_encoding_step(fr_encoding *e, bool *done, fr_error *error)
{
    assert(e->sweep != FINISHED);
    *done = false;
    FR_TRY(fr_tower_check_files(e->tower, error));
    for (double work = 0; 2 * work <= FR_MIN(e->step_work, e->most_work) && e->sweep != FINISHED;)
        work += run_band(e);
    *done = e->sweep == FINISHED;
    if (!*done || e->is_finite) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED,
                   "%s: the vision tower gave numbers that are not finite; its weights may be "
                   "damaged",
                   e->tower->info.path);
}
