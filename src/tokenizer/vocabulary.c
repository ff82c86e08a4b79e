#include "tokenizer/vocabulary.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"

fr_status fr_token_list_push(fr_token_list *list, fr_token id, fr_error *error)
{
    if (!FR_RESERVE(list->ids, list->capacity, list->count + 1)) return fr_fail_memory(error);
    list->ids[list->count++] = id;
    return FR_OK;
}

static int hex_digit(char c)
{
    if (c >= '0' && c <= '9') return c - '0';
    return c >= 'A' && c <= 'F' ? c - 'A' + 10 : -1;
}

int fr_piece_byte(const fr_piece *piece)
{
    if (piece->size != 6 || memcmp(piece->text, "<0x", 3) != 0 || piece->text[5] != '>') return -1;
    const int high = hex_digit(piece->text[3]);
    const int low = hex_digit(piece->text[4]);
    return high < 0 || low < 0 ? -1 : high * 16 + low;
}

fr_status fr_vocabulary_init(fr_vocabulary *vocabulary, size_t piece_count, size_t merge_count,
                             fr_error *error)
{
    if (piece_count == 0) return fr_fail(error, FR_ERR_MALFORMED, "the vocabulary is empty");
    if (piece_count > FR_MAX_PIECES || merge_count > FR_MAX_PIECES) {
        return fr_fail(error, FR_ERR_LIMIT,
                       "%zu tokens and %zu merges, but the limit is %d of each", piece_count,
                       merge_count, FR_MAX_PIECES);
    }
    vocabulary->pieces = fr_alloc_zeroed(piece_count, sizeof *vocabulary->pieces);
    vocabulary->merges = fr_alloc(merge_count, sizeof *vocabulary->merges);
    /* Most pairs that BPE tries do not merge, and such searches end soonest in a sparse table. */
    if (!vocabulary->pieces || !vocabulary->merges ||
        !fr_hash_reserve(&vocabulary->by_text, piece_count) ||
        !fr_hash_reserve(&vocabulary->by_pair, 2 * merge_count)) {
        return fr_fail_memory(error);
    }
    vocabulary->piece_count = piece_count;
    return FR_OK;
}

void fr_vocabulary_free(fr_vocabulary *vocabulary)
{
    fr_free(vocabulary->pieces);
    fr_free(vocabulary->merges);
    fr_hash_free(&vocabulary->by_text);
    fr_hash_free(&vocabulary->by_pair);
    fr_arena_free(&vocabulary->arena);
}

static bool spells(const fr_piece *piece, const char *text, size_t size)
{
    return piece->size == size && memcmp(piece->text, text, size) == 0;
}

static fr_hash_slot *text_slot(const fr_vocabulary *vocabulary, uint32_t hash, const char *text,
                               size_t size)
{
    for (fr_hash_slot *slot = NULL; (slot = fr_hash_next(&vocabulary->by_text, hash, slot));) {
        if (spells(&vocabulary->pieces[slot->value], text, size)) return slot;
    }
    return NULL;
}

fr_token fr_vocabulary_find(const fr_vocabulary *vocabulary, const char *text, size_t size)
{
    const fr_hash_slot *slot = text_slot(vocabulary, fr_hash_bytes(text, size), text, size);
    return slot ? (fr_token)slot->value : FR_NO_TOKEN;
}

const fr_bpe_merge *fr_vocabulary_find_merge(const fr_vocabulary *vocabulary, fr_token left,
                                             fr_token right)
{
    const uint32_t hash = fr_hash_pair(left, right);
    for (fr_hash_slot *slot = NULL; (slot = fr_hash_next(&vocabulary->by_pair, hash, slot));) {
        const fr_bpe_merge *merge = &vocabulary->merges[slot->value];
        if (merge->left == left && merge->right == right) return merge;
    }
    return NULL;
}

