/* unpack.cuh - turns a slab of each weight type into what the tensor cores multiply. */
#pragma once

#include "backend/cuda/kernels/codebook.cuh"

/* Adds a plane's bits to the fragments, from bit PLACE of each byte on. */
template <int BITS, int PLACE> FR_DEVICE void fr_add_plane(const uint32_t *words, fr_slab &slab)
{
    constexpr uint32_t mask = ((1U << BITS) - 1) * 0x01010101U << PLACE;
#pragma unroll
    for (int i = 0; i < FR_FRAGMENTS; i++) {
        const uint32_t word = words[i * BITS / 8];
        const int rise = PLACE - i * BITS % 8;
        slab.quants[i / 4][i % 4] |= (rise < 0 ? word >> -rise : word << rise) & mask;
    }
}

template <uint32_t TYPE> FR_DEVICE void fr_unpack_quants(const uint32_t *words, fr_slab &slab)
{
    constexpr fr_coding coding = fr_coding_of(TYPE);
    constexpr bool is_signed = coding.form != FR_WITH_MINIMUM && coding.form != FR_TWO_MINIMA;
    constexpr int shift = is_signed ? 8 - coding.low_bits - coding.high_bits : 0;
    slab.shift = shift;
#pragma unroll
    for (int i = 0; i < FR_FRAGMENTS; i++) slab.quants[i / 4][i % 4] = 0;
    fr_add_plane<coding.low_bits, shift>(words, slab);
    if constexpr (coding.high_bits != 0)
        fr_add_plane<coding.high_bits, shift + coding.low_bits>(words + 2 * coding.low_bits, slab);
}

/* The values that layout.c lists, as bytes. */
template <uint32_t TYPE> FR_DEVICE constexpr uint4 fr_values_of()
{
    if (TYPE == FR_TYPE_Q1_0) return {0x01FF, 0, 0, 0};
    if (TYPE == FR_TYPE_TQ2_0 || TYPE == FR_TYPE_Q2_0) return {0x020100FF, 0, 0, 0};
    if (TYPE == FR_TYPE_MXFP4 || TYPE == FR_TYPE_NVFP4)
        return {0x03020100, 0x0C080604, 0xFDFEFF00, 0xF4F8FAFC};
    return {0xBFAD9881, 0xF6EADDCF, 0x26190D01, 0x71594535};
}

template <uint32_t TYPE> FR_DEVICE void fr_unpack_indices(const uint32_t *words, fr_slab &slab)
{
    constexpr int BITS = fr_coding_of(TYPE).low_bits;
    constexpr uint4 values = fr_values_of<TYPE>();
#pragma unroll
    for (int i = 0; i < FR_FRAGMENTS; i++) {
        const uint32_t nibbles = words[i / 2 * BITS / 4] >> i / 2 * BITS % 4;
        const uint32_t selectors = (nibbles & (((1U << BITS) - 1) & 7) * 0x11111111U) >> i % 2 * 16;
        uint32_t four = fr_select_bytes(values.x, values.y, selectors);
        if constexpr (BITS == 4) {
            four = fr_select_bytes(four, fr_select_bytes(values.z, values.w, selectors),
                                   ((nibbles >> 1 & 0x44444444) | 0x32103210) >> i % 2 * 16);
        }
        slab.quants[i / 4][i % 4] = four;
    }
}

/* Subtracts one from each byte. */
FR_DEVICE uint32_t fr_centre_trits(uint32_t trits)
{
    return (trits + 0x7F7F7F7F) ^ 0x80808080;
}

/* Tripling a fraction of 256 brings its next digit into the byte above. */
FR_DEVICE void fr_unpack_trits(const uint32_t *words, fr_slab &slab)
{
#pragma unroll
    for (int word = 0; word < 3; word++) {
        uint32_t even = words[word], odd = words[word] >> 8;
#pragma unroll
        for (int i = 5 * word; i < 5 * word + 5; i++) {
            even = (even & 0x00FF00FF) * 3;
            odd = (odd & 0x00FF00FF) * 3;
            slab.quants[i / 4][i % 4] = fr_centre_trits(__byte_perm(even, odd, 0x7351));
        }
    }
    const uint32_t nibbles = words[3] | words[3] << 12;
    slab.quants[3][3] = fr_centre_trits((nibbles | nibbles << 6) & 0x03030303);
}

