#include "hub/ollama.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/folder.h"
#include "format/ollama/manifest.h"
#include "format/ollama/open.h"
#include "hub/blob.h"
#include "hub/cache.h"
#include "hub/environment.h"

enum { NAME_DEPTH = 3, STORE_VERSION = 1 };

/* A user's, then those of the Linux service as its script, Arch and Ubuntu's snap install it. */
static const char *const USUAL_PLACES[] = {
    "~/.ollama/models", "/usr/share/ollama/.ollama/models", "/var/lib/ollama/.ollama/models",
    "/var/lib/ollama",  "/var/snap/ollama/common/models",
};

fr_status fr_ollama_own_store(char root[PATH_MAX], fr_error *error)
{
    return fr_hub_env_user_cache(root, "/forerun/models", error);
}

fr_status fr_ollama_check_version(const char *root, bool creates, fr_error *error)
{
    char path[PATH_MAX], record[64];
    FR_TRY(fr_hub_format(path, error, "%s/store.json", root));
    fr_arena arena = {0};
    const fr_json *json = NULL;
    const fr_status status = fr_json_parse_file(&arena, path, &json, error);
    const double version = fr_json_number(fr_json_get(json, "format_version"), 0);
    fr_arena_free(&arena);
    if (status == FR_ERR_MEMORY) return status;
    if (version > STORE_VERSION)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "%s has format version %g, but this release reads up to %d", root, version,
                       STORE_VERSION);
    if (version == STORE_VERSION || !creates) return FR_OK;
    snprintf(record, sizeof record, "{\"format_version\": %d}\n", STORE_VERSION);
    return fr_hub_write_file(path, record, strlen(record), error);
}

fr_status fr_ollama_list(fr_arena *arena, const char *root, fr_hub_listing *names, fr_error *error)
{
    FR_TRY(fr_hub_list_folder(arena, root, "manifests-v2", NAME_DEPTH, names, error));
    return fr_hub_list_folder(arena, root, "manifests", NAME_DEPTH, names, error);
}

/* ---- Listing ---- */

/* From LAYOUT/HOST/NAMESPACE/MODEL/TAG to the name as Ollama shows it. */
static void spell_name(const char *file, char name[PATH_MAX])
{
    static const char *const USUAL_HOSTS[] = {FR_OLLAMA_HOST "/", "ollama.com/", FR_UNFINISHED "/"};
    const char *host = strchr(file, '/') + 1, *start = host;
    for (size_t i = 0; i < FR_COUNT_OF(USUAL_HOSTS); i++) {
        if (strncmp(host, USUAL_HOSTS[i], strlen(USUAL_HOSTS[i])) == 0)
            start += strlen(USUAL_HOSTS[i]);
    }
    if (start > host && strncmp(start, "library/", strlen("library/")) == 0)
        start += strlen("library/");
    snprintf(name, PATH_MAX, "%s", start);
    *strrchr(name, '/') = ':';
    char *port = strstr(name, "%3A");
    if (!port) return;
    *port = ':';
    memmove(port + 1, port + 3, strlen(port + 3) + 1);
}

static fr_status add_manifest(fr_hub_stock *stock, fr_arena *scratch, fr_stored_model model,
                              fr_error *error)
{
    fr_manifest manifest;
    fr_error why;
    char digits[FR_SHA256_DIGITS + 1];
    fr_hub_measure(model.path, &model);
    model.bytes = 0;
    fr_status status = fr_manifest_open(scratch, model.path, &manifest, &why);
    if (status == FR_OK) status = fr_manifest_read_layers(scratch, &manifest, &why);
    if (status == FR_ERR_MEMORY) return fr_fail_memory(error);
    if (status != FR_OK && !model.problem) model.problem = why.message;
    for (size_t i = 0; i < manifest.count; i++) {
        char partial[PATH_MAX];
        fr_stored_model blob = {0};
        FR_TRY(fr_hub_format(partial, error, "%s" FR_HUB_PARTIAL, manifest.blobs[i].path));
        if (!fr_hub_measure(manifest.blobs[i].path, &blob)) fr_hub_measure(partial, &blob);
        model.bytes += blob.bytes;
    }
    if (manifest.source.data) {
        FR_TRY(fr_hub_sha256(manifest.source.data, manifest.source.size, digits, error));
        model.digest = digits;
    }
    return fr_hub_stock_add(stock, model, error);
}

