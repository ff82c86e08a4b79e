#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"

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
    fr_file_stamp(file, &info);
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

void fr_file_close(fr_file *file)
{
    if (!file) return;
    fr_file_unmap(file);
    if (file->descriptor >= 0) close(file->descriptor);
    fr_free(file->path);
    fr_free(file);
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
