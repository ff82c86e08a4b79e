/* slot_text.h - the text that a slot names, and the branches that it has left in the cache.
 *
 * The cache keeps a prefix for as long as any text goes on from it. Erasing a slot must therefore
 * also forget the endings that its later requests have replaced. */
#pragma once

#include "base/error.h"
#include "forerun_tools.h"

/* Start from {0}. */
typedef struct slot_text {
    fr_tokens tokens;
    fr_images *images; /* their outline */
    uint64_t owner;
    fr_lora_use *loras;
    struct branch *branches; /* the latest first */
    size_t last_use;
} slot_text;

void clear_text(slot_text *text);

/* How many of the tokens it starts with. */
size_t shared_with(const slot_text *text, uint64_t owner, const fr_token *ids, size_t count,
                   const fr_images *images);

/* Takes the tokens. The text is empty if there are none, or if memory runs out. */
void replace_text(slot_text *text, fr_tokens tokens, const fr_request_options *options);

/* For a text that was read on the slot's behalf, and does not replace its own. */
void add_branch(slot_text *text, const fr_next_turn *next);

/* Makes the latest branch the text. False if there is none, or if memory runs out. */
bool return_to_branch(slot_text *text);
