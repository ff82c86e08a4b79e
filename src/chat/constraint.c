#include "chat/constraint.h"

#include <string.h>

#include "base/alloc.h"

#define refuse(error, ...) fr_fail(error, FR_ERR_MALFORMED, "request: " __VA_ARGS__)

/* As in llama-server, a schema here wins over the one that `json_schema` gave. */
static fr_status read_response_format(const fr_json *format, fr_constraint *found, fr_error *error)
{
    static const fr_json_member type = {
        "type", 4, {.kind = FR_JSON_STRING, .count = 6, .text = "object"}};
    static const fr_json any_object = {.kind = FR_JSON_OBJECT, .count = 1, .members = &type};

    const char *kind = fr_json_string(fr_json_get(format, "type"), "");
    if (!format || strcmp(kind, "text") == 0 || (format->kind == FR_JSON_OBJECT && !format->count))
        return FR_OK;
    const bool needs_schema = strcmp(kind, "json_schema") == 0;
    if (!needs_schema && strcmp(kind, "json_object") != 0)
        return refuse(error, "response_format.type must be text, json_object or json_schema");
    const fr_json *schema = fr_json_get(fr_json_get(format, "json_schema"), "schema");
    if (!schema) schema = fr_json_get(format, "schema");
    if (!schema && needs_schema)
        return refuse(error, "response_format.json_schema.schema is missing");
    if (schema || !found->schema)
        *found =
            (fr_constraint){.field = "response_format", .schema = schema ? schema : &any_object};
    return FR_OK;
}

fr_status fr_constraint_read(const fr_json *request, fr_constraint *found, fr_error *error)
{
    static const fr_constraint sources[] = {
        {.field = "grammar", .kind = FR_GRAMMAR_GBNF},
        {.field = "lark", .kind = FR_GRAMMAR_LARK},
        {.field = "regex", .kind = FR_GRAMMAR_REGEX},
    };
    const fr_json *schema = fr_json_get(request, "json_schema");
    *found = (fr_constraint){.field = schema ? "json_schema" : NULL, .schema = schema};
    FR_TRY(read_response_format(fr_json_get(request, "response_format"), found, error));
    for (size_t i = 0; i < FR_COUNT_OF(sources); i++) {
        fr_constraint given = sources[i];
        given.source = fr_json_get(request, given.field);
        if (given.source && given.source->kind != FR_JSON_STRING)
            return refuse(error, "%s must be a string", given.field);
        if (!given.source || given.source->count == 0) continue;
        if (found->field)
            return refuse(error, "give either %s or %s, not both", found->field, given.field);
        *found = given;
    }
    return FR_OK;
}
