/* block.h - a block drafter: a head of several layers that guesses a whole block in one pass.
 *
 * Every layer takes its keys and values for position i from state_norm(capture_fusion(captured)),
 * which is all that DFlash knows of the text. A pass runs the last token and some mask tokens,
 * which attend to those and to each other. A row of it gives the logits U for one depth, whatever
 * is guessed above that. The later kinds then let token b depend on the token a before it:
 *
 *   DSpark     U(b) + <predecessors[a], successors[b]>
 *   DFlash2    U(b) + <predecessors[a] * gate(row), successors[b]>, for the best few of U alone
 *
 * DFlash2 also convolves the block's rows before and after each attention and feed-forward block.
 */
#pragma once

#include "model/heads/head.h"

enum {
    FR_MAX_BLOCK_ROWS = 128, /* in a pass, for all of its blocks */
    FR_MAX_SELECTED = 64,
};

/* A tap's weight is its channel's base, plus a term that a group of channels has from the row. */
typedef struct fr_convolution {
    const float *bases;   /* [before, after][tap][width], latest tap first */
    fr_linear projection; /* to [before, after][tap][group] */
} fr_convolution;

typedef struct fr_block {
    size_t rows; /* that it was trained with, the last token's included */
    fr_token mask_token;
    bool from_anchor; /* a row guesses the token after its own, so that the first guesses too */
    fr_attention_mask full_mask;
    fr_attention_mask window_mask;

    size_t taps; /* 0 without convolutions */
    size_t groups;
    fr_convolution (*convolutions)[2]; /* [layer][attention, feed-forward] */

    size_t rank;                   /* 0 if a guess does not depend on the token before it */
    size_t selected;               /* the best few, or 0 for DSpark's rule */
    const fr_matrix *predecessors; /* a table */
    const fr_matrix *successors;   /* a table too, if only some are selected */
    fr_linear gate;
} fr_block;

static inline bool fr_block_has_biases(const fr_block *block)
{
    return block->rank && !block->selected;
}

/* How many rows give guesses to this depth. */
static inline size_t fr_block_rows(const fr_block *block, size_t depth)
{
    return depth + !block->from_anchor;
}

static inline size_t fr_block_depth(const fr_block *block)
{
    return block->rows - !block->from_anchor;
}

/* ---- Running, on a bare runner that was made for its layers ---- */

/* Its rows belong to the runner's back end. */
typedef struct fr_block_runner {
    const fr_draft_head *head;
    fr_runner *runner;
    fr_rows *branch;  /* [row][width] */
    fr_rows *terms;   /* [row][before, after][tap][group] */
    float *convolved; /* [row][width] */
    fr_rows *gates;   /* [output][rank] */
    fr_rows *codes;   /* [token][rank], from a table */
    float *query;     /* [rank] */
    fr_rows *biases;  /* [token][column] */
} fr_block_runner;

/* fr_block_biases will take up to `tokens` at a time. False when out of memory; free it anyway. */
bool fr_block_runner_init(fr_block_runner *block_runner, const fr_draft_head *head,
                          fr_runner *runner, size_t tokens);
void fr_block_runner_free(fr_block_runner *block_runner);
uint64_t fr_block_runner_bytes(const fr_draft_head *head, size_t rows, size_t tokens);

/* Runs the batch, in which each segment is a block. Returns U for each output, until the next pass.
 */
fr_logits *fr_block_run(const fr_block_runner *block_runner);

/* DSpark's terms after each of some tokens, until the next call: [token][column]. `successors` are
 * the block's, or some of their rows. */
const float *fr_block_biases(const fr_block_runner *block_runner, const fr_matrix *successors,
                             fr_token *previous, size_t count);

/* DFlash2's terms for the selected `tokens` of an output of the last pass. */
void fr_block_affinities(const fr_block_runner *block_runner, size_t output, fr_token previous,
                         fr_token *tokens, size_t count, float *terms);
