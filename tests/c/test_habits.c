/* What a draft model learns of its target: that it helps, whom it serves, and its files. */
#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/file.h"
#include "draft/neural/habits.h"
#include "draft/neural/neighbours.h"
#include "model/model.h"
#include "sample/noise.h"
#include "support/reciter.h"
#include "support/testing.h"

/* The target goes forwards through the alphabet. The draft models think backwards just as likely,
 * and an answer is too short to come to any letter twice. */
#define FORWARDS "a|b|c|d|e|f|g|h|i|j|k|l|m|n|o|p|q|r|s|t|u|v|w|x|y|z"
#define BACKWARDS "y|x|w|v|u|t|s|r|q|p|o|n|m|l|k|j|i|h|g|f|e|d|c|b"

enum { ANSWER = 21, FEW = 3, MOST = 9 }; /* right guesses, of 10 at best */

static fr_model *target;
static fr_model *sibling;
static fr_model *stranger; /* with another tokenizer */
static char warning[512];

static int set_up(void **state)
{
    (void)state;
    target = reciter_open((reciter){"target.gguf", .tokens = FORWARDS});
    sibling = reciter_open((reciter){"sibling.gguf", .tokens = FORWARDS "|" BACKWARDS});
    stranger = reciter_open((reciter){"stranger.gguf", .tokens = "1|2|3|" FORWARDS "|" BACKWARDS});
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fr_model_close(target);
    fr_model_close(sibling);
    fr_model_close(stranger);
    return 0;
}

static void note_warning(void *user, const char *text)
{
    (void)user;
    snprintf(warning, sizeof warning, "%s", text);
}

static fr_engine_options drafting_with(const fr_model *draft, const char *cache)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.threads = 1;
    options.spec = "model";
    options.draft_model = draft;
    options.draft_min = options.draft_max = 1;
    options.ngram_dynamic = cache ? scratch_path(cache) : NULL;
    options.log = note_warning;
    return options;
}

static fr_engine *start(fr_engine_options options)
{
    fr_error error;
    fr_engine *engine = NULL;
    *warning = '\0';
    assert_ok(fr_engine_create(target, &options, &engine, &error));
    return engine;
}

static size_t right_guesses(fr_engine *engine, uint64_t owner, float temperature)
{
    fr_error error;
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = ANSWER;
    options.temperature = temperature;
    options.seed = 1;
    options.owner = owner;
    fr_tokens prompt;
    assert_ok(fr_tokenize(fr_model_tokenizer(target), "ab", 2, 0, &prompt, &error));
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, prompt.ids, prompt.count, &options, &request, &error));
    while (fr_engine_busy(engine)) assert_ok(fr_engine_step(engine, &error));
    assert_string_equal(fr_request_result(request)->text, "cdefghijklmnopqrstuvw");
    const size_t accepted = fr_request_result(request)->drafts_accepted;
    fr_request_free(request);
    fr_tokens_free(&prompt);
    return accepted;
}

/* In an engine of its own, which then saves. */
static size_t right_guesses_with(fr_engine_options options, uint64_t owner)
{
    fr_error error;
    fr_engine *engine = start(options);
    const size_t right = right_guesses(engine, owner, 0);
    assert_ok(fr_engine_save(engine, &error));
    fr_engine_free(engine);
    return right;
}

