/* Whether a model can run, told before its weights have arrived. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "format/fp8.h"
#include "hub/resolve.h"
#include "model/heads/head.h"
#include "model/load/generation.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

/* ---- Folders ---- */

/* `*path` is NULL if the folder has no such file. */
static fr_status find_file(fr_model *model, const char *name, const char **path, fr_error *error)
{
    char *joined = fr_path_join(model->checkpoint->path, name);
    const char *kept = joined ? fr_arena_text(&model->arena, joined, strlen(joined)) : NULL;
    fr_free(joined);
    if (!kept) return fr_fail_memory(error);
    *path = fr_path_exists(kept) ? kept : NULL;
    return FR_OK;
}

/* NVIDIA's and MLX's folders need not have a quantization_config, but their tensors' names tell.
 * NVIDIA's FP8 has a weight_scale, and its four-bit formats have another scale beside that. */
static fr_status check_index(fr_model *model, fr_config *config, fr_error *error)
{
    static const char *const ENDINGS[] = {".weight_scale_2", ".pre_quant_scale", ".weight_packed",
                                          ".qweight", ".scales"};
    if (fr_fp8_is_stated(fr_config_value(config, (fr_config_key){NULL, "quantization_config"})))
        return FR_OK;
    const char *path;
    const fr_json *index = NULL;
    FR_TRY(find_file(model, "model.safetensors.index.json", &path, error));
    if (path) FR_TRY(fr_json_parse_file(&model->arena, path, &index, error));
    const fr_json *map = fr_json_get(index, "weight_map");
    for (size_t i = 0; fr_json_is(map, FR_JSON_OBJECT) && i < map->count; i++) {
        const char *name = map->members[i].key;
        if (!strstr(name, ".layers.") || strstr(name, "mtp.")) continue;
        for (size_t k = 0; k < FR_COUNT_OF(ENDINGS); k++) {
            if (strcmp(strrchr(name, '.'), ENDINGS[k]) != 0) continue;
            fr_config_fail(config, FR_ERR_UNSUPPORTED,
                           "quantised safetensors are not supported (it has tensor %.200s): use "
                           "the original weights or a GGUF file",
                           name);
        }
    }
    return config->status;
}

static bool folder_is_embedder(const char *path)
{
    fr_checkpoint *checkpoint;
    if (fr_checkpoint_open_settings(path, &checkpoint, NULL) != FR_OK) return false;
    const bool embeds = fr_model_kind_of(checkpoint, NULL) == FR_EMBEDS;
    fr_checkpoint_close(checkpoint);
    return embeds;
}

/* Judges by config.json alone. */
static bool folder_is_draft_head(const char *path)
{
    fr_checkpoint *checkpoint;
    if (fr_checkpoint_open_settings(path, &checkpoint, NULL) != FR_OK) return false;
    const bool is_head = fr_config_is_head(checkpoint);
    fr_checkpoint_close(checkpoint);
    return is_head;
}

static fr_status check_folder(fr_model *model, const char *path, fr_error *error)
{
    FR_TRY(fr_checkpoint_open_settings(path, &model->checkpoint, error));
    fr_config config = fr_config_of(model->checkpoint, error);
    if (fr_config_is_head(model->checkpoint)) return fr_check_head_config(&config);
    FR_TRY(fr_model_read_whole_shape(model, &config, FR_MAX_VOCABULARY));
    FR_TRY(check_index(model, &config, error));
    const char *tokenizer;
    FR_TRY(find_file(model, "tokenizer.json", &tokenizer, error));
    if (tokenizer) FR_TRY(fr_model_read_tokenizer(model, error));
    return config.embeds ? FR_OK : fr_generation_read(model, error);
}

/* ---- GGUF ---- */

static bool has_its_weights(const fr_checkpoint *part, const char *scale)
{
    const char *dot = strrchr(scale, '.');
    char name[256];
    snprintf(name, sizeof name, "%.*s.weight", dot ? (int)(dot - scale) : 0, scale);
    return fr_checkpoint_find(part, name);
}

/* Tensors cannot be bound, since other parts list some. Only the first part has settings. */
static fr_status check_part(fr_model *model, fr_error *error)
{
    const fr_checkpoint *part = model->checkpoint;
    fr_config config = fr_config_of(part, error);
    for (size_t i = 0; i < part->tensor_count; i++) {
        const char *name = part->tensors[i].name;
        if (!has_its_weights(part, name)) continue; /* they may be FP8, in another part */
        if (!strstr(name, "ffn_gate_inp.") && !strstr(name, "ffn_down_exps.")) /* Gemma 4's own */
            fr_refuse_matrix_scale(&config, name);
    }
    FR_TRY(config.status);
    if (fr_json_number(fr_json_get(part->settings, "split.no"), 0) > 0) return FR_OK;
    const fr_status shape = fr_model_read_whole_shape(model, &config, FR_MAX_VOCABULARY);
    if (shape == FR_ERR_UNSUPPORTED || shape == FR_ERR_MEMORY) return shape;
    return fr_tokenizer_load(part, &model->tokenizer, error);
}

static fr_status check_start(fr_model *model, const char *path, uint64_t size, fr_error *error)
{
    FR_TRY(fr_checkpoint_open_start(path, size, &model->checkpoint, error));
    const fr_json *keys = model->checkpoint->settings;
    const char *type = fr_json_string(fr_json_get(keys, "general.type"), "model");
    if (strcmp(type, "adapter") == 0 || fr_head_layout_of(model->checkpoint)) return FR_OK;
    if (fr_json_number(fr_json_get(keys, "split.count"), 0) > 1) return check_part(model, error);

    FR_TRY(fr_weights_create(NULL, &model->weights, error));
    fr_status status = fr_model_read_structure(model, error);
    if (status == FR_OK) status = fr_model_read_tokenizer(model, error);
    return status == FR_ERR_MALFORMED ? FR_ERR_UNSUPPORTED : status; /* the whole header is here */
}

fr_status fr_model_check(const char *path, uint64_t size, fr_error *error)
{
    fr_model *model = fr_alloc_zeroed(1, sizeof *model);
    if (!model) return fr_fail_memory(error);
    const fr_status status = fr_path_is_folder(path) ? check_folder(model, path, error)
                                                     : check_start(model, path, size, error);
    fr_model_close(model);
    return status;
}

/* The hub knows nothing of models, so this is where it is told which of them can run. */
const fr_hub_loader fr_model_loader = {fr_model_check, folder_is_draft_head,
                                       .is_embedder = folder_is_embedder};
