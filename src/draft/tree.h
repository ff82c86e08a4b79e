/* tree.h - guesses at how a sequence goes on.
 *
 * Node 0 is the last real token. Parents come before their children, siblings hold different
 * tokens, and no node is likelier than its parent. Drafters add more nodes than will run; the
 * planner chooses among them. */
#pragma once

#include "backend/batch.h"

enum { FR_MAX_GUESSES = 2 * FR_MAX_TREE };

typedef struct fr_node {
    fr_token token;
    float chance; /* that the real text reaches this node */
    uint8_t parent;
    uint8_t depth;
    uint8_t drafter; /* whose estimate `chance` is */
    bool chosen;
    uint32_t note; /* that drafter's own, for when it learns the outcome */
} fr_node;

typedef struct fr_tree {
    size_t count;
    size_t max_depth;
    uint8_t drafter; /* the one that is adding nodes now */
    fr_node nodes[FR_MAX_GUESSES];
} fr_tree;

void fr_tree_start(fr_tree *tree, fr_token root, size_t max_depth);

/* The child of `parent` that holds `token`, or 0. */
size_t fr_tree_child(const fr_tree *tree, size_t parent, fr_token token);

/* Adds a guess that follows its parent with this probability, or strengthens the same guess if it
 * is there. Returns the node, or 0 if the tree is full or deep enough. */
size_t fr_tree_add(fr_tree *tree, size_t parent, fr_token token, float probability, uint32_t note);

/* Lists the chosen nodes depth first, likeliest branch first, and returns their count. */
size_t fr_tree_order(const fr_tree *tree, uint8_t order[FR_MAX_TREE]);
