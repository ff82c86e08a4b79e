/* neighbours.h - the lessons that bear most on a new row, and the weights by which Gaussian process
 * regression predicts its shifts from theirs. */
#pragma once

#include "draft/neural/lessons.h"

enum { FR_NEIGHBOURS = 16 };

typedef struct fr_neighbours {
    size_t count;
    const fr_lesson *lessons[FR_NEIGHBOURS];
    float weights[FR_NEIGHBOURS]; /* finite, whatever the signatures */
} fr_neighbours;

/* For a row at `position` in its answer. The `recent` lessons are of that answer, and have their
 * `positions` by place in the ring. */
fr_neighbours fr_neighbours_of(const fr_signature *signature, size_t position,
                               const fr_lessons *recent, const size_t *positions,
                               const fr_lessons *past);
