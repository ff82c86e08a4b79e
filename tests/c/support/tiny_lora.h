/* tiny_lora.h - random adapters for the tiny models. */
#pragma once

#include "forerun.h"
#include "format/types.h"

/* Changes the attention, DeltaNet, dense and output layers of a GGUF model. The rank is also the
 * seed. Fails the test if it does not open. */
fr_lora *tiny_lora_open(const fr_model *model, size_t rank, uint32_t type);
