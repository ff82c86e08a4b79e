/* blocks.h - reads a panel's blocks: the vector form of each type's `unpack`.
 *
 * A panel's block is the file's blocks of PANEL channels, transposed. The field at byte `offset` of
 * a file block lies at offset * PANEL, with one element per channel: a 32-bit word, or a lone
 * scale. A vector of words thus holds four consecutive bytes from each of LANES channels. */
#pragma once

#include "format/bytes.h"

enum { PANEL = VECTORS * LANES, STEPS = FR_WEIGHT_GROUP / 4, MAX_BLOCK_GROUPS = 8 };

/* How a type's integer dot products are taken. Types of one kind differ only in their bits. */
typedef enum kind {
    CENTRED,    /* unsigned quants less an offset */
    FLOORED,    /* unsigned quants of 4 bits, and a minimum */
    FLOORED_5,  /* the same with 5 bits */
    MULTIPLIED, /* centred, with a multiplier for each 16 */
    FULL_BYTES, /* quants that use all 8 bits */
    QUARTERED,  /* multiplied, with 7 bits: narrow sums have room for only a quarter of a group */
    TWO_MINIMA, /* unsigned quants, with a multiplier and a minimum for each 16 */
    TWO_SCALES, /* centred, with a scale for each 16 */
} kind;

