/* checkpoint.h - a model's files, GGUF or safetensors, as one set of settings and named tensors.
 *
 * Opening checks that every tensor lies inside its file, but reads no weights. */
#pragma once

#include "base/file.h"
#include "base/json.h"
#include "format/types.h"

enum {
    FR_MAX_DIMS = 5, /* a safetensors tensor with more has its slowest ones merged */
    FR_MAX_TENSORS = 1 << 20,
    FR_MAX_HEADER_BYTES = 256 << 20, /* of one file */
    FR_MAX_GGUF_KEYS = 1 << 16,
    FR_MAX_GGUF_VALUES = 1 << 23, /* in all the arrays of one file */
    FR_MAX_GGUF_NESTING = 8,
};

typedef enum fr_format { FR_FORMAT_GGUF, FR_FORMAT_SAFETENSORS } fr_format;

typedef struct fr_tensor {
    const char *name;
    const fr_type_info *type;
    size_t dims;
    uint64_t shape[FR_MAX_DIMS]; /* fastest first in both formats, and 1 past `dims` */
    fr_file *file;
    uint64_t offset; /* from the start of the file */
    uint64_t bytes;
    /* Or NULL. It is then FP8, its type does not decode, and only fr_view_read gives its weights.
     */
    const struct fr_scale_grid *grid;
} fr_tensor;

typedef struct fr_checkpoint {
    fr_format format;
    const char *path;        /* the first GGUF file, the folder or the manifest */
    const fr_json *settings; /* an object: GGUF's metadata under its dotted keys, or config.json */
    fr_tensor *tensors;      /* sorted by name */
    size_t tensor_count;
    fr_file **files;
    size_t file_count;
    bool is_start; /* only the header has arrived, so no tensor can be read */
    bool is_skimmed;
    fr_arena arena;
    /* GGUF only: setting i is stored in files[0] from offset i up to offset i + 1. It is NULL if
     * the settings were translated from Ollama's. */
    const uint64_t *setting_offsets;
    const struct fr_manifest *manifest; /* or NULL */
    /* Folders only: how to generate. It is generation_config.json, or without one config.json. */
    const fr_json *generation;
    const char *generation_file;
} fr_checkpoint;

/* `path` is a GGUF file (any part of a split one), a Hugging Face folder or Ollama's manifest. */
fr_status fr_checkpoint_open(const char *path, fr_checkpoint **checkpoint, fr_error *error);

/* The same, but quick, and of no use to a tokenizer: of GGUF's long arrays it keeps only the
 * strings that look like special tokens. */
fr_status fr_checkpoint_skim(const char *path, fr_checkpoint **checkpoint, fr_error *error);

/* As skimming, but Ollama's dialect is not translated, so a file keeps the towers that it has. */
fr_status fr_checkpoint_open_towers(const char *path, fr_checkpoint **checkpoint, fr_error *error);

/* A checkpoint without tensors, so a folder needs neither weights nor config.json (its settings are
 * then an empty object), and a GGUF file's tensor types do not matter. */
fr_status fr_checkpoint_open_settings(const char *path, fr_checkpoint **checkpoint,
                                      fr_error *error);

/* One GGUF file that will have `size` bytes, of which only the start need be there yet. A part of a
 * split model gives only its own tensors. */
fr_status fr_checkpoint_open_start(const char *path, uint64_t size, fr_checkpoint **checkpoint,
                                   fr_error *error);

/* Adds the weights of a sentence-transformers module, whose names then start with its `folder`,
 * such as "2_Dense/". Tensors move, so earlier pointers to them are void. */
fr_status fr_folder_add_module(fr_checkpoint *checkpoint, const char *folder, fr_error *error);

void fr_checkpoint_close(fr_checkpoint *checkpoint);

/* Fails if any of its files has been written to since it was opened. */
fr_status fr_checkpoint_check(const fr_checkpoint *checkpoint, fr_error *error);

/* Rewrites one of the tensor's rows as `type`, by way of `floats`, which has room for a row. A
 * weight that is not finite, or would not be as `type`, is an error. */
fr_status fr_tensor_convert_row(const fr_tensor *tensor, const uint8_t *row,
                                const fr_type_info *type, float *floats, uint8_t *out,
                                fr_error *error);

/* NULL if there is none. */
const fr_tensor *fr_checkpoint_find(const fr_checkpoint *checkpoint, const char *name);
