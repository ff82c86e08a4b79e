/* removal.h - which files make a model in one of our two caches, and deleting them.
 *
 * No link is followed out of a cache, and a blob that another model uses stays. */
#pragma once

#include "hub/local.h"

/* Start from {0}, and free the arena. */
typedef struct fr_hub_removal {
    fr_arena arena;
    fr_hub_listing files; /* whole paths: what names a blob comes before the blob */
    uint64_t bytes;
    uint64_t kept_bytes;
    char folder[PATH_MAX]; /* in which folders that become empty go too */
} fr_hub_removal;

/* `model` is from FR_STORE_HUB or FR_STORE_PULLED. */
fr_status fr_hub_plan_removal(const fr_stored_model *model, fr_hub_removal *plan, fr_error *error);

/* Plans again, since a download may have come to share a blob, and deletes what is in both. */
fr_status fr_hub_remove(const fr_stored_model *model, const fr_hub_removal *agreed,
                        fr_error *error);

/* Adds the blobs of the manifest at `path`, and the files that they arrive in. A broken manifest
 * names as many as could be read, and a missing one none. */
fr_status fr_hub_add_named_blobs(fr_arena *arena, const char *path, fr_hub_listing *blobs,
                                 fr_error *error);

/* Deletes those of `blobs` that no manifest names, unless a pull is under way. */
void fr_hub_sweep_pulled(const char *root, const fr_hub_listing *blobs);

/* Pulls share this lock, and removals need it alone. Closing the descriptor gives it up. */
fr_status fr_hub_lock_pulled(const char *root, bool alone, int *lock, fr_error *error);
