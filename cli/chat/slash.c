/* A chat's slash commands, which are spelled as Ollama's. All that they print goes to standard
 * error, since standard output has the answers. */
#include <histedit.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/folder.h"
#include "cli/chat/saved.h"
#include "cli/chat/session.h"

#define BLANKS " \t\n"

enum { HELP_COLUMN = 32 };

/* `rest` follows the command's words, and has no blanks at its ends. */
typedef fr_status slash_fn(session *s, const char *rest, fr_error *error);

typedef struct slash_command {
    const char *name; /* one word or two */
    /* What follows the name, in brackets if it may be left out. NULL if nothing does. */
    const char *operand;
    const char *help; /* NULL hides it */
    slash_fn *run;
} slash_command;

/* ---- Models ---- */

/* Only one model fits the memory for sure, so the old one is closed first. If the new one fails,
 * the caller puts its settings back, and the next message opens the old one again. */
static fr_status reopen(session *s, fr_error *error)
{
    close_session_model(s);
    FR_TRY(open_session_model(s, error));
    s->talk.forgotten = 0;
    s->warned = false;
    describe_session(s);
    return FR_OK;
}

static fr_status reopen_with(session *s, const char *typed, const char *setting, const char *value,
                             fr_error *error)
{
    const char *old = fr_settings_get(s->a->settings, setting);
    fr_error refusal;
    if (fr_settings_set(s->a->settings, setting, value, &refusal) != FR_OK)
        return refuse_as(typed, &refusal, error);
    const fr_status status = reopen(s, error);
    if (status != FR_OK) fr_settings_set(s->a->settings, setting, old, NULL);
    return status;
}

/* A slip of the fingers must not start a download. */
static fr_status switch_model(session *s, const char *name, fr_error *error)
{
    fr_resolve_options options;
    fr_resolve_options_init(&options, sizeof options);
    options.offline = true;
    fr_text path;
    const fr_status found = fr_resolve(name, &options, &path, error);
    if (found != FR_OK)
        fr_error_prefix(error, "no chat is saved under that name, nor is it a model here");
    FR_TRY(found);
    fr_text_free(&path);

    const char *old = s->a->model, *kept = fr_arena_text(&s->arena, name, strlen(name));
    if (!kept) return fr_fail_memory(error);
    s->a->model = kept;
    const fr_status status = reopen(s, error);
    if (status != FR_OK) s->a->model = old;
    if (status == FR_OK) note("%s answers from now on", name);
    return status;
}

static fr_status list(session *s, const char *rest, fr_error *error)
{
    (void)s;
    return print_models(stderr, NULL, rest, error);
}

/* ---- The conversation ---- */

/* People put quotes around a text or a path, as a shell would need. */
static fr_status unquote(session *s, const char **text, fr_error *error)
{
    const char *start = *text;
    const size_t size = strlen(start);
    if (size < 2 || !strchr("\"'", *start) || strchr(start + 1, *start) != start + size - 1)
        return FR_OK;
    *text = fr_arena_text(&s->arena, start + 1, size - 2);
    return *text ? FR_OK : fr_fail_memory(error);
}

/* Where a disk ignores case, `/save A` reaches the file of `a`, which the user meant to keep. */
static bool is_this_chats_file(const session *s, const char *path)
{
    const char *name = strrchr(path, '/'), *own = strrchr(s->saved_as, '/');
    return fr_paths_meet(path, s->saved_as) &&
           strcmp(name ? name + 1 : path, own ? own + 1 : s->saved_as) == 0;
}

static fr_status save(session *s, const char *name, fr_error *error)
{
    char path[PATH_MAX];
    bool is_there = false;
    FR_TRY(unquote(s, &name, error));
    FR_TRY(path_of_chat(name, path, error));
    FR_TRY(look_for_chat(path, &is_there, error));
    if (is_there && !is_this_chats_file(s, path)) {
        note("%s holds another chat", path);
        if (!confirm("Replace it?")) return fr_fail(error, FR_ERR_CANCELLED, "nothing was saved");
    }
    FR_TRY(save_chat(&s->talk, s->a->model, path, error));
    memcpy(s->saved_as, path, sizeof path);
    note("saved in %s; /load %s brings it back", path, name);
    if (s->talk.attached.count) note("an image that has yet to be sent is no part of it");
    return FR_OK;
}

static bool is_gguf(const char *path)
{
    fr_file *file = NULL;
    char magic[4] = "";
    if (fr_file_open(path, &file, NULL) == FR_OK) fr_file_read(file, 0, magic, sizeof magic, NULL);
    fr_file_close(file);
    return memcmp(magic, "GGUF", sizeof magic) == 0;
}

