#include "hub/blob.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/system.h"
#include "hub/cache.h"

enum { READ_SIZE = 32 << 10, SHA1_DIGITS = 40 };

/* A GGUF header's size is only known once it has been read, so the check sees ever more of it. */
enum { FIRST_CHECK = 1 << 20, LAST_CHECK = 64 << 20, CHECK_GROWTH = 4 };

/* A file on its way into blobs/. The digest always covers just what the partial file holds. */
typedef struct blob_sink {
    fr_http_sink sink;
    const fr_hub_source *source;
    const fr_hub_file *file;
    char partial_path[PATH_MAX];
    int descriptor;
    EVP_MD_CTX *digest;
    uint64_t next_check; /* the size at which that is due, or 0 */
} blob_sink;

bool fr_hub_is_hash(const char *blob, size_t digits)
{
    return strlen(blob) == digits && strspn(blob, "0123456789abcdef") == digits;
}

static void spell_hash(const uint8_t *bytes, size_t size, char *digits)
{
    for (size_t i = 0; i < size; i++) snprintf(digits + 2 * i, 3, "%02x", bytes[i]);
}

fr_status fr_hub_sha256(const void *bytes, size_t size, char digits[FR_SHA256_DIGITS + 1],
                        fr_error *error)
{
    uint8_t hash[FR_SHA256_DIGITS / 2];
    if (!EVP_Digest(bytes, size, hash, NULL, EVP_sha256(), NULL)) return fr_fail_memory(error);
    spell_hash(hash, sizeof hash, digits);
    return FR_OK;
}

/* Large files are named by their SHA-256, and the others by their id in git. */
static fr_status start_digest(blob_sink *self, fr_error *error)
{
    const bool in_git = fr_hub_is_hash(self->file->blob, SHA1_DIGITS);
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
    if (!fr_hub_is_hash(blob, SHA1_DIGITS) && !fr_hub_is_hash(blob, FR_SHA256_DIGITS)) return true;
    uint8_t bytes[EVP_MAX_MD_SIZE];
    char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
    unsigned size = 0;
    EVP_DigestFinal_ex(self->digest, bytes, &size);
    spell_hash(bytes, size, digits);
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
        fr_hub_check(self->source->job, self->partial_path, self->sink.total, error);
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
    return fr_hub_report(self->source->job, self->file->path, self->sink.size, self->sink.total,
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
    const uint64_t room = fr_disk_of(self->descriptor).free;
    const uint64_t needed = self->sink.total - self->sink.size;
    if (room == 0 || needed <= room) return FR_OK;
    return fr_fail(error, FR_ERR_IO,
                   "no space for %s: it needs %" PRIu64 " MiB, and the disk of %s has %" PRIu64
                   "; make room, or set %s",
                   self->file->path, ((needed - 1) >> 20) + 1, self->source->job->folder,
                   room >> 20, self->source->job->is_registry ? "XDG_CACHE_HOME" : "HF_HUB_CACHE");
}

static fr_status fill_partial(blob_sink *self, fr_error *error)
{
    fr_http_sink *sink = &self->sink;
    const char *path = self->file->path;
    FR_TRY(adopt_partial(self, error));
    FR_TRY(check_room(self, error));
    for (bool resumed = sink->size > 0;; resumed = false) {
        if (sink->size < sink->total)
            FR_TRY(self->source->get(self->source->user, path, sink, error));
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
                           "%s arrived damaged: its hash is not the one that the %s gave", path,
                           self->source->job->is_registry ? "registry" : "hub");
        }
    }
}

fr_status fr_hub_fetch_blob(const fr_hub_source *source, const fr_hub_file *file, const char *path,
                            bool checked, fr_error *error)
{
    struct stat info;
    if (stat(path, &info) == 0 && info.st_size == file->size) return FR_OK;

    blob_sink self = {
        .sink = {write_blob, restart_blob, .resumable = true, .total = (uint64_t)file->size},
        .source = source,
        .file = file,
        .next_check = checked ? FIRST_CHECK : 0,
    };
    FR_TRY(fr_hub_format(self.partial_path, error, "%s" FR_HUB_PARTIAL, path));
    FR_TRY(fr_make_folders_above(path, error));
    self.descriptor = open(self.partial_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (self.descriptor < 0) return fr_hub_fail_write(self.partial_path, error);
    self.digest = EVP_MD_CTX_new();

    fr_status status = self.digest ? fill_partial(&self, error) : fr_fail_memory(error);
    if (status == FR_OK &&
        (!fr_flush_to_disk(self.descriptor) || rename(self.partial_path, path) != 0)) {
        status = fr_hub_fail_write(path, error);
    }
    if (status != FR_OK && !self.sink.size) unlink(self.partial_path);
    EVP_MD_CTX_free(self.digest);
    close(self.descriptor);
    return status;
}

fr_status fr_hub_check_hash(const char *path, const fr_hub_file *file, fr_error *error)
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
