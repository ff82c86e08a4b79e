#include "support/prefixes.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/error.h"
#include "support/testing.h"
#include "support/tiny_model.h"

const char *fresh_folder(void)
{
    static unsigned made;
    char name[32];
    snprintf(name, sizeof name, "prefixes-%u", made++);
    return scratch_path(name);
}

fr_engine_options options_for_folder(const char *folder)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.spec = "none";
    options.threads = 1;
    options.context = TINY_CONTEXT;
    options.sequences = 2;
    options.checkpoint_mib = 8;
    options.prefix_cache = folder;
    return options;
}

fr_engine *engine_with(const fr_model *model, fr_engine_options options)
{
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(model, &options, &engine, &error));
    return engine;
}

void random_words(uint64_t seed, fr_token *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tokens[i] = TINY_FIRST_BYTE + (fr_token)random_below(&seed, 250);
}

fr_request_options short_answer(void)
{
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = SHORT_ANSWER;
    options.ignore_eos = true;
    return options;
}

served await_answer(fr_engine *engine, fr_request *request)
{
    fr_error error;
    const fr_result *r = fr_request_result(request);
    while (!r->finish) assert_ok(fr_engine_step(engine, &error));
    assert_int_equal(r->token_count, SHORT_ANSWER);
    served s = {.cached = r->prompt_cached,
                .restored = r->prompt_restored,
                .drafted = r->drafted,
                .accepted = r->drafts_accepted};
    memcpy(s.tokens, r->tokens, sizeof s.tokens);
    s.bits = hash_bytes(hash_bytes(0, s.tokens, sizeof s.tokens), r->logprobs,
                        SHORT_ANSWER * sizeof(float));
    fr_request_free(request);
    return s;
}

served ask(fr_engine *engine, const fr_token *prompt, size_t count, fr_request_options options)
{
    fr_error error;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, prompt, count, &options, &request, &error));
    return await_answer(engine, request);
}

served ask_anew(const fr_model *model, fr_engine_options options, const fr_token *prompt,
                size_t count)
{
    fr_engine *engine = engine_with(model, options);
    const served s = ask(engine, prompt, count, short_answer());
    fr_engine_free(engine);
    return s;
}

fr_status finish_transfer(fr_slot_transfer *transfer, fr_slot_progress *done, fr_error *error)
{
    const fr_slot_progress *progress = fr_slot_transfer_progress(transfer);
    fr_status status = FR_OK;
    while (progress->turn != FR_SLOT_OVER) status = fr_slot_transfer_step(transfer, error);
    *done = *progress;
    done->tokens = NULL;
    fr_slot_transfer_free(transfer);
    return status;
}

fr_status save_slot(fr_engine *engine, const fr_token *tokens, size_t count, const char *path,
                    fr_slot_progress *done, fr_error *error)
{
    fr_slot_transfer *transfer = NULL;
    FR_TRY(fr_engine_save_slot(engine, tokens, count, NULL, path, UINT64_MAX, &transfer, error));
    return finish_transfer(transfer, done, error);
}

fr_status restore_slot(fr_engine *engine, const fr_request_options *options, const char *path,
                       fr_slot_progress *done, fr_error *error)
{
    fr_slot_transfer *transfer = NULL;
    FR_TRY(fr_engine_restore_slot(engine, options, path, &transfer, error));
    return finish_transfer(transfer, done, error);
}

file_count each_file(const char *folder, const char *pattern, void (*visit)(const char *path))
{
    char all[PATH_MAX];
    snprintf(all, sizeof all, "%s/%s", folder, pattern);
    glob_t found = {0};
    glob(all, 0, NULL, &found);
    file_count count = {0};
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat info;
        if (lstat(found.gl_pathv[i], &info) != 0) continue;
        count.files++;
        count.bytes += (uint64_t)info.st_size;
        if (visit) visit(found.gl_pathv[i]);
    }
    globfree(&found);
    return count;
}

void flip_byte(const char *path, long offset)
{
    FILE *file = fopen(path, "r+b");
    assert_non_null(file);
    fseek(file, offset, offset < 0 ? SEEK_END : SEEK_SET);
    const int byte = fgetc(file);
    fseek(file, -1, SEEK_CUR);
    fputc(byte ^ 1, file);
    assert_int_equal(fclose(file), 0);
}
