/* load.h - reads the records of a plan into the caches, on several threads.
 *
 * They go straight into pages that nobody else can find until all have passed their checksums.
 * What the threads cannot reach, as on a GPU, goes through a buffer, and so takes several rounds.
 */
#pragma once

#include "engine/prefix/inventory.h"

/* Set the first three, and the rest to zero. */
typedef struct fr_load {
    const fr_inventory *inventory;
    int folder;
    const fr_file *slot_file; /* in place of the folder, or NULL */

    fr_restore_plan plan;
    fr_kv_sequence *kv; /* NULL unless it is under way */
    fr_kv_sequence head;
    uint32_t state;
    struct fr_load_piece *pieces;
    size_t count;
    uint64_t bytes;
    uint8_t *buffer;
    size_t round_start;
    size_t round_end;
    atomic_size_t next;
    atomic_bool cancelled;
    atomic_bool failed; /* and the records that did are gone from the inventory */
    fr_error failure;   /* the first */
} fr_load;

/* Takes pages for `positions` in `kv`, which is empty but for its key. Fails as fr_kv_start does.
 * The caller releases `kv` after the end, whatever happens. */
fr_status fr_load_begin(fr_load *load, fr_restore_plan plan, fr_kv_sequence *kv, size_t positions);

/* Reads a round. This alone may run on another thread than the engine's. */
void fr_load_read(fr_load *load);

/* Ends a round, and tells whether there is another. */
bool fr_load_go_on(fr_load *load);

/* Whether all was read, in which case the caches have it. It may then begin again. */
bool fr_load_end(fr_load *load);
