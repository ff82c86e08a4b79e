/* select.h - finds the best of many tokens in linear time, without sorting the rest.
 *
 * Better means a larger logit, and between equals the lower id. */
#pragma once

#include "forerun.h"

typedef struct fr_candidate {
    fr_token token;
    float logit;
} fr_candidate;

/* Moves the best `best` to the front, with the worst of them last. */
void fr_select_best(fr_candidate *list, size_t count, size_t best);

void fr_sort_best_first(fr_candidate *list, size_t count);

/* Moves to the front the fewest of the best whose weights, which are indexed by token, reach
 * `mass`. Returns their number: at least one, and all if they never do. */
size_t fr_select_mass(fr_candidate *list, size_t count, const float *weights, double mass);
