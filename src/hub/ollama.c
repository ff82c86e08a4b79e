#include "hub/ollama.h"

#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/json.h"
#include "hub/cache.h"

#define BLOBS "/blobs/sha256-"
#define LAYER "application/vnd.ollama.image."

enum { DIGITS = 64, LARGEST_MANIFEST = 1 << 20, NAME_DEPTH = 3 };

typedef struct search {
    char root[PATH_MAX];
    const char *model;      /* its digits */
    char drafter[PATH_MAX]; /* "" until one is found */
    fr_arena arena;         /* for one manifest and those that it lists */
} search;

/* NULL unless they are fit to make a path of. */
static const char *digits_after(const char *prefix, const char *text)
{
    if (strncmp(text, prefix, strlen(prefix)) != 0) return NULL;
    const char *digits = text + strlen(prefix);
    return strspn(digits, "0123456789abcdef") == DIGITS && !digits[DIGITS] ? digits : NULL;
}

static const char *digest_of(const fr_json *item)
{
    return digits_after("sha256:", fr_json_string(fr_json_get(item, "digest"), ""));
}

static size_t count_of(const fr_json *list)
{
    return fr_json_is(list, FR_JSON_ARRAY) ? list->count : 0;
}

/* `*manifest` is NULL if it cannot be read. */
static fr_status read_manifest(search *s, const char *path, const fr_json **manifest,
                               fr_error *error)
{
    *manifest = NULL;
    fr_text text = {0};
    if (!fr_path_is_regular(path)) return FR_OK;
    fr_status status = fr_read_text(path, LARGEST_MANIFEST, &text, error);
    if (status == FR_OK) status = fr_json_parse(&s->arena, text.data, text.size, manifest, error);
    fr_text_free(&text);
    return status == FR_ERR_MEMORY ? status : FR_OK;
}

static fr_status look_at_layers(search *s, const fr_json *manifest, fr_error *error)
{
    const fr_json *layers = fr_json_get(manifest, "layers");
    const char *draft = NULL;
    bool has_model = false;
    for (size_t i = 0; i < count_of(layers); i++) {
        const char *type = fr_json_string(fr_json_get(&layers->items[i], "mediaType"), "");
        const char *digits = digest_of(&layers->items[i]);
        has_model |= digits && strcmp(type, LAYER "model") == 0 && strcmp(digits, s->model) == 0;
        if (!draft && strcmp(type, LAYER "draft") == 0) draft = digits;
    }
    if (!has_model || !draft) return FR_OK;
    return fr_hub_format(s->drafter, error, "%s" BLOBS "%s", s->root, draft);
}

static fr_status look_at(search *s, const char *name, fr_error *error)
{
    char path[PATH_MAX];
    const fr_json *root, *listed;
    FR_TRY(fr_hub_format(path, error, "%s/%s", s->root, name));
    FR_TRY(read_manifest(s, path, &root, error));
    FR_TRY(look_at_layers(s, root, error));
    const fr_json *list = fr_json_get(root, "manifests");
    for (size_t i = 0; i < count_of(list) && !*s->drafter; i++) {
        listed = &list->items[i];
        if (!fr_json_get(listed, "layers") && digest_of(listed)) {
            FR_TRY(fr_hub_format(path, error, "%s" BLOBS "%s", s->root, digest_of(listed)));
            FR_TRY(read_manifest(s, path, &listed, error));
        }
        FR_TRY(look_at_layers(s, listed, error));
    }
    return FR_OK;
}

fr_status fr_ollama_find_drafter(fr_arena *arena, const char *model, const char **drafter,
                                 fr_error *error)
{
    *drafter = NULL;
    search s = {0};
    const size_t tail = strlen(BLOBS) + DIGITS;
    if (!realpath(model, s.root) || strlen(s.root) < tail) return FR_OK;
    char *end = s.root + strlen(s.root) - tail;
    if (!(s.model = digits_after(BLOBS, end))) return FR_OK;
    *end = '\0';

    fr_hub_listing names = {0};
    FR_TRY(fr_hub_list_folder(arena, s.root, "manifests-v2", NAME_DEPTH, &names, error));
    FR_TRY(fr_hub_list_folder(arena, s.root, "manifests", NAME_DEPTH, &names, error));
    for (size_t i = 0; i < names.count && !*s.drafter; i++) {
        const fr_status status = look_at(&s, names.files[i].path, error);
        fr_arena_free(&s.arena);
        FR_TRY(status);
    }
    if (!*s.drafter) return FR_OK;
    *drafter = fr_arena_text(arena, s.drafter, strlen(s.drafter));
    return *drafter ? FR_OK : fr_fail_memory(error);
}
