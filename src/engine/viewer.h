/* viewer.h - an engine's work on images: it encodes the views that its requests are about to read,
 * and keeps the latest. See docs/internals/scheduling.md. For the engine's thread only. */
#pragma once

#include "engine/request.h"

/* What it needs for its tower and a phone's photo, or less if the budget is small. */
uint64_t fr_viewer_usual_bytes(const fr_model *model);

/* How much of `room` it has use for: none if that would not hold a small view. */
uint64_t fr_viewer_bytes_within(const fr_model *model, size_t context, size_t threads,
                                uint64_t room);

/* It loads nothing yet. NULL when out of memory. */
fr_viewer *fr_viewer_create(const fr_model *model, uint64_t bytes, fr_pool *pool,
                            fr_engine_stats *stats);
void fr_viewer_free(fr_viewer *viewer);

/* Refuses a picture that could never be decoded and encoded within its bytes. */
fr_status fr_viewer_check(const fr_viewer *viewer, const fr_prompt *prompt, fr_error *error);

/* The first position past what a sequence has read whose row is not at hand, or SIZE_MAX. */
size_t fr_viewer_reach(fr_viewer *viewer, fr_sequence *s);

/* Gives a row of a span its embedding, which must be at hand, and lasts until the viewer's step. */
void fr_viewer_fill(fr_viewer *viewer, fr_sequence *s, fr_input_row *row);

/* Does some tens of milliseconds of what the running sequences need next, if it can. A failure
 * ends the request that it was for. */
fr_status fr_viewer_step(fr_viewer *viewer, fr_sequence *queue, bool *worked, fr_error *error);

/* Drops an owner's views of a text, except those that a running sequence is about to read. */
void fr_viewer_forget(fr_viewer *viewer, fr_sequence *queue, uint64_t owner, fr_kv_key key);
