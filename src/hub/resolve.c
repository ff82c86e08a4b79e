#include "hub/resolve.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/options.h"
#include "base/text.h"
#include "hub/blob.h"
#include "hub/cache.h"
#include "hub/choose.h"
#include "hub/local.h"
#include "hub/match.h"
#include "hub/notice.h"
#include "hub/registry.h"
#include "hub/remote.h"

/* ---- Bringing one file into the cache ---- */

static fr_status get_file(void *remote, const char *path, fr_http_sink *sink, fr_error *error)
{
    return fr_hub_remote_get(remote, path, sink, error);
}

static fr_status announce(const fr_hub_job *job, const fr_hub_file *file, fr_error *error)
{
    if (!fr_text_ends_with(file->path, ".gguf") && !fr_text_ends_with(file->path, ".safetensors"))
        return FR_OK;
    char line[PATH_MAX];
    FR_TRY(fr_hub_format(line, error, FR_DRAFTER_NOTICE "downloading %s of %s, %" PRId64 " MiB",
                         file->path, job->repo, FR_DIV_UP(file->size, 1 << 20)));
    return fr_hub_report(job, line, 0, 0, error);
}

/* Resumes what an earlier run left, and checks the size and the hash before the file gets its name.
 * Waits for any other process that is fetching the same file. With `is_gguf`, the job's check
 * sees the file's start, and may end the download. */
static fr_status download(fr_hub_remote *remote, const char *path, bool is_gguf, fr_error *error)
{
    const fr_hub_job *job = remote->job;
    const char *commit = remote->listing.commit;
    const fr_hub_file *listed = fr_hub_listing_find(&remote->listing, path);
    fr_hub_file file = listed ? *listed : (fr_hub_file){.path = path, .size = -1};
    if (fr_hub_cache_has(job, commit, &file)) return FR_OK;
    FR_TRY(fr_hub_remote_describe(remote, &file, error));
    if (job->is_drafter) FR_TRY(announce(job, &file, error));

    char blob[PATH_MAX];
    const fr_hub_source source = {job, get_file, remote};
    FR_TRY(fr_hub_format(blob, error, "%s/blobs/%s", job->folder, file.blob));
    int lock;
    FR_TRY(fr_hub_cache_lock(job, file.blob, &lock, error));
    fr_status status = fr_hub_fetch_blob(&source, &file, blob, is_gguf && job->checking, error);
    if (status == FR_OK) status = fr_hub_cache_link(job, commit, &file, error);
    close(lock);
    return status;
}

/* ---- A pinned commit ---- */

static fr_status obtain_pinned(void *user, const char *path, bool is_gguf, fr_error *error)
{
    fr_hub_remote *remote = user;
    const fr_hub_job *job = remote->job;
    const fr_hub_file *file = fr_hub_listing_find(job->pin, path);
    if (file && remote->http) FR_TRY(download(remote, path, is_gguf, error));

    char link[PATH_MAX], blob[PATH_MAX];
    fr_path_info found;
    FR_TRY(fr_hub_format(link, error, "%s/snapshots/%s/%s", job->folder, job->pin->commit, path));
    FR_TRY(fr_path_look(link, &found, error));
    if (!file || !found.is_regular)
        return fr_fail(error, FR_ERR_NOT_FOUND, "the cache lacks %s", path);
    if (!file->blob) return FR_OK;

    FR_TRY(fr_hub_format(blob, error, "%s/blobs/%s", job->folder, file->blob));
    const fr_status status = fr_hub_check_hash(link, file, error);
    if (status != FR_ERR_MALFORMED || !remote->http) return status;
    unlink(link);
    unlink(blob);
    return download(remote, path, is_gguf, error);
}

static fr_status resolve_pinned(fr_hub_job *job, char model[PATH_MAX], fr_error *error)
{
    fr_hub_remote remote = {.job = job, .listing = *job->pin};
    job->checking = !job->options.offline && !fr_hub_env_offline();
    if (job->checking) FR_TRY(fr_http_create(job, &remote.http, error));
    const fr_status status = fr_hub_choose(job, job->pin, obtain_pinned, &remote, model, error);
    fr_http_free(remote.http);
    return status;
}

/* ---- From a name to a path ---- */

static const fr_resolve_options default_options = {.size = sizeof default_options};

void fr_resolve_options_init(fr_resolve_options *options, size_t size)
{
    fr_options_init(options, size, &default_options, sizeof default_options);
}

typedef struct fetcher {
    fr_hub_remote remote;
    bool has_begun;
} fetcher;

static fr_status fetch_file(void *user, const char *path, bool is_gguf, fr_error *error)
{
    fetcher *self = user;
    fr_hub_remote *remote = &self->remote;
    /* The listing goes first: it is how a later run knows that this one did not finish. */
    if (!self->has_begun && !remote->listing_is_partial) {
        FR_TRY(fr_hub_cache_save_listing(remote->job, &remote->listing, error));
    }
    self->has_begun = true;
    return download(remote, path, is_gguf, error);
}

