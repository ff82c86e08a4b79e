/* The first promise: a model, a prompt, its settings and a seed decide every bit of the output.
 *
 * Each test changes something that must not matter, compares tokens and log-probabilities with
 * plain decoding (one row, one thread, no guesses), and asserts that the feature really ran. Every
 * feature of the engine belongs here. */
#include <fenv.h>
#include <math.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "engine/engine.h"
#include "forerun_tools.h"
#include "support/same_answer.h"
#include "support/seeing.h"
#include "support/testing.h"
#include "support/tiny_model.h"

#ifdef __x86_64__
/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
fr_status __real_fr_kernels_find(const char *name, const fr_kernels **kernels, fr_error *error);
fr_status __wrap_fr_kernels_find(const char *name, const fr_kernels **kernels, fr_error *error);
fr_status __wrap_fr_kernels_find(const char *name, const fr_kernels **kernels, fr_error *error)
{
    extern const fr_kernels emulated_avx512, emulated_avxvnni;
    if (name && strcmp(name, "avxvnni") == 0 &&
        __real_fr_kernels_find(name, kernels, NULL) != FR_OK) {
        FR_TRY(__real_fr_kernels_find("avx2", kernels, error));
        *kernels = &emulated_avxvnni;
        return FR_OK;
    }
    if (!name || strcmp(name, "emulated") != 0) return __real_fr_kernels_find(name, kernels, error);
    *kernels = &emulated_avx512;
    return FR_OK;
}
/* NOLINTEND(bugprone-reserved-identifier) */
#endif

static void every_machine_gives_the_stored_bits(void **state)
{
    (void)state;
    static const uint64_t LOGITS[] = {0x00B76DEE37E88DF3, 0x99E2AF1CED7A42BD};
    static const uint64_t ANSWERS[] = {0x964B82B3122BBF2A, 0xADA7E3369214BACF};
    uint64_t logit_hashes[2];
    uint64_t answer_hashes[2];
    for (size_t i = 0; i < FR_COUNT_OF(plain); i++) {
        fr_error error;
        fr_probe *probe = NULL;
        const oracle_text *text = &plain[i].texts[4];
        assert_ok(fr_probe_create(plain[i].model, LONGEST, LONGEST, &probe, &error));
        logit_hashes[i] = hash_bytes(0, fr_probe_logits(probe, text->tokens, text->count, 0),
                                     text->count * TINY_VOCABULARY * sizeof(float));
        fr_probe_free(probe);
        answer_hashes[i] = hash_bytes(hash_bytes(0, plain[i].tokens, sizeof plain[i].tokens),
                                      plain[i].logprobs, sizeof plain[i].logprobs);
        if (logit_hashes[i] != LOGITS[i] || answer_hashes[i] != ANSWERS[i]) {
            print_message("logits 0x%016llX, answers 0x%016llX\n",
                          (unsigned long long)logit_hashes[i],
                          (unsigned long long)answer_hashes[i]);
        }
    }
    assert_memory_equal(logit_hashes, LOGITS, sizeof LOGITS);
    assert_memory_equal(answer_hashes, ANSWERS, sizeof ANSWERS);
}

static void with_the_default_drafters(void **state)
{
    (void)state;
    fr_engine_options options = plain_options();
    options.spec = "auto";
    run_all(&options); /* the real clock may choose any sizes, even none */
    const outcome planned = run_all_on_the_simulated_clock(options);
    assert_true(0 < planned.accepted && planned.accepted < planned.drafted);
    options.draft_min = options.draft_max = 7;
    const outcome fixed = run_all(&options);
    assert_true(0 < fixed.accepted && fixed.accepted < fixed.drafted);
}

/* The other tests run these jobs too. This one shows that their flavours decide something. */
static void with_stateful_samplers_and_grammars(void **state)
{
    (void)state;
    fr_engine_options options = plain_options();
    options.draft_min = options.draft_max = 8;
    fr_engine *engine = start_engine(plain->model, &options);
    oracle *o = add_oracle(engine, plain, ORACLE_MIXED, 17);
    for (size_t i = 0; i < JOB_COUNT; i++) {
        if (JOBS[i].flavour == NONE) continue;
        const size_t rejected = o->rejected;
        o->mode = ORACLE_MIXED;
        assert_true(run_jobs(engine, plain, i, 1, 0).accepted > 0);
        assert_true(o->rejected > rejected || JOBS[i].flavour == GRAMMAR);
        o->mode = ORACLE_RIGHT; /* every pass that has room then yields a guess and a draw */
        assert_true(run_jobs(engine, plain, i, 1, 0).accepted >=
                    (size_t)JOBS[i].answer_size / 2 - 1);
        fr_request *request = submit_job(engine, plain, i, NONE);
        run_until_idle(engine);
        const fr_token *flavoured = plain->tokens[i] + JOBS[i].prompt_size;
        const fr_result *result = fr_request_result(request);
        assert_memory_not_equal(result->tokens, flavoured, result->token_count * sizeof(fr_token));
        if (JOBS[i].flavour == LAZY) assert_int_equal(result->tokens[0], flavoured[0]);
        finish_job(request);
    }
    fr_engine_free(engine);
}

