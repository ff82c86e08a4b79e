/* queue.h - hands work from thread to thread, oldest first. It never allocates. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

/* The first member of whatever is queued. */
typedef struct work_item {
    struct work_item *next;
    void (*run)(struct work_item *work); /* for a worker to call */
} work_item;

typedef struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    work_item *first;
    work_item *last;
    bool closed;
} queue;

#define EMPTY_QUEUE \
    { \
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER \
    }

void queue_push(queue *q, work_item *item);

/* NULL if the queue is still empty after this long, or once it is closed. -1 waits for good. */
work_item *queue_pop(queue *q, int32_t wait_ms);

void queue_close(queue *q);
void queue_reopen(queue *q);

/* Whether it is closed and empty. */
bool queue_is_spent(queue *q);

/* For pthread_cond_timedwait. */
struct timespec time_after(int32_t ms);
