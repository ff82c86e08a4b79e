/* The products of experts, each with the rows that chose it. */
#include "backend/cuda/kernels/multiply.cuh"

template <int TILES> FR_DEVICE void multiply(const fr_expert_args &a)
{
    constexpr uint32_t PLACES = TILES * FR_TILE_ROWS;
    const uint32_t warp = fr_uniform_warp();
    const fr_expert_groups &groups = a.groups;
    const int32_t expert = !groups.members ? 0
                           : a.resident    ? groups.active[blockIdx.z]
                                           : a.listed.experts[blockIdx.z];
    if (expert < 0) return;
    const uint8_t *packed =
        a.resident ? a.resident + expert * a.packed_size : a.listed.packed[blockIdx.z];
    const auto matrix_of = [&](uint32_t part) {
        fr_device_matrix matrix = a.parts[part].matrix;
        matrix.data = packed + a.parts[part].offset;
        return matrix;
    };
    const uint32_t tile = (blockIdx.y * (FR_PRODUCT_THREADS / FR_WARP) + warp) / a.split;
    const uint32_t turn = warp % a.split;
    for (uint32_t part = 0; blockIdx.x == 0 && part < a.part_count; part++)
        fr_prefetch_k_slice(matrix_of(part), tile, turn);

    const uint32_t outputs = a.parts[0].matrix.outputs;
    const uint32_t start = groups.members ? groups.starts[expert] : 0;
    const uint32_t end = groups.members ? groups.starts[expert + 1] : a.rows;
    for (uint32_t first = start + blockIdx.x * PLACES; first < end; first += gridDim.x * PLACES) {
        const auto pair_at = [&](uint32_t place) {
            const uint32_t member = fr_least(first + place, end - 1);
            return groups.members ? groups.members[member] : member;
        };
        const auto rows = fr_pick_rows<TILES>(
            [&](uint32_t place) { return pair_at(place) / a.pairs_for_an_input; });
        /* The gate waits in the result's place, so that one copy of the code serves both parts. */
#pragma unroll 1
        for (uint32_t part = 0; part < a.part_count; part++) {
            const fr_expert_matrix &m = a.parts[part];
            float totals[TILES][4];
            fr_multiply(matrix_of(part), tile, warp, a.split, a.input, rows, totals);
#pragma unroll
            for (int i = 0; i < 4 * TILES; i++) {
                const uint32_t channel = tile * FR_TILE + fr_lane() / 4 + i / 2 % 2 * 8;
                const uint32_t place = i / 4 * FR_TILE_ROWS + fr_lane() % 4 * 2 + i % 2;
                if (turn != 0 || channel >= outputs || first + place >= end) continue;
                float sum = totals[i / 4][i % 4];
                if (a.input_weights) sum *= a.input_weights[pair_at(place)];
                if (m.bias) sum += m.bias[expert * m.bias_stride + channel * m.bias_step];
                if (a.squares) sum = fr_squared_relu(sum);
                float &out = a.out[size_t(pair_at(place)) * outputs + channel];
                out = part == 0 ? sum : fr_glu(a.activation, a.clamp, out, sum);
            }
        }
    }
}

FR_KERNEL(multiply_experts_8, FR_PRODUCT_THREADS, 3)
{
    multiply<1>(a);
}

FR_KERNEL(multiply_experts_32, FR_PRODUCT_THREADS, 2)
{
    multiply<4>(a);
}
