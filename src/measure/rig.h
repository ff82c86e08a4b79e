/* rig.h - Llama's layers with random weights that no file holds, to test and time a machine.
 *
 * The weights depend only on the shape, so every tier and every machine has the same. */
#pragma once

#include "backend/backend.h"

enum { FR_RIG_MAX_ROWS = 128, FR_RIG_CONTEXT = 2 * FR_PAGE, FR_MAX_TIERS = 6 };

/* Those that this processor runs, from the fastest down to the portable one. */
size_t fr_list_tiers(const char *names[FR_MAX_TIERS]);

typedef struct fr_rig_shape {
    size_t layers;
    size_t width;
    size_t heads; /* of queries; they share out the width */
    size_t kv_heads;
    size_t ffn_width;
    fr_type type;
    fr_type fine_type; /* of values and `down`, as in Q4_K_M */
} fr_rig_shape;

/* The one that reports time. */
#define FR_TIMED_SHAPE_IN_WORDS "Llama 3.2 1B in Q4_K and Q6_K"
fr_rig_shape fr_timed_shape(void);

uint64_t fr_rig_layer_bytes(const fr_rig_shape *shape);

typedef struct fr_rig fr_rig;

/* In place of a tier. The weights may take a quarter of what is free there. */
#define FR_RIG_GPU "cuda"

/* `*rig` must be freed even if this fails. */
fr_status fr_rig_create(const fr_rig_shape *shape, const char *tier, fr_rig **rig, fr_error *error);
void fr_rig_free(fr_rig *rig);

/* Gives it a new back end, with an empty context. */
fr_status fr_rig_start(fr_rig *rig, size_t threads, fr_kv_type kv_type, fr_error *error);
fr_backend *fr_rig_backend(fr_rig *rig);

/* Begins a pass over the embeddings of these tokens, which lie below the width. Without `depths`
 * they are a chain from position `start` on, and with them a tree there, depth first. */
void fr_rig_begin(fr_rig *rig, const fr_token *tokens, size_t count, size_t start,
                  const uint32_t *depths);

/* A layer's two halves. The first needs types that encode, since others' weights overflow KV. */
void fr_rig_attend(fr_rig *rig, size_t layer);
void fr_rig_feed_forward(fr_rig *rig, size_t layer);

/* The pass's residual stream so far: [row][width]. */
const float *fr_rig_read(fr_rig *rig);

void fr_rig_keep_path(fr_rig *rig, const uint32_t *path, size_t length);
