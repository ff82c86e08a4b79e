/* pool.h - threads that share out numbered tasks.
 *
 * A job ends when its tasks are done, not when every thread has reported, so a thread that the
 * system has not scheduled holds nobody up. Idle threads spin briefly and then sleep. */
#pragma once

#include "base/error.h"

enum { FR_MAX_THREADS = 1024 };

typedef struct fr_pool fr_pool;

/* `thread` is below the pool's size, and no two running tasks share it. The caller's is 0. */
typedef void (*fr_task_fn)(void *job, size_t task, size_t thread);

/* `threads` counts the caller. */
fr_status fr_pool_create(size_t threads, fr_pool **pool, fr_error *error);
void fr_pool_free(fr_pool *pool);

size_t fr_pool_size(const fr_pool *pool);

/* Starts tasks in ascending order and returns when all are done. One caller at a time. */
void fr_pool_run(fr_pool *pool, fr_task_fn run, void *job, size_t tasks);