static void with_text_that_a_grammar_forces(void **state)
{
    (void)state;
    fr_engine_options options = plain_options();
    options.spec = "grammar";
    options.draft_min = options.draft_max = 12;
    fr_engine *engine = start_engine(plain->model, &options);
    assert_int_equal(run_jobs(engine, plain, 0, 1, 0).drafted, 0);
    for (size_t i = FIRST_GRAMMAR_JOB; i < JOB_COUNT; i++)
        assert_in_range(forced_tokens(plain, i), 1, run_jobs(engine, plain, i, 1, 0).accepted);
    fr_engine_free(engine);
}

static void with_random_trees(void **state)
{
    (void)state;
    for (oracle_mode mode = ORACLE_RIGHT; mode <= ORACLE_MIXED; mode++) {
        fr_engine_options options = plain_options();
        options.draft_min = FR_MAX_TREE;
        fr_engine *engine = start_engine(plain->model, &options);
        const oracle *o = add_oracle(engine, plain, mode, 7);
        const outcome total = run_jobs(engine, plain, 0, mode == ORACLE_WRONG ? 3 : JOB_COUNT, 0);
        assert_int_equal(total.accepted, o->accepted);
        assert_int_equal(o->accepted > 0, mode != ORACLE_WRONG);
        assert_int_equal(o->accepted_across_pages > 0, mode != ORACLE_WRONG);
        assert_int_equal(o->rejected > 0, mode != ORACLE_RIGHT);
        assert_int_equal(o->accepted_on_later_branch > 0, mode == ORACLE_MIXED);
        fr_engine_free(engine);
    }
}

static void with_any_threads_and_chunks(void **state)
{
    (void)state;
    static const int32_t CHUNKS[] = {3, 64, 17, 200};
    for (int32_t threads = 1; threads <= 4; threads++) {
        fr_engine_options options = plain_options();
        options.threads = threads;
        options.chunk = CHUNKS[threads - 1];
        options.draft_min = options.draft_max = 3 * threads;
        fr_engine *engine = start_engine(plain->model, &options);
        const oracle *o = add_oracle(engine, plain, ORACLE_MIXED, (uint64_t)threads);
        run_jobs(engine, plain, 0, JOB_COUNT, 0);
        assert_int_equal(fr_pool_size(fr_cpu_of(fr_engine_runner(engine)->pass.backend)->pool),
                         threads);
        assert_true(o->accepted_on_later_branch > 0);
        fr_engine_free(engine);
    }
}

enum { LONG_PROMPT = 7 * FR_PAGE - 6, LONG_ANSWER = 16 };

typedef struct long_answer {
    fr_token tokens[LONG_PROMPT + LONG_ANSWER];
    float logprobs[LONG_ANSWER];
} long_answer;

/* Returns whether threads shared out attention's pages, which leaves partial results behind. */
static bool answer_long_prompt(fr_engine *engine, long_answer *answer)
{
    float *partials = fr_cpu_of(fr_engine_runner(engine)->pass.backend)->partials;
    if (partials) *partials = NAN;
    fr_request_options greedy;
    fr_request_options_init(&greedy, sizeof greedy);
    greedy.temperature = 0;
    greedy.ignore_eos = true;
    greedy.max_tokens = LONG_ANSWER;
    tiny_prompt(1, answer->tokens, LONG_PROMPT);
    fr_error error;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, answer->tokens, LONG_PROMPT, &greedy, &request, &error));
    run_until_idle(engine);
    const fr_result *result = fr_request_result(request);
    memcpy(answer->tokens + LONG_PROMPT, result->tokens, LONG_ANSWER * sizeof(fr_token));
    memcpy(answer->logprobs, result->logprobs, sizeof answer->logprobs);
    fr_request_free(request);
    return partials && !isnan(*partials);
}

