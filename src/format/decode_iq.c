/* decode_iq.c - plain decoders for the types that take each run of eight weights from a codebook.
 *
 * A type is a function that reads one run. Its comment lists the block's fields, with their sizes
 * in bytes. */
#include "format/bytes.h"
#include "format/codebooks.h"
#include "format/codecs.h"

enum { RUN = 8 };

/* weight[i] = scale * values[level i], negated where bit i of `signs` is set */
typedef struct run {
    float scale;
    const float *values;
    uint32_t levels;
    unsigned level_bits;
    unsigned signs;
} run;

static inline void decode_runs(run (*read_run)(const uint8_t *block, size_t index),
                               size_t block_bytes, const uint8_t *blocks, size_t count,
                               float *weights)
{
    for (size_t at = 0; at < count; at += FR_SUPERBLOCK, blocks += block_bytes) {
        for (size_t index = 0; index < FR_SUPERBLOCK / RUN; index++) {
            const run r = read_run(blocks, index);
            for (size_t i = 0; i < RUN; i++) {
                const unsigned level = r.levels >> (i * r.level_bits) & ((1U << r.level_bits) - 1);
                const uint32_t sign = (r.signs >> i & 1) << 31;
                *weights++ = fr_float_from_bits(fr_float_bits(r.scale * r.values[level]) ^ sign);
            }
        }
    }
}

/* Scales are odd multiples of a unit. */
static float odd(unsigned step)
{
    return (float)(2 * step + 1);
}

/* Seven signs are stored, and the eighth makes the count of negative weights even. */
static unsigned even_signs(uint32_t bits)
{
    return (bits & 127) | (unsigned)__builtin_parity(bits & 127) << 7;
}

static run iq1_run(float unit, unsigned step, unsigned entry, bool lowered)
{
    static const float values[2][3] = {{-0.875F, 0.125F, 1.125F}, {-1.125F, -0.125F, 0.875F}};
    return (run){unit * odd(step), values[lowered], fr_iq1_codebook[entry], 2, 0};
}

/* unit 2, entries 32, and for each group: four times 3 top bits of entries, step 3, lowered 1 */
static run read_iq1_s(const uint8_t *block, size_t index)
{
    const unsigned group = fr_load_u16(block + 34 + index / 4 * 2);
    const unsigned entry = block[2 + index] | (group >> (index % 4 * 3) & 7) << 8;
    return iq1_run(fr_load_half(block), group >> 12 & 7, entry, group >> 15);
}

/* entries 32, their top three bits and `lowered` 16, four words of four steps and a quarter of the
 * unit 8 */
static run read_iq1_m(const uint8_t *block, size_t index)
{
    unsigned unit = 0;
    for (size_t i = 0; i < 4; i++) unit |= (unsigned)(block[49 + 2 * i] >> 4) << (4 * i);
    const unsigned step = fr_load_u16(block + 48 + index / 8 * 2) >> (index / 2 % 4 * 3) & 7;
    const unsigned top = fr_load_field(block + 32, index, 4);
    return iq1_run(fr_half_to_float((fr_half)unit), step, block[index] | (top & 7) << 8, top >> 3);
}

static run iq2_run(const uint8_t *block, unsigned step, uint16_t levels, unsigned signs)
{
    static const float values[3] = {8, 25, 43};
    return (run){fr_load_half(block) * odd(step) / 8, values, levels, 2, signs};
}

/* unit 2, and for each group: entries 4, a word of four times seven signs and a step 4 */
static run read_iq2_xxs(const uint8_t *block, size_t index)
{
    const uint8_t *group = block + 2 + index / 4 * 8;
    const uint32_t word = fr_load_u32(group + 4);
    return iq2_run(block, word >> 28, fr_iq2_xxs_codebook[group[index % 4]],
                   even_signs(word >> (index % 4 * 7)));
}

/* unit 2, words of an entry and seven signs 64, steps 8 */
static run read_iq2_xs(const uint8_t *block, size_t index)
{
    const unsigned word = fr_load_u16(block + 2 + 2 * index);
    return iq2_run(block, fr_load_field(block + 66, index / 2, 4), fr_iq2_xs_codebook[word & 511],
                   even_signs(word >> 9));
}

/* unit 2, entries 32, signs 32, top two bits of entries 8, steps 8 */
static run read_iq2_s(const uint8_t *block, size_t index)
{
    const unsigned entry = block[2 + index] | fr_load_field(block + 66, index, 2) << 8;
    return iq2_run(block, fr_load_field(block + 74, index / 2, 4), fr_iq2_s_codebook[entry],
                   block[34 + index]);
}

/* unit 2, entries 64, words of four times seven signs and a step 32 */
static run read_iq3_xxs(const uint8_t *block, size_t index)
{
    static const float values[8] = {4, 12, 20, 28, 36, 44, 52, 62};
    const uint8_t *entries = block + 2 + 2 * index;
    const uint32_t levels =
        fr_iq3_xxs_codebook[entries[0]] | (uint32_t)fr_iq3_xxs_codebook[entries[1]] << 12;
    const uint32_t word = fr_load_u32(block + 66 + index / 4 * 4);
    return (run){fr_load_half(block) * odd(word >> 28) / 4, values, levels, 3,
                 even_signs(word >> (index % 4 * 7))};
}

/* unit 2, entries 64, their top bits 8, signs 32, steps 4 */
static run read_iq3_s(const uint8_t *block, size_t index)
{
    static const float values[8] = {1, 3, 5, 7, 9, 11, 13, 15};
    uint32_t levels = 0;
    for (size_t half = 0; half < 2; half++) {
        const size_t at = 2 * index + half;
        const unsigned entry = block[2 + at] | fr_load_field(block + 66, at, 1) << 8;
        levels |= (uint32_t)fr_iq3_s_codebook[entry] << (12 * half);
    }
    const unsigned step = fr_load_field(block + 106, index / 4, 4);
    return (run){fr_load_half(block) * odd(step), values, levels, 3, block[74 + index]};
}

#define DECODER(name, block_bytes) \
    void fr_decode_##name(const uint8_t *blocks, size_t count, float *weights) \
    { \
        decode_runs(read_##name, block_bytes, blocks, count, weights); \
    }

DECODER(iq1_s, 50)
DECODER(iq1_m, 56)
DECODER(iq2_xxs, 66)
DECODER(iq2_xs, 74)
DECODER(iq2_s, 82)
DECODER(iq3_xxs, 98)
DECODER(iq3_s, 110)
