/* The self-tests of a machine's report. Each case runs passes of a rig, and gives a hash of their
 * results. Tiers, and ways to decode, must agree in those. */
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "backend/check.h"
#include "backend/device.h"
#include "base/float_modes.h"
#include "forerun_tools.h"
#include "measure/rig.h"

/* Of all that the portable tier computes here. It changes with FR_ARITHMETIC_VERSION, with the list
 * of weight types, and with the encoders. */
static const uint64_t STORED_HASH = 0xB43AF621E5E4B66E;

enum { TYPE_NUMBERS = 64, KV_TYPES = 2, THREADS = 3 };
static const char *const KV_NAMES[KV_TYPES] = {[FR_KV_F16] = "f16", [FR_KV_Q8_0] = "q8_0"};

/* NULL for a number that no weights have. */
static const fr_type_info *weight_type(size_t number)
{
    const fr_type_info *type = fr_type_by_number((uint32_t)number);
    return type && fr_type_can_decode(type) ? type : NULL;
}

/* ---- Cases ---- */

static void hash_rows(fr_rig *rig, size_t rows, size_t width, uint64_t *hash)
{
    const float *values = fr_rig_read(rig);
    for (size_t row = 0; row < rows; row++)
        *hash = XXH3_64bits_withSeed(values + row * width, width * sizeof *values, *hash);
}

static void make_text(fr_token *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++) tokens[i] = (fr_token)((37 * i + 5) % 251);
}

/* The kernels differ with the count of rows, and `down` has more than one slice of inputs. */
static fr_status try_type(const char *tier, size_t threads, fr_type type, uint64_t *hash,
                          fr_error *error)
{
    static const size_t PASSES[] = {1, 4, 7, 35};
    const fr_rig_shape shape = {1, 256, 8, 1, FR_K_SLICE + 256, type, type};
    fr_token tokens[FR_RIG_MAX_ROWS];
    make_text(tokens, FR_COUNT_OF(tokens));
    fr_rig *rig = NULL;
    fr_status status = fr_rig_create(&shape, tier, &rig, error);
    if (status == FR_OK) status = fr_rig_start(rig, threads, FR_KV_F16, error);
    for (size_t i = 0; status == FR_OK && i < FR_COUNT_OF(PASSES); i++) {
        fr_rig_begin(rig, tokens + i, PASSES[i], 0, NULL);
        fr_rig_feed_forward(rig, 0);
        hash_rows(rig, PASSES[i], shape.width, hash);
    }
    fr_rig_free(rig);
    return status;
}

/* After a prompt, these guesses cross into the second page. Then the path is kept, whose place
 * later branches have taken, and one more token is read. */
enum { PROMPT = FR_PAGE - 3 };
static const uint32_t DEPTHS[] = {0, 1, 2, 3, 4, 2, 3, 4, 5, 4, 3, 1, 2, 3, 4, 1};
static const uint32_t PATH[] = {0, 1, 5, 6, 7, 8};
enum { GUESSES = FR_COUNT_OF(DEPTHS), KEPT = FR_COUNT_OF(PATH) };

static const fr_rig_shape ATTENDING = {2, 256, 4, 2, 256, FR_TYPE_Q8_0, FR_TYPE_Q8_0};

/* `hash` may be NULL. */
static void run_pass(fr_rig *rig, const fr_token *tokens, size_t count, size_t start,
                     const uint32_t *depths, uint64_t *hash)
{
    fr_rig_begin(rig, tokens, count, start, depths);
    for (size_t layer = 0; layer < ATTENDING.layers; layer++) fr_rig_attend(rig, layer);
    if (hash) hash_rows(rig, count, ATTENDING.width, hash);
}

/* In depth-first order, each guess finds its ancestors in their places. */
static void decode_plainly(fr_rig *rig, const fr_token *guesses, uint64_t *hash)
{
    for (size_t i = 0; i < GUESSES; i++)
        run_pass(rig, guesses + i, 1, PROMPT + DEPTHS[i], NULL, hash);
    for (size_t i = 0; i < KEPT; i++) run_pass(rig, guesses + PATH[i], 1, PROMPT + i, NULL, NULL);
}

