/* mutate.h - small seeded changes to valid inputs. */
#pragma once

#include "fuzz.h"

/* One of the corpus's inputs with a few changes, for the caller to free. */
fr_buffer fuzz_mutate(const fuzz_corpus *corpus, uint64_t *random);
