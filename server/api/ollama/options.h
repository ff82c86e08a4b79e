/* options.h - Ollama's `options` and `format`, as the settings that every API has. */
#pragma once

#include "server/job.h"

/* How a prompt may be cut. */
typedef struct truncation {
    bool allowed;
    size_t most;   /* tokens that a prompt may have */
    size_t target; /* and that a longer one is cut to, which leaves room for the answer */
    size_t kept;   /* at the start of a prompt that has no messages */
} truncation;

/* Gives the job a body with these at its top level, and reads its settings from that. */
fr_status read_ollama_settings(job *j, truncation *cut, fr_error *error);
