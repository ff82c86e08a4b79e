#include "image/image.h"

#include "base/alloc.h"
#include "image/formats.h"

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

static fr_status read_image(fr_text file, fr_canvas_use use, fr_bitmap *bitmap, fr_error *error)
{
    *bitmap = (fr_bitmap){0};
    FR_TRY(fr_image_check_file(file, error));
    const fr_image_format *format = fr_image_format_of(file);
    fr_canvas canvas = {format->name, use, .error = error};
    const fr_status status = format->read(file, &canvas);
    fr_canvas_end(&canvas);
    if (status != FR_OK) fr_bitmap_free(&canvas.bitmap);
    *bitmap = canvas.bitmap;
    return status;
}

fr_status fr_image_measure(fr_text file, fr_size *size, fr_error *error)
{
    fr_bitmap blank;
    const fr_status status = read_image(file, FR_CANVAS_MEASURES, &blank, error);
    *size = blank.size;
    return status;
}

fr_status fr_image_verify(fr_text file, fr_error *error)
{
    fr_bitmap blank;
    return read_image(file, FR_CANVAS_CHECKS, &blank, error);
}

fr_status fr_image_decode(fr_text file, fr_bitmap *bitmap, fr_error *error)
{
    return read_image(file, FR_CANVAS_KEEPS, bitmap, error);
}
