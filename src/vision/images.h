/* images.h - the images of a prompt: their files, and the spans of it that their views fill. */
#pragma once

#include "forerun_tools.h"
#include "vision/sight.h"

/* It stays a file until an engine needs rows of it that no cache has. */
typedef struct fr_picture {
    fr_text file;
    fr_digest digest; /* of the file, and of the sight that it is for */
    fr_image_layout layout;
    size_t decoding_bytes;
} fr_picture;

/* What the rows of a span are made from. */
typedef struct fr_span_source {
    const fr_picture *picture;
    size_t view;
    const float *rows; /* [count][width], in place of a picture */
} fr_span_source;

struct fr_images {
    fr_kv_span *spans;       /* in order */
    fr_span_source *sources; /* one for each, or NULL in an outline */
    size_t span_count;
    fr_picture *pictures;
    size_t picture_count;
    const fr_model *model; /* that those are for */
};

/* With room for so many pictures, and no spans. NULL when out of memory. */
fr_images *fr_images_create(const fr_model *model, size_t pictures);

/* Reads only the header of the file that a `data:` URL holds. */
fr_status fr_images_add(fr_images *images, const char *url, size_t size, fr_error *error);

/* Forgets any spans, and makes room for so many. False when out of memory. */
bool fr_images_reserve(fr_images *images, size_t spans);

/* Adds the span of a view that starts at `first`, and returns its length. */
size_t fr_images_place(fr_images *images, const fr_picture *picture, size_t view, size_t first);

/* `images` may be NULL. */
static inline fr_kv_key fr_key_with(fr_digest root, const fr_images *images)
{
    return (fr_kv_key){root, images ? images->spans : NULL, images ? images->span_count : 0};
}

/* The most of a text's first `count` tokens that do not end inside a view. */
size_t fr_images_whole_within(const fr_images *images, size_t count);
