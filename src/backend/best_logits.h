/* best_logits.h - logits of which a device has sent only the best.
 *
 * Most draws, and all drafters, look at a row's few best tokens and its total. The host's copy of
 * such a row holds those logits, and -INFINITY for the rest until it is completed. */
#pragma once

#include "backend/backend.h"

enum { FR_BEST_LOGITS = 128 };

typedef struct fr_listed {
    fr_token token;
    float logit;
} fr_listed;

typedef struct fr_best_logits {
    double sum_exp; /* over the whole row, as fr_logit_kernels gives it */
    float least;    /* every logit that is not listed is below this */
    uint32_t count;
    fr_listed items[FR_BEST_LOGITS]; /* in no order */
} fr_best_logits;

/* Like fr_rows_read, but any row may come with only its best. */
const float *fr_rows_read_best(fr_backend *backend, const fr_rows *logits);

/* NULL if the row is whole, or is not this back end's, which may be NULL too. */
const fr_best_logits *fr_best_logits_of(const fr_backend *backend, const float *row);

/* Makes a row whole, in place. The device has the rest until the logits are next written. */
void fr_complete_row(fr_backend *backend, const float *row);