/* That takes few rows after more than four pages, and more threads than KV heads. */
static void with_pages_shared_out_among_threads(void **state)
{
    (void)state;
    static const char *const FAMILIES[] = {"llama", "gpt-oss", "deepseek2"};
    for (size_t i = 0; i < FR_COUNT_OF(FAMILIES); i++) {
        fr_model *model = tiny_model_open_family(FAMILIES[i], NULL, i % 2 ? "q8_0" : "f16");
        fr_engine_options options = plain_options();
        fr_engine *engine = start_engine(model, &options);
        long_answer expected;
        assert_false(answer_long_prompt(engine, &expected));
        fr_engine_free(engine);

        options.threads = 3;
        options.draft_min = options.draft_max = 3;
        engine = start_engine(model, &options);
        const oracle_text text = {expected.tokens, FR_COUNT_OF(expected.tokens)};
        const oracle *o = oracle_install(
            engine, (oracle){.mode = ORACLE_MIXED, .seed = 29, .texts = &text, .text_count = 1});
        long_answer got;
        assert_true(answer_long_prompt(engine, &got));
        assert_memory_equal(&got, &expected, sizeof got);
        assert_true(o->accepted > 0);
        fr_engine_free(engine);
        fr_model_close(model);
    }
}

static void with_neighbours_in_the_batch(void **state)
{
    (void)state;
    for (size_t gap = 0; gap <= 2; gap += 2) {
        fr_engine_options options = plain_options();
        options.sequences = JOB_COUNT;
        options.threads = 2;
        options.chunk = 100;
        options.draft_min = options.draft_max = (int32_t)gap * 3;
        fr_engine *engine = start_engine(plain->model, &options);
        if (gap) add_oracle(engine, plain, ORACLE_MIXED, 3);
        const outcome total = run_jobs(engine, plain, 0, JOB_COUNT, gap);
        assert_true(total.most_at_once >= 4);
        assert_int_equal(total.accepted > 0, gap > 0);
        fr_engine_free(engine);
    }
}

static void with_too_few_pages_for_all(void **state)
{
    (void)state;
    fr_engine_options options = plain_options();
    options.sequences = JOB_COUNT;
    options.context = 4 * FR_PAGE;
    options.draft_min = options.draft_max = 5;
    fr_engine *engine = start_engine(plain->model, &options);
    add_oracle(engine, plain, ORACLE_MIXED, 11);
    assert_true(run_jobs(engine, plain, 0, JOB_COUNT, 0).accepted > 0);
    assert_true(fr_engine_get_stats(engine)->pauses > 0);
    fr_engine_free(engine);
}

/* One draft model is nearly the target, and the other has nothing in common with it. */
static void with_a_draft_model(void **state)
{
    (void)state;
    fr_engine_options options = plain_options();
    options.spec = "auto";
    options.draft_model = plain[FR_KV_Q8_0].model;
    options.sequences = 8;
    options.threads = 2;
    options.context = 6 * FR_PAGE;
    options.draft_min = options.draft_max = 4;
    fr_engine *engine = start_engine(plain->model, &options);
    const outcome total = run_jobs(engine, plain, 0, JOB_COUNT, 0);
    assert_true(guesses_of(total, "model").accepted > total.tokens / 3); /* luck gives 5% */
    assert_true(total.most_at_once >= 4 && fr_engine_get_stats(engine)->pauses > 0);
    fr_engine_free(engine);

    options.context = 0;
    engine = start_engine(plain->model, &options);
    assert_int_equal(run_jobs(engine, plain, JOB_COUNT - 8, 8, 0).most_at_once, 8);
    fr_engine_free(engine);

    fr_engine_options planned = options;
    planned.draft_min = 0;
    assert_true(guesses_of(run_all_on_the_simulated_clock(planned), "model").accepted > 0);

    fr_model *stranger = tiny_model_open_family("gemma2", NULL, NULL);
    options.draft_model = planned.draft_model = stranger;
    engine = start_engine(plain->model, &options);
    const fr_drafter_count guesses =
        guesses_of(run_jobs(engine, plain, JOB_COUNT - 4, 2, 1), "model");
    assert_true(guesses.drafted > guesses.accepted);
    fr_engine_free(engine);

    engine = start_engine(plain->model, &planned); /* the real clock may choose any sizes */
    run_jobs(engine, plain, JOB_COUNT - 4, 2, 1);
    fr_engine_free(engine);
    fr_model_close(stranger);
}

