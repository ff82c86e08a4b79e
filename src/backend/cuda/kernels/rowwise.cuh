/* rowwise.cuh - steps along a row that several kernels share, in the CPU's order. */
#pragma once

#include "backend/cuda/kernels/intrinsics.cuh"

FR_DEVICE uint32_t fr_lane()
{
    return threadIdx.x % FR_WARP;
}

FR_DEVICE uint32_t fr_warp()
{
    return threadIdx.x / FR_WARP;
}

template <class T> FR_DEVICE T fr_least(T a, T b)
{
    return a < b ? a : b;
}

template <class T> FR_DEVICE T fr_most(T a, T b)
{
    return a > b ? a : b;
}

FR_DEVICE uint32_t fr_div_up(uint32_t n, uint32_t unit)
{
    return (n + unit - 1) / unit;
}

/* Each half of a warp gets fr_sum_lanes of its 16 lanes. */
FR_DEVICE float fr_warp_sum(float value)
{
#pragma unroll
    for (int mask = FR_SUM_LANES / 2; mask > 0; mask /= 2) value += fr_shuffle_xor(value, mask);
    return value;
}

/* It keeps a NaN. */
FR_DEVICE float fr_squared_relu(float x)
{
    const float positive = 0 > x ? 0 : x;
    return positive * positive;
}

/* Infinity times zero is a NaN, whose low bits are clear on a CPU and set here. */
FR_DEVICE uint8_t fr_quant_byte(float x, float inverse)
{
    return inverse != 0 ? uint8_t(fr_quantize_value(x, inverse)) : 0;
}

/* A warp quantizes one row's share of a slab. Each lane has the four inputs from 4 * lane on. */
FR_DEVICE void fr_quantize_slab(const float (&in)[4], uint32_t row, fr_input_slab &slab)
{
    const uint32_t lane = fr_lane();
    uint32_t largest_bits = 0;
#pragma unroll
    for (const float value : in) largest_bits = fr_most(largest_bits, fr_magnitude_bits(value));
#pragma unroll
    for (int mask = 4; mask > 0; mask /= 2)
        largest_bits = fr_most(largest_bits, fr_shuffle_xor(largest_bits, mask));
    const float largest = fr_float_from_bits(largest_bits);
    const float inverse = fr_group_inverse(largest);

    uint32_t quants = 0;
    int sum = 0;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const uint8_t quant = fr_quant_byte(in[i], inverse);
        quants |= uint32_t(quant) << 8 * i;
        sum += int8_t(quant);
    }
#pragma unroll
    for (int mask = 4; mask > 0; mask /= 2) sum += fr_shuffle_xor(sum, mask);

    slab.quants[lane / 16][row % FR_TILE_ROWS][lane % 4][lane / 4 % 4] = quants;
    if (lane % 8 != 0) return;
    const float scale = fr_group_scale(largest);
    slab.scales[row % FR_TILE_ROWS][lane / 8] = scale;
    slab.sums[row % FR_TILE_ROWS][lane / 8] = scale * float(sum);
}
