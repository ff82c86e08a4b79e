/* `run`: one answer, or a chat on a terminal. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "cli/commands/commands.h"
#include "cli/terminal/answer.h"
#include "cli/terminal/editor.h"
#include "cli/terminal/meanwhile.h"
#include "cli/terminal/signals.h"

enum {
    MAX_TOOLS_BYTES = 16 << 20,
    PATIENCE_MS = 3000,
    ANSWER_SHARE = 8, /* old turns go once a prompt leaves less than this share of the context */
};

static struct {
    const char *prompt;
    const char *file;
    const char *system_prompt;
    const char *tools;
    const char *tool_choice;
    bool raw;
    answer_view view;
} given;

static const flag FLAGS[] = {
    {PROMPT_FLAG(&given.prompt)},
    {FILE_FLAG(&given.file)},
    {"--raw", NULL, "continue the prompt as it is, without the chat template", .on = &given.raw},
    {"-sys --system-prompt", "TEXT", "the system message", .input = &given.system_prompt},
    {"--tools", "FILE", "a JSON array of OpenAI-style tools that the model may call",
     .input = &given.tools},
    {"--tool-choice", "NAME", "auto (the default), none, required, or the one tool to call",
     .text = &given.tool_choice},
    {"--show-drafts", NULL, "colour each token by the drafter that guessed it",
     .on = &given.view.drafts},
    {"-v --verbose", NULL, "say where the time went", .on = &given.view.verbose},
    {JSON_FLAG(&given.view.json)},
    {0},
};

typedef struct session {
    arguments *a;
    fr_runtime *runtime;
    const fr_runtime_info *info;
    const fr_chat *chat; /* NULL with --raw */
    fr_arena arena;
    const fr_json *tools; /* or NULL */
    bool warned;          /* about their schemas, which are the same in every turn */
} session;

static bool has_triggers(const arguments *a)
{
    return is_set(a, "grammar_triggers") || is_set(a, "grammar_trigger_tokens") ||
           is_set(a, "grammar_trigger_patterns");
}

/* ---- The prompt ---- */

/* A message means the same however its file ends its lines. With --raw every byte counts. */
static void tidy_line_ends(fr_text *text)
{
    size_t size = 0;
    for (size_t i = 0; i < text->size; i++) {
        if (text->data[i] != '\r' || text->data[i + 1] != '\n') text->data[size++] = text->data[i];
    }
    if (size > 0 && text->data[size - 1] == '\n') size--;
    text->data[size] = '\0';
    text->size = size;
}