static void with_a_reused_prefix(void **state)
{
    (void)state;
    fr_engine_options options = plain_options();
    options.draft_min = options.draft_max = 12;
    fr_engine *engine = start_engine(plain->model, &options);
    add_oracle(engine, plain, ORACLE_MIXED, 5);
    assert_int_equal(run_jobs(engine, plain, 3, 1, 0).cached, 0);
    assert_int_equal(run_jobs(engine, plain, 3, 1, 0).cached, JOBS[3].prompt_size - 1);

    /* A prompt that ends inside the last answer reads KV that trees left behind. */
    const size_t known = 50;
    fr_request_options greedy;
    fr_request_options_init(&greedy, sizeof greedy);
    greedy.temperature = 0;
    greedy.ignore_eos = true;
    greedy.max_tokens = 10;
    run_jobs(engine, plain, 0, 1, 0);
    fr_error error;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, plain->tokens[0], 1 + known, &greedy, &request, &error));
    run_until_idle(engine);
    assert_int_equal(fr_request_result(request)->prompt_cached, known);
    assert_memory_equal(fr_request_result(request)->logprobs, plain->logprobs[0] + known,
                        10 * sizeof(float));
    fr_request_free(request);
    fr_engine_free(engine);
}

/* Every count is what it would be if the other owner had never come, though the text is the same.
 */
static void with_other_owners(void **state)
{
    (void)state;
    enum { ANN = 0, BOB = 7, GUEST = 9, FIRST = FIRST_GRAMMAR_JOB - 1, COUNT = 3 };
    fr_engine_options options = plain_options();
    options.spec = "auto";
    options.draft_min = options.draft_max = 4;
    options.owners = (const uint64_t[]){ANN, BOB};
    options.owner_count = 2;
    fr_engine *engine = start_engine(plain->model, &options);
    const outcome first = run_as(ANN, engine, plain, FIRST, COUNT);
    const outcome again = run_as(ANN, engine, plain, FIRST, COUNT);
    assert_true(again.cached > first.cached && again.accepted > first.accepted + 20);

    const outcome bobs = run_as(BOB, engine, plain, FIRST, COUNT);
    assert_memory_equal(&bobs, &first, sizeof first);
    const outcome bobs_again = run_as(BOB, engine, plain, FIRST, COUNT);
    assert_memory_equal(&bobs_again, &again, sizeof again);

    /* One that is not listed reuses its prompts, but neither learns from others nor teaches. */
    const outcome guests = run_as(GUEST, engine, plain, FIRST, COUNT);
    assert_true(run_as(GUEST, engine, plain, FIRST, COUNT).cached > guests.cached);
    fr_engine_free(engine);
    engine = start_engine(plain->model, &options);
    const outcome guests_alone = run_as(GUEST, engine, plain, FIRST, COUNT);
    assert_memory_equal(&guests_alone, &guests, sizeof guests);
    const outcome after_a_guest = run_as(ANN, engine, plain, FIRST, COUNT);
    assert_memory_equal(&after_a_guest, &first, sizeof first);
    fr_engine_free(engine);
}

static void run_trees_on(const fr_model *model, const answers *expected, size_t first, size_t count)
{
    fr_engine_options options = plain_options();
    options.sequences = 2;
    options.threads = 2;
    options.draft_min = options.draft_max = 9;
    fr_engine *engine = start_engine(model, &options);
    const oracle *o = add_oracle(engine, expected, ORACLE_MIXED, 13);
    run_jobs(engine, expected, first, count, 1);
    assert_true(o->accepted_on_later_branch > 0);
    fr_engine_free(engine);
}

static const char *const TIERS[] = {"portable", "avx2", "avxvnni", "avx512",
                                    "neon",     "i8mm", "emulated"};

static void on_every_tier_and_kv_type(void **state)
{
    (void)state;
    size_t ran = 0;
    for (size_t i = 0; i < FR_COUNT_OF(TIERS); i++) {
        const fr_kernels *kernels = NULL;
        if (fr_kernels_find(TIERS[i], &kernels, NULL) != FR_OK) continue;
        for (size_t kv = 0; kv < FR_COUNT_OF(plain); kv++) {
            fr_model *model =
                tiny_model_open(TIERS[i], fr_model_get_info(plain[kv].model)->kv_type);
            assert_ptr_equal(fr_kernels_of(model->weights), kernels);
            run_trees_on(model, &plain[kv], 1 + kv, 1);
            fr_model_close(model);
        }
        ran++;
    }
    assert_true(ran >= 2);
}

