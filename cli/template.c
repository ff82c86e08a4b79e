#include "commands.h"
#include "open.h"

static fr_status render(const arguments *given, int *exit_status, fr_error *error)
{
    (void)exit_status;
    if (!given->model && !given->template_file) {
        return fr_fail(error, FR_ERR_ARGUMENT, "which template? Give --chat-template-file or -m");
    }
    fr_tokenizer *tokenizer = NULL;
    fr_chat *chat = NULL;
    fr_text request = {0};
    fr_text prompt = {0};
    fr_status status = given->model ? open_tokenizer(given, &tokenizer, error) : FR_OK;
    if (status == FR_OK) status = open_chat(given, tokenizer, &chat, error);
    if (status == FR_OK) status = read_input(given, &request, error);
    if (status == FR_OK) status = fr_chat_render(chat, request.data, request.size, &prompt, error);
    if (status == FR_OK) fwrite(prompt.data, 1, prompt.size, stdout);
    fr_text_free(&prompt);
    fr_text_free(&request);
    fr_chat_free(chat);
    fr_tokenizer_close(tokenizer);
    return status;
}

const command TEMPLATE_COMMAND = {
    .name = "template",
    .usage = "(--chat-template-file FILE | -m MODEL) [-f REQUEST.json]",
    .summary = "Print exactly the prompt for an OpenAI-style chat request",
    .flags = FLAGS_MODEL | FLAGS_FILE | FLAGS_TEMPLATE | FLAGS_TOKEN_NAMES,
    .run = render,
};
