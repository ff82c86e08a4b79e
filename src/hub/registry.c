#include "hub/registry.h"

#include <curl/curl.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "format/ollama/manifest.h"
#include "hub/blob.h"
#include "hub/cache.h"
#include "hub/ollama.h"
#include "hub/removal.h"

typedef struct puller {
    fr_hub_job *job;
    const fr_registry_name *name;
    fr_http *http;
    fr_hub_listing replaced; /* the blobs of manifests that are gone */
} puller;

static fr_status get(const puller *self, const char *route, const char *last, const char *what,
                     fr_http_sink *sink, fr_error *error)
{
    char url[PATH_MAX];
    fr_http_response response;
    FR_TRY(fr_hub_format(url, error, "%s/v2/%s/%s/%s/%s", fr_http_network(self->http)->endpoint,
                         self->name->owner, self->name->model, route, last));
    FR_TRY(fr_http_request(self->http, url, what, sink, &response, error));
    const long code = response.code;
    if (code == 200 || code == 206) return FR_OK;
    if (code == 404 && last == self->name->tag)
        return fr_fail(error, FR_ERR_NOT_FOUND, "Ollama's registry has no such model or tag");
    return fr_fail(error, FR_ERR_NETWORK, "Ollama's registry refused %s (HTTP %ld)%s", what, code,
                   code == 401 || code == 403 ? "; a private model cannot be pulled" : "");
}

/* ---- The manifest ---- */

typedef struct text_sink {
    fr_http_sink sink;
    fr_buffer text;
} text_sink;

static fr_status write_text(fr_http_sink *sink, const void *bytes, size_t size, fr_error *error)
{
    fr_buffer *text = &((text_sink *)sink)->text;
    if (size > FR_MAX_MANIFEST_BYTES - text->size)
        return fr_fail(error, FR_ERR_LIMIT, "the manifest is larger than %d MiB",
                       FR_MAX_MANIFEST_BYTES >> 20);
    fr_buffer_append(text, bytes, size);
    return text->failed ? fr_fail_memory(error) : FR_OK;
}

static fr_status restart_text(fr_http_sink *sink, fr_error *error)
{
    (void)error;
    fr_buffer_truncate(&((text_sink *)sink)->text, 0);
    return FR_OK;
}

/* `last` is a tag or a digest. */
static fr_status get_manifest(const puller *self, const char *last, fr_text *text, fr_error *error)
{
    text_sink got = {.sink = {write_text, .restart = restart_text}};
    fr_status status = get(self, "manifests", last, "the manifest", &got.sink, error);
    text->size = got.text.size;
    text->data = fr_arena_text(&self->job->arena, fr_buffer_text(&got.text), text->size);
    if (status == FR_OK && !text->data) status = fr_fail_memory(error);
    fr_buffer_free(&got.text);
    return status;
}

static fr_status follow_list(const puller *self, fr_manifest *manifest, fr_error *error)
{
    const fr_blob *listed = manifest->listed;
    char digest[PATH_MAX], digits[FR_SHA256_DIGITS + 1];
    fr_text text;
    FR_TRY(fr_hub_format(digest, error, "sha256:%s", listed->digits));
    FR_TRY(get_manifest(self, digest, &text, error));
    FR_TRY(fr_hub_sha256(text.data, text.size, digits, error));
    if (strcmp(digits, listed->digits) != 0)
        return fr_fail(error, FR_ERR_NETWORK, "%s arrived damaged: it has another hash", digest);
    FR_TRY(fr_hub_write_file(listed->path, text.data, text.size, error));
    return fr_manifest_follow(&self->job->arena, manifest, error);
}

/* ---- Its layers ---- */

static fr_status get_blob(void *user, const char *digest, fr_http_sink *sink, fr_error *error)
{
    return get(user, "blobs", digest, digest, sink, error);
}

static fr_status fetch_layer(puller *self, const fr_blob *blob, fr_error *error)
{
    char digest[PATH_MAX];
    FR_TRY(fr_hub_format(digest, error, "sha256:%s", blob->digits));
    if (blob->size < 0)
        return fr_fail(error, FR_ERR_MALFORMED, "the manifest gives no size for %s", digest);
    const fr_hub_file file = {digest, blob->digits, blob->size};
    const fr_hub_source source = {self->job, get_blob, self};
    int lock;
    FR_TRY(fr_hub_cache_lock(self->job, blob->digits, &lock, error));
    const bool checked = blob->kind == FR_BLOB_MODEL || self->job->tower_of;
    const fr_status status = fr_hub_fetch_blob(&source, &file, blob->path, checked, error);
    close(lock);
    FR_TRY(status);
    return fr_hub_report(self->job, digest, (uint64_t)blob->size, (uint64_t)blob->size, error);
}

