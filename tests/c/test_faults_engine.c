/* The fault sweep over generation. A fault may end requests, but the others keep their bits, and so
 * do the next ones on the same engine. */
#include <string.h>

#include "base/alloc.h"
#include "base/error.h"
#include "engine/engine.h"
#include "support/faults.h"
#include "support/micro_model.h"
#include "support/reciter.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { USERS = 3, PROMPT = 5 };

typedef struct rig {
    fr_model *model;
    fr_lora *lora; /* may be NULL */
    fr_engine_options options;
    const char *drafter; /* one that must make guesses */

    const char *head_path;
    fr_engine *engine;
    fr_grammar *grammar;
    uint64_t answers[USERS]; /* as they came the first time */
} rig;

static rig rig_for(fr_model *model, const char *drafter)
{
    rig r = {.model = model, .drafter = drafter};
    fr_engine_options_init(&r.options, sizeof r.options);
    r.options.context = 256;
    r.options.sequences = 2;
    r.options.draft_min = r.options.draft_max = 2;
    r.options.checkpoint_mib = 1;
    return r;
}

static fr_status start(rig *r, fr_error *error)
{
    static const char SOURCE[] = "root ::= [^\\x00] \"=the\" [a-c]+ | <[5]>";
    const fr_trigger triggers[] = {{FR_TRIGGER_PATTERN, .text = "[^\\x00]"},
                                   {FR_TRIGGER_WORD, .text = "never"},
                                   {FR_TRIGGER_TOKEN, .token = 5}};
    fr_grammar_options options;
    fr_grammar_options_init(&options, sizeof options);
    options.triggers = triggers;
    options.trigger_count = FR_COUNT_OF(triggers);
    r->engine = NULL;
    FR_TRY(fr_grammar_compile(fr_model_tokenizer(r->model), FR_GRAMMAR_GBNF, SOURCE, strlen(SOURCE),
                              &options, &r->grammar, error));
    return fr_engine_create(r->model, &r->options, &r->engine, error);
}

static void stop(void *user)
{
    const rig *r = user;
    fr_engine_free(r->engine);
    fr_grammar_free(r->grammar);
}

static fr_status submit(const rig *r, size_t user, fr_request **request, fr_error *error)
{
    static const fr_token prompt[PROMPT] = {97, 98, 99, 97, 98};
    const fr_logit_bias bias = {100, 12};
    const fr_lora_use use = {r->lora, .scale = 1};
    const char *const stops[] = {"dx", "never"};
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = 3;
    options.seed = user;
    options.ignore_eos = true;
    if (user == 0) {
        options.stop = stops;
        options.stop_count = FR_COUNT_OF(stops);
        options.top_logprobs = 2;
        options.prompt_logprobs = true;
        options.loras = &use;
        options.lora_count = r->lora != NULL;
    } else if (user == 1) {
        options.max_tokens = 7;
        options.grammar = r->grammar;
        options.logit_bias = &bias;
        options.logit_bias_count = 1;
    } else {
        options.repeat_penalty = 1.3F;
        options.dry_multiplier = 1;
        options.typical_p = 0.9F;
        options.sampled_logprobs = true;
        static const float embedding[1024] = {1};
        assert_true(r->model->shape.width <= FR_COUNT_OF(embedding));
        static fr_kv_span span = {PROMPT - 1, .count = 1};
        static fr_span_source source = {.rows = embedding};
        static fr_images images;
        images = (fr_images){&span, &source, 1, .model = r->model};
        options.images = &images;
    }
    return fr_engine_submit(r->engine, prompt, PROMPT, &options, request, error);
}

static uint64_t hash_result(const fr_result *r)
{
    uint64_t hash = hash_bytes(r->finish, r->tokens, r->token_count * sizeof(fr_token));
    hash = hash_bytes(hash, r->text, r->text_size);
    hash = hash_bytes(hash, r->logprobs, r->token_count * sizeof(float));
    hash = hash_bytes(hash, r->top_logprobs, r->token_count * r->top_count * sizeof(fr_logprob));
    return hash_bytes(hash, r->prompt_logprobs, r->prompt_logprob_count * sizeof(float));
}

static size_t drafted_by(const fr_result *result, const char *drafter)
{
    size_t i = 0;
    while (strcmp(result->drafters[i].name, drafter) != 0) i++;
    return result->drafters[i].drafted;
}

