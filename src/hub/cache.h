/* cache.h - a repository's folder in the Hugging Face cache.
 *
 *   blobs/HASH              contents; HASH.incomplete while they arrive
 *   snapshots/COMMIT/PATH   relative links to the blobs
 *   refs/main               the newest commit that is known
 *   trees/COMMIT.json       every file of the commit, as huggingface_hub records it
 *   .forerun/COMMIT.json    the same, as we record it
 *   .forerun/NAME.gguf      the general drafter's quantised copy */
#pragma once

#include "hub/repo.h"

/* We keep out of trees/: with a listing there, huggingface_hub calls a snapshot incomplete unless
 * it has every file of the repository. */
#define FR_HUB_OWN ".forerun"

/* Adds what lies in `root`/`under`, named from `root`, but for hidden files. It goes `depth`
 * folders further down. A folder that cannot be read adds nothing. */
fr_status fr_hub_list_folder(fr_arena *arena, const char *root, const char *under, size_t depth,
                             fr_hub_listing *listing, fr_error *error);

/* If the first `*root_size` bytes of `path` name a snapshot, gives its repository, and the files
 * that its commit is recorded to have, or else those that it has. Otherwise `*repo` is NULL. */
fr_status fr_hub_cache_read_snapshot(fr_arena *arena, const char *path, size_t *root_size,
                                     const char **repo, fr_hub_listing *listing, fr_error *error);

/* Fills in the job's folders. Creates nothing. */
fr_status fr_hub_cache_locate(fr_hub_job *job, fr_error *error);

/* Looks for the whole model. FR_ERR_NOT_FOUND says what the cache lacks. */
fr_status fr_hub_cache_find(fr_hub_job *job, char model[PATH_MAX], fr_error *error);

/* Whether the file lies in `root`, at its size if that is known. */
bool fr_hub_is_here(const char *root, const fr_hub_file *file);

/* Whether the snapshot has the file, at its size if that is known. */
bool fr_hub_cache_has(const fr_hub_job *job, const char *commit, const fr_hub_file *file);

/* Waits until no other process is writing `name`. Closing the descriptor lets the next one go. */
fr_status fr_hub_cache_lock(const fr_hub_job *job, const char *name, int *lock, fr_error *error);

/* Puts a file whose blob is whole into the snapshot. */
fr_status fr_hub_cache_link(const fr_hub_job *job, const char *commit, const fr_hub_file *file,
                            fr_error *error);

fr_status fr_hub_cache_save_listing(const fr_hub_job *job, const fr_hub_listing *listing,
                                    fr_error *error);
fr_status fr_hub_cache_set_main(const fr_hub_job *job, const char *commit, fr_error *error);

/* Replaces it whole, and makes its folders. */
fr_status fr_hub_write_file(const char *path, const char *bytes, size_t size, fr_error *error);

/* Reports errno as a failure to write to the cache. */
fr_status fr_hub_fail_write(const char *path, fr_error *error);
