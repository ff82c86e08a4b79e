/* detokenizer.h - turns tokens into text one at a time, never splitting a character. */
#pragma once

#include "base/buffer.h"

typedef struct fr_detokenizer {
    const fr_tokenizer *tokenizer;
    unsigned flags; /* FR_DETOKENIZE_* */
    bool at_start;
    bool raw;        /* passes bytes on as they are */
    uint8_t held[4]; /* the first bytes of an unfinished character */
    size_t held_size;
} fr_detokenizer;

/* `previous` is the token that the text follows, or -1. SentencePiece drops the space that it put
 * at the start of a text, so it matters whether this is one: it is, after -1 or a special token
 * other than the one that opens the middle of an infill. */
fr_detokenizer fr_detokenizer_start(const fr_tokenizer *tokenizer, unsigned flags,
                                    fr_token previous);

/* Appends the characters that `token` completes. An id past the vocabulary adds nothing. */
void fr_detokenizer_push(fr_detokenizer *self, fr_token token, fr_buffer *text);

/* Ends the text: an unfinished character becomes U+FFFD. */
void fr_detokenizer_flush(fr_detokenizer *self, fr_buffer *text);

/* Appends the token's own bytes, which may be part of a character, and tells whether it is special.
 * A special token gives its spelling. */
bool fr_token_bytes(const fr_tokenizer *tokenizer, fr_token token, fr_buffer *bytes);

/* Whether the text of `start` is how that of `whole` begins. A special token has no text. */
bool fr_token_starts_with(const fr_tokenizer *tokenizer, fr_token whole, fr_token start);
