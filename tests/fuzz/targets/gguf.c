/* gguf.c - GGUF files, through to a model that runs. An input is one of two things:
 *
 * - The start of a file. Zeros follow it, unless its last byte is odd.
 * - The name of a tiny family, and as a second part a JSON object of keys to set in its file or,
 *   with null, to drop. A key that starts with a dot belongs to the architecture. Mutating bytes
 *   would hardly ever add a key, since lengths and counts must agree. */
#include <stdio.h>
#include <unistd.h>

#include "models.h"
#include "support/testing.h"

enum { PADDED_SIZE = 2 << 20 };

static const char *file_path(void)
{
    static const char *path;
    if (!path) path = scratch_path("input.gguf");
    return path;
}

static void set_list(fr_gguf_writer *writer, const char *key, const fr_json *list, fr_arena *arena)
{
    fr_text *texts = fr_arena_alloc(arena, list->count, sizeof *texts);
    int64_t *numbers = fr_arena_alloc(arena, list->count, sizeof *numbers);
    REQUIRE(texts && numbers);
    for (size_t i = 0; i < list->count; i++) {
        const fr_json *item = &list->items[i];
        const bool is_text = item->kind == FR_JSON_STRING;
        texts[i] = is_text ? (fr_text){(char *)item->text, item->count} : (fr_text){"", 0};
        fr_json_integer(item, &numbers[i]);
    }
    if (list->count && list->items[0].kind == FR_JSON_STRING) {
        fr_gguf_set_texts(writer, key, texts, list->count);
    } else {
        fr_gguf_set_array(writer, key, FR_GGUF_I64, numbers, list->count);
    }
}

static void set_key(fr_gguf_writer *writer, const char *key, const fr_json *value, fr_arena *arena)
{
    int64_t integer;
    switch (value->kind) {
    case FR_JSON_BOOL: fr_gguf_set_bool(writer, key, value->boolean); break;
    case FR_JSON_STRING: fr_gguf_set_string(writer, key, value->text); break;
    case FR_JSON_ARRAY: set_list(writer, key, value, arena); break;
    case FR_JSON_NUMBER:
        if (value->is_integer && fr_json_integer(value, &integer)) {
            fr_gguf_set(writer, key, FR_GGUF_I64, &integer);
        } else {
            fr_gguf_set(writer, key, FR_GGUF_F64, &value->number);
        }
        break;
    default: fr_gguf_drop(writer, key);
    }
}

static void write_changed(const fr_checkpoint *family, const fr_json *keys, fr_arena *arena)
{
    const char *architecture = fr_json_get(family->settings, "general.architecture")->text;
    fr_gguf_writer *writer;
    remove(file_path());
    REQUIRE(fr_gguf_writer_create(file_path(), &writer, NULL) == FR_OK);
    fr_gguf_copy_settings(writer, family);
    for (const fr_json_member *m = keys->members; m < keys->members + keys->count; m++) {
        char key[128];
        snprintf(key, sizeof key, "%s%s", m->key[0] == '.' ? architecture : "", m->key);
        set_key(writer, key, &m->value, arena);
    }
    fuzz_write_zeros(writer, family->tensors, family->tensor_count);
    fr_gguf_writer_close(writer);
}

/* False if the input is not of the second kind. */
static bool write_from_recipe(fuzz_input input)
{
    const fr_checkpoint *family = fuzz_family(fuzz_take_part(&input));
    fr_arena arena = {0};
    const fr_json *keys;
    const bool valid = family &&
                       fr_json_parse(&arena, input.data, input.size, &keys, NULL) == FR_OK &&
                       keys->kind == FR_JSON_OBJECT;
    if (valid) write_changed(family, keys, &arena);
    fr_arena_free(&arena);
    return valid;
}

static bool run(fuzz_input input)
{
    if (!write_from_recipe(input)) {
        fuzz_write_file(file_path(), input);
        if (input.size && input.data[input.size - 1] % 2 == 0)
            REQUIRE(truncate(file_path(), PADDED_SIZE) == 0);
    }
    return fuzz_use_model(file_path(), fuzz_hash(input));
}

static void add_header(fuzz_corpus *corpus)
{
    fr_checkpoint *file;
    if (fr_checkpoint_open(file_path(), &file, NULL) != FR_OK) return;
    uint64_t size = file->files[0]->size;
    for (size_t i = 0; i < file->tensor_count; i++) size = FR_MIN(size, file->tensors[i].offset);
    REQUIRE(fr_file_map(file->files[0], NULL) == FR_OK);
    fuzz_add(corpus, file->files[0]->mapping, size);
    fr_checkpoint_close(file);
}

/* Each recipe gives a header too. */
static void make_seeds(fuzz_corpus *corpus)
{
    for (size_t i = 0, recipes = corpus->count; i < recipes; i++) {
        REQUIRE(write_from_recipe((fuzz_input){corpus->inputs[i].data, corpus->inputs[i].size}));
        add_header(corpus);
    }
}

const fuzz_target FUZZ_GGUF = {"gguf", run, make_seeds, 300};
