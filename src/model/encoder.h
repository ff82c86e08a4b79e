/* encoder.h - BERT and its kin, which read a whole text at once and norm after each block. */
#pragma once

#include "model/network.h"

/* In place of fr_shape_read and a family's description. */
fr_shape fr_encoder_shape_read(fr_config *config, size_t embedded, fr_arena *arena);

/* These take the places of fr_network_bind and fr_network_run. The pass captures the states that
 * leave the last layer, and each of its segments is a whole text. */
void fr_encoder_bind(fr_network *network, fr_binder *binder, fr_kv_shape *kv);
void fr_encoder_run(const fr_network *network, const fr_pass *pass);

/* A row's type must be below this. */
size_t fr_encoder_token_types(const fr_network *network);
