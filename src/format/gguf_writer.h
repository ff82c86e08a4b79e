/* gguf_writer.h - writes a GGUF file front to back, holding only its header in memory.
 *
 * Set keys and declare tensors, write the tensors' data in the order declared, then commit. The
 * file appears whole or not at all. After a failure every later call fails in the same way, so the
 * functions that return nothing leave their errors to the next one that returns a status. */
#pragma once

#include "format/checkpoint.h"
#include "format/gguf.h"

/* What llama.cpp reads. */
enum { FR_GGUF_MAX_WRITTEN_DIMS = 4, FR_GGUF_MAX_WRITTEN_NAME = 63 };

typedef struct fr_gguf_writer fr_gguf_writer;

fr_status fr_gguf_writer_create(const char *path, fr_gguf_writer **writer, fr_error *error);

/* Removes what was written, unless it was committed. */
void fr_gguf_writer_close(fr_gguf_writer *writer);

/* Setting a key again replaces its value. `value` points to the C type that `kind` names: for a
 * string, to a `const char *`. The alignment is the default one, and cannot be set. */
void fr_gguf_set(fr_gguf_writer *writer, const char *key, fr_gguf_kind kind, const void *value);
void fr_gguf_set_array(fr_gguf_writer *writer, const char *key, fr_gguf_kind kind,
                       const void *items, size_t count);

void fr_gguf_set_u32(fr_gguf_writer *writer, const char *key, uint32_t value);
void fr_gguf_set_f32(fr_gguf_writer *writer, const char *key, float value);
void fr_gguf_set_bool(fr_gguf_writer *writer, const char *key, bool value);
void fr_gguf_set_string(fr_gguf_writer *writer, const char *key, const char *text);

/* An array of strings that may hold zero bytes, as tokens do. */
void fr_gguf_set_texts(fr_gguf_writer *writer, const char *key, const fr_text *texts, size_t count);

void fr_gguf_drop(fr_gguf_writer *writer, const char *key);

/* Copies a GGUF checkpoint's keys, byte for byte unless they were translated, but for those that
 * describe its own layout (the alignment and split.*). Keys that are set or dropped, before or
 * after, win. */
void fr_gguf_copy_settings(fr_gguf_writer *writer, const fr_checkpoint *source);

/* `shape` is fastest first. */
void fr_gguf_declare(fr_gguf_writer *writer, const char *name, const fr_type_info *type,
                     size_t dims, const uint64_t *shape);

/* Ends the header, and opens it as the start of the file to come. It is named by the final path,
 * and must be closed before the writer. */
fr_status fr_gguf_writer_read_back(fr_gguf_writer *writer, fr_checkpoint **header, fr_error *error);

/* The next bytes of tensor data, in pieces of any size. Padding is added here. */
fr_status fr_gguf_write(fr_gguf_writer *writer, const void *bytes, size_t size, fr_error *error);

/* Where the file lies until it is committed. */
const char *fr_gguf_writer_temporary(const fr_gguf_writer *writer);

/* Fails unless all the declared data was written. The writer must still be closed. */
fr_status fr_gguf_writer_commit(fr_gguf_writer *writer, fr_error *error);
