/* planner.h - chooses the guesses that run: the likeliest of all sequences, as many as give the
 * most expected tokens for the time that the pass will take. That may be none. It also tells the
 * drafters what a token is worth, and what each row costs. */
#pragma once

#include "backend/experts.h"
#include "draft/tree.h"

/* The part of a mixture's pass that follows its distinct experts, not its rows. The first three
 * describe the model, and the rest start from 0. */
typedef struct fr_expert_cost {
    size_t chosen;  /* by a row, in each layer */
    size_t experts; /* that a layer has */
    size_t layers;
    double overlap;   /* n rows choose as many experts as n^(1 - overlap) strangers would */
    double expert_ms; /* to read one from memory */
    double stall_ms;  /* a row's, for those that must come from disk */
} fr_expert_cost;

enum { FR_COST_SLOPES = 11, FR_COST_UNKNOWNS = FR_COST_SLOPES + 1 };

/* How long a pass takes by its number of rows, learned from the passes that run.
 *
 * The logarithm of a pass's time is a level plus a curve over the logarithm of its rows. The level
 * follows the machine's load and the context's length, and drifts quickly. The curve is straight
 * between fixed sizes, with slopes from 0 (rows are free) to about 1 (each costs a pass), and
 * drifts slowly. A Kalman filter tells the two apart. Start from {0}. */
typedef struct fr_cost_model {
    double estimate[FR_COST_UNKNOWNS]; /* each slope, less the one expected at first; the level */
    double covariance[FR_COST_UNKNOWNS][FR_COST_UNKNOWNS];
    size_t passes;
    fr_expert_cost experts; /* the rest is of the time that this leaves */
} fr_cost_model;

/* `work` may be NULL. */
void fr_cost_observe(fr_cost_model *model, size_t rows, double ms, const fr_expert_work *work);

/* What guesses are worth in the next pass. */
typedef struct fr_draft_terms {
    size_t least;       /* guesses of a tree that will run however unlikely they are */
    size_t most;        /* that are worth adding */
    size_t usual;       /* past this many, only likely ones will run */
    size_t most_pinned; /* that a drafter may itself mark as chosen */
    float least_chance; /* below which a node is not worth adding */
    double token_ms;    /* what a token has lately taken, and so what a right guess saves */
    /* The chance at which a tree's first guess pays for its row, and then each later one. */
    float prices[FR_MAX_TREE];
} fr_draft_terms;

/* The chance that a new guess must beat, to pay for a new row or to take another's. The tree's
 * first `known` guesses spell text that is already there, and need no rows. */
float fr_tree_bar(const fr_tree *tree, size_t known, const fr_draft_terms *terms);

/* What a tree's first so many guesses cost together, in tokens. */
float fr_price_of(const fr_draft_terms *terms, size_t guesses);

typedef struct fr_planner {
    size_t least; /* guesses in each tree, as far as it has them */
    size_t most;
    size_t budget; /* guesses in all trees together */
    fr_cost_model cost;

    size_t trees;          /* in the last plan, */
    double planned_tokens; /* what it is expected to give, */
    double drafting_ms;    /* and what its guesses took */

    /* Averages over recent passes. All start from 0. */
    double usual_guesses; /* in a tree */
    double pass_ms;       /* of one row: the cost model's unit */

    /* Fading sums over more of them, which tell what a token takes in the long run. */
    double past_time;   /* with drafting, where a pass without guesses counts as 1 */
    double past_tokens; /* that were expected, of each tree */
} fr_planner;

fr_planner fr_planner_start(const fr_model *model, const fr_engine_options *options);

fr_draft_terms fr_planner_terms(const fr_planner *planner, size_t trees);

/* Marks nodes as chosen. The pass also holds `prompt_rows`, each worth a token. */
void fr_planner_choose(fr_planner *planner, fr_tree *const *trees, size_t count, size_t prompt_rows,
                       double drafting_ms);

/* Tells how long the last plan took to run. `work` may be NULL. */
void fr_planner_observe(fr_planner *planner, size_t rows, double ms, const fr_expert_work *work);
