#include "base/pool.h"

#include <assert.h>
#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/alloc.h"
#include "base/system.h"

/* Longer than the sampling and drafting between two passes, so that a busy engine never sleeps. */
static const double SPIN_MS = 2;

enum { MOST_AHEAD = 64 << 10 }; /* bytes of each stream: they must stay in the L2 cache */

/* Processors fetch cache lines in pairs. */
#define APART _Alignas(128)

/* Tasks that nobody has started, in one word that is swapped whole. Whoever takes a task from it
 * keeps the job from ending, and only then may read the job's fields. */
typedef struct range {
    _Alignas(uint64_t) uint32_t first;
    uint32_t end;
} range;

typedef struct worker {
    /* These are two because a thread that is late from one job may steal from the next, before the
     * caller has dealt to it. */
    APART _Atomic range dealt;
    _Atomic range stolen;
    atomic_size_t done; /* in all jobs */
    atomic_bool slow;   /* it was last seen on an efficiency core */

    APART fr_pool *pool;
    size_t index;
    pthread_t thread;
    size_t expectations;     /* that it has heard of */
    const uint8_t *ahead[2]; /* what it prefetches next */
    size_t bytes_ahead;
} worker;

/* Where threads that have spun long enough wait for a condition. */
typedef struct bedroom {
    APART atomic_size_t sleepers;
    pthread_cond_t alarm;
} bedroom;

struct fr_pool {
    void *allocation;
    fr_machine machine;
    size_t size;
    size_t started;
    double spin_ms;
    atomic_bool closing;

    APART fr_task_fn run;
    void *job;
    atomic_size_t issued; /* tasks, in all jobs */
    size_t expectations;
    fr_reading expected;

    bedroom for_work;
    bedroom for_finish;
    pthread_mutex_t lock;
    worker workers[]; /* the first is the caller */
};

static uint32_t length(range tasks)
{
    return tasks.end - tasks.first;
}

/* ---- Waiting ---- */

static bool has_work(const worker *self)
{
    __builtin_prefetch(&self->pool->run); /* so that the job arrives together with its tasks */
    return length(self->dealt) > 0 || self->pool->closing;
}

static bool is_finished(const worker *self)
{
    const fr_pool *pool = self->pool;
    size_t done = 0;
    for (size_t i = 0; i < pool->size; i++) done += pool->workers[i].done;
    return done == pool->issued;
}

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Memory would stand idle between two products, which is much of a small model's pass. */
static void look_ahead(worker *self)
{
    enum { LINE = 64, BURST = 8 * LINE };
    const size_t bytes = FR_MIN(BURST, self->bytes_ahead);
    for (size_t i = 0; i < FR_COUNT_OF(self->ahead) && self->ahead[i]; i++) {
        for (size_t at = 0; at < bytes; at += LINE) __builtin_prefetch(self->ahead[i] + at, 0, 2);
        self->ahead[i] += bytes;
    }
    self->bytes_ahead -= bytes;
}

static bool spin_until(worker *self, bool (*ready)(const worker *))
{
    double deadline = 0;
    for (;;) {
        for (int i = 0; i < 512; i++) {
            if (ready(self)) return true;
            if (self->bytes_ahead) look_ahead(self);
            relax();
        }
        const double now = fr_now_ms();
        if (deadline == 0) deadline = now + self->pool->spin_ms;
        if (now >= deadline) return false;
        sched_yield(); /* the thread that we wait for may need this core */
    }
}

/* A thread that wakes to find its tasks stolen spins again, or it would miss every short job. */
static void wait_until(worker *self, bool (*ready)(const worker *), bedroom *room)
{
    while (!spin_until(self, ready)) {
        pthread_mutex_lock(&self->pool->lock);
        room->sleepers++;
        if (!ready(self)) pthread_cond_wait(&room->alarm, &self->pool->lock);
        room->sleepers--;
        pthread_mutex_unlock(&self->pool->lock);
    }
}

static void wake(fr_pool *pool, bedroom *room)
{
    if (room->sleepers == 0) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&room->alarm);
    pthread_mutex_unlock(&pool->lock);
}

/* ---- Taking tasks ---- */

static bool take_first(_Atomic range *from, size_t *task)
{
    for (range left = *from; length(left) > 0;) {
        *task = left.first;
        if (atomic_compare_exchange_weak(from, &left, ((range){left.first + 1, left.end})))
            return true;
    }
    return false;
}

/* Takes the back half of the longest range, but no more than `most`. Empty if they all are. */
static range steal(fr_pool *pool, uint32_t most)
{
    for (;;) {
        _Atomic range *victim = NULL;
        range longest = {0};
        for (size_t i = 0; i < 2 * pool->size; i++) {
            worker *other = &pool->workers[i / 2];
            _Atomic range *from = i % 2 ? &other->stolen : &other->dealt;
            const range left = *from;
            if (length(left) > length(longest)) victim = from, longest = left;
        }
        if (!victim) return longest;
        const uint32_t cut = longest.end - FR_MIN(most, FR_DIV_UP(length(longest), 2));
        if (atomic_compare_exchange_strong(victim, &longest, ((range){longest.first, cut})))
            return (range){cut, longest.end};
    }
}

/* Only while its unreported tasks keep the job from ending. */
static void hear_expectation(worker *self)
{
    const fr_pool *pool = self->pool;
    if (self->expectations == pool->expectations) return;
    self->expectations = pool->expectations;
    const fr_reading *r = &pool->expected;
    const size_t each = r->tasks / pool->size;
    const size_t more = r->tasks % pool->size;
    const size_t first = self->index * each + FR_MIN(self->index, more); /* as they will be dealt */
    for (size_t i = 0; i < FR_COUNT_OF(self->ahead); i++)
        self->ahead[i] = r->streams[i] ? r->streams[i] + first * r->task_bytes : NULL;
    self->bytes_ahead = FR_MIN(MOST_AHEAD, (each + (self->index < more)) * r->task_bytes);
}

