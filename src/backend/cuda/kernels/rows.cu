/* The kernels that work along one row, as cpu/rowwise.h defines them. */
#include "backend/cuda/kernels/unpack.cuh"

FR_DEVICE uint32_t own_column()
{
    return blockIdx.y * FR_ROW_THREADS + threadIdx.x;
}

/* Copies as many whole units as there are from byte `first` on, and returns where they end. */
template <class Unit> FR_DEVICE uint64_t copy_units(const fr_copy_args &a, uint64_t first)
{
    if ((uintptr_t(a.to) | uintptr_t(a.from)) % sizeof(Unit) != 0) return first;
    const uint64_t end = a.bytes / sizeof(Unit);
    for (uint64_t i = first / sizeof(Unit) + blockIdx.x * FR_ROW_THREADS + threadIdx.x; i < end;
         i += gridDim.x * FR_ROW_THREADS)
        static_cast<Unit *>(a.to)[i] = static_cast<const Unit *>(a.from)[i];
    return end * sizeof(Unit);
}

FR_KERNEL(copy, FR_ROW_THREADS)
{
    copy_units<uint8_t>(a, copy_units<uint32_t>(a, copy_units<uint4>(a, 0)));
}

/* For measuring. The store hardly ever happens, but keeps the loads from being dropped. */
FR_KERNEL(read_memory, FR_ROW_THREADS)
{
    uint32_t sum = 0;
#pragma unroll 4
    for (uint64_t i = blockIdx.x * FR_ROW_THREADS + threadIdx.x; i < a.bytes / sizeof(uint4);
         i += gridDim.x * FR_ROW_THREADS) {
        const uint4 four = fr_load_once(static_cast<const uint4 *>(a.from) + i);
        sum += four.x + four.y + four.z + four.w;
    }
    if (sum == 0x9E3779B9) *static_cast<uint32_t *>(a.to) = sum;
}

/* The warp unpacks a whole slab, and the four lanes that hold the channel write it out. */
template <fr_group_form FORM>
FR_DEVICE void embed_slab(const fr_device_matrix &table, const uint8_t *tile, uint32_t channel,
                          uint32_t index, float *out)
{
    fr_slab slab;
    fr_unpack<FORM>(table, tile, index, slab);
#pragma unroll
    for (int i = 0; i < FR_FRAGMENTS; i++) {
        const int group = i / 4, half = i / 2 % 2, side = i % 2;
        const uint32_t first =
            index * FR_SLAB + group * FR_WEIGHT_GROUP + half * 16 + fr_lane() % 4 * 4;
        if (channel != fr_lane() / 4 + 8 * side || first >= table.inputs) continue;
        float scale = slab.scale[side][group][FORM == FR_TWO_SCALES ? half : 0];
        if constexpr (FORM == FR_MULTIPLIED) scale *= fr_multiplier(slab, side, group, half);
#pragma unroll 1
        for (int k = 0; k < 4; k++) {
            float weight = scale * float(int8_t(slab.quants[group][i % 4] >> 8 * k) >> slab.shift);
            if constexpr (FORM == FR_WITH_MINIMUM) weight += slab.minimum[side][group][0];
            if constexpr (FORM == FR_TWO_MINIMA) weight += slab.minimum[side][group][half];
            out[first + k] = weight;
        }
    }
}

FR_KERNEL(embed, FR_ROW_THREADS)
{
    const fr_device_matrix &table = a.table;
    const uint32_t index = own_column() / FR_WARP;
    if (index * FR_SLAB >= table.inputs) return;
    const uint32_t token = a.tokens[blockIdx.x];
    const uint32_t channel = token % FR_TILE;
    const uint8_t *tile = table.data + token / FR_TILE * table.tile_bytes;
    float *out = a.out + size_t(blockIdx.x) * table.inputs;
    switch (fr_coding_of(table.type).form) {
    case FR_SCALED: return embed_slab<FR_SCALED>(table, tile, channel, index, out);
    case FR_WITH_MINIMUM: return embed_slab<FR_WITH_MINIMUM>(table, tile, channel, index, out);
    case FR_MULTIPLIED: return embed_slab<FR_MULTIPLIED>(table, tile, channel, index, out);
    case FR_TWO_MINIMA: return embed_slab<FR_TWO_MINIMA>(table, tile, channel, index, out);
    case FR_TWO_SCALES: return embed_slab<FR_TWO_SCALES>(table, tile, channel, index, out);
    case FR_FLOATS: break;
    }
    const uint32_t end = fr_least((index + 1) * FR_SLAB, table.inputs);
    for (uint32_t at = index * FR_SLAB + fr_lane(); at < end; at += FR_WARP)
        out[at] = fr_float_weight(table, tile, channel, at);
}

