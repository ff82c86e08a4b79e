/* answer_grammar.h - the grammar of a whole answer: reasoning, text and calls.
 *
 * Reasoning and free text are part of the grammar, as "anything but the marker that ends it". So
 * a trigger inside reasoning binds the model to nothing, and each switch falls on its exact byte.
 */
#pragma once

#include "chat/calls/plan.h"

enum { FR_MAX_WARNINGS = 32 }; /* the last of which says that there are more */

/* What the tools' schemas ask for and the grammar does not enforce. */
typedef struct fr_grammar_warnings {
    const char *items[FR_MAX_WARNINGS];
    size_t count;
    fr_arena arena;
    bool failed; /* for lack of memory */
} fr_grammar_warnings;

bool fr_chat_plan_needs_grammar(const fr_chat_plan *plan);

/* The grammars of recent plans, since an agent sends the same tools every turn. One that is reused
 * also keeps the states and masks that it has built. Thread-safe. */
typedef struct fr_grammar_cache fr_grammar_cache;

typedef struct fr_cached_grammar {
    fr_grammar *grammar;
    fr_grammar *steered; /* the part of that in which calls have the usual spacing; or NULL */
    fr_grammar_warnings warnings;
    fr_buffer key;
    size_t bytes; /* 0 unless it was made under a quota */
    _Atomic size_t holders;
} fr_cached_grammar;

/* NULL when out of memory. */
fr_grammar_cache *fr_grammar_cache_create(const fr_tokenizer *tokenizer);
void fr_grammar_cache_free(fr_grammar_cache *cache);

/* The result stays valid until it is released, even if the cache forgets it. Owners share none,
 * since the time that a grammar takes tells who has used it, and for what text. */
fr_status fr_grammar_cache_get(fr_grammar_cache *cache, uint64_t owner, const fr_chat_plan *plan,
                               fr_cached_grammar **cached, fr_error *error);
void fr_cached_grammar_release(fr_cached_grammar *cached);
