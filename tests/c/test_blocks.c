/* Where a block drafter cuts its blocks, and how it is chosen and checked. */
#include <sys/stat.h>

#include "base/alloc.h"
#include "draft/neural/block.h"
#include "engine/engine.h"
#include "forerun_tools.h"
#include "model/model.h"
#include "support/quoted.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { BLOCK = 15 };

static const float ROW_SHARE = 0.15F;

static fr_draft_terms terms_at(double row_ms)
{
    fr_draft_terms terms = {.most = 32, .token_ms = 100};
    for (size_t i = 0; i < FR_MAX_TREE; i++) terms.prices[i] = (float)(row_ms / terms.token_ms);
    return terms;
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

/* As on a processor whose first rows are nearly free. */
static void a_block_ends_where_the_rows_become_dear(void **state)
{
    (void)state;
    fr_draft_terms terms = terms_at(60);
    for (size_t i = 0; i < 7; i++) terms.prices[i] = 0.01F;
    assert_int_equal(plan(terms, 0.8F, 0, FR_MAX_TREE).depth, 7);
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

/* With the shape and the keys of a published drafter. */
static fr_status check_config(const char *own, fr_error *error)
{
    fr_buffer json = {0};
    put_json(&json, "{'model_type':'qwen3','num_hidden_layers':2,'hidden_size':4096,'head_dim':128,"
                    "'num_attention_heads':32,'num_key_value_heads':8,'intermediate_size':12288,"
                    "'vocab_size':151936,'hidden_act':'silu','rms_norm_eps':1e-6,"
                    "'max_window_layers':36,'num_target_layers':36,'tie_word_embeddings':false,"
                    "'rope_parameters':{'rope_theta':1e6,'rope_type':'default'},");
    put_json(&json, own);
    mkdir(scratch_path("drafter"), 0700);
    scratch_file("drafter/config.json", json.data, json.size);
    fr_buffer_free(&json);
    return fr_model_check(scratch_path("drafter"), 0, error);
}

static void a_download_is_judged_by_its_config(void **state)
{
    (void)state;
    fr_error error;
    assert_ok(check_config("'architectures':['Qwen3DSparkModel'],'block_size':7,'markov_rank':256,"
                           "'markov_head_type':'vanilla','mask_token_id':151669,'num_anchors':512,"
                           "'target_layer_ids':[1,9,17,25,33],'use_sliding_window':false}",
                           &error));
    assert_ok(check_config("'is_causal':false,'use_sliding_window':true,'sliding_window':2048,"
                           "'layer_types':['sliding_attention','sliding_attention'],"
                           "'dflash_config':{'block_size':8,'conv_group_size':16,"
                           "'conv_kernel_size':2,'mask_token_id':7,'selector_rank':256,"
                           "'selector_top_k':16,'target_layer_ids':[5,19,33]}}",
                           &error));
    assert_fails(
        check_config("'dflash_config':{'mask_token_id':7,'attention_value_scale':0.6}}", &error),
        FR_ERR_UNSUPPORTED, "dflash_config.attention_value_scale");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dearer_rows_and_worse_guesses_make_shorter_blocks),
        cmocka_unit_test(a_block_ends_where_the_rows_become_dear),
        cmocka_unit_test(a_block_reaches_past_others_guesses_but_does_not_repeat_them),
        cmocka_unit_test(the_users_bounds_and_the_answers_end_hold),
        cmocka_unit_test(a_download_is_judged_by_its_config),
        cmocka_unit_test(llama_cpps_types_name_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
