/* residual.h - a draw that favours guesses which were themselves drawn at random, and is still an
 * exact draw (Leviathan et al., arXiv 2211.17192; for several guesses, Sequoia, 2402.12374). */
#pragma once

#include "sample/candidates.h"

enum { FR_MAX_PROPOSED = 48 };

/* A drafter's distribution. The first `drawn` tokens were drawn from it in that order, without
 * replacement, with noise of their own. Their number was fixed beforehand, and so was the fact
 * that they would be tried. */
typedef struct fr_proposal {
    size_t count;
    size_t drawn;
    fr_token tokens[FR_MAX_PROPOSED];
    float weights[FR_MAX_PROPOSED]; /* positive, with any sum */
} fr_proposal;

/* Draws up to `most`, and moves them to the front. */
void fr_proposal_draw(fr_proposal *proposal, size_t most, uint64_t stream);

/* Tries the drawn tokens in turn, and if all are rejected draws from what is left. The result has
 * the distribution of fr_candidates_draw. It spoils the logits, but not the weights. */
fr_token fr_candidates_draw_residual(fr_candidates *c, const fr_proposal *proposal, uint64_t seed,
                                     size_t position);
