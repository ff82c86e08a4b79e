#include "machine.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#include "base/alloc.h"
#include "base/system.h"

/* ---- Costs ---- */

fr_status cost_curve_read(const char *text, cost_curve *c, fr_error *error)
{
    char *end = NULL;
    c->count = 0;
    for (const char *at = text; c->count < MOST_COST_POINTS; at = end + 1) {
        const size_t i = c->count++;
        c->rows[i] = strtod(at, &end);
        if (*end != ':' || !(c->rows[i] > (i ? c->rows[i - 1] : 0))) break;
        c->ms[i] = strtod(end + 1, &end);
        if (!(c->ms[i] > 0)) break;
        if (*end == '\0' && c->count > 1) return FR_OK;
        if (*end != ',') break;
    }
    return fr_fail(error, FR_ERR_ARGUMENT,
                   "'%s' is not 2 to %d points ROWS:MS in rising order, such as 1:51,4:76", text,
                   MOST_COST_POINTS);
}

double cost_curve_at(const cost_curve *c, size_t rows)
{
    size_t i = 1;
    while (i + 1 < c->count && c->rows[i] < (double)rows) i++;
    const double slope = (c->ms[i] - c->ms[i - 1]) / (c->rows[i] - c->rows[i - 1]);
    return c->ms[i] + slope * ((double)rows - c->rows[i]);
}

/* ---- The target ---- */

static _Thread_local struct {
    machine *machine;
    bool in_real_pass;
    uint64_t draws;

    fr_model *target;
    fr_backend *backend;
    uint64_t *texts; /* in place of KV: by page and offset, the hash of the text up to there */
    size_t text_capacity;

    /* Of the last pass: */
    uint64_t *row_texts;
    bool *known;
    fr_logits *logits;
    float *values;
    fr_candidates scratch;
} sim;

void machine_start(machine *m)
{
    sim.machine = m;
}

void machine_stop(void)
{
    fr_free(sim.texts);
    fr_free(sim.row_texts);
    fr_free(sim.known);
    fr_free(sim.logits);
    fr_free(sim.values);
    fr_candidates_free(&sim.scratch);
    sim.machine = NULL;
}

static uint64_t mix(uint64_t hash, uint64_t more)
{
    hash = (hash ^ (more + 1)) * 0x9E3779B97F4A7C15;
    hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93;
    return hash ^ hash >> 32;
}

static void spend(const cost_curve *cost, size_t rows)
{
    double normal = -6; /* near enough */
    for (size_t i = 0; i < 12; i++)
        normal += (double)mix(mix(0, sim.machine->seed), sim.draws++) * 0x1p-64;
    sim.machine->counts.ms += cost_curve_at(cost, rows) * exp(sim.machine->jitter * normal);
}

static uint64_t *page_at(size_t page)
{
    if (!FR_RESERVE(sim.texts, sim.text_capacity, (page + 1) * FR_PAGE)) abort();
    return sim.texts + page * FR_PAGE;
}

static uint64_t *text_at(const fr_segment *segment, size_t position)
{
    return page_at(segment->pages[position / FR_PAGE]) + position % FR_PAGE;
}

static void hash_rows(const fr_batch *batch)
{
    for (const fr_segment *s = batch->segments; s < batch->segments + batch->segment_count; s++) {
        const size_t root = batch->positions[s->first_row];
        for (size_t row = s->first_row; row < s->first_row + s->rows; row++) {
            size_t parent = row;
            while (parent > s->first_row && batch->positions[parent] >= batch->positions[row])
                parent--;
            const uint64_t before = parent < row ? sim.row_texts[parent]
                                    : root       ? *text_at(s, root - 1)
                                                 : 0;
            sim.row_texts[row] = mix(before, (uint64_t)batch->tokens[row]);
        }
    }
}

static fr_status meet_target(const fr_runner *runner, fr_error *error)
{
    const fr_batch *batch = &runner->batch;
    const size_t vocabulary = sim.target->shape.vocabulary;
    sim.backend = runner->pass.backend;
    sim.row_texts = fr_alloc(batch->max_rows, sizeof *sim.row_texts);
    sim.known = fr_alloc(batch->max_rows, sizeof *sim.known);
    sim.logits = fr_alloc(batch->max_outputs, sizeof *sim.logits);
    sim.values = fr_alloc(batch->max_outputs * vocabulary, sizeof *sim.values);
    if (!sim.row_texts || !sim.known || !sim.logits || !sim.values) return fr_fail_memory(error);
    return fr_candidates_init(&sim.scratch, NULL, vocabulary, error);
}

static fr_status record_pass(const fr_batch *batch, fr_logits *logits, fr_error *error)
{
    for (size_t i = 0; i < batch->output_count; i++) {
        const size_t row = batch->outputs[i];
        sim.known[row] = true;
        fr_logits_complete(&logits[i]);
        FR_TRY(
            trace_write(sim.machine->trace, sim.row_texts[row], &logits[i], &sim.scratch, error));
    }
    return FR_OK;
}

