/* ollama.h - Ollama's store, which is only ever read.
 *
 *   blobs/sha256-HEX                        each layer
 *   manifests[-v2]/HOST/NAMESPACE/NAME/TAG  a model's layers, or a list of such manifests */
#pragma once

#include "hub/repo.h"

/* If `model` leads to a blob, gives that of the draft layer which a manifest pairs it with.
 * Otherwise `*drafter` is NULL. */
fr_status fr_ollama_find_drafter(fr_arena *arena, const char *model, const char **drafter,
                                 fr_error *error);
