#include "hub/removal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/text.h"
#include "format/ollama/manifest.h"
#include "hub/blob.h"
#include "hub/cache.h"
#include "hub/ollama.h"
#include "hub/projector.h"

static uint64_t size_of(const char *path)
{
    struct stat info;
    return lstat(path, &info) == 0 && S_ISREG(info.st_mode) ? (uint64_t)info.st_size : 0;
}

static fr_status add_once(fr_arena *arena, fr_hub_listing *list, const char *path, fr_error *error)
{
    if (fr_hub_listing_find(list, path)) return FR_OK;
    return fr_hub_listing_add(arena, list, (fr_hub_file){.path = path}, error);
}

static fr_status condemn(fr_hub_removal *plan, const char *path, fr_error *error)
{
    struct stat info;
    if (fr_hub_listing_find(&plan->files, path) || lstat(path, &info) != 0) return FR_OK;
    plan->bytes += size_of(path);
    return add_once(&plan->arena, &plan->files, path, error);
}

static fr_status condemn_unshared(fr_hub_removal *plan, const fr_hub_listing *own,
                                  const fr_hub_listing *others, fr_error *error)
{
    for (size_t i = 0; i < own->count; i++) {
        const char *blob = own->files[i].path;
        if (fr_hub_listing_find(others, blob)) {
            plan->kept_bytes += size_of(blob);
        } else {
            FR_TRY(condemn(plan, blob, error));
        }
    }
    return FR_OK;
}

/* Lists all but folders, hidden files too. Without `files`, it deletes the empty folders. */
static fr_status walk(fr_arena *arena, const char *path, fr_hub_listing *files, fr_error *error)
{
    DIR *folder = opendir(path);
    if (!folder) return fr_fail_errno(error, path);
    fr_status status = FR_OK;
    for (const struct dirent *entry; status == FR_OK && (entry = readdir(folder)) != NULL;) {
        char inner[PATH_MAX];
        struct stat info;
        if (!fr_hub_stays_inside(entry->d_name)) continue;
        status = fr_hub_format(inner, error, "%s/%s", path, entry->d_name);
        if (status != FR_OK || lstat(inner, &info) != 0) continue;
        if (S_ISDIR(info.st_mode)) {
            status = walk(arena, inner, files, error);
        } else if (files) {
            status = fr_hub_listing_add(arena, files, (fr_hub_file){.path = inner}, error);
        }
    }
    closedir(folder);
    if (!files) rmdir(path);
    return status;
}

/* ---- The Hugging Face cache ---- */

static const char *after(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0 ? text + strlen(start) : NULL;
}

/* Its name in its snapshot, or NULL if it is in none. */
static const char *name_in_snapshot(const fr_hub_removal *plan, const char *path)
{
    const char *commit = after(path + strlen(plan->folder), "/snapshots/");
    return commit && strchr(commit, '/') ? strchr(commit, '/') + 1 : NULL;
}

/* `model` is the name of a GGUF file, or NULL for safetensors, which own all else. */
static bool belongs_to(const char *model, const char *file)
{
    if (!model) return !fr_text_ends_with(file, ".gguf");
    const char *part = fr_hub_part_suffix(model), *its_part = fr_hub_part_suffix(file);
    if (!part || !its_part) return strcmp(model, file) == 0;
    return part - model == its_part - file && strncmp(model, file, (size_t)(part - model)) == 0;
}

/* Only if it is among `all` the repository's files, which a link may not lead away from. */
static fr_status add_blob_of(fr_hub_removal *plan, const fr_hub_listing *all, const char *link,
                             fr_hub_listing *blobs, fr_error *error)
{
    char target[PATH_MAX] = "", blob[PATH_MAX];
    if (readlink(link, target, sizeof target - 1) < 0) return FR_OK;
    FR_TRY(fr_hub_format(blob, error, "%s/blobs/%s", plan->folder, fr_hub_base_name(target)));
    const bool is_blob = fr_hub_listing_find(all, blob) && fr_paths_meet(link, blob);
    return is_blob ? add_once(&plan->arena, blobs, blob, error) : FR_OK;
}

