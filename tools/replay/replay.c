/* Records a model's answers once, and then tries drafters on them without its weights. */
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "examples.h"
#include "forerun_tools.h"
#include "machine.h"

static const char USAGE[] =
    "usage: replay MODEL TRACE [FLAGS] [SETTING=VALUE ...]\n"
    "  --record FILE      answer these requests, one on each line, and write the trace\n"
    "  --answers LIST     only these, counted from 0, such as 0,3,8-11\n"
    "  --rows N           fix each tree's size\n"
    "  --users N          run this many answers at once\n"
    "  --pass-ms POINTS   the cost of the target's pass by rows, such as 1:51,4:76,8:148\n"
    "  --step-ms POINTS   the same for a draft model\n"
    "  --jitter SHARE     vary each time at random, by about this much\n"
    "  --jitter-seed N\n"
    "  --hide-wrong-rows  give no scores to any guess that proves wrong\n"
    "  --examples FILE    write what fit_ranker.py learns from\n"
    "  --each             report each answer too\n";

/* SmolLM3-3B and SmolLM2-135M, both in Q4_0, on two cores with AVX2. */
static const char PASS_MS[] = "1:51,2:53,3:61,4:76,5:98,6:109,8:148,16:270,128:1660";
static const char STEP_MS[] = "1:2.7,2:2.8,4:4.1,8:7.9,128:80";

enum { MOST_ANSWERS = 4096, MOST_USERS = 64, MOST_REQUEST_BYTES = 1 << 28 };

typedef struct totals {
    size_t answers;
    size_t tokens; /* after the first of each answer */
    size_t passes;
    size_t guesses;
    double decode_ms;
} totals;

typedef struct replay {
    const char *requests_path;
    const char *chosen;
    size_t users;
    bool each;
    FILE *examples;
    fr_settings *settings;
    trace trace;
    machine machine;

    fr_buffer script;
    const char *requests[MOST_ANSWERS];
    size_t request_count;
    size_t order[MOST_ANSWERS];
    size_t count;

    fr_runtime *runtime;
    totals totals;
} replay;

/* ---- What to run ---- */

/* What was set first stands. */
static fr_status set(fr_settings *settings, char *assignment, fr_error *error)
{
    char *value = strchr(assignment, '=');
    if (!value) return fr_fail(error, FR_ERR_ARGUMENT, "'%s' is not SETTING=VALUE", assignment);
    *value = '\0';
    if (fr_settings_get(settings, assignment)) return FR_OK;
    return fr_settings_set(settings, assignment, value + 1, error);
}

static fr_status read_flag(replay *r, int flag, fr_error *error)
{
    char guesses[32];
    switch (flag) {
    case 'r': r->requests_path = optarg; break;
    case 'a': r->chosen = optarg; break;
    case 'e': r->each = true; break;
    case 'w': r->machine.hides_wrong_rows = true; break;
    case 'j': r->machine.jitter = strtod(optarg, NULL); break;
    case 'J': r->machine.seed = strtoull(optarg, NULL, 10); break;
    case 'x':
        if (r->examples) return FR_ERR_ARGUMENT;
        r->examples = fopen(optarg, "wb");
        return r->examples ? FR_OK : fr_fail_errno(error, optarg);
    case 'p': return cost_curve_read(optarg, &r->machine.pass_cost, error);
    case 's': return cost_curve_read(optarg, &r->machine.step_cost, error);
    case 'u':
        r->users = strtoul(optarg, NULL, 10);
        if (r->users < 1 || r->users > MOST_USERS)
            return fr_fail(error, FR_ERR_ARGUMENT, "--users takes 1 to %d", MOST_USERS);
        return fr_settings_set(r->settings, "sequences", optarg, error);
    case 'n':
        snprintf(guesses, sizeof guesses, "%ld", strtol(optarg, NULL, 10) - 1);
        FR_TRY(fr_settings_set(r->settings, "draft_min", guesses, error));
        return fr_settings_set(r->settings, "draft_max", guesses, error);
    default: return FR_ERR_ARGUMENT;
    }
    return FR_OK;
}

