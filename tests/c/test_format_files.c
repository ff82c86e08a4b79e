/* The GGUF writer's rules, and the readers on truncated and corrupted files. */
#include "support/testing.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "format/gguf_writer.h"

enum { CORRUPTIONS = 4000, SAMPLE_DATA = 2 * 18 + 3 * 4 + 8 * 4 };

static fr_gguf_writer *start_sample(const char *path)
{
    fr_error error;
    fr_gguf_writer *writer;
    assert_ok(fr_gguf_writer_create(path, &writer, &error));
    fr_gguf_set_string(writer, "name", "first");
    fr_gguf_set_u32(writer, "layers", 2);
    fr_gguf_set_f32(writer, "epsilon", 0.25F);
    fr_gguf_set_bool(writer, "tied", true);
    fr_gguf_set(writer, "large", FR_GGUF_I64, &(int64_t){INT64_MAX});
    fr_gguf_set_array(writer, "none", FR_GGUF_F32, NULL, 0);
    fr_gguf_set_texts(writer, "tokens", (const fr_text[]){{"a\0b", 3}, {"", 0}}, 2);
    fr_gguf_set_string(writer, "name", "second");
    fr_gguf_declare(writer, "matrix", fr_type_by_name("Q4_0"), 2, (const uint64_t[]){32, 2});
    fr_gguf_declare(writer, "empty", fr_type_by_name("f32"), 1, (const uint64_t[]){0});
    fr_gguf_declare(writer, "bias", fr_type_by_name("f32"), 1, (const uint64_t[]){3});
    fr_gguf_declare(writer, "norm", fr_type_by_name("f32"), 1, (const uint64_t[]){8});
    return writer;
}

/* Byte i of the data is i. The pieces do not end where tensors do. */
static const char *write_sample(const char *name)
{
    fr_error error;
    const char *path = scratch_path(name);
    fr_gguf_writer *writer = start_sample(path);
    for (uint8_t i = 0; i < (uint8_t)SAMPLE_DATA; i += 5) {
        assert_ok(fr_gguf_write(writer, (uint8_t[]){i, i + 1, i + 2, i + 3, i + 4}, 5, &error));
    }
    assert_false(fr_path_exists(path));
    assert_ok(fr_gguf_writer_commit(writer, &error));
    fr_gguf_writer_close(writer);
    return path;
}

static void written_file_reads_back(void **state)
{
    (void)state;
    fr_error error;
    fr_checkpoint *checkpoint;
    assert_ok(fr_checkpoint_open(write_sample("whole.gguf"), &checkpoint, &error));
    assert_null(checkpoint->files[0]->mapping);

    const fr_json *settings = checkpoint->settings;
    int64_t large;
    assert_int_equal(settings->count, 7);
    assert_string_equal(fr_json_string(fr_json_get(settings, "name"), ""), "second");
    assert_true(fr_json_number(fr_json_get(settings, "epsilon"), 0) == 0.25);
    assert_true(fr_json_bool(fr_json_get(settings, "tied"), false));
    assert_true(fr_json_integer(fr_json_get(settings, "large"), &large));
    assert_int_equal(large, INT64_MAX);
    assert_memory_equal(fr_json_get(settings, "tokens")->items[0].text, "a\0b", 4);

    const char *names[] = {"matrix", "empty", "bias", "norm"};
    size_t expected = 0;
    assert_ok(fr_file_map(checkpoint->files[0], &error));
    for (size_t i = 0; i < FR_COUNT_OF(names); i++) {
        const fr_tensor *tensor = fr_checkpoint_find(checkpoint, names[i]);
        for (size_t at = 0; at < tensor->bytes; at++, expected++) {
            assert_int_equal(tensor->file->mapping[tensor->offset + at], expected);
        }
    }
    assert_int_equal(expected, SAMPLE_DATA);
    assert_null(fr_checkpoint_find(checkpoint, "absent"));
    fr_checkpoint_close(checkpoint);
}

static void misuse_leaves_no_file(void **state)
{
    (void)state;
    static const uint8_t zeros[SAMPLE_DATA + 1];
    static const uint64_t shape[] = {3, 1, 1, 1, 1};
    const char *reasons[] = {"norm lacks some of its data",  "longer than the declared",
                             "late comes after tensor data", "bias is declared twice",
                             "too many dimensions",          "general.alignment cannot be set"};
    const fr_type_info *f32 = fr_type_by_number(FR_TYPE_F32);
    const char *path = scratch_path("misused.gguf");
    for (size_t i = 0; i < FR_COUNT_OF(reasons); i++) {
        fr_error error;
        fr_gguf_writer *writer = start_sample(path);
        if (i <= 2) fr_gguf_write(writer, zeros, SAMPLE_DATA - 1 + (i == 1 ? 2 : 0), NULL);
        if (i == 2) fr_gguf_set_u32(writer, "late", 1);
        if (i == 3) fr_gguf_declare(writer, "bias", f32, 1, shape);
        if (i == 4) fr_gguf_declare(writer, "deep", f32, 5, shape);
        if (i == 5) fr_gguf_set_u32(writer, "general.alignment", 64);
        assert_fails(fr_gguf_writer_commit(writer, &error), FR_ERR_ARGUMENT, reasons[i]);
        fr_gguf_writer_close(writer);
        assert_false(fr_path_exists(path));
    }
}

