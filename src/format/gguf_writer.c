#include "format/gguf_writer.h"

#include <string.h>

#include "base/alloc.h"
#include "format/readers.h"

typedef struct setting {
    const char *key;
    fr_buffer record; /* the key, kind and value as the file holds them; empty if dropped */
} setting;

struct fr_gguf_writer {
    fr_new_file *file;
    const char *path;
    fr_arena arena;
    fr_error failure; /* the first one */
    setting *settings;
    size_t setting_count, setting_capacity;
    fr_tensor *tensors;
    size_t tensor_count, tensor_capacity;
    bool header_written;
    uint64_t size; /* of the whole file, once its header is written */
    size_t next_tensor;
    uint64_t next_tensor_written; /* in bytes */
};

static bool failed(const fr_gguf_writer *writer)
{
    return writer->failure.status != FR_OK;
}

static void run_out_of_memory(fr_gguf_writer *writer)
{
    (void)fr_fail_memory(&writer->failure);
}

static void refuse(fr_gguf_writer *writer, const char *name, const char *reason)
{
    if (failed(writer)) return;
    fr_error_set(&writer->failure, FR_ERR_ARGUMENT, "%s: %s %s", writer->path, name, reason);
}

static fr_status report(const fr_gguf_writer *writer, fr_error *error)
{
    if (failed(writer) && error) *error = writer->failure;
    return writer->failure.status;
}

fr_status fr_gguf_writer_create(const char *path, fr_gguf_writer **writer, fr_error *error)
{
    *writer = NULL;
    fr_gguf_writer *created = fr_alloc_zeroed(1, sizeof *created);
    if (!created) return fr_fail_memory(error);
    created->path = fr_arena_text(&created->arena, path, strlen(path));
    const fr_status status =
        created->path ? fr_new_file_create(path, &created->file, error) : fr_fail_memory(error);
    if (status != FR_OK) {
        fr_gguf_writer_close(created);
        return status;
    }
    *writer = created;
    return FR_OK;
}

void fr_gguf_writer_close(fr_gguf_writer *writer)
{
    if (!writer) return;
    fr_new_file_close(writer->file);
    for (size_t i = 0; i < writer->setting_count; i++) fr_buffer_free(&writer->settings[i].record);
    fr_free(writer->settings);
    fr_free(writer->tensors);
    fr_arena_free(&writer->arena);
    fr_free(writer);
}

static void put_u32(fr_buffer *out, uint32_t value)
{
    fr_buffer_append(out, &value, sizeof value);
}

static void put_u64(fr_buffer *out, uint64_t value)
{
    fr_buffer_append(out, &value, sizeof value);
}

static void put_string(fr_buffer *out, const char *text, size_t size)
{
    put_u64(out, size);
    fr_buffer_append(out, text, size);
}

static bool header_takes(fr_gguf_writer *writer, const char *name)
{
    if (writer->header_written) refuse(writer, name, "comes after tensor data");
    if (!*name) refuse(writer, "a name", "is empty");
    return !failed(writer);
}

static fr_buffer *find_record(const fr_gguf_writer *writer, size_t among, const char *key)
{
    for (size_t i = 0; i < among; i++) {
        if (strcmp(writer->settings[i].key, key) == 0) return &writer->settings[i].record;
    }
    return NULL;
}

/* NULL after a failure, like the two below. */
static fr_buffer *add_record(fr_gguf_writer *writer, const char *key)
{
    const char *copy = fr_arena_text(&writer->arena, key, strlen(key));
    if (!copy ||
        !FR_RESERVE(writer->settings, writer->setting_capacity, writer->setting_count + 1)) {
        run_out_of_memory(writer);
        return NULL;
    }
    writer->settings[writer->setting_count] = (setting){.key = copy};
    return &writer->settings[writer->setting_count++].record;
}

