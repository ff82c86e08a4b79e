/* Where a block drafter cuts its blocks, and how it is chosen. */
#include "base/alloc.h"
#include "draft/neural/block.h"
#include "engine/engine.h"
#include "forerun_tools.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { BLOCK = 15 };

static const float ROW_SHARE = 0.15F;

static fr_draft_terms terms_at(double row_ms)
{
    return (fr_draft_terms){.most = 32, .token_ms = 100, .row_ms = row_ms};
}

/* For a tree that already has a chain of sure guesses. */
static fr_block_plan plan(fr_draft_terms terms, float hits, size_t chain, size_t max_depth)
{
    fr_tree tree;
    fr_tree_start(&tree, TINY_BOS, max_depth);
    for (size_t i = 0; i < chain; i++)
        fr_tree_add(&tree, i, TINY_FIRST_BYTE, 0.999F, (fr_estimator){0});
    return fr_block_plan_for(&(fr_draft_job){.terms = &terms, .tree = &tree}, hits, ROW_SHARE,
                             BLOCK);
}

static size_t depth_at(double row_ms, float hits)
{
    return plan(terms_at(row_ms), hits, 0, FR_MAX_TREE).depth;
}

static void dearer_rows_and_worse_guesses_make_shorter_blocks(void **state)
{
    (void)state;
    assert_int_equal(depth_at(0.1, 0.8F), BLOCK);
    assert_in_range(depth_at(15, 0.8F), 6, 11);
    assert_in_range(depth_at(60, 0.8F), 1, 4);
    assert_int_equal(depth_at(100, 0.8F), 0);
    assert_in_range(depth_at(15, 0.4F), 1, 3);
    assert_int_equal(depth_at(15, 0.97F), BLOCK);
}

static void a_block_reaches_past_others_guesses_but_does_not_repeat_them(void **state)
{
    (void)state;
    const fr_draft_terms terms = terms_at(30);
    assert_int_equal(plan(terms, 0.7F, 5, FR_MAX_TREE).depth, 5 + depth_at(30, 0.7F));
    assert_int_equal(plan(terms, 0.7F, BLOCK, FR_MAX_TREE).depth, 0);
}

static void the_users_bounds_and_the_answers_end_hold(void **state)
{
    (void)state;
    fr_draft_terms terms = terms_at(0.1);
    assert_int_equal(plan(terms, 0.9F, 0, 2).depth, 2);
    terms.most = 3;
    assert_int_equal(plan(terms, 0.9F, 0, FR_MAX_TREE).depth, 3);
    terms = terms_at(100);
    terms.least = 4;
    const fr_block_plan fixed = plan(terms, 0.1F, 0, FR_MAX_TREE);
    assert_true(fixed.required && fixed.depth == 4);
}

static void llama_cpps_types_name_it(void **state)
{
    (void)state;
    static const char *const TYPES[] = {"draft-dflash", "draft-dspark", "draft-dflash2"};
    fr_error error;
    fr_model *model = tiny_model_open_family("qwen3", NULL, NULL);
    fr_model *draft = tiny_head_open(model, "+dspark");
    assert_string_equal(fr_model_get_info(draft)->architecture, "dspark");
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    for (size_t i = 0; i < FR_COUNT_OF(TYPES); i++) {
        fr_engine *engine = NULL;
        options.spec = TYPES[i];
        options.draft_model = NULL;
        assert_fails(fr_engine_create(model, &options, &engine, &error), FR_ERR_ARGUMENT,
                     "the drafter 'dflash' needs a DFlash, DSpark or DFlash2 drafter");
        options.draft_model = draft;
        assert_ok(fr_engine_create(model, &options, &engine, &error));
        assert_string_equal(fr_engine_drafters(engine), "dflash");
        fr_engine_free(engine);
    }
    fr_model_close(draft);
    fr_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dearer_rows_and_worse_guesses_make_shorter_blocks),
        cmocka_unit_test(a_block_reaches_past_others_guesses_but_does_not_repeat_them),
        cmocka_unit_test(the_users_bounds_and_the_answers_end_hold),
        cmocka_unit_test(llama_cpps_types_name_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
