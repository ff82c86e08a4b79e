/* jpeg.c - JPEG through libjpeg-turbo. */
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* These need stdio.h first. */
#include <jerror.h>
#include <jpeglib.h>

#include "base/alloc.h"
#include "image/canvas.h"

enum { MOST_SCANS = 64, START_OF_SCAN = 0xDA, APP1 = JPEG_APP0 + 1 };

typedef struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf failure;
    fr_canvas *canvas;
    fr_status surveyed;
    fr_status status;
} reader;

/* Stuffing, padding, restarts and the start of the image have no length. */
static bool has_length(unsigned marker)
{
    return marker > 1 && marker != 0xFF && (marker < JPEG_RST0 || marker > JPEG_EOI);
}

/* Counts the scans, each of which is a pass over the whole picture, and finds a missing end, before
 * anything is decoded. What follows the end, such as a phone's video or depth map, is not read. */
static fr_status survey(fr_text file, fr_canvas *canvas)
{
    const uint8_t *at = (const uint8_t *)file.data;
    const uint8_t *end = at + file.size;
    int scans = 0;
    int segments = 0;
    while ((at = memchr(at, 0xFF, (size_t)(end - at))) && ++at < end) {
        const unsigned marker = *at;
        if (marker == JPEG_EOI) return FR_OK;
        if (!has_length(marker)) continue;
        if (end - at < 3) break;
        const size_t size = (size_t)FR_MAX(at[1] << 8 | at[2], 2) - 2;
        at += 3;
        if (size > (size_t)(end - at)) break;
        if (marker == START_OF_SCAN && ++scans > MOST_SCANS)
            return fr_canvas_fail_too_many(canvas, MOST_SCANS, "scans");
        if (++segments > FR_MAX_IMAGE_PARTS)
            return fr_canvas_fail_too_many(canvas, FR_MAX_IMAGE_PARTS, "segments");
        const bool is_exif = marker == APP1 && size > 6 && memcmp(at, "Exif\0", 6) == 0;
        if (is_exif && !canvas->orientation) FR_TRY(fr_canvas_orient(canvas, at, size));
        at += size;
    }
    return fr_canvas_fail_truncated(canvas);
}

/* Samsung's panoramas have no end marker. Their one scan runs into a trailer, which may hold a
 * video, and whose own end shows that the file is whole. */
static bool has_samsung_trailer(fr_text file)
{
    return file.size > 4 && memcmp(file.data + file.size - 4, "SEFT", 4) == 0;
}

static fr_status explain(reader *r)
{
    char message[JMSG_LENGTH_MAX];
    r->errors.format_message((j_common_ptr)&r->jpeg, message);
    switch (r->errors.msg_code) {
    case JERR_OUT_OF_MEMORY: return fr_fail_memory(r->canvas->error);
    case JWRN_JPEG_EOF:
    case JWRN_HIT_MARKER: return fr_canvas_fail_damaged(r->canvas, "its pixels are truncated");
    case JERR_IMAGE_TOO_BIG:
        return fr_fail(r->canvas->error, FR_ERR_LIMIT, "the image is too large: %s", message);
    case JERR_BAD_PRECISION:
    case JERR_SOF_UNSUPPORTED:
        return fr_fail(r->canvas->error, FR_ERR_UNSUPPORTED,
                       "the image is a rare kind of JPEG that is not supported: %s", message);
    default: return fr_canvas_fail_damaged(r->canvas, message);
    }
}

static void on_error(j_common_ptr jpeg)
{
    reader *r = jpeg->client_data;
    r->status = explain(r);
    longjmp(r->failure, 1);
}

/* After most warnings libjpeg makes pixels up. These few are cameras' quirks, which lose none. */
static void on_message(j_common_ptr jpeg, int level)
{
    const int code = jpeg->err->msg_code;
    const bool is_quirk = code == JWRN_EXTRANEOUS_DATA || code == JWRN_JFIF_MAJOR ||
                          code == JWRN_ADOBE_XFORM || code == JWRN_NOT_SEQUENTIAL;
    if (level < 0 && !is_quirk) on_error(jpeg);
}

/* Adobe stores the inks inverted, and other programs have followed it. */
static void convert_inks(uint8_t *row, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const unsigned light = row[4 * i + 3];
        for (size_t c = 0; c < 3; c++)
            row[3 * i + c] = (uint8_t)((row[4 * i + c] * light + 127) / 255);
    }
}

/* libjpeg holds them all if the picture comes in several scans. */
static size_t coefficient_bytes(const struct jpeg_decompress_struct *jpeg)
{
    size_t blocks = 0;
    for (int c = 0; c < jpeg->num_components; c++)
        blocks += (size_t)jpeg->comp_info[c].width_in_blocks * jpeg->comp_info[c].height_in_blocks;
    return blocks * sizeof(JBLOCK);
}

static fr_status decode(reader *r, fr_text file)
{
    struct jpeg_decompress_struct *jpeg = &r->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, (const uint8_t *)file.data, file.size);
    jpeg_read_header(jpeg, TRUE);
    if (jpeg_has_multiple_scans(jpeg)) FR_TRY(r->surveyed);
    /* Browsers refuse it too. Its data may end anywhere, so a cut could not be told. */
    if (jpeg->arith_code)
        return fr_fail(r->canvas->error, FR_ERR_UNSUPPORTED,
                       "the image is a JPEG with arithmetic coding, which is not supported");
    FR_TRY(fr_canvas_start(r->canvas, (fr_size){jpeg->image_width, jpeg->image_height}));
    if (jpeg_has_multiple_scans(jpeg))
        FR_TRY(fr_canvas_reserve(r->canvas, coefficient_bytes(jpeg)));
    if (r->canvas->use == FR_CANVAS_MEASURES) return FR_OK;

    const bool has_inks = jpeg->num_components == 4;
    jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    if (r->canvas->use == FR_CANVAS_CHECKS) jpeg->scale_denom = 8; /* reads the same, sooner */
    jpeg_start_decompress(jpeg);
    JSAMPROW *rows =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * jpeg->output_width, 1);
    for (size_t y = 0; y < jpeg->output_height; y++) {
        jpeg_read_scanlines(jpeg, rows, 1);
        if (has_inks) convert_inks(rows[0], jpeg->output_width);
        fr_canvas_paint(r->canvas, (fr_stroke){rows[0], jpeg->output_width, .top = y, .step = 1});
    }
    return FR_OK;
}

static void decode_or_jump(reader *r, fr_text file)
{
    if (setjmp(r->failure) == 0) r->status = decode(r, file);
}

fr_status fr_jpeg_read(fr_text file, fr_canvas *canvas)
{
    reader r = {.canvas = canvas, .surveyed = survey(file, canvas)};
    if (r.surveyed == FR_ERR_MEMORY || !has_samsung_trailer(file)) FR_TRY(r.surveyed);
    r.jpeg.err = jpeg_std_error(&r.errors);
    r.jpeg.client_data = &r;
    r.errors.error_exit = on_error;
    r.errors.emit_message = on_message;
    decode_or_jump(&r, file);
    jpeg_destroy_decompress(&r.jpeg);
    return r.status;
}
