/* `run`: one answer, or a chat on a terminal. */
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "cli/chat/session.h"
#include "cli/terminal/signals.h"

enum { MAX_TOOLS_BYTES = 16 << 20, PATIENCE_MS = 3000 };

static struct {
    const char *prompt;
    const char *file;
    text_list images;
    const char *system_prompt;
    const char *tools;
    const char *tool_choice;
    const char *think;
    const char *format;
    bool raw;
    answer_view view;
} given;

static const flag FLAGS[] = {
    {PROMPT_FLAG(&given.prompt)},
    {FILE_FLAG(&given.file)},
    {"--image", "FILE", "add a picture to the message; may be repeated", .list = &given.images},
    {"--raw", NULL, "continue the prompt as it is, without the chat template", .on = &given.raw},
    {"-sys --system-prompt", "TEXT", "the system message", .input = &given.system_prompt},
    {"--tools", "FILE", "a JSON array of OpenAI-style tools that the model may call",
     .input = &given.tools},
    {"--tool-choice", "NAME", "auto (the default), none, required, or the one tool to call",
     .text = &given.tool_choice},
    {"--format", "json|SCHEMA", "hold the answer to a JSON object, or to a schema",
     .input = &given.format},
    {"--think", "true|false|low|medium|high|max",
     "whether the model reasons, or how hard; alone, it is true", .text = &given.think,
     .value_is_optional = true},
    {"--hidethinking", NULL, "do not show the reasoning", .on = &given.view.hides_reasoning},
    {.names = "--nowordwrap"}, /* Ollama's flag for what is done anyway */
    {"--show-drafts", NULL, "colour each token by the drafter that guessed it",
     .on = &given.view.drafts},
    {"-v --verbose", NULL, "say where the time went", .on = &given.view.verbose},
    {JSON_FLAG(&given.view.json)},
    {0},
};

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

static bool pipes_image(void)
{
    for (size_t i = 0; i < given.images.count; i++) {
        const char *path = input_path(given.images.items[i]);
        if (!path || fr_paths_meet(path, "/dev/stdin")) return true;
    }
    return false;
}

/* Whether standard input is a pipe or a file that no flag has a claim on. */
static bool has_spare_input(const arguments *a)
{
    struct stat input;
    if (!given.prompt && !input_path(given.file)) return false;
    if (fstat(STDIN_FILENO, &input) != 0 || S_ISCHR(input.st_mode) || S_ISDIR(input.st_mode) ||
        (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY)
        return false;
    if (pipes_image()) return false;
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
    const bool has_none = pipes_image() && !given.prompt && !given.file;
    FR_TRY(read_input(has_none ? "" : given.prompt, given.file, prompt, error));
    if (!given.raw && !given.prompt) tidy_line_ends(prompt);
    if (has_spare_input(a)) FR_TRY(put_input_first(prompt, error));
    if (prompt->size || given.raw || given.images.count) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "the prompt is empty");
}

/* ---- Images ---- */

static fr_status attach_named(session *s, const char *name, text_list *names, fr_error *error)
{
    if (!name || !FR_RESERVE(names->items, names->capacity, names->count + 1))
        return fr_fail_memory(error);
    names->items[names->count++] = name;
    return attach_image(&s->talk, input_path(name), error);
}

/* llama.cpp puts commas between files. */
static fr_status read_images(session *s, text_list *names, fr_error *error)
{
    if (given.images.count && given.raw)
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "--image needs the chat template, which --raw skips");
    for (size_t i = 0; i < given.images.count; i++) {
        const char *at = given.images.items[i], *separator = fr_path_exists(at) ? "" : ",";
        do {
            const size_t size = strcspn(at, separator);
            FR_TRY(attach_named(s, fr_arena_text(&s->arena, at, size), names, error));
            at += size;
        } while (*at++);
    }
    return FR_OK;
}

