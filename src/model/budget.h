/* budget.h - one allowance of memory for weights, KV, activations and drafters. */
#pragma once

#include "model/model.h"

/* Decides whether the weights are repacked, and the default context. A budget of 0 follows the
 * machine's free memory. */
fr_status fr_budget_plan(fr_model *model, uint64_t budget, fr_error *error);

/* Whether this context, with passes of this size, fits beside the weights that are in memory. */
fr_status fr_budget_check(const fr_model *model, size_t context, size_t max_rows,
                          size_t max_outputs, fr_error *error);

/* The passes that the default context leaves room for. */
enum { FR_DEFAULT_CHUNK = 128 };
