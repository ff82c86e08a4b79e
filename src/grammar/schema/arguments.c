/* arguments.c - a tool's schema: which keys it is held to, and what is left out of it. */
#include <string.h>

#include "grammar/schema/clauses.h"
#include "grammar/schema/notation.h"
#include "grammar/schema/read.h"

typedef struct job {
    fr_grammar_builder *builder;
    const fr_json *schema;
    fr_arguments_options options;
    fr_waivers barred;  /* by the failures of earlier attempts */
    fr_waivers waivers; /* of the latest attempt */
} job;

/* ---- Undeclared arguments ---- */

/* What a schema says about the keys of the object itself, in any of its branches. */
typedef struct survey {
    fr_term_list declared, required; /* each name, negated */
    bool has_properties;
    bool open;
} survey;

static void survey_keys(fr_terms *terms, fr_term term, survey *found)
{
    fr_term_notes *notes = fr_term_notes_of(terms, term & ~1U);
    if (notes->surveyed) return;
    notes->surveyed = true;
    const fr_fact *fact = fr_term_fact(terms, term);
    switch (fact->kind) {
    case FR_FACT_ALL:
        found->has_properties |= fact->flag;
        for (size_t i = 0; i < fact->size; i++) survey_keys(terms, fact->parts[i], found);
        break;
    case FR_FACT_REFERENCE: survey_keys(terms, fact->value, found); break;
    case FR_FACT_PROPERTY: fr_terms_push(terms, &found->declared, fr_term_not(fact->key)); break;
    case FR_FACT_REQUIRED: fr_terms_push(terms, &found->required, fr_term_not(fact->key)); break;
    case FR_FACT_SIZE: found->open |= fact->types == FR_OBJECTS && fact->min > 0; break;
    case FR_FACT_MEMBERS:
    case FR_FACT_OPEN: found->open = true; break;
    case FR_FACT_UNSUPPORTED: found->open |= (fact->types & FR_OBJECTS) != 0; break;
    default: break;
    }
}

/* Models invent arguments, and few tools say that they take no others. Clients send {} for none. */
static fr_term closed(fr_terms *terms, fr_term root)
{
    survey found = {.has_properties = terms->document->count == 0};
    if (fr_term_types(terms, root)) survey_keys(terms, root, &found);
    if (found.open || !found.has_properties) return root;
    const fr_term others =
        fr_term_and(terms, fr_term_all(terms, found.declared.items, found.declared.count),
                    fr_term_all(terms, found.required.items, found.required.count));
    const fr_fact none = {
        .kind = FR_FACT_MEMBERS, .types = FR_OBJECTS, .key = others, .value = FR_TERM_NONE};
    return fr_term_and(terms, root, fr_term_of(terms, none));
}

/* ---- Attempts ---- */

static fr_term read_arguments(job *j, fr_schema_compiler *c)
{
    if (j->options.rigour == FR_RIGOUR_NONE) return FR_TERM_ANY;
    const fr_schema_reading how = {.speller = &c->spellers[FR_AS_RAW],
                                   .barred = &j->barred,
                                   .tolerant = true,
                                   .plain = j->options.rigour == FR_RIGOUR_PLAIN};
    const fr_term root = fr_schema_read(c->terms, how);
    return fr_terms_ok(c->terms) ? closed(c->terms, root) : FR_TERM_NONE;
}

static fr_argument_symbols write_arguments(fr_schema_compiler *c, const fr_raw_syntax *raw,
                                           fr_term root)
{
    c->any_order = true;
    if (!raw) return (fr_argument_symbols){.written = fr_compile_objects(c, &c->notation, root)};
    if (raw->python) {
        const fr_notation call = fr_notation_keywords(c->builder, raw);
        fr_speller_init(&c->spellers[FR_AS_PYTHON], c->builder, FR_AS_PYTHON);
        c->notation.python = true;
        return (fr_argument_symbols){.written = fr_compile_objects(c, &call, root)};
    }
    c->unspellable = FR_CONCAT(c->builder, FR_EXPR_ANYTHING, raw->closing, FR_EXPR_ANYTHING);
    const fr_notation notation = fr_notation_raw(c->builder, raw);
    if (!raw->tagged) c->notation = notation;
    const fr_symbol written = fr_compile_objects(c, &notation, root);
    return (fr_argument_symbols){written, raw->tagged ? fr_compile_objects(c, &c->notation, root)
                                                      : FR_SYMBOL_NOTHING};
}

