/* The same-answer test on a device: with trees, neighbours, chunks, split layers and every kind of
 * expert cache, each bit is that of plain decoding on the CPU.
 *
 * The stand-in is slow, so it gets short texts. A GPU gets longer ones. */
#include <string.h>

#include "backend/cuda/cuda.h"
#include "engine/engine.h"
#include "experts/cache.h"
#include "support/oracle.h"
#include "support/prefixes.h"
#include "support/seeing.h"
#include "support/testing.h"
#include "support/tiny_lora.h"
#include "support/tiny_mixture.h"

enum { JOBS = 2, LONGEST = 400, TOP = 3 };

typedef struct job {
    size_t prompt_size;
    size_t answer_size;
} job;

static const job BRIEF[JOBS] = {{5, 8}, {2, 6}};
static const job ACROSS_A_PAGE[JOBS] = {{59, 12}, {2, 8}};
static const job LONG[JOBS] = {{190, 200}, {3, 140}};

static bool is_stand_in;

typedef struct answers {
    const job *jobs;
    fr_token tokens[JOBS][LONGEST]; /* prompt, then answer */
    float logprobs[JOBS][LONGEST];
    fr_logprob tops[JOBS][LONGEST * TOP];
    oracle_text texts[JOBS];
} answers;

typedef struct outcome {
    oracle guesses;
    fr_expert_stats experts;
    fr_queue_counts counts;
} outcome;

static fr_model_options options_for(const char *device)
{
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.device = device;
    options.threads = 1;
    return options;
}

static fr_model *open_model(const char *path, const fr_model_options *options)
{
    fr_error error;
    fr_model *model = NULL;
    assert_ok(fr_model_open(path, options, &model, &error));
    return model;
}

static fr_engine *start_engine(const fr_model *model, int32_t chunk, int32_t guesses)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.spec = "none";
    options.threads = 1;
    options.sequences = guesses ? JOBS : 1;
    options.context = TINY_CONTEXT;
    options.chunk = chunk;
    options.draft_min = options.draft_max = guesses;
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(model, &options, &engine, &error));
    return engine;
}

static void run_jobs(fr_engine *engine, answers *made, fr_request *requests[JOBS])
{
    fr_error error;
    for (size_t i = 0; i < JOBS; i++) {
        fr_request_options options;
        fr_request_options_init(&options, sizeof options);
        options.max_tokens = (int32_t)made->jobs[i].answer_size;
        options.temperature = (float)i;
        options.seed = i;
        options.ignore_eos = true;
        options.top_logprobs = TOP;
        assert_ok(fr_engine_submit(engine, made->tokens[i], made->jobs[i].prompt_size, &options,
                                   &requests[i], &error));
    }
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
}

static void decode_plainly(answers *made, const char *path, const char *kv_type, const job *jobs)
{
    made->jobs = is_stand_in ? jobs : LONG;
    fr_model_options options = options_for("cpu");
    options.kv_type = kv_type;
    fr_model *model = open_model(path, &options);
    fr_engine *engine = start_engine(model, 1, 0);
    for (size_t i = 0; i < JOBS; i++) tiny_prompt(i, made->tokens[i], made->jobs[i].prompt_size);
    fr_request *requests[JOBS];
    run_jobs(engine, made, requests);
    for (size_t i = 0; i < JOBS; i++) {
        const fr_result *r = fr_request_result(requests[i]);
        const size_t prompt_size = made->jobs[i].prompt_size;
        memcpy(made->tokens[i] + prompt_size, r->tokens, r->token_count * sizeof(fr_token));
        memcpy(made->logprobs[i], r->logprobs, r->token_count * sizeof(float));
        memcpy(made->tops[i], r->top_logprobs, r->token_count * TOP * sizeof(fr_logprob));
        made->texts[i] = (oracle_text){made->tokens[i], prompt_size + r->token_count};
        fr_request_free(requests[i]);
    }
    fr_engine_free(engine);
    fr_model_close(model);
}

