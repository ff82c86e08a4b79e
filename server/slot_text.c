#include "server/slot_text.h"

#include <string.h>

#include "base/alloc.h"

/* Past either, the oldest are left for the cache to evict. */
enum { MOST_BRANCHES = 256, MOST_BRANCH_TOKENS = 1 << 18 };

typedef struct branch {
    struct branch *older;
    size_t shared; /* with the text that replaced it */
    size_t count;
    fr_token ending[];
} branch;

static void free_branches(branch **link)
{
    for (branch *b; (b = *link); fr_free(b)) *link = b->older;
}

void clear_text(slot_text *text)
{
    fr_tokens_free(&text->tokens);
    fr_free(text->loras);
    free_branches(&text->branches);
    *text = (slot_text){0};
}

size_t shared_with(const slot_text *text, uint64_t owner, const fr_token *ids, size_t count)
{
    const size_t most = text->owner == owner ? FR_MIN(count, text->tokens.count) : 0;
    size_t shared = 0;
    while (shared < most && text->tokens.ids[shared] == ids[shared]) shared++;
    return shared;
}

/* Notes what a text has past the `shared` tokens that the next one keeps. */
static void branch_off(slot_text *text, const fr_token *ids, size_t count, size_t shared)
{
    if (shared == count) return;
    const size_t bytes = (count - shared) * sizeof *ids;
    branch *made = shared ? fr_alloc(1, sizeof *made + bytes) : NULL, **link = &text->branches;
    if (made) {
        *made = (branch){text->branches, shared, count - shared};
        memcpy(made->ending, ids + shared, bytes);
        text->branches = made;
    }
    for (size_t kept = 0, tokens = 0; made && *link; link = &(*link)->older) {
        tokens += (*link)->count;
        if (++kept > MOST_BRANCHES || tokens > MOST_BRANCH_TOKENS) break;
    }
    free_branches(link);
}

void replace_text(slot_text *text, fr_tokens tokens, const fr_request_options *options)
{
    fr_lora_use *loras = fr_alloc(options->lora_count, sizeof *loras);
    for (size_t i = 0; loras && i < options->lora_count; i++) loras[i] = options->loras[i];
    if (tokens.ids)
        branch_off(text, text->tokens.ids, text->tokens.count,
                   shared_with(text, options->owner, tokens.ids, tokens.count));
    fr_tokens_free(&text->tokens);
    fr_free(text->loras);
    *text = (slot_text){tokens, options->owner, loras, text->branches, text->last_use};
    if (!loras || !tokens.ids || !tokens.count) clear_text(text);
}

/* As if that text had replaced the slot's, and had then been replaced by it. */
void add_branch(slot_text *text, uint64_t owner, const fr_token *ids, size_t count)
{
    const size_t shared = shared_with(text, owner, ids, count);
    if (shared == 0 || shared == count) return;
    branch_off(text, text->tokens.ids, text->tokens.count, shared);
    branch_off(text, ids, count, shared);
}

bool return_to_branch(slot_text *text)
{
    branch *b = text->branches;
    fr_token *ids = b ? fr_realloc(text->tokens.ids, b->shared + b->count, sizeof *ids) : NULL;
    if (!ids) return false;
    memcpy(ids + b->shared, b->ending, b->count * sizeof *ids);
    text->tokens = (fr_tokens){ids, b->shared + b->count};
    text->branches = b->older;
    fr_free(b);
    return true;
}
