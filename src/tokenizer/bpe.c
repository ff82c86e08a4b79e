#include "tokenizer/bpe.h"

#include "base/alloc.h"
#include "base/half.h"
#include "base/utf8.h"

/* A word is a linked list of symbols. Each merge grows one and unlinks the next. */
typedef struct fr_bpe_symbol {
    fr_token id;
    uint32_t start; /* in the word's text */
    uint32_t previous;
    uint32_t next; /* 0 once unlinked */
} symbol;

/* A merge that was possible when it entered the heap. */
typedef struct fr_bpe_candidate {
    uint64_t order; /* the rank, then the left symbol's position */
    uint32_t after; /* the symbol after the pair, which tells whether the pair still stands */
    fr_token result;
} candidate;

typedef struct word {
    const fr_bpe *bpe;
    const char *text;
    symbol *symbols; /* and one past `count`, which marks the end of the text */
    uint32_t count;
    candidate *heap;
    size_t heap_size;
} word;

/* The piece that ordinary text with this spelling may become. */
static fr_token find_ordinary(const fr_bpe *bpe, const char *text, size_t size)
{
    const fr_token id = fr_vocabulary_find(bpe->vocabulary, text, size);
    if (id == FR_NO_TOKEN) return id;
    const fr_piece_kind kind = bpe->vocabulary->pieces[id].kind;
    return kind == FR_PIECE_NORMAL || kind == FR_PIECE_USER_DEFINED ? id : FR_NO_TOKEN;
}

void fr_bpe_prepare(fr_bpe *bpe)
{
    for (size_t byte = 0; byte < 256; byte++) bpe->byte_tokens[byte] = FR_NO_TOKEN;
    for (size_t id = 0; bpe->byte_fallback && id < bpe->vocabulary->piece_count; id++) {
        const int byte = fr_piece_byte(&bpe->vocabulary->pieces[id]);
        if (byte >= 0) bpe->byte_tokens[byte] = (fr_token)id;
    }
    for (size_t rank = 0; rank < bpe->vocabulary->merge_count; rank++) {
        const fr_token result = bpe->vocabulary->merges[rank].result;
        bpe->merges_special |= fr_piece_is_special(&bpe->vocabulary->pieces[result]);
    }
    for (unsigned character = 0; character < FR_ALPHABET_END; character++) {
        char text[2];
        bpe->character_tokens[character] =
            find_ordinary(bpe, text, fr_alphabet_utf8(character, text));
    }
}

/* Stores the tokens for a character that is no piece, and returns their number. */
static size_t fall_back(const fr_bpe *bpe, const char *text, size_t size, bool *after_unknown,
                        fr_token ids[4])
{
    size_t count = 0;
    while (count < size && bpe->byte_tokens[(uint8_t)text[count]] != FR_NO_TOKEN) {
        ids[count] = bpe->byte_tokens[(uint8_t)text[count]];
        count++;
    }
    const bool fused = *after_unknown && bpe->fuse_unknown;
    *after_unknown = count < size;
    if (count == size) return count;
    ids[0] = bpe->unknown;
    return bpe->unknown != FR_NO_TOKEN && !fused;
}

static void add_symbol(word *w, fr_token id, size_t start)
{
    w->symbols[w->count] = (symbol){id, (uint32_t)start, w->count - 1, w->count + 1};
    w->count++;
}

/* The piece of the character that opens the text, if it has one. An invalid byte has none. */
static inline fr_token read_character(const fr_bpe *bpe, const char *text, size_t size,
                                      size_t *length)
{
    uint32_t character = (uint8_t)*text;
    *length = character < 0x80 ? 1 : fr_utf8_decode(text, size, &character);
    if (*length == 0) {
        *length = 1;
        return FR_NO_TOKEN;
    }
    return character < FR_ALPHABET_END ? bpe->character_tokens[character]
                                       : find_ordinary(bpe, text, *length);
}

/* Ranked merges join tokens, so they fall back before merging; scored ones join text, and after. */
static void split_into_symbols(word *w, size_t size)
{
    const fr_bpe *bpe = w->bpe;
    bool after_unknown = false;
    for (size_t at = 0, length = 0; at < size; at += length) {
        fr_token ids[4] = {read_character(bpe, w->text + at, size - at, &length)};
        size_t count = 1;
        if (ids[0] == FR_NO_TOKEN && !bpe->by_score) {
            count = fall_back(bpe, w->text + at, length, &after_unknown, ids);
        } else {
            after_unknown = false;
        }
        for (size_t i = 0; i < count; i++) add_symbol(w, ids[i], at);
    }
    w->symbols[w->count] = (symbol){.id = FR_NO_TOKEN, .start = (uint32_t)size};
}

static void heap_place(candidate *heap, size_t hole, candidate item)
{
    for (; hole > 0 && heap[(hole - 1) / 2].order > item.order; hole = (hole - 1) / 2) {
        heap[hole] = heap[(hole - 1) / 2];
    }
    heap[hole] = item;
}

static candidate heap_pop(word *w)
{
    candidate *heap = w->heap;
    const candidate best = heap[0];
    const size_t size = --w->heap_size;
    size_t hole = 0;
    for (size_t child = 1; child < size; child = 2 * hole + 1) {
        child += heap[child + 1].order < heap[child].order;
        heap[hole] = heap[child];
        hole = child;
    }
    heap_place(heap, hole, heap[size]);
    return best;
}

