#include "format/ollama/manifest.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "settings/settings.h"

#define LAYER "application/vnd.ollama.image."

static const char *const KINDS[] = {
    [FR_BLOB_CONFIG] = "config",       [FR_BLOB_PARAMS] = "params",
    [FR_BLOB_MESSAGES] = "messages",   [FR_BLOB_SYSTEM] = "system",
    [FR_BLOB_TEMPLATE] = "template",   [FR_BLOB_LICENSE] = "license",
    [FR_BLOB_MODEL] = "model",         [FR_BLOB_ADAPTER] = "adapter",
    [FR_BLOB_DRAFT] = "draft",         [FR_BLOB_MANIFEST] = "manifest",
    [FR_BLOB_PROJECTOR] = "projector", [FR_BLOB_UNUSED] = "other",
    [FR_BLOB_MLX] = "tensor",
};

static const char MLX[] =
    "it is in MLX's format, which forerun does not run; pull a tag that is in "
    "GGUF, such as one that ends in q4_K_M";

bool fr_is_digest(const char *text)
{
    return strspn(text, "0123456789abcdef") == FR_DIGEST_DIGITS && !text[FR_DIGEST_DIGITS];
}

bool fr_manifest_find_root(const char *path, size_t *root_size)
{
    enum { PARTS = 5 };
    const char *start = path + strlen(path);
    for (int parts = 0; start > path; start--) {
        if (start[-1] == '/' && ++parts == PARTS) break;
        if (start - 1 == path && parts != PARTS - 1) return false;
    }
    *root_size = (size_t)(start - path);
    return strncmp(start, "manifests/", strlen("manifests/")) == 0 ||
           strncmp(start, "manifests-v2/", strlen("manifests-v2/")) == 0;
}

const fr_blob *fr_manifest_blob(const fr_manifest *manifest, fr_blob_kind kind)
{
    for (size_t i = 0; i < manifest->count; i++) {
        if (manifest->blobs[i].kind == kind) return &manifest->blobs[i];
    }
    return NULL;
}

/* ---- The manifest itself ---- */

static const char *text_of(const fr_json *object, const char *key)
{
    return fr_json_string(fr_json_get(object, key), "");
}

static fr_blob_kind kind_of(const fr_json *layer)
{
    const char *type = text_of(layer, "mediaType");
    if (strncmp(type, LAYER, strlen(LAYER)) != 0) return FR_BLOB_UNUSED;
    type += strlen(LAYER);
    if (strcmp(type, "prompt") == 0) return FR_BLOB_TEMPLATE; /* its first name */
    for (fr_blob_kind kind = FR_BLOB_PARAMS; kind <= FR_BLOB_MLX; kind++) {
        if (kind != FR_BLOB_MANIFEST && strcmp(type, KINDS[kind]) == 0) return kind;
    }
    return FR_BLOB_UNUSED;
}

static fr_status add_blob(fr_arena *arena, fr_manifest *manifest, const fr_json *item,
                          fr_blob_kind kind, fr_error *error)
{
    static const char HASH[] = "sha256:";
    const char *digest = text_of(item, "digest");
    if (strncmp(digest, HASH, strlen(HASH)) != 0 || !fr_is_digest(digest + strlen(HASH))) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "the manifest has the digest \"%.100s\", expected sha256: and 64 "
                       "hexadecimal digits",
                       digest);
    }
    fr_blob blob = {kind, digest + strlen(HASH), .size = -1};
    const fr_json *size = fr_json_get(item, "size");
    if (size && (!fr_json_integer(size, &blob.size) || blob.size < 0))
        return fr_fail(error, FR_ERR_MALFORMED, "the size of %s is no count of bytes", digest);

    fr_buffer path = {0};
    fr_buffer_printf(&path, "%sblobs/sha256-%s", manifest->root, blob.digits);
    blob.path = path.failed ? NULL : fr_arena_text(arena, path.data, path.size);
    fr_buffer_free(&path);
    if (!blob.path) return fr_fail_memory(error);
    manifest->blobs[manifest->count++] = blob;
    return FR_OK;
}

static fr_status make_room(fr_arena *arena, fr_manifest *manifest, size_t more, fr_error *error)
{
    fr_blob *blobs = fr_arena_alloc(arena, manifest->count + more, sizeof *blobs);
    if (!blobs) return fr_fail_memory(error);
    if (manifest->count) memcpy(blobs, manifest->blobs, manifest->count * sizeof *blobs);
    manifest->blobs = blobs;
    return FR_OK;
}

