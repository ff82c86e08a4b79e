/* streaming.h - turns an expert's bytes in a file into the form that the kernels read.
 *
 * An expert comes in two or three pieces, which threads may read and pack at once. */
#pragma once

#include "backend/experts.h"

typedef enum fr_look_ahead_mode {
    FR_LOOK_AHEAD_MEASURED,
    FR_LOOK_AHEAD_ALWAYS,
    FR_LOOK_AHEAD_NEVER,
} fr_look_ahead_mode;

/* Where routed experts are kept, if they are not to be resident. */
typedef struct fr_streaming {
    bool map;             /* in place in their files, as far as their layout allows */
    uint64_t cache_bytes; /* or in a cache of this size, the readers' buffers included */
    uint64_t least_bytes; /* to which an engine that needs the room may shrink it */
    char policy[16];
    fr_look_ahead_mode look_ahead;
    float cpu_share; /* of a full cache's misses, which a device leaves to the CPU */
} fr_streaming;

/* Before planning. */
void fr_weights_set_streaming(fr_weights *weights, const fr_streaming *streaming);
const fr_streaming *fr_weights_streaming(const fr_weights *weights);

/* Of one expert. */
size_t fr_experts_packed_size(const fr_experts *experts);

size_t fr_experts_pieces(const fr_experts *experts);
fr_extents fr_experts_extents(const fr_experts *experts, size_t expert, size_t piece);

/* What one thread needs for packing. */
size_t fr_pack_scratch_size(const fr_weights *weights);

typedef struct fr_packing {
    const fr_weights *weights;
    const fr_extents *held; /* the piece's extents with their bytes, or NULL to read the file */
    uint8_t *scratch;
    fr_error *error;
} fr_packing;

/* Fills in one piece of the packed expert at `packed`. */
fr_status fr_experts_pack(const fr_packing *packing, const fr_experts *experts, size_t expert,
                          size_t piece, uint8_t *packed);
