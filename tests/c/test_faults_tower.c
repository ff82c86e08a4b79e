/* A vision tower's bits, however it is run and whatever fails on the way. */
#include "base/alloc.h"
#include "support/faults.h"
#include "support/testing.h"
#include "support/tiny_model.h"
#include "support/tiny_tower.h"

static void no_tier_thread_or_step_changes_a_bit(void **state)
{
    (void)state;
    static const size_t STEPS[] = {1, 7, 64, 100};
    const tiny_tower *tower;
    fr_error error;
    for (size_t i = 0; (tower = tiny_tower_at(i)); i++) {
        fr_model *portable = tiny_model_open_family(tower->model, "portable", NULL);
        fr_model *fastest = tiny_model_open_family(tower->model, NULL, NULL);
        uint64_t expected, found;
        assert_ok(tiny_tower_digest(portable, tower, 1, 0, &expected, &error));
        for (size_t k = 0; k < FR_COUNT_OF(STEPS); k++) {
            assert_ok(tiny_tower_digest(fastest, tower, 1 + k, STEPS[k], &found, &error));
            assert_int_equal(found, expected);
        }
        fr_model_close(portable);
        fr_model_close(fastest);
    }
}

static fr_status encode(void *model, uint64_t *digest, fr_error *error)
{
    return tiny_tower_digest(model, tiny_tower_at(1), 1, 0, digest, error);
}

static void opening_loading_and_encoding(void **state)
{
    (void)state;
    fr_model *model = tiny_model_open_family(tiny_tower_at(1)->model, NULL, NULL);
    tiny_tower_path(tiny_tower_at(1));
    sweep(&(scenario){"a tower", model, encode, .uses_files = true});
    fr_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_tier_thread_or_step_changes_a_bit),
        cmocka_unit_test(opening_loading_and_encoding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
