/* task.h - the inside of a chat task. Private to this folder. */
#pragma once

#include "chat/calls/answer_grammar.h"
#include "sample/task_hooks.h"

struct fr_chat_task {
    fr_task_hooks hooks; /* first, so that it leads back here */
    fr_chat_task_info info;
    fr_arena arena; /* holds the request, if it came as text; the plan points into that */
    fr_chat_plan plan;
    bool continues; /* the prompt ends with text from the request */
    /* It ends as "Assistant:" does, and the template puts its own space before past answers. */
    bool after_label;
    fr_text prompt;
    fr_tokens tokens;
    struct fr_images *images;   /* or NULL */
    fr_cached_grammar *grammar; /* may be NULL */
    fr_grammar *lazy_grammar;   /* in its place */
};

/* ---- calls/reply.c ---- */

/* They keep stop strings to the content. */
extern const fr_task_hooks FR_CONTENT_HOOKS;

typedef enum fr_byte_kind { FR_BYTE_MARKER, FR_BYTE_CONTENT, FR_BYTE_REASONING } fr_byte_kind;

/* Sorts a past answer that a client kept whole, markers and all, into an fr_byte_kind for each
 * byte. Whitespace that a reply drops counts as a marker. Returns false if memory ran out. */
bool fr_reply_sort(const fr_call_format *format, const char *text, size_t size, char *kinds);
