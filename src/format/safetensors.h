/* safetensors.h - reads the header of one safetensors file: a length, then that much JSON. */
#pragma once

#include "format/checkpoint.h"

/* Appends the file and its tensors to the checkpoint's. Errors name the file. */
fr_status fr_safetensors_read(fr_checkpoint *checkpoint, const char *path, fr_error *error);
