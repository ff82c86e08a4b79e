/* lexicon.h - one tokenizer, as the bridge between two needs it: from tokens to bytes and back, for
 * pieces of text that may start or end anywhere, even inside a character. A special token is just
 * its spelling here, since nothing but guesses can come of it. */
#pragma once

#include "base/buffer.h"
#include "grammar/match/trie.h"
#include "tokenizer/bpe.h"

/* More text changes at most this many of the last tokens, as far as we care. */
enum { FR_LOOSE_TOKENS = 3 };

typedef struct fr_bytes {
    const char *data;
    size_t size;
} fr_bytes;

typedef struct fr_lexicon {
    const fr_token_index *index; /* the tokenizer's own, so there is nothing to free */
    bool adds_space;             /* at the start of a text, as SentencePiece does */
} fr_lexicon;

fr_status fr_lexicon_init(fr_lexicon *lexicon, const fr_tokenizer *tokenizer, fr_error *error);

/* Both take any id. One that is not in use has no bytes. */
fr_bytes fr_spelling(const fr_lexicon *lexicon, fr_token token);
bool fr_spells_special(const fr_lexicon *lexicon, fr_token token);

/* Appends the tokens' bytes. A run of one special token, as stands for an image, counts once. */
void fr_spell(const fr_lexicon *lexicon, const fr_token *tokens, size_t count, fr_buffer *text);

/* The tokens that start with some text, by class. End tokens are not among them. */
typedef struct fr_completions {
    const fr_token *tokens[FR_TOKEN_END];
    size_t counts[FR_TOKEN_END];
    size_t total;
} fr_completions;

fr_completions fr_lexicon_complete(const fr_lexicon *lexicon, fr_bytes start);

/* The one token that `first` and then `second` make, or FR_NO_TOKEN. */
fr_token fr_lexicon_find(const fr_lexicon *lexicon, fr_bytes first, fr_bytes second);

/* Adds text to a list, splitting its last tokens anew but never the first `fixed`. A line's end is
 * split as if a word followed. When out of memory it returns false, and the list is as it was. */
bool fr_lexicon_append(const fr_lexicon *lexicon, fr_token_list *list, size_t fixed, fr_bytes text);