static fr_status load(session *s, const char *name, fr_error *error)
{
    char path[PATH_MAX];
    FR_TRY(unquote(s, &name, error));
    FR_TRY(path_of_chat(name, path, error));
    if (!fr_path_is_regular(path) || is_gguf(path))
        return switch_model(s, *name == '~' && strchr(name, '/') ? path : name, error);

    conversation loaded = {0};
    const char *model = NULL;
    const fr_status status = load_chat(path, &loaded, &model, error);
    if (status == FR_OK && s->talk.attached.count)
        note("the images that were not sent are dropped");
    free_conversation(status == FR_OK ? &s->talk : &loaded);
    FR_TRY(status);
    s->talk = loaded;
    s->warned = false;
    memcpy(s->saved_as, path, sizeof path);
    note("loaded %zu messages from %s", loaded.count, path);
    if (model && strcmp(model, s->a->model) != 0 && !fr_paths_meet(model, s->a->model))
        note("that chat was with another model; /load %s changes to it", model);
    return FR_OK;
}

/* It is checked now, or else the next message would be refused for it. */
static fr_status attach_file(session *s, const char *name, fr_error *error)
{
    char path[PATH_MAX];
    fr_json *attached = &s->talk.attached;
    FR_TRY(fr_expand_home(name, path, error));
    FR_TRY(attach_image(&s->talk, path, error));
    const fr_status status = check_image(s, attached->items[attached->count - 1], path, error);
    if (status != FR_OK) attached->count--;
    if (status == FR_OK) note("%s goes with your next message", path);
    return status;
}

/* A terminal spells the files that are dropped on it as a shell would. */
static fr_status give_images(session *s, const char *rest, fr_error *error)
{
    char path[PATH_MAX];
    FR_TRY(open_session_model(s, error));
    FR_TRY(fr_expand_home(rest, path, error));
    if (fr_path_exists(path)) return attach_file(s, path, error);
    Tokenizer *splitter = tok_init(NULL);
    if (!splitter) return fr_fail_memory(error);
    int count = 0;
    const char **words = NULL;
    fr_status status = FR_OK;
    if (tok_str(splitter, rest, &count, &words) != 0) {
        count = 0;
        status = attach_file(s, rest, error);
    }
    for (int i = 0; i < count && status == FR_OK; i++) status = attach_file(s, words[i], error);
    tok_end(splitter);
    return status;
}

static fr_status clear(session *s, const char *rest, fr_error *error)
{
    (void)rest, (void)error;
    s->talk.count = s->talk.forgotten = s->talk.attached.count = 0;
    s->saved_as[0] = '\0';
    note("the conversation starts again");
    return FR_OK;
}

static fr_status leave(session *s, const char *rest, fr_error *error)
{
    (void)rest, (void)error;
    s->is_over = true;
    return FR_OK;
}

/* ---- /set ---- */

static fr_status give_system(session *s, const char *text, fr_error *error)
{
    if (*text) {
        FR_TRY(unquote(s, &text, error));
        FR_TRY(set_system(&s->talk, text, error));
    } else {
        s->talk.system = NULL;
    }
    note("the system message is %s", s->talk.system ? "set" : "the model's own, if it has one");
    return FR_OK;
}

static fr_status give_think(session *s, const char *choice, fr_error *error)
{
    FR_TRY(set_think(&s->talk, *choice ? choice : "true", error));
    note("think is %s", s->talk.think);
    return FR_OK;
}

static fr_status stop_thinking(session *s, const char *rest, fr_error *error)
{
    (void)rest;
    return give_think(s, "false", error);
}

/* Compiles the format now, or else every later message would be refused for it. */
static fr_status try_format(session *s, fr_error *error)
{
    FR_TRY(open_session_model(s, error));
    FR_TRY(add_turn(&s->talk, "Hi", 2, error));
    size_t tokens = 0;
    const fr_status status = count_prompt(s, s->talk.count - 1, &tokens, error);
    s->talk.count--;
    return status;
}

static fr_status give_format(session *s, const char *text, fr_error *error)
{
    const fr_json *old = s->talk.format;
    FR_TRY(unquote(s, &text, error));
    FR_TRY(set_format(&s->talk, text, error));
    const fr_status status = try_format(s, error);
    if (status != FR_OK) s->talk.format = old;
    FR_TRY(status);
    s->warned = false;
    note("answers are JSON");
    return FR_OK;
}

