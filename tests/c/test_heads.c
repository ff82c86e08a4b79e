/* Heads inside an engine. tests/python compares their logits with PyTorch's. These tests show that
 * nothing but the text decides those logits, and check how a head is chosen and refused. */
#include <string.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "base/alloc.h"
#include "base/file.h"
#include "draft/drafter.h"
#include "draft/neural/block.h"
#include "engine/engine.h"
#include "forerun_tools.h"
#include "model/budget.h"
#include "sample/noise.h"
#include "support/drafting.h"
#include "support/micro_model.h"
#include "support/oracle.h"
#include "support/testing.h"
#include "support/tiny_lora.h"
#include "support/tiny_model.h"

enum { TEXTS = 8, ANSWER = 30, LONGEST = 220, SIGHTINGS = 1 << 15 };

/* The texts share their start, and part just before, on and just after the edge of a page. */
static const size_t PROMPTS[TEXTS] = {190, 66, 66, 126, 120, 64, 1, 66};
static const size_t SHARED[TEXTS] = {190, 63, 64, 65, 40, 64, 0, 66};
enum { ADAPTED_TEXT = TEXTS - 1 };

static struct {
    fr_model *model;
    fr_model *head;
    fr_lora *lora;
    fr_token tokens[TEXTS][LONGEST];
    oracle_text texts[TEXTS];
    fr_request *requests[TEXTS];
} given;

/* The head's logits, by the text and the guesses before them. */
static struct {
    uint64_t inputs[SIGHTINGS];
    uint64_t logits[SIGHTINGS];
    size_t roots;
    size_t compared[3]; /* at the root, below it, and deeper */
    fr_logits *(*run)(fr_neural *neural, const fr_draft_job *jobs, size_t count);
    const fr_running_drafter *head;
    bool blocks;
} seen;

static void note(const fr_draft_job *job, size_t node, uint64_t logits)
{
    const fr_request *adapted = given.requests[ADAPTED_TEXT];
    const fr_node *nodes = job->tree->nodes;
    uint64_t input = fr_noise_mix(job->text.count,
                                  adapted && fr_request_text(adapted).tokens == job->text.tokens);
    input = hash_bytes(input, job->text.tokens, job->text.count * sizeof(fr_token));
    for (size_t i = node; i; i = nodes[i].parent)
        input = hash_bytes(input, &nodes[i].token, sizeof(fr_token));
    if (seen.blocks) input = fr_noise_mix(input, ((fr_block_sequence *)job->sequence)->depth);
    size_t at = input % SIGHTINGS;
    while (seen.inputs[at] && seen.inputs[at] != input) at = (at + 1) % SIGHTINGS;
    if (seen.inputs[at]) {
        assert_int_equal(logits, seen.logits[at]);
        seen.compared[FR_MIN(nodes[node].depth, 2)]++;
    }
    seen.inputs[at] = input;
    seen.logits[at] = logits;
    seen.roots += node == 0;
}

static fr_logits *run_and_note(fr_neural *neural, const fr_draft_job *jobs, size_t count)
{
    static const float TRUSTING[2][FR_EVIDENCE_TERMS] = {{-0.2F, 0.9F, 0, 0.2F},
                                                         {0.9F, 0.8F, 0.3F, 0.2F}};
    /* If it learned how poor a random head is, it would never guess deep. */
    for (const fr_draft_job *job = jobs; job < jobs + count; job++)
        fr_calibration_start(&((fr_neural_learned *)job->learned)->calibration, TRUSTING);
    fr_logits *logits = seen.run(neural, jobs, count);
    const size_t columns = neural->vocabulary.columns;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        const fr_neural_sequence *sequence = job->sequence;
        for (size_t i = 0, output = sequence->step.output; i < sequence->step.count; i++) {
            const size_t node = sequence->step.nodes[i];
            if (sequence->scored[node]) continue;
            note(job, node, hash_bytes(0, logits[output++].values, columns * sizeof(float)));
        }
    }
    return logits;
}

static fr_engine_options fixed_options(const char *spec)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.spec = spec;
    options.draft_min = options.draft_max = 12;
    return options;
}

