#include "grammar/schema/read.h"

#include <string.h>

#include "grammar/schema/formats.h"
#include "grammar/schema/resolve.h"

/* A reference whose target has not been read yet. Queueing these bounds recursion by the depth of
 * the JSON. */
typedef struct unread {
    struct unread *next;
    fr_term reference;
    fr_place target;
} unread;

typedef struct reader {
    fr_terms *terms;
    fr_resolver resolver;
    unread *queue;
} reader;

/* One keyword being read. */
typedef struct keyword {
    reader *reader;
    fr_terms *terms;
    fr_place place; /* of the schema that holds it */
    const fr_json *value;
    unsigned types; /* those it constrains */
} keyword;

static fr_term read_schema(reader *r, fr_place place);

/* ---- Helpers ---- */

static fr_term expected(const keyword *k, const fr_json *value, const char *what)
{
    fr_terms_fail(k->terms, FR_ERR_MALFORMED, value, "expected %s", what);
    return FR_TERM_NONE;
}

static fr_term state(const keyword *k, fr_fact fact)
{
    if (!fact.types) fact.types = (uint8_t)k->types;
    if (!fact.source) fact.source = k->value;
    return fr_term_of(k->terms, fact);
}

static fr_term unsupported(const keyword *k, const char *why)
{
    return state(k, (fr_fact){.kind = FR_FACT_UNSUPPORTED, .text = why, .size = strlen(why)});
}

static const fr_json *sibling(const keyword *k, const char *name)
{
    return fr_schema_member(k->place.schema, name);
}

static fr_term subschema(const keyword *k, const fr_json *schema)
{
    return schema ? read_schema(k->reader, fr_place_enter(k->terms, k->place, schema))
                  : FR_TERM_ANY;
}

static fr_term all_of(const keyword *k, const fr_term_list *parts)
{
    return fr_term_all(k->terms, parts->items, parts->count);
}

static fr_term name_term(const keyword *k, const char *text, size_t size)
{
    return state(
        k, (fr_fact){.kind = FR_FACT_EQUALS, .types = FR_STRINGS, .text = text, .size = size});
}

static fr_term pattern_term(const keyword *k, const char *text, size_t size)
{
    return state(
        k, (fr_fact){.kind = FR_FACT_PATTERN, .types = FR_STRINGS, .text = text, .size = size});
}

static fr_term require(const keyword *k, fr_term name)
{
    return state(k, (fr_fact){.kind = FR_FACT_REQUIRED, .types = FR_OBJECTS, .key = name});
}

static fr_term property(const keyword *k, fr_term name, fr_term value)
{
    return state(
        k, (fr_fact){.kind = FR_FACT_PROPERTY, .types = FR_OBJECTS, .key = name, .value = value});
}

static fr_term members(const keyword *k, fr_term key, fr_term value)
{
    if (value == FR_TERM_ANY) return FR_TERM_ANY;
    return state(
        k, (fr_fact){.kind = FR_FACT_MEMBERS, .types = FR_OBJECTS, .key = key, .value = value});
}

static fr_term items(const keyword *k, size_t first, size_t last, fr_term value)
{
    if (value == FR_TERM_ANY) return FR_TERM_ANY;
    return state(k, (fr_fact){.kind = FR_FACT_ITEMS,
                              .types = FR_ARRAYS,
                              .min = (uint32_t)first,
                              .max = (uint32_t)last,
                              .value = value});
}

static fr_term size_between(const keyword *k, unsigned type, size_t min, size_t max)
{
    if (min == 0 && max == FR_NO_MAXIMUM) return FR_TERM_ANY;
    return state(k, (fr_fact){.kind = FR_FACT_SIZE,
                              .types = (uint8_t)type,
                              .min = (uint32_t)min,
                              .max = (uint32_t)max});
}

/* No text is long enough to tell a count of billions from none at all. */
static uint32_t count_of(const keyword *k, const fr_json *value, uint32_t fallback)
{
    if (!value) return fallback;
    const bool huge = value->kind == FR_JSON_NUMBER && value->number >= INT32_MAX;
    if (huge) return fallback == FR_NO_MAXIMUM ? FR_NO_MAXIMUM : INT32_MAX;
    int64_t count = 0;
    if (fr_json_integer(value, &count) && count >= 0) return (uint32_t)count;
    expected(k, value, "a whole number that is not negative");
    return fallback;
}

