/* mutate.h - small seeded changes to valid inputs. */
#pragma once

#include "fuzz.h"

/* Gives a member of some JSON object in `text` an odd value or one from `other`, or puts a member
 * of `other` before it. Changes to bytes would mostly just break the syntax. False if either has
 * no member. */
bool fuzz_mutate_member(fr_buffer *text, fuzz_input other, uint64_t *random);

/* One of the corpus's inputs with a few changes, for the caller to free. */
fr_buffer fuzz_mutate(const fuzz_corpus *corpus, uint64_t *random);
