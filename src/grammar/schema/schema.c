#include "grammar/schema/schema.h"

#include "grammar/schema/clauses.h"
#include "grammar/schema/numbers.h"
#include "grammar/schema/read.h"
#include "grammar/symbols.h"

enum { MAX_BLANKS = 8, MAX_LINE_BREAKS = 2, MAX_INDENT = 80, MAX_TABS = 16 };

/* A grammar may hold thousands of schemas: one for each parameter of each tool. */
enum { MAX_STEPS_IN_ALL = 4 * FR_SCHEMA_MAX_STEPS };

/* ---- Punctuation ---- */

static fr_expr whitespace(fr_builder *b)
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
static fr_symbol separator(fr_builder *b, const char *text, fr_expr space)
{
    const fr_expr before =
        space == FR_EXPR_EMPTY ? space : FR_OR(b, FR_EXPR_EMPTY, fr_expr_text(b, " "));
    return fr_symbol_terminal(b, FR_CONCAT(b, before, fr_expr_text(b, text), space));
}

static fr_brackets brackets_of(fr_builder *b, const char *left, const char *right, fr_expr space)
{
    const fr_expr open = FR_CONCAT(b, fr_expr_text(b, left), space);
    const fr_expr close = fr_expr_text(b, right);
    return (fr_brackets){.open = fr_symbol_terminal(b, open),
                         .close = fr_symbol_terminal(b, FR_CONCAT(b, space, close)),
                         .empty = fr_symbol_terminal(b, FR_CONCAT(b, open, close))};
}

fr_symbol fr_compile_rest(fr_compiler *c, const fr_brackets *brackets, bool complete,
                          fr_symbol more)
{
    const fr_symbol going_on = FR_SEQUENCE(c->builder, c->comma, more);
    return complete ? FR_CHOICE(c->builder, brackets->close, going_on) : going_on;
}

fr_symbol fr_compile_brackets(fr_compiler *c, const fr_brackets *brackets, bool may_be_empty,
                              fr_symbol inside)
{
    const fr_symbol filled = FR_SEQUENCE(c->builder, brackets->open, inside);
    return may_be_empty ? FR_CHOICE(c->builder, brackets->empty, filled) : filled;
}

fr_symbol fr_compile_list(fr_compiler *c, fr_symbol entry, uint32_t min, uint32_t max)
{
    fr_builder *b = c->builder;
    const fr_symbol others = fr_symbol_repeat(b, FR_SEQUENCE(b, c->comma, entry),
                                              fr_count_left(min, 1), fr_count_left(max, 1));
    return FR_SEQUENCE(b, entry, others);
}

/* ---- Values ---- */

static fr_symbol scalars_of(fr_compiler *c, fr_term term)
{
    fr_builder *b = c->builder;
    const unsigned types = fr_term_types(c->terms, term);
    const fr_expr bare = FR_OR(b, types & FR_NULLS ? fr_expr_text(b, "null") : FR_EXPR_NOTHING,
                               types & FR_TRUES ? fr_expr_text(b, "true") : FR_EXPR_NOTHING,
                               types & FR_FALSES ? fr_expr_text(b, "false") : FR_EXPR_NOTHING,
                               fr_scalar_language(c, term, FR_NUMBERS, FR_INNER));
    return FR_CHOICE(b, fr_symbol_terminal(b, bare), fr_string_symbol(c, term));
}

static void refuse_unsupported(fr_terms *terms, const fr_term_list *facts)
{
    for (size_t i = 0; i < facts->count; i++) {
        const fr_fact *fact = fr_term_fact(terms, facts->items[i]);
        if (fact->kind == FR_FACT_UNSUPPORTED)
            fr_terms_fail(terms, FR_ERR_UNSUPPORTED, fact->source, "%s", fact->text);
    }
}

