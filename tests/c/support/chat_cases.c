#include "support/chat_cases.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void write_field(fr_buffer *out, const char *before, const char *text, size_t size)
{
    fr_buffer_puts(out, before);
    fr_json_write_string(out, text, size);
}

void write_prompt(fr_buffer *out, const char *text, size_t size, const fr_token *ids, size_t count)
{
    write_field(out, ", \"text\": ", text, size);
    fr_buffer_puts(out, ", \"tokens\": [");
    for (size_t i = 0; i < count; i++) fr_buffer_printf(out, "%s%d", i ? ", " : "", ids[i]);
    fr_buffer_putc(out, ']');
}

static const char *text_of(const fr_json *test, const char *key)
{
    return fr_json_string(fr_json_get(test, key), NULL);
}

static fr_chat_options options_of(const fr_json *test)
{
    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.source = text_of(test, "template");
    options.source_name = text_of(test, "name");
    options.bos_token = text_of(test, "bos_token");
    options.eos_token = text_of(test, "eos_token");
    options.format = text_of(test, "format");
    options.template_kwargs = text_of(test, "kwargs");
    options.thinking = (int32_t)fr_json_number(fr_json_get(test, "thinking"), -1);
    fr_json_integer(fr_json_get(test, "now"), &options.now);
    return options;
}

static void run_case(chat_case_fn run, const fr_json *test)
{
    const char *model = text_of(test, "model");
    const fr_chat_options options = options_of(test);
    fr_tokenizer *tokenizer = NULL;
    fr_chat *chat = NULL;
    fr_buffer members = {0};
    fr_error error;
    fr_status status = model ? fr_tokenizer_open(model, &tokenizer, &error) : FR_OK;
    if (status == FR_OK) status = fr_chat_create(tokenizer, &options, &chat, &error);
    if (status == FR_OK) status = run(chat, text_of(test, "request"), test, &members, &error);
    if (status != FR_OK)
        write_field(&members, ", \"text\": ", error.message, strlen(error.message));
    printf("{\"status\": %d%s}\n", status, fr_buffer_text(&members));
    fr_buffer_free(&members);
    fr_chat_free(chat);
    fr_tokenizer_close(tokenizer);
}

static fr_status run_line(chat_case_fn run, const char *line, size_t size, fr_error *error)
{
    fr_arena arena = {0};
    const fr_json *cases = NULL;
    const fr_status status = fr_json_parse(&arena, line, size, &cases, error);
    for (size_t i = 0; status == FR_OK && i < cases->count; i++) run_case(run, &cases->items[i]);
    fr_arena_free(&arena);
    fflush(stdout);
    return status;
}

int run_chat_cases(chat_case_fn run)
{
    char *line = NULL;
    size_t room = 0;
    fr_error error;
    fr_status status = FR_OK;
    for (ssize_t size; status == FR_OK && (size = getline(&line, &room, stdin)) > 0;)
        status = run_line(run, line, (size_t)size, &error);
    if (status != FR_OK) fprintf(stderr, "%s\n", error.message);
    free(line);
    return status != FR_OK;
}