static void decode_tree(fr_rig *rig, const fr_token *guesses, uint64_t *hash)
{
    run_pass(rig, guesses, GUESSES, PROMPT, DEPTHS, hash);
    fr_rig_keep_path(rig, PATH, KEPT);
}

typedef void decode_fn(fr_rig *rig, const fr_token *guesses, uint64_t *hash);

static fr_status try_decoding(const char *tier, size_t threads, fr_kv_type kv_type,
                              decode_fn *decode, uint64_t *hash, fr_error *error)
{
    fr_token tokens[PROMPT + GUESSES + 1];
    make_text(tokens, FR_COUNT_OF(tokens));
    fr_rig *rig = NULL;
    fr_status status = fr_rig_create(&ATTENDING, tier, &rig, error);
    if (status == FR_OK) status = fr_rig_start(rig, threads, kv_type, error);
    if (status == FR_OK) {
        run_pass(rig, tokens, PROMPT, 0, NULL, hash);
        decode(rig, tokens + PROMPT, hash);
        run_pass(rig, tokens + PROMPT + GUESSES, 1, PROMPT + KEPT, NULL, hash);
    }
    fr_rig_free(rig);
    return status;
}

typedef struct tier_hashes {
    uint64_t types[TYPE_NUMBERS];
    uint64_t plain[KV_TYPES];
    uint64_t tree[KV_TYPES];
} tier_hashes;

static fr_status try_tier(const char *tier, size_t threads, tier_hashes *h, fr_error *error)
{
    for (size_t number = 0; number < TYPE_NUMBERS; number++) {
        if (weight_type(number))
            FR_TRY(try_type(tier, threads, (fr_type)number, &h->types[number], error));
    }
    for (fr_kv_type kv = FR_KV_F16; kv <= FR_KV_Q8_0; kv++) {
        FR_TRY(try_decoding(tier, threads, kv, decode_plainly, &h->plain[kv], error));
        FR_TRY(try_decoding(tier, threads, kv, decode_tree, &h->tree[kv], error));
    }
    return FR_OK;
}

/* ---- Verdicts ---- */

static fr_test_result *add_result(fr_self_tests *tests, const char *name, const char *more)
{
    assert(tests->count < FR_COUNT_OF(tests->results));
    fr_test_result *result = &tests->results[tests->count++];
    snprintf(result->name, sizeof result->name, "%s%s", name, more);
    return result;
}

/* The first difference takes the place of the words for a pass. */
static void differs(fr_test_result *result, const char *kind, const char *which)
{
    const bool first = result->outcome != FR_TEST_FAILED;
    const size_t used = first ? 0 : strlen(result->detail);
    snprintf(result->detail + used, sizeof result->detail - used, "%s%s%s",
             first ? "other bits: " : ", ", kind, which);
    result->outcome = FR_TEST_FAILED;
}

static void judge_tier(const tier_hashes *found, const tier_hashes *portable, fr_test_result *r)
{
    size_t types = 0;
    for (size_t number = 0; number < TYPE_NUMBERS; number++) types += weight_type(number) != NULL;
    snprintf(r->detail, sizeof r->detail, "%zu weight types, and attention over %d KV types", types,
             KV_TYPES);
    for (size_t number = 0; number < TYPE_NUMBERS; number++) {
        if (found->types[number] != portable->types[number])
            differs(r, "", weight_type(number)->name);
    }
    for (size_t kv = 0; kv < KV_TYPES; kv++) {
        if (found->plain[kv] != portable->plain[kv]) differs(r, "attention over ", KV_NAMES[kv]);
    }
}

static void judge_trees(const char *const *tiers, const tier_hashes *hashes, size_t count,
                        fr_test_result *r)
{
    snprintf(r->detail, sizeof r->detail, "%d guesses, of which %d are kept, on each tier", GUESSES,
             KEPT);
    for (size_t i = 0; i < count; i++) {
        if (memcmp(hashes[i].tree, hashes[i].plain, sizeof hashes[i].tree) != 0)
            differs(r, "on ", tiers[i]);
    }
}

static void judge_hash(const tier_hashes *portable, fr_test_result *r)
{
    const uint64_t hash = XXH3_64bits(portable, offsetof(tier_hashes, tree));
    snprintf(r->detail, sizeof r->detail, "%016" PRIx64, hash);
    if (hash == STORED_HASH) return;
    r->outcome = FR_TEST_FAILED;
    snprintf(r->detail, sizeof r->detail, "%016" PRIx64 ", where others give %016" PRIx64, hash,
             STORED_HASH);
}