static void keep_failure(fr_status *kept, fr_status status)
{
    if (status != FR_OK) *kept = status;
}

static fr_status generate(void *user, uint64_t *digest, fr_error *error)
{
    rig *r = user;
    const bool first = !r->answers[0];
    fr_request *requests[USERS];
    fr_status status = FR_OK;
    for (size_t i = 0; i < USERS; i++) keep_failure(&status, submit(r, i, &requests[i], error));
    while (fr_engine_busy(r->engine)) keep_failure(&status, fr_engine_step(r->engine, error));
    size_t drafted = 0;
    for (size_t i = 0; i < USERS; i++) {
        const fr_result *result = requests[i] ? fr_request_result(requests[i]) : NULL;
        if (result && result->finish != FR_FINISH_ERROR) {
            if (first) r->answers[i] = hash_result(result);
            assert_int_equal(hash_result(result), r->answers[i]);
            *digest = hash_bytes(*digest, &r->answers[i], sizeof r->answers[i]);
            drafted += drafted_by(result, r->drafter);
            if (i == 1) assert_non_null(strstr(result->text, "=the"));
        }
        fr_request_free(requests[i]);
    }
    assert_true(!first || drafted > 0);
    assert_int_equal(fr_engine_get_stats(r->engine)->pages_in_use, 0);
    return status;
}

static void start_healthy(void *user)
{
    fr_error error;
    assert_ok(start(user, &error));
}

static fr_status start_and_generate(void *user, uint64_t *digest, fr_error *error)
{
    fr_status status = start(user, error);
    pause_faults();
    if (status == FR_OK) status = generate(user, digest, error);
    stop(user);
    return status;
}

static void sweep_start(const char *name, rig *r)
{
    sweep(&(scenario){name, r, .run = start_and_generate});
}

static void sweep_requests(rig *r, bool only_files)
{
    sweep(&(scenario){"its requests", r, generate, start_healthy, .after = stop,
                      .only_files = only_files});
}

static void with_an_adapter_and_a_draft_model(void **state)
{
    (void)state;
    fr_error error;
    rig r = rig_for(micro_open(MICRO_DENSE), "model");
    r.options.draft_model = r.model;
    assert_ok(fr_lora_open(r.model, micro_adapter(), &r.lora, &error));
    sweep_start("an engine", &r);
    sweep_requests(&r, false);
    fr_lora_close(r.lora);
    fr_model_close(r.model);
}

static void with_a_draft_model_of_another_family(void **state)
{
    (void)state;
    rig r = rig_for(micro_open(MICRO_DENSE), "model");
    fr_model *draft = reciter_open(
        (reciter){"reciter.gguf", "abc|d|=the|c", .chat_template = "{{ messages[0].content }}"});
    r.options.draft_model = draft;
    sweep_start("an engine with two tokenizers", &r);
    sweep_requests(&r, false);
    fr_model_close(draft);
    fr_model_close(r.model);
}

static void with_an_mtp_layer(void **state)
{
    (void)state;
    rig r = rig_for(micro_open(MICRO_WITH_MTP), "mtp");
    r.options.spec = "mtp";
    sweep(&(scenario){"an engine with MTP", &r, start_and_generate, .uses_files = true});
    sweep_requests(&r, false);
    fr_model_close(r.model);
}

static fr_status open_head_and_generate(void *user, uint64_t *digest, fr_error *error)
{
    rig *r = user;
    const fr_model_options options = micro_options(MICRO_DENSE);
    fr_model *head = NULL;
    FR_TRY(fr_model_open_draft(r->model, r->head_path, &options, &head, error));
    r->options.draft_model = head;
    const fr_status status = start_and_generate(r, digest, error);
    fr_model_close(head);
    return status;
}

static void sweep_head(const char *name, rig r, const char *path)
{
    fr_error error;
    r.head_path = path;
    r.options.spec = r.drafter;
    sweep(&(scenario){name, &r, open_head_and_generate, .uses_files = true});
    fr_model *head = NULL;
    assert_ok(fr_model_open_draft(r.model, path, NULL, &head, &error));
    r.options.draft_model = head;
    sweep_requests(&r, false);
    fr_model_close(head);
    fr_model_close(r.model);
}

