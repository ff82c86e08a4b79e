/* url.c - images as requests carry them: in a data: URL (RFC 2397), or as bare base64. */
#include <curl/curl.h>
#include <openssl/evp.h>
#include <string.h>
#include <strings.h>

#include "base/alloc.h"
#include "image/formats.h"

enum { MOST_HEAD_BYTES = 1024, MOST_URL_BYTES = FR_MAX_IMAGE_BYTES / 2 * 3 };

typedef struct slice {
    const char *data;
    size_t size;
} slice;

static bool is_space(char c)
{
    return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

static slice trimmed(slice text)
{
    while (text.size && is_space(text.data[0])) text = (slice){text.data + 1, text.size - 1};
    while (text.size && is_space(text.data[text.size - 1])) text.size--;
    return text;
}

static slice after(slice text, const char *last)
{
    return (slice){last + 1, (size_t)(text.data + text.size - last - 1)};
}

static fr_status fail_base64(fr_error *error)
{
    return fr_fail(error, FR_ERR_MALFORMED,
                   "the image is not valid base64; send the file's contents, since paths are "
                   "never opened");
}

/* OpenSSL takes only the standard alphabet, padded and unbroken, so each piece is tidied first. */
static fr_status decode_base64(slice text, fr_text *file, fr_error *error)
{
    while (text.size && (text.data[text.size - 1] == '=' || is_space(text.data[text.size - 1])))
        text.size--;
    if (memchr(text.data, '=', text.size)) return fail_base64(error);
    file->data = fr_alloc(text.size / 4 * 3 + 4, 1);
    if (!file->data) return fr_fail_memory(error);
    for (size_t at = 0; at < text.size;) {
        uint8_t piece[4096];
        size_t digits = 0;
        for (; at < text.size && digits < sizeof piece; at++) {
            const char c = text.data[at];
            if (!is_space(c)) piece[digits++] = c == '-' ? '+' : c == '_' ? '/' : (uint8_t)c;
        }
        const size_t padded = FR_ROUND_UP(digits, 4);
        memset(piece + digits, 'A', padded - digits);
        const int decoded = EVP_DecodeBlock((uint8_t *)file->data + file->size, piece, (int)padded);
        if (decoded != (int)(padded / 4 * 3)) return fail_base64(error);
        file->size += digits * 3 / 4;
    }
    file->data[file->size] = '\0';
    return FR_OK;
}

static fr_status copy_bytes(slice bytes, fr_text *file, fr_error *error)
{
    *file = (fr_text){fr_alloc_zeroed(bytes.size + 1, 1), bytes.size};
    if (!file->data) return fr_fail_memory(error);
    memcpy(file->data, bytes.data, bytes.size);
    return FR_OK;
}

static fr_status decode_body(slice body, bool is_base64, fr_text *file, fr_error *error)
{
    char *unescaped = NULL;
    if (memchr(body.data, '%', body.size)) {
        int size = 0;
        unescaped = curl_easy_unescape(NULL, body.data, (int)body.size, &size);
        if (!unescaped) return fr_fail_memory(error);
        body = (slice){unescaped, (size_t)size};
    }
    const fr_status status =
        is_base64 ? decode_base64(body, file, error) : copy_bytes(body, file, error);
    curl_free(unescaped);
    return status;
}

static fr_status check_label(slice type, fr_text file, fr_error *error)
{
    const fr_image_format *named = fr_image_format_named(type.data, type.size);
    const fr_image_format *found = fr_image_format_of(file);
    if (!named || named == found || file.size == 0) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "the image is labelled %.*s, but its data is %s",
                   (int)type.size, type.data, found ? found->name : "in no known image format");
}

/* `url` starts after its scheme. */
static fr_status read_data_url(slice url, fr_text *file, fr_error *error)
{
    const char *comma = memchr(url.data, ',', FR_MIN(url.size, MOST_HEAD_BYTES));
    if (!comma)
        return fr_fail(error, FR_ERR_MALFORMED,
                       "the image's URL has no comma; its form is data:TYPE;base64,DATA");
    const slice head = {url.data, (size_t)(comma - url.data)};
    const char *first = memchr(head.data, ';', head.size);
    const char *last = first;
    for (const char *c = head.data; c < comma; c++) last = *c == ';' ? c : last;
    const slice coding = trimmed(last ? after(head, last) : head);
    const bool is_base64 = coding.size == 6 && strncasecmp(coding.data, "base64", 6) == 0;
    FR_TRY(decode_body(after(url, comma), is_base64, file, error));
    if (!is_base64 && !fr_image_format_of(*file))
        return fr_fail(error, FR_ERR_MALFORMED,
                       "the image's URL does not say \";base64\" before its comma");
    const slice type = {head.data, first ? (size_t)(first - head.data) : head.size};
    return check_label(trimmed(type), *file, error);
}

static fr_status read_url(slice url, fr_text *file, fr_error *error)
{
    if (url.size > MOST_URL_BYTES) return fr_image_fail_bytes(error);
    const char *colon = memchr(url.data, ':', FR_MIN(url.size, 16));
    if (!colon) return decode_base64(url, file, error);
    if (colon == url.data + 4 && strncasecmp(url.data, "data", 4) == 0)
        return read_data_url(after(url, colon), file, error);
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "the image is a link, and links are never fetched or opened; send the file's "
                   "contents as a data: URL with base64");
}

fr_status fr_image_from_url(const char *url, size_t size, fr_text *file, fr_error *error)
{
    *file = (fr_text){0};
    fr_status status = read_url(trimmed((slice){url, size}), file, error);
    if (status == FR_OK) status = fr_image_check_file(*file, error);
    if (status != FR_OK) fr_text_free(file);
    return status;
}
