/* The loop of a chat on a terminal. */
#include <string.h>

#include "cli/chat/session.h"
#include "cli/terminal/editor.h"
#include "cli/terminal/meanwhile.h"
#include "cli/terminal/signals.h"

/* Old turns go once a prompt leaves less than this share of the context. */
enum { ANSWER_SHARE = 8 };

static fr_status is_shorter(const session *s, size_t first, size_t limit, bool *answer,
                            fr_error *error)
{
    size_t tokens = SIZE_MAX;
    const fr_status status = count_prompt(s, first, &tokens, error);
    *answer = tokens < limit;
    return status == FR_ERR_LIMIT ? FR_OK : status;
}

/* Dropping turns means reading the rest again, so it then frees half of the context. A chat that
 * was loaded may be many times too long, hence the bisection. */
static fr_status find_first_turn(const session *s, size_t *first, fr_error *error)
{
    const size_t context = (size_t)fr_engine_context(s->info->engine);
    size_t too_early = s->talk.forgotten / 2, enough = s->talk.count / 2; /* in exchanges */
    bool fits = too_early == enough;
    if (!fits) FR_TRY(is_shorter(s, 2 * too_early, context - context / ANSWER_SHARE, &fits, error));
    if (fits) enough = too_early;
    while (enough > too_early + 1) {
        const size_t middle = (too_early + enough) / 2;
        FR_TRY(is_shorter(s, 2 * middle, context / 2, &fits, error));
        *(fits ? &enough : &too_early) = middle;
    }
    *first = 2 * enough;
    return FR_OK;
}

static fr_status reply(session *s, fr_error *error)
{
    size_t first = 0;
    fr_completion *completion = NULL;
    FR_TRY(open_session_model(s, error));
    FR_TRY(find_first_turn(s, &first, error));
    FR_TRY(submit_chat(s, first, &completion, error));
    if (first > s->talk.forgotten)
        note("the context is full, so the oldest %zu messages are forgotten",
             first - s->talk.forgotten);
    s->talk.forgotten = first;
    fr_status status = follow_answer(s, completion, error);
    if (status == FR_OK) status = add_answer(&s->talk, fr_completion_get_info(completion), error);
    fr_completion_free(completion);
    return status;
}

/* After a failure the conversation goes on without the message and its images. */
static fr_status send_message(session *s, const char *message, fr_error *error)
{
    FR_TRY(add_question(&s->talk, message, strlen(message), error));
    const fr_status status = reply(s, error);
    if (status != FR_OK) s->talk.count--;
    return status;
}

/* The template may render the last answer otherwise than the model wrote it. */
static const char *wait_for_message(const session *s, editor *input, bool *is_quoted)
{
    meanwhile reading = {0};
    fr_text request;
    if (s->runtime && s->talk.count > s->talk.forgotten &&
        write_request(s, s->talk.forgotten, &request, NULL) == FR_OK)
        start_meanwhile(&reading, s->runtime, request);
    const char *message = read_message(input, start_of_text, is_quoted);
    stop_meanwhile(&reading);
    return message;
}

fr_status converse(session *s, fr_error *error)
{
    editor *input = NULL;
    FR_TRY(open_editor(&input, error));
    describe_session(s);
    note("/? lists the commands, Ctrl-C stops an answer, and Ctrl-D or /bye leaves");
    catch_stop_signals();

    bool is_quoted = false;
    for (const char *message; !s->is_over && (message = wait_for_message(s, input, &is_quoted));) {
        fr_error failure;
        const fr_status status = !is_quoted && is_slash_command(message)
                                     ? obey(s, message, &failure)
                                     : send_message(s, message, &failure);
        if (status != FR_OK) report_error(&failure);
    }
    close_editor(input);
    return FR_OK;
}
