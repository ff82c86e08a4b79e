/* multiply.cuh - the product of a tile of 16 channels and up to 32 rows, as cpu/portable.c defines
 * it. An integer mma spans exactly one group and is exact, so the tensor cores change no bit.
 *
 * A lane's sums[t][i] is for channel lane / 4 + 8 * (i / 2) and the row in place
 * 8 * t + 2 * (lane % 4) + i % 2. */
#pragma once

#include "backend/cuda/kernels/unpack.cuh"

enum { FR_K_SLICE_SLABS = FR_K_SLICE / FR_SLAB };

/* The rows of the input that a lane reads. */
template <int TILES> struct fr_lane_rows {
    uint32_t multiplied[TILES]; /* it gives this row's quants to the mma */
    uint32_t summed[TILES][2];
};

/* `row_of` gives the row in each of the 8 * TILES places. Spare places repeat a real row. */
template <int TILES, class RowOf> FR_DEVICE fr_lane_rows<TILES> fr_pick_rows(RowOf row_of)
{
    fr_lane_rows<TILES> rows;
#pragma unroll
    for (int t = 0; t < TILES; t++) {
        rows.multiplied[t] = row_of(FR_TILE_ROWS * t + fr_lane() / 4);
        rows.summed[t][0] = row_of(FR_TILE_ROWS * t + fr_lane() % 4 * 2);
        rows.summed[t][1] = row_of(FR_TILE_ROWS * t + fr_lane() % 4 * 2 + 1);
    }
    return rows;
}

FR_DEVICE void fr_load_four(const float *from, float (&to)[4])
{
    const float4 four = *reinterpret_cast<const float4 *>(from);
    to[0] = four.x, to[1] = four.y, to[2] = four.z, to[3] = four.w;
}

FR_DEVICE float4 fr_add_four(float4 a, float4 b)
{
    return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w};
}

/* A dot product is below 2^22, so it can count in the low bits of a float whose last place is
 * 2^-shift. A subtraction then converts it, which is faster than the instruction that does. */
struct fr_dots {
    int counts[4];
    float zero;

    __device__ explicit fr_dots(uint32_t shift)
    {
        const int start = int(fr_float_bits(FR_ROUNDER) - (shift << 23));
        counts[0] = counts[1] = counts[2] = counts[3] = start;
        zero = fr_float_from_bits(start);
    }

    __device__ float operator[](int i) const
    {
        return fr_float_from_bits(counts[i]) - zero;
    }
};

/* One group of the input: a lane's share of one row's quants, and of its own two rows the scales
 * and the scaled sums. */
struct fr_input_group_share {
    uint32_t quants[2];
    float scale[2];
    float total[2];
};

template <fr_group_form FORM>
FR_DEVICE void fr_add_group(const fr_slab &w, int g, const fr_input_group_share &x,
                            float (&sums)[4])
{
    const uint32_t(&quants)[4] = w.quants[g];
    fr_dots first(w.shift), second(w.shift);
    if constexpr (FORM == FR_MULTIPLIED || FORM == FR_TWO_SCALES) {
        fr_mma_k16(first.counts, quants[0], quants[1], x.quants[0]);
        fr_mma_k16(second.counts, quants[2], quants[3], x.quants[1]);
    } else {
        fr_mma_k32(first.counts, quants, x.quants[0], x.quants[1]);
    }
    /* With ones for one channel's first half and the other's second, this sums the halves. */
    if constexpr (FORM == FR_TWO_MINIMA)
        fr_mma_k32(second.counts, {0x01010101, 0, 0, 0x01010101}, x.quants[0], x.quants[1]);

#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int c = i / 2, row = i % 2;
        const float scale = x.scale[row];
        float dot = first[i];
        if constexpr (FORM == FR_MULTIPLIED) {
            /* Every result is a whole number below 2^24, so none rounds. */
            const float times = fr_multiplier(w, c, g, 0);
            dot = fmaf(second[i], fr_multiplier(w, c, g, 1),
                       fmaf(fr_float_from_bits(first.counts[i]), times, -first.zero * times));
        }
        float &sum = sums[i];
        sum = fmaf(dot, w.scale[c][g][0] * scale, sum);
        if constexpr (FORM == FR_TWO_SCALES) sum = fmaf(second[i], w.scale[c][g][1] * scale, sum);
        if constexpr (FORM == FR_WITH_MINIMUM) sum = fmaf(w.minimum[c][g][0], x.total[row], sum);
        if constexpr (FORM == FR_TWO_MINIMA) {
            sum = fmaf(w.minimum[c][g][0], scale * second[row], sum);
            sum = fmaf(w.minimum[c][g][1], scale * second[2 + row], sum);
        }
    }
}

