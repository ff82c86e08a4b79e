/* float_modes.h - keeps the host program's rounding and denormal modes out of our results. */
#pragma once

#include <fenv.h>

/* Returns the caller's modes, for fesetenv to put back. */
static inline fenv_t fr_use_default_float_modes(void)
{
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    return callers;
}
