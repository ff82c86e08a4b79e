/* What system.h asks of Linux. Where its files are missing, POSIX's answers serve. */
#include "base/platform.h"

#ifndef __APPLE__

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/alloc.h"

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

static uint64_t installed_memory(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

fr_machine fr_machine_read(const char *root)
{
    fr_machine machine = {.memory = read_number(root, "proc/meminfo", "MemAvailable:") * 1024};
    if (!machine.memory) machine.memory = installed_memory() / 4 * 3;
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

/* ARM64 gives no name, only the numbers of the maker and of the core's design. */
static void name_processor(const char *root, char *name, size_t size)
{
    if (read_field(root, "proc/cpuinfo", "model name\t: ", name, size)) return;
    char maker[16], part[16];
    if (read_field(root, "proc/cpuinfo", "CPU implementer\t: ", maker, sizeof maker) &&
        read_field(root, "proc/cpuinfo", "CPU part\t: ", part, sizeof part))
        snprintf(name, size, "ARM implementer %s, part %s", maker, part);
}

fr_machine_facts fr_machine_describe(const char *root)
{
    fr_machine_facts facts = {"unknown", "", read_number(root, "proc/meminfo", "MemTotal:") * 1024};
    if (!facts.memory) facts.memory = installed_memory();
    name_processor(root, facts.processor, sizeof facts.processor);

    char quoted[64] = "unknown";
    read_field(root, "etc/os-release", "PRETTY_NAME=", quoted, sizeof quoted);
    const char *distribution = quoted + strspn(quoted, "\"'");
    struct utsname kernel = {0};
    uname(&kernel);
    const bool is_wsl = strstr(kernel.release, "icrosoft");
    /* The rest of a release's name may be that of whoever built it. */
    kernel.release[strspn(kernel.release, "0123456789.")] = '\0';
    snprintf(facts.system, sizeof facts.system, "%.*s, %.16s %.16s%s, %.16s",
             (int)strcspn(distribution, "\"'"), distribution, kernel.sysname, kernel.release,
             is_wsl ? " (WSL)" : "", kernel.machine);
    return facts;
}

fr_ulimits fr_ulimits_used(void)
{
    uint64_t all = 0, data = 0;
    FILE *file = fopen("/proc/self/statm", "re");
    if (file && fscanf(file, "%" SCNu64 " %*s %*s %*s %*s %" SCNu64, &all, &data) != 2) all = 0;
    if (file) fclose(file);
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);
    return (fr_ulimits){all * page, data * page};
}

void fr_thread_lower_priority(void)
{
#ifdef __linux__ /* where both are a thread's own. SCHED_IDLE would starve beside a long prompt */
    pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    setpriority(PRIO_PROCESS, 0, 19);
#endif
}

int fr_open_uncached(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_DIRECT);
}

bool fr_flush_to_disk(int descriptor)
{
    return fsync(descriptor) == 0;
}

fr_disk fr_disk_of(int descriptor)
{
    struct statvfs disk;
    if (fstatvfs(descriptor, &disk) != 0) return (fr_disk){0};
    const uint64_t block = disk.f_frsize;
    return (fr_disk){disk.f_blocks * block, disk.f_bfree * block, disk.f_bavail * block};
}

#endif
