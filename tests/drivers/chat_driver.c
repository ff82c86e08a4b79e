/* chat_driver.c - renders the cases of support/chat_cases.h. With a model, it tokenizes them too.
 */
#include <string.h>

#include "support/chat_cases.h"

static fr_status render(const fr_chat *chat, const char *request, const fr_json *test,
                        fr_buffer *out, fr_error *error)
{
    fr_text prompt;
    fr_tokens tokens = {0};
    fr_status status = fr_chat_render(chat, request, strlen(request), &prompt, error);
    if (status == FR_OK && fr_json_get(test, "model"))
        status = fr_chat_tokenize(chat, request, strlen(request), &tokens, error);
    if (status == FR_OK) write_prompt(out, prompt.data, prompt.size, tokens.ids, tokens.count);
    fr_tokens_free(&tokens);
    fr_text_free(&prompt);
    return status;
}

int main(void)
{
    return run_chat_cases(render);
}
