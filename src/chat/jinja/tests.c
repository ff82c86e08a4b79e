/* tests.c - what may follow `is`. */
#include "chat/jinja/builtins.h"
#include "chat/jinja/text.h"

#define BIT(kind) (1 << (kind))

enum {
    INTEGERS = BIT(KIND_INT) | BIT(KIND_BIG_INT),
    NUMBERS = INTEGERS | BIT(KIND_BOOL) | BIT(KIND_FLOAT),
    SEQUENCES = BIT(KIND_UNDEFINED) | BIT(KIND_STRING) | BIT(KIND_LIST) | BIT(KIND_TUPLE) |
                BIT(KIND_RANGE) | BIT(KIND_DICT),
    ITERABLES = SEQUENCES | BIT(KIND_DICT_VIEW) | BIT(KIND_GENERATOR) | BIT(KIND_LOOP),
    CALLABLES = BIT(KIND_UNDEFINED) | BIT(KIND_LOOP) | BIT(KIND_MACRO) | BIT(KIND_BUILTIN),
};

static jinja_value test_kind(jinja_vm *vm, const jinja_call *call)
{
    (void)vm;
    return fr_jinja_bool(call->variant & BIT(call->self.kind));
}

static jinja_value test_bool(jinja_vm *vm, const jinja_call *call)
{
    (void)vm;
    return fr_jinja_bool(call->self.kind == KIND_BOOL && call->self.integer == call->variant);
}

static jinja_value test_escaped(jinja_vm *vm, const jinja_call *call)
{
    (void)vm;
    return fr_jinja_bool(call->self.flavor == FLAVOR_MARKUP);
}

static jinja_value test_remainder(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value divisor = call->arg[0].kind == KIND_ABSENT ? fr_jinja_int(2) : call->arg[0];
    return fr_jinja_bool(fr_jinja_equal(vm, fr_jinja_operate(vm, OP_MODULO, call->self, divisor),
                                        fr_jinja_int(call->variant)));
}

static jinja_value test_case(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_bool(
        fr_jinja_has_case(vm, fr_jinja_str(vm, call->self), (jinja_case)call->variant));
}

static jinja_value test_operator(jinja_vm *vm, const jinja_call *call)
{
    return fr_jinja_operate(vm, (jinja_operator)call->variant, call->self, call->arg[0]);
}

static jinja_value test_same(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value a = call->self, b = call->arg[0];
    if (a.kind != b.kind || a.kind == KIND_UNDEFINED) return fr_jinja_bool(false);
    if (a.kind == KIND_DICT) return fr_jinja_bool(a.dict == b.dict);
    if (a.kind == KIND_LIST) return fr_jinja_bool(a.items == b.items && a.count == b.count);
    return fr_jinja_bool(fr_jinja_equal(vm, a, b));
}

static jinja_value test_filter(jinja_vm *vm, const jinja_call *call)
{
    (void)vm;
    return fr_jinja_bool(fr_jinja_find_filter(call->self) != NULL);
}

static jinja_value test_test(jinja_vm *vm, const jinja_call *call)
{
    (void)vm;
    return fr_jinja_bool(fr_jinja_find_test(call->self) != NULL);
}

const jinja_builtin fr_jinja_tests[] = {
    {"defined", "", test_kind, ~BIT(KIND_UNDEFINED)},
    {"undefined", "", test_kind, BIT(KIND_UNDEFINED)},
    {"none", "", test_kind, BIT(KIND_NONE)},
    {"boolean", "", test_kind, BIT(KIND_BOOL)},
    {"integer", "", test_kind, INTEGERS},
    {"float", "", test_kind, BIT(KIND_FLOAT)},
    {"number", "", test_kind, NUMBERS},
    {"string", "", test_kind, BIT(KIND_STRING)},
    {"mapping", "", test_kind, BIT(KIND_DICT)},
    {"sequence", "", test_kind, SEQUENCES},
    {"iterable", "", test_kind, ITERABLES},
    {"callable", "", test_kind, CALLABLES},
    {"true", "", test_bool, true},
    {"false", "", test_bool, false},
    {"escaped", "", test_escaped, 0},
    {"odd", "", test_remainder, 1},
    {"even", "", test_remainder, 0},
    {"divisibleby", "num", test_remainder, 0},
    {"lower", "", test_case, CASE_LOWER},
    {"upper", "", test_case, CASE_UPPER},
    {"sameas", "other", test_same, 0},
    {"filter", "", test_filter, 0},
    {"test", "", test_test, 0},
    {"in", "seq", test_operator, OP_IN},
    {"==", "other", test_operator, OP_EQUAL},
    {"eq", "other", test_operator, OP_EQUAL},
    {"equalto", "other", test_operator, OP_EQUAL},
    {"!=", "other", test_operator, OP_NOT_EQUAL},
    {"ne", "other", test_operator, OP_NOT_EQUAL},
    {"<", "other", test_operator, OP_LESS},
    {"lt", "other", test_operator, OP_LESS},
    {"lessthan", "other", test_operator, OP_LESS},
    {"<=", "other", test_operator, OP_LESS_EQUAL},
    {"le", "other", test_operator, OP_LESS_EQUAL},
    {">", "other", test_operator, OP_GREATER},
    {"gt", "other", test_operator, OP_GREATER},
    {"greaterthan", "other", test_operator, OP_GREATER},
    {">=", "other", test_operator, OP_GREATER_EQUAL},
    {"ge", "other", test_operator, OP_GREATER_EQUAL},
    {0},
};