/* One slab of the input. Offsets stay within 32 bits, since whole addresses for every row would not
 * fit in the registers. */
struct fr_slab_reader {
    const fr_input_slab *quantized;
    uint32_t index;
    uint32_t slabs;

    /* `field` is an array in which each row has `row_bytes`. */
    template <class T>
    __device__ const T *at(uint32_t field, uint32_t row, uint32_t row_bytes) const
    {
        constexpr uint32_t size = sizeof(fr_input_slab);
        const uint32_t own = row / FR_TILE_ROWS * slabs * size + row % FR_TILE_ROWS * row_bytes;
        return reinterpret_cast<const T *>(reinterpret_cast<const uint8_t *>(quantized) +
                                           (own + field + index * size));
    }
};

template <fr_group_form FORM>
FR_DEVICE void fr_add_slab(const fr_slab &w, const fr_slab_reader &x, uint32_t multiplied,
                           const uint32_t (&summed)[2], float (&sums)[4])
{
    float scales[2][FR_SLAB_GROUPS], totals[2][FR_SLAB_GROUPS] = {};
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const float *own =
            x.at<float>(offsetof(fr_input_slab, scales), summed[r], sizeof scales[r]);
        fr_load_four(own, scales[r]);
        if constexpr (FORM == FR_WITH_MINIMUM)
            fr_load_four(own + FR_TILE_ROWS * FR_SLAB_GROUPS, totals[r]);
    }
    const uint4 *own = x.at<uint4>(fr_lane() % 4 * sizeof(uint4), multiplied, 4 * sizeof(uint4));
#pragma unroll
    for (int pair = 0; pair < 2; pair++) {
        const uint4 quants = own[pair * FR_WARP];
#pragma unroll
        for (int g = 2 * pair; g < 2 * pair + 2; g++) {
            fr_add_group<FORM>(w, g,
                               {{g % 2 ? quants.z : quants.x, g % 2 ? quants.w : quants.y},
                                {scales[0][g], scales[1][g]},
                                {totals[0][g], totals[1][g]}},
                               sums);
        }
    }
}

/* One K slice of one tile. */
template <int TILES> struct fr_k_slice {
    const fr_device_matrix &matrix;
    const uint8_t *tile;
    uint32_t index;
    const fr_device_input &input;
    const fr_lane_rows<TILES> &rows;
};

template <fr_group_form FORM, int TILES>
FR_DEVICE void fr_sum_integers(const fr_k_slice<TILES> &s, float (&sums)[TILES][4])
{
    const uint32_t slabs = fr_div_up(s.matrix.inputs, FR_SLAB);
    const uint32_t end = fr_least((s.index + 1) * FR_K_SLICE_SLABS, slabs);
#pragma unroll 1
    for (uint32_t index = s.index * FR_K_SLICE_SLABS; index < end; index++) {
        fr_slab weights;
        fr_unpack<FORM>(s.matrix, s.tile, index, weights);
#pragma unroll
        for (int t = 0; t < TILES; t++) {
            fr_add_slab<FORM>(weights, {s.input.quantized, index, slabs}, s.rows.multiplied[t],
                              s.rows.summed[t], sums[t]);
        }
    }
}

