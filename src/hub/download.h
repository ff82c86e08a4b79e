/* download.h - brings one file into the cache. */
#pragma once

#include "hub/remote.h"

/* Resumes what an earlier run left, and checks the size and the hash before the file gets its name.
 * Waits for any other process that is fetching the same file. With `is_gguf`, the job's check
 * sees the file's start, and may end the download. */
fr_status fr_hub_download(fr_hub_remote *remote, const char *path, bool is_gguf, fr_error *error);
