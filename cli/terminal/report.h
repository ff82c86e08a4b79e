/* report.h - all that the command writes. Results go to standard output, and the rest to standard
 * error.
 *
 * A terminal obeys control characters: they can rewrite the screen and set the clipboard. So there,
 * in text that a file or a model gave us, they are spelled out, as \x1b. Any other output gets the
 * bytes. */
#pragma once

#include <stdio.h>

#include "base/json_write.h"

enum { EXIT_FAILED = 1, EXIT_BAD_INPUT = 2, EXIT_INTERRUPTED = 130 };

#define NOTE_START "forerun: "

/* Keeps tabs and line ends. */
void write_text(FILE *out, const char *text, size_t size);

/* For what must stay on its line. */
void write_name(FILE *out, const char *name);

/* Writes the buffer and a newline to standard output, and frees it. */
fr_status print_line(fr_buffer *line, fr_error *error);
fr_status print_json(fr_json value, fr_error *error);

/* One line, which a terminal takes as text whatever it holds. Any thread may call it. */
void note(const char *format, ...) FR_PRINTF(1, 2);

typedef struct message_text {
    char text[2048];
} message_text;

/* The library names settings in backticks. This puts their flags in their place, but leaves what
 * the message quotes as it is. */
message_text with_flags(const char *message);

/* An fr_log_fn. */
void note_warning(void *unused, const char *warning);

/* Prints the error and returns its exit status. */
int report_error(const fr_error *error);

/* An fr_progress_fn. On a terminal it redraws one line, once the work has taken a moment.
 * Elsewhere it prints a line now and then, and one at the end. `unit` names what is counted, or
 * is NULL for bytes. */
bool show_progress(void *unit, const char *what, uint64_t done, uint64_t total);
void clear_progress(void);

typedef struct size_text {
    char text[32];
} size_text;

/* "1.5 GiB" */
size_text format_bytes(uint64_t bytes);

typedef struct placement_text {
    char text[320];
} placement_text;

/* What went where, for a model that has a GPU. */
placement_text format_placement(const fr_model_info *model);

/* "135 M" or "1.24 B" */
size_text format_count(uint64_t count);

/* "3 days ago" for seconds below 0, or else "4 minutes from now" */
size_text format_moment(double seconds);

/* Asks on the terminal. Only a yes is true. */
bool confirm(const char *question);