static outcome compare(answers *expected, const fr_model *model, int32_t chunk, int32_t guesses,
                       const char *trace)
{
    fr_error error;
    fr_engine *engine = start_engine(model, chunk, guesses);
    const oracle settings = {ORACLE_MIXED, 5, .texts = expected->texts, .text_count = JOBS};
    const oracle *o = guesses ? oracle_install(engine, settings) : &settings;
    if (trace) assert_ok(fr_engine_record_routes(engine, trace, &error));
    fr_request *requests[JOBS];
    run_jobs(engine, expected, requests);
    for (size_t i = 0; i < JOBS; i++) {
        const fr_result *r = fr_request_result(requests[i]);
        assert_int_equal(r->token_count, expected->jobs[i].answer_size);
        assert_memory_equal(r->tokens, expected->tokens[i] + expected->jobs[i].prompt_size,
                            r->token_count * sizeof(fr_token));
        assert_memory_equal(r->logprobs, expected->logprobs[i], r->token_count * sizeof(float));
        assert_memory_equal(r->top_logprobs, expected->tops[i],
                            r->token_count * TOP * sizeof(fr_logprob));
        fr_request_free(requests[i]);
    }
    if (trace) assert_ok(fr_engine_record_routes(engine, NULL, &error));

    const fr_cuda *cuda = fr_cuda_of(fr_engine_runner(engine)->pass.backend);
    const fr_expert_stats *experts = fr_mixtures_stats(fr_engine_runner(engine)->pass.mixtures);
    const outcome found = {*o, experts ? *experts : (fr_expert_stats){0},
                           cuda ? cuda->counts : (fr_queue_counts){0}};
    assert_int_equal(found.counts.launches > 0, fr_weights_device(model->weights) != NULL);
    assert_int_equal(found.guesses.accepted > 0 && found.guesses.rejected > 0, guesses > 0);
    fr_engine_free(engine);
    return found;
}

static outcome compare_with(answers *expected, const char *path, const fr_model_options *options,
                            int32_t chunk, int32_t guesses)
{
    fr_model *model = open_model(path, options);
    const outcome found = compare(expected, model, chunk, guesses, NULL);
    fr_model_close(model);
    return found;
}

static answers plain;

static void in_graphs_and_with_split_layers(void **state)
{
    (void)state;
    const char *path = tiny_model_path();
    decode_plainly(&plain, path, "f16", BRIEF);
    fr_model_options options = options_for("cuda");
    assert_true(compare_with(&plain, path, &options, 3, 0).counts.graphs_run > 5);
    options.gpu_layers = 1;
    assert_true(compare_with(&plain, path, &options, 64, 7).guesses.accepted_on_later_branch > 0);
}

static void in_every_family(void **state)
{
    (void)state;
    for (size_t i = 0; tiny_family(i); i++) {
        const char *family = tiny_family(i);
        const bool at_length = strcmp(family, "gemma4") == 0 || strcmp(family, "qwen35moe") == 0 ||
                               strcmp(family, "llama4") == 0;
        fr_model_options options = options_for("cuda");
        options.kv_type = strcmp(family, "deepseek2") == 0 || at_length ? "q8_0" : "f16";
        decode_plainly(&plain, tiny_family_path(family), options.kv_type,
                       at_length ? ACROSS_A_PAGE : BRIEF);
        const outcome found = compare_with(&plain, tiny_family_path(family), &options, 40, 5);
        assert_true(!at_length || found.guesses.accepted_on_later_branch > 0);
    }
}

/* Between them, these leave each side without KV, without states and without experts. Gemma 4's
 * last layers read the KV of earlier ones. */
static void at_every_split(void **state)
{
    (void)state;
    const char *const families[] = {"qwen35moe", "gemma4", "nemotron_h_moe", "lfm2moe"};
    for (size_t i = 0; i < FR_COUNT_OF(families); i++) {
        const char *path = tiny_family_path(families[i]);
        decode_plainly(&plain, path, "f16", BRIEF);
        fr_model_options options = options_for("cuda");
        for (options.gpu_layers = 1; options.gpu_layers < 4; options.gpu_layers++)
            compare_with(&plain, path, &options, 40, 5);
    }
}

/* Each request has states or windows of its own. The least budget that keeps a model whole must
 * have room for them all. */