static fr_buffer *empty_record(fr_gguf_writer *writer, const char *key)
{
    if (!header_takes(writer, key)) return NULL;
    fr_buffer *record = find_record(writer, writer->setting_count, key);
    if (!record) return add_record(writer, key);
    fr_buffer_truncate(record, 0);
    return record;
}

/* Writes all but the values. `count` is NULL for a scalar. */
static fr_buffer *start_record(fr_gguf_writer *writer, const char *key, fr_gguf_kind kind,
                               const size_t *count)
{
    if (strcmp(key, FR_GGUF_ALIGNMENT_KEY) == 0) refuse(writer, key, "cannot be set");
    if (kind == FR_GGUF_ARRAY || (unsigned)kind >= FR_GGUF_KIND_COUNT) {
        refuse(writer, key, "must hold numbers, booleans or strings");
    }
    fr_buffer *record = empty_record(writer, key);
    if (!record) return NULL;
    put_string(record, key, strlen(key));
    if (count) put_u32(record, FR_GGUF_ARRAY);
    put_u32(record, kind);
    if (count) put_u64(record, *count);
    return record;
}

static void put_values(fr_buffer *record, fr_gguf_kind kind, const void *values, size_t count)
{
    if (!record || !count) return;
    if (kind != FR_GGUF_STRING) {
        fr_buffer_append(record, values, count * fr_gguf_kind_bytes(kind));
        return;
    }
    const char *const *strings = values;
    for (size_t i = 0; i < count; i++) put_string(record, strings[i], strlen(strings[i]));
}

void fr_gguf_set(fr_gguf_writer *writer, const char *key, fr_gguf_kind kind, const void *value)
{
    put_values(start_record(writer, key, kind, NULL), kind, value, 1);
}

void fr_gguf_set_array(fr_gguf_writer *writer, const char *key, fr_gguf_kind kind,
                       const void *items, size_t count)
{
    put_values(start_record(writer, key, kind, &count), kind, items, count);
}

void fr_gguf_set_u32(fr_gguf_writer *writer, const char *key, uint32_t value)
{
    fr_gguf_set(writer, key, FR_GGUF_U32, &value);
}

void fr_gguf_set_f32(fr_gguf_writer *writer, const char *key, float value)
{
    fr_gguf_set(writer, key, FR_GGUF_F32, &value);
}

void fr_gguf_set_bool(fr_gguf_writer *writer, const char *key, bool value)
{
    fr_gguf_set(writer, key, FR_GGUF_BOOL, &value);
}

void fr_gguf_set_string(fr_gguf_writer *writer, const char *key, const char *text)
{
    fr_gguf_set(writer, key, FR_GGUF_STRING, &text);
}

void fr_gguf_set_texts(fr_gguf_writer *writer, const char *key, const fr_text *texts, size_t count)
{
    fr_buffer *record = start_record(writer, key, FR_GGUF_STRING, &count);
    for (size_t i = 0; record && i < count; i++) put_string(record, texts[i].data, texts[i].size);
}

void fr_gguf_drop(fr_gguf_writer *writer, const char *key)
{
    empty_record(writer, key);
}

static void copy_record(fr_gguf_writer *writer, const fr_checkpoint *source, size_t index)
{
    fr_buffer *record = add_record(writer, source->settings->members[index].key);
    const uint64_t end = source->setting_offsets[index + 1];
    uint8_t piece[16 << 10];
    for (uint64_t at = source->setting_offsets[index]; record && at < end; at += sizeof piece) {
        const size_t size = FR_MIN(sizeof piece, end - at);
        if (fr_file_read(source->files[0], at, piece, size, &writer->failure) != FR_OK) return;
        fr_buffer_append(record, piece, size);
    }
}

/* The kind in which llama.cpp expects such a value. */
static fr_gguf_kind kind_for(const fr_json *value, bool is_item)
{
    if (value->kind == FR_JSON_STRING) return FR_GGUF_STRING;
    if (value->kind == FR_JSON_BOOL) return FR_GGUF_BOOL;
    if (value->kind != FR_JSON_NUMBER) return FR_GGUF_ARRAY;
    if (!value->is_integer) return FR_GGUF_F32;
    if (!is_item && value->number >= 0 && value->number <= UINT32_MAX) return FR_GGUF_U32;
    return value->number >= INT32_MIN && value->number <= INT32_MAX ? FR_GGUF_I32 : FR_GGUF_F64;
}

