/* mentions.h - tells an answer that speaks of a marker, such as <think>, from one that uses it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Follows the content so far. Start from {0}. */
typedef struct fr_mentions {
    size_t ticks; /* backticks in a row, up to here */
    size_t code;  /* the backticks that opened the Markdown code that we are in, or 0 */
    char previous;
    bool open_mentioned; /* so the next closing marker is a mention too */
} fr_mentions;

void fr_mentions_follow(fr_mentions *mentions, char c);

/* Whether the marker that comes next is only mentioned. `next` is the byte after it, or 0. */
bool fr_mentions_opening(fr_mentions *mentions, char next);
bool fr_mentions_closing(fr_mentions *mentions, char next);
