#include "model/route_trace.h"

#include <stdio.h>

#include "base/alloc.h"

enum { NOT_RUN = -1, ID_TEXT = sizeof " 4095" };

struct fr_route_trace {
    fr_new_file *file;
    size_t layers;
    size_t chosen;
    int32_t *experts; /* [row][layer][chosen] */
    char *line;
    fr_status status;
    fr_error error;
};

static fr_status set_up(fr_route_trace *t, const char *path, const fr_mixture *first,
                        size_t max_rows, fr_error *error)
{
    t->chosen = first->rules.chosen;
    for (const fr_mixture *m = first; m; m = m->next) t->layers++;
    t->experts = fr_alloc(max_rows * t->layers, t->chosen * sizeof *t->experts);
    t->line = fr_alloc(t->layers * t->chosen + 1, ID_TEXT);
    if (!t->experts || !t->line) return fr_fail_memory(error);
    FR_TRY(fr_check_replaceable(path, "# routing trace", "a recorded routing trace", error));
    FR_TRY(fr_new_file_create(path, &t->file, error));
    char header[128];
    const int size = snprintf(header, sizeof header, "# routing trace, version 1\n%zu %zu %zu 0\n",
                              t->layers, first->rules.experts, t->chosen);
    return fr_new_file_write(t->file, header, (size_t)size, error);
}

fr_status fr_route_trace_create(const char *path, const fr_mixture *first, size_t max_rows,
                                fr_route_trace **trace, fr_error *error)
{
    *trace = NULL;
    fr_route_trace *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    const fr_status status = set_up(made, path, first, max_rows, error);
    if (status != FR_OK) {
        fr_route_trace_free(made);
        return status;
    }
    *trace = made;
    return FR_OK;
}

void fr_route_trace_free(fr_route_trace *trace)
{
    if (!trace) return;
    fr_new_file_close(trace->file);
    fr_free(trace->experts);
    fr_free(trace->line);
    fr_free(trace);
}

void fr_route_trace_note(fr_route_trace *trace, const fr_batch *batch, size_t layer,
                         const fr_routes *routes)
{
    const size_t chosen = trace->chosen;
    for (size_t row = 0, next = 0; row < batch->rows; row++) {
        const bool run =
            routes->rows == batch->rows || (next < routes->rows && batch->outputs[next] == row);
        int32_t *experts = trace->experts + (row * trace->layers + layer) * chosen;
        for (size_t i = 0; i < chosen; i++)
            experts[i] = run ? routes->experts[next * chosen + i] : NOT_RUN;
        next += run;
    }
}

void fr_route_trace_keep(fr_route_trace *trace, size_t row, bool prompt)
{
    if (trace->status != FR_OK) return;
    const size_t count = trace->layers * trace->chosen;
    char *end = trace->line;
    *end++ = prompt ? 'P' : 'D';
    for (size_t i = 0; i < count; i++)
        end += snprintf(end, ID_TEXT, " %d", trace->experts[row * count + i]);
    *end++ = '\n';
    trace->status =
        fr_new_file_write(trace->file, trace->line, (size_t)(end - trace->line), &trace->error);
}

fr_status fr_route_trace_finish(fr_route_trace *trace, fr_error *error)
{
    if (trace->status == FR_OK) return fr_new_file_commit(trace->file, error);
    if (error) *error = trace->error;
    return trace->status;
}
