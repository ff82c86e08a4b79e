/* session.h - a loaded model with its engine, answering one prompt after another. */
#pragma once

#include "sampling.h"

typedef struct session {
    const arguments *given;
    sampling sampling;
    fr_request_options options;
    fr_model *model;
    fr_engine *engine;
    fr_chat *chat; /* NULL with --raw */
} session;

/* `s` must be closed even if this fails. */
fr_status open_session(const arguments *given, session *s, fr_error *error);
void close_session(session *s);

/* One line about the model and its context. */
void describe_session(const session *s);

/* The prompt for turns that alternate between the user and the assistant. */
fr_status tokenize_turns(const session *s, const fr_text *turns, size_t count, fr_tokens *prompt,
                         fr_error *error);

/* Streams the answer to standard output, or prints it as JSON, and then one line of statistics.
 * Ctrl-C cancels the request. The caller frees it, even after a failure. */
fr_status answer(session *s, fr_request *request, fr_error *error);

/* From here on Ctrl-C no longer ends the program. */
void catch_interrupts(void);
