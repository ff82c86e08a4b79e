#include "base/alloc.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* The bytes to ask for: at least one, or zero if no object can be that large. */
static size_t request_size(size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX) return 0;
    return bytes ? bytes : 1;
}

void *fr_alloc(size_t count, size_t size)
{
    return fr_realloc(NULL, count, size);
}

void *fr_alloc_zeroed(size_t count, size_t size)
{
    const size_t bytes = request_size(count, size);
    return bytes ? calloc(1, bytes) : NULL;
}

void *fr_realloc(void *old, size_t count, size_t size)
{
    const size_t bytes = request_size(count, size);
    return bytes ? realloc(old, bytes) : NULL;
}

char *fr_strdup(const char *text)
{
    const size_t size = strlen(text) + 1;
    char *copy = fr_alloc(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

void fr_free(void *memory)
{
    free(memory);
}

bool fr_grow(void *array, size_t *capacity, size_t needed, size_t item_size)
{
    if (needed <= *capacity) return true;
    const size_t doubled = *capacity <= SIZE_MAX / 2 ? FR_MAX(*capacity * 2, 8) : needed;
    const size_t count = FR_MAX(doubled, needed);

    void *items; /* copied, since the caller's pointer is of another type */
    memcpy((void *)&items, array, sizeof items);
    items = fr_realloc(items, count, item_size);
    if (!items) return false;
    memcpy(array, (void *)&items, sizeof items);
    *capacity = count;
    return true;
}

void *fr_alloc_hook(size_t size, void *user)
{
    (void)user;
    return fr_alloc(size, 1);
}

void fr_free_hook(void *memory, void *user)
{
    (void)user;
    fr_free(memory);
}
