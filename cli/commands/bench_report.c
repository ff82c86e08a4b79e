/* Users publish this, so nothing in it may come from a path, a variable or a name of theirs. */
#include "cli/commands/bench_report.h"

#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/system.h"

#define SPELL(number) #number
#define VERSION_OF(major, minor, patch) SPELL(major) "." SPELL(minor) "." SPELL(patch)

/* Not __VERSION__, to which a compiler's builder adds what they like. */
#if defined(__apple_build_version__)
#define COMPILER "Apple clang " VERSION_OF(__clang_major__, __clang_minor__, __clang_patchlevel__)
#elif defined(__clang__)
#define COMPILER "clang " VERSION_OF(__clang_major__, __clang_minor__, __clang_patchlevel__)
#else
#define COMPILER "gcc " VERSION_OF(__GNUC__, __GNUC_MINOR__, __GNUC_PATCHLEVEL__)
#endif

static const char *const OUTCOMES[] = {
    [FR_TEST_PASSED] = "passed", [FR_TEST_FAILED] = "failed", [FR_TEST_NOT_RUN] = "not run"};

typedef struct report {
    fr_machine_facts facts;
    fr_machine machine;
    fr_self_tests tests;
    fr_timings timings; /* with no lines if there are none */
    fr_error untimed;   /* why a GPU that passed its test has no line */
} report;

/* ---- Markdown ---- */

/* For words that the system or a driver chose. */
static void print_cell(const char *text)
{
    for (; *text; text++) {
        if (strchr("\\|`*<[&", *text)) putchar('\\');
        putchar(*text >= ' ' && *text <= '~' ? *text : '?');
    }
}

static void print_fact(const char *name, const char *text)
{
    printf("| %s | ", name);
    print_cell(text);
    printf(" |\n");
}

static void print_facts(const report *r)
{
    printf("| forerun | %s |\n|---|---|\n", fr_version());
    print_fact("Compiler", COMPILER);
    print_fact("System", r->facts.system);
    print_fact("Processor", r->facts.processor);
    printf("| Cores | %zu in use, of %zu hardware threads%s |\n", r->machine.cores, r->machine.cpus,
           r->machine.hybrid ? ", some on efficiency cores" : "");
    printf("| Memory | %s, with %s available |\n| GPU | ", format_bytes(r->facts.memory).text,
           format_bytes(r->machine.memory).text);
    print_cell(*r->tests.gpu ? r->tests.gpu : "none that forerun can use");
    if (*r->tests.gpu) printf(", with %s free", format_bytes(r->tests.gpu_free_bytes).text);
    printf(" |\n");
}

static void print_tests(const fr_self_tests *tests)
{
    printf("\n| Self-test | Result | Detail |\n|---|---|---|\n");
    for (const fr_test_result *t = tests->results; t < tests->results + tests->count; t++) {
        printf("| %s ", t->name);
        print_fact(t->outcome == FR_TEST_FAILED ? "**failed**" : OUTCOMES[t->outcome], t->detail);
    }
}

static void print_figure(double figure)
{
    if (figure > 0) printf(" %.*f |", figure < 10 ? 2 : 1, figure);
    if (figure <= 0) printf(" - |");
}

static void print_timings(const fr_timings *t)
{
    printf("\n| Tier | Threads | Read, GB/s |");
    for (size_t i = 0; i < FR_COUNT_OF(t->pass_rows); i++)
        printf(" %zu row%s, ms |", t->pass_rows[i], t->pass_rows[i] == 1 ? "" : "s");
    printf(" Prefill of %zu, tokens/s |\n|---|--:|--:|--:|--:|--:|--:|\n", t->prefill_rows);
    for (const fr_timing *line = t->lines; line < t->lines + t->count; line++) {
        printf("| %s | %zu |", line->tier, line->threads);
        print_figure(line->read_rate / 1e9);
        for (size_t i = 0; i < FR_COUNT_OF(line->pass_ms); i++) print_figure(line->pass_ms[i]);
        print_figure(line->prefill_rate);
        printf("\n");
    }
    printf("\nThe figures are for the %zu layers of %s, with %s of random weights and no output "
           "matrix. A dash marks what would have taken too long.\n",
           t->layers, t->shape, format_bytes(t->weight_bytes).text);
    if (t->cycled_bytes < t->weight_bytes)
        printf("Memory was short, so only %s took turns.\n", format_bytes(t->cycled_bytes).text);
}

/* ---- JSON ---- */

static fr_json figure_or_null(double figure)
{
    return figure > 0 ? FR_JSON(figure) : FR_NULL;
}

