#include "base/alloc.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "base/quota.h"

#ifdef __APPLE__
#include <malloc/malloc.h>
#define malloc_usable_size malloc_size
#else
#include <malloc.h>
#endif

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

static void *allocate(void *old, size_t bytes, bool zeroed)
{
    if (!bytes) return NULL;
    fr_quota *quota = fr_quota_current();
    if (!quota) return zeroed ? calloc(1, bytes) : realloc(old, bytes);

    const size_t before = malloc_usable_size(old);
    const size_t counted = FR_MAX(before, bytes);
    if (counted > before && !fr_quota_take(quota, counted - before)) return NULL;
    void *memory = zeroed ? calloc(1, bytes) : realloc(old, bytes);
    const size_t after = memory ? malloc_usable_size(memory) : before;
    after > counted ? fr_quota_force(quota, after - counted)
                    : fr_quota_give(quota, counted - after);
    return memory;
}

void *fr_alloc_zeroed(size_t count, size_t size)
{
    return allocate(NULL, request_size(count, size), true);
}

void *fr_realloc(void *old, size_t count, size_t size)
{
    return allocate(old, request_size(count, size), false);
}

char *fr_strdup(const char *text)
{
    const size_t size = strlen(text) + 1;
    char *copy = fr_alloc(size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

void fr_free(void *memory)
{
    fr_quota *quota = fr_quota_current();
    if (quota && memory) fr_quota_give(quota, malloc_usable_size(memory));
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
