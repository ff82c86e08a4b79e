/* piece_trie.h - finds every ordinary piece that a text starts with, in one walk over its bytes. */
#pragma once

#include "tokenizer/vocabulary.h"

enum { FR_PIECE_TRIE_ROOT = 0, FR_PIECE_TRIE_NOWHERE = -1 };

/* Start from {0}. */
typedef struct fr_piece_trie {
    fr_hash_table edges; /* from a node and a byte to the next node */
    fr_token *tokens;    /* for each node, the piece that ends there or FR_NO_TOKEN */
    size_t node_count;
    size_t capacity;
} fr_piece_trie;

/* Takes the normal pieces, so that no spelling becomes a special token. */
fr_status fr_piece_trie_build(fr_piece_trie *trie, const fr_vocabulary *vocabulary,
                              fr_error *error);
void fr_piece_trie_free(fr_piece_trie *trie);

static inline uint32_t fr_piece_trie_edge(int32_t node, char byte)
{
    return fr_hash_number((uint32_t)node << 8 | (uint8_t)byte);
}

static inline int32_t fr_piece_trie_step(const fr_piece_trie *trie, int32_t node, char byte)
{
    const fr_hash_slot *slot = fr_hash_next(&trie->edges, fr_piece_trie_edge(node, byte), NULL);
    return slot ? (int32_t)slot->value : FR_PIECE_TRIE_NOWHERE;
}
