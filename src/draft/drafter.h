/* drafter.h - a source of guesses, as a table of functions. To add one, declare it below and give
 * it a row in the registry, in speculator.c.
 *
 * A drafter can change only how fast the text comes, never the text. So once started it reports no
 * errors: short of memory, it guesses less. */
#pragma once

#include "draft/planner.h"
#include "draft/speculator.h"

typedef struct fr_draft_setup {
    const fr_model *model;
    const fr_engine_options *options;
    unsigned drafters;         /* those that are wanted: a bit for each id */
    const fr_draft_head *head; /* if one of them runs one */
    unsigned halvings;         /* of the tables that learn, where the budget is short */
    size_t context;            /* these three are known only at the start */
    fr_pool *pool;
    fr_backend *target_pages; /* the back end that has them, or NULL */
} fr_draft_setup;

/* A drafter's id is its place in the registry. The name must be there. */
uint8_t fr_drafter_id(const char *name);

/* Nothing that a drafter takes from a text may serve another owner's: counts and timing would tell
 * what that text was. Owners go by their place in the engine's list, which is never empty, and
 * FR_UNLISTED is for the rest. */
#define FR_UNLISTED SIZE_MAX

static inline size_t fr_owner_count(const fr_engine_options *options)
{
    return options->owner_count ? options->owner_count : 1;
}

static inline uint64_t fr_owner_at(const fr_engine_options *options, size_t i)
{
    return options->owner_count ? options->owners[i] : 0;
}

/* Bytes that a drafter takes from the model's budget. */
typedef struct fr_draft_memory {
    uint64_t fixed;
    uint64_t page;   /* for each page of the context */
    uint64_t files;  /* of the host's memory, for n-gram caches that are read or saved */
    uint64_t tables; /* and for tables that learn, which can be halved */
} fr_draft_memory;

/* What holds for a request's whole life. */
typedef struct fr_draft_request {
    size_t prompt_count;
    size_t most_tokens; /* of its answer */
    size_t owner;
    uint64_t key;     /* only texts with the same one may share a draft model's KV pages */
    fr_kv_key kv_key; /* and only those with this one have the same hidden states */

    uint64_t seed;
    float temperature; /* 0 if the draw uses no noise that a drafter can know */
    /* If above 0, verification is residual, and children may be drawn at this temperature. */
    float residual_temperature;
    size_t top_k; /* the sampler's filters; 0 if off */
    float min_p;
} fr_draft_request;

/* One sequence, as one drafter is shown it. */
typedef struct fr_draft_job {
    const fr_draft_request *request;
    fr_history text;
    uint8_t id;     /* which the drafter's guesses go by */
    void *sequence; /* its state for this request, */
    void *learned;  /* and for the request's owner */
    const fr_draft_terms *terms;

    fr_tree *tree;            /* for proposing: the root is the text's last token */
    size_t first_new;         /* the first node that it has not seen */
    size_t room;              /* tokens that the request may still be given */
    const fr_kv_sequence *kv; /* the target's pages of the text before the root */

    const fr_draft_outcome *outcome; /* for observing */
    struct fr_mirror *mirror;        /* if a draft model with another tokenizer has made this job */
} fr_draft_job;

/* States start zeroed, and every function is optional. */
typedef struct fr_drafter {
    size_t size; /* of `self`, which lasts as long as the engine */
    size_t learned_size;
    size_t sequence_size;
    bool extends_others; /* under a grammar it is asked again when others have added nodes */
    unsigned cost;       /* drafters that propose in batches go cheapest first */

    fr_draft_memory (*memory)(const fr_draft_setup *setup);
    fr_status (*start)(void *self, const fr_draft_setup *setup, fr_error *error);
    fr_status (*save)(void *self, bool wait, fr_error *error);
    void (*stop)(void *self);                   /* also after a failed start */
    void (*forget)(void *self, void *sequence); /* frees what that points to */

    void (*propose)(void *self, const fr_draft_job *job);
    /* In its place, for a drafter that takes real time. It comes after the others, once for all
     * sequences, and returns the milliseconds that this pass's guesses have cost. */
    double (*propose_batch)(void *self, const fr_draft_job *jobs, size_t count);

    /* For each of its estimates whose parent proved right, whether or not that guess ran. */
    void (*learn)(void *self, void *learned, const fr_node *guess, uint32_t note, bool right);
    /* As fr_speculator_observe. Logits last until the next pass, and hidden states no longer. */
    void (*observe)(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs, size_t count);

    /* For a drafter with KV pages of its own, as in speculator.h. `reach` gets no states. */
    size_t (*reach)(void *self, const fr_draft_job *job, size_t most);
    void (*resume)(void *self, const fr_draft_job *job, size_t position);
    void (*pause)(void *self, const fr_draft_job *job);
    fr_head_pages (*pages)(void *self); /* if it has a `reach` */
} fr_drafter;

extern const fr_drafter fr_drafter_grammar, fr_drafter_ngram, fr_drafter_head, fr_drafter_block,
    fr_drafter_model;
extern const fr_drafter fr_drafter_assistant; /* in place of fr_drafter_head, for such a head */

/* fr_tree_add, in the drafter's own name. */
static inline size_t fr_draft_add(const fr_draft_job *job, size_t parent, fr_token token,
                                  float probability, uint32_t note)
{
    return fr_tree_add(job->tree, parent, token, probability, (fr_estimator){note, job->id});
}

/* The Gumbel noise, times the temperature, that `token` will get in the draw after a node at this
 * depth. */
float fr_draft_noise(const fr_draft_job *job, size_t depth, fr_token token);

/* ---- For tools and tests ---- */

typedef struct fr_running_drafter {
    const fr_drafter *table;
    void *self;
    uint8_t id;
} fr_running_drafter;

/* Adds a drafter that is not in the registry, after the others and before any request. Returns its
 * `self`, or NULL when out of memory. */
void *fr_speculator_add(fr_speculator *speculator, const fr_drafter *table);

/* NULL unless that drafter runs. */
fr_running_drafter *fr_speculator_find(fr_speculator *speculator, const fr_drafter *table);

/* Fills in the request, the text and the states. False when out of memory. */
bool fr_speculation_job(fr_speculation *speculation, const fr_running_drafter *drafter,
                        fr_history text, fr_draft_job *job);
