/* models.h - a model for the targets that need one, and checks for those that open their own. */
#pragma once

#include "format/gguf_writer.h"
#include "fuzz.h"

/* The least model that has the tiny models' tokens. Its weights are zero, so it draws any token.
 * Both stay open. */
const fr_model *fuzz_model(void);
const fr_tokenizer *fuzz_tokenizer(void);
const char *fuzz_model_path(void);

/* The hash of that model's answer, from an engine that then saves what it has learned. */
uint64_t fuzz_answer(fr_engine_options options, int32_t tokens);

/* The tiny model of the family that `name` spells, which stays open; or NULL. */
const fr_checkpoint *fuzz_family(fuzz_input name);

/* Writes the tensors with zeros for their data, and commits the file. */
void fuzz_write_zeros(fr_gguf_writer *writer, const fr_tensor *tensors, size_t count);

/* Tokenizes and detokenizes `text`, and masks the vocabulary with a grammar. */
void fuzz_use_tokenizer(const fr_tokenizer *tokenizer, fuzz_input text);

/* Opens a model, and with some seeds runs it too. Returns whether it opened. */
bool fuzz_use_model(const char *path, uint64_t seed);
