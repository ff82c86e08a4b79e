/* evaluate.c - expressions. Calls are kept out of line, so that deep recursion stays small. */
#include "chat/jinja/scope.h"

#define OUT_OF_LINE __attribute__((noinline))

enum { INLINE_ARGUMENTS = 3 };

/* Most calls have few arguments, and these take nothing from the arena. */
typedef struct argument_space {
    jinja_arguments arguments;
    jinja_list_store store;
    jinja_value items[INLINE_ARGUMENTS];
} argument_space;

static void add_named(jinja_vm *vm, jinja_arguments *arguments, jinja_value name, jinja_value value)
{
    if (!arguments->named) arguments->named = fr_jinja_dict(vm).dict;
    if (fr_jinja_dict_find(vm, arguments->named, fr_jinja_need_string(vm, name, NULL)))
        fr_jinja_fail(vm, "the argument '%.*s' is given twice", JINJA_SHOW(name));
    fr_jinja_dict_set(vm, arguments->named, name, value);
}

static void evaluate_arguments(jinja_vm *vm, jinja_scope *scope, const jinja_node *call,
                               argument_space *space)
{
    jinja_arguments *arguments = &space->arguments;
    space->store = (jinja_list_store){.items = space->items, .capacity = INLINE_ARGUMENTS};
    *arguments = (jinja_arguments){
        .positional = {.kind = KIND_TUPLE, .items = space->items, .list_store = &space->store}};
    for (const jinja_node *node = call->items; node; node = node->next) {
        const jinja_value value =
            fr_jinja_evaluate(vm, scope, node->kind < NODE_KEYWORD ? node : node->right);
        if (node->kind == NODE_KEYWORD) {
            add_named(vm, arguments, node->value, value);
        } else if (node->kind == NODE_SPREAD) {
            const jinja_value list = fr_jinja_iterate(vm, value);
            fr_jinja_extend(vm, &arguments->positional, list.items, list.count);
        } else if (node->kind == NODE_SPREAD_NAMED) {
            if (value.kind != KIND_DICT) fr_jinja_wrong_type(vm, value, "a dict after **");
            for (size_t i = 0; i < value.dict->count; i++)
                add_named(vm, arguments, value.dict->entries[i].key, value.dict->entries[i].value);
        } else {
            fr_jinja_push(vm, &arguments->positional, value);
        }
    }
    vm->line = call->line;
}

OUT_OF_LINE jinja_value fr_jinja_evaluate_call(jinja_vm *vm, jinja_scope *scope,
                                               const jinja_node *node, jinja_value caller)
{
    jinja_value self = fr_jinja_none(), callee;
    if (node->left->kind == NODE_ATTRIBUTE) {
        self = fr_jinja_evaluate(vm, scope, node->left->left);
        vm->line = node->line;
        callee = (jinja_value){.kind = KIND_BUILTIN,
                               .builtin = fr_jinja_find_method(self, node->left->value)};
        if (!callee.builtin) callee = fr_jinja_attribute(vm, self, node->left->value);
    } else {
        callee = fr_jinja_evaluate(vm, scope, node->left);
    }
    argument_space space;
    evaluate_arguments(vm, scope, node, &space);
    if (caller.kind != KIND_ABSENT)
        add_named(vm, &space.arguments, fr_jinja_string("caller"), caller);
    vm->effects++;
    switch (callee.kind) {
    case KIND_MACRO: return fr_jinja_call_macro(vm, callee, &space.arguments);
    case KIND_LOOP: return fr_jinja_call_loop(vm, callee.loop, &space.arguments);
    case KIND_BUILTIN:
        return fr_jinja_call_builtin(vm, callee.builtin, callee.self ? *callee.self : self,
                                     &space.arguments);
    default: fr_jinja_wrong_type(vm, callee, "something to call");
    }
}

static OUT_OF_LINE jinja_value apply_builtin(jinja_vm *vm, jinja_scope *scope,
                                             const jinja_node *node, jinja_value input)
{
    argument_space space;
    evaluate_arguments(vm, scope, node, &space);
    if (!node->builtin)
        fr_jinja_no_builtin(vm, node->kind == NODE_TEST ? "test" : "filter", node->value);
    return fr_jinja_call_builtin(vm, node->builtin, input, &space.arguments);
}

jinja_value fr_jinja_evaluate_filter(jinja_vm *vm, jinja_scope *scope, const jinja_node *node,
                                     jinja_value block)
{
    if (!node) return block;
    fr_jinja_enter(vm);
    const jinja_value result =
        apply_builtin(vm, scope, node, fr_jinja_evaluate_filter(vm, scope, node->left, block));
    fr_jinja_leave(vm);
    return result;
}