static fr_term number_term(const keyword *k, fr_fact_kind kind, const fr_json *value, bool flag)
{
    if (value->kind != FR_JSON_NUMBER) return expected(k, value, "a number");
    return state(k, (fr_fact){.kind = kind,
                              .types = FR_NUMBERS,
                              .flag = flag,
                              .text = value->text,
                              .size = strlen(value->text)});
}

/* ---- Any type ---- */

static fr_term type_named(const keyword *k, const fr_json *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } types[] = {{"string", FR_STRINGS}, {"object", FR_OBJECTS}, {"number", FR_NUMBERS},
                 {"array", FR_ARRAYS},   {"null", FR_NULLS},     {"boolean", FR_TRUES | FR_FALSES}};
    const char *text = fr_json_string(name, "");
    for (size_t i = 0; i < FR_COUNT_OF(types); i++)
        if (strcmp(text, types[i].name) == 0) return fr_term_type(k->terms, types[i].types);
    if (strcmp(text, "integer") != 0)
        return expected(k, name, "null, boolean, integer, number, string, array or object");
    const fr_term integer = state(k, (fr_fact){.kind = FR_FACT_INTEGER,
                                               .types = FR_NUMBERS,
                                               .flag = k->place.draft == FR_DRAFT_4});
    return fr_term_and(k->terms, fr_term_type(k->terms, FR_NUMBERS), integer);
}

static fr_term_list read_each(const keyword *k, fr_term read(const keyword *, const fr_json *))
{
    fr_term_list parts = {0};
    if (k->value->kind != FR_JSON_ARRAY) {
        expected(k, k->value, "an array");
        return parts;
    }
    for (size_t i = 0; i < k->value->count; i++)
        fr_terms_push(k->terms, &parts, read(k, &k->value->items[i]));
    return parts;
}

static fr_term read_any(const keyword *k, fr_term read(const keyword *, const fr_json *))
{
    const fr_term_list parts = read_each(k, read);
    return fr_term_any(k->terms, parts.items, parts.count);
}

static fr_term read_type(const keyword *k)
{
    return k->value->kind == FR_JSON_ARRAY ? read_any(k, type_named) : type_named(k, k->value);
}

static fr_term equal_to(const keyword *k, const fr_json *value);

static fr_term equal_to_array(const keyword *k, const fr_json *array)
{
    fr_term_list parts = {0};
    fr_terms_push(k->terms, &parts, size_between(k, FR_ARRAYS, array->count, FR_NO_MAXIMUM));
    fr_terms_push(k->terms, &parts, size_between(k, FR_ARRAYS, 0, array->count));
    for (size_t i = 0; i < array->count; i++)
        fr_terms_push(k->terms, &parts, items(k, i, i, equal_to(k, &array->items[i])));
    return all_of(k, &parts);
}

static fr_term equal_to_object(const keyword *k, const fr_json *object)
{
    fr_term_list parts = {0};
    fr_term_list others = {0};
    for (size_t i = 0; i < object->count; i++) {
        const fr_json_member *member = &object->members[i];
        const fr_term name = name_term(k, member->key, member->key_size);
        fr_terms_push(k->terms, &parts, require(k, name));
        fr_terms_push(k->terms, &parts, property(k, name, equal_to(k, &member->value)));
        fr_terms_push(k->terms, &others, fr_term_not(name));
    }
    fr_terms_push(k->terms, &parts, members(k, all_of(k, &others), FR_TERM_NONE));
    return all_of(k, &parts);
}

static fr_term typed(const keyword *k, unsigned type, fr_term term)
{
    return fr_term_and(k->terms, fr_term_type(k->terms, type), term);
}

static fr_term equal_to(const keyword *k, const fr_json *value)
{
    switch (value->kind) {
    case FR_JSON_NULL: return fr_term_type(k->terms, FR_NULLS);
    case FR_JSON_BOOL: return fr_term_type(k->terms, value->boolean ? FR_TRUES : FR_FALSES);
    case FR_JSON_NUMBER: return typed(k, FR_NUMBERS, number_term(k, FR_FACT_EQUALS, value, false));
    case FR_JSON_STRING: return typed(k, FR_STRINGS, name_term(k, value->text, value->count));
    case FR_JSON_ARRAY: return typed(k, FR_ARRAYS, equal_to_array(k, value));
    default: return typed(k, FR_OBJECTS, equal_to_object(k, value));
    }
}

static fr_term read_const(const keyword *k)
{
    return equal_to(k, k->value);
}

static fr_term read_enum(const keyword *k)
{
    return read_any(k, equal_to);
}

