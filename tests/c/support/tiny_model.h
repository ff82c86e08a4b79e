/* tiny_model.h - models with random weights, small enough to run thousands of times. */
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

/* The path of the Llama's GGUF file, which is written on the first call. Its matrices mix many
 * types. */
const char *tiny_model_path(void);

/* Fails the test if it does not open. `tier` and `kv_type` may be NULL. */
fr_model *tiny_model_open(const char *tier, const char *kv_type);

/* The names of the other families' models, then NULL. Each has four layers. Windows are 40 or 70
 * long, and mixtures choose 3 of 8 experts. */
const char *tiny_family(size_t index);

/* Both also take "llama". */
const char *tiny_family_path(const char *name);
fr_model *tiny_model_open_family(const char *name, const char *tier, const char *kv_type);

/* Those two also take "glm4moe+mtp", "deepseek2+mtp" and "qwen35+mtp", which have an MTP layer, and
 * "qwen35+half", which has part of one. This opens "+mtp", which is such a layer for "glm4moe",
 * "+assistant", for "gemma4", or for any of the other families "+eagle", "+dflash", "+dspark" or
 * "+dflash2". */
fr_model *tiny_head_open(const fr_model *target, const char *name);

struct fr_gguf_writer;
void tiny_set_vocabulary(struct fr_gguf_writer *writer);

/* Some of its words are others. "qwen3+foreign" has it. So has "qwen35+foreign", with a context of
 * only 96. */
void tiny_set_foreign_vocabulary(struct fr_gguf_writer *writer);

/* Random tokens with repeats, so that there is something to guess from. */
void tiny_prompt(uint64_t seed, fr_token *tokens, size_t count);
