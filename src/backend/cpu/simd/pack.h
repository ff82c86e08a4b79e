/* pack.h - turns rows of the file's layout into a panel, and reads one channel back. */
#pragma once

#include "backend/cpu/simd/multiply.h"

/* Gathers one field of `size` bytes from every channel. */
INLINE void pack_field(const uint8_t *rows, size_t stride, size_t offset, size_t size, uint8_t *out)
{
    for (size_t first = 0; first < PANEL; first += LANES) {
        EACH (lane, LANES) {
            const size_t channel = first + lane;
            memcpy(out + offset * PANEL + channel * size, rows + channel * stride + offset, size);
        }
    }
}

/* Transposes 16 bytes of every channel, as four words or as floats of 16 or 8 bits. */
INLINE void pack_16_bytes(const uint8_t *rows, size_t stride, size_t offset, size_t element,
                          uint8_t *out)
{
    EACH (v, VECTORS) {
        words columns[4];
        load_transposed(rows + v * LANES * stride + offset, stride, columns);
        EACH (i, 4) {
            uint8_t *field = out + (offset + 4 * i) * PANEL + v * LANES * element;
            if (element == 4) {
                store_words(field, columns[i]);
            } else if (element == 1) {
                typedef uint8_t lane_bytes __attribute__((vector_size(LANES)));
                EACH (b, 4) {
                    const lane_bytes bytes =
                        __builtin_convertvector(columns[i] >> 8 * b, lane_bytes);
                    memcpy(field + b * PANEL, &bytes, sizeof bytes);
                }
            } else {
                store_shorts(field, low_shorts(columns[i]));
                store_shorts(field + 2 * PANEL, low_shorts(columns[i] >> 16));
            }
        }
    }
}

/* Swaps the bits of `mask` with those `distance` above them. */
INLINE words exchange(words w, uint32_t mask, uint32_t distance)
{
    const words differing = (w ^ w >> distance) & mask;
    return w ^ differing ^ differing << distance;
}

/* The same, with those above taken from another word. */
INLINE void exchange_between(words *above, words *below, uint32_t mask, uint32_t distance)
{
    const words differing = (*below ^ *above >> distance) & mask;
    *below ^= differing;
    *above ^= differing << distance;
}

/* Moves the two bits of quant 4s + b to bit 8b + 2s, which is in that quant's byte. */
INLINE words spread_two_bits(words w)
{
    return exchange(exchange(w, 0x00CC00CC, 6), 0x0000F0F0, 12);
}

/* The same for the fifth bit of quant 4s + b, which moves to bit 8b + s. */
INLINE void spread_fifth_bits(uint8_t *field)
{
    EACH (v, VECTORS) {
        const words w = load_words(field + v * sizeof w);
        store_words(field + v * sizeof w,
                    spread_two_bits(exchange(exchange(w, 0x22222222, 1), 0x0A0A0A0A, 3)));
    }
}

/* Moves sign i of run r, from bit 8r + i, to bit r of the nibble where a spread entry has level i.
 */
INLINE words spread_signs(words w)
{
    return exchange(exchange(w, 0x00AA00AA, 7), 0x0000CCCC, 14);
}

INLINE void set_word(uint8_t *block, size_t offset, size_t v, words w)
{
    store_words(block + offset * PANEL + v * sizeof w, w);
}

/* Its words of a 9-bit entry and 7 signs take the form of IQ2_XXS's, the ninth bits on top. */
INLINE void rearrange_iq2_xs(uint8_t *block, size_t group, size_t v)
{
    const size_t low_at = entries_offset(FR_TYPE_IQ2_XS, group);
    const size_t high_at = signs_offset(FR_TYPE_IQ2_XS, group);
    const words a = word_at(block, low_at, v);
    const words b = word_at(block, high_at, v);
    const words high = pick_bytes(a, 1, NO_BYTE) | pick_bytes(b, NO_BYTE, 1) |
                       (pick_bytes(a, 3, NO_BYTE) | pick_bytes(b, NO_BYTE, 3)) << 8;
    const words low = pick_bytes(a, 0, NO_BYTE) | pick_bytes(b, NO_BYTE, 0) |
                      (pick_bytes(a, 2, NO_BYTE) | pick_bytes(b, NO_BYTE, 2)) << 8;
    set_word(block, low_at, v, low);
    set_word(block, high_at, v, spread_signs(bits(high, 1, 7, 0) | bits(high, 0, 1, 7)));
}

