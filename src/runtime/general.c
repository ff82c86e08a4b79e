/* The general drafter's quantised copy. It lies in its repository's folder of the Hugging Face
 * cache, so it moves and goes with the source, and a file beside it holds its checksum. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/file.h"
#include "hub/cache.h"
#include "hub/names.h"
#include "hub/resolve.h"
#include "model/model.h"
#include "runtime/catalog.h"
#include "runtime/drafter.h"

enum { SUM_DIGITS = 16 };

typedef struct kept_copy {
    char path[PATH_MAX];
    char sum_path[PATH_MAX];
} kept_copy;

static fr_status locate(const fr_general_drafter *general, kept_copy *copy, fr_error *error)
{
    fr_hub_job job = {.repo = general->repo};
    FR_TRY(fr_hub_cache_locate(&job, error));
    FR_TRY(fr_hub_format(copy->path, error, "%s/" FR_HUB_OWN "/%s-%.12s-%s-v%d.gguf", job.folder,
                         fr_hub_base_name(general->repo),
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

static fr_status make(const fr_general_drafter *general, const char *source, const kept_copy *copy,
                      const fr_quantize_options *options, fr_error *error)
{
    unlink(copy->sum_path);
    unlink(copy->path);
    FR_TRY(fr_quantize(source, general->recipe, copy->path, options, error));
    fr_file *file;
    char sum[SUM_DIGITS + 1];
    FR_TRY(fr_file_open(copy->path, &file, error));
    const fr_status status = sum_of(file, sum, error);
    fr_file_close(file);
    return status == FR_OK ? fr_hub_write_file(copy->sum_path, sum, SUM_DIGITS, error) : status;
}

/* The lock only saves work: two processes would write the same bytes, each atomically. */
static fr_status make_in_turn(const fr_general_drafter *general, const char *source,
                              const kept_copy *copy, const fr_quantize_options *options,
                              fr_error *error)
{
    char folder[PATH_MAX];
    FR_TRY(fr_make_folders_above(copy->path, error));
    FR_TRY(fr_hub_format(folder, error, "%.*s", (int)(fr_hub_base_name(copy->path) - copy->path),
                         copy->path));
    if (access(folder, W_OK) != 0) return fr_hub_fail_write(folder, error);
    if (options->progress &&
        !options->progress(options->progress_user,
                           FR_DRAFTER_NOTICE "quantising it, which is done only once", 0, 0))
        return fr_fail(error, FR_ERR_CANCELLED, "quantising was cancelled");
    const int lock = fr_lock_folder_of(copy->path);
    bool whole = false;
    fr_status status = check(copy, true, &whole, error);
    if (status == FR_OK && !whole) status = make(general, source, copy, options, error);
    fr_unlock_folder(lock);
    return status;
}

bool fr_general_drafter_is_ready(char path[PATH_MAX])
{
    kept_copy copy;
    bool whole = false;
    if (locate(&fr_catalog_get()->general, &copy, NULL) != FR_OK) return false;
    memcpy(path, copy.path, PATH_MAX);
    return check(&copy, false, &whole, NULL) == FR_OK && whole;
}

fr_status fr_general_drafter_find(fr_search_purpose purpose, const fr_settings *settings,
                                  const fr_runtime_options *options, fr_text *path, fr_error *error)
{
    *path = (fr_text){0};
    const fr_general_drafter *general = &fr_catalog_get()->general;
    kept_copy copy;
    bool whole = false;
    FR_TRY(locate(general, &copy, error));
    FR_TRY(check(&copy, purpose == FR_TO_FETCH, &whole, error));
    if (!whole) {
        fr_resolve_options finding = fr_finding_options(settings, options);
        finding.offline |= purpose != FR_TO_FETCH;
        FR_TRY(fr_hub_resolve_drafter(general->repo, &general->pin, &finding, &fr_model_loader,
                                      path, error));
        if (purpose == FR_TO_DESCRIBE) return FR_OK;
        const fr_quantize_options quantising = {sizeof quantising,
                                                fr_settings_values(settings)->model.threads,
                                                options->progress, options->user};
        const fr_status status = make_in_turn(general, path->data, &copy, &quantising, error);
        fr_text_free(path);
        FR_TRY(status);
    }
    fr_buffer result = {0};
    fr_buffer_puts(&result, copy.path);
    return fr_buffer_finish(&result, path, error);
}
