#include "hub/cache.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"
#include "hub/choose.h"
#include "hub/environment.h"
#include "hub/notice.h"

enum { LISTING_VERSION = 1, LARGEST_REF = 256, LOCK_POLL_MS = 100 };

fr_status fr_hub_cache_locate(fr_hub_job *job, fr_error *error)
{
    char root[PATH_MAX];
    char name[PATH_MAX];
    const char *slash = strchr(job->repo, '/');
    FR_TRY(fr_hub_env_cache(root, error));
    FR_TRY(fr_hub_format(name, error, "models--%.*s--%s", (int)(slash - job->repo), job->repo,
                         slash + 1));
    FR_TRY(fr_hub_format(job->folder, error, "%s/%s", root, name));
    return fr_hub_format(job->locks, error, "%s/.locks/%s", root, name);
}

/* ---- Reading ---- */

bool fr_hub_is_here(const char *root, const fr_hub_file *file)
{
    char path[PATH_MAX];
    struct stat info;
    return fr_hub_format(path, NULL, "%s/%s", root, file->path) == FR_OK &&
           stat(path, &info) == 0 && S_ISREG(info.st_mode) &&
           (file->size < 0 || info.st_size == file->size);
}

static bool has_entry(const fr_hub_job *job, const char *kind, const char *commit,
                      const fr_hub_file *file)
{
    char root[PATH_MAX];
    return fr_hub_format(root, NULL, "%s/%s/%s", job->folder, kind, commit) == FR_OK &&
           fr_hub_is_here(root, file);
}

bool fr_hub_cache_has(const fr_hub_job *job, const char *commit, const fr_hub_file *file)
{
    return has_entry(job, "snapshots", commit, file);
}

/* Extends `path` as it goes, and names the files from `root_size` on. */
static fr_status list_files(fr_arena *arena, char path[PATH_MAX], size_t root_size, size_t depth,
                            fr_hub_listing *listing, fr_error *error)
{
    DIR *folder = opendir(*path ? path : "/");
    if (!folder) return FR_OK;
    const size_t size = strlen(path);
    fr_status status = FR_OK;
    for (const struct dirent *entry; status == FR_OK && (entry = readdir(folder)) != NULL;) {
        struct stat info = {0};
        if (entry->d_name[0] == '.' ||
            snprintf(path + size, PATH_MAX - size, "/%s", entry->d_name) >=
                (int)(PATH_MAX - size) ||
            (depth > 0 && lstat(path, &info) != 0)) {
            continue;
        }
        const fr_hub_file file = {.path = path + root_size + 1, .size = -1};
        status = S_ISDIR(info.st_mode)
                     ? list_files(arena, path, root_size, depth - 1, listing, error)
                     : fr_hub_listing_add(arena, listing, file, error);
    }
    closedir(folder);
    return status;
}

fr_status fr_hub_list_folder(fr_arena *arena, const char *root, const char *under, size_t depth,
                             fr_hub_listing *listing, fr_error *error)
{
    char path[PATH_MAX];
    FR_TRY(fr_hub_format(path, error, "%s%s%s", root, *under ? "/" : "", under));
    return list_files(arena, path, strlen(root), depth, listing, error);
}

/* Adds nothing if the record is absent, damaged or of another version. */
static fr_status read_listing(fr_arena *arena, const char *folder, const char *kind,
                              fr_hub_listing *listing, fr_error *error)
{
    char path[PATH_MAX];
    const fr_json *root;
    FR_TRY(fr_hub_format(path, error, "%s/%s/%s.json", folder, kind, listing->commit));
    if (fr_json_parse_file(arena, path, &root, error) == FR_ERR_MEMORY) return FR_ERR_MEMORY;
    const fr_json *files = fr_json_get(root, "files");
    if (fr_json_number(fr_json_get(root, "format_version"), 0) != LISTING_VERSION ||
        !fr_json_is(files, FR_JSON_OBJECT)) {
        return FR_OK;
    }
    for (size_t i = 0; i < files->count; i++) {
        fr_hub_file file = {.path = files->members[i].key, .size = -1};
        fr_json_integer(fr_json_get(&files->members[i].value, "size"), &file.size);
        FR_TRY(fr_hub_listing_add(arena, listing, file, error));
    }
    return FR_OK;
}

