/* remote.h - the hub's routes. */
#pragma once

#include "hub/http.h"

typedef struct fr_hub_remote {
    fr_hub_job *job;
    fr_http *http;
    fr_hub_listing listing;
    bool listing_is_partial; /* it may leave out files that another job would choose */
} fr_hub_remote;

/* Lists the newest commit, through whichever routes the hub or its mirror has. */
fr_status fr_hub_remote_list(fr_hub_remote *remote, fr_error *error);

/* Fills in the file's blob and size, unless both are known. */
fr_status fr_hub_remote_describe(fr_hub_remote *remote, fr_hub_file *file, fr_error *error);

fr_status fr_hub_remote_get(fr_hub_remote *remote, const char *path, fr_http_sink *sink,
                            fr_error *error);
