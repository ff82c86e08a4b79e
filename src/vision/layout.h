/* layout.h - what a family's image processor makes of a picture: the views that its tower encodes,
 * and the text that stands for them in a prompt. transformers' processors are the reference. */
#pragma once

#include "format/gguf_writer.h"
#include "image/resample.h"

enum { FR_MAX_IMAGE_VIEWS = 145 }; /* 12 by 12 tiles, and the whole */

typedef enum fr_processor_kind {
    FR_PROCESSOR_IDEFICS3, /* and SmolVLM */
    FR_PROCESSOR_QWEN2_VL, /* and Qwen2.5-VL */
    FR_PROCESSOR_QWEN3_VL, /* and Qwen3.5 and 3.6 */
    FR_PROCESSOR_GEMMA3,
    FR_PROCESSOR_GEMMA4, /* with or without an encoder */
} fr_processor_kind;

/* What a tower's own settings say of its input. */
typedef struct fr_tower_input {
    fr_processor_kind kind;
    size_t patch; /* pixels along a patch's side */
    size_t merge; /* patches along the side of the square that becomes one token */
    size_t side;  /* of every view, for Idefics3 and Gemma 3; otherwise unused */
} fr_tower_input;

/* From a byte to a tower's input: times the factor, less the mean, over the deviation. */
typedef struct fr_pixel_scaling {
    bool rescales;
    double factor;
    bool normalizes;
    float mean[3];
    float deviation[3];
} fr_pixel_scaling;

/* Plain data, which needs no freeing. */
typedef struct fr_processor {
    fr_tower_input tower;
    const char *marker;      /* what a chat template writes once for each image */
    const char *placeholder; /* the token whose row the tower's output replaces */
    float levels[3][256];    /* what the tower takes for each byte of red, green and blue */
    uint8_t digest[32];      /* SHA-256 of all that decides a layout and those values */

    fr_filter filter;
    fr_pixel_scaling scaling;
    struct {
        size_t longest_edge; /* 0 if pictures keep their size at first */
        bool splits;
    } tiles;
    struct {
        size_t least;
        size_t most;
    } pixels;           /* of a view, for Qwen */
    size_t most_tokens; /* for Gemma 4 */
} fr_processor;

/* `checkpoint` holds the tower: a folder, whose processor files are read, or a GGUF file. A setting
 * that would change the result and is not obeyed gives FR_ERR_UNSUPPORTED, with its name. */
fr_status fr_processor_read(const fr_checkpoint *checkpoint, fr_tower_input tower,
                            fr_processor *processor, fr_error *error);

/* Sets the keys from which fr_processor_read gets the same again: llama.cpp's, and our own for what
 * those cannot say. */
void fr_processor_write(const fr_processor *processor, fr_gguf_writer *writer);

typedef struct fr_image_view {
    fr_size size;   /* in pixels: whole tokens, but for what a square tower ignores at its edges */
    fr_size grid;   /* in tokens, which run row by row */
    size_t text_at; /* where its grid.width * grid.height placeholders start in the text */
    fr_region cut;  /* of the last stage, or of the picture if there is none */
} fr_image_view;

typedef struct fr_image_layout {
    fr_size picture;
    fr_size stages[2]; /* the sizes that the whole picture goes through before it is cut */
    size_t stage_count;
    fr_image_view *views; /* in the order of the text */
    size_t view_count;
    size_t token_count; /* the placeholders of all views */
    fr_text text;       /* replaces the marker, and is tokenized with the text around it */
} fr_image_layout;

/* Needs no pixels. A shape that the family cannot take gives FR_ERR_LIMIT. */
fr_status fr_image_layout_make(const fr_processor *processor, fr_size picture,
                               fr_image_layout *layout, fr_error *error);

/* Takes {0} too. */
void fr_image_layout_free(fr_image_layout *layout);

/* Fills `views`, which has room for all. Free each with fr_bitmap_free; a failure leaves none. */
fr_status fr_image_layout_cut(const fr_processor *processor, const fr_image_layout *layout,
                              const fr_bitmap *picture, fr_bitmap *views, fr_error *error);

/* The most that cutting takes beside the picture, with the views. */
size_t fr_image_layout_bytes(const fr_processor *processor, const fr_image_layout *layout);
