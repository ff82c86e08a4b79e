/* formats.h - which format a file is in, and which a media type names. */
#pragma once

#include "image/canvas.h"

typedef struct fr_image_format {
    const char *name;
    const char *subtypes; /* of its media types, each between spaces */
    fr_status (*read)(fr_text file, fr_canvas *canvas); /* NULL if it is known only to be refused */
} fr_image_format;

/* Each gives NULL for none. */
const fr_image_format *fr_image_format_of(fr_text file);
const fr_image_format *fr_image_format_named(const char *media_type, size_t size);

/* Fails unless the file is of a size and in a format that we decode. */
fr_status fr_image_check_file(fr_text file, fr_error *error);

fr_status fr_image_fail_bytes(fr_error *error);
