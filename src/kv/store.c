#include "kv/store.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/folder.h"
#include "kv/eviction.h"

enum {
    BLOCK = 4096, /* in which file systems count */
    /* Eviction frees this fraction more than it must. A process also counts the folder again after
     * writing as much, which bounds how far several can overfill it. */
    SLACK = 16,
};

/* ---- The folder ---- */

/* With a descriptor of its own, since a listing has a position. */
static DIR *start_listing(int folder)
{
    const int own = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = own >= 0 ? fdopendir(own) : NULL;
    if (own >= 0 && !listing) close(own);
    return listing;
}

/* Its group may write to it, as mkdir often allows: no file of another user's is ever read. */
static fr_status check_private(int folder, const char *path, fr_error *error)
{
    struct stat info;
    if (fstat(folder, &info) != 0) return fr_fail_errno(error, path);
    if (info.st_uid == geteuid() && !(info.st_mode & S_IWOTH)) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "%s: %s; name a new one, which may lie inside it", path,
                   info.st_uid == geteuid() ? "others can write to this folder"
                                            : "the folder belongs to another user");
}

/* Files' names would let others confirm a guess at a prompt. An empty folder was made for us, but
 * one that has other uses keeps its mode. */
static void hide_if_empty(int folder)
{
    DIR *listing = start_listing(folder);
    if (!listing) return;
    bool is_empty = true;
    for (const struct dirent *entry; is_empty && (entry = readdir(listing));)
        is_empty = !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..");
    closedir(listing);
    struct stat info;
    if (is_empty && fstat(folder, &info) == 0) fchmod(folder, info.st_mode & S_IRWXU);
}

fr_status fr_kv_store_open(const fr_kv_store *store, int *folder, fr_error *error)
{
    const int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    *folder = open(store->path, flags);
    if (*folder < 0 && errno == ENOENT) {
        FR_TRY(fr_make_folders_above(store->path, error));
        if (mkdir(store->path, 0700) == 0 || errno == EEXIST) *folder = open(store->path, flags);
    }
    if (*folder < 0) return fr_fail_errno(error, store->path);
    const fr_status status = check_private(*folder, store->path, error);
    if (status == FR_OK) return FR_OK;
    close(*folder);
    *folder = -1;
    return status;
}

fr_status fr_kv_store_init(fr_kv_store *store, const char *path, uint64_t budget, fr_error *error)
{
    *store = (fr_kv_store){.budget = budget};
    char absolute[PATH_MAX];
    FR_TRY(fr_folder_make(path, absolute, error));
    if (!(store->path = fr_strdup(absolute))) return fr_fail_memory(error);
    int folder = -1;
    FR_TRY(fr_kv_store_open(store, &folder, error));
    if (budget) hide_if_empty(folder);
    close(folder);
    return FR_OK;
}

/* ---- Names ---- */

static const char *const EXTENSIONS[] = {"page", "window", "state", "model"};
static const char UNFINISHED[] = ".unfinished";

enum { WORD_DIGITS = 16 };

typedef struct spelling {
    char text[4 * WORD_DIGITS + 16];
} spelling;

static spelling spell(const fr_kv_store_name *name)
{
    spelling s;
    snprintf(s.text, sizeof s.text, "%016" PRIx64 "%016" PRIx64 "-%016" PRIx64 "%016" PRIx64 ".%s",
             name->parent[0], name->parent[1], name->own[0], name->own[1], EXTENSIONS[name->kind]);
    return s;
}

static bool take_word(const char **text, uint64_t *word)
{
    char digits[WORD_DIGITS + 1] = "";
    if (strspn(*text, "0123456789abcdef") < WORD_DIGITS) return false;
    *word = strtoull(memcpy(digits, *text, WORD_DIGITS), NULL, 16);
    *text += WORD_DIGITS;
    return true;
}

