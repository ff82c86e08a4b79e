#include "support/same_answer.h"

#include <string.h>

#include "backend/cpu/cpu.h"
#include "engine/engine.h"
#include "grammar/match/matcher.h"
#include "support/testing.h"
#include "support/tiny_lora.h"
#include "support/tiny_model.h"

/* The answers start just before, on and just after the edges of pages. */
const job JOBS[JOB_COUNT] = {
    {1, 70, 0, 0, NONE},           {62, 40, 0.9F, 40, NONE},   {64, 30, 0, 0, NONE},
    {65, 70, 1.5F, 0, NONE},       {125, 24, 0, 0, NONE},      {20, 50, 0.4F, 5, NONE},
    {30, 40, 0.3F, 20, PENALTIES}, {9, 30, 1, 0, MIROSTAT_1},  {10, 30, 1, 0, MIROSTAT_2},
    {11, 30, 1, 40, ADAPTIVE},     {12, 60, 0.9F, 5, GRAMMAR}, {13, 40, 0, 0, GRAMMAR},
    {14, 60, 2, 0, LAZY},
};
/* Where there are adapters, the jobs take these scales for them in turn. */
static const float LORA_SCALES[LORA_MIXES][2] = {{0, 0}, {1, 0}, {1, 0}, {0.5F, -2}, {0, 1}};

/* Neither has an end. The lazy one wakes at any capital letter. */
static const char RECORDS[] =
    "root ::= (\"{\\\"RUN\\\":\" (\"true\" | [0-9]+) \",\\\"ID\\\":\\\"\" "
    "[^\"]{0,6} \"\\\"}\")+";
static const char SHOUTS[] = "root ::= [A-Z] (\"=[\" [a-z]{1,4} \"];\")+";

answers plain[2];
static uint64_t owner; /* of the next requests */

/* The planner sizes trees by the clock. While `model` is set, time passes only in passes, as on a
 * machine where a row is cheap and any other model is 20 times as fast. For one thread. */
static struct {
    const fr_model *model;
    double ms;
} simulated;

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
double __real_fr_now_ms(void);
double __wrap_fr_now_ms(void);
double __wrap_fr_now_ms(void)
{
    return simulated.model ? simulated.ms : __real_fr_now_ms();
}

fr_status __real_fr_runner_pass(fr_runner *runner, const fr_pass_wants *wants,
                                fr_pass_result *result, fr_error *error);
fr_status __wrap_fr_runner_pass(fr_runner *runner, const fr_pass_wants *wants,
                                fr_pass_result *result, fr_error *error);
fr_status __wrap_fr_runner_pass(fr_runner *runner, const fr_pass_wants *wants,
                                fr_pass_result *result, fr_error *error)
{
    simulated.ms +=
        (40.0 + (double)runner->batch.rows) / (runner->model == simulated.model ? 1 : 20);
    return __real_fr_runner_pass(runner, wants, result, error);
}
/* NOLINTEND(bugprone-reserved-identifier) */

fr_engine_options plain_options(void)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.spec = "none";
    options.threads = 1;
    return options;
}

fr_engine *start_engine(const fr_model *model, const fr_engine_options *options)
{
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(model, options, &engine, &error));
    const fr_backend *backend = fr_engine_runner(engine)->pass.backend;
    const fr_cpu *cpu = fr_cpu_of(backend);
    memset(cpu->pages[false], 0xFF, cpu->options.pages * cpu->page_bytes[false]);
    memset(cpu->pages[true], 0xFF, cpu->options.window_pages * cpu->page_bytes[true]);
    return engine;
}

static void add_flavour(fr_request_options *o, flavour f)
{
    if (f == PENALTIES) {
        o->repeat_penalty = 1.05F;
        o->frequency_penalty = 0.1F;
        o->dry_multiplier = 0.8F;
        o->dry_allowed_length = 1;
        o->xtc_probability = 0.3F;
    } else if (f == MIROSTAT_1 || f == MIROSTAT_2) {
        o->mirostat = f == MIROSTAT_1 ? 1 : 2;
        o->mirostat_tau = 2;
        o->mirostat_eta = 0.5F;
    } else if (f == ADAPTIVE) {
        o->samplers = "skyta";
        o->top_n_sigma = 3;
        o->typical_p = 0.95F;
        o->dynatemp_range = 0.5F;
        o->adaptive_target = 0.2F;
    }
}

