#include "base/file.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "base/platform.h"
#include "base/text.h"

enum { LARGEST_TRANSFER = 1 << 30 }; /* some systems refuse more in one call */

fr_status fr_fail_errno(fr_error *error, const char *path)
{
    switch (errno) {
    case ENOENT:
    case ENOTDIR: return fr_fail(error, FR_ERR_NOT_FOUND, "%s: no such file or folder", path);
    case EACCES:
    case EPERM: return fr_fail(error, FR_ERR_NOT_FOUND, "%s: permission denied", path);
    case EISDIR: return fr_fail(error, FR_ERR_ARGUMENT, "%s: is a folder, not a file", path);
    case ENOMEM: return fr_fail(error, FR_ERR_MEMORY, "%s: out of memory", path);
    case ELOOP:
    case ENAMETOOLONG: return fr_fail(error, FR_ERR_NOT_FOUND, "%s: %s", path, strerror(errno));
    default: return fr_fail(error, FR_ERR_IO, "%s: %s", path, strerror(errno));
    }
}

fr_status fr_path_look(const char *path, fr_path_info *info, fr_error *error)
{
    *info = (fr_path_info){0};
    struct stat found;
    if (stat(path, &found) != 0) {
        const int cause = errno;
        if (fr_fail_errno(NULL, path) == FR_ERR_NOT_FOUND) return FR_OK;
        errno = cause;
        return fr_fail_errno(error, path);
    }
    *info = (fr_path_info){
        .exists = true,
        .is_folder = S_ISDIR(found.st_mode),
        .is_regular = S_ISREG(found.st_mode),
        .permissions = found.st_mode & 0777,
        .device = found.st_dev,
        .inode = found.st_ino,
    };
    return FR_OK;
}

bool fr_path_infos_meet(const fr_path_info *a, const fr_path_info *b)
{
    return a->exists && b->exists && a->device == b->device && a->inode == b->inode;
}

static fr_path_info glance(const char *path)
{
    fr_path_info info;
    fr_path_look(path, &info, NULL);
    return info;
}

bool fr_path_exists(const char *path)
{
    return glance(path).exists;
}

bool fr_path_is_folder(const char *path)
{
    return glance(path).is_folder;
}

bool fr_path_is_regular(const char *path)
{
    return glance(path).is_regular;
}

bool fr_paths_meet(const char *a, const char *b)
{
    const fr_path_info first = glance(a), second = glance(b);
    return fr_path_infos_meet(&first, &second);
}

char *fr_path_join(const char *folder, const char *name)
{
    const size_t length = strlen(folder);
    fr_buffer path = {0};
    fr_buffer_printf(&path, "%s%s%s", folder, length && folder[length - 1] != '/' ? "/" : "", name);
    if (path.failed) fr_buffer_free(&path);
    return path.data;
}

const char *fr_path_cut_name(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash) slash[1] = '\0';
    return slash ? path : ".";
}

static uint64_t nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static fr_file_stamp stamp_from(const struct stat *info)
{
    return (fr_file_stamp){info->st_dev, info->st_ino, (uint64_t)info->st_size,
                           nanoseconds(info->st_mtim), nanoseconds(info->st_ctim)};
}

bool fr_file_stamp_of(int descriptor, fr_file_stamp *stamp)
{
    struct stat info;
    if (fstat(descriptor, &info) != 0) return false;
    *stamp = stamp_from(&info);
    return true;
}

static fr_status open_regular(fr_file *file, fr_error *error)
{
    /* Without O_NONBLOCK, opening a pipe would wait for its writer. */
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat info;
    if (file->descriptor < 0 || fstat(file->descriptor, &info) != 0) {
        return fr_fail_errno(error, file->path);
    }
    if (!S_ISREG(info.st_mode)) {
        return fr_fail(error, FR_ERR_ARGUMENT, "%s: is a %s, not a file", file->path,
                       S_ISDIR(info.st_mode) ? "folder" : "pipe or a device");
    }
    file->opened = stamp_from(&info);
    file->size = file->opened.size;
    file->modified = file->opened.modified;
    file->noted = file->opened.noted;
    return FR_OK;
}

