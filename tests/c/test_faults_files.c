/* The fault sweep over what reads and writes files: models, adapters, quantising and caches. */
#include <dirent.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "draft/neural/lessons.h"
#include "draft/ngram/cache.h"
#include "draft/ngram/counter.h"
#include "forerun_tools.h"
#include "format/gguf_writer.h"
#include "support/faults.h"
#include "support/micro_model.h"
#include "support/testing.h"
#include "support/tiny_lora.h"
#include "support/tiny_model.h"

static void add_text(uint64_t *digest, const char *text)
{
    if (text) *digest = hash_bytes(*digest, text, strlen(text) + 1);
}

static fr_status add_tokenizer(const fr_tokenizer *tokenizer, uint64_t *digest, fr_error *error)
{
    static const char TEXT[] = "<|user|>ok, the <think>cafe\u0301\u0323 ab 12</s>";
    const fr_tokenizer_info *info = fr_tokenizer_get_info(tokenizer);
    add_text(digest, info->chat_template);
    add_text(digest, info->eos_token);
    *digest = hash_bytes(*digest, info->end_tokens, info->end_token_count * sizeof(fr_token));
    fr_tokens tokens;
    FR_TRY(fr_tokenize(tokenizer, TEXT, strlen(TEXT),
                       FR_TOKENIZE_ADD_SPECIAL | FR_TOKENIZE_PARSE_SPECIAL, &tokens, error));
    *digest = hash_bytes(*digest, tokens.ids, tokens.count * sizeof(fr_token));
    fr_text text;
    const fr_status status = fr_detokenize(tokenizer, tokens.ids, tokens.count, 0, &text, error);
    add_text(digest, text.data);
    fr_text_free(&text);
    fr_tokens_free(&tokens);
    return status;
}

static fr_status add_logits(const fr_model *model, const fr_lora *lora, uint64_t *digest,
                            fr_error *error)
{
    static const fr_token TOKENS[] = {97, 258};
    fr_probe *probe = NULL;
    fr_status status = fr_probe_create(model, 2, 2, &probe, error);
    if (status == FR_OK && lora)
        status = fr_probe_use(probe, &(fr_lora_use){lora, .scale = 1}, 1, error);
    if (status == FR_OK) {
        const float *logits = fr_probe_logits(probe, TOKENS, 2, 0);
        const size_t size = 2 * (size_t)fr_model_get_info(model)->vocabulary * sizeof(float);
        if (logits) *digest = hash_bytes(*digest, logits, size);
        status = fr_probe_status(probe, error);
    }
    fr_probe_free(probe);
    return status;
}

static fr_status open_tokenizer(void *path, uint64_t *digest, fr_error *error)
{
    fr_tokenizer *tokenizer = NULL;
    FR_TRY(fr_tokenizer_open(path, &tokenizer, error));
    const fr_status status = add_tokenizer(tokenizer, digest, error);
    fr_tokenizer_close(tokenizer);
    return status;
}

static void tokenizers(void **state)
{
    (void)state;
    sweep(&(scenario){"a SentencePiece tokenizer", (void *)tiny_model_path(), open_tokenizer,
                      .uses_files = true});
}

typedef struct loading {
    const char *path;
    fr_model_options options;
} loading;

static fr_status open_model(void *user, uint64_t *digest, fr_error *error)
{
    const loading *l = user;
    fr_model *model = NULL;
    FR_TRY(fr_model_open(l->path, &l->options, &model, error));
    add_text(digest, fr_model_get_info(model)->name);
    add_text(digest, fr_model_get_info(model)->weight_types);
    fr_status status = add_tokenizer(fr_model_tokenizer(model), digest, error);
    if (status == FR_OK) status = add_logits(model, NULL, digest, error);
    fr_model_close(model);
    return status;
}

static void sweep_loading(const char *name, const char *path, fr_model_options options)
{
    sweep(&(scenario){name, &(loading){path, options}, open_model, .uses_files = true});
}

static void models(void **state)
{
    (void)state;
    fr_model_options options = micro_options(MICRO_DENSE);
    sweep_loading("a GGUF file with streamed experts", micro_gguf(MICRO_MIXTURE),
                  micro_options(MICRO_MIXTURE));
    options.quant = "q8_0";
    sweep_loading("a folder", micro_folder(MICRO_MIXTURE), options);
}

typedef struct adapting {
    const fr_model *model;
    const char *path;
} adapting;