/* Three threads are more than the KV heads, so a lone request's queries are cut into slices. */
static void run_family(const char *family, const char *kv_type, const char *tier)
{
    enum { FIRST = 1, COUNT = 4 };
    static answers expected;
    memset(&expected, 0, sizeof expected);
    decode_plainly(&expected, family, kv_type, FIRST + COUNT);

    fr_engine_options options = plain_options();
    options.sequences = 3;
    options.threads = 3;
    options.chunk = 50;
    options.draft_min = options.draft_max = 11;
    fr_engine *engine = start_engine(expected.model, &options);
    const oracle *o = add_oracle(engine, &expected, ORACLE_MIXED, 19);
    assert_int_equal(run_jobs(engine, &expected, FIRST, COUNT, 1).most_at_once, 3);
    assert_true(run_jobs(engine, &expected, FIRST + COUNT - 1, 1, 0).cached >= FR_PAGE);
    assert_true(o->accepted_on_later_branch > 0 && o->accepted_across_pages > 0 && o->rejected > 0);
    fr_engine_free(engine);

    fr_model *model = tiny_model_open_family(family, tier, kv_type);
    run_trees_on(model, &expected, FIRST, 1);
    fr_model_close(model);
    fr_model_close(expected.model);
}

/* The families take turns at the tiers. Those with most of their own also get a q8_0 cache. */
static void in_every_family(void **state)
{
    (void)state;
    const char *tiers[FR_COUNT_OF(TIERS)];
    size_t count = 0;
    for (size_t i = 0; i < FR_COUNT_OF(TIERS); i++) {
        const fr_kernels *kernels = NULL;
        if (fr_kernels_find(TIERS[i], &kernels, NULL) == FR_OK) tiers[count++] = TIERS[i];
    }
    for (size_t i = 0; count && tiny_family(i); i++)
        run_family(tiny_family(i), "f16", tiers[i % count]);
    static const char *const RICHEST[] = {"gemma2", "gemma4", "deepseek2", "qwen35moe", "gpt-oss"};
    for (size_t i = 0; i < FR_COUNT_OF(RICHEST); i++) run_family(RICHEST[i], "q8_0", "portable");
}

/* The prompt's tokens that came from the cache, when job 3 runs with one adapter. */
static size_t cached_with(fr_engine *engine, const fr_lora *lora, float scale)
{
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = 1;
    options.loras = &(fr_lora_use){lora, .scale = scale};
    options.lora_count = 1;
    fr_error error;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, plain->tokens[3], JOBS[3].prompt_size, &options, &request,
                               &error));
    run_until_idle(engine);
    const size_t cached = fr_request_result(request)->prompt_cached;
    fr_request_free(request);
    return cached;
}

static void run_adapted(answers *expected, const char *family)
{
    enum { COUNT = LORA_MIXES };
    *expected = (answers){.adapted = true};
    decode_plainly(expected, family, "f16", COUNT);
    fr_engine_options options = plain_options();
    options.sequences = COUNT;
    options.threads = 2;
    options.chunk = 150;
    options.draft_min = options.draft_max = 7;
    fr_engine *engine = start_engine(expected->model, &options);
    const oracle *o = add_oracle(engine, expected, ORACLE_MIXED, 23);
    /* The same prompt with other adapters, scales or none is no use to the cache. */
    const size_t reusable = JOBS[3].prompt_size - 1;
    assert_int_equal(cached_with(engine, expected->loras[0], 0), 0);
    assert_int_equal(cached_with(engine, expected->loras[1], 0), reusable);
    assert_int_equal(cached_with(engine, expected->loras[0], 0.5F), 0);
    assert_int_equal(cached_with(engine, expected->loras[1], 0.5F), 0);
    assert_int_equal(cached_with(engine, expected->loras[0], 1), 0);
    assert_int_equal(cached_with(engine, expected->loras[0], 0.5F), reusable);

    assert_true(run_jobs(engine, expected, 0, COUNT, 0).most_at_once >= 4);
    assert_true(run_jobs(engine, expected, COUNT - 1, 1, 0).cached >= FR_PAGE);
    assert_true(o->accepted_on_later_branch > 0);
    fr_engine_free(engine);
    close_model(expected);
}

