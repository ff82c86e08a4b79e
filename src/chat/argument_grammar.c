#include "chat/argument_grammar.h"

#include "chat/any_order.h"
#include "chat/pattern.h"
#include "grammar/schema/schema.h"

enum { MAX_DEPTH = 8, MAX_VISITS = 2000, MAX_KEYS = 1024, VALUES_PER_STEP = 8 };

#define TOOL_ID "urn:tool"

typedef struct compiler {
    fr_builder *builder;
    const fr_call_format *format;
    const fr_json *root;
    size_t root_size;     /* in values */
    fr_json_member *copy; /* of the root's members, with room for two more; NULL until needed */
    size_t copied;
    fr_arena arena;
    fr_symbol any_bare; /* 0 until it is needed */
    int depth;
    int visits;
    bool loose;
    bool out_of_memory;
} compiler;

static const fr_json ANY = {.kind = FR_JSON_BOOL, .boolean = true};

static void *allocate(compiler *c, size_t count, size_t size)
{
    void *memory = fr_arena_alloc(&c->arena, count, size);
    c->out_of_memory |= !memory;
    return memory;
}

static size_t count_values(const fr_json *value)
{
    size_t count = 1;
    for (size_t i = 0; value && value->kind >= FR_JSON_ARRAY && i < value->count; i++)
        count += count_values(value->kind == FR_JSON_ARRAY ? &value->items[i]
                                                           : &value->members[i].value);
    return count;
}

/* Through its references, a look at any part may go over the whole schema. */
static bool pay_for_visit(compiler *c)
{
    return fr_builder_spend(c->builder, 1 + c->root_size / VALUES_PER_STEP);
}

static fr_symbol pattern(const compiler *c, const char *text)
{
    return fr_symbol_terminal(c->builder, fr_pattern_expr(c->builder, text, NULL));
}

/* ---- Values in JSON ---- */

static fr_json string_of(const char *text)
{
    return (fr_json){.kind = FR_JSON_STRING, .count = strlen(text), .text = text};
}

static fr_json_member member_of(const char *key, fr_json value)
{
    return (fr_json_member){key, strlen(key), value};
}

static fr_json object_of(const fr_json_member *members, size_t count)
{
    return (fr_json){.kind = FR_JSON_OBJECT, .count = count, .members = members};
}

/* NOTHING if the schema cannot be enforced. */
static fr_symbol compile(compiler *c, const fr_json *schema)
{
    fr_symbol symbol = FR_SYMBOL_NOTHING;
    const fr_status status = fr_schema_compile(c->builder, schema, NULL, &symbol, NULL);
    c->out_of_memory |= status == FR_ERR_MEMORY;
    return status == FR_OK ? symbol : FR_SYMBOL_NOTHING;
}

/* Copies the members of an object but one, leaving room for `more`. */
static fr_json_member *copy_without(compiler *c, const fr_json *object, const char *key,
                                    size_t more, size_t *count)
{
    fr_json_member *members = allocate(c, object->count + more, sizeof *members);
    *count = 0;
    for (size_t i = 0; members && i < object->count; i++)
        if (strcmp(object->members[i].key, key) != 0) members[(*count)++] = object->members[i];
    return members;
}

static bool has_reference(const fr_json *value)
{
    if (value->kind < FR_JSON_ARRAY) return false;
    for (size_t i = 0; i < value->count; i++)
        if (has_reference(value->kind == FR_JSON_ARRAY ? &value->items[i]
                                                       : &value->members[i].value))
            return true;
    return fr_json_get(value, "$ref") != NULL;
}

/* References in a part count from the root, so the part is planted in a copy of the root, which
 * goes inside a schema that only points at it. */
static fr_symbol compile_part(compiler *c, const fr_json *part)
{
    if (!has_reference(part)) return compile(c, part);
    if (!c->copy) c->copy = copy_without(c, c->root, "$id", 2, &c->copied);
    if (!c->copy) return FR_SYMBOL_NOTHING;
    c->copy[c->copied] = member_of("$id", string_of(TOOL_ID));
    c->copy[c->copied + 1] = member_of("x-part", *part);
    const fr_json_member definition = member_of("tool", object_of(c->copy, c->copied + 2));
    const fr_json_member outer[] = {member_of("$ref", string_of(TOOL_ID "#/x-part")),
                                    member_of("$defs", object_of(&definition, 1))};
    const fr_json whole = object_of(outer, FR_COUNT_OF(outer));
    return compile(c, &whole);
}

