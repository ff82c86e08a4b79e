/* registry.h - pulls a model from Ollama's registry into our own store. */
#pragma once

#include "hub/address.h"

/* Gives the path of its manifest, which is written last, so a model is there whole or not at all.
 */
fr_status fr_registry_pull(fr_hub_job *job, const fr_registry_name *name, char path[PATH_MAX],
                           fr_error *error);
