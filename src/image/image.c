#include "image/image.h"

#include "base/alloc.h"
#include "base/quota.h"
#include "image/formats.h"

enum {
    ROW_BYTES = 256, /* for each column, of the few rows that any decoder holds */
    MOST_UNCOUNTED_BYTES = 8 << 20,
};

fr_status fr_bitmap_create(fr_size size, fr_bitmap *bitmap, fr_error *error)
{
    *bitmap = (fr_bitmap){size, fr_alloc(size.width * size.height, 3)};
    return bitmap->pixels ? FR_OK : fr_fail_memory(error);
}

void fr_bitmap_free(fr_bitmap *bitmap)
{
    fr_free(bitmap->pixels);
    *bitmap = (fr_bitmap){0};
}

static fr_status read_image(fr_text file, fr_canvas_use use, fr_canvas *canvas, fr_error *error)
{
    *canvas = (fr_canvas){.use = use, .error = error};
    FR_TRY(fr_image_check_file(file, error));
    const fr_image_format *format = fr_image_format_of(file);
    canvas->format = format->name;
    const fr_status status = format->read(file, canvas);
    fr_canvas_end(canvas);
    if (status != FR_OK) fr_bitmap_free(&canvas->bitmap);
    return status;
}

fr_status fr_image_measure(fr_text file, fr_image_facts *facts, fr_error *error)
{
    fr_canvas canvas;
    const fr_status status = read_image(file, FR_CANVAS_MEASURES, &canvas, error);
    const fr_size size = canvas.bitmap.size;
    const size_t rows = ROW_BYTES * FR_MAX(size.width, size.height);
    *facts = (fr_image_facts){size, 3 * size.width * size.height + canvas.reserved + rows};
    return status;
}

fr_status fr_image_verify(fr_text file, fr_error *error)
{
    fr_canvas canvas;
    if (!fr_quota_current()) {
        FR_TRY(read_image(file, FR_CANVAS_MEASURES, &canvas, error));
        if (canvas.reserved > MOST_UNCOUNTED_BYTES) return FR_OK;
    }
    return read_image(file, FR_CANVAS_CHECKS, &canvas, error);
}

fr_status fr_image_decode(fr_text file, fr_bitmap *bitmap, fr_error *error)
{
    fr_canvas canvas;
    const fr_status status = read_image(file, FR_CANVAS_KEEPS, &canvas, error);
    *bitmap = canvas.bitmap;
    return status;
}
