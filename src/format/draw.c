#include "format/draw.h"

#include <math.h>

static void encode_block(const fr_type_info *type, uint32_t *seed, uint8_t *block)
{
    float weights[FR_SUPERBLOCK];
    for (size_t i = 0; i < type->block_size; i++) weights[i] = fr_draw_weight(seed);
    type->encode(weights, type->block_size, block);
}

/* Any bytes are a block, but its scales may be wild. */
static void draw_bytes(const fr_type_info *type, uint32_t *seed, uint8_t *block)
{
    for (bool moderate = false; !moderate;) {
        float weights[FR_SUPERBLOCK];
        for (size_t i = 0; i < type->block_bytes; i++)
            block[i] = (uint8_t)(fr_draw_bits(seed) >> 16);
        fr_type_decode(type, block, type->block_size, weights);
        moderate = true;
        for (size_t i = 0; i < type->block_size; i++) moderate &= fabsf(weights[i]) < 1e4F;
    }
}

void fr_draw_blocks(const fr_type_info *type, size_t count, uint32_t *seed, uint8_t *blocks)
{
    for (size_t at = 0; at < count; at += type->block_size, blocks += type->block_bytes)
        (type->encode ? encode_block : draw_bytes)(type, seed, blocks);
}
