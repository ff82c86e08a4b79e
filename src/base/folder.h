/* folder.h - folders in which users' texts are kept. */
#pragma once

#include <limits.h>

#include "base/error.h"

/* Replaces a leading "~", as no shell does in Python, in a variable or after "--flag=". */
fr_status fr_expand_home(const char *path, char expanded[PATH_MAX], fr_error *error);

/* Finds a folder, or makes it for its owner alone, along with any that are missing above it. */
fr_status fr_folder_make(const char *path, char absolute[PATH_MAX], fr_error *error);

/* The bytes that may still be written to an open folder's disk, if some are to stay free for
 * others. It is negative once those are being used. */
int64_t fr_folder_disk_room(int folder);
