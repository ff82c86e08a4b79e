/* schema.h - the JSON Schema front end. */
#pragma once

#include "base/json.h"
#include "grammar/builder.h"

/* All zeros gives the defaults, and so does NULL. */
typedef struct fr_schema_options {
    bool compact; /* allow no whitespace between the parts of a value */
} fr_schema_options;

/* Gives the symbol for the JSON texts that `schema` accepts, with no whitespace around them. That
 * may match nothing, which the caller reports. Errors name the keyword and its path. Lark's %json
 * calls this too, perhaps several times on one builder. `schema` is not kept, and may be
 * wrapped as in a request. */
fr_status fr_schema_compile(fr_grammar_builder *builder, const fr_json *schema,
                            const fr_schema_options *options, fr_symbol *symbol, fr_error *error);

/* ---- A tool's arguments ---- */

#define FR_MARKER_START '<' /* of every sequence that ends a raw value */

#define FR_AFTER_PYTHON_CALL ",]<" /* what follows its parenthesis, after any blanks */

/* A way to write arguments in which keys and strings have no escapes.
 *
 *   tagged  (separator key key_end (before_string pad string | before_value pad JSON) pad
 * value_end)* bare    JSON at every depth, with `separator` for a comma, key key_end before_value
 * for a key and its colon, and before_string string value_end for a string */
typedef struct fr_raw_syntax {
    bool tagged;
    bool python; /* (key key_end literal) with commas between, and then ")"; only keys are raw */
    fr_expr separator, key_end, before_value, before_string, value_end;
    fr_expr first_pad, last_pad;
    fr_expr keys;       /* those that can be written */
    fr_expr closing;    /* ends a value wherever it stands, so that none can hold it */
    fr_expr mistakable; /* raw strings, with any pads, that are ruled out as well */
} fr_raw_syntax;

/* How much of a schema is enforced. */
typedef enum fr_rigour {
    FR_RIGOUR_STRICT, /* all of it, or compiling fails */
    FR_RIGOUR_USUAL,  /* all but the keywords that cannot be */
    FR_RIGOUR_PLAIN,  /* only those that cost little */
    FR_RIGOUR_NONE,   /* the arguments are any object */
} fr_rigour;

typedef struct fr_arguments_options {
    const fr_raw_syntax *raw; /* NULL for JSON */
    bool one_line;            /* JSON is spaced as Python's json.dumps does it */
    fr_rigour rigour;         /* unless it is strict, it falls until the schema compiles */
    void (*warn)(void *user, const char *sentence); /* of each thing that is left out */
    void *user;
} fr_arguments_options;

typedef struct fr_argument_symbols {
    fr_symbol written;
    fr_symbol json; /* the same arguments as JSON, if they are written between tags */
} fr_argument_symbols;

/* Unlike in other schemas, keys come in any order and never twice, and the outermost object is held
 * to the keys that the schema names unless it asks for others. A NULL `schema` allows no key. */
fr_status fr_schema_compile_arguments(fr_grammar_builder *builder, const fr_json *schema,
                                      fr_arguments_options options, fr_argument_symbols *symbols,
                                      fr_error *error);
