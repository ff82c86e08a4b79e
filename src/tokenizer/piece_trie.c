#include "tokenizer/piece_trie.h"

#include "base/alloc.h"

enum {
    MOST_NODES = 1 << 23, /* an edge's key is a node and a byte */
    LONGEST_PIECE = 1024, /* which bounds the work for each byte of a text */
};

static fr_status add_node(fr_piece_trie *trie, fr_error *error)
{
    if (trie->node_count == MOST_NODES) {
        return fr_fail(error, FR_ERR_LIMIT, "the tokens have more than %d different beginnings",
                       MOST_NODES);
    }
    if (!FR_RESERVE(trie->tokens, trie->capacity, trie->node_count + 1) ||
        !fr_hash_reserve(&trie->edges, trie->capacity)) {
        return fr_fail_memory(error);
    }
    trie->tokens[trie->node_count++] = FR_NO_TOKEN;
    return FR_OK;
}

static fr_status add_piece(fr_piece_trie *trie, const fr_piece *piece, fr_token id, fr_error *error)
{
    if (piece->size > LONGEST_PIECE) {
        return fr_fail(error, FR_ERR_LIMIT, "token %d has %u bytes, but the limit is %d", id,
                       piece->size, LONGEST_PIECE);
    }
    int32_t node = FR_PIECE_TRIE_ROOT;
    for (size_t i = 0; i < piece->size; i++) {
        int32_t next = fr_piece_trie_step(trie, node, piece->text[i]);
        if (next == FR_PIECE_TRIE_NOWHERE) {
            next = (int32_t)trie->node_count;
            FR_TRY(add_node(trie, error));
            fr_hash_add(&trie->edges, fr_piece_trie_edge(node, piece->text[i]), (uint32_t)next);
        }
        node = next;
    }
    trie->tokens[node] = id;
    return FR_OK;
}

fr_status fr_piece_trie_build(fr_piece_trie *trie, const fr_vocabulary *vocabulary, fr_error *error)
{
    FR_TRY(add_node(trie, error));
    for (size_t id = 0; id < vocabulary->piece_count; id++) {
        const fr_piece *piece = &vocabulary->pieces[id];
        if (piece->kind == FR_PIECE_NORMAL) FR_TRY(add_piece(trie, piece, (fr_token)id, error));
    }
    return FR_OK;
}

void fr_piece_trie_free(fr_piece_trie *trie)
{
    fr_hash_free(&trie->edges);
    fr_free(trie->tokens);
}
