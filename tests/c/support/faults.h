/* faults.h - fails the Nth allocation or file call of a job, for every N.
 *
 * Allocations are those of the heap, each piece of an arena, mappings and threads. Programs that
 * include this are linked as tests/faults.cmake says. */
#pragma once

#include "forerun.h"

typedef struct scenario {
    const char *name;
    void *user;

    /* The job. It frees what it makes, and hashes its results into `digest`. */
    fr_status (*run)(void *user, uint64_t *digest, fr_error *error);

    /* These run without faults, and may be NULL. `before` makes something that outlives the job,
     * such as an engine. `check` looks at it after each fault, the job then runs on it once more,
     * and `after` frees it. */
    void (*before)(void *user);
    void (*check)(void *user, fr_status status);
    void (*after)(void *user);

    bool uses_files;
    bool only_files;    /* its allocations are swept elsewhere */
    bool starts_afresh; /* the job keeps nothing of `before`'s, so need not run once more */
    bool has_threads;   /* that outlive the job, so leaks can only be counted after the sweep */
} scenario;

/* Each fault comes once, and then for good. The job must report it by its cause or give the usual
 * digest, and leave no memory, descriptor or thread behind. A job with files also runs with every
 * transfer interrupted and short. */
void sweep(const scenario *s);

/* Spares the rest of this run, which only works out the digest. */
void pause_faults(void);

/* The blocks, pages, threads and descriptors that the program holds, in words. */
void describe_holdings(char text[128]);

typedef struct usage_count {
    size_t allocations;
    size_t bytes; /* asked of the heap */
} usage_count;

/* Since the program began. */
usage_count usage_so_far(void);
