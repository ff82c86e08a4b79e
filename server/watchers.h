/* watchers.h - the streams of /models/sse. Any thread may call these. */
#pragma once

#include "base/json_write.h"
#include "server/state.h"

/* Takes a job whose stream has yet to begin, and ends it if there are too many. */
void add_watcher(struct job *j);

void announce(server *s, const char *model, const char *event, fr_json data);

/* `why` is NULL unless its load has failed. */
void announce_status(server *s, const char *model, const char *status, const char *why);

/* Ends those whose clients have left or do not read, and all once the server drains. */
void tend_watchers(server *s);
