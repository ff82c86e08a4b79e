/* write_gguf.h - a Hugging Face tokenizer as GGUF metadata. */
#pragma once

#include "format/gguf_writer.h"

/* Unused pieces pad the vocabulary to `size`, which is at least the tokenizer's. A pipeline that
 * GGUF has no name for is FR_ERR_UNSUPPORTED. */
fr_status fr_tokenizer_write_gguf(const fr_tokenizer *tokenizer, const char *architecture,
                                  size_t size, fr_gguf_writer *writer, fr_error *error);

/* GGUF has one pipeline for WordPiece and one for Unigram. This fails in the same way unless the
 * `copy` that was read from those keys cuts a trial text alike, and with `pairs` frames two alike.
 */
fr_status fr_tokenizer_check_copy(const fr_tokenizer *tokenizer, const fr_tokenizer *copy,
                                  bool pairs, fr_error *error);

bool fr_tokenizer_lowers_case(const fr_tokenizer *tokenizer);
