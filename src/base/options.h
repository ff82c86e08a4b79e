/* options.h - public option structs, whose size depends on the caller's release. */
#pragma once

#include "base/error.h"

/* The body of an _init function: writes as much of `defaults` as the caller's struct holds. */
void fr_options_init(void *options, size_t size, const void *defaults, size_t defaults_size);

/* Lays the caller's struct, which may be NULL or shorter, over `own`, which holds the defaults. */
fr_status fr_options_read(void *own, size_t own_size, const void *given, fr_error *error);
