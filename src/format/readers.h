/* readers.h - what the GGUF and safetensors readers share while they fill a checkpoint. */
#pragma once

#include "format/checkpoint.h"

#define FR_PICKLE_COMMAND "`python -m forerun.train.convert SOURCE OUTPUT`"

fr_status fr_gguf_read(fr_checkpoint *checkpoint, bool with_tensors, fr_error *error);
fr_status fr_gguf_read_start(fr_checkpoint *checkpoint, uint64_t size, fr_error *error);
/* For parts that are named by something else than their own names. */
fr_status fr_gguf_read_shards(fr_checkpoint *checkpoint, const char *const *paths, size_t count,
                              bool with_tensors, fr_error *error);
fr_status fr_folder_read(fr_checkpoint *checkpoint, bool with_tensors, fr_error *error);

/* The checkpoint owns the file. */
fr_status fr_checkpoint_add_file(fr_checkpoint *checkpoint, const char *path, fr_file **file,
                                 fr_error *error);

/* Appends `count` tensors for the caller to fill. */
fr_status fr_checkpoint_add_tensors(fr_checkpoint *checkpoint, uint64_t count, fr_tensor **tensors,
                                    fr_error *error);

/* Sorts all the tensors by name, and refuses a name that appears twice. */
fr_status fr_checkpoint_sort(fr_checkpoint *checkpoint, fr_error *error);

/* Sets `bytes` from the type and the shape. */
fr_status fr_tensor_measure(fr_tensor *tensor, fr_error *error);

/* Turns the offsets of one file's tensors from ones that count from `data_start` into ones that
 * count from the file's start, and checks that they lie inside it and apart. Reorders them. */
fr_status fr_tensors_place(fr_tensor *tensors, size_t count, uint64_t data_start, fr_error *error);

/* What a file with the wrong first bytes seems to be instead, as a phrase. NULL if unknown. */
const char *fr_guess_file_kind(const fr_file *file);
