/* fiber.h - switches between stacks. A fiber's function must not return. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __x86_64__
/* swapcontext makes a system call, and a single mma switches 32 times. */
typedef struct fiber {
    void *stack;
    void *frame;
    void (*resume)(void);
} fiber;

static inline void fiber_start(fiber *f, uint8_t *stack, size_t size, void (*run)(void))
{
    void **top = (void **)(stack + size) - 1;
    *top = NULL; /* the return address, which ends a backtrace */
    *f = (fiber){(void *)top, NULL, run};
}

static __attribute__((noinline)) void fiber_switch(fiber *from, fiber *to)
{
    __asm__ volatile("leaq 1f(%%rip), %%rax\n"
                     "movq %%rsp, (%0); movq %%rbp, 8(%0); movq %%rax, 16(%0)\n"
                     "movq (%1), %%rsp; movq 8(%1), %%rbp; jmp *16(%1)\n"
                     "1:"
                     : "+D"(from), "+S"(to)
                     :
                     : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14",
                       "r15", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15",
                       "memory", "cc");
}
#else
#include <ucontext.h>

typedef ucontext_t fiber;

static inline void fiber_start(fiber *f, uint8_t *stack, size_t size, void (*run)(void))
{
    getcontext(f);
    f->uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    makecontext(f, run, 0);
}

static inline void fiber_switch(fiber *from, fiber *to)
{
    swapcontext(from, to);
}
#endif