static fr_term read_all_of(const keyword *k)
{
    const fr_term_list parts = read_each(k, subschema);
    return all_of(k, &parts);
}

static fr_term read_any_of(const keyword *k)
{
    return read_any(k, subschema);
}

static fr_term read_one_of(const keyword *k)
{
    const fr_term_list parts = read_each(k, subschema);
    return fr_term_one(k->terms, parts.items, parts.count);
}

static fr_term read_not(const keyword *k)
{
    return fr_term_not(subschema(k, k->value));
}

static fr_term read_if(const keyword *k)
{
    const fr_term condition = subschema(k, k->value);
    const fr_term then = subschema(k, sibling(k, "then"));
    const fr_term otherwise = subschema(k, sibling(k, "else"));
    const fr_term met = fr_term_and(k->terms, condition, then);
    return fr_term_or(k->terms, met, fr_term_and(k->terms, fr_term_not(condition), otherwise));
}

static fr_term read_ref(const keyword *k)
{
    if (k->value->kind != FR_JSON_STRING) return expected(k, k->value, "a string");
    fr_place target;
    if (!fr_resolve_reference(&k->reader->resolver, k->place, k->value, &target))
        return FR_TERM_NONE;
    const size_t known = k->terms->count;
    const fr_term reference =
        fr_term_of(k->terms, (fr_fact){.kind = FR_FACT_REFERENCE, .source = target.schema});
    unread *entry = k->terms->count > known ? fr_terms_alloc(k->terms, 1, sizeof *entry) : NULL;
    if (entry) {
        *entry = (unread){.next = k->reader->queue, .reference = reference, .target = target};
        k->reader->queue = entry;
    }
    return reference;
}

static fr_term read_dynamic_ref(const keyword *k)
{
    fr_terms_fail(k->terms, FR_ERR_UNSUPPORTED, k->value, "dynamic references are not supported");
    return FR_TERM_NONE;
}

/* ---- Numbers and strings ---- */

static fr_term read_minimum(const keyword *k)
{
    const bool exclusive = fr_json_bool(sibling(k, "exclusiveMinimum"), false);
    return number_term(k, FR_FACT_MINIMUM, k->value, exclusive);
}

static fr_term read_maximum(const keyword *k)
{
    const bool exclusive = fr_json_bool(sibling(k, "exclusiveMaximum"), false);
    return number_term(k, FR_FACT_MAXIMUM, k->value, exclusive);
}

static fr_term read_exclusive_minimum(const keyword *k)
{
    if (k->value->kind == FR_JSON_BOOL) return FR_TERM_ANY;
    return number_term(k, FR_FACT_MINIMUM, k->value, true);
}

static fr_term read_exclusive_maximum(const keyword *k)
{
    if (k->value->kind == FR_JSON_BOOL) return FR_TERM_ANY;
    return number_term(k, FR_FACT_MAXIMUM, k->value, true);
}

static fr_term read_multiple_of(const keyword *k)
{
    if (fr_json_number(k->value, 0) <= 0) return expected(k, k->value, "a number above zero");
    return number_term(k, FR_FACT_MULTIPLE_OF, k->value, false);
}

/* Either keyword reads both, as one counted repeat is cheaper than the intersection of two. */
static fr_term read_length(const keyword *k)
{
    const uint32_t min = count_of(k, sibling(k, "minLength"), 0);
    return size_between(k, FR_STRINGS, min, count_of(k, sibling(k, "maxLength"), FR_NO_MAXIMUM));
}

static fr_term read_pattern(const keyword *k)
{
    if (k->value->kind != FR_JSON_STRING) return expected(k, k->value, "a string");
    return pattern_term(k, k->value->text, k->value->count);
}

static fr_term read_format(const keyword *k)
{
    if (k->value->kind != FR_JSON_STRING) return expected(k, k->value, "a string");
    if (!fr_format_find(k->value->text)) return FR_TERM_ANY;
    return state(
        k, (fr_fact){.kind = FR_FACT_FORMAT, .text = k->value->text, .size = k->value->count});
}

/* ---- Arrays ---- */

static fr_term read_min_size(const keyword *k)
{
    return size_between(k, k->types, count_of(k, k->value, 0), FR_NO_MAXIMUM);
}

static fr_term read_max_size(const keyword *k)
{
    return size_between(k, k->types, 0, count_of(k, k->value, FR_NO_MAXIMUM));
}

static fr_term read_tuple(const keyword *k)
{
    fr_term_list parts = read_each(k, subschema);
    for (size_t i = 0; i < parts.count; i++) parts.items[i] = items(k, i, i, parts.items[i]);
    return all_of(k, &parts);
}

