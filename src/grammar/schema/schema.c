#include "grammar/schema/schema.h"

#include "grammar/schema/clauses.h"
#include "grammar/schema/notation.h"
#include "grammar/schema/numbers.h"
#include "grammar/schema/read.h"
#include "grammar/symbols.h"

/* A grammar may hold thousands of schemas: one for each tool. */
enum { MAX_STEPS_IN_ALL = 4 * FR_SCHEMA_MAX_STEPS };

static void refuse_unsupported(fr_terms *terms, const fr_term_list *facts)
{
    for (size_t i = 0; i < facts->count; i++) {
        const fr_fact *fact = fr_term_fact(terms, facts->items[i]);
        if (fact->kind == FR_FACT_UNSUPPORTED && fact->size)
            fr_terms_waive(terms, fact->source, fact->text);
    }
}

static fr_symbol containers_of(fr_schema_compiler *c, const fr_notation *notation, fr_term term,
                               unsigned type)
{
    const fr_clauses clauses = fr_clauses_of(c, term, type);
    fr_symbol *symbols = fr_terms_alloc(c->terms, clauses.count, sizeof *symbols);
    if (!symbols) return FR_SYMBOL_NOTHING;
    for (size_t i = 0; i < clauses.count && fr_terms_ok(c->terms); i++) {
        const fr_term_list *facts = &clauses.items[i];
        refuse_unsupported(c->terms, facts);
        symbols[i] =
            type == FR_ARRAYS ? fr_compile_array(c, facts) : fr_compile_object(c, notation, facts);
    }
    return fr_symbol_choice(c->builder, symbols, clauses.count);
}

fr_symbol fr_compile_objects(fr_schema_compiler *c, const fr_notation *notation, fr_term term)
{
    return containers_of(c, notation, term, FR_OBJECTS);
}

/* A term that allows containers gets a rule now and its body later, which lets schemas recur and
 * keeps their nesting off the stack. */
fr_symbol fr_compile_term(fr_schema_compiler *c, fr_term term)
{
    const unsigned types = fr_term_types(c->terms, term);
    if (types == 0) return FR_SYMBOL_NOTHING;
    fr_term_notes *notes = fr_term_notes_of(c->terms, term);
    if (notes->symbol) return notes->symbol - 1;
    const bool nests = types & (FR_ARRAYS | FR_OBJECTS);
    if (nests) fr_terms_push(c->terms, &c->undefined, term);
    notes->symbol = 1 + (nests ? fr_symbol_rule(c->builder) : fr_write_scalars(c, term));
    return notes->symbol - 1;
}

static void define_rules(fr_schema_compiler *c)
{
    for (size_t i = 0; i < c->undefined.count && fr_terms_spend(c->terms, 100); i++) {
        const fr_term term = c->undefined.items[i];
        const fr_symbol scalars = fr_write_scalars(c, term);
        const fr_symbol arrays = containers_of(c, &c->notation, term, FR_ARRAYS);
        const fr_symbol objects = containers_of(c, &c->notation, term, FR_OBJECTS);
        if (fr_grammar_builder_status(c->builder, NULL) != FR_OK) return;
        fr_symbol_define(c->builder, fr_compile_term(c, term),
                         FR_CHOICE(c->builder, scalars, arrays, objects));
    }
}

void fr_schema_compiler_init(fr_schema_compiler *c, fr_grammar_builder *builder, fr_terms *terms,
                             bool compact)
{
    *c = (fr_schema_compiler){.terms = terms,
                              .builder = builder,
                              .speller = c->spellers,
                              .any_number = fr_numbers_any(builder),
                              .notation = fr_notation_json(builder, compact)};
    fr_speller_init(&c->spellers[FR_AS_JSON], builder, FR_AS_JSON);
    fr_speller_init(&c->spellers[FR_AS_RAW], builder, FR_AS_RAW);
}

fr_status fr_schema_compiler_finish(fr_schema_compiler *c, fr_error *error)
{
    const fr_terms *terms = c->terms;
    define_rules(c);
    c->builder->schema_steps += FR_MIN(terms->steps, FR_SCHEMA_MAX_STEPS);
    if (c->builder->schema_steps > MAX_STEPS_IN_ALL)
        fr_meter_limit(fr_grammar_builder_meter(c->builder),
                       "its schemas take too much work together");
    FR_TRY(fr_grammar_builder_status(c->builder, error));
    if (fr_terms_ok(terms)) return FR_OK;

    fr_error_set(error, terms->error.status, "%s", terms->error.message);
    fr_buffer pointer = {0};
    const char *key = fr_schema_locate(terms->document, terms->blamed, &pointer);
    if (key) fr_error_prefix(error, "\"%.80s\" at #%.500s", key, fr_buffer_text(&pointer));
    fr_buffer_free(&pointer);
    return terms->error.status;
}

fr_status fr_schema_compile(fr_grammar_builder *builder, const fr_json *schema,
                            const fr_schema_options *options, fr_symbol *symbol, fr_error *error)
{
    *symbol = FR_SYMBOL_NOTHING;
    FR_TRY(fr_grammar_builder_status(builder, error));
    fr_terms terms;
    fr_terms_init(&terms, fr_schema_unwrap(schema));
    fr_schema_compiler c;
    fr_schema_compiler_init(&c, builder, &terms, options && options->compact);
    const fr_term root =
        fr_schema_read(&terms, (fr_schema_reading){.speller = &c.spellers[FR_AS_RAW]});
    if (fr_terms_ok(&terms)) *symbol = fr_compile_term(&c, root);
    const fr_status status = fr_schema_compiler_finish(&c, error);
    if (status != FR_OK) *symbol = FR_SYMBOL_NOTHING;
    fr_terms_free(&terms);
    return status;
}