/* Outside the snapshots lie our quantised copies, and downloads that have not finished. */
static bool is_other_model(const fr_stored_model *model, const char *path)
{
    return fr_text_ends_with(path, FR_HUB_PARTIAL) ||
           (fr_text_ends_with(path, ".gguf") && strcmp(path, model->path) != 0);
}

/* Those that the GGUF file named `model` uses in any snapshot, and no other model here does. */
static fr_status list_own_projectors(fr_hub_removal *plan, const fr_hub_listing *all,
                                     const char *model, fr_hub_listing *own, fr_error *error)
{
    fr_hub_listing used = {0}, shared = {0};
    for (const fr_hub_file *file = all->files; file < all->files + all->count; file++) {
        const char *name = name_in_snapshot(plan, file->path), *projector = NULL;
        if (!name || !fr_hub_names_model(name, "")) continue;
        if (fr_hub_find_projector(&plan->arena, file->path, &projector, NULL) == FR_ERR_MEMORY)
            return fr_fail_memory(error);
        if (projector)
            FR_TRY(add_once(&plan->arena, belongs_to(model, name) ? &used : &shared, projector,
                            error));
    }
    for (size_t i = 0; i < used.count; i++) {
        if (!fr_hub_listing_find(&shared, used.files[i].path))
            FR_TRY(add_once(&plan->arena, own, used.files[i].path, error));
    }
    return FR_OK;
}

static fr_status plan_hub(const fr_stored_model *model, fr_hub_removal *plan, fr_error *error)
{
    char repo[PATH_MAX], path[PATH_MAX];
    snprintf(repo, sizeof repo, "%.*s", (int)strcspn(model->name, ":"), model->name);
    fr_hub_job job = {.repo = repo};
    FR_TRY(fr_hub_cache_locate(&job, error));
    memcpy(plan->folder, job.folder, sizeof job.folder);
    const char *inside = after(model->path, plan->folder);
    if (!inside) return fr_fail(error, FR_ERR_NOT_FOUND, "%s has moved", model->name);
    const bool is_all = !*inside, is_copy = after(inside, "/" FR_HUB_OWN "/");
    if (is_copy) {
        FR_TRY(fr_hub_format(path, error, "%s.xxh3", model->path));
        FR_TRY(condemn(plan, path, error));
        FR_TRY(condemn(plan, model->path, error));
    }

    fr_hub_listing all = {0}, own = {0}, others = {0}, projectors = {0};
    const char *gguf = name_in_snapshot(plan, model->path);
    bool leaves_some = false;
    FR_TRY(walk(&plan->arena, plan->folder, &all, error));
    if (gguf) FR_TRY(list_own_projectors(plan, &all, gguf, &projectors, error));
    for (const fr_hub_file *file = all.files; file < all.files + all.count; file++) {
        const char *name = name_in_snapshot(plan, file->path);
        if (!name) {
            leaves_some |= !is_all && is_other_model(model, file->path);
            continue;
        }
        const bool goes = is_all || (!is_copy && belongs_to(gguf, name)) ||
                          fr_hub_listing_find(&projectors, file->path);
        leaves_some |= !goes;
        if (goes) FR_TRY(condemn(plan, file->path, error));
        FR_TRY(add_blob_of(plan, &all, file->path, goes ? &own : &others, error));
    }
    FR_TRY(condemn_unshared(plan, &own, &others, error));
    for (size_t i = 0; !leaves_some && i < all.count; i++)
        FR_TRY(condemn(plan, all.files[i].path, error));
    return FR_OK;
}

/* ---- What we have pulled from Ollama's registry ---- */

fr_status fr_hub_lock_pulled(const char *root, bool alone, int *lock, fr_error *error)
{
    char path[PATH_MAX];
    FR_TRY(fr_hub_format(path, error, "%s/.locks/store", root));
    FR_TRY(fr_make_folders_above(path, error));
    *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*lock < 0) return fr_hub_fail_write(path, error);
    /* A removal is soon over, so a pull waits for it. */
    if (flock(*lock, alone ? LOCK_EX | LOCK_NB : LOCK_SH) == 0 || errno != EWOULDBLOCK)
        return FR_OK;
    close(*lock);
    return fr_fail(error, FR_ERR_IO, "a download into %s is under way; try again after it", root);
}

