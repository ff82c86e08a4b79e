/* experts.h - mixtures of experts: a router picks a few feed-forward layers for each row.
 *
 * A row's result is the shared expert's plus those of its own experts in ascending order, so it
 * does not depend on the other rows, nor on when an expert's bytes arrive. */
#pragma once

#include "backend/backend.h"

typedef enum fr_expert_part { FR_GATE, FR_UP, FR_DOWN, FR_EXPERT_PARTS } fr_expert_part;

/* Output o of expert e takes element first + e * stride + o * step. */
typedef struct fr_expert_bias {
    const fr_vector *vector; /* or NULL */
    size_t first;
    size_t stride;
    size_t step;
} fr_expert_bias;

/* One of the three matrices of every expert in a layer. Ungated experts apply squared ReLU to up.
 * Their gate is up's view, cut to no outputs. */
typedef struct fr_expert_source {
    const fr_view *views;     /* one for each expert, all of one shape and type */
    const fr_type_info *type; /* to hold them as */
    fr_expert_bias bias;
} fr_expert_source;

/* A layer's experts, as weights. */
typedef struct fr_experts fr_experts;

/* Copies the views. NULL when out of memory. */
fr_experts *fr_weights_add_experts(fr_weights *weights, size_t count,
                                   const fr_expert_source sources[FR_EXPERT_PARTS],
                                   fr_priority priority);

/* One part of them, as it was added. */
fr_expert_source fr_experts_source(const fr_experts *experts, fr_expert_part part);

/* The tensor that a bias is read from. */
const fr_tensor *fr_vector_source(const fr_vector *vector);

typedef struct fr_mixture_rules {
    size_t experts;
    size_t chosen;
    /* Experts are chosen among the best groups. A group counts as its two best sigmoids, or as its
     * best softmax. */
    size_t groups;
    size_t kept_groups;
    bool sigmoid;     /* gives an expert its weight, and not the softmax over all */
    bool renormalise; /* the chosen weights, to a sum of 1 */
    float scale;      /* of the weights, after that */
    /* A weight scales its expert's input, and not its result. It is applied to the sums of gate
     * and up, before their biases, so that a row is quantized only once. */
    bool weighs_inputs;
    fr_activation activation;
    fr_clamp clamp;
    size_t latent; /* unless 0, the width of the experts' rows; the router then reads the stream */
} fr_mixture_rules;

/* Every pointer but `router` and `experts` may be NULL. */
typedef struct fr_mixture {
    fr_mixture_rules rules;
    const fr_vector *router_norm; /* the router then reads norm(stream) / sqrt(width) */
    float norm_epsilon;
    const fr_matrix *router;
    const fr_vector *router_bias;
    const fr_vector *choice_bias; /* added to the sigmoids only to choose */
    const fr_vector *expert_scales;
    fr_experts *experts;
    fr_experts *shared;             /* one expert, which every row takes */
    const fr_matrix *shared_weight; /* with one output, whose sigmoid weighs it */
    size_t index;                   /* these two are set on adding */
    struct fr_mixture *next;
} fr_mixture;

/* Copies a mixture, after those that run before it. NULL when out of memory. */
const fr_mixture *fr_weights_add_mixture(fr_weights *weights, const fr_mixture *mixture);

/* The first, or NULL. */
const fr_mixture *fr_weights_mixtures(const fr_weights *weights);

/* What one pass did. */
typedef struct fr_expert_work {
    size_t run;        /* distinct routed experts, summed over the layers */
    size_t loaded;     /* those that were read from the file for it, guesses included */
    double ms;         /* spent on mixtures, the routers and the stalls included */
    double stalled_ms; /* waiting for reads */
} fr_expert_work;

/* Where experts that are not resident come from. Layers are numbered by fr_mixture's `index`. */
typedef struct fr_expert_supply {
    void *self;
    /* Starts a layer's step: `experts` are distinct, in order of appearance. False if the pass has
     * failed. */
    bool (*request)(void *self, size_t layer, size_t rows, const int32_t *experts, size_t count);
    /* Whether guesses at the next layer's experts are wanted in this step. */
    bool (*wants_prefetch)(void *self);
    /* Those guesses, likeliest first. */
    void (*prefetch)(void *self, const int32_t *experts, size_t count);
    /* A requested expert as fr_experts_pack left it, or NULL if it has not arrived. */
    const uint8_t *(*find)(void *self, int32_t expert);
    /* Waits for the lowest expert that has not been released. False ends the step and fails the
     * pass. */
    bool (*wait)(void *self, int32_t expert);
    /* Experts are released in ascending order. */
    void (*release)(void *self, int32_t expert);
    /* Whether a requested expert is left to the host. It is then neither found nor released. */
    bool (*is_declined)(void *self, int32_t expert);
} fr_expert_supply;

/* The memory that mixtures take on a side for each row of a pass. Without a GPU, it is the host. */
size_t fr_mixture_row_bytes(const fr_weights *weights, fr_side side);

typedef struct fr_mixing {
    const fr_rows *in;
    const fr_rows *stream; /* for a router with a norm of its own, or with latent experts */
    fr_rows *out;
    bool add;    /* to what `out` holds, instead of replacing it */
    float scale; /* of the result; 0 means 1 */
} fr_mixing;

/* What a layer's router chose. It lasts until the next layer runs. */
typedef struct fr_routes {
    size_t rows;
    const int32_t *experts; /* [row][chosen], best first */
    size_t distinct;
} fr_routes;

/* Reads each chosen expert once, however many rows chose it. `supply` is NULL unless
 * some of the model's experts stream. A GPU that holds every expert would have to stop to report
 * its routes, so unless they are wanted it leaves `distinct` at 0. */
fr_routes fr_mix_experts(fr_backend *backend, const fr_mixture *mixture, const fr_mixing *rows,
                         const fr_expert_supply *supply, bool wants_routes);