/* NULL for a job without one. */
static fr_grammar *grammar_for(const fr_model *model, flavour f)
{
    if (f != GRAMMAR && f != LAZY) return NULL;
    fr_grammar_options options;
    fr_grammar_options_init(&options, sizeof options);
    options.triggers = &(fr_trigger){FR_TRIGGER_PATTERN, .text = "[A-Z]"};
    options.trigger_count = f == LAZY;
    const char *source = f == LAZY ? SHOUTS : RECORDS;
    fr_error error;
    fr_grammar *grammar = NULL;
    assert_ok(fr_grammar_compile(fr_model_tokenizer(model), FR_GRAMMAR_GBNF, source, strlen(source),
                                 &options, &grammar, &error));
    return grammar;
}

void finish_job(fr_request *request)
{
    fr_grammar *grammar = (fr_grammar *)fr_request_chain(request)->options.grammar;
    fr_request_free(request);
    fr_grammar_free(grammar);
}

fr_request *submit_job(fr_engine *engine, const answers *expected, size_t index, flavour f)
{
    const job *j = &JOBS[index];
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = j->answer_size;
    options.temperature = j->temperature;
    options.top_k = j->top_k;
    options.top_p = j->top_k ? 0.95F : 1;
    options.min_p = 0;
    options.seed = index;
    options.owner = owner;
    options.ignore_eos = true;
    options.top_logprobs = TOP;
    options.grammar = grammar_for(fr_engine_env(engine)->model, f);
    add_flavour(&options, f);
    const float *scales = LORA_SCALES[index % LORA_MIXES];
    const fr_lora_use loras[] = {{expected->loras[0], .scale = scales[0]},
                                 {expected->loras[1], .scale = scales[1]}};
    options.loras = loras;
    options.lora_count = expected->adapted ? FR_COUNT_OF(loras) : 0;
    fr_error error;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, expected->tokens[index], j->prompt_size, &options, &request,
                               &error));
    return request;
}

static void step(fr_engine *engine)
{
    fr_error error;
    assert_ok(fr_engine_step(engine, &error));
}

void run_until_idle(fr_engine *engine)
{
    while (fr_engine_busy(engine)) step(engine);
}

fr_drafter_count guesses_of(outcome total, const char *drafter)
{
    return total.drafters[fr_drafter_id(drafter)];
}

outcome run_jobs(fr_engine *engine, const answers *expected, size_t first, size_t count, size_t gap)
{
    fr_request *requests[JOB_COUNT];
    outcome total = {0};
    for (size_t steps = 0, joined = 0; joined < count || fr_engine_busy(engine); steps++) {
        for (; joined < count && steps >= joined * gap; joined++)
            requests[joined] =
                submit_job(engine, expected, first + joined, JOBS[first + joined].flavour);
        step(engine);
        total.most_at_once =
            FR_MAX(total.most_at_once, fr_engine_runner(engine)->batch.segment_count);
    }
    for (size_t i = 0; i < count; i++) {
        const job *j = &JOBS[first + i];
        const fr_result *result = fr_request_result(requests[i]);
        assert_int_equal(result->token_count, j->answer_size);
        assert_memory_equal(result->tokens, expected->tokens[first + i] + j->prompt_size,
                            result->token_count * sizeof(fr_token));
        assert_memory_equal(result->logprobs, expected->logprobs[first + i],
                            result->token_count * sizeof(float));
        assert_memory_equal(result->top_logprobs, expected->tops[first + i],
                            result->token_count * TOP * sizeof(fr_logprob));
        total.drafted += result->drafted;
        total.accepted += result->drafts_accepted;
        total.tokens += result->token_count;
        for (size_t id = 0; id < FR_MAX_DRAFTERS; id++) {
            total.drafters[id].drafted += result->drafters[id].drafted;
            total.drafters[id].accepted += result->drafters[id].accepted;
        }
        total.cached += result->prompt_cached;
        finish_job(requests[i]);
    }
    assert_int_equal(fr_engine_get_stats(engine)->pages_in_use, 0);
    return total;
}

