#include "hub/repo.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "hub/notice.h"

fr_status fr_hub_listing_add(fr_arena *arena, fr_hub_listing *listing, fr_hub_file file,
                             fr_error *error)
{
    if (listing->count == listing->capacity) {
        const size_t capacity = FR_MAX(2 * listing->capacity, 32);
        fr_hub_file *files = fr_arena_alloc(arena, capacity, sizeof *files);
        if (!files) return fr_fail_memory(error);
        if (listing->count) memcpy(files, listing->files, listing->count * sizeof *files);
        listing->files = files;
        listing->capacity = capacity;
    }
    const char *path = fr_arena_text(arena, file.path, strlen(file.path));
    const char *blob = file.blob ? fr_arena_text(arena, file.blob, strlen(file.blob)) : NULL;
    if (!path || (file.blob && !blob)) return fr_fail_memory(error);
    listing->files[listing->count++] = (fr_hub_file){path, blob, file.size};
    return FR_OK;
}

const fr_hub_file *fr_hub_listing_find(const fr_hub_listing *listing, const char *path)
{
    for (size_t i = 0; i < listing->count; i++) {
        if (strcmp(listing->files[i].path, path) == 0) return &listing->files[i];
    }
    return NULL;
}

bool fr_hub_is_plain_name(const char *name)
{
    if (!name || name[0] == '.') return false;
    const size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.");
    return length > 0 && length <= FR_HUB_LONGEST_NAME && !name[length];
}

bool fr_hub_stays_inside(const char *path)
{
    for (const char *part = path;; part++) {
        const size_t size = strcspn(part, "/");
        if (size <= 2 && strspn(part, ".") == size) return false; /* "", "." or ".." */
        part += size;
        if (!*part) return true;
    }
}

void fr_hub_lower(char *text)
{
    for (; *text; text++) *text = (char)(*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text);
}

fr_status fr_hub_format(char out[PATH_MAX], fr_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    const int length = vsnprintf(out, PATH_MAX, format, arguments);
    va_end(arguments);
    if (length >= 0 && length < PATH_MAX) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT, "a path is longer than %d bytes: %.100s...", PATH_MAX - 1,
                   out);
}

fr_status fr_hub_report(const fr_hub_job *job, const char *what, uint64_t done, uint64_t total,
                        fr_error *error)
{
    const fr_resolve_options *options = &job->options;
    if (!options->progress || options->progress(options->progress_user, what, done, total)) {
        return FR_OK;
    }
    return fr_fail(error, FR_ERR_CANCELLED, "the download was cancelled");
}

fr_status fr_hub_check(const fr_hub_job *job, const char *path, uint64_t size, fr_error *error)
{
    assert(job->checking);
    fr_error found;
    const fr_hub_loader *loader = job->loader;
    if (job->tower_of && !loader->check_tower) return FR_OK;
    const fr_status status = job->tower_of ? loader->check_tower(job->tower_of, path, size, &found)
                                           : loader->check(path, size, &found);
    if (status == FR_ERR_MEMORY) return fr_fail_memory(error);
    if (status != FR_ERR_UNSUPPORTED) return FR_OK;
    /* The user knows the model by its repository, and not by a place in the cache. */
    const char *cause = found.message;
    if (strncmp(cause, path, strlen(path)) == 0) cause += strlen(path);
    return fr_fail(error, status, "%s", cause + strspn(cause, "/: "));
}

fr_status fr_hub_end_tower(fr_hub_job *job, fr_status status, const fr_error *why, fr_error *error)
{
    job->tower_of = NULL;
    if (status == FR_OK) return FR_OK;
    if (status != FR_ERR_UNSUPPORTED) return fr_fail(error, status, "%s", why->message);
    char line[PATH_MAX];
    FR_TRY(fr_hub_format(line, error, FR_TOWER_NOTICE "not downloaded, since it cannot run: %s",
                         why->message));
    return fr_hub_report(job, line, 0, 0, error);
}