static fr_status stock_store(fr_hub_stock *stock, const char *root, fr_store_source source,
                             fr_error *error)
{
    static const char UNFINISHED[] = "manifests/" FR_UNFINISHED "/";
    fr_hub_listing names = {0};
    fr_error version;
    FR_TRY(fr_ollama_list(&stock->arena, root, &names, error));
    const bool is_newer = names.count && source == FR_STORE_PULLED &&
                          fr_ollama_check_version(root, false, &version) == FR_ERR_UNSUPPORTED;
    for (size_t i = 0; i < names.count; i++) {
        char path[PATH_MAX], name[PATH_MAX];
        const char *file = names.files[i].path;
        size_t root_size;
        if (!fr_manifest_find_root(file, &root_size) || root_size > 0 ||
            fr_hub_format(path, NULL, "%s/%s", root, file) != FR_OK)
            continue;
        spell_name(file, name);
        fr_arena scratch = {0};
        fr_stored_model model = {name, path, .source = source};
        if (strncmp(file, UNFINISHED, strlen(UNFINISHED)) == 0)
            model.problem = "its download has not finished, so pull it again or remove it";
        if (is_newer) model.problem = version.message;
        const fr_status status = add_manifest(stock, &scratch, model, error);
        fr_arena_free(&scratch);
        FR_TRY(status);
    }
    return FR_OK;
}

fr_status fr_ollama_stock(fr_hub_stock *stock, fr_store_source source, fr_error *error)
{
    char root[PATH_MAX];
    if (source == FR_STORE_PULLED)
        return fr_ollama_own_store(root, NULL) ? FR_OK : stock_store(stock, root, source, error);
    const char *given = getenv("OLLAMA_MODELS");
    const bool is_given = given && *given;
    for (size_t i = 0; i < (is_given ? 1 : FR_COUNT_OF(USUAL_PLACES)); i++) {
        if (fr_expand_home(is_given ? given : USUAL_PLACES[i], root, NULL) == FR_OK)
            FR_TRY(stock_store(stock, root, source, error));
    }
    return FR_OK;
}

/* ---- A model's other layers ---- */

/* Only if it has the model of these `digits`, unless they are NULL. A broken one has none. */
static fr_status read_layer(fr_arena *arena, const char *path, const char *digits,
                            fr_blob_kind kind, const char **blob, fr_error *error)
{
    fr_arena scratch = {0};
    fr_manifest manifest;
    fr_status status = fr_manifest_open(&scratch, path, &manifest, error);
    const fr_blob *model = status == FR_OK ? fr_manifest_blob(&manifest, FR_BLOB_MODEL) : NULL;
    const fr_blob *layer = model ? fr_manifest_blob(&manifest, kind) : NULL;
    if (layer && (!digits || strcmp(model->digits, digits) == 0)) {
        *blob = fr_arena_text(arena, layer->path, strlen(layer->path));
        if (!*blob) status = fr_fail_memory(error);
    }
    fr_arena_free(&scratch);
    return status == FR_ERR_MEMORY ? status : FR_OK;
}

fr_status fr_ollama_find_layer(fr_arena *arena, const char *model, fr_blob_kind kind,
                               const char **blob, fr_error *error)
{
    static const char BLOBS[] = "/blobs/sha256-";
    *blob = NULL;
    if (fr_is_manifest(model)) return read_layer(arena, model, NULL, kind, blob, error);

    char root[PATH_MAX], path[PATH_MAX];
    const size_t tail = strlen(BLOBS) + FR_DIGEST_DIGITS;
    if (!realpath(model, root) || strlen(root) < tail) return FR_OK;
    char *end = root + strlen(root) - tail;
    const char *digits = end + strlen(BLOBS);
    if (strncmp(end, BLOBS, strlen(BLOBS)) != 0 || !fr_is_digest(digits)) return FR_OK;
    *end = '\0';

    fr_hub_listing names = {0};
    FR_TRY(fr_ollama_list(arena, root, &names, error));
    for (size_t i = 0; i < names.count && !*blob; i++) {
        FR_TRY(fr_hub_format(path, error, "%s/%s", root, names.files[i].path));
        FR_TRY(read_layer(arena, path, digits, kind, blob, error));
    }
    return FR_OK;
}
