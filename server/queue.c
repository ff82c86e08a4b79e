#include "server/queue.h"

void queue_push(queue *q, work_item *item)
{
    pthread_mutex_lock(&q->lock);
    item->next = NULL;
    *(q->first ? &q->last->next : &q->first) = item;
    q->last = item;
    pthread_cond_signal(&q->changed);
    pthread_mutex_unlock(&q->lock);
}

struct timespec time_after(int32_t ms)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    const int64_t ns = now.tv_nsec + (int64_t)ms * 1000000;
    return (struct timespec){now.tv_sec + ns / 1000000000, ns % 1000000000};
}

work_item *queue_pop(queue *q, int32_t wait_ms)
{
    const struct timespec end = time_after(wait_ms);
    pthread_mutex_lock(&q->lock);
    for (bool waits = wait_ms != 0; waits && !q->first && !q->closed;) {
        waits = (wait_ms < 0 ? pthread_cond_wait(&q->changed, &q->lock)
                             : pthread_cond_timedwait(&q->changed, &q->lock, &end)) == 0;
    }
    work_item *item = q->first;
    if (item) q->first = item->next;
    pthread_mutex_unlock(&q->lock);
    return item;
}

void queue_close(queue *q)
{
    pthread_mutex_lock(&q->lock);
    q->closed = true;
    pthread_cond_broadcast(&q->changed);
    pthread_mutex_unlock(&q->lock);
}

void queue_reopen(queue *q)
{
    pthread_mutex_lock(&q->lock);
    q->closed = false;
    pthread_mutex_unlock(&q->lock);
}

bool queue_is_spent(queue *q)
{
    pthread_mutex_lock(&q->lock);
    const bool spent = q->closed && !q->first;
    pthread_mutex_unlock(&q->lock);
    return spent;
}