static OUT_OF_LINE jinja_value evaluate_collection(jinja_vm *vm, jinja_scope *scope,
                                                   const jinja_node *node)
{
    if (node->kind == NODE_DICT) {
        const jinja_value dict = fr_jinja_dict(vm);
        for (const jinja_node *item = node->items; item; item = item->next->next) {
            const jinja_value key = fr_jinja_evaluate(vm, scope, item);
            fr_jinja_dict_set(vm, dict.dict, key, fr_jinja_evaluate(vm, scope, item->next));
        }
        return dict;
    }
    jinja_value list = {.kind = node->kind == NODE_LIST ? KIND_LIST : KIND_TUPLE};
    for (const jinja_node *item = node->items; item; item = item->next) list.count++;
    jinja_value *next = list.items = fr_jinja_alloc(vm, list.count, sizeof list);
    for (const jinja_node *item = node->items; item; item = item->next)
        *next++ = fr_jinja_evaluate(vm, scope, item);
    return list;
}

static OUT_OF_LINE jinja_value evaluate_comparison(jinja_vm *vm, jinja_scope *scope,
                                                   const jinja_node *node, jinja_value left)
{
    for (const jinja_node *link = node->items; link; link = link->next) {
        const jinja_value right = fr_jinja_evaluate(vm, scope, link->right);
        vm->line = link->line;
        if (!fr_jinja_truth(fr_jinja_operate(vm, link->op, left, right)))
            return fr_jinja_bool(false);
        left = right;
    }
    return fr_jinja_bool(true);
}

static OUT_OF_LINE jinja_value evaluate_slice(jinja_vm *vm, jinja_scope *scope,
                                              const jinja_node *node, jinja_value object)
{
    const jinja_value start = fr_jinja_evaluate(vm, scope, node->items);
    const jinja_value stop = fr_jinja_evaluate(vm, scope, node->items->next);
    return fr_jinja_slice(vm, object, start, stop,
                          fr_jinja_evaluate(vm, scope, node->items->next->next));
}

/* The nodes that start by evaluating their left side. */
static jinja_value evaluate_operation(jinja_vm *vm, jinja_scope *scope, const jinja_node *node)
{
    const jinja_value left = fr_jinja_evaluate(vm, scope, node->left);
    jinja_value right = {0};
    if (node->kind == NODE_ITEM || node->kind == NODE_BINARY)
        right = fr_jinja_evaluate(vm, scope, node->right);
    vm->line = node->line;
    switch (node->kind) {
    case NODE_ATTRIBUTE: return fr_jinja_attribute(vm, left, node->value);
    case NODE_ITEM: return fr_jinja_item(vm, left, right);
    case NODE_SLICE: return evaluate_slice(vm, scope, node, left);
    case NODE_FILTER:
    case NODE_TEST: return apply_builtin(vm, scope, node, left);
    case NODE_NOT: return fr_jinja_bool(!fr_jinja_truth(left));
    case NODE_SIGN:
        return fr_jinja_negate(vm, node->op == OP_ADD ? fr_jinja_negate(vm, left) : left);
    case NODE_COMPARISON: return evaluate_comparison(vm, scope, node, left);
    case NODE_AND: return fr_jinja_truth(left) ? fr_jinja_evaluate(vm, scope, node->right) : left;
    case NODE_OR: return fr_jinja_truth(left) ? left : fr_jinja_evaluate(vm, scope, node->right);
    default: return fr_jinja_operate(vm, node->op, left, right);
    }
}

static jinja_value evaluate_compound(jinja_vm *vm, jinja_scope *scope, const jinja_node *node)
{
    switch (node->kind) {
    case NODE_LIST:
    case NODE_TUPLE:
    case NODE_DICT: return evaluate_collection(vm, scope, node);
    case NODE_CALL: return fr_jinja_evaluate_call(vm, scope, node, (jinja_value){0});
    case NODE_CONDITIONAL:
        if (fr_jinja_truth(fr_jinja_evaluate(vm, scope, node->condition)))
            return fr_jinja_evaluate(vm, scope, node->left);
        return node->right ? fr_jinja_evaluate(vm, scope, node->right)
                           : fr_jinja_undefined(fr_jinja_string("else"), NULL);
    default: return evaluate_operation(vm, scope, node);
    }
}

jinja_value fr_jinja_evaluate(jinja_vm *vm, jinja_scope *scope, const jinja_node *node)
{
    vm->steps++;
    if (node->kind == NODE_CONSTANT) return node->value;
    if (node->kind == NODE_VARIABLE) return fr_jinja_look_up(vm, scope, node);
    fr_jinja_enter(vm);
    const jinja_value result = evaluate_compound(vm, scope, node);
    fr_jinja_leave(vm);
    return result;
}
