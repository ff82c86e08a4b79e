/* truncate.h - shortens a prompt whose request allows that, and says so in its warnings. */
#pragma once

#include "server/api/ollama/options.h"

/* Drops the oldest messages of the job's `chat`, but neither system messages nor the last. If that
 * is not enough, the last loses its start. One that has images stays whole. */
fr_status truncate_chat(job *j, const truncation *cut, fr_error *error);

/* Drops the tokens that follow the first few. */
fr_status truncate_tokens(job *j, const truncation *cut, prompt *p, fr_error *error);
