/* render.h - one request's way through a template. */
#pragma once

#include "chat/chat.h"

typedef struct fr_rendering fr_rendering;

/* Set the fields down to `user`, and leave the rest zero. Free `vm.arena` whatever the result. */
struct fr_rendering {
    const fr_chat *chat;
    /* Runs before the template, whose refusal is then final. If it is NULL, a refusal is followed
     * by the adaptations of request.h. */
    void (*rewrite)(jinja_vm *vm, fr_rendering *job);
    void *user;

    jinja_vm vm;
    const fr_json *json;
    jinja_dict variables;
    jinja_value messages; /* the hook may replace these */
    jinja_value tools;
    jinja_value prompt;
    bool prepared; /* so a failure is the template's, and not the request's */
    bool adapted;
    fr_error failure;
};

fr_status fr_chat_check_size(size_t size, fr_error *error);
fr_status fr_chat_parse_request(fr_arena *arena, const char *request, size_t size,
                                const fr_json **json, fr_error *error);

/* Fills in the job's prompt. `size` is that of the request's text, and sets the budgets. */
fr_status fr_render_json(fr_rendering *job, const fr_json *json, size_t size, fr_error *error);
fr_status fr_render_text(fr_rendering *job, const char *request, size_t size, fr_error *error);

const jinja_template *fr_chosen_template(const fr_rendering *job);

fr_status fr_rendered_text(const fr_rendering *job, fr_text *text, fr_error *error);

/* Only a template's own bytes can spell a special token. */
fr_status fr_marked_tokens(const fr_tokenizer *tokenizer, jinja_value text, fr_tokens *tokens,
                           fr_error *error);
