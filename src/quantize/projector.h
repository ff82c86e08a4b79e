/* projector.h - keeps a model's vision tower, in a file beside the one that it is written to. */
#pragma once

#include "model/model.h"
#include "quantize/transfer.h"

/* Where that file goes: mmproj-NAME.gguf, for NAME.gguf. NULL when out of memory. */
char *fr_projector_path(fr_arena *arena, const char *output);

/* Writes all of it, but leaves `*writer` for the caller to commit and close. That stays NULL if the
 * model cannot see as it is, or if `path` is its projector already. */
fr_status fr_projector_write(const fr_model *model, const char *path, fr_pool *pool,
                             const fr_quantize_options *options, fr_gguf_writer **writer,
                             fr_error *error);
