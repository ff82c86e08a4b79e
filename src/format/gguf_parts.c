/* gguf_parts.c - makes one checkpoint of a GGUF file, or of all the parts of a split one. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "format/gguf_header.h"
#include "format/readers.h"

enum { MAX_PARTS = 65535, SUFFIX_SIZE = sizeof "-00001-of-00002.gguf" - 1 };

typedef struct part {
    fr_gguf_header header;
    int64_t number; /* from 0, though names count from 1 */
    int64_t count;
    int64_t all_tensors; /* -1 if not stated */
} part;

static fr_status open_part(fr_checkpoint *checkpoint, const char *path, part *out, fr_error *error)
{
    fr_file *file;
    *out = (part){.count = 1, .all_tensors = -1};
    FR_TRY(fr_checkpoint_add_file(checkpoint, path, &file, error));
    FR_TRY(fr_gguf_read_settings(file, checkpoint, &out->header, error));

    const fr_json *settings = out->header.settings;
    const fr_json *count = fr_json_get(settings, "split.count");
    /* Joining parts leaves a count of 0 behind. */
    if (!count || fr_json_number(count, -1) == 0) return FR_OK;
    if (!fr_json_integer(count, &out->count) ||
        !fr_json_integer(fr_json_get(settings, "split.no"), &out->number) ||
        !fr_json_integer(fr_json_get(settings, "split.tensors.count"), &out->all_tensors) ||
        out->count > MAX_PARTS || out->number < 0 || out->number >= out->count ||
        out->all_tensors < 0) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: split.no, split.count and split.tensors.count do not describe a part",
                       path);
    }
    return FR_OK;
}

static void write_suffix(char *suffix, int64_t number, int64_t count)
{
    snprintf(suffix, SUFFIX_SIZE + 1, "-%05u-of-%05u.gguf", (uint16_t)(number + 1),
             (uint16_t)count);
}

/* The other parts are found by the name as given: in a download cache, a link's target is a hash.
 */
static fr_status check_name(const char *path, const part *given, fr_error *error)
{
    char suffix[SUFFIX_SIZE + 1];
    write_suffix(suffix, given->number, given->count);
    const size_t size = strlen(path);
    if (size >= SUFFIX_SIZE && strcmp(path + size - SUFFIX_SIZE, suffix) == 0) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED,
                   "%s: this is part %" PRId64 " of %" PRId64
                   " of a split model, so its name must end in %s",
                   path, given->number + 1, given->count, suffix);
}

static fr_status open_sibling(fr_checkpoint *checkpoint, const part *given, int64_t number,
                              part *out, fr_error *error)
{
    const char *given_path = given->header.file->path;
    const size_t size = strlen(given_path);
    char *path = fr_arena_text(&checkpoint->arena, given_path, size);
    if (!path) return fr_fail_memory(error);
    write_suffix(path + size - SUFFIX_SIZE, number, given->count);
    fr_path_info found;
    FR_TRY(fr_path_look(path, &found, error));
    if (!found.exists) {
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "%s: part %" PRId64 " of %" PRId64 " of the model is missing", path,
                       number + 1, given->count);
    }
    FR_TRY(open_part(checkpoint, path, out, error));
    if (out->number != number || out->count != given->count) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: despite its name, this is part %" PRId64 " of %" PRId64, path,
                       out->number + 1, out->count);
    }
    if (out->all_tensors != given->all_tensors) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: belongs to a model of %" PRId64 " tensors, but %s to one of %" PRId64,
                       path, out->all_tensors, given_path, given->all_tensors);
    }
    return FR_OK;
}

/* Keeps the files in order of their parts: the given one was opened first. */
static void move_given_file(fr_checkpoint *checkpoint, size_t number)
{
    fr_file **files = checkpoint->files;
    fr_file *given = files[0];
    if (number >= checkpoint->file_count) number = checkpoint->file_count - 1;
    memmove(files, files + 1, number * sizeof *files);
    files[number] = given;
}

static fr_status finish(fr_checkpoint *checkpoint, const part *any, fr_error *error)
{
    if (any->count > 1 && (int64_t)checkpoint->tensor_count != any->all_tensors) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: the parts hold %zu tensors, but should hold %" PRId64, checkpoint->path,
                       checkpoint->tensor_count, any->all_tensors);
    }
    return fr_checkpoint_sort(checkpoint, error);
}

fr_status fr_gguf_read(fr_checkpoint *checkpoint, bool with_tensors, fr_error *error)
{
    part given;
    FR_TRY(open_part(checkpoint, checkpoint->path, &given, error));
    if (given.count > 1 && (with_tensors || given.number > 0)) {
        FR_TRY(check_name(checkpoint->path, &given, error));
    }
    for (int64_t number = 0; number < (with_tensors ? given.count : 1); number++) {
        part next = given;
        if (number != given.number) FR_TRY(open_sibling(checkpoint, &given, number, &next, error));
        if (number == 0) {
            checkpoint->path = next.header.file->path;
            checkpoint->settings = next.header.settings;
            checkpoint->setting_offsets = next.header.setting_offsets;
        }
        if (with_tensors) FR_TRY(fr_gguf_read_tensors(&next.header, checkpoint, error));
    }
    move_given_file(checkpoint, (size_t)given.number);
    return with_tensors ? finish(checkpoint, &given, error) : FR_OK;
}

fr_status fr_gguf_read_shards(fr_checkpoint *checkpoint, const char *const *paths, size_t count,
                              bool with_tensors, fr_error *error)
{
    part next = {0};
    for (size_t i = 0; i < count; i++) {
        FR_TRY(open_part(checkpoint, paths[i], &next, error));
        if (next.count != (int64_t)count) {
            return fr_fail(error, FR_ERR_MALFORMED,
                           "%s: it names %zu GGUF files, but one says that there are %" PRId64,
                           checkpoint->path, count, next.count);
        }
        if (next.number == 0) checkpoint->settings = next.header.settings;
        if (with_tensors) FR_TRY(fr_gguf_read_tensors(&next.header, checkpoint, error));
    }
    if (!checkpoint->settings)
        return fr_fail(error, FR_ERR_MALFORMED, "%s: the first part is missing", checkpoint->path);
    return with_tensors ? finish(checkpoint, &next, error) : FR_OK;
}

fr_status fr_gguf_read_start(fr_checkpoint *checkpoint, uint64_t size, fr_error *error)
{
    fr_file *file;
    fr_gguf_header header;
    FR_TRY(fr_checkpoint_add_file(checkpoint, checkpoint->path, &file, error));
    file->size = size;
    checkpoint->is_start = true;
    FR_TRY(fr_gguf_read_settings(file, checkpoint, &header, error));
    checkpoint->settings = header.settings;
    checkpoint->setting_offsets = header.setting_offsets;
    FR_TRY(fr_gguf_read_tensors(&header, checkpoint, error));
    return fr_checkpoint_sort(checkpoint, error);
}
