/* Each sampler against values worked out from its definition, and the inputs that broke others. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "support/sampling.h"
#include "support/testing.h"
#include "support/tiny_model.h"

#define OUT (-INFINITY)
#define ROW(...) ((const float[]){__VA_ARGS__})

enum { SIZE = 4 };

/* ln of 0.4, 0.25, 0.2 and 0.15. Their entropy is 1.3195, and their surprise in bits is 1.32, 2,
 * 2.32 and 2.74. */
static const float LN[SIZE] = {-0.9162907F, -1.3862944F, -1.6094379F, -1.8971200F};

static void assert_row(const float *found, const float *expected)
{
    for (size_t i = 0; i < SIZE; i++) {
        if (found[i] != expected[i] && !(fabsf(found[i] - expected[i]) < 2e-3F))
            fail_msg("token %zu has %g, expected %g", i, found[i], expected[i]);
    }
}

/* The history is spelled in letters, from A for token 0. */
static void expect(const fr_request_options *o, const char *history, const float *logits,
                   const float *expected)
{
    workbench *bench = workbench_open(o, NULL, SIZE);
    for (; *history; history++) bench->history[bench->history_count++] = *history - 'A';
    for (int twice = 0; twice < 2; twice++) {
        workbench_choose(bench, logits);
        assert_row(bench->left, expected);
    }
    workbench_close(bench);
}

/* Checks which of LN stay, on the whole row and again after a filter has made it a list. */
static void expect_kept(fr_request_options o, const char *order, const char *kept)
{
    float expected[SIZE];
    for (int i = 0; i < SIZE; i++) expected[i] = strchr(kept, 'A' + i) ? LN[i] : OUT;
    o.samplers = order + 1;
    expect(&o, "", LN, expected);
    o.samplers = order;
    o.top_n_sigma = o.top_n_sigma > 0 ? o.top_n_sigma : 100;
    expect(&o, "", LN, expected);
}

static void logit_bias_adds_up(void **state)
{
    (void)state;
    const fr_logit_bias biases[] = {{0, 1}, {3, OUT}, {0, 0.5F}, {3, INFINITY}, {99, 1}, {-1, 1}};
    fr_request_options o = samplers_off();
    o.logit_bias = biases;
    o.logit_bias_count = FR_COUNT_OF(biases);
    expect(&o, "", ROW(1, 2, 0, 9), ROW(2.5F, 2, 0, OUT));
    o.temperature = 0;
    expect(&o, "", ROW(1, 2, 0, 9), ROW(2.5F, OUT, OUT, OUT));
    o.logit_bias = &biases[3];
    o.logit_bias_count = 1;
    expect(&o, "", ROW(1, 2, 0, -9), ROW(OUT, OUT, OUT, 1e30F));
}

static void penalties_count_the_window(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.repeat_penalty = 2;
    o.frequency_penalty = 0.25F;
    o.presence_penalty = 0.5F;
    expect(&o, "CABA", ROW(4, -1, 0, 3), ROW(1, -2.75F, -0.75F, 3));
    o.repeat_last_n = 2;
    expect(&o, "CABA", ROW(4, -1, 0, 3), ROW(1.25F, -2.75F, 0, 3));
    o.repeat_last_n = 0;
    expect(&o, "CABA", ROW(4, -1, 0, 3), ROW(4, -1, 0, 3));
    o.repeat_last_n = -1;
    o.top_k = 2;
    expect(&o, "CABA", ROW(4, -1, 2, 3), ROW(1, OUT, OUT, 3));
    o.samplers = "top_k;penalties";
    expect(&o, "CABA", ROW(3, -1, 4, 2), ROW(0.5F, OUT, 1.25F, OUT));
}

