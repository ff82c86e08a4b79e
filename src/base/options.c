#include "base/options.h"

#include <string.h>

#include "base/alloc.h"

/* Every struct of options starts with its size. One far past this was never initialised. */
enum { LARGEST_OPTIONS = 4096 };

void fr_options_init(void *options, size_t size, const void *defaults, size_t defaults_size)
{
    if (!options || size < sizeof size) return;
    memset(options, 0, size);
    memcpy(options, defaults, FR_MIN(size, defaults_size));
    memcpy(options, &size, sizeof size);
}

fr_status fr_options_read(void *own, size_t own_size, const void *given, fr_error *error)
{
    if (!given) return FR_OK;
    size_t size;
    memcpy(&size, given, sizeof size);
    if (size < sizeof size || size > LARGEST_OPTIONS) {
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "the options have size %zu; fill them with their _init function first",
                       size);
    }
    for (size_t i = own_size; i < size; i++) {
        if (((const char *)given)[i]) {
            return fr_fail(error, FR_ERR_UNSUPPORTED,
                           "an option is set that is newer than forerun " FR_VERSION);
        }
    }
    memcpy(own, given, FR_MIN(size, own_size));
    memcpy(own, &own_size, sizeof own_size);
    return FR_OK;
}
