/* What requests take over from each other, and that it changes no bit: with full attention, with
 * sliding windows and with recurrent state. Also who gets the rows of a pass. */
#include <math.h>
#include <string.h>

#include "backend/device.h"
#include "engine/engine.h"
#include "support/oracle.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { LONGEST = 320, TEXTS = 6, ANSWER = 24, TOP = 2, SYSTEM = 100 };

/* All begin with one system message. The last is the first with another seed. */
static const size_t PROMPTS[TEXTS] = {150, 128, 190, 117, 290, 150};

typedef struct known {
    fr_model *model;
    fr_token tokens[TEXTS][LONGEST];
    float logprobs[TEXTS][ANSWER];
    fr_logprob tops[TEXTS][ANSWER * TOP];
    oracle_text texts[TEXTS];
} known;

static known llama, windowed, hybrid, mamba, convolving;

static fr_engine_options settings(int32_t sequences)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.spec = "none";
    options.threads = 1;
    options.context = 2 * TINY_CONTEXT;
    options.sequences = sequences;
    options.draft_min = options.draft_max = 5;
    return options;
}

static fr_engine *start(const known *k, fr_engine_options options)
{
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(k->model, &options, &engine, &error));
    if (options.draft_max == 0) return engine;
    oracle_install(engine, (oracle){.mode = ORACLE_MIXED, .texts = k->texts, .text_count = TEXTS});
    return engine;
}

static fr_request_options sampling(size_t text)
{
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = ANSWER;
    options.ignore_eos = true;
    options.top_logprobs = TOP;
    options.seed = text;
    return options;
}

static fr_request *submit_tokens(fr_engine *engine, const fr_token *tokens, size_t count,
                                 fr_request_options options)
{
    fr_error error;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, tokens, count, &options, &request, &error));
    return request;
}

static fr_request *submit(fr_engine *engine, const known *k, size_t text)
{
    return submit_tokens(engine, k->tokens[text], PROMPTS[text], sampling(text));
}

static void step(fr_engine *engine)
{
    fr_error error;
    assert_ok(fr_engine_step(engine, &error));
}

static void drain(fr_engine *engine)
{
    while (fr_engine_busy(engine)) step(engine);
    assert_int_equal(fr_engine_get_stats(engine)->pages_in_use, 0);
}

/* Frees the request, and returns how much of its prompt was cached. */
static size_t check(fr_request *request, const known *k, size_t text)
{
    const fr_result *result = fr_request_result(request);
    const size_t count = result->finish == FR_FINISH_CANCELLED ? result->token_count : ANSWER;
    assert_int_equal(result->token_count, count);
    assert_memory_equal(result->tokens, k->tokens[text] + PROMPTS[text], count * sizeof(fr_token));
    assert_memory_equal(result->logprobs, k->logprobs[text], count * sizeof(float));
    assert_memory_equal(result->top_logprobs, k->tops[text], count * TOP * sizeof(fr_logprob));
    const size_t cached = result->prompt_cached;
    fr_request_free(request);
    return cached;
}

static size_t run(fr_engine *engine, const known *k, size_t text)
{
    fr_request *request = submit(engine, k, text);
    drain(engine);
    return check(request, k, text);
}

static void write_words(uint64_t seed, fr_token *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tokens[i] = TINY_FIRST_BYTE + (fr_token)random_below(&seed, 256);
}

static void answer_plainly(known *k, fr_model *model)
{
    k->model = model;
    fr_engine_options options = settings(1);
    options.draft_min = options.draft_max = 0;
    for (size_t i = 0; i < TEXTS; i++) {
        fr_token *tokens = k->tokens[i];
        write_words(99, tokens, SYSTEM);
        tokens[SYSTEM - 1] = TINY_EOS;
        write_words(i % (TEXTS - 1), tokens + SYSTEM, PROMPTS[i] - SYSTEM);
        tokens[SYSTEM] = TINY_FIRST_BYTE + (fr_token)(i % (TEXTS - 1));
        fr_engine *engine = start(k, options);
        fr_request *request = submit(engine, k, i);
        drain(engine);
        const fr_result *result = fr_request_result(request);
        memcpy(tokens + PROMPTS[i], result->tokens, ANSWER * sizeof *tokens);
        memcpy(k->logprobs[i], result->logprobs, sizeof k->logprobs[i]);
        memcpy(k->tops[i], result->top_logprobs, sizeof k->tops[i]);
        k->texts[i] = (oracle_text){tokens, PROMPTS[i] + ANSWER};
        fr_request_free(request);
        fr_engine_free(engine);
    }
}

