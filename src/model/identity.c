#include "model/identity.h"

#include <time.h>

#include "backend/arithmetic.h"
#include "base/alloc.h"
#include "model/load/recipe.h"

enum { STRETCH = 256 << 10, SECOND_NS = 1000 * 1000 * 1000 };

fr_digest fr_files_outline(const fr_checkpoint *checkpoint)
{
    fr_digest digest = {0};
    for (size_t i = 0; i < checkpoint->file_count; i++)
        digest = fr_digest_chain(digest, &checkpoint->files[i]->size, sizeof(uint64_t));
    return digest;
}

fr_digest fr_files_stamp(const fr_checkpoint *checkpoint)
{
    fr_digest digest = {0};
    for (size_t i = 0; i < checkpoint->file_count; i++)
        digest = fr_digest_chain(digest, &checkpoint->files[i]->opened, sizeof(fr_file_stamp));
    return digest;
}

/* Two changes within one tick of a file system's clock leave the same times. */
static bool has_settled(const fr_file_stamp *stamp)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const uint64_t tick = stamp->noted % SECOND_NS ? SECOND_NS / 50 : 2 * SECOND_NS;
    return (uint64_t)now.tv_sec * SECOND_NS + (uint64_t)now.tv_nsec > stamp->noted + tick;
}

static fr_status hash_file(const fr_file *file, const atomic_bool *cancelled, uint8_t *scratch,
                           fr_files_digest *result, fr_error *error)
{
    const bool settled = has_settled(&file->opened);
    for (uint64_t at = 0; at < file->size; at += STRETCH) {
        if (cancelled && *cancelled) return fr_fail(error, FR_ERR_CANCELLED, "cancelled");
        const size_t size = FR_MIN(STRETCH, file->size - at);
        FR_TRY(fr_file_read(file, at, scratch, size, error));
        result->digest = fr_digest_chain_bulk(result->digest, scratch, size);
    }
    fr_file_stamp now;
    if (!fr_file_stamp_of(file->descriptor, &now)) return fr_fail_errno(error, file->path);
    result->lasts &= settled && now.noted == file->opened.noted;
    if (now.size == file->opened.size && now.modified == file->opened.modified) return FR_OK;
    return fr_fail(error, FR_ERR_IO, "%s: the file has changed since it was loaded; load it again",
                   file->path);
}

fr_status fr_files_hash(const fr_checkpoint *checkpoint, const atomic_bool *cancelled,
                        fr_files_digest *result, fr_error *error)
{
    *result = (fr_files_digest){.lasts = true};
    uint8_t *scratch = fr_alloc(STRETCH, 1);
    fr_status status = scratch ? FR_OK : fr_fail_memory(error);
    for (size_t i = 0; i < checkpoint->file_count && status == FR_OK; i++)
        status = hash_file(checkpoint->files[i], cancelled, scratch, result, error);
    fr_free(scratch);
    return status;
}

static fr_digest chain_json(fr_digest digest, const fr_json *value)
{
    const fr_json_kind kind = value->kind;
    const double form[] = {kind, kind == FR_JSON_BOOL     ? value->boolean
                                 : kind == FR_JSON_NUMBER ? value->number
                                                          : (double)value->count};
    digest = fr_digest_chain(digest, form, sizeof form);
    if (kind == FR_JSON_STRING) return fr_digest_chain(digest, value->text, value->count);
    for (size_t i = 0; kind == FR_JSON_ARRAY && i < value->count; i++)
        digest = chain_json(digest, &value->items[i]);
    for (size_t i = 0; kind == FR_JSON_OBJECT && i < value->count; i++)
        digest =
            chain_json(fr_digest_text(digest, value->members[i].key), &value->members[i].value);
    return digest;
}

/* The release counts too, since mending a family changes its bits but not the arithmetic. */
fr_digest fr_model_identity(const fr_model *model, fr_digest files)
{
    const fr_checkpoint *checkpoint = model->checkpoint;
    const uint64_t choices[] = {FR_ARITHMETIC_VERSION, model->kv.type, model->long_rope};
    fr_digest digest = fr_digest_chain(fr_digest_text(files, FR_VERSION), choices, sizeof choices);
    digest = fr_digest_text(digest, model->recipe ? model->recipe->name : "");
    /* A GGUF file holds its own settings. */
    return checkpoint->format == FR_FORMAT_GGUF ? digest : chain_json(digest, checkpoint->settings);
}
