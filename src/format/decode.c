/* decode.c - plain decoders for the types that have neither an integer view nor a codebook.
 *
 * The comment on a function lists its block's fields, with their sizes in bytes. */
#include "format/bytes.h"
#include "format/codecs.h"

/* Weight i of a superblock in which byte j of a run of 32 holds weight j of four groups. */
static int two_bits(const uint8_t *bytes, size_t i)
{
    return bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
}

/* a scale and a minimum for each 16 weights 16, quants 64, unit of scales 2, unit of minimums 2 */
void fr_decode_q2_k(const uint8_t *blocks, size_t count, float *weights)
{
    for (size_t at = 0; at < count; at += FR_SUPERBLOCK, blocks += 84) {
        const float scale_unit = fr_load_half(blocks + 80), depth_unit = fr_load_half(blocks + 82);
        for (size_t i = 0; i < FR_SUPERBLOCK; i++) {
            const float scale = scale_unit * (float)(blocks[i / 16] & 15);
            const float depth = depth_unit * (float)(blocks[i / 16] >> 4);
            weights[at + i] = scale * (float)two_bits(blocks + 16, i) - depth;
        }
    }
}

/* Each byte is a fraction of 256 whose digits in base three are weights `size` apart. */
static float *decode_trits(const uint8_t *bytes, size_t size, size_t digits, float scale,
                           float *weights)
{
    for (unsigned digit = 0, power = 1; digit < digits; digit++, power *= 3) {
        for (size_t i = 0; i < size; i++) {
            const int trit = (uint8_t)(bytes[i] * power) * 3 >> 8;
            *weights++ = scale * (float)(trit - 1);
        }
    }
    return weights;
}

/* five digits to a byte 32 and 16, four digits to a byte 4, scale 2 */
void fr_decode_tq1_0(const uint8_t *blocks, size_t count, float *weights)
{
    for (size_t at = 0; at < count; at += FR_SUPERBLOCK, blocks += 54) {
        const float scale = fr_load_half(blocks + 52);
        weights = decode_trits(blocks, 32, 5, scale, weights);
        weights = decode_trits(blocks + 32, 16, 5, scale, weights);
        weights = decode_trits(blocks + 48, 4, 4, scale, weights);
    }
}

/* quants 64, scale 2 */
void fr_decode_tq2_0(const uint8_t *blocks, size_t count, float *weights)
{
    for (size_t at = 0; at < count; at += FR_SUPERBLOCK, blocks += 66) {
        const float scale = fr_load_half(blocks + 64);
        for (size_t i = 0; i < FR_SUPERBLOCK; i++) {
            weights[at + i] = scale * (float)(two_bits(blocks, i) - 1);
        }
    }
}

/* scale 2, signs 16 */
void fr_decode_q1_0(const uint8_t *blocks, size_t count, float *weights)
{
    for (size_t at = 0; at < count; at += 128, blocks += 18) {
        const float scale = fr_load_half(blocks);
        for (size_t i = 0; i < 128; i++) {
            weights[at + i] = fr_load_field(blocks + 2, i, 1) ? scale : -scale;
        }
    }
}

/* scale 2, quants 16 */
void fr_decode_q2_0(const uint8_t *blocks, size_t count, float *weights)
{
    for (size_t at = 0; at < count; at += 64, blocks += 18) {
        const float scale = fr_load_half(blocks);
        for (size_t i = 0; i < 64; i++) {
            weights[at + i] = scale * ((float)fr_load_field(blocks + 2, i, 2) - 1);
        }
    }
}

enum { E4M3_NAN = 0x7F };

/* Four bits of exponent and three of fraction fit inside a half, whose bias is larger by 8. */
static float e4m3_magnitude(uint8_t byte)
{
    return fr_half_to_float((fr_half)((byte & 0x7F) << 7)) * 256;
}

void fr_decode_f8_e4m3(const uint8_t *blocks, size_t count, float *weights)
{
    for (size_t i = 0; i < count; i++) {
        const bool is_nan = (blocks[i] & 0x7F) == E4M3_NAN;
        const float magnitude = is_nan ? __builtin_nanf("") : e4m3_magnitude(blocks[i]);
        weights[i] = blocks[i] & 0x80 ? -magnitude : magnitude;
    }
}

/* an E4M3 scale for each 16 weights 4, nibbles 32 */
void fr_decode_nvfp4(const uint8_t *blocks, size_t count, float *weights)
{
    for (size_t at = 0; at < count; at += 64, blocks += 36) {
        for (size_t part = 0; part < 4; part++, weights += 16) {
            const float scale = blocks[part] == E4M3_NAN ? 0 : e4m3_magnitude(blocks[part]) / 2;
            const uint8_t *nibbles = blocks + 4 + 8 * part;
            for (size_t i = 0; i < 8; i++) {
                weights[i] = scale * (float)fr_mxfp4_values[nibbles[i] & 15];
                weights[i + 8] = scale * (float)fr_mxfp4_values[nibbles[i] >> 4];
            }
        }
    }
}
