/* bridge.h - how a draft model's tokens stand to its target's. Made once, and never changed. */
#pragma once

#include "base/pool.h"
#include "draft/neural/turns.h"

enum { FR_BRIDGE_BYTES = 64 }; /* about, for each token of either, with its tokenizer's index */

/* How the target splits a token of the draft model's. */
typedef struct fr_bridged_token {
    fr_token first; /* FR_NO_TOKEN if it has no text */
    uint32_t cuts;  /* bit n is set if one of its other tokens starts at byte n */
} fr_bridged_token;

typedef struct fr_bridge {
    fr_lexicon target;
    fr_lexicon draft;
    bool same; /* ids pass between the two as they are, and the rest is not used */
    fr_bridged_token *tokens;
    fr_token *twins; /* by the target's token: one that is spelt the same, or FR_NO_TOKEN */
    fr_turn_markers turns;
} fr_bridge;

/* Start from {0}, and free it even if this fails. */
fr_status fr_bridge_init(fr_bridge *bridge, const fr_tokenizer *target, const fr_tokenizer *draft,
                         fr_pool *pool, fr_error *error);
void fr_bridge_free(fr_bridge *bridge);

/* The token that the other one's text starts with, or FR_NO_TOKEN. An end token gives an end token.
 * Both take any id. */
fr_token fr_bridge_to_target(const fr_bridge *bridge, fr_token draft_token);
fr_token fr_bridge_to_draft(const fr_bridge *bridge, fr_token target_token);
