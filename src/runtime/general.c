/* The general drafter's quantised copy. It lies in its repository's folder of the Hugging Face
 * cache, so it moves and goes with the source, and a file beside it holds its checksum. */
#include <dirent.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/file.h"
#include "hub/cache.h"
#include "hub/names.h"
#include "hub/notice.h"
#include "hub/resolve.h"
#include "model/model.h"
#include "runtime/catalog.h"
#include "runtime/drafter.h"

enum { SUM_DIGITS = 16 };

typedef struct kept_copy {
    fr_hub_job job;
    char path[PATH_MAX];
    char sum_path[PATH_MAX];
} kept_copy;

static fr_status locate(const fr_general_drafter *general, kept_copy *copy, fr_error *error)
{
    copy->job = (fr_hub_job){.repo = general->repo};
    FR_TRY(fr_hub_cache_locate(&copy->job, error));
    FR_TRY(fr_hub_format(copy->path, error, "%s/" FR_HUB_OWN "/%s-%.12s-%s-v%d.gguf",
                         copy->job.folder, fr_hub_base_name(general->repo),
                         general->pin.files[general->pin.count - 1].blob, general->recipe,
                         general->version));
    return fr_hub_format(copy->sum_path, error, "%s.xxh3", copy->path);
}

static fr_status sum_of(const fr_file *file, char sum[SUM_DIGITS + 1], fr_error *error)
{
    XXH3_state_t *state = XXH3_createState();
    if (!state) return fr_fail_memory(error);
    XXH3_64bits_reset(state);
    fr_status status = FR_OK;
    char bytes[64 << 10];
    for (uint64_t at = 0; status == FR_OK && at < file->size; at += sizeof bytes) {
        const size_t size = FR_MIN(sizeof bytes, file->size - at);
        status = fr_file_read(file, at, bytes, size, error);
        if (status == FR_OK) XXH3_64bits_update(state, bytes, size);
    }
    snprintf(sum, SUM_DIGITS + 1, "%016" PRIx64, (uint64_t)XXH3_64bits_digest(state));
    XXH3_freeState(state);
    return status;
}

/* Unless `thorough`, a copy that is no newer than its checksum is trusted, so that starting is
 * quick. Fails only if it cannot tell. */
static fr_status check(const kept_copy *copy, bool thorough, bool *whole, fr_error *error)
{
    fr_file *file = NULL, *record = NULL;
    char sum[SUM_DIGITS + 1], recorded[SUM_DIGITS];
    fr_status status = fr_file_open(copy->path, &file, error);
    if (status == FR_OK) status = fr_file_open(copy->sum_path, &record, error);
    *whole = status == FR_OK && record->size == SUM_DIGITS;
    if (*whole && (thorough || file->modified > record->modified)) {
        status = fr_file_read(record, 0, recorded, SUM_DIGITS, error);
        if (status == FR_OK) status = sum_of(file, sum, error);
        *whole = status == FR_OK && memcmp(sum, recorded, SUM_DIGITS) == 0;
    }
    fr_file_close(record);
    fr_file_close(file);
    return status == FR_ERR_NOT_FOUND ? FR_OK : status;
}

fr_status fr_general_drafter_find(char path[PATH_MAX], bool *is_copy, fr_error *error)
{
    const fr_general_drafter *general = &fr_catalog_get()->general;
    kept_copy copy;
    *is_copy = false;
    FR_TRY(locate(general, &copy, error));
    FR_TRY(check(&copy, false, is_copy, error));
    if (*is_copy) return fr_hub_format(path, error, "%s", copy.path);
    for (size_t i = 0; i < general->pin.count; i++) {
        if (!fr_hub_cache_has(&copy.job, general->pin.commit, &general->pin.files[i]))
            return fr_fail(error, FR_ERR_NOT_FOUND, "it is not in the cache");
    }
    return fr_hub_format(path, error, "%s/snapshots/%s", copy.job.folder, general->pin.commit);
}

/* ---- Making the copy ---- */

/* A damaged one, and whatever a process that was killed at this work has left. */
static void clear_away(const kept_copy *copy)
{
    unlink(copy->sum_path);
    unlink(copy->path);
    char path[PATH_MAX];
    if (fr_hub_format(path, NULL, "%s/" FR_HUB_OWN, copy->job.folder) != FR_OK) return;
    DIR *folder = opendir(path);
    if (!folder) return;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        if (fnmatch(".forerun-*.tmp", entry->d_name, 0) == 0)
            unlinkat(dirfd(folder), entry->d_name, 0);
    }
    closedir(folder);
}

static fr_status make(const char *recipe, const char *source, const kept_copy *copy,
                      int32_t threads, fr_error *error)
{
    FR_TRY(fr_hub_report(&copy->job, FR_DRAFTER_NOTICE "quantising it, which is done only once", 0,
                         0, error));
    clear_away(copy);
    FR_TRY(fr_make_folders_above(copy->path, error));
    const fr_resolve_options *told = &copy->job.options;
    const fr_quantize_options options = {sizeof options, threads, told->progress,
                                         told->progress_user};
    FR_TRY(fr_quantize(source, recipe, copy->path, &options, error));
    fr_file *file;
    char sum[SUM_DIGITS + 1];
    FR_TRY(fr_file_open(copy->path, &file, error));
    const fr_status status = sum_of(file, sum, error);
    fr_file_close(file);
    return status == FR_OK ? fr_hub_write_file(copy->sum_path, sum, SUM_DIGITS, error) : status;
}

/* Another process may have made it while this one waited. */
static fr_status make_in_turn(const fr_general_drafter *general, const kept_copy *copy,
                              int32_t threads, fr_error *error)
{
    bool whole = false;
    FR_TRY(check(copy, true, &whole, error));
    if (whole) return FR_OK;
    fr_text source;
    FR_TRY(fr_hub_resolve_drafter(general->repo, &general->pin, &copy->job.options,
                                  &fr_model_loader, &source, error));
    const fr_status status = make(general->recipe, source.data, copy, threads, error);
    fr_text_free(&source);
    return status;
}

fr_status fr_general_drafter_fetch(const fr_settings *settings, const fr_runtime_options *options,
                                   char path[PATH_MAX], fr_error *error)
{
    const fr_general_drafter *general = &fr_catalog_get()->general;
    kept_copy copy;
    bool whole = false;
    FR_TRY(locate(general, &copy, error));
    memcpy(path, copy.path, PATH_MAX);
    FR_TRY(check(&copy, true, &whole, error));
    if (whole) return FR_OK; /* even in a cache that is read-only */

    copy.job.options = fr_finding_options(settings, options);
    int lock;
    FR_TRY(fr_hub_cache_lock(&copy.job, fr_hub_base_name(copy.path), &lock, error));
    const fr_status status =
        make_in_turn(general, &copy, fr_settings_values(settings)->model.threads, error);
    close(lock);
    return status;
}
