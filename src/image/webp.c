/* webp.c - WebP through libwebp. */
#include <string.h>
#include <webp/demux.h>

#include "base/alloc.h"
#include "image/canvas.h"

enum { RIFF_HEAD = 12, CHUNK_HEAD = 8, FRAME_HEAD = 16 };

static size_t chunk_size(const uint8_t *chunk)
{
    return chunk[4] | (size_t)chunk[5] << 8 | (size_t)chunk[6] << 16 | (size_t)chunk[7] << 24;
}

/* libwebp allocates for each chunk, those inside frames too, so they are counted first. */
static fr_status survey(WebPData file, const fr_canvas *canvas)
{
    const size_t end = CHUNK_HEAD + chunk_size(file.bytes);
    if (end > file.size) return fr_canvas_fail_truncated(canvas);
    int chunks = 0;
    for (size_t at = RIFF_HEAD; at + CHUNK_HEAD <= end;) {
        if (++chunks > FR_MAX_IMAGE_PARTS)
            return fr_canvas_fail_too_many(canvas, FR_MAX_IMAGE_PARTS, "chunks");
        const bool is_frame = memcmp(file.bytes + at, "ANMF", 4) == 0;
        at += CHUNK_HEAD + (is_frame ? FRAME_HEAD : FR_ROUND_UP(chunk_size(file.bytes + at), 2));
    }
    return FR_OK;
}

static fr_status check(VP8StatusCode code, const fr_canvas *canvas)
{
    if (code == VP8_STATUS_OK) return FR_OK;
    if (code == VP8_STATUS_OUT_OF_MEMORY) return fr_fail_memory(canvas->error);
    return fr_canvas_fail_damaged(canvas, "its pixels cannot be decoded");
}

/* libwebp writes a whole frame at a time. */
static fr_status paint_frame(const WebPIterator *frame, fr_canvas *canvas)
{
    const WebPData data = frame->fragment;
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config)) return check(VP8_STATUS_INVALID_PARAM, canvas);
    FR_TRY(check(WebPGetFeatures(data.bytes, data.size, &config.input), canvas));
    const fr_size size = {(size_t)frame->width, (size_t)frame->height};
    if (config.input.width != frame->width || config.input.height != frame->height)
        return fr_canvas_fail_damaged(canvas, "its sizes disagree");
    const bool has_alpha = config.input.has_alpha;
    const bool is_lossless = config.input.format == 2;
    if (has_alpha || is_lossless) FR_TRY(fr_canvas_reserve(canvas, 5 * size.width * size.height));

    /* To reach the last rows it must read all before them. A crop starts at an even row. */
    const size_t first = canvas->use == FR_CANVAS_CHECKS ? (size.height - 1) / 2 * 2 : 0;
    const size_t rows = size.height - first, row = size.width * (has_alpha ? 4 : 3);
    if (canvas->use == FR_CANVAS_MEASURES) return fr_canvas_reserve(canvas, rows * row);
    config.options.use_cropping = first > 0;
    config.options.crop_top = (int)first;
    config.options.crop_width = frame->width;
    config.options.crop_height = (int)rows;
    uint8_t *pixels = fr_alloc(rows, row);
    if (!pixels) return fr_fail_memory(canvas->error);
    config.output.colorspace = has_alpha ? MODE_RGBA : MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){pixels, (int)row, rows * row};
    const fr_status status = check(WebPDecode(data.bytes, data.size, &config), canvas);
    if (status == FR_OK) fr_canvas_whiten(canvas);
    for (size_t y = 0; status == FR_OK && y < rows; y++)
        fr_canvas_paint(canvas,
                        (fr_stroke){pixels + y * row, size.width, has_alpha,
                                    (size_t)frame->x_offset, frame->y_offset + first + y, 1});
    fr_free(pixels);
    return status;
}

/* Its iterators hold nothing that would need releasing. */
static fr_status decode(const WebPDemuxer *chunks, fr_canvas *canvas)
{
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(chunks, "EXIF", 1, &exif))
        FR_TRY(fr_canvas_orient(canvas, exif.chunk.bytes, exif.chunk.size));
    WebPIterator frame;
    if (!WebPDemuxGetFrame(chunks, 1, &frame))
        return fr_canvas_fail_damaged(canvas, "it has no frame");
    FR_TRY(fr_canvas_start(canvas, (fr_size){WebPDemuxGetI(chunks, WEBP_FF_CANVAS_WIDTH),
                                             WebPDemuxGetI(chunks, WEBP_FF_CANVAS_HEIGHT)}));
    return paint_frame(&frame, canvas);
}

fr_status fr_webp_read(fr_text file, fr_canvas *canvas)
{
    const WebPData data = {(const uint8_t *)file.data, file.size};
    FR_TRY(survey(data, canvas));
    WebPDemuxer *chunks = WebPDemux(&data);
    if (!chunks) return fr_canvas_fail_damaged(canvas, "its chunks cannot be read");
    const fr_status status = decode(chunks, canvas);
    WebPDemuxDelete(chunks);
    return status;
}
