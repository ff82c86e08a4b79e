#include "chat/jinja/value.h"

#include "chat/jinja/text.h"

const char *fr_jinja_type_name(jinja_value value)
{
    static const char *const names[] = {
        [KIND_ABSENT] = "nothing",
        [KIND_UNDEFINED] = "Undefined",
        [KIND_NONE] = "NoneType",
        [KIND_BOOL] = "bool",
        [KIND_INT] = "int",
        [KIND_BIG_INT] = "int",
        [KIND_FLOAT] = "float",
        [KIND_STRING] = "str",
        [KIND_LIST] = "list",
        [KIND_TUPLE] = "tuple",
        [KIND_DICT_VIEW] = "dict_items",
        [KIND_GENERATOR] = "generator",
        [KIND_RANGE] = "range",
        [KIND_DICT] = "dict",
        [KIND_NAMESPACE] = "Namespace",
        [KIND_CYCLER] = "Cycler",
        [KIND_LOOP] = "LoopContext",
        [KIND_MACRO] = "Macro",
        [KIND_BUILTIN] = "function",
    };
    if (value.flavor == FLAVOR_KEYS) return "dict_keys";
    if (value.flavor == FLAVOR_VALUES) return "dict_values";
    return names[value.kind];
}

void fr_jinja_require_defined(jinja_vm *vm, jinja_value value)
{
    if (value.kind != KIND_UNDEFINED) return;
    if (value.flavor == FLAVOR_FORBIDDEN)
        fr_jinja_fail(vm, "'%.*s' would change a %s, which templates may not do", JINJA_SHOW(value),
                      value.owner);
    if (value.owner && value.size == 0)
        fr_jinja_fail(vm, "'%s object' has no such element", value.owner);
    if (value.owner)
        fr_jinja_fail(vm, "'%s object' has no attribute '%.*s'", value.owner, JINJA_SHOW(value));
    fr_jinja_fail(vm, "'%.*s' is undefined", JINJA_SHOW(value));
}

void fr_jinja_wrong_type(jinja_vm *vm, jinja_value value, const char *wanted)
{
    fr_jinja_require_defined(vm, value);
    fr_jinja_fail(vm, "expected %s, found %s", wanted, fr_jinja_type_name(value));
}

int64_t fr_jinja_need_int(jinja_vm *vm, jinja_value value, int64_t fallback)
{
    if (!fr_jinja_given(value)) return fallback;
    if (value.kind == KIND_BIG_INT)
        fr_jinja_unsupported(vm, "arithmetic past 64 bits is not supported");
    if (!fr_jinja_is_integer(value)) fr_jinja_wrong_type(vm, value, "an integer");
    return value.integer;
}

jinja_value fr_jinja_need_string(jinja_vm *vm, jinja_value value, const char *fallback)
{
    if (fallback && !fr_jinja_given(value)) return fr_jinja_string(fallback);
    if (value.kind != KIND_STRING) fr_jinja_wrong_type(vm, value, "a string");
    return value;
}

double fr_jinja_need_float(jinja_vm *vm, jinja_value value)
{
    if (!fr_jinja_is_number(value)) fr_jinja_wrong_type(vm, value, "a number");
    if (value.kind == KIND_BIG_INT)
        return fr_jinja_parse_float(vm, fr_jinja_as(KIND_STRING, value)).real;
    return value.kind == KIND_FLOAT ? value.real : (double)value.integer;
}

bool fr_jinja_truth(jinja_value value)
{
    switch (value.kind) {
    case KIND_ABSENT:
    case KIND_UNDEFINED:
    case KIND_NONE: return false;
    case KIND_BOOL:
    case KIND_INT: return value.integer != 0;
    case KIND_FLOAT: return value.real != 0;
    case KIND_STRING: return value.size > 0;
    case KIND_LIST:
    case KIND_TUPLE:
    case KIND_DICT_VIEW: return value.count > 0;
    case KIND_RANGE: return fr_jinja_range_length(value) > 0;
    case KIND_DICT: return value.dict->count > 0;
    default: return true;
    }
}

#define ORDER_OF(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_text(jinja_vm *vm, jinja_value a, jinja_value b)
{
    fr_jinja_spend_bytes(vm, FR_MIN(a.size, b.size));
    const int order = memcmp(a.data, b.data, FR_MIN(a.size, b.size));
    return order ? ORDER_OF(order, 0) : ORDER_OF(a.size, b.size);
}

static int compare_numbers(jinja_vm *vm, jinja_value a, jinja_value b)
{
    if (fr_jinja_is_integer(a) && fr_jinja_is_integer(b)) return ORDER_OF(a.integer, b.integer);
    const double x = fr_jinja_need_float(vm, a), y = fr_jinja_need_float(vm, b);
    if (x != y) return x < y ? -1 : x > y ? 1 : JINJA_UNORDERED;
    if (a.kind == KIND_FLOAT && b.kind == KIND_FLOAT) return 0;

    /* Equal as floats, so only their digits can tell them apart. */
    a = fr_jinja_str(vm, fr_jinja_truncate(vm, a));
    b = fr_jinja_str(vm, fr_jinja_truncate(vm, b));
    const int magnitude = a.size == b.size ? compare_text(vm, a, b) : ORDER_OF(a.size, b.size);
    return x < 0 ? -magnitude : magnitude;
}

