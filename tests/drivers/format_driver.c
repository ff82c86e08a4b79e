/* format_driver - lets the Python tests reach src/format.
 *
 *   describe PATH | settings PATH    prints a checkpoint as JSON
 *   decode TYPE | encode TYPE        converts standard input to standard output
 *   copy PATH OUT                    writes a GGUF checkpoint again, with a few keys changed
 *
 * A failure prints its message, and exits with 100 plus its status. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "format/gguf_writer.h"

static void write_text(fr_buffer *out, const char *before, const char *text)
{
    fr_buffer_puts(out, before);
    fr_json_write_string(out, text, strlen(text));
}

static void write_value(fr_buffer *out, const fr_json *value)
{
    const bool is_object = value->kind == FR_JSON_OBJECT;
    switch (value->kind) {
    case FR_JSON_NULL: fr_buffer_puts(out, "null"); break;
    case FR_JSON_BOOL: fr_buffer_puts(out, value->boolean ? "true" : "false"); break;
    case FR_JSON_STRING: fr_json_write_string(out, value->text, value->count); break;
    case FR_JSON_NUMBER:
        if (value->text) {
            fr_buffer_puts(out, value->text);
        } else {
            fr_buffer_printf(out, value->is_integer ? "%.0f" : "%.17e", value->number);
        }
        break;
    default:
        fr_buffer_putc(out, is_object ? '{' : '[');
        for (size_t i = 0; i < value->count; i++) {
            if (i) fr_buffer_putc(out, ',');
            if (is_object) write_text(out, "", value->members[i].key);
            if (is_object) fr_buffer_putc(out, ':');
            write_value(out, is_object ? &value->members[i].value : &value->items[i]);
        }
        fr_buffer_putc(out, is_object ? '}' : ']');
    }
}

static void write_tensor(fr_buffer *out, const fr_tensor *tensor)
{
    write_text(out, "{\"name\":", tensor->name);
    write_text(out, ",\"type\":", tensor->type->name);
    write_text(out, ",\"file\":", tensor->file->path);
    fr_buffer_printf(out, ",\"offset\":%" PRIu64 ",\"bytes\":%" PRIu64 ",\"shape\":[",
                     tensor->offset, tensor->bytes);
    for (size_t dim = 0; dim < tensor->dims; dim++) {
        fr_buffer_printf(out, "%s%" PRIu64, dim ? "," : "", tensor->shape[dim]);
    }
    fr_buffer_puts(out, "]}");
}

static fr_status describe(const char *path, bool with_tensors, fr_error *error)
{
    fr_checkpoint *checkpoint;
    FR_TRY((with_tensors ? fr_checkpoint_open : fr_checkpoint_open_settings)(path, &checkpoint,
                                                                             error));
    fr_buffer out = {0};
    write_text(&out, "{\"path\":", checkpoint->path);
    fr_buffer_puts(&out, ",\"settings\":");
    write_value(&out, checkpoint->settings);
    fr_buffer_puts(&out, ",\"files\":[");
    for (size_t i = 0; i < checkpoint->file_count; i++) {
        write_text(&out, i ? "," : "", checkpoint->files[i]->path);
    }
    fr_buffer_puts(&out, "],\"tensors\":[");
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        if (i) fr_buffer_putc(&out, ',');
        write_tensor(&out, fr_checkpoint_find(checkpoint, checkpoint->tensors[i].name));
    }
    printf("%s]}\n", fr_buffer_text(&out));
    fr_buffer_free(&out);
    fr_checkpoint_close(checkpoint);
    return FR_OK;
}

static fr_status convert(const char *type_name, bool encode, fr_error *error)
{
    const fr_type_info *type = fr_type_by_name(type_name);
    if (!type || !(encode ? type->encode != NULL : fr_type_can_decode(type))) {
        return fr_fail(error, FR_ERR_UNSUPPORTED, "cannot convert %s", type_name);
    }
    /* Blocks start at an odd address, since they may lie anywhere. */
    static float weights[16 * FR_SUPERBLOCK];
    static _Alignas(16) uint8_t bytes[1 + sizeof weights];
    const size_t most = FR_COUNT_OF(weights) / type->block_size;
    const size_t float_bytes = type->block_size * sizeof *weights;
    size_t blocks;
    while (encode && (blocks = fread(weights, float_bytes, most, stdin))) {
        type->encode(weights, blocks * type->block_size, bytes + 1);
        fwrite(bytes + 1, type->block_bytes, blocks, stdout);
    }
    while (!encode && (blocks = fread(bytes + 1, type->block_bytes, most, stdin))) {
        fr_type_decode(type, bytes + 1, blocks * type->block_size, weights);
        fwrite(weights, float_bytes, blocks, stdout);
    }
    return FR_OK;
}

static fr_status write_copy(const fr_checkpoint *source, fr_gguf_writer *writer, fr_error *error)
{
    fr_gguf_set_string(writer, "general.name", "copy");
    fr_gguf_copy_settings(writer, source);
    fr_gguf_drop(writer, "general.description");
    fr_gguf_set_u32(writer, "general.quantization_version", 2);
    fr_gguf_set_array(writer, "copy.numbers", FR_GGUF_I16, (const int16_t[]){-1, 2}, 2);
    fr_gguf_set_array(writer, "copy.words", FR_GGUF_STRING, (const char *[]){"a", "bc"}, 2);
    for (size_t i = 0; i < source->tensor_count; i++) {
        const fr_tensor *tensor = &source->tensors[i];
        fr_gguf_declare(writer, tensor->name, tensor->type, tensor->dims, tensor->shape);
    }
    for (size_t i = 0; i < source->tensor_count; i++) {
        const fr_tensor *tensor = &source->tensors[i];
        FR_TRY(fr_file_map(tensor->file, error));
        FR_TRY(fr_gguf_write(writer, tensor->file->mapping + tensor->offset, tensor->bytes, error));
    }
    return fr_gguf_writer_commit(writer, error);
}

static fr_status copy(const char *path, const char *out, fr_error *error)
{
    fr_checkpoint *source;
    fr_gguf_writer *writer;
    FR_TRY(fr_checkpoint_open(path, &source, error));
    fr_status status = fr_gguf_writer_create(out, &writer, error);
    if (status == FR_OK) status = write_copy(source, writer, error);
    fr_gguf_writer_close(writer);
    fr_checkpoint_close(source);
    return status;
}

static fr_status run(int argc, char **argv, fr_error *error)
{
    const char *command = argc >= 3 ? argv[1] : "";
    if (strcmp(command, "describe") == 0) return describe(argv[2], true, error);
    if (strcmp(command, "settings") == 0) return describe(argv[2], false, error);
    if (strcmp(command, "decode") == 0) return convert(argv[2], false, error);
    if (strcmp(command, "encode") == 0) return convert(argv[2], true, error);
    if (strcmp(command, "copy") == 0 && argc == 4) return copy(argv[2], argv[3], error);
    return fr_fail(error, FR_ERR_ARGUMENT, "unknown command");
}

int main(int argc, char **argv)
{
    fr_error error;
    const fr_status status = run(argc, argv, &error);
    if (status == FR_OK) return 0;
    fprintf(stderr, "%s\n", error.message);
    return 100 + (int)status;
}
