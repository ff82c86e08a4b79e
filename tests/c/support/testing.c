#include "support/testing.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"

void check_ok(fr_status found, const fr_error *error, const char *file, int line)
{
    if (found != FR_OK) fail_msg("%s:%d: %s", file, line, error->message);
}

void check_fails(fr_status found, const fr_error *error, fr_status status, const char *words,
                 const char *file, int line)
{
    if (found == FR_OK) fail_msg("%s:%d: succeeded, expected \"%s\"", file, line, words);
    if (found != status || !strstr(error->message, words)) {
        fail_msg("%s:%d: status %d \"%s\", expected %d \"%s\"", file, line, found, error->message,
                 status, words);
    }
}

static char folder[PATH_MAX];
static fr_arena paths;

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void remove_folder(void)
{
    nftw(folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    fr_arena_free(&paths);
}

const char *scratch_path(const char *name)
{
    if (!paths.total) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/forerun-test-XXXXXX", parent ? parent : "/tmp");
        assert_non_null(mkdtemp(folder));
        atexit(remove_folder);
    }
    const size_t size = strlen(folder) + 1 + strlen(name) + 1;
    char *path = fr_arena_alloc(&paths, size, 1);
    assert_non_null(path);
    snprintf(path, size, "%s/%s", folder, name);
    return path;
}

const char *scratch_file(const char *name, const void *bytes, size_t size)
{
    const char *path = scratch_path(name);
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    assert_int_equal(fclose(file), 0);
    return path;
}
