/* habits.c - what a draft model has learned. An input is a file, whose checksum is put right first
 * unless its last byte is 1. */
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/file.h"
#include "draft/neural/lessons.h"
#include "models.h"
#include "support/testing.h"

enum { RING_LIMIT = 3, ANSWER = 3, MODELS_AT = 16 };

static struct {
    const char *cache;
    char *path; /* that an engine reads beside that cache */
    uint64_t models;
    uint64_t answer;
    fr_text learned;
} known;

/* Returns the hash of an answer. */
static uint64_t generate(bool learns)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.sequences = 1;
    options.spec = "model";
    options.draft_model = fuzz_model();
    options.draft_min = options.draft_max = 2;
    options.ngram_dynamic = known.cache;
    options.isolate = !learns;
    return fuzz_answer(options, ANSWER);
}

static void learn_once(void)
{
    if (known.path) return;
    known.cache = scratch_path("learned");
    known.answer = generate(true);
    glob_t found;
    REQUIRE(glob(scratch_path("learned.*.habits"), 0, NULL, &found) == 0);
    known.path = fr_strdup(found.gl_pathv[0]);
    globfree(&found);
    REQUIRE(fr_read_bytes(known.path, 1 << 20, &known.learned, NULL) == FR_OK);
    memcpy(&known.models, known.learned.data + MODELS_AT, sizeof known.models);
}

static void write_and_read_back(const fr_lessons *ring)
{
    fr_lessons again = {.limit = FR_MAX_LESSONS, .models = known.models};
    REQUIRE(fr_lessons_update(ring, known.path, NULL) == FR_OK);
    REQUIRE(fr_lessons_read(&again, known.path, NULL) == FR_OK);
    REQUIRE(FR_MIN(again.count, RING_LIMIT) == ring->count);
    fr_lessons_free(&again);
}

static bool run(fuzz_input input)
{
    learn_once();
    char *bytes = fuzz_exact_copy(input);
    if (input.size >= 16 && bytes[input.size - 1] != 1) {
        const uint64_t checksum = XXH3_64bits(bytes, input.size - sizeof checksum);
        memcpy(bytes + input.size - sizeof checksum, &checksum, sizeof checksum);
    }
    fr_lessons ring = {.limit = RING_LIMIT, .models = known.models};
    fr_error error;
    const bool read = SUCCEEDS(fr_lessons_parse(&ring, (uint8_t *)bytes, input.size, &error));
    REQUIRE(read || ring.count == 0);
    if (read && fuzz_hash(input) >> 32 & 1) {
        fuzz_write_file(known.path, (fuzz_input){bytes, input.size});
        REQUIRE(generate(false) == known.answer);
        write_and_read_back(&ring);
    }
    fr_lessons_free(&ring);
    fr_free(bytes);
    return read;
}

static void make_seeds(fuzz_corpus *corpus)
{
    learn_once();
    fuzz_add(corpus, known.learned.data, known.learned.size);
    fr_lessons ring = {.limit = 2 * RING_LIMIT, .models = known.models};
    fr_lesson lesson;
    for (uint32_t i = 0; i < ring.limit; i++) {
        for (uint32_t s = 0; s < FR_LESSON_SHIFTS; s++)
            lesson.shifts[s] = (fr_shift){3 * s + i, s % 2 ? INT8_MAX : INT8_MIN};
        REQUIRE(fr_lessons_add(&ring, &(fr_signature){{(int8_t)i}}, &lesson));
        if (i % RING_LIMIT) continue;
        remove(known.path);
        REQUIRE(fr_lessons_update(&ring, known.path, NULL) == FR_OK);
        fuzz_add_file(corpus, known.path);
    }
    fr_lessons_free(&ring);
}

const fuzz_target FUZZ_HABITS = {"habits", run, make_seeds, 300};
