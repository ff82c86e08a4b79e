#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/sort.h"
#include "base/text.h"
#include "cli/commands/bench_report.h"

enum { MAX_SIZES = 64, MAX_ROWS = 512, MAX_REPEATS = 1000, FILL_STEP = 512 };

static struct {
    const char *file;
    const char *rows;
    int32_t prefill;
    int32_t depth;
    int32_t repeats;
    bool report;
    bool self_test;
    bool json;
} given = {.rows = "1,2,4,8,16", .prefill = 512, .repeats = 15};

static const flag FLAGS[] = {
    {"--rows", "LIST", "sizes of the passes to time (default: 1,2,4,8,16)", .input = &given.rows},
    {"--prefill", "N", "tokens of prompt to time; 0 skips it (default: 512)",
     .integer = &given.prefill},
    {"--depth", "N", "tokens in the context first (default: 0)", .integer = &given.depth},
    {"-f --file", "FILE", "the text for the context and the passes (default: made-up sentences)",
     .input = &given.file},
    {"--repeats", "N", "times to run each pass; the median counts (default: 15)",
     .integer = &given.repeats, .least = 1, .most = MAX_REPEATS},
    {"--report", NULL, "without a model, test and time this machine for a bug report",
     .on = &given.report, .ignores_variables = true},
    {"--self-test", NULL, "the same without the timings", .on = &given.self_test,
     .ignores_variables = true},
    {JSON_FLAG(&given.json)},
    {0},
};

typedef struct results {
    size_t count;
    size_t rows[MAX_SIZES];
    double pass_ms[MAX_SIZES];
    double prefill_rate;
    double read_rate;
    double integer_rate;
} results;

static fr_status read_sizes(const char *list, results *r, fr_error *error)
{
    int64_t sizes[MAX_SIZES];
    r->count = fr_text_numbers(list, sizes, MAX_SIZES);
    bool fit = r->count > 0;
    for (size_t i = 0; i < r->count; i++) {
        fit &= sizes[i] >= 1 && sizes[i] <= MAX_ROWS;
        r->rows[i] = (size_t)sizes[i];
        for (size_t j = 0; fit && j < i; j++) {
            if (r->rows[j] == r->rows[i])
                return fr_fail(error, FR_ERR_ARGUMENT, "--rows names %zu twice", r->rows[i]);
        }
    }
    if (fit) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT,
                   "--rows expects up to %d sizes from 1 to %d, with commas between them, not '%s'",
                   MAX_SIZES, MAX_ROWS, list);
}

/* The parts of a sentence, in their order. */
static const char *const PHRASES[][8] = {
    {"On Monday,", "After the storm,", "In 1987,", "According to the report,", "Meanwhile,",
     "For the third time this year,", "Although nobody had asked,", "Shortly before noon,"},
    {" the council", " a retired teacher", " Dr. Okafor", " two engineers from Lyon", " she",
     " the owner of the mill", " our neighbours", " the youngest of the crew"},
    {" paid for", " wrote about", " finally inspected", " refused to sell", " photographed",
     " lost track of", " offered to repair", " asked questions about"},
    {" the old bridge", " 340 sacks of barley", " a map of the coast", " the school's piano",
     " its own records", " an unfinished boat", " the northern railway", " a broken pump"},
    {" near the harbour", " with some help from friends", " before winter came", " in secret",
     " at great expense", " while the river rose", " as the law required", " once again"},
    {". ", ", which surprised everyone. ", ".\n\n", ", but it was too late. ",
     ", and then went home. ", " (or so it is said). ", ", because prices had doubled. ",
     ". Was that wise?\n\n"},
};

/* Each phrase is a token or more. */
static fr_status make_up_text(size_t phrases, fr_text *text, fr_error *error)
{
    fr_buffer made = {0};
    uint32_t random = 1;
    for (size_t i = 0; i < phrases; i++) {
        random = random * 1664525 + 1013904223;
        fr_buffer_puts(&made, PHRASES[i % FR_COUNT_OF(PHRASES)][random >> 29]);
    }
    return fr_buffer_finish(&made, text, error);
}