static fr_status open_adapter(void *user, uint64_t *digest, fr_error *error)
{
    const adapting *a = user;
    fr_lora *lora = NULL;
    FR_TRY(fr_lora_open(a->model, a->path, &lora, error));
    const fr_status status = add_logits(a->model, lora, digest, error);
    fr_lora_close(lora);
    return status;
}

static void adapters(void **state)
{
    (void)state;
    fr_model *model = micro_open(MICRO_DENSE);
    fr_lora_close(tiny_lora_open(model, 2, FR_TYPE_F16));
    sweep(&(scenario){"a GGUF adapter", &(adapting){model, scratch_path("lora.gguf")}, open_adapter,
                      .uses_files = true});
    sweep(&(scenario){"a PEFT adapter", &(adapting){model, micro_adapter()}, open_adapter,
                      .uses_files = true});
    fr_model_close(model);
}

/* A file that a job replaces, alone in its folder. */
typedef struct stored {
    const char *folder;
    const char *path;
    fr_text old;
    const char *input;
    const fr_model *model;
    fr_ngram_layout layout;
    const char *cache; /* if the file is the habits beside this */
} stored;

static stored store(const char *folder, const char *path)
{
    const stored s = {.folder = scratch_path(folder), .path = scratch_path(path)};
    mkdir(s.folder, 0700);
    return s;
}

static void restore(void *user)
{
    const stored *s = user;
    remove(s->path); /* overwriting a file makes some systems flush it */
    FILE *file = fopen(s->path, "wb");
    assert_non_null(file);
    fwrite(s->old.data, 1, s->old.size, file);
    assert_int_equal(fclose(file), 0);
    assert_int_equal(chmod(s->path, 0600), 0);
}

static uint64_t hash_file(const char *path)
{
    fr_error error;
    fr_text bytes;
    assert_ok(fr_read_bytes(path, SIZE_MAX / 2, &bytes, &error));
    const uint64_t hash = hash_bytes(0, bytes.data, bytes.size);
    fr_text_free(&bytes);
    return hash;
}

/* A failure leaves the old file, and nothing leaves a second one or opens it to others. */
static void check_stored(void *user, fr_status status)
{
    const stored *s = user;
    if (status != FR_OK) {
        fr_error error;
        fr_text now;
        assert_ok(fr_read_bytes(s->path, s->old.size, &now, &error));
        assert_true(now.size == s->old.size && memcmp(now.data, s->old.data, now.size) == 0);
        fr_text_free(&now);
    }
    struct stat info;
    assert_true(stat(s->path, &info) == 0 && (info.st_mode & 0777) == 0600);
    DIR *folder = opendir(s->folder);
    assert_non_null(folder);
    size_t entries = 0;
    while (readdir(folder)) entries++;
    closedir(folder);
    assert_int_equal(entries, 3);
}

static fr_status quantize(void *user, uint64_t *digest, fr_error *error)
{
    const stored *s = user;
    fr_quantize_options options;
    fr_quantize_options_init(&options, sizeof options);
    options.threads = 1;
    FR_TRY(fr_quantize(s->input, "q4_0", s->path, &options, error));
    pause_faults();
    *digest = hash_file(s->path);
    return FR_OK;
}

/* The usual result is a refusal. */
static fr_status quantize_in_place(void *user, uint64_t *digest, fr_error *error)
{
    const fr_status status = quantize(user, digest, error);
    assert_int_not_equal(status, FR_OK);
    return status == FR_ERR_ARGUMENT ? FR_OK : status;
}

static void quantising(void **state)
{
    (void)state;
    fr_error error;
    stored s = store("quantised", "quantised/model.gguf");
    s.old = (fr_text){"GGUF old", 8};
    scenario job = {"quantising a folder", &s, quantize, restore, .check = check_stored};
    job.starts_afresh = true;
    s.input = micro_folder(MICRO_DENSE);
    sweep(&job);

    job.name = "quantising a file";
    job.only_files = true;
    s.input = micro_gguf(MICRO_DENSE);
    sweep(&job);

    job.name = "quantising a file onto itself";
    job.run = quantize_in_place;
    assert_ok(fr_read_bytes(s.input, 1 << 20, &s.old, &error));
    s.input = s.path;
    sweep(&job);
    fr_text_free(&s.old);
}

