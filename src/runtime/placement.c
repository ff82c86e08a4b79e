/* Splits a model between a GPU and the CPU for its engine, its adapters and its drafter. */
#include <string.h>

#include "base/alloc.h"
#include "draft/speculator.h"
#include "format/ollama/manifest.h"
#include "model/budget.h"
#include "model/lora.h"
#include "runtime/drafter.h"
#include "runtime/runtime.h"
#include "vision/sight.h"

enum { DRAFTERS_SHARE = 4 }; /* of the GPU, at most, goes to a drafter that nobody asked for */

/* Leaves `needs` as it is for a drafter that fails, which is reported when it is to run. */
static void measure(const fr_model *model, const fr_settings *settings, const char *path,
                    fr_engine_needs *needs)
{
    fr_engine_options engine = fr_settings_values(settings)->engine;
    fr_model_options loading = fr_draft_loading_options(model, settings, &(fr_runtime_options){0});
    loading.describe_only = true;
    fr_model *draft = NULL;
    if (path && fr_model_open_draft(model, path, &loading, &draft, NULL) != FR_OK) return;
    engine.draft_model = draft;
    engine.log = NULL;
    fr_runner_size size = {.context = engine.context ? (size_t)engine.context : FR_LONG_CONTEXT};
    fr_speculator *speculator = NULL;
    if (fr_speculator_create(model, &engine, &speculator, NULL) == FR_OK &&
        fr_speculator_claim(speculator, FR_CLAIM_WEIGHTS, &size, NULL) == FR_OK) {
        needs->drafter_bytes += size.drafter_bytes;
        needs->captured = size.max_captured;
    }
    fr_speculator_free(speculator);
    fr_model_close(draft);
}

/* The drafter that the model would take if it had the room. */
static fr_engine_needs with_drafter(fr_model *model, const fr_settings *settings,
                                    fr_engine_needs needs)
{
    const fr_memory_plan plan = model->plan;
    model->plan.budget[FR_GPU] = UINT64_MAX / 2;
    const char *named = fr_settings_values(settings)->draft_model;
    fr_resolve_options finding = fr_finding_options(settings, &(fr_runtime_options){0});
    finding.offline = true;
    fr_text path = {0};
    fr_drafter_choice *found = NULL;
    if (named && fr_resolve(named, &finding, &path, NULL) == FR_OK) {
        measure(model, settings, path.data, &needs);
    } else if (!named && fr_describe_drafter(model, settings, &found, NULL) == FR_OK) {
        measure(model, settings, strcmp(found->source, "own") == 0 ? NULL : found->path, &needs);
    }
    fr_text_free(&path);
    fr_drafter_choice_free(found);
    model->plan = plan;
    return needs;
}

/* As if all of each lay on the GPU. */
static uint64_t adapter_bytes(const fr_model *model, const fr_setting_values *values)
{
    const fr_manifest *manifest = model->checkpoint->manifest;
    uint64_t bytes = 0;
    for (size_t i = 0; i < values->lora_count; i++)
        bytes += fr_lora_stored_bytes(values->loras[i].path);
    for (size_t i = 0; manifest && i < manifest->count; i++) {
        if (manifest->blobs[i].kind == FR_BLOB_ADAPTER)
            bytes += fr_lora_stored_bytes(manifest->blobs[i].path);
    }
    return bytes;
}

fr_status fr_place_layers(fr_model *model, const fr_settings *settings,
                          const fr_model_options *loading, fr_error *error)
{
    if (!model->info.device || model->info.embedder) return FR_OK;
    const fr_setting_values *values = fr_settings_values(settings);
    const size_t chunk = values->engine.chunk ? (size_t)values->engine.chunk : FR_DEFAULT_CHUNK;
    const size_t view = model->sight && model->sight->bidirectional ? model->sight->most_tokens : 0;
    const fr_engine_needs alone = {(size_t)values->engine.sequences,
                                   .prompt_rows = FR_MAX(chunk, view),
                                   .drafter_bytes = adapter_bytes(model, values)};
    FR_TRY(fr_model_plan(model, loading, &alone, error));
    /* A few more layers on the CPU cost less than a drafter gains, but the first few do not. */
    const bool had_to_split = model->shape.host_layers && loading->gpu_layers < 0;
    if (!values->draft_model && !had_to_split) return FR_OK;
    const fr_engine_needs needs = with_drafter(model, settings, alone);
    const uint64_t drafter = needs.drafter_bytes - alone.drafter_bytes;
    if (!values->draft_model && drafter > model->info.device_budget / DRAFTERS_SHARE) return FR_OK;
    return fr_model_plan(model, loading, &needs, error);
}
