/* corpus.c - the inputs that a run starts from. */
#include <glob.h>
#include <string.h>

#include "base/file.h"
#include "fuzz.h"

enum { MAX_FILE = 16 << 20 };

void fuzz_add(fuzz_corpus *corpus, const void *bytes, size_t size)
{
    REQUIRE(FR_RESERVE(corpus->inputs, corpus->capacity, corpus->count + 1));
    corpus->inputs[corpus->count++] = (fr_text){fuzz_exact_copy((fuzz_input){bytes, size}), size};
}

static fr_text read_file(const char *path)
{
    fr_text file;
    fr_error error;
    if (fr_read_bytes(path, MAX_FILE, &file, &error) != FR_OK)
        fuzz_fail(__FILE__, __LINE__, error.message);
    return file;
}

void fuzz_add_file(fuzz_corpus *corpus, const char *path)
{
    fr_text file = read_file(path);
    fuzz_add(corpus, file.data, file.size);
    fr_text_free(&file);
}

static void add_each_seed(fuzz_corpus *corpus, const char *path)
{
    static const char END[] = "\n====\n";
    fr_text file = read_file(path);
    const char *seed = file.data;
    for (const char *end; (end = strstr(seed, END)); seed = end + strlen(END))
        fuzz_add(corpus, seed, (size_t)(end - seed));
    REQUIRE(*seed == '\0');
    fr_text_free(&file);
}

void fuzz_add_seeds(fuzz_corpus *corpus, const fuzz_target *target)
{
    fr_buffer path = {0};
    fr_buffer_printf(&path, "%s/seeds/%s.txt", FUZZ_FOLDER, target->name);
    if (fr_path_exists(path.data)) add_each_seed(corpus, path.data);
    if (target->make_seeds) target->make_seeds(corpus);
    REQUIRE(corpus->count > 0);
    fr_buffer_free(&path);
}

void fuzz_add_findings(fuzz_corpus *corpus, const fuzz_target *target)
{
    fr_buffer pattern = {0};
    fr_buffer_printf(&pattern, "%s/found/%s/*", FUZZ_FOLDER, target->name);
    glob_t found = {0};
    glob(pattern.data, 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) fuzz_add_file(corpus, found.gl_pathv[i]);
    globfree(&found);
    fr_buffer_free(&pattern);
}

void fuzz_corpus_free(fuzz_corpus *corpus)
{
    for (size_t i = 0; i < corpus->count; i++) fr_free(corpus->inputs[i].data);
    fr_free(corpus->inputs);
    *corpus = (fuzz_corpus){0};
}
