/* recurrent.h - the blocks that hybrid models use in place of most attention: Gated DeltaNet,
 * Mamba-2 and gated short convolutions. A model has one of the three. */
#pragma once

#include "model/pass.h"

/* The first four give the rows of fr_recurrent_inputs. One that the rule lacks has no matrix. */
typedef struct fr_recurrent_block {
    fr_linear inputs;
    fr_linear gate;
    fr_linear alpha;
    fr_linear beta;
    fr_recurrence rule;
    fr_linear output;
} fr_recurrent_block;

/* In these three, `layers` is how many of the model's layers are of the kind. */
fr_recurrent_shape fr_delta_net_shape(fr_config *config, size_t layers);

/* What a family's config.json calls Mamba's sizes. */
typedef struct fr_mamba_names {
    const char *groups;
    const char *heads;
    const char *state_size;
    const char *head_size;
    const char *taps;
} fr_mamba_names;

fr_recurrent_shape fr_mamba_shape(fr_config *config, size_t layers, fr_mamba_names names);
fr_recurrent_shape fr_short_conv_shape(fr_config *config, size_t layers, size_t width);

/* Qwen3-Next stores FR_ROLE_DELTA_QKVZ and FR_ROLE_DELTA_BA key head by key head. This is the
 * stored row of one that is counted part by part: all queries, then all keys, and so on. */
size_t fr_interleaved_row(const fr_recurrent_shape *shape, fr_role role, size_t row);

/* `index` counts the recurrent layers alone. */
fr_recurrent_block fr_bind_recurrent(fr_binder *binder, size_t layer, size_t index);

/* Reads the pass's normed rows, and returns the rows that `output` applies to. */
fr_rows *fr_run_recurrent(const fr_pass *pass, const fr_recurrent_block *block);
