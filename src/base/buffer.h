/* buffer.h - a growing run of bytes, always NUL-terminated once it holds any. Start from {0}.
 *
 * Running out of memory sets `failed` and turns later appends into no-ops, so a writer checks once,
 * at the end. */
#pragma once

#include "base/error.h"

typedef struct fr_buffer {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
} fr_buffer;

void fr_buffer_append(fr_buffer *buffer, const void *bytes, size_t size);
void fr_buffer_puts(fr_buffer *buffer, const char *text);
void fr_buffer_putc(fr_buffer *buffer, char c);
void fr_buffer_printf(fr_buffer *buffer, const char *format, ...) FR_PRINTF(2, 3);
void fr_buffer_truncate(fr_buffer *buffer, size_t size);

/* The contents as a C string; "" when there are none. */
const char *fr_buffer_text(const fr_buffer *buffer);

/* Moves the contents into `text`, or reports that memory ran out. Leaves the buffer empty. */
fr_status fr_buffer_finish(fr_buffer *buffer, fr_text *text, fr_error *error);

void fr_buffer_free(fr_buffer *buffer);
