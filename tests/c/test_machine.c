/* Threads, the machine's limits, and the elementary functions. */
#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fmath.h"
#include "base/pool.h"
#include "base/system.h"
#include "support/testing.h"

static atomic_bool workers_are_slow;

/* NOLINTBEGIN(bugprone-reserved-identifier) */
__typeof__(fr_on_efficiency_core) __real_fr_on_efficiency_core, __wrap_fr_on_efficiency_core;

bool __wrap_fr_on_efficiency_core(const fr_machine *machine)
{
    (void)machine;
    return workers_are_slow;
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* Writes a file of an imitation machine, with the folders above it. */
static void put(const char *root, const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path; (slash = strchr(slash, '/')) != NULL; *slash++ = '/') {
        *slash = '\0';
        mkdir(scratch_path(path), 0700);
    }
    scratch_file(path, text, strlen(text));
}

static void hardware_threads_of_one_core_count_once(void **state)
{
    (void)state;
    put("smt", "proc/meminfo", "MemTotal: 9000 kB\nMemFree: 10 kB\nMemAvailable:    4096 kB\n");
    const fr_machine plain = fr_machine_read(scratch_path("smt"));
    assert_int_equal(plain.memory, 4 << 20);
    assert_int_equal(plain.cores, plain.cpus);

    for (long cpu = 0; cpu < sysconf(_SC_NPROCESSORS_CONF); cpu++) {
        char name[128];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%ld/topology/thread_siblings_list",
                 cpu);
        put("smt", name, "0-1023\n");
    }
    const fr_machine shared = fr_machine_read(scratch_path("smt"));
    assert_int_equal(shared.cores, 1);
    assert_int_equal(shared.cpus, plain.cpus);
}

static void efficiency_cores_count_only_where_they_are_most_of_the_processor(void **state)
{
    (void)state;
    cpu_set_t allowed;
    assert_int_equal(sched_getaffinity(0, sizeof allowed, &allowed), 0);
    const size_t all = (size_t)CPU_COUNT(&allowed);
    int last = CPU_SETSIZE - 1;
    while (!CPU_ISSET(last, &allowed)) last--;
    char text[128];

    snprintf(text, sizeof text, "%d,%d-%d\n", CPU_SETSIZE + 9, last, CPU_SETSIZE);
    put("intel", "sys/devices/cpu_atom/cpus", text);
    assert_int_equal(fr_machine_read(scratch_path("intel")).cores, FR_MAX(1, all - 1));
    assert_int_equal(fr_machine_read(scratch_path("intel")).cpus, all);

    const fr_machine hybrid = fr_machine_read(scratch_path("intel"));
    for (int cpu = 0; cpu <= last; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        cpu_set_t one;
        CPU_ZERO(&one);
        CPU_SET(cpu, &one);
        assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
        assert_int_equal(__real_fr_on_efficiency_core(&hybrid), all > 1 && cpu == last);
    }
    assert_int_equal(sched_setaffinity(0, sizeof allowed, &allowed), 0);

    put("intel", "sys/devices/cpu_atom/cpus", "0-1023\n");
    assert_false(fr_machine_read(scratch_path("intel")).hybrid);
    assert_int_equal(fr_machine_read(scratch_path("intel")).cores, all);

    snprintf(text, sizeof text, "sys/devices/system/cpu/cpu%d/cpu_capacity", last);
    put("arm", text, "414\n");
    assert_int_equal(fr_machine_read(scratch_path("arm")).cores, FR_MAX(1, all - 1));
    put("arm", text, "870\n");
    assert_int_equal(fr_machine_read(scratch_path("arm")).cores, all);
}

static void a_machine_is_described_from_its_files(void **state)
{
    (void)state;
    put("pc", "proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 4096 kB\n");
    put("pc", "proc/cpuinfo", "model\t\t: 1\nmodel name\t: AMD EPYC 7B13\nstepping\t: 0\n");
    put("pc", "etc/os-release", "PRETTY_NAME=\"Debian GNU/Linux 12 (bookworm)\"\nID=debian\n");
    const fr_machine_facts pc = fr_machine_describe(scratch_path("pc"));
    assert_int_equal(pc.memory, 9000 * 1024);
    assert_string_equal(pc.processor, "AMD EPYC 7B13");
    assert_ptr_equal(strstr(pc.system, "Debian GNU/Linux 12 (bookworm), Linux "), pc.system);

    put("pi", "proc/cpuinfo", "CPU implementer\t: 0x41\nCPU variant\t: 0x4\nCPU part\t: 0xd0b\n");
    assert_string_equal(fr_machine_describe(scratch_path("pi")).processor,
                        "ARM implementer 0x41, part 0xd0b");
    assert_string_equal(fr_machine_describe(scratch_path("bare")).processor, "unknown");
}

