#include "support/seeing.h"

#include <png.h>
#include <string.h>

#include "base/buffer.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { PICTURE_WIDTH = 60, PICTURE_HEIGHT = 28 };

fr_model_options tiny_sight_options(tiny_tower sight)
{
    size_t i = 0;
    while (strcmp(tiny_tower_at(i)->projector, sight.projector) != 0) i++;
    fr_model_options options;
    fr_model_options_init(&options, sizeof options);
    options.threads = 1;
    options.mmproj = tiny_tower_path(tiny_tower_at(i));
    return options;
}

fr_model *tiny_sight_open(tiny_tower sight, const char *tier)
{
    fr_model_options options = tiny_sight_options(sight);
    options.cpu_tier = tier;
    fr_error error;
    fr_model *model = NULL;
    assert_ok(fr_model_open(tiny_family_path(sight.model), &options, &model, &error));
    return model;
}

fr_chat *tiny_chat_open(const fr_model *model, const char *source)
{
    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.model = model;
    options.source =
        source ? source : "{% for m in messages %}<s>{{ m.content }}</s>{% endfor %}<s>";
    fr_error error;
    fr_chat *chat = NULL;
    assert_ok(fr_chat_create(fr_model_tokenizer(model), &options, &chat, &error));
    return chat;
}

static void put_picture(fr_buffer *out, uint64_t seed)
{
    uint8_t pixels[3 * PICTURE_WIDTH * PICTURE_HEIGHT], file[2 * sizeof pixels];
    for (size_t i = 0; i < sizeof pixels; i++) pixels[i] = (uint8_t)random_below(&seed, 256);
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = PICTURE_WIDTH,
                       .height = PICTURE_HEIGHT,
                       .format = PNG_FORMAT_RGB};
    png_alloc_size_t size = sizeof file;
    assert_true(png_image_write_to_memory(&image, file, &size, 0, pixels, 0, NULL));
    fr_error error;
    fr_text url;
    assert_ok(fr_image_url(file, size, &url, &error));
    fr_buffer_printf(out, "{\"type\": \"image_url\", \"image_url\": {\"url\": \"%s\"}}", url.data);
    fr_text_free(&url);
}

fr_text tiny_request(const char *json)
{
    fr_buffer out = {0};
    for (; *json; json++) {
        if (*json == '@')
            put_picture(&out, (uint64_t) * ++json);
        else
            fr_buffer_putc(&out, (char)(*json == '\'' ? '"' : *json));
    }
    fr_error error;
    fr_text text;
    assert_ok(fr_buffer_finish(&out, &text, &error));
    return text;
}

fr_chat_task *tiny_task(const fr_chat *chat, const char *json)
{
    fr_text request = tiny_request(json);
    fr_error error;
    fr_chat_task *task = NULL;
    assert_ok(fr_chat_prepare(chat, request.data, request.size, &task, &error));
    fr_text_free(&request);
    return task;
}

fr_request *submit_task(fr_engine *engine, const fr_chat_task *task, fr_request_options options)
{
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    fr_chat_task_apply(task, &options);
    fr_error error;
    fr_request *request = NULL;
    assert_ok(
        fr_engine_submit(engine, info->tokens, info->token_count, &options, &request, &error));
    return request;
}

seen await_seen(fr_engine *engine, fr_request *request)
{
    fr_error error;
    const fr_result *r = fr_request_result(request);
    while (!r->finish) assert_ok(fr_engine_step(engine, &error));
    seen s = {.encoded = r->images_encoded, .read = r->prompt_count - r->prompt_cached};
    s.answer = await_answer(engine, request);
    return s;
}

seen see(fr_engine *engine, const fr_chat_task *task)
{
    return await_seen(engine, submit_task(engine, task, short_answer()));
}

seen see_anew(const fr_model *model, fr_engine_options options, const fr_chat_task *task)
{
    fr_engine *engine = engine_with(model, options);
    const seen s = see(engine, task);
    fr_engine_free(engine);
    return s;
}

fr_status save_task(fr_engine *engine, const fr_chat_task *task, const char *path, fr_error *error)
{
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    fr_request_options options = short_answer();
    options.images = fr_chat_task_images(task);
    fr_slot_transfer *transfer = NULL;
    FR_TRY(fr_engine_save_slot(engine, info->tokens, info->token_count, &options, path, UINT64_MAX,
                               &transfer, error));
    return finish_transfer(transfer, &(fr_slot_progress){0}, error);
}
