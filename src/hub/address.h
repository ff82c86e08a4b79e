/* address.h - a model's name as people type or paste it. */
#pragma once

#include "hub/repo.h"

typedef enum fr_hub_site { FR_NO_SITE, FR_HUGGING_FACE, FR_OLLAMA_REGISTRY } fr_hub_site;

typedef struct fr_hub_address {
    fr_hub_site site;    /* that the name itself speaks of */
    char name[PATH_MAX]; /* without that site, Ollama's "library/" or ":latest" */
} fr_hub_address;

/* Refuses an address on another site, and one of another revision than the newest. */
fr_status fr_hub_address_parse(const char *typed, fr_hub_address *address, fr_error *error);

/* Whether it is "owner/repo[:tag]" by the hub's rules. */
bool fr_hub_is_repository(const char *name);

/* What Ollama's registry calls a model. All is in lower case but the tag. */
typedef struct fr_registry_name {
    char owner[FR_HUB_LONGEST_NAME + 1];
    char model[FR_HUB_LONGEST_NAME + 1];
    char tag[FR_HUB_LONGEST_NAME + 1];
} fr_registry_name;

/* False unless `name` is "[namespace/]model[:tag]", and does not look like a file's. */
bool fr_registry_name_parse(const char *name, fr_registry_name *parsed);
