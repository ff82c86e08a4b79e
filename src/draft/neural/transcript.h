/* transcript.h - a request's text as a draft model reads it: in its own tokens and chat template,
 * and only the end of a long one.
 *
 * A small model gains little from distant text, and pays for it in reading and in every step. So
 * it gets the first few tokens, on which attention rests; the start of the turn that was cut, which
 * tends to say what is wanted; and the last `window` tokens or somewhat fewer. When those have
 * grown by half, the window moves and is read again. */
#pragma once

#include "draft/neural/bridge.h"
#include "kv/key.h"
#include "sample/chain.h"

/* Start from {0}, and free `tokens.ids`. */
typedef struct fr_transcript {
    fr_token_list tokens;
    fr_kv_key key;   /* the target's, for the spans of its images */
    size_t followed; /* tokens of the target's text */

    /* Both models' counts for the same recent text. */
    float target_tokens;
    float draft_tokens;
} fr_transcript;

/* Takes in what has been added to `text`, without changing the first `fixed` tokens. Returns false
 * if it has instead begun again. When out of memory it is left empty. */
bool fr_transcript_follow(fr_transcript *transcript, const fr_bridge *bridge, size_t window,
                          fr_history text, size_t fixed);

/* Begins again with about `size` tokens of `text`, and may then grow as far as any other. Half are
 * the start of the turn that was cut, since a long message says the most at its two ends. */
void fr_transcript_abridge(fr_transcript *transcript, const fr_bridge *bridge, size_t size,
                           fr_history text);

/* The part of one of the target's tokens that one of the draft model's has lately made. */
double fr_transcript_worth(const fr_transcript *transcript);

/* About how many more of the target's tokens it can take in before it begins again. */
size_t fr_transcript_lasts(const fr_transcript *transcript, size_t window);
