/* The fault sweep over images: opening a tower, preparing a chat, encoding, and a slot file. */
#include "base/error.h"
#include "support/faults.h"
#include "support/seeing.h"
#include "support/testing.h"
#include "support/tiny_model.h"

static const tiny_tower SIGHT = {"qwen3vl_merger", "qwen3vl"};

typedef struct rig {
    fr_model_options loading;
    fr_text request;
    const char *slot;
    fr_model *model;
    fr_chat *chat;
    fr_engine *engine;
} rig;

static void start(void *user)
{
    rig *r = user;
    fr_error error;
    assert_ok(fr_model_open(tiny_family_path(SIGHT.model), &r->loading, &r->model, &error));
    r->chat = tiny_chat_open(r->model, "{% for p in messages[0].content %}{{ '<|image_pad|>' if "
                                       "p.type == 'image' else p.text }}{% endfor %}");
    fr_engine_options options = options_for_folder(NULL);
    options.context = 64;
    r->engine = engine_with(r->model, options);
}

static void stop(void *user)
{
    rig *r = user;
    fr_engine_free(r->engine);
    fr_chat_free(r->chat);
    fr_model_close(r->model);
}

static fr_status answer(rig *r, const fr_chat_task *task, uint64_t *digest, fr_error *error)
{
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    fr_request_options options = short_answer();
    options.max_tokens = 1;
    fr_chat_task_apply(task, &options);
    fr_request *request = NULL;
    fr_status status =
        fr_engine_submit(r->engine, info->tokens, info->token_count, &options, &request, error);
    while (status == FR_OK && fr_engine_busy(r->engine)) status = fr_engine_step(r->engine, error);
    if (status == FR_OK)
        *digest = hash_bytes(0, fr_request_result(request)->logprobs, sizeof(float));
    fr_request_free(request);
    return status;
}

static fr_status look(void *user, uint64_t *digest, fr_error *error)
{
    rig *r = user;
    fr_chat_task *task = NULL;
    FR_TRY(fr_chat_prepare(r->chat, r->request.data, r->request.size, &task, error));
    fr_status status = answer(r, task, digest, error);
    if (status == FR_OK) status = save_task(r->engine, task, r->slot, error);
    if (status == FR_OK)
        status = restore_slot(r->engine, NULL, r->slot, &(fr_slot_progress){0}, error);
    fr_chat_task_free(task);
    return status;
}

static fr_status describe(void *user, uint64_t *digest, fr_error *error)
{
    fr_model_options loading = ((rig *)user)->loading;
    loading.describe_only = true;
    fr_model *model = NULL;
    FR_TRY(fr_model_open(tiny_family_path(SIGHT.model), &loading, &model, error));
    *digest = fr_model_get_info(model)->vision->bytes;
    fr_model_close(model);
    return FR_OK;
}

static void with_an_image(void **state)
{
    (void)state;
    rig r = {tiny_sight_options(SIGHT), tiny_request(TINY_ASKS("a", 1, "b")),
             .slot = scratch_path("slot")};
    r.loading.image_max_tokens = 4;
    r.loading.memory_budget = 1 << 28;
    tiny_family_path(SIGHT.model);
    sweep(&(scenario){"a tower's headers", &r, .run = describe});
    sweep(&(scenario){"an image", &r, look, start, .after = stop});
    fr_text_free(&r.request);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(with_an_image)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
