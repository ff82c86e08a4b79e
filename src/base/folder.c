#include "base/folder.h"

#include <errno.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/system.h"

enum { MOST_LEFT_FREE = 1 << 30 }; /* of a disk, or a twentieth if that is less */

fr_status fr_expand_home(const char *path, char expanded[PATH_MAX], fr_error *error)
{
    const bool is_at_home = path[0] == '~' && (!path[1] || path[1] == '/');
    const char *home = is_at_home ? getenv("HOME") : "";
    struct passwd entry, *found = NULL;
    char strings[4096];
    if (is_at_home && !(home && *home)) {
        if (getpwuid_r(getuid(), &entry, strings, sizeof strings, &found) != 0 || !found)
            return fr_fail(error, FR_ERR_NOT_FOUND, "%s: there is no home folder; set HOME", path);
        home = found->pw_dir;
    }
    if (snprintf(expanded, PATH_MAX, "%s%s", home, path + is_at_home) < PATH_MAX) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT, "%.100s...: the path is too long", path);
}

static fr_status find_or_make(const char *path, fr_error *error)
{
    struct stat info;
    if (lstat(path, &info) != 0) {
        FR_TRY(fr_make_folders_above(path, error));
        return mkdir(path, S_IRWXU) == 0 || errno == EEXIST ? FR_OK : fr_fail_errno(error, path);
    }
    if (S_ISLNK(info.st_mode) && info.st_uid != geteuid() && info.st_uid != 0)
        return fr_fail(error, FR_ERR_ARGUMENT, "%s: is a link that another user made", path);
    if (stat(path, &info) != 0) return fr_fail_errno(error, path);
    return S_ISDIR(info.st_mode) ? FR_OK
                                 : fr_fail(error, FR_ERR_ARGUMENT, "%s: is not a folder", path);
}

fr_status fr_folder_make(const char *path, char absolute[PATH_MAX], fr_error *error)
{
    if (!*path) return fr_fail(error, FR_ERR_ARGUMENT, "the folder's name is empty");
    char named[PATH_MAX];
    FR_TRY(fr_expand_home(path, named, error));
    for (size_t size = strlen(named); size > 1 && named[size - 1] == '/';) named[--size] = '\0';
    FR_TRY(find_or_make(named, error));
    return realpath(named, absolute) ? FR_OK : fr_fail_errno(error, named);
}

int64_t fr_folder_disk_room(int folder)
{
    const fr_disk disk = fr_disk_of(folder);
    if (disk.size == 0) return INT64_MAX / 2;
    const uint64_t kept = FR_MIN(MOST_LEFT_FREE, disk.size / 20);
    return (int64_t)FR_MIN(disk.available, INT64_MAX / 2) - (int64_t)kept;
}
