/* noise.h - randomness as a pure function of seed, output position and token.
 *
 * Nothing is consumed, so a rejected guess leaves no trace, and a position gets the same noise
 * whichever pass reaches it. */
#pragma once

#include "base/fmath.h"
#include "forerun.h"

typedef enum fr_purpose {
    FR_PURPOSE_DRAW = 1,
    FR_PURPOSE_XTC,
    FR_PURPOSE_CUSTOM,
    FR_PURPOSE_PROPOSE, /* these two are for residual verification */
    FR_PURPOSE_ACCEPT,
} fr_purpose;

/* SplitMix64's output function. */
static inline uint64_t fr_noise_mix(uint64_t state, uint64_t counter)
{
    uint64_t z = state + (counter + 1) * 0x9E3779B97F4A7C15;
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
    z = (z ^ z >> 27) * 0x94D049BB133111EB;
    return z ^ z >> 31;
}

/* Pass this and a token to fr_noise_mix for that token's bits. */
static inline uint64_t fr_noise_stream(uint64_t seed, uint64_t position, fr_purpose purpose)
{
    return fr_noise_mix(fr_noise_mix(seed, purpose), position);
}

/* Strictly between 0 and 1. */
static inline double fr_uniform(uint64_t bits)
{
    return ((double)(bits >> 12) + 0.5) * 0x1p-52;
}

/* -ln(-ln u), for the uniform u that the bits spell. */
static inline double fr_gumbel(uint64_t bits)
{
    return -fr_log(-fr_log(fr_uniform(bits)));
}

/* A cheap number that fr_gumbel never reaches: -ln u > 1 - u, which the leading ones bound. */
static inline double fr_gumbel_bound(uint64_t bits)
{
    return 0.6932 * (__builtin_clzll(~bits | 1 << 11) + 2);
}
