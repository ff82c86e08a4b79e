#include "cli/commands/serve_models.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/system.h"
#include "server/http/transport.h"

enum { REQUESTS_SHARE = 8 }; /* they get at most this part of the budget */

/* ---- One model's settings ---- */

static fr_status set_number(fr_settings *settings, const char *name, uint64_t number,
                            fr_error *error)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, number);
    return fr_settings_set(settings, name, text, error);
}

/* What is learned suits only one vocabulary, so each model has a file beside the one given. */
static fr_status name_learned_cache(fr_settings *settings, const char *model, fr_error *error)
{
    enum { SHOWN_BYTES = 48 };
    const char *given = fr_settings_get(settings, "ngram_dynamic");
    if (!given) return FR_OK;
    fr_buffer path = {0};
    fr_buffer_printf(&path, "%s.", given);
    for (const char *c = model; *c && c < model + SHOWN_BYTES; c++)
        fr_buffer_append(&path, isalnum((uint8_t)*c) ? c : "-", 1);
    fr_buffer_printf(&path, "-%08" PRIx32, (uint32_t)XXH64(model, strlen(model), 0));
    const fr_status status = path.failed
                                 ? fr_fail_memory(error)
                                 : fr_settings_set(settings, "ngram_dynamic", path.data, error);
    fr_buffer_free(&path);
    return status;
}

/* `*settings` must be freed even if this fails. */
static fr_status settings_for(const model_opener *o, const fr_stored_model *model,
                              fr_settings **settings, fr_error *error)
{
    FR_TRY(fr_settings_copy(o->a->settings, settings, error));
    FR_TRY(fr_settings_set(*settings, "offline", "true", error));
    return name_learned_cache(*settings, model->name, error);
}

static fr_status apply_grant(const model_opener *o, const model_grant *given, fr_settings *settings,
                             fr_error *error)
{
    const fr_runtime_share *share = &given->share;
    if (share->context) FR_TRY(set_number(settings, "context", (uint64_t)share->context, error));
    if (o->device_budget && share->gpu_layers >= 0)
        FR_TRY(set_number(settings, "gpu_layers", (uint64_t)share->gpu_layers, error));
    /* One that has the GPU to itself plans for what other programs leave of it by now. */
    if (given->device_bytes < o->device_budget)
        FR_TRY(set_number(settings, "device_budget", given->device_bytes, error));
    /* A runtime leaves mapped weights out of its sums. */
    const uint64_t mapped = share->least_bytes < o->budget ? share->mapped_bytes : 0;
    return set_number(settings, "memory_budget", given->bytes - mapped, error);
}

/* ---- What the server calls ---- */

/* Clients show it to someone who knows the flags, and not the library's names for them. */
static fr_status in_flags(fr_status status, fr_error *error)
{
    if (status != FR_OK) fr_error_set(error, status, "%s", with_flags(error->message).text);
    return status;
}

static fr_status measure(void *user, const fr_stored_model *model, fr_runtime_share *share,
                         fr_error *error)
{
    const model_opener *o = user;
    fr_settings *settings = NULL;
    fr_status status = settings_for(o, model, &settings, error);
    if (status == FR_OK) status = set_number(settings, "device_budget", o->device_budget, error);
    if (status == FR_OK)
        status = fr_plan_share(model->path, settings, o->budget, o->parts, share, error);
    fr_settings_free(settings);
    return in_flags(status, error);
}

static void note_loaded(const char *name, fr_runtime *runtime)
{
    const fr_runtime_info *info = fr_runtime_get_info(runtime);
    const uint64_t mib = FR_DIV_UP(fr_runtime_bytes(runtime), 1 << 20);
    if (info->embedder) {
        note("loaded %s in %" PRIu64 " MiB", name, mib);
        return;
    }
    char on_gpu[64] = "";
    if (fr_runtime_device_bytes(runtime))
        snprintf(on_gpu, sizeof on_gpu, " and %" PRIu64 " MiB of the GPU's",
                 FR_DIV_UP(fr_runtime_device_bytes(runtime), 1 << 20));
    note("loaded %s in %" PRIu64 " MiB%s, with a context of %d", name, mib, on_gpu,
         fr_engine_context(info->engine));
    note_longrope(info->model);
    if (info->drafter->wants_general) note("%s", DRAFTER_ADVICE);
}

