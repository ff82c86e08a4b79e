/* scope.h - a running template: its variables, and the evaluation of its nodes. */
#pragma once

#include "chat/jinja/builtins.h"
#include "chat/jinja/syntax.h"

typedef struct jinja_binding {
    size_t symbol;
    jinja_value value;
} jinja_binding;

/* The variables of a loop, a macro or another block. The outermost scope is NULL. */
typedef struct jinja_scope {
    struct jinja_scope *parent;
    jinja_binding *bindings;
    size_t count;
    size_t capacity;
    bool read;     /* one of its variables has been looked up */
    bool captured; /* a macro or a loop object refers to it, so it cannot be reused */
} jinja_scope;

typedef struct jinja_loop jinja_loop;

typedef enum jinja_flow { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE } jinja_flow;

/* ---- scope.c ---- */

jinja_scope *fr_jinja_scope_open(jinja_vm *vm, jinja_scope *parent);
void fr_jinja_scope_close(jinja_vm *vm, jinja_scope *scope);
void fr_jinja_scope_capture(jinja_scope *scope);
void fr_jinja_define(jinja_vm *vm, jinja_scope *scope, size_t symbol, jinja_value value);
jinja_value fr_jinja_look_up(jinja_vm *vm, jinja_scope *scope, const jinja_node *variable);

/* `target` is a name, a namespace's attribute, or a tuple of targets. */
void fr_jinja_assign(jinja_vm *vm, jinja_scope *scope, const jinja_node *target, jinja_value value);

/* ---- evaluate.c ---- */

jinja_value fr_jinja_evaluate(jinja_vm *vm, jinja_scope *scope, const jinja_node *node);

/* `caller` is the macro of a call block, or an absent value. */
jinja_value fr_jinja_evaluate_call(jinja_vm *vm, jinja_scope *scope, const jinja_node *node,
                                   jinja_value caller);

/* `block` is the input of the chain's first filter, if that has none of its own. */
jinja_value fr_jinja_evaluate_filter(jinja_vm *vm, jinja_scope *scope, const jinja_node *node,
                                     jinja_value block);

/* ---- execute.c ---- */

jinja_flow fr_jinja_execute(jinja_vm *vm, jinja_scope *scope, const jinja_node *statements,
                            jinja_value *out);
jinja_value fr_jinja_call_macro(jinja_vm *vm, jinja_value macro, const jinja_arguments *arguments);

/* ---- loop.c ---- */

jinja_flow fr_jinja_run_loop(jinja_vm *vm, jinja_scope *scope, const jinja_node *node,
                             jinja_value *out);
jinja_value fr_jinja_call_loop(jinja_vm *vm, const jinja_loop *loop,
                               const jinja_arguments *arguments);

/* Gives an absent value for an unknown name. */
jinja_value fr_jinja_loop_attribute(jinja_vm *vm, jinja_loop *loop, jinja_value name);
