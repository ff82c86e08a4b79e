#include "cli/terminal/meanwhile.h"

#include "base/error.h"
#include "base/system.h"

static fr_status submit(meanwhile *m, fr_images **images, fr_request **request)
{
    const fr_chat *chat;
    fr_request_options options;
    fr_tokens tokens;
    FR_TRY(fr_runtime_get_chat(m->runtime, &chat, NULL));
    FR_TRY(fr_runtime_request_options(m->runtime, NULL, &options, sizeof options, NULL));
    if (options.fresh) return FR_OK;
    FR_TRY(fr_chat_foresee(chat, m->request.data, m->request.size, &tokens, images, NULL));
    /* No other conversation has a use for the cache. */
    const fr_next_turn turn = {tokens.ids,    tokens.count,       .is_due = true, options.owner,
                               options.loras, options.lora_count, *images};
    const fr_status status =
        fr_engine_submit_ahead(fr_runtime_get_info(m->runtime)->engine, &turn, request, NULL);
    fr_tokens_free(&tokens);
    return status;
}

static void *read_history(void *user)
{
    meanwhile *m = user;
    fr_request *request = NULL;
    fr_images *images = NULL;
    (void)submit(m, &images, &request); /* the next message will be told of any failure */
    while (request && !m->stop && !fr_request_result(request)->finish)
        fr_engine_step_ahead(fr_runtime_get_info(m->runtime)->engine, NULL);
    fr_request_free(request);
    fr_images_free(images);
    return NULL;
}

void start_meanwhile(meanwhile *m, fr_runtime *runtime, fr_text request)
{
    *m = (meanwhile){.runtime = runtime, .request = request};
    m->started = fr_thread_start(&m->thread, read_history, m, NULL) == FR_OK;
}

void stop_meanwhile(meanwhile *m)
{
    m->stop = true;
    if (m->started) pthread_join(m->thread, NULL);
    m->started = false;
    fr_text_free(&m->request);
}