/* As if an earlier run had written it. */
static void write_projector(const char *path, float weight)
{
    fr_error error;
    fr_gguf_writer *writer = NULL;
    assert_ok(fr_gguf_writer_create(path, &writer, &error));
    fr_gguf_set_u32(writer, "forerun.format_version", 1);
    fr_gguf_set_string(writer, "general.architecture", "clip");
    fr_gguf_declare(writer, "mm.0.bias", fr_type_by_number(FR_TYPE_F32), 1, &(uint64_t){1});
    assert_ok(fr_gguf_write(writer, &weight, sizeof weight, &error));
    assert_ok(fr_gguf_writer_commit(writer, &error));
    fr_gguf_writer_close(writer);
}

typedef struct stored_pair {
    stored model;
    stored projector;
} stored_pair;

static void restore_pair(void *user)
{
    stored_pair *pair = user;
    restore(&pair->model);
    restore(&pair->projector);
}

static fr_status quantize_pair(void *user, uint64_t *digest, fr_error *error)
{
    stored_pair *pair = user;
    FR_TRY(quantize(&pair->model, digest, error));
    *digest ^= hash_file(pair->projector.path);
    return FR_OK;
}

/* The projector goes first, so a failure may leave the new one, but never a part of it. */
static void check_pair(void *user, fr_status status)
{
    stored_pair *pair = user;
    const char *path = pair->projector.path;
    const uint64_t old = hash_bytes(0, pair->projector.old.data, pair->projector.old.size);
    assert_true(hash_file(path) == hash_file(pair->projector.input) ||
                (status != FR_OK && hash_file(path) == old));
    assert_int_equal(remove(path), 0);
    check_stored(&pair->model, status);
}

static void quantising_with_a_projector(void **state)
{
    (void)state;
    fr_error error;
    stored_pair pair = {store("pair", "pair/a.gguf"), store("pair", "pair/mmproj-a.gguf")};
    stored source = store("seeing", "seeing/model.gguf");
    assert_ok(fr_read_bytes(micro_gguf(MICRO_DENSE), 1 << 20, &source.old, &error));
    restore(&source);
    pair.model.input = source.path;
    pair.model.old = (fr_text){"GGUF old", 8};
    pair.projector.input = scratch_path("seeing/mmproj-F16.gguf");
    write_projector(pair.projector.input, 1);
    write_projector(pair.projector.path, 2);
    assert_ok(fr_read_bytes(pair.projector.path, 1 << 20, &pair.projector.old, &error));
    sweep(&(scenario){"quantising beside a projector", &pair, quantize_pair, restore_pair,
                      check_pair, .uses_files = true, .starts_afresh = true});
    fr_text_free(&pair.projector.old);
    fr_text_free(&source.old);
}

static fr_status build_cache(const fr_model *model, fr_token first, const char *path,
                             fr_ngram_layout layout, fr_error *error)
{
    const fr_token tokens[] = {first, 98, 99, 98, 99, 100, 98, 99, 101, 102, first, 98};
    fr_ngram_cache cache = fr_ngram_cache_start(fr_model_tokenizer(model), FR_MAX_NGRAMS);
    fr_ngram_counter counter = {.limit = 1 << 10};
    bool counted = true;
    for (size_t at = 2; at < FR_COUNT_OF(tokens) && counted; at++) {
        const fr_ngram key = fr_ngram_before(tokens + at, 2);
        counted = fr_ngram_counter_add(&counter, &key, &(fr_continuation){tokens[at], 1}, 1, 1);
    }
    const fr_status status = counted && fr_ngram_counter_finish(&counter, &cache.counts)
                                 ? fr_ngram_cache_write(&cache, path, layout, error)
                                 : fr_fail_memory(error);
    fr_ngram_counter_free(&counter);
    fr_ngram_cache_free(&cache);
    return status;
}

static fr_status rebuild_cache(void *user, uint64_t *digest, fr_error *error)
{
    const stored *s = user;
    FR_TRY(build_cache(s->model, 120, s->path, s->layout, error));
    pause_faults();
    *digest = hash_file(s->path);
    return FR_OK;
}

static void assert_holds_all_of(const stored *s, const char *other)
{
    fr_error error;
    fr_ngram_cache now = fr_ngram_cache_start(fr_model_tokenizer(s->model), FR_MAX_NGRAMS);
    fr_ngram_cache old = now;
    assert_ok(fr_ngram_cache_read(&now, s->path, &error));
    assert_ok(fr_ngram_cache_read(&old, other, &error));
    assert_true(old.counts.count > 0);
    for (size_t i = 0; i < old.counts.count; i++)
        assert_non_null(fr_ngram_find(&now.counts, &old.counts.entries[i].key));
    fr_ngram_cache_free(&now);
    fr_ngram_cache_free(&old);
}

