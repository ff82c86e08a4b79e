#include "tokenizer/wordpiece.h"

fr_status fr_wordpiece_prepare(fr_wordpiece *model, const fr_vocabulary *vocabulary,
                               fr_error *error)
{
    FR_TRY(fr_piece_trie_build(&model->pieces, vocabulary, error));
    int32_t node = FR_PIECE_TRIE_ROOT;
    for (const char *at = model->prefix; *at && node != FR_PIECE_TRIE_NOWHERE; at++)
        node = fr_piece_trie_step(&model->pieces, node, *at);
    model->after_prefix = node;
    return FR_OK;
}

static size_t count_characters(const char *text, size_t size)
{
    size_t count = 0;
    for (size_t i = 0; i < size; i++) count += ((uint8_t)text[i] & 0xC0) != 0x80;
    return count;
}

/* The longest piece below `node` that the text starts with. */
static fr_token longest_piece(const fr_piece_trie *trie, int32_t node, const char *text,
                              size_t size, size_t *length)
{
    fr_token found = FR_NO_TOKEN;
    for (size_t i = 0; i < size && node != FR_PIECE_TRIE_NOWHERE; i++) {
        node = fr_piece_trie_step(trie, node, text[i]);
        if (node == FR_PIECE_TRIE_NOWHERE || trie->tokens[node] == FR_NO_TOKEN) continue;
        found = trie->tokens[node];
        *length = i + 1;
    }
    return found;
}

fr_status fr_wordpiece_encode(const fr_wordpiece *model, const char *text, size_t size,
                              fr_token_list *tokens, fr_error *error)
{
    if (size > model->longest_word && count_characters(text, size) > model->longest_word)
        return fr_token_list_push(tokens, model->unknown, error);
    const size_t before = tokens->count;
    for (size_t at = 0, length = 0; at < size; at += length) {
        const int32_t from = at == 0 ? FR_PIECE_TRIE_ROOT : model->after_prefix;
        const fr_token id = longest_piece(&model->pieces, from, text + at, size - at, &length);
        if (id == FR_NO_TOKEN) {
            tokens->count = before;
            return fr_token_list_push(tokens, model->unknown, error);
        }
        FR_TRY(fr_token_list_push(tokens, id, error));
    }
    return FR_OK;
}