/* Returns how many there are, and leaves the first in `path`. */
static size_t find_files(const char *pattern, char path[512])
{
    glob_t found;
    if (glob(scratch_path(pattern), 0, NULL, &found) != 0) return 0;
    snprintf(path, 512, "%s", found.gl_pathv[0]);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void it_learns_what_the_target_prefers(void **state)
{
    (void)state;
    for (int run = 0; run < 4; run++) {
        const float temperature = run & 2 ? 0.7F : 0;
        fr_engine *engine = start(drafting_with(run & 1 ? stranger : sibling, NULL));
        assert_true(right_guesses(engine, 0, temperature) < MOST);
        right_guesses(engine, 0, temperature);
        assert_true(right_guesses(engine, 0, temperature) >= MOST);
        fr_engine_free(engine);
    }
}

static void one_owner_teaches_no_other(void **state)
{
    (void)state;
    fr_engine_options options = drafting_with(stranger, NULL);
    options.owners = (uint64_t[]){5, 6};
    options.owner_count = 2;
    fr_engine *engine = start(options);
    const size_t untaught = right_guesses(engine, 7, 0);
    assert_true(untaught <= FEW);
    assert_int_equal(right_guesses(engine, 7, 0), untaught); /* who is not listed */
    assert_int_equal(right_guesses(engine, 5, 0), untaught);
    assert_true(right_guesses(engine, 5, 0) >= MOST);
    assert_int_equal(right_guesses(engine, 7, 0), untaught);
    assert_int_equal(right_guesses(engine, 6, 0), untaught);
    fr_engine_free(engine);
}

static void an_isolated_request_teaches_nothing(void **state)
{
    (void)state;
    fr_error error;
    char path[512];
    fr_engine_options options = drafting_with(sibling, "isolated");
    options.isolate = true;
    fr_engine *engine = start(options);
    for (int again = 0; again < 3; again++) assert_true(right_guesses(engine, 0, 0) <= FEW);
    assert_ok(fr_engine_save(engine, &error));
    fr_engine_free(engine);
    assert_int_equal(find_files("isolated*", path), 0);

    right_guesses_with(drafting_with(sibling, "isolated"), 0);
    assert_true(right_guesses_with(options, 0) >= MOST); /* but a file is still read */
}

static void each_owner_and_pair_of_models_has_a_private_file(void **state)
{
    (void)state;
    for (int run = 0; run < 4; run++) {
        fr_engine_options options = drafting_with(run & 1 ? stranger : sibling, "kept");
        options.owners = (uint64_t[]){5, 6};
        options.owner_count = 2;
        assert_true(right_guesses_with(options, 5 + run / 2) <= FEW);
        assert_true(right_guesses_with(options, 5 + run / 2) >= MOST);
        assert_string_equal(warning, "");
    }
    char path[512];
    assert_int_equal(find_files("kept*", path), 4);
    assert_int_equal(find_files("kept.0000000000000005.*.habits", path), 2);
    struct stat info;
    assert_true(stat(path, &info) == 0 && (info.st_mode & 0777) == 0600);
}

static void write_file(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    assert_true(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void a_bad_file_costs_only_what_was_learned(void **state)
{
    (void)state;
    static const struct {
        size_t flipped; /* a byte */
        size_t cut;     /* from the end */
        const char *words;
        bool replaced;
    } CASES[] = {
        {100, 0, "wrong checksum", true}, {100, 1, "its size", true},
        {16, 0, "wrong checksum", true},  {0, 0, "not a file of habits", false},
        {9, 0, "has version 257", false},
    };
    fr_error error;
    const fr_engine_options options = drafting_with(sibling, "bad");
    right_guesses_with(options, 0);
    char path[512];
    assert_int_equal(find_files("bad*", path), 1);
    fr_text good;
    assert_ok(fr_read_bytes(path, 1 << 20, &good, &error));
    for (size_t i = 0; i < FR_COUNT_OF(CASES); i++) {
        good.data[CASES[i].flipped] ^= 1;
        write_file(path, good.data, good.size - CASES[i].cut);
        assert_true(right_guesses_with(options, 0) <= FEW);
        assert_true(strstr(warning, path) && strstr(warning, CASES[i].words));
        fr_text now;
        assert_ok(fr_read_bytes(path, 1 << 20, &now, &error));
        assert_int_equal(now.size, good.size);
        assert_int_equal(memcmp(now.data, good.data, now.size) == 0, !CASES[i].replaced);
        good.data[CASES[i].flipped] ^= 1;
        if (CASES[i].replaced) assert_memory_equal(now.data, good.data, now.size);
        fr_text_free(&now);
    }

    right_guesses_with(drafting_with(stranger, "other"), 0);
    assert_int_equal(find_files("other*", path), 1);
    write_file(path, good.data, good.size);
    assert_true(right_guesses_with(drafting_with(stranger, "other"), 0) <= FEW);
    assert_non_null(strstr(warning, "other models"));
    fr_text_free(&good);
}

static void they_are_saved_even_if_the_ngram_cache_is_not(void **state)
{
    (void)state;
    fr_engine_options options = drafting_with(sibling, "spoiled");
    options.spec = "ngram,model";
    fr_engine *engine = start(options);
    right_guesses(engine, 0, 0);
    scratch_file("spoiled", "some other file", 15);
    fr_error error;
    assert_int_not_equal(fr_engine_save(engine, &error), FR_OK);
    fr_engine_free(engine);
    char path[512];
    assert_int_equal(find_files("spoiled.*.habits", path), 1);
}

/* In MiB. */
static uint64_t least_budget(fr_engine_options options)
{
    const uint64_t usual = target->plan.budget[FR_HOST];
    options.context = 64;
    uint64_t mib = 0;
    fr_engine *engine = NULL;
    do target->plan.budget[FR_HOST] = ++mib << 20;
    while (fr_engine_create(target, &options, &engine, NULL) == FR_ERR_LIMIT);
    assert_non_null(engine);
    fr_engine_free(engine);
    target->plan.budget[FR_HOST] = usual;
    return mib;
}

static void lessons_that_have_a_file_count_whole_against_the_budget(void **state)
{
    (void)state;
    const uint64_t without = least_budget(drafting_with(sibling, NULL));
    assert_in_range(least_budget(drafting_with(sibling, "budgeted")) - without, 4, 6);
}

static fr_lessons numbered(uint32_t first, uint32_t end, size_t limit)
{
    fr_lessons ring = {.limit = limit};
    for (uint32_t i = first; i < end; i++)
        assert_true(fr_lessons_add(&ring, &(fr_signature){{(int8_t)i}}, &(fr_lesson){{{i, 1}}}));
    return ring;
}

/* Each has read the full file, and then learned a few more. */
static void a_full_file_has_room_for_what_two_processes_learned(void **state)
{
    (void)state;
    enum { MORE = 10, PROCESSES = 2 };
    fr_error error;
    const char *path = scratch_path("full");
    for (uint32_t i = 0; i < PROCESSES; i++) {
        fr_lessons ring = numbered(0, FR_MAX_LESSONS, FR_MAX_LESSONS);
        fr_lessons more =
            numbered(FR_MAX_LESSONS + i * MORE, FR_MAX_LESSONS + (i + 1) * MORE, MORE);
        for (uint32_t n = 0; n < MORE - 3 * i; n++) /* the second has pushed out fewer */
            assert_true(fr_lessons_add(&ring, &more.signatures[n], &more.lessons[n]));
        assert_ok(fr_lessons_update(&ring, path, &error));
        fr_lessons_free(&more);
        fr_lessons_free(&ring);
    }
    fr_lessons saved = {.limit = FR_MAX_LESSONS};
    assert_ok(fr_lessons_read(&saved, path, &error));
    size_t learned = 0;
    for (size_t n = 0; n < saved.count; n++)
        learned += saved.lessons[n].shifts->token >= FR_MAX_LESSONS;
    assert_int_equal(learned, PROCESSES * MORE - 3);
    fr_lessons_free(&saved);
}

static void processes_that_share_a_file_keep_each_others_newest_lessons(void **state)
{
    (void)state;
    static const struct {
        uint32_t first, end;
        size_t limit;
        uint32_t oldest, count; /* in the file, afterwards */
    } SAVES[] = {
        {0, 10, 4, 6, 4},
        {8, 20, 100, 6, 14},
        {6, 12, 100, 6, 14},
        {20, FR_MAX_LESSONS + 10, FR_MAX_LESSONS, 10, FR_MAX_LESSONS},
    };
    fr_error error;
    const char *path = scratch_path("shared");
    for (size_t i = 0; i < FR_COUNT_OF(SAVES); i++) {
        fr_lessons ring = numbered(SAVES[i].first, SAVES[i].end, SAVES[i].limit);
        assert_ok(fr_lessons_update(&ring, path, &error));
        fr_lessons saved = {.limit = FR_MAX_LESSONS};
        assert_ok(fr_lessons_read(&saved, path, &error));
        assert_int_equal(saved.count, SAVES[i].count);
        for (size_t n = 0; n < saved.count; n++)
            assert_int_equal(saved.lessons[n].shifts->token, SAVES[i].oldest + n);
        fr_lessons_free(&saved);
        fr_lessons_free(&ring);
    }
}

/* Equal signatures make the covariance singular, and a file may hold any bytes. */
static void lessons_that_say_the_same_count_once(void **state)
{
    (void)state;
    static const int8_t VALUES[] = {0, 16, INT8_MIN, INT8_MAX};
    static const size_t POSITIONS[2 * FR_NEIGHBOURS];
    for (size_t run = 0; run < 2 * FR_COUNT_OF(VALUES); run++) {
        fr_signature same;
        memset(same.values, VALUES[run / 2], sizeof same.values);
        fr_lessons ring = {.limit = FR_COUNT_OF(POSITIONS)};
        const fr_lessons none = {0};
        while (ring.count < ring.limit) {
            assert_true(fr_lessons_add(&ring, &same, &(fr_lesson){0}));
            const fr_neighbours near =
                fr_neighbours_of(&same, 0, run & 1 ? &ring : &none, POSITIONS, &ring);
            float total = 0;
            for (size_t i = 0; i < near.count; i++) total += near.weights[i];
            assert_true(fabsf(total - 1) < 0.05F);
        }
        fr_lessons_free(&ring);
    }
}

static float scatter(uint64_t stream, size_t i)
{
    return 3 * (float)fr_gumbel(fr_noise_mix(stream, i));
}

/* Shows one row over and over, and returns the largest correction at the end. The target adds a
 * fixed pattern to the draft model's logits, or else new noise each time. Some rows are broken. */
static float correction_after(bool noisy)
{
    enum { SIZE = 60, ROWS = 600 }; /* so few that all are compared */
    static const float BROKEN[] = {NAN, INFINITY, -INFINITY, 3e38F};
    fr_error error;
    const fr_engine_options options = drafting_with(sibling, NULL);
    fr_habits habits = {0};
    assert_ok(fr_habits_init(&habits, &(fr_draft_setup){target, .options = &options}, &error));
    fr_candidates scratch;
    assert_ok(fr_candidates_init(&scratch, NULL, SIZE, &error));
    fr_draft_vocabulary vocabulary = {.vocabulary = SIZE, .columns = SIZE};
    fr_tree tree;
    fr_tree_start(&tree, 0, 1);
    float ours[SIZE];
    float theirs[SIZE];
    float hidden[1024];
    const fr_draft_outcome outcome = {.rows = 1,
                                      .tree = &tree,
                                      .order = (uint8_t[]){0},
                                      .scored = 1,
                                      .logits = &(fr_logits){.values = theirs}};
    fr_draft_job job = {&(fr_draft_request){0}, .tree = &tree, .outcome = &outcome};
    const fr_draft_row row = {&job, 0, hidden, &(fr_logits){.values = ours}, &vocabulary, &scratch};
    fr_own_habits *own = NULL;
    fr_habit_trust trust = {0};
    float largest = 0;
    for (size_t n = 0; n < ROWS; n++, job.text.count++) {
        for (size_t i = 0; i < FR_COUNT_OF(hidden); i++) hidden[i] = 1;
        for (size_t i = 0; i < SIZE; i++) {
            ours[i] = scatter(0, i);
            theirs[i] = ours[i] + scatter(noisy ? n + 1 : 1, i);
        }
        const bool broken = n < 3 * FR_COUNT_OF(BROKEN);
        if (broken) (float *[]){ours, theirs, hidden}[n % 3][n] = BROKEN[n / 3];
        fr_habits_begin(own);
        const float *amended = fr_habits_amend(&habits, &own, &trust, &row).values;
        largest = 0;
        for (size_t i = 0; i < SIZE && !broken; i++) {
            assert_true(isfinite(amended[i]));
            largest = fmaxf(largest, fabsf(amended[i] - ours[i] - (amended[0] - ours[0])));
        }
        fr_habits_learn(&habits, own, &trust, &job, &scratch, &vocabulary);
    }
    fr_habits_finish(&habits, own);
    fr_candidates_free(&scratch);
    fr_habits_free(&habits);
    return largest;
}

static void corrections_fade_where_they_predict_nothing(void **state)
{
    (void)state;
    const float useful = correction_after(false);
    const float useless = correction_after(true);
    assert_true(useful > 5 && useless < useful / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_learns_what_the_target_prefers),
        cmocka_unit_test(one_owner_teaches_no_other),
        cmocka_unit_test(an_isolated_request_teaches_nothing),
        cmocka_unit_test(each_owner_and_pair_of_models_has_a_private_file),
        cmocka_unit_test(a_bad_file_costs_only_what_was_learned),
        cmocka_unit_test(lessons_that_have_a_file_count_whole_against_the_budget),
        cmocka_unit_test(lessons_that_say_the_same_count_once),
        cmocka_unit_test(corrections_fade_where_they_predict_nothing),
        cmocka_unit_test(they_are_saved_even_if_the_ngram_cache_is_not),
        cmocka_unit_test(a_full_file_has_room_for_what_two_processes_learned),
        cmocka_unit_test(processes_that_share_a_file_keep_each_others_newest_lessons),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
