/* functions.c - the global functions, and the methods of everything but strings and loops. */
#include <locale.h>
#include <time.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "chat/jinja/builtins.h"
#include "chat/jinja/text.h"

static jinja_value make_range(jinja_vm *vm, const jinja_call *call)
{
    int64_t bounds[3] = {0, 0, 1};
    const size_t count = call->rest.positional.count;
    for (size_t i = 0; i < count; i++) {
        if (!fr_jinja_given(call->arg[i])) fr_jinja_wrong_type(vm, call->arg[i], "an integer");
        bounds[count == 1 ? 1 : i] = fr_jinja_need_int(vm, call->arg[i], 0);
    }
    if (bounds[2] == 0) fr_jinja_fail(vm, "a range's step cannot be zero");
    const jinja_value range = {.kind = KIND_RANGE, .range = {bounds[0], bounds[1], bounds[2]}};
    if (fr_jinja_range_length(range) > JINJA_MAX_RANGE)
        fr_jinja_stop(vm, FR_ERR_LIMIT, "a range has more than %d items", JINJA_MAX_RANGE);
    return range;
}

static void add_entries(jinja_vm *vm, jinja_dict *dict, const jinja_dict *source)
{
    for (size_t i = 0; source && i < source->count; i++)
        fr_jinja_dict_set(vm, dict, source->entries[i].key, source->entries[i].value);
}

static jinja_value make_dict(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value dict = fr_jinja_dict(vm), given = call->rest.positional;
    if (given.count > 1) fr_jinja_fail(vm, "a dict is made from at most one positional argument");
    if (given.count == 1 && given.items[0].kind == KIND_DICT) {
        add_entries(vm, dict.dict, given.items[0].dict);
    } else if (given.count == 1) {
        fr_jinja_require_defined(vm, given.items[0]);
        const jinja_value pairs = fr_jinja_iterate(vm, given.items[0]);
        for (size_t i = 0; i < pairs.count; i++) {
            const jinja_value pair = fr_jinja_iterate(vm, pairs.items[i]);
            if (pair.count != 2)
                fr_jinja_fail(vm, "expected a key and a value, found %zu items", pair.count);
            fr_jinja_dict_set(vm, dict.dict, pair.items[0], pair.items[1]);
        }
    }
    add_entries(vm, dict.dict, call->rest.named);
    return dict;
}

void fr_jinja_check_namespace_key(jinja_vm *vm, jinja_value key)
{
    if (key.kind == KIND_STRING && fr_jinja_has_at(key, 0, fr_jinja_string("_")))
        fr_jinja_fail(vm,
                      "a namespace's attribute may not start with an underscore, as '%.*s' does",
                      JINJA_SHOW(key));
}

static jinja_value make_namespace(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value dict = make_dict(vm, call);
    for (size_t i = 0; i < dict.dict->count; i++)
        fr_jinja_check_namespace_key(vm, dict.dict->entries[i].key);
    return fr_jinja_as(KIND_NAMESPACE, dict);
}

static jinja_value make_cycler(jinja_vm *vm, const jinja_call *call)
{
    if (call->rest.positional.count == 0)
        fr_jinja_fail(vm, "a cycler needs something to cycle through");
    return fr_jinja_as(KIND_CYCLER, fr_jinja_keep_arguments(vm, call));
}

static jinja_value joiner_next(jinja_vm *vm, const jinja_call *call)
{
    (void)vm;
    const jinja_value separator = call->self.items[0];
    call->self.items[0] = call->self.items[1];
    return separator;
}

static jinja_value make_joiner(jinja_vm *vm, const jinja_call *call)
{
    static const jinja_builtin next = {"joiner", "", joiner_next, 0};
    const jinja_value separator =
        call->arg[0].kind == KIND_ABSENT ? fr_jinja_string(", ") : call->arg[0];
    return fr_jinja_bind(vm, &next, fr_jinja_pair(vm, fr_jinja_string(""), separator));
}

static jinja_value raise_exception(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value message = fr_jinja_str(vm, call->arg[0]);
    fr_jinja_fail(vm, "%.*s", JINJA_SHOW(message));
}

static jinja_value refuse_lipsum(jinja_vm *vm, const jinja_call *call)
{
    (void)call;
    fr_jinja_no_builtin(vm, "function", fr_jinja_string("lipsum"));
}

static void put_time_field(jinja_vm *vm, jinja_value *out, jinja_value field,
                           const struct tm *local)
{
    char format[8] = {0}, printed[128];
    memcpy(format, field.data, field.size);
    const char type = format[field.size - 1];
    if (type == 'z' || type == 'Z') return; /* Python's datetime.now() has no zone */
    const locale_t english = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!english) fr_jinja_stop(vm, FR_ERR_MEMORY, "out of memory");
    const size_t size =
        strftime_l(printed, sizeof printed, type == 'f' ? "000000" : format, local, english);
    freelocale(english);
    fr_jinja_put_bytes(vm, out, printed, size, fr_jinja_mark_at(field, 0));
}

