/* file_direct.h - reads that pass the system's cache by, for callers that keep their own. */
#pragma once

#include <stdatomic.h>

#include "base/file.h"

enum { FR_DIRECT_BLOCK = 4096 };

typedef struct fr_direct_file {
    const fr_file *file;
    int descriptor;
    atomic_bool refused; /* by the file system, so reads are ordinary ones */
} fr_direct_file;

/* Cannot fail, but may leave `refused` set. */
void fr_direct_open(fr_direct_file *direct, const fr_file *file);
void fr_direct_close(fr_direct_file *direct);

/* The room that a read takes, wherever it starts. */
size_t fr_direct_room(size_t size);

/* Reads the whole blocks around a range into `room`, which starts on a block, and points `bytes` at
 * the range. Threads may read one file at once. */
fr_status fr_direct_read(fr_direct_file *direct, uint64_t offset, size_t size, uint8_t *room,
                         const uint8_t **bytes, fr_error *error);
