/* What a model gets of a budget that it shares. It depends on no other model, so that no answer is
 * cut short by what else was loaded. */
#include "base/alloc.h"
#include "base/file.h"
#include "draft/speculator.h"
#include "engine/engine.h"
#include "engine/viewer.h"
#include "model/budget.h"
#include "runtime/runtime.h"

enum {
    SLACK_BYTES = 4 << 20,    /* for the drafters' smallest tables */
    TABLES_BYTES = 256 << 20, /* of which they take a quarter */
};

static const uint64_t CHECKPOINT_BYTES = (uint64_t)4 << 30; /* likewise */

typedef struct sizing {
    const fr_settings *settings;
    fr_runtime_options quiet;
    fr_model_options loading;
    fr_engine_options engine;
    fr_model *model;
    fr_text draft_path;
    fr_text warm_path;
} sizing;

/* Those that a runtime cannot do without, once they are there. */
static fr_status describe_drafters(sizing *s, fr_error *error)
{
    const fr_setting_values *values = fr_settings_values(s->settings);
    unsigned uses = 0;
    FR_TRY(fr_spec_uses(s->engine.spec, &uses, error));
    if ((uses & FR_USES_NGRAM_STATIC) && !s->engine.ngram_warm && !values->no_warm_cache &&
        fr_warm_cache_path(s->model, &s->warm_path, NULL) == FR_OK &&
        fr_path_exists(s->warm_path.data))
        s->engine.ngram_warm = s->warm_path.data;
    if (!values->draft_model || !(uses & FR_USES_DRAFT_MODEL)) return FR_OK;
    fr_model_options loading = fr_draft_loading_options(s->model, s->settings, &s->quiet);
    loading.describe_only = true;
    FR_TRY(fr_open_path(values->draft_model, s->settings, &s->quiet, false, &s->draft_path, error));
    fr_model *draft = NULL;
    FR_TRY(fr_model_open_draft(s->model, s->draft_path.data, &loading, &draft, error));
    s->engine.draft_model = draft;
    return FR_OK;
}

static fr_status plan_at(const sizing *s, size_t context, fr_engine_plan *plan, fr_error *error)
{
    fr_engine_options options = s->engine;
    options.context = (int32_t)context;
    if (options.checkpoint_mib < 0 && context) options.checkpoint_mib = 0;
    return fr_engine_plan_for(s->model, &options, plan, error);
}

/* A part of what its weights leave, or 0 if even the whole would be short. */
static fr_status choose_context(const sizing *s, size_t parts, size_t *context, fr_error *error)
{
    const fr_model_info *info = &s->model->info;
    const int32_t longest = info->longrope_context ? info->longrope_context : info->trained_context;
    const size_t least = FR_MIN((size_t)longest, FR_LONG_CONTEXT);
    fr_engine_plan alone, bare;
    *context = 0;
    FR_TRY(plan_at(s, 0, &alone, error));
    if (alone.context < least) return FR_OK;
    FR_TRY(plan_at(s, FR_MIN(least, FR_PAGE), &bare, error));
    const uint64_t room = bare.spare_bytes - FR_MIN(bare.spare_bytes, info->mapped_bytes);
    const uint64_t tokens = room / parts / FR_MAX(info->kv_bytes_per_token, 1);
    *context = FR_MIN(alone.context, FR_MAX(least, tokens / FR_PAGE * FR_PAGE));
    return FR_OK;
}

/* Its experts stream, or some of its layers stay with the CPU, only for want of memory. */
static bool takes_all_it_gets(const sizing *s)
{
    const fr_model_info *info = &s->model->info;
    return (info->expert_cache_bytes && !s->loading.expert_cache_bytes) ||
           (info->device && info->gpu_layers < info->layers && s->loading.gpu_layers < 0);
}

static uint64_t with_extras(uint64_t least, uint64_t extras, uint64_t budget, size_t parts)
{
    return least + FR_MIN(extras, (budget - least) / parts);
}

