/* turns.h - rewrites a prompt from one model's chat template into another's.
 *
 * Both templates render the same few conversations once, and what each puts between the messages
 * makes a table of markers. So it works on any prompt, however that was made, and leaves alone what
 * it does not know. */
#pragma once

#include "draft/neural/lexicon.h"

enum { FR_MAX_MARKERS = 16 };

/* Start from {0}, which rewrites nothing. */
typedef struct fr_turn_markers {
    size_t count;
    struct fr_turn_marker {
        fr_bytes from;
        fr_bytes to;
    } markers[FR_MAX_MARKERS];
    fr_arena arena;
} fr_turn_markers;

/* Fails only for lack of memory: a template that is missing or refuses gives fewer markers. */
fr_status fr_turns_probe(fr_turn_markers *turns, const fr_lexicon *from, const fr_lexicon *to,
                         fr_error *error);
void fr_turns_free(fr_turn_markers *turns);

void fr_turns_rewrite(const fr_turn_markers *turns, fr_bytes prompt, fr_buffer *rewritten);