static fr_status read_record(fr_arena *arena, const char *folder, fr_hub_listing *listing,
                             fr_error *error)
{
    FR_TRY(read_listing(arena, folder, "trees", listing, error));
    return listing->count ? FR_OK : read_listing(arena, folder, FR_HUB_OWN, listing, error);
}

fr_status fr_hub_cache_read_snapshot(fr_arena *arena, const char *path, size_t *root_size,
                                     const char **repo, fr_hub_listing *listing, fr_error *error)
{
    static const char MODELS[] = "/models--", SNAPSHOTS[] = "/snapshots/";
    *repo = NULL;
    const char *start = strstr(path, MODELS);
    if (!start) return FR_OK;
    const char *owner = start + strlen(MODELS), *end = owner + strcspn(owner, "/");
    const char *dashes = strstr(owner, "--");
    if (!dashes || dashes > end || strncmp(end, SNAPSHOTS, strlen(SNAPSHOTS)) != 0) return FR_OK;
    const char *commit = end + strlen(SNAPSHOTS);
    *root_size = (size_t)(commit - path) + strcspn(commit, "/");

    char text[PATH_MAX];
    FR_TRY(fr_hub_format(text, error, "%.*s/%.*s", (int)(dashes - owner), owner,
                         (int)(end - dashes - 2), dashes + 2));
    *repo = fr_arena_text(arena, text, strlen(text));
    listing->commit = fr_arena_text(arena, commit, strcspn(commit, "/"));
    if (!*repo || !listing->commit) return fr_fail_memory(error);
    FR_TRY(fr_hub_format(text, error, "%.*s", (int)(end - path), path));
    FR_TRY(read_record(arena, text, listing, error));
    if (listing->count) return FR_OK;
    FR_TRY(fr_hub_format(text, error, "%.*s", (int)*root_size, path));
    return fr_hub_list_folder(arena, text, "", SIZE_MAX, listing, error);
}

typedef struct snapshot {
    fr_hub_job *job;
    fr_hub_listing listing;
    bool lacks_file;
} snapshot;

static fr_status require_file(snapshot *self, const char *path, fr_error *error)
{
    const fr_hub_file *listed = fr_hub_listing_find(&self->listing, path);
    const fr_hub_file file = {.path = path, .size = listed ? listed->size : -1};
    if (fr_hub_cache_has(self->job, self->listing.commit, &file)) return FR_OK;
    self->lacks_file = true;
    return fr_fail(error, FR_ERR_NOT_FOUND, "the cache lacks %s", path);
}

static fr_status obtain_cached(void *user, const char *path, bool is_gguf, fr_error *error)
{
    (void)is_gguf;
    return require_file(user, path, error);
}

/* With no record of what the repository holds, a folder needs what nearly every model of its kind
 * has, unless huggingface_hub has noted that there is no such file. */
static fr_status require_usual(snapshot *self, const char *path, fr_error *error)
{
    const fr_hub_file file = {.path = path, .size = -1};
    if (has_entry(self->job, ".no_exist", self->listing.commit, &file)) return FR_OK;
    return require_file(self, path, error);
}

static fr_status require_tokenizer(snapshot *self, fr_error *error)
{
    if (require_file(self, "tokenizer.model", NULL) != FR_OK) {
        FR_TRY(require_file(self, "tokenizer.json", error));
    }
    return require_usual(self, "tokenizer_config.json", error);
}

