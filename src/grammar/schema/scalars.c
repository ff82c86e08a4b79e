#include "grammar/schema/scalars.h"

#include <string.h>

#include "grammar/schema/formats.h"
#include "grammar/schema/numbers.h"

enum { EMPTINESS_BUDGET = 300, TOOL_SEARCH_BUDGET = 1 << 13 };

/* ---- Facts about strings ---- */

static fr_expr pattern_language(fr_schema_compiler *c, const fr_fact *fact, const char *pattern,
                                size_t size, fr_escapes spelling)
{
    fr_expr expr = FR_EXPR_NOTHING;
    fr_error error;
    const fr_status status = fr_spell_pattern(c->speller, pattern, size, spelling, &expr, &error);
    if (status != FR_OK)
        fr_terms_fail(c->terms, status, fact->source, "%.200s, in /%.150s/", error.message,
                      pattern);
    return expr;
}

static fr_expr format_language(fr_schema_compiler *c, const fr_fact *fact, fr_escapes spelling,
                               fr_approximation bound)
{
    const fr_string_format *format = fr_string_format_find(fact->text);
    const char *pattern = bound == FR_OUTER_BOUND && format->outer ? format->outer : format->inner;
    const fr_expr expr = pattern_language(c, fact, pattern, strlen(pattern), spelling);
    if (pattern == format->outer || !format->max_length) return expr;
    const fr_expr brief = fr_expr_repeat(c->builder, c->speller->character, 0, format->max_length);
    return fr_expr_and(c->builder, expr, brief);
}

static fr_symbol grammar_symbol(fr_schema_compiler *c, const fr_fact *fact, fr_escapes spelling,
                                fr_expr lexemes)
{
    fr_symbol symbol = FR_SYMBOL_NOTHING;
    fr_error error;
    const fr_status status = fr_spell_grammar(c->speller, (fr_grammar_kind)fact->min, fact->text,
                                              fact->size, spelling, lexemes, &symbol, &error);
    if (status != FR_OK) fr_terms_fail(c->terms, status, fact->source, "%.300s", error.message);
    return symbol;
}

/* Whether no regular expression can stand for the fact, so that any string may or may not match. */
static bool is_unknown(fr_schema_compiler *c, const fr_fact *fact, fr_approximation bound)
{
    const bool recursive = fact->kind == FR_FACT_GRAMMAR && fact->flag;
    if (recursive && bound == FR_INNER_BOUND)
        fr_terms_waive(c->terms, fact->source,
                       "a recursive grammar can only be the one constraint on a string value");
    return recursive || fact->kind == FR_FACT_UNSUPPORTED;
}

/* The strings for which a term's fact holds, whether or not the term is negated. If it is, the
 * caller takes the complement, so this must have every spelling and err the other way. */
static fr_expr fact_language(fr_schema_compiler *c, fr_term term, fr_approximation bound)
{
    const fr_fact *fact = fr_term_fact(c->terms, term);
    const bool negated = fr_term_negated(term);
    const fr_escapes spelling = negated ? FR_ALL_ESCAPES : FR_USUAL_ESCAPES;
    if (is_unknown(c, fact, bound)) return negated ? FR_EXPR_NOTHING : c->speller->any_text;
    switch (fact->kind) {
    case FR_FACT_GRAMMAR: {
        fr_expr expr;
        const fr_symbol symbol = grammar_symbol(c, fact, spelling, FR_EXPR_ANYTHING);
        return fr_symbol_as_expr(c->builder, symbol, &expr) ? expr : FR_EXPR_NOTHING;
    }
    case FR_FACT_SIZE:
        return fr_expr_repeat(c->builder, c->speller->character, fact->min, fact->max);
    case FR_FACT_PATTERN: return pattern_language(c, fact, fact->text, fact->size, spelling);
    case FR_FACT_FORMAT:
        return format_language(c, fact, spelling, (bound == FR_OUTER_BOUND) != negated);
    default: {
        fr_expr *scratch = fr_terms_alloc(c->terms, fact->size, sizeof *scratch);
        if (!scratch) return FR_EXPR_NOTHING;
        return fr_spell_text(c->speller, fact->text, fact->size, spelling, scratch);
    }
    }
}

