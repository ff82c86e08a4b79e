#include "draft/tree.h"

#include <assert.h>

#include "base/alloc.h"
#include "sample/select.h"
#include "tokenizer/tokenizer.h"

void fr_tree_start(fr_tree *tree, fr_token root, size_t max_depth)
{
    tree->count = 1;
    tree->max_depth = FR_MIN(max_depth, FR_MAX_TREE - 1);
    tree->nodes[0] = (fr_node){.token = root, .chance = 1, .chosen = true};
    tree->end_count = 0;
    tree->matcher = NULL;
    tree->matcher_status = FR_OK;
    tree->filter = NULL;
}

void fr_tree_constrain(fr_tree *tree, const fr_tokenizer *tokenizer, fr_matcher *matcher)
{
    tree->ends = fr_tokenizer_end_tokens(tokenizer, &tree->end_count);
    tree->matcher = matcher;
    if (matcher) tree->root_count = fr_matcher_count(matcher);
}

void fr_tree_release(fr_tree *tree)
{
    if (tree->matcher) fr_matcher_rollback(tree->matcher, tree->root_count);
    tree->matcher = NULL;
}

bool fr_tree_broke_matcher(const fr_tree *tree)
{
    return tree->matcher_status != FR_OK && tree->matcher_status != FR_ERR_CANCELLED;
}

bool fr_tree_note(fr_tree *tree, fr_status status)
{
    if (tree->matcher_status == FR_OK) tree->matcher_status = status;
    return status == FR_OK;
}

fr_matcher *fr_tree_matcher_at(fr_tree *tree, size_t node)
{
    if (!tree->matcher || tree->matcher_status != FR_OK) return NULL;
    const fr_node *target = &tree->nodes[node];
    const size_t consumed = fr_matcher_count(tree->matcher) - tree->root_count;
    if (node == 0 || (target->depth <= consumed && tree->path[target->depth] == node)) {
        if (target->depth < consumed)
            fr_matcher_rollback(tree->matcher, tree->root_count + target->depth);
        return tree->matcher;
    }
    if (!fr_tree_matcher_at(tree, target->parent)) return NULL;
    bool allowed = false;
    tree->path[target->depth] = (uint8_t)node;
    fr_tree_note(tree, fr_matcher_consume(tree->matcher, target->token, &allowed, NULL));
    return allowed ? tree->matcher : NULL;
}

bool fr_tree_allows(fr_tree *tree, size_t parent, fr_token token)
{
    if (!tree->matcher) return !tree->filter || tree->filter(tree, parent, token);
    bool allowed = false;
    fr_matcher *matcher = fr_tree_matcher_at(tree, parent);
    return matcher && fr_tree_note(tree, fr_matcher_allows(matcher, token, &allowed, NULL)) &&
           allowed;
}

/* Nothing is drawn after an end token, so it needs no row. */
static bool is_end(const fr_tree *tree, fr_token token)
{
    for (size_t i = 0; i < tree->end_count; i++) {
        if (tree->ends[i] == token) return true;
    }
    return false;
}

size_t fr_tree_child(const fr_tree *tree, size_t parent, fr_token token)
{
    for (size_t i = parent + 1; i < tree->count; i++) {
        if (tree->nodes[i].parent == parent && tree->nodes[i].token == token) return i;
    }
    return 0;
}

size_t fr_tree_add(fr_tree *tree, size_t parent, fr_token token, float probability, fr_estimator by)
{
    assert(parent < tree->count && by.drafter < FR_MAX_DRAFTERS);
    const fr_node *above = &tree->nodes[parent];
    fr_node node = {
        .token = token,
        .chance = above->chance * probability,
        .parent = (uint8_t)parent,
        .depth = (uint8_t)(above->depth + 1),
        .proposer = by,
    };
    size_t index = fr_tree_child(tree, parent, token);
    if (index && tree->nodes[index].chance >= node.chance) return index;
    if (index) {
        node.chosen = tree->nodes[index].chosen;
        node.drawn = tree->nodes[index].drawn;
    } else {
        if (tree->count == FR_MAX_GUESSES || node.depth > tree->max_depth) return 0;
        if (is_end(tree, token) || !fr_tree_allows(tree, parent, token)) return 0;
        index = tree->count++;
    }
    tree->nodes[index] = node;
    return index;
}

float fr_tree_probability(const fr_tree *tree, const fr_node *guess)
{
    const float above = tree->nodes[guess->parent].chance;
    return above > 0 ? FR_MIN(1, guess->chance / above) : 0;
}

float fr_tree_uncovered(const fr_tree *tree, size_t node)
{
    float chance = tree->nodes[node].chance;
    for (size_t i = node + 1; i < tree->count; i++)
        chance -= tree->nodes[i].parent == node ? tree->nodes[i].chance : 0;
    return FR_MAX(chance, 0);
}

float fr_tree_nth_chance(const fr_tree *tree, size_t n)
{
    fr_candidate list[FR_MAX_GUESSES];
    if (n == 0 || tree->count <= n) return 0;
    for (size_t i = 1; i < tree->count; i++)
        list[i - 1] = (fr_candidate){(fr_token)i, tree->nodes[i].chance};
    fr_select_best(list, tree->count - 1, n);
    return list[n - 1].logit;
}

static void set_probability(fr_tree *tree, size_t node, float probability)
{
    const float old = tree->nodes[node].chance;
    tree->nodes[node].chance = tree->nodes[tree->nodes[node].parent].chance * probability;
    for (size_t i = node + 1; i < tree->count && old > 0; i++) {
        if (tree->nodes[i].parent == node)
            set_probability(tree, i, FR_MIN(1, tree->nodes[i].chance / old));
    }
}

void fr_tree_revise(fr_tree *tree, size_t node, float probability, fr_estimator by)
{
    assert(node > 0 && node < tree->count);
    tree->nodes[node].revised = true;
    tree->nodes[node].reviser = by;
    set_probability(tree, node, probability);
}

static size_t visit(const fr_tree *tree, size_t node, bool *listed, uint8_t *order, size_t count)
{
    assert(count < FR_MAX_TREE);
    listed[node] = true;
    order[count++] = (uint8_t)node;
    for (;;) {
        size_t best = 0;
        for (size_t i = node + 1; i < tree->count; i++) {
            const fr_node *child = &tree->nodes[i];
            if (child->parent != node || !child->chosen || listed[i]) continue;
            if (!best || child->chance > tree->nodes[best].chance) best = i;
        }
        if (!best) return count;
        count = visit(tree, best, listed, order, count);
    }
}

size_t fr_tree_order(const fr_tree *tree, uint8_t order[FR_MAX_TREE])
{
    bool listed[FR_MAX_GUESSES] = {false};
    return visit(tree, 0, listed, order, 0);
}
