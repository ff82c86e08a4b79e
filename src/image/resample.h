/* resample.h - antialiased resizing in 8 bits, with the rounding of PyTorch's, which transformers'
 * image processors call. The result is the same on every machine. */
#pragma once

#include "image/image.h"

typedef enum fr_filter { FR_FILTER_BILINEAR, FR_FILTER_BICUBIC, FR_FILTER_LANCZOS } fr_filter;

typedef struct fr_region {
    size_t left;
    size_t top;
    fr_size size;
} fr_region;

/* Cuts `region` out, and makes a new bitmap of `size` from it. */
fr_status fr_bitmap_resample(const fr_bitmap *source, fr_region region, fr_size size,
                             fr_filter filter, fr_bitmap *result, fr_error *error);

/* What that takes meanwhile, beside the two bitmaps. */
size_t fr_resampling_bytes(fr_size from, fr_size to, fr_filter filter);
