/* route_trace.h - records which experts each token took, in the format that replays read. */
#pragma once

#include "backend/experts.h"

typedef struct fr_route_trace fr_route_trace;

fr_status fr_route_trace_create(const char *path, const fr_mixture *first, size_t max_rows,
                                fr_route_trace **trace, fr_error *error);

/* Leaves no file unless it was finished. */
void fr_route_trace_free(fr_route_trace *trace);

/* Remembers a layer's routes until the next pass. They are for every row of the batch, or for its
 * outputs alone. */
void fr_route_trace_note(fr_route_trace *trace, const fr_batch *batch, size_t layer,
                         const fr_routes *routes);

/* Writes the line of one row of the last pass. A failure waits for `finish`. */
void fr_route_trace_keep(fr_route_trace *trace, size_t row, bool prompt);

fr_status fr_route_trace_finish(fr_route_trace *trace, fr_error *error);
