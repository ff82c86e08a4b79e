/* viewer.h - an engine's work on images: it encodes the views that its requests are about to read,
 * and keeps the latest. See docs/internals/scheduling.md. For the engine's thread only. */
#pragma once

#include "engine/request.h"

/* The bytes that a viewer gets of what is left beside such a runner, its tower's included. */
uint64_t fr_viewer_claim(const fr_model *model, fr_runner_size size, size_t context);

/* Of that room, what it needs to have its usual share. */
uint64_t fr_viewer_least_room(const fr_model *model);

/* It loads nothing yet. NULL when out of memory. */
fr_viewer *fr_viewer_create(const fr_model *model, uint64_t bytes, fr_pool *pool,
                            fr_engine_stats *stats);
void fr_viewer_free(fr_viewer *viewer);

/* Refuses a view that could never be encoded within its bytes. */
fr_status fr_viewer_check(const fr_viewer *viewer, const fr_prompt *prompt, fr_error *error);

/* The first position past what a sequence has read whose row is not at hand, or SIZE_MAX. */
size_t fr_viewer_reach(fr_viewer *viewer, fr_sequence *s);

/* Gives a row of a span its embedding, which must be at hand, and lasts until the viewer's step. */
void fr_viewer_fill(fr_viewer *viewer, fr_sequence *s, fr_input_row *row);

/* Does some tens of milliseconds of what the running sequences need next, if it can. A failure
 * ends the request that it was for. */
fr_status fr_viewer_step(fr_viewer *viewer, fr_sequence *queue, bool *worked, fr_error *error);
