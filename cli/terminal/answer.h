/* answer.h - an answer as `run` shows it: content and calls on standard output, and reasoning and
 * figures on standard error. */
#pragma once

#include "base/error.h"

/* Set the first group, and leave the rest 0. */
typedef struct answer_view {
    bool json;
    bool has_tools;
    bool drafts; /* colour each token by the drafter that guessed it */
    bool verbose;
    bool quiet; /* no figures, unless the answer was cut */
    bool hides_reasoning;

    /* How much has been shown. */
    size_t content_size;
    size_t reasoning_size;
    size_t tokens;
    bool reasoning_open; /* its last line is not yet ended */
} answer_view;

/* Shows what is new since the last call. */
void show_answer(answer_view *view, const fr_completion_info *answer);

/* Ends the open line and prints the calls, or else prints all as JSON. Figures follow unless
 * `status`, which is how the steps ended, is a failure. That is then returned. */
fr_status finish_answer(answer_view *view, const fr_runtime_info *runtime,
                        const fr_completion_info *answer, fr_status status, fr_error *error);