static fr_symbol json_of_types(compiler *c, unsigned types)
{
    static const char *const names[] = {"null", "boolean", "number", "string", "array", "object"};
    fr_json list[FR_COUNT_OF(names)];
    size_t count = 0;
    for (size_t i = 0; i < FR_COUNT_OF(names); i++)
        if (types >> i & 1) list[count++] = string_of(names[i]);
    const fr_json_member type =
        member_of("type", (fr_json){.kind = FR_JSON_ARRAY, .count = count, .items = list});
    const fr_json schema = object_of(&type, 1);
    return count ? compile(c, &schema) : FR_SYMBOL_NOTHING;
}

static fr_symbol json_value(compiler *c, const fr_json *schema)
{
    if (!pay_for_visit(c)) return FR_SYMBOL_NOTHING;
    const fr_symbol exact =
        c->loose || ++c->visits > MAX_VISITS ? FR_SYMBOL_NOTHING : compile_part(c, schema);
    return exact ? exact : json_of_types(c, fr_schema_types(c->root, schema));
}

/* ---- Values whose strings are raw ---- */

static fr_expr any_characters(fr_builder *b, uint32_t min, uint32_t max)
{
    return fr_expr_repeat(b, fr_expr_characters(b, &(fr_range){0, FR_MAX_CODE_POINT}, 1), min, max);
}

static uint32_t count_of(const fr_json *schema, const char *key, uint32_t fallback)
{
    int64_t count = -1;
    fr_json_integer(fr_json_get(schema, key), &count);
    return count >= 0 && count < INT32_MAX ? (uint32_t)count : fallback;
}

/* Halves keep the work near linear, where adding them one by one would square it. */
static fr_expr any_string_of(fr_builder *b, const fr_json *values, size_t count)
{
    if (count == 1 && values->kind == FR_JSON_STRING)
        return fr_expr_literal(b, values->text, values->count);
    if (count <= 1 || !fr_builder_spend(b, 1)) return FR_EXPR_NOTHING;
    const fr_expr first = any_string_of(b, values, count / 2);
    return fr_expr_or(b, first, any_string_of(b, values + count / 2, count - count / 2));
}

/* The strings of a schema that has no branches, which cannot hold the `marker` that ends them. */
static fr_expr raw_string(compiler *c, const fr_json *schema, const char *marker)
{
    fr_builder *b = c->builder;
    const fr_json *list = fr_json_get(schema, "enum"), *constant = fr_json_get(schema, "const");
    if (constant) return any_string_of(b, constant, 1);
    if (fr_json_is(list, FR_JSON_ARRAY)) return any_string_of(b, list->items, list->count);
    fr_expr text = any_characters(b, count_of(schema, "minLength", 0),
                                  count_of(schema, "maxLength", FR_UNBOUNDED));
    const fr_json *regex = fr_json_get(schema, "pattern");
    const fr_regex_syntax syntax = {.dialect = FR_DIALECT_ECMA, .search = true};
    fr_expr matching;
    if (fr_json_is(regex, FR_JSON_STRING) &&
        fr_regex_parse(b, regex->text, regex->count, &syntax, &matching, NULL, NULL) == FR_OK)
        text = fr_expr_and(b, text, matching);
    return fr_expr_and(b, text, fr_expr_without(b, fr_expr_text(b, marker)));
}

/* The values of a schema that has no branches and allows `types`. */
typedef fr_symbol (*leaf_fn)(compiler *c, const fr_json *schema, unsigned types);