static void put_json(fr_buffer *record, fr_gguf_kind kind, const fr_json *value)
{
    switch (kind) {
    case FR_GGUF_STRING: put_string(record, value->text, value->count); break;
    case FR_GGUF_BOOL: put_values(record, kind, &value->boolean, 1); break;
    case FR_GGUF_F32: put_values(record, kind, &(float){(float)value->number}, 1); break;
    case FR_GGUF_F64: put_values(record, kind, &value->number, 1); break;
    default: put_u32(record, (uint32_t)(int64_t)value->number); break;
    }
}

/* For a key that was translated from Ollama's dialect, and so has no bytes to copy. */
static void encode_record(fr_gguf_writer *writer, const fr_json_member *member)
{
    const bool is_array = member->value.kind == FR_JSON_ARRAY;
    const fr_json *items = is_array ? member->value.items : &member->value;
    const size_t count = is_array ? member->value.count : 1;
    fr_gguf_kind kind = count ? kind_for(items, is_array) : FR_GGUF_STRING;
    for (size_t i = 1; i < count && kind == FR_GGUF_I32; i++) kind = kind_for(&items[i], true);
    fr_buffer *record = start_record(writer, member->key, kind, is_array ? &count : NULL);
    for (size_t i = 0; record && i < count; i++) put_json(record, kind, &items[i]);
}

void fr_gguf_copy_settings(fr_gguf_writer *writer, const fr_checkpoint *source)
{
    if (source->format != FR_FORMAT_GGUF) refuse(writer, source->path, "has no GGUF keys to copy");
    const size_t own = writer->setting_count;
    for (size_t i = 0; i < source->settings->count; i++) {
        const char *key = source->settings->members[i].key;
        if (!header_takes(writer, key)) return;
        const bool is_layout =
            strcmp(key, FR_GGUF_ALIGNMENT_KEY) == 0 || strncmp(key, "split.", 6) == 0;
        if (is_layout || find_record(writer, own, key)) continue;
        if (source->setting_offsets) {
            copy_record(writer, source, i);
        } else {
            encode_record(writer, &source->settings->members[i]);
        }
    }
}

void fr_gguf_declare(fr_gguf_writer *writer, const char *name, const fr_type_info *type,
                     size_t dims, const uint64_t *shape)
{
    if (strlen(name) > FR_GGUF_MAX_WRITTEN_NAME)
        refuse(writer, name, "is too long a name for GGUF");
    if (dims > FR_GGUF_MAX_WRITTEN_DIMS) refuse(writer, name, "has too many dimensions for GGUF");
    if (!type || type->type == FR_TYPE_OTHER) refuse(writer, name, "has a type that GGUF lacks");
    for (size_t i = 0; i < writer->tensor_count; i++) {
        if (strcmp(writer->tensors[i].name, name) == 0) refuse(writer, name, "is declared twice");
    }
    if (!header_takes(writer, name)) return;

    fr_tensor tensor = {
        .name = fr_arena_text(&writer->arena, name, strlen(name)), .type = type, .dims = dims};
    for (size_t dim = 0; dim < FR_MAX_DIMS; dim++) tensor.shape[dim] = dim < dims ? shape[dim] : 1;
    if (!tensor.name ||
        !FR_RESERVE(writer->tensors, writer->tensor_capacity, writer->tensor_count + 1)) {
        run_out_of_memory(writer);
    } else if (fr_tensor_measure(&tensor, &writer->failure) != FR_OK) {
        fr_error_prefix(&writer->failure, "%s", writer->path);
    } else {
        writer->tensors[writer->tensor_count++] = tensor;
    }
}