static fr_status drop_format(session *s, const char *rest, fr_error *error)
{
    (void)rest, (void)error;
    s->talk.format = NULL;
    note("%s", has_grammar(s->a) ? "answers follow the grammar that a flag gave"
                                 : "answers are free text");
    return FR_OK;
}

static fr_status give_values(session *s, const char *name, const char *const *values, size_t count,
                             fr_error *error)
{
    if (count == 0)
        return fr_fail(error, FR_ERR_ARGUMENT, "%.100s needs a value, or the word default", name);
    if (count == 1 && strcmp(values[0], "default") == 0) count = 0;
    const char *reloads = lists_name("num_ctx context ctx_size", name) ? "context"
                          : lists_name("num_thread threads", name)     ? "threads"
                                                                       : NULL;
    if (reloads && count > 1)
        return fr_fail(error, FR_ERR_ARGUMENT, "%s takes one value, not %zu", name, count);
    if (reloads) return reopen_with(s, name, reloads, count ? values[0] : NULL, error);
    FR_TRY(set_parameter(&s->talk, name, values, count, error));
    if (count > 1) note("%s has %zu values", name, count);
    if (count <= 1) note("%s is %s", name, count ? values[0] : "as it was at the start");
    return FR_OK;
}

static fr_status give_parameter(session *s, const char *rest, fr_error *error)
{
    Tokenizer *splitter = tok_init(NULL);
    if (!splitter) return fr_fail_memory(error);
    int count = 0;
    const char **words = NULL;
    const fr_status status = tok_str(splitter, rest, &count, &words) == 0 && count > 0
                                 ? give_values(s, words[0], words + 1, (size_t)count - 1, error)
                                 : fr_fail(error, FR_ERR_ARGUMENT, "a quote is not closed");
    tok_end(splitter);
    return status;
}

static fr_status be_verbose(session *s, const char *rest, fr_error *error)
{
    (void)rest, (void)error;
    s->view.verbose = true;
    s->view.quiet = false;
    note("each answer says where its time went");
    return FR_OK;
}

static fr_status be_quiet(session *s, const char *rest, fr_error *error)
{
    (void)rest, (void)error;
    s->view.verbose = false;
    s->view.quiet = true;
    note("answers come without figures");
    return FR_OK;
}

static fr_status explain_wrapping(session *s, const char *rest, fr_error *error)
{
    (void)s, (void)rest;
    return fr_fail(error, FR_ERR_UNSUPPORTED, "forerun always leaves wrapping to the terminal");
}

static fr_status explain_history(session *s, const char *rest, fr_error *error)
{
    (void)s, (void)rest;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "the arrows always recall this chat's lines, and only /save writes any to disk");
}

/* ---- /show ---- */

static void show_text(const char *text)
{
    write_text(stderr, text, strlen(text));
    fputc('\n', stderr);
}

static fr_status show_info(session *s, const char *rest, fr_error *error)
{
    (void)rest;
    FR_TRY(open_session_model(s, error));
    const fr_model_info *m = fr_model_get_info(s->info->model);
    note("%s: %s with %s parameters", s->a->model, m->architecture,
         format_count(m->parameters).text);
    describe_session(s);
    note("%zu messages, think is %s, and /set has given %s format", s->talk.count,
         s->talk.think ? s->talk.think : "not set", s->talk.format ? "a" : "no");
    return FR_OK;
}

static fr_status show_system(session *s, const char *rest, fr_error *error)
{
    (void)rest;
    if (s->talk.system) {
        show_text(s->talk.system);
        return FR_OK;
    }
    FR_TRY(open_session_model(s, error));
    return print_model_text(stderr, s->info->path, "system", error);
}

static fr_status show_license(session *s, const char *rest, fr_error *error)
{
    (void)rest;
    FR_TRY(open_session_model(s, error));
    return print_model_text(stderr, s->info->path, "license", error);
}

static fr_status show_template(session *s, const char *rest, fr_error *error)
{
    (void)rest;
    FR_TRY(open_session_model(s, error));
    show_text(s->info->chat_template ? s->info->chat_template : "chatml");
    return FR_OK;
}

static void show_values(const char *name, const char *const *values, size_t count)
{
    fr_buffer line = {0};
    for (size_t i = 0; i < count; i++) {
        if (i) fr_buffer_putc(&line, ' ');
        fr_json_write(&line, FR_JSON(values[i]));
    }
    fprintf(stderr, "  %-22s", name);
    show_text(count ? fr_buffer_text(&line) : "none");
    fr_buffer_free(&line);
}

