#include "format/safetensors.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "format/readers.h"

enum { LENGTH_BYTES = 8 };

static bool read_size(const fr_json *value, uint64_t *size)
{
    int64_t integer;
    if (!fr_json_integer(value, &integer) || integer < 0) return false;
    *size = (uint64_t)integer;
    return true;
}

/* The file lists the slowest dimension first. */
static bool read_shape(const fr_json *shape, fr_tensor *tensor)
{
    if (!fr_json_is(shape, FR_JSON_ARRAY)) return false;
    tensor->dims = FR_MIN(shape->count, (size_t)FR_MAX_DIMS);
    for (size_t dim = 0; dim < shape->count; dim++) {
        uint64_t size, *merged = &tensor->shape[FR_MIN(dim, tensor->dims - 1)];
        if (!read_size(&shape->items[shape->count - 1 - dim], &size)) return false;
        if (__builtin_mul_overflow(*merged, size, merged)) return false;
    }
    return true;
}

static bool read_span(const fr_json *span, uint64_t *start, uint64_t *end)
{
    return fr_json_is(span, FR_JSON_ARRAY) && span->count == 2 &&
           read_size(&span->items[0], start) && read_size(&span->items[1], end) && *start <= *end;
}

/* A type that GGUF lacks gets its name and no size, so that only a model that uses it fails.
 * So does FP8, whose values mean nothing until fp8.c has found their scales. */
static const fr_type_info *find_type(fr_arena *arena, const char *name)
{
    const fr_type_info *shared = fr_type_by_name(name);
    if (shared && shared->block_size == 1 && shared->type != FR_TYPE_F8_E4M3) return shared;

    fr_type_info *other = fr_arena_alloc(arena, 1, sizeof *other);
    char *lower = fr_arena_text(arena, name, strlen(name));
    if (!other || !lower) return NULL;
    for (char *c = lower; *c; c++) {
        if (*c >= 'A' && *c <= 'Z') *c += 'a' - 'A';
    }
    *other = (fr_type_info){.type = FR_TYPE_OTHER, .name = lower, .block_size = 1};
    return other;
}

static fr_status read_tensor(fr_arena *arena, const fr_json_member *member, fr_tensor *tensor,
                             fr_error *error)
{
    const fr_json *entry = &member->value;
    const char *type = fr_json_string(fr_json_get(entry, "dtype"), NULL);
    uint64_t end;
    tensor->name = member->key;
    if (!type || !read_shape(fr_json_get(entry, "shape"), tensor) ||
        !read_span(fr_json_get(entry, "data_offsets"), &tensor->offset, &end)) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "tensor %s lacks a valid dtype, shape or data_offsets", tensor->name);
    }
    tensor->type = find_type(arena, type);
    if (!tensor->type) return fr_fail_memory(error);
    FR_TRY(fr_tensor_measure(tensor, error));
    if (tensor->type->type == FR_TYPE_OTHER) tensor->bytes = end - tensor->offset;
    if (tensor->bytes != end - tensor->offset) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "tensor %s has %" PRIu64 " bytes, but its shape needs %" PRIu64,
                       tensor->name, end - tensor->offset, tensor->bytes);
    }
    return FR_OK;
}

static fr_status read_tensors(fr_checkpoint *checkpoint, fr_file *file, const fr_json *header,
                              uint64_t data_start, fr_error *error)
{
    fr_tensor *tensors;
    FR_TRY(fr_checkpoint_add_tensors(checkpoint, header->count, &tensors, error));
    size_t count = 0;
    for (size_t i = 0; i < header->count; i++) {
        if (strcmp(header->members[i].key, "__metadata__") == 0) continue;
        tensors[count].file = file;
        FR_TRY(read_tensor(&checkpoint->arena, &header->members[i], &tensors[count++], error));
    }
    checkpoint->tensor_count -= header->count - count;
    FR_TRY(fr_tensors_place(tensors, count, data_start, error));

    /* The format allows no gaps. A name listed twice leaves one, as JSON keeps only the last. */
    uint64_t unclaimed = file->size - data_start;
    for (size_t i = 0; i < count; i++) unclaimed -= tensors[i].bytes;
    if (unclaimed == 0) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED,
                   "%" PRIu64 " bytes belong to no tensor: one is listed twice, or not at all",
                   unclaimed);
}

static fr_status read_length(const fr_file *file, uint64_t *length, fr_error *error)
{
    char start[LENGTH_BYTES + 1] = {0};
    FR_TRY(fr_file_read(file, 0, start, FR_MIN(sizeof start, file->size), error));
    memcpy(length, start, sizeof *length);
    if (start[LENGTH_BYTES] != '{' || *length > UINT32_MAX) {
        const char *kind = fr_guess_file_kind(file);
        return fr_fail(error, FR_ERR_MALFORMED, "%s: not a safetensors file: it is %s", file->path,
                       kind ? kind : "truncated, damaged or in another format");
    }
    if (*length > file->size - LENGTH_BYTES) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: truncated: the file ends at byte %" PRIu64 ", before its header does",
                       file->path, file->size);
    }
    if (*length > FR_MAX_HEADER_BYTES) {
        return fr_fail(error, FR_ERR_LIMIT, "%s: the header is larger than %d MiB", file->path,
                       FR_MAX_HEADER_BYTES >> 20);
    }
    return FR_OK;
}

fr_status fr_safetensors_read(fr_checkpoint *checkpoint, const char *path, fr_error *error)
{
    fr_file *file;
    uint64_t length;
    FR_TRY(fr_checkpoint_add_file(checkpoint, path, &file, error));
    FR_TRY(read_length(file, &length, error));
    char *text = fr_arena_alloc(&checkpoint->arena, length + 1, 1);
    if (!text) return fr_fail_memory(error);
    FR_TRY(fr_file_read(file, LENGTH_BYTES, text, length, error));

    const fr_json *header; /* an object, since it starts with a brace */
    fr_status status = fr_json_parse(&checkpoint->arena, text, length, &header, error);
    if (status != FR_OK) fr_error_prefix(error, "damaged header");
    if (status == FR_OK)
        status = read_tensors(checkpoint, file, header, LENGTH_BYTES + length, error);
    if (status != FR_OK) fr_error_prefix(error, "%s", path);
    return status;
}