template <uint32_t TYPE> FR_DEVICE float fr_weight_among(uint4 bytes, int index)
{
    const uint32_t words[] = {bytes.x, bytes.y, bytes.z, bytes.w};
    if constexpr (TYPE == FR_TYPE_F32) return fr_float_from_bits(words[index]);
    if constexpr (TYPE == FR_TYPE_F8_E4M3 || TYPE == FR_TYPE_FP8)
        return fr_widen_e4m3(words[index / 4], index % 4);
    const auto bits = uint16_t(words[index / 2] >> index % 2 * 16);
    return TYPE == FR_TYPE_F16 ? fr_widen(bits) : fr_bf16_to_float(bits);
}

/* Sums as many of the K slice's first inputs as make whole loads, and moves `at` past them. */
template <uint32_t TYPE, int TILES>
FR_DEVICE void fr_sum_wide(const fr_k_slice<TILES> &s, uint32_t &at, uint32_t end,
                           float (&sums)[TILES][4])
{
    constexpr int WIDTH = FR_LANE_BYTES / fr_float_bytes(TYPE);
    constexpr int LOADS = WIDTH == 16 ? 1 : 4 / TILES; /* in flight for each channel */
    for (; at + LOADS * WIDTH <= end; at += LOADS * WIDTH) {
        const uint4 *from =
            reinterpret_cast<const uint4 *>(s.tile) + at / WIDTH * FR_TILE + fr_lane() / 4;
        uint4 weights[LOADS][2];
#pragma unroll
        for (int i = 0; i < 2 * LOADS; i++) weights[i / 2][i % 2] = fr_load_once(from + 8 * i);
        float scales[2] = {};
        if constexpr (TYPE == FR_TYPE_FP8) {
            scales[0] = fr_fp8_scale_of(s.matrix, s.tile, fr_lane() / 4, at);
            scales[1] = fr_fp8_scale_of(s.matrix, s.tile, fr_lane() / 4 + 8, at);
        }
#pragma unroll
        for (int k = 0; k < LOADS * WIDTH; k += 4) {
#pragma unroll
            for (int r = 0; r < 2 * TILES; r++) {
                float x[4];
                fr_load_four(s.input.floats + s.rows.summed[r / 2][r % 2] * s.input.stride + at + k,
                             x);
#pragma unroll
                for (int i = 0; i < 8; i++) {
                    float &sum = sums[r / 2][i % 2 * 2 + r % 2];
                    const float weight =
                        fr_weight_among<TYPE>(weights[k / WIDTH][i % 2], k % WIDTH + i / 2);
                    sum =
                        fmaf(TYPE == FR_TYPE_FP8 ? weight * scales[i % 2] : weight, x[i / 2], sum);
                }
            }
        }
    }
}

/* Tensor cores do not round floats as the CPU does, so these are ordinary fused operations. */
template <int TILES>
FR_DEVICE void fr_sum_floats(const fr_k_slice<TILES> &s, float (&sums)[TILES][4])
{
    const uint32_t type = s.matrix.type;
    uint32_t at = s.index * FR_K_SLICE;
    const uint32_t end = fr_least(at + FR_K_SLICE, s.matrix.inputs);
    if ((uintptr_t(s.input.floats) | s.input.stride * sizeof(float)) % FR_LANE_BYTES == 0) {
        if (type == FR_TYPE_F32) fr_sum_wide<FR_TYPE_F32>(s, at, end, sums);
        if (type == FR_TYPE_F16) fr_sum_wide<FR_TYPE_F16>(s, at, end, sums);
        if (type == FR_TYPE_BF16) fr_sum_wide<FR_TYPE_BF16>(s, at, end, sums);
        if (type == FR_TYPE_F8_E4M3) fr_sum_wide<FR_TYPE_F8_E4M3>(s, at, end, sums);
        if (type == FR_TYPE_FP8) fr_sum_wide<FR_TYPE_FP8>(s, at, end, sums);
    }
#pragma unroll 1
    for (; at < end; at++) {
        const float weights[] = {fr_float_weight(s.matrix, s.tile, fr_lane() / 4, at),
                                 fr_float_weight(s.matrix, s.tile, fr_lane() / 4 + 8, at)};
#pragma unroll
        for (int r = 0; r < 2 * TILES; r++) {
            const float x = s.input.floats[s.rows.summed[r / 2][r % 2] * s.input.stride + at];
            sums[r / 2][r % 2] = fmaf(weights[0], x, sums[r / 2][r % 2]);
            sums[r / 2][2 + r % 2] = fmaf(weights[1], x, sums[r / 2][2 + r % 2]);
        }
    }
}

