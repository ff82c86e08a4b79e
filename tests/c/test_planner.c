/* The planner's choice among guesses, on imagined machines. */
#include <math.h>

#include "base/alloc.h"
#include "draft/planner.h"
#include "support/testing.h"

static const fr_estimator ANYONE;

static size_t chosen_guesses(const fr_tree *tree)
{
    uint8_t order[FR_MAX_TREE];
    return fr_tree_order(tree, order) - 1;
}

static void make_chain(fr_tree *tree, float probability)
{
    fr_tree_start(tree, 0, FR_MAX_TREE);
    for (size_t node = 0; node + 1 < FR_MAX_TREE; node++)
        fr_tree_add(tree, node, 1, probability, ANYONE);
}

/* The mean size that the planner settles on, where this many rows cost no more than one. */
static double settled_size(double free_rows, float probability)
{
    fr_planner planner = {.most = FR_MAX_TREE - 1, .budget = FR_MAX_TREE - 1};
    uint64_t seed = 1;
    double total = 0;
    for (size_t pass = 0; pass < 300; pass++) {
        fr_tree tree;
        make_chain(&tree, probability);
        fr_planner_choose(&planner, (fr_tree *[]){&tree}, 1, 0, 0);
        const size_t rows = 1 + chosen_guesses(&tree);
        const double load = (pass / 50 % 2 ? 1.3 : 1) * (1 + 0.05 * random_signed(&seed));
        fr_planner_observe(&planner, rows, 40 * FR_MAX(1, (double)rows / free_rows) * load, NULL);
        if (pass >= 100) total += (double)rows / 200;
    }
    return total;
}

static void the_tree_grows_to_the_rows_that_are_free(void **state)
{
    (void)state;
    const double small = settled_size(4, 0.8F);
    const double large = settled_size(16, 0.9F);
    assert_true(small > 3 && small < 5.5);
    assert_true(large > 10 && large < 20);
}

static void it_shrinks_to_nothing_where_guessing_does_not_pay(void **state)
{
    (void)state;
    assert_true(settled_size(1, 0.4F) < 1.15);
    assert_true(settled_size(4, 0.005F) < 1.01);
}

/* The share of plain decoding's time that a mixture takes for each token. Its rows are otherwise
 * free, and choose 8 of 128 experts independently. */
static double time_on_a_mixture(double stall_ms, float probability)
{
    enum { LAYERS = 10 };
    fr_planner planner = {.most = FR_MAX_TREE - 1, .budget = FR_MAX_TREE - 1};
    planner.cost.experts = (fr_expert_cost){.chosen = 8, .experts = 128, .layers = LAYERS};
    double ms = 0;
    double tokens = 0;
    for (size_t pass = 0; pass < 100; pass++) {
        fr_tree tree;
        make_chain(&tree, probability);
        fr_planner_choose(&planner, (fr_tree *[]){&tree}, 1, 0, 0);
        const size_t rows = 1 + chosen_guesses(&tree);
        fr_expert_work work = {.stalled_ms = stall_ms * (double)rows};
        work.run = (size_t)(LAYERS * 128 * (1 - pow(1 - 8.0 / 128, (double)rows)));
        work.ms = work.stalled_ms + (double)work.run / 2;
        fr_planner_observe(&planner, rows, 10 + work.ms, &work);
        ms += 10 + work.ms;
        tokens += planner.planned_tokens;
    }
    return ms / tokens / (10 + LAYERS * 8 / 2.0 + stall_ms);
}

static void a_mixtures_rows_cost_their_experts_and_their_misses(void **state)
{
    (void)state;
    assert_true(time_on_a_mixture(0, 0.5F) < 1.02);
    assert_true(time_on_a_mixture(0, 0.98F) < 0.75);
    assert_true(time_on_a_mixture(500, 0.85F) < 1.02);
}

static void sequences_share_the_rows_within_the_bounds(void **state)
{
    (void)state;
    fr_tree likely;
    fr_tree unlikely;
    fr_planner planner = {.least = 1, .most = 3, .budget = FR_MAX_TREE - 1};
    make_chain(&likely, 0.99F);
    make_chain(&unlikely, 0.01F);
    fr_planner_choose(&planner, (fr_tree *[]){&unlikely, &likely}, 2, 0, 0);
    assert_int_equal(chosen_guesses(&likely), 3);
    assert_int_equal(chosen_guesses(&unlikely), 1);
}

enum { WARM_UP = 300 };