static void dry_grows_with_the_repeat(void **state)
{
    (void)state;
    const float *zeros = ROW(0, 0, 0, 0);
    fr_request_options o = samplers_off();
    o.dry_multiplier = 0.8F;
    expect(&o, "ABCAB", zeros, ROW(0, 0, -0.8F, 0));
    expect(&o, "ABCDABC", zeros, ROW(0, 0, 0, -1.4F));
    expect(&o, "AAAAA", zeros, ROW(-2.45F, 0, 0, 0));
    expect(&o, "DABCCABDDAB", zeros, ROW(0, 0, -1.4F, -0.8F));
    expect(&o, "ABCB", zeros, zeros);
    o.dry_allowed_length = 1;
    expect(&o, "ABCB", zeros, ROW(0, 0, -0.8F, 0));
    o.dry_penalty_last_n = 4;
    expect(&o, "ABCAB", zeros, ROW(0, 0, -0.8F, 0));
    o.dry_base = 1e30F; /* the exponent stops at 1, short of overflow */
    o.dry_multiplier = 1e-30F;
    expect(&o, "AAAA", zeros, ROW(-1, 0, 0, 0));
}

/* DRY's penalty on the byte `next`, after a text in the tiny model's tokens. */
static float dry_penalty(const fr_tokenizer *tokenizer, const char *breaker, const char *text,
                         const char *next)
{
    static const float ZEROS[TINY_VOCABULARY];
    fr_request_options o = samplers_off();
    o.dry_multiplier = 1;
    o.dry_base = 2;
    o.dry_sequence_breakers = &breaker;
    o.dry_sequence_breaker_count = 1;
    workbench *bench = workbench_open(&o, tokenizer, TINY_VOCABULARY);
    for (; *text; text++) bench->history[bench->history_count++] = TINY_FIRST_BYTE + *text;
    workbench_choose(bench, ZEROS);
    const float penalty = -bench->left[TINY_FIRST_BYTE + *next];
    workbench_close(bench);
    return penalty;
}

static void dry_stops_at_breakers(void **state)
{
    const fr_tokenizer *tokenizer = fr_model_tokenizer(*state);
    assert_float_equal(dry_penalty(tokenizer, "*", "VWXYZ!VWXYZ", "!"), 8, 1e-4);
    assert_float_equal(dry_penalty(tokenizer, "W", "VWXYZ!VWXYZ", "!"), 2, 1e-4);
    assert_float_equal(dry_penalty(tokenizer, "WX", "VWXYZ!VWXYZ", "!"), 1, 1e-4);
    assert_float_equal(dry_penalty(tokenizer, "WY", "VWXYZ!VWXYZ", "!"), 8, 1e-4);
    assert_float_equal(dry_penalty(tokenizer, "Y", "VWXYZ!VWXYZ", "!"), 0, 1e-4);
    assert_float_equal(dry_penalty(tokenizer, "!", "!VWX!VWX", "!"), 0, 1e-4);
}

static void top_n_sigma_ignores_banned_tokens(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.top_n_sigma = 1; /* the deviation of 3, 2 and -9 is 5.44 */
    expect(&o, "", ROW(3, 2, -9, OUT), ROW(3, 2, OUT, OUT));
    o.top_n_sigma = 0.18F;
    expect(&o, "", ROW(3, 2, -9, OUT), ROW(3, OUT, OUT, OUT));
    o.top_n_sigma = 2.21F;
    expect(&o, "", ROW(3, 2, -9, OUT), ROW(3, 2, -9, OUT));
}

static void top_k_prefers_low_ids(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.top_k = 2;
    expect_kept(o, "sk", "AB");
    expect(&o, "", ROW(1, 1, 2, 1), ROW(1, OUT, 2, OUT));
    o.top_k = 9;
    expect_kept(o, "sk", "ABCD");
}

static void top_p_reaches_its_mass(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.top_p = 0.5F;
    expect(&o, "", ROW(0, 0, 0, 0), ROW(0, 0, OUT, OUT));
    o.top_p = 0.64F;
    expect_kept(o, "sp", "AB");
    o.top_p = 0.66F;
    expect_kept(o, "sp", "ABC");
    o.top_p = -1;
    expect_kept(o, "sp", "A");
    o.min_keep = 3;
    expect_kept(o, "sp", "ABC");
}

static void min_p_always_keeps_the_best(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.min_p = 0.49F;
    expect_kept(o, "sm", "ABC");
    o.min_p = 0.51F;
    expect_kept(o, "sm", "AB");
    o.min_p = 1.5F;
    expect_kept(o, "sm", "A");
    o.min_p = 1;
    o.top_logprobs = 4;
    expect_kept(o, "sm", "A");
    o.min_keep = 2;
    expect_kept(o, "sm", "AB");
}

