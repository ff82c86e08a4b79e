#include "base/buffer.h"

#include <string.h>

#include "base/alloc.h"
#include "base/c_locale.h"

/* Makes room for `extra` more bytes and the NUL. */
static bool make_room(fr_buffer *buffer, size_t extra)
{
    if (buffer->failed) return false;
    buffer->failed = extra >= SIZE_MAX - buffer->size ||
                     !FR_RESERVE(buffer->data, buffer->capacity, buffer->size + extra + 1);
    return !buffer->failed;
}

void fr_buffer_append(fr_buffer *buffer, const void *bytes, size_t size)
{
    if (!make_room(buffer, size)) return;
    if (size) memcpy(buffer->data + buffer->size, bytes, size);
    buffer->size += size;
    buffer->data[buffer->size] = '\0';
}

void fr_buffer_puts(fr_buffer *buffer, const char *text)
{
    fr_buffer_append(buffer, text, strlen(text));
}

void fr_buffer_putc(fr_buffer *buffer, char c)
{
    fr_buffer_append(buffer, &c, 1);
}

void fr_buffer_printf(fr_buffer *buffer, const char *format, ...)
{
    char small[256];
    va_list arguments;
    va_start(arguments, format);
    const int length = fr_c_vsnprintf(small, sizeof small, format, arguments);
    va_end(arguments);

    if (length < 0) {
        buffer->failed = true;
    } else if ((size_t)length < sizeof small) {
        fr_buffer_append(buffer, small, (size_t)length);
    } else if (make_room(buffer, (size_t)length)) {
        va_start(arguments, format);
        fr_c_vsnprintf(buffer->data + buffer->size, (size_t)length + 1, format, arguments);
        va_end(arguments);
        buffer->size += (size_t)length;
    }
}

void fr_buffer_truncate(fr_buffer *buffer, size_t size)
{
    if (size >= buffer->size) return;
    buffer->size = size;
    buffer->data[size] = '\0';
}

const char *fr_buffer_text(const fr_buffer *buffer)
{
    return buffer->data ? buffer->data : "";
}

fr_status fr_buffer_finish(fr_buffer *buffer, fr_text *text, fr_error *error)
{
    *text = (fr_text){0};
    fr_buffer_puts(buffer, ""); /* an empty text has its NUL too */
    if (buffer->failed) {
        fr_buffer_free(buffer);
        return fr_fail_memory(error);
    }
    *text = (fr_text){buffer->data, buffer->size};
    *buffer = (fr_buffer){0};
    return FR_OK;
}

void fr_buffer_free(fr_buffer *buffer)
{
    if (!buffer) return;
    fr_free(buffer->data);
    *buffer = (fr_buffer){0};
}

void fr_text_free(fr_text *text)
{
    if (!text) return;
    fr_free(text->data);
    *text = (fr_text){0};
}

void fr_tokens_free(fr_tokens *tokens)
{
    if (!tokens) return;
    fr_free(tokens->ids);
    *tokens = (fr_tokens){0};
}
