/* draw.h - random weights of any type, which are the same on every machine. For self-tests. */
#pragma once

#include "format/types.h"

/* 24 bits. */
static inline uint32_t fr_draw_bits(uint32_t *seed)
{
    *seed = *seed * 1664525 + 1013904223;
    return *seed >> 8;
}

/* Within 1/8 of zero. */
static inline float fr_draw_weight(uint32_t *seed)
{
    return (float)fr_draw_bits(seed) * 0x1p-26F - 0.125F;
}

/* `count` weights like that, if the type encodes. Otherwise they are within 10,000 of zero. */
void fr_draw_blocks(const fr_type_info *type, size_t count, uint32_t *seed, uint8_t *blocks);
