/* micro_model.h - the smallest models that have every kind of file, for tests that open them
 * thousands of times. Each is written to the scratch folder on the first call.
 *
 * Token b is the byte b. A few merges and special tokens follow. */
#pragma once

#include "forerun.h"

enum { MICRO_VOCABULARY = 264, MICRO_END = MICRO_VOCABULARY - 1 };

typedef enum micro_kind { MICRO_DENSE, MICRO_MIXTURE, MICRO_WITH_MTP, MICRO_KINDS } micro_kind;

/* A Hugging Face folder. The mixture's weights are listed in an index. */
const char *micro_folder(micro_kind kind);
const char *micro_gguf(micro_kind kind);

/* A BERT with WordPiece, a prompt and a dense module, or else a reranker with Unigram. Their
 * tokenizers know only the letters a and b. */
const char *micro_encoder(bool reranks);

/* A PEFT folder, an EAGLE-3 folder, and one of DSpark or else DFlash2, for any of them. */
const char *micro_adapter(void);
const char *micro_eagle(void);
const char *micro_block(bool dspark);

/* The folder of an assistant with clusters, for the Gemma 4 of tiny_model.h. */
const char *micro_assistant(void);

/* One thread, a fixed budget, and for a mixture an expert cache that holds a few experts. */
fr_model_options micro_options(micro_kind kind);

/* The GGUF file with those options, or with MTP the folder. Fails the test if it does not open. */
fr_model *micro_open(micro_kind kind);
