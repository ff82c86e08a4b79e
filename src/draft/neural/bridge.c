#include "draft/neural/bridge.h"

#include <string.h>

#include "base/alloc.h"

enum {
    MOST_UNSHARED = 128, /* tokens that only one of two like vocabularies has */
    TASK_TOKENS = 1024,
};

static fr_bytes ordinary_spelling(const fr_lexicon *lexicon, size_t id)
{
    const bool special = fr_spells_special(lexicon, (fr_token)id);
    return fr_spelling(lexicon, special ? FR_NO_TOKEN : (fr_token)id);
}

/* Special tokens and padding may differ, and so may a few tokens that only one of them has. */
static bool vocabularies_agree(const fr_lexicon *target, const fr_lexicon *draft)
{
    size_t unshared = 0;
    for (size_t id = 0; id < FR_MAX(target->index->size, draft->index->size); id++) {
        const fr_bytes ours = ordinary_spelling(target, id);
        const fr_bytes theirs = ordinary_spelling(draft, id);
        if (ours.size == 0 || theirs.size == 0)
            unshared += ours.size != theirs.size;
        else if (ours.size != theirs.size || memcmp(ours.data, theirs.data, ours.size) != 0)
            return false;
    }
    return unshared <= MOST_UNSHARED;
}

/* `split` is scratch space. False when out of memory. */
static bool translate(const fr_lexicon *from, const fr_lexicon *to, fr_token token,
                      fr_token_list *split, fr_bridged_token *result)
{
    *result = (fr_bridged_token){.first = FR_NO_TOKEN};
    const fr_bytes bytes = fr_spelling(from, token);
    if (bytes.size == 0) return true;
    if (from->index->classes[token] == FR_TOKEN_END) {
        size_t count = 0;
        const fr_token *ends = fr_tokenizer_end_tokens(to->index->tokenizer, &count);
        if (count) result->first = ends[0];
        return true;
    }
    result->first = fr_lexicon_find(to, bytes, (fr_bytes){0});
    if (result->first != FR_NO_TOKEN) return true;
    split->count = 0;
    if (!fr_lexicon_append(to, split, 0, bytes)) return false;
    if (split->count) result->first = split->ids[0];
    for (size_t i = 0, end = 0; i + 1 < split->count; i++) {
        end += fr_spelling(to, split->ids[i]).size;
        if (end < FR_MIN(32, bytes.size)) result->cuts |= 1U << end;
    }
    return true;
}

typedef struct translation {
    fr_bridge *bridge;
    const fr_token *tokens;
    size_t count;
    _Atomic bool failed;
} translation;

static void translate_some(void *job, size_t task, size_t thread)
{
    (void)thread;
    translation *t = job;
    fr_bridge *b = t->bridge;
    fr_token_list split = {0};
    for (size_t i = task * TASK_TOKENS; i < FR_MIN(t->count, (task + 1) * TASK_TOKENS); i++) {
        if (!translate(&b->draft, &b->target, t->tokens[i], &split, &b->tokens[t->tokens[i]]))
            t->failed = true;
    }
    fr_free(split.ids);
}

static bool translate_list(fr_bridge *b, const fr_token *tokens, size_t count, fr_pool *pool)
{
    translation t = {b, tokens, count, false};
    fr_pool_run(pool, translate_some, &t, FR_DIV_UP(count, TASK_TOKENS));
    return !t.failed;
}

/* In the order of their spellings, so that each finds what it reads of the target in the cache. */
static bool translate_all(fr_bridge *b, fr_pool *pool)
{
    const fr_token_index *index = b->draft.index;
    for (size_t id = 0; id < index->size; id++)
        b->tokens[id] = (fr_bridged_token){.first = FR_NO_TOKEN};
    for (const fr_trie *trie = index->tries; trie < index->tries + FR_TOKEN_END; trie++) {
        if (!translate_list(b, trie->tokens, trie->token_count, pool)) return false;
    }
    size_t count = 0;
    const fr_token *ends = fr_tokenizer_end_tokens(index->tokenizer, &count);
    return translate_list(b, ends, count, pool);
}

/* Single bytes and line ends are left to the tokenizer, which may have two ways to write them. */
static bool find_twins(fr_bridge *b)
{
    b->twins = fr_alloc(b->target.index->size, sizeof *b->twins);
    if (!b->twins) return false;
    for (size_t id = 0; id < b->target.index->size; id++) b->twins[id] = FR_NO_TOKEN;
    for (size_t id = 0; id < b->draft.index->size; id++) {
        const fr_bytes bytes = ordinary_spelling(&b->draft, id);
        const fr_token first = b->tokens[id].first;
        if (bytes.size > 1 && bytes.data[bytes.size - 1] != '\n' && first != FR_NO_TOKEN &&
            ordinary_spelling(&b->target, (size_t)first).size == bytes.size)
            b->twins[first] = (fr_token)id;
    }
    return true;
}

fr_status fr_bridge_init(fr_bridge *b, const fr_tokenizer *target, const fr_tokenizer *draft,
                         fr_pool *pool, fr_error *error)
{
    FR_TRY(fr_lexicon_init(&b->target, target, error));
    FR_TRY(fr_lexicon_init(&b->draft, draft, error));
    b->same = vocabularies_agree(&b->target, &b->draft);
    if (b->same) return FR_OK;

    b->tokens = fr_alloc(b->draft.index->size, sizeof *b->tokens);
    if (!b->tokens || !translate_all(b, pool) || !find_twins(b)) return fr_fail_memory(error);
    return fr_turns_probe(&b->turns, &b->target, &b->draft, error);
}

void fr_bridge_free(fr_bridge *b)
{
    fr_turns_free(&b->turns);
    fr_free(b->tokens);
    fr_free(b->twins);
}

fr_token fr_bridge_to_target(const fr_bridge *b, fr_token draft_token)
{
    return (size_t)draft_token < b->draft.index->size ? b->tokens[draft_token].first : FR_NO_TOKEN;
}

fr_token fr_bridge_to_draft(const fr_bridge *b, fr_token target_token)
{
    if ((size_t)target_token < b->target.index->size && b->twins[target_token] != FR_NO_TOKEN)
        return b->twins[target_token];
    fr_token_list split = {0};
    fr_bridged_token result;
    translate(&b->target, &b->draft, target_token, &split, &result);
    fr_free(split.ids);
    return result.first;
}
