#include "tokenizer/unigram.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"

/* The best way found so far to spell the text up to some byte. */
typedef struct fr_unigram_path {
    double score;
    fr_token last;
    uint32_t last_size; /* 0 while there is none */
} path;

fr_status fr_unigram_prepare(fr_unigram *model, const fr_vocabulary *vocabulary, fr_error *error)
{
    enum { UNKNOWN_PENALTY = 10 }; /* SentencePiece's */
    double lowest = INFINITY;
    for (size_t id = 0; id < vocabulary->piece_count; id++) {
        const fr_piece *piece = &vocabulary->pieces[id];
        if (piece->indexed) lowest = FR_MIN(lowest, (double)piece->score);
    }
    model->vocabulary = vocabulary;
    model->unknown_score = lowest - UNKNOWN_PENALTY;
    return fr_piece_trie_build(&model->pieces, vocabulary, error);
}

/* Of two equal paths, the one with the longer last piece came first, and stays. */
static void extend(path *from, fr_token id, size_t size, double score)
{
    path *to = from + size;
    if (to->last_size == 0 || from->score + score > to->score)
        *to = (path){from->score + score, id, (uint32_t)size};
}

/* Offers every piece that the text starts with. Returns the length of its first character. */
static size_t extend_all(const fr_unigram *model, path *from, const char *text, size_t size)
{
    uint32_t character = 0;
    const size_t decoded = fr_utf8_decode(text, size, &character);
    const size_t first = FR_MAX(decoded, 1);
    bool has_piece = false;
    int32_t node = FR_PIECE_TRIE_ROOT;
    for (size_t length = 1; length <= size; length++) {
        node = fr_piece_trie_step(&model->pieces, node, text[length - 1]);
        if (node == FR_PIECE_TRIE_NOWHERE) break;
        const fr_token id = model->pieces.tokens[node];
        if (id == FR_NO_TOKEN) continue;
        extend(from, id, length, (double)model->vocabulary->pieces[id].score);
        has_piece |= length == first;
    }
    if (!has_piece) extend(from, model->unknown, first, model->unknown_score);
    return first;
}

fr_status fr_unigram_encode(const fr_unigram *model, fr_unigram_lattice *lattice, const char *text,
                            size_t size, fr_token_list *tokens, fr_error *error)
{
    if (!FR_RESERVE(lattice->paths, lattice->capacity, size + 1)) return fr_fail_memory(error);
    path *paths = lattice->paths;
    memset(paths, 0, (size + 1) * sizeof *paths);
    for (size_t at = 0; at < size;) at += extend_all(model, &paths[at], text + at, size - at);

    const size_t before = tokens->count;
    fr_token later = FR_NO_TOKEN;
    for (size_t at = size; at > 0; at -= paths[at].last_size) {
        const fr_token id = paths[at].last;
        if (id != model->unknown || id != later) FR_TRY(fr_token_list_push(tokens, id, error));
        later = id;
    }
    for (size_t low = before, high = tokens->count; low + 1 < high; low++, high--) {
        const fr_token id = tokens->ids[low];
        tokens->ids[low] = tokens->ids[high - 1];
        tokens->ids[high - 1] = id;
    }
    return FR_OK;
}
