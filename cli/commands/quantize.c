#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/terminal/signals.h"

static const char *output;

#define TYPES "q4_0, q4_0_gptq, q4_k_m, q5_k_m, q6_k, q8_0, f16, bf16 or f32"

static const flag FLAGS[] = {
    {"-o --output", "FILE", "the GGUF file to write", .input = &output},
    {"--quant", "TYPE", TYPES, .setting = "quant"},
    {.setting = "threads"},
    {0},
};

static fr_model *describe(const char *path)
{
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.describe_only = true;
    options.memory_budget = UINT64_MAX;
    fr_model *model = NULL;
    return fr_model_open(path, &options, &model, NULL) == FR_OK ? model : NULL;
}

/* Says where a vision tower went, or why it was of no use. */
static void note_sight(const char *input)
{
    fr_model *model = describe(output);
    const fr_model_info *info = model ? fr_model_get_info(model) : NULL;
    const bool is_blind = info && !info->vision && !info->embedder;
    if (info && info->vision) note("its vision tower is %s", info->vision->path);
    fr_model_close(model);
    model = is_blind ? describe(input) : NULL;
    const char *why = model ? fr_model_get_info(model)->no_vision : NULL;
    if (why && !fr_text_starts_with(why, "it has no vision tower"))
        note("%s cannot read images: %s", output, why);
    fr_model_close(model);
}

/* Ollama's combined files announce an audio tower by keys, and folders name its tensors so. */
static bool hears(const fr_json *shown)
{
    const fr_json *keys = fr_json_get(shown, "model_info");
    const fr_json *tensors = fr_json_get(shown, "tensors");
    for (size_t i = 0; i < keys->count; i++) {
        if (strstr(keys->members[i].key, ".audio.")) return true;
    }
    for (size_t i = 0; i < tensors->count; i++) {
        if (strstr(fr_json_string(fr_json_get(&tensors->items[i], "name"), ""), "audio"))
            return true;
    }
    return false;
}

static void note_hearing(const char *input)
{
    fr_text json;
    fr_arena arena = {0};
    const fr_json *shown = NULL;
    if (fr_store_show(input, false, &json, NULL) == FR_OK &&
        fr_json_parse(&arena, json.data, json.size, &shown, NULL) == FR_OK && hears(shown))
        note("its audio tower is left out, since forerun reads no sound");
    fr_arena_free(&arena);
    fr_text_free(&json);
}

static fr_status quantize(arguments *a, fr_error *error)
{
    const char *type = fr_settings_get(a->settings, "quant");
    if (!type) return fr_fail(error, FR_ERR_ARGUMENT, "which type? Give --quant " TYPES);
    if (!output) return fr_fail(error, FR_ERR_ARGUMENT, "where to? Give -o a file to write");
    FR_TRY(need_model(a, error));
    fr_text path;
    FR_TRY(fr_open_path(a->model, a->settings, &REPORTING, false, &path, error));
    clear_progress();

    fr_quantize_options options;
    fr_quantize_options_init(&options, sizeof options);
    options.threads = is_set(a, "threads")
                          ? (int32_t)strtol(fr_settings_get(a->settings, "threads"), NULL, 10)
                          : 0;
    options.progress = progress_until_stopped; /* so that the unfinished file is removed */
    catch_stop_signals();
    const fr_status status = fr_quantize(path.data, type, output, &options, error);
    clear_progress();
    if (status == FR_OK) {
        note_sight(path.data);
        note_hearing(path.data);
    }
    fr_text_free(&path);
    if (status != FR_ERR_CANCELLED) return status;
    note("interrupted; %s was not written", output);
    a->exit_status = 128 + stop_signal;
    return FR_OK;
}

const command QUANTIZE_COMMAND = {
    .name = "quantize",
    .usage = "-m MODEL --quant TYPE -o FILE",
    .summary = "Write a model as a GGUF file of another type, which llama.cpp also loads",
    .flags = FLAGS,
    .groups = FR_ABOUT_HUB,
    .run = quantize,
};
