/* json_spellings.h - all spellings of one JSON scalar, which a set takes for the same name. */
#pragma once

#include "base/buffer.h"
#include "grammar/expr.h"

/* Appends the next byte or escape inside a Python string as JSON spells it, and returns its size.
 * That is 0 if the escape is cut off. */
size_t fr_python_piece_as_json(const char *text, size_t size, char quote, fr_buffer *json);

/* Numbers are taken to have no exponent. Python's None, True and False are JSON's words, its
 * strings in single quotes are JSON's strings, and another text that is no JSON has only its own
 * spelling. `known` remembers characters, for one store. Spellings in single quotes double the
 * work, so they are made only if asked for. */
fr_expr fr_json_spellings(fr_exprs *exprs, fr_hash_table *known, const char *text, size_t size,
                          bool single_quotes);

bool fr_may_be_single_quoted(const fr_exprs *exprs, fr_expr expr);

/* How many different values `expr` matches, counting no further than `most`. */
uint32_t fr_count_json_values(fr_exprs *exprs, fr_expr expr, uint32_t most);

/* What `expr` matches and `unwanted` does not. */
fr_expr fr_make_difference(fr_exprs *exprs, fr_expr expr, fr_expr unwanted);
