/* gif.c - GIF through giflib. Later frames are only stepped over, to see that the file is whole. */
#include <gif_lib.h>
#include <string.h>

#include "base/alloc.h"
#include "image/canvas.h"

typedef struct reader {
    fr_text file;
    size_t at;
    bool ran_out;
    GifFileType *gif;
    int transparent; /* the colour that is, in the next frame */
    bool has_frame;
    fr_canvas *canvas;
} reader;

static int supply(GifFileType *gif, GifByteType *bytes, int size)
{
    reader *r = gif->UserData;
    r->ran_out |= (size_t)size > r->file.size - r->at;
    if (r->ran_out) return 0;
    memcpy(bytes, r->file.data + r->at, (size_t)size);
    r->at += (size_t)size;
    return size;
}

static fr_status explain(const reader *r, int code)
{
    if (r->ran_out) return fr_canvas_fail_truncated(r->canvas);
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM) return fr_fail_memory(r->canvas->error);
    const char *message = GifErrorString(code);
    return fr_canvas_fail_damaged(r->canvas, message ? message : "it cannot be read");
}

static fr_status check(const reader *r, int result)
{
    return result == GIF_OK ? FR_OK : explain(r, r->gif->Error);
}

static fr_status read_extension(reader *r)
{
    int code = 0;
    GifByteType *block = NULL;
    FR_TRY(check(r, DGifGetExtension(r->gif, &code, &block)));
    GraphicsControlBlock control;
    if (block && code == GRAPHICS_EXT_FUNC_CODE &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
        r->transparent = control.TransparentColor;
    while (block) FR_TRY(check(r, DGifGetExtensionNext(r->gif, &block)));
    return FR_OK;
}

/* `row` has four bytes for each pixel: its colour, and after all those, its index. */
static fr_status paint_rows(const reader *r, const ColorMapObject *map, uint8_t *row)
{
    static const struct {
        int first;
        int step;
    } PASSES[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0, 1}}; /* the last is for no interlacing */
    uint8_t colours[256][3] = {0};
    memcpy(colours, map->Colors, sizeof *colours * (size_t)map->ColorCount);
    if (r->transparent != NO_TRANSPARENT_COLOR) memset(colours[r->transparent], 255, 3);

    const GifImageDesc *frame = &r->gif->Image;
    const size_t width = (size_t)frame->Width;
    uint8_t *indices = row + 3 * width;
    for (int pass = frame->Interlace ? 0 : 4; pass < (frame->Interlace ? 4 : 5); pass++) {
        for (int y = PASSES[pass].first; y < frame->Height; y += PASSES[pass].step) {
            FR_TRY(check(r, DGifGetLine(r->gif, indices, frame->Width)));
            for (size_t x = 0; x < width; x++) memcpy(row + 3 * x, colours[indices[x]], 3);
            fr_canvas_paint(r->canvas, (fr_stroke){row, width, false, (size_t)frame->Left,
                                                   (size_t)frame->Top + (size_t)y, 1});
        }
    }
    return FR_OK;
}

static fr_status skip_frame(const reader *r)
{
    int code_size = 0;
    GifByteType *block = NULL;
    FR_TRY(check(r, DGifGetCode(r->gif, &code_size, &block)));
    while (block) FR_TRY(check(r, DGifGetCodeNext(r->gif, &block)));
    return FR_OK;
}

static fr_status read_frame(reader *r)
{
    GifFileType *gif = r->gif;
    FR_TRY(check(r, DGifGetImageHeader(gif)));
    if (r->has_frame) return skip_frame(r);
    r->has_frame = true;

    const GifImageDesc *frame = &gif->Image;
    const ColorMapObject *map = frame->ColorMap ? frame->ColorMap : gif->SColorMap;
    if (!map) return fr_canvas_fail_damaged(r->canvas, "it has no palette");
    if (frame->Width == 0 || frame->Height == 0)
        return fr_canvas_fail_damaged(r->canvas, "its first frame has no pixels");
    /* As in browsers, the screen grows to hold the first frame. */
    const int width = FR_MAX(gif->SWidth, frame->Left + frame->Width);
    const int height = FR_MAX(gif->SHeight, frame->Top + frame->Height);
    FR_TRY(fr_canvas_start(r->canvas, (fr_size){(size_t)width, (size_t)height}));
    if (r->canvas->use == FR_CANVAS_MEASURES) return skip_frame(r);

    uint8_t *row = fr_alloc((size_t)frame->Width, 4);
    if (!row) return fr_fail_memory(r->canvas->error);
    if (frame->Width < width || frame->Height < height) fr_canvas_whiten(r->canvas);
    const fr_status status = paint_rows(r, map, row);
    fr_free(row);
    return status;
}

static fr_status read_records(reader *r)
{
    for (int i = 0; i < FR_MAX_IMAGE_PARTS; i++) {
        while (r->at < r->file.size && !r->file.data[r->at]) r->at++; /* some writers pad */
        GifRecordType type = UNDEFINED_RECORD_TYPE;
        FR_TRY(check(r, DGifGetRecordType(r->gif, &type)));
        if (type == TERMINATE_RECORD_TYPE)
            return r->has_frame ? FR_OK : fr_canvas_fail_damaged(r->canvas, "it has no frame");
        FR_TRY(type == IMAGE_DESC_RECORD_TYPE ? read_frame(r) : read_extension(r));
    }
    return fr_canvas_fail_too_many(r->canvas, FR_MAX_IMAGE_PARTS, "frames and extensions");
}

fr_status fr_gif_read(fr_text file, fr_canvas *canvas)
{
    reader r = {file, .transparent = NO_TRANSPARENT_COLOR, .canvas = canvas};
    int code = 0;
    r.gif = DGifOpen(&r, supply, &code);
    if (!r.gif) return explain(&r, code);
    const fr_status status = read_records(&r);
    DGifCloseFile(r.gif, &code);
    return status;
}
