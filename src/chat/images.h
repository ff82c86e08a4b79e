/* images.h - the images of a request, from its parts to the spans of its tokens.
 *
 * While a conversation is rewritten, an image is a part of text: the model's marker, in bytes whose
 * mark tells which image it is. So it goes wherever its text goes, and no user can spell one. */
#pragma once

#include "chat/prompt/coverage.h"
#include "chat/prompt/render.h"
#include "vision/images.h"

/* Digests of files that have been decoded without fault. Threads may share it. */
typedef struct fr_sound_files fr_sound_files;

/* NULL when out of memory. */
fr_sound_files *fr_sound_files_create(void);
void fr_sound_files_free(fr_sound_files *files);

size_t fr_chat_count_images(const fr_json *request);

/* `*images` is NULL if there are none, or if the model cannot see. Free it even if this fails. */
fr_status fr_chat_read_images(const fr_chat *chat, const fr_json *request, fr_images **images,
                              fr_error *error);

/* Finds damaged files now, and not when an engine needs them. One that this owner has sent before
 * is not decoded again. */
fr_status fr_chat_check_images(const fr_chat *chat, uint64_t owner, const fr_images *images,
                               fr_error *error);

/* ---- In a rendering ---- */

/* Turns image parts into such text, or into a note if the model cannot see. */
void fr_images_into_text(jinja_vm *vm, const fr_chat *chat, jinja_value messages);

#define FR_NO_IMAGE SIZE_MAX

/* The number of the image that a part stands for, or FR_NO_IMAGE. */
size_t fr_image_in_part(jinja_vm *vm, jinja_value part);

/* The images that a template was given as parts, for which it writes the markers. */
typedef struct fr_image_parts {
    uint16_t numbers[FR_MAX_IMAGES];
    size_t count;
} fr_image_parts;

/* Turns them back into parts, if the template knows those: wherever it will keep their order,
 * or in `only_users`' messages. */
void fr_images_into_parts(jinja_vm *vm, const fr_rendering *job, bool only_users,
                          fr_image_parts *given);

/* Gives the markers that the template wrote for those their marks, if it wrote one for each, and
 * sets `arrived` for each image that the prompt then has. */
void fr_images_find(jinja_vm *vm, fr_rendering *job, const fr_image_parts *parts, bool *arrived);

/* The prompt as tokens, with each marker expanded. It gives `images`, which may be NULL, their
 * spans.
 */
fr_status fr_tokens_with_images(fr_rendering *job, fr_images *images, fr_tokens *tokens,
                                fr_error *error);
