/* reply_driver.c - prepares a JSON array of chat cases from standard input, printing a line each.
 *
 * A case has "request", "template" or "model", and perhaps "answers". Each answer is checked
 * against the task's grammar and read whole. It is read again a byte at a time, and cut in two at
 * every byte: the driver fails unless all give one message, which only grew on the way. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "base/utf8.h"

static void require(bool truth, const char *what, const fr_json *answer)
{
    if (truth) return;
    fprintf(stderr, "%s: %s\n", what, answer->text);
    exit(1);
}

static const char *text_of(const fr_json *test, const char *key)
{
    return fr_json_string(fr_json_get(test, key), NULL);
}

static void write_field(fr_buffer *out, const char *before, const char *text, size_t size)
{
    fr_buffer_puts(out, before);
    fr_json_write_string(out, text, size);
}

static void write_message(fr_buffer *out, const fr_message *message)
{
    write_field(out, "\"content\": ", message->content, message->content_size);
    write_field(out, ", \"reasoning\": ", message->reasoning, message->reasoning_size);
    fr_buffer_puts(out, ", \"calls\": [");
    for (size_t i = 0; i < message->call_count; i++) {
        const fr_tool_call *call = message->calls[i];
        write_field(out, i ? ", {\"id\": " : "{\"id\": ", call->id, strlen(call->id));
        write_field(out, ", \"name\": ", call->name, strlen(call->name));
        write_field(out, ", \"arguments\": ", call->arguments, call->arguments_size);
        fr_buffer_putc(out, '}');
    }
    fr_buffer_putc(out, ']');
}

static bool leads_to(const char *part, size_t size, const char *whole, size_t whole_size)
{
    return size <= whole_size && memcmp(part, whole, size) == 0 && part[size] == '\0' &&
           fr_utf8_valid_prefix(part, size) == size;
}

static bool grows_into(const fr_message *part, const fr_message *whole)
{
    bool grows =
        leads_to(part->content, part->content_size, whole->content, whole->content_size) &&
        leads_to(part->reasoning, part->reasoning_size, whole->reasoning, whole->reasoning_size) &&
        part->call_count <= whole->call_count;
    for (size_t i = 0; grows && i < part->call_count; i++) {
        const fr_tool_call *a = part->calls[i], *b = whole->calls[i];
        grows = strcmp(a->name, b->name) == 0 && strcmp(a->id, b->id) == 0 &&
                leads_to(a->arguments, a->arguments_size, b->arguments, b->arguments_size) &&
                (i + 1 == part->call_count || a->arguments_size == b->arguments_size);
    }
    return grows;
}

/* Pushes `first` bytes and then `step` at a time. */
static void read_in_pieces(const fr_chat_task *task, const fr_json *answer, size_t first,
                           size_t step, const fr_message *whole, fr_buffer *unfinished)
{
    fr_reply *reply = NULL;
    require(fr_reply_create(task, 1, &reply, NULL) == FR_OK, "no reply", answer);
    const fr_message *message = fr_reply_message(reply);
    for (size_t at = 0, size = first; at < answer->count; at += size, size = step) {
        if (size > answer->count - at) size = answer->count - at;
        require(fr_reply_push(reply, answer->text + at, size, false, NULL) == FR_OK &&
                    grows_into(message, whole),
                "a part is not the start of the whole", answer);
    }
    if (unfinished) write_message(unfinished, message);
    require(fr_reply_push(reply, NULL, 0, true, NULL) == FR_OK && grows_into(message, whole) &&
                grows_into(whole, message),
            "a cut changes the message", answer);
    fr_reply_free(reply);
}

