/* The DeltaNet operation: right by its textbook form, and the same however its rows are cut up. */
#include <math.h>
#include <string.h>

#include "backend/device.h"
#include "support/testing.h"

enum { ROWS = 40, KEY_HEADS = 2, HEADS = 6, KEY = 20, VALUE = 40, TAPS = 4, LAYERS = 2 };
enum { CHANNELS = 2 * KEY_HEADS * KEY + HEADS * VALUE, OUT = HEADS * VALUE };

typedef struct token {
    float inputs[CHANNELS];
    float gates[OUT];
    float alphas[HEADS];
    float betas[HEADS];
} token;

static token text[ROWS + 1]; /* the last stands for every wrong guess */
static struct {
    float convolution[CHANNELS * TAPS];
    float rate[HEADS];
    float step_bias[HEADS];
    float gain[VALUE];
} learnt;

static int set_up(void **state)
{
    (void)state;
    uint64_t seed = 1;
    for (size_t i = 0; i < sizeof text / (sizeof(float)); i++)
        ((float *)text)[i] = 2 * random_signed(&seed);
    for (size_t i = 0; i < sizeof learnt / sizeof(float); i++)
        ((float *)&learnt)[i] = random_signed(&seed);
    static const float RATES[HEADS] = {-0.001F, -0.05F, -0.3F, -1, -16, -80};
    memcpy(learnt.rate, RATES, sizeof RATES);
    text[7].alphas[1] = 100;
    text[9].alphas[2] = -100;
    return 0;
}

static double silu(double x)
{
    return x / (1 + exp(-x));
}

static double norm_of(const double *x, size_t count, double divisor)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += x[i] * x[i];
    return sqrt(sum / divisor + 1e-6);
}

static void textbook_head(size_t head, size_t key_head, double expected[ROWS][OUT])
{
    double s[KEY][VALUE] = {{0}};
    for (size_t t = 0; t < ROWS; t++) {
        double mixed[CHANNELS] = {0};
        for (size_t c = 0; c < CHANNELS; c++) {
            for (size_t back = 0; back < TAPS && back <= t; back++)
                mixed[c] +=
                    text[t - back].inputs[c] * learnt.convolution[c * TAPS + TAPS - 1 - back];
            mixed[c] = silu(mixed[c]);
        }
        const double *q = mixed + key_head * KEY;
        const double *k = q + KEY_HEADS * KEY;
        const double *v = mixed + 2 * KEY_HEADS * KEY + head * VALUE;
        const double q_norm = norm_of(q, KEY, 1) * sqrt(KEY);
        const double k_norm = norm_of(k, KEY, 1);
        const double step = log1p(exp((double)text[t].alphas[head] + learnt.step_bias[head]));
        const double beta = 1 / (1 + exp(-(double)text[t].betas[head]));
        double out[VALUE] = {0};
        for (size_t j = 0; j < VALUE; j++) {
            double recalled = 0;
            for (size_t i = 0; i < KEY; i++) {
                s[i][j] *= exp(learnt.rate[head] * step);
                recalled += s[i][j] * k[i] / k_norm;
            }
            for (size_t i = 0; i < KEY; i++) {
                s[i][j] += k[i] / k_norm * beta * (v[j] - recalled);
                out[j] += s[i][j] * q[i] / q_norm;
            }
        }
        for (size_t j = 0; j < VALUE; j++) {
            expected[t][head * VALUE + j] = out[j] / norm_of(out, VALUE, VALUE) * learnt.gain[j] *
                                            silu(text[t].gates[head * VALUE + j]);
        }
    }
}

typedef struct machine {
    fr_weights *weights;
    fr_backend *backend;
    fr_segment segment;
    uint32_t positions[FR_MAX_TREE];
    size_t tokens[FR_MAX_TREE];
} machine;

static machine start(size_t threads, bool heads_cycle)
{
    const fr_recurrent_shape shape = {
        LAYERS, KEY_HEADS, HEADS, KEY, VALUE, TAPS, .heads_cycle = heads_cycle};
    const fr_backend_options options = {.threads = threads,
                                        .max_rows = FR_MAX_TREE,
                                        .max_outputs = FR_MAX_TREE,
                                        .pages = 1,
                                        .recurrent = shape,
                                        .states = 3};
    machine m = {0};
    fr_error error;
    assert_ok(fr_weights_create(NULL, &m.weights, &error));
    assert_ok(fr_backend_create(m.weights, &options, &m.backend, &error));
    return m;
}

static void stop(const machine *m)
{
    fr_backend_free(m->backend);
    fr_weights_free(m->weights);
}

static void add_row(machine *m, size_t index, size_t position)
{
    m->tokens[m->segment.rows] = index;
    m->positions[m->segment.rows++] = (uint32_t)position;
}

