/* tiny_tower.h - a vision tower with random weights of each family, for tiny_model.h's models.
 *
 * A token is 4 pixels along a side, or 6 for Gemma 4, and a view has at most 36 of them. */
#pragma once

#include "forerun.h"

typedef struct tiny_tower {
    const char *projector; /* as llama.cpp names it */
    const char *model;     /* the tiny family that it fits */
} tiny_tower;

/* NULL past the last. */
const tiny_tower *tiny_tower_at(size_t index);

/* Its mmproj file, which is written on the first call. It is alone in a folder. */
const char *tiny_tower_path(const tiny_tower *tower);

/* Opens and loads it, and hashes what it makes of the first view of a picture of noise. */
fr_status tiny_tower_digest(const fr_model *model, const tiny_tower *tiny, size_t threads,
                            size_t step_rows, uint64_t *digest, fr_error *error);
