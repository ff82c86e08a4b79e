/* utf8.h - reading and writing single characters. */
#pragma once

#include "base/buffer.h"

enum { FR_REPLACEMENT_CHARACTER = 0xFFFD };

/* Reads the character at `text` and returns its length, or 0 if no valid one starts there. */
size_t fr_utf8_decode(const char *text, size_t size, uint32_t *code_point);

void fr_utf8_append(fr_buffer *buffer, uint32_t code_point);

/* The length of the longest prefix that is valid UTF-8. */
size_t fr_utf8_valid_prefix(const char *text, size_t size);
