/* The search for a drafter under the fault sweep. A drafter that fails is left out, so the results
 * are those of the model alone. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "model/model.h"
#include "runtime/catalog.h"
#include "runtime/drafter.h"
#include "support/faults.h"
#include "support/micro_model.h"
#include "support/testing.h"

#define SNAPSHOT "hub/models--lab--general/snapshots/commit"
#define COPY "hub/models--lab--general/.forerun/general-weights-q8_0-v1.gguf"
#define ZEROS "000000000000000000000000000000000000000000000000000000000000000"

/* A blob that is not named by a hash is read, and passes. */
static fr_hub_file files[] = {
    {"config.json", NULL, -1}, {"tokenizer.json", NULL, -1}, {"model.safetensors", "weights", -1}};

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
typeof(fr_quantize) __real_fr_quantize, __wrap_fr_quantize;
typeof(fr_catalog_get) __wrap_fr_catalog_get;

/* Quantising has a sweep of its own. */
fr_status __wrap_fr_quantize(const char *input, const char *quant, const char *output,
                             const fr_quantize_options *options, fr_error *error)
{
    if (strcmp(quant, "q8_0") != 0) return __real_fr_quantize(input, quant, output, options, error);
    assert_int_equal(link(micro_gguf(MICRO_DENSE), output), 0);
    return FR_OK;
}

const fr_catalog *__wrap_fr_catalog_get(void)
{
    static const fr_published_pair PAIRS[] = {{0}};
    static const fr_sibling SIBLINGS[] = {{"llama", MICRO_VOCABULARY, "lab/absent", {1, 1, 1}},
                                          {0}};
    static const fr_catalog CATALOG = {
        PAIRS,
        SIBLINGS,
        {"lab/general", {"commit", files, .count = FR_COUNT_OF(files)}, "q8_0", 1, {1, 1, 1}, 0}};
    return &CATALOG;
}
/* NOLINTEND(bugprone-reserved-identifier) */

static const char *place(const char *from, const char *name)
{
    fr_error error;
    const char *path = scratch_path(name);
    assert_ok(fr_make_folders_above(path, &error));
    assert_int_equal(link(from, path), 0);
    return path;
}

static int fill_cache(void **state)
{
    (void)state;
    setenv("HF_HUB_CACHE", scratch_path("hub"), 1);
    setenv("HF_HUB_OFFLINE", "1", 1);
    micro_gguf(MICRO_DENSE);
    for (size_t i = 0; i < FR_COUNT_OF(files); i++) {
        char from[PATH_MAX], name[PATH_MAX];
        snprintf(from, sizeof from, "%s/%s", micro_folder(MICRO_DENSE), files[i].path);
        snprintf(name, sizeof name, SNAPSHOT "/%s", files[i].path);
        place(from, name);
    }
    return 0;
}

static fr_settings *one_thread(void)
{
    fr_error error;
    fr_settings *settings;
    assert_ok(fr_settings_create(&settings, &error));
    assert_ok(fr_settings_set(settings, "threads", "1", &error));
    assert_ok(fr_settings_set(settings, "memory_budget", "134217728", &error));
    return settings;
}

/* ---- Keeping the general drafter ---- */

typedef struct keeping {
    fr_settings *settings;
    const char *copy;
} keeping;

static void remove_copy(void *user)
{
    unlink(((keeping *)user)->copy);
}

static fr_status keep(void *user, uint64_t *digest, fr_error *error)
{
    fr_text path;
    FR_TRY(fr_fetch_drafter(NULL, ((keeping *)user)->settings, NULL, &path, error));
    pause_faults();
    struct stat info;
    assert_int_equal(stat(path.data, &info), 0);
    *digest = (uint64_t)info.st_size;
    fr_text_free(&path);
    return FR_OK;
}

static void keeping_the_general_drafter(void **state)
{
    (void)state;
    keeping k = {one_thread(), scratch_path(COPY)};
    sweep(&(scenario){"keeping a drafter", &k, keep, remove_copy, .uses_files = true,
                      .starts_afresh = true});
    sweep(&(scenario){"a kept drafter", &k, keep, .uses_files = true});
    fr_settings_free(k.settings);
}

/* ---- Choosing ---- */

typedef struct choosing {
    fr_drafter_search search;
    const char *source; /* of the last choice */
    size_t starts;
} choosing;

static fr_status start(void *user, fr_model *draft, fr_error *error)
{
    choosing *c = user;
    FR_TRY(fr_checkpoint_check(c->search.target->checkpoint, error)); /* as an engine may fail */
    c->starts++;
    fr_model_close(draft);
    return FR_OK;
}

