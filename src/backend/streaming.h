/* streaming.h - turns an expert's bytes in a file into the form that the kernels read.
 *
 * An expert comes in two or three pieces, which threads may read and pack at once. */
#pragma once

#include "backend/experts.h"

bool fr_experts_stream(const fr_experts *experts);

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
