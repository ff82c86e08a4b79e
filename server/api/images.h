/* images.h - the forms in which the APIs hold an image, as the one part that the library takes. */
#pragma once

#include "server/api/request.h"

/* False unless `content` holds an image's bytes, and the model sees. The library judges them. */
bool find_image(job *j, const fr_json *content, fr_json *image);

/* Why the model cannot be given a piece of media, in words for each of the two. */
typedef struct obstacle {
    const char *for_client;
    const char *for_model;
    const char *cause; /* why the model cannot see an image; or NULL */
} obstacle;

obstacle obstacle_to(const job *j, const fr_json *content);

/* Ollama lists a message's images beside its text. Gives one of those as a part. */
fr_status read_listed_image(job *j, const fr_json *item, fr_json *content, fr_error *error);