/* After a failure, `*again` tells whether one more keyword has been barred. */
static fr_status attempt(job *j, fr_argument_symbols *symbols, bool *again, fr_error *error)
{
    fr_terms terms;
    fr_terms_init(&terms, j->schema);
    j->waivers = (fr_waivers){0};
    if (j->options.rigour != FR_RIGOUR_STRICT) terms.waivers = &j->waivers;
    fr_schema_compiler c;
    fr_schema_compiler_init(&c, j->builder, &terms, false);
    if (j->options.one_line) c.notation = fr_notation_one_line(j->builder);
    const fr_term root = read_arguments(j, &c);
    if (fr_terms_ok(&terms)) *symbols = write_arguments(&c, j->options.raw, root);
    if (symbols->written == FR_SYMBOL_NOTHING)
        fr_terms_fail(&terms, FR_ERR_MALFORMED, NULL, "no arguments that fit it can be written");
    const fr_status status = fr_schema_compiler_finish(&c, error);
    const size_t barred = j->barred.count;
    if (status != FR_OK && terms.blamed)
        fr_waivers_add(&j->barred, terms.blamed, terms.error.message);
    *again = j->barred.count > barred;
    fr_terms_free(&terms);
    return status;
}

/* ---- Warnings ---- */

/* An error's message has its control characters escaped, as a sentence for a log must. */
static fr_status warn_of_keyword(const job *j, const fr_json *keyword, const char *reason,
                                 fr_error *error)
{
    fr_buffer pointer = {0};
    const char *key = fr_schema_locate(j->schema, keyword, &pointer);
    const char *last = strrchr(fr_buffer_text(&pointer), '/');
    if (last) fr_buffer_truncate(&pointer, (size_t)(last - pointer.data));
    fr_error sentence;
    fr_error_set(&sentence, FR_OK, "the keyword '%.80s' at %.300s is not enforced: %s",
                 key ? key : "$ref", pointer.size ? pointer.data : "the root", reason);
    j->options.warn(j->options.user, sentence.message);
    const bool failed = pointer.failed;
    fr_buffer_free(&pointer);
    return failed ? fr_fail_memory(error) : FR_OK;
}

static fr_status warn(const job *j, const char *cause, fr_error *error)
{
    fr_error sentence;
    fr_error_set(&sentence, FR_OK, "%s: %.600s",
                 j->options.rigour == FR_RIGOUR_NONE
                     ? "its schema is not enforced"
                     : "only type, enum, const, properties, required, additionalProperties and "
                       "items are enforced",
                 cause);
    if (j->options.rigour >= FR_RIGOUR_PLAIN) j->options.warn(j->options.user, sentence.message);
    for (size_t i = 0; i < j->waivers.count; i++)
        FR_TRY(warn_of_keyword(j, j->waivers.items[i].source, j->waivers.items[i].reason, error));
    if (j->waivers.more) j->options.warn(j->options.user, "further keywords are not enforced");
    return FR_OK;
}

fr_status fr_schema_compile_arguments(fr_grammar_builder *builder, const fr_json *schema,
                                      fr_arguments_options options, fr_argument_symbols *symbols,
                                      fr_error *error)
{
    static const fr_json no_parameters = {.kind = FR_JSON_OBJECT};
    job j = {.builder = builder, .schema = schema ? schema : &no_parameters, .options = options};
    fr_error failure = {.message = "the tools are too complex together"};
    for (;;) {
        *symbols = (fr_argument_symbols){0};
        bool again = false;
        const fr_status status = attempt(&j, symbols, &again, &failure);
        if (status == FR_OK) break;
        if (status == FR_ERR_MEMORY || fr_grammar_builder_status(builder, NULL) != FR_OK ||
            j.options.rigour == FR_RIGOUR_STRICT || j.options.rigour == FR_RIGOUR_NONE)
            return fr_fail(error, status, "%s", failure.message);
        if (again) continue;
        j.options.rigour++;
        j.barred = (fr_waivers){0};
    }
    return warn(&j, failure.message, error);
}
