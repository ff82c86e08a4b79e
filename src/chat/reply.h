/* reply.h - what else in this folder uses the reader of replies. */
#pragma once

#include "chat/plan.h"
#include "engine/answer.h"

/* A task's stop scope: the content. */
extern const fr_stop_scope FR_CONTENT_SCOPE;

/* Sorts the text of a past answer that a client kept whole, markers and all. Appends to `flags` a
 * byte for each of the text's, which is 1 for content. Returns false if memory ran out. */
bool fr_reply_find_content(const fr_plan *plan, const char *text, size_t size, fr_buffer *flags);
