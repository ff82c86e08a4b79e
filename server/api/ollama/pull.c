/* Ollama's /api/pull and /api/delete. */
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "base/text.h"
#include "server/api/ollama/reply.h"
#include "server/api/report.h"
#include "server/changes.h"

enum { REPORT_MS = 100 };

static const api PROGRESS = {.framing = &JSON_LINES};

typedef struct report {
    job *job;
    char what[256]; /* that the last line was about */
    bool was_whole;
    double sent_ms;
} report;

static void put_status(job *j, const char *status)
{
    IN_EVENT (j, NULL) FR_PUT(&j->out, FR_FIELD("status", status));
}

/* As late as can be, so that an unknown name still gets its status. */
static void open_stream(job *j)
{
    if (!j->wants.stream || j->streaming) return;
    j->streaming = true;
    put_status(j, "pulling manifest");
}

static void put_download(job *j, const char *what, uint64_t done, uint64_t total)
{
    static const char LAYER[] = "sha256:";
    const bool is_layer = fr_text_starts_with(what, LAYER);
    char status[300];
    snprintf(status, sizeof status, "pulling %.*s", is_layer ? 12 : 256,
             is_layer ? what + strlen(LAYER) : what);
    IN_EVENT (j, NULL)
        FR_PUT(&j->out, FR_FIELD("status", status), FR_FIELD("digest", what),
               FR_FIELD("total", total), FR_FIELD("completed", done));
}

static bool send_progress(void *user, const char *what, uint64_t done, uint64_t total)
{
    report *r = user;
    job *j = r->job;
    if (j->exchange->quota.cancelled) return false;
    const bool is_notice = fr_progress_is_notice(what);
    if (!j->wants.stream || (total == 0 && !is_notice)) return true;
    const bool is_news =
        strncmp(what, r->what, sizeof r->what - 1) != 0 || (done == total) != r->was_whole;
    if (!is_news && (fr_now_ms() < r->sent_ms + REPORT_MS || j->exchange->backlog > MAX_BACKLOG))
        return true;
    snprintf(r->what, sizeof r->what, "%s", what);
    r->was_whole = done == total;
    r->sent_ms = fr_now_ms();
    open_stream(j);
    is_notice ? put_status(j, what) : put_download(j, what, done, total);
    job_post(j);
    transport_flush(j->server->transport);
    return true;
}

static fr_status require_name(job *j, const char **name, fr_error *error)
{
    FR_TRY(read_model_name(j, name, error));
    return *name ? FR_OK : fr_fail(error, FR_ERR_MALFORMED, "model is missing");
}

static fr_status pull(job *j, fr_error *error)
{
    const char *name;
    FR_TRY(require_name(j, &name, error));
    FR_TRY(check_online(j, error));
    const fr_status status =
        download_model(j->server, name, send_progress, &(report){.job = j}, error);
    if (status == FR_ERR_NOT_FOUND) return fail_with_status(j, STATUS_NOT_FOUND, error);
    FR_TRY(check_wanted(j, error));
    FR_TRY(status);
    open_stream(j);
    put_status(j, "success");
    return FR_OK;
}

fr_status serve_ollama_pull(job *j, fr_error *error)
{
    j->api = &PROGRESS;
    j->errand = pull;
    j->wants.stream = true;
    return get_bool(j->body, "stream", &j->wants.stream, error);
}

static fr_status delete_named(job *j, fr_error *error)
{
    const char *name;
    FR_TRY(require_name(j, &name, error));
    FR_TRY(remove_model(j, name, error));
    FR_PUT_ITEM(&j->out, FR_OBJECT(FR_FIELD("status", "success")));
    return FR_OK;
}

fr_status serve_ollama_delete(job *j, fr_error *error)
{
    (void)error;
    j->errand = delete_named;
    return FR_OK;
}
