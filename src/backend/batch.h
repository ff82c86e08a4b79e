/* batch.h - the rows of one forward pass, and where their attention state is kept. */
#pragma once

#include "backend/grid_cell.h"
#include "backend/kernel_types.h"
#include "forerun.h"

/* A copy of the recurrent state as it is after a chain's first `rows` rows. */
typedef struct fr_state_save {
    size_t rows;
    uint32_t slot;
} fr_state_save;

/* Which of its segment's rows a row attends to. It always sees the positions before the segment. */
typedef enum fr_attention_mask {
    FR_CAUSAL, /* a chain: itself and those before it */
    /* Itself and its ancestors. Rows come depth first, so a row's parent is the nearest before it
     * whose position is one less. Every row is an output. */
    FR_TREE,
    /* A chain whose rows all see each other, as far as the model's fr_lookahead lets them.
     * Recurrent layers cannot do this. */
    FR_BIDIRECTIONAL,
} fr_attention_mask;

/* The rows of one sequence. A sequence has at most one segment in a batch. */
typedef struct fr_segment {
    size_t first_row;
    size_t rows;
    size_t first_output; /* the index, among the batch's outputs, of its first row with logits */
    fr_attention_mask mask;
    const uint32_t *pages; /* page i holds positions from i * FR_PAGE on, up to the deepest row's */
    /* The same for windowed layers. Pages wholly before the first row's window are never read. */
    const uint32_t *window_pages;
    bool tentative; /* the rows after the first are guesses, and all are outputs */
    uint32_t state; /* its slot of recurrent state */
    const fr_state_save *saves;
    size_t save_count;
    const struct fr_adapter_set *adapters; /* or NULL */
    /* Unless 0, the rows are a part of a bidirectional chain of this length, whose keys have all
     * been stored. */
    uint32_t whole_length;
} fr_segment;

typedef struct fr_batch {
    size_t rows;
    fr_token *tokens;
    uint32_t *positions; /* in its sequence: where a row's key and value go */
    size_t segment_count;
    fr_segment *segments;
    size_t output_count;
    uint32_t *outputs;        /* the rows whose logits are wanted, ascending */
    uint32_t *rope_positions; /* equal to `positions` in plain text, but not after an image */
    const float **embeddings; /* a row's [width] input in place of its token's, or NULL */
    size_t max_rows;
    size_t max_outputs;
    fr_token *types;     /* for an encoder: 1 in the second text of a pair, and otherwise 0 */
    fr_grid_cell *cells; /* read only for a RoPE that has axes */
    uint8_t *deepstack;  /* how many more rows of [width] follow a row's embedding */
} fr_batch;

/* The last position that a row's mask lets it see. */
static inline uint32_t fr_last_visible(const fr_batch *batch, const fr_segment *segment, size_t row)
{
    if (segment->whole_length) return segment->whole_length - 1;
    const bool all = segment->mask == FR_BIDIRECTIONAL;
    return batch->positions[all ? segment->first_row + segment->rows - 1 : row];
}

typedef struct fr_kv_layer {
    size_t heads;
    size_t key_size;
    size_t value_size;
    bool windowed;
    bool latent; /* a value is the start of its key, and is stored only there */
} fr_kv_layer;

/* How much of what follows it in a bidirectional chain a row sees. */
typedef enum fr_lookahead {
    FR_AHEAD_AS_BACK,    /* all, but a sliding window reaches as far ahead as back */
    FR_AHEAD_ALWAYS,     /* all: a window only hides what is behind */
    FR_AHEAD_IF_WINDOWED /* the same in layers with a window, and nothing in the others */
} fr_lookahead;

typedef struct fr_kv_shape {
    fr_kv_type type;
    size_t layers; /* those with keys and values of their own */
    const fr_kv_layer *layer;
    size_t window; /* the positions that a windowed layer sees, its own included; 0 if none is */
    size_t host_layers; /* the first, which stay with the CPU when there is a device */
    fr_lookahead lookahead;
    /* Windows do not slide: a text is cut into chunks of that size, and a position sees only its
     * own. That is part of a sliding window, so pages are kept as for one. */
    bool chunked;
} fr_kv_shape;

/* That as a window, which counts the row itself, or 0 for no limit. */
static inline size_t fr_window_ahead(const fr_kv_shape *shape, bool windowed)
{
    if (shape->lookahead == FR_AHEAD_AS_BACK) return windowed ? shape->window : 0;
    return shape->lookahead == FR_AHEAD_IF_WINDOWED && !windowed ? 1 : 0;
}

/* The layers on one side. */
static inline fr_kv_shape fr_kv_side(const fr_kv_shape *shape, bool on_device)
{
    const size_t first = on_device ? shape->host_layers : 0;
    const size_t end = on_device ? shape->layers : shape->host_layers;
    return (fr_kv_shape){shape->type,         end - first,      shape->layer + first, shape->window,
                         on_device ? 0 : end, shape->lookahead, shape->chunked};
}