static void show_parameter(const session *s, const fr_setting *setting, const fr_settings *own,
                           const fr_request_options *options)
{
    const char *name = setting->name, *typed = fr_settings_get(own, name);
    if (!typed) typed = fr_settings_get(s->a->settings, name);
    if (strcmp(name, "stop") == 0) {
        show_values(name, options->stop, options->stop_count);
    } else if (strcmp(name, "dry_sequence_breakers") == 0) {
        show_values(name, options->dry_sequence_breakers, options->dry_sequence_breaker_count);
    } else if (strcmp(name, "logit_bias") == 0) {
        fprintf(stderr, "  %-22s%zu tokens\n", name, options->logit_bias_count);
    } else if (setting->type == FR_SETTING_INTEGER || setting->type == FR_SETTING_NUMBER) {
        const int digits = setting->type == FR_SETTING_INTEGER ? 10 : 6;
        fprintf(stderr, "  %-22s%.*g\n", name, digits, fr_setting_value(setting, options));
    } else if (setting->type == FR_SETTING_SWITCH) {
        fprintf(stderr, "  %-22s%s\n", name, fr_setting_value(setting, options) ? "true" : "false");
    } else {
        if (strcmp(name, "samplers") == 0) typed = options->samplers;
        fprintf(stderr, "  %-22s", name);
        show_text(typed ? typed : setting->default_text ? setting->default_text : "none");
    }
}

/* As the next answer will have them. */
static fr_status show_parameters(session *s, const char *rest, fr_error *error)
{
    (void)rest;
    FR_TRY(open_session_model(s, error));
    fr_settings *own = NULL;
    FR_TRY(make_settings(&s->talk, &own, error));
    fr_request_options options;
    const fr_status status =
        fr_runtime_request_options(s->runtime, own, &options, sizeof options, error);
    for (size_t i = 0; status == FR_OK && fr_setting_at(i); i++) {
        if (is_parameter(fr_setting_at(i))) show_parameter(s, fr_setting_at(i), own, &options);
    }
    fr_settings_free(own);
    fprintf(stderr, "  %-22s%d\n", "num_ctx", fr_engine_context(s->info->engine));
    return status;
}

static fr_status explain_modelfile(session *s, const char *rest, fr_error *error)
{
    (void)s, (void)rest;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "forerun has no Modelfiles; see /show system, parameters and template");
}

/* ---- The table ---- */

static slash_fn help;

static const slash_command SLASH_COMMANDS[] = {
    {"/set system", "TEXT", "give the system message", give_system},
    {"/set nosystem", NULL, "take it back", give_system},
    {"/set parameter", "NAME VALUE...", "such as temperature 0.2, or num_ctx 8192", give_parameter},
    {"/set think", "[LEVEL]", "ask the model to reason: low, medium, high or max", give_think},
    {"/set nothink", NULL, "have it answer at once", stop_thinking},
    {"/set format", "json|SCHEMA", "hold answers to JSON", give_format},
    {"/set noformat", NULL, "set them free again", drop_format},
    {"/set verbose", NULL, "say where each answer's time went", be_verbose},
    {"/set quiet", NULL, "show no figures", be_quiet},
    {"/set wordwrap", .run = explain_wrapping},
    {"/set nowordwrap", .run = explain_wrapping},
    {"/set history", .run = explain_history},
    {"/set nohistory", .run = explain_history},
    {"/show info", NULL, "describe the model and the chat", show_info},
    {"/show parameters", NULL, "list the parameters and their values", show_parameters},
    {"/show system", NULL, "print the system message", show_system},
    {"/show template", NULL, "print the chat template", show_template},
    {"/show license", NULL, "print the model's licence", show_license},
    {"/show modelfile", .run = explain_modelfile},
    {"/image", "FILE...", "add a picture to your next message", give_images},
    {"/save", "NAME|FILE", "keep the conversation and what /set gave it", save},
    {"/load", "NAME|FILE|MODEL", "bring a saved one back, or change the model", load},
    {"/list", "[PREFIX]", "list the models on this machine", list},
    {"/clear", NULL, "start the conversation again", clear},
    {"/bye", NULL, "leave", leave},
    {"/exit", .run = leave},
    {"/quit", .run = leave},
    {"/?", "[COMMAND]", "show this help", help},
    {"/help", "[COMMAND]", .run = help},
};

static const slash_command *const END = SLASH_COMMANDS + FR_COUNT_OF(SLASH_COMMANDS);

static const char KEYS[] =
    "\n\"\"\" before and after a message lets it have several lines, and so does \\ at a line's "
    "end.\n"
    "Ctrl-C stops an answer or drops a line, and Ctrl-D leaves. Arrows and Emacs keys edit.\n";

