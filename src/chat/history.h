/* history.h - a conversation, rewritten into what its template can print. */
#pragma once

#include "chat/render.h"

/* Before the first attempt. `tools`, which may be NULL, takes the place of the request's. */
void fr_history_rewrite(jinja_vm *vm, fr_rendering *job, const fr_json *tools);

/* After a refusal: makes the mildest change that is left, and returns whether there was one. */
bool fr_history_rescue(jinja_vm *vm, fr_rendering *job);

/* A message's reasoning under any of its names, or "". */
jinja_value fr_history_reasoning_of(jinja_vm *vm, jinja_value message);
