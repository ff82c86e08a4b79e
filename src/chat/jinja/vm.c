#include "chat/jinja/vm.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/quota.h"

enum {
    BASE_STEPS = 10000000,
    STEPS_PER_INPUT_BYTE = 512, /* some published templates compare every pair of messages */
    MOST_STEPS = 400000000,
    BASE_MEMORY = 256 << 20,
    MEMORY_PER_INPUT_BYTE = 48,
};

void fr_jinja_vm_init(jinja_vm *vm, const char *name, size_t input_size, fr_error *error)
{
    *vm = (jinja_vm){
        .max_memory = BASE_MEMORY + MEMORY_PER_INPUT_BYTE * input_size,
        .max_steps = FR_MIN(BASE_STEPS + STEPS_PER_INPUT_BYTE * (uint64_t)input_size, MOST_STEPS),
        .name = name,
        .error = error,
    };
}

fr_status fr_jinja_protect(jinja_vm *vm, void (*work)(jinja_vm *vm, void *user), void *user)
{
    vm->status = FR_OK;
    vm->depth = 0;
    vm->line = 0;
    if (setjmp(vm->escape) == 0) work(vm, user);
    assert(vm->status != FR_OK || vm->depth == 0); /* each enter has had its leave */
    return vm->status;
}

void fr_jinja_stop(jinja_vm *vm, fr_status status, const char *format, ...)
{
    char message[sizeof vm->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    if (vm->line > 0)
        fr_error_set(vm->error, status, "%s, line %d: %s", vm->name, vm->line, message);
    else
        fr_error_set(vm->error, status, "%s", message);
    vm->status = status;
    longjmp(vm->escape, 1);
}

void *fr_jinja_alloc(jinja_vm *vm, size_t count, size_t size)
{
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > vm->max_memory ||
        vm->arena.total > vm->max_memory - bytes)
        fr_jinja_stop(vm, FR_ERR_LIMIT, "the template needs more than %zu MiB of memory",
                      vm->max_memory >> 20);
    void *memory = fr_arena_alloc(&vm->arena, count, size);
    if (!memory) fr_jinja_stop(vm, FR_ERR_MEMORY, "out of memory");
    return memory;
}

void *fr_jinja_grow(jinja_vm *vm, void *array, size_t count, size_t *capacity, size_t item_size)
{
    if (count < *capacity) return array;
    *capacity = FR_MAX(2 * count, 4);
    void *larger = fr_jinja_alloc(vm, *capacity, item_size);
    if (count) memcpy(larger, array, count * item_size);
    return larger;
}

void fr_jinja_check_wanted(jinja_vm *vm)
{
    fr_quota *quota = fr_quota_current();
    if (!quota) return;
    const bool is_late = quota->deadline_ms > 0 && !fr_quota_take(quota, 0);
    if (quota->cancelled || is_late) fr_jinja_stop(vm, FR_ERR_MEMORY, "out of memory");
}
