/* scalars.h - the strings or the numbers of a term, as one regular expression. */
#pragma once

#include "grammar/schema/compiler.h"

/* Some formats can only be approximated, so each question says which way it may err. */
typedef enum fr_approximation {
    FR_INNER_BOUND, /* only what surely matches: what may be generated */
    FR_OUTER_BOUND, /* all that might match: what a proof of emptiness has to rule out */
} fr_approximation;

/* `type` is FR_NUMBERS or FR_STRINGS. Strings come without their quotes. */
fr_expr fr_scalar_language(fr_schema_compiler *compiler, fr_term term, unsigned type,
                           fr_approximation bound);

/* True only if no value of the type matches. */
bool fr_scalar_is_empty(fr_schema_compiler *compiler, fr_term term, unsigned type);

/* Whether the string of the EQUALS term `string` matches. */
bool fr_string_matches(fr_schema_compiler *compiler, fr_term term, fr_term string,
                       fr_approximation bound);

/* If enum or const limits the values of the type, appends an EQUALS term for each, perhaps with
 * repeats. Numbers that other keywords rule out may be among them; such strings are not. */
bool fr_scalar_candidates(fr_schema_compiler *compiler, fr_term term, unsigned type,
                          fr_approximation bound, fr_term_list *found);

/* Where keywords may be left out, blames one of `term` if a text of `expr` is hard to find. That
 * search could otherwise fail the grammar of all the tools, and name nothing. Returns `expr`. */
fr_expr fr_scalar_decided(fr_schema_compiler *compiler, fr_term term, unsigned type, fr_expr expr);

/* What may be generated, without quotes. */
fr_expr fr_string_language(fr_schema_compiler *compiler, fr_term term, fr_quoting quoting);

/* The same as rules, whose lexemes lie within `lexemes`. False unless a recursive grammar is all
 * that constrains the term's strings, as only then are rules needed. */
bool fr_string_rules(fr_schema_compiler *compiler, fr_term term, fr_quoting quoting,
                     fr_expr lexemes, fr_symbol *symbol);
