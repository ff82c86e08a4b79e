/* alloc.h - the one seam through which the library takes heap memory. NULL means out of memory,
 * or past the thread's quota (quota.h). */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define FR_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define FR_MIN(a, b) ((a) < (b) ? (a) : (b))
#define FR_MAX(a, b) ((a) > (b) ? (a) : (b))
#define FR_DIV_UP(n, unit) (((n) + (unit)-1) / (unit))
#define FR_ROUND_UP(n, unit) (FR_DIV_UP(n, unit) * (unit))

/* All check count * size for overflow, and return a real pointer for a count of zero. */
void *fr_alloc(size_t count, size_t size);
void *fr_alloc_zeroed(size_t count, size_t size);
void *fr_realloc(void *old, size_t count, size_t size);
char *fr_strdup(const char *text);
void fr_free(void *memory);

/* The same seam, in the form that PCRE2 takes. */
void *fr_alloc_hook(size_t size, void *user);
void fr_free_hook(void *memory, void *user);

/* Grows the array that `*array` points to, by doubling, until it has room for `needed` items.
 * On failure nothing has changed. */
bool fr_grow(void *array, size_t *capacity, size_t needed, size_t item_size);

#define FR_RESERVE(array, capacity, needed) \
    ((needed) <= (capacity) || fr_grow((void *)&(array), &(capacity), needed, sizeof *(array)))
