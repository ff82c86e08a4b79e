#include "draft/neural/lexicon.h"

#include <string.h>

#include "base/alloc.h"

fr_status fr_lexicon_init(fr_lexicon *lexicon, const fr_tokenizer *tokenizer, fr_error *error)
{
    fr_tokens letter;
    FR_TRY(fr_token_index_of(tokenizer, &lexicon->index, error));
    FR_TRY(fr_tokenize(tokenizer, "a", 1, 0, &letter, error));
    lexicon->adds_space = letter.count != 1 || fr_spelling(lexicon, letter.ids[0]).size != 1;
    fr_tokens_free(&letter);
    return FR_OK;
}

fr_bytes fr_spelling(const fr_lexicon *lexicon, fr_token token)
{
    fr_bytes bytes = {"", 0};
    if ((size_t)token < lexicon->index->size)
        bytes.data = fr_token_text(lexicon->index, token, &bytes.size);
    return bytes;
}

bool fr_spells_special(const fr_lexicon *lexicon, fr_token token)
{
    if ((size_t)token >= lexicon->index->size) return false;
    const fr_token_class class = lexicon->index->classes[token];
    return class == FR_TOKEN_SPECIAL || class == FR_TOKEN_END;
}

void fr_spell(const fr_lexicon *lexicon, const fr_token *tokens, size_t count, fr_buffer *text)
{
    for (size_t i = 0; i < count; i++) {
        if (i > 0 && tokens[i] == tokens[i - 1] && fr_spells_special(lexicon, tokens[i])) continue;
        const fr_bytes bytes = fr_spelling(lexicon, tokens[i]);
        fr_buffer_append(text, bytes.data, bytes.size);
    }
}

/* A node of a trie, and where the tokens below it end. */
typedef struct subtrie {
    const fr_trie_node *node; /* NULL if no token starts so */
    size_t end;
} subtrie;

static subtrie root_of(const fr_trie *trie)
{
    return (subtrie){trie->nodes, trie->token_count};
}

static subtrie descend(const fr_trie *trie, subtrie at, fr_bytes text)
{
    for (size_t i = 0; at.node && i < text.size; i++) {
        const fr_trie_node *child = trie->nodes + at.node->first_child;
        const fr_trie_node *end = trie->nodes + at.node[1].first_child;
        while (child < end && child->byte != (uint8_t)text.data[i]) child++;
        at = (subtrie){child < end ? child : NULL, child + 1 < end ? child[1].first_token : at.end};
    }
    return at;
}

fr_completions fr_lexicon_complete(const fr_lexicon *lexicon, fr_bytes start)
{
    fr_completions found = {0};
    for (size_t class = 0; class < FR_TOKEN_END; class ++) {
        const fr_trie *trie = &lexicon->index->tries[class];
        const subtrie at = descend(trie, root_of(trie), start);
        if (!at.node) continue;
        found.tokens[class] = trie->tokens + at.node->first_token;
        found.total += found.counts[class] = at.end - at.node->first_token;
    }
    return found;
}

static bool ends_line(fr_bytes text)
{
    return text.size > 0 && text.data[text.size - 1] == '\n';
}

static fr_token ask_tokenizer(const fr_lexicon *lexicon, fr_bytes text)
{
    fr_token_list split = {0};
    fr_lexicon_append(lexicon, &split, 0, text);
    const fr_token token = split.count == 1 ? split.ids[0] : FR_NO_TOKEN;
    fr_free(split.ids);
    return token;
}

fr_token fr_lexicon_find(const fr_lexicon *lexicon, fr_bytes first, fr_bytes second)
{
    for (size_t class = 0; class < FR_TOKEN_END; class ++) {
        const fr_trie *trie = &lexicon->index->tries[class];
        const subtrie at = descend(trie, descend(trie, root_of(trie), first), second);
        if (!at.node || !at.node->is_token) continue;
        const fr_token *own = trie->tokens + at.node->first_token;
        const fr_bytes text = fr_spelling(lexicon, own[0]);
        /* SentencePiece has two tokens for most bytes. */
        const bool twice =
            at.node->first_token + 1 < at.end && fr_spelling(lexicon, own[1]).size == text.size;
        return twice || ends_line(text) ? ask_tokenizer(lexicon, text) : own[0];
    }
    return FR_NO_TOKEN;
}

bool fr_lexicon_append(const fr_lexicon *lexicon, fr_token_list *list, size_t fixed, fr_bytes text)
{
    size_t kept = list->count;
    while (kept > fixed && kept + FR_LOOSE_TOKENS > list->count &&
           !fr_spells_special(lexicon, list->ids[kept - 1]))
        kept--;
    fr_buffer tail = {0};
    if (kept < list->count) fr_spell(lexicon, list->ids + kept, list->count - kept, &tail);
    fr_buffer_append(&tail, text.data, text.size);
    /* GPT-2's pattern makes one token of "\n\n" at the end of a text, but two before a word. */
    const bool looks_ahead = ends_line((fr_bytes){tail.data, tail.size});
    if (looks_ahead) fr_buffer_putc(&tail, 'A');
    fr_tokens split = {0};
    const bool done = !tail.failed &&
                      (lexicon->adds_space ? fr_tokenize_continuation : fr_tokenize)(
                          lexicon->index->tokenizer, tail.data, tail.size,
                          FR_TOKENIZE_PARSE_SPECIAL, &split, NULL) == FR_OK &&
                      FR_RESERVE(list->ids, list->capacity, kept + split.count);
    if (looks_ahead && split.count) split.count--;
    if (done) list->count = kept + split.count;
    if (done && split.count) memcpy(list->ids + kept, split.ids, split.count * sizeof *split.ids);
    fr_tokens_free(&split);
    fr_buffer_free(&tail);
    return done;
}