fr_status fr_file_open(const char *path, fr_file **file, fr_error *error)
{
    *file = NULL;
    fr_file *opened = fr_alloc(1, sizeof *opened);
    if (!opened) return fr_fail_memory(error);
    *opened = (fr_file){.path = fr_strdup(path), .descriptor = -1};
    const fr_status status = opened->path ? open_regular(opened, error) : fr_fail_memory(error);
    if (status != FR_OK) {
        fr_file_close(opened);
        return status;
    }
    *file = opened;
    return FR_OK;
}

fr_status fr_file_read(const fr_file *file, uint64_t offset, void *bytes, size_t size,
                       fr_error *error)
{
    if (offset > file->size || size > file->size - offset) {
        return fr_fail(error, FR_ERR_MALFORMED,
                       "%s: the file ends early: it has %" PRIu64
                       " bytes, and %zu are needed at offset %" PRIu64,
                       file->path, file->size, size, offset);
    }
    for (size_t done = 0; done < size;) {
        const ssize_t count = pread(file->descriptor, (char *)bytes + done,
                                    FR_MIN(size - done, LARGEST_TRANSFER), (off_t)(offset + done));
        if (count < 0 && errno == EINTR) continue;
        if (count < 0) return fr_fail_errno(error, file->path);
        if (!count) return fr_fail(error, FR_ERR_IO, "%s: the file shrank while open", file->path);
        done += (size_t)count;
    }
    return FR_OK;
}

bool fr_write_all(int descriptor, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        const ssize_t count =
            write(descriptor, (const char *)bytes + done, FR_MIN(size - done, LARGEST_TRANSFER));
        if (count < 0 && errno != EINTR) return false;
        if (count > 0) done += (size_t)count;
    }
    return true;
}

/* ---- Mapping, and noticing a change ---- */

enum { MOST_GUARDED = 4096, SAMPLES = 32, SAMPLE_BYTES = 512 };

/* All that the signal handler may read. */
typedef struct fr_mapping_guard {
    _Atomic(const uint8_t *) start; /* NULL while it is free */
    _Atomic size_t size;
    atomic_bool faulted;
} guard;

static guard guards[MOST_GUARDED];
static struct sigaction earlier_action;

/* With zeros in the file's place, the pass runs to its end, and the check after it fails. */
static bool absorb_fault(uintptr_t address)
{
    for (guard *g = guards; g < guards + MOST_GUARDED; g++) {
        const uint8_t *start = g->start;
        const size_t size = g->size;
        if (!start || address - (uintptr_t)start >= size || g->start != start) continue;
        g->faulted = true;
        const int flags = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
        return mmap((void *)start, size, PROT_READ, flags, -1, 0) != MAP_FAILED;
    }
    return false;
}

static void on_bus_error(int number, siginfo_t *info, void *context)
{
    const int cause = errno;
    const bool absorbed =
        FR_IS_MISSING_PAGE(info->si_code) && absorb_fault((uintptr_t)info->si_addr);
    errno = cause;
    if (absorbed) return;
    if (earlier_action.sa_flags & SA_SIGINFO) {
        earlier_action.sa_sigaction(number, info, context);
    } else {
        sigaction(number, &earlier_action, NULL);
        raise(number);
    }
}

static void install_handler(void)
{
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, &earlier_action);
}

void fr_catch_truncation(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
}

static guard *take_guard(const uint8_t *start, size_t size)
{
    for (guard *g = guards; g < guards + MOST_GUARDED; g++) {
        const uint8_t *none = NULL;
        if (!atomic_compare_exchange_strong(&g->start, &none, start)) continue;
        g->faulted = false;
        g->size = size;
        return g;
    }
    return NULL;
}

fr_status fr_file_map(fr_file *file, fr_error *error)
{
    if (file->mapping) return FR_OK;
    const void *mapping = ""; /* mmap refuses an empty file */
    if (file->size) mapping = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
    if (mapping == MAP_FAILED) return fr_fail_errno(error, file->path);
    file->mapping = mapping;
    if (file->size) file->guard = take_guard(mapping, file->size);
    return FR_OK;
}

