/* budget.h - one allowance of memory for weights, KV, activations and drafters. */
#pragma once

#include "model/model.h"

/* Decides whether the weights are repacked, and the default context. A budget of 0 follows the
 * machine's free memory. `context` is what engines will ask for, or 0. */
fr_status fr_budget_plan(fr_model *model, uint64_t budget, size_t context, fr_error *error);

/* The longest context that fits beside the weights in memory and passes of this size. */
size_t fr_budget_context(const fr_model *model, size_t max_rows, size_t max_outputs);

/* Refuses a longer one. */
fr_status fr_budget_check(const fr_model *model, size_t context, size_t max_rows,
                          size_t max_outputs, fr_error *error);

/* The passes that the default context leaves room for. */
enum { FR_DEFAULT_CHUNK = 128 };