/* Leaves `optind` at the model. */
static fr_status read_arguments(replay *r, int argc, char **argv, fr_error *error)
{
    static const struct option FLAGS[] = {
        {"record", 1, NULL, 'r'},
        {"answers", 1, NULL, 'a'},
        {"rows", 1, NULL, 'n'},
        {"users", 1, NULL, 'u'},
        {"pass-ms", 1, NULL, 'p'},
        {"step-ms", 1, NULL, 's'},
        {"jitter", 1, NULL, 'j'},
        {"jitter-seed", 1, NULL, 'J'},
        {"hide-wrong-rows", 0, NULL, 'w'},
        {"examples", 1, NULL, 'x'},
        {"each", 0, NULL, 'e'},
        {0},
    };
    FR_TRY(fr_settings_create(&r->settings, error));
    FR_TRY(cost_curve_read(PASS_MS, &r->machine.pass_cost, error));
    FR_TRY(cost_curve_read(STEP_MS, &r->machine.step_cost, error));
    for (int flag; (flag = getopt_long(argc, argv, "", FLAGS, NULL)) != -1;)
        FR_TRY(read_flag(r, flag, error));
    if (argc - optind < 2) return FR_ERR_ARGUMENT;
    if (r->requests_path && r->machine.hides_wrong_rows)
        return fr_fail(error, FR_ERR_ARGUMENT, "only a replay can hide rows");
    for (int i = optind + 2; i < argc; i++) FR_TRY(set(r->settings, argv[i], error));
    char defaults[][32] = {"threads=1", "sequences=1", "context=8192", "no_warm_cache=true"};
    for (size_t i = 0; i < FR_COUNT_OF(defaults); i++) FR_TRY(set(r->settings, defaults[i], error));
    return FR_OK;
}

/* The script keeps the settings that shape the answers, so that a replay need not repeat them. */
static fr_status start_recording(replay *r, const char *path, fr_error *error)
{
    const fr_setting *s;
    for (size_t i = 0; (s = fr_setting_at(i)); i++) {
        const char *value = fr_settings_get(r->settings, s->name);
        if (value && s->group >= FR_ABOUT_CHAT)
            fr_buffer_printf(&r->script, "%s=%s\n", s->name, value);
    }
    fr_text requests;
    FR_TRY(fr_read_lines(r->requests_path, MOST_REQUEST_BYTES, &requests, error));
    fr_buffer_printf(&r->script, "%s", requests.data);
    fr_text_free(&requests);
    if (r->script.failed) return fr_fail_memory(error);
    return trace_create(&r->trace, path, fr_buffer_text(&r->script), error);
}

static fr_status read_script(replay *r, fr_error *error)
{
    if (r->trace.script) fr_buffer_printf(&r->script, "%s", r->trace.script);
    if (r->script.failed) return fr_fail_memory(error);
    char *rest = r->script.data;
    for (char *line; rest && (line = strsep(&rest, "\n"));) {
        line += strspn(line, " \t");
        if (*line && *line != '{') FR_TRY(set(r->settings, line, error));
        if (*line != '{') continue;
        if (r->request_count == MOST_ANSWERS)
            return fr_fail(error, FR_ERR_LIMIT, "more than %d requests", MOST_ANSWERS);
        r->requests[r->request_count++] = line;
    }
    return r->request_count ? FR_OK : fr_fail(error, FR_ERR_ARGUMENT, "there are no requests");
}

static fr_status choose_answers(replay *r, fr_error *error)
{
    for (; !r->chosen && r->count < r->request_count; r->count++) r->order[r->count] = r->count;
    char *end = NULL;
    for (const char *at = r->chosen; at; at = *end ? end + 1 : NULL) {
        size_t first = strtoul(at, &end, 10);
        const size_t last = *end == '-' ? strtoul(end + 1, &end, 10) : first;
        if (end == at || (*end && *end != ',') || first > last || last >= r->request_count)
            return fr_fail(error, FR_ERR_ARGUMENT, "'%s' is not a list of answers from 0 to %zu",
                           r->chosen, r->request_count - 1);
        while (first <= last && r->count < MOST_ANSWERS) r->order[r->count++] = first++;
    }
    return FR_OK;
}

/* ---- Running ---- */

/* Each answer's seed is its number. */
static fr_status submit(replay *r, size_t answer, fr_completion **completion, fr_error *error)
{
    char seed[32];
    snprintf(seed, sizeof seed, "%zu", answer);
    fr_settings *own = NULL;
    const char *request = r->requests[answer];
    fr_status status = fr_settings_create(&own, error);
    if (status == FR_OK) status = fr_settings_set(own, "seed", seed, error);
    if (status == FR_OK)
        status = fr_runtime_chat(r->runtime, request, strlen(request), own, completion, error);
    fr_settings_free(own);
    return status;
}

