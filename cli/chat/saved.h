/* saved.h - a conversation in a file: see docs/reference/formats.md. */
#pragma once

#include <limits.h>

#include "cli/chat/conversation.h"

/* A name with a slash, or that ends in .json, is a path. Any other is kept in the user's data. */
fr_status path_of_chat(const char *name, char path[PATH_MAX], fr_error *error);

/* Fails if there is a file that is neither empty nor a saved chat. */
fr_status look_for_chat(const char *path, bool *is_there, fr_error *error);

fr_status save_chat(const conversation *c, const char *model, const char *path, fr_error *error);

/* Fills a conversation that is {0}, and that must be freed even if this fails. `*model`, which it
 * was held with, lives in its arena and may be NULL. */
fr_status load_chat(const char *path, conversation *c, const char **model, fr_error *error);
