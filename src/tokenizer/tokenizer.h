/* tokenizer.h - what the rest of the library needs of a tokenizer, beyond the public functions. */
#pragma once

#include "format/checkpoint.h"

/* The tokenizer keeps nothing of the checkpoint. */
fr_status fr_tokenizer_load(const fr_checkpoint *checkpoint, fr_tokenizer **tokenizer,
                            fr_error *error);

/* One more than the highest id. A model's own vocabulary may be padded past it. */
size_t fr_tokenizer_size(const fr_tokenizer *tokenizer);

/* Of the ordinary tokens alone, since formats and fine-tunes differ in their padding and special
 * ones. Saved n-gram caches hold it, so it may never change. */
uint64_t fr_tokenizer_hash(const fr_tokenizer *tokenizer);

/* The tokens that end an answer. */
const fr_token *fr_tokenizer_end_tokens(const fr_tokenizer *tokenizer, size_t *count);

/* Whether one of them is spelled so. */
bool fr_tokenizer_is_end(const fr_tokenizer *tokenizer, const char *text);

/* The tokens that the model's files ban from every answer, or with `first` those that they ban only
 * at its start. An id may lie past any vocabulary. */
const fr_token *fr_tokenizer_suppressed(const fr_tokenizer *tokenizer, bool first, size_t *count);

/* The spelling of "bos_token", "eos_token", "unk_token", "pad_token" and the like, or NULL. */
const char *fr_tokenizer_named_token(const fr_tokenizer *tokenizer, const char *name);

/* Whether a token of this spelling starts a prompt for filling in the middle. */
bool fr_spells_infill_prefix(const char *spelling);

/* The Jinja source called `name` ("default", "tool_use"), or NULL. */
const char *fr_tokenizer_chat_template(const fr_tokenizer *tokenizer, const char *name);

/* The first field of an index that a higher layer derives from a tokenizer once, and leaves with it
 * to be shared and freed. */
typedef struct fr_tokenizer_index {
    void (*destroy)(struct fr_tokenizer_index *index);
} fr_tokenizer_index;

/* Stores `index` unless it is NULL or another thread was first, in which case it is destroyed.
 * Returns the one that is stored, or NULL. */
const fr_tokenizer_index *fr_tokenizer_share_index(const fr_tokenizer *tokenizer,
                                                   fr_tokenizer_index *index);

typedef struct fr_byte_range {
    size_t start;
    size_t end;
} fr_byte_range;

/* fr_tokenize, except that no special token may overlap a `plain` span. The spans are sorted and
 * disjoint. Ordinary text merges across their edges as usual. */
fr_status fr_tokenize_spans(const fr_tokenizer *tokenizer, const char *text, size_t size,
                            const fr_byte_range *plain, size_t plain_count, unsigned flags,
                            fr_tokens *tokens, fr_error *error);

/* fr_tokenize for text that continues other text: without the space that SentencePiece puts first.
 */
fr_status fr_tokenize_continuation(const fr_tokenizer *tokenizer, const char *text, size_t size,
                                   unsigned flags, fr_tokens *tokens, fr_error *error);

/* How many tokens fr_tokenizer_frame adds to one text, or to a pair. */
size_t fr_tokenizer_frame_size(const fr_tokenizer *tokenizer, bool pair);

/* How many special tokens close a text, if `framed` ends with them, and otherwise 0. */
size_t fr_tokenizer_closing_size(const fr_tokenizer *tokenizer, const fr_tokens *framed);

/* Puts the model's special tokens around the ids of one text, or of two unless `second` is NULL.
 * The tokens from `*second_type_from` on have token type 1, and the others 0. It may be NULL. */
fr_status fr_tokenizer_frame(const fr_tokenizer *tokenizer, const fr_tokens *first,
                             const fr_tokens *second, fr_tokens *framed, size_t *second_type_from,
                             fr_error *error);
