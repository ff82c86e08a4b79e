/* matrix.h - weights and inputs as a device holds them. Both sides read this.
 *
 * A matrix is a run of tiles of 16 output channels, about as large as their rows in the file. A
 * float tile takes 16 bytes from each channel in turn, and FP8's scales follow it as
 * [group][channel]. An integer tile is cut into slabs of 128 inputs, in which each lane of a warp
 * finds the codes of its 16 fragments for four mma instructions. A fragment is four weights, one in
 * each byte of a word. A lane's codes are cut into the widest pieces that it can load, and the
 * warp's pieces lie side by side.
 *
 * A stretch is one slab, or the two of a superblock: their codes, then each channel's multipliers
 * if the type has them, then each channel's header, which is its scales. */
#pragma once

#include "backend/arithmetic.h"

enum {
    FR_WARP = 32,
    FR_LANE_BYTES = 16, /* the widest load */
    FR_TILE = 16,
    FR_TILE_ROWS = 8,
    FR_SLAB = 128,
    FR_SLAB_GROUPS = FR_SLAB / FR_WEIGHT_GROUP,
    FR_FRAGMENTS = 4 * FR_SLAB_GROUPS, /* of a lane, in a slab */
};

/* What a lane's codes are. */
typedef enum fr_code_kind {
    /* The quants' low bits in one plane and any high bits in another, several fragments to a word
     */
    FR_QUANTS,
    /* One plane of indices among the type's few values, with a fragment in four nibbles */
    FR_INDICES,
    /* Three words, in whose bytes five fragments are the digits of a fraction in base three; and a
     * byte with the last fragment's four indices */
    FR_TRITS,
    /* Codebook entries and signs. Of each group, the four lanes of a channel have runs 0, 2, 1
     * and 3. The words are:
     * - Entries: a word for each channel, in which byte g is the low byte of group g's entry. In
     *   IQ3 they are the lane's own fragments, so there are two more words for the second halves.
     * - Signs, except in IQ1: a word for each channel, in which bit g of nibble j is for weight j.
     *   Where a run's signs have even parity, a nibble is the exclusive or of those up to it. That
     *   frees the last for the entries' ninth bits (IQ2_XS), or the step of group lane % 4.
     * - In IQ1, a word in which byte g has a nibble for each channel: the entry's top three bits,
     *   and the run's sign (IQ1_M), or bit lane % 4 of the group's step and sign (IQ1_S).
     * - In IQ2_S and IQ3_S, the entries' top bits: four nibbles, for groups 0, 2, 1 and 3.
     * Other steps lie in the place of multipliers, in the low nibbles of a slab's bytes and then
     * in the high ones. IQ1_M has those in its header, with its unit in their spare bits. */
    FR_RUNS,
} fr_code_kind;

typedef struct fr_coding {
    fr_group_form form;
    uint32_t slabs; /* in a stretch */
    fr_code_kind kind;
    uint32_t low_bits; /* of the planes */
    uint32_t high_bits;
    uint32_t lane_bytes;       /* of a lane's codes, in a slab */
    uint32_t multiplier_bytes; /* of a channel, in a slab */
    uint32_t header_bytes;     /* of a channel, in a stretch */
} fr_coding;

/* From `kind` on, for the types whose coding does not follow from their row in format/types.h. */
/* clang-format off */
#define FR_CODING_Q2_K    FR_QUANTS,  2, 0, 16, 8, 4
#define FR_CODING_TQ2_0   FR_INDICES, 2, 0, 16, 0, 2
#define FR_CODING_Q2_0    FR_INDICES, 2, 0, 16, 0, 4
#define FR_CODING_Q1_0    FR_INDICES, 1, 0,  8, 0, 2
#define FR_CODING_NVFP4   FR_INDICES, 4, 0, 32, 0, 8
#define FR_CODING_TQ1_0   FR_TRITS,   0, 0, 13, 0, 2
#define FR_CODING_IQ1_S   FR_RUNS,    0, 0, 12, 0, 2
#define FR_CODING_IQ1_M   FR_RUNS,    0, 0, 12, 0, 8
#define FR_CODING_IQ2_XXS FR_RUNS,    0, 0, 16, 0, 2
#define FR_CODING_IQ2_XS  FR_RUNS,    0, 0, 16, 4, 2
#define FR_CODING_IQ2_S   FR_RUNS,    0, 0, 18, 4, 2
#define FR_CODING_IQ3_XXS FR_RUNS,    0, 0, 24, 0, 2
#define FR_CODING_IQ3_S   FR_RUNS,    0, 0, 26, 2, 2
/* clang-format on */