/* By distance from the entropy, the order is B (0.07), C (0.29), A (0.40), D (0.58). */
static void typical_may_drop_the_best(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.typical_p = 0.5F;
    expect_kept(o, "sy", "ABC");
    expect(&o, "", ROW(0, 0, 0, 0), ROW(0, 0, 0, OUT)); /* it must exceed the mass */
    o.top_p = 0.4F; /* what follows must not take its order for sorted */
    expect_kept(o, "syp", "A");
    o.top_k = 1;
    expect_kept(o, "syk", "A");
    o.typical_p = 0.3F;
    expect_kept(o, "sy", "BC");
    o.typical_p = 0.1F;
    expect_kept(o, "sy", "B");
    o.min_keep = 2;
    expect_kept(o, "sy", "BC");
}

static void xtc_spares_the_least_of_the_top_choices(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.xtc_probability = 1;
    o.xtc_threshold = 0.19F;
    expect_kept(o, "sx", "CD");
    o.min_keep = 3;
    expect_kept(o, "sx", "ABCD");
    o.xtc_threshold = 0.21F;
    expect_kept(o, "sx", "BCD");
    o.xtc_threshold = 0.3F;
    expect_kept(o, "sx", "ABCD");
}

static void temperature_divides(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.temperature = 0.5F;
    expect(&o, "", ROW(1, -2, OUT, 0), ROW(2, -4, OUT, 0));
    o.min_p = 0.2F; /* sees a gap of 1 first, and of 2 afterwards */
    expect(&o, "", ROW(1, -2, OUT, 0), ROW(2, OUT, OUT, 0));
    o.samplers = "Temp; min-p";
    expect(&o, "", ROW(1, -2, OUT, 0), ROW(2, OUT, OUT, OUT));
    for (size_t i = 0; i < 3; i++) {
        o.temperature = ROW(0, -1, 1e-40F)[i];
        expect(&o, "", ROW(1, 3, 3, 0), ROW(OUT, 3, OUT, OUT));
    }
}

static void greedy_comes_after_the_filters(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.temperature = 0;
    o.typical_p = 0.3F;
    expect_kept(o, "syt", "B");
    o.xtc_probability = 1;
    o.top_k = 3;
    expect_kept(o, "skxt", "C");
}

/* The entropy is 0.9518 of ln 4, so the temperature is 0.5 + 0.9518^2 = 1.4059. */
static void dynamic_temperature_follows_the_entropy(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.dynatemp_range = 0.5F;
    o.dynatemp_exponent = 2;
    expect(&o, "", LN, ROW(-0.6517F, -0.9860F, -1.1448F, -1.3494F));
    expect(&o, "", ROW(3, 3, OUT, OUT), ROW(2, 2, OUT, OUT));
    expect(&o, "", ROW(200, 0, 0, 0), ROW(400, 0, 0, 0));
}

static void mirostat_2_moves_only_on_accept(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.mirostat = 2;
    o.mirostat_tau = 1.1F;
    o.mirostat_eta = 0.5F;
    o.top_k = 1; /* the list is not used */
    workbench *bench = workbench_open(&o, NULL, SIZE);
    const fr_token token = workbench_choose(bench, LN).token;
    assert_int_equal(workbench_choose(bench, LN).token, token);
    assert_row(bench->left, ROW(LN[0], LN[1], OUT, OUT));
    assert_float_equal(bench->chain.mirostat_limit, 2.2, 1e-6);
    workbench_accept(bench, token); /* -log2 of 0.4 / 0.65 is 0.7004, and of the rest 1.3785 */
    assert_float_equal(bench->chain.mirostat_limit, token == 0 ? 2.3998 : 2.0607, 1e-4);
    workbench_close(bench);
    o.mirostat_tau = 0.1F;
    expect(&o, "", LN, ROW(LN[0], OUT, OUT, OUT));
}

