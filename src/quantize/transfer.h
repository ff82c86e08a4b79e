/* transfer.h - the data of a GGUF file, as stretches of other tensors' rows. They are converted and
 * written a slab at a time, so memory does not grow with the model. */
#pragma once

#include "backend/weights.h"
#include "format/gguf_writer.h"
#include "format/view.h"

/* Rows that follow each other in the file. */
typedef struct fr_stretch {
    fr_view view;
    const int32_t *columns; /* or NULL; those that each row keeps, in their new order */
    size_t width;           /* how many those are */
    fr_adjust_fn adjust;    /* or NULL; for rows that are written as F32 */
    bool unchecked;         /* its bytes are copied, whatever they hold */
    /* Or NULL. It then stands for the view's tensor, in the type that is written. It is looked at
     * only when the data is written, and may lead to NULL. */
    uint8_t *const *made;
    const fr_type_info *type; /* this is set on adding */
} fr_stretch;

/* Set `writer`, and zero the rest. A want of memory is reported when the data is written. */
typedef struct fr_transfer {
    fr_gguf_writer *writer;
    fr_arena arena;
    const fr_type_info *type; /* of the tensor that was declared last */
    fr_stretch *stretches;
    size_t count;
    size_t capacity;
    uint64_t bytes;
    bool failed;
} fr_transfer;

/* Starts a tensor, which the stretches that are added next fill. `shape` is fastest first. */
void fr_transfer_declare(fr_transfer *transfer, const char *name, const fr_type_info *type,
                         size_t dims, const uint64_t *shape);

void fr_transfer_add(fr_transfer *transfer, fr_stretch stretch);

/* Declares and fills a tensor that is one of a GGUF file's, as it is. FP8 with scales becomes BF16.
 */
void fr_transfer_copy(fr_transfer *transfer, const char *name, const fr_tensor *tensor);

/* The same for a vector in memory. */
void fr_transfer_floats(fr_transfer *transfer, const char *name, const float *values, size_t count);

/* Zeroed memory that lasts as long as the transfer, or NULL. */
void *fr_transfer_alloc(fr_transfer *transfer, size_t count, size_t size);

/* All of a tensor, as rows of `width` weights. */
fr_view fr_transfer_rows(fr_transfer *transfer, const fr_tensor *tensor, size_t width);

/* Reports its progress to `options`. */
fr_status fr_transfer_write(const fr_transfer *transfer, fr_pool *pool,
                            const fr_quantize_options *options, fr_error *error);

void fr_transfer_free(fr_transfer *transfer);
