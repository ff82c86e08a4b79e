/* spelling.h - how characters are written between the quotes of a string, or in a raw one.
 *
 * No spelling is a prefix of another, so intersecting or complementing spelled strings does the
 * same to the decoded ones. That is why a lone surrogate escape is never a character here. */
#pragma once

#include "grammar/builder.h"

typedef enum fr_escapes {
    FR_USUAL_ESCAPES, /* sets of printable ASCII get no \u escapes, so that names stay forced text
                       */
    FR_ALL_ESCAPES,   /* needed wherever a string is being ruled out */
} fr_escapes;

typedef enum fr_quoting {
    FR_AS_JSON,
    FR_AS_RAW, /* each character stands for itself */
    /* Python's string in single quotes. Line breaks and tabs may also stand as they are, since
     * templates print past calls so. */
    FR_AS_PYTHON,
    FR_QUOTINGS,
} fr_quoting;

typedef struct fr_speller {
    fr_grammar_builder *builder;
    fr_quoting quoting;
    fr_expr character; /* any one, in every spelling */
    fr_expr any_text;
    fr_expr ascii[2][128]; /* by spelling; NOTHING until first used */
} fr_speller;

void fr_speller_init(fr_speller *speller, fr_grammar_builder *builder, fr_quoting quoting);

/* Exactly the characters of `text`, which is UTF-8. `scratch` has room for `size` expressions. */
fr_expr fr_spell_text(fr_speller *speller, const char *text, size_t size, fr_escapes spelling,
                      fr_expr *scratch);

/* The strings in which an ECMAScript regular expression finds a match. */
fr_status fr_spell_pattern(fr_speller *speller, const char *pattern, size_t size,
                           fr_escapes spelling, fr_expr *expr, fr_error *error);

/* The strings of a Lark grammar or a regular expression. No lexeme lies outside `lexemes`. */
fr_status fr_spell_grammar(fr_speller *speller, fr_grammar_kind kind, const char *text, size_t size,
                           fr_escapes spelling, fr_expr lexemes, fr_symbol *symbol,
                           fr_error *error);
