/* tokenizer.c - a folder's tokenizer files, and the same tokenizer as GGUF. The parts of an input
 * are a text to tokenize, and then the files. */
#include <sys/stat.h>

#include "models.h"
#include "support/testing.h"
#include "tokenizer/write_gguf.h"

static const char *const FILES[] = {
    "tokenizer/tokenizer.json",
    "tokenizer/tokenizer_config.json",
    "tokenizer/special_tokens_map.json",
    "tokenizer/generation_config.json",
    "tokenizer/config.json",
    "tokenizer/chat_template.jinja",
};

static struct {
    const char *folder, *gguf, *files[FR_COUNT_OF(FILES)];
} paths;

static void make_folder(void)
{
    paths.folder = scratch_path("tokenizer");
    paths.gguf = scratch_path("tokenizer.gguf");
    for (size_t i = 0; i < FR_COUNT_OF(FILES); i++) paths.files[i] = scratch_path(FILES[i]);
    REQUIRE(mkdir(paths.folder, 0700) == 0);
}

/* What we agree to write, we must be able to read. */
static void convert(const fr_tokenizer *tokenizer, fuzz_input text)
{
    fr_error error;
    fr_gguf_writer *writer;
    REQUIRE(fr_gguf_writer_create(paths.gguf, &writer, NULL) == FR_OK);
    const size_t size = fr_tokenizer_get_info(tokenizer)->vocabulary;
    const bool written = SUCCEEDS(fr_tokenizer_write_gguf(tokenizer, "", size, writer, &error)) &&
                         SUCCEEDS(fr_gguf_writer_commit(writer, &error));
    fr_gguf_writer_close(writer);
    if (!written) return;
    fr_tokenizer *converted;
    if (fr_tokenizer_open(paths.gguf, &converted, &error) != FR_OK)
        fuzz_fail(__FILE__, __LINE__, error.message);
    fuzz_use_tokenizer(converted, text);
    fr_tokenizer_close(converted);
}

static bool run(fuzz_input input)
{
    if (!paths.folder) make_folder();
    const fuzz_input text = fuzz_take_part(&input);
    for (size_t i = 0; i < FR_COUNT_OF(FILES); i++)
        fuzz_write_part(paths.files[i], fuzz_take_part(&input));
    fr_error error;
    fr_tokenizer *tokenizer;
    if (!SUCCEEDS(fr_tokenizer_open(paths.folder, &tokenizer, &error))) return false;
    /* One large id makes a vocabulary that takes seconds to go through. */
    if (fr_tokenizer_get_info(tokenizer)->vocabulary < 2000) {
        fuzz_use_tokenizer(tokenizer, text);
        convert(tokenizer, text);
    }
    fr_tokenizer_close(tokenizer);
    return true;
}

const fuzz_target FUZZ_TOKENIZER = {"tokenizer", run, NULL, 1000};
