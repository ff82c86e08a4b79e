/* Prompts with spans of embeddings, through the engine: their bits, and what they share. */
#include <string.h>

#include "base/alloc.h"
#include "draft/neural/neural.h"
#include "engine/engine.h"
#include "support/oracle.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum {
    BEFORE = 40,
    IMAGE = 70,
    AFTER = 30,
    PROMPT = BEFORE + IMAGE + AFTER,
    ANSWER = 12,
    MOST_WIDTH = 512
};

typedef struct answer {
    fr_token tokens[PROMPT + ANSWER]; /* with its prompt */
    float logprobs[ANSWER];
    size_t cached;
    size_t accepted;
} answer;

/* What stands between the two stretches of text. With {0} it is text too. */
typedef struct middle {
    const float *rows;
    size_t columns;
    bool bidirectional;
} middle;

static const char *const FAMILIES[] = {"llama", "gemma3", "gemma4", "deepseek2", "qwen35"};

static fr_model *model;
static fr_token prompt[PROMPT];
static float embeddings[PROMPT * MOST_WIDTH]; /* the prompt's own */

static void keep_embeddings(void *user, const fr_request *request, const fr_draft_outcome *rows)
{
    (void)user, (void)request;
    const size_t width = model->shape.width;
    memcpy(embeddings + rows->position * width, rows->hidden, rows->rows * width * sizeof(float));
}

static fr_engine *start_with(const char *spec, int32_t chunk, int32_t guesses, fr_observer observer)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.spec = spec;
    options.threads = 2;
    options.context = TINY_CONTEXT;
    options.sequences = 3;
    options.chunk = chunk;
    options.draft_min = options.draft_max = guesses;
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create_observed(model, &options, observer, &engine, &error));
    return engine;
}

static fr_engine *start(int32_t chunk, int32_t guesses, fr_observer observer)
{
    return start_with("none", chunk, guesses, observer);
}

static fr_request_options sampling(int32_t tokens)
{
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = tokens;
    options.ignore_eos = true;
    return options;
}

static fr_status try_submit(fr_engine *engine, middle image, fr_request_options options,
                            fr_request **request, fr_error *error)
{
    static struct {
        fr_kv_span span;
        fr_span_source source;
        fr_images images;
    } kept[8]; /* more than run at once */
    static size_t submitted;
    const size_t i = submitted++ % FR_COUNT_OF(kept);
    kept[i].span =
        (fr_kv_span){BEFORE,
                     IMAGE,
                     image.bidirectional,
                     {{(uintptr_t)image.rows, image.columns * 1024 + image.bidirectional * 512}},
                     image.columns};
    kept[i].source = (fr_span_source){.rows = image.rows};
    kept[i].images = (fr_images){&kept[i].span, &kept[i].source, 1, .model = model};
    if (image.rows || image.columns || image.bidirectional) options.images = &kept[i].images;
    return fr_engine_submit(engine, prompt, PROMPT, &options, request, error);
}

static fr_request *submit(fr_engine *engine, middle image, int32_t tokens)
{
    fr_error error;
    fr_request *request = NULL;
    assert_ok(try_submit(engine, image, sampling(tokens), &request, &error));
    return request;
}

static answer finish(fr_engine *engine, fr_request *request)
{
    fr_error error;
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
    const fr_result *result = fr_request_result(request);
    const fr_history text = fr_request_text(request);
    answer a = {.cached = result->prompt_cached, .accepted = result->drafts_accepted};
    memcpy(a.tokens, text.tokens, text.count * sizeof(fr_token));
    memcpy(a.logprobs, result->logprobs, result->token_count * sizeof(float));
    fr_request_free(request);
    return a;
}

static answer alone(middle image, int32_t chunk)
{
    fr_engine *engine = start(chunk, 0, (fr_observer){0});
    const answer a = finish(engine, submit(engine, image, ANSWER));
    fr_engine_free(engine);
    return a;
}

static bool same(answer a, answer b)
{
    return !memcmp(a.tokens, b.tokens, sizeof a.tokens) &&
           !memcmp((uint8_t *)a.logprobs, (uint8_t *)b.logprobs, sizeof a.logprobs);
}

static void open_family(const char *name)
{
    model = tiny_model_open_family(name, NULL, NULL);
    assert_true(model->shape.width <= MOST_WIDTH);
    tiny_prompt(1, prompt, PROMPT);
    fr_engine *engine = start(0, 0, (fr_observer){{1, {0}}, keep_embeddings, NULL});
    finish(engine, submit(engine, (middle){0}, 1));
    fr_engine_free(engine);
}

/* Its rows are the embeddings of the prompt's tokens from `first` on. */
static middle image_from(size_t first)
{
    return (middle){.rows = embeddings + first * model->shape.width};
}

static void the_tokens_own_embeddings_give_their_bits(void **state)
{
    (void)state;
    for (size_t f = 0; f < FR_COUNT_OF(FAMILIES); f++) {
        open_family(FAMILIES[f]);
        const answer text = alone((middle){0}, 0);
        assert_true(same(text, alone(image_from(BEFORE), 33)));
        assert_false(same(text, alone(image_from(0), 0)));
        fr_model_close(model);
    }
}

/* All have the same placeholders. They run together and then again, with right and wrong guesses.
 */