static fr_status check_snapshot(snapshot *self, char model[PATH_MAX], fr_error *error)
{
    fr_hub_job *job = self->job;
    fr_hub_listing *listing = &self->listing;
    FR_TRY(read_record(&job->arena, job->folder, listing, error));
    if (listing->count) return fr_hub_choose(job, listing, obtain_cached, self, model, error);

    char path[PATH_MAX];
    FR_TRY(fr_hub_format(path, error, "%s/snapshots/%s", job->folder, listing->commit));
    FR_TRY(fr_hub_list_folder(&job->arena, path, "", SIZE_MAX, listing, error));
    FR_TRY(fr_hub_choose(job, listing, obtain_cached, self, model, error));
    if (!fr_path_is_folder(model)) return FR_OK;
    if (job->options.tokenizer_only) return require_tokenizer(self, error);
    if (job->loader->is_draft_head(model)) return FR_OK;
    FR_TRY(require_tokenizer(self, error));
    /* transformers downloads an embedder without it. */
    return job->loader->is_embedder(model) ? require_usual(self, "modules.json", error) : FR_OK;
}

/* Lists the refs, each with its commit in place of a blob. */
static fr_status read_refs(fr_hub_job *job, fr_hub_listing *refs, fr_error *error)
{
    char path[PATH_MAX];
    fr_hub_listing names = {0};
    FR_TRY(fr_hub_format(path, error, "%s/refs", job->folder));
    FR_TRY(fr_hub_list_folder(&job->arena, path, "", SIZE_MAX, &names, error));
    for (size_t i = 0; i < names.count; i++) {
        fr_text text;
        FR_TRY(fr_hub_format(path, error, "%s/refs/%s", job->folder, names.files[i].path));
        fr_status status = fr_read_text(path, LARGEST_REF, &text, error);
        if (status == FR_OK) text.data[strcspn(text.data, " \r\n")] = '\0';
        if (fr_hub_is_plain_name(text.data)) {
            const fr_hub_file ref = {.path = names.files[i].path, .blob = text.data};
            status = fr_hub_listing_add(&job->arena, refs, ref, error);
        }
        fr_text_free(&text);
        if (status == FR_ERR_MEMORY) return status;
    }
    return FR_OK;
}

static bool has_ref(const fr_hub_listing *refs, const char *commit)
{
    for (size_t i = 0; i < refs->count; i++) {
        if (strcmp(refs->files[i].blob, commit) == 0) return true;
    }
    return false;
}

/* Fetching any one file moves refs/main, and may leave a whole model behind in an earlier
 * snapshot. This takes the newest such snapshot that belongs to no other branch. */
static bool find_earlier(fr_hub_job *job, const fr_hub_listing *refs, char model[PATH_MAX])
{
    char path[PATH_MAX];
    if (fr_hub_format(path, NULL, "%s/snapshots", job->folder) != FR_OK) return false;
    DIR *folder = opendir(path);
    if (!folder) return false;
    bool found = false;
    time_t newest = 0;
    for (const struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        const char *commit = entry->d_name;
        snapshot earlier = {.job = job, .listing.commit = commit};
        struct stat info;
        if (fr_hub_is_plain_name(commit) && !has_ref(refs, commit) &&
            fstatat(dirfd(folder), commit, &info, 0) == 0 && (!found || info.st_mtime > newest) &&
            check_snapshot(&earlier, path, NULL) == FR_OK) {
            memcpy(model, path, PATH_MAX);
            newest = info.st_mtime;
            found = true;
        }
    }
    closedir(folder);
    return found;
}

fr_status fr_hub_cache_find(fr_hub_job *job, char model[PATH_MAX], fr_error *error)
{
    fr_hub_listing refs = {0};
    FR_TRY(read_refs(job, &refs, error));
    const fr_hub_file *main_ref = fr_hub_listing_find(&refs, "main");
    snapshot newest = {.job = job, .listing.commit = main_ref ? main_ref->blob : NULL};
    const fr_status status = main_ref ? check_snapshot(&newest, model, error) : FR_ERR_NOT_FOUND;
    if (status == FR_OK || status == FR_ERR_MEMORY) return status;
    if (find_earlier(job, &refs, model)) return FR_OK;
    return newest.lacks_file ? status : fr_fail(error, FR_ERR_NOT_FOUND, "not in the cache");
}

/* ---- Writing ---- */

fr_status fr_hub_fail_write(const char *path, fr_error *error)
{
    const bool full = errno == ENOSPC || errno == EDQUOT || errno == EFBIG;
    return fr_fail(error, FR_ERR_IO, "cannot write to the cache: %s: %s%s", path, strerror(errno),
                   full ? "; what has arrived is kept, so make room and try again" : "");
}

