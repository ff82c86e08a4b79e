#include "base/system.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"

enum { HUGE_PAGE = 2 << 20, STACK_BYTES = 8 << 20 };

static FILE *open_in(const char *folder, const char *name)
{
    char path[PATH_MAX];
    const int size = snprintf(path, sizeof path, "%s/%s", folder, name);
    return size > 0 && (size_t)size < sizeof path ? fopen(path, "re") : NULL;
}

/* The text after `key` on the first line that holds it. */
static bool read_field(const char *folder, const char *name, const char *key, char *value,
                       size_t size)
{
    FILE *file = open_in(folder, name);
    if (!file) return false;
    char line[1024];
    const char *found = NULL;
    while (!found && fgets(line, sizeof line, file)) found = strstr(line, key);
    fclose(file);
    if (found) {
        found += strlen(key);
        snprintf(value, size, "%.*s", (int)strcspn(found, "\n"), found);
    }
    return found != NULL;
}

/* The positive number after `key`, or 0: "max" and "-1" both mean that there is no limit. */
static uint64_t read_number(const char *folder, const char *name, const char *key)
{
    char text[64];
    const long long number =
        read_field(folder, name, key, text, sizeof text) ? strtoll(text, NULL, 10) : 0;
    return number > 0 ? (uint64_t)number : 0;
}

static void limit_cpus(fr_machine *machine, uint64_t quota, uint64_t period)
{
    if (!quota || !period) return;
    machine->cpus = FR_MIN(machine->cpus, FR_DIV_UP(quota, period));
    machine->cores = FR_MIN(machine->cores, machine->cpus);
}

/* Cached files count as used, but the kernel gives them up on demand. It lists shared memory and
 * tmpfs among them, which have no disk to go back to. */
static uint64_t read_reclaimable(const char *group, const char *files_key, const char *shared_key)
{
    const uint64_t files = read_number(group, "memory.stat", files_key);
    return files - FR_MIN(files, read_number(group, "memory.stat", shared_key));
}

static void limit_memory(fr_machine *machine, uint64_t limit, uint64_t used, uint64_t cached)
{
    if (!limit) return;
    const uint64_t held = FR_MIN(limit, used - FR_MIN(used, cached));
    machine->memory = FR_MIN(machine->memory, limit - held);
}

/* A group holds the files of cgroup version 2 or of version 1. Missing ones limit nothing. */
static void apply_group(fr_machine *machine, const char *group)
{
    limit_cpus(machine, read_number(group, "cpu.max", ""), read_number(group, "cpu.max", " "));
    limit_cpus(machine, read_number(group, "cpu.cfs_quota_us", ""),
               read_number(group, "cpu.cfs_period_us", ""));
    const uint64_t used = read_number(group, "memory.current", "");
    const uint64_t cached = read_reclaimable(group, "file ", "shmem ");
    limit_memory(machine, read_number(group, "memory.max", ""), used, cached);
    limit_memory(machine, read_number(group, "memory.high", ""), used, cached);
    limit_memory(machine, read_number(group, "memory.limit_in_bytes", ""),
                 read_number(group, "memory.usage_in_bytes", ""),
                 read_reclaimable(group, "total_cache ", "total_shmem "));
}

/* Every ancestor's limits hold too. */
static void apply_hierarchy(fr_machine *machine, const char *root, const char *key,
                            const char *mount)
{
    char own[1024];
    if (!read_field(root, "proc/self/cgroup", key, own, sizeof own)) return;
    for (;;) {
        char group[PATH_MAX];
        snprintf(group, sizeof group, "%s/sys/fs/cgroup%s%s", root, mount, own);
        apply_group(machine, group);
        char *slash = strrchr(own, '/');
        if (!slash) break;
        *slash = '\0';
    }
}

#ifdef __linux__
/* Whether a list such as "0-3,8" holds `cpu`. */
static bool lists_cpu(char *list, size_t cpu)
{
    for (char *c = list; *c; c++) {
        const size_t first = strtoul(c, &c, 10);
        const size_t last = *c == '-' ? strtoul(c + 1, &c, 10) : first;
        if (first <= cpu && cpu <= last) return true;
        if (*c != ',') break;
    }
    return false;
}

