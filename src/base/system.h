/* system.h - what the machine offers this process. linux.c and darwin.c ask the system. */
#pragma once

#include <pthread.h>

#include "base/error.h"

enum { FR_MAX_CPUS = 1024 };

typedef struct fr_machine {
    size_t cores;    /* physical cores worth computing on, that affinity and the quota allow */
    size_t cpus;     /* all the hardware threads that those allow */
    uint64_t memory; /* bytes that can be taken without swapping or passing a container's limit */
    bool hybrid;     /* some of those hardware threads are of efficiency cores, and some are not */
    bool efficiency[FR_MAX_CPUS];
} fr_machine;

/* `root` goes before /proc and /sys: "" for this machine, or a folder that imitates one. */
fr_machine fr_machine_read(const char *root);

/* For a bug report, so it names neither the host nor its user. */
typedef struct fr_machine_facts {
    char processor[128];
    char system[128];
    uint64_t memory; /* installed */
} fr_machine_facts;

fr_machine_facts fr_machine_describe(const char *root);

#ifdef __APPLE__
/* A number of the kernel's, or 0 if it has none by that name. */
uint64_t fr_sysctl_number(const char *name);
#endif

/* Whether this thread is now on one of a hybrid processor's slower cores. */
bool fr_on_efficiency_core(const fr_machine *machine);

/* What `ulimit -v` and `ulimit -d` leave, or UINT64_MAX where there is no limit. Reserved pages
 * count as used, touched or not. */
typedef struct fr_ulimits {
    uint64_t address_space; /* which mapped files take too */
    uint64_t data;
} fr_ulimits;

/* Leaves room for the stacks of this many more threads. */
fr_ulimits fr_ulimits_read(size_t threads);

/* The least of those and of the machine's available memory. */
uint64_t fr_memory_left(size_t threads);

/* Raises the whole process's limit on open files to this, or as near as it may. */
void fr_allow_descriptors(size_t count);

/* Its stack is deep enough for nested templates and grammars, whatever the system's default. */
fr_status fr_thread_start(pthread_t *thread, void *(*run)(void *), void *user, fr_error *error);

/* From now on this thread gets only the time that others leave, and a hundredth or so besides. */
void fr_thread_lower_priority(void);

/* A monotonic clock. */
double fr_now_ms(void);

/* The processor's time that this thread has used. */
double fr_thread_ms(void);

/* In bytes, and all zero where the file system does not say. */
typedef struct fr_disk {
    uint64_t size;
    uint64_t free;
    uint64_t available; /* the free bytes that are not kept for the superuser */
} fr_disk;

fr_disk fr_disk_of(int descriptor);

/* Returns once the file's bytes would outlast a power cut. False leaves the cause in errno. */
bool fr_flush_to_disk(int descriptor);

enum { FR_HUGE_PAGE = 2 << 20 };

/* Zeroed address space that takes memory only where it is touched. NULL when there is none.
 * Ask for `huge` pages where memory is filled densely and streamed. Only whole ones are given. */
void *fr_pages_reserve(size_t wanted, bool huge);
void fr_pages_release(void *pages, size_t size);
