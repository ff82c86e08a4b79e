/* adapter.h - LoRA: low-rank changes to some of a model's matrices, for each sequence.
 *
 * fr_project and fr_project_gated add up * (scale * (down * in)) to a matrix's product, before its
 * bias, for each of the row's adapters in turn. */
#pragma once

#include "backend/backend.h"

enum { FR_MAX_ADAPTERS = 16, FR_MAX_RANK = 1024 /* of a sequence's adapters together */ };

typedef struct fr_adapter fr_adapter;

typedef struct fr_adapter_set {
    uint64_t key; /* equal only for sets that compute the same; 0 for the empty one */
    size_t count;
    const fr_adapter *adapters[FR_MAX_ADAPTERS];
    float scales[FR_MAX_ADAPTERS];
} fr_adapter_set;

/* A row for each output. It is held as `type` if that is a float type, and otherwise as F32. */
typedef struct fr_factor {
    const float *values;
    const fr_type_info *type;
} fr_factor;

typedef struct fr_low_rank {
    size_t rank;
    float scale;
    fr_factor down; /* [rank][the matrix's inputs] */
    fr_factor up;   /* [the matrix's outputs][rank] */
} fr_low_rank;

/* NULL when out of memory. */
fr_adapter *fr_adapter_create(void);
void fr_adapter_free(fr_adapter *adapter);

/* What it takes of a side's memory. */
size_t fr_adapter_bytes(const fr_adapter *adapter, fr_side side);

/* Copies the factors. A matrix takes one change. False when out of memory. */
bool fr_adapter_add(fr_adapter *adapter, const fr_matrix *matrix, const fr_low_rank *change);
