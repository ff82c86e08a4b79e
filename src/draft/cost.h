/* cost.h - how long a pass takes by its number of rows, learned from the passes that run. */
#pragma once

#include <stddef.h>

enum { FR_COST_KNOTS = 12 };

/* Start from {0}. A pass's time is a level, which follows the machine's load and the context's
 * length quickly, times a curve, which moves slowly. Both are kept as logarithms. */
typedef struct fr_cost_model {
    double level;
    double bend[FR_COST_KNOTS]; /* from the curve that we expect at first */
    size_t passes;
} fr_cost_model;

/* In units that only compare with each other. It never falls as rows grow. */
double fr_cost_of(const fr_cost_model *model, size_t rows);

void fr_cost_observe(fr_cost_model *model, size_t rows, double ms);
