/* text.h - from the bytes that editors save to the text that they mean. */
#pragma once

#include <string.h>

#include "base/error.h"

/* Makes `text` UTF-8 without a byte-order mark. UTF-16 and UTF-32 with a mark are converted. No
 * other encoding is guessed at, and a zero byte is refused: the error names the line and the likely
 * cause, and `text` is then fit only to be freed. Line ends are kept. */
fr_status fr_text_decode(fr_text *text, fr_error *error);

/* Turns CRLF and a lone CR into LF. */
void fr_text_unify_line_ends(fr_text *text);

/* Copies text to `out` with its control characters and invalid bytes spelled out, as in \x1b, since
 * a terminal obeys them. `keep_layout` spares tabs and line ends. It stops at the first character
 * that might not fit before the NUL, and returns how many bytes it has read. */
size_t fr_text_escape(char *out, size_t capacity, const char *text, size_t size, bool keep_layout);

/* Reads whole numbers with commas between them, as in "2,16,29". Returns their count, or 0 if the
 * list holds anything else, or more than `most`. */
size_t fr_text_numbers(const char *list, int64_t *numbers, size_t most);

static inline bool fr_text_starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static inline bool fr_text_ends_with(const char *text, const char *end)
{
    const size_t size = strlen(text), end_size = strlen(end);
    return size >= end_size && strcmp(text + size - end_size, end) == 0;
}