static void a_version_2_container_limits_its_children(void **state)
{
    (void)state;
    put("v2", "proc/meminfo", "MemAvailable: 8000000 kB\n");
    put("v2", "proc/self/cgroup", "0::/outer/inner\n");
    put("v2", "sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
    put("v2", "sys/fs/cgroup/outer/inner/memory.max", "max\n");
    assert_int_equal(fr_machine_read(scratch_path("v2")).memory, 8192000000);

    put("v2", "sys/fs/cgroup/outer/cpu.max", "50000 100000\n");
    put("v2", "sys/fs/cgroup/outer/memory.max", "1000000\n");
    put("v2", "sys/fs/cgroup/outer/memory.current", "700000\n");
    put("v2", "sys/fs/cgroup/outer/memory.stat", "anon 200000\nfile 500000\nactive_file 1\n");
    const fr_machine machine = fr_machine_read(scratch_path("v2"));
    assert_int_equal(machine.cores, 1);
    assert_int_equal(machine.cpus, 1);
    assert_int_equal(machine.memory, 800000);

    put("v2", "sys/fs/cgroup/outer/memory.high", "900000\n");
    assert_int_equal(fr_machine_read(scratch_path("v2")).memory, 700000);

    put("v2", "sys/fs/cgroup/outer/memory.stat", "file 500000\nshmem 400000\nshmem_thp 1\n");
    assert_int_equal(fr_machine_read(scratch_path("v2")).memory, 300000);
}

static void a_version_1_container_is_read_too(void **state)
{
    (void)state;
    put("v1", "proc/meminfo", "MemAvailable: 8000000 kB\n");
    put("v1", "proc/self/cgroup", "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n");
    put("v1", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "100000\n");
    put("v1", "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("v1", "sys/fs/cgroup/memory/memory.limit_in_bytes", "4000000\n");
    put("v1", "sys/fs/cgroup/memory/memory.usage_in_bytes", "1000000\n");
    const fr_machine machine = fr_machine_read(scratch_path("v1"));
    assert_int_equal(machine.cpus, 1);
    assert_int_equal(machine.memory, 3000000);

    put("v1", "sys/fs/cgroup/memory/memory.stat",
        "cache 1\nshmem 1\ntotal_cache 900000\ntotal_shmem 600000\n");
    assert_int_equal(fr_machine_read(scratch_path("v1")).memory, 3300000);
}

typedef struct counts {
    int runs[100];
    atomic_bool busy[16];
    atomic_bool clashed;
} counts;

static void count_task(void *job, size_t task, size_t thread)
{
    counts *c = job;
    if (atomic_exchange(&c->busy[thread], true)) c->clashed = true;
    c->runs[task]++;
    c->busy[thread] = false;
}

static void every_task_runs_once(void **state)
{
    (void)state;
    static const size_t SIZES[] = {1, 2, 3, 16};
    uint64_t seed = 1;
    for (size_t i = 0; i < FR_COUNT_OF(SIZES); i++) {
        fr_error error;
        fr_pool *pool = NULL;
        assert_ok(fr_pool_create(SIZES[i], &pool, &error));
        for (size_t round = 0; round < 2000; round++) {
            counts c = {0};
            const size_t tasks = random_below(&seed, FR_COUNT_OF(c.runs));
            fr_pool_run(pool, count_task, &c, tasks);
            for (size_t task = 0; task < FR_COUNT_OF(c.runs); task++)
                assert_int_equal(c.runs[task], task < tasks);
            assert_false(c.clashed);
        }
        fr_pool_free(pool);
    }
}

typedef struct meeting {
    pthread_barrier_t everyone;
    pid_t worker;
} meeting;

static void meet(void *job, size_t task, size_t thread)
{
    (void)task;
    meeting *m = job;
    if (thread == 1) m->worker = gettid();
    pthread_barrier_wait(&m->everyone);
}

static bool is_asleep(pid_t thread)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/self/task/%d/stat", (int)thread);
    FILE *file = fopen(text, "r");
    assert_non_null(file);
    assert_non_null(fgets(text, sizeof text, file));
    fclose(file);
    return strstr(text, ") S ") != NULL;
}

static void idle_threads_sleep_and_wake_again(void **state)
{
    (void)state;
    fr_error error;
    fr_pool *pool = NULL;
    meeting m;
    assert_ok(fr_pool_create(2, &pool, &error));
    pthread_barrier_init(&m.everyone, NULL, 2);
    for (size_t round = 0; round < 2; round++) {
        fr_pool_run(pool, meet, &m, 2); /* returns only if both threads take a task */
        for (size_t tries = 0; tries < 3000 && !is_asleep(m.worker); tries++) usleep(10000);
        assert_true(is_asleep(m.worker));
    }
    pthread_barrier_destroy(&m.everyone);
    fr_pool_free(pool);
}

/* Thread 1 is slow: it holds its first task until all other tasks are done. */
typedef struct race {
    size_t tasks;
    atomic_size_t done;
    atomic_size_t by_slow;
} race;

static void wait_for(const atomic_size_t *count, size_t wanted)
{
    for (size_t tries = 0; tries < 100000 && *count < wanted; tries++) usleep(100);
}

static void race_task(void *job, size_t task, size_t thread)
{
    (void)task;
    race *r = job;
    r->by_slow += thread == 1;
    if (thread == 1) wait_for(&r->done, r->tasks - 1);
    if (thread != 1) wait_for(&r->by_slow, 1);
    r->done++;
}

static void a_slow_thread_holds_only_one_task(void **state)
{
    (void)state;
    for (size_t threads = 2; threads <= 16; threads *= 2) {
        fr_error error;
        fr_pool *pool = NULL;
        assert_ok(fr_pool_create(threads, &pool, &error));
        race r = {.tasks = 1000};
        fr_pool_run(pool, race_task, &r, r.tasks);
        assert_int_equal(r.by_slow, 1);
        fr_pool_free(pool);
    }
}

/* The worker waits for the caller to start, which then gives it every chance to take the rest. */
typedef struct relay {
    size_t expected;
    atomic_size_t by_thread[2];
} relay;

static void relay_task(void *job, size_t task, size_t thread)
{
    (void)task;
    relay *r = job;
    if (thread == 1) wait_for(&r->by_thread[0], 1);
    if (r->by_thread[thread]++ > 0 || thread == 1) return;
    wait_for(&r->by_thread[1], r->expected);
    usleep(20000);
}

static void an_efficiency_core_leaves_the_last_tasks_to_the_others(void **state)
{
    (void)state;
    fr_error error;
    fr_pool *pool = NULL;
    workers_are_slow = true;
    assert_ok(fr_pool_create(2, &pool, &error));
    static const size_t TASKS[] = {40, 2, FR_EFFICIENCY_SLOWDOWN, 9};
    for (size_t i = 0; i < FR_COUNT_OF(TASKS); i++) {
        relay r = {.expected = TASKS[i] - FR_MIN(TASKS[i], 1 + FR_EFFICIENCY_SLOWDOWN)};
        fr_pool_run(pool, relay_task, &r, TASKS[i]);
        assert_int_equal(r.by_thread[1], r.expected);
        assert_int_equal(r.by_thread[0], TASKS[i] - r.expected);
    }
    fr_pool_free(pool);
    every_task_runs_once(state);
    workers_are_slow = false;
}

static void elementary_functions_agree_with_the_c_library(void **state)
{
    (void)state;
    uint64_t seed = 2;
    for (size_t i = 0; i < 100000; i++) {
        const float x = random_signed(&seed) * 87;
        assert_true(fabs(fr_expf(x) / exp((double)x) - 1) < 2 * 0x1p-23);
        assert_true(fabs(fr_exp(8.0 * x) / exp(8.0 * x) - 1) < 1e-12);
        const double positive = exp((double)x * (i % 2 ? 1 : 1e-6));
        assert_true(fabs(fr_log(positive) - log(positive)) <= 1e-14 * fabs(log(positive)));

        const double angle = fabsf(x) * (i % 2 ? 0.1F : 190000);
        float sine = 0;
        float cosine = 0;
        fr_sincos(angle, &sine, &cosine);
        assert_true(fabs(sine - sin(angle)) < 4e-8 && fabs(cosine - cos(angle)) < 4e-8);
    }
    assert_true(fr_expf(0) == 1 && fr_expf(-INFINITY) == 0 && fr_expf(-88) == 0);
    assert_true(isfinite(fr_expf(INFINITY)) && isnan(fr_expf(NAN)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hardware_threads_of_one_core_count_once),
        cmocka_unit_test(efficiency_cores_count_only_where_they_are_most_of_the_processor),
        cmocka_unit_test(a_machine_is_described_from_its_files),
        cmocka_unit_test(a_version_2_container_limits_its_children),
        cmocka_unit_test(a_version_1_container_is_read_too),
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(idle_threads_sleep_and_wake_again),
        cmocka_unit_test(a_slow_thread_holds_only_one_task),
        cmocka_unit_test(an_efficiency_core_leaves_the_last_tasks_to_the_others),
        cmocka_unit_test(elementary_functions_agree_with_the_c_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
