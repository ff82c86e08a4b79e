/* write_gguf.h - a Hugging Face tokenizer as GGUF metadata. */
#pragma once

#include "format/gguf_writer.h"

/* Unused pieces pad the vocabulary to `size`, which is at least the tokenizer's. A pipeline that
 * GGUF has no name for is FR_ERR_UNSUPPORTED. */
fr_status fr_tokenizer_write_gguf(const fr_tokenizer *tokenizer, size_t size,
                                  fr_gguf_writer *writer, fr_error *error);
