/* canvas.h - what the decoders share. Each paints pixels as its file stores them, and the canvas
 * turns them upright and lays them on white, so no picture is held twice. */
#pragma once

#include "image/image.h"

/* Of a file's chunks, segments or frames, each of which costs a decoder more than its bytes. */
enum { FR_MAX_IMAGE_PARTS = 1 << 16 };

typedef enum fr_canvas_use {
    FR_CANVAS_MEASURES,
    FR_CANVAS_CHECKS, /* it is painted, and keeps nothing */
    FR_CANVAS_KEEPS,
} fr_canvas_use;

typedef struct fr_canvas {
    const char *format; /* for messages */
    fr_canvas_use use;
    int orientation;  /* as EXIF numbers it; 0 is 1 */
    fr_bitmap bitmap; /* upright, and with pixels only if it keeps them */
    ptrdiff_t origin; /* in bytes: where the stored picture starts, and where its axes lead */
    ptrdiff_t right;
    ptrdiff_t down;
    size_t reserved; /* bytes that the decoder takes beside the bitmap */
    fr_error *error;
} fr_canvas;

/* Each checks that the file is whole and starts the canvas, then paints unless it only measures. */
fr_status fr_png_read(fr_text file, fr_canvas *canvas);
fr_status fr_jpeg_read(fr_text file, fr_canvas *canvas);
fr_status fr_webp_read(fr_text file, fr_canvas *canvas);
fr_status fr_gif_read(fr_text file, fr_canvas *canvas);

/* Takes the orientation from EXIF data, before the start. Damaged data has none. */
fr_status fr_canvas_orient(fr_canvas *canvas, const void *exif, size_t size);

/* Checks the stored size against the limits, and makes room for the pixels. */
fr_status fr_canvas_start(fr_canvas *canvas, fr_size stored);

/* Counts memory that a library will take for itself. Unless the canvas only measures, it is held
 * against the thread's quota until the end. */
fr_status fr_canvas_reserve(fr_canvas *canvas, size_t bytes);
void fr_canvas_end(const fr_canvas *canvas);

void fr_canvas_whiten(const fr_canvas *canvas);

/* Pixels of one stored row, which lie `step` columns apart. */
typedef struct fr_stroke {
    const uint8_t *pixels;
    size_t count;
    bool has_alpha; /* as a fourth byte */
    size_t left;
    size_t top;
    size_t step;
} fr_stroke;

void fr_canvas_paint(const fr_canvas *canvas, fr_stroke stroke);

fr_status fr_canvas_fail_damaged(const fr_canvas *canvas, const char *detail);
fr_status fr_canvas_fail_truncated(const fr_canvas *canvas);
fr_status fr_canvas_fail_too_many(const fr_canvas *canvas, int most, const char *parts);
