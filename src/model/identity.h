/* identity.h - digests of what decides a model's bits, which hold in any process. */
#pragma once

#include <stdatomic.h>
#include <string.h>

#include "kv/key.h"
#include "model/model.h"

/* These two read nothing. The first is the same for every copy of the files, and for models that
 * differ only in their values. The second is of these very files, as they were when opened. */
fr_digest fr_files_outline(const fr_checkpoint *checkpoint);
fr_digest fr_files_stamp(const fr_checkpoint *checkpoint);

typedef struct fr_files_digest {
    fr_digest digest;
    bool lasts; /* any change to the files will change their stamp */
} fr_files_digest;

/* Reads every byte, on any thread. Fails if they are no longer those that were loaded, or with
 * FR_ERR_CANCELLED. `cancelled` may be NULL. */
fr_status fr_files_hash(const fr_checkpoint *checkpoint, const atomic_bool *cancelled,
                        fr_files_digest *result, fr_error *error);

/* Adds to that digest the settings and the arithmetic. It also takes a draft head's handle. */
fr_digest fr_model_identity(const fr_model *model, fr_digest files);

static inline fr_digest fr_digest_text(fr_digest previous, const char *text)
{
    return fr_digest_chain(previous, text, strlen(text));
}
