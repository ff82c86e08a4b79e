/* compiler.h - the state that the stages of one compilation share.
 *
 *   read.c       keywords (keywords_*.c) become a term
 *   scalars.c    a term's strings and numbers become one regular expression each
 *   clauses.c    its arrays and objects are split into alternatives that hold no further choice
 *   arrays.c, objects.c   each of those becomes rules, which ask for the symbols of inner terms */
#pragma once

#include "grammar/builder.h"
#include "grammar/schema/spelling.h"
#include "grammar/schema/term.h"

enum { FR_SCHEMA_MAX_STATES = 100000 }; /* of one array or object */

typedef struct fr_brackets {
    fr_symbol open, close, empty;
} fr_brackets;

typedef struct fr_compiler {
    fr_terms *terms;
    fr_builder *builder;
    fr_speller speller;
    fr_expr any_number;
    fr_symbol comma, colon; /* all punctuation includes the whitespace that may go with it */
    fr_brackets array, object;
    fr_term_list undefined; /* terms whose rules are handed out, but not yet written */
    unsigned probe_depth;
} fr_compiler;

/* The symbol for the values that match `term`. */
fr_symbol fr_compile_term(fr_compiler *compiler, fr_term term);

/* `facts` is one clause. */
fr_symbol fr_compile_array(fr_compiler *compiler, const fr_term_list *facts);
fr_symbol fr_compile_object(fr_compiler *compiler, const fr_term_list *facts);

/* What follows an item or a member: the closing bracket if `complete`, or a comma and `more`. */
fr_symbol fr_compile_rest(fr_compiler *compiler, const fr_brackets *brackets, bool complete,
                          fr_symbol more);

/* The whole container. `inside` matches one entry or more, and the closing bracket. */
fr_symbol fr_compile_brackets(fr_compiler *compiler, const fr_brackets *brackets, bool may_be_empty,
                              fr_symbol inside);

/* From `min` to `max` entries with commas between, but at least one. */
fr_symbol fr_compile_list(fr_compiler *compiler, fr_symbol entry, uint32_t min, uint32_t max);

/* A count less `used`, stopping at zero. No maximum stays none. */
static inline uint32_t fr_count_left(uint32_t count, size_t used)
{
    if (count == FR_NO_MAXIMUM) return count;
    return count > used ? count - (uint32_t)used : 0;
}