/* Intel lists its efficiency cores. ARM gives each core a capacity, which is 1024 at best. */
static bool is_efficiency_core(const char *root, const char *folder, size_t cpu)
{
    char list[256];
    if (read_field(root, "sys/devices/cpu_atom/cpus", "", list, sizeof list))
        return lists_cpu(list, cpu);
    const uint64_t capacity = read_number(folder, "cpu_capacity", "");
    return capacity > 0 && capacity < 512;
}
#endif

static void count_cpus(fr_machine *machine, const char *root)
{
    machine->cpus = machine->cores = (size_t)FR_MAX(1, sysconf(_SC_NPROCESSORS_ONLN));
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t cores, fast; /* each named by its first hardware thread */
    CPU_ZERO(&cores);
    CPU_ZERO(&fast);
    for (size_t cpu = 0; cpu < FR_MIN(CPU_SETSIZE, FR_MAX_CPUS); cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char folder[PATH_MAX];
        char siblings[64];
        snprintf(folder, sizeof folder, "%s/sys/devices/system/cpu/cpu%zu", root, cpu);
        const size_t core =
            read_field(folder, "topology/thread_siblings_list", "", siblings, sizeof siblings)
                ? strtoul(siblings, NULL, 10)
                : cpu;
        CPU_SET(core, &cores);
        machine->efficiency[cpu] = is_efficiency_core(root, folder, cpu);
        if (!machine->efficiency[cpu]) CPU_SET(core, &fast);
    }
    machine->cpus = (size_t)CPU_COUNT(&allowed);
    machine->hybrid = CPU_COUNT(&fast) > 0 && CPU_COUNT(&fast) < CPU_COUNT(&cores);
    /* Efficiency cores share the others' memory bandwidth and power, so they are left out, unless
     * they are most of the processor. */
    const bool needs_all = 3 * CPU_COUNT(&fast) < CPU_COUNT(&cores);
    machine->cores = (size_t)FR_MAX(1, CPU_COUNT(needs_all ? &cores : &fast));
#else
    (void)root;
#endif
}

fr_machine fr_machine_read(const char *root)
{
    fr_machine machine = {.memory = read_number(root, "proc/meminfo", "MemAvailable:") * 1024};
    if (!machine.memory) {
        machine.memory =
            (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 4 * 3;
    }
    count_cpus(&machine, root);
    apply_hierarchy(&machine, root, "0::", "");
    apply_hierarchy(&machine, root, ":cpu,cpuacct:", "/cpu,cpuacct");
    apply_hierarchy(&machine, root, ":cpu:", "/cpu");
    apply_hierarchy(&machine, root, ":memory:", "/memory");
    return machine;
}

bool fr_on_efficiency_core(const fr_machine *machine)
{
#ifdef __linux__
    const int cpu = machine->hybrid ? sched_getcpu() : -1;
    return cpu >= 0 && cpu < FR_MAX_CPUS && machine->efficiency[cpu];
#else
    (void)machine;
    return false;
#endif
}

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

void fr_thread_lower_priority(void)
{
#ifdef __linux__ /* where both are a thread's own. SCHED_IDLE would starve beside a long prompt */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    setpriority(PRIO_PROCESS, 0, 19);
#elif defined(__APPLE__)
    pthread_set_qos_class_self_np(QOS_CLASS_UTILITY, 0);
#endif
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
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

static size_t reserved_size(size_t size)
{
    return FR_ROUND_UP(FR_MAX(size, 1), HUGE_PAGE);
}

void *fr_pages_reserve(size_t size, bool huge)
{
    if (size > SIZE_MAX / 2) return NULL;
    size = reserved_size(size);
    uint8_t *mapping = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) return NULL;

    const size_t lead = -(uintptr_t)mapping % HUGE_PAGE;
    uint8_t *pages = mapping + lead;
    if (lead) munmap(mapping, lead);
    munmap(pages + size, HUGE_PAGE - lead);
#ifdef MADV_HUGEPAGE
    madvise(pages, size, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#else
    (void)huge;
#endif
    return pages;
}

void fr_pages_release(void *pages, size_t size)
{
    if (pages) munmap(pages, reserved_size(size));
}