static void put_line(fr_json_writer *json, const fr_timings *t, const fr_timing *line)
{
    FR_PUT(json, FR_FIELD("tier", line->tier), FR_FIELD("threads", line->threads),
           FR_FIELD("read_gb_per_s", line->read_rate / 1e9),
           FR_FIELD("prefill_tokens_per_s", figure_or_null(line->prefill_rate)));
    FR_IN_OBJECT (json, "pass_ms") {
        for (size_t i = 0; i < FR_COUNT_OF(t->pass_rows); i++) {
            char rows[24];
            snprintf(rows, sizeof rows, "%zu", t->pass_rows[i]);
            FR_PUT(json, FR_FIELD(rows, figure_or_null(line->pass_ms[i])));
        }
    }
}

static void put_timings(fr_json_writer *json, const fr_timings *t)
{
    FR_PUT(json, FR_FIELD("shape", t->shape), FR_FIELD("layers", t->layers),
           FR_FIELD("weight_bytes", t->weight_bytes), FR_FIELD("cycled_bytes", t->cycled_bytes),
           FR_FIELD("prefill_tokens", t->prefill_rows));
    FR_IN_ARRAY (json, "lines") {
        for (const fr_timing *line = t->lines; line < t->lines + t->count; line++) {
            FR_IN_OBJECT (json, NULL) {
                put_line(json, t, line);
            }
        }
    }
}

static fr_status print_object(const report *r, fr_error *error)
{
    const fr_self_tests *tests = &r->tests;
    fr_json_writer json = {.spaced = true};
    FR_IN_OBJECT (&json, NULL) {
        FR_PUT(&json, FR_FIELD("version", fr_version()), FR_FIELD("compiler", COMPILER),
               FR_FIELD("system", r->facts.system), FR_FIELD("processor", r->facts.processor),
               FR_FIELD("cores", r->machine.cores), FR_FIELD("hardware_threads", r->machine.cpus),
               FR_FIELD("hybrid", r->machine.hybrid), FR_FIELD("memory_bytes", r->facts.memory),
               FR_FIELD("available_bytes", r->machine.memory),
               FR_FIELD("gpu", *tests->gpu ? tests->gpu : NULL),
               FR_FIELD_IF(*tests->gpu, "gpu_free_bytes", tests->gpu_free_bytes),
               FR_FIELD_IF(r->untimed.status, "gpu_not_timed", r->untimed.message));
        FR_IN_ARRAY (&json, "self_tests") {
            for (const fr_test_result *t = tests->results; t < tests->results + tests->count; t++) {
                FR_PUT_ITEM(&json, FR_OBJECT(FR_FIELD("name", t->name),
                                             FR_FIELD("result", OUTCOMES[t->outcome]),
                                             FR_FIELD("detail", t->detail)));
            }
        }
        if (!r->timings.count) continue;
        FR_IN_OBJECT (&json, "timings") {
            put_timings(&json, &r->timings);
        }
    }
    return print_line(&json.text, error);
}

/* ---- The command ---- */

static fr_status print_report(const report *r, bool as_json, fr_error *error)
{
    if (as_json) return print_object(r, error);
    print_facts(r);
    print_tests(&r->tests);
    if (r->timings.count) print_timings(&r->timings);
    if (r->untimed.status == FR_OK) return FR_OK;
    printf("The GPU was not timed: ");
    print_cell(r->untimed.message);
    printf(".\n");
    return FR_OK;
}

/* A card that other programs have filled is not a faulty one. */
static void time_gpu(report *r, int *exit_status)
{
    const fr_status status = fr_time_gpu(&r->timings, &r->untimed);
    if (status == FR_OK || status == FR_ERR_MEMORY) return;
    note("%s", r->untimed.message);
    *exit_status = EXIT_FAILED;
}

fr_status report_on_machine(bool timed, bool as_json, int *exit_status, fr_error *error)
{
    report r = {fr_machine_describe(""), .machine = fr_machine_read("")};
    FR_TRY(fr_run_self_tests(&r.tests, error));
    const fr_test_result *gpu = &r.tests.results[r.tests.count - 1];
    for (const fr_test_result *t = r.tests.results; t <= gpu; t++) {
        if (t->outcome != FR_TEST_FAILED) continue;
        timed &= t == gpu; /* its faults say nothing of the CPU */
        note("a self-test failed: %s", t->name);
        *exit_status = EXIT_FAILED;
    }
    fr_status status = FR_OK;
    if (timed) {
        status = fr_time_machine(&r.timings, isatty(STDERR_FILENO) ? show_progress : NULL, "lines",
                                 error);
        clear_progress();
    }
    if (status != FR_OK) r.timings.count = 0; /* the rest is still worth having */
    if (r.timings.count && gpu->outcome == FR_TEST_PASSED) time_gpu(&r, exit_status);
    FR_TRY(print_report(&r, as_json, error));
    return status;
}
