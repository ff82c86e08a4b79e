#include "format/gguf_header.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "format/bytes.h"
#include "format/gguf.h"
#include "format/readers.h"

enum { LEAST_SETTING_BYTES = 13, LEAST_TENSOR_BYTES = 24 };
enum { LONGEST_UNSKIMMED = 8192, LONGEST_MARKER = 64 };

/* Reads through a small window, since a mapping would count the header as the process's memory. */
typedef struct cursor {
    fr_file *file;
    fr_arena *arena;
    fr_error *error;
    bool skims;
    bool read_failed; /* such an error names the file already */
    uint64_t position;
    uint64_t array_values;
    size_t window_at, window_size;
    uint8_t window[32 << 10];
} cursor;

static fr_status name_file(const cursor *in, fr_status status)
{
    if (status != FR_OK && !in->read_failed) fr_error_prefix(in->error, "%s", in->file->path);
    return status;
}

/* Checks that `count` things of `size` bytes could follow. */
static fr_status expect(const cursor *in, uint64_t count, size_t size)
{
    if (count > (in->file->size - in->position) / size) {
        return fr_fail(in->error, FR_ERR_MALFORMED,
                       "truncated or damaged: the file ends at byte %" PRIu64
                       ", before its header does",
                       in->file->size);
    }
    if (in->position + count * size > FR_MAX_HEADER_BYTES) {
        return fr_fail(in->error, FR_ERR_LIMIT, "the header is larger than %d MiB",
                       FR_MAX_HEADER_BYTES >> 20);
    }
    return FR_OK;
}

static fr_status read_past_window(cursor *in, uint8_t *bytes, size_t size)
{
    FR_TRY(expect(in, size, 1));
    const uint64_t start = in->position;
    in->position += size;
    in->window_at = 0;
    const uint64_t present = FR_MIN(in->file->size, in->file->opened.size); /* of a mere start */
    in->window_size = FR_MIN(sizeof in->window, FR_MAX(present, in->position) - in->position);
    fr_status status = fr_file_read(in->file, start, bytes, size, in->error);
    if (status == FR_OK) {
        status = fr_file_read(in->file, in->position, in->window, in->window_size, in->error);
    }
    in->read_failed = status != FR_OK;
    return status;
}

static inline fr_status read_bytes(cursor *in, void *bytes, size_t size)
{
    if (size > in->window_size - in->window_at) return read_past_window(in, bytes, size);
    memcpy(bytes, in->window + in->window_at, size);
    in->window_at += size;
    in->position += size;
    return FR_OK;
}

static fr_status read_string(cursor *in, const char **text, size_t *size)
{
    uint64_t length;
    FR_TRY(read_bytes(in, &length, sizeof length));
    FR_TRY(expect(in, length, 1));
    char *copy = fr_arena_alloc(in->arena, length + 1, 1);
    if (!copy) return fr_fail_memory(in->error);
    *text = copy;
    *size = length;
    return read_bytes(in, copy, length);
}

static fr_status read_name(cursor *in, const char **name)
{
    size_t size;
    const uint64_t start = in->position;
    FR_TRY(read_string(in, name, &size));
    if (size > 0 && strlen(*name) == size) return FR_OK;
    return fr_fail(in->error, FR_ERR_MALFORMED,
                   "damaged: the name at byte %" PRIu64 " is empty or holds a zero byte", start);
}

static fr_status read_kind(cursor *in, fr_gguf_kind *kind)
{
    uint32_t number;
    FR_TRY(read_bytes(in, &number, sizeof number));
    if (number >= FR_GGUF_KIND_COUNT) {
        return fr_fail(in->error, FR_ERR_MALFORMED, "unknown value type %" PRIu32, number);
    }
    *kind = (fr_gguf_kind)number;
    return FR_OK;
}

