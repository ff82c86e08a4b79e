/* block.h - how far a block drafter guesses. */
#pragma once

#include "draft/neural/neural.h"

/* Its `sequence`. */
typedef struct fr_block_sequence {
    fr_neural_sequence neural;
    size_t depth;     /* to which this pass's block guesses; 0 if it has none */
    size_t first_row; /* of that block's logits */
} fr_block_sequence;

typedef struct fr_block_plan {
    size_t depth;
    float gain;    /* in tokens */
    bool required; /* the tree is short of the size that the user has fixed */
} fr_block_plan;

/* Cuts a block, of at most `most` guesses, at the last row that is expected to repay itself. A
 * node's best child is right at the rate of `hits`, and a row costs `row_share` of the target's. */
fr_block_plan fr_block_plan_for(const fr_draft_job *job, float hits, float row_share, size_t most);
