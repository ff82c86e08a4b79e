/* drafter.h - a source of guesses, as a table of functions.
 *
 * A drafter can only change how fast the text comes, never the text. So it reports no errors:
 * short of memory, it guesses less. */
#pragma once

#include "base/error.h"
#include "draft/tree.h"

enum { FR_MAX_DRAFTERS = 8 };

typedef struct fr_draft_request {
    const fr_tokenizer *tokenizer;
    const fr_token *tokens; /* the prompt and the answer so far; the last is the tree's root */
    size_t count;
    size_t most;        /* nodes worth adding */
    float least_chance; /* below which a node is not worth adding */
    size_t first_new;   /* the first node that this drafter has not seen */
} fr_draft_request;

typedef struct fr_drafter {
    const char *name;
    size_t shared_size;   /* zeroed state for the engine's lifetime */
    size_t sequence_size; /* zeroed state for each request */
    /* It guesses on from others' nodes, so under a grammar it is asked again when there are more.
     */
    bool continues_others;

    void (*propose)(void *shared, void *sequence, const fr_draft_request *request, fr_tree *tree);
    /* Called for each of its guesses whose parent proved right, whether or not the guess ran. */
    void (*learn)(void *shared, const fr_node *guess, bool right);
    /* Frees what a request's state points to. Both of these may be NULL. */
    void (*forget)(void *sequence);
} fr_drafter;

extern const fr_drafter fr_drafter_grammar;
extern const fr_drafter fr_drafter_ngram;

/* An engine's drafters. Start from {0}. */
typedef struct fr_drafters {
    size_t count;
    const fr_drafter *tables[FR_MAX_DRAFTERS];
    void *shared[FR_MAX_DRAFTERS];
} fr_drafters;

/* A request's state in each of them. Start from {0}. */
typedef struct fr_draft_state {
    void *of[FR_MAX_DRAFTERS];
} fr_draft_state;

/* Adds those that `spec` names, as in fr_engine_options. */
fr_status fr_drafters_select(fr_drafters *drafters, const char *spec, fr_error *error);
fr_status fr_drafters_add(fr_drafters *drafters, const fr_drafter *table, fr_error *error);
void fr_drafters_free(fr_drafters *drafters);

void fr_drafters_propose(const fr_drafters *drafters, fr_draft_state *state,
                         const fr_draft_request *request, fr_tree *tree);

/* `real` is what followed the tree's root. */
void fr_drafters_learn(const fr_drafters *drafters, const fr_tree *tree, const fr_token *real,
                       size_t count);

void fr_drafters_forget(const fr_drafters *drafters, fr_draft_state *state);
