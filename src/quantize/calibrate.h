/* calibrate.h - rounds a model's matrices to suit the inputs that they get on its own writing. */
#pragma once

#include "model/model.h"

/* `described` need not be loaded. The layers' matrices, but for values, get their rows in Q4_0 and
 * in their stored order, at their tensors' indices in `rounded`. The caller frees those, also after
 * a failure. */
fr_status fr_calibrate(const fr_model *described, const fr_quantize_options *options, fr_pool *pool,
                       uint8_t **rounded, fr_error *error);
