/* binder.h - finds a family's tensors in a checkpoint, checks their shapes and declares them as
 * weights. Failures stick in `config`, after which every call gives NULL. */
#pragma once

#include "backend/weights.h"
#include "model/load/recipe.h"
#include "model/shape.h"

/* What became of one tensor of the checkpoint. */
typedef struct fr_binding {
    fr_place place;
    const fr_type_info *type; /* as the model holds it; NULL for a tensor that it does not use */
    fr_adjust_fn adjust;      /* what is done to a vector as it loads, or NULL */
    bool spare;               /* not used, and rightly so */
} fr_binding;

typedef struct fr_binder {
    fr_config *config;
    const fr_shape *shape;
    const fr_recipe *recipe; /* or NULL to keep the file's types */
    fr_weights *weights;
    fr_binding *bindings; /* one for each of the checkpoint's tensors */
    fr_arena *arena;      /* lasts as long as the model */
} fr_binder;

typedef struct fr_linear {
    const fr_matrix *matrix;
    const fr_vector *bias; /* if the checkpoint has one */
} fr_linear;

/* A tensor of `size` elements, whatever its rank. `adjust` may be NULL. */
const fr_vector *fr_bind_adjusted(fr_binder *binder, fr_place place, size_t size,
                                  fr_adjust_fn adjust);
const fr_vector *fr_bind_vector(fr_binder *binder, fr_place place, size_t size);
const fr_vector *fr_bind_norm(fr_binder *binder, fr_place place, size_t size);
float fr_bind_number(fr_binder *binder, fr_place place);

const fr_matrix *fr_bind_matrix(fr_binder *binder, fr_place place, size_t inputs, size_t outputs);

/* [rows][width], for fr_embed alone. No recipe quantises it, since it is read in place. */
const fr_matrix *fr_bind_lookup(fr_binder *binder, fr_role role, size_t rows);

fr_linear fr_bind_linear(fr_binder *binder, fr_place place, size_t inputs, size_t outputs);

/* Several linear layers that one tensor holds, one after another. */
void fr_bind_fused(fr_binder *binder, fr_place place, size_t inputs, const size_t *outputs,
                   fr_linear *const *linears, size_t count);

/* For blocks that declare their own weights: checks that a tensor has `rows` rows in all, marks it
 * as used, and gives the type to hold it as. */
const fr_tensor *fr_bind_tensor(fr_binder *binder, fr_place place, size_t inputs, size_t rows,
                                const fr_type_info **type);

/* Where a place's weights go if there is a GPU, which takes the last layers and the output. */
fr_priority fr_bind_priority(const fr_binder *binder, fr_place place);

/* The cut that gives the host the embedding and so many layers. */
static inline fr_priority fr_cut_after(size_t host_layers)
{
    return 1 + host_layers;
}

/* Only marks it as used. */
void fr_bind_record(fr_binder *binder, const fr_tensor *tensor, fr_place place,
                    const fr_type_info *type);

/* Lets a place hold a tensor that is not used. */
void fr_bind_spare(fr_binder *binder, fr_place place);

/* Some of a tensor's rows, as a tensor. */
const fr_tensor *fr_tensor_rows(fr_binder *binder, const fr_tensor *tensor, size_t first,
                                size_t count);

/* Fails for want of memory if `made` is NULL, and returns it. */
const void *fr_bind_made(fr_binder *binder, const void *made);

/* Whether the embedding is also the output layer. */
bool fr_output_is_tied(const fr_config *config);

/* Fails if a tensor that has no place is the scale of a GGUF file's matrix. */
void fr_refuse_matrix_scale(fr_config *config, const char *name);

/* A tensor left over means a feature that would be silently missing, so it is a failure. */
void fr_bind_finish(fr_binder *binder);
