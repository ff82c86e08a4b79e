#include "base/file_direct.h"

#include <assert.h>
#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/platform.h"

void fr_direct_open(fr_direct_file *direct, const fr_file *file)
{
    direct->file = file;
    direct->descriptor = fr_open_uncached(file->path);
    /* By now the path may name another file. */
    struct stat own;
    struct stat first;
    const bool same = direct->descriptor >= 0 && fstat(direct->descriptor, &own) == 0 &&
                      fstat(file->descriptor, &first) == 0 && own.st_dev == first.st_dev &&
                      own.st_ino == first.st_ino;
    if (same) fr_keep_access_time(direct->descriptor);
    atomic_init(&direct->refused, !same);
}

void fr_direct_close(fr_direct_file *direct)
{
    if (direct->descriptor >= 0) close(direct->descriptor);
}

size_t fr_direct_room(size_t size)
{
    return FR_ROUND_UP(size, FR_DIRECT_BLOCK) + FR_DIRECT_BLOCK;
}

/* The last block of a file comes short, and `needed` then ends before it does. */
static bool read_blocks(fr_direct_file *direct, uint64_t start, size_t needed, uint8_t *room)
{
    const size_t whole = FR_ROUND_UP(needed, FR_DIRECT_BLOCK);
    for (size_t done = 0; done < needed;) {
        const ssize_t count =
            pread(direct->descriptor, room + done, whole - done, (off_t)(start + done));
        if (count < 0 && errno == EINTR) continue;
        if (count < 0 && errno == EINVAL) direct->refused = true;
        if (count <= 0) return false;
        done += (size_t)count;
        if (done < needed && done % FR_DIRECT_BLOCK != 0) return false;
    }
    return true;
}

fr_status fr_direct_read(fr_direct_file *direct, uint64_t offset, size_t size, uint8_t *room,
                         const uint8_t **bytes, fr_error *error)
{
    assert((uintptr_t)room % FR_DIRECT_BLOCK == 0);
    const size_t lead = offset % FR_DIRECT_BLOCK;
    *bytes = room + lead;
    if (!direct->refused && read_blocks(direct, offset - lead, lead + size, room)) return FR_OK;
    /* An ordinary read either succeeds or names the cause. */
    return fr_file_read(direct->file, offset, room + lead, size, error);
}