static fr_neural *neural_of(fr_engine *engine)
{
    fr_speculator *speculator = fr_engine_speculator(engine);
    const fr_running_drafter *head = fr_speculator_find(speculator, &fr_drafter_head);
    if (!head) head = fr_speculator_find(speculator, &fr_drafter_block);
    return (head ? head : fr_speculator_find(speculator, &fr_drafter_assistant))->self;
}

static fr_engine *start_watched(const fr_engine_options *options)
{
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(given.model, options, &engine, &error));
    seen.run = neural_of(engine)->network.forward;
    neural_of(engine)->network.forward = run_and_note;
    return engine;
}

static void submit(fr_engine *engine, size_t text, size_t prompt)
{
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = (int32_t)(PROMPTS[text] + ANSWER - prompt);
    options.temperature = 0;
    options.ignore_eos = true;
    options.loras = &(fr_lora_use){given.lora, .scale = 1};
    options.lora_count = text == ADAPTED_TEXT;
    fr_error error;
    assert_ok(fr_engine_submit(engine, given.tokens[text], prompt, &options, &given.requests[text],
                               &error));
}

/* Returns the tokens that came from the cache. */
static size_t finish(fr_engine *engine, size_t text)
{
    fr_error error;
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
    fr_request *request = given.requests[text];
    const fr_history written = fr_request_text(request);
    const size_t size = written.count * sizeof(fr_token);
    if (!given.texts[text].count) memcpy(given.tokens[text], written.tokens, size);
    given.texts[text] = (oracle_text){given.tokens[text], written.count};
    assert_memory_equal(written.tokens, given.tokens[text], size);
    const size_t cached = fr_request_result(request)->prompt_cached;
    fr_request_free(request);
    given.requests[text] = NULL;
    return cached;
}

static void run_alone(fr_engine_options options)
{
    options.isolate = true;
    options.chunk = 256; /* more than the head reads at once */
    fr_engine *engine = start_watched(&options);
    for (size_t i = 0; i < TEXTS; i++) {
        tiny_prompt(1 + i, given.tokens[i], PROMPTS[i]);
        tiny_prompt(0, given.tokens[i], SHARED[i]);
        submit(engine, i, PROMPTS[i]);
        assert_int_equal(finish(engine, i), 0);
    }
    fr_engine_free(engine);
}

/* Another drafter has long runs accepted, which the head must read from the true states. */
static void run_together(fr_engine_options options, bool cramped)
{
    options.sequences = TEXTS;
    options.chunk = cramped ? 23 : 200;
    options.context = cramped ? 4 * FR_PAGE : 0;
    options.threads = cramped ? 1 : 2;
    fr_engine *engine = start_watched(&options);
    oracle_install(engine,
                   (oracle){.mode = ORACLE_MIXED, .texts = given.texts, .text_count = TEXTS});
    const fr_kv_pool *pages = neural_of(engine)->pages;
    const size_t free_pages = fr_kv_available(pages);
    seen.roots = 0;
    /* The first two fill four pages, and both soon need another. */
    for (size_t i = 3; i < 3 + TEXTS; i++) submit(engine, i % TEXTS, PROMPTS[i % TEXTS]);
    size_t cached = 0;
    for (size_t i = 0; i < TEXTS; i++) cached += finish(engine, i);
    assert_true(cached >= FR_PAGE);
    assert_int_equal(fr_engine_get_stats(engine)->pauses > 0, cramped);
    assert_true(fr_engine_get_stats(engine)->accepted_tokens > TEXTS);
    assert_true(seen.roots + fr_engine_get_stats(engine)->pauses >=
                fr_engine_get_stats(engine)->drafts);
    assert_int_equal(fr_kv_available(pages), free_pages);

    if (!cramped) { /* a prompt that ends inside an earlier answer */
        submit(engine, 0, PROMPTS[0] + 10);
        assert_true(finish(engine, 0) >= PROMPTS[0] - 1);
    }
    fr_engine_free(engine);
}

