/* random.h - seeded random numbers: the same on every machine. */
#pragma once

#include <stddef.h>
#include <stdint.h>

static inline uint64_t random_next(uint64_t *state)
{
    uint64_t z = *state += 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

static inline size_t random_below(uint64_t *state, size_t limit)
{
    return random_next(state) % limit;
}

/* From -1 to 1. */
static inline float random_signed(uint64_t *state)
{
    return (float)(random_next(state) >> 40) * 0x1p-23F - 1;
}

/* FNV-1a, continued from `hash`, for comparing results with stored ones. */
static inline uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) hash = (hash ^ ((const uint8_t *)bytes)[i]) * 0x100000001B3;
    return hash;
}