/* What attention skips and which experts run depend on the tokens, so these must be a text's. */
static fr_status tokenize(const fr_model *model, fr_text file, size_t least, fr_tokens *tokens,
                          fr_error *error)
{
    fr_text made = {0};
    if (!given.file) FR_TRY(make_up_text(least, &made, error));
    const fr_text text = given.file ? file : made;
    const fr_status status = fr_tokenize(fr_model_tokenizer(model), text.data, text.size,
                                         FR_TOKENIZE_ADD_SPECIAL, tokens, error);
    fr_text_free(&made);
    if (status != FR_OK || tokens->count >= least) return status;
    return fr_fail(error, FR_ERR_ARGUMENT,
                   "the text is too short: the depth and what is timed after it take %zu tokens, "
                   "and it has %zu",
                   least, tokens->count);
}

static void fill(fr_probe *probe, const fr_token *text, size_t depth, size_t chunk)
{
    for (size_t at = 0; at < depth && fr_probe_status(probe, NULL) == FR_OK;) {
        const size_t count = FR_MIN(FILL_STEP, depth - at);
        fr_probe_time_prompt(probe, text, at, count, chunk);
        at += count;
        show_progress("tokens", "filling the context", at, depth);
    }
    clear_progress();
}

/* The sizes take turns, so that a change in the machine's speed touches all of them alike. The
 * repeats spread over the context's last hundredth, so that no one token decides. They go
 * backwards, since a pass overwrites the cache from its position on. */
static fr_status time_passes(fr_probe *probe, const fr_token *text, size_t depth, size_t repeats,
                             results *r, fr_error *error)
{
    double *times = fr_alloc(r->count * repeats, sizeof *times);
    if (!times) return fr_fail_memory(error);
    for (size_t repeat = 0; repeat < repeats; repeat++) {
        const size_t start = depth - depth / 100 * repeat / repeats;
        for (size_t i = 0; i < r->count; i++)
            times[i * repeats + repeat] = fr_probe_time_tree(probe, text, start, r->rows[i]);
    }
    for (size_t i = 0; i < r->count; i++) {
        fr_sort_doubles(times + i * repeats, repeats);
        r->pass_ms[i] = times[i * repeats + repeats / 2];
    }
    fr_free(times);
    return FR_OK;
}

static fr_status time_all(fr_probe *probe, const fr_token *text, size_t chunk, results *r,
                          fr_error *error)
{
    const size_t depth = (size_t)given.depth;
    const size_t prefill = (size_t)given.prefill;
    fill(probe, text, depth, chunk);
    FR_TRY(fr_probe_status(probe, error));
    for (size_t i = 0; i < r->count; i++) /* to warm up */
        fr_probe_time_tree(probe, text, depth, r->rows[i]);
    if (prefill)
        r->prefill_rate =
            (double)prefill / fr_probe_time_prompt(probe, text, depth, prefill, chunk) * 1e3;
    FR_TRY(time_passes(probe, text, depth, (size_t)given.repeats, r, error));
    FR_TRY(fr_probe_status(probe, error));
    return fr_probe_limits(probe, &r->read_rate, &r->integer_rate, error);
}

static fr_status measure(const fr_model *model, fr_text file, size_t chunk, results *r,
                         fr_error *error)
{
    const size_t depth = (size_t)given.depth;
    const size_t prefill = (size_t)given.prefill;
    size_t most = 0;
    for (size_t i = 0; i < r->count; i++) most = FR_MAX(most, r->rows[i]);
    const size_t context = depth + FR_MAX(most, prefill);

    fr_probe *probe = NULL;
    FR_TRY(fr_probe_create(model, context, FR_MAX(most, FR_MIN(chunk, depth + prefill)), &probe,
                           error));
    fr_tokens text = {0};
    fr_status status = tokenize(model, file, context, &text, error);
    if (status == FR_OK) status = time_all(probe, text.ids, chunk, r, error);
    fr_tokens_free(&text);
    fr_probe_free(probe);
    return status;
}

