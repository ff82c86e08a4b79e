/* serve_models.h - how `serve` without a model opens and closes those that requests name. */
#pragma once

#include <stdatomic.h>

#include "cli/commands/commands.h"
#include "server/server.h"

/* Start from {.a}. It must outlive the server. */
typedef struct model_opener {
    arguments *a;
    fr_host *host;
    uint64_t budget;
    uint64_t device_budget;
    size_t parts;
    atomic_bool failed_to_save;
} model_opener;

/* Of the server, with its models and its requests. */
uint64_t whole_budget(const arguments *a);

/* Fills in the budget and the functions of a source that has its other options. */
fr_status start_opener(model_opener *o, model_source *source, fr_error *error);
void stop_opener(model_opener *o);