static void a_split_leaves_room_for_every_request(void **state)
{
    (void)state;
    enum { REQUESTS = 64, CONTEXT = 8192, CHUNK = 128 };
    const char *const families[] = {"qwen35", "gemma3"};
    for (size_t i = 0; i < FR_COUNT_OF(families); i++) {
        fr_error error;
        fr_model_options options = options_for("cuda");
        options.describe_only = true;
        options.context = CONTEXT;
        fr_model *model = open_model(tiny_family_path(families[i]), &options);
        const fr_engine_needs needs = {REQUESTS, .prompt_rows = CHUNK};
        options.device_budget = 1 << 30;
        for (uint64_t step = 1 << 29; step; step /= 2) {
            options.device_budget -= step;
            if (fr_model_plan(model, &options, &needs, NULL) != FR_OK || model->shape.host_layers)
                options.device_budget += step;
        }
        assert_ok(fr_model_plan(model, &options, &needs, &error));

        fr_engine_options engine;
        fr_engine_options_init(&engine, sizeof engine);
        engine.sequences = REQUESTS;
        engine.context = CONTEXT;
        engine.chunk = CHUNK;
        engine.checkpoint_mib = 0;
        fr_engine_plan plan;
        assert_ok(fr_engine_plan_for(model, &engine, &plan, &error));
        assert_true(plan.spare_bytes > 0);
        fr_model_close(model);
    }
}

/* The second prompt goes on from the first's checkpoint, and the third repeats the first. */
static void ask_in_turn(const fr_model *model, served found[3])
{
    enum { COUNT = 12 };
    fr_engine *engine = engine_with(model, options_for_folder(NULL));
    fr_lora *lora = tiny_lora_open(model, 5, FR_TYPE_F16);
    fr_request_options options = short_answer();
    options.loras = &(fr_lora_use){lora, 1};
    options.lora_count = 1;
    fr_token prompt[COUNT + 2];
    random_words(2, prompt, COUNT + 2);
    found[0] = ask(engine, prompt, COUNT, options);
    found[1] = ask(engine, prompt, COUNT + 2, options);
    found[2] = ask(engine, prompt, COUNT, options);
    fr_engine_free(engine);
    fr_lora_close(lora);
}

static void with_an_adapter_and_states_reused_on_both_sides(void **state)
{
    (void)state;
    served expected[3], found[3];
    fr_model *model = tiny_model_open_family("qwen35", NULL, NULL);
    ask_in_turn(model, expected);
    fr_model_close(model);
    fr_model_options options = options_for("cuda");
    options.gpu_layers = 2;
    model = open_model(tiny_family_path("qwen35"), &options);
    assert_in_range(model->shape.recurrent.host_layers, 1, model->shape.recurrent.layers - 1);
    ask_in_turn(model, found);
    fr_model_close(model);
    for (size_t i = 0; i < 3; i++) {
        assert_int_equal(found[i].bits, expected[i].bits);
        assert_int_equal(found[i].cached > 0, i > 0);
    }
}

static uint64_t hash_of_file(const char *path)
{
    fr_error error;
    fr_file *file = NULL;
    assert_ok(fr_file_open(path, &file, &error));
    assert_ok(fr_file_map(file, &error));
    const uint64_t hash = hash_bytes(0, file->mapping, file->size);
    fr_file_close(file);
    return hash;
}

static void with_resident_experts_and_their_routes(void **state)
{
    const char *path = *state;
    decode_plainly(&plain, path, "f16", BRIEF);
    uint64_t routes[3];
    for (int32_t i = 0; i < 3; i++) {
        fr_model_options options = options_for("cuda");
        options.gpu_layers = i * MIXTURE_LAYERS / 2;
        fr_model *model = open_model(path, &options);
        assert_int_equal(compare(&plain, model, 64, 5, scratch_path("routes")).experts.slots, 0);
        routes[i] = hash_of_file(scratch_path("routes"));
        fr_model_close(model);
    }
    assert_int_equal(routes[0], routes[1]);
    assert_int_equal(routes[0], routes[2]);
}

static uint64_t smallest_cache(const char *path)
{
    fr_model_options options = options_for("cuda");
    options.describe_only = true;
    fr_model *model = open_model(path, &options);
    const uint64_t least = fr_expert_cache_least_bytes(model->weights);
    fr_model_close(model);
    return least;
}

