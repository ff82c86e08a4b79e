/* ulimit.h - what `ulimit -v` and `ulimit -d` leave of this process's memory. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* UINT64_MAX where there is no limit. Reserved pages count as used, touched or not. */
typedef struct fr_ulimits {
    uint64_t address_space; /* which mapped files take too */
    uint64_t data;
} fr_ulimits;

/* Leaves room for the stacks of this many more threads. */
fr_ulimits fr_ulimits_read(size_t threads);
