#include "format/ollama/open.h"

#include <string.h>

#include "base/alloc.h"
#include "format/gguf.h"
#include "format/ollama/dialects.h"
#include "format/ollama/manifest.h"
#include "format/ollama/templates.h"
#include "format/readers.h"
#include "settings/settings.h"

/* A GGUF file may happen to lie in such a place. */
bool fr_is_manifest(const char *path)
{
    size_t root_size;
    fr_file *file = NULL;
    char start[4] = "";
    if (!fr_manifest_find_root(path, &root_size) || !fr_path_is_regular(path)) return false;
    if (fr_file_open(path, &file, NULL) == FR_OK) fr_file_read(file, 0, start, sizeof start, NULL);
    fr_file_close(file);
    return memcmp(start, FR_GGUF_MAGIC, sizeof start) != 0;
}

fr_status fr_ollama_read(fr_checkpoint *checkpoint, bool with_tensors, fr_error *error)
{
    fr_arena *arena = &checkpoint->arena;
    fr_manifest *manifest = fr_arena_alloc(arena, 1, sizeof *manifest);
    if (!manifest) return fr_fail_memory(error);
    fr_status status = fr_manifest_open(arena, checkpoint->path, manifest, error);
    if (status == FR_OK) status = fr_manifest_read_layers(arena, manifest, error);
    if (status != FR_OK) fr_error_prefix(error, "%s", checkpoint->path);
    FR_TRY(status);
    checkpoint->manifest = manifest;

    const char **paths = fr_arena_alloc(arena, manifest->count, sizeof *paths);
    if (!paths) return fr_fail_memory(error);
    size_t count = 0;
    for (size_t i = 0; i < manifest->count; i++) {
        if (manifest->blobs[i].kind == FR_BLOB_MODEL) paths[count++] = manifest->blobs[i].path;
    }
    return fr_gguf_read_shards(checkpoint, paths, count, with_tensors, error);
}

static void recommend(fr_keys *keys, const fr_json *params)
{
    for (size_t i = 0; params && i < params->count; i++) {
        const fr_json_member *param = &params->members[i];
        const fr_setting *s = fr_setting_find(param->key);
        if (s && s->gguf_key && param->value.kind == FR_JSON_NUMBER)
            fr_keys_set(keys, s->gguf_key, param->value);
    }
    /* Its publisher chose the others against Ollama's defaults, of which two are not ours. */
    fr_keys_default(keys, fr_setting_find("top_p")->gguf_key, FR_JSON(0.9));
    fr_keys_default(keys, fr_setting_find("min_p")->gguf_key, FR_JSON(0.0));
}

static void add_opening(fr_keys *keys, const fr_manifest *manifest)
{
    if (!manifest->system && !manifest->messages) return;
    fr_buffer text = {0};
    fr_json_builder builder = {.arena = &keys->checkpoint->arena};
    fr_json_write(&text, FR_OBJECT(FR_FIELD("system", manifest->system),
                                   FR_FIELD("messages", manifest->messages)));
    const fr_json kept = fr_json_keep_text(&builder, &text);
    keys->failed |= builder.failed;
    fr_keys_set(keys, "tokenizer.chat_template." FR_OPENING_TURNS, kept);
}

fr_status fr_ollama_translate(fr_checkpoint *checkpoint, fr_error *error)
{
    fr_keys keys = {.checkpoint = checkpoint};
    FR_TRY(fr_translate_dialect(&keys, error));
    const bool is_in_dialect = keys.members != NULL;
    if (is_in_dialect || checkpoint->manifest) fr_ollama_choose_template(&keys);
    if (checkpoint->manifest) {
        recommend(&keys, checkpoint->manifest->params);
        add_opening(&keys, checkpoint->manifest);
    }
    return keys.failed ? fr_fail_memory(error) : FR_OK;
}
