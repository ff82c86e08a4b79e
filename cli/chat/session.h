/* session.h - a model and a conversation with it: all that `run` holds. */
#pragma once

#include <limits.h>

#include "cli/chat/conversation.h"
#include "cli/commands/commands.h"
#include "cli/terminal/answer.h"

typedef struct session {
    arguments *a;
    bool raw;                /* it has no chat template */
    const fr_json *tools;    /* or NULL */
    const char *tool_choice; /* or NULL */
    answer_view view;
    conversation talk;
    fr_arena arena;

    fr_runtime *runtime; /* NULL while no model is open, and the next two are then stale */
    const fr_runtime_info *info;
    const fr_chat *chat;

    bool warned;             /* about schemas and unseen images, which recur */
    char saved_as[PATH_MAX]; /* the file that the conversation came from or went to */
    bool is_over;
} session;

/* ---- session.c ---- */

/* Opens the model that `a` names, unless one is open. */
fr_status open_session_model(session *s, fr_error *error);
void close_session_model(session *s);
void close_session(session *s);

void describe_session(const session *s);

/* For the conversation from its turn `first` on. */
fr_status write_request(const session *s, size_t first, fr_text *request, fr_error *error);
fr_status count_prompt(const session *s, size_t first, size_t *tokens, fr_error *error);
fr_status submit_chat(session *s, size_t first, fr_completion **completion, fr_error *error);

/* Whether the open model can be given this one of a message's parts. Errors name it by `path`. */
fr_status check_image(session *s, fr_json image, const char *path, fr_error *error);

/* Shows the answer as it is written. A signal cancels it. */
fr_status follow_answer(session *s, fr_completion *completion, fr_error *error);

/* ---- chat.c ---- */

/* Chats on the terminal, until the user leaves. */
fr_status converse(session *s, fr_error *error);

/* ---- slash.c ---- */

/* False for a message that only starts with a slash, as a path does. */
bool is_slash_command(const char *line);

/* Where the text that a line carries begins: at 0, unless it is a command that takes one. */
size_t start_of_text(const char *line);

fr_status obey(session *s, const char *line, fr_error *error);
