#include "base/ulimit.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

static uint64_t left_under(int resource, uint64_t used)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return UINT64_MAX;
    return limit.rlim_cur > used ? limit.rlim_cur - used : 0;
}

fr_ulimits fr_ulimits_read(size_t threads)
{
    uint64_t all = 0, data = 0;
    FILE *file = fopen("/proc/self/statm", "re");
    if (file && fscanf(file, "%" SCNu64 " %*s %*s %*s %*s %" SCNu64, &all, &data) != 2) all = 0;
    if (file) fclose(file);

    size_t stack = 0;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &stack);
    pthread_attr_destroy(&attributes);
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), stacks = threads * stack;
    return (fr_ulimits){left_under(RLIMIT_AS, all * page + stacks),
                        left_under(RLIMIT_DATA, data * page + stacks)};
}
