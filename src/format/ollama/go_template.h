/* go_template.h - what we can make of Ollama's templates, which are in Go's language. */
#pragma once

#include "base/buffer.h"

/* What the Jinja is given. */
typedef enum fr_go_use {
    FR_GO_CHAT,     /* what any chat template is */
    FR_GO_GENERATE, /* the strings `system`, `prompt` and `suffix` */
} fr_go_use;

/* Appends Jinja that renders as Ollama does. It names the action that it cannot translate, which is
 * any that deals with tools or reasoning, or uses the rarer parts of Go's language. */
fr_status fr_go_template_translate(const char *go, fr_go_use use, fr_buffer *jinja,
                                   fr_error *error);

/* The rest of the line from the first word that `go` writes and `jinja` lacks, or NULL. What it
 * writes for tools, reasoning and infilling does not count, since a family has its own way there.
 */
const char *fr_go_template_find_extra(const char *go, const char *jinja, size_t *size);
