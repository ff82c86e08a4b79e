#include "server/changes.h"

#include <assert.h>
#include <string.h>

typedef struct download {
    const server *server;
    fr_progress_fn progress;
    void *user;
} download;

static bool go_on(void *user, const char *what, uint64_t done, uint64_t total)
{
    const download *d = user;
    return !d->server->http->stopping && (!d->progress || d->progress(d->user, what, done, total));
}

fr_status check_online(job *j, fr_error *error)
{
    const char *offline = fr_settings_get(j->server->options.settings, "offline");
    if (!offline || strcmp(offline, "true") != 0) return FR_OK;
    return fail_as(j, STATUS_FORBIDDEN, error, "the server was started with --offline");
}

fr_status download_model(server *s, const char *name, fr_progress_fn progress, void *user,
                         fr_error *error)
{
    assert(s->options.allows_model_changes);
    download d = {s, progress, user};
    fr_resolve_options options;
    fr_resolve_options_init(&options, sizeof options);
    options.progress = go_on;
    options.progress_user = &d;
    fr_text path, drafter = {0};
    FR_TRY(fr_store_pull(name, &options, &path, error));

    fr_runtime_options telling;
    fr_runtime_options_init(&telling, sizeof telling);
    telling.progress = go_on;
    telling.user = &d;
    fr_error why; /* the model is here, and runs without one */
    if (fr_fetch_drafter(path.data, s->options.settings, &telling, &drafter, &why) != FR_OK)
        log_line(s, "no drafter was fetched: %s", why.message);
    fr_text_free(&drafter);
    fr_text_free(&path);
    models_changed(s);
    return FR_OK;
}

fr_status remove_model(job *j, const char *name, fr_error *error)
{
    server *s = j->server;
    assert(s->options.allows_model_changes);
    const fr_store_options options = {.models_dir =
                                          s->registry ? source_of(s->registry)->models_dir : NULL};
    fr_store_removal *removal;
    fr_status status = fr_store_plan_removal(name, &options, &removal, error);
    if (status == FR_ERR_NOT_FOUND) return fail_with_status(j, STATUS_NOT_FOUND, error);
    FR_TRY(status);
    status = fr_store_remove(removal, error);
    fr_store_removal_free(removal);
    models_changed(s);
    return status;
}
