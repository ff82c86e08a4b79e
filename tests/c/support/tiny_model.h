/* tiny_model.h - a Llama with random weights, small enough to run thousands of times. */
#pragma once

#include "forerun.h"

enum {
    TINY_UNKNOWN = 0,
    TINY_BOS = 1,
    TINY_EOS = 2,
    TINY_FIRST_BYTE = 3,   /* token TINY_FIRST_BYTE + b is the byte b */
    TINY_VOCABULARY = 301, /* the rest are words and punctuation */
    TINY_CONTEXT = 1024,
};

/* The path of its GGUF file, which is written on the first call. Its matrices mix many types. */
const char *tiny_model_path(void);

/* Fails the test if it does not open. `tier` and `kv_type` may be NULL. */
fr_model *tiny_model_open(const char *tier, const char *kv_type);

/* Random tokens with repeats, so that there is something to guess from. */
void tiny_prompt(uint64_t seed, fr_token *tokens, size_t count);
