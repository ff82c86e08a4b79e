/* lexer.h - cuts a template into text and the words of its tags, trimming whitespace as it goes. */
#pragma once

#include "chat/jinja/value.h"

typedef enum jinja_token_kind {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_OPEN_PRINT,
    TOKEN_OPEN_TAG,
    TOKEN_CLOSE,
    TOKEN_WORD, /* a name or a keyword */
    TOKEN_PUNCTUATION,
    TOKEN_STRING,
    TOKEN_NUMBER,
} jinja_token_kind;

typedef struct jinja_token {
    jinja_token_kind kind;
    int line;
    jinja_value value; /* what a string or a number means; otherwise the spelling */
} jinja_token;

/* The last token is TOKEN_END. */
const jinja_token *fr_jinja_lex(jinja_vm *vm, const char *source);
