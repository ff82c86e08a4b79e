/* file.h - the one seam through which the library reads and writes files. Errors name the path. */
#pragma once

#include "base/buffer.h"

/* What errors call a NULL path. */
#define FR_STANDARD_INPUT "standard input"

/* Changes whenever a file's content does. Times are in nanoseconds. */
typedef struct fr_file_stamp {
    uint64_t device;
    uint64_t inode;
    uint64_t size;
    uint64_t modified;
    uint64_t noted;
} fr_file_stamp;

typedef struct fr_file {
    char *path;
    int descriptor;
    uint64_t size;
    const uint8_t *mapping; /* NULL until fr_file_map */
    fr_file_stamp opened;

    /* For fr_file_check */
    struct fr_mapping_guard *guard;
    uint64_t modified; /* in nanoseconds */
    uint64_t noted;    /* the time of its last change of any kind */
    uint64_t samples;  /* a hash of some of its bytes, */
    bool watched;      /* if this is set */
    bool changed;
} fr_file;

/* Reports errno as "<path>: <cause>", with the status that fits the cause. Never FR_OK. */
fr_status fr_fail_errno(fr_error *error, const char *path);

/* What a path leads to. All is zero if that is nothing, or nothing that we may see. */
typedef struct fr_path_info {
    bool exists;
    bool is_folder;
    bool is_regular;
    unsigned permissions;
    uint64_t device;
    uint64_t inode;
} fr_path_info;

/* Fails if the system cannot tell, so that a failing disk never passes for a missing file. */
fr_status fr_path_look(const char *path, fr_path_info *info, fr_error *error);
bool fr_path_infos_meet(const fr_path_info *a, const fr_path_info *b);

/* These three are false if it cannot tell: they suit choices where a wrong one loses nothing. */
bool fr_path_exists(const char *path);
bool fr_path_is_folder(const char *path);
bool fr_path_is_regular(const char *path);

/* Whether both lead to one existing file. */
bool fr_paths_meet(const char *a, const char *b);

/* "folder/name", for the caller to fr_free. NULL when out of memory. */
char *fr_path_join(const char *folder, const char *name);

/* The folder of a file, made from its path in place. Darwin's dirname is not safe in threads. */
const char *fr_path_cut_name(char *path);

/* Opens a regular file for reading. */
fr_status fr_file_open(const char *path, fr_file **file, fr_error *error);
void fr_file_close(fr_file *file);

/* As it is now. False leaves the cause in errno. */
bool fr_file_stamp_of(int descriptor, fr_file_stamp *stamp);

/* Reads exactly `size` bytes. Threads may read one file at once. */
fr_status fr_file_read(const fr_file *file, uint64_t offset, void *bytes, size_t size,
                       fr_error *error);

/* Writes all of `bytes` at the descriptor's position. False leaves the cause in errno. */
bool fr_write_all(int descriptor, const void *bytes, size_t size);

/* Maps the whole file, read-only, until it is closed. A second call does nothing. */
fr_status fr_file_map(fr_file *file, fr_error *error);

/* Fails if the file has been written to since it was opened. Threads may check one file at once. */
fr_status fr_file_check(fr_file *file, fr_error *error);

/* For a file that stays in use: lets the check tell a `touch` from a write. */
fr_status fr_file_watch(fr_file *file, fr_error *error);

/* For every descriptor that reads a watched file, since the check goes by its access time. */
void fr_keep_access_time(int descriptor);

/* Reads a file or a pipe to its end; a NULL path is standard input. More than `limit` bytes is
 * FR_ERR_LIMIT. */
fr_status fr_read_bytes(const char *path, size_t limit, fr_text *bytes, fr_error *error);

/* The same for text as editors save it: see fr_text_decode. */
fr_status fr_read_text(const char *path, size_t limit, fr_text *text, fr_error *error);

/* The same with every line ending in LF. */
fr_status fr_read_lines(const char *path, size_t limit, fr_text *text, fr_error *error);

/* A name may be a slip of the fingers, so this refuses a file that is there unless it is empty or
 * starts with `magic`. `kind` is what such a file is called. */
fr_status fr_check_replaceable(const char *path, const char *magic, const char *kind,
                               fr_error *error);

/* A file that appears under its name whole, or not at all. A link to it stays a link, and a
 * read-only one is refused. */
typedef struct fr_new_file fr_new_file;

fr_status fr_new_file_create(const char *path, fr_new_file **file, fr_error *error);
/* The same for a file that only its owner may read. */
fr_status fr_new_private_file_create(const char *path, fr_new_file **file, fr_error *error);
fr_status fr_new_file_write(fr_new_file *file, const void *bytes, size_t size, fr_error *error);

/* Where what was written lies until it is committed. */
const char *fr_new_file_temporary(const fr_new_file *file);

/* Flushes to disk and renames into place. The file must still be closed. */
fr_status fr_new_file_commit(fr_new_file *file, fr_error *error);

/* Removes what was written, unless it was committed. */
void fr_new_file_close(fr_new_file *file);

fr_status fr_make_folders_above(const char *path, fr_error *error);

/* Waits its turn among the processes that replace files in the folder of `path`, for 30 s at most,
 * since the holder may be stopped. It may return -1, which fr_unlock_folder accepts. */
int fr_lock_folder_of(const char *path);
void fr_unlock_folder(int lock);
