#include "chat/jinja/scope.h"

jinja_scope *fr_jinja_scope_open(jinja_vm *vm, jinja_scope *parent)
{
    jinja_scope *scope = vm->spare_scopes;
    if (scope)
        vm->spare_scopes = scope->parent;
    else
        scope = fr_jinja_alloc(vm, 1, sizeof *scope);
    scope->parent = parent;
    scope->count = 0;
    return scope;
}

void fr_jinja_scope_close(jinja_vm *vm, jinja_scope *scope)
{
    if (scope->captured) return;
    scope->parent = vm->spare_scopes;
    vm->spare_scopes = scope;
}

void fr_jinja_scope_capture(jinja_scope *scope)
{
    for (; scope && !scope->captured; scope = scope->parent) scope->captured = true;
}

static jinja_value *find_local(jinja_vm *vm, const jinja_scope *scope, size_t symbol)
{
    fr_jinja_spend(vm, scope->count / 8);
    for (size_t i = 0; i < scope->count; i++)
        if (scope->bindings[i].symbol == symbol) return &scope->bindings[i].value;
    return NULL;
}

void fr_jinja_define(jinja_vm *vm, jinja_scope *scope, size_t symbol, jinja_value value)
{
    jinja_value *existing = scope ? find_local(vm, scope, symbol) : &vm->globals[symbol];
    if (existing) {
        *existing = value;
    } else if (scope) {
        scope->bindings = fr_jinja_grow(vm, scope->bindings, scope->count, &scope->capacity,
                                        sizeof *scope->bindings);
        scope->bindings[scope->count++] = (jinja_binding){symbol, value};
    }
}

jinja_value fr_jinja_look_up(jinja_vm *vm, jinja_scope *scope, const jinja_node *variable)
{
    for (; scope; scope = scope->parent) {
        const jinja_value *found = find_local(vm, scope, variable->symbol);
        if (!found) continue;
        scope->read = true;
        return *found;
    }
    return vm->globals[variable->symbol];
}

static void unpack(jinja_vm *vm, jinja_scope *scope, const jinja_node *targets, jinja_value value)
{
    const jinja_value list = fr_jinja_iterate(vm, value);
    size_t count = 0;
    for (const jinja_node *target = targets; target; target = target->next) count++;
    if (count != list.count)
        fr_jinja_fail(vm, "expected %zu values to unpack, found %zu", count, list.count);
    fr_jinja_spend(vm, count);
    count = 0;
    for (const jinja_node *target = targets; target; target = target->next)
        fr_jinja_assign(vm, scope, target, list.items[count++]);
}

void fr_jinja_assign(jinja_vm *vm, jinja_scope *scope, const jinja_node *target, jinja_value value)
{
    if (target->kind == NODE_VARIABLE) {
        fr_jinja_define(vm, scope, target->symbol, value);
    } else if (target->kind == NODE_TUPLE) {
        unpack(vm, scope, target->items, value);
    } else {
        const jinja_value object = fr_jinja_look_up(vm, scope, target->left);
        if (object.kind != KIND_NAMESPACE)
            fr_jinja_wrong_type(vm, object, "a namespace to assign to");
        vm->effects++;
        fr_jinja_check_namespace_key(vm, target->value);
        fr_jinja_dict_set(vm, object.dict, target->value, value);
    }
}