/* In the smallest, most of a tree's experts pass through two spare slots. */
static void with_a_cache_of_experts(void **state)
{
    const char *path = *state;
    decode_plainly(&plain, path, "f16", BRIEF);
    fr_model_options options = options_for("cuda");
    options.look_ahead = true;
    options.expert_cache_bytes = smallest_cache(path);
    const fr_expert_stats least = compare_with(&plain, path, &options, 64, 5).experts;
    assert_int_equal(least.slots, MIXTURE_CHOSEN);
    assert_true(least.bytes_read > least.prompt_bytes_read && least.prompt_bytes_read > 0);

    options.expert_cache_bytes *= 3;
    options.expert_cache_policy = "lru";
    const fr_expert_stats more = compare_with(&plain, path, &options, 2, 0).experts;
    assert_true(more.hits > 0 && more.hits < more.uses && more.guesses > 0);

    options.expert_cache_policy = "auto";
    options.expert_cache_bytes = smallest_cache(path);
    options.gpu_layers = MIXTURE_LAYERS - 1;
    options.expert_cpu_share = 0.5F;
    const fr_expert_stats split = compare_with(&plain, path, &options, 64, 5).experts;
    assert_true(split.hits > 0 && split.hits < split.uses);
}

/* A supply whose experts never come, which notes how much the GPU had run at each call. */
typedef struct watcher {
    const fr_cuda *cuda;
    uint64_t at_request;
    uint64_t at_prefetch;
} watcher;

static bool note_request(void *self, size_t layer, size_t rows, const int32_t *experts,
                         size_t count)
{
    (void)layer, (void)rows, (void)experts, (void)count;
    watcher *w = self;
    w->at_request = w->cuda->counts.launches;
    return true;
}

static void note_prefetch(void *self, const int32_t *experts, size_t count)
{
    (void)experts;
    watcher *w = self;
    assert_int_equal(count, MIXTURE_CHOSEN);
    w->at_prefetch = w->cuda->counts.launches;
}

static bool always(void *self)
{
    (void)self;
    return true;
}

static bool never(void *self, int32_t expert)
{
    (void)self, (void)expert;
    return false;
}

static const uint8_t *find_nothing(void *self, int32_t expert)
{
    (void)self, (void)expert;
    return NULL;
}

static void look_ahead_comes_with_the_routes(void **state)
{
    fr_model_options options = options_for("cuda");
    options.expert_cache_bytes = smallest_cache(*state);
    fr_model *model = open_model(*state, &options);
    fr_engine *engine = start_engine(model, 64, 0);
    fr_backend *backend = fr_engine_runner(engine)->pass.backend;
    const fr_mixture *mixture = fr_weights_mixtures(model->weights);
    const size_t width = fr_matrix_inputs(mixture->router);
    watcher w = {fr_cuda_of(backend), 0, 0};
    const fr_expert_supply supply = {&w,           note_request, always, note_prefetch,
                                     find_nothing, never,        NULL,   never};
    const fr_mixing rows = {fr_rows_create(backend, 1, width),
                            .out = fr_rows_create(backend, 1, width)};
    fr_will_write(backend, FR_GPU, (fr_rows *)rows.in, 1, width);
    fr_mix_experts(backend, mixture, &rows, &supply, false);
    assert_true(w.at_request > 0);
    assert_int_equal(w.at_prefetch, w.at_request);
    fr_engine_free(engine);
    fr_model_close(model);
}

static void with_a_share_for_the_cpu(void **state)
{
    const char *path = *state;
    decode_plainly(&plain, path, "f16", BRIEF);
    fr_model_options options = options_for("cuda");
    options.expert_cache_bytes = 2 * smallest_cache(path);
    options.no_look_ahead = true;
    options.expert_cpu_share = 1;
    const fr_expert_stats all = compare_with(&plain, path, &options, 64, 5).experts;
    assert_true(all.hits < all.uses);
    assert_int_equal(all.bytes_read, all.prompt_bytes_read); /* the prompt has filled the cache */

    options.expert_cpu_share = 0.5F;
    const fr_expert_stats half = compare_with(&plain, path, &options, 64, 5).experts;
    assert_true(half.bytes_read > half.prompt_bytes_read);
}

