#include "image/formats.h"

#include <stdio.h>
#include <string.h>

#include "base/alloc.h"

enum { PNG, JPEG, WEBP, GIF, HEIC, AVIF, TIFF, BMP, SVG, PDF, JPEG_XL, ICO };

static const fr_image_format FORMATS[] = {
    [PNG] = {"PNG", " png x-png apng ", fr_png_read},
    [JPEG] = {"JPEG", " jpeg jpg pjpeg ", fr_jpeg_read},
    [WEBP] = {"WebP", " webp ", fr_webp_read},
    [GIF] = {"GIF", " gif ", fr_gif_read},
    [HEIC] = {"HEIC", " heic heif ", NULL},
    [AVIF] = {"AVIF", " avif ", NULL},
    [TIFF] = {"TIFF", " tiff tif ", NULL},
    [BMP] = {"BMP", " bmp x-bmp x-ms-bmp ", NULL},
    [SVG] = {"SVG", " svg+xml svg ", NULL},
    [PDF] = {"PDF", " pdf ", NULL},
    [JPEG_XL] = {"JPEG XL", " jxl ", NULL},
    [ICO] = {"ICO", " x-icon vnd.microsoft.icon ", NULL},
};

#define SIGNATURE(format, bytes) \
    { \
        format, bytes, sizeof(bytes) - 1 \
    }

/* A question mark stands for any byte. The first that fits counts. */
static const struct {
    int format;
    const char *bytes;
    size_t size;
} SIGNATURES[] = {
    SIGNATURE(PNG, "\x89PNG\r\n\x1A\n"),
    SIGNATURE(JPEG, "\xFF\xD8\xFF"),
    SIGNATURE(WEBP, "RIFF????WEBP"),
    SIGNATURE(GIF, "GIF8?a"),
    SIGNATURE(AVIF, "????ftypavi"),
    SIGNATURE(AVIF, "????ftypmif1????avif"),
    SIGNATURE(AVIF, "????ftypmif1????mif1avif"),
    SIGNATURE(HEIC, "????ftyphe"),
    SIGNATURE(HEIC, "????ftypm?f1"),
    SIGNATURE(TIFF, "II?\0"),
    SIGNATURE(TIFF, "MM\0"),
    SIGNATURE(BMP, "BM????\0\0\0\0"),
    SIGNATURE(PDF, "%PDF-"),
    SIGNATURE(JPEG_XL, "\xFF\x0A"),
    SIGNATURE(JPEG_XL, "????JXL "),
    SIGNATURE(ICO, "\0\0\1\0"),
};

static bool starts_like(fr_text file, const char *bytes, size_t size)
{
    if (file.size < size) return false;
    for (size_t i = 0; i < size; i++) {
        if (bytes[i] != '?' && bytes[i] != file.data[i]) return false;
    }
    return true;
}

const fr_image_format *fr_image_format_of(fr_text file)
{
    for (size_t i = 0; i < FR_COUNT_OF(SIGNATURES); i++) {
        if (starts_like(file, SIGNATURES[i].bytes, SIGNATURES[i].size))
            return &FORMATS[SIGNATURES[i].format];
    }
    const bool is_svg = file.size && memmem(file.data, FR_MIN(file.size, 1024), "<svg", 4);
    return is_svg ? &FORMATS[SVG] : NULL;
}

const fr_image_format *fr_image_format_named(const char *media_type, size_t size)
{
    const char *slash = memchr(media_type, '/', size);
    const char *subtype = slash ? slash + 1 : media_type;
    char word[32];
    snprintf(word, sizeof word, " %.*s ", (int)(media_type + size - subtype), subtype);
    for (size_t i = 0; i < FR_COUNT_OF(FORMATS); i++) {
        if (strcasestr(FORMATS[i].subtypes, word)) return &FORMATS[i];
    }
    return NULL;
}

fr_status fr_image_fail_bytes(fr_error *error)
{
    return fr_fail(error, FR_ERR_LIMIT, "the image is too large: the limit for its file is %d MiB",
                   FR_MAX_IMAGE_BYTES >> 20);
}

fr_status fr_image_check_file(fr_text file, fr_error *error)
{
    if (file.size == 0) return fr_fail(error, FR_ERR_MALFORMED, "the image is empty");
    if (file.size > FR_MAX_IMAGE_BYTES) return fr_image_fail_bytes(error);
    const fr_image_format *format = fr_image_format_of(file);
    if (!format)
        return fr_fail(error, FR_ERR_MALFORMED, "the image is not a PNG, JPEG, WebP or GIF file");
    if (!format->read)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "the image is in the %s format, which is not supported; convert it to PNG, "
                       "JPEG, WebP or GIF",
                       format->name);
    return FR_OK;
}