static fr_status test_processor(fr_self_tests *tests, fr_error *error)
{
    const char *tiers[FR_MAX_TIERS];
    tier_hashes hashes[FR_MAX_TIERS] = {0};
    const size_t count = fr_list_tiers(tiers), portable = count - 1;
    for (size_t i = 0; i < count; i++)
        FR_TRY(try_tier(tiers[i], i == portable ? 1 : THREADS, &hashes[i], error));
    for (size_t i = 0; i < portable; i++)
        judge_tier(&hashes[i], &hashes[portable], add_result(tests, tiers[i], " against portable"));
    judge_trees(tiers, hashes, count, add_result(tests, "tree", " against plain decoding"));
    judge_hash(&hashes[portable], add_result(tests, "portable", " against the stored hash"));
    return FR_OK;
}

/* ---- The GPU ---- */

/* The loader's own words follow these, and may name folders. */
static void drop_paths(char *message)
{
    static const char LOADING[] = "driver was not found";
    char *found = strstr(message, LOADING);
    if (found) found[strlen(LOADING)] = '\0';
}

/* The check takes only the types from the matrices that are declared. */
static fr_status check_gpu(fr_weights *weights, fr_error *error)
{
    fr_tensor tensors[TYPE_NUMBERS];
    for (size_t number = 0; number < TYPE_NUMBERS; number++) {
        const fr_type_info *type = weight_type(number);
        tensors[number] = (fr_tensor){.type = type, .shape = {FR_SUPERBLOCK, FR_MAX_PANEL}};
        if (type && !fr_weights_add_matrix(weights, &tensors[number], type, FR_GPU))
            return fr_fail_memory(error);
    }
    FR_TRY(fr_device_check(weights, error));
    static const fr_recurrent_shape RECURRENT[] = {
        {1, 1, 2, 32, 32, 4, .rule = FR_DELTA_RULE},
        {1, 1, 2, 32, 32, 4, .rule = FR_MAMBA_RULE, .most_step = 100},
        {1, 0, 2, 0, 32, 3, .rule = FR_SHORT_CONV_RULE}};
    for (size_t i = 0; i < FR_COUNT_OF(RECURRENT); i++)
        FR_TRY(fr_device_check_recurrent(weights, &RECURRENT[i], error));
    const fr_type_info *type = fr_type_by_number(FR_TYPE_Q8_0);
    const fr_mixture_rules rules = {.groups = 1, .kept_groups = 1, .scale = 1};
    return fr_device_check_experts(weights, &rules, (const fr_type_info *[]){type, type, type},
                                   error);
}

static fr_status test_gpu(fr_self_tests *tests, fr_error *error)
{
    fr_weights *weights = NULL;
    FR_TRY(fr_weights_create(NULL, &weights, error));
    fr_test_result *r = add_result(tests, "GPU", " against the CPU");
    fr_error why = {.message = "each kind of layer, and every weight type"};
    if (fr_weights_use_device(weights, "cuda", &why) != FR_OK) {
        r->outcome = FR_TEST_NOT_RUN;
    } else {
        snprintf(tests->gpu, sizeof tests->gpu, "%s", fr_weights_device(weights));
        tests->gpu_free_bytes = fr_weights_device_room(weights);
        const fr_status status = check_gpu(weights, &why);
        /* A card that other programs have filled is not a faulty one. */
        if (status != FR_OK)
            r->outcome = status == FR_ERR_MEMORY ? FR_TEST_NOT_RUN : FR_TEST_FAILED;
    }
    drop_paths(why.message);
    snprintf(r->detail, sizeof r->detail, "%.*s", (int)sizeof r->detail - 1, why.message);
    fr_weights_free(weights);
    return FR_OK;
}

fr_status fr_run_self_tests(fr_self_tests *tests, fr_error *error)
{
    *tests = (fr_self_tests){0};
    const fenv_t callers = fr_use_default_float_modes();
    fr_status status = test_processor(tests, error);
    if (status == FR_OK) status = test_gpu(tests, error);
    fesetenv(&callers);
    return status;
}
