#include "support/faults.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/arena.h"
#include "base/system.h"
#include "support/testing.h"

/* A stutter is a transfer that is interrupted or comes short, which is no failure. */
typedef enum fault { NONE, MEMORY, DISK, STUTTER } fault;

static const char *const FAULT_NAMES[] = {"", "allocation", "file call", "transfer"};

static struct {
    _Atomic fault kind;
    atomic_bool lasting;
    atomic_long healthy; /* calls before the fault; negative once it has come */
} armed;

static atomic_long blocks, mapped_pages, threads;
static atomic_size_t allocations, allocated_bytes;

static bool strikes(fault kind, int cause)
{
    if (armed.kind != kind) return false;
    const long left = armed.healthy--;
    if (left > 0 || (left < 0 && !armed.lasting)) return false;
    errno = cause;
    return true;
}

static bool allocation_fails(size_t bytes)
{
    allocations++;
    allocated_bytes += bytes;
    return strikes(MEMORY, ENOMEM);
}

static void *counted(void *block)
{
    blocks += block != NULL;
    return block;
}

static long pages_in(size_t size)
{
    return (long)FR_DIV_UP(size, (size_t)sysconf(_SC_PAGESIZE));
}

/* A stutter is an interruption, and then a transfer of half the size. */
static bool transfer_fails(size_t *size)
{
    static _Thread_local bool interrupted;
    if (strikes(DISK, EIO)) return true;
    if (interrupted) *size = FR_DIV_UP(*size, 2);
    interrupted = !interrupted && strikes(STUTTER, EINTR);
    return interrupted;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names */
#define WRAP(type, name, ...) \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size)
{
    return allocation_fails(size) ? NULL : counted(__real_malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return allocation_fails(count * size) ? NULL : counted(__real_calloc(count, size));
}

WRAP(void *, realloc, void *old, size_t size)
{
    if (allocation_fails(size)) return NULL;
    return old ? __real_realloc(old, size) : counted(__real_realloc(NULL, size));
}

WRAP(void, free, void *block)
{
    blocks -= block != NULL;
    __real_free(block);
}

WRAP(void *, fr_arena_alloc, fr_arena *arena, size_t count, size_t size)
{
    return allocation_fails(0) ? NULL : __real_fr_arena_alloc(arena, count, size);
}

WRAP(char *, fr_arena_text, fr_arena *arena, const char *text, size_t size)
{
    return allocation_fails(0) ? NULL : __real_fr_arena_text(arena, text, size);
}

WRAP(void *, mmap64, void *at, size_t size, int rights, int flags, int descriptor, off_t offset)
{
    if (allocation_fails(0) || (descriptor >= 0 && strikes(DISK, EIO))) return MAP_FAILED;
    void *mapping = __real_mmap64(at, size, rights, flags, descriptor, offset);
    if (mapping != MAP_FAILED) mapped_pages += pages_in(size);
    return mapping;
}

WRAP(int, munmap, void *at, size_t size)
{
    mapped_pages -= pages_in(size);
    return __real_munmap(at, size);
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
     void *user)
{
    const int failure =
        allocation_fails(0) ? EAGAIN : __real_pthread_create(thread, attributes, run, user);
    threads += !failure;
    return failure;
}

WRAP(int, pthread_join, pthread_t thread, void **result)
{
    threads--;
    return __real_pthread_join(thread, result);
}

WRAP(int, open64, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return strikes(DISK, EIO) ? -1 : __real_open64(path, flags, mode);
}

WRAP(int, openat64, int folder, const char *path, int flags, ...)
{
    va_list arguments;
    va_start(arguments, flags);
    const mode_t mode = flags & O_CREAT ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return strikes(DISK, EIO) ? -1 : __real_openat64(folder, path, flags, mode);
}

WRAP(int, stat64, const char *path, struct stat *info)
{
    return strikes(DISK, EIO) ? -1 : __real_stat64(path, info);
}

WRAP(int, fstat64, int descriptor, struct stat *info)
{
    return strikes(DISK, EIO) ? -1 : __real_fstat64(descriptor, info);
}

WRAP(ssize_t, read, int descriptor, void *bytes, size_t size)
{
    return transfer_fails(&size) ? -1 : __real_read(descriptor, bytes, size);
}

WRAP(ssize_t, pread64, int descriptor, void *bytes, size_t size, off_t offset)
{
    return transfer_fails(&size) ? -1 : __real_pread64(descriptor, bytes, size, offset);
}

WRAP(ssize_t, write, int descriptor, const void *bytes, size_t size)
{
    return transfer_fails(&size) ? -1 : __real_write(descriptor, bytes, size);
}

WRAP(int, fsync, int descriptor)
{
    (void)descriptor; /* no test here cuts the power */
    return strikes(DISK, EIO) ? -1 : 0;
}

WRAP(int, rename, const char *from, const char *to)
{
    return strikes(DISK, EIO) ? -1 : __real_rename(from, to);
}

WRAP(int, renameat, int from_folder, const char *from, int to_folder, const char *to)
{
    return strikes(DISK, EIO) ? -1 : __real_renameat(from_folder, from, to_folder, to);
}

/* The kernel takes longer to write these files than most jobs take, and no fault reaches them. */
WRAP(fr_machine, fr_machine_read, const char *root)
{
    static _Thread_local fr_machine machine;
    assert_string_equal(root, "");
    if (!machine.memory) machine = __real_fr_machine_read(root);
    return machine;
}
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */

usage_count usage_so_far(void)
{
    return (usage_count){allocations, allocated_bytes};
}

void pause_faults(void)
{
    armed.kind = NONE;
}

void describe_holdings(char text[128])
{
    enum { DESCRIPTORS = 24 }; /* new ones take the lowest free number */
    int descriptors = 0;
    for (int i = 0; i < DESCRIPTORS; i++) descriptors += fcntl(i, F_GETFD) >= 0;
    snprintf(text, 128, "%ld blocks, %ld pages, %ld threads, %d descriptors", (long)blocks,
             (long)mapped_pages, (long)threads, descriptors);
}

static bool names_the_cause(fault kind, fr_status status, const fr_error *error)
{
    if (status != error->status) return false;
    if (kind == DISK) return status == FR_ERR_IO && strstr(error->message, strerror(EIO));
    return kind == MEMORY && status == FR_ERR_MEMORY &&
           (strstr(error->message, "memory") || strstr(error->message, "thread"));
}

static uint64_t run_healthy(const scenario *s, const char *when)
{
    uint64_t digest = 1;
    fr_error error;
    if (s->run(s->user, &digest, &error) != FR_OK)
        fail_msg("%s, %s: a healthy run says: %s", s->name, when, error.message);
    return digest;
}

typedef enum ending { UNTOUCHED, SURVIVED, REPORTED } ending;

static ending run_with_fault(const scenario *s, uint64_t usual, const char *held, fault kind,
                             bool lasting, long n)
{
    char when[64], left[128];
    snprintf(when, sizeof when, "%s %ld%s", FAULT_NAMES[kind], n, lasting ? " and on" : "");
    if (s->before) s->before(s->user);

    uint64_t digest = 1;
    fr_error error = {0};
    armed.healthy = n;
    armed.lasting = lasting;
    armed.kind = kind;
    const fr_status status = s->run(s->user, &digest, &error);
    pause_faults();
    const bool struck = armed.healthy < 0;

    if (status == FR_OK && digest != usual) fail_msg("%s, %s: a wrong result", s->name, when);
    if (status != FR_OK && !(struck && names_the_cause(kind, status, &error)))
        fail_msg("%s, %s: status %d, \"%s\"", s->name, when, status, error.message);
    if (s->check) s->check(s->user, status);
    if (s->before && !s->starts_afresh && run_healthy(s, when) != usual)
        fail_msg("%s, %s: the next run gives a wrong result", s->name, when);
    if (s->after) s->after(s->user);
    describe_holdings(left);
    if (!s->has_threads && strcmp(held, left) != 0)
        fail_msg("%s, %s: %s became %s", s->name, when, held, left);
    return !struck ? UNTOUCHED : status == FR_OK ? SURVIVED : REPORTED;
}

/* A fault that lasts differs only for a job that makes more calls after it. */
static void sweep_kind(const scenario *s, uint64_t usual, const char *held, fault kind)
{
    long n = 0, reported = 0;
    for (ending e; (e = run_with_fault(s, usual, held, kind, false, n)) != UNTOUCHED; n++) {
        const bool went_on = armed.healthy < -1;
        reported +=
            (went_on && run_with_fault(s, usual, held, kind, true, n) == REPORTED) || e == REPORTED;
    }
    print_message("%s: %ld of %ld failed %ss reported\n", s->name, reported, n, FAULT_NAMES[kind]);
    assert_true(reported > 0);
}

void sweep(const scenario *s)
{
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* clearing huge pages would take most of the time */
    if (s->before) s->before(s->user);
    const uint64_t usual = run_healthy(s, "at first");
    if (s->after) s->after(s->user);
    char held[128];
    describe_holdings(held);
    if (!s->only_files) sweep_kind(s, usual, held, MEMORY);
    if (!s->only_files && !s->uses_files) return;
    sweep_kind(s, usual, held, DISK);
    run_with_fault(s, usual, held, STUTTER, true, 0);
}