static void what_a_device_cannot_do_with_experts_is_refused(void **state)
{
    fr_error error;
    fr_model *model = NULL;
    fr_model_options options = options_for("cuda");
    options.map_experts = true;
    assert_fails(fr_model_open(*state, &options, &model, &error), FR_ERR_ARGUMENT,
                 "mapped experts");
    options.map_experts = false;
    options.expert_cache_bytes = 1;
    assert_fails(fr_model_open(*state, &options, &model, &error), FR_ERR_LIMIT, "the minimum is");
    options.expert_cpu_share = 1.5F;
    assert_fails(fr_model_open(*state, &options, &model, &error), FR_ERR_ARGUMENT, "from 0 to 1");
    options.expert_cpu_share = 0.5F;
    assert_fails(fr_model_open(tiny_family_path("llama4"), &options, &model, &error),
                 FR_ERR_UNSUPPORTED, "expert_cpu_share");
}

static void with_prefixes_on_disk(void **state)
{
    (void)state;
    const struct {
        const char *family;
        const char *kv_type;
        int32_t gpu_layers;
    } cases[] = {{"qwen3", "q8_0", -1},
                 {"gemma3", "f16", 2},
                 {"qwen35", "f16", -1},
                 {"qwen35moe", "f16", 1},
                 {"qwen35moe", "f16", 2}};
    const size_t count = is_stand_in ? 18 : 300;
    fr_token prompt[LONGEST];
    random_words(1, prompt, count);
    for (size_t i = 0; i < FR_COUNT_OF(cases); i++) {
        const fr_engine_options shared = options_for_folder(fresh_folder());
        fr_model *cpu = tiny_model_open_family(cases[i].family, NULL, cases[i].kv_type);
        const uint64_t bits = ask_anew(cpu, shared, prompt, count).bits;
        fr_model_close(cpu);
        fr_model_options options = options_for("cuda");
        options.kv_type = cases[i].kv_type;
        options.gpu_layers = cases[i].gpu_layers;
        fr_model *model = open_model(tiny_family_path(cases[i].family), &options);
        for (size_t run = 0; run < 2; run++) { /* the CPU's pages have another layout */
            const served answer = ask_anew(model, shared, prompt, count);
            assert_int_equal(answer.restored, run * (count - 1));
            assert_int_equal(answer.bits, bits);
        }
        fr_model_close(model);
    }
}

/* Towers run on the CPU. The stand-in gets one, since test_cuda_features.py gives it each kind. */
static void with_images(void **state)
{
    (void)state;
    for (size_t i = 0; tiny_tower_at(i) && !(is_stand_in && i > 0); i++) {
        const tiny_tower sight = *tiny_tower_at(i);
        uint64_t bits[2];
        for (size_t on_gpu = 0; on_gpu < 2; on_gpu++) {
            fr_model_options options = tiny_sight_options(sight);
            options.device = on_gpu ? "cuda" : "cpu";
            fr_model *model = open_model(tiny_family_path(sight.model), &options);
            fr_chat *chat = tiny_chat_open(model, NULL);
            fr_chat_task *task = tiny_task(chat, TINY_ASKS("a", 1, "b"));
            const seen found = see_anew(model, options_for_folder(NULL), task);
            assert_int_equal(found.encoded, 1);
            bits[on_gpu] = found.answer.bits;
            fr_chat_task_free(task);
            fr_chat_free(chat);
            fr_model_close(model);
        }
        assert_int_equal(bits[0], bits[1]);
    }
}

static int set_up(void **state)
{
    const fr_model_options options = options_for("cuda");
    fr_model *model = open_model(tiny_model_path(), &options);
    is_stand_in = strcmp(fr_weights_device(model->weights), "host stand-in") == 0;
    fr_model_close(model);
    *state = (void *)tiny_mixture_write_with_codebook("mixture.gguf");
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(in_graphs_and_with_split_layers),
        cmocka_unit_test(in_every_family),
        cmocka_unit_test(at_every_split),
        cmocka_unit_test(a_split_leaves_room_for_every_request),
        cmocka_unit_test(with_an_adapter_and_states_reused_on_both_sides),
        cmocka_unit_test(with_prefixes_on_disk),
        cmocka_unit_test(with_images),
        cmocka_unit_test(with_resident_experts_and_their_routes),
        cmocka_unit_test(with_a_cache_of_experts),
        cmocka_unit_test(look_ahead_comes_with_the_routes),
        cmocka_unit_test(with_a_share_for_the_cpu),
        cmocka_unit_test(what_a_device_cannot_do_with_experts_is_refused),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
