/* sequence_filters.c - filters that read lists and dicts. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/text.h"

enum { SELECT_REJECTS = 1, SELECT_BY_ATTRIBUTE = 2 };

/* Follows a path such as "function.name" or "parts.0". */
static jinja_value follow_path(jinja_vm *vm, jinja_value item, jinja_value path,
                               jinja_value fallback)
{
    for (bool last = !fr_jinja_given(path); !last;) {
        jinja_value key = path;
        const size_t dot = path.kind == KIND_STRING
                               ? fr_jinja_find(vm, path, fr_jinja_string("."), 0)
                               : JINJA_NOT_FOUND;
        last = dot == JINJA_NOT_FOUND;
        if (!last) {
            key = fr_jinja_substring(path, 0, dot);
            path = fr_jinja_substring(path, dot + 1, path.size);
        }
        if (key.kind == KIND_STRING && key.size > 0 && fr_jinja_is_digit((uint8_t)key.data[0])) {
            const jinja_value index = fr_jinja_parse_int(vm, key, 10);
            if (index.kind == KIND_INT) key = index;
        }
        fr_jinja_spend(vm, 1);
        item = fr_jinja_item(vm, item, key);
        if (item.kind == KIND_UNDEFINED && fr_jinja_given(fallback)) item = fallback;
    }
    return item;
}

/* What is at `path` in each item. Strings are lowered unless `keep_case`. */
static jinja_value keys_of(jinja_vm *vm, jinja_value list, jinja_value path, jinja_value fallback,
                           bool keep_case)
{
    jinja_value keys = fr_jinja_list();
    for (size_t i = 0; i < list.count; i++) {
        const jinja_value key = follow_path(vm, list.items[i], path, fallback);
        fr_jinja_push(vm, &keys,
                      key.kind == KIND_STRING && !keep_case
                          ? fr_jinja_change_case(vm, key, CASE_LOWER)
                          : key);
    }
    return keys;
}

static jinja_value filter_length(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_int((int64_t)fr_jinja_length(vm, call->self));
}
static jinja_value filter_list(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_iterate(vm, call->self);
}

static jinja_value filter_first(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value value = call->self;
    if (value.kind == KIND_STRING)
        return fr_jinja_item(vm, fr_jinja_as(KIND_STRING, value), fr_jinja_int(0));
    const jinja_value list = fr_jinja_iterate(vm, value);
    if (value.kind == KIND_GENERATOR && list.count > 0)
        value.list_store->position -= list.count - 1;
    return fr_jinja_item(vm, list, fr_jinja_int(0));
}

static jinja_value filter_last(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value value = call->self;
    if (value.kind == KIND_GENERATOR)
        fr_jinja_wrong_type(vm, value, "something that can be read backwards");
    return fr_jinja_item(vm, value.kind == KIND_STRING ? value : fr_jinja_iterate(vm, value),
                         fr_jinja_int(-1));
}

static jinja_value filter_reverse(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value value = call->self;
    const jinja_value reversed =
        fr_jinja_slice(vm, value.kind == KIND_STRING ? value : fr_jinja_iterate(vm, value),
                       fr_jinja_none(), fr_jinja_none(), fr_jinja_int(-1));
    return value.kind == KIND_STRING || value.kind == KIND_GENERATOR
               ? reversed
               : fr_jinja_generator(vm, reversed);
}

static jinja_value filter_join(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value separator =
        call->arg[0].kind == KIND_ABSENT ? fr_jinja_string("") : fr_jinja_str(vm, call->arg[0]);
    return fr_jinja_join(
        vm, separator,
        keys_of(vm, fr_jinja_iterate(vm, call->self), call->arg[1], fr_jinja_none(), true));
}

static jinja_value filter_items(jinja_vm *vm, const jinja_call *call)
{
    if (call->self.kind == KIND_UNDEFINED) return fr_jinja_generator(vm, fr_jinja_list());
    if (call->self.kind != KIND_DICT) fr_jinja_wrong_type(vm, call->self, "a dict");
    return fr_jinja_generator(vm, fr_jinja_dict_view(vm, call->self.dict, FLAVOR_ITEMS));
}

static jinja_value filter_dictsort(jinja_vm *vm, const jinja_call *call)
{
    if (call->self.kind != KIND_DICT) fr_jinja_wrong_type(vm, call->self, "a dict");
    const jinja_value by = fr_jinja_need_string(vm, call->arg[1], "key"),
                      pairs = fr_jinja_dict_view(vm, call->self.dict, FLAVOR_ITEMS);
    if (!fr_jinja_is(by, "key") && !fr_jinja_is(by, "value"))
        fr_jinja_fail(vm, "dictsort sorts by 'key' or by 'value'");
    const jinja_value keys = keys_of(vm, pairs, fr_jinja_int(fr_jinja_is(by, "value")),
                                     fr_jinja_none(), fr_jinja_truth(call->arg[0]));
    return fr_jinja_sort(vm, pairs, keys, fr_jinja_truth(call->arg[2]));
}