/* `path` is NULL for the model's own layer. */
static void check_head(const char *family, const char *path, const char *spec)
{
    fr_error error;
    memset(&given, 0, sizeof given);
    memset(&seen, 0, sizeof seen);
    given.model = tiny_model_open_family(family, NULL, NULL);
    if (path) assert_ok(fr_model_open_draft(given.model, path, NULL, &given.head, &error));
    seen.blocks = given.head && given.head->draft_head->block;
    given.lora = tiny_lora_open(given.model, 4, FR_TYPE_F32);
    fr_engine_options options = fixed_options(spec);
    options.draft_model = given.head;
    run_alone(options);
    memset(seen.compared, 0, sizeof seen.compared);
    run_together(options, false);
    run_together(options, true);
    for (size_t i = 0; i < FR_COUNT_OF(seen.compared); i++) assert_true(seen.compared[i] > 20);
    fr_lora_close(given.lora);
    fr_model_close(given.head);
    fr_model_close(given.model);
}

static void only_the_text_decides_an_eagle_heads_logits(void **state)
{
    (void)state;
    check_head("qwen3", tiny_family_path("+eagle"), "eagle");
    check_head("mistral", tiny_family_path("+eagle"), "draft-eagle3");
}

static void only_the_text_decides_an_mtp_layers_logits(void **state)
{
    (void)state;
    check_head("deepseek2+mtp", NULL, "mtp");
    check_head("qwen35+mtp", NULL, "draft-mtp");
    check_head("glm4moe", tiny_family_path("+mtp"), "mtp");
}

static void only_the_text_decides_an_assistants_logits(void **state)
{
    (void)state;
    check_head("gemma4", micro_assistant(), "draft-mtp");
}

static uint64_t hash_pages(const fr_backend *backend)
{
    const fr_cpu *cpu = fr_cpu_of(backend);
    return hash_bytes(hash_bytes(0, cpu->pages[false], cpu->options.pages * cpu->page_bytes[false]),
                      cpu->pages[true], cpu->options.window_pages * cpu->page_bytes[true]);
}

static fr_logits *run_and_compare_pages(fr_neural *neural, const fr_draft_job *jobs, size_t count)
{
    const fr_backend *lender = fr_backend_options_of(neural->runner->pass.backend)->lender;
    const uint64_t before = hash_pages(lender);
    fr_logits *logits = seen.run(neural, jobs, count);
    assert_int_equal(hash_pages(lender), before);
    seen.roots++;
    return logits;
}

/* Nor does it have pages of its own, so a longer context costs it nothing. */
static void an_assistant_only_reads_its_models_pages(void **state)
{
    (void)state;
    memset(&given, 0, sizeof given);
    given.model = tiny_model_open_family("gemma4", NULL, NULL);
    given.head = tiny_head_open(given.model, "+assistant");
    fr_engine_options options = fixed_options("mtp");
    options.draft_model = given.head;
    options.context = 3 * FR_PAGE;
    const fr_draft_memory memory = fr_drafter_assistant.memory(
        &(fr_draft_setup){given.model, &options, .head = given.head->draft_head});
    assert_true(memory.fixed > given.head->info.weight_bytes && memory.page == 0);

    fr_engine *engine = start_watched(&options);
    neural_of(engine)->network.forward = run_and_compare_pages;
    seen.roots = 0;
    tiny_prompt(0, given.tokens[3], PROMPTS[3]);
    submit(engine, 3, PROMPTS[3]);
    finish(engine, 3);
    assert_true(seen.roots > ANSWER / 2);
    fr_engine_free(engine);
    fr_model_close(given.head);
    fr_model_close(given.model);
}

/* With the length of its block, but not the blocks beside it. */
static void only_the_text_decides_a_block_drafters_logits(void **state)
{
    (void)state;
    check_head("qwen3", tiny_family_path("+dspark"), "dflash");
    check_head("mistral", tiny_family_path("+dflash2"), "draft-dflash2");
}

/* The guesses that a drafter makes in a short answer. */
static size_t guesses_of(const fr_model *model, const fr_engine_options *options,
                         const char *drafter)
{
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(model, options, &engine, &error));
    fr_request_options sampling;
    fr_request_options_init(&sampling, sizeof sampling);
    sampling.max_tokens = 6;
    sampling.seed = 1;
    sampling.ignore_eos = true;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, &(fr_token){TINY_BOS}, 1, &sampling, &request, &error));
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
    const size_t guesses = fr_request_result(request)->drafters[fr_drafter_id(drafter)].drafted;
    fr_request_free(request);
    fr_engine_free(engine);
    return guesses;
}

