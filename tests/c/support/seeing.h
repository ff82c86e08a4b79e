/* seeing.h - the tiny models with their towers, chats about random pictures, and their answers. */
#pragma once

#include "support/prefixes.h"
#include "support/tiny_tower.h"

/* With one thread. */
fr_model_options tiny_sight_options(tiny_tower sight);

/* Both fail the test if it does not open. `tier` may be NULL, and so may `source`, for a template
 * that writes out strings and parts. */
fr_model *tiny_sight_open(tiny_tower sight, const char *tier);
fr_chat *tiny_chat_open(const fr_model *model, const char *source);

/* Free it with fr_text_free. Each @ and digit in `json`, which has ' for ", becomes an image part
 * with the PNG file of that number. All have one size. */
fr_text tiny_request(const char *json);

fr_chat_task *tiny_task(const fr_chat *chat, const char *json);

/* A user's message with one picture between two texts. */
#define TINY_ASKS(before, picture, after) \
    "{'messages': [{'role': 'user', 'content': [{'type': 'text', 'text': '" before \
    "'}, @" #picture ", {'type': 'text', 'text': '" after "'}]}]}"

typedef struct seen {
    served answer;
    size_t encoded; /* images */
    size_t read;    /* tokens of the prompt that no cache had */
} seen;

fr_request *submit_task(fr_engine *engine, const fr_chat_task *task, fr_request_options options);

/* Runs the engine until the request has finished, and frees that. */
seen await_seen(fr_engine *engine, fr_request *request);

/* Both ask with short_answer, the second on an engine of its own. */
seen see(fr_engine *engine, const fr_chat_task *task);
seen see_anew(const fr_model *model, fr_engine_options options, const fr_chat_task *task);

/* Saves what the engine has of the task's prompt in a slot file. */
fr_status save_task(fr_engine *engine, const fr_chat_task *task, const char *path, fr_error *error);
