#include "hub/resolve.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/options.h"
#include "hub/cache.h"
#include "hub/choose.h"
#include "hub/remote.h"

/* ---- Bringing one file into the cache ---- */

enum { READ_SIZE = 32 << 10, SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

/* A GGUF header's size is only known once it has been read, so the check sees ever more of it. */
enum { FIRST_CHECK = 1 << 20, LAST_CHECK = 64 << 20, CHECK_GROWTH = 4 };

/* A file on its way into blobs/. The digest always covers just what the partial file holds. */
typedef struct blob_sink {
    fr_http_sink sink;
    fr_hub_remote *remote;
    const fr_hub_file *file;
    char partial_path[PATH_MAX];
    int descriptor;
    EVP_MD_CTX *digest;
    uint64_t next_check; /* the size at which that is due, or 0 */
} blob_sink;

static bool is_hash(const char *blob, size_t digits)
{
    return strlen(blob) == digits && strspn(blob, "0123456789abcdef") == digits;
}

/* Large files are named by their SHA-256, and the others by their id in git. */
static fr_status start_digest(blob_sink *self, fr_error *error)
{
    const bool in_git = is_hash(self->file->blob, SHA1_DIGITS);
    char header[32];
    const int length = snprintf(header, sizeof header, "blob %" PRIu64, self->sink.total);
    if (EVP_DigestInit_ex(self->digest, in_git ? EVP_sha1() : EVP_sha256(), NULL) &&
        (!in_git || EVP_DigestUpdate(self->digest, header, (size_t)length + 1))) {
        return FR_OK;
    }
    return fr_fail(error, FR_ERR_UNSUPPORTED, "libcrypto cannot compute the file's hash");
}

/* A mirror may name a blob by something that is no hash, which leaves only its size to check. */
static bool digest_matches(blob_sink *self)
{
    const char *blob = self->file->blob;
    if (!is_hash(blob, SHA1_DIGITS) && !is_hash(blob, SHA256_DIGITS)) return true;
    uint8_t bytes[EVP_MAX_MD_SIZE];
    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    unsigned size = 0;
    EVP_DigestFinal_ex(self->digest, bytes, &size);
    for (size_t i = 0; i < size; i++) snprintf(digits + 2 * i, 3, "%02x", bytes[i]);
    return strcmp(digits, blob) == 0;
}

static fr_status restart_blob(fr_http_sink *sink, fr_error *error)
{
    blob_sink *self = (blob_sink *)sink;
    sink->size = 0;
    if (ftruncate(self->descriptor, 0) != 0 || lseek(self->descriptor, 0, SEEK_SET) != 0) {
        return fr_hub_fail_write(self->partial_path, error);
    }
    return start_digest(self, error);
}

static fr_status check_start(blob_sink *self, uint64_t held, fr_error *error)
{
    if (!self->next_check || held < FR_MIN(self->next_check, self->sink.total)) return FR_OK;
    self->next_check = held < LAST_CHECK ? CHECK_GROWTH * held : 0;
    const fr_status status =
        fr_hub_check(self->remote->job, self->partial_path, self->sink.total, error);
    if (status == FR_ERR_UNSUPPORTED) self->sink.size = 0; /* nothing worth resuming */
    return status;
}

static fr_status write_blob(fr_http_sink *sink, const void *bytes, size_t size, fr_error *error)
{
    blob_sink *self = (blob_sink *)sink;
    if (size > sink->total - sink->size) {
        FR_TRY(restart_blob(sink, error));
        return fr_fail(error, FR_ERR_NETWORK, "more arrived than the %" PRIu64 " bytes announced",
                       sink->total);
    }
    if (!fr_write_all(self->descriptor, bytes, size)) {
        return fr_hub_fail_write(self->partial_path, error);
    }
    EVP_DigestUpdate(self->digest, bytes, size);
    return check_start(self, sink->size + size, error);
}

static fr_status report(const blob_sink *self, fr_error *error)
{
    return fr_hub_report(self->remote->job, self->file->path, self->sink.size, self->sink.total,
                         error);
}

/* Hashes what an earlier run left, and stops at its end. */
static fr_status adopt_partial(blob_sink *self, fr_error *error)
{
    FR_TRY(start_digest(self, error));
    char bytes[READ_SIZE];
    for (ssize_t count; (count = read(self->descriptor, bytes, sizeof bytes)) != 0;) {
        if (count < 0) return fr_fail_errno(error, self->partial_path);
        self->sink.size += (size_t)count;
        if (self->sink.size > self->sink.total) return restart_blob(&self->sink, error);
        EVP_DigestUpdate(self->digest, bytes, (size_t)count);
        FR_TRY(report(self, error));
    }
    return FR_OK;
}

/* Better now than after an hour, with the disk full. Some file systems always report no room,
 * and where that is true the first write says so. */
static fr_status check_room(const blob_sink *self, fr_error *error)
{
    struct statvfs disk;
    if (fstatvfs(self->descriptor, &disk) != 0 || disk.f_bfree == 0) return FR_OK;
    const uint64_t room = (uint64_t)disk.f_bfree * disk.f_frsize;
    const uint64_t needed = self->sink.total - self->sink.size;
    if (needed <= room) return FR_OK;
    return fr_fail(error, FR_ERR_IO,
                   "no space for %s: it needs %" PRIu64 " MiB, and the disk of %s has %" PRIu64
                   "; make room, or set HF_HUB_CACHE",
                   self->file->path, ((needed - 1) >> 20) + 1, self->remote->job->folder,
                   room >> 20);
}

static fr_status fill_partial(blob_sink *self, fr_error *error)
{
    fr_http_sink *sink = &self->sink;
    const char *path = self->file->path;
    FR_TRY(adopt_partial(self, error));
    FR_TRY(check_room(self, error));
    for (bool resumed = sink->size > 0;; resumed = false) {
        if (sink->size < sink->total) FR_TRY(fr_hub_remote_get(self->remote, path, sink, error));
        if (sink->size < sink->total) {
            return fr_fail(error, FR_ERR_NETWORK,
                           "%s: only %" PRIu64 " of %" PRIu64 " bytes arrived; try again", path,
                           sink->size, sink->total);
        }
        if (digest_matches(self)) return report(self, error);
        FR_TRY(restart_blob(sink, error));
        /* After resuming, the fault may lie in the old part, so start over once. */
        if (!resumed) {
            return fr_fail(error, FR_ERR_NETWORK,
                           "%s arrived damaged: its hash is not the one that the hub gave", path);
        }
    }
}

static fr_status fetch_blob(fr_hub_remote *remote, const fr_hub_file *file, bool checked,
                            fr_error *error)
{
    char path[PATH_MAX];
    struct stat info;
    FR_TRY(fr_hub_format(path, error, "%s/blobs/%s", remote->job->folder, file->blob));
    if (stat(path, &info) == 0 && info.st_size == file->size) return FR_OK;

    blob_sink self = {
        .sink = {write_blob, restart_blob, .resumable = true, .total = (uint64_t)file->size},
        .remote = remote,
        .file = file,
        .next_check = checked ? FIRST_CHECK : 0,
    };
    FR_TRY(fr_hub_format(self.partial_path, error, "%s.incomplete", path));
    FR_TRY(fr_make_folders_above(path, error));
    self.descriptor = open(self.partial_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (self.descriptor < 0) return fr_hub_fail_write(self.partial_path, error);
    self.digest = EVP_MD_CTX_new();

    fr_status status = self.digest ? fill_partial(&self, error) : fr_fail_memory(error);
    if (status == FR_OK && (fsync(self.descriptor) != 0 || rename(self.partial_path, path) != 0)) {
        status = fr_hub_fail_write(path, error);
    }
    if (status != FR_OK && !self.sink.size) unlink(self.partial_path);
    EVP_MD_CTX_free(self.digest);
    close(self.descriptor);
    return status;
}

static fr_status announce(const fr_hub_job *job, const fr_hub_file *file, fr_error *error)
{
    if (!fr_hub_has_suffix(file->path, ".gguf") && !fr_hub_has_suffix(file->path, ".safetensors"))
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

    int lock;
    FR_TRY(fr_hub_cache_lock(job, file.blob, &lock, error));
    fr_status status = fetch_blob(remote, &file, is_gguf && job->checking, error);
    if (status == FR_OK) status = fr_hub_cache_link(job, commit, &file, error);
    close(lock);
    return status;
}

/* ---- A pinned commit ---- */

static fr_status check_hash(const char *path, const fr_hub_file *file, fr_error *error)
{
    fr_file *opened;
    FR_TRY(fr_file_open(path, &opened, error));
    blob_sink self = {.sink.total = opened->size, .file = file, .digest = EVP_MD_CTX_new()};
    fr_status status = self.digest ? start_digest(&self, error) : fr_fail_memory(error);
    char bytes[READ_SIZE];
    for (uint64_t at = 0; status == FR_OK && at < opened->size; at += sizeof bytes) {
        const size_t size = FR_MIN(sizeof bytes, opened->size - at);
        status = fr_file_read(opened, at, bytes, size, error);
        if (status == FR_OK) EVP_DigestUpdate(self.digest, bytes, size);
    }
    if (status == FR_OK && !digest_matches(&self))
        status = fr_fail(error, FR_ERR_MALFORMED, "%s is damaged in the cache", file->path);
    EVP_MD_CTX_free(self.digest);
    fr_file_close(opened);
    return status;
}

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
    const fr_status status = check_hash(link, file, error);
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

/* The hub's own rules. Without "--", no two repositories share a folder in the cache. */
static bool is_name_part(const char *part)
{
    return fr_hub_is_plain_name(part) && part[0] != '-' && !strchr("-.", part[strlen(part) - 1]) &&
           !strstr(part, "--") && !strstr(part, "..");
}

static bool is_repository(char *name)
{
    char *slash = strchr(name, '/');
    if (!slash || fr_hub_has_suffix(name, ".gguf") || fr_hub_has_suffix(name, ".safetensors")) {
        return false;
    }
    *slash = '\0';
    const bool valid = is_name_part(name) && is_name_part(slash + 1);
    *slash = '/';
    return valid;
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

static fr_status find_or_fetch(fr_hub_job *job, char model[PATH_MAX], fr_error *error)
{
    FR_TRY(fr_hub_cache_locate(job, error));
    if (job->pin) return resolve_pinned(job, model, error);
    fr_error cause = {.message = "cannot ask for the newest revision"};
    if (!job->options.refresh) {
        const fr_status status = fr_hub_cache_find(job, model, &cause);
        if (status == FR_OK) return FR_OK;
        if (status != FR_ERR_NOT_FOUND || (job->is_drafter && job->options.offline))
            return fr_fail(error, status, "%s", cause.message);
    }
    job->checking = !job->options.tokenizer_only;
    if (!job->options.offline && !fr_hub_env_offline()) return fetch_model(job, model, error);
    return fr_fail(error, FR_ERR_NETWORK, "%s, and %s forbids downloads", cause.message,
                   job->options.offline ? "offline mode" : "HF_HUB_OFFLINE");
}

static fr_status resolve(fr_hub_job *job, const char *name, char model[PATH_MAX], fr_error *error)
{
    char *repo = fr_arena_text(&job->arena, name, strlen(name));
    if (!repo) return fr_fail_memory(error);
    char *colon = strchr(repo, ':');
    if (colon) *colon = '\0';
    const bool may_be_remote = is_repository(repo);

    struct stat info;
    if (!job->is_drafter && stat(name, &info) == 0) return fr_hub_format(model, error, "%s", name);
    if (!may_be_remote) return fr_fail_errno(error, name);
    if (colon && !colon[1]) {
        return fr_fail(error, FR_ERR_ARGUMENT, "%s: a tag such as Q4_0 must follow the colon",
                       name);
    }
    job->repo = repo;
    job->tag = colon ? colon + 1 : NULL;
    const fr_status status = find_or_fetch(job, model, error);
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

fr_status fr_hub_resolve_drafter(const char *name, const fr_hub_listing *pin,
                                 const fr_resolve_options *options, const fr_hub_loader *loader,
                                 fr_text *path, fr_error *error)
{
    const fr_hub_job job = {.loader = loader, .is_drafter = true, .pin = pin};
    return run_job(job, name, options, path, error);
}