/* Splits a schema at its references and unions, as strings cannot go to the schema compiler. */
static fr_symbol each_branch(compiler *c, const fr_json *schema, unsigned types, leaf_fn leaf)
{
    if (!pay_for_visit(c)) return FR_SYMBOL_NOTHING;
    types &= fr_schema_types(c->root, schema);
    schema = fr_schema_follow(c->root, schema);
    if (c->loose || c->depth >= MAX_DEPTH || ++c->visits > MAX_VISITS) schema = &ANY;
    const fr_json *branches = fr_json_get(schema, "anyOf");
    if (!branches) branches = fr_json_get(schema, "oneOf");
    const bool splits = fr_json_is(branches, FR_JSON_ARRAY) && !fr_json_get(schema, "properties");

    c->depth++;
    fr_symbol symbol = splits || !types ? FR_SYMBOL_NOTHING : leaf(c, schema, types);
    for (size_t i = 0; splits && i < branches->count; i++)
        symbol = FR_CHOICE(c->builder, symbol, each_branch(c, &branches->items[i], types, leaf));
    c->depth--;
    return symbol;
}

/* The values in JSON that have one of `types`, which leave out strings. */
static fr_symbol json_leaf(compiler *c, const fr_json *schema, unsigned types)
{
    if (!types || schema->kind != FR_JSON_OBJECT) return json_of_types(c, types);
    if (fr_schema_types(c->root, schema) == types) return json_value(c, schema);
    static const char *const names[] = {"null", "boolean", "number", "", "array", "object"};
    fr_symbol symbol = FR_SYMBOL_NOTHING;
    for (size_t i = 0; i < FR_COUNT_OF(names); i++) {
        if (!(types >> i & 1)) continue;
        const fr_json_member type = member_of("type", string_of(names[i]));
        const fr_json both[] = {*schema, object_of(&type, 1)};
        const fr_json_member all =
            member_of("allOf", (fr_json){.kind = FR_JSON_ARRAY, .count = 2, .items = both});
        const fr_json narrowed = object_of(&all, 1);
        symbol = FR_CHOICE(c->builder, symbol, json_value(c, &narrowed));
    }
    return symbol;
}

/* ---- Objects ---- */

/* One key and its value. */
typedef fr_symbol (*entry_fn)(compiler *c, fr_expr key, const fr_json *schema);

static bool is_required(const fr_json *object, const fr_json_member *property)
{
    const fr_json *list = fr_json_get(object, "required");
    for (size_t i = 0; fr_json_is(list, FR_JSON_ARRAY) && i < FR_MIN(list->count, MAX_KEYS); i++)
        if (strcmp(fr_json_string(&list->items[i], ""), property->key) == 0) return true;
    return false;
}

/* A model is held to the declared keys unless the schema asks for others, or declares none. */
static const fr_json *extra_schema(const fr_json *object)
{
    const fr_json *extra = fr_json_get(object, "additionalProperties");
    if (extra) return fr_json_bool(extra, true) ? extra : NULL;
    return fr_json_get(object, "properties") || !object ? NULL : &ANY;
}

static fr_expr key_expr(compiler *c, const fr_json_member *property)
{
    if (c->format->syntax != FR_ARGUMENTS_JSON)
        return fr_expr_literal(c->builder, property->key, property->key_size);
    fr_buffer quoted = {0};
    fr_json_write_string(&quoted, property->key, property->key_size);
    c->out_of_memory |= quoted.failed;
    const fr_expr key = quoted.failed
                            ? FR_EXPR_NOTHING
                            : fr_expr_literal(c->builder, quoted.data + 1, quoted.size - 2);
    fr_buffer_free(&quoted);
    return key;
}

static fr_expr any_key(fr_builder *b)
{
    static const fr_range letters[] = {{'$', '$'}, {'-', '9'}, {'@', 'Z'},
                                       {'_', '_'}, {'a', 'z'}, {0xC0, FR_MAX_CODE_POINT}};
    return fr_expr_repeat(b, fr_expr_characters(b, letters, FR_COUNT_OF(letters)), 1,
                          FR_MAX_KEY / 4);
}