static const char *old_cache;

static void check_learned(void *user, fr_status status)
{
    check_stored(user, status);
    assert_holds_all_of(user, old_cache);
}

static fr_status learn(void *user, uint64_t *digest, fr_error *error)
{
    const stored *s = user;
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.context = 64;
    options.draft_min = options.draft_max = 2;
    options.ngram_static = s->input;
    options.ngram_warm = old_cache;
    options.ngram_dynamic = s->cache ? s->cache : s->path;
    options.spec = s->cache ? "model" : NULL;
    options.draft_model = s->cache ? s->model : NULL;
    fr_request_options asked;
    fr_request_options_init(&asked, sizeof asked);
    asked.max_tokens = 4;
    fr_engine *engine = NULL;
    fr_request *request = NULL;
    fr_status status = fr_engine_create(s->model, &options, &engine, error);
    if (status == FR_OK)
        status = fr_engine_submit(engine, (fr_token[]){97, 98}, 2, &asked, &request, error);
    while (status == FR_OK && fr_engine_busy(engine)) status = fr_engine_step(engine, error);
    if (status == FR_OK) {
        const fr_result *result = fr_request_result(request);
        *digest = hash_bytes(*digest, result->logprobs, result->token_count * sizeof(float));
        status = fr_engine_save(engine, error);
    }
    fr_request_free(request);
    fr_engine_free(engine);
    return status;
}

static void caches(void **state)
{
    (void)state;
    fr_error error;
    fr_model *model = micro_open(MICRO_DENSE);
    stored s = store("caches", "caches/dynamic");
    s.model = model;
    s.input = scratch_path("static");
    old_cache = scratch_path("old");
    assert_ok(build_cache(model, 96, s.input, FR_CACHE_LLAMA_CPP, &error));
    assert_ok(build_cache(model, 97, old_cache, FR_CACHE_FORERUN, &error));
    assert_ok(fr_read_bytes(old_cache, 1 << 20, &s.old, &error));
    sweep(&(scenario){"learning", &s, learn, restore, check_learned, .uses_files = true});
    for (s.layout = FR_CACHE_FORERUN; s.layout <= FR_CACHE_LLAMA_CPP; s.layout++) {
        sweep(&(scenario){"building a cache", &s, rebuild_cache, restore, check_stored,
                          .uses_files = true});
    }
    fr_text_free(&s.old);
    fr_model_close(model);
}

/* Whatever fails, the old lessons stay at the start of a sound file. */
static void check_habits(void *user, fr_status status)
{
    enum { MODELS_AT = 16 };
    const stored *s = user;
    check_stored(user, status);
    fr_error error;
    fr_lessons now = {.limit = FR_MAX_LESSONS};
    memcpy(&now.models, s->old.data + MODELS_AT, sizeof now.models);
    fr_lessons old = now;
    assert_ok(fr_lessons_read(&now, s->path, &error));
    assert_ok(fr_lessons_parse(&old, (const uint8_t *)s->old.data, s->old.size, &error));
    assert_in_range(old.count, 1, now.count);
    assert_memory_equal(now.lessons, old.lessons, old.count * sizeof *old.lessons);
    fr_lessons_free(&now);
    fr_lessons_free(&old);
}

static void habits(void **state)
{
    (void)state;
    fr_error error;
    fr_model *model = micro_open(MICRO_DENSE);
    stored s = store("habits", "habits/dynamic");
    s.model = model;
    s.cache = s.path;
    assert_ok(learn(&s, &(uint64_t){0}, &error));
    glob_t found;
    assert_int_equal(glob(scratch_path("habits/*"), 0, NULL, &found), 0);
    s.path = found.gl_pathv[0];
    assert_ok(fr_read_bytes(s.path, 1 << 20, &s.old, &error));
    sweep(&(scenario){"learning habits", &s, learn, restore, check_habits, .uses_files = true});
    fr_text_free(&s.old);
    globfree(&found);
    fr_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tokenizers),
        cmocka_unit_test(models),
        cmocka_unit_test(adapters),
        cmocka_unit_test(quantising),
        cmocka_unit_test(caches),
        cmocka_unit_test(habits),
        cmocka_unit_test(quantising_with_a_projector),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