/* In the file, a word has the same step of four groups. This gives it four steps of one group. */
INLINE void join_steps(uint8_t *quants)
{
    for (size_t v = 0; v < VECTORS; v++) {
        for (size_t first = 0; first < FR_SUPERBLOCK / 4; first += 32) {
            words w[2][4];
            EACH (i, 8) w[i / 4][i % 4] = word_at(quants, first + 4 * i, v);
            EACH (half, 2) {
                EACH (i, 2) exchange_between(&w[half][2 * i], &w[half][2 * i + 1], 0x33333333, 2);
                EACH (i, 2) exchange_between(&w[half][i], &w[half][i + 2], 0x0F0F0F0F, 4);
            }
            EACH (i, 8) set_word(quants, first + 4 * i, v, w[i % 2][i / 2]);
        }
    }
}

/* Puts the bits of a compact type's block where compact.h reads them. */
INLINE void rearrange(fr_type type, uint8_t *block)
{
    if (type == FR_TYPE_Q2_K || type == FR_TYPE_TQ2_0) {
        join_steps(block + (type == FR_TYPE_Q2_K ? 16 * PANEL : 0));
        return;
    }
    for (size_t group = 0; group < traits_of(type).groups; group++) {
        EACH (v, VECTORS) {
            const size_t at = type == FR_TYPE_Q1_0 ? 2 + 4 * group : signs_offset(type, group);
            switch (type) {
            case FR_TYPE_IQ2_XS: rearrange_iq2_xs(block, group, v); break;
            case FR_TYPE_IQ2_XXS:
            case FR_TYPE_IQ3_XXS: {
                const words w = word_at(block, at, v);
                words runs = {0};
                EACH (r, 4) runs |= w << r & 0x7FU << 8 * r;
                set_word(block, at, v, spread_signs(runs) | (w & 0xF0000000));
                break;
            }
            case FR_TYPE_IQ2_S:
            case FR_TYPE_IQ3_S:
            case FR_TYPE_Q1_0: set_word(block, at, v, spread_signs(word_at(block, at, v))); break;
            case FR_TYPE_Q2_0:
                EACH (half, 2) {
                    const size_t offset = 2 + 8 * group + 4 * half;
                    set_word(block, offset, v, spread_two_bits(word_at(block, offset, v)));
                }
                break;
            default: break;
            }
        }
    }
}

/* The file spreads a Q6_K quant over two bytes, in another way for each of four groups. As
 * `sextets`, all groups are read alike, and with half the instructions. */
INLINE void join_sextets(const uint8_t *transposed, uint8_t *block)
{
    enum { HIGH_BITS = 128, MULTIPLIERS = 192 };
    memcpy(block, transposed + MULTIPLIERS * PANEL, Q6_K_QUANTS * PANEL);
    for (size_t part = 0; part < 4; part++) {
        const size_t first = part / 2 * 4; /* of four groups */
        const size_t half = part % 2;
        const uint8_t *low = transposed + (16 * first + 16 * half) * PANEL;
        const uint8_t *high = transposed + (HIGH_BITS + 8 * first + 16 * half) * PANEL;
        EACH (v, VECTORS) {
            EACH (g, 4) {
                words steps[4];
                EACH (s, 4) {
                    steps[s] = bits(word_at(low, g % 2 * 32 + 4 * s, v), g / 2 * 4, 4, 0) |
                               bits(word_at(high, 4 * s, v), 2 * g, 2, 4);
                }
                EACH (i, 3) {
                    set_word(block, sextets_offset(first + g, half) + 4 * i, v,
                             steps[i] | bits(steps[3], 2 * i, 2, 6));
                }
            }
        }
    }
}

/* The same for Q3_K, as `triplets`. */
INLINE void join_triplets(uint8_t *block)
{
    for (size_t v = 0; v < VECTORS; v++) {
        words joined[MAX_BLOCK_GROUPS][3];
        EACH (g, MAX_BLOCK_GROUPS) {
            words steps[STEPS];
            EACH (s, STEPS) {
                steps[s] = bits(word_at(block, 32 + g / 4 * 32 + 4 * s, v), g % 4 * 2, 2, 0) |
                           bits(word_at(block, 4 * s, v), g, 1, 2);
            }
            const words rest = steps[6] | steps[7] << 4;
            EACH (i, 3)
                joined[g][i] =
                    steps[2 * i] | steps[2 * i + 1] << 4 | (rest << (3 - i) & 0x88888888);
        }
        EACH (i, sizeof joined / sizeof(words)) set_word(block, 4 * i, v, joined[i / 3][i % 3]);
    }
}

