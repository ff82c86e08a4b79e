#include "image/canvas.h"

#include <assert.h>
#include <errno.h>
#include <libexif/exif-data.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/buffer.h"
#include "base/quota.h"

enum { EXIF_MOST_BYTES = 1 << 16, EXIF_MOST_VALUE_BYTES = 512 };

/* libexif copies every value, and thousands may point at the same bytes. It passes over those that
 * get no memory. */
static void *allocate_if_small(ExifLong size)
{
    return size <= EXIF_MOST_VALUE_BYTES ? calloc(1, size) : NULL;
}

static void *reallocate(void *old, ExifLong size)
{
    return realloc(old, size);
}

static int orientation_in(ExifData *data)
{
    const ExifEntry *entry = exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
    if (!entry || entry->components != 1) return 1;
    const ExifByteOrder order = exif_data_get_byte_order(data);
    const ExifLong value = entry->format == EXIF_FORMAT_SHORT  ? exif_get_short(entry->data, order)
                           : entry->format == EXIF_FORMAT_LONG ? exif_get_long(entry->data, order)
                                                               : 1;
    return value <= 8 ? (int)value : 1;
}

fr_status fr_canvas_orient(fr_canvas *canvas, const void *exif, size_t size)
{
    static const char HEAD[] = "Exif\0"; /* which libexif needs, and only JPEG always has */
    fr_buffer headed = {0};
    if (size < sizeof HEAD || memcmp(exif, HEAD, sizeof HEAD) != 0)
        fr_buffer_append(&headed, HEAD, sizeof HEAD);
    fr_buffer_append(&headed, exif, FR_MIN(size, EXIF_MOST_BYTES));

    ExifMem *memory = headed.failed ? NULL : exif_mem_new(allocate_if_small, reallocate, free);
    ExifData *data = memory ? exif_data_new_mem(memory) : NULL;
    bool starved = !data;
    if (data) {
        exif_data_unset_option(data, EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
        errno = 0;
        exif_data_load_data(data, (const uint8_t *)headed.data, (unsigned)headed.size);
        starved = errno == ENOMEM;
        canvas->orientation = orientation_in(data);
        exif_data_unref(data);
    }
    exif_mem_unref(memory);
    fr_buffer_free(&headed);
    return starved ? fr_fail_memory(canvas->error) : FR_OK;
}

static fr_status check_size(const fr_canvas *canvas, fr_size size)
{
    if (size.width == 0 || size.height == 0)
        return fr_canvas_fail_damaged(canvas, "it has no pixels");
    if (FR_MAX(size.width, size.height) > FR_MAX_IMAGE_SIDE ||
        size.width * size.height > FR_MAX_IMAGE_PIXELS)
        return fr_fail(canvas->error, FR_ERR_LIMIT,
                       "the image is too large: it has %zu x %zu pixels, and the limits are %d "
                       "pixels in all and %d on a side",
                       size.width, size.height, FR_MAX_IMAGE_PIXELS, FR_MAX_IMAGE_SIDE);
    return FR_OK;
}

fr_status fr_canvas_start(fr_canvas *canvas, fr_size stored)
{
    FR_TRY(check_size(canvas, stored));
    const int turn = canvas->orientation;
    const bool swaps = turn >= 5;
    const bool mirrors = turn == 2 || turn == 3 || turn == 6 || turn == 7;
    const bool flips = turn == 3 || turn == 4 || turn == 7 || turn == 8;
    const fr_size upright = swaps ? (fr_size){stored.height, stored.width} : stored;
    canvas->bitmap.size = upright;
    if (canvas->use != FR_CANVAS_KEEPS) return FR_OK;

    const ptrdiff_t row = (ptrdiff_t)upright.width * 3;
    const ptrdiff_t across = mirrors ? -3 : 3;
    const ptrdiff_t along = flips ? -row : row;
    canvas->origin = (mirrors ? row - 3 : 0) + (flips ? row * ((ptrdiff_t)upright.height - 1) : 0);
    canvas->right = swaps ? along : across;
    canvas->down = swaps ? across : along;
    return fr_bitmap_create(upright, &canvas->bitmap, canvas->error);
}

static fr_quota *quota_of(const fr_canvas *canvas)
{
    return canvas->use == FR_CANVAS_MEASURES ? NULL : fr_quota_current();
}

fr_status fr_canvas_reserve(fr_canvas *canvas, size_t bytes)
{
    fr_quota *quota = quota_of(canvas);
    if (quota && !fr_quota_take(quota, bytes)) return fr_fail_memory(canvas->error);
    canvas->reserved += bytes;
    return FR_OK;
}

void fr_canvas_end(const fr_canvas *canvas)
{
    if (quota_of(canvas)) fr_quota_give(quota_of(canvas), canvas->reserved);
}

void fr_canvas_whiten(const fr_canvas *canvas)
{
    const fr_size size = canvas->bitmap.size;
    if (canvas->bitmap.pixels) memset(canvas->bitmap.pixels, 255, size.width * size.height * 3);
}

static uint8_t on_white(unsigned value, unsigned alpha)
{
    return (uint8_t)((value * alpha + 255 * (255 - alpha) + 127) / 255);
}

void fr_canvas_paint(const fr_canvas *canvas, fr_stroke stroke)
{
    const fr_size size = canvas->bitmap.size;
    const bool swaps = canvas->orientation >= 5;
    assert(stroke.count > 0 && stroke.top < (swaps ? size.width : size.height));
    assert(stroke.left + (stroke.count - 1) * stroke.step < (swaps ? size.height : size.width));
    if (!canvas->bitmap.pixels) return;

    uint8_t *first = canvas->bitmap.pixels + canvas->origin +
                     (ptrdiff_t)stroke.left * canvas->right + (ptrdiff_t)stroke.top * canvas->down;
    const ptrdiff_t step = (ptrdiff_t)stroke.step * canvas->right;
    if (stroke.has_alpha) {
        for (size_t i = 0; i < stroke.count; i++) {
            const uint8_t *in = stroke.pixels + 4 * i;
            uint8_t *out = first + (ptrdiff_t)i * step;
            if (in[3] == 255) {
                memcpy(out, in, 3);
            } else {
                for (size_t c = 0; c < 3; c++) out[c] = on_white(in[c], in[3]);
            }
        }
    } else if (step == 3) {
        memcpy(first, stroke.pixels, 3 * stroke.count);
    } else {
        for (size_t i = 0; i < stroke.count; i++)
            memcpy(first + (ptrdiff_t)i * step, stroke.pixels + 3 * i, 3);
    }
}

fr_status fr_canvas_fail_damaged(const fr_canvas *canvas, const char *detail)
{
    return fr_fail(canvas->error, FR_ERR_MALFORMED, "the %s image is damaged: %s", canvas->format,
                   detail);
}

fr_status fr_canvas_fail_truncated(const fr_canvas *canvas)
{
    return fr_fail(canvas->error, FR_ERR_MALFORMED, "the %s image is truncated", canvas->format);
}

fr_status fr_canvas_fail_too_many(const fr_canvas *canvas, int most, const char *parts)
{
    return fr_fail(canvas->error, FR_ERR_LIMIT, "the %s image has more than the limit of %d %s",
                   canvas->format, most, parts);
}
