/* request.h - what all the APIs read from a body: settings, then prompts, and warnings on the way.
 */
#pragma once

#include "server/job.h"

/* Lays the body's fields over the job's options, and reads what it wants reported. */
fr_status read_settings(job *j, fr_error *error);

/* Its parts for `lora` and `id_slot`, in llama/. */
fr_status read_loras(job *j, fr_error *error);
fr_status read_slot(job *j, fr_error *error);

/* From the URL's query. `*value` is NULL if it is not there. */
fr_status get_parameter(job *j, const char *name, const char **value, fr_error *error);

/* `n`, for the APIs that have choices. */
fr_status read_copies(job *j, fr_error *error);

/* The prompt and the grammar of the job's `chat`. */
fr_status read_chat(job *j, fr_error *error);

/* From the body's `prompt`: a text, an array of ids and texts, or a list of either. `flags` are
 * fr_tokenize's. */
fr_status read_prompts(job *j, unsigned flags, fr_error *error);

/* One text, or one array of ids and texts. `flags` are fr_tokenize's. */
fr_status tokenize_value(job *j, const fr_json *value, unsigned flags, prompt *p, fr_error *error);

/* `grammar`, `json_schema` or `response_format`, with any triggers. */
fr_status read_constraint(job *j, fr_error *error);

/* Adds a sentence to the reply's warnings, once: of what a request asked for and does not get,
 * where refusing it would do more harm. */
void warn(job *j, const char *format, ...) FR_PRINTF(2, 3);

/* Warns if the object has `key`, which this server does not act on. */
void warn_of_field(job *j, const fr_json *object, const char *key);

/* Warns if a response's format has a description, since only its schema is used. */
void warn_of_format(job *j, const fr_json *format);
