/* platform.h - where Linux and Darwin differ, for the rest of base/ alone. */
#pragma once

#include "base/system.h"

#ifdef __APPLE__
/* Its CLOCK_MONOTONIC counts whole microseconds, and runs on while the machine sleeps. */
#define FR_STEADY_CLOCK CLOCK_UPTIME_RAW
/* On ARM64 it reports every bus error as one of alignment. */
#define FR_IS_MISSING_PAGE(code) ((code) == BUS_ADRERR || (code) == BUS_ADRALN)
#define st_atim st_atimespec
#define st_ctim st_ctimespec
#define st_mtim st_mtimespec
#else
#define FR_STEADY_CLOCK CLOCK_MONOTONIC
#define FR_IS_MISSING_PAGE(code) ((code) == BUS_ADRERR)
#endif

/* What this process has taken of each limit. */
fr_ulimits fr_ulimits_used(void);

/* A descriptor whose reads pass the system's cache by, or -1. */
int fr_open_uncached(const char *path);
