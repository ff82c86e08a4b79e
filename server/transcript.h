/* transcript.h - rewrites another API's conversation as an OpenAI-style chat request. */
#pragma once

#include "job.h"

/* Start from {0}. One message is gathered at a time. */
typedef struct transcript {
    fr_buffer request;
    const char *role;       /* NULL while there is none */
    const fr_json *call_id; /* that a tool's message answers */
    fr_buffer text;
    fr_buffer reasoning;
    fr_buffer calls;
} transcript;

/* Ends the message before it. */
void start_message(transcript *t, const char *role);

/* Separate texts in one message go on separate lines, but an assistant's are one reply. */
void add_text(transcript *t, const char *text, size_t size);
void add_call(transcript *t, const fr_json *id, const fr_json *name, const char *arguments,
              size_t size);

/* Ends the messages. What is then put to `request` becomes its other members. */
void end_messages(transcript *t);

void put_tool(transcript *t, const fr_json *tool, const fr_json *parameters);
void put_schema(transcript *t, const fr_json *schema);

/* Has `write` fill a transcript from the job's body, and makes that the job's prompt. */
fr_status read_transcript(job *j, fr_status (*write)(const fr_json *, transcript *, fr_error *),
                          fr_error *error);

fr_status transcribe_messages(const fr_json *body, transcript *t, fr_error *error);
fr_status transcribe_responses(const fr_json *body, transcript *t, fr_error *error);