static size_t tuple_size(const keyword *k)
{
    const fr_json *tuple = sibling(k, "items");
    if (!fr_json_is(tuple, FR_JSON_ARRAY) && k->place.draft == FR_DRAFT_2020)
        tuple = sibling(k, "prefixItems");
    return fr_json_is(tuple, FR_JSON_ARRAY) ? tuple->count : 0;
}

static fr_term read_items(const keyword *k)
{
    if (k->value->kind == FR_JSON_ARRAY) return read_tuple(k);
    return items(k, tuple_size(k), FR_NO_MAXIMUM, subschema(k, k->value));
}

static fr_term read_additional_items(const keyword *k)
{
    if (!fr_json_is(sibling(k, "items"), FR_JSON_ARRAY)) return FR_TERM_ANY;
    return items(k, tuple_size(k), FR_NO_MAXIMUM, subschema(k, k->value));
}

static fr_term read_contains(const keyword *k)
{
    const bool counted = k->place.draft >= FR_DRAFT_2019;
    const uint32_t min = count_of(k, counted ? sibling(k, "minContains") : NULL, 1);
    const uint32_t max = count_of(k, counted ? sibling(k, "maxContains") : NULL, FR_NO_MAXIMUM);
    const fr_term value = subschema(k, k->value);
    const fr_fact enough = {
        .kind = FR_FACT_CONTAINS, .min = min, .max = FR_NO_MAXIMUM, .value = value};
    const fr_fact few = {.kind = FR_FACT_CONTAINS, .max = max, .value = value};
    const fr_term lower = min ? state(k, enough) : FR_TERM_ANY;
    return fr_term_and(k->terms, lower, max == FR_NO_MAXIMUM ? FR_TERM_ANY : state(k, few));
}

static fr_term read_unique_items(const keyword *k)
{
    if (k->value->kind != FR_JSON_BOOL) return expected(k, k->value, "true or false");
    return k->value->boolean ? state(k, (fr_fact){.kind = FR_FACT_UNIQUE}) : FR_TERM_ANY;
}

/* ---- Objects ---- */

static fr_term_list read_members(const keyword *k,
                                 fr_term read(const keyword *, const fr_json_member *))
{
    fr_term_list parts = {0};
    if (k->value->kind != FR_JSON_OBJECT) {
        expected(k, k->value, "an object");
        return parts;
    }
    for (size_t i = 0; i < k->value->count; i++)
        fr_terms_push(k->terms, &parts, read(k, &k->value->members[i]));
    return parts;
}

static fr_term read_property(const keyword *k, const fr_json_member *member)
{
    const fr_term name = name_term(k, member->key, member->key_size);
    return property(k, name, subschema(k, &member->value));
}

static fr_term read_properties(const keyword *k)
{
    const fr_term_list parts = read_members(k, read_property);
    const fr_fact declared = {
        .kind = FR_FACT_ALL, .flag = true, .parts = parts.items, .size = parts.count};
    return fr_term_of(k->terms, declared);
}

static fr_term read_pattern_property(const keyword *k, const fr_json_member *member)
{
    const fr_term pattern = pattern_term(k, member->key, member->key_size);
    return members(k, pattern, subschema(k, &member->value));
}

static fr_term read_pattern_properties(const keyword *k)
{
    const fr_term_list parts = read_members(k, read_pattern_property);
    return all_of(k, &parts);
}

static void exclude_keys(const keyword *k, const fr_json *map,
                         fr_term key(const keyword *, const char *, size_t), fr_term_list *others)
{
    for (size_t i = 0; fr_json_is(map, FR_JSON_OBJECT) && i < map->count; i++) {
        const fr_json_member *member = &map->members[i];
        fr_terms_push(k->terms, others, fr_term_not(key(k, member->key, member->key_size)));
    }
}

static fr_term read_additional_properties(const keyword *k)
{
    fr_term_list others = {0};
    exclude_keys(k, sibling(k, "properties"), name_term, &others);
    exclude_keys(k, sibling(k, "patternProperties"), pattern_term, &others);
    const fr_term key = all_of(k, &others);
    return members(k, key, subschema(k, k->value));
}

static fr_term read_property_names(const keyword *k)
{
    return members(k, fr_term_not(subschema(k, k->value)), FR_TERM_NONE);
}

static fr_term required_name(const keyword *k, const fr_json *name)
{
    if (name->kind != FR_JSON_STRING) return expected(k, name, "a string");
    return require(k, name_term(k, name->text, name->count));
}

