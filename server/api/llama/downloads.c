/* llama-server's POST /models, whose download goes on after the reply, and DELETE /models. */
#include "server/api/llama/downloads.h"

#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "server/changes.h"
#include "server/watchers.h"

enum { MAX_DOWNLOADS = 16, LONGEST_NAME = 512, TELL_EVERY_MS = 250 };

typedef struct background_download {
    work_item work;
    server *server;
    struct background_download *next;
    atomic_bool stopped;
    double told_ms;
    char name[];
} download;

/* Under the lock. Where it is, or else the end of the list. */
static download **link_to(server *s, const char *name, size_t *place)
{
    download **link = &s->downloads.first;
    for (*place = 0; *link && strcmp((*link)->name, name) != 0; ++*place) link = &(*link)->next;
    return link;
}

static bool is_wanted(const download *d)
{
    return !d->stopped && !d->server->http->draining;
}

static bool tell_progress(void *user, const char *what, uint64_t done, uint64_t total)
{
    download *d = user;
    if (done == total || fr_now_ms() - d->told_ms > TELL_EVERY_MS) {
        d->told_ms = fr_now_ms();
        const fr_json counts = FR_OBJECT(FR_FIELD("done", done), FR_FIELD("total", total));
        announce(d->server, d->name, "download_progress", FR_OBJECT(FR_FIELD(what, counts)));
    }
    return is_wanted(d);
}

static void run_download(work_item *work)
{
    download *d = (download *)work;
    server *s = d->server;
    fr_error why;
    const fr_status status = is_wanted(d) ? download_model(s, d->name, tell_progress, d, &why)
                                          : fr_fail(&why, FR_ERR_CANCELLED, "it was stopped");
    size_t place = 0;
    pthread_mutex_lock(&s->downloads.lock);
    *link_to(s, d->name, &place) = d->next;
    pthread_mutex_unlock(&s->downloads.lock);
    if (status == FR_OK) {
        announce(s, d->name, "download_finished", FR_NULL);
    } else {
        log_line(s, "the download of %s failed: %s", d->name, why.message);
        announce(s, d->name, "download_failed",
                 FR_OBJECT(FR_FIELD("error", why.message),
                           FR_FIELD_IF(status == FR_ERR_CANCELLED, "stopped", FR_BOOL(true))));
    }
    fr_free(d);
}

static fr_status read_name(job *j, const char **name, fr_error *error)
{
    FR_TRY(need_registry(j, error));
    FR_TRY(read_model_name(j, name, error));
    if (*name && **name && strlen(*name) <= LONGEST_NAME) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "`model` must be a name of 1 to %d bytes",
                   LONGEST_NAME);
}

fr_status serve_download(job *j, fr_error *error)
{
    server *s = j->server;
    const char *name = NULL;
    FR_TRY(read_name(j, &name, error));
    FR_TRY(check_online(j, error));
    download *d = fr_alloc_zeroed(1, sizeof *d + strlen(name) + 1);
    if (!d) return fr_fail_memory(error);
    d->work.run = run_download;
    d->server = s;
    memcpy(d->name, name, strlen(name));

    size_t place = 0;
    pthread_mutex_lock(&s->downloads.lock);
    download **link = link_to(s, name, &place);
    const bool is_new = !*link, starts = is_new && place < MAX_DOWNLOADS;
    if (starts) *link = d;
    pthread_mutex_unlock(&s->downloads.lock);
    if (starts) {
        announce_status(s, name, "downloading", NULL);
        queue_push(&s->lanes[LANE_ERRANDS], &d->work);
    } else {
        fr_free(d);
    }
    if (starts || !is_new) return succeed(j);
    return fail_as(j, STATUS_QUEUE_FULL, error, "too many downloads are under way");
}

bool stop_download(server *s, const char *name)
{
    size_t place = 0;
    pthread_mutex_lock(&s->downloads.lock);
    download *d = name ? *link_to(s, name, &place) : NULL;
    if (d) d->stopped = true;
    pthread_mutex_unlock(&s->downloads.lock);
    return d != NULL;
}

static bool is_listed(const model_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++) {
        if (strcmp(list->items[i].name, name) == 0) return true;
    }
    return false;
}

void put_downloads(query *q, const model_list *listed)
{
    pthread_mutex_lock(&q->server->downloads.lock);
    for (const download *d = q->server->downloads.first; d; d = d->next) {
        if (is_listed(listed, d->name)) continue;
        FR_PUT_ITEM(&q->out,
                    FR_OBJECT(FR_FIELD("id", (const char *)d->name), FR_FIELD("object", "model"),
                              FR_FIELD("created", q->server->started),
                              FR_FIELD("owned_by", "forerun"),
                              FR_FIELD("status", FR_OBJECT(FR_FIELD("value", "downloading")))));
    }
    pthread_mutex_unlock(&q->server->downloads.lock);
}

static fr_status remove_named(job *j, fr_error *error)
{
    const char *name = NULL;
    FR_TRY(read_name(j, &name, error));
    FR_TRY(remove_model(j, name, error));
    announce(j->server, name, "model_remove", FR_NULL);
    return succeed(j);
}

fr_status serve_removal(job *j, fr_error *error)
{
    /* Ignoring it would delete the whole model. */
    if (exchange_parameter(j->exchange, "sidecar", NULL))
        return fr_fail(error, FR_ERR_UNSUPPORTED, "a sidecar cannot be deleted by itself");
    /* An errand could wait behind the very download that it is to stop. */
    const char *name = NULL;
    FR_TRY(read_name(j, &name, error));
    if (stop_download(j->server, name)) return succeed(j);
    j->errand = remove_named;
    return FR_OK;
}
