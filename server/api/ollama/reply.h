/* reply.h - how Ollama's API spells an answer. */
#pragma once

#include "server/job.h"

enum { IMAGES_IN_CONTEXT = -2 }; /* marks where a reply's `context` has lost its images */

extern const framing JSON_LINES;
extern const api OLLAMA_CHAT, OLLAMA_GENERATE;

/* Keeps what the reply needs of the body, and starts its clock. */
fr_status start_reply(job *j, fr_error *error);

/* The whole reply to a request that only loads or unloads. */
void write_empty_reply(job *j, const api *kind, const char *reason);

/* Members of a reply that has been started: the model as the client named it, and how long the
 * request and the model's loading have taken. */
void put_model_name(job *j);
void put_durations(job *j);

/* A time as RFC 3339 spells it. */
void put_time(fr_json_writer *out, const char *key, int64_t seconds);
