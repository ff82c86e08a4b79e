#include "fuzz.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/utf8.h"
#include "support/random.h"

static const fuzz_target *const TARGETS[] = {
    &FUZZ_GGUF,  &FUZZ_SAFETENSORS, &FUZZ_TOKENIZER, &FUZZ_JINJA,    &FUZZ_GBNF,
    &FUZZ_LARK,  &FUZZ_REGEX,       &FUZZ_SCHEMA,    &FUZZ_NGRAM,    &FUZZ_HABITS,
    &FUZZ_REPLY, &FUZZ_REQUEST,     &FUZZ_PREFIX,    &FUZZ_MANIFEST, &FUZZ_IMAGE,
};

bool fuzz_shows_failures;

const fuzz_target *fuzz_target_named(const char *name)
{
    for (size_t i = 0; i < FR_COUNT_OF(TARGETS); i++)
        if (strcmp(TARGETS[i]->name, name) == 0) return TARGETS[i];
    fprintf(stderr, "there is no fuzz target '%s'\n", name);
    exit(2);
}

void fuzz_fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "%s:%d: broken promise: %s\n", file, line, what);
    abort();
}

bool fuzz_is_utf8(const char *text, size_t size)
{
    return fr_utf8_valid_prefix(text, size) == size;
}

bool fuzz_succeeds(fr_status status, const fr_error *error, const char *file, int line)
{
    if (status == FR_OK) return true;
    if (fuzz_shows_failures) puts(error->message);
    const char *message = error->message;
    if (!*message || error->status != status) fuzz_fail(file, line, "a failure has a message");
    if (strchr(message, '\n') || !fuzz_is_utf8(message, strlen(message)))
        fuzz_fail(file, line, message);
    return false;
}

fuzz_input fuzz_take_part(fuzz_input *input)
{
    const size_t gap = strlen(FUZZ_NEXT_PART);
    const char *end = memmem(input->data, input->size, FUZZ_NEXT_PART, gap);
    const fuzz_input part = {input->data, end ? (size_t)(end - input->data) : input->size};
    const size_t taken = end ? part.size + gap : part.size;
    *input = (fuzz_input){input->data + taken, input->size - taken};
    return part;
}

char *fuzz_exact_copy(fuzz_input input)
{
    char *copy = fr_alloc(input.size, 1);
    REQUIRE(copy);
    return memcpy(copy, input.data, input.size);
}

char *fuzz_string(fuzz_input input)
{
    char *copy = fr_alloc_zeroed(input.size + 1, 1);
    REQUIRE(copy);
    return memcpy(copy, input.data, input.size);
}

uint64_t fuzz_hash(fuzz_input input)
{
    return hash_bytes(1, input.data, input.size);
}

bool fuzz_starts_with(fuzz_input input, const char *start)
{
    return input.size >= strlen(start) && memcmp(input.data, start, strlen(start)) == 0;
}

void fuzz_write_part(const char *path, fuzz_input part)
{
    if (part.size) {
        fuzz_write_file(path, part);
    } else {
        remove(path);
    }
}

void fuzz_write_file(const char *path, fuzz_input input)
{
    remove(path); /* some file systems flush a file that is written over */
    FILE *file = fopen(path, "wb");
    REQUIRE(file);
    REQUIRE(fwrite(input.data, 1, input.size, file) == input.size);
    REQUIRE(fclose(file) == 0);
}

bool fuzz_is_json(const char *text, size_t size)
{
    fr_arena arena = {0};
    const fr_json *root;
    const bool is_json = fr_json_parse(&arena, text, size, &root, NULL) == FR_OK;
    fr_arena_free(&arena);
    return is_json;
}
