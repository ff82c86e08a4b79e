/* image.h - from the bytes of a PNG, JPEG, WebP or GIF file to the picture that a viewer shows.
 *
 * Errors are FR_ERR_MALFORMED (damaged, cut short, mislabelled, no image), FR_ERR_UNSUPPORTED
 * (another format, or a URL to fetch), FR_ERR_LIMIT and FR_ERR_MEMORY. They say "the image". */
#pragma once

#include "base/error.h"

enum {
    FR_MAX_IMAGE_BYTES = 64 << 20,
    FR_MAX_IMAGE_PIXELS = 1 << 26,
    FR_MAX_IMAGE_SIDE = 1 << 16,
    FR_MAX_DECODING_BYTES = 12 * FR_MAX_IMAGE_PIXELS + (16 << 20),
};

typedef struct fr_size {
    size_t width;
    size_t height;
} fr_size;

/* Rows run from the top with nothing between them. A pixel is three bytes: red, green and blue. */
typedef struct fr_bitmap {
    fr_size size;
    uint8_t *pixels;
} fr_bitmap;

/* The pixels are not cleared. */
fr_status fr_bitmap_create(fr_size size, fr_bitmap *bitmap, fr_error *error);

/* Takes {0} too, and leaves it. */
void fr_bitmap_free(fr_bitmap *bitmap);

/* Gives the file that a `data:` URL or bare base64 holds, if it is in a format that we decode and
 * its media type does not name another. Free it with fr_text_free. */
fr_status fr_image_from_url(const char *url, size_t size, fr_text *file, fr_error *error);

/* What decoding would give, and take. */
typedef struct fr_image_facts {
    fr_size size;
    size_t bytes; /* at the peak, with the bitmap */
} fr_image_facts;

/* It reads only headers, so the pixels may yet be damaged. */
fr_status fr_image_measure(fr_text file, fr_image_facts *facts, fr_error *error);

/* Fails as decoding would, in less time and with no memory for the result. Where even that takes
 * much memory, and the thread has no quota to count it, only the headers are checked. */
fr_status fr_image_verify(fr_text file, fr_error *error);

/* The first frame, turned upright as its EXIF data asks, with transparency laid on white. */
fr_status fr_image_decode(fr_text file, fr_bitmap *bitmap, fr_error *error);
