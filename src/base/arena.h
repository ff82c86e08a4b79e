/* arena.h - many small allocations that are freed together. Start from {0}. */
#pragma once

#include <stddef.h>

typedef struct fr_arena {
    struct fr_arena_chunk *chunks;
    size_t total; /* bytes handed out so far, for callers that keep a budget */
} fr_arena;

/* Zeroed, and aligned for any scalar. NULL when out of memory. */
void *fr_arena_alloc(fr_arena *arena, size_t count, size_t size);

/* A copy of `size` bytes with a NUL after it. */
char *fr_arena_text(fr_arena *arena, const char *text, size_t size);

void fr_arena_free(fr_arena *arena);
