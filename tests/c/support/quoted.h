/* quoted.h - JSON in C strings, without the backslashes. */
#pragma once

#include "base/buffer.h"

/* Appends `text` with its single quotes made double. */
static inline void put_json(fr_buffer *out, const char *text)
{
    for (; *text; text++) fr_buffer_append(out, *text == '\'' ? "\"" : text, 1);
}