void fr_file_close(fr_file *file)
{
    if (!file) return;
    if (file->guard) {
        file->guard->size = 0;
        file->guard->start = NULL;
    }
    if (file->mapping && file->size) munmap((void *)file->mapping, file->size);
    if (file->descriptor >= 0) close(file->descriptor);
    fr_free(file->path);
    fr_free(file);
}

static fr_status hash_samples(const fr_file *file, uint64_t *hash, fr_error *error)
{
    uint8_t bytes[SAMPLE_BYTES];
    const size_t size = FR_MIN(sizeof bytes, file->size);
    *hash = 0;
    for (uint64_t i = 1; i <= SAMPLES; i++) {
        FR_TRY(fr_file_read(file, (file->size - size) / SAMPLES * i, bytes, size, error));
        *hash = XXH3_64bits_withSeed(bytes, size, *hash);
    }
    return FR_OK;
}

void fr_keep_access_time(int descriptor)
{
#ifdef O_NOATIME /* which only the file's owner may set */
    fcntl(descriptor, F_SETFL, fcntl(descriptor, F_GETFL) | O_NOATIME);
#else
    (void)descriptor;
#endif
}

fr_status fr_file_watch(fr_file *file, fr_error *error)
{
    if (file->watched) return FR_OK;
    fr_keep_access_time(file->descriptor);
    FR_TRY(hash_samples(file, &file->samples, error));
    file->watched = true;
    return FR_OK;
}

static bool was_written(const fr_file *file, const struct stat *info)
{
    const uint64_t modified = nanoseconds(info->st_mtim);
    if ((uint64_t)info->st_size != file->size) return true;
    if (!file->watched) return modified != file->modified;
    if (modified == file->modified && nanoseconds(info->st_ctim) == file->noted) return false;
    /* `touch` sets both times alike, which a write does not. */
    if (modified != file->modified && modified != nanoseconds(info->st_atim)) return true;
    /* A write may still hide behind a `touch`, or behind the old time, as `cp -p` may leave it. */
    uint64_t samples = 0;
    return hash_samples(file, &samples, NULL) != FR_OK || samples != file->samples;
}

fr_status fr_file_check(fr_file *file, fr_error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* sampling moves the access time */
    struct stat info;
    pthread_mutex_lock(&lock);
    const bool known = fstat(file->descriptor, &info) == 0;
    const int cause = errno;
    if (known && !file->changed) {
        file->changed = was_written(file, &info);
        file->modified = nanoseconds(info.st_mtim);
        file->noted = nanoseconds(info.st_ctim);
    }
    const bool changed = file->changed;
    pthread_mutex_unlock(&lock);

    errno = cause;
    if (!known) return fr_fail_errno(error, file->path);
    if (changed) {
        return fr_fail(error, FR_ERR_IO,
                       "%s: the file was overwritten or truncated while in use; load it again",
                       file->path);
    }
    if (!file->guard || !file->guard->faulted) return FR_OK;
    return fr_fail(error, FR_ERR_IO, "%s: part of the file can no longer be read", file->path);
}

/* ---- Reading a whole file or pipe ---- */

enum { READ_SIZE = 64 << 10 };

/* A parent such as Node may have left its pipe non-blocking. */
static void await_input(int descriptor)
{
    enum { NAP_MS = 10 };
    struct pollfd input = {descriptor, .events = POLLIN};
    poll(&input, 1, -1);
    if (input.revents & POLLNVAL) poll(NULL, 0, NAP_MS); /* macOS cannot poll a device */
}

static fr_status read_to_end(int descriptor, const char *name, size_t limit, fr_buffer *out,
                             fr_error *error)
{
    size_t expected = 0;
    struct stat info;
    if (fstat(descriptor, &info) == 0 && S_ISREG(info.st_mode)) expected = (size_t)info.st_size;
    while (expected <= limit && out->size <= limit) {
        /* One spare byte for the NUL, and one to find the end without growing. */
        const size_t needed = out->size <= expected ? expected + 2 : out->size + READ_SIZE;
        if (!FR_RESERVE(out->data, out->capacity, needed)) return fr_fail_memory(error);
        const size_t wanted = FR_MIN(needed - out->size - 1, LARGEST_TRANSFER);
        const ssize_t count = read(descriptor, out->data + out->size, wanted);
        if (count == 0) return FR_OK;
        if (count < 0 && errno != EINTR && errno != EAGAIN) return fr_fail_errno(error, name);
        if (count < 0) await_input(descriptor);
        if (count > 0) out->size += (size_t)count;
    }
    return fr_fail(error, FR_ERR_LIMIT, "%s: larger than the limit of %zu bytes", name, limit);
}