#ifdef __cplusplus
#define FR_CONSTANT FR_INLINE constexpr
#define FR_CODING(...) \
    fr_coding \
    { \
        __VA_ARGS__ \
    }
#else
#define FR_CONSTANT FR_INLINE
#define FR_CODING(...) ((fr_coding){__VA_ARGS__})
#endif

FR_CONSTANT fr_coding fr_coding_of(uint32_t type)
{
#define FR_LOW_BITS(bits) ((bits) == 8 ? 8 : (bits) >= 4 ? 4 : 2)
#define FR_SLABS(size) ((size) > FR_SLAB ? 2 : 1)
#define FR_DERIVED_CASE(name, label, form, bits, value_bits, size, bytes, scale_bytes) \
    case FR_TYPE_##name: \
        return FR_CODING(form, FR_SLABS(size), (bits) == (value_bits) ? FR_QUANTS : FR_INDICES, \
                         FR_LOW_BITS(bits), (bits)-FR_LOW_BITS(bits), 8 * (bits), \
                         (form) == FR_MULTIPLIED ? 2 * FR_SLAB_GROUPS : 0, \
                         (scale_bytes) * ((size) > FR_SLAB ? 1 : FR_SLAB_GROUPS));
#define FR_LISTED_CASE(name, label, form, value_bits, size, bytes) \
    case FR_TYPE_##name: return FR_CODING(form, FR_SLABS(size), FR_CODING_##name);
    switch (type) {
        FR_INTEGER_TYPES(FR_DERIVED_CASE)
        FR_COMPACT_TYPES(FR_LISTED_CASE)
    default: return FR_CODING(FR_FLOATS, 1, FR_QUANTS, 0, 0, 0, 0, 0);
    }
}

/* The first piece of so many bytes of a lane's codes. */
FR_CONSTANT uint32_t fr_piece_bytes(uint32_t bytes)
{
    uint32_t piece = FR_LANE_BYTES;
    while (piece > bytes) piece /= 2;
    return piece;
}

FR_CONSTANT uint32_t fr_code_bytes(fr_coding coding)
{
    return FR_WARP * coding.lane_bytes;
}

FR_CONSTANT uint32_t fr_multipliers_at(fr_coding coding)
{
    return coding.slabs * fr_code_bytes(coding);
}

FR_CONSTANT uint32_t fr_headers_at(fr_coding coding)
{
    return fr_multipliers_at(coding) + FR_TILE * coding.slabs * coding.multiplier_bytes;
}

/* A slab's share of its stretch. */
FR_CONSTANT uint32_t fr_slab_bytes(fr_coding coding)
{
    return (fr_headers_at(coding) + FR_TILE * coding.header_bytes) / coding.slabs;
}

typedef struct fr_device_matrix {
    const uint8_t *data;
    /* For FR_RUNS. An entry has a run's levels in its nibbles, or in IQ3 four magnitudes. */
    const uint32_t *codebook;
    uint64_t tile_bytes;
    uint32_t slab_bytes;
    uint32_t type;
    uint32_t inputs;
    uint32_t outputs;
} fr_device_matrix;

/* 128 activations of 8 rows, quantized as the CPU quantizes them, and padded with zeros. */
typedef struct fr_input_slab {
    /* [pair of groups][row][lane of the row's four][group of the pair, then its half] */
    uint32_t quants[2][FR_TILE_ROWS][4][4];
    float scales[FR_TILE_ROWS][FR_SLAB_GROUPS];
    float sums[FR_TILE_ROWS][FR_SLAB_GROUPS];
} fr_input_slab;

typedef struct fr_device_input {
    const float *floats;
    uint64_t stride;          /* between rows of floats */
    fr_input_slab *quantized; /* for integer types: [row / 8][slab] */
} fr_device_input;