/* Whether the first words of both are the same. */
static bool starts_alike(const char *a, const char *b)
{
    const size_t size = strcspn(a, BLANKS);
    return size == strcspn(b, BLANKS) && strncmp(a, b, size) == 0;
}

static const char *after_word(const char *text)
{
    text += strcspn(text, BLANKS);
    return text + strspn(text, BLANKS);
}

/* The first that starts with this word, which is given without its slash. */
static const slash_command *find_group(const char *word)
{
    for (const slash_command *c = SLASH_COMMANDS; c < END; c++) {
        if (starts_alike(c->name + 1, word)) return c;
    }
    return NULL;
}

/* Also gives what follows its name. */
static const slash_command *find_command(const char *line, const char **rest)
{
    for (const slash_command *c = SLASH_COMMANDS; c < END; c++) {
        if (!starts_alike(c->name, line)) continue;
        const char *second = after_word(c->name);
        *rest = after_word(line);
        if (*second && !starts_alike(second, *rest)) continue;
        if (*second) *rest = after_word(*rest);
        return c;
    }
    return NULL;
}

static fr_status help(session *s, const char *topic, fr_error *error)
{
    (void)s, (void)error;
    topic += *topic == '/';
    const slash_command *group = find_group(topic);
    if (group && !group->help) group = NULL;
    for (const slash_command *c = SLASH_COMMANDS; c < END; c++) {
        if (!c->help || (group && !starts_alike(c->name, group->name))) continue;
        const int width = fprintf(stderr, "  %s %s", c->name, c->operand ? c->operand : "");
        fprintf(stderr, "%*s%s\n", FR_MAX(2, HELP_COLUMN - width), "", c->help);
    }
    if (!group) fputs(KEYS, stderr);
    return FR_OK;
}

bool is_slash_command(const char *line)
{
    static const char IN_A_NAME[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789?_-";
    line += strspn(line, " \t");
    if (*line != '/') return false;
    if (find_group(line + 1)) return true;
    const size_t size = strcspn(line, BLANKS);
    if (size >= LONGEST_NAME || strspn(line + 1, IN_A_NAME) + 1 < size) return false;
    if (size == 1) return !*after_word(line);
    char word[LONGEST_NAME];
    snprintf(word, sizeof word, "%.*s", (int)size, line);
    /* Qwen's models take these two from a message. */
    return !lists_name("/think /no_think", word) && !fr_path_exists(word);
}

size_t start_of_text(const char *line)
{
    const char *rest = NULL;
    const slash_command *c = find_command(line + strspn(line, " \t"), &rest);
    const bool takes_text = c && c->operand && (c->run == give_system || c->run == give_format);
    return takes_text ? (size_t)(rest - line) : 0;
}

static fr_status refuse_line(const char *line, fr_error *error)
{
    const slash_command *group = find_group(line + 1);
    const char *last = group ? after_word(line) : line;
    char typed[LONGEST_NAME];
    snprintf(typed, sizeof typed, "%.*s", (int)(last + strcspn(last, BLANKS) - line), line);
    for (const slash_command *c = SLASH_COMMANDS; c < END && strlen(typed) > 2; c++) {
        const size_t size = group ? strlen(c->name) : strcspn(c->name, " ");
        if (c->help && size > 2 && typing_distance(typed, c->name, size) != SIZE_MAX)
            return fr_fail(error, FR_ERR_ARGUMENT, "unknown command '%s'; did you mean %.*s?",
                           typed, (int)size, c->name);
    }
    return fr_fail(
        error, FR_ERR_ARGUMENT,
        "unknown command '%s'; /? lists them, and \"\"\" around a message sends it as it is",
        typed);
}

fr_status obey(session *s, const char *line, fr_error *error)
{
    line += strspn(line, " \t");
    const char *rest = NULL;
    const slash_command *c = find_command(line, &rest);
    if (!c && find_group(line + 1) && !*after_word(line)) return help(s, line, error);
    if (!c) return refuse_line(line, error);

    size_t size = strlen(rest);
    while (size && strchr(BLANKS, rest[size - 1])) size--;
    if (c->operand ? !size && *c->operand != '[' : size > 0)
        return fr_fail(error, FR_ERR_ARGUMENT, "%s takes %s", c->name,
                       c->operand ? c->operand : "nothing after it");
    rest = fr_arena_text(&s->arena, rest, size);
    return rest ? c->run(s, rest, error) : fr_fail_memory(error);
}
