/* weights.h - a model's tensors, in the form that the kernels read.
 *
 * Declare them all, plan, then load. After that nothing changes, so engines may share them. */
#pragma once

#include "base/pool.h"
#include "format/view.h"

typedef struct fr_weights fr_weights;
typedef struct fr_matrix fr_matrix;
typedef struct fr_vector fr_vector;

/* Where weights lie and operations run. There is always a host, and at most one GPU. */
typedef enum fr_side { FR_HOST, FR_GPU, FR_SIDES } fr_side;

/* A weight's claim to the GPU, which fr_weights_split weighs. FR_HOST is none, and FR_GPU the
 * least. */
typedef size_t fr_priority;

typedef struct fr_weights_size {
    uint64_t bytes;
    uint64_t experts;   /* the part that routers choose from */
    uint64_t mapped;    /* the part that is read in place from the file */
    uint64_t resident;  /* the rest, with a cache in the place of experts that stream */
    uint64_t device;    /* what they take on a device, which `resident` leaves out */
    uint64_t cacheable; /* the part of `experts` that is on the side of any cache */
} fr_weights_size;

/* A NULL tier is the fastest that this processor runs. */
fr_status fr_weights_create(const char *tier, fr_weights **weights, fr_error *error);
void fr_weights_free(fr_weights *weights);

const char *fr_weights_tier(const fr_weights *weights);

/* For weights that run together with `other`'s, which must outlive them: same tier, same device. */
fr_status fr_weights_create_beside(const fr_weights *other, fr_weights **weights, fr_error *error);

/* Refuses a name that is not in devices.c. */
fr_status fr_device_check_name(const char *name, fr_error *error);

/* Opens a GPU of that kind, before any weights are declared. The host's name opens nothing. */
fr_status fr_weights_use_device(fr_weights *weights, const char *name, fr_error *error);

/* The GPU's name, or NULL without one. */
const char *fr_weights_device(const fr_weights *weights);

/* Its memory that is free now. */
uint64_t fr_weights_device_room(const fr_weights *weights);

/* All give NULL when out of memory. The tensor's checkpoint must outlive the weights. A matrix is
 * held as `type`: the tensor's own, or one to quantise it to. An operation runs on the side of
 * its weights, which without a GPU is always the host. */
const fr_matrix *fr_weights_add_matrix(fr_weights *weights, const fr_tensor *tensor,
                                       const fr_type_info *type, fr_priority priority);

/* The tensor's columns are the outputs. Its type may be any that decodes, but `type` must then be
 * one that encodes. */
const fr_matrix *fr_weights_add_transposed(fr_weights *weights, const fr_tensor *tensor,
                                           const fr_type_info *type, fr_priority priority);

/* A matrix of the tensor's rows that are listed. The list must outlive the weights. */
const fr_matrix *fr_weights_add_listed(fr_weights *weights, const fr_tensor *tensor,
                                       const int32_t *rows, size_t count, const fr_type_info *type,
                                       fr_priority priority);

/* A matrix for fr_embed alone. It stays on the host, mapped unless it is quantised. */
const fr_matrix *fr_weights_add_table(fr_weights *weights, const fr_tensor *tensor,
                                      const fr_type_info *type);

/* A vector has all of its tensor's elements, as floats. `adjust`, if given, rewrites them once. */
typedef void (*fr_adjust_fn)(float *values, size_t count);
const fr_vector *fr_weights_add_vector(fr_weights *weights, const fr_tensor *tensor,
                                       fr_adjust_fn adjust, fr_priority priority);

/* Before planning: gives the host the weights up to this priority, and the GPU the others. */
void fr_weights_split(fr_weights *weights, fr_priority cut);

typedef struct fr_gpu_share {
    uint64_t dense;
    uint64_t experts; /* those that routers choose from */
} fr_gpu_share;

/* The bytes that the GPU would then hold, with every expert resident. */
fr_gpu_share fr_weights_gpu_share(const fr_weights *weights, fr_priority cut);

/* Matrices are repacked if all the weights fit in `room` bytes, and otherwise stay mapped. One that
 * is quantised on loading cannot stay mapped, so `resident` may still exceed the room. */
fr_weights_size fr_weights_plan(fr_weights *weights, uint64_t room);

fr_status fr_weights_load(fr_weights *weights, fr_pool *pool, fr_progress_fn progress, void *user,
                          fr_error *error);

size_t fr_matrix_inputs(const fr_matrix *matrix);
size_t fr_matrix_outputs(const fr_matrix *matrix);

/* ---- A matrix of some of another's outputs, copied by blocks: a reduced draft vocabulary ---- */

enum { FR_SUBMATRIX_BLOCK = 32 };

/* What a submatrix of this many blocks takes. */
uint64_t fr_submatrix_bytes(const fr_matrix *source, size_t blocks);

/* It starts as the source's first blocks, which must be whole. NULL when out of memory. */
fr_matrix *fr_submatrix_create(const fr_matrix *source, size_t blocks);
void fr_submatrix_free(fr_matrix *submatrix);

/* Makes the submatrix's block `place` a copy of a whole block of its source. */
void fr_submatrix_set(fr_matrix *submatrix, size_t place, const fr_matrix *source, size_t block);
