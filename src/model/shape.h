/* shape.h - the sizes and constants of a transformer. */
#pragma once

#include "model/settings.h"

enum { FR_MAX_CONTEXT = 1 << 24 }; /* positions must be exact as floats */

typedef struct fr_shape {
    size_t layers;
    size_t width;
    size_t heads;
    size_t kv_heads;
    size_t head_size;
    size_t ffn_width;
    size_t vocabulary;
    size_t trained_context;
    size_t longest_context; /* past this the model would need attention that we lack */
    float norm_epsilon;
} fr_shape;

/* `embedded` is how many tokens the embedding has, for files that do not say. */
fr_shape fr_shape_read(fr_settings *settings, size_t embedded);