/* Reads one channel's header, as format/unpack.c does. `second` is the stretch's second slab. */
template <uint32_t TYPE>
FR_DEVICE void fr_unpack_header(uint4 h, bool second, float (&scale)[FR_SLAB_GROUPS][2],
                                float (&minimum)[FR_SLAB_GROUPS][2])
{
    const uint32_t words[] = {h.x, h.y, h.z, h.w};
#pragma unroll
    for (int g = 0; g < FR_SLAB_GROUPS; g++) {
        if constexpr (TYPE == FR_TYPE_Q4_K || TYPE == FR_TYPE_Q5_K) {
            const uint32_t scales =
                second ? (h.w & 0x0F0F0F0F) | (h.y >> 2 & 0x30303030) : h.y & 0x3F3F3F3F;
            const uint32_t depths =
                second ? (h.w >> 4 & 0x0F0F0F0F) | (h.z >> 2 & 0x30303030) : h.z & 0x3F3F3F3F;
            scale[g][0] = fr_widen(uint16_t(h.x)) * float(__byte_perm(scales, 0, 0x4440 + g));
            minimum[g][0] = -fr_widen(h.x >> 16) * float(__byte_perm(depths, 0, 0x4440 + g));
        } else if constexpr (TYPE == FR_TYPE_Q4_1 || TYPE == FR_TYPE_Q5_1) {
            scale[g][0] = fr_widen(uint16_t(words[g]));
            minimum[g][0] = fr_widen(words[g] >> 16);
        } else if constexpr (TYPE == FR_TYPE_IQ4_XS) {
            const int index = 4 * second + g;
            const uint32_t step = (h.x >> (16 + 2 * index) & 3) << 4 | (h.y >> 4 * index & 15);
            scale[g][0] = fr_widen(uint16_t(h.x)) * (float(step) - 32);
        } else if constexpr (TYPE == FR_TYPE_MXFP4) {
            const uint32_t power = h.x >> 8 * g & 255;
            scale[g][0] = fr_float_from_bits(power < 2 ? 0x200000U << power : (power - 1) << 23);
        } else if constexpr (TYPE == FR_TYPE_NVFP4) {
#pragma unroll
            for (int half = 0; half < 2; half++) {
                const uint32_t byte = words[g / 2] >> (g % 2 * 16 + half * 8) & 255;
                scale[g][half] = byte == 0x7F ? 0 : fr_widen(uint16_t((byte & 0x7F) << 7)) * 128;
            }
        } else if constexpr (TYPE == FR_TYPE_Q2_0) {
            scale[g][0] = fr_widen(uint16_t(h.x >> g / 2 * 16));
        } else if constexpr (fr_coding_of(TYPE).header_bytes <= 4) {
            scale[g][0] = fr_widen(uint16_t(h.x));
        } else {
            scale[g][0] = fr_widen(uint16_t(words[g / 2] >> g % 2 * 16));
        }
    }
}

/* Q2_K has a byte for each half, with its multiplier below the step of its minimum. A quant times
 * a multiplier fits in a byte, so one mma still spans a group. */
FR_DEVICE void fr_unpack_halves(uint2 bytes, float minimum_unit, int channel, fr_slab &slab)
{
#pragma unroll
    for (int i = 0; i < 2 * FR_SLAB_GROUPS; i++) {
        const uint32_t word = i < 4 ? bytes.x : bytes.y;
        slab.quants[i / 2][i % 2 * 2 + channel] *=
            __byte_perm(word & 0x0F0F0F0F, 0, 0x4440 + i % 4);
        slab.minimum[channel][i / 2][i % 2] =
            -minimum_unit * fr_byte_as_float(word >> 4 & 0x0F0F0F0F, i % 4);
    }
}