FR_DEVICE fr_input_slab &slab_of(fr_input_slab *quantized, uint32_t inputs, uint32_t index)
{
    return quantized[blockIdx.x / FR_TILE_ROWS * fr_div_up(inputs, FR_SLAB) + index];
}

FR_KERNEL(quantize, FR_ROW_THREADS)
{
    const uint32_t first = 4 * own_column();
    if (first / FR_SLAB * FR_SLAB >= a.inputs) return;
    const float *row = a.input.floats + blockIdx.x * a.input.stride;
    float in[4];
#pragma unroll
    for (int i = 0; i < 4; i++) in[i] = first < a.inputs ? row[first + i] : 0;
    fr_quantize_slab(in, blockIdx.x, slab_of(a.input.quantized, a.inputs, first / FR_SLAB));
}

/* All threads fetch and square, and then one warp adds in the CPU's 16 lanes. */
FR_DEVICE float sum_of_squares(const float *in, uint32_t size)
{
    enum { EACH = 8, CHUNK = EACH * FR_NORM_THREADS };
    __shared__ float squares[CHUNK];
    __shared__ float total;
    float sum = 0;
    for (uint32_t first = 0; first < size; first += CHUNK) {
        const uint32_t count = fr_least<uint32_t>(CHUNK, size - first);
#pragma unroll
        for (uint32_t i = 0; i < EACH; i++) {
            const uint32_t at = i * FR_NORM_THREADS + threadIdx.x;
            const float value = at < count ? in[first + at] : 0;
            squares[at] = value * value;
        }
        __syncthreads();
        if (fr_warp() == 0) {
#pragma unroll 16
            for (uint32_t at = fr_lane() % FR_SUM_LANES; at < count; at += FR_SUM_LANES)
                sum += squares[at];
            const float so_far = fr_warp_sum(sum);
            if (fr_lane() == 0) total = so_far;
        }
        __syncthreads();
    }
    return total;
}

FR_KERNEL(rms_norm, FR_NORM_THREADS)
{
    const float *in = a.in + size_t(blockIdx.x) * a.size;
    float *out = a.out + size_t(blockIdx.x) * a.size;
    const float *weight = a.norm_weight + blockIdx.x % uint32_t(a.stretches) * a.size;
    const float scale = fr_rms_factor(sum_of_squares(in, a.size), float(a.size), a.epsilon);
    for (uint32_t first = 4 * threadIdx.x; first / FR_SLAB * FR_SLAB < a.size;
         first += 4 * FR_NORM_THREADS) {
        float normed[4];
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            normed[i] = first + i < a.size ? in[first + i] * scale * weight[first + i] : 0;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            if (first + i < a.size) out[first + i] = normed[i];
        }
        if (a.quantized)
            fr_quantize_slab(normed, blockIdx.x, slab_of(a.quantized, a.size, first / FR_SLAB));
    }
}

/* `change` gets a value and its partner. Without one that is -0, which no sum notices. */
template <class Change> FR_DEVICE void update(const fr_update_args &a, Change change)
{
    const uint32_t column = own_column();
    if (column >= a.width) return;
    float &value = a.rows[blockIdx.x * a.stride + column];
    value = change(value, a.in ? a.in[blockIdx.x * a.in_stride + column] : -0.0F);
}

FR_KERNEL(add_and_scale, FR_ROW_THREADS)
{
    update(a, [&](float total, float in) { return (total + in) * a.number; });
}

FR_KERNEL(soft_cap, FR_ROW_THREADS)
{
    update(a, [&](float x, float) { return fr_soft_capped(x, a.number); });
}

FR_KERNEL(square_relu, FR_ROW_THREADS)
{
    update(a, [](float x, float) { return fr_squared_relu(x); });
}

FR_KERNEL(activate, FR_ROW_THREADS)
{
    update(a, [&](float gate, float up) { return fr_glu(a.activation, {}, gate, up); });
}

FR_KERNEL(place_rows, FR_ROW_THREADS)
{
    update(a, [](float, float in) { return in; });
}

/* Rows only move up, so a thread that keeps to its column never overwrites what it needs. */
FR_KERNEL(keep_outputs, FR_ROW_THREADS)
{
    const uint32_t column = own_column();
    for (uint32_t i = 0; column < a.width && i < a.count; i++)
        a.rows[size_t(i) * a.width + column] = a.rows[size_t(a.outputs[i]) * a.width + column];
}

FR_KERNEL(rope_angles, FR_ROW_THREADS)
{
    const uint32_t pair = own_column();
    if (pair >= a.pairs) return;
    float *cosines = a.angles + size_t(blockIdx.x) * 2 * a.pairs;
    uint32_t position = a.positions[blockIdx.x];
    if (a.axes) position += fr_cell_offset(a.cells[blockIdx.x], a.axes[pair]);
    fr_rope_angle(position, a.frequencies[pair], a.magnitude, &cosines[pair],
                  &cosines[a.pairs + pair]);
}
