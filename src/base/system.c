#include "base/system.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>

#include "base/alloc.h"
#include "base/platform.h"

enum { STACK_BYTES = 8 << 20 };

static uint64_t left_under(int resource, uint64_t used)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return UINT64_MAX;
    return limit.rlim_cur > used ? limit.rlim_cur - used : 0;
}

fr_ulimits fr_ulimits_read(size_t threads)
{
    const fr_ulimits used = fr_ulimits_used();
    const uint64_t stacks = threads * STACK_BYTES;
    return (fr_ulimits){left_under(RLIMIT_AS, used.address_space + stacks),
                        left_under(RLIMIT_DATA, used.data + stacks)};
}

uint64_t fr_memory_left(size_t threads)
{
    const fr_ulimits limits = fr_ulimits_read(threads);
    const uint64_t available = fr_machine_read("").memory;
    return FR_MIN(available, FR_MIN(limits.address_space, limits.data));
}

void fr_allow_descriptors(size_t count)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= count) return;
    limit.rlim_cur = FR_MIN(limit.rlim_max, count);
    setrlimit(RLIMIT_NOFILE, &limit);
}

fr_status fr_thread_start(pthread_t *thread, void *(*run)(void *), void *user, fr_error *error)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int failure = pthread_create(thread, &attributes, run, user);
    pthread_attr_destroy(&attributes);
    if (!failure) return FR_OK;
    return fr_fail(error, FR_ERR_MEMORY, "cannot start a thread: %s", strerror(failure));
}

double fr_thread_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec * 1e3 + (double)used.tv_nsec / 1e6;
}

double fr_now_ms(void)
{
    struct timespec now;
    clock_gettime(FR_STEADY_CLOCK, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static size_t reserved_size(size_t size)
{
    return FR_ROUND_UP(FR_MAX(size, 1), FR_HUGE_PAGE);
}

void *fr_pages_reserve(size_t wanted, bool huge)
{
    if (wanted > SIZE_MAX / 2) return NULL;
    const size_t size = reserved_size(wanted);
    uint8_t *mapping = mmap(NULL, size + FR_HUGE_PAGE, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) return NULL;

    const size_t lead = -(uintptr_t)mapping % FR_HUGE_PAGE;
    uint8_t *pages = mapping + lead;
    if (lead) munmap(mapping, lead);
    munmap(pages + size, FR_HUGE_PAGE - lead);
#ifdef MADV_HUGEPAGE
    /* A huge page at the end would take more memory than was asked for, which no budget counts. */
    const size_t whole = huge ? wanted / FR_HUGE_PAGE * FR_HUGE_PAGE : 0;
    if (whole) madvise(pages, whole, MADV_HUGEPAGE);
    if (whole < size) madvise(pages + whole, size - whole, MADV_NOHUGEPAGE);
#else
    (void)huge;
#endif
    return pages;
}

void fr_pages_release(void *pages, size_t size)
{
    if (pages) munmap(pages, reserved_size(size));
}
