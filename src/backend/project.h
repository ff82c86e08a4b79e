/* project.h - products of weights and activations. */
#pragma once

#include "backend/backend.h"

enum { FR_MAX_PROJECTIONS = 3 };

typedef struct fr_projection {
    const fr_matrix *matrix;
    fr_rows *out;
    const fr_vector *bias; /* or NULL */
    bool add;              /* to what `out` holds, instead of replacing it */
} fr_projection;

/* out = matrix * in + bias, for several matrices with the same input. */
void fr_project(fr_backend *backend, const fr_rows *in, const fr_projection *projections,
                size_t count);

/* out = silu(gate * in) times (up * in), element by element. */
void fr_project_gated(fr_backend *backend, const fr_rows *in, const fr_matrix *gate,
                      const fr_matrix *up, fr_rows *out);
