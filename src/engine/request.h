/* request.h - a request, from its submission to its last token: its place in the queue and in the
 * caches, and its rows in each pass.
 *
 * The engine decides when it runs and hands it logits. For the engine's thread only. */
#pragma once

#include "draft/speculator.h"
#include "engine/prompt.h"
#include "engine/scheduler.h"

typedef struct fr_viewer fr_viewer;

/* What an engine lends its requests. A finished one touches none of it, so it may outlive them. */
typedef struct fr_request_env {
    const fr_model *model;
    fr_scheduler *scheduler;
    fr_speculator *speculator;
    fr_viewer *viewer;
    fr_candidates *candidates; /* room for one draw at a time */
    size_t context;
    size_t chunk;
    size_t prompt_rows; /* in a pass: the chunk, or a longer view that attends both ways */
    size_t slots;
    bool isolate;
    uint64_t owner_mask;
    struct fr_prefix_cache *prefix_cache;
} fr_request_env;

/* What the keys of an owner's texts start from, with these adapters. */
static inline fr_digest fr_root_of(const fr_request_env *env, fr_digest adapters, uint64_t owner)
{
    owner ^= env->owner_mask;
    return fr_digest_chain(adapters, &owner, sizeof owner);
}

/* fr_engine_submit. The new request joins the scheduler's queue. */
fr_status fr_request_create(const fr_request_env *env, fr_tokens prompt,
                            const fr_request_options *options, fr_request **request,
                            fr_error *error);

/* A request and its place in the scheduler. */
fr_sequence *fr_request_sequence(fr_request *request);
fr_request *fr_request_of(fr_sequence *sequence);

/* Its prompt and its answer so far. */
fr_history fr_request_text(const fr_request *request);

const fr_prompt *fr_request_prompt(const fr_request *request);

/* Whether it may use what other requests of its owner have computed. */
bool fr_request_shares(const fr_request *request);

/* Adds the tower's time, and the picture of a view that it has finished, if any. Returns whether
 * that counts as one more image. */
bool fr_request_count_encoding(fr_request *request, const fr_picture *picture, double ms);

/* Its sampler chain, with its options and its grammar's matcher. It lasts until it is retired. */
fr_chain *fr_request_chain(fr_request *request);

/* Whether work on its grammar must stay within an allowance, past which its draw is deferred. */
bool fr_request_is_paced(const fr_request *request);

/* ---- A step ---- */

/* A request's rows in one pass: the chosen nodes of a tree, or a chain of its own tokens. */
typedef struct fr_request_rows {
    fr_request *request;
    bool decoding; /* they are a tree */
    fr_tree tree;
    uint8_t order[FR_MAX_TREE]; /* the tree's node in each row */
    uint32_t path[FR_MAX_TREE]; /* the rows that proved real, the root first */
    size_t position;            /* of the first */
    size_t outputs;             /* the last so many have logits */
    size_t kept;                /* once they have been accepted */
    bool answering;             /* it had a token of its answer before this pass */
    const fr_segment *segment;
} fr_request_rows;

/* What the speculator needs to grow its tree. Without `spare_page`, only the pages that it holds
 * are sure to be there. */
fr_draft_input fr_request_draft_input(fr_request_rows *rows, bool spare_page);

/* Adds them to the batch, as a segment of their own. */
void fr_request_add_rows(fr_request_rows *rows, fr_batch *batch);

/* Takes the pass's logits for them: verifies a tree, or scores a prompt and draws after its end.
 * That may finish the request, and a failure does. A draw that would take long is deferred. */
fr_status fr_request_accept(fr_request_rows *rows, fr_runner *runner, fr_logits *logits,
                            fr_error *error);

/* What the speculator is shown of them after that. `width` counts a row's hidden floats. */
fr_draft_outcome fr_request_outcome(const fr_request_rows *rows, const fr_pass_result *pass,
                                    size_t width);

typedef struct fr_step_times {
    double propose_ms;
    double pass_ms;
    double observe_ms;
    double total_ms;
} fr_step_times;

/* Adds a step's times to its result, saves what it has computed, and retires it if it has
 * finished. */
void fr_request_end_step(const fr_request_rows *rows, fr_step_times times);

/* Finishes and retires it with a failure, and passes that on. */
fr_status fr_request_abort(fr_request *request, const fr_error *failure, fr_error *error);

/* Moves on the reading of its prefix from disk, if that is under way, and starts it after that. */
void fr_request_collect_restore(fr_request *request);

/* ---- Deferred draws ----
 *
 * A draw whose grammar or samplers need more work than a step can spare is made again on a thread
 * of its own, while its request sits out the passes. A draw that gives up has changed nothing, so
 * the token is the same either way. */

/* Whether its draw, to judge by the last, would be too slow beside other groups, after those that
 * its own group has made in this step. */
bool fr_request_should_defer(const fr_request *request);

/* Adds its token if that has been drawn. A request that this finishes is retired. */
fr_status fr_request_collect_draw(fr_request *request, fr_error *error);

/* Starts its draw, if it has one that waits and its group has none under way. */
void fr_request_start_draw(fr_request *request);
