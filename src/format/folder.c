/* folder.c - makes a checkpoint of a Hugging Face folder: config.json and safetensors files. */
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "format/readers.h"
#include "format/safetensors.h"

/* The path of a file in the folder, and whether it is there. */
static fr_status find(fr_checkpoint *checkpoint, const char *name, const char **path, bool *exists,
                      fr_error *error)
{
    char *joined = fr_path_join(checkpoint->path, name);
    *path = joined ? fr_arena_text(&checkpoint->arena, joined, strlen(joined)) : NULL;
    fr_free(joined);
    if (!*path) return fr_fail_memory(error);
    fr_path_info found;
    const fr_status status = fr_path_look(*path, &found, error);
    *exists = found.exists;
    return status;
}

/* Leaves `*object` as it is if the folder has no such file. */
static fr_status read_object(fr_checkpoint *checkpoint, const char *name, const fr_json **object,
                             fr_error *error)
{
    const char *path;
    bool exists;
    FR_TRY(find(checkpoint, name, &path, &exists, error));
    if (!exists) return FR_OK;
    FR_TRY(fr_json_parse_file(&checkpoint->arena, path, object, error));
    if (fr_json_is(*object, FR_JSON_OBJECT)) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "%s: expected a JSON object", path);
}

static fr_status read_config(fr_checkpoint *checkpoint, bool required, fr_error *error)
{
    static const fr_json no_settings = {.kind = FR_JSON_OBJECT};
    static const char GENERATION[] = "generation_config.json";
    checkpoint->settings = &no_settings;
    FR_TRY(read_object(checkpoint, "config.json", &checkpoint->settings, error));
    if (required && checkpoint->settings == &no_settings) {
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "%s: this folder has no config.json; for a GGUF model, give the file itself",
                       checkpoint->path);
    }
    checkpoint->generation = checkpoint->settings;
    FR_TRY(read_object(checkpoint, GENERATION, &checkpoint->generation, error));
    checkpoint->generation_file =
        checkpoint->generation == checkpoint->settings ? "config.json" : GENERATION;
    return FR_OK;
}

static bool stays_in_folder(const char *name)
{
    return *name && *name != '/' && strncmp(name, "../", 3) != 0 && !strstr(name, "/../");
}

/* Opens the shard that an entry of the index names, unless it is open. `names` lists those. */
static fr_status open_shard(fr_checkpoint *checkpoint, const char *name, const char **names,
                            size_t *shard, fr_error *error)
{
    for (*shard = 0; *shard < checkpoint->file_count; ++*shard) {
        if (strcmp(names[*shard], name) == 0) return FR_OK;
    }
    const char *path;
    bool exists;
    FR_TRY(find(checkpoint, name, &path, &exists, error));
    if (!exists) {
        return fr_fail(error, FR_ERR_NOT_FOUND, "%s: this shard of the model is missing", path);
    }
    names[*shard] = name;
    return fr_safetensors_read(checkpoint, path, error);
}

static fr_status read_shards(fr_checkpoint *checkpoint, const char *index_path, fr_error *error)
{
    const fr_json *index;
    FR_TRY(fr_json_parse_file(&checkpoint->arena, index_path, &index, error));
    const fr_json *map = fr_json_get(index, "weight_map");
    if (!fr_json_is(map, FR_JSON_OBJECT) || map->count == 0) {
        return fr_fail(error, FR_ERR_MALFORMED, "%s: weight_map is missing or empty", index_path);
    }
    const char **names = fr_arena_alloc(&checkpoint->arena, map->count, sizeof *names);
    size_t *shards = fr_arena_alloc(&checkpoint->arena, map->count, sizeof *shards);
    if (!names || !shards) return fr_fail_memory(error);

    for (size_t i = 0; i < map->count; i++) {
        const char *name = fr_json_string(&map->members[i].value, "");
        if (!stays_in_folder(name)) {
            return fr_fail(error, FR_ERR_MALFORMED, "%s: tensor %s must name a file in this folder",
                           index_path, map->members[i].key);
        }
        FR_TRY(open_shard(checkpoint, name, names, &shards[i], error));
    }
    FR_TRY(fr_checkpoint_sort(checkpoint, error));
    for (size_t i = 0; i < map->count; i++) {
        const fr_file *file = checkpoint->files[shards[i]];
        const fr_tensor *tensor = fr_checkpoint_find(checkpoint, map->members[i].key);
        if (tensor && tensor->file == file) continue;
        return fr_fail(error, FR_ERR_MALFORMED, "%s: lacks tensor %s, which the index puts there",
                       file->path, map->members[i].key);
    }
    return FR_OK;
}

static fr_status explain_missing_weights(fr_checkpoint *checkpoint, fr_error *error)
{
    static const char *const pickles[] = {"pytorch_model.bin", "pytorch_model.bin.index.json"};
    for (size_t i = 0; i < FR_COUNT_OF(pickles); i++) {
        const char *path;
        bool exists;
        FR_TRY(find(checkpoint, pickles[i], &path, &exists, error));
        if (!exists) continue;
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "%s: these weights are a PyTorch pickle; make safetensors of them "
                       "with " FR_PICKLE_COMMAND,
                       path);
    }
    return fr_fail(error, FR_ERR_NOT_FOUND,
                   "%s: this folder has no model.safetensors or model.safetensors.index.json",
                   checkpoint->path);
}

fr_status fr_folder_read(fr_checkpoint *checkpoint, bool with_tensors, fr_error *error)
{
    FR_TRY(read_config(checkpoint, with_tensors, error));
    if (!with_tensors) return FR_OK;

    const char *path;
    bool exists;
    FR_TRY(find(checkpoint, "model.safetensors", &path, &exists, error));
    if (exists) {
        FR_TRY(fr_safetensors_read(checkpoint, path, error));
        return fr_checkpoint_sort(checkpoint, error);
    }
    FR_TRY(find(checkpoint, "model.safetensors.index.json", &path, &exists, error));
    return exists ? read_shards(checkpoint, path, error)
                  : explain_missing_weights(checkpoint, error);
}

static const char *joined(fr_checkpoint *checkpoint, const char *folder, const char *name)
{
    const size_t size = strlen(folder) + strlen(name) + 1;
    char *text = fr_arena_alloc(&checkpoint->arena, size, 1);
    if (text) snprintf(text, size, "%s%s", folder, name);
    return text;
}

fr_status fr_folder_add_module(fr_checkpoint *checkpoint, const char *folder, fr_error *error)
{
    const char *name = joined(checkpoint, folder, "model.safetensors"), *path;
    bool exists;
    if (!name) return fr_fail_memory(error);
    FR_TRY(find(checkpoint, name, &path, &exists, error));
    if (!exists)
        return fr_fail(error, FR_ERR_NOT_FOUND, "%s: this module's weights are missing", path);
    const size_t first = checkpoint->tensor_count;
    FR_TRY(fr_safetensors_read(checkpoint, path, error));
    for (size_t i = first; i < checkpoint->tensor_count; i++) {
        checkpoint->tensors[i].name = joined(checkpoint, folder, checkpoint->tensors[i].name);
        if (!checkpoint->tensors[i].name) return fr_fail_memory(error);
    }
    return fr_checkpoint_sort(checkpoint, error);
}
