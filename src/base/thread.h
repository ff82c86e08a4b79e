/* thread.h - threads for work on users' input. */
#pragma once

#include <pthread.h>

#include "base/error.h"

/* Its stack is deep enough for nested templates and grammars, whatever the system's default. */
fr_status fr_thread_start(pthread_t *thread, void *(*run)(void *), void *user, fr_error *error);