static fr_status fetch_tower(puller *self, const fr_manifest *manifest, fr_error *error)
{
    const fr_blob *model = fr_manifest_blob(manifest, FR_BLOB_MODEL);
    const fr_blob *tower = fr_manifest_blob(manifest, FR_BLOB_PROJECTOR);
    if (!model || !tower || self->job->skips_tower) return FR_OK;
    fr_error why;
    self->job->tower_of = model->path;
    return fr_hub_end_tower(self->job, fetch_layer(self, tower, &why), &why, error);
}

/* The small layers come first, since they may show that the model cannot run. */
static fr_status fetch_layers(puller *self, fr_manifest *manifest, fr_error *error)
{
    for (fr_blob_kind kind = FR_BLOB_CONFIG; kind < FR_BLOB_PROJECTOR; kind++) {
        for (size_t i = 0; i < manifest->count; i++) {
            if (manifest->blobs[i].kind == kind)
                FR_TRY(fetch_layer(self, &manifest->blobs[i], error));
        }
        if (kind == FR_BLOB_CONFIG)
            FR_TRY(fr_manifest_check_kind(&self->job->arena, manifest, error));
    }
    FR_TRY(fetch_tower(self, manifest, error));
    return fr_manifest_read_layers(&self->job->arena, manifest, error);
}

/* A tag's case does not matter, so one that is here already keeps its spelling. */
static fr_status find_place(const puller *self, const char *host, char path[PATH_MAX],
                            fr_error *error)
{
    char folder[PATH_MAX];
    fr_hub_listing tags = {0};
    const char *tag = self->name->tag;
    FR_TRY(fr_hub_format(folder, error, "%s/manifests/%s/%s/%s", self->job->folder, host,
                         self->name->owner, self->name->model));
    FR_TRY(fr_hub_list_folder(&self->job->arena, folder, "", 0, &tags, error));
    for (size_t i = 0; i < tags.count; i++) {
        if (curl_strequal(tags.files[i].path, tag)) tag = tags.files[i].path;
    }
    return fr_hub_format(path, error, "%s/%s", folder, tag);
}

static fr_status put_manifest(puller *self, const char *host, fr_text source, char path[PATH_MAX],
                              fr_error *error)
{
    FR_TRY(find_place(self, host, path, error));
    FR_TRY(fr_hub_add_named_blobs(&self->job->arena, path, &self->replaced, error));
    return fr_hub_write_file(path, source.data, source.size, error);
}

/* Meanwhile the manifest is kept as unfinished, by which `rm` knows what an abandoned pull left. */
static fr_status fetch_model(puller *self, fr_manifest *manifest, char path[PATH_MAX],
                             fr_error *error)
{
    char unfinished[PATH_MAX];
    FR_TRY(put_manifest(self, FR_UNFINISHED, manifest->source, unfinished, error));
    fr_status status = fetch_layers(self, manifest, error);
    if (status == FR_OK) status = put_manifest(self, FR_OLLAMA_HOST, manifest->source, path, error);
    const bool cannot_run = status == FR_ERR_UNSUPPORTED || status == FR_ERR_MALFORMED;
    if (cannot_run) fr_hub_add_named_blobs(&self->job->arena, unfinished, &self->replaced, NULL);
    if (cannot_run || status == FR_OK) unlink(unfinished);
    return status;
}

static fr_status pull(puller *self, char path[PATH_MAX], fr_error *error)
{
    fr_arena *arena = &self->job->arena;
    char root[PATH_MAX];
    fr_text source;
    fr_manifest manifest = {.root = root};
    FR_TRY(fr_hub_format(root, error, "%s/", self->job->folder));
    FR_TRY(fr_ollama_check_version(self->job->folder, true, error));
    FR_TRY(get_manifest(self, self->name->tag, &source, error));
    FR_TRY(fr_manifest_parse(arena, source, &manifest, error));
    if (manifest.listed) FR_TRY(follow_list(self, &manifest, error));
    return fetch_model(self, &manifest, path, error);
}

fr_status fr_registry_pull(fr_hub_job *job, const fr_registry_name *name, char path[PATH_MAX],
                           fr_error *error)
{
    job->is_registry = job->checking = true;
    FR_TRY(fr_ollama_own_store(job->folder, error));
    FR_TRY(fr_hub_format(job->locks, error, "%s/.locks", job->folder));
    int lock;
    FR_TRY(fr_hub_lock_pulled(job->folder, false, &lock, error));
    puller self = {.job = job, .name = name};
    fr_status status = fr_http_create(job, &self.http, error);
    if (status == FR_OK) status = pull(&self, path, error);
    fr_http_free(self.http);
    close(lock);
    fr_hub_sweep_pulled(job->folder, &self.replaced);
    return status;
}
