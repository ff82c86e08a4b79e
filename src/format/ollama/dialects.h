/* dialects.h - Ollama converts the newer families itself, into GGUF files whose keys and tensors
 * differ from llama.cpp's. This makes them llama.cpp's, without touching a weight. */
#pragma once

#include "format/ollama/keys.h"

/* Changes nothing in any other file. */
fr_status fr_translate_dialect(fr_keys *keys, fr_error *error);
