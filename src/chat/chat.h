/* chat.h - the inside of a chat. Private to this folder. */
#pragma once

#include "chat/calls/answer_grammar.h"
#include "chat/jinja/template.h"

enum { FR_CHAT_TOKEN_COUNT = 7 };

extern const char *const FR_CHAT_TOKEN_NAMES[FR_CHAT_TOKEN_COUNT];

struct fr_chat {
    const fr_tokenizer *tokenizer;
    const fr_model *model; /* or NULL */
    size_t context;
    struct fr_sound_files *sound_files; /* if it can see */
    jinja_template *standard;
    jinja_template *tool_use; /* may be NULL */
    char *tokens[FR_CHAT_TOKEN_COUNT];
    int64_t now;

    fr_arena arena;
    const fr_json *kwargs;  /* may be NULL */
    const fr_json *opening; /* or NULL; see FR_OPENING_TURNS */
    int32_t thinking;
    fr_chat_plan defaults;
    bool special_calls; /* some marker of a call is a special token */
    fr_grammar_cache *grammars;
};
