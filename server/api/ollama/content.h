/* content.h - a text with the images that Ollama lists beside it. */
#pragma once

#include "server/api/transcript.h"

/* Adds what `holder` has under `key` and "images" to the message being gathered. Images come first,
 * unless the text places them: `[img-N]` is the request's image N, from 0, and `[img]` is the first
 * of the others. `*earlier` counts the request's images. */
fr_status add_text_and_images(transcript *t, const fr_json *holder, const char *key,
                              size_t *earlier, fr_error *error);
