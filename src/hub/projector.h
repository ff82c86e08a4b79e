/* projector.h - the file that holds a GGUF model's vision tower, which llama.cpp calls mmproj. */
#pragma once

#include "hub/names.h"

/* Finds it in the model's folder, or in Ollama's manifest. It goes by names alone, and uses no
 * network. `*path` lives in the arena, and is NULL if the model has none. Any failure but
 * FR_ERR_MEMORY says why images cannot be read, as when several files fit or one has not been
 * downloaded, and is no reason to refuse text. */
fr_status fr_hub_find_projector(fr_arena *arena, const char *model, const char **path,
                                fr_error *error);