static void different_images_share_only_what_comes_before(void **state)
{
    (void)state;
    enum { IMAGES = 5 };
    for (size_t f = 0; f < FR_COUNT_OF(FAMILIES); f++) {
        open_family(FAMILIES[f]);
        middle images[IMAGES] = {{0}, image_from(0), image_from(1), image_from(1), image_from(1)};
        images[3].columns = 10;
        images[4].bidirectional = true;
        const size_t count = IMAGES - (model->shape.recurrent.layers > 0);
        answer expected[IMAGES];
        oracle_text texts[IMAGES];
        for (size_t i = 0; i < count; i++) {
            expected[i] = alone(images[i], IMAGE);
            texts[i] = (oracle_text){expected[i].tokens, PROMPT + ANSWER};
            for (size_t other = 0; other < i; other++)
                assert_false(same(expected[i], expected[other]));
        }

        fr_engine *engine = start(0, 4, (fr_observer){0});
        oracle_install(engine, (oracle){.mode = ORACLE_MIXED, .texts = texts, .text_count = count});
        size_t accepted = 0;
        for (int again = 0; again < 2; again++) {
            fr_request *requests[IMAGES];
            for (size_t i = 0; i < count; i++) requests[i] = submit(engine, images[i], ANSWER);
            for (size_t i = 0; i < count; i++) {
                const answer a = finish(engine, requests[i]);
                assert_true(same(a, expected[i]));
                if (again) assert_in_range(a.cached, PROMPT - FR_NEAR_MARK, PROMPT - 1);
                if (!again && i > 0) assert_in_range(a.cached, BEFORE - FR_NEAR_MARK, BEFORE);
                accepted += a.accepted;
            }
        }
        assert_true(accepted > 0);
        fr_engine_free(engine);
        fr_model_close(model);
    }
}

/* The rows after an image go on from its last RoPE position, in the prompt and in the answer. */
static void the_text_goes_on_after_the_largest_rope_position(void **state)
{
    (void)state;
    open_family("llama");
    fr_engine *engine = start(PROMPT, 0, (fr_observer){0});
    const fr_batch *batch = &fr_engine_runner(engine)->batch;
    fr_request *request = submit(engine, (middle){.columns = 7}, 2);
    fr_error error;
    assert_ok(fr_engine_step(engine, &error));
    assert_int_equal(batch->rope_positions[BEFORE - 1], BEFORE - 1);
    assert_int_equal(batch->rope_positions[BEFORE + 3], BEFORE);
    assert_int_equal(batch->rope_positions[BEFORE + IMAGE], BEFORE + 10);
    finish(engine, request);
    assert_int_equal(batch->positions[0], PROMPT);
    assert_int_equal(batch->rope_positions[0], BEFORE + 10 + AFTER);
    fr_engine_free(engine);
    fr_model_close(model);
}

static void an_mtp_layer_takes_its_targets_positions(void **state)
{
    (void)state;
    open_family("qwen35+mtp");
    fr_engine *engine = start_with("mtp", PROMPT, 3, (fr_observer){0});
    const fr_neural *head =
        fr_speculator_find(fr_engine_env(engine)->speculator, &fr_drafter_head)->self;
    const fr_batch *batch = &head->runner->batch;
    finish(engine, submit(engine, (middle){.columns = 7}, ANSWER));
    assert_true(batch->positions[0] >= PROMPT - 1);
    assert_int_equal(batch->positions[0] - batch->rope_positions[0], IMAGE - 10);

    const size_t row = BEFORE + 2 * 7 + 3; /* no pass after the prompt's was as long */
    assert_int_equal(batch->rope_positions[row], BEFORE);
    assert_int_equal(batch->cells[row].row, 2);
    assert_int_equal(batch->cells[row].column, 3);
    fr_engine_free(engine);
    fr_model_close(model);
}

/* Its first rows were computed while seeing the rest, so their pages are as good as any. */
static void a_block_resumes_from_its_middle(void **state)
{
    (void)state;
    open_family("llama");
    middle image = image_from(0);
    image.bidirectional = true;
    fr_engine *engine = start(0, 0, (fr_observer){0});
    const answer whole = finish(engine, submit(engine, image, ANSWER));
    static fr_token filler[TINY_CONTEXT - FR_PAGE - 1]; /* takes all pages but the first */
    const fr_request_options options = sampling(0);
    fr_request *request = NULL;
    fr_error error;
    assert_ok(fr_engine_submit(engine, filler, FR_COUNT_OF(filler), &options, &request, &error));
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
    fr_request_free(request);
    const answer resumed = finish(engine, submit(engine, image, ANSWER));
    assert_int_equal(resumed.cached, FR_PAGE);
    assert_true(same(whole, resumed));
    fr_engine_free(engine);
    fr_model_close(model);
}

static void assert_refused(const char *family, middle image, bool scored, fr_status status,
                           const char *words)
{
    model = tiny_model_open_family(family, NULL, NULL);
    fr_engine *engine = start(IMAGE - 1, 0, (fr_observer){0});
    fr_request_options options = sampling(1);
    options.prompt_logprobs = scored;
    fr_request *request = NULL;
    fr_error error;
    assert_int_equal(try_submit(engine, image, options, &request, &error), status);
    assert_non_null(strstr(error.message, words));
    assert_false(fr_engine_busy(engine));
    fr_engine_free(engine);
    fr_model_close(model);
}

static void what_cannot_run_is_refused_by_name(void **state)
{
    (void)state;
    const middle block = {.bidirectional = true};
    assert_refused("qwen35", block, false, FR_ERR_UNSUPPORTED, "recurrent layers");
    assert_refused("llama", block, false, FR_ERR_LIMIT, "`chunk` is 69");
    assert_refused("llama", (middle){.rows = embeddings}, true, FR_ERR_UNSUPPORTED,
                   "`prompt_logprobs`");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tokens_own_embeddings_give_their_bits),
        cmocka_unit_test(different_images_share_only_what_comes_before),
        cmocka_unit_test(the_text_goes_on_after_the_largest_rope_position),
        cmocka_unit_test(an_mtp_layer_takes_its_targets_positions),
        cmocka_unit_test(a_block_resumes_from_its_middle),
        cmocka_unit_test(what_cannot_run_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