/* Both layers get the same rows. Returns the last one's results. */
static const float *run(machine *m)
{
    const fr_recurrent_inputs *rows = fr_recurrent_rows(m->backend);
    const fr_batch batch = {.rows = m->segment.rows,
                            .positions = m->positions,
                            .segment_count = 1,
                            .segments = &m->segment};
    for (size_t layer = 0; layer < LAYERS; layer++) {
        for (size_t i = 0; i < batch.rows; i++) {
            const token *t = &text[m->tokens[i]];
            memcpy(fr_row(rows->inputs, i), t->inputs, sizeof t->inputs);
            memcpy(fr_row(rows->gates, i), t->gates, sizeof t->gates);
            memcpy(fr_row(rows->alphas, i), t->alphas, sizeof t->alphas);
            memcpy(fr_row(rows->betas, i), t->betas, sizeof t->betas);
        }
        const fr_recurrence rule = {.layer = layer,
                                    .convolution = &(fr_vector){.data = learnt.convolution},
                                    .rate = &(fr_vector){.data = learnt.rate},
                                    .step_bias = &(fr_vector){.data = learnt.step_bias},
                                    .norm_weight = &(fr_vector){.data = learnt.gain},
                                    .epsilon = 1e-6F};
        fr_recur(m->backend, &batch, &rule);
    }
    return rows->gates->data;
}

static const float *run_chain(machine *m, fr_segment segment, size_t first, size_t end)
{
    m->segment = segment;
    for (size_t at = first; at < end; at++) add_row(m, at, at);
    return run(m);
}

static void it_follows_the_textbook_with_either_pairing_of_heads(void **state)
{
    (void)state;
    static double expected[ROWS][OUT];
    for (int cycle = 0; cycle < 2; cycle++) {
        for (size_t head = 0; head < HEADS; head++)
            textbook_head(head, cycle ? head % KEY_HEADS : head / (HEADS / KEY_HEADS), expected);
        machine m = start(1, cycle);
        const float *found = run_chain(&m, (fr_segment){0}, 0, ROWS);
        /* The norm magnifies rounding where an output is small, by up to a thousand. */
        for (size_t i = 0; i < ROWS * OUT; i++)
            assert_true(fabs(found[i] - expected[i / OUT][i % OUT]) < 1e-4);
        stop(&m);
    }
}

static void chunks_and_saved_states_change_no_bit(void **state)
{
    (void)state;
    static float whole[ROWS][OUT];
    machine m = start(2, false);
    memcpy(whole, run_chain(&m, (fr_segment){0}, 0, ROWS), sizeof whole);
    for (size_t cut = 1; cut < 12; cut++) {
        const fr_state_save save = {cut, 1};
        run_chain(&m, (fr_segment){0}, 0, cut);
        run_chain(&m, (fr_segment){.saves = &save, .save_count = 1}, cut, 2 * cut + cut % 3);
        fr_copy_state(m.backend, 1, 2);
        assert_memory_equal(run_chain(&m, (fr_segment){.state = 2}, 2 * cut, ROWS), whole[2 * cut],
                            (ROWS - 2 * cut) * sizeof whole[0]);
    }
    stop(&m);
}

static void add_wrong_branch(machine *m, size_t position, uint64_t *seed)
{
    size_t at = position;
    for (size_t count = random_below(seed, 4); count > 0; count--) {
        add_row(m, ROWS, at);
        at = position + random_below(seed, at + 2 - position);
    }
}

static void trees_change_no_bit(void **state)
{
    (void)state;
    static float whole[ROWS][OUT];
    for (uint64_t round = 0; round < 12; round++) {
        uint64_t seed = round;
        machine m = start(1 + round % 2, true);
        memcpy(whole, run_chain(&m, (fr_segment){0}, 0, ROWS), sizeof whole);
        for (size_t at = 0, length; at < ROWS; at += length) {
            uint32_t path[8];
            length = 1 + random_below(&seed, FR_MIN(FR_COUNT_OF(path), ROWS - at));
            m.segment = (fr_segment){.tentative = true};
            for (size_t i = 0; i < length; i++) {
                path[i] = (uint32_t)m.segment.rows;
                add_row(&m, at + i, at + i);
                add_wrong_branch(&m, at + i + 1, &seed);
            }
            for (size_t i = length - 1; i > 0; i--) add_wrong_branch(&m, at + i, &seed);
            const float *found = run(&m);
            for (size_t i = 0; i < length; i++)
                assert_memory_equal(found + path[i] * OUT, whole[at + i], sizeof whole[0]);
            fr_keep_path(m.backend, NULL, &m.segment, path, length);
        }
        stop(&m);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_follows_the_textbook_with_either_pairing_of_heads),
        cmocka_unit_test(chunks_and_saved_states_change_no_bit),
        cmocka_unit_test(trees_change_no_bit),
    };
    return cmocka_run_group_tests(tests, set_up, NULL);
}
