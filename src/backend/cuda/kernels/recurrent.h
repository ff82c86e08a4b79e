/* recurrent.h - the arguments of recurrent.cu. States and records are laid out as on the CPU. */
#pragma once

#include "backend/cuda/kernels/batch.h"
#include "backend/cuda/kernels/matrix.h"
#include "backend/recurrent_rule.h"

enum { FR_DELTA_THREADS = 128, FR_DELTA_STEP = 8 /* key dimensions that a lane takes at once */ };

/* Sizes and offsets are in floats, within one layer. */
typedef struct fr_delta_layout {
    float *slots;   /* [slot][layer] */
    float *records; /* [output][layer] */
    uint64_t slot;
    uint64_t record;
    uint32_t layers;
    uint32_t key_heads;
    uint32_t value_heads;
    uint32_t key_size;
    uint32_t value_size;
    uint32_t taps;
    uint32_t heads_cycle;
    fr_recurrent_rule rule;
    uint32_t channels;
    uint32_t first_query; /* these three are among the channels */
    uint32_t first_key;
    uint32_t first_value;
    uint32_t strips; /* in a head */
    uint32_t history;
    uint32_t changes;
    uint32_t decays;
} fr_delta_layout;

typedef struct fr_delta_args {
    fr_device_batch batch;
    fr_delta_layout at;
    float *inputs;            /* in the end, Mamba's gated outputs, which have yet to be normed */
    const float *convolution; /* the weights are as in fr_recurrence */
    const float *convolution_bias;
    const float *rate;
    const float *step_bias;
    const float *skip;
    const float *norm_weight;
    const float *alphas;
    const float *betas;
    float *gates;
    float *convolved;   /* a head's outputs replace its values */
    float *overlaps;    /* k.q: [row][key head] */
    fr_gating *gatings; /* [row][value head] */
    uint32_t layer;
    float epsilon;
    float least_step;
    float most_step;
} fr_delta_args;

typedef struct fr_keep_state_args {
    fr_delta_layout at;
    const fr_device_path *path;
} fr_keep_state_args;

#define FR_RECURRENT_KERNELS(X) \
    X(convolve, fr_delta_args) \
    X(update_state, fr_delta_args) \
    X(gate_heads, fr_delta_args) \
    X(keep_state, fr_keep_state_args)
