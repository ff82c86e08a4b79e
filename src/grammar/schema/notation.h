/* notation.h - how values are written: as JSON, or in a syntax whose keys and strings are raw. */
#pragma once

#include "grammar/schema/compiler.h"

fr_notation fr_notation_json(fr_grammar_builder *builder, bool compact);
fr_notation fr_notation_one_line(fr_grammar_builder *builder);
fr_notation fr_notation_raw(fr_grammar_builder *builder, const fr_raw_syntax *syntax);
fr_notation fr_notation_keywords(fr_grammar_builder *builder, const fr_raw_syntax *syntax);

/* A term's scalars, in the compiler's notation. */
fr_symbol fr_write_scalars(fr_schema_compiler *compiler, fr_term term);

/* The same as the names of a set, which cannot compare numbers that have exponents. */
fr_expr fr_write_comparable(fr_schema_compiler *compiler, fr_term term);

/* The keys that match `name`, each with the text that ends it. */
fr_expr fr_write_key(fr_schema_compiler *compiler, const fr_notation *notation, fr_term name);

/* Those of `keys` that a model could not begin by mistake, in writing a wrong value after a key. */
fr_expr fr_unmistakable_keys(fr_schema_compiler *compiler, const fr_notation *notation,
                             fr_expr keys, fr_expr named, fr_term value);

/* All of a member that follows its key. */
fr_symbol fr_write_value(fr_schema_compiler *compiler, const fr_notation *notation, fr_term value);

/* What follows an item or a member: the closing bracket if `complete`, or a comma and `more`. */
fr_symbol fr_write_rest(fr_schema_compiler *compiler, const fr_brackets *brackets, bool complete,
                        fr_symbol more);

/* The whole container. `inside` matches one entry or more, and the closing bracket. */
fr_symbol fr_write_brackets(fr_schema_compiler *compiler, const fr_brackets *brackets,
                            bool may_be_empty, fr_symbol inside);

/* From `min` to `max` entries with commas between, but at least one. */
fr_symbol fr_write_list(fr_schema_compiler *compiler, const fr_brackets *brackets, fr_symbol entry,
                        uint32_t min, uint32_t max);