static fr_status check_images(session *s, fr_json parts, const text_list *names, fr_error *error)
{
    for (size_t i = 0; i < names->count; i++)
        FR_TRY(check_image(s, parts.items[i], names->items[i], error));
    return FR_OK;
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
    s->view.has_tools = true;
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
    if (given.raw && (given.think || given.format))
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "--raw takes neither --think nor --format; -j holds its text to a schema");
    if (given.format && has_grammar(s->a))
        return fr_fail(error, FR_ERR_ARGUMENT, "give either --format or a grammar, not both");
    if (given.think && (is_set(s->a, "reasoning") || is_set(s->a, "reasoning_effort")))
        return fr_fail(error, FR_ERR_ARGUMENT, "give either --think or --reasoning, not both");
    if (given.system_prompt) FR_TRY(set_system(&s->talk, given.system_prompt, error));
    if (given.think) FR_TRY(set_think(&s->talk, given.think, error));
    if (given.format) FR_TRY(set_format(&s->talk, given.format, error));
    FR_TRY(read_tools(s, error));
    return open_session_model(s, error);
}

/* ---- One answer ---- */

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

/* NULL unless the answer stops short of what its grammar, its schema or the tools promise. */
static const char *remedy_if_cut(const session *s, const fr_result *result)
{
    /* A stop string may be meant to end a grammar's text, but JSON is whole only at its own end. */
    if (result->stop && (has_schema(s->a) || s->talk.format) && !has_triggers(s->a))
        return "a --stop string has cut its JSON";
    /* A budget for reasoning is a grammar too, but it promises nothing of the answer. */
    const bool is_promised = s->tools || s->talk.format || has_grammar(s->a);
    if (!result->incomplete || !is_promised) return NULL;
    return result->finish == FR_FINISH_LENGTH ? "allow more tokens with -n"
                                              : "allow more tokens with -c";
}

/* Each image is tried alone only after a failure, which then names its file. */
static fr_status submit_question(session *s, const fr_text *text, const text_list *images,
                                 fr_completion **completion, fr_error *error)
{
    FR_TRY(add_question(&s->talk, text->data, text->size, error));
    const fr_status status = submit_chat(s, 0, completion, error);
    if (status == FR_OK) return FR_OK;
    FR_TRY(check_images(s, s->talk.turns[--s->talk.count], images, error));
    return status;
}

static fr_status answer_once(session *s, const fr_text *text, const text_list *images,
                             fr_error *error)
{
    fr_completion *completion = NULL;
    FR_TRY(s->raw ? submit_raw(s, text, &completion, error)
                  : submit_question(s, text, images, &completion, error));
    describe_session(s);
    catch_stop_signals();
    const fr_status status = follow_answer(s, completion, error);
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

static fr_status run(arguments *a, fr_error *error)
{
    const bool interactive = !given.prompt && !given.file && isatty(STDIN_FILENO);
    if (interactive && given.raw)
        return fr_fail(error, FR_ERR_ARGUMENT, "--raw needs a prompt: give -p, -f or a pipe");
    if (pipes_image() && given.file && !input_path(given.file))
        return fr_fail(error, FR_ERR_ARGUMENT,
                       "standard input holds the image, so it cannot hold the prompt too");
    FR_TRY(need_model(a, error));

    fr_text text = {0};
    session s = {.a = a, .raw = given.raw, .tool_choice = given.tool_choice, .view = given.view};
    text_list images = {0};
    fr_status status = read_images(&s, &images, error);
    if (status == FR_OK && !interactive) status = read_prompt(a, &text, error);
    if (status == FR_OK) status = open_session(&s, error);
    if (status == FR_OK && interactive) status = check_images(&s, s.talk.attached, &images, error);
    if (status == FR_OK)
        status = interactive ? converse(&s, error) : answer_once(&s, &text, &images, error);
    fr_free(images.items);
    close_session(&s);
    fr_text_free(&text);
    if (asked_to_leave()) { /* all is saved, so the signal may now take its course */
        signal(stop_signal, SIG_DFL);
        raise(stop_signal);
    }
    return status;
}

const command RUN_COMMAND = {
    .name = "run",
    .usage = "MODEL [PROMPT | -f FILE] [FLAGS]",
    .summary = "Answer a prompt, or chat on a terminal",
    .flags = FLAGS,
    .groups = FR_ABOUT_HUB | FR_ABOUT_LOADING | FR_ABOUT_ENGINE | FR_ABOUT_DRAFTING |
              FR_ABOUT_CHAT | FR_ABOUT_ADAPTERS | FR_ABOUT_GRAMMAR | FR_ABOUT_ANSWER,
    .left_out = SERVING_SETTINGS,
    .takes_prompt = true,
    .run = run,
};
