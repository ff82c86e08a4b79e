/* backend.h - the operations that a model is written in.
 *
 * Every value that an operation writes depends on its own row and that row's history alone, never
 * on the other rows, the threads, the tier or the device. Each sets the shape of its result, and
 * none allocates. One thread at a time. */
#pragma once

#include "backend/batch.h"
#include "backend/logits.h"
#include "backend/recurrent_rule.h"
#include "backend/weights.h"

/* The threads, KV pages, recurrent states and scratch space for passes over one set of weights. */
typedef struct fr_backend fr_backend;

enum { FR_MAX_TAPS = 8 };

typedef struct fr_recurrent_shape {
    size_t layers; /* the recurrent ones; 0 if the model has none */
    size_t key_heads;
    size_t value_heads; /* a multiple of key_heads */
    size_t key_size;
    size_t value_size;
    size_t taps;      /* of the causal convolution */
    bool heads_cycle; /* value head h has key head h mod key_heads, rather than runs sharing one */
    fr_recurrent_rule rule;
    float least_step; /* these two bound Mamba's time step */
    float most_step;
    size_t host_layers; /* the first, which stay with the CPU when there is a device */
} fr_recurrent_shape;

/* The layers on one side. */
static inline fr_recurrent_shape fr_recurrent_side(const fr_recurrent_shape *shape, bool on_device)
{
    fr_recurrent_shape own = *shape;
    own.layers = on_device ? shape->layers - shape->host_layers : shape->host_layers;
    own.host_layers = on_device ? 0 : own.layers;
    return own;
}

typedef struct fr_backend_options {
    size_t threads;
    fr_pool *pool; /* of that many, to borrow; NULL starts its own */
    size_t max_rows;
    size_t max_outputs;
    size_t query_heads;
    size_t pages;
    size_t window_pages;
    fr_kv_shape kv;
    fr_recurrent_shape recurrent;
    size_t states; /* slots of recurrent state */
    /* Or NULL. Its KV pages take the place of ours, to be read by chains that bring no keys. It has
     * the same devices and layers of KV, and must outlive this one. */
    fr_backend *lender;
} fr_backend_options;

fr_status fr_backend_create(const fr_weights *weights, const fr_backend_options *options,
                            fr_backend **backend, fr_error *error);
void fr_backend_free(fr_backend *backend);

const fr_backend_options *fr_backend_options_of(const fr_backend *backend);

/* The first failure, of memory or of a GPU, after which the results of operations mean nothing. */
fr_status fr_backend_status(const fr_backend *backend, fr_error *error);

/* Products then follow the adapters of the batch's segments, so their inputs must be all of the
 * batch's rows, or its outputs. A pass ends when its results are read. */
void fr_begin_pass(fr_backend *backend, const fr_batch *batch);

/* Until a GPU has run all operations so far. False if the back end has failed. */
bool fr_backend_wait(fr_backend *backend);

/* Bytes per second that the back end's threads, or its GPU, read from memory, measured now. */
fr_status fr_backend_read_rate(fr_backend *backend, double *rate, fr_error *error);

/* The multiply-adds per second that they could reach on 8-bit integers with nothing else to do;
 * 0 for a tier without such an instruction, and for a GPU. */
double fr_backend_integer_rate(fr_backend *backend);

/* ---- Rows ---- */

/* Activations, [row of the pass][width]. They belong to their back end. */
typedef struct fr_rows fr_rows;

/* NULL is a failure of the back end. Whatever writes the rows sets their width, up to this one. */
fr_rows *fr_rows_create(fr_backend *backend, size_t capacity, size_t width);

/* The rows, one after another, for the host to read until they are next written. */
const float *fr_rows_read(fr_backend *backend, const fr_rows *rows);

/* The same as logits, one for each row. If the top ones suffice, a row may come with only those. */
fr_logits *fr_rows_read_logits(fr_backend *backend, const fr_rows *rows, bool top_suffices);

/* Row i becomes a copy of the host's `from[i]`, or stays as it is where that is NULL. */
void fr_rows_write(fr_backend *backend, fr_rows *rows, const float *const *from, size_t count,
                   size_t width);

/* Gives the rows this shape, for the host to write all of. */
float *fr_rows_fill(fr_backend *backend, fr_rows *rows, size_t count, size_t width);

/* From now on the rows are these values of the caller's. Only for a back end without a GPU. */
void fr_rows_lend(fr_backend *backend, fr_rows *rows, float *values, size_t count, size_t width);

void fr_embed(fr_backend *backend, const fr_batch *batch, const fr_matrix *table, fr_rows *out);

/* Each stretch of a row that is as long as the weight is normed by itself. */
void fr_rms_norm(fr_backend *backend, const fr_rows *in, const fr_vector *weight, float epsilon,
                 fr_rows *out);