/* With p proportional to rank^-2 over 200 tokens and mu = 8, k = sqrt(256 / 0.995) = 16.04. */
static void mirostat_1_fits_zipfs_law(void **state)
{
    (void)state;
    float logits[200];
    for (size_t i = 0; i < FR_COUNT_OF(logits); i++) logits[i] = -2 * logf((float)i + 1);
    fr_request_options o = samplers_off();
    o.mirostat = 1;
    o.mirostat_tau = 4;
    workbench *bench = workbench_open(&o, NULL, FR_COUNT_OF(logits));
    const fr_token token = workbench_choose(bench, logits).token;
    assert_int_equal(bench->scratch.count, 16);
    workbench_accept(bench, token); /* the 16 weigh 1.58435 */
    assert_float_equal(bench->chain.mirostat_limit,
                       8 - 0.1 * (log2(1.58435 * (token + 1) * (token + 1)) - 4), 1e-4);
    workbench_close(bench);
    expect(&o, "", ROW(0, 0, 0, OUT), ROW(0, 0, 0, OUT));
    expect(&o, "", ROW(OUT, 1, OUT, OUT), ROW(OUT, 1, OUT, OUT));
}

/* The distances from 0.25 are 1/2, 0, 1/6 and 1/3 of the width. */
static void adaptive_p_aims_at_its_target(void **state)
{
    (void)state;
    fr_request_options o = samplers_off();
    o.adaptive_target = 0.25F;
    o.adaptive_decay = 0.5F;
    expect(&o, "", LN, LN);
    o.samplers = "adaptive_p;top_k";
    workbench *bench = workbench_open(&o, NULL, SIZE);
    const fr_token token = workbench_choose(bench, LN).token;
    assert_row(bench->left, ROW(3.3333F, 5, 4.7619F, 4.1667F));
    workbench_accept(bench, token);
    assert_float_equal(bench->chain.adaptive_sum, expf(LN[token]) + 0.25F, 1e-6);
    assert_float_equal(bench->chain.adaptive_weight, 2, 1e-6);
    bench->chain.adaptive_sum = 0.2; /* the average was low, so it aims at 0.4 */
    workbench_choose(bench, LN);
    assert_row(bench->left, ROW(5, 3.3333F, 2.3333F, 1.2121F));
    workbench_close(bench);
    o.top_k = 1; /* it runs last, wherever it is listed: 5 - 10 * 2.5^2 / 3.5 */
    expect(&o, "", LN, ROW(-12.857F, OUT, OUT, OUT));
}

static void ignore_eos_bans_the_end(void **state)
{
    float logits[TINY_VOCABULARY] = {[TINY_EOS] = 50, [7] = 30};
    fr_request_options o = samplers_off();
    o.ignore_eos = true;
    workbench *bench = workbench_open(&o, fr_model_tokenizer(*state), TINY_VOCABULARY);
    const fr_logprob choice = workbench_choose(bench, logits);
    assert_int_equal(choice.token, 7);
    assert_float_equal(choice.logprob, -20, 1e-5); /* the model's own */
    workbench_close(bench);
}

static int set_up(void **state)
{
    *state = tiny_model_open(NULL, NULL);
    return 0;
}

static int tear_down(void **state)
{
    fr_model_close(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(logit_bias_adds_up),
        cmocka_unit_test(penalties_count_the_window),
        cmocka_unit_test(dry_grows_with_the_repeat),
        cmocka_unit_test(dry_stops_at_breakers),
        cmocka_unit_test(top_n_sigma_ignores_banned_tokens),
        cmocka_unit_test(top_k_prefers_low_ids),
        cmocka_unit_test(top_p_reaches_its_mass),
        cmocka_unit_test(min_p_always_keeps_the_best),
        cmocka_unit_test(typical_may_drop_the_best),
        cmocka_unit_test(xtc_spares_the_least_of_the_top_choices),
        cmocka_unit_test(temperature_divides),
        cmocka_unit_test(greedy_comes_after_the_filters),
        cmocka_unit_test(dynamic_temperature_follows_the_entropy),
        cmocka_unit_test(mirostat_2_moves_only_on_accept),
        cmocka_unit_test(mirostat_1_fits_zipfs_law),
        cmocka_unit_test(adaptive_p_aims_at_its_target),
        cmocka_unit_test(ignore_eos_bans_the_end),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