/* A number that falls as the score rises. */
static uint32_t rank_of_score(float score)
{
    const uint32_t bits = fr_float_bits(score + 0.0F); /* the sum turns -0 into 0 */
    return bits >> 31 ? bits : 0x7FFFFFFF - bits;
}

/* Queues the merge of a symbol with the next one, if there is such a merge. */
static void consider(word *w, uint32_t position)
{
    const fr_vocabulary *vocabulary = w->bpe->vocabulary;
    const symbol *left = &w->symbols[position];
    if (left->next == w->count) return;
    const symbol *right = &w->symbols[left->next];

    fr_token result = FR_NO_TOKEN;
    uint64_t rank = 0;
    if (w->bpe->by_score) {
        const size_t size = w->symbols[right->next].start - left->start;
        result = find_ordinary(w->bpe, w->text + left->start, size);
        if (result == FR_NO_TOKEN) return;
        rank = rank_of_score(vocabulary->pieces[result].score);
    } else {
        const fr_bpe_merge *merge = fr_vocabulary_find_merge(vocabulary, left->id, right->id);
        if (!merge) return;
        if (w->bpe->merges_special && fr_piece_is_special(&vocabulary->pieces[merge->result]))
            return;
        result = merge->result;
        rank = (uint64_t)(merge - vocabulary->merges);
    }
    heap_place(w->heap, w->heap_size++, (candidate){rank << 32 | position, right->next, result});
}

static void merge_symbols(word *w)
{
    for (uint32_t position = 0; position < w->count; position++) consider(w, position);
    while (w->heap_size > 0) {
        const candidate best = heap_pop(w);
        const uint32_t position = (uint32_t)best.order;
        symbol *left = &w->symbols[position];
        if (left->next == 0 || w->symbols[left->next].next != best.after) continue;

        w->symbols[left->next].next = 0;
        w->symbols[best.after].previous = position;
        left->next = best.after;
        left->id = best.result;
        if (position > 0) consider(w, left->previous);
        consider(w, position);
    }
}

static fr_status emit(const word *w, fr_token_list *tokens, fr_error *error)
{
    bool after_unknown = false;
    for (uint32_t position = 0; position < w->count; position = w->symbols[position].next) {
        const symbol *at = &w->symbols[position];
        fr_token ids[4] = {at->id};
        size_t count = 1;
        if (at->id == FR_NO_TOKEN) {
            const size_t size = w->symbols[at->next].start - at->start;
            count = fall_back(w->bpe, w->text + at->start, size, &after_unknown, ids);
        } else {
            after_unknown = false;
        }
        for (size_t i = 0; i < count; i++) FR_TRY(fr_token_list_push(tokens, ids[i], error));
    }
    return FR_OK;
}

fr_status fr_bpe_encode(const fr_bpe *bpe, fr_bpe_scratch *scratch, const char *text, size_t size,
                        fr_token_list *tokens, fr_error *error)
{
    const fr_token whole = bpe->whole_words ? find_ordinary(bpe, text, size) : FR_NO_TOKEN;
    if (whole != FR_NO_TOKEN) return fr_token_list_push(tokens, whole, error);
    if (size > INT32_MAX) return fr_fail(error, FR_ERR_LIMIT, "a word is longer than 2 GiB");

    /* There is at most a symbol per byte. A merge takes one candidate and adds at most two. */
    if (!FR_RESERVE(scratch->symbols, scratch->symbol_capacity, size + 1) ||
        !FR_RESERVE(scratch->heap, scratch->heap_capacity, 2 * size)) {
        return fr_fail_memory(error);
    }
    word w = {.bpe = bpe, .text = text, .symbols = scratch->symbols, .heap = scratch->heap};
    split_into_symbols(&w, size);
    merge_symbols(&w);
    return emit(&w, tokens, error);
}

/* Each byte counts as its share of the longest piece that could hold it, so no token's bytes add up
 * to more than one. What may be dropped or fused counts as nothing. */
size_t fr_bpe_least_tokens(const fr_bpe *bpe, const char *text, size_t size)
{
    enum { ANY = 256 };
    size_t longest[ANY + 1] = {0}, counts[ANY + 1] = {0};
    for (size_t id = 0; id < bpe->vocabulary->piece_count; id++) {
        const fr_piece *piece = &bpe->vocabulary->pieces[id];
        longest[ANY] = FR_MAX(longest[ANY], piece->size);
        for (size_t i = 0; i < piece->size; i++) {
            size_t *known = &longest[(uint8_t)piece->text[i]];
            *known = FR_MAX(*known, piece->size);
        }
    }
    for (size_t at = 0, length = 0; at < size; at += length) {
        fr_token ids[4];
        if (read_character(bpe, text + at, size - at, &length) == FR_NO_TOKEN) {
            counts[ANY] += fall_back(bpe, text + at, length, &(bool){true}, ids);
            continue;
        }
        for (size_t i = at; i < at + length; i++) counts[(uint8_t)text[i]]++;
    }
    size_t least = 0;
    for (size_t i = 0; i <= ANY; i++) least += counts[i] ? counts[i] / longest[i] : 0;
    return least;
}

void fr_bpe_scratch_free(fr_bpe_scratch *scratch)
{
    fr_free(scratch->symbols);
    fr_free(scratch->heap);
}