static void replay_pass(const fr_batch *batch, fr_pass_result *result)
{
    const size_t vocabulary = sim.target->shape.vocabulary;
    for (size_t i = 0; i < batch->output_count; i++) {
        const size_t row = batch->outputs[i];
        float *values = sim.values + i * vocabulary;
        sim.known[row] = trace_read(sim.machine->trace, sim.row_texts[row], values, vocabulary);
        sim.logits[i] = (fr_logits){.values = values};
    }
    *result = (fr_pass_result){.logits = sim.logits};
}

/* A row that proved wrong has scores only if the recording made the same guess. */
static void count_wrong_rows(const fr_segment *segment, const uint32_t *path, size_t length)
{
    const size_t vocabulary = sim.target->shape.vocabulary;
    machine *m = sim.machine;
    for (size_t row = 0, kept = 0; row < segment->rows; row++) {
        if (kept < length && path[kept] == row) {
            kept++;
            continue;
        }
        m->counts.wrong_rows++;
        m->counts.unknown_rows += m->hides_wrong_rows || !sim.known[segment->first_row + row];
        float *values = sim.values + (segment->first_output + row) * vocabulary;
        for (size_t i = 0; m->hides_wrong_rows && i < vocabulary; i++) values[i] = -INFINITY;
    }
}

/* ---- The calls that the linker sends here ---- */

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
#define WRAP(name) __typeof__(name) __real_##name, __wrap_##name
WRAP(time);
WRAP(fr_now_ms);
WRAP(fr_model_read_weights);
WRAP(fr_runner_pass);
WRAP(fr_runner_keep);
WRAP(fr_copy_page);

/* Chat templates put the date in the prompt. */
time_t __wrap_time(time_t *now)
{
    const time_t fixed = 1780000000;
    return now ? *now = fixed : fixed;
}

double __wrap_fr_now_ms(void)
{
    return sim.machine && !sim.in_real_pass ? sim.machine->counts.ms : __real_fr_now_ms();
}

fr_status __wrap_fr_model_read_weights(fr_model *model, const fr_model_options *options,
                                       fr_error *error)
{
    if (!sim.target) sim.target = model;
    if (model != sim.target || sim.machine->trace->out)
        return __real_fr_model_read_weights(model, options, error);
    model->loaded = true; /* none of its weights will be asked for */
    return FR_OK;
}

static fr_status run_really(fr_runner *runner, const fr_pass_wants *wants, fr_pass_result *result,
                            fr_error *error)
{
    sim.in_real_pass = true;
    const fr_status status = __real_fr_runner_pass(runner, wants, result, error);
    sim.in_real_pass = false;
    return status;
}

fr_status __wrap_fr_runner_pass(fr_runner *runner, const fr_pass_wants *wants,
                                fr_pass_result *result, fr_error *error)
{
    machine *m = sim.machine;
    const fr_batch *batch = &runner->batch;
    if (runner->model != sim.target) {
        spend(&m->step_cost, batch->rows);
        m->counts.steps += batch->output_count > 0;
        *(batch->output_count ? &m->counts.step_rows : &m->counts.read_rows) += batch->rows;
        return run_really(runner, wants, result, error);
    }
    if (wants->capture.count)
        return fr_fail(error, FR_ERR_UNSUPPORTED, "a trace has no hidden states for a draft head");
    if (!sim.backend) FR_TRY(meet_target(runner, error));
    spend(&m->pass_cost, batch->rows);
    hash_rows(batch);
    if (!m->trace->out) {
        replay_pass(batch, result);
        return FR_OK;
    }
    FR_TRY(run_really(runner, wants, result, error));
    return record_pass(batch, result->logits, error);
}

void __wrap_fr_runner_keep(fr_runner *runner, const fr_segment *segment, const uint32_t *path,
                           size_t length)
{
    if (runner->model != sim.target || sim.machine->trace->out)
        __real_fr_runner_keep(runner, segment, path, length);
    if (runner->model != sim.target) return;
    for (size_t i = 0; i < length; i++) {
        const size_t row = segment->first_row + (path ? path[i] : i);
        *text_at(segment, runner->batch.positions[row]) = sim.row_texts[row];
    }
    if (path) count_wrong_rows(segment, path, length);
}

void __wrap_fr_copy_page(fr_backend *backend, bool windowed, uint32_t from, uint32_t to)
{
    __real_fr_copy_page(backend, windowed, from, to);
    if (backend != sim.backend || windowed) return;
    page_at(FR_MAX(from, to));
    for (size_t i = 0; i < FR_PAGE; i++) page_at(to)[i] = page_at(from)[i];
}
/* NOLINTEND(bugprone-reserved-identifier) */
