/* recurrent.h - Gated DeltaNet on the CPU, and the layout of its state, which a device shares. */
#pragma once

#include "backend/recurrent.h"

/* Offsets and sizes in floats, for one layer. */
typedef struct fr_state_layout {
    size_t channels;
    size_t strips; /* in a head */
    size_t strip;  /* [key_size][FR_STRIP] */
    /* A slot has the strips of each head, then the convolution's last inputs, oldest first. */
    size_t history;
    size_t slot;
    /* A guess's record has its inputs, then what an update needs. */
    size_t keys;
    size_t changes;
    size_t decays;
    size_t record;
} fr_state_layout;

fr_state_layout fr_state_layout_for(const fr_recurrent_shape *shape);

/* fr_free frees it. */
typedef struct fr_cpu_recurrent fr_cpu_recurrent;

fr_status fr_cpu_recurrent_create(fr_backend *backend, const fr_recurrent_shape *shape,
                                  size_t slots, const fr_delta_rows *rows,
                                  fr_cpu_recurrent **recurrent, fr_error *error);
void fr_cpu_recur(fr_cpu_recurrent *recurrent, const fr_batch *batch, const fr_delta_rule *rule);
void fr_cpu_keep_state(fr_cpu_recurrent *recurrent, const fr_part *part, const uint32_t *path,
                       size_t length);
void fr_cpu_copy_state(fr_cpu_recurrent *recurrent, uint32_t from, uint32_t to);
