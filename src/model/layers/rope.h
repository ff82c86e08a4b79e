/* rope.h - rotary position frequencies, with the scalings that lengthen a model's context. */
#pragma once

#include "backend/backend.h"
#include "model/shape.h"

/* GGUF's only trace of Llama 3 scaling: a tensor that divides each frequency. */
#define FR_ROPE_DIVISORS "rope_freqs.weight"

/* LongRoPE has two such tensors, for contexts within the original one and past it. */
#define FR_ROPE_SHORT_DIVISORS "rope_factors_short.weight"
#define FR_ROPE_LONG_DIVISORS "rope_factors_long.weight"

/* The scaling as GGUF puts it: in keys where they can say it, and otherwise pair by pair. */
typedef struct fr_rope_scaling {
    const char *type; /* "linear", "yarn" or NULL */
    double factor;
    uint32_t original_context; /* or 0 */
    bool needs_divisors;
    float divisors[FR_MAX_HEAD_SIZE / 2];
    bool has_two_sets;                   /* of which `divisors` is one */
    float sets[2][FR_MAX_HEAD_SIZE / 2]; /* short, then long */
} fr_rope_scaling;

typedef struct fr_rope_table {
    fr_rope rope; /* points into this struct */
    float frequencies[FR_MAX_HEAD_SIZE / 2];
    uint8_t axes[FR_MAX_HEAD_SIZE / 2];
    size_t sections[FR_ROPE_AXES]; /* as the file states them, if there are axes */
    double base;
    fr_rope_scaling scaling;
    size_t longest_text; /* that LongRoPE's short factors hold for; otherwise 0 */
} fr_rope_table;

/* The second table is filled only if windowed layers have their own. `long_set` chooses between
 * LongRoPE's two sets of factors. */
void fr_rope_read(fr_config *config, const fr_shape *shape, bool long_set, fr_rope_table tables[2]);
