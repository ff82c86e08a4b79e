/* expert_readers.h - threads that read experts from their files and pack them.
 *
 * One other thread gives the orders. Only creation allocates. */
#pragma once

#include "backend/streaming.h"

/* An order for one expert. It belongs to the readers from `start` until it is no longer busy. */
typedef struct fr_load {
    const fr_experts *experts;
    size_t expert;
    uint8_t *packed;

    size_t unstarted; /* pieces */
    size_t unfinished;
    bool spoiled; /* by an error or a cancellation */
    struct fr_load *next;
} fr_load;

typedef enum fr_load_state { FR_LOAD_BUSY, FR_LOAD_DONE, FR_LOAD_SPOILED } fr_load_state;

typedef struct fr_readers fr_readers;

/* The buffer that each thread reads into. */
size_t fr_reader_bytes(const fr_weights *weights);

fr_status fr_readers_create(const fr_weights *weights, size_t threads, fr_readers **readers,
                            fr_error *error);
void fr_readers_free(fr_readers *readers);

/* Urgent loads start in order, and the others only while none of those waits. */
void fr_readers_start(fr_readers *readers, fr_load *load, bool urgent);

/* Makes a load urgent, if it has pieces left to start. */
void fr_readers_hurry(fr_readers *readers, fr_load *load);

/* Spoils a load that has pieces left to start, and says whether it had. */
bool fr_readers_cancel(fr_readers *readers, fr_load *load);

fr_load_state fr_readers_poll(fr_readers *readers, const fr_load *load);
fr_load_state fr_readers_wait(fr_readers *readers, const fr_load *load);

/* Why the latest load that failed did. */
fr_error fr_readers_error(fr_readers *readers);

uint64_t fr_readers_bytes_read(const fr_readers *readers);

/* Whether every file takes direct reads, so far. */
bool fr_readers_are_direct(const fr_readers *readers);
