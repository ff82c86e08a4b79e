/* reciter.h - tiny models that know one text by heart, each in a vocabulary of its own. */
#pragma once

#include "forerun.h"

typedef struct reciter {
    const char *name; /* of its file */
    /* The text, with "|" between its tokens. Each is as likely to be followed by any token that
     * follows it here, and the last by the first. A token in <> is special, and a character after
     * "~" has no token but those of its bytes. */
    const char *tokens;
    const char *chat_template; /* may be NULL */
    bool adds_space;
} reciter;

/* Fails the test if it does not open, or if its tokenizer splits the text otherwise. */
fr_model *reciter_open(reciter r);
