/* chat_driver.c - renders a JSON array of cases from standard input, printing a line for each.
 *
 * A case has "request", and "template" or "model". With a model, the line holds the tokens too. */
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"

static const char *text_of(const fr_json *test, const char *key)
{
    return fr_json_string(fr_json_get(test, key), NULL);
}

static void write_result(fr_buffer *out, const fr_text *prompt, const fr_tokens *tokens)
{
    fr_buffer_puts(out, "{\"status\": 0, \"text\": ");
    fr_json_write_string(out, prompt->data, prompt->size);
    fr_buffer_puts(out, ", \"tokens\": [");
    for (size_t i = 0; i < tokens->count; i++)
        fr_buffer_printf(out, "%s%d", i ? ", " : "", tokens->ids[i]);
    fr_buffer_puts(out, "]}\n");
}

static void write_error(fr_buffer *out, const fr_error *error)
{
    fr_buffer_printf(out, "{\"status\": %d, \"text\": ", error->status);
    fr_json_write_string(out, error->message, strlen(error->message));
    fr_buffer_puts(out, "}\n");
}

static void run_case(const fr_json *test, fr_buffer *out)
{
    const char *model = text_of(test, "model"), *request = text_of(test, "request");
    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.source = text_of(test, "template");
    options.source_name = text_of(test, "name");
    options.bos_token = text_of(test, "bos_token");
    options.eos_token = text_of(test, "eos_token");
    fr_json_integer(fr_json_get(test, "now"), &options.now);

    fr_tokenizer *tokenizer = NULL;
    fr_chat *chat = NULL;
    fr_text prompt = {0};
    fr_tokens tokens = {0};
    fr_error error;
    fr_status status = model ? fr_tokenizer_open(model, &tokenizer, &error) : FR_OK;
    if (status == FR_OK) status = fr_chat_create(tokenizer, &options, &chat, &error);
    if (status == FR_OK) status = fr_chat_render(chat, request, strlen(request), &prompt, &error);
    if (status == FR_OK && model)
        status = fr_chat_tokenize(chat, request, strlen(request), &tokens, &error);
    if (status == FR_OK)
        write_result(out, &prompt, &tokens);
    else
        write_error(out, &error);
    fr_tokens_free(&tokens);
    fr_text_free(&prompt);
    fr_chat_free(chat);
    fr_tokenizer_close(tokenizer);
}

int main(void)
{
    fr_text input;
    fr_arena arena = {0};
    fr_buffer out = {0};
    const fr_json *cases = NULL;
    fr_error error;
    fr_status status = fr_read_bytes(NULL, 1 << 30, &input, &error);
    if (status == FR_OK) status = fr_json_parse(&arena, input.data, input.size, &cases, &error);
    for (size_t i = 0; status == FR_OK && i < cases->count; i++) run_case(&cases->items[i], &out);
    if (status != FR_OK) write_error(&out, &error);
    fputs(fr_buffer_text(&out), stdout);
    fr_buffer_free(&out);
    fr_arena_free(&arena);
    fr_text_free(&input);
    return status != FR_OK;
}
