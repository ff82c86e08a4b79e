#include "draft/scored.h"

#include <math.h>

#include "base/alloc.h"

fr_scored fr_score_row(fr_candidates *scratch, const float *logits)
{
    fr_candidates_start(scratch, logits);
    fr_scored row = {.max = fr_candidates_max(scratch)};
    if (!isfinite(row.max)) return row;
    row.logits = logits;
    row.count = fr_candidates_find_best(scratch, FR_OPINIONS);
    float total = 0;
    for (size_t i = 0; i < row.count; i++) {
        row.tokens[i] = scratch->list[i].token;
        total += row.probabilities[i] = expf(scratch->list[i].logit - row.max);
    }
    /* The whole sum would cost more than the rest of drafting. A typical tail will do. */
    if (row.count == FR_OPINIONS) total += FR_OPINIONS * row.probabilities[FR_OPINIONS - 1];
    for (size_t i = 0; i < row.count; i++) row.probabilities[i] /= total;
    return row;
}