/* Whether standard input is a pipe or a file that no flag has a claim on. */
static bool has_spare_input(const arguments *a)
{
    struct stat input;
    if (!given.prompt && !input_path(given.file)) return false;
    if (fstat(STDIN_FILENO, &input) != 0 || S_ISCHR(input.st_mode) || S_ISDIR(input.st_mode) ||
        (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY)
        return false;
    for (const flag *f = a->flags; f < a->flags + a->flag_count; f++) {
        const bool names_file = f->value_name && (strcmp(f->value_name, "FILE") == 0 ||
                                                  strcmp(f->value_name, "MODEL") == 0);
        if (names_file && f->value && fr_paths_meet(f->value, "/dev/stdin")) return false;
    }
    return true;
}

static fr_status put_input_first(fr_text *prompt, fr_error *error)
{
    if (poll(&(struct pollfd){STDIN_FILENO, .events = POLLIN}, 1, PATIENCE_MS) == 0)
        note("waiting for standard input; add </dev/null if it is no part of the prompt");
    fr_text input;
    FR_TRY(fr_read_text(NULL, MAX_INPUT_BYTES, &input, error));
    if (!given.raw) tidy_line_ends(&input);
    if (given.file && input.size == prompt->size && !memcmp(input.data, prompt->data, input.size))
        input.size = 0; /* `cat FILE | forerun run -f FILE` */
    fr_buffer both = {0};
    fr_buffer_append(&both, input.data, input.size);
    if (input.size && prompt->size && !given.raw) fr_buffer_puts(&both, "\n\n");
    fr_buffer_append(&both, prompt->data, prompt->size);
    fr_text_free(&input);
    fr_text_free(prompt);
    return fr_buffer_finish(&both, prompt, error);
}

/* What is piped in, and after it -p or -f. */
static fr_status read_prompt(const arguments *a, fr_text *prompt, fr_error *error)
{
    FR_TRY(read_input(given.prompt, given.file, prompt, error));
    if (!given.raw && !given.prompt) tidy_line_ends(prompt);
    if (has_spare_input(a)) FR_TRY(put_input_first(prompt, error));
    return prompt->size || given.raw ? FR_OK
                                     : fr_fail(error, FR_ERR_ARGUMENT, "the prompt is empty");
}

/* ---- Opening ---- */

static fr_status read_tools(session *s, fr_error *error)
{
    if (!given.tools)
        return given.tool_choice ? fr_fail(error, FR_ERR_ARGUMENT, "--tool-choice needs --tools")
                                 : FR_OK;
    if (given.raw || has_triggers(s->a))
        return fr_fail(error, FR_ERR_ARGUMENT, "--tools goes with neither --raw nor a trigger");
    fr_text text;
    FR_TRY(fr_read_text(given.tools, MAX_TOOLS_BYTES, &text, error));
    fr_status status = fr_json_parse(&s->arena, text.data, text.size, &s->tools, error);
    fr_text_free(&text);
    if (status == FR_OK && s->tools->kind != FR_JSON_ARRAY)
        status = fr_fail(error, FR_ERR_MALFORMED, "expected a JSON array of tools");
    if (status != FR_OK) fr_error_prefix(error, "%s", given.tools);
    /* A request may hold tools that others run, but in a file such a type is more likely a slip. */
    for (size_t i = 0; status == FR_OK && i < s->tools->count; i++) {
        const char *type = fr_json_string(fr_json_get(&s->tools->items[i], "type"), "function");
        if (strcmp(type, "function") != 0)
            note("warning: %s: tool %zu is left out, since its type is not \"function\"",
                 given.tools, i + 1);
    }
    given.view.has_tools = true;
    return status;
}

static fr_status open_session(session *s, fr_error *error)
{
    const bool has_template = is_set(s->a, "chat_template") || is_set(s->a, "chat_template_file");
    if (given.raw && (given.system_prompt || has_template)) {
        return fr_fail(
            error, FR_ERR_ARGUMENT,
            "--raw skips the chat template, so it takes no system prompt or template file");
    }
    FR_TRY(read_tools(s, error));
    FR_TRY(fr_settings_set(s->a->settings, "sequences", "1", error));
    FR_TRY(open_runtime(s->a, 0, &s->runtime, error));
    s->info = fr_runtime_get_info(s->runtime);
    const fr_status status = given.raw ? FR_OK : fr_runtime_get_chat(s->runtime, &s->chat, error);
    if (status == FR_ERR_UNSUPPORTED) fr_error_prefix(error, "use --raw or --chat-template-file");
    return status;
}

static void describe_session(const session *s)
{
    const fr_model_info *m = fr_model_get_info(s->info->model);
    const int32_t context = fr_engine_context(s->info->engine);
    const char *where = m->expert_cache_bytes                   ? " (experts streamed)"
                        : m->mapped_bytes > m->weight_bytes / 2 ? " (mapped)"
                                                                : "";
    note("%s of %s weights%s, context %d%s, %s on %d thread%s", format_bytes(m->weight_bytes).text,
         m->weight_types, where, context,
         context > m->trained_context ? " (more than it was trained for)" : "", m->cpu_tier,
         m->threads, m->threads == 1 ? "" : "s");
    note_longrope(s->info->model);
    if (m->device) note("%d of %d layers on %s", m->gpu_layers, m->layers, m->device);
}

/* ---- Answering ---- */

static void put_turn(fr_json_writer *json, const char *role, fr_json content)
{
    FR_PUT_ITEM(json, FR_OBJECT(FR_FIELD("role", role), FR_FIELD("content", content)));
}

/* The turns alternate between the user and the assistant. */
static fr_status write_request(const session *s, const fr_text *turns, size_t count,
                               fr_text *request, fr_error *error)
{
    const char *choice = given.tool_choice;
    const bool is_mode = choice && (strcmp(choice, "auto") == 0 || strcmp(choice, "none") == 0 ||
                                    strcmp(choice, "required") == 0);
    fr_json_writer json = {0};
    FR_IN_OBJECT (&json, NULL) {
        FR_IN_ARRAY (&json, "messages") {
            if (given.system_prompt) put_turn(&json, "system", FR_JSON(given.system_prompt));
            for (size_t i = 0; i < count; i++)
                put_turn(&json, i % 2 ? "assistant" : "user", FR_JSON(turns[i]));
        }
        FR_PUT(&json, FR_FIELD_IF(s->tools, "tools", s->tools),
               FR_FIELD_IF(choice, "tool_choice",
                           is_mode ? FR_JSON(choice) : FR_OBJECT(FR_FIELD("name", choice))));
    }
    return fr_buffer_finish(&json.text, request, error);
}

/* `settings` may be NULL. */
static fr_status submit_chat(session *s, const fr_text *turns, size_t count,
                             const fr_settings *settings, fr_completion **completion,
                             fr_error *error)
{
    fr_text request;
    FR_TRY(write_request(s, turns, count, &request, error));
    const fr_status status =
        fr_runtime_chat(s->runtime, request.data, request.size, settings, completion, error);
    fr_text_free(&request);
    FR_TRY(status);
    const fr_chat_task_info *task = fr_completion_get_info(*completion)->task;
    for (size_t i = 0; i < task->warning_count && !s->warned; i++) note("%s", task->warnings[i]);
    s->warned = true;
    return FR_OK;
}

static fr_status submit_raw(session *s, const fr_text *text, fr_completion **completion,
                            fr_error *error)
{
    fr_tokens prompt;
    FR_TRY(fr_tokenize(fr_model_tokenizer(s->info->model), text->data, text->size,
                       FR_TOKENIZE_ADD_SPECIAL | FR_TOKENIZE_PARSE_SPECIAL, &prompt, error));
    const fr_status status =
        fr_runtime_complete(s->runtime, prompt.ids, prompt.count, NULL, completion, error);
    fr_tokens_free(&prompt);
    return status;
}

/* Shows the answer as it is written. A signal cancels it. */
static fr_status answer(session *s, fr_completion *completion, fr_error *error)
{
    const fr_completion_info *info = fr_completion_get_info(completion);
    answer_view view = given.view;
    fr_status status = FR_OK;
    if (stop_signal == SIGINT) stop_signal = 0; /* it was meant for an earlier answer */
    while (!info->result->finish && status == FR_OK) {
        status = stop_signal || ferror(stdout) ? fr_completion_cancel(completion, error)
                                               : fr_runtime_step(s->runtime, error);
        show_answer(&view, info);
    }
    return finish_answer(&view, s->info, info, status, error);
}

/* NULL unless the answer stops short of what its grammar, its schema or the tools promise. */
static const char *remedy_if_cut(const session *s, const fr_result *result)
{
    /* A stop string may be meant to end a grammar's text, but JSON is whole only at its own end. */
    if (result->stop && has_schema(s->a) && !has_triggers(s->a))
        return "a --stop string has cut its JSON";
    /* A budget for reasoning is a grammar too, but it promises nothing of the answer. */
    const bool is_promised = s->tools || has_schema(s->a) || is_set(s->a, "grammar") ||
                             is_set(s->a, "grammar_file") || is_set(s->a, "regex");
    if (!result->incomplete || !is_promised) return NULL;
    return result->finish == FR_FINISH_LENGTH ? "allow more tokens with -n"
                                              : "allow more tokens with -c";
}

static fr_status answer_once(session *s, const fr_text *text, fr_error *error)
{
    fr_completion *completion = NULL;
    FR_TRY(s->chat ? submit_chat(s, text, 1, NULL, &completion, error)
                   : submit_raw(s, text, &completion, error));
    describe_session(s);
    catch_stop_signals();
    const fr_status status = answer(s, completion, error);
    const fr_result *result = fr_completion_get_info(completion)->result;
    if (result->finish == FR_FINISH_CANCELLED) s->a->exit_status = EXIT_INTERRUPTED;
    const char *remedy = remedy_if_cut(s, result);
    if (remedy) {
        note("the answer is incomplete; %s", remedy);
        s->a->exit_status = EXIT_FAILED;
    }
    fr_completion_free(completion);
    return status;
}

/* ---- Chat on a terminal ---- */

typedef struct transcript {
    fr_text *turns; /* the user's and the assistant's, alternately */
    size_t count;
    size_t capacity;
    fr_settings *next; /* holds the next turn's seed */
} transcript;

static fr_status add_turn(transcript *t, const char *text, size_t size, fr_error *error)
{
    if (!FR_RESERVE(t->turns, t->capacity, t->count + 1)) return fr_fail_memory(error);
    fr_buffer copy = {0};
    fr_buffer_append(&copy, text, size);
    FR_TRY(fr_buffer_finish(&copy, &t->turns[t->count], error));
    t->count++;
    return FR_OK;
}

static void drop_oldest(transcript *t, size_t count)
{
    if (count == 0) return;
    for (size_t i = 0; i < count; i++) fr_text_free(&t->turns[i]);
    t->count -= count;
    memmove(t->turns, t->turns + count, t->count * sizeof *t->turns);
}

static fr_status count_prompt(const session *s, const fr_text *turns, size_t count, size_t *tokens,
                              fr_error *error)
{
    fr_text request;
    FR_TRY(write_request(s, turns, count, &request, error));
    fr_chat_task *task = NULL;
    const fr_status status = fr_chat_prepare(s->chat, request.data, request.size, &task, error);
    if (status == FR_OK) *tokens = fr_chat_task_get_info(task)->token_count;
    fr_chat_task_free(task);
    fr_text_free(&request);
    return status;
}

/* Dropping turns means reading the rest again, so it then frees half of the context. */
static fr_status fit_prompt(const session *s, const transcript *t, size_t *skipped, fr_error *error)
{
    const size_t context = (size_t)fr_engine_context(s->info->engine);
    for (*skipped = 0; *skipped + 1 < t->count; *skipped += 2) {
        size_t tokens = 0;
        FR_TRY(count_prompt(s, t->turns + *skipped, t->count - *skipped, &tokens, error));
        if (tokens < (*skipped ? context / 2 : context - context / ANSWER_SHARE)) break;
    }
    return FR_OK;
}

/* Reasoning is left out, as templates drop it from past turns. Calls stay as they were written. */
static fr_status remember(transcript *t, const fr_completion_info *done, fr_error *error)
{
    char seed[24]; /* or every answer would draw the same noise */
    snprintf(seed, sizeof seed, "%" PRIu64, done->seed + 1);
    FR_TRY(fr_settings_set(t->next, "seed", seed, error));
    const fr_message *message = done->message;
    return message->call_count ? add_turn(t, done->result->text, done->result->text_size, error)
                               : add_turn(t, message->content, message->content_size, error);
}

static fr_status reply(session *s, transcript *t, fr_error *error)
{
    size_t skipped = 0;
    fr_completion *completion = NULL;
    FR_TRY(fit_prompt(s, t, &skipped, error));
    FR_TRY(submit_chat(s, t->turns + skipped, t->count - skipped, t->next, &completion, error));
    if (skipped) note("the context is full, so the oldest %zu messages are forgotten", skipped);
    drop_oldest(t, skipped);
    fr_status status = answer(s, completion, error);
    if (status == FR_OK) status = remember(t, fr_completion_get_info(completion), error);
    fr_completion_free(completion);
    return status;
}

static bool is_command(const char *message, const char *name)
{
    const size_t size = strlen(name);
    return strncmp(message, name, size) == 0 && !message[size + strspn(message + size, " \t\n")];
}

static void explain_keys(void)
{
    note(
        "Ctrl-C stops an answer, Ctrl-D or /exit leaves, /clear starts again, \\ continues a line");
}

/* The template may render the last answer otherwise than the model wrote it. */
static const char *wait_for_message(const session *s, const transcript *t, editor *input)
{
    meanwhile reading = {0};
    fr_text request;
    if (t->count && write_request(s, t->turns, t->count, &request, NULL) == FR_OK)
        start_meanwhile(&reading, s->runtime, request);
    const char *message = read_message(input);
    stop_meanwhile(&reading);
    return message;
}

/* Returns when the user leaves. */
static fr_status converse(session *s, fr_error *error)
{
    editor *input = NULL;
    FR_TRY(open_editor(&input, error));
    describe_session(s);
    explain_keys();
    catch_stop_signals();

    transcript t = {0};
    fr_status status = fr_settings_create(&t.next, error);
    for (const char *message; status == FR_OK && (message = wait_for_message(s, &t, input));) {
        if (is_command(message, "/exit") || is_command(message, "/quit")) break;
        if (is_command(message, "/help")) {
            explain_keys();
            continue;
        }
        if (is_command(message, "/clear")) {
            drop_oldest(&t, t.count);
            continue;
        }
        status = add_turn(&t, message, strlen(message), error);
        if (status == FR_OK &&
            reply(s, &t, error) != FR_OK) { /* the conversation goes on without it */
            report_error(error);
            fr_text_free(&t.turns[--t.count]);
        }
    }
    drop_oldest(&t, t.count);
    fr_free(t.turns);
    fr_settings_free(t.next);
    close_editor(input);
    return status;
}

static fr_status run(arguments *a, fr_error *error)
{
    const bool interactive = !given.prompt && !given.file && isatty(STDIN_FILENO);
    if (interactive && given.raw)
        return fr_fail(error, FR_ERR_ARGUMENT, "--raw needs a prompt: give -p, -f or a pipe");
    FR_TRY(need_model(a, error));

    fr_text text = {0};
    session s = {.a = a};
    fr_status status = interactive ? FR_OK : read_prompt(a, &text, error);
    if (status == FR_OK) status = open_session(&s, error);
    if (status == FR_OK) status = interactive ? converse(&s, error) : answer_once(&s, &text, error);
    close_runtime(a, s.runtime);
    fr_arena_free(&s.arena);
    fr_text_free(&text);
    if (asked_to_leave()) { /* all is saved, so the signal may now take its course */
        signal(stop_signal, SIG_DFL);
        raise(stop_signal);
    }
    return status;
}

const command RUN_COMMAND = {
    .name = "run",
    .usage = "-m MODEL [-p TEXT | -f FILE] [FLAGS]",
    .summary = "Answer a prompt, or chat on a terminal",
    .flags = FLAGS,
    .groups = FR_ABOUT_HUB | FR_ABOUT_LOADING | FR_ABOUT_ENGINE | FR_ABOUT_DRAFTING |
              FR_ABOUT_CHAT | FR_ABOUT_ADAPTERS | FR_ABOUT_GRAMMAR | FR_ABOUT_ANSWER,
    .left_out = SERVING_SETTINGS,
    .run = run,
};
