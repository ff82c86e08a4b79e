#include "faulty.h"

FR_EARLY_KERNEL(reverse, FAULTY_THREADS)
{
    __shared__ uint32_t swapped[FAULTY_THREADS];
    auto *reversed = static_cast<uint32_t *>(fr_dynamic_shared());
    const uint32_t own = threadIdx.x;
    if (a.mistake != TOO_EARLY) fr_await_earlier();

    uint32_t number = a.numbers[own + (a.mistake == PAST_THE_END)];
    if (a.mistake == MISALIGNED) number = reinterpret_cast<const uint4 *>(a.numbers + 1)->x;
    if (a.mistake != HALF_A_SHUFFLE || own % 2) number = fr_shuffle_xor(number, 1);
    swapped[own ^ 32] = number;
    if (a.mistake == TWO_BARRIERS && own < 32) {
        __syncthreads();
    } else if (a.mistake != NO_BLOCK_BARRIER) {
        __syncthreads();
    }
    reversed[own ^ 30] = swapped[own];
    if (a.mistake != NO_WARP_BARRIER) __syncwarp();
    a.numbers[own] = reversed[own];
}
