/* execute.c - statements and macros. */
#include "chat/jinja/scope.h"
#include "chat/jinja/text.h"

static jinja_value make_macro(jinja_scope *scope, const jinja_node *node)
{
    fr_jinja_scope_capture(scope);
    return (jinja_value){.kind = KIND_MACRO, .macro = node, .closure = scope};
}

static bool reads(const jinja_node *macro, size_t symbol)
{
    return macro->implied >> symbol & 1;
}

/* Binds the named arguments that match no parameter left over by the positional ones. */
static void bind_extra_named(jinja_vm *vm, jinja_scope *scope, const jinja_node *macro,
                             const jinja_node *unfilled, const jinja_dict *named)
{
    const jinja_value extra = reads(macro, SYMBOL_KWARGS) ? fr_jinja_dict(vm) : fr_jinja_none();
    if (reads(macro, SYMBOL_KWARGS)) fr_jinja_define(vm, scope, SYMBOL_KWARGS, extra);
    if (reads(macro, SYMBOL_CALLER))
        fr_jinja_define(vm, scope, SYMBOL_CALLER,
                        fr_jinja_undefined(fr_jinja_string("caller"), NULL));
    for (size_t i = 0; named && i < named->count; i++) {
        const jinja_entry *entry = &named->entries[i];
        const jinja_node *parameter = unfilled;
        while (parameter && !fr_jinja_equal(vm, parameter->value, entry->key))
            parameter = parameter->next;
        if (parameter) continue;
        if (reads(macro, SYMBOL_CALLER) && fr_jinja_is(entry->key, "caller"))
            fr_jinja_define(vm, scope, SYMBOL_CALLER, entry->value);
        else if (extra.kind == KIND_DICT)
            fr_jinja_dict_set(vm, extra.dict, entry->key, entry->value);
        else
            fr_jinja_fail(vm, "macro '%.*s' takes no argument '%.*s'", JINJA_SHOW(macro->value),
                          JINJA_SHOW(entry->key));
    }
}

static void bind_parameters(jinja_vm *vm, jinja_scope *scope, const jinja_node *macro,
                            const jinja_arguments *arguments)
{
    const jinja_value given = arguments->positional;
    const jinja_node *unfilled = macro->items;
    size_t used = 0;
    for (; unfilled && used < given.count; unfilled = unfilled->next)
        fr_jinja_define(vm, scope, unfilled->symbol, given.items[used++]);
    if (reads(macro, SYMBOL_VARARGS)) {
        jinja_value rest = fr_jinja_as(KIND_TUPLE, fr_jinja_list());
        fr_jinja_extend(vm, &rest, given.items + used, given.count - used);
        fr_jinja_define(vm, scope, SYMBOL_VARARGS, rest);
    } else if (used < given.count) {
        fr_jinja_fail(vm, "macro '%.*s' takes at most %zu arguments", JINJA_SHOW(macro->value),
                      used);
    }
    bind_extra_named(vm, scope, macro, unfilled, arguments->named);

    /* Defaults come last, because they may read the other parameters. */
    for (const jinja_node *parameter = unfilled; parameter; parameter = parameter->next) {
        const jinja_value *named = fr_jinja_named_argument(vm, arguments, parameter->value);
        fr_jinja_define(vm, scope, parameter->symbol,
                        named ? *named : fr_jinja_undefined(parameter->value, NULL));
    }
    for (const jinja_node *parameter = unfilled; parameter; parameter = parameter->next)
        if (parameter->right && !fr_jinja_named_argument(vm, arguments, parameter->value))
            fr_jinja_define(vm, scope, parameter->symbol,
                            fr_jinja_evaluate(vm, scope, parameter->right));
}

jinja_value fr_jinja_call_macro(jinja_vm *vm, jinja_value macro, const jinja_arguments *arguments)
{
    jinja_scope *scope = fr_jinja_scope_open(vm, macro.closure);
    jinja_value out = fr_jinja_string("");
    bind_parameters(vm, scope, macro.macro, arguments);
    fr_jinja_execute(vm, scope, macro.macro->body, &out);
    fr_jinja_scope_close(vm, scope);
    return out;
}

