/* trace.h - the scores that a model gave to every row that ran during some answers.
 *
 * A trace is scratch data, laid out as in memory: a header, the script, and then the rows. */
#pragma once

#include <stdio.h>

#include "base/file.h"
#include "base/hash_table.h"
#include "draft/speculator.h"

typedef struct trace {
    FILE *out; /* while it is being recorded */

    fr_file *file;
    const char *script; /* a line for each setting, as NAME=VALUE, and then for each request */
    size_t vocabulary;
    const uint8_t *rows;
    fr_hash_table index;
} trace;

fr_status trace_create(trace *t, const char *path, const char *script, fr_error *error);

/* `text` is a hash of all tokens up to the row's own. */
fr_status trace_write(trace *t, uint64_t text, fr_logits *logits, fr_candidates *scratch,
                      fr_error *error);

fr_status trace_open(trace *t, const char *path, fr_error *error);

/* False if that row never ran, and then no token has a score. */
bool trace_read(const trace *t, uint64_t text, float *logits, size_t vocabulary);

/* False if what was written did not reach the file. */
bool trace_close(trace *t);
