/* on_disk.h - the models on this machine, by the names that requests give. Any thread may ask. */
#pragma once

#include "server/server.h"

enum { LONGEST_MODEL_NAME = 512 };

/* The one model that `name` means, or with NULL all. */
fr_status scan_disk(const model_source *source, const char *name, fr_store_listing **listing,
                    fr_error *error);
void free_listing(fr_store_listing *listing);

/* Both return an HTTP status. */
int check_model_name(const char *name, fr_error *why);
int find_on_disk(const model_source *source, const char *name, fr_store_listing **listing,
                 fr_error *why);
