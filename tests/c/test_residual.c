/* Residual verification keeps the distribution of plain sampling. Everything is seeded, so each
 * chi-square statistic is the same on every run; and each test also shows that it detects a bias.
 */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "draft/drafter.h"
#include "engine/engine.h"
#include "forerun_tools.h"
#include "sample/noise.h"
#include "support/sampling.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { CELLS = 81 };

typedef struct tally {
    size_t counts[CELLS];
} tally;

/* For two samples of one size: how many standard deviations their chi-square statistic lies above
 * what is expected of equal distributions (Wilson and Hilferty). Rare cells are pooled. */
static double difference(const tally *a, const tally *b)
{
    double statistic = 0;
    double freedom = -1;
    double pooled[2] = {0};
    for (size_t i = 0; i <= CELLS; i++) {
        const double x = i < CELLS ? (double)a->counts[i] : pooled[0];
        const double y = i < CELLS ? (double)b->counts[i] : pooled[1];
        if (x + y >= 10) {
            statistic += (x - y) * (x - y) / (x + y);
            freedom++;
        } else {
            pooled[0] += x;
            pooled[1] += y;
        }
    }
    assert_true(freedom >= 3);
    const double variance = 2 / (9 * freedom);
    return (cbrt(statistic / freedom) - (1 - variance)) / sqrt(variance);
}

static const double SAME = 3.1; /* passed by one fair sample in a thousand */
static const double DIFFERENT = 5;

/* ---- One draw ---- */

typedef enum flaw { FAIR, BEST_NOT_DRAWN, PRUNED_BY_OWN_WEIGHT, NOISE_REUSED } flaw;

enum { WORDS = 8, DRAWS = 12000 };
static const float LOGITS[WORDS] = {1.0F, 0.2F, 1.4F, -0.5F, 0.9F, -INFINITY, 0.0F, -1.0F};

/* It lacks two of the target's tokens, and has one that the target never draws. */
static const fr_proposal PROPOSAL = {6, 0, {1, 0, 5, 3, 6, 2}, {4, 2.5F, 1.5F, 1, 0.7F, 0.3F}};

static fr_proposal propose(size_t children, flaw f, uint64_t seed)
{
    fr_proposal proposal = PROPOSAL;
    const fr_purpose purpose = f == NOISE_REUSED ? FR_PURPOSE_ACCEPT : FR_PURPOSE_PROPOSE;
    if (f != BEST_NOT_DRAWN)
        fr_proposal_draw(&proposal, children, fr_noise_stream(seed, 0, purpose));
    proposal.drawn = children;
    if (f == PRUNED_BY_OWN_WEIGHT && proposal.weights[children - 1] < 2) proposal.drawn--;
    return proposal;
}

static tally draw_many(const fr_request_options *options, size_t children, flaw f)
{
    tally t = {0};
    workbench *bench = workbench_open(options, NULL, WORDS);
    for (size_t i = 0; i < DRAWS; i++) {
        bench->chain.options.seed = children * DRAWS + i;
        const fr_proposal proposal = propose(children, f, bench->chain.options.seed);
        bench->proposal = children ? &proposal : NULL;
        t.counts[workbench_choose(bench, LOGITS).token]++;
    }
    workbench_close(bench);
    assert_int_equal(t.counts[5], 0);
    return t;
}

static void any_number_of_children_keeps_the_distribution(void **state)
{
    (void)state;
    fr_request_options options[3] = {samplers_off(), samplers_off(), samplers_off()};
    options[1].top_k = 5;
    options[1].temperature = 0.6F;
    options[2].xtc_probability = 0.5F;
    options[2].xtc_threshold = 0.15F;
    for (size_t i = 0; i < FR_COUNT_OF(options); i++) {
        const tally plain = draw_many(&options[i], 0, FAIR);
        for (size_t children = 1; children <= PROPOSAL.count; children += 1 + children / 2) {
            const tally residual = draw_many(&options[i], children, FAIR);
            assert_true(difference(&plain, &residual) < SAME);
        }
    }
}

