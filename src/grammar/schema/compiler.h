/* compiler.h - the state that the stages of one compilation share.
 *
 *   read.c       keywords (keywords_*.c) become a term
 *   scalars.c    a term's strings and numbers become one regular expression each
 *   clauses.c    its arrays and objects are split into alternatives that hold no further choice
 *   arrays.c, objects.c   each of those becomes rules, which ask for the symbols of inner terms
 *   notation.c   how keys, scalars and punctuation are written, in JSON or in a call format
 *   arguments.c  what is particular to a tool's schema */
#pragma once

#include "grammar/schema/schema.h"
#include "grammar/schema/spelling.h"
#include "grammar/schema/term.h"

enum { FR_SCHEMA_MAX_STATES = 100000 }; /* of one array or object */

/* All punctuation includes the whitespace that may go with it. */
typedef struct fr_brackets {
    fr_symbol open, comma, close, empty;
} fr_brackets;

typedef struct fr_notation {
    const fr_raw_syntax *raw; /* NULL for JSON */
    fr_brackets array, object;
    fr_symbol colon;
    bool python; /* its constants and strings in single quotes are allowed too */
} fr_notation;

typedef struct fr_schema_compiler {
    fr_terms *terms;
    fr_grammar_builder *builder;
    fr_speller spellers[FR_QUOTINGS]; /* Python's is set up only with its notation */
    fr_speller *speller;              /* the first, except while other strings are being built */
    fr_expr any_number;
    fr_notation notation;   /* of every value that fr_compile_term gives */
    fr_expr unspellable;    /* texts that hold the sequence which would end a raw value */
    bool any_order;         /* of an object's keys */
    fr_term_list undefined; /* terms whose rules are handed out, but not yet written */
    unsigned probe_depth;
} fr_schema_compiler;

/* Sets up for JSON. The compiler must not move afterwards. */
void fr_schema_compiler_init(fr_schema_compiler *compiler, fr_grammar_builder *builder,
                             fr_terms *terms, bool compact);

/* Writes the rules that were handed out, and returns the first failure, naming its keyword. */
fr_status fr_schema_compiler_finish(fr_schema_compiler *compiler, fr_error *error);

/* The symbol for the values that match `term`. */
fr_symbol fr_compile_term(fr_schema_compiler *compiler, fr_term term);

/* `facts` is one clause. */
fr_symbol fr_compile_array(fr_schema_compiler *compiler, const fr_term_list *facts);
fr_symbol fr_compile_object(fr_schema_compiler *compiler, const fr_notation *notation,
                            const fr_term_list *facts);

/* A term's objects, in a notation that may differ from that of their values. */
fr_symbol fr_compile_objects(fr_schema_compiler *compiler, const fr_notation *notation,
                             fr_term term);

/* A count less `used`, stopping at zero. No maximum stays none. */
static inline uint32_t fr_count_left(uint32_t count, size_t used)
{
    if (count == FR_NO_MAXIMUM) return count;
    return count > used ? count - (uint32_t)used : 0;
}
