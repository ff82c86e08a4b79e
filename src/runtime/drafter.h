/* drafter.h - finding the best drafter that there is for a model: see docs/reference/drafters.md.
 */
#pragma once

#include <limits.h>
#include <pthread.h>

#include "base/arena.h"
#include "runtime/runtime.h"

/* The most that a step of the general drafter may cost, as a share of the target's. */
#define FR_GENERAL_SHARE 0.2

typedef enum fr_search_purpose {
    FR_TO_DESCRIBE,
    FR_TO_RUN,
    FR_TO_FETCH, /* the only one that uses the network, or writes */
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
    fr_model **general; /* if it has been described already, it is taken from here; or NULL */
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

/* Gives its quantised copy, or else its source, which is slower. It writes nothing, and is quick.
 */
fr_status fr_general_drafter_find(char path[PATH_MAX], bool *is_copy, fr_error *error);

/* Gives the copy, which it checks, and makes from a checked source if it must. FR_ERR_NOT_FOUND,
 * when offline, means that there is no source. */
fr_status fr_general_drafter_fetch(const fr_settings *settings, const fr_runtime_options *options,
                                   char path[PATH_MAX], fr_error *error);

/* ---- early.c: other threads prepare the general drafter, in case it is chosen ---- */

typedef struct fr_early_work {
    fr_model *general; /* described, or NULL; the caller's once it has waited */
    fr_model_options loading;
    pthread_t threads[2];
    size_t count;
} fr_early_work;

/* Before the model at this path is opened, and once it has been described. */
void fr_early_work_begin(fr_early_work *early, const char *model, const fr_settings *settings,
                         const fr_runtime_options *options);
void fr_early_work_go_on(fr_early_work *early, fr_model *target);
void fr_early_work_wait(fr_early_work *early);

/* For a model that embeds or reranks. */
extern const fr_drafter_choice FR_EMBEDDERS_CHOICE;