static void keep_warning(void *buffer, const char *warning)
{
    fr_buffer_puts(buffer, warning);
}

/* The engine has no head, and says these words about it, or nothing if they are NULL. */
static void assert_left_out(const fr_model *model, const fr_engine_options *options,
                            const char *words)
{
    fr_error error;
    fr_engine *engine = NULL;
    fr_buffer warnings = {0};
    fr_engine_options logged = *options;
    logged.log = keep_warning;
    logged.log_user = &warnings;
    assert_ok(fr_engine_create(model, &logged, &engine, &error));
    assert_null(strstr(fr_engine_drafters(engine), "mtp"));
    assert_null(fr_speculator_find(fr_engine_speculator(engine), &fr_drafter_head));
    assert_true(words ? strstr(fr_buffer_text(&warnings), words) != NULL : warnings.size == 0);
    fr_buffer_free(&warnings);
    fr_engine_free(engine);
}

static void a_models_own_layer_is_on_unless_another_head_is(void **state)
{
    (void)state;
    fr_error error;
    fr_engine *engine = NULL;
    fr_model *model = tiny_model_open_family("glm4moe+mtp", NULL, NULL);
    fr_model *head = tiny_head_open(model, "+eagle");
    assert_true(model->info.has_mtp);
    fr_engine_options options = fixed_options(NULL);
    assert_true(guesses_of(model, &options, "mtp") > 0);
    options.verify = "residual";
    assert_true(guesses_of(model, &options, "mtp") > 0);
    options.draft_min = options.draft_max = 0;
    assert_left_out(model, &options, NULL);
    options = fixed_options("ngram");
    assert_left_out(model, &options, NULL);
    options.spec = "auto";
    options.draft_model = head;
    assert_int_equal(guesses_of(model, &options, "mtp"), 0);
    assert_true(guesses_of(model, &options, "eagle") > 0);
    options.spec = "mtp,eagle";
    assert_fails(fr_engine_create(model, &options, &engine, &error), FR_ERR_ARGUMENT, "one head");
    fr_model_close(head);
    fr_model_close(model);
}

static void an_unusable_layer_stops_only_those_who_ask_for_it(void **state)
{
    (void)state;
    fr_error error;
    fr_engine *engine = NULL;
    fr_engine_options any = fixed_options("auto");
    fr_engine_options named = fixed_options("mtp");
    fr_model *model = tiny_model_open_family("qwen35+half", NULL, NULL);
    assert_int_equal(guesses_of(model, &any, "mtp"), 0);
    assert_left_out(model, &any, "blk.4.attn_q.weight is missing");
    assert_fails(fr_engine_create(model, &named, &engine, &error), FR_ERR_MALFORMED,
                 "blk.4.attn_q.weight is missing");
    fr_model_close(model);

    /* The smallest budget in which the model runs by itself. */
    model = tiny_model_open_family("glm4moe+mtp", NULL, NULL);
    fr_engine_options none = fixed_options("none");
    none.context = any.context = named.context = FR_PAGE;
    assert_ok(fr_engine_create(model, &none, &engine, &error));
    const fr_runner_size size = {.context = FR_PAGE,
                                 .max_rows = fr_engine_runner(engine)->batch.max_rows,
                                 .max_outputs = fr_engine_runner(engine)->batch.max_outputs};
    fr_engine_free(engine);
    model->plan.budget[FR_HOST] -= fr_budget_spare(model, size);
    assert_int_equal(guesses_of(model, &any, "mtp"), 0);
    assert_left_out(model, &any, "budget");
    assert_fails(fr_engine_create(model, &named, &engine, &error), FR_ERR_LIMIT, "budget");
    fr_model_close(model);
}

