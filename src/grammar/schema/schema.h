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
 * calls this too, perhaps several times on one builder. `schema` is not kept. */
fr_status fr_schema_compile(fr_builder *builder, const fr_json *schema,
                            const fr_schema_options *options, fr_symbol *symbol, fr_error *error);
