#include "server/watchers.h"

#include "server/api/report.h"

enum { MAX_WATCHERS = 64 };

static const api EVENTS = {.framing = &SERVER_SENT_EVENTS};

void add_watcher(job *j)
{
    server *s = j->server;
    pthread_mutex_lock(&s->watchers.lock);
    if (s->watchers.count < MAX_WATCHERS) {
        j->run.next = s->watchers.first;
        s->watchers.first = j;
        s->watchers.count++;
        j->api = &EVENTS;
        j->streaming = true;
        fr_buffer_puts(&j->out.text, SERVER_SENT_EVENTS.comment);
        fr_buffer_puts(&j->keep_alive, SERVER_SENT_EVENTS.comment);
        job_post(j);
    } else {
        j->failure.status = STATUS_QUEUE_FULL;
        j->status = fr_fail(&j->error, FR_ERR_LIMIT, "%d clients watch already", MAX_WATCHERS);
        job_end(j);
    }
    pthread_mutex_unlock(&s->watchers.lock);
    transport_flush(s->transport);
}

void announce(server *s, const char *model, const char *event, fr_json data)
{
    fr_quota *quota = fr_quota_enter(NULL);
    pthread_mutex_lock(&s->watchers.lock);
    for (job *j = s->watchers.first; j; j = j->run.next) {
        begin_event(j, NULL);
        fr_json_write(&j->out.text,
                      FR_OBJECT(FR_FIELD("model", model), FR_FIELD("event", event),
                                FR_FIELD_IF(data.kind != FR_JSON_NULL, "data", data)));
        end_event(j);
        job_post(j);
    }
    pthread_mutex_unlock(&s->watchers.lock);
    fr_quota_enter(quota);
    transport_flush(s->transport);
}

void announce_status(server *s, const char *model, const char *status, const char *why)
{
    announce(s, model, "model_status",
             FR_OBJECT(FR_FIELD("status", status), FR_FIELD_IF(why, "failed", FR_BOOL(true)),
                       FR_FIELD_IF(why, "exit_code", 1), FR_FIELD_IF(why, "error", why)));
}

void tend_watchers(server *s)
{
    pthread_mutex_lock(&s->watchers.lock);
    for (job **link = &s->watchers.first, *j; (j = *link);) {
        const exchange *e = j->exchange;
        if (!s->http->draining && !e->quota.cancelled && e->backlog <= MAX_BACKLOG) {
            link = &j->run.next;
            continue;
        }
        *link = j->run.next;
        s->watchers.count--;
        job_end(j);
    }
    pthread_mutex_unlock(&s->watchers.lock);
}
