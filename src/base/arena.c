#include "base/arena.h"

#include <stdalign.h>
#include <stdint.h>
#include <string.h>

#include "base/alloc.h"

enum { SMALLEST_CHUNK = 4 << 10, LARGEST_CHUNK = 1 << 20 };

typedef struct fr_arena_chunk {
    struct fr_arena_chunk *next;
    size_t used;
    size_t capacity;
    alignas(max_align_t) char bytes[];
} fr_arena_chunk;

/* The first chunk is the one being filled. A large request gets a chunk of its own behind it. */
static fr_arena_chunk *add_chunk(fr_arena *arena, size_t size)
{
    const size_t usual = FR_MIN(FR_MAX(arena->total, SMALLEST_CHUNK), LARGEST_CHUNK);
    const bool is_large = size > usual / 4;
    const size_t capacity = is_large ? size : usual;
    fr_arena_chunk *chunk = fr_alloc_zeroed(1, sizeof *chunk + capacity);
    if (!chunk) return NULL;
    chunk->capacity = capacity;

    fr_arena_chunk **link = is_large && arena->chunks ? &arena->chunks->next : &arena->chunks;
    chunk->next = *link;
    *link = chunk;
    return chunk;
}

static void *take(fr_arena *arena, size_t size, size_t alignment)
{
    if (size > PTRDIFF_MAX) return NULL;
    fr_arena_chunk *chunk = arena->chunks;
    size_t start = chunk ? FR_ROUND_UP(chunk->used, alignment) : 0;
    if (!chunk || start + size > chunk->capacity) {
        chunk = add_chunk(arena, size);
        if (!chunk) return NULL;
        start = 0;
    }
    chunk->used = start + size;
    arena->total += size;
    return chunk->bytes + start;
}

void *fr_arena_alloc(fr_arena *arena, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) return NULL;
    return take(arena, bytes, alignof(max_align_t));
}

char *fr_arena_text(fr_arena *arena, const char *text, size_t size)
{
    char *copy = size < SIZE_MAX ? take(arena, size + 1, 1) : NULL;
    if (copy && size) memcpy(copy, text, size);
    return copy;
}

void fr_arena_free(fr_arena *arena)
{
    if (!arena) return;
    for (fr_arena_chunk *chunk = arena->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        fr_free(chunk);
    }
    *arena = (fr_arena){0};
}