INLINE void pack_blocks(fr_type type, const uint8_t *rows, size_t inputs, uint8_t *panel)
{
    const traits t = traits_of(type);
    const size_t size = block_bytes(type);
    const size_t stride = inputs / (t.groups * FR_WEIGHT_GROUP) * size;
    const size_t odd_words = t.body % 16 / 4;
    for (size_t at = 0; at < stride; at += size) {
        const uint8_t *blocks = rows + at;
        _Alignas(words) uint8_t staged[210 * PANEL];
        uint8_t *out = type == FR_TYPE_Q6_K ? staged : panel + at * PANEL;
        if (t.head) pack_field(blocks, stride, 0, t.head, out);
        for (size_t i = 0; i < odd_words; i++) pack_field(blocks, stride, t.head + 4 * i, 4, out);
        for (size_t offset = t.head + 4 * odd_words; offset < t.head + t.body; offset += 16) {
            pack_16_bytes(blocks, stride, offset, 4, out);
        }
        if (t.tail) pack_field(blocks, stride, t.head + t.body, t.tail, out);
        if (t.compact) rearrange(type, out);
        if (type == FR_TYPE_Q5_0 || type == FR_TYPE_Q5_1)
            spread_fifth_bits(out + (size - 20) * PANEL);
        if (type == FR_TYPE_Q3_K) join_triplets(out);
        if (type == FR_TYPE_Q6_K) join_sextets(staged, panel + at * PANEL);
    }
}

INLINE void pack_floats(size_t element, const uint8_t *rows, size_t inputs, uint8_t *panel)
{
    const size_t stride = inputs * element;
    size_t offset = 0;
    for (; offset + 16 <= stride; offset += 16) pack_16_bytes(rows, stride, offset, element, panel);
    for (; offset < stride; offset += element) pack_field(rows, stride, offset, element, panel);
}

static void pack_fp8(const uint8_t *rows, size_t inputs, uint8_t *panel)
{
    const size_t stride = inputs / FR_WEIGHT_GROUP * FR_FP8_BLOCK_BYTES;
    for (size_t at = 0; at < stride; at += FR_FP8_BLOCK_BYTES) {
        pack_field(rows, stride, at, sizeof(float), panel);
        for (size_t offset = at + sizeof(float); offset < at + FR_FP8_BLOCK_BYTES; offset += 16)
            pack_16_bytes(rows, stride, offset, 1, panel);
    }
}

static void pack(const fr_type_info *type, const uint8_t *rows, size_t inputs, uint8_t *panel)
{
    switch (type->type) {
#define X(name, ...) \
    case FR_TYPE_##name: pack_blocks(FR_TYPE_##name, rows, inputs, panel); break;
        FR_INTEGER_TYPES(X)
        FR_COMPACT_TYPES(X)
#undef X
    case FR_TYPE_F32: pack_floats(4, rows, inputs, panel); break;
    case FR_TYPE_F8_E4M3: pack_floats(1, rows, inputs, panel); break;
    case FR_TYPE_FP8: pack_fp8(rows, inputs, panel); break;
    default: pack_floats(2, rows, inputs, panel);
    }
}

/* Only embedding look-ups come here, so it unpacks the whole panel's block for one lane. */
static void read_block(const fr_type_info *type, const uint8_t *block, size_t v, size_t lane,
                       float *weights)
{
    const traits t = traits_of(type->type);
    unpacked_group groups[MAX_BLOCK_GROUPS];
    TILES_BY_TYPE[type->type].unpack(&(tile){
        .weights = block, .count = type->block_size, .upcoming = block, .unpacked = groups});
    for (const unpacked_group *group = groups; group < groups + t.groups; group++) {
        const group_scales *s = &group->scales;
        for (size_t step = 0; step < STEPS; step++) {
            const size_t half = step / 4;
            float scale = (half && t.kind == TWO_SCALES ? s->second : s->scale)[v][lane];
            if (has_multipliers(t.kind)) scale *= (float)(int16_t)s->multiplier[half][v][lane];
            const floats *minimum = half && t.kind == TWO_MINIMA ? s->second : s->minimum;
            for (size_t i = 0; i < 4; i++) {
                const uint32_t quant = (unpacked_word(group, step, v, lane) >> 8 * i) - t.offset;
                const float weight = scale * (float)(int8_t)quant;
                *weights++ = has_minimum(t.kind) ? weight + minimum[v][lane] : weight;
            }
        }
    }
}

static void read_channel(const fr_type_info *type, const uint8_t *panel, size_t inputs,
                         size_t channel, float *weights)
{
    const size_t v = channel / LANES;
    const size_t lane = channel % LANES;
    for (size_t at = 0; at < inputs; at += type->unpack ? type->block_size : 1) {
        if (type->unpack) {
            read_block(type, panel + fr_type_bytes(type, at) * PANEL, v, lane, weights + at);
        } else {
            const uint8_t *group = panel + at / FR_WEIGHT_GROUP * FLOAT_GROUP_BYTES(type->type);
            weights[at] = load_weights(type->type, group, at % FR_WEIGHT_GROUP, v)[lane];
        }
    }
}