static void with_adapters_mixed_in_the_batch(void **state)
{
    (void)state;
    static answers expected;
    run_adapted(&expected, "qwen35moe");
    run_adapted(&expected, "llama");
    assert_memory_equal(expected.logprobs[0], plain->logprobs[0], sizeof plain->logprobs[0]);
    for (size_t i = 1; i < LORA_MIXES; i++)
        assert_memory_not_equal(expected.logprobs[i], plain->logprobs[i], 2 * sizeof(float));

    for (size_t i = 0; i < FR_COUNT_OF(TIERS); i++) {
        const fr_kernels *kernels = NULL;
        if (fr_kernels_find(TIERS[i], &kernels, NULL) != FR_OK) continue;
        open_model(&expected, "llama", TIERS[i], "f16");
        run_trees_on(expected.model, &expected, 3, 1);
        close_model(&expected);
    }
}

/* Each drafter that has weights, by its name in `spec`, with the tiny files that it runs on. */
static const struct learned_drafter {
    const char *name;
    const char *family;
    const char *file; /* NULL if the model holds it */
    const char *kv_type;
} LEARNED_DRAFTERS[] = {
    {"model", "llama", "qwen3+foreign", "f16"},  /* other tokens, as the general drafter has */
    {"model", "llama", "qwen35+foreign", "f16"}, /* recurrent too, and with a short window */
    {"eagle", "gemma3", "+eagle", "f16"},        {"mtp", "qwen35+mtp", NULL, "f16"},
    {"mtp", "gemma4", "+assistant", "q8_0"},     {"dflash", "qwen35", "+dflash", "f16"},
    {"dflash", "qwen3", "+dspark", "q8_0"},      {"dflash", "gemma3", "+dflash2", "f16"},
    {"mtp", "nemotron_h_moe+mtp", NULL, "f16"},
};

/* Alone, and then for eight users who pause, with n-grams, grammars and adapters. */
static void run_learned_drafter(const struct learned_drafter *d)
{
    static answers expected;
    expected = (answers){.adapted = true};
    decode_plainly(&expected, d->family, d->kv_type, JOB_COUNT);
    fr_model *draft = d->file ? tiny_head_open(expected.model, d->file) : NULL;
    fr_engine_options options = plain_options();
    options.spec = d->name;
    options.draft_model = draft;
    options.draft_min = options.draft_max = 15;
    fr_engine *engine = start_engine(expected.model, &options);
    /* A random drafter is right mostly where the grammar leaves no choice, if it has that token. */
    size_t forced = 0;
    for (size_t i = FIRST_GRAMMAR_JOB; i < JOB_COUNT; i++) forced += forced_tokens(&expected, i);
    const outcome alone = run_jobs(engine, &expected, FIRST_GRAMMAR_JOB, 3, 0);
    assert_true(guesses_of(alone, d->name).accepted > forced / 2);
    assert_true(run_jobs(engine, &expected, FIRST_GRAMMAR_JOB, 1, 0).cached > 0);
    assert_int_equal(run_as(1, engine, &expected, FIRST_GRAMMAR_JOB, 1).cached, 0);
    assert_true(run_as(1, engine, &expected, FIRST_GRAMMAR_JOB, 1).cached > 0);
    fr_engine_free(engine);

    options.spec = "auto";
    options.sequences = 8;
    options.threads = 2;
    for (size_t i = 0; i < 8; i++) /* room for their prompts, so their answers make some pause */
        options.context += (int32_t)FR_DIV_UP(JOBS[i].prompt_size, FR_PAGE) * FR_PAGE;
    options.chunk = 400;
    options.draft_min = options.draft_max = 5;
    engine = start_engine(expected.model, &options);
    const outcome total = run_jobs(engine, &expected, 0, JOB_COUNT, 0);
    assert_in_range(guesses_of(total, d->name).accepted, 1, total.accepted - 1);
    assert_int_equal(total.most_at_once, 8);
    assert_true(fr_engine_get_stats(engine)->pauses > 0);
    fr_engine_free(engine);
    fr_model_close(draft);
    close_model(&expected);
}

static void with_every_learned_drafter(void **state)
{
    (void)state;
    for (size_t i = 0; i < FR_COUNT_OF(LEARNED_DRAFTERS); i++)
        run_learned_drafter(&LEARNED_DRAFTERS[i]);
}

static void with_weights_left_in_the_file(void **state)
{
    (void)state;
    fr_error error;
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.describe_only = true;
    fr_model *model = NULL;
    assert_ok(fr_model_open(tiny_model_path(), &options, &model, &error));
    assert_true(fr_weights_plan(model->weights, 0).mapped > model->info.weight_bytes * 9 / 10);
    fr_pool *pool = NULL;
    assert_ok(fr_pool_create(1, &pool, &error));
    assert_ok(fr_weights_load(model->weights, pool, NULL, NULL, &error));
    fr_pool_free(pool);
    model->loaded = true;
    run_trees_on(model, plain, 1, 3);
    fr_model_close(model);
}

