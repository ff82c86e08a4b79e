#include "draft/tree.h"

#include "base/alloc.h"

void fr_tree_start(fr_tree *tree, fr_token root, size_t max_depth)
{
    tree->count = 1;
    tree->max_depth = FR_MIN(max_depth, FR_MAX_TREE - 1);
    tree->nodes[0] = (fr_node){.token = root, .chance = 1, .chosen = true};
}

size_t fr_tree_child(const fr_tree *tree, size_t parent, fr_token token)
{
    for (size_t i = parent + 1; i < tree->count; i++) {
        if (tree->nodes[i].parent == parent && tree->nodes[i].token == token) return i;
    }
    return 0;
}

size_t fr_tree_add(fr_tree *tree, size_t parent, fr_token token, float probability, uint32_t note)
{
    const fr_node *above = &tree->nodes[parent];
    const fr_node node = {
        .token = token,
        .chance = above->chance * probability,
        .parent = (uint8_t)parent,
        .depth = (uint8_t)(above->depth + 1),
        .drafter = tree->drafter,
        .note = note,
    };
    size_t index = fr_tree_child(tree, parent, token);
    if (index && tree->nodes[index].chance >= node.chance) return index;
    if (!index) {
        if (tree->count == FR_MAX_GUESSES || node.depth > tree->max_depth) return 0;
        index = tree->count++;
    }
    tree->nodes[index] = node;
    return index;
}

static size_t visit(const fr_tree *tree, size_t node, bool *listed, uint8_t *order, size_t count)
{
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