static jinja_flow execute_with(jinja_vm *vm, jinja_scope *scope, const jinja_node *node,
                               jinja_value *out)
{
    jinja_scope *inner = fr_jinja_scope_open(vm, scope);
    for (const jinja_node *set = node->items; set; set = set->next)
        fr_jinja_assign(vm, inner, set->left, fr_jinja_evaluate(vm, scope, set->right));
    const jinja_flow flow = fr_jinja_execute(vm, inner, node->body, out);
    fr_jinja_scope_close(vm, inner);
    return flow;
}

/* A set block or a filter block. Jumping out of one drops its text. */
static jinja_flow execute_captured(jinja_vm *vm, jinja_scope *scope, const jinja_node *node,
                                   jinja_value *out)
{
    jinja_scope *inner = fr_jinja_scope_open(vm, scope);
    jinja_value text = fr_jinja_string("");
    const jinja_flow flow = fr_jinja_execute(vm, inner, node->body, &text);
    if (flow == FLOW_NEXT) {
        const jinja_value result = fr_jinja_evaluate_filter(vm, inner, node->right, text);
        if (node->kind == NODE_SET_BLOCK)
            fr_jinja_assign(vm, scope, node->left, result);
        else
            fr_jinja_put(vm, out, fr_jinja_need_string(vm, result, NULL));
    }
    fr_jinja_scope_close(vm, inner);
    return flow;
}

static jinja_flow execute_if(jinja_vm *vm, jinja_scope *scope, const jinja_node *node,
                             jinja_value *out)
{
    while (!fr_jinja_truth(fr_jinja_evaluate(vm, scope, node->condition))) {
        node = node->otherwise;
        const bool is_elif = node && node->kind == NODE_IF && !node->next;
        if (!is_elif) return fr_jinja_execute(vm, scope, node, out);
    }
    return fr_jinja_execute(vm, scope, node->body, out);
}

static jinja_flow execute_statement(jinja_vm *vm, jinja_scope *scope, const jinja_node *node,
                                    jinja_value *out)
{
    vm->line = node->line;
    fr_jinja_spend(vm, 1);
    switch (node->kind) {
    case NODE_IF: return execute_if(vm, scope, node, out);
    case NODE_FOR: return fr_jinja_run_loop(vm, scope, node, out);
    case NODE_WITH: return execute_with(vm, scope, node, out);
    case NODE_SET_BLOCK:
    case NODE_FILTER_BLOCK: return execute_captured(vm, scope, node, out);
    case NODE_BREAK: return FLOW_BREAK;
    case NODE_CONTINUE: return FLOW_CONTINUE;
    case NODE_SET:
        fr_jinja_assign(vm, scope, node->left, fr_jinja_evaluate(vm, scope, node->right));
        break;
    case NODE_MACRO: fr_jinja_define(vm, scope, node->symbol, make_macro(scope, node)); break;
    case NODE_CALL_BLOCK:
        fr_jinja_put(vm, out,
                     fr_jinja_str(vm, fr_jinja_evaluate_call(vm, scope, node->left,
                                                             make_macro(scope, node->right))));
        break;
    default: fr_jinja_put(vm, out, fr_jinja_str(vm, fr_jinja_evaluate(vm, scope, node)));
    }
    return FLOW_NEXT;
}

jinja_flow fr_jinja_execute(jinja_vm *vm, jinja_scope *scope, const jinja_node *statements,
                            jinja_value *out)
{
    jinja_flow flow = FLOW_NEXT;
    fr_jinja_enter(vm);
    for (const jinja_node *node = statements; node && flow == FLOW_NEXT; node = node->next)
        flow = execute_statement(vm, scope, node, out);
    fr_jinja_leave(vm);
    return flow;
}

jinja_value fr_jinja_render(jinja_vm *vm, const jinja_template *compiled,
                            const jinja_dict *variables)
{
    vm->name = compiled->name;
    vm->globals = fr_jinja_alloc(vm, compiled->symbol_count, sizeof *vm->globals);
    for (size_t i = 0; i < compiled->symbol_count; i++) {
        const jinja_symbol *symbol = &compiled->symbols[i];
        const jinja_value *given = fr_jinja_dict_find(vm, variables, symbol->name);
        const jinja_builtin *function = fr_jinja_find_function(symbol->name);
        if (symbol->overwritten || (!given && !function))
            vm->globals[i] = fr_jinja_undefined(symbol->name, NULL);
        else
            vm->globals[i] = given ? *given : fr_jinja_bind(vm, function, fr_jinja_none());
    }
    jinja_value out = fr_jinja_string("");
    fr_jinja_execute(vm, NULL, compiled->body, &out);
    return out;
}