static jinja_value strftime_now(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value format = fr_jinja_need_string(vm, call->arg[0], NULL);
    const time_t now = (time_t)vm->now;
    struct tm local;
    if (!localtime_r(&now, &local))
        fr_jinja_stop(vm, FR_ERR_ARGUMENT, "the time %lld is out of range", (long long)vm->now);
    jinja_value out = fr_jinja_string("");
    for (size_t at = 0, end; at < format.size; at = end) {
        end = at + 1;
        if (format.data[at] != '%' || end == format.size || (format.data[end] & 0x80)) {
            fr_jinja_put(vm, &out, fr_jinja_substring(format, at, end));
            continue;
        }
        const bool flagged = fr_jinja_is_one_of((uint8_t)format.data[end], "-_0^#EO") &&
                             end + 1 < format.size && !(format.data[end + 1] & 0x80);
        end += 1 + flagged;
        fr_jinja_spend(vm, 10);
        put_time_field(vm, &out, fr_jinja_substring(format, at, end), &local);
    }
    return out;
}

const jinja_builtin fr_jinja_functions[] = {
    {"cycler", "*", make_cycler, 0},
    {"dict", "*", make_dict, 0},
    {"joiner", "sep?", make_joiner, 0},
    {"lipsum", "*", refuse_lipsum, 0},
    {"namespace", "*", make_namespace, 0},
    {"raise_exception", "message", raise_exception, 0},
    {"range", "start stop? step?", make_range, 0},
    {"strftime_now", "format", strftime_now, 0},
    {0},
};

static jinja_value list_copy(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_iterate(vm, call->self);
}

static jinja_value list_count(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = fr_jinja_iterate(vm, call->self);
    int64_t count = 0;
    for (size_t i = 0; i < list.count; i++)
        count += fr_jinja_equal(vm, list.items[i], call->arg[0]);
    return fr_jinja_int(count);
}

static jinja_value list_index(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = fr_jinja_iterate(vm, call->self);
    const jinja_value part = fr_jinja_slice(vm, list, call->arg[1], call->arg[2], fr_jinja_none());
    for (size_t i = 0; i < part.count; i++)
        if (fr_jinja_equal(vm, part.items[i], call->arg[0]))
            return fr_jinja_int(part.items + i - list.items);
    fr_jinja_fail(vm, "index() did not find the value in the list");
}

const jinja_builtin fr_jinja_list_methods[] = {
    {"copy", "", list_copy, 0},
    {"count", "value", list_count, 0},
    {"index", "value start? stop?", list_index, 0},
    {0},
};

static jinja_value or_none(jinja_value argument)
{
    return argument.kind == KIND_ABSENT ? fr_jinja_none() : argument;
}

static jinja_value dict_get(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value *found = fr_jinja_dict_find(vm, call->self.dict, call->arg[0]);
    return found ? *found : or_none(call->arg[1]);
}

static jinja_value dict_view(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_dict_view(vm, call->self.dict, (jinja_flavor)call->variant);
}

static jinja_value dict_copy(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value copy = fr_jinja_dict(vm);
    add_entries(vm, copy.dict, call->self.dict);
    return copy;
}

static jinja_value dict_fromkeys(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value dict = fr_jinja_dict(vm), keys = fr_jinja_iterate(vm, call->arg[0]);
    for (size_t i = 0; i < keys.count; i++)
        fr_jinja_dict_set(vm, dict.dict, keys.items[i], or_none(call->arg[1]));
    return dict;
}

const jinja_builtin fr_jinja_dict_methods[] = {
    {"get", "key default?", dict_get, 0},
    {"items", "", dict_view, FLAVOR_ITEMS},
    {"keys", "", dict_view, FLAVOR_KEYS},
    {"values", "", dict_view, FLAVOR_VALUES},
    {"copy", "", dict_copy, 0},
    {"fromkeys", "iterable value?", dict_fromkeys, 0},
    {0},
};

static jinja_value cycler_next(jinja_vm *vm, const jinja_call *call)
{
    (void)vm;
    size_t *position = &call->self.list_store->position;
    const jinja_value current = call->self.items[*position];
    *position = (*position + 1) % call->self.count;
    return current;
}

static jinja_value cycler_reset(jinja_vm *vm, const jinja_call *call)
{
    (void)vm;
    call->self.list_store->position = 0;
    return fr_jinja_none();
}

const jinja_builtin fr_jinja_cycler_methods[] = {
    {"next", "", cycler_next, 0},
    {"reset", "", cycler_reset, 0},
    {0},
};
