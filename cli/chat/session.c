#include "cli/chat/session.h"

#include "base/text.h"
#include "cli/terminal/signals.h"

fr_status open_session_model(session *s, fr_error *error)
{
    if (s->runtime) return FR_OK;
    FR_TRY(fr_settings_set(s->a->settings, "sequences", "1", error));
    FR_TRY(open_runtime(s->a, 0, &s->runtime, error));
    s->info = fr_runtime_get_info(s->runtime);
    fr_status status = FR_OK;
    if (s->info->embedder) {
        status =
            fr_fail(error, FR_ERR_UNSUPPORTED,
                    "%s embeds or ranks texts, and writes none; use 'forerun embed'", s->a->model);
    } else if (!s->raw) {
        status = fr_runtime_get_chat(s->runtime, &s->chat, error);
        if (status == FR_ERR_UNSUPPORTED)
            fr_error_prefix(error, "use --raw or --chat-template-file");
    }
    if (status != FR_OK) close_session_model(s);
    return status;
}

void close_session_model(session *s)
{
    close_runtime(s->a, s->runtime);
    s->runtime = NULL;
}

void close_session(session *s)
{
    close_session_model(s);
    free_conversation(&s->talk);
    fr_arena_free(&s->arena);
}

void describe_session(const session *s)
{
    const fr_model_info *m = fr_model_get_info(s->info->model);
    const int32_t context = fr_engine_context(s->info->engine);
    const char *where = m->expert_cache_bytes                   ? " (experts streamed)"
                        : m->mapped_bytes > m->weight_bytes / 2 ? " (mapped)"
                                                                : "";
    note("%s of %s weights%s, context %d%s, %s on %d thread%s", format_bytes(m->weight_bytes).text,
         m->weight_types, where, context,
         context > m->trained_context ? " (more than it was trained for)" : "", m->cpu_tier,
         m->threads, m->threads == 1 ? "" : "s");
    note_longrope(s->info->model);
    if (m->device) note("%s", format_placement(m).text);
}

fr_status write_request(const session *s, size_t first, fr_text *request, fr_error *error)
{
    const char *choice = s->tool_choice;
    const bool is_mode = choice && lists_name("auto none required", choice);
    fr_json_writer json = {0};
    FR_IN_OBJECT (&json, NULL) {
        put_messages(&json, &s->talk, first);
        put_wishes(&json, &s->talk);
        FR_PUT(&json, FR_FIELD_IF(s->tools, "tools", s->tools),
               FR_FIELD_IF(choice, "tool_choice",
                           is_mode ? FR_JSON(choice) : FR_OBJECT(FR_FIELD("name", choice))));
    }
    return fr_buffer_finish(&json.text, request, error);
}

fr_status count_prompt(const session *s, size_t first, size_t *tokens, fr_error *error)
{
    fr_text request;
    FR_TRY(write_request(s, first, &request, error));
    fr_chat_task *task = NULL;
    const fr_status status = fr_chat_prepare(s->chat, request.data, request.size, &task, error);
    if (status == FR_OK) *tokens = fr_chat_task_get_info(task)->token_count;
    fr_chat_task_free(task);
    fr_text_free(&request);
    return status;
}

/* The library would put a note in an image's place, as it does for those of earlier turns. */
static fr_status need_vision(const session *s, fr_error *error)
{
    const fr_model_info *m = fr_model_get_info(s->info->model);
    if (m->vision) return FR_OK;
    return fr_fail(error, FR_ERR_UNSUPPORTED, "%s cannot see images, since %s", s->a->model,
                   m->no_vision);
}

fr_status check_image(session *s, fr_json image, const char *path, fr_error *error)
{
    static const char ORDINAL[] = "image 1: ";
    FR_TRY(need_vision(s, error));
    FR_TRY(add_content(&s->talk, FR_ARRAY(image), error));
    size_t tokens = 0;
    fr_error why;
    const fr_status status = count_prompt(s, s->talk.count - 1, &tokens, &why);
    s->talk.count--;
    if (status == FR_OK) return FR_OK;
    const bool is_numbered = fr_text_starts_with(why.message, ORDINAL);
    return fr_fail(error, status, "%s: %s", path,
                   why.message + (is_numbered ? strlen(ORDINAL) : 0));
}

fr_status submit_chat(session *s, size_t first, fr_completion **completion, fr_error *error)
{
    if (has_images(&s->talk, s->talk.count - 1)) FR_TRY(need_vision(s, error));
    fr_text request;
    FR_TRY(write_request(s, first, &request, error));
    fr_settings *settings = NULL;
    fr_status status = make_settings(&s->talk, &settings, error);
    if (status == FR_OK)
        status =
            fr_runtime_chat(s->runtime, request.data, request.size, settings, completion, error);
    fr_settings_free(settings);
    fr_text_free(&request);
    FR_TRY(status);
    const fr_chat_task_info *task = fr_completion_get_info(*completion)->task;
    for (size_t i = 0; i < task->warning_count && !s->warned; i++) note("%s", task->warnings[i]);
    s->warned = true;
    return FR_OK;
}

fr_status follow_answer(session *s, fr_completion *completion, fr_error *error)
{
    const fr_completion_info *info = fr_completion_get_info(completion);
    answer_view view = s->view;
    fr_status status = FR_OK;
    if (stop_signal == SIGINT) stop_signal = 0; /* it was meant for an earlier answer */
    while (!info->result->finish && status == FR_OK) {
        status = stop_signal || ferror(stdout) ? fr_completion_cancel(completion, error)
                                               : fr_runtime_step(s->runtime, error);
        show_answer(&view, info);
    }
    return finish_answer(&view, s->info, info, status, error);
}
