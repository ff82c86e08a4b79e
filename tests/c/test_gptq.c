/* Rounding against sample inputs, judged on inputs that it has not seen; and calibration's calls.
 */
#include "support/testing.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "format/types.h"
#include "quantize/gptq.h"
#include "support/micro_model.h"

/* Neither the rows nor the samples fill their last tile. */
enum { WIDTH = 96, ROWS = 37, SAMPLES = 700, BYTES = ROWS * WIDTH / 32 * 18, CAUSES = 6 };

static float weights[ROWS][WIDTH], inputs[2 * SAMPLES][WIDTH], emphasis[SAMPLES];
static uint8_t blocks[BYTES];

/* Inputs share a few causes, in proportion to `shared`. Every 16th is `outlying` times larger. */
static void fill(float shared, float outlying)
{
    uint64_t seed = 1;
    float effects[CAUSES][WIDTH];
    for (size_t i = 0; i < WIDTH; i++) {
        for (size_t c = 0; c < CAUSES; c++) effects[c][i] = shared * random_signed(&seed);
        for (size_t r = 0; r < ROWS; r++)
            weights[r][i] = random_signed(&seed) + random_signed(&seed);
    }
    for (size_t s = 0; s < 2 * SAMPLES; s++) {
        emphasis[s / 2] = 1;
        for (size_t i = 0; i < WIDTH; i++) inputs[s][i] = random_signed(&seed);
        for (size_t c = 0; c < CAUSES; c++) {
            const float cause = random_signed(&seed);
            for (size_t i = 0; i < WIDTH; i++) inputs[s][i] += cause * effects[c][i];
        }
        for (size_t i = 0; i < WIDTH; i += 16) inputs[s][i] *= outlying;
    }
}

static fr_status round_weights(size_t threads)
{
    fr_error error;
    fr_pool *pool = NULL;
    fr_gptq *gptq = NULL;
    assert_ok(fr_pool_create(threads, &pool, &error));
    const fr_status status = fr_gptq_create(*inputs, emphasis, SAMPLES, WIDTH, pool, &gptq, &error);
    if (status == FR_OK) fr_gptq_round(gptq, *weights, ROWS, blocks);
    fr_gptq_free(gptq);
    fr_pool_free(pool);
    return status;
}

static double loss_on_unseen(void)
{
    static float decoded[ROWS][WIDTH];
    fr_type_decode(fr_type_by_number(FR_TYPE_Q4_0), blocks, ROWS * WIDTH, *decoded);
    double loss = 0;
    for (size_t s = SAMPLES; s < 2 * SAMPLES; s++) {
        for (size_t r = 0; r < ROWS; r++) {
            double error = 0;
            for (size_t i = 0; i < WIDTH; i++)
                error += ((double)decoded[r][i] - weights[r][i]) * inputs[s][i];
            loss += error * error;
        }
    }
    return loss;
}

static double share_of_plain_loss(void)
{
    fr_type_by_number(FR_TYPE_Q4_0)->encode(*weights, ROWS * WIDTH, blocks);
    const double plain = loss_on_unseen();
    assert_int_equal(round_weights(1), FR_OK);
    return loss_on_unseen() / plain;
}

static void errors_are_made_up_for(void **state)
{
    (void)state;
    fill(3, 1);
    assert_true(share_of_plain_loss() < 0.3);
}

static void scales_suit_outlying_inputs(void **state)
{
    (void)state;
    fill(0, 30);
    assert_true(share_of_plain_loss() < 0.4);
}

static void emphasis_keeps_a_huge_sample_from_ruling(void **state)
{
    (void)state;
    fill(3, 1);
    for (size_t i = 0; i < WIDTH; i++) inputs[0][i] *= 1e4F;
    emphasis[0] = 1e-4F;
    assert_true(share_of_plain_loss() < 0.3);
}

static void samples_that_say_nothing_do_no_harm(void **state)
{
    (void)state;
    fill(0, 1);
    assert_true(share_of_plain_loss() < 1);
    memset(inputs, 0, SAMPLES * sizeof *inputs);
    assert_true(share_of_plain_loss() < 1);
}

static void extreme_weights_stay_finite_and_extreme_inputs_are_refused(void **state)
{
    (void)state;
    fill(3, 1);
    const float sizes[] = {0, FLT_TRUE_MIN, 1e-9F, 1e6F, FLT_MAX / 2};
    for (size_t r = 0; r < ROWS; r++) {
        for (size_t i = 0; i < WIDTH; i++) weights[r][i] *= sizes[r % 5];
    }
    assert_int_equal(round_weights(1), FR_OK);
    assert_true(isfinite(loss_on_unseen()));
    inputs[5][5] = NAN;
    assert_int_equal(round_weights(1), FR_ERR_MALFORMED);
    inputs[5][5] = 1e30F;
    assert_int_equal(round_weights(1), FR_ERR_MALFORMED);
}

static void bytes_are_the_same_everywhere(void **state)
{
    (void)state;
    fill(3, 30);
    for (size_t threads = 1; threads <= 3; threads += 2) {
        memset(blocks, 0, sizeof blocks);
        assert_int_equal(round_weights(threads), FR_OK);
        assert_int_equal(XXH3_64bits(blocks, sizeof blocks), 0x95720CC76FB610D1);
    }
}

static bool go_halfway(void *user, const char *what, uint64_t done, uint64_t total)
{
    (void)user;
    assert_string_equal(what, "calibrating");
    assert_true(done <= total);
    return done < total / 2;
}

static void calibrating_can_be_cancelled(void **state)
{
    (void)state;
    fr_error error;
    const char *path = scratch_path("cancelled.gguf");
    const fr_quantize_options options = {sizeof options, .threads = 1, .progress = go_halfway};
    assert_int_equal(fr_quantize(micro_folder(MICRO_DENSE), "q4_0_gptq", path, &options, &error),
                     FR_ERR_CANCELLED);
    assert_int_not_equal(access(path, F_OK), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(errors_are_made_up_for),
        cmocka_unit_test(scales_suit_outlying_inputs),
        cmocka_unit_test(emphasis_keeps_a_huge_sample_from_ruling),
        cmocka_unit_test(samples_that_say_nothing_do_no_harm),
        cmocka_unit_test(extreme_weights_stay_finite_and_extreme_inputs_are_refused),
        cmocka_unit_test(bytes_are_the_same_everywhere),
        cmocka_unit_test(calibrating_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
