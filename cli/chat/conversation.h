/* conversation.h - what has been said in `run`, and how the user wants the next answer. It knows
 * nothing of the model, so it outlasts a change of that. */
#pragma once

#include "base/json_write.h"

/* A value of one of the library's settings. A list has one for each of its items. */
typedef struct parameter {
    const fr_setting *setting;
    const char *value;
} parameter;

/* Start from {0}. NULL leaves a matter to the flags and the model. */
typedef struct conversation {
    fr_arena arena; /* holds the texts */
    const char *system;
    const char *think;     /* "true", "false" or a level */
    const fr_json *format; /* a JSON Schema */

    parameter *parameters;
    size_t parameter_count;
    size_t parameter_capacity;
    char next_seed[24]; /* empty before the first answer */

    fr_json attached; /* the parts for the next message's images */
    fr_json *turns;   /* the user's content and the assistant's, alternately */
    size_t count;
    size_t capacity;
    size_t forgotten; /* the oldest turns, for which the context has no room */
} conversation;

#define THINK_CHOICES "true false low medium high max"

void free_conversation(conversation *c);

/* These copy their texts, and change nothing if they fail. */
fr_status add_turn(conversation *c, const char *text, size_t size, fr_error *error);
fr_status set_system(conversation *c, const char *text, fr_error *error);
fr_status set_think(conversation *c, const char *choice, fr_error *error);

/* The user's turn, which takes the attached images. */
fr_status add_question(conversation *c, const char *text, size_t size, fr_error *error);

/* A string or parts, which must live in the arena. */
fr_status add_content(conversation *c, fr_json content, fr_error *error);

bool has_images(const conversation *c, size_t first); /* in the turns from that one on */

/* Reads the file, or with NULL standard input, for the next question. Only its header is checked.
 */
fr_status attach_image(conversation *c, const char *path, fr_error *error);

/* `text` is "json" or a schema. */
fr_status set_format(conversation *c, const char *text, fr_error *error);

/* Whether requests may set it. */
bool is_parameter(const fr_setting *setting);

/* Takes a setting's name, its request fields, its flags without their dashes, and Ollama's names.
 * No values at all take the parameter back. */
fr_status set_parameter(conversation *c, const char *name, const char *const *values, size_t count,
                        fr_error *error);

/* Adds an answer, after which the next one draws other noise. */
fr_status add_answer(conversation *c, const fr_completion_info *answer, fr_error *error);

/* The parameters and the seed, for the next answer. */
fr_status make_settings(const conversation *c, fr_settings **settings, fr_error *error);

/* Writes the member "messages": the system message, and the turns from `first` on. */
void put_messages(fr_json_writer *json, const conversation *c, size_t first);

/* Writes the request's members for `think` and `format`. */
void put_wishes(fr_json_writer *json, const conversation *c);