static int set_up(void **state)
{
    (void)state;
    answer_plainly(&llama, tiny_model_open(NULL, NULL));
    answer_plainly(&windowed, tiny_model_open_family("gemma3", NULL, NULL));
    answer_plainly(&hybrid, tiny_model_open_family("qwen35", NULL, NULL));
    answer_plainly(&mamba, tiny_model_open_family("nemotron_h", NULL, NULL));
    answer_plainly(&convolving, tiny_model_open_family("lfm2moe", NULL, NULL));
    assert_in_range(windowed.model->kv.window, 2, SYSTEM);
    assert_true(hybrid.model->shape.recurrent.layers > 0);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fr_model_close(llama.model);
    fr_model_close(windowed.model);
    fr_model_close(hybrid.model);
    fr_model_close(mamba.model);
    fr_model_close(convolving.model);
    return 0;
}

static void later_requests_start_where_they_first_differ(void **state)
{
    const known *k = *state;
    fr_engine *engine = start(k, settings(1));
    assert_int_equal(run(engine, k, 0), 0);
    assert_int_equal(run(engine, k, 2), SYSTEM);
    assert_int_equal(run(engine, k, TEXTS - 1), PROMPTS[0] - 1);
    assert_int_equal(fr_engine_get_stats(engine)->checkpoints > 0,
                     k->model->shape.recurrent.layers > 0);

    /* The next turn takes over what trees left of the whole answer. */
    fr_request_options options = sampling(2);
    options.max_tokens = 1;
    fr_request *next = submit_tokens(engine, k->tokens[2], k->texts[2].count, options);
    options.fresh = true;
    fr_request *afresh = submit_tokens(engine, k->tokens[2], k->texts[2].count, options);
    drain(engine);
    assert_int_equal(fr_request_result(next)->prompt_cached, k->texts[2].count - 1);
    assert_int_equal(fr_request_result(afresh)->prompt_cached, 0);
    assert_memory_equal(fr_request_result(next)->top_logprobs,
                        fr_request_result(afresh)->top_logprobs, TOP * sizeof(fr_logprob));
    fr_request_free(next);
    fr_request_free(afresh);
    fr_engine_free(engine);
}

static void twins_read_their_common_tokens_once(void **state)
{
    const known *k = *state;
    fr_engine_options options = settings(TEXTS);
    options.chunk = 30;
    fr_engine *engine = start(k, options);
    fr_request *requests[TEXTS];
    size_t distinct = SYSTEM + 1;
    size_t unshared_pages = 0;
    for (size_t i = 0; i < TEXTS; i++) {
        requests[i] = submit(engine, k, i);
        distinct += i + 1 < TEXTS ? PROMPTS[i] - SYSTEM : 0;
    }
    while (!fr_request_result(requests[TEXTS - 1])->running) step(engine);
    for (size_t i = 0; i < TEXTS; i++)
        unshared_pages += fr_request_sequence(requests[i])->kv.page_count;
    assert_true(fr_engine_get_stats(engine)->pages_in_use + 2 <= unshared_pages);
    drain(engine);
    assert_int_equal(fr_engine_get_stats(engine)->prompt_tokens, distinct);
    for (size_t i = 0; i < TEXTS; i++) check(requests[i], k, i);
    fr_engine_free(engine);
}

static void a_retry_goes_on_where_a_cancelled_prompt_stopped(void **state)
{
    const known *k = *state;
    fr_engine_options options = settings(1);
    options.chunk = 70;
    options.checkpoint_mib = 0;
    fr_engine *engine = start(k, options);
    fr_request *request = submit(engine, k, 4);
    for (size_t i = 0; i < 3; i++) step(engine);
    assert_int_equal(fr_request_result(request)->prompt_read, 210);
    fr_request_free(request);
    assert_int_equal(run(engine, k, 4), 210);
    fr_engine_free(engine);
}