static fr_status add_layers(fr_arena *arena, const fr_json *json, fr_manifest *manifest,
                            fr_error *error)
{
    const fr_json *layers = fr_json_get(json, "layers"), *config = fr_json_get(json, "config");
    if (layers ? layers->kind != FR_JSON_ARRAY : !config)
        return fr_fail(error, FR_ERR_MALFORMED, "the manifest has no list of layers");
    const size_t count = layers ? layers->count : 0;
    if (count > FR_MAX_MANIFEST_LAYERS)
        return fr_fail(error, FR_ERR_LIMIT, "the manifest has more than %d layers",
                       FR_MAX_MANIFEST_LAYERS);
    FR_TRY(make_room(arena, manifest, count + 1, error));
    if (config && *text_of(config, "digest"))
        FR_TRY(add_blob(arena, manifest, config, FR_BLOB_CONFIG, error));
    for (size_t i = 0; i < count; i++)
        FR_TRY(add_blob(arena, manifest, &layers->items[i], kind_of(&layers->items[i]), error));
    return FR_OK;
}

/* More for an entry of a list that suits us better, and 0 for one that does not at all. */
static int merit_of(const fr_json *entry)
{
    const char *runner = text_of(entry, "runner"), *format = text_of(entry, "format");
    if (!fr_json_get(entry, "layers") && !fr_json_get(entry, "digest")) return 0;
    if (strcmp(runner, "mlx") == 0 || (*format && strcmp(format, "gguf") != 0)) return 0;
    return strcmp(runner, "llamacpp") == 0 ? 3 : strcmp(runner, "ggml") == 0 ? 2 : 1;
}

static fr_status choose_listed(fr_arena *arena, const fr_json *list, fr_manifest *manifest,
                               fr_error *error)
{
    if (list->kind != FR_JSON_ARRAY || !list->count)
        return fr_fail(error, FR_ERR_MALFORMED, "the list of manifests is empty");
    const fr_json *best = list->items;
    for (size_t i = 1; i < list->count; i++) {
        if (merit_of(&list->items[i]) > merit_of(best)) best = &list->items[i];
    }
    if (!merit_of(best) && (*text_of(best, "runner") || *text_of(best, "format")))
        return fr_fail(error, FR_ERR_UNSUPPORTED, MLX);
    if (!fr_json_get(best, "digest") || fr_json_get(best, "layers"))
        return add_layers(arena, best, manifest, error);
    FR_TRY(make_room(arena, manifest, 1, error));
    FR_TRY(add_blob(arena, manifest, best, FR_BLOB_MANIFEST, error));
    manifest->listed = manifest->blobs;
    return FR_OK;
}

static fr_status parse_object(fr_arena *arena, const char *text, size_t size, const fr_json **json,
                              fr_error *error)
{
    const fr_status status = fr_json_parse(arena, text, size, json, error);
    if (status == FR_ERR_MEMORY) return status;
    if (status != FR_OK) fr_error_prefix(error, "the manifest is damaged");
    FR_TRY(status);
    if ((*json)->kind != FR_JSON_OBJECT)
        return fr_fail(error, FR_ERR_MALFORMED, "the manifest is not a JSON object");
    const double version = fr_json_number(fr_json_get(*json, "schemaVersion"), 2);
    if (version == 2) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED, "the manifest has schemaVersion %g, expected 2",
                   version);
}

fr_status fr_manifest_parse(fr_arena *arena, fr_text source, fr_manifest *manifest, fr_error *error)
{
    const fr_json *json;
    FR_TRY(parse_object(arena, source.data, source.size, &json, error));
    manifest->source = (fr_text){fr_arena_text(arena, source.data, source.size), source.size};
    if (!manifest->source.data) return fr_fail_memory(error);
    const fr_json *list = fr_json_get(json, "manifests");
    return list ? choose_listed(arena, list, manifest, error)
                : add_layers(arena, json, manifest, error);
}

static fr_status check_blob(const fr_blob *blob, fr_error *error)
{
    struct stat info;
    if (stat(blob->path, &info) != 0) {
        const fr_status status = fr_fail_errno(error, blob->path);
        if (status != FR_ERR_NOT_FOUND) return status;
        return fr_fail(error, FR_ERR_MALFORMED, "its %s layer is missing, so pull it again: %s",
                       KINDS[blob->kind], blob->path);
    }
    if (!S_ISREG(info.st_mode))
        return fr_fail(error, FR_ERR_MALFORMED, "its %s layer is no file: %s", KINDS[blob->kind],
                       blob->path);
    if (blob->size < 0 || info.st_size == blob->size) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED,
                   "its %s layer has %" PRId64 " bytes instead of %" PRId64
                   ", so pull it again: %s",
                   KINDS[blob->kind], (int64_t)info.st_size, blob->size, blob->path);
}

