/* projector.h - keeps a model's vision tower, in a file beside the one that it is written to. */
#pragma once

#include "model/model.h"
#include "quantize/transfer.h"

/* Writes all of mmproj-NAME.gguf, for the `output` NAME.gguf, but leaves `*writer` for the caller
 * to commit and close. That stays NULL if the model cannot see, or if that is its projector
 * already. */
fr_status fr_projector_write(const fr_model *model, const char *output, fr_pool *pool,
                             const fr_quantize_options *options, fr_gguf_writer **writer,
                             fr_error *error);
