/* The queue of embeddings, in a host and under the fault sweep. */
#include <string.h>
#include <xxhash.h>

#include "base/error.h"
#include "support/faults.h"
#include "support/micro_model.h"
#include "support/testing.h"

enum { BUDGET = 256 << 20, TEXT_TOKENS = 60, MANY = 100 };

static fr_settings *pooled(const char *pooling)
{
    fr_error error;
    fr_settings *settings;
    assert_ok(fr_settings_create(&settings, &error));
    assert_ok(fr_settings_set(settings, "threads", "1", &error));
    assert_ok(fr_settings_set(settings, "memory_budget", "134217728", &error));
    if (pooling) assert_ok(fr_settings_set(settings, "pooling", pooling, &error));
    return settings;
}

typedef struct asking {
    const char *path;
    fr_settings *settings;
    fr_embedding_input inputs[2];
    const char *query;
} asking;

static fr_status embed(void *context, uint64_t *digest, fr_error *error)
{
    const asking *a = context;
    const fr_embedding_options options = {sizeof options, .query = a->query,
                                          .query_size = a->query ? strlen(a->query) : 0};
    fr_runtime *runtime;
    fr_embedding *embedding;
    FR_TRY(fr_runtime_open(a->path, a->settings, NULL, &runtime, error));
    const fr_status status = fr_runtime_embed(runtime, a->inputs, 2, &options, &embedding, error);
    assert_int_equal(fr_runtime_close(runtime, NULL), FR_OK);
    if (status == FR_OK) {
        const fr_embedding_info *info = fr_embedding_get_info(embedding);
        *digest = XXH3_64bits(info->vectors, 2 * info->dimensions * sizeof(float));
    }
    fr_embedding_free(embedding);
    return status;
}

static void sweep_asking(const char *name, asking a)
{
    sweep(&(scenario){name, &a, embed, .uses_files = true});
    fr_settings_free(a.settings);
}

static void opening_and_embedding(void **state)
{
    (void)state;
    const fr_embedding_input text = {.text = "Ab a, b", .size = 7};
    const fr_embedding_input tokens = {.tokens = (fr_token[]){1, 2}, .token_count = 2};
    sweep_asking("a decoder that embeds",
                 (asking){micro_folder(MICRO_DENSE), pooled("mean"), .inputs = {text, tokens}});
    sweep_asking("an encoder",
                 (asking){micro_encoder(false), pooled(NULL), .inputs = {text, text}});
    sweep_asking("a reranker", (asking){micro_encoder(true), pooled(NULL), {text, text}, "ab"});
}

static fr_embedding *submit(fr_runtime *runtime, size_t count)
{
    static const fr_token TOKENS[TEXT_TOKENS] = {5, 6, 7};
    fr_embedding_input inputs[MANY];
    for (size_t i = 0; i < count; i++)
        inputs[i] = (fr_embedding_input){.tokens = TOKENS, .token_count = TEXT_TOKENS};
    fr_error error;
    fr_embedding *embedding;
    assert_ok(fr_embedding_create(runtime, inputs, count, NULL, &embedding, &error));
    fr_embedding_submit(runtime, embedding);
    return embedding;
}

static void a_small_one_overtakes_and_a_cancelled_one_leaves_no_trace(void **state)
{
    (void)state;
    fr_error error;
    fr_settings *settings = pooled("mean");
    fr_runtime_options options = {.size = sizeof options};
    fr_runtime *runtime;
    assert_ok(fr_host_create(1, BUDGET, &options.host, &error));
    assert_ok(fr_runtime_open(micro_gguf(MICRO_DENSE), settings, &options, &runtime, &error));
    assert_in_range(fr_host_spare_bytes(options.host), BUDGET * 3 / 4, BUDGET - 1);

    fr_embedding *large = submit(runtime, MANY);
    assert_ok(fr_runtime_step(runtime, &error));
    fr_embedding *small = submit(runtime, 1);
    assert_ok(fr_runtime_step(runtime, &error));
    const fr_embedding_info *first = fr_embedding_get_info(small);
    assert_true(first->finished && first->status == FR_OK);

    assert_ok(fr_runtime_step(runtime, &error));
    const fr_embedding_info *unfinished = fr_embedding_get_info(large);
    assert_int_not_equal(unfinished->tokens_done % TEXT_TOKENS, 0); /* a text is half read */
    assert_int_equal(fr_runtime_close(runtime, &error), FR_ERR_ARGUMENT);
    fr_embedding_cancel(large);
    assert_int_equal(unfinished->status, FR_ERR_CANCELLED);
    assert_false(fr_runtime_busy(runtime));
    fr_embedding_free(large);

    fr_embedding *again = submit(runtime, 20);
    while (fr_runtime_busy(runtime)) assert_ok(fr_runtime_step(runtime, &error));
    assert_ok(fr_runtime_close(runtime, &error));
    for (size_t i = 0; i < 20; i++) {
        assert_memory_equal(fr_embedding_get_info(again)->vectors + i * first->dimensions,
                            first->vectors, first->dimensions * sizeof(float));
    }
    assert_int_equal(fr_host_spare_bytes(options.host), BUDGET);
    fr_embedding_free(again);
    fr_embedding_free(small);
    fr_host_free(options.host);
    fr_settings_free(settings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(opening_and_embedding),
        cmocka_unit_test(a_small_one_overtakes_and_a_cancelled_one_leaves_no_trace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