/* Only the host has these two, and `out` may be `in`. */
void fr_layer_norm(fr_backend *backend, const fr_rows *in, const fr_vector *weight,
                   const fr_vector *bias, float epsilon, fr_rows *out);
void fr_clip(fr_backend *backend, const fr_rows *in, float least, float most, fr_rows *out);

/* total = (total + in) * scale. `in` may be NULL. */
void fr_add_and_scale(fr_backend *backend, fr_rows *total, const fr_rows *in, float scale);

/* x = max(x, 0)^2 */
void fr_square_relu(fr_backend *backend, fr_rows *rows);

/* x = cap * tanh(x / cap) */
void fr_soft_cap(fr_backend *backend, fr_rows *rows, float cap);

/* Copies each row into the same row of `out`, from a column on. `out` keeps its width. */
void fr_place_rows(fr_backend *backend, const fr_rows *in, fr_rows *out, size_t column);

/* Drops the rows that are not among the batch's outputs. */
void fr_keep_outputs(fr_backend *backend, const fr_batch *batch, fr_rows *rows);

/* ---- Matrix products ---- */

typedef struct fr_projection {
    const fr_matrix *matrix;
    fr_rows *out;
    const fr_vector *bias; /* or NULL */
    bool add;              /* to what `out` holds, instead of replacing it */
    float scale;           /* 0 means 1 */
} fr_projection;

/* out = scale * (matrix * in + bias), for several matrices with the same input. */
void fr_project(fr_backend *backend, const fr_rows *in, const fr_projection *projections,
                size_t count);

/* Joins gate * in and up * in, element by element. */
void fr_project_gated(fr_backend *backend, const fr_rows *in, const fr_matrix *gate,
                      const fr_matrix *up, fr_activation activation, fr_rows *out);

/* GELU, its tanh approximation, and x * sigmoid(1.702 x). */
typedef enum fr_nonlinearity { FR_ERF_GELU, FR_TANH_GELU, FR_QUICK_GELU } fr_nonlinearity;

/* down(nonlinearity(up(in))). `up` neither scales nor adds, and its rows are left with no meaning.
 * Only the host has it, and it takes no adapters. */
void fr_project_through(fr_backend *backend, const fr_rows *in, const fr_projection *up,
                        fr_nonlinearity nonlinearity, const fr_projection *down);

/* Joins each row of `gate`, in place, with the columns of `up` from `first` on. */
void fr_activate(fr_backend *backend, fr_activation activation, fr_rows *gate, const fr_rows *up,
                 size_t first);

/* Each head has a matrix of its own, all of one shape and type. Head h reads the columns from
 * h * (the width of `in` / heads) on, and writes those from h * out_stride on. */
void fr_project_heads(fr_backend *backend, const fr_rows *in, const fr_matrix *const *matrices,
                      size_t heads, fr_rows *out, size_t out_stride);

/* ---- Attention, and the pages that hold keys and values ---- */

typedef struct fr_rope {
    size_t pairs;             /* 2 * pairs dimensions of a head are rotated */
    const float *frequencies; /* radians per position, for each pair */
    float magnitude;
    bool adjacent;       /* pair i is (2i, 2i + 1), not (i, i + pairs) */
    const uint8_t *axes; /* in multimodal RoPE, the fr_rope_axis of each pair; otherwise NULL */
} fr_rope;

/* Each row's cosines, then its sines. */
void fr_rope_angles(fr_backend *backend, const fr_batch *batch, const fr_rope *rope,
                    fr_rows *angles);

/* In each row, head h starts at column first + h * stride. Absent without rows. */
typedef struct fr_heads {
    const fr_rows *rows;
    size_t first;
    size_t stride;
    bool normed;                  /* each head is RMS-normed, before RoPE */
    const fr_vector *norm_weight; /* or NULL */
} fr_heads;

typedef struct fr_attention {
    size_t layer; /* among the KV shape's */
    fr_heads queries;
    fr_heads keys; /* absent if an earlier call of this pass has stored the layer's */
    fr_heads values;
    /* In a latent layer, queries and the keys' norm cover only the values' share of a key. The
     * rest, which alone RoPE rotates, comes from here. */
    fr_heads query_tails;
    fr_heads gates; /* their sigmoid multiplies the result */
    float epsilon;
    const fr_rope *rope; /* or NULL */
    const fr_rows *angles;
    float scale;
    /* Unless 0, the scale grows by the factor 1 + growth * ln(1 + floor(p / period)), for
     * p = the RoPE position + offset. */
    float growth;
    size_t growth_period;
    uint32_t growth_offset;
    float cap;              /* unless 0, a score becomes cap * tanh(score / cap) */
    const fr_vector *sinks; /* for each head, a score that joins the softmax and has no value */
} fr_attention;

