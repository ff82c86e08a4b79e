/* gguf_names.h - which GGUF file a tag means, by the names that publishers give them. */
#pragma once

#include "hub/repo.h"

/* The file for the job's tag, or the default one if it has none. `path` is NULL, without a failure,
 * if the repository has no GGUF model at all. */
fr_status fr_hub_pick_gguf(const fr_hub_job *job, const fr_hub_listing *listing, const char **path,
                           fr_error *error);

/* Where the name of a split file says which part it is; NULL if it is not split. */
const char *fr_hub_part_suffix(const char *path);
