#include "format/checkpoint.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "format/fp8.h"
#include "format/ollama/open.h"
#include "format/readers.h"

typedef enum extent { SETTINGS, SKIMMED, TOWERS, WHOLE } extent;

static fr_status read_gguf(fr_checkpoint *checkpoint, extent wanted, uint64_t final_size,
                           fr_error *error)
{
    const bool with_tensors = wanted != SETTINGS;
    if (final_size) {
        FR_TRY(fr_gguf_read_start(checkpoint, final_size, error));
    } else if (fr_is_manifest(checkpoint->path)) {
        FR_TRY(fr_ollama_read(checkpoint, with_tensors, error));
    } else {
        FR_TRY(fr_gguf_read(checkpoint, with_tensors, error));
    }
    return wanted == TOWERS ? FR_OK : fr_ollama_translate(checkpoint, error);
}

/* `final_size` is 0, unless the file is still arriving. */
static fr_status open_checkpoint(const char *path, extent wanted, uint64_t final_size,
                                 fr_checkpoint **out, fr_error *error)
{
    *out = NULL;
    fr_path_info found;
    FR_TRY(fr_path_look(path, &found, error));
    fr_checkpoint *checkpoint = fr_alloc_zeroed(1, sizeof *checkpoint);
    if (!checkpoint) return fr_fail_memory(error);

    fr_status status;
    checkpoint->is_skimmed = wanted == SKIMMED || wanted == TOWERS;
    checkpoint->path = fr_arena_text(&checkpoint->arena, path, strlen(path));
    if (!checkpoint->path) {
        status = fr_fail_memory(error);
    } else if (found.is_folder) {
        checkpoint->format = FR_FORMAT_SAFETENSORS;
        status = fr_folder_read(checkpoint, wanted != SETTINGS, error);
    } else {
        checkpoint->format = FR_FORMAT_GGUF;
        status = read_gguf(checkpoint, wanted, final_size, error);
    }
    if (status == FR_OK) status = fr_fp8_join_scales(checkpoint, error);
    if (status != FR_OK) {
        fr_checkpoint_close(checkpoint);
        return status;
    }
    *out = checkpoint;
    return FR_OK;
}

fr_status fr_checkpoint_open(const char *path, fr_checkpoint **checkpoint, fr_error *error)
{
    return open_checkpoint(path, WHOLE, 0, checkpoint, error);
}

fr_status fr_checkpoint_skim(const char *path, fr_checkpoint **checkpoint, fr_error *error)
{
    return open_checkpoint(path, SKIMMED, 0, checkpoint, error);
}

fr_status fr_checkpoint_open_towers(const char *path, fr_checkpoint **checkpoint, fr_error *error)
{
    return open_checkpoint(path, TOWERS, 0, checkpoint, error);
}

fr_status fr_checkpoint_open_settings(const char *path, fr_checkpoint **checkpoint, fr_error *error)
{
    return open_checkpoint(path, SETTINGS, 0, checkpoint, error);
}

fr_status fr_checkpoint_open_start(const char *path, uint64_t size, fr_checkpoint **checkpoint,
                                   fr_error *error)
{
    return open_checkpoint(path, WHOLE, size, checkpoint, error);
}

fr_status fr_checkpoint_check(const fr_checkpoint *checkpoint, fr_error *error)
{
    for (size_t i = 0; i < checkpoint->file_count; i++)
        FR_TRY(fr_file_check(checkpoint->files[i], error));
    return FR_OK;
}

void fr_checkpoint_close(fr_checkpoint *checkpoint)
{
    if (!checkpoint) return;
    for (size_t i = 0; i < checkpoint->file_count; i++) fr_file_close(checkpoint->files[i]);
    fr_free(checkpoint->files);
    fr_free(checkpoint->tensors);
    fr_arena_free(&checkpoint->arena);
    fr_free(checkpoint);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const fr_tensor *)a)->name, ((const fr_tensor *)b)->name);
}

const fr_tensor *fr_checkpoint_find(const fr_checkpoint *checkpoint, const char *name)
{
    if (!checkpoint->tensor_count) return NULL;
    const fr_tensor key = {.name = name};
    return bsearch(&key, checkpoint->tensors, checkpoint->tensor_count, sizeof key, by_name);
}

fr_status fr_checkpoint_add_file(fr_checkpoint *checkpoint, const char *path, fr_file **file,
                                 fr_error *error)
{
    fr_file **files = fr_realloc(checkpoint->files, checkpoint->file_count + 1, sizeof *files);
    if (!files) return fr_fail_memory(error);
    checkpoint->files = files;
    FR_TRY(fr_file_open(path, file, error));
    files[checkpoint->file_count++] = *file;
    return FR_OK;
}