/* ---- Listed values ---- */

/* Drops the strings from index `first` on that fail a part of `all` other than part `source`. */
static void filter(fr_schema_compiler *c, const fr_fact *all, size_t source, fr_approximation bound,
                   fr_term_list *found, size_t first)
{
    size_t kept = first;
    for (size_t i = first; i < found->count && fr_terms_spend(c->terms, 1); i++) {
        bool matches = true;
        for (size_t k = 0; k < all->size && matches; k++)
            matches = k == source || fr_string_matches(c, all->parts[k], found->items[i], bound);
        if (matches) found->items[kept++] = found->items[i];
    }
    found->count = kept;
}

/* A const is the shortest list to start from. 0 if no part is one. */
static size_t first_constant(fr_schema_compiler *c, const fr_fact *all, unsigned type)
{
    for (size_t i = 0; i < all->size; i++) {
        const fr_fact *part = fr_term_fact(c->terms, all->parts[i]);
        if (part->kind == FR_FACT_EQUALS && part->types == type && !fr_term_negated(all->parts[i]))
            return i;
    }
    return 0;
}

bool fr_scalar_candidates(fr_schema_compiler *c, fr_term term, unsigned type,
                          fr_approximation bound, fr_term_list *found)
{
    term = fr_term_for(c->terms, term, type);
    if (term == FR_TERM_ANY || term == FR_TERM_NONE) return term == FR_TERM_NONE;
    const fr_fact *fact = fr_term_fact(c->terms, term);
    const bool negated = fr_term_negated(term);
    if (fact->kind != FR_FACT_ALL) {
        if (fact->kind != FR_FACT_EQUALS || negated) return false;
        fr_terms_push(c->terms, found, term);
        return true;
    }
    const size_t first = found->count;
    for (size_t i = negated ? 0 : first_constant(c, fact, type); i < fact->size; i++) {
        const bool listed =
            fr_scalar_candidates(c, fr_term_part(fact, term, i), type, bound, found);
        if (listed && !negated) {
            if (type == FR_STRINGS) filter(c, fact, i, bound, found, first);
            return true;
        }
        if (!listed && negated) {
            found->count = first;
            return false;
        }
    }
    return negated;
}

static void escape_apostrophes(fr_buffer *text)
{
    fr_buffer escaped = {.failed = text->failed};
    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] == '\'') fr_buffer_putc(&escaped, '\\');
        fr_buffer_putc(&escaped, text->data[i]);
    }
    fr_buffer_free(text);
    *text = escaped;
}

static bool text_matches(fr_schema_compiler *c, fr_expr expr, const fr_fact *string)
{
    if (c->speller->quoting == FR_AS_RAW)
        return fr_terms_spend(c->terms, 4 * string->size) &&
               fr_expr_matches(c->builder, expr, string->text, string->size);
    fr_buffer quoted = {0};
    fr_json_write_string(&quoted, string->text, string->size);
    if (c->speller->quoting == FR_AS_PYTHON) escape_apostrophes(&quoted);
    if (quoted.failed) fr_terms_fail(c->terms, FR_ERR_MEMORY, NULL, "out of memory");
    const bool matches = fr_terms_spend(c->terms, 4 * quoted.size) &&
                         fr_expr_matches(c->builder, expr, quoted.data + 1, quoted.size - 2);
    fr_buffer_free(&quoted);
    return matches;
}

