/* budget.h - one allowance of memory for weights, adapters, KV, activations, drafters and requests,
 * and a second one if there is a device. */
#pragma once

#include "model/runner.h"

/* Decides which layers a device runs, whether the weights are repacked, whether experts stream,
 * and the default context. */
fr_status fr_budget_plan(fr_model *model, const fr_model_options *options,
                         const fr_engine_needs *needs, fr_error *error);

/* What a runner would take of a side if the host had so many layers, with its drafter and the room
 * that checkpoints claim first. */
uint64_t fr_budget_wanted(const fr_model *model, fr_side which, size_t host_layers,
                          fr_runner_size size);

/* The bytes on a side with which it would decide the same for these options. */
uint64_t fr_budget_usual(const fr_model *model, const fr_model_options *options, fr_side which);

/* The budget of the weights' device, or 0 if they have none. */
uint64_t fr_budget_of_device(const fr_weights *weights, const fr_model_options *options);

/* What the weights, such a runner and its drafters take of that. */
uint64_t fr_budget_on_device(const fr_model *model, fr_runner_size size);

/* The default context that fits beside the weights in memory, passes of this size, and a small
 * drafter for so many requests at once. */
size_t fr_budget_fit(const fr_model *model, fr_runner_size size, size_t requests);

/* Refuses a longer one. */
fr_status fr_budget_check(const fr_model *model, fr_runner_size size, fr_error *error);

/* The bytes that are left beside a runner of this size, on the side with fewer. */
uint64_t fr_budget_spare(const fr_model *model, fr_runner_size size);

/* Those that are left on the host, once drafters and any cache of experts have theirs too. */
uint64_t fr_budget_unclaimed(const fr_model *model, fr_runner_size size);

/* The same before a cache of experts has taken more than it must. */
uint64_t fr_budget_claimable(const fr_model *model, fr_runner_size size);

/* The cache of experts that such a runner gets; 0 unless they stream. */
uint64_t fr_budget_expert_cache(const fr_model *model, fr_runner_size size);

/* The runner of a model that embeds, but for its threads. It has a state for each text that a pass
 * may hold, and one more. */
fr_runner_size fr_budget_embedding_size(const fr_model *model);

/* The passes that the default context leaves room for. */
enum {
    FR_DEFAULT_CHUNK = 128,
    FR_DEFAULT_SEQUENCES = 8,
    FR_LONG_CONTEXT = 8192,  /* which a default one keeps beside what nobody has asked for */
    FR_EMBEDDING_ROWS = 512, /* unless one text that attends both ways has more */
    FR_TABLES_SHARE = 16,    /* of its room, at most, goes to the tables in which drafters learn */
    FR_SCORED_ROWS = 32,     /* prompt rows that may have logits, however large the trees */
    FR_DRAFTER_REQUEST_BYTES = 24 << 20, /* what each further request adds to a small drafter */
};
