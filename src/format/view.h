/* view.h - a matrix that is only part of a tensor, or is stored in another order.
 *
 * A tensor counts as rows of shape[0] weights, whatever its other dimensions. */
#pragma once

#include "format/checkpoint.h"

/* Output `o` is the stored row first_row + o * step or, if transposed, column
 * first_column + o * step of the rows from first_row on. Whoever makes a view checks that it lies
 * inside its tensor. */
typedef struct fr_view {
    const fr_tensor *tensor;
    /* MXFP4 as safetensors stores it: a byte here for each row of `tensor`, which is 16 bytes with
     * two neighbouring weights in each. The view's rows are then whole rows of weights. */
    const fr_tensor *scales;
    size_t inputs;
    size_t outputs;
    size_t first_row;
    size_t first_column;
    size_t step;
    bool transposed;
    const int32_t *listed; /* or NULL. Output `o` is then the stored row first_row + listed[o] */
} fr_view;

/* Consecutive rows, which is where other views start from. */
fr_view fr_view_rows(const fr_tensor *tensor, size_t first_row, size_t rows);

/* Of the rows that reading gives. FP8 comes with its scales, or as F32 if they do not fit groups.
 */
const fr_type_info *fr_view_type(const fr_view *view);

/* Whether its outputs are consecutive rows of the file. */
bool fr_view_is_plain(const fr_view *view);

/* A stretch of a file. */
typedef struct fr_extent {
    fr_file *file;
    uint64_t offset;
    size_t size;
    const uint8_t *bytes; /* a copy in memory, once someone has read it */
} fr_extent;

/* Where a view lies: its weights, and then MXFP4's scales. FP8's are so few that they are
 * always read from the file. */
typedef struct fr_extents {
    size_t count;
    fr_extent items[2];
} fr_extents;

fr_extents fr_view_extents(const fr_view *view);

/* Gives outputs as rows. `held` covers the view and has its bytes, or is NULL to read the file. */
fr_status fr_view_read(const fr_view *view, const fr_extents *held, size_t first, size_t count,
                       uint8_t *rows, fr_error *error);
