#include "grammar/schema/notation.h"

#include <string.h>

#include "grammar/schema/numbers.h"
#include "grammar/schema/scalars.h"

enum { MAX_BLANKS = 8, MAX_LINE_BREAKS = 2, MAX_INDENT = 80, MAX_TABS = 16 };

/* ---- Punctuation ---- */

static fr_expr whitespace(fr_grammar_builder *b)
{
    const fr_expr blank = fr_expr_byte_of(b, " \t");
    const fr_expr line_break = FR_OR(b, fr_expr_text(b, "\n"), fr_expr_text(b, "\r\n"));
    const fr_expr indent = FR_OR(b, fr_expr_repeat(b, fr_expr_text(b, " "), 0, MAX_INDENT),
                                 fr_expr_repeat(b, fr_expr_text(b, "\t"), 0, MAX_TABS));
    const fr_expr new_line =
        FR_CONCAT(b, fr_expr_repeat(b, line_break, 1, MAX_LINE_BREAKS), indent);
    return FR_CONCAT(b, fr_expr_repeat(b, blank, 0, MAX_BLANKS), FR_OR(b, FR_EXPR_EMPTY, new_line));
}

/* A model that would rather close the value pads before a comma, so little may stand there. */
static fr_symbol separator(fr_grammar_builder *b, const char *text, fr_expr space)
{
    const fr_expr before =
        space == FR_EXPR_EMPTY ? space : FR_OR(b, FR_EXPR_EMPTY, fr_expr_text(b, " "));
    return fr_symbol_terminal(b, FR_CONCAT(b, before, fr_expr_text(b, text), space));
}

static fr_brackets brackets_of(fr_grammar_builder *b, const char *pair, fr_expr space,
                               fr_symbol comma)
{
    const fr_expr open = FR_CONCAT(b, fr_expr_literal(b, pair, 1), space);
    const fr_expr close = fr_expr_literal(b, pair + 1, 1);
    return (fr_brackets){.open = fr_symbol_terminal(b, open),
                         .comma = comma,
                         .close = fr_symbol_terminal(b, FR_CONCAT(b, space, close)),
                         .empty = fr_symbol_terminal(b, FR_CONCAT(b, open, close))};
}

fr_notation fr_notation_json(fr_grammar_builder *b, bool compact)
{
    const fr_expr space = compact ? FR_EXPR_EMPTY : whitespace(b);
    const fr_symbol comma = separator(b, ",", space);
    return (fr_notation){.array = brackets_of(b, "[]", space, comma),
                         .object = brackets_of(b, "{}", space, comma),
                         .colon = separator(b, ":", space)};
}

/* Whitespace before a closing bracket stays free, since a model may be ending its value with it. */
fr_notation fr_notation_one_line(fr_grammar_builder *b)
{
    const fr_notation any = fr_notation_json(b, false);
    const fr_symbol comma = fr_symbol_terminal(b, fr_expr_text(b, ", "));
    fr_notation made = {.array = brackets_of(b, "[]", FR_EXPR_EMPTY, comma),
                        .object = brackets_of(b, "{}", FR_EXPR_EMPTY, comma),
                        .colon = fr_symbol_terminal(b, fr_expr_text(b, ": "))};
    made.array.close = any.array.close;
    made.object.close = any.object.close;
    return made;
}

fr_notation fr_notation_raw(fr_grammar_builder *b, const fr_raw_syntax *syntax)
{
    const fr_symbol comma = fr_symbol_terminal(b, syntax->separator);
    if (syntax->tagged)
        return (fr_notation){.raw = syntax,
                             .object = {comma, comma, FR_SYMBOL_EMPTY, FR_SYMBOL_EMPTY}};
    return (fr_notation){.raw = syntax,
                         .array = brackets_of(b, "[]", FR_EXPR_EMPTY, comma),
                         .object = brackets_of(b, "{}", FR_EXPR_EMPTY, comma),
                         .colon = fr_symbol_terminal(b, syntax->before_value)};
}

fr_notation fr_notation_keywords(fr_grammar_builder *b, const fr_raw_syntax *syntax)
{
    const fr_expr space = whitespace(b);
    const fr_symbol close = fr_symbol_terminal(b, FR_CONCAT(b, space, fr_expr_text(b, ")")));
    return (fr_notation){
        .raw = syntax,
        .object = {fr_symbol_terminal(b, space), separator(b, ",", space), close, close},
        .colon = fr_symbol_terminal(b, syntax->before_value)};
}

