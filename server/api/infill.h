/* infill.h - prompts for filling in the middle, as editors ask for autocomplete. */
#pragma once

#include "server/job.h"

bool infill_supported(const fr_tokenizer *tokenizer);

/* The plain prompt for the text between these two. The caller frees it. */
fr_status infill_prompt(const fr_tokenizer *tokenizer, const char *prefix, size_t prefix_size,
                        const char *suffix, size_t suffix_size, fr_tokens *tokens, fr_error *error);

/* read_prompts, where each is a prefix if the body has a `suffix`. */
fr_status read_prompts_and_suffix(job *j, fr_error *error);

/* The prompt of llama-server's /infill, once the job has its settings. */
fr_status read_infill_fields(job *j, fr_error *error);
