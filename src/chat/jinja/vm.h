/* vm.h - the memory, the budgets and the way out of one compilation or rendering.
 *
 * Everything that the interpreter makes lives in the arena, so nothing needs releasing on the way
 * out of a failure, and fr_jinja_fail jumps straight back to fr_jinja_protect. */
#pragma once

#include <setjmp.h>

#include "base/alloc.h"
#include "base/arena.h"
#include "base/error.h"

enum {
    JINJA_MAX_SOURCE = 4 << 20,
    JINJA_MAX_NESTING = 200, /* of tags and brackets in the source */
    JINJA_MAX_DEPTH = 1000,  /* of tags, operators, calls and values while running */
    JINJA_MAX_TEXT = 128 << 20,
    JINJA_MAX_RANGE = 100000, /* as in jinja2's sandbox */
    JINJA_BYTES_PER_STEP = 16,
    JINJA_STEPS_PER_FLOAT = 100, /* printed */
    JINJA_STEPS_PER_LOOK = 1 << 16,
};

typedef struct jinja_vm {
    fr_arena arena;
    size_t max_memory;
    uint64_t steps;
    uint64_t max_steps;
    uint64_t effects; /* counts what may change state: calls, and writes to a namespace */
    int depth;
    int64_t now;      /* Unix time */
    const char *name; /* of the template, for messages */
    int line;
    struct jinja_value *globals; /* indexed by symbol */
    struct jinja_scope *spare_scopes;
    fr_error *error;
    fr_status status;
    jmp_buf escape;
} jinja_vm;

/* The budgets grow with the `input_size` bytes of data that the template is given. */
void fr_jinja_vm_init(jinja_vm *vm, const char *name, size_t input_size, fr_error *error);

/* Runs `work`. Every other function that takes a vm may be called only from inside it. */
fr_status fr_jinja_protect(jinja_vm *vm, void (*work)(jinja_vm *vm, void *user), void *user);

_Noreturn void fr_jinja_stop(jinja_vm *vm, fr_status status, const char *format, ...)
    FR_PRINTF(3, 4);
#define fr_jinja_fail(vm, ...) fr_jinja_stop(vm, FR_ERR_MALFORMED, __VA_ARGS__)
#define fr_jinja_unsupported(vm, ...) fr_jinja_stop(vm, FR_ERR_UNSUPPORTED, __VA_ARGS__)

/* Zeroed. */
void *fr_jinja_alloc(jinja_vm *vm, size_t count, size_t size) __attribute__((returns_nonnull));

/* Returns `array`, or a larger copy, with room for one item after its `count`. */
void *fr_jinja_grow(jinja_vm *vm, void *array, size_t count, size_t *capacity, size_t item_size);

/* Stops as a refused allocation would if the thread's quota is cancelled or past its deadline. */
void fr_jinja_check_wanted(jinja_vm *vm);

static inline void fr_jinja_spend(jinja_vm *vm, uint64_t steps)
{
    if (vm->steps % JINJA_STEPS_PER_LOOK + steps >= JINJA_STEPS_PER_LOOK) fr_jinja_check_wanted(vm);
    vm->steps += steps;
    if (vm->steps > vm->max_steps)
        fr_jinja_stop(vm, FR_ERR_LIMIT, "the template takes more than %llu steps",
                      (unsigned long long)vm->max_steps);
}

static inline void fr_jinja_spend_bytes(jinja_vm *vm, size_t size)
{
    fr_jinja_spend(vm, size / JINJA_BYTES_PER_STEP);
}

/* Every recursive function brackets its work with these two. */
static inline void fr_jinja_enter(jinja_vm *vm)
{
    fr_jinja_spend(vm, 1);
    if (++vm->depth > JINJA_MAX_DEPTH)
        fr_jinja_stop(vm, FR_ERR_LIMIT, "calls or values are nested more than %d deep",
                      JINJA_MAX_DEPTH);
}

static inline void fr_jinja_leave(jinja_vm *vm)
{
    vm->depth--;
}
