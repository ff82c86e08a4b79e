#include "chat/tools.h"

#include <string.h>

#include "base/alloc.h"

enum { MAX_VISITS = 256, MAX_HOPS = 16, MAX_TYPES = 16, ENTRIES_PER_VISIT = 1024 };

/* A name stands as it is in every format, in a JSON string or between tags. */
static bool is_name(const fr_json *name)
{
    if (!fr_json_is(name, FR_JSON_STRING) || name->count - 1 >= FR_MAX_TOOL_NAME) return false;
    for (size_t i = 0; i < name->count; i++)
        if ((uint8_t)name->text[i] < ' ' || strchr("\"\\<>[]{}", name->text[i])) return false;
    return true;
}

fr_status fr_tools_read(fr_arena *arena, const fr_json *list, fr_tools *tools, fr_error *error)
{
    *tools = (fr_tools){0};
    if (!fr_json_is(list, FR_JSON_ARRAY)) return FR_OK;
    if (list->count > FR_MAX_TOOLS)
        return fr_fail(error, FR_ERR_LIMIT, "request: there are more than %d tools", FR_MAX_TOOLS);
    tools->items = fr_arena_alloc(arena, list->count, sizeof *tools->items);
    if (!tools->items) return fr_fail_memory(error);
    for (size_t i = 0; i < list->count; i++) {
        const fr_json *tool = &list->items[i];
        if (strcmp(fr_json_string(fr_json_get(tool, "type"), "function"), "function") != 0)
            continue;
        if (fr_json_get(tool, "function")) tool = fr_json_get(tool, "function");
        const fr_json *name = fr_json_get(tool, "name");
        const fr_json *parameters = fr_json_get(tool, "parameters");
        if (!is_name(name))
            return fr_fail(error, FR_ERR_MALFORMED,
                           "request: tools[%zu] needs a name of 1 to %d bytes, without quotes, "
                           "backslashes, brackets or control characters",
                           i, FR_MAX_TOOL_NAME);
        if (parameters && parameters->kind != FR_JSON_OBJECT)
            return fr_fail(error, FR_ERR_MALFORMED,
                           "request: the parameters of tools[%zu] must be an object", i);
        for (size_t k = 0; k < tools->count; k++)
            if (strcmp(tools->items[k].name, name->text) == 0)
                return fr_fail(error, FR_ERR_MALFORMED, "request: two tools are called '%s'",
                               name->text);
        tools->items[tools->count++] = (fr_tool){name->text, parameters};
    }
    return FR_OK;
}

/* ---- Schemas ---- */

static const fr_json *member(const fr_json *object, const char *key, size_t size)
{
    for (size_t i = 0; fr_json_is(object, FR_JSON_OBJECT) && i < object->count; i++) {
        const fr_json_member *m = &object->members[i];
        if (m->key_size == size && memcmp(m->key, key, size) == 0) return &m->value;
    }
    return NULL;
}

/* NULL unless the schema has a plain pointer, such as #/$defs/Point, that leads somewhere. */
static const fr_json *target_of(const fr_json *root, const fr_json *schema, size_t *visits)
{
    const char *path = fr_json_string(fr_json_get(schema, "$ref"), "");
    if (*path++ != '#') return NULL;
    while (root && *path == '/') {
        const size_t size = strcspn(++path, "/");
        *visits += root->count / ENTRIES_PER_VISIT;
        root = member(root, path, size);
        path += size;
    }
    return *path ? NULL : root;
}

const fr_json *fr_schema_follow(const fr_json *root, const fr_json *schema)
{
    size_t visits = 0;
    for (int hop = 0; hop < MAX_HOPS && visits < MAX_VISITS && !fr_json_get(schema, "properties");
         hop++) {
        const fr_json *all = fr_json_get(schema, "allOf");
        const fr_json *next = fr_json_is(all, FR_JSON_ARRAY) && all->count == 1
                                  ? all->items
                                  : target_of(root, schema, &visits);
        if (!next) break;
        schema = next;
    }
    return schema;
}

static unsigned named_types(const fr_json *type)
{
    static const char *const names[] = {"null", "boolean", "number", "string", "array", "object"};
    const bool is_list = fr_json_is(type, FR_JSON_ARRAY) && type->count <= MAX_TYPES;
    unsigned types = 0;
    for (size_t i = 0; is_list && i < type->count; i++)
        types |= type->items[i].kind == FR_JSON_STRING ? named_types(&type->items[i]) : FR_TYPE_ANY;
    const char *name = fr_json_string(type, "");
    for (size_t i = 0; i < FR_COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0) types |= 1U << i;
    if (strcmp(name, "integer") == 0) types |= FR_TYPE_NUMBER;
    return types ? types : FR_TYPE_ANY;
}

/* References can lead to one long list again and again, so that counts as several visits. */
static unsigned types_of(const fr_json *root, const fr_json *schema, size_t *visits)
{
    if (!fr_json_is(schema, FR_JSON_OBJECT) || ++*visits > MAX_VISITS) return FR_TYPE_ANY;
    *visits += schema->count / ENTRIES_PER_VISIT;
    unsigned types = named_types(fr_json_get(schema, "type"));
    const fr_json *constant = member(schema, "const", strlen("const"));
    if (constant) types &= 1U << constant->kind;

    static const char *const lists[] = {"enum", "anyOf", "oneOf", "allOf"};
    for (size_t k = 0; k < FR_COUNT_OF(lists); k++) {
        const fr_json *list = fr_json_get(schema, lists[k]);
        unsigned some = 0, every = FR_TYPE_ANY;
        if (!fr_json_is(list, FR_JSON_ARRAY)) continue;
        *visits += list->count / ENTRIES_PER_VISIT;
        for (size_t i = 0; i < list->count; i++) {
            const fr_json *item = &list->items[i];
            const unsigned its = k == 0 ? 1U << item->kind : types_of(root, item, visits);
            some |= its;
            every &= its;
        }
        types &= strcmp(lists[k], "allOf") == 0 ? every : some;
    }
    return types & types_of(root, target_of(root, schema, visits), visits);
}

unsigned fr_schema_types(const fr_json *root, const fr_json *schema)
{
    size_t visits = 0;
    const unsigned types = types_of(root, schema, &visits);
    return types ? types : FR_TYPE_ANY;
}

const fr_json *fr_tool_parameter(const fr_tool *tool, const char *key, size_t size)
{
    const fr_json *object = fr_schema_follow(tool->parameters, tool->parameters);
    const fr_json *declared = member(fr_json_get(object, "properties"), key, size);
    return declared ? declared : fr_json_get(object, "additionalProperties");
}
