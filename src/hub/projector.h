/* projector.h - the file that holds a GGUF model's vision tower, which llama.cpp calls mmproj. */
#pragma once

#include "hub/names.h"

/* Files, all named from one folder, where they need not be yet. */
typedef struct fr_hub_shelf {
    const char *root;
    const char *repo; /* whose files they are, or "" */
    const fr_hub_listing *files;
} fr_hub_shelf;

/* Which of the shelf's files is the projector of the one named `model`, or NULL for none. It fails,
 * with FR_ERR_NOT_FOUND, only if the names leave that open. */
fr_status fr_hub_pick_projector(fr_hub_shelf shelf, const char *model, const fr_hub_file **picked,
                                fr_error *error);

/* Finds it in the model's folder or snapshot, or in Ollama's manifest. It goes by names alone, and
 * uses no network. `*path` lives in the arena, and is NULL if the model has none. Any failure but
 * FR_ERR_MEMORY says why images cannot be read, as when several files fit or one has not been
 * downloaded, and is no reason to refuse text. */
fr_status fr_hub_find_projector(fr_arena *arena, const char *model, const char **path,
                                fr_error *error);