static fr_status fetch_model(fr_hub_job *job, char model[PATH_MAX], fr_error *error)
{
    fetcher self = {.remote.job = job};
    const fr_hub_listing *listing = &self.remote.listing;
    FR_TRY(fr_http_create(job, &self.remote.http, error));
    fr_status status = fr_hub_remote_list(&self.remote, error);
    if (status == FR_OK) status = fr_hub_choose(job, listing, fetch_file, &self, model, error);
    /* Only now, so that an interrupted update leaves the old model in use. */
    if (status == FR_OK) status = fr_hub_cache_set_main(job, listing->commit, error);
    fr_http_free(self.remote.http);
    return status;
}

static fr_status check_online(const fr_hub_job *job, const char *cause, fr_error *error)
{
    if (!job->options.offline && !fr_hub_env_offline()) return FR_OK;
    return fr_fail(error, FR_ERR_NETWORK, "%s, and %s forbids downloads", cause,
                   job->options.offline ? "offline mode" : "HF_HUB_OFFLINE");
}

/* A broken copy of what the job is about to download is no reason not to. */
static bool is_mended_by_download(const fr_hub_job *job, const fr_stored_model *copy)
{
    if (job->is_registry) return copy->source == FR_STORE_PULLED;
    return job->repo && strncmp(copy->name, "hf.co/", strlen("hf.co/")) == 0;
}

/* Looks where the hub's cache does not: in both stores, and among our quantised copies. `*model` is
 * "" if the name is not there, and `near`, which may be NULL, then gets the names that are like it.
 */
static fr_status find_stored(const fr_hub_job *job, const char *name, char model[PATH_MAX],
                             fr_buffer *near, fr_error *error)
{
    fr_hub_stock stock = {.loader = job->loader};
    fr_status status = job->repo ? fr_hub_stock_copies(&stock, job->repo, error) : FR_OK;
    if (status == FR_OK)
        status =
            fr_hub_take_stock(&stock, 1 << FR_STORE_PULLED | 1 << FR_STORE_OLLAMA, NULL, error);
    const fr_hub_match match =
        fr_hub_match_name(&(fr_store_listing){stock.models, stock.count}, name);
    const fr_stored_model *found = match.is_loose ? NULL : match.model;
    if (found && found->problem && is_mended_by_download(job, found)) found = NULL;
    snprintf(model, PATH_MAX, "%s", found ? found->path : "");
    if (status == FR_OK && found && found->problem)
        status = fr_fail(error, FR_ERR_UNSUPPORTED, "%s", found->problem);
    if (status == FR_OK && !found && near) {
        status = fr_hub_take_stock(&stock, 1 << FR_STORE_HUB, NULL, error);
        fr_hub_suggest(&(fr_store_listing){stock.models, stock.count}, name, near);
    }
    fr_arena_free(&stock.arena);
    return status;
}

static fr_status from_hub(fr_hub_job *job, const char *name, const fr_hub_address *address,
                          char model[PATH_MAX], fr_error *error)
{
    char *repo = fr_arena_text(&job->arena, address->name, strlen(address->name));
    if (!repo) return fr_fail_memory(error);
    char *colon = strchr(repo, ':');
    if (colon && !colon[1])
        return fr_fail(error, FR_ERR_ARGUMENT, "a tag such as Q4_0 must follow the colon");
    if (colon) *colon = '\0';
    job->repo = repo;
    job->tag = colon ? colon + 1 : NULL;

    FR_TRY(fr_hub_cache_locate(job, error));
    if (job->pin) return resolve_pinned(job, model, error);
    fr_error cause = {.message = "cannot ask for the newest revision"};
    if (!job->options.refresh) {
        const fr_status status = fr_hub_cache_find(job, model, &cause);
        if (status == FR_OK) return FR_OK;
        if (status != FR_ERR_NOT_FOUND || (job->is_drafter && job->options.offline))
            return fr_fail(error, status, "%s", cause.message);
        *model = '\0';
        if (!job->is_drafter) FR_TRY(find_stored(job, name, model, NULL, error));
        if (*model) return FR_OK;
    }
    job->checking = !job->options.tokenizer_only;
    job->with_vision = job->checking && !job->is_drafter;
    FR_TRY(check_online(job, cause.message, error));
    return fetch_model(job, model, error);
}

static fr_status from_registry(fr_hub_job *job, const char *name, const fr_hub_address *address,
                               char model[PATH_MAX], fr_error *error)
{
    fr_registry_name parsed;
    if (!fr_registry_name_parse(address->name, &parsed))
        return fr_fail(
            error, FR_ERR_ARGUMENT,
            "expected owner/repo[:quant] on huggingface.co, or model[:tag] on ollama.com");
    *model = '\0';
    job->is_registry = true;
    if (!job->options.refresh) FR_TRY(find_stored(job, name, model, NULL, error));
    if (*model) return FR_OK;
    FR_TRY(check_online(
        job, job->options.refresh ? "cannot ask for the newest version" : "not in the cache",
        error));
    return fr_registry_pull(job, &parsed, model, error);
}

