/* any_order.h - a list whose members may come in any order, as a grammar. */
#pragma once

#include "grammar/builder.h"

typedef struct fr_member {
    fr_symbol symbol;
    bool required;
} fr_member;

enum { FR_TRACKED_MEMBERS = 7 };

/* Each required member comes once, and `extra`, which may be NOTHING, any number of times. A rule
 * stands for each set of members seen, so only FR_TRACKED_MEMBERS can be told apart: other optional
 * ones may repeat, and more required ones than that keep their order. Reorders `members`. */
fr_symbol fr_symbol_any_order(fr_builder *builder, fr_member *members, size_t count,
                              fr_symbol extra, fr_symbol separator);