static void a_head_fits_only_its_own_model(void **state)
{
    (void)state;
    fr_error error;
    fr_model *wide = tiny_model_open(NULL, NULL);
    fr_model *model = tiny_model_open_family("qwen3", NULL, NULL);
    const char *path = tiny_family_path("+eagle");
    fr_model *head = NULL;
    assert_fails(fr_model_open(path, NULL, &head, &error), FR_ERR_ARGUMENT, "this is a head");
    assert_fails(fr_model_open_draft(wide, path, NULL, &head, &error), FR_ERR_ARGUMENT,
                 "width 64 with 301 tokens, but the model has width 256 and 301 tokens");
    assert_fails(fr_model_open_draft(wide, tiny_family_path("+mtp"), NULL, &head, &error),
                 FR_ERR_ARGUMENT, "width 64");

    fr_model_options loading;
    fr_model_options_init(&loading, sizeof loading);
    static const char *const BAD_LAYERS[][2] = {{"0,1,5", "reads layer 5"},
                                                {"0,-1,2", "reads layer -1"},
                                                {"0,1,", "such as"},
                                                {"", "such as"}};
    for (size_t i = 0; i < FR_COUNT_OF(BAD_LAYERS); i++) {
        loading.eagle_layers = BAD_LAYERS[i][0];
        assert_fails(fr_model_open_draft(model, path, &loading, &head, &error), FR_ERR_ARGUMENT,
                     BAD_LAYERS[i][1]);
    }
    loading.eagle_layers = "3,0,1";
    assert_ok(fr_model_open_draft(model, path, &loading, &head, &error));
    assert_memory_equal(head->draft_head->captured.layer, ((size_t[]){3, 0, 1}),
                        3 * sizeof(size_t));

    const fr_model_info *info = fr_model_get_info(head);
    assert_string_equal(info->architecture, "eagle3");
    assert_true(info->layers == 1 && info->width == 64 && info->parameters > 0);
    assert_null(fr_model_tokenizer(head));
    assert_ok(fr_model_check_files(head, &error));
    fr_lora *lora = NULL;
    assert_fails(fr_lora_open(head, path, &lora, &error), FR_ERR_ARGUMENT, "draft head");

    fr_engine *engine = NULL;
    fr_engine_options options = fixed_options("mtp");
    assert_fails(fr_engine_create(model, &options, &engine, &error), FR_ERR_ARGUMENT, "files lack");
    assert_fails(fr_engine_create(head, NULL, &engine, &error), FR_ERR_ARGUMENT, "draft model");
    options.draft_model = head;
    options.spec = "model";
    assert_fails(fr_engine_create(model, &options, &engine, &error), FR_ERR_ARGUMENT,
                 "suits 'eagle'");
    options.spec = "auto";
    assert_fails(fr_engine_create(wide, &options, &engine, &error), FR_ERR_ARGUMENT,
                 "another model");
    fr_model_close(head);
    fr_model_close(model);
    fr_model_close(wide);
}

static void a_head_is_refused_wherever_a_whole_model_is_needed(void **state)
{
    (void)state;
    fr_error error;
    fr_model *model = tiny_model_open_family("qwen3", NULL, NULL);
    fr_model *head = tiny_head_open(model, "+eagle");
#define assert_refused(call) assert_fails(call, FR_ERR_ARGUMENT, "a draft head can only")
    fr_text text = {(char[]){"a b c"}, 5};
    fr_perplexity perplexity;
    fr_perplexity_options scoring = {.chunk_size = 2, .most_chunks = 1};
    assert_refused(fr_perplexity_measure(head, text, &scoring, &perplexity, &error));
    scoring.base = head;
    assert_refused(fr_perplexity_measure(model, text, &scoring, &perplexity, &error));
    fr_probe *probe = NULL;
    assert_refused(fr_probe_create(head, 8, 1, &probe, &error));
    fr_record_options recording = {.layer_count = 1};
    const fr_text scripts = {(char[]){"[]"}, 2};
    assert_refused(fr_record_tables(head, &recording, &error));
    assert_refused(fr_record_scripts(head, &recording, scripts, &error));
    recording.layer_count = FR_MAX_RECORDED_LAYERS + 1;
    assert_fails(fr_record_scripts(model, &recording, scripts, &error), FR_ERR_LIMIT, "layers");
    size_t count = 0;
    const char *cache = scratch_file("warm.ngram", "", 0);
    assert_refused(fr_warm_cache(head, cache, &(fr_warm_options){0}, &count, &error));
    assert_refused(fr_warm_cache_path(head, &text, &error));
    fr_model *draft = NULL;
    assert_refused(fr_model_open_draft(head, tiny_model_path(), NULL, &draft, &error));

    fr_request_options sampling;
    fr_request_options_init_for(head, &sampling, sizeof sampling);
    assert_false(fr_sampler_is_skipped(&sampling, "unheard of"));
    fr_model_close(head);
    fr_model_close(model);
}

