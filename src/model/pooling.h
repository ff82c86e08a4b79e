/* pooling.h - what makes a model an embedder or a reranker: how a text's last hidden states become
 * one row, and the dense layers that make a vector or a score of that. */
#pragma once

#include "model/load/binder.h"

typedef enum fr_model_kind { FR_GENERATES, FR_EMBEDS, FR_RERANKS } fr_model_kind;

/* Numbered as in GGUF. To rank is to take an encoder's first token, or a decoder's last. */
typedef enum fr_pooling_mode {
    FR_POOL_NONE,
    FR_POOL_MEAN,
    FR_POOL_CLS,
    FR_POOL_LAST,
    FR_POOL_RANK,
} fr_pooling_mode;

enum { FR_MAX_DENSE_LAYERS = 4 };

/* The question that Qwen3-Reranker was trained to answer. */
#define FR_RERANK_TASK "Given a web search query, retrieve relevant passages that answer the query"
#define FR_RERANK_QUESTION \
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query " \
    "and the Instruct provided. Note that the answer can only be \"yes\" or \"no\".<|im_end|>\n" \
    "<|im_start|>user\n<Instruct>: " FR_RERANK_TASK "\n<Query>: {query}\n<Document>: {document}" \
    "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"

/* What our GGUF files keep of a folder, and llama.cpp's do not. */
#define FR_MAX_TOKENS_KEY "forerun.embedding.max_tokens"
#define FR_PROMPT_NAMES_KEY "forerun.embedding.prompt_names"
#define FR_PROMPTS_KEY "forerun.embedding.prompts"

typedef struct fr_dense_layer {
    const char *folder; /* of a sentence-transformers module, with its slash */
    bool tanh;
    fr_linear linear;
} fr_dense_layer;

typedef struct fr_pooling {
    fr_model_kind kind;
    fr_pooling_mode mode;
    bool bidirectional;
    bool skips_prompt;      /* the prompt's tokens are read, but not pooled */
    bool lower_case;        /* texts become so before they are tokenized */
    bool cuts_start;        /* of a text that is too long, and not its end */
    size_t stated_tokens;   /* the longest text, or 0 */
    size_t kept_dimensions; /* or 0 */
    fr_dense_layer dense[FR_MAX_DENSE_LAYERS];
    size_t dense_count;
    size_t outputs;       /* of the last of those. A score is the first less the second, if any */
    fr_token verdicts[2]; /* "yes" and "no", whose logits a decoder's score comes from */
    fr_embedder_info info;
} fr_pooling;

/* `asked` is the setting `pooling`, or NULL. One that cannot be read, or run, counts as generating.
 */
fr_model_kind fr_model_kind_of(const fr_checkpoint *checkpoint, const char *asked);

/* Before the shape is read. `asked` is the setting `pooling`, or NULL. For a model that does not
 * generate, it sets the config's `embeds` and `root`. A failure sticks there. */
void fr_pooling_read(fr_config *config, const char *asked, fr_arena *arena, fr_pooling *pooling);

/* Binds the dense layers, and lets the checkpoint hold those that this pooling has no use for. */
void fr_pooling_bind(fr_pooling *pooling, fr_binder *binder);

/* Completes `info` and `verdicts`. `context` is the setting, or 0. */
fr_status fr_pooling_finish(fr_pooling *pooling, const fr_shape *shape,
                            const fr_tokenizer *tokenizer, size_t context, fr_error *error);
