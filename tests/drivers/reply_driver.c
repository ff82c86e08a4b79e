/* reply_driver.c - prepares the cases of support/chat_cases.h, and reads their "answers".
 *
 * Each answer is checked against the task's grammar and read whole. It is read again a byte at a
 * time, and cut in two at every byte: the driver fails unless all give one message, which only grew
 * on the way. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chat/task.h"
#include "engine/answer.h"
#include "support/chat_cases.h"
#include "support/replies.h"

static void require(bool truth, const char *what, const fr_json *answer)
{
    if (truth) return;
    fprintf(stderr, "%s: %s\n", what, answer->text);
    exit(1);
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

/* Pushes `first` bytes and then `step` at a time. */
static void read_in_pieces(const fr_chat_task *task, const fr_json *answer, size_t first,
                           size_t step, const fr_message *whole, fr_buffer *unfinished)
{
    fr_reply *reply = reply_in_pieces(task, answer->text, answer->count, first, step, whole);
    require(reply, "a part is not the start of the whole", answer);
    if (unfinished) write_message(unfinished, fr_reply_message(reply));
    require(reply_ends_as(reply, whole), "a cut changes the message", answer);
}

/* The bytes that a stop string may match, each taken as soon as the scope has settled it. */
static void write_stoppable(const fr_chat_task *task, const fr_json *answer, fr_buffer *out)
{
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    fr_chat_task_apply(task, &options);
    const fr_task_hooks *scope = options.task.hooks;
    void *reader = NULL;
    fr_buffer text = {0};
    require(scope->open(scope, &reader, NULL) == FR_OK, "cannot read", answer);
    for (size_t at = 0, taken = 0, settled = 0; at <= answer->count; at++) {
        const bool last = at == answer->count;
        const char *flags = scope->read(reader, answer->text + at, !last, last, &settled);
        require(flags && settled >= taken && (!last || settled == at), "it is unsettled", answer);
        for (; taken < settled; taken++)
            if (flags[taken]) fr_buffer_putc(&text, answer->text[taken]);
    }
    write_field(out, ", \"stoppable\": ", fr_buffer_text(&text), text.size);
    scope->close(reader);
    fr_buffer_free(&text);
}

static bool matches(const fr_grammar *grammar, const fr_json *answer)
{
    fr_match match = FR_MATCH_COMPLETE;
    require(!grammar ||
                fr_grammar_check(grammar, answer->text, answer->count, &match, NULL, NULL) == FR_OK,
            "cannot check", answer);
    return match == FR_MATCH_COMPLETE;
}

static void read_answer(const fr_chat_task *task, const fr_json *answer, fr_buffer *out)
{
    const bool allowed = matches(task->info.grammar, answer);
    const bool drawable = task->hooks.steered ? matches(task->hooks.steered, answer) : allowed;
    require(allowed || !drawable, "steering has widened the grammar", answer);
    fr_reply *reply = NULL;
    require(fr_reply_create(task, 1, &reply, NULL) == FR_OK &&
                fr_reply_push(reply, answer->text, answer->count, true, NULL) == FR_OK,
            "cannot read", answer);
    const fr_message *whole = fr_reply_message(reply);
    fr_buffer_printf(out, "{\"allowed\": %s, \"drawable\": %s, ", allowed ? "true" : "false",
                     drawable ? "true" : "false");
    write_message(out, whole);
    write_stoppable(task, answer, out);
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
    write_prompt(out, info->prompt, info->prompt_size, info->tokens, info->token_count);
    fr_buffer_printf(out, ", \"format\": \"%s\", \"constrained\": %d, \"special_text\": %d",
                     info->format, options.grammar != NULL, options.special_text);
    fr_buffer_puts(out, ", \"warnings\": [");
    for (size_t i = 0; i < info->warning_count; i++)
        write_field(out, i ? ", " : "", info->warnings[i], strlen(info->warnings[i]));
    fr_buffer_puts(out, "], \"answers\": [");
    for (size_t i = 0; answers && i < answers->count; i++) {
        if (i) fr_buffer_puts(out, ", ");
        read_answer(task, &answers->items[i], out);
    }
    fr_buffer_putc(out, ']');
}

static fr_status prepare(const fr_chat *chat, const char *request, const fr_json *test,
                         fr_buffer *out, fr_error *error)
{
    fr_chat_task *task = NULL;
    FR_TRY(fr_chat_prepare(chat, request, strlen(request), &task, error));
    write_task(task, fr_json_get(test, "answers"), out);
    fr_chat_task_free(task);
    return FR_OK;
}

int main(void)
{
    return run_chat_cases(prepare);
}
