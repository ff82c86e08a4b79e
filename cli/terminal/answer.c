#include "cli/terminal/answer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "cli/terminal/report.h"

/* ---- As it is written ---- */

static const char PLAIN[] = "\033[39m";

/* NULL for a token that nobody guessed. */
static const char *colour_of(const char *drafter)
{
    static const char *const COLOURS[] = {"\033[35m", "\033[32m", "\033[36m",
                                          "\033[33m", "\033[34m", "\033[94m"};
    for (size_t i = 0; drafter && fr_drafter_name(i); i++) {
        if (strcmp(fr_drafter_name(i), drafter) == 0) return COLOURS[i % FR_COUNT_OF(COLOURS)];
    }
    return NULL;
}

static void show_drafts(answer_view *view, const fr_result *result)
{
    while (view->content_size < result->text_size) {
        const size_t last = result->token_count - 1;
        while (view->tokens < last && result->text_ends[view->tokens] <= view->content_size)
            view->tokens++;
        const size_t own_end = view->tokens < last ? result->text_ends[view->tokens] : SIZE_MAX;
        const size_t end = FR_MIN(own_end, result->text_size);
        const char *colour = colour_of(result->guessed_by[view->tokens]);
        if (colour) fputs(colour, stdout);
        write_text(stdout, result->text + view->content_size, end - view->content_size);
        if (colour) fputs(PLAIN, stdout);
        view->content_size = end;
    }
}

static void end_reasoning(answer_view *view)
{
    if (view->reasoning_open) fputs("\n\n", stderr);
    view->reasoning_open = false;
}

static void show_message(answer_view *view, const fr_message *message)
{
    if (message->reasoning_size > view->reasoning_size && !view->hides_reasoning) {
        const bool dim = isatty(STDERR_FILENO) && !getenv("NO_COLOR");
        if (dim) fputs("\033[2m", stderr);
        write_text(stderr, message->reasoning + view->reasoning_size,
                   message->reasoning_size - view->reasoning_size);
        if (dim) fputs("\033[22m", stderr);
        view->reasoning_size = message->reasoning_size;
        view->reasoning_open = true;
    }
    if (message->content_size == view->content_size) return;
    end_reasoning(view);
    write_text(stdout, message->content + view->content_size,
               message->content_size - view->content_size);
    view->content_size = message->content_size;
}

void show_answer(answer_view *view, const fr_completion_info *answer)
{
    if (view->json) return;
    if (view->drafts) {
        show_drafts(view, answer->result);
    } else {
        show_message(view, answer->message);
    }
    fflush(stdout);
}

/* ---- As JSON ---- */

static double ratio(double amount, double per)
{
    return per > 0 ? amount / per : 0;
}

/* The first token comes from the prompt's last pass, so decoding is not credited with it. */
static double decoded_tokens(const fr_result *r)
{
    return r->token_count ? (double)r->token_count - 1 : 0;
}

static void put_call(fr_json_writer *json, const fr_tool_call *call)
{
    const fr_json function =
        FR_OBJECT(FR_FIELD("name", call->name),
                  FR_FIELD("arguments", FR_STRING(call->arguments, call->arguments_size)));
    FR_PUT_ITEM(json, FR_OBJECT(FR_FIELD("id", call->id), FR_FIELD("type", "function"),
                                FR_FIELD("function", function)));
}

static void put_message(fr_json_writer *json, const fr_message *m)
{
    FR_PUT(json, FR_FIELD("content", FR_STRING(m->content, m->content_size)),
           FR_FIELD("reasoning_content", FR_STRING(m->reasoning, m->reasoning_size)));
    FR_IN_ARRAY (json, "tool_calls") {
        for (size_t i = 0; i < m->call_count; i++) put_call(json, m->calls[i]);
    }
}

static void put_candidate(fr_json_writer *json, const fr_tokenizer *tokenizer,
                          const fr_logprob *top)
{
    fr_text text; /* empty for an id past the tokenizer's */
    fr_detokenize(tokenizer, &top->token, 1, FR_DETOKENIZE_SPECIAL, &text, NULL);
    FR_PUT_ITEM(json, FR_OBJECT(FR_FIELD("id", top->token),
                                FR_FIELD("token", FR_STRING(text.data ? text.data : "", text.size)),
                                FR_FIELD("logprob", top->logprob)));
    fr_text_free(&text);
}

