/* editor.h - reads messages from the terminal, with line editing and history. */
#pragma once

#include "base/error.h"

typedef struct editor editor;

fr_status open_editor(editor **opened, fr_error *error);
void close_editor(editor *e);

/* Where in a message's first line a """ would open a text. */
typedef size_t text_start_fn(const char *line);

/* The next message that is not blank, or NULL at the end of input. It lasts until the next call.
 * A line that ends in a backslash goes on, a paste stays one message, and Ctrl-C starts over.
 * A text between """ may have any lines, and comes without those marks. `is_quoted` tells whether
 * it is the whole message. */
const char *read_message(editor *e, text_start_fn *text_start, bool *is_quoted);