fr_symbol fr_write_rest(fr_schema_compiler *c, const fr_brackets *brackets, bool complete,
                        fr_symbol more)
{
    const fr_symbol going_on = FR_SEQUENCE(c->builder, brackets->comma, more);
    return complete ? FR_CHOICE(c->builder, brackets->close, going_on) : going_on;
}

fr_symbol fr_write_brackets(fr_schema_compiler *c, const fr_brackets *brackets, bool may_be_empty,
                            fr_symbol inside)
{
    const fr_symbol filled = FR_SEQUENCE(c->builder, brackets->open, inside);
    return may_be_empty ? FR_CHOICE(c->builder, brackets->empty, filled) : filled;
}

fr_symbol fr_write_list(fr_schema_compiler *c, const fr_brackets *brackets, fr_symbol entry,
                        uint32_t min, uint32_t max)
{
    fr_grammar_builder *b = c->builder;
    const fr_symbol others = fr_symbol_repeat(b, FR_SEQUENCE(b, brackets->comma, entry),
                                              fr_count_left(min, 1), fr_count_left(max, 1));
    return FR_SEQUENCE(b, entry, others);
}

/* ---- Scalars ---- */

static fr_expr words(fr_schema_compiler *c, fr_term term, const char *null, const char *yes,
                     const char *no)
{
    fr_grammar_builder *b = c->builder;
    const unsigned types = fr_term_types(c->terms, term);
    return FR_OR(b, types & FR_NULLS ? fr_expr_text(b, null) : FR_EXPR_NOTHING,
                 types & FR_TRUES ? fr_expr_text(b, yes) : FR_EXPR_NOTHING,
                 types & FR_FALSES ? fr_expr_text(b, no) : FR_EXPR_NOTHING);
}

/* Templates print the values of past calls with these, so models do. */
static fr_expr python_words(fr_schema_compiler *c, fr_term term)
{
    return words(c, term, "None", "True", "False");
}

/* `strings` are those of `term`. Lists of them are common, swallow nothing by mistake, and seldom
 * need the intersection. */
static fr_expr spellable(fr_schema_compiler *c, fr_term term, fr_expr strings, fr_expr mistakable)
{
    if (c->unspellable == FR_EXPR_NOTHING) return strings;
    fr_term_list listed = {0};
    bool harmless = fr_scalar_candidates(c, term, FR_STRINGS, FR_OUTER_BOUND, &listed);
    if (harmless) mistakable = FR_EXPR_NOTHING;
    for (size_t i = 0; harmless && i < listed.count; i++) {
        const fr_fact *fact = fr_term_fact(c->terms, listed.items[i]);
        harmless = !memchr(fact->text, FR_MARKER_START, fact->size);
    }
    const fr_expr unwanted = fr_expr_or(c->builder, c->unspellable, mistakable);
    return harmless ? strings : fr_expr_and(c->builder, strings, fr_expr_not(c->builder, unwanted));
}

static fr_expr decided(fr_schema_compiler *c, fr_term term, fr_quoting quoting)
{
    return fr_scalar_decided(c, term, FR_STRINGS, fr_string_language(c, term, quoting));
}

static fr_expr quoted(fr_schema_compiler *c, const fr_raw_syntax *raw, fr_term term)
{
    fr_grammar_builder *b = c->builder;
    const fr_expr text = decided(c, term, raw ? FR_AS_RAW : FR_AS_JSON);
    if (raw)
        return FR_CONCAT(b, raw->before_string, spellable(c, term, text, raw->mistakable),
                         raw->value_end);
    const fr_expr quote = fr_expr_text(b, "\"");
    const fr_expr json = spellable(c, term, FR_CONCAT(b, quote, text, quote), FR_EXPR_NOTHING);
    if (!c->notation.python) return json;
    const fr_expr single = fr_expr_text(b, "'");
    return fr_expr_or(b, json, FR_CONCAT(b, single, decided(c, term, FR_AS_PYTHON), single));
}