template <uint32_t TYPE>
FR_DEVICE void fr_unpack_as(const fr_device_matrix &matrix, const uint8_t *tile, uint32_t index,
                            fr_slab &slab)
{
    constexpr fr_coding coding = fr_coding_of(TYPE);
    const uint32_t within = index % coding.slabs;
    const fr_slab_place<TYPE> place = {tile + (index - within) * fr_slab_bytes(coding), within};
    uint32_t words[(coding.lane_bytes + 3) / 4];
    fr_load_codes<coding.lane_bytes>(place.codes(), words);
    slab.shift = 0;
    if constexpr (coding.kind == FR_QUANTS) fr_unpack_quants<TYPE>(words, slab);
    if constexpr (coding.kind == FR_INDICES) fr_unpack_indices<TYPE>(words, slab);
    if constexpr (coding.kind == FR_TRITS) fr_unpack_trits(words, slab);
    if constexpr (coding.kind == FR_RUNS) {
        fr_unpack_runs(matrix.codebook, place, words, slab);
    } else {
#pragma unroll
        for (int c = 0; c < 2; c++) {
            const uint4 header = place.header(c), multipliers = place.multipliers(c);
            fr_unpack_header<TYPE>(header, within, slab.scale[c], slab.minimum[c]);
            slab.multipliers[c] = {multipliers.x, multipliers.y};
            if constexpr (coding.form == FR_TWO_MINIMA)
                fr_unpack_halves(slab.multipliers[c], fr_widen(header.x >> 16), c, slab);
        }
    }
}

/* Only this step depends on the type, so all types of a form share the code that multiplies. The
 * whole warp calls it. */
template <fr_group_form FORM>
FR_DEVICE void fr_unpack(const fr_device_matrix &matrix, const uint8_t *tile, uint32_t index,
                         fr_slab &slab)
{
#define FR_UNPACK_CASE(name, label, form, ...) \
    if constexpr (form == FORM) { \
        if (matrix.type == FR_TYPE_##name) \
            return fr_unpack_as<FR_TYPE_##name>(matrix, tile, index, slab); \
    }
    FR_INTEGER_TYPES(FR_UNPACK_CASE)
    FR_COMPACT_TYPES(FR_UNPACK_CASE)
    __builtin_unreachable();
}

/* Byte `index` of a word. It and its neighbour become halves, whose bias is larger by 8. Only a
 * NaN carries into the exponent's top bit. */
FR_DEVICE float fr_widen_e4m3(uint32_t bytes, int index)
{
    const uint32_t two = __byte_perm(bytes, 0, index < 2 ? 0x1404 : 0x3424);
    const uint32_t magnitudes = two >> 1 & 0x3F803F80;
    const uint32_t halves =
        magnitudes | (two & 0x80008000) | ((magnitudes + 0x00800080) & 0x40004000);
    return fr_widen(uint16_t(halves >> index % 2 * 16)) * 256;
}

FR_CONSTANT uint32_t fr_float_bytes(uint32_t type)
{
    return type == FR_TYPE_F32 ? 4 : type == FR_TYPE_F8_E4M3 || type == FR_TYPE_FP8 ? 1 : 2;
}

FR_DEVICE float fr_fp8_scale_of(const fr_device_matrix &matrix, const uint8_t *tile,
                                uint32_t channel, uint32_t input)
{
    const auto *scales = reinterpret_cast<const float *>(tile + FR_TILE * matrix.inputs);
    return scales[input / FR_WEIGHT_GROUP * FR_TILE + channel];
}

/* One weight of a float tile. */
FR_DEVICE float fr_float_weight(const fr_device_matrix &matrix, const uint8_t *tile,
                                uint32_t channel, uint32_t input)
{
    const uint32_t type = matrix.type;
    const uint32_t byte = input * fr_float_bytes(type);
    const uint8_t *at =
        tile + (byte / FR_LANE_BYTES * FR_TILE + channel) * FR_LANE_BYTES + byte % FR_LANE_BYTES;
    if (type == FR_TYPE_F32) return *reinterpret_cast<const float *>(at);
    if (type == FR_TYPE_F8_E4M3) return fr_widen_e4m3(*at, 0);
    if (type == FR_TYPE_FP8)
        return fr_widen_e4m3(*at, 0) * fr_fp8_scale_of(matrix, tile, channel, input);
    const uint16_t bits = *reinterpret_cast<const uint16_t *>(at);
    return type == FR_TYPE_F16 ? fr_widen(bits) : fr_bf16_to_float(bits);
}
