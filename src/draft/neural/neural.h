/* neural.h - what all neural drafters share: a runner with KV pages for each sequence, and the
 * expansion of trees, a step at a time for all sequences.
 *
 * They come after the cheap drafters, so each step also judges and extends those guesses, and is
 * taken only where they leave enough to gain. The pages hold nothing that cannot be computed
 * again, so a sequence that finds none goes without guesses. */
#pragma once

#include "draft/neural/backoff.h"
#include "draft/neural/children.h"
#include "kv/pages.h"
#include "model/heads/head.h"

enum {
    FR_DRAFT_ROWS = 128, /* in a pass */
    FR_MAX_BACKLOG = 16, /* unread tokens that a step takes along */
};

typedef struct fr_neural fr_neural;

/* What one neural drafter runs, and how. */
typedef struct fr_draft_network {
    fr_layer_stack layers;
    const fr_model *model;  /* if those are a whole model */
    uint64_t bytes;         /* of its weights, and of whatever else is its own */
    size_t embedded;        /* the tokens that it can read */
    const fr_token *tokens; /* the target's id for each logit, if they differ */
    size_t longest;         /* text that it can read */
    size_t shift;           /* tokens at a text's start that have no position here */
    size_t states;          /* slots of recurrent state. With any, no guess is kept */
    size_t spare_pages;     /* beyond the context, for each sequence */
    bool by_levels;     /* a node is scored in a later step than its parent, and gets logits once */
    bool borrows_pages; /* it reads the target's, and has a row only for each node that it scores */
    bool picks_tokens;  /* each row chooses which to score, so it needs no draft vocabulary */
    const fr_draft_trust *trust;

    /* Brings the sequences' pages up to date, as far as that pays. Optional, and not charged. */
    void (*catch_up)(fr_neural *neural, const fr_draft_job *jobs, size_t count);
    /* Before each step is planned. Optional. */
    void (*prepare)(fr_neural *neural, const fr_draft_job *jobs, size_t count);
    /* Runs the batch that the jobs' steps have made, and returns its logits, or NULL. */
    fr_logits *(*forward)(fr_neural *neural, const fr_draft_job *jobs, size_t count);
    /* Gives the logits that a node's children are picked by. Optional. With it, a pass may capture
     * one layer. */
    fr_logits (*amend)(fr_neural *neural, const fr_draft_job *job, size_t node, fr_logits *logits);
    /* In place of the usual step, for a network whose rows are not a tree's nodes. Optional. */
    bool (*step)(fr_neural *neural, const fr_draft_job *jobs, size_t count);
} fr_draft_network;

/* A neural drafter's `self`. */
struct fr_neural {
    fr_draft_network network;
    fr_runner *runner;   /* its logits are [output][vocabulary.columns] */
    fr_head_runner head; /* if it runs a draft head */
    fr_draft_vocabulary vocabulary;
    fr_child_picker picker;
    fr_kv_pool *pages;
    size_t context;
    size_t outputs; /* in a pass */

    fr_backoff backoff;
    double step_ms; /* both 0 until measured */
    double row_ms;  /* of catching up */
    size_t idle;    /* passes since its last step */
    size_t timed_steps;
};

/* Its `learned`. */
typedef struct fr_neural_learned {
    bool started;
    fr_calibration calibration;
    float hit_rate; /* how often its best guess is right, where another drafter's is not */
} fr_neural_learned;

/* The guessed path, from the root on, whose keys and values are in a sequence's pages. */
typedef struct fr_draft_path {
    fr_token tokens[FR_MAX_TREE];
    size_t count;
} fr_draft_path;

/* One sequence's rows in one pass. */
typedef struct fr_draft_step {
    float gain;
    bool required;  /* the tree is short of the size that the user has fixed */
    size_t backlog; /* tokens before the root, which come first */
    size_t count;
    uint8_t nodes[FR_MAX_TREE]; /* depth first, likeliest branch first */
    bool branches;
    fr_segment *segment;
    size_t output; /* the first of its nodes' rows of logits */
} fr_draft_step;

/* Its `sequence`. */
typedef struct fr_neural_sequence {
    fr_kv_sequence kv; /* never covers the tree's root */
    fr_draft_path ahead;
    bool ready;     /* it has what it needs to guess now */
    size_t touched; /* tokens that the draft vocabulary has been shown */

    /* For a network that reads hidden states: */
    bool attached;   /* its pages follow the text */
    size_t absorbed; /* positions in those */
    float *states;   /* [1 + node][width]: the target's at the root, then what each node gave */

    /* For the tree that is being expanded: */
    bool scored[FR_MAX_GUESSES];
    bool unaided[FR_MAX_GUESSES]; /* the target's nodes that would have run without it */
    bool took_part;
    fr_draft_step step;
    fr_proposal *proposals; /* from the first draw on */
    size_t proposal_count;
} fr_neural_sequence;

fr_draft_vocabulary_size fr_neural_vocabulary_size(const fr_draft_network *network,
                                                   const fr_engine_options *options);
fr_draft_memory fr_neural_memory(const fr_draft_network *network, const fr_engine_options *options);
fr_status fr_neural_start(fr_neural *neural, fr_draft_network network, const fr_draft_setup *setup,
                          fr_error *error);

/* These fit a drafter's table. */
void fr_neural_stop(void *self);
void fr_neural_forget(void *self, void *sequence);
double fr_neural_propose(void *self, const fr_draft_job *jobs, size_t count);
void fr_neural_learn(void *self, void *learned, const fr_node *guess, uint32_t note, bool right);
void fr_neural_observe(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs,
                       size_t count);

/* Proposing is the first of these, and then the second until it returns false. */
void fr_neural_begin(fr_neural *neural, const fr_draft_job *jobs, size_t count);
bool fr_neural_step(fr_neural *neural, const fr_draft_job *jobs, size_t count);

bool fr_neural_can_expand(const fr_neural *neural, const fr_draft_job *job);

/* The tokens that scoring the root is expected to gain, beyond the price of their rows. */
float fr_neural_root_gain(const fr_draft_job *job);

/* How many nodes its next step may score: drawing below a guess forces the planner to run it. */
size_t fr_neural_most_scored(const fr_draft_job *job);

/* Ends a step: gives the job's nodes children from their rows of `logits`. */
void fr_neural_expand(fr_neural *neural, const fr_draft_job *job, fr_logits *logits);

/* The tokens before a job's root that have not been read. */
size_t fr_neural_backlog(const fr_neural *neural, const fr_draft_job *job);

/* Idleness teaches nothing, so now and then it takes a step whatever the estimates say. */
bool fr_neural_retry_is_due(const fr_neural *neural, double token_ms);

/* That, or its steps have not been timed yet. */
bool fr_neural_is_on_trial(const fr_neural *neural, double token_ms);

/* Moves an estimate of a time. */
void fr_neural_time(double *estimate, double ms);

/* Makes room for `positions` in all, and starts its segment of the batch. NULL if there is none. */
fr_segment *fr_neural_open(fr_neural *neural, fr_neural_sequence *sequence, size_t positions);

/* Any of the target's tokens may be passed. */
void fr_neural_add_row(fr_neural *neural, const fr_draft_job *job, fr_token token, size_t position,
                       bool output);

/* Leaves a sequence's pages to the cache. */
void fr_neural_release(fr_neural *neural, fr_neural_sequence *sequence);
