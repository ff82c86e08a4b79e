/* vectors.h - what the routes that embed and rerank share. */
#pragma once

#include "server/job.h"

enum { MAX_INPUTS = 16384 };

/* Checks that the job's model embeds or reranks, and reads `truncate` and `prompt_name`. */
fr_status read_vector_options(job *j, fr_embedding_options *options, fr_error *error);

/* A text without U+0000, which stays as it was if the body lacks it. */
fr_status get_name(job *j, const char *key, const char **name, fr_error *error);

/* Room for the inputs under `key`, in the job's arena. */
fr_status make_inputs(job *j, const char *key, size_t count, fr_embedding_input **inputs,
                      fr_error *error);

/* Leaves the job an embedding, for which `write` makes the reply. */
fr_status start_embedding(job *j, const fr_embedding_input *inputs, size_t count,
                          const fr_embedding_options *options, void (*write)(job *j),
                          fr_error *error);

/* All of those for the field `key`: a text, an array of token ids, or a list of either. Vectors get
 * the job's `vector_norm`. */
fr_status embed_field(job *j, const char *key, void (*write)(job *j), fr_error *error);

/* llama-server's `embd_normalize`, into the job's `vector_norm`. */
fr_status read_norm(job *j, fr_error *error);

/* Refuses a model that gives a vector for each token. */
fr_status check_pooled(const job *j, fr_error *error);

/* As an array of numbers, or with `base64` as the text of its little-endian floats. */
void put_vector(job *j, const char *key, size_t index, bool base64);

/* The members `model`, `object` and `usage` of OpenAI's lists, and the warnings. */
void put_list_header(job *j);