static void print_totals(const replay *r, totals t)
{
    const double passes = (double)FR_MAX(t.passes, 1);
    const double token_ms = t.decode_ms / (double)t.tokens;
    printf("%4zu tokens, %.3f a pass in %.2f rows, %.2f a second, %.3f times plain", t.tokens,
           (double)t.tokens / passes, 1 + (double)t.guesses / passes, 1000 / token_ms,
           cost_curve_at(&r->machine.pass_cost, r->users) / token_ms);
}

static void count_answer(replay *r, size_t answer, const fr_result *result)
{
    const totals own = {1, result->token_count - 1, result->passes, result->drafted,
                        result->decode_ms};
    r->totals.answers++;
    r->totals.tokens += own.tokens;
    r->totals.passes += own.passes;
    r->totals.guesses += own.guesses;
    r->totals.decode_ms += own.decode_ms;
    if (!r->each) return;
    printf("%3zu: ", answer);
    print_totals(r, own);
    printf("; first token after %.0f ms\n", result->prompt_ms);
    fflush(stdout);
}

static fr_status run(replay *r, fr_completion **running, fr_error *error)
{
    size_t answers[MOST_USERS] = {0};
    for (size_t next = 0; r->totals.answers < r->count;) {
        for (size_t u = 0; u < r->users && next < r->count; u++) {
            if (!running[u]) FR_TRY(submit(r, answers[u] = r->order[next++], &running[u], error));
        }
        const fr_status status = fr_runtime_step(r->runtime, error);
        if (status == FR_ERR_MALFORMED && !r->requests_path)
            return fr_fail(
                error, status,
                "the text has left the trace: use the model and the samplers that made it");
        FR_TRY(status);
        for (size_t u = 0; u < r->users; u++) {
            const fr_result *result =
                running[u] ? fr_completion_get_info(running[u])->result : NULL;
            if (!result || !result->finish) continue;
            count_answer(r, answers[u], result);
            fr_completion_free(running[u]);
            running[u] = NULL;
        }
    }
    return FR_OK;
}

static void report(const replay *r)
{
    const machine_counts *c = &r->machine.counts;
    const double passes = (double)FR_MAX(r->totals.passes, 1);
    printf("all: ");
    print_totals(r, r->totals);
    printf("\n     %.2f steps a pass in %.2f rows, %zu rows read; %.2f a second with prompts; "
           "%.0f%% of wrong rows known\n",
           (double)c->steps / passes, (double)c->step_rows / passes, c->read_rows,
           1000 * (double)(r->totals.tokens + r->totals.answers) / c->ms,
           100 - 100 * (double)c->unknown_rows / (double)FR_MAX(c->wrong_rows, 1));
}

static void warn(void *user, const char *warning)
{
    (void)user;
    fprintf(stderr, "%s\n", warning);
}

static fr_status start(replay *r, int argc, char **argv, fr_error *error)
{
    FR_TRY(read_arguments(r, argc, argv, error));
    const char *path = argv[optind + 1];
    FR_TRY(r->requests_path ? start_recording(r, path, error) : trace_open(&r->trace, path, error));
    FR_TRY(read_script(r, error));
    FR_TRY(choose_answers(r, error));
    r->machine.trace = &r->trace;
    machine_start(&r->machine);
    const fr_runtime_options options = {sizeof options, .log = warn};
    FR_TRY(fr_runtime_open(argv[optind], r->settings, &options, &r->runtime, error));
    if (!r->examples) return FR_OK;
    return examples_start(fr_runtime_get_info(r->runtime)->engine, r->examples, error);
}

int main(int argc, char **argv)
{
    static replay r = {.users = 1};
    fr_completion *running[MOST_USERS] = {0};
    fr_error error = {0};
    fr_status status = start(&r, argc, argv, &error);
    if (status == FR_OK) status = run(&r, running, &error);
    if (status == FR_OK) report(&r);
    for (size_t u = 0; u < MOST_USERS; u++) fr_completion_free(running[u]);
    const fr_status closed = fr_runtime_close(r.runtime, status == FR_OK ? &error : NULL);
    if (status == FR_OK) status = closed;
    if (r.examples && fclose(r.examples) != 0 && status == FR_OK)
        status = fr_fail_errno(&error, "the examples");
    if (!trace_close(&r.trace) && status == FR_OK) status = fr_fail_errno(&error, "the trace");
    machine_stop();
    fr_settings_free(r.settings);
    fr_buffer_free(&r.script);
    if (status != FR_OK) fprintf(stderr, "%s\n", *error.message ? error.message : USAGE);
    return status == FR_OK ? 0 : 2;
}
