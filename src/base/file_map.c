/* file_map.c - mapping a file, and noticing that it has changed under the mapping. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/alloc.h"

#ifdef __APPLE__
#define st_atim st_atimespec
#define st_ctim st_ctimespec
#define st_mtim st_mtimespec
#endif

enum { MOST_GUARDED = 4096, SAMPLES = 32, SAMPLE_BYTES = 512 };

/* All that the signal handler may read. */
typedef struct fr_guard {
    _Atomic(const uint8_t *) start; /* NULL while it is free */
    _Atomic size_t size;
    atomic_bool faulted;
} guard;

static guard guards[MOST_GUARDED];
static struct sigaction earlier_action;

/* With zeros in the file's place, the pass runs to its end, and the check after it fails. */
static bool absorb_fault(uintptr_t address)
{
    for (guard *g = guards; g < guards + MOST_GUARDED; g++) {
        const uint8_t *start = g->start;
        const size_t size = g->size;
        if (!start || address - (uintptr_t)start >= size || g->start != start) continue;
        g->faulted = true;
        const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
        return mmap((void *)start, size, PROT_READ, flags, -1, 0) != MAP_FAILED;
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    const int cause = errno;
    const bool absorbed = info->si_code == BUS_ADRERR && absorb_fault((uintptr_t)info->si_addr);
    errno = cause;
    if (absorbed) return;
    if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else {
        sigaction(number, &earlier_action, NULL);
        raise(number);
    }
}

static void install_handler(void)
{
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, &earlier_action);
}

void fr_catch_truncation(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
}

static guard *take_guard(const uint8_t *start, size_t size)
{
    for (guard *g = guards; g < guards + MOST_GUARDED; g++) {
        const uint8_t *none = NULL;
        if (!atomic_compare_exchange_strong(&g->start, &none, start)) continue;
        g->faulted = false;
        g->size = size;
        return g;
    }
    return NULL;
}

fr_status fr_file_map(fr_file *file, fr_error *error)
{
    if (file->mapping) return FR_OK;
    const void *mapping = ""; /* mmap refuses an empty file */
    if (file->size) mapping = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (mapping == MAP_FAILED) return fr_fail_errno(error, file->path);
    file->mapping = mapping;
    if (file->size) file->guard = take_guard(mapping, file->size);
    return FR_OK;
}

void fr_file_unmap(fr_file *file)
{
    if (file->guard) {
        file->guard->size = 0;
        file->guard->start = NULL;
    }
    if (file->mapping && file->size) munmap((void *)file->mapping, file->size);
    file->guard = NULL;
    file->mapping = NULL;
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

void fr_file_stamp(fr_file *file, const struct stat *info)
{
    file->size = (uint64_t)info->st_size;
    file->modified = nanoseconds(info->st_mtim);
    file->noted = nanoseconds(info->st_ctim);
}

static fr_status hash_samples(const fr_file *file, uint64_t *hash, fr_error *error)
{
    uint8_t bytes[SAMPLE_BYTES];
    const size_t size = FR_MIN(sizeof bytes, file->size);
    *hash = 0;
    for (uint64_t i = 1; i <= SAMPLES; i++) {
        FR_TRY(fr_file_read(file, (file->size - size) / SAMPLES * i, bytes, size, error));
        *hash = XXH3_64bits_withSeed(bytes, size, *hash);
    }
    return FR_OK;
}

void fr_keep_access_time(int descriptor)
{
#ifdef O_NOATIME /* which only the file's owner may set */
    fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NOATIME);
#else
    (void)descriptor;
#endif
}

fr_status fr_file_watch(fr_file *file, fr_error *error)
{
    if (file->watched) return FR_OK;
    fr_keep_access_time(file->descriptor);
    FR_TRY(hash_samples(file, &file->samples, error));
    file->watched = true;
    return FR_OK;
}

static bool was_written(const fr_file *file, const struct stat *info)
{
    const uint64_t modified = nanoseconds(info->st_mtim);
    if ((uint64_t)info->st_size != file->size) return true;
    if (!file->watched) return modified != file->modified;
    if (modified == file->modified && nanoseconds(info->st_ctim) == file->noted) return false;
    /* `touch` sets both times alike, which a write does not. */
    if (modified != file->modified && modified != nanoseconds(info->st_atim)) return true;
    /* A write may still hide behind a `touch`, or behind the old time, as `cp -p` may leave it. */
    uint64_t samples = 0;
    return hash_samples(file, &samples, NULL) != FR_OK || samples != file->samples;
}

fr_status fr_file_check(fr_file *file, fr_error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* sampling moves the access time */
    struct stat info;
    pthread_mutex_lock(&lock);
    const bool known = fstat(file->descriptor, &info) == 0;
    const int cause = errno;
    if (known && !file->changed) {
        file->changed = was_written(file, &info);
        file->modified = nanoseconds(info.st_mtim);
        file->noted = nanoseconds(info.st_ctim);
    }
    const bool changed = file->changed;
    pthread_mutex_unlock(&lock);

    errno = cause;
    if (!known) return fr_fail_errno(error, file->path);
    if (changed) {
        return fr_fail(error, FR_ERR_IO,
                       "%s: the file was overwritten or truncated while in use; load it again",
                       file->path);
    }
    if (!file->guard || !file->guard->faulted) return FR_OK;
    return fr_fail(error, FR_ERR_IO, "%s: part of the file can no longer be read", file->path);
}