static fr_symbol containers_of(fr_compiler *c, fr_term term, unsigned type)
{
    const fr_clauses clauses = fr_clauses_of(c, term, type);
    fr_symbol *symbols = fr_terms_alloc(c->terms, clauses.count, sizeof *symbols);
    if (!symbols) return FR_SYMBOL_NOTHING;
    for (size_t i = 0; i < clauses.count && fr_terms_ok(c->terms); i++) {
        const fr_term_list *facts = &clauses.items[i];
        refuse_unsupported(c->terms, facts);
        symbols[i] = type == FR_ARRAYS ? fr_compile_array(c, facts) : fr_compile_object(c, facts);
    }
    return fr_symbol_choice(c->builder, symbols, clauses.count);
}

/* A term that allows containers gets a rule now and its body later, which lets schemas recur and
 * keeps their nesting off the stack. */
fr_symbol fr_compile_term(fr_compiler *c, fr_term term)
{
    const unsigned types = fr_term_types(c->terms, term);
    if (types == 0) return FR_SYMBOL_NOTHING;
    fr_term_notes *notes = fr_term_notes_of(c->terms, term);
    if (notes->symbol) return notes->symbol - 1;
    const bool nests = types & (FR_ARRAYS | FR_OBJECTS);
    if (nests) fr_terms_push(c->terms, &c->undefined, term);
    notes->symbol = 1 + (nests ? fr_symbol_rule(c->builder) : scalars_of(c, term));
    return notes->symbol - 1;
}

static void define_rules(fr_compiler *c)
{
    for (size_t i = 0; i < c->undefined.count && fr_terms_spend(c->terms, 100); i++) {
        const fr_term term = c->undefined.items[i];
        const fr_symbol scalars = scalars_of(c, term);
        const fr_symbol arrays = containers_of(c, term, FR_ARRAYS);
        const fr_symbol objects = containers_of(c, term, FR_OBJECTS);
        if (fr_builder_status(c->builder, NULL) != FR_OK) return;
        fr_symbol_define(c->builder, fr_compile_term(c, term),
                         FR_CHOICE(c->builder, scalars, arrays, objects));
    }
}

static fr_symbol compile(fr_builder *b, fr_terms *terms, bool compact)
{
    const fr_term root = fr_schema_read(terms);
    if (!fr_terms_ok(terms)) return FR_SYMBOL_NOTHING;
    const fr_expr space = compact ? FR_EXPR_EMPTY : whitespace(b);
    fr_compiler c = {.terms = terms,
                     .builder = b,
                     .any_number = fr_numbers_any(b),
                     .comma = separator(b, ",", space),
                     .colon = separator(b, ":", space),
                     .array = brackets_of(b, "[", "]", space),
                     .object = brackets_of(b, "{", "}", space)};
    fr_speller_init(&c.speller, b);
    const fr_symbol symbol = fr_compile_term(&c, root);
    define_rules(&c);
    return symbol;
}

fr_status fr_schema_compile(fr_builder *builder, const fr_json *schema,
                            const fr_schema_options *options, fr_symbol *symbol, fr_error *error)
{
    *symbol = FR_SYMBOL_NOTHING;
    FR_TRY(fr_builder_status(builder, error));
    fr_terms terms;
    fr_terms_init(&terms, schema);
    if (fr_terms_ok(&terms)) *symbol = compile(builder, &terms, options && options->compact);
    builder->schema_steps += FR_MIN(terms.steps, FR_SCHEMA_MAX_STEPS);
    if (builder->schema_steps > MAX_STEPS_IN_ALL)
        fr_meter_limit(fr_builder_meter(builder), "its schemas take too much work together");
    fr_status status = fr_builder_status(builder, error);
    if (status == FR_OK && !fr_terms_ok(&terms))
        status = fr_fail(error, terms.error.status, "%s", terms.error.message);
    if (status != FR_OK) *symbol = FR_SYMBOL_NOTHING;
    fr_terms_free(&terms);
    return status;
}