static void put_tokens(fr_json_writer *json, const fr_tokenizer *tokenizer, const fr_result *r)
{
    FR_IN_ARRAY (json, "tokens") {
        for (size_t i = 0; i < r->token_count; i++) FR_PUT_ITEM(json, r->tokens[i]);
    }
    FR_IN_ARRAY (json, "logprobs") {
        for (size_t i = 0; i < r->token_count; i++) FR_PUT_ITEM(json, r->logprobs[i]);
    }
    if (!r->top_count) return;
    FR_IN_ARRAY (json, "top_logprobs") {
        for (size_t i = 0; i < r->token_count; i++) {
            FR_IN_ARRAY (json, NULL) {
                for (size_t rank = 0; rank < r->top_count; rank++)
                    put_candidate(json, tokenizer, &r->top_logprobs[i * r->top_count + rank]);
            }
        }
    }
}

static void put_figures(fr_json_writer *json, const fr_result *r, const fr_expert_stats *experts)
{
    FR_IN_OBJECT (json, "drafters") {
        for (const fr_drafter_count *d = r->drafters; d < r->drafters + r->drafter_count; d++)
            FR_PUT(json, FR_FIELD(d->name, FR_OBJECT(FR_FIELD("drafted", d->drafted),
                                                     FR_FIELD("accepted", d->accepted))));
    }
    const size_t read = r->prompt_count - r->prompt_cached;
    FR_IN_OBJECT (json, "timings") {
        FR_PUT(json, FR_FIELD("cache_n", r->prompt_cached), FR_FIELD("prompt_n", read),
               FR_FIELD("prompt_ms", r->prompt_ms),
               FR_FIELD("prompt_per_second", ratio((double)read * 1e3, r->prompt_ms)),
               FR_FIELD("predicted_n", r->token_count), FR_FIELD("predicted_ms", r->decode_ms),
               FR_FIELD("predicted_per_second", ratio(decoded_tokens(r) * 1e3, r->decode_ms)),
               FR_FIELD("draft_n", r->drafted), FR_FIELD("draft_n_accepted", r->drafts_accepted),
               FR_FIELD("passes", r->passes), FR_FIELD("model_ms", r->model_ms),
               FR_FIELD("draft_ms", r->draft_ms), FR_FIELD("grammar_ms", r->grammar_ms),
               FR_FIELD("sample_ms", r->sample_ms));
    }
    if (!experts) return;
    FR_IN_OBJECT (json, "experts") {
        FR_PUT(json, FR_FIELD("slots", experts->slots), FR_FIELD("uses", experts->uses),
               FR_FIELD("hits", experts->hits),
               FR_FIELD("hit_rate", ratio((double)experts->hits, (double)experts->uses)),
               FR_FIELD("guesses", experts->guesses),
               FR_FIELD("guesses_used", experts->guesses_used),
               FR_FIELD("bytes_read", experts->bytes_read),
               FR_FIELD("prompt_bytes_read", experts->prompt_bytes_read),
               FR_FIELD("stalled_ms", experts->stalled_ms),
               FR_FIELD("reads", experts->direct_reads ? "direct" : "buffered"));
    }
}

static const char *finish_reason(const fr_completion_info *answer)
{
    const fr_finish finish = answer->result->finish;
    if (finish == FR_FINISH_CANCELLED) return "cancelled";
    if (finish == FR_FINISH_LENGTH || finish == FR_FINISH_CONTEXT) return "length";
    return answer->message->call_count ? "tool_calls" : "stop";
}

static fr_status print_as_json(const answer_view *view, const fr_runtime_info *runtime,
                               const fr_completion_info *answer, fr_error *error)
{
    const fr_result *r = answer->result;
    fr_json_writer json = {.spaced = true};
    FR_IN_OBJECT (&json, NULL) {
        FR_PUT(&json, FR_FIELD("text", FR_STRING(r->text, r->text_size)));
        if (answer->message->content_size != r->text_size || view->has_tools)
            put_message(&json, answer->message);
        put_tokens(&json, fr_model_tokenizer(runtime->model), r);
        FR_PUT(&json, FR_FIELD("finish_reason", finish_reason(answer)),
               FR_FIELD("seed", answer->seed));
        put_figures(&json, r, fr_engine_get_expert_stats(runtime->engine));
    }
    return print_line(&json.text, error);
}

