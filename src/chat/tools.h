/* tools.h - a request's tools, and the little that formats must know about their schemas. */
#pragma once

#include "base/json.h"

enum { FR_MAX_TOOLS = 1024, FR_MAX_TOOL_NAME = 256 };

/* These point into the request. */
typedef struct fr_tool {
    const char *name;
    const fr_json *parameters; /* a schema, or NULL for a tool that takes nothing */
} fr_tool;

typedef struct fr_tools {
    fr_tool *items;
    size_t count;
} fr_tools;

/* Reads the functions among `list`, which may be NULL. Tools of other types are skipped. */
fr_status fr_tools_read(fr_arena *arena, const fr_json *list, fr_tools *tools, fr_error *error);

/* Types of value, as bits. */
enum {
    FR_TYPE_NULL = 1 << FR_JSON_NULL,
    FR_TYPE_BOOL = 1 << FR_JSON_BOOL,
    FR_TYPE_NUMBER = 1 << FR_JSON_NUMBER,
    FR_TYPE_STRING = 1 << FR_JSON_STRING,
    FR_TYPE_ARRAY = 1 << FR_JSON_ARRAY,
    FR_TYPE_OBJECT = 1 << FR_JSON_OBJECT,
    FR_TYPE_ANY = (FR_TYPE_OBJECT << 1) - 1,
};

/* The types that `schema`, a part of `root`, may allow. NULL allows all. */
unsigned fr_schema_types(const fr_json *root, const fr_json *schema);

/* What a schema refers to, if a reference within `root` is all that it holds; or else itself. */
const fr_json *fr_schema_follow(const fr_json *root, const fr_json *schema);

/* The schema of one argument, or NULL if the tool does not say. */
const fr_json *fr_tool_parameter(const fr_tool *tool, const char *key, size_t size);