/* Stores the rows' keys and values. Each row then attends to its sequence's earlier positions and
 * the rows that its segment's mask allows, as far as the layer's window reaches. Without queries it
 * only stores, and `out` is not used. */
void fr_attend(fr_backend *backend, const fr_batch *batch, const fr_attention *attention,
               fr_rows *out);

/* After a pass, makes a path of a segment's tree its sequence's history, in the KV pages and in the
 * recurrent state. `path` counts rows from the segment's first, root first. */
void fr_keep_path(fr_backend *backend, const fr_batch *batch, const fr_segment *segment,
                  const uint32_t *path, size_t length);

/* The bytes of one page, over the heads of all layers with a window, or of all without. Each
 * layer counts as the device that holds it lays it out. */
uint64_t fr_kv_page_bytes(const fr_weights *weights, const fr_kv_shape *shape, bool windowed);

/* The bytes that `outputs` rows of trees take until their paths are kept. */
uint64_t fr_kv_draft_bytes(const fr_weights *weights, const fr_kv_shape *shape, size_t outputs);

void fr_copy_page(fr_backend *backend, bool windowed, uint32_t from, uint32_t to);

/* ---- Recurrent layers, which keep a state of fixed size in place of keys and values ----
 *
 * A slot holds one sequence's state for all layers. A segment that starts at position 0 starts from
 * zeros. A chain moves its slot past all of its rows. A tentative segment moves it past the root
 * only, and records the rest for fr_keep_path. */

/* Of the convolution: DeltaNet's queries, keys and values, or Mamba's values, keys and queries. */
static inline size_t fr_recurrent_channels(const fr_recurrent_shape *s)
{
    return 2 * s->key_heads * s->key_size + s->value_heads * s->value_size;
}

uint64_t fr_recurrent_slot_bytes(const fr_recurrent_shape *shape);

/* All else that passes of this size need. */
uint64_t fr_recurrent_pass_bytes(const fr_recurrent_shape *shape, size_t rows, size_t outputs);

/* Where a layer's projections go. */
typedef struct fr_recurrent_inputs {
    fr_rows *inputs; /* channels */
    fr_rows *gates;  /* value_heads * value_size */
    fr_rows *alphas; /* value_heads: time steps */
    fr_rows *betas;  /* DeltaNet's value_heads, or the gates of a short convolution's inputs */
} fr_recurrent_inputs;

const fr_recurrent_inputs *fr_recurrent_rows(const fr_backend *backend);

/* A layer's weights. A short convolution has only the first two. */
typedef struct fr_recurrence {
    size_t layer;                      /* among the recurrent ones */
    const fr_vector *convolution;      /* [channel][tap], oldest first */
    const fr_vector *convolution_bias; /* or NULL, as it is for DeltaNet */
    const fr_vector *rate;             /* for each value head: -exp(A_log) */
    const fr_vector *step_bias;
    const fr_vector *skip;        /* Mamba's D, for each value head */
    const fr_vector *norm_weight; /* for one of DeltaNet's heads, or for all of Mamba's */
    float epsilon;
} fr_recurrence;

/* Uses up those rows, and leaves each head's gated result in place of its gates. */
void fr_recur(fr_backend *backend, const fr_batch *batch, const fr_recurrence *rule);

void fr_copy_state(fr_backend *backend, uint32_t from, uint32_t to);

/* ---- Pages and states as bytes, which all CPU tiers lay out alike ----
 *
 * `parts` has one or more of these bits, and `id` is the number of each. Their bytes follow one
 * another, and in each the host's layers come first. */

typedef enum fr_kv_part { FR_FULL_PAGE = 1, FR_WINDOW_PAGE = 2, FR_STATE_SLOT = 4 } fr_kv_part;

size_t fr_kv_part_bytes(const fr_backend *backend, unsigned parts);

/* Where any thread can reach them, or NULL unless they lie together in the host's memory. */
uint8_t *fr_kv_part_memory(const fr_backend *backend, unsigned parts, uint32_t id);

void fr_kv_export(fr_backend *backend, unsigned parts, uint32_t id, uint8_t *bytes);
void fr_kv_import(fr_backend *backend, unsigned parts, uint32_t id, const uint8_t *bytes);

/* In a copy, zeroes a page's positions from `first` on, which hold whatever text had the page
 * before. Any thread may call it. */
void fr_kv_scrub(const fr_backend *backend, unsigned parts, size_t first, uint8_t *bytes);

/* The name of the device whose layout the layers past the host's have, or "". */
const char *fr_kv_device_layout(const fr_backend *backend);