fr_status fr_read_bytes(const char *path, size_t limit, fr_text *bytes, fr_error *error)
{
    *bytes = (fr_text){0};
    const int descriptor = path ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (descriptor < 0) return fr_fail_errno(error, path);
    fr_buffer buffer = {0};
    fr_status status =
        read_to_end(descriptor, path ? path : FR_STANDARD_INPUT, limit, &buffer, error);
    if (path) close(descriptor);
    if (status == FR_OK) status = fr_buffer_finish(&buffer, bytes, error);
    fr_buffer_free(&buffer);
    return status;
}

fr_status fr_read_text(const char *path, size_t limit, fr_text *text, fr_error *error)
{
    FR_TRY(fr_read_bytes(path, limit, text, error));
    const fr_status status = fr_text_decode(text, error);
    if (status != FR_OK) {
        fr_error_prefix(error, "%s", path ? path : FR_STANDARD_INPUT);
        fr_text_free(text);
    }
    return status;
}

fr_status fr_read_lines(const char *path, size_t limit, fr_text *text, fr_error *error)
{
    FR_TRY(fr_read_text(path, limit, text, error));
    fr_text_unify_line_ends(text);
    return FR_OK;
}

/* ---- Writing beside the final name, then renaming ---- */

struct fr_new_file {
    char *path;
    fr_buffer temporary;
    int descriptor; /* open for as long as the temporary file exists */
    int failure;    /* the errno of a failed write, after which there is no committing */
};

static fr_status fail_write(const char *path, int cause, fr_error *error)
{
    return fr_fail(error, FR_ERR_IO, "%s: cannot write: %s", path, strerror(cause));
}

/* Where `path` leads, whether or not a file is there yet. False leaves the cause in errno. */
static bool follow_links(const char *path, char end[PATH_MAX])
{
    enum { MOST_LINKS = 40 };
    char target[PATH_MAX];
    size_t kept = 0;
    for (int links = 0; links < MOST_LINKS; links++) {
        errno = ENAMETOOLONG;
        if (kept + strlen(path) >= PATH_MAX) return false;
        memcpy(end + kept, path, strlen(path) + 1);
        const ssize_t size = readlink(end, target, sizeof target - 1);
        if (size < 0) return true;
        target[size] = '\0';
        const char *slash = strrchr(end, '/');
        kept = slash && target[0] != '/' ? (size_t)(slash + 1 - end) : 0;
        path = target;
    }
    errno = ELOOP;
    return false;
}

/* Not mkstemp, whose files ignore the umask and are private. */
static fr_status open_temporary(fr_new_file *file, mode_t allowed, fr_error *error)
{
    fr_path_info old;
    FR_TRY(fr_path_look(file->path, &old, error));
    if (old.exists && !old.is_regular) {
        return fr_fail(error, FR_ERR_IO, "%s: cannot write: it is not a regular file", file->path);
    }
    /* Renaming would ask only the folder's leave. */
    if (old.exists && (!(old.permissions & 0222) || access(file->path, W_OK) != 0))
        return fr_fail(error, FR_ERR_IO, "%s: cannot write: it is read-only", file->path);
    const char *slash = strrchr(file->path, '/');
    const int folder_size = slash ? (int)(slash + 1 - file->path) : 0;
    for (unsigned attempt = 0; file->descriptor < 0; attempt++) {
        fr_buffer_truncate(&file->temporary, 0);
        fr_buffer_printf(&file->temporary, "%.*s.forerun-%ld-%u.tmp", folder_size, file->path,
                         (long)getpid(), attempt);
        if (file->temporary.failed) return fr_fail_memory(error);
        file->descriptor = open(file->temporary.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                                (old.exists ? old.permissions : 0666) & allowed);
        if (file->descriptor < 0 && errno != EEXIST) return fail_write(file->path, errno, error);
    }
    return FR_OK;
}

