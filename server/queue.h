/* queue.h - hands things from thread to thread, oldest first. It never allocates. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

/* The first member of whatever is queued. */
typedef struct queue_link {
    struct queue_link *next;
} queue_link;

typedef struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    queue_link *first;
    queue_link *last;
    bool closed;
} queue;

#define EMPTY_QUEUE \
    { \
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER \
    }

void queue_push(queue *q, queue_link *item);

/* NULL if the queue is empty; with `wait`, only once it is closed too. */
void *queue_pop(queue *q, bool wait);

void queue_close(queue *q);
