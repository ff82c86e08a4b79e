/* chat_cases.h - what the drivers of chats share: a JSON array of cases on each line of standard
 * input, and a line of JSON for each case on standard output.
 *
 * A case has "request", "template" or "model", and perhaps the other options of a chat. */
#pragma once

#include "base/json.h"

/* On success, appends the line's members after its "status". */
typedef fr_status (*chat_case_fn)(const fr_chat *chat, const char *request, const fr_json *test,
                                  fr_buffer *out, fr_error *error);

/* Returns the program's exit status. */
int run_chat_cases(chat_case_fn run);

/* Appends `before`, and the text as a JSON string. */
void write_field(fr_buffer *out, const char *before, const char *text, size_t size);

/* Appends the members "text" and "tokens". */
void write_prompt(fr_buffer *out, const char *text, size_t size, const fr_token *ids, size_t count);