/* `prefix`, joined to the name of a type's kind. */
#define FOR_KIND(prefix, form, bits) \
    ((bits) == 7 && NARROW_SUMS  ? prefix##QUARTERED \
     : (form) == FR_TWO_MINIMA   ? prefix##TWO_MINIMA \
     : (form) == FR_TWO_SCALES   ? prefix##TWO_SCALES \
     : (form) == FR_MULTIPLIED   ? prefix##MULTIPLIED \
     : (form) == FR_WITH_MINIMUM ? ((bits) == 4 ? prefix##FLOORED : prefix##FLOORED_5) \
     : (bits) == 8               ? prefix##FULL_BYTES \
                                 : prefix##CENTRED)

typedef struct traits {
    kind kind;
    uint32_t offset; /* the kernels multiply quant + offset, and start their sums from a bias */
    size_t groups;
    size_t head; /* a block's bytes: lone ones first, then words, then lone ones again */
    size_t body;
    size_t tail;
    bool compact;
} traits;

INLINE traits traits_of(fr_type type)
{
    const bool scale_is_last = type == FR_TYPE_TQ1_0 || type == FR_TYPE_TQ2_0;
    switch (type) {
#define X(name, label, form, code_bits, bits, size, bytes, ...) \
    case FR_TYPE_##name: \
        return (traits){ \
            FOR_KIND(, form, bits), \
            (form) == FR_WITH_MINIMUM || ((bits) == 8 && SIGNED_BYTES) ? 0 : 1 << ((bits)-1), \
            (size) / FR_WEIGHT_GROUP, \
            (form) == FR_MULTIPLIED ? 0 : (bytes) % 4, \
            (bytes) / 4 * 4, \
            (form) == FR_MULTIPLIED ? (bytes) % 4 : 0, \
            false};
        FR_INTEGER_TYPES(X)
#undef X
#define X(name, label, form, bits, size, bytes) \
    case FR_TYPE_##name: \
        return (traits){FOR_KIND(, form, bits), \
                        (form) == FR_TWO_MINIMA ? 0 \
                        : (bits) <= 3           ? 1 \
                                                : 1 << ((bits)-1), \
                        (size) / FR_WEIGHT_GROUP, \
                        scale_is_last ? 0 : (bytes) % 4, \
                        (bytes) / 4 * 4, \
                        scale_is_last ? (bytes) % 4 : 0, \
                        true};
        FR_COMPACT_TYPES(X)
#undef X
    default: return (traits){0};
    }
}

INLINE size_t block_bytes(fr_type type)
{
    const traits t = traits_of(type);
    return t.head + t.body + t.tail;
}

INLINE bool has_minimum(kind k)
{
    return k == FLOORED || k == FLOORED_5 || k == TWO_MINIMA;
}

/* Wide sums take the multipliers of TWO_MINIMA inside its quants. */
INLINE bool has_multipliers(kind k)
{
    return k == MULTIPLIED || k == QUARTERED || (k == TWO_MINIMA && NARROW_SUMS);
}

/* The parts of a group that are summed apart, for their own factors or for room in 16 bits. */
INLINE size_t parts_of(kind k)
{
    if (k == QUARTERED) return 4;
    return has_multipliers(k) || k == TWO_SCALES || (k == FLOORED_5 && NARROW_SUMS) ? 2 : 1;
}

INLINE bool has_bias(kind k)
{
    return k == FULL_BYTES ? !SIGNED_BYTES : !has_minimum(k);
}

/* Everything in a group but its quants. */
typedef struct group_scales {
    floats scale[VECTORS];
    floats minimum[VECTORS];
    floats second[VECTORS];      /* the second half's minimum or scale, where it has its own */
    ints multiplier[2][VECTORS]; /* as spread_multiplier leaves them */
} group_scales;

INLINE words word_at(const uint8_t *block, size_t offset, size_t v)
{
    return load_words(block + offset * PANEL + v * sizeof(words));
}

INLINE floats half_at(const uint8_t *block, size_t offset, size_t v)
{
    return from_halves(load_shorts(block + offset * PANEL + v * sizeof(shorts)));
}

/* From each byte, `count` bits starting at bit `from`, moved to start at bit `to`. */
INLINE words bits(words bytes, size_t from, size_t count, size_t to)
{
    const uint32_t mask = (((1U << count) - 1) << to) * 0x01010101U;
    if (__builtin_constant_p(from)) {
        return (from > to ? bytes >> (from - to) : bytes << (to - from)) & mask;
    }
    return (bytes >> from << to) & mask;
}

INLINE ints byte_of(words bytes, size_t index)
{
    /* One shuffle, in place of a shift and a mask. Indices of 0x80 give zeros. */
    const uint32_t first = 0x80808000 + (uint32_t)index;
    const uint32_t indices[] = {first, first + 4, first + 8, first + 12};
    return (ints)look_up(bytes, load_table(indices));
}

/* Sixteen bytes hold a group: its first half in their low four bits, its second in the high. */
INLINE words nibbles(const uint8_t *block, size_t offset, size_t step, size_t v)
{
    return bits(word_at(block, offset + step % 4 * 4, v), step / 4 * 4, 4, 0);
}

/* A Q6_K block lies in the order in which it is read, or the processor's own prefetcher loses the
 * thread, and a fifth of the bandwidth with it. Its multipliers come first. */
enum { Q6_K_SCALE = 16, Q6_K_QUANTS = 18 };

/* Half a group has three words. Three of its steps are their low six bits, and the last is what is
 * left. */
INLINE size_t sextets_offset(size_t group, size_t half)
{
    return Q6_K_QUANTS + 12 * (2 * group + half);
}

INLINE words sextets(const uint8_t *block, size_t group, size_t step, size_t v)
{
    words runs[3];
    EACH (i, 3) runs[i] = word_at(block, sextets_offset(group, step / 4) + 4 * i, v);
    if (step % 4 < 3) return bits(runs[step % 4], 0, 6, 0);
    return bits(runs[0], 6, 2, 0) | bits(runs[1], 6, 2, 2) | bits(runs[2], 6, 2, 4);
}

/* Three words hold eight steps: six in the low three bits of their nibbles, and two in the rest. */
INLINE words triplets(const uint8_t *block, size_t offset, size_t step, size_t v)
{
    if (step < 6) return bits(word_at(block, offset + step / 2 * 4, v), step % 2 * 4, 3, 0);
    words rest = {0};
    EACH (i, 3) rest |= bits(word_at(block, offset + 4 * i, v), step % 2 * 4 + 3, 1, i);
    return rest;
}

/* Quants 4 * step to 4 * step + 3 of a group, plus the type's offset, as bytes. */
INLINE words load_quants(fr_type type, const uint8_t *block, size_t group, size_t step, size_t v,
                         words codebook)
{
    const size_t at = 4 * step;
    switch (type) {
    case FR_TYPE_Q4_0: return nibbles(block, 2, step, v);
    case FR_TYPE_Q4_1: return nibbles(block, 4, step, v);
    case FR_TYPE_Q5_0: return nibbles(block, 6, step, v) | bits(word_at(block, 2, v), step, 1, 4);
    case FR_TYPE_Q5_1: return nibbles(block, 8, step, v) | bits(word_at(block, 4, v), step, 1, 4);
    case FR_TYPE_Q8_0: return word_at(block, 2 + at, v) ^ (SIGNED_BYTES ? 0 : 0x80808080);
    case FR_TYPE_IQ4_NL: return look_up(codebook, nibbles(block, 2, step, v));
    case FR_TYPE_IQ4_XS: return look_up(codebook, nibbles(block, 8 + 16 * group, step, v));
    case FR_TYPE_MXFP4: return look_up(codebook, nibbles(block, 1, step, v));
    case FR_TYPE_Q3_K: return triplets(block, 12 * group, step, v);
    case FR_TYPE_Q4_K:
        return bits(word_at(block, 16 + group / 2 * 32 + at, v), group % 2 * 4, 4, 0);
    case FR_TYPE_Q5_K:
        return bits(word_at(block, 48 + group / 2 * 32 + at, v), group % 2 * 4, 4, 0) |
               bits(word_at(block, 16 + at, v), group, 1, 4);
    case FR_TYPE_Q6_K: return sextets(block, group, step, v);
    default: return (words){0};
    }
}

/* Half of 2^(exponent - 127). The two smallest are denormal. */
INLINE floats mxfp4_scale(ints exponent)
{
    const words e = (words)exponent & 0xFF;
    const words denormal = (words)(e < 2);
    return (floats)((denormal & (e + 1) << 21) | (~denormal & (e - 1) << 23));
}

/* Q4_K and Q5_K: two halves, then eight 6-bit scales and eight 6-bit minima in three words. */
INLINE void load_k_scales(const uint8_t *block, size_t v, group_scales out[MAX_BLOCK_GROUPS])
{
    const floats unit = from_halves(low_shorts(word_at(block, 0, v)));
    const floats minimum_unit = -from_halves(low_shorts(word_at(block, 0, v) >> 16));
    const words a = word_at(block, 4, v);
    const words b = word_at(block, 8, v);
    const words c = word_at(block, 12, v);
    const words scales[] = {bits(a, 0, 6, 0), bits(c, 0, 4, 0) | bits(a, 6, 2, 4)};
    const words minima[] = {bits(b, 0, 6, 0), bits(c, 4, 4, 0) | bits(b, 6, 2, 4)};
    EACH (g, 8) {
        out[g].scale[v] = unit * to_floats(byte_of(scales[g / 4], g % 4));
        out[g].minimum[v] = minimum_unit * to_floats(byte_of(minima[g / 4], g % 4));
    }
}

INLINE void load_iq4_xs_scales(const uint8_t *block, size_t v, group_scales out[MAX_BLOCK_GROUPS])
{
    const words head = word_at(block, 0, v);
    const words low = word_at(block, 4, v);
    const floats unit = from_halves(low_shorts(head));
    EACH (g, 8) {
        const words scale = (low >> (4 * g) & 15) | (head >> (12 + 2 * g) & 0x30);
        out[g].scale[v] = unit * to_floats((ints)scale - 32);
    }
}

INLINE ints load_multiplier(fr_type type, const uint8_t *block, size_t index, size_t v)
{
    if (type == FR_TYPE_Q6_K) {
        return (ints)(word_at(block, index / 4 * 4, v) << (24 - index % 4 * 8)) >> 24;
    }
    const words low = bits(word_at(block, 96 + index % 8 / 4 * 4, v), index / 8 * 4, 4, 0);
    return byte_of(low | bits(word_at(block, 104, v), index / 4 * 2, 2, 4), index % 4) - 32;
}

/* The scales of every group in a block. */
INLINE void load_scales(fr_type type, const uint8_t *block, group_scales out[MAX_BLOCK_GROUPS])
{
    EACH (v, VECTORS) {
        switch (type) {
        case FR_TYPE_Q4_1:
        case FR_TYPE_Q5_1:
            out->scale[v] = from_halves(low_shorts(word_at(block, 0, v)));
            out->minimum[v] = from_halves(low_shorts(word_at(block, 0, v) >> 16));
            break;
        case FR_TYPE_MXFP4:
            out->scale[v] = mxfp4_scale(load_signed_bytes(block + v * LANES));
            break;
        case FR_TYPE_IQ4_XS: load_iq4_xs_scales(block, v, out); break;
        case FR_TYPE_Q4_K:
        case FR_TYPE_Q5_K: load_k_scales(block, v, out); break;
        case FR_TYPE_Q3_K:
        case FR_TYPE_Q6_K:
            EACH (i, 16) {
                out[i / 2].scale[v] =
                    half_at(block, type == FR_TYPE_Q6_K ? Q6_K_SCALE : traits_of(type).body, v);
                out[i / 2].multiplier[i % 2][v] =
                    spread_multiplier(load_multiplier(type, block, i, v));
            }
            break;
        default: out->scale[v] = half_at(block, 0, v);
        }
    }
}

/* Of the low byte of each lane. Its seven bits fit inside a half, whose bias is larger by 8. */
INLINE floats e4m3_magnitude(words byte)
{
    return from_halves(low_shorts((byte & 0x7F) << 7)) * 256;
}

/* The same with a sign, in 16-bit lanes. The shift leaves a copy of the sign in the top bit of the
 * exponent. The sum clears it, except for a NaN, whose seven ones carry into it. */
INLINE floats load_e4m3(const uint8_t *group, size_t input, size_t v)
{
    const shorts moved = load_signed_shorts(group + input * PANEL + v * LANES) << 7;
    return from_halves(moved ^ ((moved + 0x80) & 0x4000)) * 256;
}

/* A float panel lies [input][channel], in groups of 32 inputs. In FP8, a group starts with its
 * channels' scales. */
#define FLOAT_GROUP_BYTES(type) \
    ((size_t)PANEL * ((type) == FR_TYPE_FP8       ? FR_FP8_BLOCK_BYTES \
                      : (type) == FR_TYPE_F8_E4M3 ? FR_WEIGHT_GROUP \
                      : (type) == FR_TYPE_F32     ? 4 * FR_WEIGHT_GROUP \
                                                  : 2 * FR_WEIGHT_GROUP))

INLINE floats load_weights(fr_type type, const uint8_t *group, size_t input, size_t v)
{
    if (type == FR_TYPE_F32) return (floats)word_at(group, 4 * input, v);
    if (type == FR_TYPE_F16) return half_at(group, 2 * input, v);
    if (type == FR_TYPE_F8_E4M3) return load_e4m3(group, input, v);
    if (type == FR_TYPE_FP8)
        return load_e4m3(group + sizeof(float) * PANEL, input, v) * (floats)word_at(group, 0, v);
    return (floats)(widen_shorts(load_shorts(group + (input * VECTORS + v) * sizeof(shorts)))
                    << 16);
}
