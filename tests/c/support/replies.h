/* replies.h - holds a streamed reply to the one that was read whole. */
#pragma once

#include "forerun.h"

/* Pushes `first` bytes of the answer and then `step` at a time, but not its end. Returns NULL if
 * the message is ever not the start of `whole`. Both replies have the id seed 1. */
fr_reply *reply_in_pieces(const fr_chat_task *task, const char *answer, size_t size, size_t first,
                          size_t step, const fr_message *whole);

/* Ends and frees the reply, which may be NULL. Returns whether it came to `whole`. */
bool reply_ends_as(fr_reply *reply, const fr_message *whole);
