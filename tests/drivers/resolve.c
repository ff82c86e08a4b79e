/* resolve NAME [offline] [refresh] [tokenizer_only] [progress] [cancel_at=BYTES]
 *
 * Prints the path or the message, and exits with 0 or with 100 plus the status. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "forerun.h"

static bool on_progress(void *user, const char *what, uint64_t done, uint64_t total)
{
    fprintf(stderr, "%s\t%" PRIu64 "\t%" PRIu64 "\n", what, done, total);
    return done < *(const uint64_t *)user;
}

int main(int argc, char **argv)
{
    uint64_t cancel_at = UINT64_MAX;
    fr_resolve_options options;
    fr_resolve_options_init(&options, sizeof options);
    options.progress_user = &cancel_at;
    for (int i = 2; i < argc; i++) {
        const char *value = strchr(argv[i], '=');
        options.offline |= strcmp(argv[i], "offline") == 0;
        options.refresh |= strcmp(argv[i], "refresh") == 0;
        options.tokenizer_only |= strcmp(argv[i], "tokenizer_only") == 0;
        if (value) cancel_at = strtoull(value + 1, NULL, 10);
        if (value || strcmp(argv[i], "progress") == 0) options.progress = on_progress;
    }

    fr_text path;
    fr_error error;
    const fr_status status = fr_resolve(argv[1], &options, &path, &error);
    puts(status == FR_OK ? path.data : error.message);
    fr_text_free(&path);
    return status == FR_OK ? 0 : 100 + (int)status;
}
