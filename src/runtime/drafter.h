/* drafter.h - finding the best drafter that there is for a model: see docs/reference/drafters.md.
 */
#pragma once

#include "base/arena.h"
#include "runtime/runtime.h"

typedef enum fr_search_purpose {
    FR_TO_DESCRIBE, /* which writes nothing */
    FR_TO_RUN,
    FR_TO_FETCH, /* the only one that uses the network */
} fr_search_purpose;

/* ---- drafter.c ---- */

typedef struct fr_drafter_search {
    fr_search_purpose purpose;
    const fr_model *target;
    const fr_settings *settings;
    const fr_runtime_options *options;
    fr_engine_options engine;
    bool has_own_head; /* as fr_plans_own_head said */

    /* To run: makes the engine with a drafter, which it owns if that succeeds, or at last with NULL
     * if none was found. */
    fr_status (*start)(void *user, fr_model *draft, fr_error *error);
    void *user;
} fr_drafter_search;

/* Whether an engine would run the model's own MTP layer. Ask before the model's weights are read,
 * or the layer's will be too. */
bool fr_plans_own_head(const fr_model *target, fr_engine_options engine);

/* For an engine without a draft model. */
fr_drafter_choice fr_own_head_choice(const fr_model *target, bool has_own_head);

/* No drafter's failure is the search's, unless it was cancelled. `choice` points into `arena`. */
fr_status fr_choose_drafter(const fr_drafter_search *search, fr_arena *arena,
                            fr_drafter_choice *choice, fr_error *error);

/* ---- general.c ---- */

/* Gives its quantised copy, which is made first if the cache has only the source; to describe, it
 * gives that source. FR_ERR_NOT_FOUND, without the network, means that there is neither. */
fr_status fr_general_drafter_find(fr_search_purpose purpose, const fr_settings *settings,
                                  const fr_runtime_options *options, fr_text *path,
                                  fr_error *error);
