/* loop.c - the for tag and its `loop` object. */
#include "chat/jinja/scope.h"

struct jinja_loop {
    const jinja_node *node;
    jinja_scope *scope; /* around the loop; NULL if the loop never needs it again */
    jinja_value source; /* a list or a range */
    size_t source_count;
    size_t tested;      /* items of the source that the loop's condition has seen */
    jinja_value passed; /* those that met it */
    size_t index;
    int64_t depth;
    jinja_value last_change;
};

static jinja_value source_item(const jinja_loop *loop, size_t index)
{
    if (loop->source.kind == KIND_RANGE) return fr_jinja_range_item(loop->source, index);
    /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): only an empty source has no items */
    return loop->source.items[index];
}

/* The condition may read what the body changes, so it is tested as late as jinja2 tests it. */
static bool has_item(jinja_vm *vm, jinja_loop *loop, size_t index)
{
    if (!loop->node->condition) return index < loop->source_count;
    while (index >= loop->passed.count && loop->tested < loop->source_count) {
        const jinja_value item = source_item(loop, loop->tested++);
        jinja_scope *scope = fr_jinja_scope_open(vm, loop->scope);
        fr_jinja_spend(vm, 1);
        fr_jinja_assign(vm, scope, loop->node->left, item);
        if (fr_jinja_truth(fr_jinja_evaluate(vm, scope, loop->node->condition)))
            fr_jinja_push(vm, &loop->passed, item);
        fr_jinja_scope_close(vm, scope);
    }
    return index < loop->passed.count;
}

static jinja_value item_at(const jinja_loop *loop, size_t index)
{
    return loop->node->condition ? loop->passed.items[index] : source_item(loop, index);
}

static int64_t length_of(jinja_vm *vm, jinja_loop *loop)
{
    has_item(vm, loop, SIZE_MAX);
    return (int64_t)(loop->node->condition ? loop->passed.count : loop->source_count);
}

static jinja_flow run(jinja_vm *vm, jinja_scope *scope, const jinja_node *node, jinja_value source,
                      int64_t depth, jinja_value *out)
{
    jinja_loop *loop = fr_jinja_alloc(vm, 1, sizeof *loop);
    *loop = (jinja_loop){.node = node, .passed = fr_jinja_list(), .depth = depth};
    loop->source = source.kind == KIND_RANGE ? source : fr_jinja_iterate(vm, source);
    loop->source_count = fr_jinja_length(vm, loop->source);
    if (node->condition || node->recursive) {
        fr_jinja_scope_capture(scope);
        loop->scope = scope;
    }

    jinja_scope *inner = fr_jinja_scope_open(vm, scope);
    bool completed = false; /* jinja2 runs `else` unless some pass reached the end of the body */
    for (size_t index = 0; has_item(vm, loop, index); index++) {
        loop->index = index;
        inner->count = 0;
        fr_jinja_define(vm, inner, SYMBOL_LOOP, (jinja_value){.kind = KIND_LOOP, .loop = loop});
        fr_jinja_assign(vm, inner, node->left, item_at(loop, index));
        const uint64_t before = vm->effects + out->size;
        inner->read = false;
        const jinja_flow flow = fr_jinja_execute(vm, inner, node->body, out);
        if (flow == FLOW_BREAK) break;
        completed |= flow == FLOW_NEXT;

        /* After a pass that ignored its item and did nothing, all later ones would do the same.
         * Templates that set a flag in place of `break` thus take linear time. */
        const bool idle = !inner->read && vm->effects + out->size == before;
        if (idle && !node->condition && node->left->kind == NODE_VARIABLE) break;
    }
    inner->count = 0;
    const jinja_flow flow =
        completed ? FLOW_NEXT : fr_jinja_execute(vm, inner, node->otherwise, out);
    fr_jinja_scope_close(vm, inner);
    return flow;
}

jinja_flow fr_jinja_run_loop(jinja_vm *vm, jinja_scope *scope, const jinja_node *node,
                             jinja_value *out)
{
    return run(vm, scope, node, fr_jinja_evaluate(vm, scope, node->right), 0, out);
}

jinja_value fr_jinja_call_loop(jinja_vm *vm, const jinja_loop *loop,
                               const jinja_arguments *arguments)
{
    if (!loop->node->recursive) fr_jinja_fail(vm, "only a recursive loop can be called");
    if (arguments->positional.count != 1) fr_jinja_fail(vm, "loop() takes one argument");
    jinja_value out = fr_jinja_string("");
    run(vm, loop->scope, loop->node, arguments->positional.items[0], loop->depth + 1, &out);
    return out;
}

jinja_value fr_jinja_loop_attribute(jinja_vm *vm, jinja_loop *loop, jinja_value name)
{
    const int64_t index = (int64_t)loop->index;
    if (fr_jinja_is(name, "index0")) return fr_jinja_int(index);
    if (fr_jinja_is(name, "index")) return fr_jinja_int(index + 1);
    if (fr_jinja_is(name, "first")) return fr_jinja_bool(index == 0);
    if (fr_jinja_is(name, "last")) return fr_jinja_bool(!has_item(vm, loop, loop->index + 1));
    if (fr_jinja_is(name, "length")) return fr_jinja_int(length_of(vm, loop));
    if (fr_jinja_is(name, "revindex")) return fr_jinja_int(length_of(vm, loop) - index);
    if (fr_jinja_is(name, "revindex0")) return fr_jinja_int(length_of(vm, loop) - index - 1);
    if (fr_jinja_is(name, "depth0")) return fr_jinja_int(loop->depth);
    if (fr_jinja_is(name, "depth")) return fr_jinja_int(loop->depth + 1);
    if (fr_jinja_is(name, "previtem") && index > 0) return item_at(loop, loop->index - 1);
    if (fr_jinja_is(name, "nextitem") && has_item(vm, loop, loop->index + 1))
        return item_at(loop, loop->index + 1);
    return (jinja_value){0};
}

static jinja_value loop_cycle(jinja_vm *vm, const jinja_call *call)
{
    const jinja_value choices = call->rest.positional;
    if (choices.count == 0) fr_jinja_fail(vm, "loop.cycle() needs something to cycle through");
    return choices.items[call->self.loop->index % choices.count];
}

static jinja_value loop_changed(jinja_vm *vm, const jinja_call *call)
{
    jinja_loop *loop = call->self.loop;
    if (fr_jinja_equal(vm, loop->last_change, call->rest.positional)) return fr_jinja_bool(false);
    loop->last_change = fr_jinja_keep_arguments(vm, call);
    return fr_jinja_bool(true);
}

const jinja_builtin fr_jinja_loop_methods[] = {
    {"changed", "*", loop_changed, 0},
    {"cycle", "*", loop_cycle, 0},
    {0},
};
