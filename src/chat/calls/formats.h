/* formats.h - how each family of models writes its reasoning and its tool calls.
 *
 *   answer = (reasoning | text)* [calls]
 *   calls  = open call (separator call)* close
 *   call   = (head arguments | unnamed_head arguments late_name) tail
 *
 * Fields are patterns (pattern.h) unless they say "literal", and NULL is an empty one. */
#pragma once

#include "base/json.h"

enum { FR_MAX_TOOLS = 1024, FR_MAX_TOOL_NAME = 256 };

/* These point into the request. */
typedef struct fr_tool {
    const char *name;
    const fr_json *parameters; /* a schema, or NULL for a tool that takes nothing */
    bool strict;               /* the request fails unless all of it can be enforced */
} fr_tool;

typedef struct fr_tools {
    fr_tool *items;
    size_t count;
} fr_tools;

typedef enum fr_argument_syntax {
    FR_ARGUMENTS_JSON,
    FR_ARGUMENTS_TAGGED, /* (key value value_end)*, where a string is raw and the rest is JSON */
    FR_ARGUMENTS_BARE,   /* like JSON, with bare keys and raw strings between two `quote`s */
    FR_ARGUMENTS_PYTHON, /* key=literal with commas between, and then the closing parenthesis */
} fr_argument_syntax;

typedef struct fr_reasoning_markers {
    const char *open;  /* literal */
    const char *close; /* literal */
    const char *after;
    const char *any_open; /* `open` and its looser spellings, if it has any */
    bool quotable;        /* the markers are plain text, which an answer may also speak of */
} fr_reasoning_markers;

typedef struct fr_call_format {
    const char *name;
    const char *signs[2]; /* literal; a template that holds them all has this format */
    const fr_reasoning_markers *reasoning;
    const char *text_open; /* wrappers of the text, which are dropped */
    const char *text_close;
    const char *strays; /* other markers that are dropped from free text */

    const char *trigger; /* after this a call must follow, as it must after `open` and `head` */
    const char *open;
    const char *head;
    const char *unnamed_head; /* of a call whose name follows its arguments, or NULL */
    const char *late_name;
    const char *tail;
    const char *separator;
    const char *close;

    const char *key;
    const char *value_end; /* literal */
    const char *quote;     /* literal */
    fr_argument_syntax syntax;
    bool padded;      /* a tagged value has a newline of the format's own at each end */
    bool single_call; /* in one answer */
    bool named_ids;   /* the id of a past call must read functions.NAME:NUMBER */
} fr_call_format;

/* The format for a model that has none of its own. */
const fr_call_format *fr_call_format_generic(void);

const fr_call_format *fr_call_format_detect(const char *template_source);
fr_status fr_call_format_find(const char *name, const fr_call_format **format, fr_error *error);