/* After so many passes, on a machine whose second row is nearly free and whose fourth is dear. */
static fr_planner warmed_up(double drafting_ms)
{
    static const double MS[] = {0, 50, 52, 60, 76};
    fr_planner planner = {.most = FR_MAX_TREE - 1, .budget = FR_MAX_TREE - 1};
    for (size_t pass = 0; pass < WARM_UP; pass++) {
        fr_tree tree;
        make_chain(&tree, 0.9F);
        tree.count = 1 + pass % 5; /* so that it sees each size */
        fr_planner_choose(&planner, (fr_tree *[]){&tree}, 1, 0, drafting_ms);
        const size_t rows = 1 + chosen_guesses(&tree);
        fr_planner_observe(&planner, rows, rows <= 4 ? MS[rows] : 19 * (double)rows, NULL);
    }
    return planner;
}

static fr_draft_terms terms_after(double drafting_ms, size_t trees)
{
    const fr_planner planner = warmed_up(drafting_ms);
    return fr_planner_terms(&planner, trees);
}

static void each_row_has_its_own_price(void **state)
{
    (void)state;
    const fr_draft_terms one = terms_after(0, 1);
    assert_true(one.prices[0] < 0.2F && one.prices[2] > 0.5F);
    assert_float_equal(fr_price_of(&one, 3) * one.token_ms, 26, 4);
    for (size_t i = 1; i < FR_MAX_TREE - 1; i++) assert_true(one.prices[i] >= one.prices[i - 1]);
    /* Many sequences have used up the cheap rows. */
    assert_true(terms_after(0, 8).prices[0] > 0.7F);
}

static void a_token_is_worth_what_it_takes_but_no_more_than_without_guesses(void **state)
{
    (void)state;
    assert_float_equal(terms_after(0, 1).token_ms, 25, 2);
    assert_float_equal(terms_after(20, 1).token_ms, 33, 2);
    const fr_planner losing = warmed_up(500);
    assert_true(fr_planner_terms(&losing, 1).token_ms == losing.pass_ms);
}

static void a_new_guess_must_pay_for_a_row_or_beat_the_weakest_that_has_one(void **state)
{
    (void)state;
    fr_draft_terms terms = {.most = 4, .prices = {0.125F, 0.25F, 0.5F, 0.5F}};
    fr_tree tree;
    fr_tree_start(&tree, 0, 4);
    assert_true(fr_tree_bar(&tree, 0, &terms) == 0.125F);
    const size_t first = fr_tree_add(&tree, 0, 1, 0.75F, ANYONE);
    assert_true(fr_tree_bar(&tree, 0, &terms) == 0.25F);
    assert_true(fr_tree_bar(&tree, 1, &terms) == 0.125F);
    fr_tree_add(&tree, first, 1, 0.5F, ANYONE);
    fr_tree_add(&tree, 0, 2, 0.0625F, ANYONE);
    assert_true(fr_tree_bar(&tree, 0, &terms) == 0.375F);
    terms.most = 1;
    assert_true(fr_tree_bar(&tree, 0, &terms) == 0.75F);
}

static void rows_come_depth_first_and_likeliest_first(void **state)
{
    (void)state;
    fr_tree tree;
    fr_tree_start(&tree, 0, 2);
    const size_t weak = fr_tree_add(&tree, 0, 7, 0.2F, ANYONE);
    const size_t strong = fr_tree_add(&tree, 0, 8, 0.6F, ANYONE);
    const size_t below_weak = fr_tree_add(&tree, weak, 9, 1, ANYONE);
    const size_t below_strong = fr_tree_add(&tree, strong, 9, 0.1F, ANYONE);
    assert_int_equal(fr_tree_add(&tree, 0, 7, 0.1F, ANYONE), weak);
    assert_int_equal(fr_tree_add(&tree, below_weak, 1, 1, ANYONE), 0);
    for (size_t i = 0; i < tree.count; i++) tree.nodes[i].chosen = true;
    uint8_t order[FR_MAX_TREE];
    const uint8_t expected[] = {0, (uint8_t)strong, (uint8_t)below_strong, (uint8_t)weak,
                                (uint8_t)below_weak};
    assert_int_equal(fr_tree_order(&tree, order), sizeof expected);
    assert_memory_equal(order, expected, sizeof expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tree_grows_to_the_rows_that_are_free),
        cmocka_unit_test(it_shrinks_to_nothing_where_guessing_does_not_pay),
        cmocka_unit_test(a_mixtures_rows_cost_their_experts_and_their_misses),
        cmocka_unit_test(sequences_share_the_rows_within_the_bounds),
        cmocka_unit_test(each_row_has_its_own_price),
        cmocka_unit_test(a_token_is_worth_what_it_takes_but_no_more_than_without_guesses),
        cmocka_unit_test(a_new_guess_must_pay_for_a_row_or_beat_the_weakest_that_has_one),
        cmocka_unit_test(rows_come_depth_first_and_likeliest_first),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