/* As when there was no memory to keep the hidden state of a row whose draw was deferred. */
static void a_head_that_missed_a_row_guesses_nothing(void **state)
{
    (void)state;
    fr_error error;
    fr_model *model = tiny_model_open_family("qwen3", NULL, NULL);
    fr_engine_options options = fixed_options("eagle");
    fr_model *head = tiny_head_open(model, "+eagle");
    options.draft_model = head;
    fr_pool *pool = NULL;
    assert_ok(fr_pool_create(1, &pool, &error));
    drafting d = {0};
    assert_ok(fr_speculator_create(model, &options, &d.speculator, &error));
    assert_ok(fr_speculator_start(d.speculator, FR_PAGE, pool, &error));

    static const fr_token TEXT[] = {TINY_BOS, 7, 8};
    static const float HIDDEN[FR_MAX_CAPTURED * 64] = {1};
    fr_speculation *request = drafting_request(&d, 1);
    fr_speculation_resume(request, (fr_history){TEXT, 1}, 0);
    const fr_draft_outcome row = {request, {TEXT, 2}, .rows = 1, .kept = 1, .hidden = HIDDEN};
    fr_speculator_observe(d.speculator, NULL, &row, 1);
    drafting_propose(&d, (fr_history){TEXT, 2}, 1, NULL);
    assert_true(d.tree.count > 1);
    drafting_propose(&d, (fr_history){TEXT, 3}, 1, NULL);
    assert_int_equal(d.tree.count, 1);
    drafting_stop(&d);
    fr_pool_free(pool);
    fr_model_close(head);
    fr_model_close(model);
}

/* Truncating it while it is mapped would raise SIGBUS at the next use of its weights. */
static void lose_file_in_an_answer(const char *family, const char *name, const char *drafter)
{
    fr_error error;
    fr_text bytes;
    assert_ok(fr_read_bytes(tiny_family_path(name), SIZE_MAX / 2, &bytes, &error));
    const char *path = scratch_file("lost.gguf", bytes.data, bytes.size);
    fr_text_free(&bytes);
    memset(&given, 0, sizeof given);
    given.model = tiny_model_open_family(family, NULL, NULL);
    assert_ok(fr_model_open_draft(given.model, path, NULL, &given.head, &error));
    assert_ok(fr_file_map(given.head->checkpoint->files[0], &error));
    fr_engine_options options = fixed_options(drafter);
    options.draft_model = given.head;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(given.model, &options, &engine, &error));
    tiny_prompt(0, given.tokens[0], PROMPTS[0]);
    submit(engine, 0, PROMPTS[0]);
    finish(engine, 0);

    submit(engine, 0, PROMPTS[0]);
    const fr_result *result = fr_request_result(given.requests[0]);
    const size_t *drafted = &result->drafters[fr_drafter_id(drafter)].drafted;
    while (*drafted == 0 && !result->finish) assert_ok(fr_engine_step(engine, &error));
    assert_false(result->finish);
    assert_int_equal(truncate(path, 0), 0);
    const size_t before = *drafted;
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
    assert_int_equal(*drafted, before);
    finish(engine, 0);

    /* Nor does it keep a text that it has not read from being reused. */
    tiny_prompt(1, given.tokens[1], PROMPTS[1]);
    for (int again = 0; again < 2; again++) {
        submit(engine, 1, PROMPTS[1]);
        assert_int_equal(finish(engine, 1) >= FR_PAGE, again);
    }
    fr_engine_free(engine);
    fr_model_close(given.head);
    fr_model_close(given.model);
}

static void a_drafter_that_loses_its_file_only_stops_guessing(void **state)
{
    (void)state;
    lose_file_in_an_answer("qwen3", "+eagle", "eagle");
    lose_file_in_an_answer("qwen3", "+dspark", "dflash");
    lose_file_in_an_answer("gemma4", "+assistant", "mtp");
    lose_file_in_an_answer("llama", "qwen3+foreign", "model");
}

/* Whether the second drafter steps depends on what the first drew, so replacing a draw is biased.
 */
