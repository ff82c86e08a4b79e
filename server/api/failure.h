/* failure.h - an error in the shape that each API's clients expect. */
#pragma once

#include "base/buffer.h"
#include "base/quota.h"

typedef enum dialect { OPENAI, ANTHROPIC, LLAMA, OLLAMA } dialect;

typedef struct failure {
    int status;
    const char *message;
    size_t prompt_count; /* not 0 if the prompt overflows `context` */
    int32_t context;
    const char *param; /* for OpenAI's clients; either may be NULL */
    const char *code;
} failure;

/* Sets the message, and is the HTTP status. */
#define REFUSE(why, status, ...) (fr_error_set(why, FR_ERR_ARGUMENT, __VA_ARGS__), status)

/* Clients retry a 5xx, so whatever the request can cause is a 400. */
int http_status(fr_status status);

/* The status for a quota that has refused something. */
int explain_refusal(const fr_quota *quota, fr_error *why);

void write_failure(fr_buffer *out, dialect d, const failure *f);
