/* tensors.h - which tensors a model's file gets, and where their rows come from. */
#pragma once

#include "quantize/conversion.h"
#include "quantize/transfer.h"

/* A GGUF file's tensors keep their names and shapes, and a folder's get those of llama.cpp's
 * converter. `rounded` is NULL, or will have any rows that calibration makes for each of the
 * checkpoint's tensors. */
fr_status fr_plan_tensors(const fr_conversion *conversion, uint8_t *const *rounded,
                          fr_transfer *transfer, fr_error *error);
