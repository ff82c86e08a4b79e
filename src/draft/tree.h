/* tree.h - guesses at how a sequence goes on.
 *
 * Node 0 is the last real token. Parents come before their children, siblings hold different
 * tokens, and no node is likelier than its parent. Drafters add more nodes than will run; the
 * planner chooses among them. A token that ends the text or breaks its grammar is never a node. */
#pragma once

#include "backend/batch.h"
#include "grammar/match/matcher.h"

enum { FR_MAX_GUESSES = 2 * FR_MAX_TREE, FR_MAX_DRAFTERS = 16 };

/* A drafter, by its id, with a note of its own for when it learns the outcome. */
typedef struct fr_estimator {
    uint32_t note;
    uint8_t drafter;
} fr_estimator;

typedef struct fr_node {
    fr_token token;
    float chance; /* that the real text reaches this node */
    uint8_t parent;
    uint8_t depth;
    bool chosen;
    bool revised;
    fr_estimator proposer; /* who thought it likeliest, and whom it counts for in a result */
    fr_estimator reviser;  /* a later drafter that has replaced its chance, if `revised` */
    /* If its children were drawn at random. It was chosen before that, and must stay so. */
    const struct fr_proposal *drawn;
} fr_node;

typedef struct fr_tree {
    size_t count;
    size_t max_depth;
    fr_node nodes[FR_MAX_GUESSES];

    const fr_token *ends;
    size_t end_count;
    fr_matcher *matcher;      /* the request's own, on loan, or NULL */
    fr_status matcher_status; /* of its first call that was not FR_OK, after which it is not used */
    size_t root_count;        /* the matcher's, at the root */
    uint8_t path[FR_MAX_TREE]; /* the nodes that it has consumed since */

    /* In place of a matcher, for a tree that is not in the target's tokens; or NULL. */
    bool (*filter)(struct fr_tree *tree, size_t parent, fr_token token);
} fr_tree;

void fr_tree_start(fr_tree *tree, fr_token root, size_t max_depth);

/* Drafting goes between the first two. `matcher` may be NULL. The second puts it back at the root,
 * unless it failed on the way: the third tells that, and the matcher is then of no more use. */
void fr_tree_constrain(fr_tree *tree, const fr_tokenizer *tokenizer, fr_matcher *matcher);
void fr_tree_release(fr_tree *tree);
bool fr_tree_broke_matcher(const fr_tree *tree);

/* The matcher, moved to just after `node`; NULL if there is none or it has failed. Pass the status
 * of each call on it to fr_tree_note, which returns whether it was FR_OK. */
fr_matcher *fr_tree_matcher_at(fr_tree *tree, size_t node);
bool fr_tree_note(fr_tree *tree, fr_status status);

/* Whether the grammar, if there is one, lets `token` follow `parent`. */
bool fr_tree_allows(fr_tree *tree, size_t parent, fr_token token);

/* The child of `parent` that holds `token`, or 0. */
size_t fr_tree_child(const fr_tree *tree, size_t parent, fr_token token);

/* Adds a guess that follows its parent with this probability, or strengthens the same guess if it
 * is there. Returns the node, or 0 if the tree is full or deep enough, or refuses the token. */
size_t fr_tree_add(fr_tree *tree, size_t parent, fr_token token, float probability,
                   fr_estimator by);

/* Replaces a guess's probability, up or down, and scales the chances below it to match. */
void fr_tree_revise(fr_tree *tree, size_t node, float probability, fr_estimator by);

/* That a guess is right if its parent is. */
float fr_tree_probability(const fr_tree *tree, const fr_node *guess);

/* The chance that the text reaches a node and then leaves the tree. */
float fr_tree_uncovered(const fr_tree *tree, size_t node);

/* The chance of the nth likeliest guess, or 0 if there are fewer. */
float fr_tree_nth_chance(const fr_tree *tree, size_t n);

/* Lists the chosen nodes depth first, likeliest branch first, and returns their count. */
size_t fr_tree_order(const fr_tree *tree, uint8_t order[FR_MAX_TREE]);