static fr_term read_required(const keyword *k)
{
    const fr_term_list parts = read_each(k, required_name);
    return all_of(k, &parts);
}

static fr_term read_dependency(const keyword *k, const fr_json_member *member)
{
    keyword inner = *k;
    inner.value = &member->value;
    const fr_term present = require(k, name_term(k, member->key, member->key_size));
    const fr_term then =
        inner.value->kind == FR_JSON_ARRAY ? read_required(&inner) : subschema(k, inner.value);
    const fr_term other_type = fr_term_not(fr_term_type(k->terms, FR_OBJECTS));
    return fr_term_any(k->terms, (fr_term[]){other_type, fr_term_not(present), then}, 3);
}

static fr_term read_dependencies(const keyword *k)
{
    const fr_term_list parts = read_members(k, read_dependency);
    return all_of(k, &parts);
}

/* ---- What other keywords left unevaluated ---- */

typedef struct evaluated {
    fr_term_list other_keys;
    size_t items;
    bool everything;
    bool conditional; /* it depends on which branches the value matches */
} evaluated;

static void find_evaluated(const keyword *outer, fr_place place, unsigned depth, evaluated *found)
{
    keyword k = *outer;
    k.place = place;
    const bool object = k.types == FR_OBJECTS;
    found->conditional |= depth > FR_JSON_MAX_DEPTH || !fr_terms_spend(k.terms, 100);
    if (found->conditional) return;

    exclude_keys(&k, sibling(&k, "properties"), name_term, &found->other_keys);
    exclude_keys(&k, sibling(&k, "patternProperties"), pattern_term, &found->other_keys);
    found->items = FR_MAX(found->items, tuple_size(&k));
    const fr_json *rest = sibling(&k, object ? "additionalProperties" : "items");
    if (fr_json_is(rest, FR_JSON_ARRAY)) rest = sibling(&k, "additionalItems");
    if (!rest && depth) rest = sibling(&k, object ? "unevaluatedProperties" : "unevaluatedItems");
    found->everything |= rest != NULL;
    found->conditional = sibling(&k, "anyOf") || sibling(&k, "oneOf") || sibling(&k, "if") ||
                         sibling(&k, object ? "dependentSchemas" : "contains");

    const fr_json *all = sibling(&k, "allOf");
    for (size_t i = 0; fr_json_is(all, FR_JSON_ARRAY) && i < all->count; i++)
        find_evaluated(outer, fr_place_enter(k.terms, place, &all->items[i]), depth + 1, found);
    const fr_json *reference = sibling(&k, "$ref");
    if (fr_json_is(reference, FR_JSON_STRING) &&
        fr_resolve_reference(&k.reader->resolver, place, reference, &place))
        find_evaluated(outer, place, depth + 1, found);
}

static fr_term read_unevaluated(const keyword *k)
{
    const fr_term value = subschema(k, k->value);
    evaluated found = {0};
    find_evaluated(k, k->place, 0, &found);
    if (value == FR_TERM_ANY || found.everything) return FR_TERM_ANY;
    if (found.conditional)
        return unsupported(k, "cannot be enforced beside anyOf, oneOf, if, contains or "
                              "dependentSchemas");
    if (k->types == FR_ARRAYS) return items(k, found.items, FR_NO_MAXIMUM, value);
    return members(k, all_of(k, &found.other_keys), value);
}

/* ---- Schemas ---- */