static fr_symbol entries(compiler *c, const fr_json *object, entry_fn entry, const char *separator)
{
    fr_builder *b = c->builder;
    const fr_json *properties = fr_json_get(object, "properties"), *extra = extra_schema(object);
    size_t count = fr_json_is(properties, FR_JSON_OBJECT) ? properties->count : 0;
    if (count > MAX_KEYS) {
        count = MAX_KEYS;
        extra = &ANY;
    }
    fr_member *members = allocate(c, count, sizeof *members);
    if (!members) return FR_SYMBOL_NOTHING;
    fr_expr declared = FR_EXPR_NOTHING;
    for (size_t i = 0; i < count && fr_builder_status(b, NULL) == FR_OK; i++) {
        const fr_json_member *property = &properties->members[i];
        const fr_expr key = key_expr(c, property);
        if (extra) declared = fr_expr_or(b, declared, key);
        if (!fr_json_bool(&property->value, true)) continue;
        members[i] = (fr_member){entry(c, key, &property->value), is_required(object, property)};
    }
    const fr_symbol other =
        extra ? entry(c, fr_expr_and(b, any_key(b), fr_expr_not(b, declared)), extra)
              : FR_SYMBOL_NOTHING;
    return fr_symbol_any_order(b, members, count, other, pattern(c, separator));
}

/* ---- The three syntaxes ---- */

static fr_symbol json_entry(compiler *c, fr_expr key, const fr_json *schema)
{
    const fr_expr start = fr_pattern_expr(c->builder, "\"" KEY "\": ", &(fr_fillers){.key = key});
    return FR_SEQUENCE(c->builder, fr_symbol_terminal(c->builder, start), json_value(c, schema));
}

/* Whether the schema says more about the object as a whole than which keys it has. */
static bool relates_keys(const fr_json *object)
{
    static const char *const keywords[] = {"allOf",
                                           "anyOf",
                                           "oneOf",
                                           "not",
                                           "if",
                                           "enum",
                                           "const",
                                           "propertyNames",
                                           "minProperties",
                                           "maxProperties",
                                           "dependencies",
                                           "dependentRequired",
                                           "dependentSchemas",
                                           "patternProperties"};
    for (size_t i = 0; i < FR_COUNT_OF(keywords); i++)
        if (fr_json_get(object, keywords[i])) return true;
    return false;
}

static fr_symbol json_arguments(compiler *c, const fr_json *object)
{
    if (object && (relates_keys(object) || extra_schema(object)) && !c->loose) {
        const fr_symbol whole = json_leaf(c, object, FR_TYPE_OBJECT);
        if (whole != json_of_types(c, FR_TYPE_OBJECT) || !fr_json_get(object, "properties"))
            return whole;
    }
    return FR_SEQUENCE(c->builder, pattern(c, "{" GAP), entries(c, object, json_entry, ", "),
                       pattern(c, GAP "}"));
}

static fr_symbol tagged_string(compiler *c, const fr_json *schema, unsigned types)
{
    (void)types;
    return fr_symbol_terminal(c->builder, raw_string(c, schema, c->format->value_end));
}

static fr_symbol tagged_json(compiler *c, const fr_json *schema, unsigned types)
{
    fr_symbol symbol = json_leaf(c, schema, types);
    const bool listed = fr_json_get(schema, "enum") || fr_json_get(schema, "const");
    if (types & FR_TYPE_BOOL && !listed) /* as some templates print them */
        symbol = FR_CHOICE(c->builder, symbol, pattern(c, EITHER("True", "False")));
    return symbol;
}

static fr_symbol tagged_entry(compiler *c, fr_expr key, const fr_json *schema)
{
    fr_builder *b = c->builder;
    const fr_call_format *format = c->format;
    const fr_symbol pad = fr_symbol_terminal(b, fr_expr_text(b, format->padded ? "\n" : ""));
    const fr_symbol string = each_branch(c, schema, FR_TYPE_STRING, tagged_string);
    const fr_symbol json = each_branch(c, schema, FR_TYPE_ANY & ~FR_TYPE_STRING, tagged_json);
    fr_symbol ways[2] = {FR_SEQUENCE(b, pad, json, pad), FR_SEQUENCE(b, pad, string, pad)};
    /* With nothing to enforce, the closing tag need not wait for a newline. */
    if (string == tagged_string(c, &ANY, FR_TYPE_STRING)) ways[1] = string;
    for (size_t i = 0; i < FR_COUNT_OF(ways); i++) {
        const fr_expr start =
            fr_pattern_expr(b, format->key, &(fr_fillers){.key = key, .is_string = i});
        ways[i] = FR_SEQUENCE(b, fr_symbol_terminal(b, start), ways[i]);
    }
    return FR_SEQUENCE(b, FR_CHOICE(b, ways[0], ways[1]), pattern(c, format->value_end));
}

