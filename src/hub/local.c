#include "hub/local.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/folder.h"
#include "base/text.h"
#include "hub/address.h"
#include "hub/blob.h"
#include "hub/cache.h"
#include "hub/environment.h"
#include "hub/names.h"
#include "hub/ollama.h"
#include "hub/projector.h"

enum { FOLDER_DEPTH = 3, MOST_FOLDERS = 4096 };

static const char *keep(fr_hub_stock *stock, const char *text)
{
    return fr_arena_text(&stock->arena, text, strlen(text));
}

static fr_stored_model *find_named(const fr_hub_stock *stock, const char *name)
{
    for (size_t i = 0; i < stock->count; i++) {
        if (strcmp(stock->models[i].name, name) == 0) return &stock->models[i];
    }
    return NULL;
}

fr_status fr_hub_stock_add(fr_hub_stock *stock, fr_stored_model model, fr_error *error)
{
    fr_stored_model *place = find_named(stock, model.name);
    if (place && (!place->problem || model.problem)) return FR_OK;
    if (stock->count == stock->capacity) {
        const size_t capacity = FR_MAX(2 * stock->capacity, 16);
        fr_stored_model *models = fr_arena_alloc(&stock->arena, capacity, sizeof *models);
        if (!models) return fr_fail_memory(error);
        if (stock->count) memcpy(models, stock->models, stock->count * sizeof *models);
        stock->models = models;
        stock->capacity = capacity;
        place = find_named(stock, model.name);
    }
    char text[PATH_MAX + 64], digits[FR_SHA256_DIGITS + 1];
    if (!model.digest) {
        snprintf(text, sizeof text, "%s %" PRIu64 " %" PRId64, model.path, model.bytes,
                 model.modified);
        FR_TRY(fr_hub_sha256(text, strlen(text), digits, error));
    }
    model.digest = keep(stock, model.digest ? model.digest : digits);
    model.name = keep(stock, model.name);
    model.path = keep(stock, model.path);
    model.format = model.architecture = model.quantization = "";
    if (!model.digest || !model.name || !model.path ||
        (model.problem && !(model.problem = keep(stock, model.problem))))
        return fr_fail_memory(error);
    *(place ? place : &stock->models[stock->count++]) = model;
    return FR_OK;
}

static bool measure_file(const char *path, fr_stored_model *model)
{
    struct stat info;
    if (stat(path, &info) != 0 || !S_ISREG(info.st_mode)) return false;
    model->bytes += (uint64_t)info.st_size;
    model->modified = FR_MAX(model->modified, (int64_t)info.st_mtime);
    return true;
}

bool fr_hub_measure(const char *path, fr_stored_model *model)
{
    const char *suffix = fr_hub_part_suffix(path);
    if (!suffix) return measure_file(path, model);
    const long count = strtol(suffix + strlen("-00000-of-"), NULL, 10);
    char part[PATH_MAX];
    long number = 1;
    while (number <= count &&
           fr_hub_format(part, NULL, "%.*s-%05ld-of-%05ld.gguf", (int)(suffix - path), path, number,
                         count) == FR_OK &&
           measure_file(part, model))
        number++;
    return number > 1;
}

static int by_path(const void *a, const void *b)
{
    return strcmp(((const fr_hub_file *)a)->path, ((const fr_hub_file *)b)->path);
}

/* In order, so that the same files always get the same names. */
static fr_status list_sorted(fr_arena *arena, const char *folder, size_t depth,
                             fr_hub_listing *files, fr_error *error)
{
    FR_TRY(fr_hub_list_folder(arena, folder, "", depth, files, error));
    if (files->count) qsort(files->files, files->count, sizeof *files->files, by_path);
    return FR_OK;
}

static fr_status add_safetensors(fr_hub_stock *stock, fr_stored_model model, fr_error *error)
{
    fr_hub_listing files = {0};
    FR_TRY(fr_hub_list_folder(&stock->arena, model.path, "", 0, &files, error));
    for (size_t i = 0; i < files.count; i++) {
        char path[PATH_MAX];
        FR_TRY(fr_hub_format(path, error, "%s/%s", model.path, files.files[i].path));
        if (fr_text_ends_with(path, ".safetensors") || fr_text_ends_with(path, ".json"))
            measure_file(path, &model);
    }
    return fr_hub_stock_add(stock, model, error);
}

/* A GGUF model's size has its projector's in it. */
static fr_status measure_gguf(fr_hub_stock *stock, fr_stored_model *model, fr_error *error)
{
    const char *projector = NULL;
    if (fr_hub_find_projector(&stock->arena, model->path, &projector, NULL) == FR_ERR_MEMORY)
        return fr_fail_memory(error);
    if (fr_hub_measure(model->path, model) && projector) measure_file(projector, model);
    return FR_OK;
}

/* How much of a GGUF file's name is left without its ending. */
static int stem_size(const char *path)
{
    const char *part = fr_hub_part_suffix(path);
    return (int)(part ? (size_t)(part - path) : strlen(path) - strlen(".gguf"));
}