fr_status fr_checkpoint_add_tensors(fr_checkpoint *checkpoint, uint64_t count, fr_tensor **tensors,
                                    fr_error *error)
{
    const size_t before = checkpoint->tensor_count;
    if (count > FR_MAX_TENSORS - before) {
        return fr_fail(error, FR_ERR_LIMIT, "more than %d tensors", FR_MAX_TENSORS);
    }
    fr_tensor *all = fr_realloc(checkpoint->tensors, before + count, sizeof *all);
    if (!all) return fr_fail_memory(error);
    checkpoint->tensors = all;
    checkpoint->tensor_count += count;
    *tensors = all + before;
    for (size_t i = 0; i < count; i++) {
        all[before + i] = (fr_tensor){0};
        for (size_t dim = 0; dim < FR_MAX_DIMS; dim++) all[before + i].shape[dim] = 1;
    }
    return FR_OK;
}

fr_status fr_checkpoint_sort(fr_checkpoint *checkpoint, fr_error *error)
{
    fr_tensor *tensors = checkpoint->tensors;
    if (checkpoint->tensor_count)
        qsort(tensors, checkpoint->tensor_count, sizeof *tensors, by_name);
    for (size_t i = 1; i < checkpoint->tensor_count; i++) {
        const fr_tensor *first = &tensors[i - 1], *second = &tensors[i];
        if (by_name(first, second) != 0) continue;
        if (first->file == second->file) {
            return fr_fail(error, FR_ERR_MALFORMED, "%s: tensor %s appears twice",
                           first->file->path, first->name);
        }
        return fr_fail(error, FR_ERR_MALFORMED, "%s: tensor %s is also in %s", second->file->path,
                       first->name, first->file->path);
    }
    return FR_OK;
}

fr_status fr_tensor_measure(fr_tensor *tensor, fr_error *error)
{
    /* Far beyond any real tensor, and small enough that sizes in bits cannot overflow. */
    const uint64_t most = (uint64_t)1 << 48;
    uint64_t count = 1;
    bool empty = false;
    for (size_t dim = 0; dim < FR_MAX_DIMS; dim++) {
        if (tensor->shape[dim] > most / count) {
            return fr_fail(error, FR_ERR_MALFORMED, "tensor %s has an impossibly large shape",
                           tensor->name);
        }
        empty |= tensor->shape[dim] == 0;
        count *= FR_MAX(tensor->shape[dim], 1);
    }
    const fr_type_info *type = tensor->type;
    if (tensor->shape[0] % type->block_size) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "tensor %s has rows of %" PRIu64 ", but %s needs a multiple of %zu",
                       tensor->name, tensor->shape[0], type->name, type->block_size);
    }
    tensor->bytes = empty ? 0 : count / type->block_size * type->block_bytes;
    return FR_OK;
}

static int by_place(const void *left, const void *right)
{
    const fr_tensor *a = left, *b = right;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

fr_status fr_tensors_place(fr_tensor *tensors, size_t count, uint64_t data_start, fr_error *error)
{
    qsort(tensors, count, sizeof *tensors, by_place);
    for (size_t i = 0; i < count; i++) {
        fr_tensor *tensor = &tensors[i];
        const uint64_t size = tensor->file->size;
        if (data_start > size || tensor->offset > size - data_start ||
            tensor->bytes > size - data_start - tensor->offset) {
            return fr_fail(error, FR_ERR_MALFORMED,
                           "truncated: the file ends at byte %" PRIu64 ", before tensor %s does",
                           size, tensor->name);
        }
        tensor->offset += data_start;
        if (i > 0 && tensor->offset < tensor[-1].offset + tensor[-1].bytes) {
            return fr_fail(error, FR_ERR_MALFORMED, "tensors %s and %s overlap", tensor[-1].name,
                           tensor->name);
        }
    }
    return FR_OK;
}

const char *fr_guess_file_kind(const fr_file *file)
{
    char head[128] = {0};
    if (file->size == 0) return "empty";
    if (fr_file_read(file, 0, head, FR_MIN(file->size, sizeof head - 1), NULL) != FR_OK)
        return NULL;

    if (head[8] == '{' && memcmp(head + 4, "\0\0\0", 4) == 0) {
        return "a safetensors file; give the folder that holds it and config.json";
    }
    if (fr_text_starts_with(head, "GGUF")) return "a GGUF file";
    if (fr_text_starts_with(head, "lmgg") || fr_text_starts_with(head, "fmgg") ||
        fr_text_starts_with(head, "tjgg")) {
        return "in the GGML format that GGUF replaced";
    }
    if (fr_text_starts_with(head, "PK\3\4") ||
        (head[0] == '\x80' && head[1] >= 2 && head[1] <= 5)) {
        return "a PyTorch pickle or a zip archive; use the model's safetensors or GGUF files, "
               "or " FR_PICKLE_COMMAND;
    }
    const char *text = head + (fr_text_starts_with(head, "\xEF\xBB\xBF") ? 3 : 0);
    text += strspn(text, " \t\r\n");
    if (fr_text_starts_with(text, "version https://git-lfs")) {
        return "a Git LFS pointer; `git lfs pull` fetches the real file";
    }
    if (text[0] == '<') return "an HTML page; the download fetched a web page instead of the file";
    if (text[0] == '{') return "JSON text";
    return NULL;
}
