/* vector.h - vectors of LANES 32-bit lanes, with C's operators.
 *
 * The headers in this folder are the vector kernels, written once. A tier defines LANES, includes
 * this file, supplies the few primitives that need its own instructions, and includes tier.h. */
#pragma once

#include "backend/cpu/kernels.h"

typedef float floats __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t shorts __attribute__((vector_size(2 * LANES)));

/* The kernels are templates: constant arguments choose the type and the tile, and unrolling turns
 * their small arrays into registers. Under a sanitizer that would only make the build slow. */
#ifdef FR_UNTUNED
#define INLINE static inline __attribute__((unused))
#define UNROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#endif

#define EACH(i, count) UNROLLED for (size_t i = 0; (i) < (count); (i)++) /* NOLINT: declares i */

/* Hides a value's origin, so that the compiler reloads what it points to instead of spilling it. */
#define FORGET(pointer) __asm__ volatile("" : "+r"(pointer))

/* Into the second cache. In the first, what lies ahead would push out the inputs, and lines on
 * their way there would hold up the loads of those. */
INLINE void prefetch_line(const void *bytes)
{
    __builtin_prefetch(bytes, 0, 2);
}

INLINE words load_words(const void *bytes)
{
    words value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

INLINE shorts load_shorts(const void *bytes)
{
    shorts value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

/* One signed byte for each lane. */
INLINE shorts load_signed_shorts(const void *bytes)
{
#if LANES == 8 /* GCC 12 would widen each half apart */
    return (shorts)_mm_cvtepi8_epi16(_mm_loadl_epi64(bytes));
#elif LANES == 16
    return (shorts)_mm256_cvtepi8_epi16(_mm_loadu_si128(bytes));
#else
    int8_t __attribute__((vector_size(LANES))) value;
    memcpy(&value, bytes, sizeof value);
    return __builtin_convertvector(value, shorts);
#endif
}

INLINE floats load_floats(const void *bytes)
{
    return (floats)load_words(bytes);
}

INLINE void store_words(void *bytes, words value)
{
    memcpy(bytes, &value, sizeof value);
}

INLINE void store_shorts(void *bytes, shorts value)
{
    memcpy(bytes, &value, sizeof value);
}

INLINE void store_floats(void *bytes, floats value)
{
    store_words(bytes, (words)value);
}

INLINE floats splat(float value)
{
    return value - (floats){0};
}

/* Four bytes, in every lane. */
INLINE words splat_word(const void *bytes)
{
#if LANES == 8 /* on some x86 processors only the broadcast of a float is a plain load */
    return (words)_mm256_broadcast_ss(bytes);
#else
    uint32_t word;
    memcpy(&word, bytes, sizeof word);
    return word + (words){0};
#endif
}

INLINE floats to_floats(ints value)
{
    return __builtin_convertvector(value, floats);
}

INLINE shorts low_shorts(words value)
{
    return __builtin_convertvector(value, shorts);
}
