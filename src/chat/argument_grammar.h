/* argument_grammar.h - a tool's schema as a grammar, in a format's syntax.
 *
 * Arguments may come in any order. One whose schema cannot be enforced is held to its types. */
#pragma once

#include "chat/formats.h"
#include "chat/tools.h"
#include "grammar/builder.h"

/* With `loose`, every argument is held to its types alone. */
fr_status fr_argument_grammar(fr_builder *builder, const fr_call_format *format,
                              const fr_tool *tool, bool loose, fr_symbol *symbol, fr_error *error);

/* Any bytes that hold no match of `part`. */
static inline fr_expr fr_expr_without(fr_builder *builder, fr_expr part)
{
    return fr_expr_not(builder, FR_CONCAT(builder, FR_EXPR_ANYTHING, part, FR_EXPR_ANYTHING));
}
