/* prompt.h - what a prompt has besides its tokens: spans from images, and the ends of messages. */
#pragma once

#include "engine/scheduler.h"
#include "model/runner.h"
#include "vision/images.h"

/* It points into the request's images. For plain text it is {0}. */
typedef struct fr_prompt {
    const fr_kv_span *spans;
    const fr_span_source *sources;
    size_t span_count;
    size_t end; /* of the last span */
} fr_prompt;

/* Takes the spans of `images`, which may be NULL, that lie within the tokens. Refuses what the
 * model cannot run in this context, and in passes of `rows`. */
fr_status fr_prompt_read(fr_prompt *prompt, const fr_model *model, fr_tokens tokens,
                         const fr_images *images, size_t context, size_t rows, fr_error *error);

/* Sets the `message_ends` of a sequence that has the prompt's tokens. */
void fr_prompt_find_message_ends(const fr_prompt *prompt, const fr_tokenizer *tokenizer,
                                 fr_sequence *s);

/* The first span that ends past a position, or the count of spans. */
size_t fr_prompt_span_from(const fr_prompt *prompt, size_t position);

/* The input at a position of the prompt, or of the text after it, without any embedding. */
fr_input_row fr_prompt_row(const fr_prompt *prompt, fr_token token, size_t position, bool output);