static void without_checkpoints_only_full_attention_goes_back(void **state)
{
    const known *k = *state;
    fr_engine_options options = settings(1);
    options.chunk = 16;
    options.checkpoint_mib = 0;
    fr_engine *engine = start(k, options);
    run(engine, k, 2);
    run(engine, k, 4);
    fr_token other[LONGEST];
    write_words(7, other, LONGEST);
    fr_request *between = submit_tokens(engine, other, 200, sampling(0));
    assert_int_equal(run(engine, k, 1), k == &llama ? SYSTEM : 0);
    fr_request_free(between);
    fr_engine_free(engine);
}

static void a_crowd_with_too_few_pages_gets_the_same_bits(void **state)
{
    const known *k = *state;
    enum { CROWD = 8 };
    for (uint64_t round = 0; round < 3; round++) {
        uint64_t seed = round;
        fr_engine_options options = settings(5);
        options.context = 5 * FR_PAGE;
        options.chunk = 50;
        options.checkpoint_mib = round == 1 ? 0 : -1;
        options.isolate = round == 2;
        fr_engine *engine = start(k, options);
        fr_request *requests[CROWD];
        size_t texts[CROWD];
        for (size_t i = 0; i < CROWD; i++) {
            texts[i] = i < 4 ? 2 * (i % 2) + 1 : random_below(&seed, TEXTS);
            requests[i] = submit(engine, k, texts[i]);
            for (size_t steps = i < 3 ? 0 : random_below(&seed, 6); steps > 0; steps--)
                step(engine);
            if (i > 4 && i % 3 == 0) fr_request_cancel(requests[1 + random_below(&seed, i)]);
        }
        drain(engine);
        size_t cached = 0;
        for (size_t i = 0; i < CROWD; i++) cached += check(requests[i], k, texts[i]);
        const fr_engine_stats *stats = fr_engine_get_stats(engine);
        assert_int_equal(stats->cached_tokens, cached);
        assert_true(options.isolate ? cached == 0 : cached > 0 || options.checkpoint_mib == 0);
        assert_true(stats->pauses > 0 && stats->accepted_tokens > 0);
        fr_engine_free(engine);
    }
}

static void a_scored_prompt_has_the_bits_of_generation(void **state)
{
    const known *k = *state;
    fr_engine *engine = start(k, settings(3));
    fr_request *beside = submit(engine, k, 0);
    step(engine);
    fr_request *scored[2];
    for (size_t i = 0; i < 2; i++) {
        fr_request_options options = sampling(0);
        options.prompt_logprobs = true;
        options.max_tokens = (int32_t)i;
        scored[i] = submit_tokens(engine, k->tokens[i], k->texts[i].count, options);
    }
    drain(engine);
    for (size_t i = 0; i < 2; i++) {
        const fr_result *result = fr_request_result(scored[i]);
        assert_int_equal(result->token_count, i);
        assert_int_equal(result->prompt_logprob_count, k->texts[i].count - 1);
        assert_memory_equal(result->prompt_logprobs + PROMPTS[i] - 1, k->logprobs[i],
                            sizeof k->logprobs[i]);
        assert_memory_equal(result->prompt_top_logprobs + (PROMPTS[i] - 1) * TOP, k->tops[i],
                            sizeof k->tops[i]);
    }
    assert_memory_equal(fr_request_result(scored[0])->prompt_logprobs,
                        fr_request_result(scored[1])->prompt_logprobs,
                        (SYSTEM - 1) * sizeof(float));
    check(beside, k, 0);
    fr_request_free(scored[0]);
    fr_request_free(scored[1]);
    fr_engine_free(engine);
}

