#include "server/slot_text.h"

#include <string.h>

#include "base/alloc.h"

/* Past either, the oldest are left for the cache to evict. */
enum { MOST_BRANCHES = 256, MOST_BRANCH_TOKENS = 1 << 18 };

typedef struct branch {
    struct branch *older;
    size_t shared;     /* with the text that replaced it */
    fr_images *images; /* the outline of its whole text's */
    size_t count;
    fr_token ending[];
} branch;

static void free_branches(branch **link)
{
    for (branch *b; (b = *link); fr_free(b)) {
        *link = b->older;
        fr_images_free(b->images);
    }
}

void clear_text(slot_text *text)
{
    fr_tokens_free(&text->tokens);
    fr_images_free(text->images);
    fr_free(text->loras);
    free_branches(&text->branches);
    *text = (slot_text){0};
}

size_t shared_with(const slot_text *text, uint64_t owner, const fr_token *ids, size_t count,
                   const fr_images *images)
{
    const size_t alike = text->owner == owner ? fr_images_differ_at(text->images, images) : 0;
    const size_t most = FR_MIN(alike, FR_MIN(count, text->tokens.count));
    size_t shared = 0;
    while (shared < most && text->tokens.ids[shared] == ids[shared]) shared++;
    return shared;
}

/* Notes what a text has past the `shared` tokens that the next one keeps. */
static void branch_off(slot_text *text, const fr_token *ids, size_t count, const fr_images *images,
                       size_t shared)
{
    if (shared == count) return;
    const size_t bytes = (count - shared) * sizeof *ids;
    branch *made = shared ? fr_alloc(1, sizeof *made + bytes) : NULL, **link = &text->branches;
    fr_images *outline = NULL;
    if (made && fr_images_outline(images, &outline, NULL) != FR_OK) {
        fr_free(made);
        made = NULL;
    }
    if (made) {
        *made = (branch){text->branches, shared, outline, count - shared};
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
        branch_off(text, text->tokens.ids, text->tokens.count, text->images,
                   shared_with(text, options->owner, tokens.ids, tokens.count, options->images));
    fr_tokens_free(&text->tokens);
    fr_images_free(text->images);
    fr_free(text->loras);
    *text = (slot_text){tokens, NULL, options->owner, loras, text->branches, text->last_use};
    const fr_status outlined = fr_images_outline(options->images, &text->images, NULL);
    if (outlined != FR_OK || !loras || !tokens.ids || !tokens.count) clear_text(text);
}

/* As if that text had replaced the slot's, and had then been replaced by it. */
void add_branch(slot_text *text, const fr_next_turn *next)
{
    const size_t shared = shared_with(text, next->owner, next->tokens, next->count, next->images);
    if (shared == 0 || shared == next->count) return;
    branch_off(text, text->tokens.ids, text->tokens.count, text->images, shared);
    branch_off(text, next->tokens, next->count, next->images, shared);
}

bool return_to_branch(slot_text *text)
{
    branch *b = text->branches;
    fr_token *ids = b ? fr_realloc(text->tokens.ids, b->shared + b->count, sizeof *ids) : NULL;
    if (!ids) return false;
    memcpy(ids + b->shared, b->ending, b->count * sizeof *ids);
    text->tokens = (fr_tokens){ids, b->shared + b->count};
    fr_images_free(text->images);
    text->images = b->images;
    text->branches = b->older;
    fr_free(b);
    return true;
}
