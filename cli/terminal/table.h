/* table.h - columns of text, as `list` and `ps` print them. */
#pragma once

#include <stdio.h>

#include "base/arena.h"
#include "base/error.h"

enum { MAX_COLUMNS = 8 };

/* Set `columns`, and leave the rest 0. */
typedef struct table {
    size_t columns;
    size_t widths[MAX_COLUMNS];
    const char **cells;
    size_t count;
    size_t capacity;
    fr_arena arena;
    bool failed;
} table;

/* Copies one text for each column. Control characters are spelled out even in a pipe, where a line
 * end in a name would pass for another row. */
void add_row(table *t, const char *const *cells);

#define ADD_ROW(t, ...) add_row(t, (const char *const[MAX_COLUMNS]){__VA_ARGS__})

/* Also frees it. */
fr_status print_table(table *t, FILE *out, fr_error *error);
