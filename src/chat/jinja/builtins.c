#include "chat/jinja/builtins.h"

static const jinja_builtin *find_in(const jinja_builtin *table, jinja_value name)
{
    for (; table->name; table++)
        if (fr_jinja_is(name, table->name)) return table;
    return NULL;
}

const jinja_builtin *fr_jinja_find_filter(jinja_value name)
{
    const jinja_builtin *found = find_in(fr_jinja_value_filters, name);
    if (!found) found = find_in(fr_jinja_text_filters, name);
    return found ? found : find_in(fr_jinja_sequence_filters, name);
}

const jinja_builtin *fr_jinja_find_test(jinja_value name)
{
    return find_in(fr_jinja_tests, name);
}
const jinja_builtin *fr_jinja_find_function(jinja_value name)
{
    return find_in(fr_jinja_functions, name);
}

const jinja_builtin *fr_jinja_find_method(jinja_value object, jinja_value name)
{
    switch (object.kind) {
    case KIND_STRING: return find_in(fr_jinja_string_methods, name);
    case KIND_LIST:
    case KIND_TUPLE:
    case KIND_RANGE: return find_in(fr_jinja_list_methods, name);
    case KIND_DICT: return find_in(fr_jinja_dict_methods, name);
    case KIND_BUILTIN: /* dict.fromkeys */
        return fr_jinja_is(name, "fromkeys") ? find_in(fr_jinja_dict_methods, name) : NULL;
    case KIND_CYCLER: return find_in(fr_jinja_cycler_methods, name);
    case KIND_LOOP: return find_in(fr_jinja_loop_methods, name);
    default: return NULL;
    }
}

void fr_jinja_no_builtin(jinja_vm *vm, const char *what, jinja_value name)
{
    name = fr_jinja_str(vm, name);
    fr_jinja_unsupported(vm, "the %s '%.*s' is not supported", what, JINJA_SHOW(name));
}

jinja_value fr_jinja_bind(jinja_vm *vm, const jinja_builtin *builtin, jinja_value self)
{
    jinja_value *kept = fr_jinja_alloc(vm, 1, sizeof *kept);
    *kept = self;
    return (jinja_value){.kind = KIND_BUILTIN, .builtin = builtin, .self = kept};
}

const jinja_value *fr_jinja_named_argument(jinja_vm *vm, const jinja_arguments *arguments,
                                           jinja_value name)
{
    return arguments->named ? fr_jinja_dict_find(vm, arguments->named, name) : NULL;
}

jinja_value fr_jinja_keep_arguments(jinja_vm *vm, const jinja_call *call)
{
    jinja_value kept = fr_jinja_as(KIND_TUPLE, fr_jinja_list());
    fr_jinja_extend(vm, &kept, call->rest.positional.items, call->rest.positional.count);
    return kept;
}

static void match_parameters(jinja_vm *vm, const jinja_builtin *builtin, jinja_call *call)
{
    const jinja_value given = call->rest.positional;
    size_t count = 0, named_count = 0;
    for (const char *word = builtin->parameters; *word; count++) {
        const jinja_value name = fr_jinja_bytes(word, strcspn(word, "? "));
        const jinja_value *named = fr_jinja_named_argument(vm, &call->rest, name);
        word += name.size;
        if (count < given.count) {
            call->arg[count] = given.items[count];
        } else if (named) {
            call->arg[count] = *named;
            named_count++;
        } else if (*word != '?') {
            fr_jinja_fail(vm, "'%s' needs the argument '%.*s'", builtin->name, JINJA_SHOW(name));
        }
        word += strspn(word, "? ");
    }
    if (given.count > count)
        fr_jinja_fail(vm, "'%s' takes at most %zu arguments", builtin->name, count);
    if (call->rest.named && named_count < call->rest.named->count) {
        const jinja_value names = fr_jinja_repr(
            vm, fr_jinja_as(KIND_LIST, fr_jinja_dict_view(vm, call->rest.named, FLAVOR_KEYS)));
        fr_jinja_fail(vm, "'%s' takes (%s), but was given %.*s", builtin->name, builtin->parameters,
                      JINJA_SHOW(names));
    }
}

jinja_value fr_jinja_call_builtin(jinja_vm *vm, const jinja_builtin *builtin, jinja_value self,
                                  const jinja_arguments *arguments)
{
    jinja_call call = {.self = self, .rest = *arguments, .variant = builtin->variant};
    if (builtin->parameters[0] != '*') match_parameters(vm, builtin, &call);
    fr_jinja_enter(vm);
    const jinja_value result = builtin->run(vm, &call);
    fr_jinja_leave(vm);
    return result;
}