outcome run_all(const fr_engine_options *options)
{
    fr_engine *engine = start_engine(plain->model, options);
    const outcome total = run_jobs(engine, plain, 0, JOB_COUNT, 0);
    fr_engine_free(engine);
    return total;
}

outcome run_all_on_the_simulated_clock(fr_engine_options options)
{
    options.threads = 1;
    simulated.model = plain->model;
    const outcome total = run_all(&options);
    simulated.model = NULL;
    return total;
}

oracle *add_oracle(fr_engine *engine, const answers *expected, oracle_mode mode, uint64_t seed)
{
    return oracle_install(
        engine,
        (oracle){.mode = mode, .seed = seed, .texts = expected->texts, .text_count = JOB_COUNT});
}

void open_model(answers *made, const char *family, const char *tier, const char *kv_type)
{
    made->model = tiny_model_open_family(family, tier, kv_type);
    if (!made->adapted) return;
    made->loras[0] = tiny_lora_open(made->model, 5, FR_TYPE_F16);
    made->loras[1] = tiny_lora_open(made->model, 40, FR_TYPE_F32);
}

void close_model(const answers *made)
{
    for (size_t i = 0; i < FR_COUNT_OF(made->loras); i++) fr_lora_close(made->loras[i]);
    fr_model_close(made->model);
}

void decode_plainly(answers *made, const char *family, const char *kv_type, size_t jobs)
{
    open_model(made, family, NULL, kv_type);
    fr_engine_options options = plain_options();
    options.chunk = 1;
    for (size_t i = 0; i < jobs; i++) {
        fr_engine *engine = start_engine(made->model, &options);
        tiny_prompt(i, made->tokens[i], JOBS[i].prompt_size);
        fr_request *request = submit_job(engine, made, i, JOBS[i].flavour);
        run_until_idle(engine);
        const fr_result *result = fr_request_result(request);
        assert_int_equal(result->passes + 1, result->token_count);
        memcpy(made->tokens[i] + JOBS[i].prompt_size, result->tokens,
               result->token_count * sizeof(fr_token));
        memcpy(made->logprobs[i], result->logprobs, result->token_count * sizeof(float));
        made->texts[i] = (oracle_text){made->tokens[i], JOBS[i].prompt_size + result->token_count};
        memcpy(made->tops[i], result->top_logprobs, result->token_count * TOP * sizeof(fr_logprob));
        finish_job(request);
        fr_engine_free(engine);
    }
}

int decode_plain_answers(void **state)
{
    (void)state;
    decode_plainly(&plain[FR_KV_F16], "llama", "f16", JOB_COUNT);
    decode_plainly(&plain[FR_KV_Q8_0], "llama", "q8_0", JOB_COUNT);
    return 0;
}

int free_plain_answers(void **state)
{
    (void)state;
    for (size_t i = 0; i < FR_COUNT_OF(plain); i++) fr_model_close(plain[i].model);
    return 0;
}

outcome run_as(uint64_t whose, fr_engine *engine, const answers *expected, size_t first,
               size_t count)
{
    owner = whose;
    const outcome total = run_jobs(engine, expected, first, count, 0);
    owner = 0;
    return total;
}

size_t forced_tokens(const answers *made, size_t index)
{
    const job *j = &JOBS[index];
    fr_grammar *grammar = grammar_for(made->model, j->flavour);
    fr_error error;
    fr_matcher *matcher = NULL;
    assert_ok(fr_matcher_create(grammar, &matcher, &error));
    size_t forced = 0;
    for (size_t at = 0; at + 2 < (size_t)j->answer_size; at++) {
        bool allowed = false;
        assert_ok(fr_matcher_consume(matcher, made->tokens[index][j->prompt_size + at], &allowed,
                                     &error));
        assert_true(allowed);
        size_t choices = 0;
        for (fr_token token = 0; token < TINY_VOCABULARY; token++) {
            assert_ok(fr_matcher_allows(matcher, token, &allowed, &error));
            choices += allowed;
        }
        forced += choices == 1;
    }
    fr_matcher_free(matcher);
    fr_grammar_free(grammar);
    return forced;
}
