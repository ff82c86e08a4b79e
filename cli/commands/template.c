#include <string.h>

#include "cli/commands/commands.h"

static struct {
    const char *file;
    bool as_served;
} given;

static const flag FLAGS[] = {
    {FILE_FLAG(&given.file)},
    {"--as-served", NULL, "first rewrite what the template would drop or refuse, as 'serve' does",
     .on = &given.as_served},
    {0},
};

static fr_status print_as_served(const fr_chat *chat, const fr_text *request, fr_error *error)
{
    fr_chat_task *task = NULL;
    FR_TRY(fr_chat_prepare(chat, request->data, request->size, &task, error));
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    write_text(stdout, info->prompt, info->prompt_size);
    fr_chat_task_free(task);
    return FR_OK;
}

static bool is_served_otherwise(const fr_chat *chat, const fr_text *request, const fr_text *prompt)
{
    fr_chat_task *task = NULL;
    if (fr_chat_prepare(chat, request->data, request->size, &task, NULL) != FR_OK) return false;
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    const bool same =
        info->prompt_size == prompt->size && memcmp(info->prompt, prompt->data, prompt->size) == 0;
    fr_chat_task_free(task);
    return !same;
}

/* What jinja2 makes of the request as it stands. */
static fr_status print_as_sent(const fr_chat *chat, const fr_text *request, fr_error *error)
{
    fr_text prompt;
    FR_TRY(fr_chat_render(chat, request->data, request->size, &prompt, error));
    if (is_served_otherwise(chat, request, &prompt))
        note("'serve' and 'run' would first rewrite this conversation; --as-served shows how");
    write_text(stdout, prompt.data, prompt.size);
    fr_text_free(&prompt);
    return FR_OK;
}

static fr_status render(arguments *a, fr_error *error)
{
    if (!a->model && !is_set(a, "chat_template_file") && !is_set(a, "chat_template")) {
        return fr_fail(error, FR_ERR_ARGUMENT, "which template? Give --chat-template-file or -m");
    }
    fr_tokenizer *tokenizer = NULL;
    fr_chat *chat = NULL;
    fr_text request = {0};
    fr_status status = a->model ? open_tokenizer(a, &tokenizer, error) : FR_OK;
    if (status == FR_OK) status = fr_open_chat(tokenizer, a->settings, &REPORTING, &chat, error);
    if (status == FR_OK) status = read_input(NULL, given.file, &request, error);
    if (status == FR_OK)
        status = (given.as_served ? print_as_served : print_as_sent)(chat, &request, error);
    fr_text_free(&request);
    fr_chat_free(chat);
    fr_tokenizer_close(tokenizer);
    return status;
}

const command TEMPLATE_COMMAND = {
    .name = "template",
    .usage = "(--chat-template-file FILE | -m MODEL) [-f REQUEST.json] [--as-served]",
    .summary = "Print exactly the prompt for an OpenAI-style chat request",
    .flags = FLAGS,
    .groups = FR_ABOUT_HUB | FR_ABOUT_CHAT,
    .model_needs_flag = true,
    .run = render,
};