static fr_status create(const char *path, mode_t allowed, fr_new_file **file, fr_error *error)
{
    *file = NULL;
    if (!*path) return fr_fail(error, FR_ERR_ARGUMENT, "the name of the file to write is empty");
    char end[PATH_MAX];
    if (!follow_links(path, end)) return fail_write(path, errno, error);
    fr_new_file *created = fr_alloc(1, sizeof *created);
    if (!created) return fr_fail_memory(error);
    *created = (fr_new_file){.path = fr_strdup(end), .descriptor = -1};
    const fr_status status =
        created->path ? open_temporary(created, allowed, error) : fr_fail_memory(error);
    if (status != FR_OK) {
        fr_new_file_close(created);
        return status;
    }
    *file = created;
    return FR_OK;
}

fr_status fr_check_replaceable(const char *path, const char *magic, const char *kind,
                               fr_error *error)
{
    fr_path_info info;
    FR_TRY(fr_path_look(path, &info, error));
    if (!info.is_regular) return FR_OK;
    fr_file *old = NULL;
    FR_TRY(fr_file_open(path, &old, error));
    char start[32] = "";
    const size_t size = FR_MIN(FR_MIN(strlen(magic), sizeof start - 1), old->size);
    const fr_status status = fr_file_read(old, 0, start, size, error);
    fr_file_close(old);
    if (status != FR_OK || size == 0 || strcmp(start, magic) == 0) return status;
    return fr_fail(error, FR_ERR_ARGUMENT, "%s: will not overwrite it, since it is not %s", path,
                   kind);
}

fr_status fr_new_file_create(const char *path, fr_new_file **file, fr_error *error)
{
    return create(path, 0777, file, error);
}

fr_status fr_new_private_file_create(const char *path, fr_new_file **file, fr_error *error)
{
    return create(path, 0600, file, error);
}

const char *fr_new_file_temporary(const fr_new_file *file)
{
    return file->temporary.data;
}

fr_status fr_new_file_write(fr_new_file *file, const void *bytes, size_t size, fr_error *error)
{
    assert(file->descriptor >= 0);
    if (!file->failure && !fr_write_all(file->descriptor, bytes, size)) file->failure = errno;
    return file->failure ? fail_write(file->path, file->failure, error) : FR_OK;
}

fr_status fr_new_file_commit(fr_new_file *file, fr_error *error)
{
    assert(file->descriptor >= 0);
    if (file->failure) return fail_write(file->path, file->failure, error);
    if (!fr_flush_to_disk(file->descriptor) || rename(file->temporary.data, file->path) != 0) {
        return fail_write(file->path, errno, error);
    }
    close(file->descriptor);
    file->descriptor = -1;
    return FR_OK;
}

void fr_new_file_close(fr_new_file *file)
{
    if (!file) return;
    if (file->descriptor >= 0) {
        unlink(file->temporary.data);
        close(file->descriptor);
    }
    fr_buffer_free(&file->temporary);
    fr_free(file->path);
    fr_free(file);
}

fr_status fr_make_folders_above(const char *path, fr_error *error)
{
    char *folder = fr_strdup(path);
    if (!folder) return fr_fail_memory(error);
    fr_status status = FR_OK;
    for (char *slash = folder; status == FR_OK && *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(folder, 0777) != 0 && errno != EEXIST) status = fail_write(folder, errno, error);
        *slash = '/';
    }
    fr_free(folder);
    return status;
}

int fr_lock_folder_of(const char *path)
{
    enum { TRIES = 3000, PAUSE_NS = 10 * 1000 * 1000 };
    char folder[PATH_MAX];
    if (!follow_links(path, folder)) return -1;
    const int lock = open(fr_path_cut_name(folder), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (int tries = 0; lock >= 0 && tries < TRIES; tries++) {
        if (flock(lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
        nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    }
    return lock;
}

void fr_unlock_folder(int lock)
{
    if (lock >= 0) close(lock);
}
