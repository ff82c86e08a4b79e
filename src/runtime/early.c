/* Most of a small drafter's start is one thread's work on tokenizers. So is the start of a model's
 * opening, and the two can go on side by side. Whatever fails here is done again, and reported,
 * when the drafter is chosen. */
#include "base/file.h"
#include "base/system.h"
#include "draft/speculator.h"
#include "grammar/match/trie.h"
#include "model/model.h"
#include "runtime/catalog.h"
#include "runtime/drafter.h"

static void *index_tokens(void *model)
{
    const fr_token_index *index;
    fr_token_index_of(fr_model_tokenizer(model), &index, NULL);
    return NULL;
}

static bool find_copy(char path[PATH_MAX])
{
    bool is_copy;
    return fr_general_drafter_find(path, &is_copy, NULL) == FR_OK && is_copy;
}

static void *describe_general(void *user)
{
    fr_early_work *early = user;
    char path[PATH_MAX];
    if (find_copy(path) && fr_model_open(path, &early->loading, &early->general, NULL) == FR_OK)
        index_tokens(early->general);
    return NULL;
}

static void launch(fr_early_work *early, void *(*run)(void *), void *user)
{
    early->count += fr_thread_start(&early->threads[early->count], run, user, NULL) == FR_OK;
}

static bool is_large(const char *path)
{
    fr_file *file;
    if (fr_file_open(path, &file, NULL) != FR_OK) return false; /* a folder loads slowly anyway */
    const double size = (double)file->size;
    fr_file_close(file);
    return size * FR_GENERAL_SHARE >= fr_catalog_get()->general.size.bytes;
}

void fr_early_work_begin(fr_early_work *early, const char *model, const fr_settings *settings,
                         const fr_runtime_options *options)
{
    const fr_setting_values *values = fr_settings_values(settings);
    *early = (fr_early_work){.loading = fr_draft_loading_options(NULL, settings, options)};
    early->loading.describe_only = true;
    const bool needs_model = options->host || values->model.device; /* to tell how to open it */
    if (!needs_model && values->model.threads != 1 && !values->no_auto_draft &&
        !values->draft_model && values->engine.draft_max != 0 &&
        fr_spec_is_auto(values->engine.spec) && is_large(model))
        launch(early, describe_general, early);
}

void fr_early_work_go_on(fr_early_work *early, fr_model *target)
{
    char path[PATH_MAX];
    if (early->count && find_copy(path)) launch(early, index_tokens, target);
}

void fr_early_work_wait(fr_early_work *early)
{
    while (early->count) pthread_join(early->threads[--early->count], NULL);
}