static fr_status size_generator(sizing *s, size_t parts, fr_runtime_share *share, fr_error *error)
{
    const fr_model_info *info = &s->model->info;
    const uint64_t budget = s->loading.memory_budget;
    FR_TRY(describe_drafters(s, error));
    size_t context = (size_t)s->engine.context;
    if (!context) FR_TRY(choose_context(s, parts, &context, error));
    if (!context || takes_all_it_gets(s)) return FR_OK;

    fr_engine_plan plan;
    FR_TRY(plan_at(s, context, &plan, error));
    s->loading.context = (int32_t)context;
    const uint64_t least =
        FR_MAX(plan.least_bytes, fr_budget_usual(s->model, &s->loading, FR_HOST)) +
        info->mapped_bytes + SLACK_BYTES;
    const uint64_t least_there =
        !info->device
            ? 0
            : FR_MAX(plan.least_device_bytes, fr_budget_usual(s->model, &s->loading, FR_GPU)) +
                  SLACK_BYTES;
    if (least >= budget || least_there > info->device_budget) return FR_OK;
    /* A drafter that is found, and checkpoints, only make it faster. Large images are rare. */
    const uint64_t extras =
        TABLES_BYTES + info->weight_bytes / 2 + (info->state_bytes ? CHECKPOINT_BYTES : 0);
    const uint64_t images =
        fr_viewer_bytes_within(s->model, context, (size_t)info->threads, UINT64_MAX);
    const uint64_t large_images = images - FR_MIN(images, fr_viewer_usual_bytes(s->model));
    *share = (fr_runtime_share){least,
                                with_extras(least, extras + large_images, budget, parts),
                                info->mapped_bytes,
                                (int32_t)context,
                                info->gpu_layers,
                                least_there,
                                with_extras(least_there, extras, info->device_budget, parts)};
    return FR_OK;
}

static void size_embedder(const sizing *s, fr_runtime_share *share)
{
    const fr_model_info *info = &s->model->info;
    const uint64_t spare = fr_budget_claimable(s->model, fr_budget_embedding_size(s->model));
    const uint64_t least = info->memory_budget - spare + info->mapped_bytes + SLACK_BYTES;
    if (least < share->least_bytes)
        *share = (fr_runtime_share){least, least, info->mapped_bytes, info->embedder->max_tokens,
                                    .gpu_layers = -1};
}

fr_status fr_plan_share(const char *path, const fr_settings *settings, uint64_t budget,
                        size_t parts, fr_runtime_share *share, fr_error *error)
{
    sizing s = {settings, {.size = sizeof s.quiet}, .engine = fr_settings_values(settings)->engine};
    s.loading = fr_loading_options(settings, &s.quiet);
    s.loading.memory_budget = budget;
    s.loading.describe_only = true;
    *share = (fr_runtime_share){.least_bytes = budget,
                                .wanted_bytes = budget,
                                .gpu_layers = -1,
                                .least_device_bytes = s.loading.device_budget,
                                .wanted_device_bytes = s.loading.device_budget};
    fr_status status = fr_model_open(path, &s.loading, &s.model, error);
    if (status == FR_OK) status = fr_place_layers(s.model, settings, &s.loading, error);
    if (status == FR_OK && s.model->info.embedder) {
        size_embedder(&s, share);
    } else if (status == FR_OK) {
        status = size_generator(&s, parts, share, error);
    }
    fr_model_close((fr_model *)s.engine.draft_model);
    fr_model_close(s.model);
    fr_text_free(&s.draft_path);
    fr_text_free(&s.warm_path);
    return status;
}

fr_status fr_device_budget(const fr_settings *settings, uint64_t *budget, fr_error *error)
{
    const fr_model_options *options = &fr_settings_values(settings)->model;
    *budget = 0;
    if (!options->device || options->gpu_layers == 0) return FR_OK;
    fr_weights *weights = NULL;
    fr_status status = fr_weights_create(NULL, &weights, error);
    if (status == FR_OK) status = fr_weights_use_device(weights, options->device, error);
    if (status == FR_OK) *budget = fr_budget_of_device(weights, options);
    fr_weights_free(weights);
    return status;
}
