/* saver.h - what each owner's requests have taught a drafter, and the thread that saves it. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/buffer.h"
#include "draft/drafter.h"

/* One kind of learning. It starts zeroed. */
typedef struct fr_saved_kind {
    size_t size;
    bool (*copy)(void *copy, const void *learned); /* false when out of memory */
    fr_status (*write)(void *learned, const char *path, fr_error *error);
    void (*free)(void *learned); /* what it points to */
} fr_saved_kind;

typedef struct fr_saved {
    void *learned;
    char *path; /* where it is saved, or NULL */
    bool unsaved;

    bool copied; /* these two are the writing thread's, while there is one */
    void *copy;
} fr_saved;

typedef struct fr_saver {
    const fr_saved_kind *kind;
    size_t count;
    fr_saved *owners;

    pthread_t thread;
    bool writing;
    atomic_bool written;
    fr_error failure; /* the thread's */
} fr_saver;

/* Start from {0}, and free it even if this fails. */
fr_status fr_saver_init(fr_saver *saver, const fr_saved_kind *kind,
                        const fr_engine_options *options, fr_error *error);
void fr_saver_free(fr_saver *saver);

/* Appends the name of an owner's dynamic n-gram cache, which its other files start with. */
void fr_saver_name(fr_buffer *path, const fr_engine_options *options, size_t owner);

/* A folder that takes no files should be known at the start, and not after a day's learning. */
fr_status fr_saver_try(const char *path, fr_error *error);

/* Without `wait`, a thread writes copies, and the next call tells if it failed. */
fr_status fr_saver_save(fr_saver *saver, bool wait, fr_error *error);