/* Either every tensor can be read in full, or one line names the file. */
static bool opens(const char *path)
{
    fr_error error;
    fr_checkpoint *checkpoint;
    const fr_status status = fr_checkpoint_open(path, &checkpoint, &error);
    if (status != FR_OK) {
        assert_null(checkpoint);
        assert_true(status != FR_ERR_MEMORY && status != FR_ERR_IO);
        assert_ptr_equal(strstr(error.message, path), error.message);
        assert_null(strchr(error.message, '\n'));
        return false;
    }
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        const fr_tensor *tensor = &checkpoint->tensors[i];
        uint8_t *bytes = fr_alloc(tensor->bytes, 1);
        assert_ok(fr_file_read(tensor->file, tensor->offset, bytes, tensor->bytes, &error));
        size_t count = 1;
        for (size_t dim = 0; dim < FR_MAX_DIMS; dim++) count *= tensor->shape[dim];
        if (fr_type_can_decode(tensor->type)) {
            float *weights = fr_alloc(count, sizeof *weights);
            fr_type_decode(tensor->type, bytes, count, weights);
            fr_free(weights);
        }
        fr_free(bytes);
    }
    fr_checkpoint_close(checkpoint);
    return true;
}

static void write_anew(const char *name, const void *bytes, size_t size)
{
    /* Some file systems flush a file that is emptied and written again. */
    remove(scratch_path(name));
    scratch_file(name, bytes, size);
}

/* Opens `path` with the file `name` cut at every length, then changed at random. */
static void damage(const char *path, const char *name, const void *bytes, size_t size)
{
    for (size_t kept = 0; kept <= size; kept++) {
        write_anew(name, bytes, kept);
        assert_int_equal(opens(path), kept == size);
    }
    static const uint8_t telling[] = {0, 1, 8, 9, 32, 0x7F, 0x80, 0xFF, '0', '9', '-', '"'};
    uint8_t *changed = fr_alloc(size, 1);
    uint64_t seed = 1;
    size_t opened = 0;
    for (size_t round = 0; round < CORRUPTIONS; round++) {
        memcpy(changed, bytes, size);
        for (size_t edit = 0; edit <= round % 3; edit++) {
            const uint8_t value = round % 2 ? telling[random_below(&seed, sizeof telling)]
                                            : (uint8_t)random_next(&seed);
            changed[random_below(&seed, size)] = value;
        }
        write_anew(name, changed, size);
        opened += opens(path);
    }
    assert_in_range(opened, 1, CORRUPTIONS - 1);
    fr_free(changed);
}

static void damaged_gguf(void **state)
{
    (void)state;
    fr_error error;
    fr_text file;
    const char *path = write_sample("damaged.gguf");
    assert_ok(fr_read_bytes(path, 1 << 20, &file, &error));
    damage(path, "damaged.gguf", file.data, file.size);
    fr_text_free(&file);
}

static void damaged_folder(void **state)
{
    (void)state;
    static const char header[] =
        "{\"__metadata__\":{\"format\":\"pt\"},"
        "\"a\":{\"dtype\":\"BF16\",\"shape\":[2,3],\"data_offsets\":[0,12]},"
        "\"b\":{\"dtype\":\"BOOL\",\"shape\":[4],\"data_offsets\":[12,16]}}";
    static const char index[] = "{\"weight_map\":{\"a\":\"shard\",\"b\":\"shard\"}}";
    uint8_t shard[8 + sizeof header - 1 + 16] = {sizeof header - 1};
    memcpy(shard + 8, header, sizeof header - 1);

    scratch_file("config.json", "{}", 2);
    scratch_file("shard", shard, sizeof shard);
    damage(scratch_path(""), "model.safetensors.index.json", index, sizeof index - 1);
    damage(scratch_path(""), "model.safetensors", shard, sizeof shard);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(written_file_reads_back),
        cmocka_unit_test(misuse_leaves_no_file),
        cmocka_unit_test(damaged_gguf),
        cmocka_unit_test(damaged_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
