/* read_arguments.h - a call's arguments, turned into JSON as they arrive. */
#pragma once

#include "chat/formats.h"
#include "chat/pattern.h"

/* Set the first two fields, and leave the rest zero. */
typedef struct fr_argument_reader {
    const fr_call_format *format;
    const fr_tool *tool;
    fr_buffer json;  /* only grows; `failed` tells of any lack of memory */
    fr_buffer value; /* a tagged value whose type is not known until it ends */
    unsigned types;  /* that the open tagged value may have; 0 between values */
    size_t depth;
    bool in_string;
    bool escaped;
    bool at_value_start;
} fr_argument_reader;

/* Reads as far as it can, and returns whether the arguments have ended. */
bool fr_read_arguments(fr_argument_reader *reader, fr_cursor *cursor);

void fr_argument_reader_free(fr_argument_reader *reader);