/* ---- Images ---- */

enum { FIRST_QUESTION, SECOND_QUESTION, OTHER_PICTURE, TWO_PICTURES, CHATS };

typedef struct album {
    fr_model *model;
    fr_chat *chat;
    fr_chat_task *tasks[CHATS];
    seen plain[CHATS];
} album;

static album open_album(tiny_tower sight, const char *tier)
{
    static const char *const REQUESTS[CHATS] = {
        TINY_ASKS("Look", 1, "What is this a picture of, and where was it taken?"),
        TINY_ASKS("Look", 1, "Who is it?"), TINY_ASKS("Look", 2, "Who is it?"),
        "{'messages': [{'role': 'user', 'content': [@2, @1]}]}"};
    album a = {.model = tiny_sight_open(sight, tier)};
    a.chat = tiny_chat_open(a.model, NULL);
    for (size_t i = 0; i < CHATS; i++) a.tasks[i] = tiny_task(a.chat, REQUESTS[i]);
    return a;
}

static void close_album(const album *a)
{
    for (size_t i = 0; i < CHATS; i++) fr_chat_task_free(a->tasks[i]);
    fr_chat_free(a->chat);
    fr_model_close(a->model);
}

/* Returns the guesses that ran. */
static size_t see_all_at_once(const album *a, const seen *expected, fr_engine_options options)
{
    options.sequences = CHATS;
    fr_engine *engine = start_engine(a->model, &options);
    fr_request *requests[CHATS];
    for (size_t i = 0; i < CHATS; i++)
        requests[i] = submit_task(engine, a->tasks[i], short_answer());
    size_t drafted = 0;
    for (size_t i = 0; i < CHATS; i++) {
        const served answer = await_seen(engine, requests[i]).answer;
        assert_int_equal(answer.bits, expected[i].answer.bits);
        drafted += answer.drafted;
    }
    assert_int_equal(fr_engine_get_stats(engine)->images_encoded, 2);
    fr_engine_free(engine);
    return drafted;
}

static void assert_reads_only_the_question(fr_engine *engine, const album *a)
{
    const fr_chat_task *task = a->tasks[SECOND_QUESTION];
    const fr_images *images = fr_chat_task_images(task);
    const fr_kv_span *last = &images->spans[images->span_count - 1];
    const seen again = see(engine, task);
    assert_int_equal(again.answer.bits, a->plain[SECOND_QUESTION].answer.bits);
    assert_int_equal(again.encoded, 0);
    assert_true(again.answer.cached >= last->first + last->count);

    const seen other = see(engine, a->tasks[OTHER_PICTURE]);
    assert_int_equal(other.answer.bits, a->plain[OTHER_PICTURE].answer.bits);
    assert_true(other.answer.cached <= images->spans[0].first);
    fr_engine_free(engine);
}

static void see_again(const album *a)
{
    const fr_engine_options stored = options_for_folder(fresh_folder());
    const char *slot = fresh_folder();
    fr_error error;
    fr_engine *engine = engine_with(a->model, stored);
    see(engine, a->tasks[FIRST_QUESTION]);
    assert_ok(save_task(engine, a->tasks[FIRST_QUESTION], slot, &error));
    fr_engine_free(engine);
    assert_reads_only_the_question(engine_with(a->model, stored), a);

    engine = engine_with(a->model, options_for_folder(NULL));
    assert_ok(restore_slot(engine, NULL, slot, &(fr_slot_progress){0}, &error));
    assert_reads_only_the_question(engine, a);

    engine = engine_with(a->model, options_for_folder(NULL));
    see(engine, a->tasks[FIRST_QUESTION]);
    assert_reads_only_the_question(engine, a);
}

