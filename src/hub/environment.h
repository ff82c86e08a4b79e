/* environment.h - the variables that huggingface_hub reads, with the meanings that it gives them.
 * An empty variable counts as unset. */
#pragma once

#include "hub/repo.h"

typedef struct fr_hub_network {
    char endpoint[PATH_MAX]; /* without a final slash */
    const char *token;       /* this and the next two may be NULL */
    const char *ca_file;
    const char *ca_folder;
    long stall_seconds;
    bool token_was_refused; /* with 401, after which requests go without it */
} fr_hub_network;

bool fr_hub_env_offline(void);

/* `name`, which starts with a slash, under XDG_CACHE_HOME or else ~/.cache. */
fr_status fr_hub_env_user_cache(char out[PATH_MAX], const char *name, fr_error *error);

fr_status fr_hub_env_cache(char folder[PATH_MAX], fr_error *error);

/* Ollama's registry is at FORERUN_REGISTRY, if that is set, and gets no token. */
fr_status fr_hub_env_network(fr_arena *arena, bool is_registry, fr_hub_network *network,
                             fr_error *error);
