/* resolve.h - from a model's name to a local path: the disk, then the caches, then the network. */
#pragma once

#include "hub/repo.h"

/* fr_resolve. What the loader refuses is not downloaded. */
fr_status fr_hub_resolve(const char *name, const fr_resolve_options *options,
                         const fr_hub_loader *loader, fr_text *path, fr_error *error);

/* The same, but a vision tower that has a file of its own is not downloaded. */
fr_status fr_hub_resolve_without_tower(const char *name, const fr_resolve_options *options,
                                       const fr_hub_loader *loader, fr_text *path, fr_error *error);

/* fr_store_pull. */
fr_status fr_hub_pull(const char *name, const fr_resolve_options *options,
                      const fr_hub_loader *loader, fr_text *path, fr_error *error);

/* The same for a drafter's repository. A `pin` gives the commit and its files: no branch is then
 * read or moved, and a file whose hash it has is checked even if it is in the cache already.
 * FR_ERR_NOT_FOUND, when offline, means that it is not all there. */
fr_status fr_hub_resolve_drafter(const char *name, const fr_hub_listing *pin,
                                 const fr_resolve_options *options, const fr_hub_loader *loader,
                                 fr_text *path, fr_error *error);