fr_status fr_hub_add_named_blobs(fr_arena *arena, const char *path, fr_hub_listing *blobs,
                                 fr_error *error)
{
    fr_manifest manifest;
    const fr_status status = fr_manifest_open(arena, path, &manifest, error);
    /* One that we cannot read may name any blob. */
    if (status == FR_ERR_MEMORY || status == FR_ERR_IO || status == FR_ERR_NOT_FOUND) return status;
    for (size_t i = 0; i < manifest.count; i++) {
        char partial[PATH_MAX];
        FR_TRY(fr_hub_format(partial, error, "%s" FR_HUB_PARTIAL, manifest.blobs[i].path));
        FR_TRY(add_once(arena, blobs, manifest.blobs[i].path, error));
        FR_TRY(add_once(arena, blobs, partial, error));
    }
    return FR_OK;
}

static fr_status list_used(fr_arena *arena, const char *root, const char *but, fr_hub_listing *used,
                           fr_error *error)
{
    char folder[PATH_MAX];
    fr_hub_listing manifests = {0};
    FR_TRY(fr_hub_format(folder, error, "%s/manifests", root));
    FR_TRY(walk(arena, folder, &manifests, error));
    for (size_t i = 0; i < manifests.count; i++) {
        if (strcmp(manifests.files[i].path, but) != 0)
            FR_TRY(fr_hub_add_named_blobs(arena, manifests.files[i].path, used, error));
    }
    return FR_OK;
}

static fr_status plan_pulled(const fr_stored_model *model, fr_hub_removal *plan, fr_error *error)
{
    char root[PATH_MAX];
    fr_hub_listing own = {0}, others = {0};
    FR_TRY(fr_ollama_own_store(root, error));
    FR_TRY(fr_ollama_check_version(root, false, error));
    FR_TRY(fr_hub_format(plan->folder, error, "%s/manifests", root));
    FR_TRY(fr_hub_add_named_blobs(&plan->arena, model->path, &own, error));
    FR_TRY(list_used(&plan->arena, root, model->path, &others, error));
    FR_TRY(condemn(plan, model->path, error));
    return condemn_unshared(plan, &own, &others, error);
}

void fr_hub_sweep_pulled(const char *root, const fr_hub_listing *blobs)
{
    int lock;
    if (!blobs->count || fr_hub_lock_pulled(root, true, &lock, NULL) != FR_OK) return;
    fr_arena arena = {0};
    fr_hub_listing used = {0};
    const bool knows_all = list_used(&arena, root, "", &used, NULL) == FR_OK;
    for (size_t i = 0; knows_all && i < blobs->count; i++) {
        if (!fr_hub_listing_find(&used, blobs->files[i].path)) unlink(blobs->files[i].path);
    }
    fr_arena_free(&arena);
    close(lock);
}

/* ---- Either ---- */

fr_status fr_hub_plan_removal(const fr_stored_model *model, fr_hub_removal *plan, fr_error *error)
{
    return model->source == FR_STORE_HUB ? plan_hub(model, plan, error)
                                         : plan_pulled(model, plan, error);
}

fr_status fr_hub_remove(const fr_stored_model *model, const fr_hub_removal *agreed, fr_error *error)
{
    int lock = -1;
    if (model->source == FR_STORE_PULLED) {
        char root[PATH_MAX];
        FR_TRY(fr_ollama_own_store(root, error));
        FR_TRY(fr_hub_lock_pulled(root, true, &lock, error));
    }
    fr_hub_removal now = {0};
    fr_status status = fr_hub_plan_removal(model, &now, error);
    for (size_t i = 0; status == FR_OK && i < now.files.count; i++) {
        const char *path = now.files.files[i].path;
        if (fr_hub_listing_find(&agreed->files, path) && unlink(path) != 0 && errno != ENOENT)
            status = fr_fail_errno(error, path);
    }
    if (status == FR_OK) walk(NULL, now.folder, NULL, NULL);
    fr_arena_free(&now.arena);
    if (lock >= 0) close(lock);
    return status;
}