static void with_images_in_every_family(void **state)
{
    (void)state;
    static const tiny_tower RECURRENT = {"qwen3vl_merger", "qwen35"};
    const tiny_tower *sight = NULL;
    for (size_t t = 0; sight != &RECURRENT; t++) {
        sight = tiny_tower_at(t) ? tiny_tower_at(t) : &RECURRENT;
        album a = open_album(*sight, NULL);
        for (size_t i = 0; i < CHATS; i++)
            a.plain[i] = see_anew(a.model, plain_options(), a.tasks[i]);
        assert_int_not_equal(a.plain[SECOND_QUESTION].answer.bits,
                             a.plain[OTHER_PICTURE].answer.bits);

        fr_engine_options options = plain_options();
        options.threads = 3;
        options.chunk = 7;
        options.spec = "auto";
        options.draft_min = options.draft_max = 4;
        assert_true(see_all_at_once(&a, a.plain, options) > 0);
        see_again(&a);

        const album portable = open_album(*sight, "portable");
        assert_int_equal(
            see_anew(portable.model, plain_options(), portable.tasks[SECOND_QUESTION]).answer.bits,
            a.plain[SECOND_QUESTION].answer.bits);
        close_album(&portable);
        close_album(&a);
    }
}

static void with_every_drafter_after_an_image(void **state)
{
    (void)state;
    static const struct {
        tiny_tower sight;
        const char *spec;
        const char *drafters[3]; /* with none, its own MTP layer */
    } CASES[] = {
        {{"qwen3vl_merger", "qwen35+mtp"}, "mtp", {NULL}},
        {{"qwen3vl_merger", "qwen3vl"}, "model", {"qwen3", "qwen3+foreign"}},
        {{"gemma3", "gemma3"}, "eagle", {"+eagle"}},
        {{"qwen2vl_merger", "qwen2vl"}, "dflash", {"+dflash"}},
        {{"gemma4uv", "gemma4"}, "mtp", {"+assistant"}},
    };
    for (size_t c = 0; c < FR_COUNT_OF(CASES); c++) {
        album a = open_album(CASES[c].sight, NULL);
        for (size_t i = 0; i < CHATS; i++)
            a.plain[i] = see_anew(a.model, plain_options(), a.tasks[i]);
        for (size_t d = 0; d == 0 || CASES[c].drafters[d]; d++) {
            const char *name = CASES[c].drafters[d];
            fr_model *drafter = name ? tiny_head_open(a.model, name) : NULL;
            fr_engine_options options = plain_options();
            options.spec = CASES[c].spec;
            options.draft_model = drafter;
            options.draft_min = options.draft_max = 4;
            assert_true(see_all_at_once(&a, a.plain, options) > 0);
            fr_model_close(drafter);
        }
        close_album(&a);
    }
}

static void whatever_rounding_the_host_program_set(void **state)
{
    (void)state;
    tiny_model_path();
    fesetround(FE_TOWARDZERO);
    fr_model *model = tiny_model_open(NULL, NULL);
    run_trees_on(model, plain, 1, 2);
    fr_model_close(model);
    assert_int_equal(fegetround(), FE_TOWARDZERO);
    fesetround(FE_TONEAREST);
}

/* Arguments name the tests to run, for an emulator that is too slow for them all. */
int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_machine_gives_the_stored_bits),
        cmocka_unit_test(with_the_default_drafters),
        cmocka_unit_test(with_stateful_samplers_and_grammars),
        cmocka_unit_test(with_text_that_a_grammar_forces),
        cmocka_unit_test(with_random_trees),
        cmocka_unit_test(with_any_threads_and_chunks),
        cmocka_unit_test(with_pages_shared_out_among_threads),
        cmocka_unit_test(with_neighbours_in_the_batch),
        cmocka_unit_test(with_too_few_pages_for_all),
        cmocka_unit_test(with_a_draft_model),
        cmocka_unit_test(with_a_reused_prefix),
        cmocka_unit_test(with_other_owners),
        cmocka_unit_test(on_every_tier_and_kv_type),
        cmocka_unit_test(in_every_family),
        cmocka_unit_test(with_adapters_mixed_in_the_batch),
        cmocka_unit_test(with_every_learned_drafter),
        cmocka_unit_test(with_images_in_every_family),
        cmocka_unit_test(with_every_drafter_after_an_image),
        cmocka_unit_test(with_weights_left_in_the_file),
        cmocka_unit_test(whatever_rounding_the_host_program_set),
    };
    struct CMUnitTest chosen[FR_COUNT_OF(tests)];
    size_t count = 0;
    for (size_t i = 0; i < FR_COUNT_OF(tests); i++) {
        bool wanted = argc == 1;
        for (int a = 1; a < argc; a++) wanted |= strcmp(argv[a], tests[i].name) == 0;
        if (wanted) chosen[count++] = tests[i];
    }
    if (count + 1 < (size_t)argc) {
        print_error("each argument should name a different test\n");
        return 1;
    }
    return _cmocka_run_group_tests("tests", chosen, count, decode_plain_answers,
                                   free_plain_answers);
}
