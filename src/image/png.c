/* png.c - PNG through libpng, which is shown no ancillary chunk but tRNS. So no gamma or colour
 * profile shifts a value, and no compressed text is inflated. */
#include <png.h>
#include <string.h>

#include "base/alloc.h"
#include "image/canvas.h"

enum { SIGNATURE = 8, CHUNK_FRAME = 12, MOST_SURPLUS_BYTES = 32 << 10 };

typedef struct reader {
    fr_text file;
    size_t at;
    size_t height;  /* 0 until the rows are read */
    size_t surplus; /* bytes read after the last row */
    uint8_t *row;
    fr_canvas *canvas;
    bool starved;
    fr_status status;
} reader;

/* Finds a missing end before anything is inflated, and EXIF data that follows the pixels. */
static fr_status survey(fr_text file, fr_canvas *canvas)
{
    int chunks = 0;
    for (size_t at = SIGNATURE; file.size - at >= CHUNK_FRAME;) {
        const size_t size = png_get_uint_32((const uint8_t *)file.data + at);
        const char *type = file.data + at + 4;
        if (size > file.size - at - CHUNK_FRAME) break;
        if (memcmp(type, "IEND", 4) == 0) return FR_OK;
        if (memcmp(type, "IDAT", 4) != 0 && ++chunks > FR_MAX_IMAGE_PARTS)
            return fr_canvas_fail_too_many(canvas, FR_MAX_IMAGE_PARTS, "chunks");
        if (memcmp(type, "eXIf", 4) == 0 && !canvas->orientation)
            FR_TRY(fr_canvas_orient(canvas, type + 4, size));
        at += CHUNK_FRAME + size;
    }
    return fr_canvas_fail_truncated(canvas);
}

static void on_error(png_struct *png, const char *message)
{
    reader *r = png_get_error_ptr(png);
    r->status =
        r->starved ? fr_fail_memory(r->canvas->error) : fr_canvas_fail_damaged(r->canvas, message);
    png_longjmp(png, 1);
}

static void on_warning(png_struct *png, const char *message)
{
    (void)png;
    (void)message;
}

static void *allocate(png_struct *png, png_alloc_size_t size)
{
    void *memory = fr_alloc(size, 1);
    if (!memory) ((reader *)png_get_mem_ptr(png))->starved = true;
    return memory;
}

static void release(png_struct *png, void *memory)
{
    (void)png;
    fr_free(memory);
}

static void supply(png_struct *png, png_byte *bytes, size_t size)
{
    reader *r = png_get_io_ptr(png);
    /* libpng would inflate whatever follows the last row, however long that takes. */
    const bool is_past = png_get_current_pass_number(png) == PNG_INTERLACE_ADAM7_PASSES ||
                         (r->height && png_get_current_row_number(png) >= r->height);
    if (is_past) r->surplus += size;
    if (r->surplus > MOST_SURPLUS_BYTES) png_error(png, "it has more pixels than its header says");
    if (size > r->file.size - r->at) png_error(png, "it ends too soon");
    memcpy(bytes, r->file.data + r->at, size);
    r->at += size;
}

static void paint_rows(reader *r, png_struct *png, png_info *info, fr_size size)
{
    const bool interlaced = png_get_interlace_type(png, info) != PNG_INTERLACE_NONE;
    fr_stroke stroke = {r->row, size.width, png_get_channels(png, info) == 4, .step = 1};
    r->height = size.height;
    for (size_t pass = 0; pass < (interlaced ? PNG_INTERLACE_ADAM7_PASSES : 1); pass++) {
        if (interlaced) {
            stroke.count = PNG_PASS_COLS(size.width, pass);
            stroke.left = PNG_PASS_START_COL(pass);
            stroke.top = PNG_PASS_START_ROW(pass);
            stroke.step = PNG_PASS_COL_OFFSET(pass);
        }
        const size_t row_step = interlaced ? PNG_PASS_ROW_OFFSET(pass) : 1;
        for (; stroke.count && stroke.top < size.height; stroke.top += row_step) {
            png_read_row(png, r->row, NULL);
            fr_canvas_paint(r->canvas, stroke);
        }
    }
}

static fr_status decode(reader *r, png_struct *png, png_info *info)
{
    png_set_read_fn(png, r, supply);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* the canvas has the limits */
    png_set_chunk_malloc_max(png, FR_MAX_IMAGE_BYTES);
    png_read_info(png, info);
    const fr_size size = {png_get_image_width(png, info), png_get_image_height(png, info)};
    FR_TRY(fr_canvas_start(r->canvas, size));
    if (r->canvas->use == FR_CANVAS_MEASURES) return FR_OK;

    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_read_update_info(png, info);
    r->row = fr_alloc(png_get_rowbytes(png, info), 1);
    if (!r->row) return fr_fail_memory(r->canvas->error);
    paint_rows(r, png, info, size);
    return FR_OK;
}

static void decode_or_jump(reader *r, png_struct *png, png_info *info)
{
    if (setjmp(png_jmpbuf(png)) == 0) r->status = decode(r, png, info);
}

fr_status fr_png_read(fr_text file, fr_canvas *canvas)
{
    FR_TRY(survey(file, canvas));
    reader r = {file, .canvas = canvas};
    png_struct *png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &r, on_error, on_warning, &r,
                                               allocate, release);
    png_info *info = png_create_info_struct(png);
    if (info) decode_or_jump(&r, png, info);
    if (!info || r.starved) r.status = fr_fail_memory(canvas->error);
    png_destroy_read_struct(&png, &info, NULL);
    fr_free(r.row);
    return r.status;
}