static fr_symbol bare_leaf(compiler *c, const fr_json *schema, unsigned types);

static fr_symbol bare_value(compiler *c, const fr_json *schema)
{
    if (fr_json_is(schema, FR_JSON_OBJECT)) return each_branch(c, schema, FR_TYPE_ANY, bare_leaf);
    if (!c->any_bare) {
        c->any_bare = fr_symbol_rule(c->builder);
        fr_symbol_define(c->builder, c->any_bare, bare_leaf(c, &ANY, FR_TYPE_ANY));
    }
    return c->any_bare;
}

static fr_symbol bare_entry(compiler *c, fr_expr key, const fr_json *schema)
{
    return FR_SEQUENCE(c->builder, fr_symbol_terminal(c->builder, key), pattern(c, ":" GAP),
                       bare_value(c, schema));
}

static fr_symbol bare_object(compiler *c, const fr_json *object)
{
    return FR_SEQUENCE(c->builder, pattern(c, "{"), entries(c, object, bare_entry, "," GAP),
                       pattern(c, "}"));
}

static fr_symbol bare_array(compiler *c, const fr_json *schema)
{
    fr_builder *b = c->builder;
    const uint32_t min = count_of(schema, "minItems", 0);
    const uint32_t max = count_of(schema, "maxItems", FR_UNBOUNDED);
    const fr_symbol item = bare_value(c, fr_json_get(schema, "items"));
    const fr_symbol more = fr_symbol_repeat(b, FR_SEQUENCE(b, pattern(c, "," GAP), item),
                                            min - (min > 0), max - (max != FR_UNBOUNDED));
    const fr_symbol items = FR_CHOICE(b, max ? FR_SEQUENCE(b, item, more) : FR_SYMBOL_NOTHING,
                                      min ? FR_SYMBOL_NOTHING : FR_SYMBOL_EMPTY);
    return FR_SEQUENCE(b, pattern(c, "["), items, pattern(c, "]"));
}

static fr_symbol bare_leaf(compiler *c, const fr_json *schema, unsigned types)
{
    fr_builder *b = c->builder;
    const fr_expr quote = fr_expr_text(b, c->format->quote);
    fr_symbol ways[5] = {json_leaf(c, schema, types & (FR_TYPE_STRING - 1))};
    if (types & FR_TYPE_NULL) ways[1] = pattern(c, "None"); /* as the template prints it */
    if (types & FR_TYPE_STRING)
        ways[2] = fr_symbol_terminal(
            b, FR_CONCAT(b, quote, raw_string(c, schema, c->format->quote), quote));
    if (types & FR_TYPE_ARRAY) ways[3] = bare_array(c, schema);
    if (types & FR_TYPE_OBJECT) ways[4] = bare_object(c, schema);
    return fr_symbol_choice(b, ways, FR_COUNT_OF(ways));
}

fr_status fr_argument_grammar(fr_builder *builder, const fr_call_format *format,
                              const fr_tool *tool, bool loose, fr_symbol *symbol, fr_error *error)
{
    compiler c = {.builder = builder, .format = format, .root = tool->parameters, .loose = loose};
    c.root_size = count_values(c.root);
    const fr_json *object = fr_schema_follow(c.root, c.root);
    if (object && object->count == 0) object = NULL; /* clients send {} for no parameters */
    switch (format->syntax) {
    case FR_ARGUMENTS_JSON: *symbol = json_arguments(&c, object); break;
    case FR_ARGUMENTS_TAGGED: *symbol = entries(&c, object, tagged_entry, ""); break;
    case FR_ARGUMENTS_BARE: *symbol = bare_object(&c, object); break;
    }
    fr_arena_free(&c.arena);
    return c.out_of_memory ? fr_fail_memory(error) : fr_builder_status(builder, error);
}