fr_status fr_blob_read_text(fr_arena *arena, const fr_blob *blob, const char **text,
                            fr_error *error)
{
    fr_text read;
    FR_TRY(check_blob(blob, error));
    FR_TRY(fr_read_text(blob->path, FR_MAX_MANIFEST_BYTES, &read, error));
    *text = fr_arena_text(arena, read.data, read.size);
    fr_text_free(&read);
    return *text ? FR_OK : fr_fail_memory(error);
}

fr_status fr_manifest_follow(fr_arena *arena, fr_manifest *manifest, fr_error *error)
{
    const char *text;
    const fr_json *json;
    if (!manifest->listed) return FR_OK;
    FR_TRY(fr_blob_read_text(arena, manifest->listed, &text, error));
    manifest->listed = NULL;
    FR_TRY(parse_object(arena, text, strlen(text), &json, error));
    return add_layers(arena, json, manifest, error);
}

fr_status fr_manifest_open(fr_arena *arena, const char *path, fr_manifest *manifest,
                           fr_error *error)
{
    size_t root_size = 0;
    fr_path_info found;
    *manifest = (fr_manifest){0};
    FR_TRY(fr_path_look(path, &found, error));
    if (!fr_manifest_find_root(path, &root_size) || !found.is_regular)
        return fr_fail(error, FR_ERR_MALFORMED, "the manifest is missing, or is no file");
    manifest->root = fr_arena_text(arena, path, root_size);
    if (!manifest->root) return fr_fail_memory(error);

    fr_text source;
    FR_TRY(fr_read_text(path, FR_MAX_MANIFEST_BYTES, &source, error));
    const fr_status status = fr_manifest_parse(arena, source, manifest, error);
    fr_text_free(&source);
    return status == FR_OK ? fr_manifest_follow(arena, manifest, error) : status;
}

/* ---- Its small layers ---- */

/* As in Ollama, the last layer of a kind counts. `*text` is NULL if there is none, or it is "". */
static fr_status read_text(fr_arena *arena, const fr_manifest *manifest, fr_blob_kind kind,
                           const char **text, fr_error *error)
{
    *text = NULL;
    for (size_t i = manifest->count; i-- > 0 && !*text;) {
        if (manifest->blobs[i].kind == kind)
            FR_TRY(fr_blob_read_text(arena, &manifest->blobs[i], text, error));
    }
    if (*text && !**text) *text = NULL;
    return FR_OK;
}

static fr_status read_json(fr_arena *arena, const fr_manifest *manifest, fr_blob_kind kind,
                           fr_json_kind expected, const fr_json **json, fr_error *error)
{
    const char *text;
    *json = NULL;
    FR_TRY(read_text(arena, manifest, kind, &text, error));
    if (!text) return FR_OK;
    fr_status status = fr_json_parse(arena, text, strlen(text), json, error);
    if (status == FR_OK && (*json)->kind == FR_JSON_NULL) *json = NULL;
    if (status == FR_OK && *json && (*json)->kind != expected)
        status = fr_fail(error, FR_ERR_MALFORMED, "expected %s", fr_json_kind_name(expected));
    if (status != FR_OK) fr_error_prefix(error, "its %s layer", KINDS[kind]);
    return status;
}

fr_status fr_manifest_check_kind(fr_arena *arena, const fr_manifest *manifest, fr_error *error)
{
    if (fr_manifest_blob(manifest, FR_BLOB_MODEL)) return FR_OK;
    if (fr_manifest_blob(manifest, FR_BLOB_MLX)) return fr_fail(error, FR_ERR_UNSUPPORTED, MLX);
    const fr_json *config;
    FR_TRY(read_json(arena, manifest, FR_BLOB_CONFIG, FR_JSON_OBJECT, &config, error));
    if (!*text_of(config, "remote_host"))
        return fr_fail(error, FR_ERR_MALFORMED, "the manifest has no model layer");
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "it is a cloud model, which runs at %.100s and has no weights here; pull a tag "
                   "without \"cloud\"",
                   text_of(config, "remote_host"));
}