static void print_table(const fr_model_info *m, const results *r)
{
    printf("%s, %s, %d threads", m->weight_types, m->cpu_tier, m->threads);
    if (m->device) printf(", %d of %d layers on %s", m->gpu_layers, m->layers, m->device);
    printf("\n\n rows   ms a pass   ms a row\n");
    for (size_t i = 0; i < r->count; i++)
        printf("%5zu %11.2f %10.2f\n", r->rows[i], r->pass_ms[i],
               r->pass_ms[i] / (double)r->rows[i]);
    printf("\n");
    if (r->prefill_rate > 0) printf("prefill      %.1f tokens/s\n", r->prefill_rate);
    printf("memory       %.1f GB/s, which reads the weights in %.2f ms\n", r->read_rate / 1e9,
           (double)m->weight_bytes / r->read_rate * 1e3);
    if (r->integer_rate > 0) {
        printf("arithmetic   %.0f G multiply-adds/s, which is %.2f ms a row\n",
               r->integer_rate / 1e9, (double)m->parameters / r->integer_rate * 1e3);
    }
}

static fr_status print_object(const fr_model_info *m, const results *r, fr_error *error)
{
    fr_json_writer json = {.spaced = true};
    FR_IN_OBJECT (&json, NULL) {
        FR_IN_OBJECT (&json, "pass_ms") {
            for (size_t i = 0; i < r->count; i++) {
                char rows[24];
                snprintf(rows, sizeof rows, "%zu", r->rows[i]);
                FR_PUT(&json, FR_FIELD(rows, r->pass_ms[i]));
            }
        }
        FR_PUT(&json, FR_FIELD("prefill_tokens_per_s", r->prefill_rate),
               FR_FIELD("read_gb_per_s", r->read_rate / 1e9),
               FR_FIELD("integer_gmac_per_s", r->integer_rate / 1e9),
               FR_FIELD("depth", given.depth), FR_FIELD("threads", m->threads),
               FR_FIELD("cpu_tier", m->cpu_tier), FR_FIELD("device", m->device ? m->device : "cpu"),
               FR_FIELD("gpu_layers", m->gpu_layers), FR_FIELD("parameters", m->parameters),
               FR_FIELD("weight_bytes", m->weight_bytes),
               FR_FIELD("kv_bytes_per_token", m->kv_bytes_per_token));
    }
    return print_line(&json.text, error);
}

/* All reports are made alike, so that they can be compared. */
static fr_status refuse_other_flags(const arguments *a, fr_error *error)
{
    for (const flag *f = a->flags; f < a->flags + a->flag_count; f++) {
        if (!f->is_typed || f->ignores_variables || f->on == &given.json) continue;
        return fr_fail(
            error, FR_ERR_ARGUMENT, "%s takes no model and no flag but --json; leave out %.*s",
            given.report ? "--report" : "--self-test", (int)strcspn(f->names, " "), f->names);
    }
    return FR_OK;
}

static fr_status bench(arguments *a, fr_error *error)
{
    if (given.report || given.self_test) {
        FR_TRY(refuse_other_flags(a, error));
        return report_on_machine(given.report, given.json, &a->exit_status, error);
    }
    results r = {0};
    FR_TRY(read_sizes(given.rows, &r, error));
    fr_text file = {0};
    if (given.file) FR_TRY(read_input(NULL, given.file, &file, error));
    fr_model *model = NULL;
    fr_status status = open_model(a, false, &model, error);
    if (status == FR_OK) status = measure(model, file, (size_t)engine_options(a).chunk, &r, error);
    if (status == FR_OK && given.json) status = print_object(fr_model_get_info(model), &r, error);
    if (status == FR_OK && !given.json) print_table(fr_model_get_info(model), &r);
    fr_model_close(model);
    fr_text_free(&file);
    return status;
}

const command BENCH_COMMAND = {
    .name = "bench",
    .usage =
        "-m MODEL [--rows 1,2,4,8,16] [--prefill 512] [--depth N] [-f TEXT] [--json] | --report",
    .summary = "Time a model's passes and prefill, or test and time the machine",
    .flags = FLAGS,
    .groups = FR_ABOUT_HUB | FR_ABOUT_LOADING | FR_ABOUT_ENGINE | FR_ABOUT_DRAFTING,
    .left_out = SERVING_SETTINGS,
    .run = bench,
};
