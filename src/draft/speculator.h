/* speculator.h - speculative decoding, as an engine sees it.
 *
 * Before a pass the speculator proposes a tree of guesses for each decoding sequence, and marks the
 * nodes that are worth a row. After the pass it observes what the model made of all the rows. It
 * can change only how fast the text comes, so once started it reports no errors: short of memory,
 * it guesses less. For the engine's thread only. */
#pragma once

#include "draft/tree.h"
#include "kv/pages.h"
#include "model/runner.h"
#include "sample/chain.h"

enum { FR_DRAFTER_LIST = 256 };

typedef struct fr_speculator fr_speculator;

/* A request's state in the speculator. */
typedef struct fr_speculation fr_speculation;

bool fr_spec_is_auto(const char *spec);

/* ---- Setting up: create, claim memory three times, start ---- */

/* Chooses the drafters. `options` must last until it has started. Free it even if this fails. */
fr_status fr_speculator_create(const fr_model *model, const fr_engine_options *options,
                               fr_speculator **speculator, fr_error *error);
void fr_speculator_free(fr_speculator *speculator);

typedef enum fr_draft_claim {
    FR_CLAIM_FILES,   /* n-gram caches that were named, which cannot shrink */
    FR_CLAIM_TABLES,  /* tables that learn, which shrink to a share of what is left */
    FR_CLAIM_WEIGHTS, /* neural drafters, for which a context that the user did not set shrinks */
} fr_draft_claim;

/* Takes a share of the model's budget beside a runner of this size, and notes it there. */
fr_status fr_speculator_claim(fr_speculator *speculator, fr_draft_claim claim, fr_runner_size *size,
                              fr_error *error);

/* Before it starts, lets drafters read the model's KV pages. The back end must outlive it. */
void fr_speculator_lend_pages(fr_speculator *speculator, fr_backend *backend);

/* Drafters run on the engine's threads. */
fr_status fr_speculator_start(fr_speculator *speculator, size_t context, fr_pool *pool,
                              fr_error *error);

typedef struct fr_speculator_info {
    size_t max_guesses;                 /* in a pass, all trees together */
    const char *names[FR_MAX_DRAFTERS]; /* that guesses count under */
    size_t name_count;

    /* These are known once the weights have been claimed. */
    char drafters[FR_DRAFTER_LIST]; /* those that run, with commas between them */
    const fr_model *draft_model;    /* the options', if it is in use */
    bool has_own_head;              /* the model's MTP layer is */
    size_t lost_context;            /* the tokens that those two have taken from it */
    fr_capture captured;            /* the layers whose hidden states it must be shown */
    size_t lookahead; /* tokens past a position that must match too, to resume there */

    double pass_ms;         /* what a pass of one row has lately taken */
    fr_error draft_failure; /* once the draft model's file has changed, it guesses no more */
} fr_speculator_info;

const fr_speculator_info *fr_speculator_get_info(const fr_speculator *speculator);

/* A head that has KV pages of its own. Their text is the target's without its first token. */
typedef struct fr_head_pages {
    const fr_draft_head *head; /* NULL if there is none */
    fr_kv_pool *pool;
    fr_backend *backend;
} fr_head_pages;

/* Once it has started. */
fr_head_pages fr_speculator_head_pages(const fr_speculator *speculator);

/* Their key, for a text with the target's. Position i holds the target's state at i, so spans stay
 * where they are. */
static inline fr_kv_key fr_head_key(fr_kv_key key, fr_token first)
{
    const uint64_t both[] = {key.root.words[0], (uint64_t)first};
    key.root = fr_kv_key_of(both, sizeof both).root;
    return key;
}

/* Saves what the drafters have learned. Without `wait`, that goes on in the background. */
fr_status fr_speculator_save(fr_speculator *speculator, bool wait, fr_error *error);

/* ---- A request ---- */

typedef struct fr_draft_ticket {
    const fr_request_options *options;
    size_t prompt_count;
    uint64_t number;  /* which no other request of the engine has */
    fr_kv_key kv_key; /* only texts with the same one have the same hidden states */
} fr_draft_ticket;

/* NULL when out of memory. Free it as the request finishes, which its owner then learns from. */
fr_speculation *fr_speculation_create(fr_speculator *speculator, fr_draft_ticket ticket);
void fr_speculation_free(fr_speculation *speculation);

/* A draft head can skip only what it has read before. This gives the furthest position, up to
 * `most`, at which a text may start. */
size_t fr_speculation_reach(const fr_speculation *speculation, fr_history text, size_t most);

/* A request holds KV pages between these two, and may do so again after a pause. */
void fr_speculation_resume(fr_speculation *speculation, fr_history text, size_t position);
void fr_speculation_pause(fr_speculation *speculation, fr_history text);

/* ---- A step ---- */

/* A sequence that decodes in the next pass. */
typedef struct fr_draft_input {
    fr_speculation *speculation;
    fr_history text;     /* its last token is the tree's root */
    size_t room;         /* tokens that it may still be given */
    size_t paged_depth;  /* guesses down to here are sure to get a KV page */
    fr_matcher *matcher; /* or NULL. It is left as it was, unless fr_tree_broke_matcher says so */
    fr_tree *tree;       /* receives the guesses */
    const fr_kv_sequence *kv; /* its pages, if those were lent */
} fr_draft_input;

/* The pass will also hold `prompt_rows`. */
void fr_speculator_propose(fr_speculator *speculator, const fr_draft_input *inputs, size_t count,
                           size_t prompt_rows);

/* A sequence's rows in a pass that has been verified: a tree's, or a chain of its own tokens. */
typedef struct fr_draft_outcome {
    fr_speculation *speculation;
    fr_history text; /* with what the pass has added */
    size_t position; /* of the first row */
    size_t rows;
    size_t kept; /* rows that proved real, and whose next token is known */

    const fr_tree *tree;  /* these three are NULL for a chain */
    const uint8_t *order; /* the node in each row */
    const uint32_t *path; /* the rows that were kept */

    size_t scored;       /* the last rows, which have logits; 0 for a tree that was not finished */
    fr_logits *logits;   /* [scored] */
    const float *hidden; /* [rows][captured layers][width], or NULL if none are captured */
} fr_draft_outcome;

static inline bool fr_was_verified(const fr_draft_outcome *outcome)
{
    return outcome->tree && outcome->scored;
}

static inline size_t fr_kept_row(const fr_draft_outcome *outcome, size_t i)
{
    return outcome->path ? outcome->path[i] : i;
}

typedef struct fr_draft_pass {
    double ms;
    const fr_expert_work *experts;
    fr_candidates *scratch; /* for reading its logits */
} fr_draft_pass;

/* Follows each pass, for all of its sequences. A row whose next token was drawn later is shown
 * again then, as a chain of one without logits, and with no `pass`. */
void fr_speculator_observe(fr_speculator *speculator, const fr_draft_pass *pass,
                           const fr_draft_outcome *outcomes, size_t count);
