#include "base/thread.h"

#include <string.h>

enum { STACK_BYTES = 8 << 20 };

fr_status fr_thread_start(pthread_t *thread, void *(*run)(void *), void *user, fr_error *error)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    const int failure = pthread_create(thread, &attributes, run, user);
    pthread_attr_destroy(&attributes);
    if (!failure) return FR_OK;
    return fr_fail(error, FR_ERR_MEMORY, "cannot start a thread: %s", strerror(failure));
}
