#include "hub/remote.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "hub/choose.h"

enum { LARGEST_PAGE = 32 << 20, MAX_PAGES = 200, PIECE_SIZE = 1 << 30 };

static bool succeeded(const fr_http_response *response)
{
    return response->code == 200 || response->code == 206;
}

/* `path` is the file that was asked for, or NULL for the repository. */
static fr_status fail_refused(const fr_hub_remote *remote, const fr_http_response *response,
                              const char *path, fr_error *error)
{
    const long code = response->code;
    const fr_hub_network *network = fr_http_network(remote->http);
    const char *advice = network->token_was_refused
                             ? "check that your token is still valid, since the hub refused it"
                         : network->token ? "check that your token may read it"
                                          : "set HF_TOKEN";
    if (strcmp(response->error_code, "GatedRepo") == 0) {
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "the repository is gated: accept its terms on its Hugging Face page, and %s",
                       advice);
    }
    if (code != 401 && code != 403 && code != 404) {
        return fr_fail(error, FR_ERR_NETWORK, "the hub answered HTTP %ld for %s", code,
                       path ? path : "the repository");
    }
    if (!path) {
        return fr_fail(error, FR_ERR_NOT_FOUND,
                       "no such file, folder or repository (HTTP %ld); if it is private, %s", code,
                       advice);
    }
    if (code == 404) return fr_fail(error, FR_ERR_NOT_FOUND, "the repository has no %s", path);
    return fr_fail(error, FR_ERR_NOT_FOUND, "access to %s was denied (HTTP %ld); %s", path, code,
                   advice);
}

/* ---- Files ---- */

static fr_status request_file(fr_hub_remote *remote, const char *path, fr_http_sink *sink,
                              fr_http_response *response, fr_error *error)
{
    const char *commit = remote->listing.commit;
    fr_buffer url = {0};
    fr_buffer_printf(&url, "%s/%s/resolve/%s", fr_http_network(remote->http)->endpoint,
                     remote->job->repo, commit ? commit : "main");
    fr_http_append_path(&url, path);
    const char *what = sink ? path : remote->job->repo;
    const fr_status status =
        url.failed ? fr_fail_memory(error)
                   : fr_http_request(remote->http, url.data, what, sink, response, error);
    fr_buffer_free(&url);
    return status;
}

fr_status fr_hub_remote_describe(fr_hub_remote *remote, fr_hub_file *file, fr_error *error)
{
    if (file->blob && file->size >= 0) return FR_OK;
    fr_http_response response;
    FR_TRY(request_file(remote, file->path, NULL, &response, error));
    if (!succeeded(&response)) return fail_refused(remote, &response, file->path, error);
    if (!fr_hub_is_plain_name(response.etag) || response.size < 0) {
        return fr_fail(error, FR_ERR_NETWORK, "the hub gave no usable ETag and size for %s",
                       file->path);
    }
    file->size = response.size;
    file->blob = fr_arena_text(&remote->job->arena, response.etag, strlen(response.etag));
    return file->blob ? FR_OK : fr_fail_memory(error);
}

fr_status fr_hub_remote_get(fr_hub_remote *remote, const char *path, fr_http_sink *sink,
                            fr_error *error)
{
    for (;;) {
        const uint64_t before = sink->size;
        fr_http_response response;
        const fr_status status = request_file(remote, path, sink, &response, error);
        if (status == FR_ERR_NETWORK) fr_error_prefix(error, "%s", path);
        if (status != FR_OK) return status;
        if (response.code == 400 && response.from_storage && !sink->piece) {
            sink->piece = PIECE_SIZE; /* the hub's storage serves its largest files only so */
            continue;
        }
        if (!succeeded(&response)) return fail_refused(remote, &response, path, error);
        if (!sink->piece || sink->size <= before || sink->size == sink->total) return FR_OK;
    }
}

/* ---- Listings ---- */

typedef struct page_sink {
    fr_http_sink sink;
    fr_buffer text;
} page_sink;

static fr_status write_page(fr_http_sink *sink, const void *bytes, size_t size, fr_error *error)
{
    fr_buffer *text = &((page_sink *)sink)->text;
    if (text->size + size > LARGEST_PAGE) {
        return fr_fail(error, FR_ERR_LIMIT, "the list of files is larger than %d MiB",
                       LARGEST_PAGE >> 20);
    }
    fr_buffer_append(text, bytes, size);
    return text->failed ? fr_fail_memory(error) : FR_OK;
}

static fr_status restart_page(fr_http_sink *sink, fr_error *error)
{
    (void)error;
    fr_buffer_truncate(&((page_sink *)sink)->text, 0);
    return FR_OK;
}

/* `json` is NULL if the request was refused, or answered with something else. */
static fr_status get_json(fr_hub_remote *remote, const char *url, fr_http_response *response,
                          const fr_json **json, fr_error *error)
{
    *json = NULL;
    page_sink page = {.sink = {.write = write_page, .restart = restart_page}};
    fr_status status =
        fr_http_request(remote->http, url, remote->job->repo, &page.sink, response, error);
    if (status == FR_OK && succeeded(response) &&
        fr_json_parse(&remote->job->arena, page.text.data, page.text.size, json, NULL) ==
            FR_ERR_MEMORY) {
        status = fr_fail_memory(error);
    }
    fr_buffer_free(&page.text);
    return status;
}