static fr_status read_scalar(cursor *in, fr_gguf_kind kind, fr_json *value)
{
    uint64_t bits = 0;
    FR_TRY(read_bytes(in, &bits, fr_gguf_kind_bytes(kind)));
    if (kind == FR_GGUF_BOOL) {
        *value = (fr_json){.kind = FR_JSON_BOOL, .boolean = bits != 0};
        return FR_OK;
    }
    *value = (fr_json){.kind = FR_JSON_NUMBER};
    switch (kind) {
    case FR_GGUF_F32: value->number = fr_float_from_bits((uint32_t)bits); return FR_OK;
    case FR_GGUF_F64: memcpy(&value->number, &bits, sizeof bits); return FR_OK;
    case FR_GGUF_I8: value->number = (int8_t)bits; break;
    case FR_GGUF_I16: value->number = (int16_t)bits; break;
    case FR_GGUF_I32: value->number = (int32_t)bits; break;
    case FR_GGUF_I64: value->number = (double)(int64_t)bits; break;
    default: value->number = (double)bits; break;
    }
    value->is_integer = true;
    if (value->number > -0x1p53 && value->number < 0x1p53) return FR_OK;

    /* The double has lost digits, so the spelling keeps them. */
    char digits[24];
    const bool negative = value->number < 0;
    value->count = (size_t)snprintf(digits, sizeof digits, "%s%" PRIu64, negative ? "-" : "",
                                    negative ? -bits : bits);
    value->text = fr_arena_text(in->arena, digits, value->count);
    return value->text ? FR_OK : fr_fail_memory(in->error);
}

static fr_status skip_bytes(cursor *in, uint64_t size)
{
    FR_TRY(expect(in, size, 1));
    in->window_at += FR_MIN(size, in->window_size - in->window_at);
    in->position += size;
    return FR_OK;
}

/* Keeps the strings that are in angle or square brackets. */
static fr_status skim_array(cursor *in, fr_gguf_kind kind, uint64_t count, fr_json *value)
{
    *value = (fr_json){.kind = FR_JSON_ARRAY};
    if (kind != FR_GGUF_STRING) return skip_bytes(in, count * fr_gguf_kind_bytes(kind));
    fr_json *items = fr_arena_alloc(in->arena, LONGEST_UNSKIMMED, sizeof *items);
    if (!items) return fr_fail_memory(in->error);
    value->items = items;
    for (uint64_t i = 0, size; i < count; i++) {
        char text[LONGEST_MARKER];
        FR_TRY(read_bytes(in, &size, sizeof size));
        const bool fits = size > 2 && size <= sizeof text && value->count < LONGEST_UNSKIMMED;
        FR_TRY(fits ? read_bytes(in, text, size) : skip_bytes(in, size));
        if (!fits || (*text != '<' && *text != '[') || text[size - 1] != (*text == '<' ? '>' : ']'))
            continue;
        const char *kept = fr_arena_text(in->arena, text, size);
        if (!kept) return fr_fail_memory(in->error);
        items[value->count++] = (fr_json){FR_JSON_STRING, .count = size, .text = kept};
    }
    return FR_OK;
}

static fr_status read_value(cursor *in, fr_gguf_kind kind, int depth, fr_json *value)
{
    if (kind == FR_GGUF_STRING) {
        value->kind = FR_JSON_STRING;
        return read_string(in, &value->text, &value->count);
    }
    if (kind != FR_GGUF_ARRAY) return read_scalar(in, kind, value);

    if (depth == FR_MAX_GGUF_NESTING) {
        return fr_fail(in->error, FR_ERR_LIMIT, "arrays nest more than %d deep", depth);
    }
    fr_gguf_kind item_kind;
    uint64_t count;
    FR_TRY(read_kind(in, &item_kind));
    FR_TRY(read_bytes(in, &count, sizeof count));
    FR_TRY(expect(in, count, fr_gguf_kind_bytes(item_kind)));
    in->array_values += count;
    if (in->array_values > FR_MAX_GGUF_VALUES) {
        return fr_fail(in->error, FR_ERR_LIMIT, "arrays hold more than %d values",
                       FR_MAX_GGUF_VALUES);
    }
    if (in->skims && count > LONGEST_UNSKIMMED && item_kind != FR_GGUF_ARRAY && depth == 0)
        return skim_array(in, item_kind, count, value);
    fr_json *items = fr_arena_alloc(in->arena, count, sizeof *items);
    if (!items) return fr_fail_memory(in->error);
    *value = (fr_json){.kind = FR_JSON_ARRAY, .count = count, .items = items};
    for (size_t i = 0; i < count; i++) FR_TRY(read_value(in, item_kind, depth + 1, &items[i]));
    return FR_OK;
}