static void emit(fr_gguf_writer *writer, const void *bytes, size_t size)
{
    if (!failed(writer)) fr_new_file_write(writer->file, bytes, size, &writer->failure);
}

static void emit_padding(fr_gguf_writer *writer, uint64_t after)
{
    static const uint8_t zeros[FR_GGUF_DEFAULT_ALIGNMENT];
    emit(writer, zeros, FR_ROUND_UP(after, sizeof zeros) - after);
}

static void emit_header(fr_gguf_writer *writer)
{
    if (writer->header_written || failed(writer)) return;
    writer->header_written = true;

    size_t kept = 0;
    for (size_t i = 0; i < writer->setting_count; i++) {
        if (writer->settings[i].record.failed) run_out_of_memory(writer);
        kept += writer->settings[i].record.size > 0;
    }
    fr_buffer header = {0};
    fr_buffer_puts(&header, FR_GGUF_MAGIC);
    put_u32(&header, FR_GGUF_VERSION);
    put_u64(&header, writer->tensor_count);
    put_u64(&header, kept);
    for (size_t i = 0; i < writer->setting_count; i++) {
        fr_buffer *record = &writer->settings[i].record;
        fr_buffer_append(&header, fr_buffer_text(record), record->size);
        fr_buffer_free(record);
    }
    uint64_t offset = 0;
    for (size_t i = 0; i < writer->tensor_count; i++) {
        const fr_tensor *tensor = &writer->tensors[i];
        put_string(&header, tensor->name, strlen(tensor->name));
        put_u32(&header, (uint32_t)tensor->dims);
        fr_buffer_append(&header, tensor->shape, tensor->dims * sizeof *tensor->shape);
        put_u32(&header, tensor->type->type);
        put_u64(&header, offset);
        offset += FR_ROUND_UP(tensor->bytes, FR_GGUF_DEFAULT_ALIGNMENT);
    }
    if (header.failed) run_out_of_memory(writer);
    writer->size = FR_ROUND_UP(header.size, FR_GGUF_DEFAULT_ALIGNMENT) + offset;
    emit(writer, header.data, header.size);
    emit_padding(writer, header.size);
    fr_buffer_free(&header);
}

fr_status fr_gguf_writer_read_back(fr_gguf_writer *writer, fr_checkpoint **header, fr_error *error)
{
    emit_header(writer);
    FR_TRY(report(writer, error));
    FR_TRY(
        fr_checkpoint_open_start(fr_new_file_temporary(writer->file), writer->size, header, error));
    (*header)->path = writer->path;
    return FR_OK;
}

fr_status fr_gguf_write(fr_gguf_writer *writer, const void *bytes, size_t size, fr_error *error)
{
    emit_header(writer);
    const uint8_t *rest = bytes;
    while (!failed(writer) && writer->next_tensor < writer->tensor_count) {
        const uint64_t whole = writer->tensors[writer->next_tensor].bytes;
        const size_t piece = FR_MIN(size, whole - writer->next_tensor_written);
        emit(writer, rest, piece);
        rest += piece;
        size -= piece;
        writer->next_tensor_written += piece;
        if (writer->next_tensor_written < whole) break;
        emit_padding(writer, whole);
        writer->next_tensor++;
        writer->next_tensor_written = 0;
    }
    if (size > 0) refuse(writer, "the data", "is longer than the declared tensors");
    return report(writer, error);
}

const char *fr_gguf_writer_temporary(const fr_gguf_writer *writer)
{
    return fr_new_file_temporary(writer->file);
}

fr_status fr_gguf_writer_commit(fr_gguf_writer *writer, fr_error *error)
{
    /* Even a file without data needs its header. */
    FR_TRY(fr_gguf_write(writer, "", 0, error));
    if (writer->next_tensor < writer->tensor_count) {
        refuse(writer, writer->tensors[writer->next_tensor].name, "lacks some of its data");
    } else {
        fr_new_file_commit(writer->file, &writer->failure);
    }
    return report(writer, error);
}