bool fr_string_matches(fr_schema_compiler *c, fr_term term, fr_term string, fr_approximation bound)
{
    term = fr_term_for(c->terms, term, FR_STRINGS);
    if (term == FR_TERM_ANY || term == FR_TERM_NONE) return term == FR_TERM_ANY;
    const fr_fact *fact = fr_term_fact(c->terms, term);
    const bool negated = fr_term_negated(term);
    if (fact->kind == FR_FACT_EQUALS) return (term / 2 == string / 2) != negated;
    if (is_unknown(c, fact, bound)) return true;
    if (fact->kind != FR_FACT_ALL) {
        const fr_approximation erring = (bound == FR_OUTER_BOUND) != negated;
        const fr_expr holds = fr_scalar_language(c, term ^ negated, FR_STRINGS, erring);
        return text_matches(c, holds, fr_term_fact(c->terms, string)) != negated;
    }
    /* The usual question, whether a declared key is an additional one, needs only this scan. */
    fr_terms_spend(c->terms, fact->size / 16);
    for (size_t i = 0; i < fact->size; i++)
        if (fact->parts[i] == fr_term_not(string)) return negated;
    for (size_t i = 0; i < fact->size; i++)
        if (fr_string_matches(c, fr_term_part(fact, term, i), string, bound) == negated)
            return negated;
    return !negated;
}

/* ---- Combinations ---- */

static fr_expr union_of(fr_schema_compiler *c, const fr_term_list *terms, unsigned type,
                        fr_approximation bound)
{
    fr_expr *exprs = fr_terms_alloc(c->terms, terms->count, sizeof *exprs);
    if (!exprs) return FR_EXPR_NOTHING;
    for (size_t i = 0; i < terms->count; i++)
        exprs[i] = fr_scalar_language(c, terms->items[i], type, bound);
    return fr_expr_or_all(c->builder, exprs, terms->count);
}

static fr_expr intersection_of(fr_schema_compiler *c, const fr_term_list *parts, unsigned type,
                               fr_approximation bound)
{
    fr_expr all = FR_EXPR_ANYTHING;
    fr_term_list excluded = {0}; /* expressions */
    for (size_t i = 0; i < parts->count; i++) {
        const fr_term part = parts->items[i];
        const bool fact = fr_term_fact(c->terms, part)->kind != FR_FACT_ALL;
        if (type == FR_STRINGS && fact && fr_term_negated(part)) {
            fr_terms_push(c->terms, &excluded, fact_language(c, part, bound));
        } else {
            all = fr_expr_and(c->builder, all, fr_scalar_language(c, part, type, bound));
        }
    }
    if (excluded.count == 0) return all;
    if (excluded.count == parts->count) all = c->speller->any_text;
    const fr_expr unwanted = fr_expr_or_all(c->builder, excluded.items, excluded.count);
    return fr_expr_and(c->builder, all, fr_expr_not(c->builder, unwanted));
}

static fr_expr build_language(fr_schema_compiler *c, fr_term term, unsigned type,
                              fr_approximation bound)
{
    const fr_fact *fact = fr_term_fact(c->terms, term);
    if (fact->kind != FR_FACT_ALL) {
        if (type == FR_NUMBERS && fact->kind == FR_FACT_UNSUPPORTED) return c->any_number;
        if (type == FR_NUMBERS) return fr_numbers_matching(c->builder, c->terms, term);
        if (!fr_term_negated(term)) return fact_language(c, term, bound);
        return intersection_of(c, &(fr_term_list){.items = &term, .count = 1}, type, bound);
    }
    fr_term_list parts = {0};
    /* Testing listed strings now leaves no intersection to slow the masks. */
    if (type == FR_STRINGS && fr_scalar_candidates(c, term, type, bound, &parts))
        return union_of(c, &parts, type, bound);
    for (size_t i = 0; i < fact->size; i++) {
        const fr_term part = fr_term_for(c->terms, fr_term_part(fact, term, i), type);
        if (part != FR_TERM_ANY && part != FR_TERM_NONE) fr_terms_push(c->terms, &parts, part);
    }
    if (parts.count <= 1 || fr_term_negated(term)) return union_of(c, &parts, type, bound);
    return intersection_of(c, &parts, type, bound);
}

fr_expr fr_scalar_language(fr_schema_compiler *c, fr_term term, unsigned type,
                           fr_approximation bound)
{
    term = fr_term_for(c->terms, term, type);
    if (term == FR_TERM_NONE) return FR_EXPR_NOTHING;
    if (term == FR_TERM_ANY) return type == FR_STRINGS ? c->speller->any_text : c->any_number;
    if (type == FR_NUMBERS) bound = FR_INNER_BOUND; /* they are exact */
    const int kind = type == FR_STRINGS ? 1 + (int)c->speller->quoting : 0;
    uint32_t *known = &fr_term_notes_of(c->terms, term)->language[kind][bound];
    if (!*known) *known = build_language(c, term, type, bound) + 1;
    return *known - 1;
}

