/* writer.h - writes pages and checkpoints to a store, on a thread of low priority.
 *
 * It reads them where they lie, and holds none: whoever is about to reuse one says so, and only
 * then is it copied. So saving takes no page from any request, and copies nothing while the disk
 * keeps up. What a GPU holds is always copied. Past a bound on those copies, things go unsaved.
 *
 * All calls are for the engine's thread. */
#pragma once

#include <stdatomic.h>

#include "kv/store.h"

typedef struct fr_kv_writer fr_kv_writer;

typedef struct fr_kv_writer_options {
    fr_kv_store *store;
    const fr_shelf *shelves;
    size_t shelf_count;

    /* These run on its thread. The first comes before all else, and gives the shelves their
     * identities. The second follows it, and precedes each text's first page. */
    fr_status (*prepare)(void *user, const atomic_bool *cancelled, fr_error *error);
    void (*keep_notes)(void *user, int folder);
    void *user;
} fr_kv_writer_options;

fr_status fr_kv_writer_create(const fr_kv_writer_options *options, fr_kv_writer **writer,
                              fr_error *error);

/* Drops what has not been written. */
void fr_kv_writer_free(fr_kv_writer *writer);

typedef struct fr_kv_order {
    size_t shelf;
    uint32_t id;
    fr_kv_item item;
    fr_digest grandparent; /* the prefix of the page before it */
    bool lengthens;        /* the store may have a shorter version, which can then go */
} fr_kv_order;

/* Parents must come before their children. One that the store has only counts as just used. */
void fr_kv_writer_add(fr_kv_writer *writer, const fr_kv_order *order);

/* This is about to be overwritten. */
void fr_kv_writer_rescue(fr_kv_writer *writer, size_t shelf, uint32_t id);

/* Copies what its thread cannot reach, for about so long, and returns how long it took. */
double fr_kv_writer_fetch(fr_kv_writer *writer, double most_ms);

/* Writes all that waits, at the caller's priority. */
void fr_kv_writer_flush(fr_kv_writer *writer);

/* The first failure, once. */
fr_status fr_kv_writer_news(fr_kv_writer *writer, fr_error *error);

void fr_kv_writer_count(const fr_kv_writer *writer, fr_engine_stats *stats);
