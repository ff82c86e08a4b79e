/* order.h - which samplers a request's list runs. */
#pragma once

#include "forerun.h"

/* Whether the options turn on the built-in sampler of this name, and yet it does not run, because
 * `samplers` lacks it or Mirostat replaces it. */
bool fr_sampler_is_skipped(const fr_request_options *options, const char *name);
