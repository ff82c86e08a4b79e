/* ollama.h - stores in Ollama's layout: its own, which is only ever read, and the one that we pull
 * into. format/ollama/manifest.h describes the layout. */
#pragma once

#include "format/ollama/manifest.h"
#include "hub/local.h"

#define FR_OLLAMA_HOST "registry.ollama.ai"

/* In our own store, this stands for the host of a manifest whose layers have not all arrived. */
#define FR_UNFINISHED "unfinished"

/* The folder of our own store. Creates nothing. */
fr_status fr_ollama_own_store(char root[PATH_MAX], fr_error *error);

/* Fails if a later release has changed the layout of our own store. With `creates`, a new one gets
 * the record that says which it has. */
fr_status fr_ollama_check_version(const char *root, bool creates, fr_error *error);

/* Names each manifest from `root`. */
fr_status fr_ollama_list(fr_arena *arena, const char *root, fr_hub_listing *names, fr_error *error);

/* `source` is FR_STORE_PULLED or FR_STORE_OLLAMA. */
fr_status fr_ollama_stock(fr_hub_stock *stock, fr_store_source source, fr_error *error);

/* If `model` is a manifest, or leads to the blob of one, gives the blob of its layer of that
 * kind. Otherwise `*blob` is NULL. */
fr_status fr_ollama_find_layer(fr_arena *arena, const char *model, fr_blob_kind kind,
                               const char **blob, fr_error *error);