/* ---- A folder of models ---- */

typedef struct walk {
    fr_hub_stock *stock;
    size_t root_size;
    size_t folders;
} walk;

/* A name that is taken gives way to the whole path below the root. */
static fr_status add_from_folder(const walk *w, const char *path, const char *named_by,
                                 fr_error *error)
{
    const bool is_file = fr_text_ends_with(path, ".gguf") && !fr_path_is_folder(path);
    const char *base = fr_hub_base_name(named_by), *whole = path + w->root_size;
    char name[PATH_MAX];
    snprintf(name, sizeof name, "%.*s", is_file && named_by == path ? stem_size(base) : NAME_MAX,
             base);
    if (find_named(w->stock, name) && *whole) snprintf(name, sizeof name, "%s", whole + 1);
    fr_stored_model model = {name, path, .source = FR_STORE_FOLDER};
    if (!is_file) return add_safetensors(w->stock, model, error);
    FR_TRY(measure_gguf(w->stock, &model, error));
    return fr_hub_stock_add(w->stock, model, error);
}

static fr_status walk_folder(walk *w, const char *folder, size_t depth, fr_error *error)
{
    fr_hub_listing files = {0};
    if (++w->folders > MOST_FOLDERS)
        return fr_fail(error, FR_ERR_LIMIT, "%.*s holds more than %d folders", (int)w->root_size,
                       folder, MOST_FOLDERS);
    FR_TRY(list_sorted(&w->stock->arena, folder, 0, &files, error));
    const bool has_weights = fr_hub_listing_find(&files, "config.json") &&
                             (fr_hub_listing_find(&files, "model.safetensors") ||
                              fr_hub_listing_find(&files, "model.safetensors.index.json"));
    if (has_weights) FR_TRY(add_from_folder(w, folder, folder, error));
    size_t models = has_weights;
    for (size_t i = 0; i < files.count; i++) models += fr_hub_names_model(files.files[i].path, "");

    for (size_t i = 0; i < files.count; i++) {
        char path[PATH_MAX];
        FR_TRY(fr_hub_format(path, error, "%s/%s", folder, files.files[i].path));
        if (fr_path_is_folder(path)) {
            if (depth < FOLDER_DEPTH && !has_weights)
                FR_TRY(walk_folder(w, path, depth + 1, error));
        } else if (fr_hub_names_model(files.files[i].path, "")) {
            FR_TRY(add_from_folder(w, path, depth == 1 && models == 1 ? folder : path, error));
        }
    }
    return FR_OK;
}

static fr_status stock_folder(fr_hub_stock *stock, const char *models_dir, fr_error *error)
{
    char expanded[PATH_MAX], root[PATH_MAX];
    FR_TRY(fr_expand_home(models_dir, expanded, error));
    DIR *folder = realpath(expanded, root) ? opendir(root) : NULL;
    if (!folder) return fr_fail_errno(error, models_dir);
    closedir(folder);
    return walk_folder(&(walk){stock, strlen(root), 0}, root, 0, error);
}

/* ---- The Hugging Face cache ---- */

/* Our copies are called MODEL-HASH-RECIPE-vN.gguf, and are whole once they have a checksum. */
fr_status fr_hub_stock_copies(fr_hub_stock *stock, const char *repo, fr_error *error)
{
    fr_hub_job job = {.repo = repo};
    fr_hub_listing files = {0};
    FR_TRY(fr_hub_cache_locate(&job, error));
    FR_TRY(fr_hub_list_folder(&stock->arena, job.folder, FR_HUB_OWN, 0, &files, error));
    for (size_t i = 0; i < files.count; i++) {
        char path[PATH_MAX], name[PATH_MAX], recipe[PATH_MAX];
        if (!fr_text_ends_with(files.files[i].path, ".gguf.xxh3")) continue;
        FR_TRY(fr_hub_format(path, error, "%s/%s", job.folder, files.files[i].path));
        *strrchr(path, '.') = '\0';
        snprintf(recipe, sizeof recipe, "%s", fr_hub_base_name(path));
        char *version = strrchr(recipe, '-');
        if (version) *version = '\0';
        const char *start = strrchr(recipe, '-');
        fr_stored_model model = {name, path, .source = FR_STORE_HUB};
        if (!start || !fr_hub_measure(path, &model)) continue;
        FR_TRY(fr_hub_format(name, error, "%s:%s", repo, start + 1));
        FR_TRY(fr_hub_stock_add(stock, model, error));
    }
    return FR_OK;
}

/* Whether `tag` leads to a whole snapshot's `file`. */
static fr_status try_tag(fr_hub_job *job, const char *tag, const char *file, char path[PATH_MAX],
                         fr_error *why)
{
    job->tag = tag;
    FR_TRY(fr_hub_cache_find(job, path, why));
    const char *commit = path + strlen(job->folder) + strlen("/snapshots/");
    return strcmp(commit + strcspn(commit, "/") + 1, file) == 0 ? FR_OK : FR_ERR_ARGUMENT;
}

