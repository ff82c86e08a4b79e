/* open.h - the seam at which what Ollama stores becomes a checkpoint like llama.cpp's. */
#pragma once

#include "format/checkpoint.h"

/* Among a tokenizer's named templates, this one is JSON: {"system": TEXT, "messages": [...]}. */
#define FR_OPENING_TURNS "ollama_opening"

bool fr_is_manifest(const char *path);

/* Reads the checkpoint's path as a manifest, and opens the GGUF files that it names. */
fr_status fr_ollama_read(fr_checkpoint *checkpoint, bool with_tensors, fr_error *error);

/* For every GGUF checkpoint. It renames the keys and tensors of Ollama's own conversions, and adds
 * what a manifest says as the keys that would say it. */
fr_status fr_ollama_translate(fr_checkpoint *checkpoint, fr_error *error);