static fr_status read_setting(cursor *in, fr_json_member *member)
{
    FR_TRY(read_name(in, &member->key));
    member->key_size = strlen(member->key);
    fr_gguf_kind kind;
    fr_status status = read_kind(in, &kind);
    if (status == FR_OK) status = read_value(in, kind, 0, &member->value);
    if (status != FR_OK) fr_error_prefix(in->error, "key %.200s", member->key);
    return status;
}

static int by_text(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static fr_status refuse_repeated_keys(cursor *in, const fr_json *settings)
{
    const char **keys = fr_arena_alloc(in->arena, settings->count, sizeof *keys);
    if (!keys) return fr_fail_memory(in->error);
    for (size_t i = 0; i < settings->count; i++) keys[i] = settings->members[i].key;
    qsort(keys, settings->count, sizeof *keys, by_text);
    for (size_t i = 1; i < settings->count; i++) {
        if (strcmp(keys[i - 1], keys[i]) != 0) continue;
        return fr_fail(in->error, FR_ERR_MALFORMED, "key %s appears twice", keys[i]);
    }
    return FR_OK;
}

static fr_status read_magic_and_version(cursor *in)
{
    char magic[4];
    const size_t size = FR_MIN(sizeof magic, in->file->size);
    FR_TRY(read_bytes(in, magic, size));
    if (size == 0 || memcmp(magic, FR_GGUF_MAGIC, size) != 0) {
        const char *kind = fr_guess_file_kind(in->file);
        return fr_fail(in->error, FR_ERR_MALFORMED, "not a GGUF file%s%s", kind ? ": it is " : "",
                       kind ? kind : "");
    }
    uint32_t version;
    FR_TRY(read_bytes(in, &version, sizeof version));
    if (version == 2 || version == FR_GGUF_VERSION) return FR_OK;
    if (version != 0 && version % (1 << 24) == 0) {
        return fr_fail(in->error, FR_ERR_UNSUPPORTED,
                       "this GGUF file is big-endian; only little-endian ones can be read");
    }
    return fr_fail(in->error, FR_ERR_UNSUPPORTED,
                   "GGUF version %" PRIu32 " is not supported; versions 2 and 3 are", version);
}

static fr_status read_settings(cursor *in, fr_gguf_header *header)
{
    uint64_t count;
    FR_TRY(read_magic_and_version(in));
    FR_TRY(read_bytes(in, &header->tensor_count, sizeof header->tensor_count));
    FR_TRY(read_bytes(in, &count, sizeof count));
    FR_TRY(expect(in, count, LEAST_SETTING_BYTES));
    if (count > FR_MAX_GGUF_KEYS) {
        return fr_fail(in->error, FR_ERR_LIMIT, "more than %d keys", FR_MAX_GGUF_KEYS);
    }
    fr_json *settings = fr_arena_alloc(in->arena, 1, sizeof *settings);
    fr_json_member *members = fr_arena_alloc(in->arena, count, sizeof *members);
    uint64_t *offsets = fr_arena_alloc(in->arena, count + 1, sizeof *offsets);
    if (!settings || !members || !offsets) return fr_fail_memory(in->error);

    offsets[0] = in->position;
    for (size_t i = 0; i < count; i++) {
        FR_TRY(read_setting(in, &members[i]));
        offsets[i + 1] = in->position;
    }
    *settings = (fr_json){.kind = FR_JSON_OBJECT, .count = count, .members = members};
    header->settings = settings;
    header->setting_offsets = offsets;
    return refuse_repeated_keys(in, settings);
}

fr_status fr_gguf_read_settings(fr_file *file, fr_checkpoint *checkpoint, fr_gguf_header *header,
                                fr_error *error)
{
    cursor in = {file, &checkpoint->arena, error, .skims = checkpoint->is_skimmed};
    *header = (fr_gguf_header){.file = file};
    return name_file(&in, read_settings(&in, header));
}

static fr_status read_tensor(cursor *in, uint64_t alignment, fr_tensor *tensor)
{
    uint32_t dims, type;
    tensor->file = in->file;
    FR_TRY(read_name(in, &tensor->name));
    FR_TRY(read_bytes(in, &dims, sizeof dims));
    if (dims > FR_MAX_DIMS) {
        return fr_fail(in->error, FR_ERR_MALFORMED,
                       "tensor %s has %" PRIu32 " dimensions; the most is %d", tensor->name, dims,
                       FR_MAX_DIMS);
    }
    tensor->dims = dims;
    FR_TRY(read_bytes(in, tensor->shape, dims * sizeof *tensor->shape));
    FR_TRY(read_bytes(in, &type, sizeof type));
    FR_TRY(read_bytes(in, &tensor->offset, sizeof tensor->offset));
    tensor->type = fr_type_by_number(type);
    if (!tensor->type || type == FR_TYPE_FP8) {
        return fr_fail(in->error, FR_ERR_UNSUPPORTED,
                       "tensor %s has type %" PRIu32
                       ", which is private to another engine, withdrawn or newer than this release",
                       tensor->name, type);
    }
    if (tensor->offset % alignment) {
        return fr_fail(in->error, FR_ERR_MALFORMED,
                       "tensor %s has offset %" PRIu64 ", which is not a multiple of %" PRIu64,
                       tensor->name, tensor->offset, alignment);
    }
    return fr_tensor_measure(tensor, in->error);
}

static fr_status read_tensors(cursor *in, const fr_gguf_header *header, fr_checkpoint *checkpoint)
{
    int64_t alignment = FR_GGUF_DEFAULT_ALIGNMENT;
    const fr_json *stated = fr_json_get(header->settings, FR_GGUF_ALIGNMENT_KEY);
    if (stated && (!fr_json_integer(stated, &alignment) || alignment < 1 ||
                   alignment > UINT32_MAX || (alignment & (alignment - 1)))) {
        return fr_fail(in->error, FR_ERR_MALFORMED,
                       FR_GGUF_ALIGNMENT_KEY " must be a 32-bit power of two");
    }
    fr_tensor *tensors;
    FR_TRY(expect(in, header->tensor_count, LEAST_TENSOR_BYTES));
    FR_TRY(fr_checkpoint_add_tensors(checkpoint, header->tensor_count, &tensors, in->error));
    for (size_t i = 0; i < header->tensor_count; i++) {
        FR_TRY(read_tensor(in, (uint64_t)alignment, &tensors[i]));
    }
    const uint64_t data_start = FR_ROUND_UP(in->position, (uint64_t)alignment);
    return fr_tensors_place(tensors, header->tensor_count, data_start, in->error);
}

fr_status fr_gguf_read_tensors(const fr_gguf_header *header, fr_checkpoint *checkpoint,
                               fr_error *error)
{
    cursor in = {.file = header->file, .arena = &checkpoint->arena, .error = error};
    in.position = header->setting_offsets[header->settings->count];
    return name_file(&in, read_tensors(&in, header, checkpoint));
}