static fr_status choose(void *user, uint64_t *digest, fr_error *error)
{
    choosing *c = user;
    fr_arena arena = {0};
    fr_drafter_choice choice;
    c->starts = 0;
    const fr_status status = fr_choose_drafter(&c->search, &arena, &choice, error);
    fr_arena_free(&arena);
    c->source = choice.source;
    *digest = c->starts;
    return status;
}

static void sweep_choice(const char *path, const char *source)
{
    fr_error error;
    fr_model *target;
    const fr_model_options loading = micro_options(MICRO_DENSE);
    assert_ok(fr_model_open(path, &loading, &target, &error));
    fr_settings *settings = one_thread();
    const fr_runtime_options options = {.size = sizeof options};
    choosing c = {.search = {FR_TO_RUN, target, settings, &options,
                             fr_settings_values(settings)->engine, false, start, .user = &c}};
    sweep(&(scenario){source, &c, choose, .uses_files = true});
    assert_ok(choose(&c, &(uint64_t){0}, &error));
    assert_string_equal(c.source, source);
    fr_settings_free(settings);
    fr_model_close(target);
}

static void choosing_in_a_repository(void **state)
{
    (void)state;
    static const char RECORD[] = "{\"format_version\": 1, \"files\": {\"m.gguf\": {}, "
                                 "\"mtp-m.gguf\": {}, \"draft-m.gguf\": {}}}";
    fr_error error;
    assert_ok(fr_make_folders_above(scratch_path("hub/models--a--b/.forerun/c"), &error));
    scratch_file("hub/models--a--b/.forerun/c.json", RECORD, strlen(RECORD));
    sweep_choice(place(micro_gguf(MICRO_DENSE), "hub/models--a--b/snapshots/c/m.gguf"), "general");
}

static void choosing_by_a_manifest(void **state)
{
    (void)state;
    static const char MANIFEST[] =
        "{\"layers\": ["
        "{\"mediaType\": \"application/vnd.ollama.image.model\", \"digest\": \"sha256:" ZEROS
        "1\"},"
        "{\"mediaType\": \"application/vnd.ollama.image.draft\", \"digest\": \"sha256:" ZEROS
        "2\"}]}";
    const char *model = place(micro_gguf(MICRO_MIXTURE), "store/blobs/sha256-" ZEROS "1");
    place(scratch_file("manifest", MANIFEST, strlen(MANIFEST)), "store/manifests/h/n/m/t");
    assert_int_equal(symlink(micro_eagle(), scratch_path("store/blobs/sha256-" ZEROS "2")), 0);
    sweep_choice(model, "manifest");
}

static fr_status list_models(void *user, uint64_t *digest, fr_error *error)
{
    (void)user;
    fr_store_listing *listing;
    fr_text shown = {0};
    FR_TRY(fr_store_find("m", NULL, &listing, error));
    const fr_status status = fr_store_show(listing->models->path, false, &shown, error);
    *digest = listing->models->parameters + shown.size;
    fr_text_free(&shown);
    fr_store_listing_free(listing);
    return status;
}

static void listing_a_store(void **state)
{
    (void)state;
    static const char MANIFEST[] =
        "{\"layers\": ["
        "{\"mediaType\": \"application/vnd.ollama.image.model\", \"digest\": \"sha256:" ZEROS
        "1\"},"
        "{\"mediaType\": \"application/vnd.ollama.image.system\", \"digest\": \"sha256:" ZEROS
        "2\"},"
        "{\"mediaType\": \"application/vnd.ollama.image.template\", \"digest\": \"sha256:" ZEROS
        "2\"}]}";
    static const char TEXT[] = "Say {{ .Prompt }}";
    place(micro_gguf(MICRO_DENSE), "ollama/blobs/sha256-" ZEROS "1");
    place(scratch_file("text", TEXT, strlen(TEXT)), "ollama/blobs/sha256-" ZEROS "2");
    place(scratch_file("listed", MANIFEST, strlen(MANIFEST)),
          "ollama/manifests/ollama.com/library/m/latest");
    setenv("OLLAMA_MODELS", scratch_path("ollama"), 1);
    setenv("HF_HUB_CACHE", scratch_path("empty"), 1);
    setenv("XDG_CACHE_HOME", scratch_path("empty"), 1);
    sweep(&(scenario){"store", NULL, list_models, .uses_files = false});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keeping_the_general_drafter),
        cmocka_unit_test(choosing_in_a_repository),
        cmocka_unit_test(choosing_by_a_manifest),
        cmocka_unit_test(listing_a_store),
    };
    return cmocka_run_group_tests(tests, fill_cache, NULL);
}