/* Keywords that are not here are annotations, or are read by the one they modify. */
static const struct {
    const char *name;
    fr_term (*read)(const keyword *k);
    unsigned types;
    fr_draft since;
} keywords[] = {
    {"type", read_type, FR_ALL_TYPES, FR_DRAFT_4},
    {"enum", read_enum, FR_ALL_TYPES, FR_DRAFT_4},
    {"const", read_const, FR_ALL_TYPES, FR_DRAFT_6},
    {"$ref", read_ref, FR_ALL_TYPES, FR_DRAFT_4},
    {"$recursiveRef", read_dynamic_ref, FR_ALL_TYPES, FR_DRAFT_2019},
    {"$dynamicRef", read_dynamic_ref, FR_ALL_TYPES, FR_DRAFT_2020},
    {"allOf", read_all_of, FR_ALL_TYPES, FR_DRAFT_4},
    {"anyOf", read_any_of, FR_ALL_TYPES, FR_DRAFT_4},
    {"oneOf", read_one_of, FR_ALL_TYPES, FR_DRAFT_4},
    {"not", read_not, FR_ALL_TYPES, FR_DRAFT_4},
    {"if", read_if, FR_ALL_TYPES, FR_DRAFT_7},
    {"minimum", read_minimum, FR_NUMBERS, FR_DRAFT_4},
    {"maximum", read_maximum, FR_NUMBERS, FR_DRAFT_4},
    {"exclusiveMinimum", read_exclusive_minimum, FR_NUMBERS, FR_DRAFT_4},
    {"exclusiveMaximum", read_exclusive_maximum, FR_NUMBERS, FR_DRAFT_4},
    {"multipleOf", read_multiple_of, FR_NUMBERS, FR_DRAFT_4},
    {"minLength", read_length, FR_STRINGS, FR_DRAFT_4},
    {"maxLength", read_length, FR_STRINGS, FR_DRAFT_4},
    {"pattern", read_pattern, FR_STRINGS, FR_DRAFT_4},
    {"format", read_format, FR_STRINGS, FR_DRAFT_4},
    {"minItems", read_min_size, FR_ARRAYS, FR_DRAFT_4},
    {"maxItems", read_max_size, FR_ARRAYS, FR_DRAFT_4},
    {"prefixItems", read_tuple, FR_ARRAYS, FR_DRAFT_2020},
    {"items", read_items, FR_ARRAYS, FR_DRAFT_4},
    {"additionalItems", read_additional_items, FR_ARRAYS, FR_DRAFT_4},
    {"unevaluatedItems", read_unevaluated, FR_ARRAYS, FR_DRAFT_2019},
    {"contains", read_contains, FR_ARRAYS, FR_DRAFT_6},
    {"uniqueItems", read_unique_items, FR_ARRAYS, FR_DRAFT_4},
    {"minProperties", read_min_size, FR_OBJECTS, FR_DRAFT_4},
    {"maxProperties", read_max_size, FR_OBJECTS, FR_DRAFT_4},
    {"required", read_required, FR_OBJECTS, FR_DRAFT_4},
    {"properties", read_properties, FR_OBJECTS, FR_DRAFT_4},
    {"patternProperties", read_pattern_properties, FR_OBJECTS, FR_DRAFT_4},
    {"additionalProperties", read_additional_properties, FR_OBJECTS, FR_DRAFT_4},
    {"unevaluatedProperties", read_unevaluated, FR_OBJECTS, FR_DRAFT_2019},
    {"propertyNames", read_property_names, FR_OBJECTS, FR_DRAFT_6},
    {"dependencies", read_dependencies, FR_OBJECTS, FR_DRAFT_4},
    {"dependentRequired", read_dependencies, FR_OBJECTS, FR_DRAFT_2019},
    {"dependentSchemas", read_dependencies, FR_OBJECTS, FR_DRAFT_2019},
};

static fr_term read_schema(reader *r, fr_place place)
{
    const fr_json *schema = place.schema;
    keyword k = {.reader = r, .terms = r->terms, .place = place};
    if (schema->kind == FR_JSON_BOOL) return schema->boolean ? FR_TERM_ANY : FR_TERM_NONE;
    if (schema->kind != FR_JSON_OBJECT)
        return expected(&k, schema, "a schema: an object, true or false");
    k.value = sibling(&k, "$ref");
    if (k.value && place.draft <= FR_DRAFT_7) return read_ref(&k);

    fr_term_list parts = {0};
    for (size_t i = 0; i < schema->count && fr_terms_spend(r->terms, 10); i++) {
        const fr_json_member *member = &schema->members[i];
        for (size_t w = 0; w < FR_COUNT_OF(keywords); w++) {
            const char *name = keywords[w].name;
            if (name[0] != member->key[0] || strcmp(name, member->key) != 0) continue;
            if (place.draft < keywords[w].since || strlen(name) != member->key_size) break;
            k.value = &member->value;
            k.types = keywords[w].types;
            fr_terms_push(r->terms, &parts, keywords[w].read(&k));
        }
    }
    return all_of(&k, &parts);
}

fr_term fr_schema_read(fr_terms *terms)
{
    reader r = {.terms = terms, .resolver = {.terms = terms}};
    const fr_term root = read_schema(&r, fr_place_of_document(terms));
    while (r.queue && fr_terms_ok(terms)) {
        const unread *entry = r.queue;
        r.queue = entry->next;
        fr_term_fact(terms, entry->reference)->value = read_schema(&r, entry->target);
    }
    return root;
}
