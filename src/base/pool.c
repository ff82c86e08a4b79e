#include "base/pool.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/alloc.h"
#include "base/system.h"

/* Longer than the sampling and drafting between two passes, so that a busy engine never sleeps. */
static const double SPIN_MS = 2;

/* Padded, so that no two counters share a cache line. */
typedef struct counter {
    atomic_long value;
    char padding[128];
} counter;

/* Where threads that have spun long enough wait for a condition. */
typedef struct bedroom {
    pthread_cond_t alarm;
    counter sleepers;
} bedroom;

typedef struct worker {
    fr_pool *pool;
    size_t index;
    pthread_t thread;
} worker;

struct fr_pool {
    counter unclaimed; /* may dip below zero when threads race for the last task */
    counter unfinished;
    fr_task_fn run;
    void *job;
    size_t tasks;
    atomic_bool closing;
    double spin_ms;
    pthread_mutex_t lock;
    bedroom for_work;
    bedroom for_finish;
    size_t size;
    worker workers[];
};

static bool has_work(fr_pool *pool)
{
    return pool->unclaimed.value > 0 || pool->closing;
}

static bool is_finished(fr_pool *pool)
{
    return pool->unfinished.value == 0;
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool spin_until(fr_pool *pool, bool (*ready)(fr_pool *))
{
    double deadline = 0;
    for (;;) {
        for (int i = 0; i < 512; i++) {
            if (ready(pool)) return true;
            relax();
        }
        const double now = fr_now_ms();
        if (deadline == 0) deadline = now + pool->spin_ms;
        if (now >= deadline) return false;
        sched_yield(); /* the thread that we wait for may need this core */
    }
}

static void wait_until(fr_pool *pool, bool (*ready)(fr_pool *), bedroom *room)
{
    if (spin_until(pool, ready)) return;
    pthread_mutex_lock(&pool->lock);
    room->sleepers.value++;
    while (!ready(pool)) pthread_cond_wait(&room->alarm, &pool->lock);
    room->sleepers.value--;
    pthread_mutex_unlock(&pool->lock);
}

static void wake(fr_pool *pool, bedroom *room)
{
    if (room->sleepers.value == 0) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&room->alarm);
    pthread_mutex_unlock(&pool->lock);
}

/* A claimed task keeps its job from ending, so the job's fields are safe to read after a claim. */
static void run_tasks(fr_pool *pool, size_t thread)
{
    for (long left; (left = atomic_fetch_sub(&pool->unclaimed.value, 1)) > 0;) {
        pool->run(pool->job, pool->tasks - (size_t)left, thread);
        if (atomic_fetch_sub(&pool->unfinished.value, 1) == 1) wake(pool, &pool->for_finish);
    }
}

static void *work(void *argument)
{
    const worker *self = argument;
    fr_pool *pool = self->pool;
    fesetenv(FE_DFL_ENV); /* the host program may flush denormals, which would change bits */
    while (!pool->closing) {
        run_tasks(pool, self->index);
        wait_until(pool, has_work, &pool->for_work);
    }
    return NULL;
}

fr_status fr_pool_create(size_t threads, fr_pool **pool, fr_error *error)
{
    *pool = NULL;
    fr_pool *made = fr_alloc_zeroed(1, sizeof *made + threads * sizeof(worker));
    if (!made) return fr_fail_memory(error);
    made->spin_ms = threads <= fr_machine_read("").cpus ? SPIN_MS : 0;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->for_work.alarm, NULL);
    pthread_cond_init(&made->for_finish.alarm, NULL);

    /* Signals belong to the host program's threads. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (made->size = 1; made->size < threads; made->size++) {
        worker *next = &made->workers[made->size];
        *next = (worker){.pool = made, .index = made->size};
        if (pthread_create(&next->thread, NULL, work, next) != 0) break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);

    if (made->size < threads) {
        fr_pool_free(made);
        return fr_fail(error, FR_ERR_MEMORY, "cannot start %zu threads", threads);
    }
    *pool = made;
    return FR_OK;
}

void fr_pool_free(fr_pool *pool)
{
    if (!pool) return;
    pool->closing = true;
    wake(pool, &pool->for_work);
    for (size_t i = 1; i < pool->size; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->for_finish.alarm);
    pthread_cond_destroy(&pool->for_work.alarm);
    pthread_mutex_destroy(&pool->lock);
    fr_free(pool);
}

size_t fr_pool_size(const fr_pool *pool)
{
    return pool->size;
}

void fr_pool_run(fr_pool *pool, fr_task_fn run, void *job, size_t tasks)
{
    if (tasks <= 1 || pool->size == 1) {
        for (size_t task = 0; task < tasks; task++) run(job, task, 0);
        return;
    }
    pool->run = run;
    pool->job = job;
    pool->tasks = tasks;
    pool->unfinished.value = (long)tasks;
    pool->unclaimed.value = (long)tasks;
    wake(pool, &pool->for_work);
    run_tasks(pool, 0);
    wait_until(pool, is_finished, &pool->for_finish);
}
