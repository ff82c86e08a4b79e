/* rope.h - rotary position frequencies, with the scalings that lengthen a model's context. */
#pragma once

#include "backend/backend.h"
#include "model/shape.h"

/* GGUF's only trace of Llama 3 scaling: a tensor that divides each frequency. */
#define FR_ROPE_DIVISORS "rope_freqs.weight"

typedef struct fr_rope_table {
    fr_rope rope; /* points into this struct */
    float frequencies[FR_MAX_HEAD_SIZE / 2];
} fr_rope_table;

void fr_rope_read(fr_settings *settings, const fr_shape *shape, bool adjacent,
                  fr_rope_table *table);