/* How many items at the start of two lists are equal. */
static size_t common_items(jinja_vm *vm, jinja_value a, jinja_value b)
{
    size_t i = 0;
    fr_jinja_enter(vm);
    while (i < a.count && i < b.count && fr_jinja_equal(vm, a.items[i], b.items[i])) i++;
    fr_jinja_leave(vm);
    return i;
}

static bool dicts_equal(jinja_vm *vm, const jinja_dict *a, const jinja_dict *b)
{
    bool equal = a->count == b->count;
    fr_jinja_enter(vm);
    for (size_t i = 0; equal && a != b && i < a->count; i++) {
        const jinja_value *other = fr_jinja_dict_find(vm, b, a->entries[i].key);
        equal = other && fr_jinja_equal(vm, a->entries[i].value, *other);
    }
    fr_jinja_leave(vm);
    return equal;
}

static bool sets_equal(jinja_vm *vm, jinja_value a, jinja_value b)
{
    bool equal = a.count == b.count;
    fr_jinja_enter(vm);
    for (size_t i = 0; equal && i < a.count; i++)
        equal = fr_jinja_truth(fr_jinja_operate(vm, OP_IN, a.items[i], b));
    fr_jinja_leave(vm);
    return equal;
}

bool fr_jinja_equal(jinja_vm *vm, jinja_value a, jinja_value b)
{
    fr_jinja_spend(vm, 1);
    if (fr_jinja_is_number(a) && fr_jinja_is_number(b)) return compare_numbers(vm, a, b) == 0;
    if (a.kind != b.kind) return false;
    switch (a.kind) {
    case KIND_STRING: return a.size == b.size && compare_text(vm, a, b) == 0;
    case KIND_LIST:
    case KIND_TUPLE: return a.count == b.count && common_items(vm, a, b) == a.count;
    case KIND_DICT_VIEW: return a.flavor != FLAVOR_VALUES && sets_equal(vm, a, b);
    case KIND_RANGE: return fr_jinja_equal(vm, fr_jinja_iterate(vm, a), fr_jinja_iterate(vm, b));
    case KIND_DICT: return dicts_equal(vm, a.dict, b.dict);
    case KIND_NAMESPACE: return a.dict == b.dict;
    case KIND_GENERATOR:
    case KIND_CYCLER: return a.list_store == b.list_store;
    case KIND_LOOP: return a.loop == b.loop;
    case KIND_MACRO: return a.macro == b.macro;
    case KIND_BUILTIN: return a.builtin == b.builtin && a.self == b.self;
    default: return true;
    }
}

int fr_jinja_compare(jinja_vm *vm, jinja_value a, jinja_value b)
{
    while (a.kind == b.kind && fr_jinja_is_array(a)) {
        const size_t same = common_items(vm, a, b);
        if (same == a.count || same == b.count) return ORDER_OF(a.count, b.count);
        a = a.items[same];
        b = b.items[same];
    }
    if (fr_jinja_is_number(a) && fr_jinja_is_number(b)) return compare_numbers(vm, a, b);
    if (a.kind == KIND_STRING && b.kind == KIND_STRING) return compare_text(vm, a, b);
    fr_jinja_require_defined(vm, a);
    fr_jinja_require_defined(vm, b);
    fr_jinja_fail(vm, "cannot order %s and %s", fr_jinja_type_name(a), fr_jinja_type_name(b));
}

jinja_value fr_jinja_from_json(jinja_vm *vm, const fr_json *json)
{
    jinja_value value = fr_jinja_none();
    switch (json->kind) {
    case FR_JSON_NULL: break;
    case FR_JSON_BOOL: return fr_jinja_bool(json->boolean);
    case FR_JSON_NUMBER:
        return json->is_integer && json->text
                   ? fr_jinja_parse_int(vm, fr_jinja_string(json->text), 10)
                   : fr_jinja_float(json->number);
    case FR_JSON_STRING: return fr_jinja_request_text(json->text, json->count);
    case FR_JSON_ARRAY:
        value = fr_jinja_list();
        value.items = fr_jinja_alloc(vm, json->count, sizeof value);
        value.list_store = fr_jinja_alloc(vm, 1, sizeof *value.list_store); /* records its use */
        for (; value.count < json->count; value.count++)
            value.items[value.count] = fr_jinja_from_json(vm, &json->items[value.count]);
        break;
    case FR_JSON_OBJECT:
        value = fr_jinja_dict(vm);
        for (size_t i = 0; i < json->count; i++) {
            const fr_json_member *member = &json->members[i];
            fr_jinja_dict_set(vm, value.dict, fr_jinja_request_text(member->key, member->key_size),
                              fr_jinja_from_json(vm, &member->value));
        }
        break;
    }
    return value;
}