static jinja_value filter_sort(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = fr_jinja_iterate(vm, call->self);
    jinja_value keys = fr_jinja_list(), paths = call->arg[2];
    for (size_t i = 0; i < list.count; i++) fr_jinja_push(vm, &keys, fr_jinja_list());

    /* The attribute may list several paths, with commas between. */
    for (size_t comma = 0; comma != JINJA_NOT_FOUND;) {
        comma = paths.kind == KIND_STRING ? fr_jinja_find(vm, paths, fr_jinja_string(","), 0)
                                          : JINJA_NOT_FOUND;
        const jinja_value path =
            comma == JINJA_NOT_FOUND ? paths : fr_jinja_substring(paths, 0, comma);
        const jinja_value column =
            keys_of(vm, list, path, fr_jinja_none(), fr_jinja_truth(call->arg[1]));
        for (size_t i = 0; i < list.count; i++) fr_jinja_push(vm, &keys.items[i], column.items[i]);
        if (comma != JINJA_NOT_FOUND) paths = fr_jinja_substring(paths, comma + 1, paths.size);
    }
    return fr_jinja_sort(vm, list, keys, fr_jinja_truth(call->arg[0]));
}

static jinja_value filter_unique(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = fr_jinja_iterate(vm, call->self);
    const jinja_value keys =
        keys_of(vm, list, call->arg[1], fr_jinja_none(), fr_jinja_truth(call->arg[0]));
    jinja_dict seen = {0};
    for (size_t i = 0; i < list.count; i++)
        if (!fr_jinja_dict_find(vm, &seen, keys.items[i]))
            fr_jinja_dict_set(vm, &seen, keys.items[i], list.items[i]);
    return fr_jinja_generator(vm, fr_jinja_dict_view(vm, &seen, FLAVOR_VALUES));
}

/* The variant is the order that a better item has: -1 for min and 1 for max. */
static jinja_value filter_extreme(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = fr_jinja_iterate(vm, call->self);
    const jinja_value keys =
        keys_of(vm, list, call->arg[1], fr_jinja_none(), fr_jinja_truth(call->arg[0]));
    size_t best = 0;
    for (size_t i = 1; i < list.count; i++)
        if (fr_jinja_compare(vm, keys.items[i], keys.items[best]) == call->variant) best = i;
    return fr_jinja_item(vm, list, fr_jinja_int((int64_t)best));
}

static jinja_value filter_sum(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value terms =
        keys_of(vm, fr_jinja_iterate(vm, call->self), call->arg[0], fr_jinja_none(), true);
    jinja_value sum = call->arg[1].kind == KIND_ABSENT ? fr_jinja_int(0) : call->arg[1];
    if (sum.kind == KIND_STRING) fr_jinja_fail(vm, "sum cannot add strings; use join");
    for (size_t i = 0; i < terms.count; i++)
        sum = fr_jinja_operate(vm, OP_ADD, sum, terms.items[i]);
    return sum;
}

static jinja_value filter_groupby(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value path = call->arg[0], fallback = call->arg[1];
    const bool keep_case = fr_jinja_truth(call->arg[2]);
    jinja_value list = fr_jinja_iterate(vm, call->self), groups = fr_jinja_list();
    list = fr_jinja_sort(vm, list, keys_of(vm, list, path, fallback, keep_case), false);
    const jinja_value keys = keys_of(vm, list, path, fallback, keep_case);
    for (size_t i = 0; i < list.count; i++) {
        if (i == 0 || !fr_jinja_equal(vm, keys.items[i - 1], keys.items[i])) {
            jinja_value group =
                fr_jinja_pair(vm, follow_path(vm, list.items[i], path, fallback), fr_jinja_list());
            group.flavor = FLAVOR_GROUP;
            fr_jinja_push(vm, &groups, group);
        }
        fr_jinja_push(vm, &groups.items[groups.count - 1].items[1], list.items[i]);
    }
    return groups;
}

static int64_t positive_argument(jinja_vm *vm, const jinja_call *call)
{
    const int64_t count = fr_jinja_need_int(vm, call->arg[0], 0);
    if (count < 1) fr_jinja_fail(vm, "expected a positive count, found %lld", (long long)count);
    return count;
}

static jinja_value filter_batch(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = fr_jinja_iterate(vm, call->self);
    const size_t size = (size_t)positive_argument(vm, call);
    jinja_value batches = fr_jinja_list();
    for (size_t at = 0; at < list.count; at += size) {
        jinja_value batch = fr_jinja_list();
        fr_jinja_extend(vm, &batch, list.items + at, FR_MIN(size, list.count - at));
        while (fr_jinja_given(call->arg[1]) && batch.count < size)
            fr_jinja_push(vm, &batch, call->arg[1]);
        fr_jinja_push(vm, &batches, batch);
    }
    return fr_jinja_generator(vm, batches);
}