/* ---- After its end ---- */

static fr_status end_message(answer_view *view, const fr_completion_info *answer, fr_error *error)
{
    const fr_message *message = answer->message;
    if (answer->result->finish == FR_FINISH_CANCELLED && !answer->result->text_size) putchar('\n');
    end_reasoning(view);
    if (message->content_size && message->content[message->content_size - 1] != '\n') putchar('\n');
    for (size_t i = 0; i < message->call_count; i++) {
        fr_json_writer line = {.spaced = true};
        put_call(&line, message->calls[i]);
        FR_TRY(print_line(&line.text, error));
    }
    return FR_OK;
}

/* With `coloured`, this is also the key to the colours. */
static void note_drafters(const fr_result *result, bool coloured)
{
    fr_buffer line = {0};
    for (size_t i = 0; i < result->drafter_count; i++) {
        const fr_drafter_count *count = &result->drafters[i];
        if (count->drafted == 0) continue;
        fr_buffer_printf(&line, "%s%s%s%s %zu of %zu", line.size ? ", " : "",
                         coloured ? colour_of(count->name) : "", count->name, coloured ? PLAIN : "",
                         count->accepted, count->drafted);
    }
    if (line.size) fprintf(stderr, NOTE_START "right guesses: %s\n", fr_buffer_text(&line));
    fr_buffer_free(&line);
}

static void note_statistics(const fr_result *r)
{
    static const char *const ENDINGS[] = {
        [FR_FINISH_LENGTH] = "; cut at the token limit",
        [FR_FINISH_CONTEXT] = "; cut at the end of the context",
        [FR_FINISH_CANCELLED] = "; stopped",
    };
    const size_t read = r->prompt_count - r->prompt_cached;
    fr_buffer line = {0};
    fr_buffer_printf(&line, "%zu token%s, %.1f tokens/s, %.2f tokens/pass", r->token_count,
                     r->token_count == 1 ? "" : "s", ratio(decoded_tokens(r) * 1e3, r->decode_ms),
                     ratio(decoded_tokens(r), (double)r->passes));
    if (r->token_count)
        fr_buffer_printf(&line, "; prompt of %zu read at %.0f tokens/s", read,
                         ratio((double)read * 1e3, r->prompt_ms));
    if (r->prompt_restored) fr_buffer_printf(&line, ", after %zu from disk", r->prompt_restored);
    note("%s%s", fr_buffer_text(&line), ENDINGS[r->finish] ? ENDINGS[r->finish] : "");
    fr_buffer_free(&line);
}

fr_status finish_answer(answer_view *view, const fr_runtime_info *runtime,
                        const fr_completion_info *answer, fr_status status, fr_error *error)
{
    if (status == FR_OK) {
        status = view->json ? print_as_json(view, runtime, answer, error)
                            : end_message(view, answer, error);
    } else if (!view->json) {
        end_message(view, answer, NULL);
    }
    fflush(stdout);
    FR_TRY(status);

    const fr_result *r = answer->result;
    const bool is_cut = r->finish == FR_FINISH_LENGTH || r->finish == FR_FINISH_CONTEXT;
    if (view->quiet && !is_cut) return FR_OK;
    if (view->verbose) {
        note("model %.1f ms, drafting %.2f ms, grammar %.2f ms, sampling %.2f ms; %zu of %zu "
             "guesses right; seed %" PRIu64,
             r->model_ms, r->draft_ms, r->grammar_ms, r->sample_ms, r->drafts_accepted, r->drafted,
             answer->seed);
    }
    if (view->verbose || view->drafts) note_drafters(r, view->drafts);
    note_statistics(r);
    const fr_expert_stats *s = fr_engine_get_expert_stats(runtime->engine);
    if (!s) return FR_OK;
    note("expert cache: %.1f%% hits, %s read (%s for prompts)%s, %.2f s stalled",
         100 * ratio((double)s->hits, (double)s->uses), format_bytes(s->bytes_read).text,
         format_bytes(s->prompt_bytes_read).text,
         s->direct_reads ? "" : " through the system's cache", s->stalled_ms / 1000);
    return FR_OK;
}