static bool read_name(const char *text, fr_kv_store_name *name)
{
    if (!take_word(&text, &name->parent[0]) || !take_word(&text, &name->parent[1]) ||
        *text++ != '-' || !take_word(&text, &name->own[0]) || !take_word(&text, &name->own[1]) ||
        *text++ != '.')
        return false;
    for (name->kind = 0; name->kind < FR_COUNT_OF(EXTENSIONS); name->kind++) {
        if (strcmp(text, EXTENSIONS[name->kind]) == 0) return true;
    }
    return false;
}

static bool is_unfinished(const char *text)
{
    uint64_t number = 0;
    return take_word(&text, &number) && strcmp(text, UNFINISHED) == 0;
}

void fr_kv_store_visit(int folder, bool (*visit)(void *user, const fr_kv_store_name *name),
                       void *user)
{
    DIR *listing = start_listing(folder);
    if (!listing) return;
    fr_kv_store_name name;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (read_name(entry->d_name, &name) && !visit(user, &name)) break;
    }
    closedir(listing);
}

/* ---- Reading ---- */

typedef struct stored_file {
    fr_file file; /* to close, if its descriptor is not negative */
    fr_kv_header header;
    bool is_ours; /* by its first bytes */
    bool is_whole;
} stored_file;

static stored_file open_file(int folder, const char *name)
{
    stored_file s = {.file.path = ""};
    s.file.descriptor = openat(folder, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    struct stat info;
    if (s.file.descriptor < 0 || fstat(s.file.descriptor, &info) != 0) return s;
    if (!S_ISREG(info.st_mode) || info.st_uid != geteuid()) return s;
    s.file.size = (uint64_t)info.st_size;
    s.is_whole = fr_kv_header_read(&s.file, 0, &s.header, NULL) == FR_OK &&
                 fr_kv_record_bytes(s.header.size) == s.file.size;
    s.is_ours = memcmp(s.header.magic, FR_KV_MAGIC, sizeof s.header.magic) == 0;
    return s;
}

static void close_file(const stored_file *s)
{
    if (s->file.descriptor >= 0) close(s->file.descriptor);
}

static stored_file open_record(int folder, const fr_kv_store_name *name)
{
    stored_file s = open_file(folder, spell(name).text);
    s.is_whole = s.is_whole && s.header.kind == name->kind &&
                 fr_kv_store_means(name->parent, s.header.parent) &&
                 fr_kv_store_means(name->own, s.header.own);
    return s;
}

bool fr_kv_store_peek(int folder, const fr_kv_store_name *name, fr_kv_header *header)
{
    const stored_file s = open_record(folder, name);
    close_file(&s);
    *header = s.header;
    return s.is_whole;
}

bool fr_kv_store_read(int folder, const fr_kv_store_name *name,
                      bool (*suits)(const void *user, const fr_kv_header *header), const void *user,
                      void *payload)
{
    const stored_file s = open_record(folder, name);
    const fr_status status = s.is_whole && suits(user, &s.header)
                                 ? fr_kv_payload_read(&s.file, 0, &s.header, payload, NULL)
                                 : FR_ERR_NOT_FOUND;
    if (status == FR_OK) futimens(s.file.descriptor, NULL);
    if (status == FR_ERR_MALFORMED) fr_kv_store_unlink(folder, name);
    close_file(&s);
    return status == FR_OK;
}

bool fr_kv_store_refresh(int folder, const fr_kv_header *header)
{
    const fr_kv_store_name name = fr_kv_store_name_of(header->kind, header->parent, header->own);
    const stored_file s = open_record(folder, &name);
    const bool is_there = s.is_whole && s.header.size == header->size;
    if (is_there) futimens(s.file.descriptor, NULL);
    close_file(&s);
    return is_there;
}

/* ---- Making room ---- */

void fr_kv_store_unlink(int folder, const fr_kv_store_name *name)
{
    const stored_file s = open_record(folder, name);
    if (s.is_ours) unlinkat(folder, spell(name).text, 0);
    close_file(&s);
}

/* Its writer would hold a lock on it. */
static void remove_if_abandoned(int folder, const char *name)
{
    const stored_file s = open_file(folder, name);
    struct stat info;
    const bool is_empty = s.file.descriptor >= 0 && fstat(s.file.descriptor, &info) == 0 &&
                          S_ISREG(info.st_mode) && info.st_size == 0;
    if ((s.is_ours || is_empty) && flock(s.file.descriptor, LOCK_SH | LOCK_NB) == 0)
        unlinkat(folder, name, 0);
    close_file(&s);
}

/* Sizes alone need no file to be opened, so this also counts others' files with names like ours. */
static void count(fr_kv_store *store, int folder)
{
    DIR *listing = start_listing(folder);
    if (!listing) return;
    store->bytes = store->files = store->added = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        fr_kv_store_name name;
        struct stat info;
        if (is_unfinished(entry->d_name)) remove_if_abandoned(folder, entry->d_name);
        if (!read_name(entry->d_name, &name) ||
            fstatat(folder, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        store->bytes += FR_ROUND_UP((uint64_t)info.st_size, BLOCK);
        store->files++;
    }
    closedir(listing);
}

typedef struct survey {
    int folder;
    fr_evictable *records;
    size_t count;
    size_t capacity;
    bool failed;
} survey;

static bool add_to_survey(void *user, const fr_kv_store_name *name)
{
    survey *all = user;
    all->failed = !FR_RESERVE(all->records, all->capacity, all->count + 1);
    if (all->failed) return false;
    const stored_file s = open_record(all->folder, name);
    fr_file_stamp stamp;
    if (s.is_ours && fr_file_stamp_of(s.file.descriptor, &stamp)) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        all->records[all->count++] = (fr_evictable){
            .name = *name,
            .depth = s.is_whole ? s.header.depth : 0,
            .bytes = FR_ROUND_UP(stamp.size, BLOCK),
            .saves_ms = s.is_whole ? s.header.saves_ms : 0,
            .idle_s = (double)now.tv_sec + ((double)now.tv_nsec - (double)stamp.modified) / 1e9,
        };
    }
    close_file(&s);
    return true;
}

static void evict(fr_kv_store *store, int folder, uint64_t most_bytes)
{
    const size_t most_files = FR_MAX_STORED_FILES - FR_MAX_STORED_FILES / SLACK;
    survey all = {.folder = folder};
    fr_kv_store_visit(folder, add_to_survey, &all);
    if (!all.failed && all.count > 0 && fr_eviction_sort(all.records, all.count)) {
        const fr_evictable *const end = all.records + all.count;
        store->files = all.count;
        store->bytes = store->added = 0;
        for (const fr_evictable *r = all.records; r < end; r++) store->bytes += r->bytes;
        for (const fr_evictable *r = all.records;
             r < end && (store->bytes > most_bytes || store->files > most_files); r++) {
            if (unlinkat(folder, spell(&r->name).text, 0) != 0 && errno != ENOENT) continue;
            store->bytes -= r->bytes;
            store->files--;
        }
    }
    fr_free(all.records);
}

/* The budget, or less where the disk is nearly full. */
static uint64_t limit_of(const fr_kv_store *store, int folder)
{
    const int64_t room = (int64_t)store->bytes + fr_folder_disk_room(folder);
    return FR_MIN(store->budget, (uint64_t)FR_MAX(room, 0));
}

static bool has_room(const fr_kv_store *store, uint64_t limit, uint64_t bytes)
{
    return store->bytes + bytes <= limit && store->files < FR_MAX_STORED_FILES;
}

static void evict_for(fr_kv_store *store, int folder, uint64_t limit, uint64_t bytes)
{
    if (!has_room(store, limit, bytes))
        evict(store, folder, limit - FR_MIN(limit, bytes + limit / SLACK));
}

void fr_kv_store_tidy(fr_kv_store *store, int folder)
{
    count(store, folder);
    evict_for(store, folder, store->budget, 0);
}

static fr_status make_room(fr_kv_store *store, int folder, uint64_t bytes, fr_error *error)
{
    struct rlimit largest; /* past which a write would end the process */
    if (getrlimit(RLIMIT_FSIZE, &largest) == 0 && bytes > largest.rlim_cur)
        return fr_fail(error, FR_ERR_IO, "%s: %s", store->path, strerror(EFBIG));
    if (bytes > store->budget) {
        return fr_fail(error, FR_ERR_LIMIT,
                       "one record needs %" PRIu64 " MiB, which is more than `prefix_cache_mib`",
                       FR_DIV_UP(bytes, 1 << 20));
    }
    if (store->added > store->budget / SLACK) count(store, folder);
    const uint64_t limit = limit_of(store, folder);
    if (bytes <= limit) evict_for(store, folder, limit, bytes);
    if (has_room(store, limit, bytes)) return FR_OK;
    return fr_fail(error, FR_ERR_IO, "%s: the disk is nearly full", store->path);
}

/* ---- Writing ---- */

typedef struct unfinished {
    const char *path; /* of the folder */
    int descriptor;
    spelling name;
} unfinished;

static fr_status append(void *user, const void *bytes, size_t size, fr_error *error)
{
    const unfinished *file = user;
    return fr_write_all(file->descriptor, bytes, size) ? FR_OK : fr_fail_errno(error, file->path);
}

static fr_status begin_file(int folder, unfinished *file, fr_error *error)
{
    static atomic_uint begun;
    do {
        snprintf(file->name.text, sizeof file->name.text, "%08x%08x%s", (unsigned)getpid(), begun++,
                 UNFINISHED);
        file->descriptor =
            openat(folder, file->name.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    } while (file->descriptor < 0 && errno == EEXIST);
    if (file->descriptor < 0) return fr_fail_errno(error, file->path);
    flock(file->descriptor, LOCK_EX | LOCK_NB);
    return FR_OK;
}

/* A regular file with the very name that we have derived is a damaged record. */
static bool is_welcome(int folder, const fr_kv_store_addition *entry, const char *name)
{
    struct stat info;
    if (entry->parent &&
        fstatat(folder, spell(entry->parent).text, &info, AT_SYMLINK_NOFOLLOW) != 0)
        return false;
    return fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) != 0 || S_ISREG(info.st_mode);
}

/* Nothing waits for the disk: what a power cut spoils fails its checksum. */
fr_status fr_kv_store_write(fr_kv_store *store, int folder, const fr_kv_store_addition *entry,
                            fr_error *error)
{
    const fr_kv_header *header = entry->header;
    const fr_kv_store_name own = fr_kv_store_name_of(header->kind, header->parent, header->own);
    const spelling name = spell(&own);
    const uint64_t bytes = FR_ROUND_UP(fr_kv_record_bytes(header->size), BLOCK);
    if (!is_welcome(folder, entry, name.text)) return FR_ERR_CANCELLED;
    FR_TRY(make_room(store, folder, bytes, error));
    if (!is_welcome(folder, entry, name.text)) return FR_ERR_CANCELLED; /* its parent had to go */

    unfinished file = {.path = store->path};
    FR_TRY(begin_file(folder, &file, error));
    fr_status status = fr_kv_record_write(header, entry->payload, append, &file, error);
    if (status == FR_OK && entry->was_steady && !entry->was_steady(entry->user))
        status = FR_ERR_CANCELLED;
    if (status == FR_OK && renameat(folder, file.name.text, folder, name.text) != 0)
        status = errno == ENOENT ? FR_ERR_CANCELLED : fr_fail_errno(error, store->path);
    if (status != FR_OK) unlinkat(folder, file.name.text, 0);
    close(file.descriptor);
    FR_TRY(status);
    store->bytes += bytes;
    store->added += bytes;
    store->files++;
    return FR_OK;
}
