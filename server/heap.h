/* heap.h - keeps what the process holds close to what its requests' quotas count. */
#pragma once

#include <stddef.h>

/* Call it before starting any thread. */
void tune_heap(void);

/* Call it after freeing this many bytes in small pieces, as those of a body are. */
void trim_heap(size_t freed);