static void with_an_eagle_head(void **state)
{
    (void)state;
    sweep_head("an EAGLE head", rig_for(micro_open(MICRO_DENSE), "eagle"), micro_eagle());
}

static void with_an_assistant(void **state)
{
    (void)state;
    sweep_head("an assistant", rig_for(tiny_model_open_family("gemma4", NULL, NULL), "mtp"),
               micro_assistant());
}

static void with_block_drafters(void **state)
{
    (void)state;
    sweep_head("a DSpark drafter", rig_for(micro_open(MICRO_DENSE), "dflash"), micro_block(true));
    sweep_head("a DFlash2 drafter", rig_for(micro_open(MICRO_DENSE), "dflash"), micro_block(false));
}

/* test_experts.c shows that their passes allocate nothing. */
static void with_streamed_experts(void **state)
{
    (void)state;
    rig r = rig_for(micro_open(MICRO_MIXTURE), "grammar");
    sweep_start("an engine with streamed experts", &r);
    sweep_requests(&r, true);
    fr_model_close(r.model);
}

static void with_recurrent_layers_and_threads(void **state)
{
    (void)state;
    rig r = rig_for(tiny_model_open_family("qwen35", NULL, NULL), "grammar");
    r.options.threads = 2;
    sweep_start("an engine with recurrent layers", &r);
    fr_model_close(r.model);
}

static fr_status answer_in_a_host(fr_host *host, fr_settings *settings, uint64_t *digest,
                                  fr_error *error)
{
    static const char REQUEST[] = "{\"messages\": [{\"role\": \"user\", \"content\": \"a\"}], "
                                  "\"stop\": [\"x\", \"y\"], \"logit_bias\": {\"a\": 1}, "
                                  "\"samplers\": [\"top_k\"], \"max_tokens\": 2, \"seed\": 1}";
    fr_runtime *runtime = NULL;
    FR_TRY(fr_runtime_open(micro_gguf(MICRO_DENSE), settings,
                           &(fr_runtime_options){sizeof(fr_runtime_options), .host = host},
                           &runtime, error));
    fr_completion *completion = NULL;
    fr_status status = fr_runtime_chat(runtime, REQUEST, strlen(REQUEST), NULL, &completion, error);
    while (status == FR_OK && fr_engine_busy(fr_runtime_get_info(runtime)->engine))
        status = fr_runtime_step(runtime, error);
    if (status == FR_OK) *digest = hash_result(fr_completion_get_info(completion)->result);
    fr_completion_free(completion);
    keep_failure(&status, fr_runtime_close(runtime, status == FR_OK ? error : NULL));
    return status;
}

static fr_status set_up_and_answer(void *user, uint64_t *digest, fr_error *error)
{
    (void)user;
    const char *const given[][2] = {
        {"context", "128"},          {"spec", "ngram"},  {"loras", micro_adapter()},
        {"chat_template", "chatml"}, {"regex", "[ab]+"}, {"chat_template_kwargs", "{\"a\": 1}"},
    };
    fr_host *host = NULL;
    fr_settings *settings = NULL;
    fr_status status = fr_host_create(1, 64 << 20, &host, error);
    if (status == FR_OK) status = fr_settings_create(&settings, error);
    for (size_t i = 0; status == FR_OK && i < FR_COUNT_OF(given); i++)
        status = fr_settings_set(settings, given[i][0], given[i][1], error);
    if (status == FR_OK) status = answer_in_a_host(host, settings, digest, error);
    if (host) assert_int_equal(fr_host_spare_bytes(host), 64 << 20);
    fr_settings_free(settings);
    fr_host_free(host);
    return status;
}

static void with_a_runtime(void **state)
{
    (void)state;
    sweep(&(scenario){"a runtime", .run = set_up_and_answer});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_an_adapter_and_a_draft_model),
        cmocka_unit_test(with_a_draft_model_of_another_family),
        cmocka_unit_test(with_an_mtp_layer),
        cmocka_unit_test(with_a_runtime),
        cmocka_unit_test(with_an_eagle_head),
        cmocka_unit_test(with_an_assistant),
        cmocka_unit_test(with_block_drafters),
        cmocka_unit_test(with_streamed_experts),
        cmocka_unit_test(with_recurrent_layers_and_threads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