/* A name that may as well be a mistyped path never causes a download. */
static fr_status from_stores(const fr_hub_job *job, const char *name, char model[PATH_MAX],
                             fr_error *error)
{
    fr_registry_name parsed;
    const bool may_be_pulled = fr_registry_name_parse(name, &parsed);
    fr_buffer near = {0};
    fr_status status = find_stored(job, name, model, may_be_pulled ? &near : NULL, error);
    if (status == FR_OK && !*model && !may_be_pulled) {
        status = fr_fail(error, FR_ERR_NOT_FOUND, "no such file or folder");
    } else if (status == FR_OK && !*model) {
        status = fr_fail(error, FR_ERR_NOT_FOUND,
                         "no such file or folder, and no model here has that name (\"forerun pull "
                         "%s\" would ask Ollama's registry for it)%s",
                         name, fr_buffer_text(&near));
    }
    fr_buffer_free(&near);
    return status;
}

/* Ollama's clients say "user/model" for the registry, which is taken so if that model is here. */
static fr_status is_from_registry(const fr_hub_job *job, const fr_hub_address *address, bool *is,
                                  fr_error *error)
{
    *is = address->site == FR_OLLAMA_REGISTRY;
    if (address->site || !job->is_pull) return FR_OK;
    char name[PATH_MAX], model[PATH_MAX];
    FR_TRY(fr_hub_format(name, error, "ollama.com/%s", address->name));
    if (find_stored(job, name, model, NULL, error) == FR_ERR_MEMORY) return FR_ERR_MEMORY;
    *is = *model || !fr_hub_is_repository(address->name);
    return FR_OK;
}

static fr_status look_up(fr_hub_job *job, const char *name, char model[PATH_MAX], fr_error *error)
{
    fr_hub_address address;
    bool in_registry;
    FR_TRY(fr_hub_address_parse(name, &address, error));
    FR_TRY(is_from_registry(job, &address, &in_registry, error));
    if (in_registry) return from_registry(job, name, &address, model, error);
    if (fr_hub_is_repository(address.name)) return from_hub(job, name, &address, model, error);
    if (!address.site) return from_stores(job, name, model, error);
    return fr_fail(error, FR_ERR_ARGUMENT, "expected owner/repo after the site's name");
}

static fr_status resolve(fr_hub_job *job, const char *name, char model[PATH_MAX], fr_error *error)
{
    struct stat info;
    if (!job->is_drafter && !job->is_pull) {
        if (stat(name, &info) == 0) return fr_hub_format(model, error, "%s", name);
        const bool is_path = strchr("/.~", *name) ||
                             (errno != ENOENT && !strchr(name, ':') && !fr_hub_is_repository(name));
        if (is_path) return fr_fail_errno(error, name);
    }
    const fr_status status = look_up(job, name, model, error);
    if (status != FR_OK && !job->is_drafter) fr_error_prefix(error, "%s", name);
    return status;
}

static fr_status run_job(fr_hub_job job, const char *name, const fr_resolve_options *options,
                         fr_text *path, fr_error *error)
{
    *path = (fr_text){0};
    if (!name || !*name) return fr_fail(error, FR_ERR_ARGUMENT, "the model's name is empty");
    job.options = default_options;
    FR_TRY(fr_options_read(&job.options, sizeof job.options, options, error));
    job.options.refresh |= job.is_pull;

    char model[PATH_MAX];
    const fr_status status = resolve(&job, name, model, error);
    fr_arena_free(&job.arena);
    if (status != FR_OK) return status;
    fr_buffer result = {0};
    fr_buffer_puts(&result, model);
    return fr_buffer_finish(&result, path, error);
}

fr_status fr_hub_resolve(const char *name, const fr_resolve_options *options,
                         const fr_hub_loader *loader, fr_text *path, fr_error *error)
{
    return run_job((fr_hub_job){.loader = loader}, name, options, path, error);
}

fr_status fr_hub_resolve_without_tower(const char *name, const fr_resolve_options *options,
                                       const fr_hub_loader *loader, fr_text *path, fr_error *error)
{
    return run_job((fr_hub_job){.loader = loader, .skips_tower = true}, name, options, path, error);
}

fr_status fr_hub_resolve_drafter(const char *name, const fr_hub_listing *pin,
                                 const fr_resolve_options *options, const fr_hub_loader *loader,
                                 fr_text *path, fr_error *error)
{
    const fr_hub_job job = {.loader = loader, .is_drafter = true, .pin = pin};
    return run_job(job, name, options, path, error);
}

fr_status fr_hub_pull(const char *name, const fr_resolve_options *options,
                      const fr_hub_loader *loader, fr_text *path, fr_error *error)
{
    return run_job((fr_hub_job){.loader = loader, .is_pull = true}, name, options, path, error);
}
