/* file_text.c - reading a whole file or pipe, as bytes or as text. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <iconv.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/utf8.h"

enum { READ_SIZE = 64 << 10 };

static fr_status fail_too_large(const char *name, size_t limit, fr_error *error)
{
    return fr_fail(error, FR_ERR_LIMIT, "%s: larger than the limit of %zu bytes", name, limit);
}

static fr_status read_to_end(int descriptor, const char *name, size_t limit, fr_buffer *out,
                             fr_error *error)
{
    size_t expected = 0;
    struct stat info;
    if (fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode)) {
        if ((uint64_t)info.st_size > limit) return fail_too_large(name, limit, error);
        expected = (size_t)info.st_size;
    }
    for (;;) {
        /* One spare byte for the NUL, and one to find the end without growing. */
        const size_t needed = out->size <= expected ? expected + 2 : out->size + READ_SIZE;
        if (!FR_RESERVE(out->data, out->capacity, needed)) return fr_fail_memory(error);
        const ssize_t count = read(descriptor, out->data + out->size, needed - out->size - 1);
        if (count == 0) return FR_OK;
        if (count < 0 && errno != EINTR) return fr_fail_errno(error, name);
        if (count > 0) out->size += (size_t)count;
        if (out->size > limit) return fail_too_large(name, limit, error);
    }
}

fr_status fr_read_bytes(const char *path, size_t limit, fr_text *bytes, fr_error *error)
{
    *bytes = (fr_text){0};
    const int descriptor = path ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (descriptor < 0) return fr_fail_errno(error, path);
    fr_buffer buffer = {0};
    fr_status status =
        read_to_end(descriptor, path ? path : FR_STANDARD_INPUT, limit, &buffer, error);
    if (path) close(descriptor);
    if (status == FR_OK) status = fr_buffer_finish(&buffer, bytes, error);
    fr_buffer_free(&buffer);
    return status;
}

/* `valid` is the text before the fault, as UTF-8. */
static fr_status fail_encoding(const char *encoding, const char *valid, size_t size,
                               fr_error *error)
{
    size_t line = 1;
    for (size_t i = 0; i < size; i++) line += valid[i] == '\n';
    return fr_fail(error, FR_ERR_MALFORMED, "line %zu is not valid %s; save the text as UTF-8",
                   line, encoding);
}

/* The encoding that a byte-order mark announces, or NULL for UTF-8. */
static const char *wide_encoding(const fr_text *text)
{
    if (text->size >= 4 && memcmp(text->data, "\xFF\xFE\0\0", 4) == 0) return "UTF-32LE";
    if (text->size >= 4 && memcmp(text->data, "\0\0\xFE\xFF", 4) == 0) return "UTF-32BE";
    if (text->size >= 2 && memcmp(text->data, "\xFF\xFE", 2) == 0) return "UTF-16LE";
    if (text->size >= 2 && memcmp(text->data, "\xFE\xFF", 2) == 0) return "UTF-16BE";
    return NULL;
}

static fr_status convert_to_utf8(const char *encoding, fr_text *text, fr_error *error)
{
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        return fr_fail(error, FR_ERR_UNSUPPORTED, "this system cannot read %s", encoding);
    }
    const size_t capacity = text->size / 2 * 3; /* two bytes become three at most */
    char *converted = fr_alloc(capacity + 1, 1);
    fr_status status = converted ? FR_OK : fr_fail_memory(error);
    if (converted) {
        char *in = text->data;
        char *out = converted;
        size_t in_left = text->size;
        size_t out_left = capacity;
        iconv(converter, &in, &in_left, &out, &out_left);
        *out = '\0';
        fr_text_free(text);
        *text = (fr_text){converted, capacity - out_left};
        if (in_left) status = fail_encoding(encoding, text->data, text->size, error);
    }
    iconv_close(converter);
    return status;
}

static fr_status decode_text(fr_text *text, fr_error *error)
{
    const char *encoding = wide_encoding(text);
    if (encoding) FR_TRY(convert_to_utf8(encoding, text, error));
    if (text->size >= 3 && memcmp(text->data, "\xEF\xBB\xBF", 3) == 0) {
        text->size -= 3;
        memmove(text->data, text->data + 3, text->size + 1);
    }
    const size_t valid = fr_utf8_valid_prefix(text->data, text->size);
    return valid == text->size ? FR_OK : fail_encoding("UTF-8", text->data, valid, error);
}

fr_status fr_read_text(const char *path, size_t limit, fr_text *text, fr_error *error)
{
    FR_TRY(fr_read_bytes(path, limit, text, error));
    const fr_status status = decode_text(text, error);
    if (status != FR_OK) {
        fr_error_prefix(error, "%s", path ? path : FR_STANDARD_INPUT);
        fr_text_free(text);
    }
    return status;
}
