/* The timings of a machine's report. A whole pass would take many seconds on a slow machine, so
 * single layers are timed, in turn, and each is read from memory as it would be in a pass. A GPU
 * runs all of them at once, since waiting for it takes about as long as a layer. */
#include <assert.h>

#include "base/alloc.h"
#include "base/sort.h"
#include "base/system.h"
#include "forerun_tools.h"
#include "measure/rig.h"

enum {
    FIGURE_MS = 200,  /* for which layers are timed, to give one figure */
    LONGEST_MS = 900, /* that one sample may be expected to take */
    MOST_SAMPLES = 512,
    MOST_COUNTS = 11, /* of threads: the powers of two up to FR_MAX_THREADS */
};

typedef struct session {
    fr_rig *rig;
    size_t layers;   /* that it has */
    size_t together; /* in one sample */
    size_t next_layer;
} session;

/* The median, in milliseconds. A few rows are a tree: a trunk, and one other guess at its end. */
static double time_sample(session *s, size_t rows)
{
    fr_token tokens[FR_RIG_MAX_ROWS];
    uint32_t depths[FR_RIG_MAX_ROWS];
    for (uint32_t i = 0; i < rows; i++) tokens[i] = (fr_token)(depths[i] = i);
    const bool tree = rows > 2 && rows <= FR_MAX_TREE;
    if (tree) depths[rows - 1]--;

    double samples[MOST_SAMPLES];
    size_t count = 0;
    for (const double end = fr_now_ms() + FIGURE_MS;
         !count || (count < MOST_SAMPLES && fr_now_ms() < end);) {
        fr_rig_begin(s->rig, tokens, rows, 0, tree ? depths : NULL);
        const double began = fr_now_ms();
        for (size_t i = 0; i < s->together; i++) {
            const size_t layer = s->next_layer++ % s->layers;
            fr_rig_attend(s->rig, layer);
            fr_rig_feed_forward(s->rig, layer);
        }
        fr_backend_wait(fr_rig_backend(s->rig));
        samples[count++] = fr_now_ms() - began;
    }
    fr_sort_doubles(samples, count);
    return samples[count / 2];
}

static void time_line(session *s, const fr_timings *t, fr_timing *line)
{
    const double samples = (double)t->layers / (double)s->together; /* in a pass */
    double row_ms = (double)t->weight_bytes / samples / line->read_rate * 1e3;
    for (size_t i = 0; i < FR_COUNT_OF(t->pass_rows); i++) {
        const double rows = (double)t->pass_rows[i];
        if (row_ms * rows > LONGEST_MS) return;
        const double ms = time_sample(s, t->pass_rows[i]);
        line->pass_ms[i] = ms * samples;
        row_ms = ms / rows;
    }
    const double rows = (double)t->prefill_rows;
    if (row_ms * rows > LONGEST_MS) return;
    line->prefill_rate = rows / (time_sample(s, t->prefill_rows) * samples) * 1e3;
}

/* The fastest tier doubles its threads, and the others go straight from one to all. */
static void list_lines(fr_timings *t, size_t cores)
{
    const char *tiers[FR_MAX_TIERS];
    const size_t count = fr_list_tiers(tiers);
    static_assert(MOST_COUNTS + 2 * FR_MAX_TIERS < FR_COUNT_OF(t->lines), "a GPU's fits too");
    for (size_t i = 0; i < count; i++) {
        for (size_t threads = 1; threads < cores; threads = i ? cores : 2 * threads)
            t->lines[t->count++] = (fr_timing){tiers[i], .threads = threads};
        t->lines[t->count++] = (fr_timing){tiers[i], .threads = cores};
    }
}

/* This comes before the large rigs, so that its memory and theirs are never held at once. */
static fr_status time_reading(fr_timings *t, fr_error *error)
{
    const fr_rig_shape smallest = {1, 32, 1, 1, 32, FR_TYPE_Q8_0, FR_TYPE_Q8_0};
    const fr_timing *const end = t->lines + t->count;
    fr_rig *rig = NULL;
    fr_status status = fr_rig_create(&smallest, t->lines->tier, &rig, error);
    for (fr_timing *line = t->lines; status == FR_OK && line < end; line++) {
        const fr_timing *first = t->lines;
        while (first->threads != line->threads) first++;
        line->read_rate = first->read_rate;
        if (first != line) continue;
        status = fr_rig_start(rig, line->threads, FR_KV_F16, error);
        if (status == FR_OK)
            status = fr_backend_read_rate(fr_rig_backend(rig), &line->read_rate, error);
    }
    fr_rig_free(rig);
    return status;
}

fr_status fr_time_machine(fr_timings *t, fr_progress_fn progress, void *user, fr_error *error)
{
    const fr_machine machine = fr_machine_read("");
    const size_t cores = FR_MIN(machine.cores, FR_MAX_THREADS);
    const uint64_t room = fr_memory_left(cores) / 2;
    fr_rig_shape shape = fr_timed_shape();
    const uint64_t layer_bytes = fr_rig_layer_bytes(&shape);
    const size_t layers = shape.layers;
    shape.layers = FR_MAX(1, FR_MIN(layers, room / layer_bytes));
    *t = (fr_timings){.shape = FR_TIMED_SHAPE_IN_WORDS,
                      .layers = layers,
                      .weight_bytes = layers * layer_bytes,
                      .cycled_bytes = shape.layers * layer_bytes,
                      .pass_rows = {1, 4, 16},
                      .prefill_rows = FR_RIG_MAX_ROWS};
    list_lines(t, cores);

    session s = {.layers = shape.layers, .together = 1};
    fr_status status = time_reading(t, error);
    for (size_t i = 0; status == FR_OK && i < t->count; i++) {
        fr_timing *line = &t->lines[i];
        if (progress) progress(user, "timing", i, t->count);
        if (line->threads == 1) { /* a tier's first line */
            fr_rig_free(s.rig);
            status = fr_rig_create(&shape, line->tier, &s.rig, error);
            s.next_layer = 0; /* the last ones are still in the caches */
        }
        if (status == FR_OK) status = fr_rig_start(s.rig, line->threads, FR_KV_F16, error);
        if (status == FR_OK) time_line(&s, t, line);
    }
    fr_rig_free(s.rig);
    return status;
}

static fr_status time_gpu(session *s, fr_timings *t, fr_error *error)
{
    fr_timing line = {FR_RIG_GPU, .threads = 1};
    FR_TRY(fr_rig_start(s->rig, line.threads, FR_KV_F16, error));
    FR_TRY(fr_backend_read_rate(fr_rig_backend(s->rig), &line.read_rate, error));
    time_line(s, t, &line);
    FR_TRY(fr_backend_status(fr_rig_backend(s->rig), error));
    t->lines[t->count++] = line;
    return FR_OK;
}

fr_status fr_time_gpu(fr_timings *t, fr_error *error)
{
    assert(t->count > 0 && t->count < FR_COUNT_OF(t->lines));
    const fr_rig_shape shape = fr_timed_shape();
    session s = {.layers = shape.layers, .together = shape.layers};
    fr_status status = fr_rig_create(&shape, FR_RIG_GPU, &s.rig, error);
    if (status == FR_OK) status = time_gpu(&s, t, error);
    fr_rig_free(s.rig);
    return status;
}
