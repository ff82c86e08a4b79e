#include "cli/terminal/table.h"

#include <assert.h>
#include <string.h>
#include <utf8proc.h>

#include "base/alloc.h"
#include "base/text.h"
#include "base/utf8.h"

enum { GAP = 3, LONGEST_CELL = 1024 };

static size_t width_of(const char *text)
{
    size_t width = 0;
    uint32_t c = 0;
    const char *end = text + strlen(text);
    for (size_t size; text < end && (size = fr_utf8_decode(text, (size_t)(end - text), &c));
         text += size)
        width += (size_t)utf8proc_charwidth((int32_t)c);
    return width;
}

void add_row(table *t, const char *const *cells)
{
    assert(t->columns <= MAX_COLUMNS);
    t->failed |= !FR_RESERVE(t->cells, t->capacity, t->count + t->columns);
    for (size_t i = 0; i < t->columns && !t->failed; i++) {
        char safe[LONGEST_CELL] = "";
        fr_text_escape(safe, sizeof safe, cells[i], strlen(cells[i]), false);
        t->cells[t->count] = fr_arena_text(&t->arena, safe, strlen(safe));
        t->failed = !t->cells[t->count++];
        t->widths[i] = FR_MAX(t->widths[i], width_of(safe));
    }
}

fr_status print_table(table *t, FILE *out, fr_error *error)
{
    for (size_t i = 0; i < t->count && !t->failed; i++) {
        const size_t column = i % t->columns;
        const size_t padding = t->widths[column] + GAP - width_of(t->cells[i]);
        if (column + 1 < t->columns) fprintf(out, "%s%*s", t->cells[i], (int)padding, "");
        if (column + 1 == t->columns) fprintf(out, "%s\n", t->cells[i]);
    }
    fr_free(t->cells);
    fr_arena_free(&t->arena);
    return t->failed ? fr_fail_memory(error) : FR_OK;
}
