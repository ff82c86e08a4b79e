/* blob.h - brings one file into a cache, under a name that it gets only once its hash is right. */
#pragma once

#include "hub/http.h"

/* What ends the name of a blob that is still arriving. */
#define FR_HUB_PARTIAL ".incomplete"

enum { FR_SHA256_DIGITS = 64 };

typedef struct fr_hub_source {
    const fr_hub_job *job;
    fr_status (*get)(void *user, const char *file, fr_http_sink *sink, fr_error *error);
    void *user;
} fr_hub_source;

/* Resumes what an earlier run left beside `path`. The caller holds the blob's lock. With `checked`,
 * the job's loader sees the file's start, and may end the download. */
fr_status fr_hub_fetch_blob(const fr_hub_source *source, const fr_hub_file *file, const char *path,
                            bool checked, fr_error *error);

/* FR_ERR_MALFORMED if what is at `path` has another hash than the file's. */
fr_status fr_hub_check_hash(const char *path, const fr_hub_file *file, fr_error *error);

bool fr_hub_is_hash(const char *blob, size_t digits);

fr_status fr_hub_sha256(const void *bytes, size_t size, char digits[FR_SHA256_DIGITS + 1],
                        fr_error *error);