static void report(worker *self, size_t tasks)
{
    if (tasks == 0) return;
    hear_expectation(self);
    self->done += tasks;
    if (self->pool->for_finish.sleepers > 0 && is_finished(self))
        wake(self->pool, &self->pool->for_finish);
}

static void run_tasks(worker *self)
{
    fr_pool *pool = self->pool;
    for (_Atomic range *own = &self->dealt;; own = &self->stolen) {
        size_t done = 0;
        for (size_t task; take_first(own, &task); done++) pool->run(pool->job, task, self->index);
        report(self, done);
        const range stolen = steal(pool, UINT32_MAX);
        if (length(stolen) == 0) return;
        self->stolen = stolen;
    }
}

static size_t count_fast(const fr_pool *pool)
{
    size_t fast = 0;
    for (size_t i = 0; i < pool->size; i++) fast += !pool->workers[i].slow;
    return fast;
}

static size_t count_unstarted(const fr_pool *pool)
{
    size_t tasks = 0;
    for (size_t i = 0; i < pool->size; i++)
        tasks += length(pool->workers[i].dealt) + length(pool->workers[i].stolen);
    return tasks;
}

/* On an efficiency core. The last tasks are left for the others to steal. */
static void run_early_tasks(worker *self)
{
    fr_pool *pool = self->pool;
    while (count_unstarted(pool) > FR_EFFICIENCY_SLOWDOWN * count_fast(pool)) {
        size_t task = 0;
        if (!take_first(&self->dealt, &task)) {
            const range stolen = steal(pool, 1);
            if (length(stolen) == 0) return;
            task = stolen.first;
        }
        pool->run(pool->job, task, self->index);
        report(self, 1);
    }
    sched_yield();
}

static void *work(void *argument)
{
    worker *self = argument;
    fr_pool *pool = self->pool;
    fesetenv(FE_DFL_ENV); /* the host program may flush denormals, which would change bits */
    while (!pool->closing) {
        /* The system places the threads, and may move them at any time. */
        const bool slow = fr_on_efficiency_core(&pool->machine);
        if (slow != self->slow) self->slow = slow;
        (slow ? run_early_tasks : run_tasks)(self);
        wait_until(self, has_work, &pool->for_work);
    }
    return NULL;
}

/* ---- The caller's side ---- */

fr_status fr_pool_create(size_t threads, fr_pool **pool, fr_error *error)
{
    *pool = NULL;
    uint8_t *room = fr_alloc_zeroed(1, sizeof **pool + (threads + 1) * sizeof(worker));
    if (!room) return fr_fail_memory(error);
    fr_pool *made = (fr_pool *)(room + -(uintptr_t)room % _Alignof(fr_pool));
    made->allocation = room;
    made->machine = fr_machine_read("");
    made->size = threads;
    made->spin_ms = threads <= made->machine.cpus ? SPIN_MS : 0;
    pthread_mutex_init(&made->lock, NULL);
    pthread_cond_init(&made->for_work.alarm, NULL);
    pthread_cond_init(&made->for_finish.alarm, NULL);
    for (size_t i = 0; i < threads; i++) made->workers[i] = (worker){.pool = made, .index = i};

    /* Signals belong to the host program's threads. */
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    for (made->started = 1; made->started < threads; made->started++) {
        worker *next = &made->workers[made->started];
        if (fr_thread_start(&next->thread, work, next, NULL) != FR_OK) break;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);

    if (made->started < threads) {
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
    for (size_t i = 1; i < pool->started; i++) pthread_join(pool->workers[i].thread, NULL);
    pthread_cond_destroy(&pool->for_finish.alarm);
    pthread_cond_destroy(&pool->for_work.alarm);
    pthread_mutex_destroy(&pool->lock);
    fr_free(pool->allocation);
}

size_t fr_pool_size(const fr_pool *pool)
{
    return pool->size;
}

/* From the last thread down, so that the caller gets whatever is left. Efficiency cores get nothing
 * of a job that they would not start on. */
static void deal(fr_pool *pool, size_t tasks)
{
    const size_t fast = count_fast(pool);
    const bool everyone = tasks > FR_EFFICIENCY_SLOWDOWN * fast;
    size_t hands = everyone ? pool->size : fast;
    uint32_t end = (uint32_t)tasks;
    for (worker *to = &pool->workers[pool->size - 1]; to > pool->workers && hands > 1; to--) {
        if (!everyone && to->slow) continue;
        const range hand = {end - end / (uint32_t)hands--, end};
        if (length(hand) > 0) atomic_store_explicit(&to->dealt, hand, memory_order_release);
        end = hand.first;
    }
    pool->workers->dealt = (range){0, end};
}

void fr_pool_run(fr_pool *pool, fr_task_fn run, void *job, size_t tasks)
{
    if (tasks <= 1 || pool->size == 1) {
        for (size_t task = 0; task < tasks; task++) run(job, task, 0);
        return;
    }
    assert(tasks <= INT32_MAX);
    pool->run = run;
    pool->job = job;
    atomic_store_explicit(&pool->issued, pool->issued + tasks, memory_order_release);
    deal(pool, tasks);
    wake(pool, &pool->for_work);
    run_tasks(pool->workers);
    wait_until(pool->workers, is_finished, &pool->for_finish);
}

void fr_pool_expect(fr_pool *pool, const fr_reading *reading)
{
    pool->expected = *reading;
    pool->expectations++;
}