static fr_status read_stops(fr_arena *arena, fr_manifest *manifest, fr_error *error)
{
    const fr_json *given = fr_json_get(manifest->params, "stop");
    if (!given) return FR_OK;
    const bool is_list = given->kind == FR_JSON_ARRAY;
    const size_t count = is_list ? given->count : 1;
    const char **stops = fr_arena_alloc(arena, count, sizeof *stops);
    if (!stops) return fr_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        const char *stop = fr_json_string(is_list ? &given->items[i] : given, NULL);
        if (!stop)
            return fr_fail(error, FR_ERR_MALFORMED, "its parameter stop is not a list of strings");
        if (*stop) stops[manifest->stop_count++] = stop;
    }
    manifest->stops = stops;
    return FR_OK;
}

/* Ollama's samplers have our names. Like it, we pass over the names that we do not know. */
static fr_status check_param(const fr_json_member *param, fr_error *error)
{
    const fr_setting *s = fr_setting_find(param->key);
    const bool is_count = strcmp(param->key, "num_predict") == 0 || strcmp(param->key, "seed") == 0;
    const bool is_sampler = s && s->gguf_key && s->type != FR_SETTING_TEXT;
    if ((!is_count && !is_sampler) || param->value.kind == FR_JSON_NULL) return FR_OK;
    const bool is_whole = is_count || s->type == FR_SETTING_INTEGER;
    const double number = fr_json_number(&param->value, NAN);
    if (!(fabs(number) <= (is_count ? 0x1p53 : INT32_MAX)) || (is_whole && number != floor(number)))
        return fr_fail(error, FR_ERR_MALFORMED, "its parameter %s is not a %snumber", param->key,
                       is_whole ? "whole " : "");
    if (is_count || s->least == s->most || (number >= s->least && number <= s->most)) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "its parameter %s is %.10g, expected %.10g to %.10g",
                   param->key, number, s->least, s->most);
}

static fr_status check_messages(const fr_json *messages, fr_error *error)
{
    for (size_t i = 0; messages && i < messages->count; i++) {
        const char *role = text_of(&messages->items[i], "role");
        const bool is_known = strcmp(role, "user") == 0 || strcmp(role, "assistant") == 0 ||
                              strcmp(role, "system") == 0;
        if (!is_known || !fr_json_is(fr_json_get(&messages->items[i], "content"), FR_JSON_STRING))
            return fr_fail(error, FR_ERR_MALFORMED,
                           "its message %zu needs the role system, user or assistant, and a text",
                           i + 1);
        const fr_json *images = fr_json_get(&messages->items[i], "images");
        if (fr_json_is(images, FR_JSON_ARRAY) && images->count)
            return fr_fail(error, FR_ERR_UNSUPPORTED,
                           "its message %zu has images, which only a request can bring", i + 1);
    }
    return FR_OK;
}

fr_status fr_manifest_read_layers(fr_arena *arena, fr_manifest *manifest, fr_error *error)
{
    FR_TRY(fr_manifest_check_kind(arena, manifest, error));
    for (const fr_blob *blob = manifest->blobs; blob < manifest->blobs + manifest->count; blob++) {
        if (blob->kind == FR_BLOB_MODEL || blob->kind == FR_BLOB_ADAPTER)
            FR_TRY(check_blob(blob, error));
    }
    const fr_json *config;
    FR_TRY(read_json(arena, manifest, FR_BLOB_CONFIG, FR_JSON_OBJECT, &config, error));
    manifest->renderer = fr_json_string(fr_json_get(config, "renderer"), NULL);
    if (manifest->renderer && !*manifest->renderer) manifest->renderer = NULL;
    FR_TRY(read_text(arena, manifest, FR_BLOB_SYSTEM, &manifest->system, error));
    FR_TRY(read_text(arena, manifest, FR_BLOB_TEMPLATE, &manifest->go_template, error));
    FR_TRY(read_json(arena, manifest, FR_BLOB_MESSAGES, FR_JSON_ARRAY, &manifest->messages, error));
    FR_TRY(check_messages(manifest->messages, error));
    FR_TRY(read_json(arena, manifest, FR_BLOB_PARAMS, FR_JSON_OBJECT, &manifest->params, error));
    for (size_t i = 0; manifest->params && i < manifest->params->count; i++)
        FR_TRY(check_param(&manifest->params->members[i], error));
    return read_stops(arena, manifest, error);
}
