/* What system.h asks of macOS, which has no files for a `root` to imitate. */
#include "base/platform.h"

#ifdef __APPLE__

#include <errno.h>
#include <fcntl.h>
#include <mach/mach.h>
#include <pthread/qos.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/sysctl.h>
#include <unistd.h>

#include "base/alloc.h"

uint64_t fr_sysctl_number(const char *name)
{
    uint64_t number = 0; /* some have 32 bits, which fill its low half */
    return sysctlbyname(name, &number, &(size_t){sizeof number}, NULL, 0) == 0 ? number : 0;
}

static void read_text(const char *name, char *text, size_t size)
{
    if (sysctlbyname(name, text, &(size_t){size}, NULL, 0) != 0) snprintf(text, size, "unknown");
}

/* Level 0 has the fastest cores. The next may have efficiency cores, or a second fast kind. */
static size_t count_performance_cores(void)
{
    const size_t levels = fr_sysctl_number("hw.nperflevels");
    size_t cores = 0;
    for (size_t level = 0; level < levels; level++) {
        char key[64], kind[64];
        snprintf(key, sizeof key, "hw.perflevel%zu.name", level);
        read_text(key, kind, sizeof kind);
        if (level > 0 && strcmp(kind, "Performance") != 0) continue;
        snprintf(key, sizeof key, "hw.perflevel%zu.physicalcpu", level);
        cores += fr_sysctl_number(key);
    }
    return cores ? cores : fr_sysctl_number("hw.physicalcpu");
}

/* macOS keeps little memory free. On demand it drops cached files and purgeable pages, and
 * compresses inactive ones. Those overlap, so only the larger kind counts. */
static uint64_t available_memory(void)
{
    vm_statistics64_data_t pages;
    mach_msg_type_number_t count = HOST_VM_INFO64_COUNT;
    const host_t host = mach_host_self();
    const kern_return_t result =
        host_statistics64(host, HOST_VM_INFO64, (host_info64_t)&pages, &count);
    mach_port_deallocate(mach_task_self(), host);
    if (result != KERN_SUCCESS) return fr_sysctl_number("hw.memsize") / 4 * 3;

    /* Pages that were read ahead are listed both as free and as files'. */
    const uint64_t files =
        pages.external_page_count - FR_MIN(pages.external_page_count, pages.speculative_count);
    const uint64_t reclaimable = FR_MAX(files + pages.purgeable_count, pages.inactive_count);
    return (pages.free_count + reclaimable) * vm_kernel_page_size;
}

fr_machine fr_machine_read(const char *root)
{
    (void)root;
    const size_t cores = count_performance_cores(), cpus = fr_sysctl_number("hw.activecpu");
    return (fr_machine){FR_MAX(1, cores), FR_MAX(1, cpus), .memory = available_memory()};
}

/* The system keeps busy threads on its fastest cores, and does not say which a core is. */
bool fr_on_efficiency_core(const fr_machine *machine)
{
    (void)machine;
    return false;
}

fr_machine_facts fr_machine_describe(const char *root)
{
    (void)root;
    fr_machine_facts facts = {.memory = fr_sysctl_number("hw.memsize")};
    char version[32], architecture[32];
    read_text("machdep.cpu.brand_string", facts.processor, sizeof facts.processor);
    read_text("kern.osproductversion", version, sizeof version);
    read_text("hw.machine", architecture, sizeof architecture);
    snprintf(facts.system, sizeof facts.system, "macOS %s, %s", version, architecture);
    return facts;
}

/* The limit on data binds nothing that is mapped. */
fr_ulimits fr_ulimits_used(void)
{
    mach_task_basic_info_data_t task = {0};
    mach_msg_type_number_t count = MACH_TASK_BASIC_INFO_COUNT;
    task_info(mach_task_self(), MACH_TASK_BASIC_INFO, (task_info_t)&task, &count);
    return (fr_ulimits){.address_space = task.virtual_size};
}

/* The background class would also hold back its writes for as long as others read. */
void fr_thread_lower_priority(void)
{
    pthread_set_qos_class_self_np(QOS_CLASS_UTILITY, 0);
}

int fr_open_uncached(const char *path)
{
    const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0 || fcntl(descriptor, F_NOCACHE, 1) != -1) return descriptor;
    close(descriptor);
    return -1;
}

/* fsync leaves the bytes in the drive's own cache, but it is all that some file systems have. */
bool fr_flush_to_disk(int descriptor)
{
    if (fcntl(descriptor, F_FULLFSYNC) != -1) return true;
    return errno != EIO && errno != ENOSPC && errno != EDQUOT && fsync(descriptor) == 0;
}

/* statvfs counts blocks in 32 bits here, which end at 16 TiB. */
fr_disk fr_disk_of(int descriptor)
{
    struct statfs disk;
    if (fstatfs(descriptor, &disk) != 0) return (fr_disk){0};
    const uint64_t block = disk.f_bsize;
    return (fr_disk){disk.f_blocks * block, disk.f_bfree * block, disk.f_bavail * block};
}

#endif
