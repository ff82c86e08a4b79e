/* byte_set.h - sets of bytes. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct fr_byte_set {
    uint64_t bits[4];
} fr_byte_set;

static inline bool fr_bytes_have(const fr_byte_set *set, unsigned byte)
{
    return set->bits[byte / 64] >> (byte % 64) & 1;
}

static inline bool fr_bytes_none(const fr_byte_set *set)
{
    return !(set->bits[0] | set->bits[1] | set->bits[2] | set->bits[3]);
}

static inline void fr_bytes_add(fr_byte_set *set, unsigned first, unsigned last)
{
    for (unsigned byte = first; byte <= last; byte++) {
        set->bits[byte / 64] |= (uint64_t)1 << (byte % 64);
    }
}

static inline void fr_bytes_unite(fr_byte_set *set, const fr_byte_set *other)
{
    for (int i = 0; i < 4; i++) set->bits[i] |= other->bits[i];
}

static inline void fr_bytes_intersect(fr_byte_set *set, const fr_byte_set *other)
{
    for (int i = 0; i < 4; i++) set->bits[i] &= other->bits[i];
}

/* The lowest member above `byte`, or 256. */
static inline unsigned fr_bytes_after(const fr_byte_set *set, unsigned byte)
{
    for (unsigned from = byte + 1; from < 256; from = (from | 63) + 1) {
        const uint64_t rest = set->bits[from / 64] >> (from % 64);
        if (rest) return from + (unsigned)__builtin_ctzll(rest);
    }
    return 256;
}

/* The highest member that is not above `byte`, or 0. */
static inline unsigned fr_bytes_floor(const fr_byte_set *set, unsigned byte)
{
    for (int from = (int)byte; from >= 0; from = (from & ~63) - 1) {
        const uint64_t rest = set->bits[from / 64] << (63 - from % 64);
        if (rest) return (unsigned)(from - __builtin_clzll(rest));
    }
    return 0;
}
