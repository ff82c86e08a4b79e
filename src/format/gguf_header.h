/* gguf_header.h - reads the header of one GGUF file, front to back. Errors name the file. */
#pragma once

#include "format/checkpoint.h"

typedef struct fr_gguf_header {
    fr_file *file;
    const fr_json *settings;
    const uint64_t *setting_offsets; /* one more than there are settings */
    uint64_t tensor_count;
} fr_gguf_header;

/* What `header` points to lives in the checkpoint's arena. */
fr_status fr_gguf_read_settings(fr_file *file, fr_checkpoint *checkpoint, fr_gguf_header *header,
                                fr_error *error);

/* Appends the file's tensors to the checkpoint's. */
fr_status fr_gguf_read_tensors(const fr_gguf_header *header, fr_checkpoint *checkpoint,
                               fr_error *error);