/* Adds the files of a page of the tree, or the bare names in a model's "siblings". */
static fr_status add_files(fr_hub_remote *remote, const fr_json *entries, const char *path_key,
                           fr_error *error)
{
    for (size_t i = 0; i < entries->count; i++) {
        const fr_json *entry = &entries->items[i];
        const fr_json *large = fr_json_get(entry, "lfs");
        fr_hub_file file = {
            .path = fr_json_string(fr_json_get(entry, path_key), NULL),
            .blob = fr_json_string(fr_json_get(large ? large : entry, "oid"), NULL),
            .size = -1,
        };
        const char *type = fr_json_string(fr_json_get(entry, "type"), "file");
        if (!file.path || strcmp(type, "file") != 0) continue;
        if (!fr_hub_is_plain_name(file.blob)) file.blob = NULL; /* gated repositories mask it */
        fr_json_integer(fr_json_get(large ? large : entry, "size"), &file.size);
        FR_TRY(fr_hub_listing_add(&remote->job->arena, &remote->listing, file, error));
    }
    return FR_OK;
}

/* Leaves the listing empty unless every page arrives. */
static fr_status list_tree(fr_hub_remote *remote, fr_error *error)
{
    char url[PATH_MAX];
    FR_TRY(fr_hub_format(url, error, "%s/api/models/%s/tree/%s?recursive=true",
                         fr_http_network(remote->http)->endpoint, remote->job->repo,
                         remote->listing.commit));
    for (int pages = 0; pages < MAX_PAGES; pages++) {
        fr_http_response response;
        const fr_json *entries;
        FR_TRY(get_json(remote, url, &response, &entries, error));
        if (!entries || entries->kind != FR_JSON_ARRAY) break;
        FR_TRY(add_files(remote, entries, "path", error));
        if (!response.next_page[0]) return FR_OK;
        const char *base =
            response.next_page[0] == '/' ? fr_http_network(remote->http)->endpoint : "";
        FR_TRY(fr_hub_format(url, error, "%s%s", base, response.next_page));
    }
    remote->listing.count = 0;
    return FR_OK;
}

/* For a mirror that serves only files: asks for each name in turn. The first must exist. */
static fr_status list_by_name(fr_hub_remote *remote, const char *const *names, fr_error *error)
{
    fr_hub_listing *listing = &remote->listing;
    fr_arena *arena = &remote->job->arena;
    for (const char *const *name = names; *name; name++) {
        fr_http_response response;
        FR_TRY(request_file(remote, *name, NULL, &response, error));
        if (name != names && (response.code == 403 || response.code == 404)) continue;
        if (!succeeded(&response)) return fail_refused(remote, &response, NULL, error);
        if (!listing->commit) {
            if (!fr_hub_is_plain_name(response.commit)) {
                return fr_fail(error, FR_ERR_NETWORK,
                               "the answer did not come from a Hugging Face hub; check HF_ENDPOINT "
                               "and your connection");
            }
            listing->commit = fr_arena_text(arena, response.commit, strlen(response.commit));
            if (!listing->commit) return fr_fail_memory(error);
        }
        const char *blob = fr_hub_is_plain_name(response.etag) ? response.etag : NULL;
        FR_TRY(
            fr_hub_listing_add(arena, listing, (fr_hub_file){*name, blob, response.size}, error));
    }
    return FR_OK;
}

fr_status fr_hub_remote_list(fr_hub_remote *remote, fr_error *error)
{
    const fr_hub_job *job = remote->job;
    char url[PATH_MAX];
    fr_http_response response;
    const fr_json *model;
    FR_TRY(fr_hub_format(url, error, "%s/api/models/%s", fr_http_network(remote->http)->endpoint,
                         job->repo));
    FR_TRY(get_json(remote, url, &response, &model, error));
    if (response.code == 401 || strcmp(response.error_code, "RepoNotFound") == 0 ||
        strcmp(response.error_code, "GatedRepo") == 0) {
        return fail_refused(remote, &response, NULL, error);
    }

    const char *commit = fr_json_string(fr_json_get(model, "sha"), NULL);
    if (fr_hub_is_plain_name(commit)) {
        remote->listing.commit = commit;
        FR_TRY(list_tree(remote, error));
        const fr_json *siblings = fr_json_get(model, "siblings");
        if (!remote->listing.count && siblings && siblings->kind == FR_JSON_ARRAY) {
            FR_TRY(add_files(remote, siblings, "rfilename", error));
        }
        if (remote->listing.count) return FR_OK;
    }
    if (job->tag && fr_text_ends_with(job->tag, ".gguf")) {
        remote->listing_is_partial = true;
        return list_by_name(remote, (const char *const[]){job->tag, NULL}, error);
    }
    return list_by_name(remote, fr_hub_folder_files, error);
}