fr_status fr_vocabulary_set(fr_vocabulary *vocabulary, fr_token id, const char *text, size_t size,
                            fr_piece_kind kind, fr_error *error)
{
    assert(id >= 0 && (size_t)id < vocabulary->piece_count);
    fr_piece *piece = &vocabulary->pieces[id];
    if (piece->kind != FR_PIECE_MISSING) {
        return fr_fail(error, FR_ERR_MALFORMED, "id %d belongs to both \"%.80s\" and \"%.80s\"", id,
                       piece->text, text);
    }
    if (size > FR_MAX_PIECE_BYTES) {
        return fr_fail(error, FR_ERR_LIMIT, "token %d has %zu bytes, but the limit is %d", id, size,
                       FR_MAX_PIECE_BYTES);
    }
    const uint32_t hash = fr_hash_bytes(text, size);
    __builtin_prefetch(fr_hash_home(&vocabulary->by_text, hash));
    const char *copy = fr_arena_text(&vocabulary->arena, text, size);
    if (!copy) return fr_fail_memory(error);
    *piece = (fr_piece){.text = copy, .size = (uint32_t)size, .kind = kind};
    if (kind == FR_PIECE_UNUSED) return FR_OK;
    piece->indexed = true;
    fr_hash_slot *earlier = text_slot(vocabulary, hash, text, size);
    if (earlier) {
        vocabulary->pieces[earlier->value].indexed = false;
        earlier->value = id;
    } else {
        fr_hash_add(&vocabulary->by_text, hash, id);
    }
    return FR_OK;
}

/* Writes the two sides of a merge end to end. False if the item is no merge. */
static bool join_sides(const fr_json *item, fr_buffer *joined, size_t *left_size)
{
    fr_buffer_truncate(joined, 0);
    if (item->kind == FR_JSON_STRING && item->count > 0) {
        const char *space = memchr(item->text + 1, ' ', item->count - 1);
        if (!space) return false;
        *left_size = (size_t)(space - item->text);
        fr_buffer_append(joined, item->text, *left_size);
        fr_buffer_append(joined, space + 1, item->count - *left_size - 1);
        return true;
    }
    if (item->kind != FR_JSON_ARRAY || item->count != 2) return false;
    for (size_t side = 0; side < 2; side++) {
        if (item->items[side].kind != FR_JSON_STRING) return false;
        fr_buffer_append(joined, item->items[side].text, item->items[side].count);
    }
    *left_size = item->items[0].count;
    return true;
}

/* Training numbers the pieces as it merges them, so a merge mostly makes the piece that the last
 * one made, or the next. Trying those first spares the look-up that misses the cache most. */
static fr_token find_result(const fr_vocabulary *vocabulary, const char *text, size_t size)
{
    const size_t rank = vocabulary->merge_count;
    const size_t last = rank ? (size_t)vocabulary->merges[rank - 1].result : 0;
    for (size_t id = last; id < FR_MIN(last + 2, vocabulary->piece_count); id++) {
        const fr_piece *piece = &vocabulary->pieces[id];
        if (piece->indexed && spells(piece, text, size)) return (fr_token)id;
    }
    return fr_vocabulary_find(vocabulary, text, size);
}

static fr_status read_merge(fr_vocabulary *vocabulary, const fr_json *item, fr_buffer *joined,
                            fr_error *error)
{
    const size_t rank = vocabulary->merge_count;
    size_t left_size = 0;
    if (!join_sides(item, joined, &left_size)) {
        return fr_fail(error, FR_ERR_MALFORMED, "merge %zu is not a pair of pieces", rank);
    }
    if (joined->failed) return fr_fail_memory(error);

    const size_t starts[] = {0, left_size, 0};
    const size_t sizes[] = {left_size, joined->size - left_size, joined->size};
    fr_token ids[3];
    for (size_t i = 0; i < 3; i++) {
        const char *text = fr_buffer_text(joined) + starts[i];
        ids[i] = (i < 2 ? fr_vocabulary_find : find_result)(vocabulary, text, sizes[i]);
        if (ids[i] == FR_NO_TOKEN) {
            return fr_fail(error, FR_ERR_MALFORMED,
                           "merge %zu needs \"%.*s\", which is not in the vocabulary", rank,
                           (int)FR_MIN(sizes[i], 80), text);
        }
    }
    vocabulary->merges[vocabulary->merge_count++] = (fr_bpe_merge){ids[0], ids[1], ids[2]};
    return FR_OK;
}

fr_status fr_vocabulary_read_merges(fr_vocabulary *vocabulary, const fr_json *merges,
                                    fr_error *error)
{
    fr_buffer joined = {0};
    fr_status status = FR_OK;
    for (size_t i = 0; i < merges->count && status == FR_OK; i++) {
        status = read_merge(vocabulary, &merges->items[i], &joined, error);
    }
    fr_buffer_free(&joined);
    /* In a loop of their own the cache misses overlap. Of two merges of one pair, the later holds.
     */
    for (size_t rank = vocabulary->merge_count; rank-- > 0;) {
        const fr_bpe_merge *merge = &vocabulary->merges[rank];
        if (!fr_vocabulary_find_merge(vocabulary, merge->left, merge->right))
            fr_hash_add(&vocabulary->by_pair, fr_hash_pair(merge->left, merge->right), rank);
    }
    return status;
}