static void a_request_that_fails_spoils_nothing_for_others(void **state)
{
    const known *k = *state;
    fr_logit_bias bans[TINY_VOCABULARY];
    for (fr_token i = 0; i < TINY_VOCABULARY; i++) bans[i] = (fr_logit_bias){i, -INFINITY};
    fr_request_options options = sampling(0);
    options.logit_bias = bans;
    options.logit_bias_count = TINY_VOCABULARY;
    fr_engine *engine = start(k, settings(2));
    fr_request *failing = submit_tokens(engine, k->tokens[3], PROMPTS[3], options);
    fr_request *twin = submit(engine, k, 3);
    fr_error error;
    assert_fails(fr_engine_step(engine, &error), FR_ERR_ARGUMENT, "ban every token");
    assert_string_equal(fr_request_result(failing)->error, error.message);
    assert_int_equal(fr_engine_get_stats(engine)->waiting, 1);
    drain(engine);
    assert_null(fr_request_result(twin)->error);
    assert_int_equal(check(twin, k, 3), PROMPTS[3] - 1);
    fr_request_free(failing);
    fr_engine_free(engine);
}

static void checkpoints_stay_within_their_bytes(void **state)
{
    (void)state;
    fr_engine_options options = settings(1);
    options.checkpoint_mib = 1;
    const size_t fit = (1 << 20) / fr_recurrent_slot_bytes(&hybrid.model->shape.recurrent);
    fr_engine *engine = start(&hybrid, options);
    for (size_t i = 0; i < fit + 3; i++) {
        const fr_token token = (fr_token)i;
        fr_request_options one = sampling(0);
        one.max_tokens = 1;
        fr_request *request = submit_tokens(engine, &token, 1, one);
        drain(engine);
        fr_request_free(request);
    }
    assert_int_equal(fr_engine_get_stats(engine)->checkpoints, fit + 1); /* and the idle seat's */
    fr_engine_free(engine);
}

static void a_huge_prompt_holds_up_neither_streams_nor_short_prompts(void **state)
{
    (void)state;
    fr_engine *engine = start(&llama, settings(3));
    fr_token words[TINY_CONTEXT];
    write_words(5, words, TINY_CONTEXT);
    fr_request *stream = submit(engine, &llama, 3);
    step(engine);
    fr_request *huge = submit_tokens(engine, words, TINY_CONTEXT, sampling(0));
    fr_request *brief = submit_tokens(engine, words + 1, 60, sampling(0));
    for (size_t i = 0; i < 2; i++) {
        const fr_result streamed = *fr_request_result(stream);
        const size_t read = fr_request_result(huge)->prompt_read;
        step(engine);
        assert_true(fr_request_result(stream)->token_count > streamed.token_count);
        assert_true(fr_request_result(huge)->prompt_read > read);
        assert_true(fr_engine_runner(engine)->batch.rows <= FR_PAGE);
    }
    assert_int_equal(fr_request_result(brief)->token_count, 1);
    fr_request_free(huge);
    fr_request_free(brief);
    drain(engine);
    check(stream, &llama, 3);
    fr_engine_free(engine);
}

static void windows_take_no_more_pages_for_a_longer_context(void **state)
{
    (void)state;
    fr_engine_options options = settings(1);
    options.checkpoint_mib = 0;
    options.chunk = 16;
    fr_engine *engine = start(&windowed, options);
    assert_true(fr_engine_runner(engine)->pass.backend->options.window_pages * FR_PAGE <
                PROMPTS[4]);
    run(engine, &windowed, 4);
    fr_engine_free(engine);
}

#define ON(k, test) \
    { \
#test " (" #k ")", test, NULL, NULL, &(k) \
    }
#define ON_ALL(test) \
    ON(llama, test), ON(windowed, test), ON(hybrid, test), ON(mamba, test), ON(convolving, test)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_ALL(later_requests_start_where_they_first_differ),
        ON_ALL(twins_read_their_common_tokens_once),
        ON_ALL(a_retry_goes_on_where_a_cancelled_prompt_stopped),
        ON_ALL(without_checkpoints_only_full_attention_goes_back),
        ON_ALL(a_crowd_with_too_few_pages_gets_the_same_bits),
        ON_ALL(a_scored_prompt_has_the_bits_of_generation),
        ON_ALL(a_request_that_fails_spoils_nothing_for_others),
        cmocka_unit_test(checkpoints_stay_within_their_bytes),
        cmocka_unit_test(a_huge_prompt_holds_up_neither_streams_nor_short_prompts),
        cmocka_unit_test(windows_take_no_more_pages_for_a_longer_context),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
