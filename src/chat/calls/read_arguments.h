/* read_arguments.h - a call's arguments, turned into JSON as they arrive. */
#pragma once

#include "chat/calls/raw_syntax.h"

typedef struct fr_argument_readings fr_argument_readings;

/* Set the first three fields, and leave the rest zero. It must not move afterwards. */
typedef struct fr_argument_reader {
    const fr_call_format *format;
    const fr_tool *tool;
    const fr_grammar
        *grammar;       /* of the answer; NULL leaves the types of tagged values to a guess */
    fr_buffer json;     /* only grows; `failed` tells of any lack of memory */
    fr_buffer brackets; /* those that are open, in JSON or with bare keys */
    bool in_string;
    bool escaped;
    bool at_key;
    char quote; /* that opened a Python string */

    /* Between tags. */
    fr_argument_tags tags;
    fr_argument_readings *readings;
    bool in_value;
    bool at_value_start;
} fr_argument_reader;

/* Reads as far as it can, and returns whether the arguments have ended. */
bool fr_read_arguments(fr_argument_reader *reader, fr_pattern_cursor *cursor);

void fr_argument_reader_free(fr_argument_reader *reader);
