/* reader.h - how a family reads a tower's settings and declares its tensors.
 *
 * As in fr_config, the first failure sticks, and what is returned after it is safe to store. */
#pragma once

#include "model/model.h"
#include "vision/loaded.h"

typedef struct fr_tower_reader {
    /* Its keys are those of vision_config, or follow "clip." or Ollama's architecture in GGUF, as
     * in {"vision.block_count", "num_hidden_layers"}. One that is not read is refused. */
    fr_config config;
    const fr_model *model; /* the language model */
    const char *roots;     /* see fr_vision_family */
    size_t layer;          /* what '#' in a name stands for */
    fr_arena *arena;       /* the tower's */

    fr_weights *weights;
    fr_tower_tensor *uses; /* one for each tensor */
    struct fr_float_table *tables;
    uint64_t table_bytes;
    size_t widest; /* of any matrix's inputs and outputs */
} fr_tower_reader;

typedef struct fr_vision_family {
    const char *name;
    /* Each of these is a list of words between spaces. */
    const char *model_types;   /* in config.json */
    const char *projectors;    /* in llama.cpp's files */
    const char *ollama;        /* the architectures of Ollama's combined files */
    const char *architectures; /* of the language models that it fits */
    const char *roots;         /* of a folder's tensors, with or without "model." before them */
    void (*read)(fr_tower_reader *reader, fr_vit *vit);
} fr_vision_family;

/* A tensor's spellings, with spaces between them. llama.cpp's comes first. A folder's follow one of
 * the family's roots. Those of a linear layer or a norm lack ".weight" and ".bias". */
typedef struct fr_spellings {
    const char *gguf;
    const char *folder;
} fr_spellings;

/* Zeroed. NULL is a failure. */
void *fr_reader_alloc(fr_tower_reader *reader, size_t count, size_t size);

/* NULL if there is none. It does not count as a use. */
const fr_tensor *fr_reader_find(const fr_tower_reader *reader, fr_spellings name,
                                const char *suffix);

/* The tensor as `outputs` rows of `inputs`, whatever its dimensions. NULL is a failure. */
const fr_tensor *fr_reader_take(fr_tower_reader *reader, fr_spellings name, const char *suffix,
                                size_t inputs, size_t outputs);

/* These declare a tensor that was taken, and pass NULL on. The floats, for a hook to read, are
 * there once the tower has loaded. */
const fr_matrix *fr_reader_matrix(fr_tower_reader *reader, const fr_tensor *tensor);
const fr_vector *fr_reader_vector(fr_tower_reader *reader, const fr_tensor *tensor,
                                  fr_adjust_fn adjust);
const float *const *fr_reader_floats(fr_tower_reader *reader, const fr_tensor *tensor);

/* A tensor of one number. */
void fr_read_number(fr_tower_reader *reader, fr_spellings name, const char *suffix, float *number);

/* As fr_config_count, for a key that config.json has outside vision_config. */
size_t fr_read_outer_count(fr_tower_reader *reader, fr_config_key key, size_t fallback,
                           size_t most);

/* Notes a matrix that a family has declared by itself. */
const fr_matrix *fr_reader_note(fr_tower_reader *reader, const fr_matrix *matrix);

fr_vit_linear fr_read_linear(fr_tower_reader *reader, fr_spellings name, size_t inputs,
                             size_t outputs, bool biased);

/* An MLP's two biased matrices. llama.cpp's earlier conversions have their names exchanged. */
void fr_read_up_and_down(fr_tower_reader *reader, fr_spellings up, fr_spellings down, size_t width,
                         size_t hidden, fr_vit_mlp *mlp);

/* Splits one biased matrix into the layer's queries, keys and values, each as wide as its input. */
void fr_read_fused_heads(fr_tower_reader *reader, fr_spellings name, size_t width,
                         fr_vit_layer *layer);

fr_vit_norm fr_read_norm(fr_tower_reader *reader, fr_spellings name, size_t width, float epsilon,
                         bool biased);

/* From config.json's `key`, or llama.cpp's flags. */
void fr_read_activation(fr_tower_reader *reader, const char *key, const char *fallback, bool gated,
                        fr_vit_mlp *mlp);

/* Done after every family, but one that computes with the sizes needs it sooner. */
void fr_check_vit_heads(fr_tower_reader *reader, const fr_vit *vit);

/* Lets those tensors go unused whose names start with one of the spellings. */
void fr_reader_spare(fr_tower_reader *reader, fr_spellings starts);

/* Fails if a tensor of the tower or a setting that may matter has not been read. */
void fr_reader_finish(fr_tower_reader *reader);

/* Reads the floats and numbers, into `arena`. */
fr_status fr_float_tables_load(struct fr_float_table *tables, fr_arena *arena, fr_error *error);

bool fr_words_have(const char *words, const char *word);

/* Limits on what a file may say. */
enum { FR_MAX_PATCH_SIZE = 128, FR_MAX_MERGE = 16, FR_MAX_VIEW_SIDE = 1 << 14 };

/* The families, which tower.c lists. */
void fr_read_idefics3(fr_tower_reader *reader, fr_vit *vit);
void fr_read_gemma3_tower(fr_tower_reader *reader, fr_vit *vit);
void fr_read_gemma4_tower(fr_tower_reader *reader, fr_vit *vit);
void fr_read_gemma4_unified(fr_tower_reader *reader, fr_vit *vit);
void fr_read_qwen2_vl(fr_tower_reader *reader, fr_vit *vit);
void fr_read_qwen25_vl(fr_tower_reader *reader, fr_vit *vit);
void fr_read_qwen3_vl(fr_tower_reader *reader, fr_vit *vit);
