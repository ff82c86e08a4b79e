/* tier.h - builds a tier's table from its primitives. */
#pragma once

#include "backend/cpu/recurrent_kernels.h"
#include "backend/cpu/simd/attend.h"
#include "backend/cpu/simd/inputs.h"
#include "backend/cpu/simd/multiply.h"
#include "backend/cpu/simd/pack.h"

_Static_assert((int)PANEL <= (int)FR_MAX_PANEL, "scratch space is sized by FR_MAX_PANEL");

static uint32_t read_memory(const uint8_t *bytes, size_t size)
{
    words sum = {0};
    for (size_t at = 0; at < size; at += FR_CACHE_LINE) {
        prefetch_line(bytes + at + 4096);
        EACH (i, FR_CACHE_LINE / sizeof sum) sum += load_words(bytes + at + i * sizeof sum);
    }
    uint32_t total = 0;
    EACH (lane, LANES) total += sum[lane];
    return total;
}

static uint64_t spin_dots(size_t rounds)
{
    enum { CHAINS = 10, REPEATS = 4 };
    ints sums[CHAINS];
    EACH (i, CHAINS) sums[i] = (ints){0};
    words operand = {1};
    for (size_t round = 0; round < rounds; round++) {
        EACH (repeat, REPEATS) {
            EACH (i, CHAINS) {
                PIN(operand);
                ints sum = dot(sums[i], operand, operand);
                PIN(sum);
                sums[i] = sum;
            }
        }
    }
    ints total = {0};
    EACH (i, CHAINS) total ^= sums[i];
    int32_t used = total[0];
    FORGET(used);
    return (uint64_t)rounds * REPEATS * CHAINS * sizeof operand;
}

#define VECTOR_KERNELS \
    .panel = PANEL, .tile_rows = TILE_ROWS, .pack = pack, .read_channel = read_channel, \
    .quantize = quantize, .same_input = same_input, .multiply = multiply, \
    .store_sums = store_sums, .add_bias = add_bias, .add_weighted = add_weighted, \
    .widen_page = widen_page, .attend = attend, .read_memory = read_memory, \
    .spin_dots = spin_dots, ROWWISE_KERNELS, RECURRENT_KERNELS
