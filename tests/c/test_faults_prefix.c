/* The fault sweep over the prefix cache and slot files. Once an engine is made, no fault of the
 * cache may fail a request, and none may leave a file that gives other bits. */
#include <stdio.h>

#include "base/error.h"
#include "forerun_tools.h"
#include "support/faults.h"
#include "support/micro_model.h"
#include "support/prefixes.h"
#include "support/testing.h"

enum { KEPT = 30, PROMPT = 70 };

typedef struct rig {
    fr_model *model;
    fr_engine_options options;
    const char *slot;
    fr_engine *engine;
    fr_token prompt[PROMPT];
    size_t most_cached;
} rig;

static fr_status answer(rig *r, size_t count, uint64_t *digest, fr_error *error)
{
    fr_engine *engine = r->engine;
    fr_request_options options = short_answer();
    options.max_tokens = 1;
    fr_request *request = NULL;
    fr_status status = fr_engine_submit(engine, r->prompt, count, &options, &request, error);
    while (status == FR_OK && fr_engine_busy(engine)) status = fr_engine_step(engine, error);
    if (status == FR_OK) {
        const fr_result *result = fr_request_result(request);
        *digest = hash_bytes((uint64_t)result->tokens[0], result->logprobs, sizeof(float));
        if (result->prompt_cached > r->most_cached) r->most_cached = result->prompt_cached;
    }
    fr_request_free(request);
    return status;
}

static void erase(const char *path)
{
    remove(path);
}

static void start(void *user)
{
    rig *r = user;
    r->engine = engine_with(r->model, r->options);
}

static void stop(void *user)
{
    fr_engine_free(((rig *)user)->engine);
}

static void keep_the_start(void *user)
{
    rig *r = user;
    each_file(r->options.prefix_cache, "*", erase);
    start(r);
    fr_error error;
    uint64_t digest = 0;
    assert_ok(answer(r, KEPT, &digest, &error));
    stop(r);
    r->most_cached = 0;
}

static void keep_the_start_and_restart(void *user)
{
    keep_the_start(user);
    start(user);
}

static fr_status restore_and_save(void *user, uint64_t *digest, fr_error *error)
{
    rig *r = user;
    FR_TRY(answer(r, PROMPT, digest, error));
    return fr_engine_save(r->engine, error);
}

static fr_status live_once(void *user, uint64_t *digest, fr_error *error)
{
    rig *r = user;
    FR_TRY(fr_engine_create(r->model, &r->options, &r->engine, error));
    const fr_status status = restore_and_save(r, digest, error);
    stop(r);
    return status;
}

static void check_folder(void *user, fr_status status)
{
    (void)status;
    assert_int_equal(each_file(((rig *)user)->options.prefix_cache, "*.unfinished", NULL).files, 0);
}

static rig rig_for(micro_kind kind, const char *folder)
{
    rig r = {micro_open(kind), options_for_folder(folder), .slot = scratch_path("slot")};
    r.options.context = 128;
    r.options.sequences = 1;
    if (kind == MICRO_WITH_MTP) r.options.spec = "mtp";
    random_words(1, r.prompt, PROMPT);
    return r;
}

static void with_a_folder(void **state)
{
    (void)state;
    rig r = rig_for(MICRO_DENSE, fresh_folder());
    sweep(&(scenario){"a prefix cache", &r, live_once, keep_the_start, check_folder,
                      .uses_files = true});
    assert_int_equal(r.most_cached, PROMPT - 1);
    fr_model_close(r.model);
}

static void with_a_heads_pages(void **state)
{
    (void)state;
    rig r = rig_for(MICRO_WITH_MTP, fresh_folder());
    sweep(&(scenario){"a head's prefixes", &r, restore_and_save, keep_the_start_and_restart,
                      .after = stop});
    fr_model_close(r.model);
}

static fr_status move_through_slot(void *user, uint64_t *digest, fr_error *error)
{
    rig *r = user;
    fr_slot_progress done;
    FR_TRY(answer(r, PROMPT, digest, error));
    FR_TRY(save_slot(r->engine, r->prompt, PROMPT, r->slot, &done, error));
    FR_TRY(fr_engine_erase_slot(r->engine, r->prompt, PROMPT, NULL, error));
    FR_TRY(restore_slot(r->engine, NULL, r->slot, &done, error));
    pause_faults();
    return answer(r, PROMPT, digest, error);
}

static void with_a_slot_file(void **state)
{
    (void)state;
    rig r = rig_for(MICRO_WITH_MTP, NULL);
    sweep(&(scenario){"a slot file", &r, move_through_slot, start, .after = stop,
                      .uses_files = true});
    assert_int_equal(r.most_cached, PROMPT - 1);
    fr_model_close(r.model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(with_a_folder),
        cmocka_unit_test(with_a_heads_pages),
        cmocka_unit_test(with_a_slot_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