template <int TILES>
FR_DEVICE void fr_sum_k_slice(const fr_k_slice<TILES> &s, float (&sums)[TILES][4])
{
    switch (fr_coding_of(s.matrix.type).form) {
    case FR_SCALED: return fr_sum_integers<FR_SCALED>(s, sums);
    case FR_WITH_MINIMUM: return fr_sum_integers<FR_WITH_MINIMUM>(s, sums);
    case FR_MULTIPLIED: return fr_sum_integers<FR_MULTIPLIED>(s, sums);
    case FR_TWO_MINIMA: return fr_sum_integers<FR_TWO_MINIMA>(s, sums);
    case FR_TWO_SCALES: return fr_sum_integers<FR_TWO_SCALES>(s, sums);
    case FR_FLOATS: return fr_sum_floats(s, sums);
    }
}

/* Asks for a K slice of a tile, if there is such a one. */
FR_DEVICE void fr_prefetch_k_slice(const fr_device_matrix &m, uint32_t tile, uint32_t k_slice)
{
    const uint64_t bytes = FR_K_SLICE_SLABS * m.slab_bytes;
    const uint64_t at = k_slice * bytes;
    if (tile * FR_TILE < m.outputs && at < m.tile_bytes)
        fr_prefetch(m.data + tile * m.tile_bytes + at, fr_least(bytes, m.tile_bytes - at));
}

/* A whole block calls this. Each run of `split` warps (1, 2, 4 or 8) shares the K slices of a tile,
 * which may lie past the matrix, and its first warp adds them up in order. Callers do well to
 * prefetch K slice warp % split. `warp` is from fr_uniform_warp. */
template <int TILES>
FR_DEVICE void fr_multiply(const fr_device_matrix &m, uint32_t tile, uint32_t warp, uint32_t split,
                           const fr_device_input &input, const fr_lane_rows<TILES> &rows,
                           float (&totals)[TILES][4])
{
    /* A first warp keeps its running totals here, which spares registers. The others leave their
     * K slice's sums. */
    __shared__ float4 shared[FR_PRODUCT_THREADS / FR_WARP][TILES][FR_WARP];
    const uint32_t k_slices = fr_div_up(m.inputs, FR_K_SLICE);
    const uint32_t turn = warp & (split - 1);
    for (uint32_t first = 0; first < k_slices; first += split) {
        const uint32_t own = first + turn;
        float sums[TILES][4] = {};
        fr_prefetch_k_slice(m, tile, own + split);
        if (own < k_slices && tile * FR_TILE < m.outputs)
            fr_sum_k_slice<TILES>({m, m.data + tile * m.tile_bytes, own, input, rows}, sums);

        if (split > 1) __syncthreads(); /* the last round's sums have been read */
#pragma unroll
        for (int t = 0; t < TILES; t++) {
            float4 &kept = shared[warp][t][fr_lane()];
            kept = fr_add_four(turn == 0 && first > 0 ? kept : float4{},
                               {sums[t][0], sums[t][1], sums[t][2], sums[t][3]});
        }
        if (split > 1) __syncthreads();
#pragma unroll 1
        for (int t = 0; t < TILES && turn == 0 && split > 1; t++) {
            float4 total = shared[warp][t][fr_lane()];
#pragma unroll
            for (uint32_t other = 1; other < FR_PRODUCT_THREADS / FR_WARP; other++) {
                if (other < split) total = fr_add_four(total, shared[warp + other][t][fr_lane()]);
            }
            shared[warp][t][fr_lane()] = total;
        }
    }
#pragma unroll
    for (int t = 0; t < TILES; t++) fr_load_four(&shared[warp][t][fr_lane()].x, totals[t]);
}