static void the_known_mistakes_are_detected(void **state)
{
    (void)state;
    const fr_request_options options = samplers_off();
    const tally plain = draw_many(&options, 0, FAIR);
    for (flaw f = BEST_NOT_DRAWN; f <= NOISE_REUSED; f++) {
        const tally biased = draw_many(&options, f == NOISE_REUSED ? 2 : 1, f);
        assert_true(difference(&plain, &biased) > DIFFERENT);
    }
}

/* Mirostat and adaptive-p steer by the token's probability, which must not be the residual's. */
static void stateful_samplers_learn_the_same(void **state)
{
    (void)state;
    for (int adaptive = 0; adaptive < 2; adaptive++) {
        fr_request_options options = samplers_off();
        options.mirostat = adaptive ? 0 : 2;
        options.samplers = "a";
        options.adaptive_target = adaptive ? 0.2F : -1;
        workbench *bench = workbench_open(&options, NULL, WORDS);
        double seen[WORDS] = {0};
        size_t compared = 0;
        for (uint64_t seed = 0; seed < 400; seed++) {
            const fr_proposal proposal = propose(2, FAIR, bench->chain.options.seed = seed);
            bench->proposal = seed < 200 ? NULL : &proposal;
            double *probability = &seen[workbench_choose(bench, LOGITS).token];
            if (seed < 200) *probability = bench->chain.chosen_probability;
            compared += seed >= 200 && *probability > 0;
            assert_true(*probability == 0 || *probability == bench->chain.chosen_probability);
        }
        assert_true(compared > 150);
        workbench_close(bench);
    }
}

/* ---- Whole answers ---- */

/* The first token comes from the prompt's pass, and the last is never a guess. */
enum { ANSWERS = 600, LENGTH = 4, USERS = 8 };

static fr_model *model;
static fr_grammar *grammar;
static tally plain_answers;

typedef struct outcome {
    tally answers;
    size_t accepted;
    size_t accepted_from_model;
    size_t passes;
} outcome;

static fr_request *submit(fr_engine *engine, uint64_t seed)
{
    static const fr_token PROMPT[] = {TINY_BOS};
    /* The draft model knows nothing of the penalty, so it differs from the target. */
    fr_request_options options = samplers_off();
    options.temperature = 4;
    options.frequency_penalty = 3;
    options.grammar = grammar;
    options.max_tokens = LENGTH;
    options.seed = seed;
    fr_error error;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, PROMPT, 1, &options, &request, &error));
    return request;
}

static void count_answer(outcome *o, fr_request *request)
{
    const fr_result *result = fr_request_result(request);
    assert_int_equal(result->text_size, LENGTH);
    size_t cell = 0;
    for (size_t i = 1; i < LENGTH; i++) {
        assert_in_range(result->text[i], 'X', 'Z');
        cell = 3 * cell + (size_t)(result->text[i] - 'X');
    }
    o->answers.counts[cell]++;
    o->accepted += result->drafts_accepted;
    o->accepted_from_model += result->drafters[fr_drafter_id("model")].accepted;
    o->passes += result->passes;
    fr_request_free(request);
}

/* Without nodes, it samples plainly. `extra` is a second drafter, or NULL. */
static outcome answer_with(const char *spec, const fr_model *draft, int32_t nodes,
                           const fr_drafter *extra)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.spec = nodes ? spec : "none";
    options.verify = nodes ? "residual" : "exact";
    options.draft_model = draft;
    options.draft_min = options.draft_max = nodes;
    options.sequences = USERS;
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(model, &options, &engine, &error));
    if (extra) assert_non_null(fr_speculator_add(fr_engine_speculator(engine), extra));
    outcome o = {0};
    for (size_t first = 0; first < ANSWERS; first += USERS) {
        fr_request *requests[USERS];
        for (size_t i = 0; i < USERS; i++)
            requests[i] = submit(engine, (uint64_t)nodes * ANSWERS + first + i);
        while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
        for (size_t i = 0; i < USERS; i++) count_answer(&o, requests[i]);
    }
    fr_engine_free(engine);
    return o;
}

static outcome answer_many(int32_t nodes, const fr_drafter *extra)
{
    return answer_with("model", model, nodes, extra);
}