static fr_symbol strings(fr_schema_compiler *c, fr_term term)
{
    fr_grammar_builder *b = c->builder;
    const fr_raw_syntax *raw = c->notation.raw;
    fr_symbol text;
    const fr_expr lexemes = fr_expr_not(b, c->unspellable);
    if (!fr_string_rules(c, term, raw ? FR_AS_RAW : FR_AS_JSON, lexemes, &text))
        return fr_symbol_terminal(b, quoted(c, raw, term));
    const fr_symbol quote = fr_symbol_terminal(b, raw ? raw->value_end : fr_expr_text(b, "\""));
    const fr_symbol usual = FR_SEQUENCE(b, quote, text, quote);
    if (!c->notation.python || !fr_string_rules(c, term, FR_AS_PYTHON, lexemes, &text))
        return usual;
    const fr_symbol single = fr_symbol_terminal(b, fr_expr_text(b, "'"));
    return FR_CHOICE(b, usual, FR_SEQUENCE(b, single, text, single));
}

static fr_expr unquoted(fr_schema_compiler *c, fr_term term, fr_expr spellings)
{
    const fr_expr numbers = fr_scalar_decided(
        c, term, FR_NUMBERS, fr_scalar_language(c, term, FR_NUMBERS, FR_INNER_BOUND));
    return FR_OR(c->builder, words(c, term, "null", "true", "false"),
                 c->notation.raw || c->notation.python ? python_words(c, term) : FR_EXPR_NOTHING,
                 fr_expr_and(c->builder, numbers, spellings));
}

fr_symbol fr_write_scalars(fr_schema_compiler *c, fr_term term)
{
    const fr_symbol others = fr_symbol_terminal(c->builder, unquoted(c, term, FR_EXPR_ANYTHING));
    return FR_CHOICE(c->builder, others, strings(c, term));
}

fr_expr fr_write_comparable(fr_schema_compiler *c, fr_term term)
{
    const fr_expr others = unquoted(c, term, fr_numbers_plain(c->builder));
    return fr_expr_or(c->builder, others, quoted(c, c->notation.raw, term));
}

/* ---- Members ---- */

fr_expr fr_write_key(fr_schema_compiler *c, const fr_notation *notation, fr_term name)
{
    const fr_raw_syntax *raw = notation->raw;
    if (!raw) return quoted(c, NULL, name);
    fr_grammar_builder *b = c->builder;
    const fr_expr keys = fr_string_language(c, name, FR_AS_RAW);
    const fr_fact *fact = fr_term_fact(c->terms, name);
    if (fact->kind != FR_FACT_EQUALS || fr_term_negated(name))
        return fr_expr_concat(b, fr_expr_and(b, keys, raw->keys), raw->key_end);
    const bool fits = fr_expr_matches(b, raw->keys, fact->text, fact->size);
    return fits ? fr_expr_concat(b, keys, raw->key_end) : FR_EXPR_NOTHING;
}

/* A bare key may hold colons. Without this, the 15 of n:15 would not be masked where 9 is the
 * maximum, but would become part of another key. A number that fits, as in 12:30:5, can. */
fr_expr fr_unmistakable_keys(fr_schema_compiler *c, const fr_notation *notation, fr_expr keys,
                             fr_expr named, fr_term value)
{
    fr_grammar_builder *b = c->builder;
    if (!notation->raw || notation->raw->tagged || notation->raw->python) return keys;
    const fr_term numbers = fr_term_for(c->terms, value, FR_NUMBERS);
    fr_expr mistakable = fr_expr_concat(b, named, FR_EXPR_ANYTHING);
    if (numbers != FR_TERM_ANY && numbers != FR_TERM_NONE) {
        const fr_expr colon = notation->raw->key_end;
        const fr_expr any = FR_CONCAT(b, fr_expr_byte_of(b, "-0123456789"), FR_EXPR_ANYTHING);
        const fr_expr fitting = FR_CONCAT(
            b, fr_scalar_language(c, value, FR_NUMBERS, FR_INNER_BOUND), colon, FR_EXPR_ANYTHING);
        mistakable = fr_expr_or(b, mistakable,
                                FR_CONCAT(b, FR_EXPR_ANYTHING, colon, notation->raw->before_value,
                                          fr_expr_and(b, any, fr_expr_not(b, fitting))));
    }
    return fr_expr_and(b, keys, fr_expr_not(b, mistakable));
}