/* Polls, so that the wait can be cancelled. A file system without locks goes ahead. */
fr_status fr_hub_cache_lock(const fr_hub_job *job, const char *name, int *lock, fr_error *error)
{
    char path[PATH_MAX];
    FR_TRY(fr_hub_format(path, error, "%s/%s.lock", job->locks, name));
    FR_TRY(fr_make_folders_above(path, error));
    *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (*lock < 0) return fr_hub_fail_write(path, error);
    fr_status status = FR_OK;
    while (status == FR_OK && flock(*lock, LOCK_EX | LOCK_NB) != 0 &&
           (errno == EWOULDBLOCK || errno == EINTR)) {
        status = fr_hub_report(job, FR_HUB_WAITING "another download", 0, 0, error);
        poll(NULL, 0, LOCK_POLL_MS);
    }
    if (status != FR_OK) close(*lock);
    return status;
}

fr_status fr_hub_cache_link(const fr_hub_job *job, const char *commit, const fr_hub_file *file,
                            fr_error *error)
{
    char link[PATH_MAX];
    FR_TRY(fr_hub_format(link, error, "%s/snapshots/%s/%s", job->folder, commit, file->path));
    FR_TRY(fr_make_folders_above(link, error));
    if (fr_hub_cache_has(job, commit, file)) return FR_OK;

    fr_buffer target = {0};
    for (const char *c = file->path; (c = strchr(c, '/')) != NULL; c++) {
        fr_buffer_puts(&target, "../");
    }
    fr_buffer_printf(&target, "../../blobs/%s", file->blob);
    if (target.failed) {
        fr_buffer_free(&target);
        return fr_fail_memory(error);
    }
    unlink(link);
    const bool linked = symlink(target.data, link) == 0;
    fr_buffer_free(&target);
    if (linked) return FR_OK;

    /* On a file system without links, the blob itself moves in, as with huggingface_hub. */
    char blob[PATH_MAX];
    FR_TRY(fr_hub_format(blob, error, "%s/blobs/%s", job->folder, file->blob));
    return rename(blob, link) == 0 ? FR_OK : fr_hub_fail_write(link, error);
}

fr_status fr_hub_write_file(const char *path, const char *bytes, size_t size, fr_error *error)
{
    fr_new_file *file;
    FR_TRY(fr_make_folders_above(path, error));
    FR_TRY(fr_new_file_create(path, &file, error));
    fr_status status = fr_new_file_write(file, bytes, size, error);
    if (status == FR_OK) status = fr_new_file_commit(file, error);
    fr_new_file_close(file);
    return status;
}

fr_status fr_hub_cache_save_listing(const fr_hub_job *job, const fr_hub_listing *listing,
                                    fr_error *error)
{
    char path[PATH_MAX];
    FR_TRY(fr_hub_format(path, error, "%s/" FR_HUB_OWN "/%s.json", job->folder, listing->commit));
    fr_buffer json = {0};
    fr_buffer_printf(&json, "{\"format_version\": %d, \"files\": {", LISTING_VERSION);
    for (size_t i = 0; i < listing->count; i++) {
        const fr_hub_file *file = &listing->files[i];
        fr_buffer_puts(&json, i ? ",\n" : "\n");
        fr_json_write_string(&json, file->path, strlen(file->path));
        fr_buffer_printf(&json, ": {\"size\": %" PRId64 "}", file->size);
    }
    fr_buffer_puts(&json, "\n}}\n");
    const fr_status status =
        json.failed ? fr_fail_memory(error) : fr_hub_write_file(path, json.data, json.size, error);
    fr_buffer_free(&json);
    return status;
}

fr_status fr_hub_cache_set_main(const fr_hub_job *job, const char *commit, fr_error *error)
{
    char path[PATH_MAX];
    FR_TRY(fr_hub_format(path, error, "%s/refs/main", job->folder));
    return fr_hub_write_file(path, commit, strlen(commit), error);
}
