/* request.h - an OpenAI-style request as a template's variables.
 *
 * A template first sees the request as it was sent. The adapt functions rewrite the forms that
 * clients send and some templates cannot read; each returns whether it changed anything. */
#pragma once

#include "chat/jinja/value.h"

typedef struct fr_chat_request {
    jinja_value messages;
    bool has_tools;
} fr_chat_request;

/* Checks the request, and adds its fields to `variables`. */
fr_chat_request fr_chat_read_request(jinja_vm *vm, const fr_json *json, jinja_dict *variables);

bool fr_chat_adapt_developer_role(jinja_vm *vm, jinja_value messages);

/* Joins content made of text parts into one string: all of it, or only where the last rendering
 * printed the list itself or never looked inside. */
bool fr_chat_adapt_text_parts(jinja_vm *vm, jinja_value messages, bool only_misread);

/* Null or missing content becomes "", and other null fields go. */
bool fr_chat_adapt_nulls(jinja_vm *vm, jinja_value messages);

/* Arguments that are no JSON object, as after a call that was cut off, become {}. */
bool fr_chat_adapt_broken_arguments(jinja_vm *vm, jinja_value messages);