static void read_answer(const fr_chat_task *task, const fr_json *answer, fr_buffer *out)
{
    const fr_grammar *grammar = fr_chat_task_get_info(task)->grammar;
    fr_match match = FR_MATCH_COMPLETE;
    fr_reply *reply = NULL;
    require((!grammar ||
             fr_grammar_check(grammar, answer->text, answer->count, &match, NULL, NULL) == FR_OK) &&
                fr_reply_create(task, 1, &reply, NULL) == FR_OK &&
                fr_reply_push(reply, answer->text, answer->count, true, NULL) == FR_OK,
            "cannot read", answer);
    const fr_message *whole = fr_reply_message(reply);
    fr_buffer_printf(out, "{\"allowed\": %s, ", match == FR_MATCH_COMPLETE ? "true" : "false");
    write_message(out, whole);
    fr_buffer_puts(out, ", \"streamed\": {");
    read_in_pieces(task, answer, 1, 1, whole, out);
    fr_buffer_puts(out, "}}");
    for (size_t cut = 0; cut < answer->count; cut++)
        read_in_pieces(task, answer, cut, answer->count, whole, NULL);
    fr_reply_free(reply);
}

static void write_task(const fr_chat_task *task, const fr_json *answers, fr_buffer *out)
{
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    fr_chat_task_apply(task, &options);
    write_field(out, "{\"status\": 0, \"text\": ", info->prompt, info->prompt_size);
    fr_buffer_printf(out, ", \"format\": \"%s\", \"constrained\": %d, \"special_text\": %d",
                     info->format, options.grammar != NULL, options.special_text);
    fr_buffer_puts(out, ", \"tokens\": [");
    for (size_t i = 0; i < info->token_count; i++)
        fr_buffer_printf(out, "%s%d", i ? ", " : "", info->tokens[i]);
    fr_buffer_puts(out, "], \"answers\": [");
    for (size_t i = 0; answers && i < answers->count; i++) {
        if (i) fr_buffer_puts(out, ", ");
        read_answer(task, &answers->items[i], out);
    }
    fr_buffer_puts(out, "]}\n");
}

static void run_case(const fr_json *test, fr_buffer *out)
{
    const char *model = text_of(test, "model"), *request = text_of(test, "request");
    fr_chat_options options;
    fr_chat_options_init(&options, sizeof options);
    options.source = text_of(test, "template");
    options.bos_token = text_of(test, "bos_token");
    options.eos_token = text_of(test, "eos_token");
    options.format = text_of(test, "format");
    options.template_kwargs = text_of(test, "kwargs");
    options.thinking = (int32_t)fr_json_number(fr_json_get(test, "thinking"), -1);
    fr_json_integer(fr_json_get(test, "now"), &options.now);

    fr_tokenizer *tokenizer = NULL;
    fr_chat *chat = NULL;
    fr_chat_task *task = NULL;
    fr_error error;
    fr_status status = model ? fr_tokenizer_open(model, &tokenizer, &error) : FR_OK;
    if (status == FR_OK) status = fr_chat_create(tokenizer, &options, &chat, &error);
    if (status == FR_OK) status = fr_chat_prepare(chat, request, strlen(request), &task, &error);
    if (status == FR_OK) {
        write_task(task, fr_json_get(test, "answers"), out);
    } else {
        fr_buffer_printf(out, "{\"status\": %d", status);
        write_field(out, ", \"text\": ", error.message, strlen(error.message));
        fr_buffer_puts(out, "}\n");
    }
    fr_chat_task_free(task);
    fr_chat_free(chat);
    fr_tokenizer_close(tokenizer);
}

int main(void)
{
    fr_text input;
    fr_arena arena = {0};
    fr_buffer out = {0};
    const fr_json *cases = NULL;
    fr_status status = fr_read_bytes(NULL, 1 << 30, &input, NULL);
    if (status == FR_OK) status = fr_json_parse(&arena, input.data, input.size, &cases, NULL);
    for (size_t i = 0; status == FR_OK && i < cases->count; i++) run_case(&cases->items[i], &out);
    fputs(fr_buffer_text(&out), stdout);
    fr_buffer_free(&out);
    fr_arena_free(&arena);
    fr_text_free(&input);
    return status != FR_OK;
}
