/* faulty.h - the arguments of a kernel that makes one mistake, for testing the stand-in. */
#pragma once

#include <stdint.h>

enum { FAULTY_THREADS = 64 };

typedef enum mistake_kind {
    NO_MISTAKE,
    PAST_THE_END,
    MISALIGNED,
    NO_BLOCK_BARRIER,
    NO_WARP_BARRIER,
    TWO_BARRIERS,
    HALF_A_SHUFFLE,
    TOO_EARLY,
} mistake_kind;

/* Reverses FAULTY_THREADS numbers. */
typedef struct fr_args_reverse {
    uint32_t *numbers;
    mistake_kind mistake;
} fr_args_reverse;