static void chains_keep_the_distribution(void **state)
{
    (void)state;
    const outcome o = answer_many(1, NULL);
    assert_in_range(o.accepted, ANSWERS / 2, o.passes - ANSWERS / 4);
    assert_true(difference(&plain_answers, &o.answers) < SAME);
}

static void trees_keep_the_distribution(void **state)
{
    (void)state;
    const outcome o = answer_many(5, NULL);
    assert_true(o.accepted > ANSWERS * 3 / 2);
    assert_true(difference(&plain_answers, &o.answers) < SAME);
}

static void guess_letters(void *self, const fr_draft_job *job)
{
    (void)self;
    assert_true(fr_draft_noise(job, 0, TINY_BOS) == 0);
    const size_t first = fr_draft_add(job, 0, TINY_FIRST_BYTE + 'Y', 0.9F, 0);
    if (first) fr_draft_add(job, first, TINY_FIRST_BYTE + 'Z', 0.9F, 0);
}

static void mixed_drafters_keep_the_distribution(void **state)
{
    (void)state;
    const outcome o = answer_many(3, &(fr_drafter){.propose = guess_letters});
    assert_in_range(o.accepted_from_model, ANSWERS / 4, o.accepted - ANSWERS / 4);
    assert_true(difference(&plain_answers, &o.answers) < SAME);
}

static void a_blocks_draws_keep_the_distribution(void **state)
{
    (void)state;
    fr_model *draft = tiny_head_open(model, "+dspark");
    const outcome o = answer_with("dflash", draft, 4, &(fr_drafter){.propose = guess_letters});
    assert_true(o.accepted > ANSWERS);
    assert_true(difference(&plain_answers, &o.answers) < SAME);
    fr_model_close(draft);
}

/* Makes the verifier accept each node's first drawn child too readily. */
static double understate_first_draws(void *self, const fr_draft_job *jobs, size_t count)
{
    (void)self;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        for (size_t i = 0; i < job->tree->count; i++) {
            fr_proposal *proposal = (fr_proposal *)job->tree->nodes[i].drawn;
            if (proposal) proposal->weights[0] /= 8;
        }
    }
    return 0;
}

static void a_biased_verifier_is_detected(void **state)
{
    (void)state;
    const outcome o = answer_many(2, &(fr_drafter){.propose_batch = understate_first_draws});
    assert_true(difference(&plain_answers, &o.answers) > DIFFERENT);
}

static void an_unknown_verifier_is_refused(void **state)
{
    (void)state;
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.verify = "typical";
    fr_error error;
    fr_engine *engine = NULL;
    assert_fails(fr_engine_create(model, &options, &engine, &error), FR_ERR_ARGUMENT,
                 "expects exact or residual");
}

static int set_up(const char *family)
{
    static const char LETTERS[] = "X[XYZ]{3}";
    model = tiny_model_open_family(family, NULL, NULL);
    fr_error error;
    assert_ok(fr_grammar_compile(fr_model_tokenizer(model), FR_GRAMMAR_REGEX, LETTERS,
                                 strlen(LETTERS), NULL, &grammar, &error));
    plain_answers = answer_many(0, NULL).answers;
    return 0;
}

static int set_up_llama(void **state)
{
    (void)state;
    return set_up("llama");
}

static int set_up_for_heads(void **state)
{
    (void)state;
    return set_up("qwen3");
}

static int tear_down(void **state)
{
    (void)state;
    fr_grammar_free(grammar);
    fr_model_close(model);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_number_of_children_keeps_the_distribution),
        cmocka_unit_test(the_known_mistakes_are_detected),
        cmocka_unit_test(stateful_samplers_learn_the_same),
        cmocka_unit_test(chains_keep_the_distribution),
        cmocka_unit_test(trees_keep_the_distribution),
        cmocka_unit_test(mixed_drafters_keep_the_distribution),
        cmocka_unit_test(a_biased_verifier_is_detected),
        cmocka_unit_test(an_unknown_verifier_is_refused),
    };
    const struct CMUnitTest heads[] = {cmocka_unit_test(a_blocks_draws_keep_the_distribution)};
    return cmocka_run_group_tests(tests, set_up_llama, tear_down) +
           cmocka_run_group_tests(heads, set_up_for_heads, tear_down);
}
