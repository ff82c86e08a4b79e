/* output.h - from a request's logits to its result: the draws, the text, and why it ends.
 *
 * It knows nothing of passes, pages or guesses. For the engine's thread only. */
#pragma once

#include "engine/request.h"

typedef struct fr_output fr_output;

/* It gives the sequence its `tokens`, and adds to them. Of `result`, it writes all that tells of
 * the answer. All three must outlive it, and it must be freed even if this fails. */
fr_status fr_output_create(const fr_request_env *env, fr_tokens prompt,
                           const fr_request_options *options, fr_sequence *sequence,
                           fr_result *result, fr_output **output, fr_error *error);
void fr_output_free(fr_output *output);

/* It lasts until the output is closed. */
fr_chain *fr_output_chain(fr_output *output);

/* How many more tokens it may take. */
size_t fr_output_room(const fr_output *output);

/* The log-probability of the prompt's next token, with the bits that generating it would report. */
fr_status fr_output_score(fr_output *output, fr_logits *logits, fr_error *error);

/* Draws the next token and adds it. That may finish the result, and a failure does. If `defers`, or
 * if the draw outruns its pace, the sequence is left `deferred` instead. */
fr_status fr_output_draw(fr_output *output, fr_logits *logits, const fr_proposal *proposal,
                         bool defers, fr_error *error);

/* Names the drafter that guessed one of the answer's tokens. */
void fr_output_credit(fr_output *output, size_t token, const char *drafter);

/* Starts a deferred draw on a thread, unless the sequence's group has one under way. */
void fr_output_start_draw(fr_output *output);

/* Adds the token of a deferred draw, once that is done and the sequence is not held. */
fr_status fr_output_collect_draw(fr_output *output, fr_error *error);

/* These two finish the result. The first passes the failure on. */
fr_status fr_output_fail(fr_output *output, const fr_error *failure, fr_error *error);
void fr_output_cancel(fr_output *output);

/* Once it has finished, lets go of all but what the result points to. */
void fr_output_close(fr_output *output);