static fr_status open_granted(void *user, const fr_stored_model *model, const model_grant *given,
                              fr_runtime **runtime, fr_error *error)
{
    const model_opener *o = user;
    const fr_runtime_options options = {sizeof options, o->host, given->progress, note_warning,
                                        .user = given->progress_user};
    fr_settings *settings = NULL;
    fr_status status = settings_for(o, model, &settings, error);
    if (status == FR_OK) status = apply_grant(o, given, settings, error);
    if (status == FR_OK) status = fr_runtime_open(model->path, settings, &options, runtime, error);
    fr_settings_free(settings);
    if (status == FR_OK) note_loaded(model->name, *runtime);
    return in_flags(status, error);
}

static void close_and_save(void *user, const fr_stored_model *model, fr_runtime *runtime)
{
    model_opener *o = user;
    const uint64_t bytes = fr_runtime_bytes(runtime);
    fr_error error;
    if (fr_runtime_close(runtime, &error) != FR_OK) {
        report_error(&error);
        o->failed_to_save = true;
    }
    trim_heap(bytes);
    note("unloaded %s", model->name);
}

static void report(void *user, const fr_stored_model *model, const fr_error *why)
{
    (void)user;
    note("%s failed to load: %s", model->name, why->message);
}

/* ---- Starting ---- */

static fr_status refuse_one_models_settings(const arguments *a, fr_error *error)
{
    static const char *const NAMES[] = {"loras", "scaled_loras", "ngram_static", "route_trace",
                                        "pooling"};
    for (size_t i = 0; i < FR_COUNT_OF(NAMES); i++) {
        if (is_set(a, NAMES[i]))
            return fr_fail(error, FR_ERR_ARGUMENT, "`%s` is for one model: name that with -m",
                           NAMES[i]);
    }
    return FR_OK;
}

static uint64_t number_of(const arguments *a, const char *setting)
{
    return is_set(a, setting) ? strtoull(fr_settings_get(a->settings, setting), NULL, 10) : 0;
}

uint64_t whole_budget(const arguments *a)
{
    const uint64_t asked = number_of(a, "memory_budget");
    return asked ? asked : fr_machine_read("").memory / 10 * 9;
}

fr_status start_opener(model_opener *o, model_source *source, fr_error *error)
{
    FR_TRY(refuse_one_models_settings(o->a, error));
    /* No request may cause a download, so a draft model comes now. */
    const char *draft = fr_settings_get(o->a->settings, "draft_model");
    fr_text path = {0};
    if (draft) FR_TRY(fr_open_path(draft, o->a->settings, &REPORTING, false, &path, error));
    fr_text_free(&path);

    const uint64_t all = whole_budget(o->a);
    source->request_bytes = FR_MIN(AMPLE_REQUEST_BYTES, all / REQUESTS_SHARE);
    source->budget = o->budget = all - source->request_bytes;
    FR_TRY(fr_device_budget(o->a->settings, &o->device_budget, error));
    source->device_budget = o->device_budget;
    o->parts = FR_MIN(source->most_models, USUAL_MODELS);
    source->user = o;
    source->measure = measure;
    source->open = open_granted;
    source->close = close_and_save;
    source->report = report;
    return fr_host_create((int32_t)number_of(o->a, "threads"), o->budget, &o->host, error);
}

void stop_opener(model_opener *o)
{
    fr_host_free(o->host);
    if (o->failed_to_save && o->a->exit_status == 0) o->a->exit_status = EXIT_FAILED;
}
