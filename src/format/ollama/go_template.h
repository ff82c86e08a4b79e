/* go_template.h - what we can make of Ollama's templates, which are in Go's language. */
#pragma once

#include "base/buffer.h"

/* Appends Jinja that renders as Ollama does, unless the template deals with tools or reasoning, or
 * uses the rarer parts of Go's language. Then it returns false, and `jinja` is of no use. */
bool fr_go_template_translate(const char *go, fr_buffer *jinja);

/* The rest of the line from the first word that `go` writes and `jinja` lacks, or NULL. What it
 * writes for tools, reasoning and infilling does not count, since a family has its own way there.
 */
const char *fr_go_template_find_extra(const char *go, const char *jinja, size_t *size);
