/* lessons.h - the last rows at which a draft model's logits were compared with its target's, and
 * their files. docs/reference/formats.md has the format. */
#pragma once

#include "base/error.h"

enum {
    FR_LESSONS_VERSION = 1,
    FR_MAX_LESSONS = 8192,
    FR_SIGNATURE_SIZE = 64,
    FR_SIGNATURE_LENGTH = 127,
    FR_LESSON_SHIFTS = 128,
    FR_SHIFT_STEPS = 8, /* in a unit of logits */
};

/* The direction of the draft model's last hidden state, in fewer dimensions. */
typedef struct fr_signature {
    int8_t values[FR_SIGNATURE_SIZE];
} fr_signature;

/* How much better the target liked one of the draft model's tokens. */
typedef struct fr_shift {
    uint32_t token : 24;
    int32_t steps : 8;
} fr_shift;

typedef struct fr_lesson {
    fr_shift shifts[FR_LESSON_SHIFTS]; /* up to the first of 0 steps */
} fr_lesson;

enum { FR_LESSON_BYTES = sizeof(fr_signature) + sizeof(fr_lesson) };

/* A ring. Start from the limit, and zeros. */
typedef struct fr_lessons {
    size_t limit;
    uint64_t models; /* a hash of the two that they are about */
    size_t count;
    size_t next;              /* the place that is written next */
    fr_signature *signatures; /* apart, so that a search reads nothing else */
    fr_lesson *lessons;
} fr_lessons;

/* Once it is full, the oldest goes. False when out of memory. */
bool fr_lessons_add(fr_lessons *ring, const fr_signature *signature, const fr_lesson *lesson);
bool fr_lessons_add_all(fr_lessons *ring, const fr_lessons *more);

/* Leaves it empty. */
void fr_lessons_free(fr_lessons *ring);

/* Adds a file's, if there is one. A damaged one is FR_ERR_MALFORMED, and one of another kind,
 * version or pair of models FR_ERR_UNSUPPORTED. Neither adds anything. */
fr_status fr_lessons_read(fr_lessons *ring, const char *path, fr_error *error);
fr_status fr_lessons_parse(fr_lessons *ring, const uint8_t *bytes, size_t size, fr_error *error);

/* Replaces the file at once, with one that only its owner can read. What other processes have
 * saved there is kept, as far as there is room. A file that cannot be read is left alone, unless
 * that is because it is damaged. */
fr_status fr_lessons_update(const fr_lessons *ring, const char *path, fr_error *error);
