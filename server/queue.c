#include "queue.h"

#include <stddef.h>

void queue_push(queue *q, queue_link *item)
{
    pthread_mutex_lock(&q->lock);
    item->next = NULL;
    *(q->first ? &q->last->next : &q->first) = item;
    q->last = item;
    pthread_cond_signal(&q->changed);
    pthread_mutex_unlock(&q->lock);
}

void *queue_pop(queue *q, bool wait)
{
    pthread_mutex_lock(&q->lock);
    while (wait && !q->first && !q->closed) pthread_cond_wait(&q->changed, &q->lock);
    queue_link *item = q->first;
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
