/* system.h - what the machine offers this process. The Linux-only calls live here. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct fr_machine {
    size_t cores;    /* physical cores worth computing on, that affinity and the quota allow */
    size_t cpus;     /* all the hardware threads that those allow */
    uint64_t memory; /* bytes that can be taken without swapping or passing a container's limit */
} fr_machine;

/* `root` goes before /proc and /sys: "" for this machine, or a folder that imitates one. */
fr_machine fr_machine_read(const char *root);

/* A monotonic clock. */
double fr_now_ms(void);

/* The processor's time that this thread has used. */
double fr_thread_ms(void);

/* Zeroed address space that takes memory only where it is touched. NULL when there is none.
 * Ask for `huge` pages where memory is filled densely and streamed. */
void *fr_pages_reserve(size_t size, bool huge);
void fr_pages_release(void *pages, size_t size);
