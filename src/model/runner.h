/* runner.h - everything that passes over one model need: threads, KV pages, activations, a batch.
 * It is all set aside at the start, so a pass allocates nothing. */
#pragma once

#include "kv/key.h"
#include "model/model.h"

typedef struct fr_runner_size {
    size_t threads;
    fr_pool *pool; /* of that many, to borrow; NULL starts its own */
    size_t context;
    size_t max_rows;
    size_t max_outputs;
    size_t window_pages;    /* for windowed layers; 0 gives them the whole context */
    size_t states;          /* slots of recurrent state; 0 counts as 1 */
    uint64_t drafter_bytes; /* of the budget, which a cache of experts must leave */
    uint64_t set_aside;     /* of the host's budget, for n-gram caches and the engine's caller */
    size_t max_captured;    /* layers whose hidden states one pass may return */
    const fr_matrix *output_matrix; /* a draft vocabulary's, in place of the model's; or NULL */
    fr_backend *lender;             /* whose KV pages it reads, in place of having any; or NULL */
    bool embeds;                    /* so it needs no logits, which only a generator has */
} fr_runner_size;

typedef struct fr_runner {
    const fr_model *model; /* NULL if it is bare */
    fr_batch batch;        /* its owner fills this before each pass */
    fr_pass pass;
} fr_runner;

fr_status fr_runner_create(const fr_model *model, fr_runner_size size, fr_runner **runner,
                           fr_error *error);

/* For layers that are no whole model, and that their owner runs. No budget is checked. */
fr_status fr_runner_create_bare(fr_layer_stack layers, fr_runner_size size, fr_runner **runner,
                                fr_error *error);
void fr_runner_free(fr_runner *runner);

typedef struct fr_input_row {
    fr_token token; /* beside an embedding it is a placeholder, which per-layer embeddings read */
    const float *embedding; /* [width], as it enters the first layer; or NULL */
    size_t position;
    size_t rope_position;
    bool output; /* its logits are wanted */
    bool type;   /* it is in the second text of an encoder's pair */
    fr_grid_cell cell;
    /* So many more rows of [width] follow the embedding. Row i is added to the residual stream
     * after layer i. */
    uint8_t deepstack;
} fr_input_row;

/* Whether the model tells an image's rows apart by their cells, and not by their RoPE positions. */
static inline bool fr_has_rope_axes(const fr_model *model)
{
    return model->network.rope[0].rope.axes != NULL;
}

/* A token's row, with the RoPE position and the cell that its place among a text's spans gives. */
fr_input_row fr_row_among(const fr_kv_span *spans, size_t count, fr_token token, size_t position,
                          bool output);

/* A batch is built a sequence at a time: start a segment, then add its rows, depth first. A causal
 * segment becomes a tree when a row does not follow the one before. */
void fr_batch_clear(fr_batch *batch);
fr_segment *fr_batch_add_segment(fr_batch *batch, const uint32_t *pages);
void fr_batch_add_input(fr_batch *batch, fr_input_row row);

/* For a token of plain text. */
void fr_batch_add_row(fr_batch *batch, fr_token token, size_t position, bool output);

/* What a pass gives back. With no outputs in its batch, that is only hidden states. */
typedef struct fr_pass_wants {
    bool top_logits; /* suffice: a device need not send whole rows */
    fr_capture capture;
} fr_pass_wants;

/* It lasts until the next pass. */
typedef struct fr_pass_result {
    fr_logits *logits;   /* for each output */
    const float *hidden; /* [row][captured layer][width], or NULL */
    fr_expert_work experts;
} fr_pass_result;

/* Refuses a model whose layers cannot attend in both directions. */
fr_status fr_check_bidirectional(const fr_model *model, fr_error *error);

/* Runs the batch. After a failure, what it left in KV pages and states means nothing. */
fr_status fr_runner_pass(fr_runner *runner, const fr_pass_wants *wants, fr_pass_result *result,
                         fr_error *error);

/* After it, makes `length` rows of a segment its sequence's history: a `path` through its tree,
 * root first, or with NULL the whole of a prompt's chain. */
void fr_runner_keep(fr_runner *runner, const fr_segment *segment, const uint32_t *path,
                    size_t length);
