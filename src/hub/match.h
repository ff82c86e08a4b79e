/* match.h - which of the models on this machine a name means. It reads no file. */
#pragma once

#include "base/buffer.h"
#include "hub/repo.h"

typedef struct fr_hub_match {
    const fr_stored_model *model; /* NULL if there is none */
    bool is_loose;                /* it is only one of a repository's */
    const fr_stored_model *rival; /* another that fits as well, or NULL */
} fr_hub_match;

fr_hub_match fr_hub_match_name(const fr_store_listing *listing, const char *name);

/* Appends "; did you mean ...?" if any model has a name that is near. */
void fr_hub_suggest(const fr_store_listing *listing, const char *name, fr_buffer *out);

/* FR_ERR_NOT_FOUND, with those names. */
fr_status fr_hub_fail_unknown(const fr_store_listing *listing, const char *name, fr_error *error);