/* `found` is COMMIT/FILE. The name is the shortest that the downloader takes for that file. */
static fr_status add_gguf(fr_hub_stock *stock, fr_hub_job *job, const char *found, fr_error *error)
{
    const char *file = strchr(found, '/') + 1;
    char word[PATH_MAX], path[PATH_MAX], name[PATH_MAX];
    snprintf(word, sizeof word, "%.*s", stem_size(file), file);
    const char *tag = word + strlen(word);
    while (tag > word && !strchr("-./", tag[-1])) tag--;

    fr_error why = {.message = "it is not on the branch main"};
    fr_status status =
        fr_hub_names_type(tag) ? try_tag(job, tag, file, path, &why) : FR_ERR_ARGUMENT;
    if (status != FR_OK && status != FR_ERR_MEMORY) {
        const fr_status first = status;
        status = try_tag(job, file, file, path, &why);
        if (status == FR_OK || first == FR_ERR_ARGUMENT) tag = file;
    }
    if (status == FR_ERR_MEMORY) return fr_fail_memory(error);
    if (status != FR_OK) FR_TRY(fr_hub_format(path, error, "%s/snapshots/%s", job->folder, found));
    FR_TRY(fr_hub_format(name, error, "%s:%s", job->repo, tag));
    fr_stored_model model = {name, path, status == FR_OK ? NULL : why.message,
                             .source = FR_STORE_HUB};
    FR_TRY(measure_gguf(stock, &model, error));

    char target[PATH_MAX];
    if (!fr_hub_part_suffix(path) && realpath(path, target) &&
        fr_hub_is_hash(fr_hub_base_name(target), FR_SHA256_DIGITS))
        model.digest = fr_hub_base_name(target);
    return fr_hub_stock_add(stock, model, error);
}

static fr_status add_repository(fr_hub_stock *stock, fr_hub_job *job, fr_error *error)
{
    char path[PATH_MAX];
    fr_hub_listing files = {0};
    const size_t before = stock->count;
    FR_TRY(fr_hub_cache_locate(job, error));
    fr_error why = {0};
    const fr_status status = fr_hub_cache_find(job, path, &why);
    if (status == FR_ERR_MEMORY) return fr_fail_memory(error);
    if (status == FR_OK && fr_path_is_folder(path))
        FR_TRY(add_safetensors(stock, (fr_stored_model){job->repo, path, .source = FR_STORE_HUB},
                               error));

    FR_TRY(fr_hub_format(path, error, "%s/snapshots", job->folder));
    FR_TRY(list_sorted(&job->arena, path, SIZE_MAX, &files, error));
    for (size_t i = 0; i < files.count; i++) {
        const char *found = files.files[i].path;
        if (strchr(found, '/') && fr_hub_names_model(found, job->repo))
            FR_TRY(add_gguf(stock, job, found, error));
    }
    FR_TRY(fr_hub_stock_copies(stock, job->repo, error));
    if (stock->count > before) return FR_OK;
    const fr_stored_model rest = {job->repo, job->folder, "the cache holds no whole model of it",
                                  .source = FR_STORE_HUB};
    return fr_hub_stock_add(stock, rest, error);
}

static fr_status stock_hub(fr_hub_stock *stock, fr_error *error)
{
    static const char START[] = "models--";
    char root[PATH_MAX];
    fr_hub_listing folders = {0};
    if (fr_hub_env_cache(root, NULL) != FR_OK) return FR_OK; /* there is no home */
    FR_TRY(list_sorted(&stock->arena, root, 0, &folders, error));
    for (size_t i = 0; i < folders.count; i++) {
        char repo[PATH_MAX];
        if (strncmp(folders.files[i].path, START, strlen(START)) != 0) continue;
        const char *owner = folders.files[i].path + strlen(START), *dashes = strstr(owner, "--");
        if (!dashes) continue;
        snprintf(repo, sizeof repo, "%.*s/%s", (int)(dashes - owner), owner, dashes + 2);
        if (!fr_hub_is_repository(repo) || strchr(repo, ':')) continue;
        fr_hub_job job = {.repo = repo, .loader = stock->loader};
        const fr_status status = add_repository(stock, &job, error);
        fr_arena_free(&job.arena);
        if (status == FR_ERR_MEMORY) return status; /* nothing else hides the other models */
    }
    return FR_OK;
}

fr_status fr_hub_take_stock(fr_hub_stock *stock, unsigned sources, const char *models_dir,
                            fr_error *error)
{
    if (models_dir && (sources & 1 << FR_STORE_FOLDER))
        FR_TRY(stock_folder(stock, models_dir, error));
    if (sources & 1 << FR_STORE_HUB) FR_TRY(stock_hub(stock, error));
    if (sources & 1 << FR_STORE_PULLED) FR_TRY(fr_ollama_stock(stock, FR_STORE_PULLED, error));
    return sources & 1 << FR_STORE_OLLAMA ? fr_ollama_stock(stock, FR_STORE_OLLAMA, error) : FR_OK;
}
