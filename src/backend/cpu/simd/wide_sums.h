/* wide_sums.h - the remaining primitives, for a tier whose `dot` sums straight into 32 bits. */
#pragma once

INLINE ints dot_result(ints sum)
{
    return sum;
}

INLINE ints spread_multiplier(ints multiplier)
{
    return multiplier;
}

INLINE ints dot_result_times(ints sum, ints multiplier)
{
    return sum * multiplier;
}

INLINE ints dot_bytes(ints sum, words weights, words inputs)
{
    return dot(sum, weights, inputs);
}