static jinja_value filter_slice(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = fr_jinja_iterate(vm, call->self);
    const size_t count = (size_t)positive_argument(vm, call), longer = list.count % count;
    jinja_value slices = fr_jinja_list();
    for (size_t i = 0, at = 0; i < count; i++) {
        jinja_value slice = fr_jinja_list();
        for (size_t size = list.count / count + (i < longer); size > 0; size--)
            fr_jinja_push(vm, &slice, list.items[at++]);
        if (fr_jinja_given(call->arg[1]) && i >= longer) fr_jinja_push(vm, &slice, call->arg[1]);
        fr_jinja_push(vm, &slices, slice);
    }
    return fr_jinja_generator(vm, slices);
}

/* map and the select family take anything false for an empty list. */
static jinja_value items_or_nothing(jinja_vm *vm, jinja_value value)
{
    return fr_jinja_truth(value) ? fr_jinja_iterate(vm, value) : fr_jinja_list();
}

/* Runs the filter or test that positional argument `index` names, with the arguments after it. */
static jinja_value forward(jinja_vm *vm, const jinja_call *call, size_t index, bool test,
                           jinja_value item)
{
    jinja_arguments arguments = call->rest;
    const jinja_value name = arguments.positional.items[index];
    const jinja_builtin *builtin = test ? fr_jinja_find_test(name) : fr_jinja_find_filter(name);
    if (!builtin) fr_jinja_no_builtin(vm, test ? "test" : "filter", name);
    arguments.positional.items += index + 1;
    arguments.positional.count -= index + 1;
    return fr_jinja_call_builtin(vm, builtin, item, &arguments);
}

static jinja_value filter_map(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = items_or_nothing(vm, call->self);
    jinja_value mapped = fr_jinja_list();
    if (call->rest.positional.count > 0) {
        for (size_t i = 0; i < list.count; i++)
            fr_jinja_push(vm, &mapped, forward(vm, call, 0, false, list.items[i]));
    } else if (list.count > 0) {
        const jinja_value *path =
            fr_jinja_named_argument(vm, &call->rest, fr_jinja_string("attribute"));
        const jinja_value *fallback =
            fr_jinja_named_argument(vm, &call->rest, fr_jinja_string("default"));
        if (!path) fr_jinja_fail(vm, "map needs a filter's name or an attribute");
        mapped = keys_of(vm, list, *path, fallback ? *fallback : fr_jinja_none(), true);
    }
    return fr_jinja_generator(vm, mapped);
}

static jinja_value filter_select(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value list = items_or_nothing(vm, call->self), given = call->rest.positional;
    const size_t test_index = call->variant & SELECT_BY_ATTRIBUTE ? 1 : 0;
    if (given.count < test_index) fr_jinja_fail(vm, "selectattr and rejectattr need an attribute");
    jinja_value kept = fr_jinja_list();
    fr_jinja_spend(vm, list.count);
    for (size_t i = 0; i < list.count; i++) {
        jinja_value verdict = test_index
                                  ? follow_path(vm, list.items[i], given.items[0], fr_jinja_none())
                                  : list.items[i];
        if (given.count > test_index) verdict = forward(vm, call, test_index, true, verdict);
        if (fr_jinja_truth(verdict) != (call->variant & SELECT_REJECTS))
            fr_jinja_push(vm, &kept, list.items[i]);
    }
    return fr_jinja_generator(vm, kept);
}

const jinja_builtin fr_jinja_sequence_filters[] = {
    {"length", "", filter_length, 0},
    {"count", "", filter_length, 0},
    {"list", "", filter_list, 0},
    {"first", "", filter_first, 0},
    {"last", "", filter_last, 0},
    {"reverse", "", filter_reverse, 0},
    {"join", "d? attribute?", filter_join, 0},
    {"items", "", filter_items, 0},
    {"dictsort", "case_sensitive? by? reverse?", filter_dictsort, 0},
    {"sort", "reverse? case_sensitive? attribute?", filter_sort, 0},
    {"unique", "case_sensitive? attribute?", filter_unique, 0},
    {"min", "case_sensitive? attribute?", filter_extreme, -1},
    {"max", "case_sensitive? attribute?", filter_extreme, 1},
    {"sum", "attribute? start?", filter_sum, 0},
    {"groupby", "attribute default? case_sensitive?", filter_groupby, 0},
    {"batch", "linecount fill_with?", filter_batch, 0},
    {"slice", "slices fill_with?", filter_slice, 0},
    {"map", "*", filter_map, 0},
    {"select", "*", filter_select, 0},
    {"reject", "*", filter_select, SELECT_REJECTS},
    {"selectattr", "*", filter_select, SELECT_BY_ATTRIBUTE},
    {"rejectattr", "*", filter_select, SELECT_BY_ATTRIBUTE | SELECT_REJECTS},
    {0},
};
