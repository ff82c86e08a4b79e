/* prefixes.h - engines that share a prefix cache, and a look into its folder. */
#pragma once

#include "forerun_tools.h"

/* Makes a new name in the scratch folder each time. */
const char *fresh_folder(void);

/* `folder` may be NULL. There are no drafters. */
fr_engine_options options_for_folder(const char *folder);
fr_engine *engine_with(const fr_model *model, fr_engine_options options);

/* Tokens that the tiny models have, of which none is special. */
void random_words(uint64_t seed, fr_token *tokens, size_t count);

enum { SHORT_ANSWER = 6 };

typedef struct served {
    uint64_t bits; /* of its tokens and log-probabilities */
    size_t cached;
    size_t restored;
    size_t drafted;
    size_t accepted;
    fr_token tokens[SHORT_ANSWER];
} served;

fr_request_options short_answer(void);

/* Runs the engine until the request has finished, and frees that. */
served await_answer(fr_engine *engine, fr_request *request);
served ask(fr_engine *engine, const fr_token *prompt, size_t count, fr_request_options options);

/* The same with short_answer, on an engine of its own. */
served ask_anew(const fr_model *model, fr_engine_options options, const fr_token *prompt,
                size_t count);

/* Takes all the steps of a slot's transfer, and frees it. `done` gets no tokens. */
fr_status finish_transfer(fr_slot_transfer *transfer, fr_slot_progress *done, fr_error *error);
fr_status save_slot(fr_engine *engine, const fr_token *tokens, size_t count, const char *path,
                    fr_slot_progress *done, fr_error *error);
fr_status restore_slot(fr_engine *engine, const fr_request_options *options, const char *path,
                       fr_slot_progress *done, fr_error *error);

/* The files that match a pattern of the shell's. `visit` may be NULL. */
typedef struct file_count {
    size_t files;
    uint64_t bytes;
} file_count;

file_count each_file(const char *folder, const char *pattern, void (*visit)(const char *path));

/* A negative offset counts from the end. */
void flip_byte(const char *path, long offset);
