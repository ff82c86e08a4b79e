/* details.h - what a stored model's headers say of it. */
#pragma once

#include "base/arena.h"
#include "forerun_tools.h"

/* Fills in the row's details or its problem, with texts in `arena`. It fails only for want of
 * memory. `*is_model` is false for what only serves another model, such as a draft head. */
fr_status fr_store_describe(fr_arena *arena, fr_stored_model *model, bool *is_model,
                            fr_error *error);
