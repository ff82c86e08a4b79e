/* binder.h - finds a family's tensors in a checkpoint, checks their shapes and declares them as
 * weights. Failures stick in `settings`, after which every call gives NULL. */
#pragma once

#include "backend/weights.h"
#include "model/recipe.h"
#include "model/shape.h"

/* What became of one tensor of the checkpoint. */
typedef struct fr_binding {
    fr_place place;
    const fr_type_info *type; /* as the model holds it; NULL for a tensor that it does not use */
} fr_binding;

typedef struct fr_binder {
    fr_settings *settings;
    const fr_shape *shape;
    const fr_recipe *recipe; /* or NULL to keep the file's types */
    fr_weights *weights;
    fr_binding *bindings; /* one for each of the checkpoint's tensors */
} fr_binder;

typedef struct fr_linear {
    const fr_matrix *matrix;
    const fr_vector *bias; /* if the checkpoint has one */
} fr_linear;

const fr_vector *fr_bind_vector(fr_binder *binder, fr_place place, size_t size);
const fr_matrix *fr_bind_matrix(fr_binder *binder, fr_place place, size_t inputs, size_t outputs);
fr_linear fr_bind_linear(fr_binder *binder, fr_place place, size_t inputs, size_t outputs);

/* Whether the embedding is also the output layer. */
bool fr_output_is_tied(const fr_settings *settings);

/* A tensor left over means a feature that would be silently missing, so it is a failure. */
void fr_bind_finish(fr_binder *binder);