bool fr_scalar_is_empty(fr_schema_compiler *c, fr_term term, unsigned type)
{
    const fr_expr expr = fr_scalar_language(c, term, type, FR_OUTER_BOUND);
    if (expr == FR_EXPR_NOTHING) return true;
    const fr_verdict empty = fr_expr_is_empty(c->builder, expr, EMPTINESS_BUDGET);
    fr_terms_spend(c->terms, empty == FR_UNDECIDED ? 200 * EMPTINESS_BUDGET : 200);
    return empty == FR_YES;
}

/* The last keyword that makes a search among the term's values of a type long, or NULL. */
static const fr_json *costly_keyword(fr_schema_compiler *c, fr_term term, unsigned type)
{
    term = fr_term_for(c->terms, term, type);
    const fr_fact *fact = fr_term_fact(c->terms, term);
    if (fact->kind == FR_FACT_PATTERN || fact->kind == FR_FACT_FORMAT ||
        fact->kind == FR_FACT_GRAMMAR || fact->kind == FR_FACT_MULTIPLE_OF)
        return fact->source;
    const fr_json *found = NULL;
    for (size_t i = fact->kind == FR_FACT_ALL ? fact->size : 0; !found && i-- > 0;)
        found = costly_keyword(c, fr_term_part(fact, term, i), type);
    return found;
}

fr_expr fr_scalar_decided(fr_schema_compiler *c, fr_term term, unsigned type, fr_expr expr)
{
    if (!c->terms->waivers || !fr_terms_ok(c->terms) ||
        fr_expr_is_empty(c->builder, expr, TOOL_SEARCH_BUDGET) != FR_UNDECIDED)
        return expr;
    const fr_json *keyword = costly_keyword(c, term, type);
    if (keyword)
        fr_terms_fail(c->terms, FR_ERR_LIMIT, keyword,
                      "it is too hard to find a value that fits it and the keywords around it");
    return expr;
}

/* ---- Strings as they are written ---- */

fr_expr fr_string_language(fr_schema_compiler *c, fr_term term, fr_quoting quoting)
{
    c->speller = &c->spellers[quoting];
    const fr_expr expr = fr_scalar_language(c, term, FR_STRINGS, FR_INNER_BOUND);
    c->speller = c->spellers;
    return expr;
}

/* The one fact that says anything about the term's strings, or NULL. */
static const fr_fact *sole_fact(fr_schema_compiler *c, fr_term term)
{
    for (;;) {
        term = fr_term_for(c->terms, term, FR_STRINGS);
        if (term == FR_TERM_ANY || term == FR_TERM_NONE) return NULL;
        const fr_fact *fact = fr_term_fact(c->terms, term);
        if (fact->kind != FR_FACT_ALL) return fr_term_negated(term) ? NULL : fact;
        fr_term sole = FR_TERM_ANY;
        for (size_t i = 0; i < fact->size; i++) {
            const fr_term part = fr_term_for(c->terms, fr_term_part(fact, term, i), FR_STRINGS);
            if (part == FR_TERM_ANY || part == FR_TERM_NONE) continue;
            if (sole != FR_TERM_ANY) return NULL;
            sole = part;
        }
        term = sole;
    }
}

bool fr_string_rules(fr_schema_compiler *c, fr_term term, fr_quoting quoting, fr_expr lexemes,
                     fr_symbol *symbol)
{
    const fr_fact *fact = sole_fact(c, term);
    if (!fact || fact->kind != FR_FACT_GRAMMAR || !fact->flag) return false;
    c->speller = &c->spellers[quoting];
    *symbol = grammar_symbol(c, fact, FR_USUAL_ESCAPES, lexemes);
    c->speller = c->spellers;
    return true;
}
