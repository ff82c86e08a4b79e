/* templates.h - a Jinja template for a model from Ollama, whose files often have none. */
#pragma once

#include "format/ollama/keys.h"

/* Takes the file's own, our own for its family, or a translation of the manifest's Go template. If
 * none says all that the Go template does, it takes one that refuses every chat. */
void fr_ollama_choose_template(fr_keys *keys);
