/* tower.h - a vision tower in a model's own files, as llama.cpp's converter would write it. */
#pragma once

#include "model/model.h"
#include "quantize/transfer.h"
#include "vision/tower.h"

/* Writes its keys and tensors, and then opens the uncommitted file and compares the two. */
fr_status fr_convert_tower(const fr_model *model, const fr_tower *tower, fr_transfer *transfer,
                           fr_pool *pool, const fr_quantize_options *options, fr_error *error);