static void check_draws(void *revised, const fr_draft_pass *pass, const fr_draft_job *job,
                        size_t count)
{
    (void)pass;
    if (count == 0 || !job->outcome->tree || job->outcome->tree->count == 1) return;
    const fr_tree *tree = job->outcome->tree;
    fr_draft_job heads;
    assert_true(fr_speculation_job(job->outcome->speculation, seen.head, job->text, &heads));
    assert_ptr_equal(tree->nodes[0].drawn, ((fr_neural_sequence *)heads.sequence)->proposals);
    for (size_t i = 1; i < tree->count; i++) {
        const fr_node *node = &tree->nodes[i];
        *(size_t *)revised += node->depth == 1 && node->revised;
    }
}

static void a_draft_model_leaves_a_heads_draws_standing(void **state)
{
    (void)state;
    static const fr_drafter WATCHER = {.size = sizeof(size_t), .observe = check_draws};
    fr_error error;
    fr_model *model = tiny_model_open_family("glm4moe+mtp", NULL, NULL);
    fr_engine_options options = fixed_options("mtp,model");
    options.draft_model = model;
    options.verify = "residual";
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(model, &options, &engine, &error));
    const size_t *revised = fr_speculator_add(fr_engine_speculator(engine), &WATCHER);
    seen.head = fr_speculator_find(fr_engine_speculator(engine), &fr_drafter_head);
    fr_request_options sampling;
    fr_request_options_init(&sampling, sizeof sampling);
    sampling.max_tokens = 20;
    sampling.seed = 1;
    sampling.ignore_eos = true;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, &(fr_token){TINY_BOS}, 1, &sampling, &request, &error));
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
    assert_true(*revised > 0); /* so the model did score the root too */
    fr_request_free(request);
    fr_engine_free(engine);
    fr_model_close(model);
}

static void the_library_tells_what_a_list_uses_and_which_cache_failed(void **state)
{
    (void)state;
    fr_error error;
    unsigned uses = 0;
    assert_ok(fr_spec_uses("recycle, draft-eagle3", &uses, &error));
    assert_int_equal(uses, FR_USES_NGRAM_DYNAMIC | FR_USES_DRAFT_MODEL);
    assert_ok(fr_spec_uses("ngram-mod", &uses, &error));
    assert_int_equal(uses, FR_USES_NGRAM_DYNAMIC | FR_USES_NGRAM_STATIC);
    assert_fails(fr_spec_uses("models", &uses, &error), FR_ERR_ARGUMENT, "unknown drafter");

    size_t named = 0;
    for (; fr_drafter_name(named); named++)
        assert_ok(fr_spec_uses(fr_drafter_name(named), &uses, &error));
    assert_true(named > fr_drafter_id("eagle"));

    fr_model *model = tiny_model_open_family("qwen3", NULL, NULL);
    const char *unreadable = NULL;
    fr_engine_options options = fixed_options("auto");
    options.unreadable_cache = &unreadable;
    options.ngram_warm = scratch_file("empty.ngram", "", 0);
    options.ngram_static = scratch_file("damaged.ngram", "abc", 3);
    fr_engine *engine = NULL;
    assert_fails(fr_engine_create(model, &options, &engine, &error), FR_ERR_MALFORMED, "damaged");
    assert_ptr_equal(unreadable, options.ngram_static);
    fr_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_text_decides_an_eagle_heads_logits),
        cmocka_unit_test(only_the_text_decides_an_mtp_layers_logits),
        cmocka_unit_test(only_the_text_decides_an_assistants_logits),
        cmocka_unit_test(an_assistant_only_reads_its_models_pages),
        cmocka_unit_test(only_the_text_decides_a_block_drafters_logits),
        cmocka_unit_test(a_models_own_layer_is_on_unless_another_head_is),
        cmocka_unit_test(an_unusable_layer_stops_only_those_who_ask_for_it),
        cmocka_unit_test(a_head_fits_only_its_own_model),
        cmocka_unit_test(a_head_is_refused_wherever_a_whole_model_is_needed),
        cmocka_unit_test(a_head_that_missed_a_row_guesses_nothing),
        cmocka_unit_test(a_drafter_that_loses_its_file_only_stops_guessing),
        cmocka_unit_test(a_draft_model_leaves_a_heads_draws_standing),
        cmocka_unit_test(the_library_tells_what_a_list_uses_and_which_cache_failed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
