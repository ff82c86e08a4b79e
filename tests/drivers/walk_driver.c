/* walk_driver.c - writes random answers under the grammars of support/chat_cases.h, and reads them.
 *
 * A case has a "model" for its tokenizer, a "seed", a number of "walks", the "closers" among the
 * tokens, which a walk favours once it is long, and "answers" to check and read as well. The driver
 * fails at a dead end, and where a mask, a single token's verdict or the forced bytes disagree. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "chat/task.h"
#include "grammar/grammar.h"
#include "sample/noise.h"
#include "support/chat_cases.h"
#include "support/replies.h"

enum { MOST_FREE_STEPS = 60, MOST_STEPS = 400 };

typedef struct walker {
    const fr_token_index *index;
    const fr_json *closers;
    fr_matcher *matcher;
    uint64_t seed, draws;
    fr_buffer text;
} walker;

static void require(bool truth, const char *what, const char *text)
{
    if (truth) return;
    fprintf(stderr, "%s: %s\n", what, text);
    exit(1);
}

static size_t draw(walker *w, size_t bound)
{
    return fr_noise_mix(w->seed, w->draws++) % bound;
}

static bool consume(walker *w, fr_token token)
{
    bool allowed = false;
    fr_error error;
    require(fr_matcher_consume(w->matcher, token, &allowed, &error) == FR_OK, "no verdict",
            error.message);
    return allowed;
}

/* Guesses each token and takes it back, as a drafter does. */
static void check_mask(walker *w, const uint64_t *mask)
{
    const size_t count = fr_matcher_count(w->matcher);
    for (fr_token token = 0; (size_t)token < w->index->size; token++) {
        require(consume(w, token) == fr_mask_has(mask, token), "the mask is wrong after",
                fr_buffer_text(&w->text));
        fr_matcher_rollback(w->matcher, count);
    }
}

/* -1 if the mask is empty. */
static fr_token choose(walker *w, const uint64_t *mask, bool closing)
{
    for (size_t i = 0; closing && i < w->closers->count; i++) {
        const fr_token token = (fr_token)w->closers->items[i].number;
        if (fr_mask_has(mask, token) && draw(w, 4)) return token;
    }
    /* Tokens of several bytes come after the 256 single ones, and make the better tests. */
    const size_t size = w->index->size, first = draw(w, 3) ? 256 : 0;
    fr_token chosen = -1;
    size_t seen = 0;
    for (size_t id = size; id-- > 0 && (id >= first || !seen);)
        if (fr_mask_has(mask, (fr_token)id) && draw(w, ++seen) == 0) chosen = (fr_token)id;
    return chosen;
}

/* Returns whether it came to an end. */
static bool walk(walker *w)
{
    fr_matcher_rollback(w->matcher, 0);
    fr_buffer_truncate(&w->text, 0);
    const size_t free_steps = draw(w, MOST_FREE_STEPS);
    for (size_t step = 0; step < MOST_STEPS; step++) {
        if (fr_matcher_is_accepting(w->matcher)) return true;
        const uint64_t *mask = NULL;
        char forced = 0;
        size_t forced_size = 0;
        fr_error error;
        require(fr_matcher_forced(w->matcher, &forced, 1, &forced_size, &error) == FR_OK &&
                    fr_matcher_mask(w->matcher, &mask, &error) == FR_OK,
                "no mask", error.message);
        if (draw(w, 16) == 0) check_mask(w, mask);
        const fr_token token = choose(w, mask, step >= free_steps || draw(w, 8) == 0);
        require(token >= 0 && consume(w, token), "a dead end", fr_buffer_text(&w->text));
        size_t size;
        const char *bytes = fr_token_text(w->index, token, &size);
        require(!forced_size || *bytes == forced, "not the forced byte", fr_buffer_text(&w->text));
        fr_buffer_append(&w->text, bytes, size);
    }
    return false;
}

static void read_answer(const fr_chat_task *task, const char *text, size_t size, fr_buffer *out)
{
    fr_match match;
    fr_reply *reply = NULL;
    require(fr_grammar_check(fr_chat_task_get_info(task)->grammar, text, size, &match, NULL,
                             NULL) == FR_OK &&
                fr_reply_create(task, 1, &reply, NULL) == FR_OK &&
                fr_reply_push(reply, text, size, true, NULL) == FR_OK,
            "cannot read", text);
    const fr_message *whole = fr_reply_message(reply);
    require(reply_ends_as(reply_in_pieces(task, text, size, 1, 1, whole), whole),
            "streaming changes the message", text);
    write_field(out, out->data[out->size - 1] == '[' ? "{\"text\": " : ", {\"text\": ", text, size);
    write_field(out, ", \"content\": ", whole->content, whole->content_size);
    fr_buffer_printf(out, ", \"allowed\": %d, \"arguments\": [", match == FR_MATCH_COMPLETE);
    for (size_t i = 0; i < whole->call_count; i++)
        write_field(out, i ? ", " : "", whole->calls[i]->arguments,
                    whole->calls[i]->arguments_size);
    fr_buffer_puts(out, "]}");
    fr_reply_free(reply);
}

static fr_status run(const fr_chat *chat, const char *request, const fr_json *test, fr_buffer *out,
                     fr_error *error)
{
    fr_chat_task *task = NULL;
    FR_TRY(fr_chat_prepare(chat, request, strlen(request), &task, error));
    const fr_chat_task_info *info = fr_chat_task_get_info(task);
    const bool steers = task->hooks.steered && fr_json_bool(fr_json_get(test, "steered"), false);
    const fr_grammar *grammar = steers ? task->hooks.steered : info->grammar;
    walker w = {.index = grammar->index,
                .closers = fr_json_get(test, "closers"),
                .seed = (uint64_t)fr_json_number(fr_json_get(test, "seed"), 0)};
    require(fr_matcher_create(grammar, &w.matcher, NULL) == FR_OK, "no matcher", request);
    fr_buffer_printf(out, ", \"warnings\": %zu, \"walks\": [", info->warning_count);
    for (int i = 0; i < fr_json_number(fr_json_get(test, "walks"), 0); i++)
        if (walk(&w)) read_answer(task, w.text.data, w.text.size, out);
    fr_buffer_puts(out, "], \"answers\": [");
    const fr_json *answers = fr_json_get(test, "answers");
    for (size_t i = 0; answers && i < answers->count; i++)
        read_answer(task, answers->items[i].text, answers->items[i].count, out);
    fr_buffer_putc(out, ']');
    fr_matcher_free(w.matcher);
    fr_buffer_free(&w.text);
    fr_chat_task_free(task);
    return FR_OK;
}

int main(void)
{
    return run_chat_cases(run);
}