/* The reader drops one newline from each end of a padded value, if it is there. */
static fr_symbol tagged_strings(fr_schema_compiler *c, const fr_raw_syntax *raw, fr_term term)
{
    fr_grammar_builder *b = c->builder;
    fr_symbol rules;
    if (fr_string_rules(c, term, FR_AS_RAW, fr_expr_not(b, c->unspellable), &rules))
        return FR_SEQUENCE(b, fr_symbol_terminal(b, raw->first_pad), rules,
                           fr_symbol_terminal(b, raw->last_pad));
    fr_expr text = fr_string_language(c, term, FR_AS_RAW);
    if (text != c->spellers[FR_AS_RAW].any_text && raw->last_pad != FR_EXPR_EMPTY) {
        const fr_expr padded = fr_expr_concat(b, FR_EXPR_ANYTHING, raw->last_pad);
        text = FR_OR(b, fr_expr_concat(b, text, raw->last_pad),
                     fr_expr_and(b, text, fr_expr_not(b, padded)));
        text = fr_expr_concat(b, raw->first_pad, text);
    }
    return fr_symbol_terminal(b, spellable(c, term, text, raw->mistakable));
}

/* Templates print a keyword's string without escapes, so a model may: 'echo 'hi''. It ends only at
 * a quote after which the call can go on, as `ends_string` in read_arguments.c has it. */
static fr_symbol unescaped_strings(fr_schema_compiler *c, fr_term term)
{
    fr_grammar_builder *b = c->builder;
    const fr_speller *speller = &c->spellers[FR_AS_PYTHON];
    fr_symbol rules;
    if (fr_string_rules(c, term, FR_AS_PYTHON, FR_EXPR_ANYTHING, &rules) ||
        fr_string_language(c, term, FR_AS_PYTHON) != speller->any_text)
        return FR_SYMBOL_NOTHING;
    const fr_expr quote = fr_expr_text(b, "'");
    const fr_expr gap = fr_expr_repeat(b, fr_expr_byte_of(b, " \t\n\r"), 0, FR_UNBOUNDED);
    const fr_expr keyword = fr_expr_and(b, fr_expr_byte_range(b, 0, UINT8_MAX),
                                        fr_expr_not(b, fr_expr_byte_of(b, "' \t\n\r")));
    const fr_expr goes_on =
        FR_OR(b, FR_CONCAT(b, fr_expr_text(b, ","), gap, keyword),
              FR_CONCAT(b, fr_expr_text(b, ")"), gap, fr_expr_byte_of(b, FR_AFTER_PYTHON_CALL)));
    const fr_expr text =
        fr_expr_repeat(b, fr_expr_or(b, speller->character, quote), 0, FR_UNBOUNDED);
    const fr_expr ended = FR_CONCAT(b, text, quote, gap, goes_on, FR_EXPR_ANYTHING);
    return fr_symbol_terminal(
        b, FR_CONCAT(b, quote, fr_expr_and(b, text, fr_expr_not(b, ended)), quote));
}

fr_symbol fr_write_value(fr_schema_compiler *c, const fr_notation *notation, fr_term value)
{
    fr_grammar_builder *b = c->builder;
    const fr_raw_syntax *raw = notation->raw;
    if (raw && raw->python)
        return FR_SEQUENCE(b, notation->colon,
                           FR_CHOICE(b, fr_compile_term(c, value), unescaped_strings(c, value)));
    if (!raw || !raw->tagged) return FR_SEQUENCE(b, notation->colon, fr_compile_term(c, value));

    const bool has_strings = fr_term_types(c->terms, value) & FR_STRINGS;
    const fr_term others =
        has_strings
            ? fr_term_and(c->terms, value, fr_term_type(c->terms, FR_ALL_TYPES & ~FR_STRINGS))
            : value;
    const fr_symbol json = FR_SEQUENCE(
        b, fr_symbol_terminal(b, fr_expr_concat(b, raw->before_value, raw->first_pad)),
        FR_CHOICE(b, fr_compile_term(c, others), fr_symbol_terminal(b, python_words(c, value))),
        fr_symbol_terminal(b, raw->last_pad));
    const fr_symbol text =
        FR_SEQUENCE(b, fr_symbol_terminal(b, raw->before_string), tagged_strings(c, raw, value));
    return FR_SEQUENCE(b, FR_CHOICE(b, json, text), fr_symbol_terminal(b, raw->value_end));
}
