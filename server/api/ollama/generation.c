/* The requests of Ollama's /api/chat and /api/generate. */
#include <ctype.h>
#include <string.h>

#include "base/alloc.h"
#include "forerun_tools.h"
#include "server/api/infill.h"
#include "server/api/ollama/content.h"
#include "server/api/ollama/reply.h"
#include "server/api/ollama/truncate.h"
#include "server/api/transcript.h"

/* Ollama's clients send "" and [] for what they mean to leave out. */
static fr_status get_given(const fr_json *object, const char *key, fr_json_kind kind,
                           const fr_json **value, fr_error *error)
{
    FR_TRY(get_field(object, key, kind, value, error));
    if (*value && (*value)->count == 0) *value = NULL;
    return FR_OK;
}

/* For a request with nothing to answer. */
static fr_status load_or_unload(job *j, const api *kind, fr_error *error)
{
    const bool unloads = asks_to_unload(j);
    FR_TRY(unloads ? unload_model(j, error) : use_model(j, error));
    FR_TRY(start_reply(j, error));
    write_empty_reply(j, kind, unloads ? "unload" : "load");
    return FR_OK;
}

static fr_status start_answer(job *j, const api *kind, truncation *cut, fr_error *error)
{
    FR_TRY(use_model(j, error));
    j->api = kind;
    FR_TRY(start_reply(j, error));
    return read_ollama_settings(j, cut, error);
}

static fr_status read_think(transcript *t, fr_error *error)
{
    job *j = t->job;
    const fr_json *think = fr_json_get(j->body, "think");
    if (!think) return FR_OK;
    if (think->kind != FR_JSON_BOOL && think->kind != FR_JSON_STRING)
        return fr_fail(error, FR_ERR_MALFORMED,
                       "think must be true, false or a level such as \"low\" or \"high\"");
    if (think->kind == FR_JSON_STRING) t->effort = think;
    const bool thinks = fr_json_bool(think, !field_is(j->body, "think", "none"));
    /* A template without a switch would think all the same. */
    const char *source = j->served->info->chat_template;
    const bool is_barred = !thinks && source && !strstr(source, "enable_thinking");
    fr_json *thinking = fr_arena_alloc(&j->parsed, 1, sizeof *thinking);
    if (!thinking) return fr_fail_memory(error);
    static const fr_json NONE = {FR_JSON_NUMBER, .is_integer = true, .count = 1, .text = "0"};
    *thinking = fr_json_keep(&j->tree, FR_OBJECT(FR_FIELD("type", thinks ? "enabled" : "disabled"),
                                                 FR_FIELD_IF(is_barred, "budget_tokens", NONE)));
    t->thinking = thinking;
    return j->tree.failed ? fr_fail_memory(error) : FR_OK;
}

/* ---- Chat ---- */

static fr_status read_role(job *j, const fr_json *message, const char **role, fr_error *error)
{
    const fr_json *given;
    FR_TRY(require_field(message, "role", FR_JSON_STRING, &given, error));
    char *lower = fr_arena_text(&j->parsed, given->text, given->count);
    if (!lower) return fr_fail_memory(error);
    for (char *c = lower; *c; c++) *c = (char)tolower((uint8_t)*c);
    *role = lower;
    return FR_OK;
}

static fr_status read_calls(job *j, const fr_json *message, fr_json *calls, fr_error *error)
{
    const fr_json *given, *id, *function;
    const char *name;
    FR_TRY(get_field(message, "tool_calls", FR_JSON_ARRAY, &given, error));
    *calls = FR_EMPTY_ARRAY;
    EACH_ITEM (call, given) {
        FR_TRY(get_given(call, "id", FR_JSON_STRING, &id, error));
        FR_TRY(require_field(call, "function", FR_JSON_OBJECT, &function, error));
        FR_TRY(get_tool_name(function, "name", &name, error));
        const fr_json *arguments = fr_json_get(function, "arguments");
        append_call(j, calls, id, name, arguments ? *arguments : FR_EMPTY_OBJECT);
    }
    return FR_OK;
}

static fr_status add_message(transcript *t, const fr_json *message, size_t *images, fr_error *error)
{
    job *j = t->job;
    const char *role;
    const fr_json *thinking, *tool_name, *call_id;
    fr_json calls;
    FR_TRY(read_role(j, message, &role, error));
    start_message(t, role);
    FR_TRY(add_text_and_images(t, message, "content", images, error));
    const fr_json content = take_content(t);
    t->role = NULL; /* it is written here, with fields that only this API has */
    FR_TRY(read_calls(j, message, &calls, error));
    FR_TRY(get_given(message, "thinking", FR_JSON_STRING, &thinking, error));
    FR_TRY(get_given(message, "tool_name", FR_JSON_STRING, &tool_name, error));
    FR_TRY(get_given(message, "tool_call_id", FR_JSON_STRING, &call_id, error));
    fr_json_append(&j->tree, &t->messages,
                   FR_OBJECT(FR_FIELD("role", role), FR_FIELD("content", content),
                             FR_FIELD_IF(thinking, "reasoning_content", thinking),
                             FR_FIELD_IF(calls.count, "tool_calls", calls),
                             FR_FIELD_IF(tool_name, "name", tool_name),
                             FR_FIELD_IF(call_id, "tool_call_id", call_id)));
    return FR_OK;
}

/* Ollama takes any type for a function, and its clients may send none. */
static fr_status add_functions(job *j, fr_error *error)
{
    const fr_json *given, *function;
    FR_TRY(get_given(j->body, "tools", FR_JSON_ARRAY, &given, error));
    fr_json tools = FR_EMPTY_ARRAY;
    EACH_ITEM (item, given) {
        FR_TRY(in_item("tools", given, item,
                       require_field(item, "function", FR_JSON_OBJECT, &function, error), error));
        fr_json_append(&j->tree, &tools,
                       FR_OBJECT(FR_FIELD("type", "function"), FR_FIELD("function", function)));
    }
    add_setting(j, "tools", given ? &tools : NULL);
    add_setting(j, "tool_choice", fr_json_get(j->body, "tool_choice"));
    return FR_OK;
}

static fr_status transcribe_chat(const fr_json *body, transcript *t, fr_error *error)
{
    const fr_json *messages = fr_json_get(body, "messages");
    size_t images = 0;
    EACH_ITEM (message, messages) {
        t->in_last_message = message + 1 == items_end(messages);
        FR_TRY(
            in_item("messages", messages, message, add_message(t, message, &images, error), error));
    }
    FR_TRY(add_functions(t->job, error));
    return read_think(t, error);
}

fr_status serve_ollama_chat(job *j, fr_error *error)
{
    const fr_json *messages;
    truncation cut;
    FR_TRY(get_given(j->body, "messages", FR_JSON_ARRAY, &messages, error));
    if (!messages) return load_or_unload(j, &OLLAMA_CHAT, error);
    FR_TRY(start_answer(j, &OLLAMA_CHAT, &cut, error));
    warn_of_field(j, j->body, "system");
    FR_TRY(write_transcript(j, transcribe_chat, error));
    FR_TRY(truncate_chat(j, &cut, error));
    return read_chat(j, error);
}

/* ---- Generate ---- */

/* Each is NULL unless it holds anything. */
typedef struct generation {
    const fr_json *prompt;
    const fr_json *suffix;
    const fr_json *system;
    const fr_json *template;
    const fr_json *context;
    const fr_json *images;
    bool raw;
} generation;

static fr_status read_generation(const fr_json *body, generation *g, fr_error *error)
{
    *g = (generation){0};
    FR_TRY(get_given(body, "prompt", FR_JSON_STRING, &g->prompt, error));
    FR_TRY(get_given(body, "suffix", FR_JSON_STRING, &g->suffix, error));
    FR_TRY(get_given(body, "system", FR_JSON_STRING, &g->system, error));
    FR_TRY(get_given(body, "template", FR_JSON_STRING, &g->template, error));
    FR_TRY(get_given(body, "context", FR_JSON_ARRAY, &g->context, error));
    FR_TRY(get_given(body, "images", FR_JSON_ARRAY, &g->images, error));
    FR_TRY(get_bool(body, "raw", &g->raw, error));
    if (g->images && (g->raw || g->template || g->suffix || g->context))
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "images need the model's own template, so they go with none of raw, "
                       "template, suffix and context; /api/chat takes a conversation");
    const char *other = g->system     ? "system"
                        : g->context  ? "context"
                        : g->template ? "template"
                                      : NULL;
    if (g->raw && (other || g->suffix))
        return fr_fail(error, FR_ERR_MALFORMED, "a raw prompt has no place for %s",
                       other ? other : "suffix");
    if (g->suffix && !g->template && other)
        return fr_fail(error, FR_ERR_MALFORMED, "a prompt with a suffix has no place for %s",
                       other);
    return FR_OK;
}

/* `tokens` may be NULL. */
static fr_status read_context(job *j, const fr_json *tokens, prompt *context, fr_error *error)
{
    *context = (prompt){0};
    if (!tokens) return FR_OK;
    EACH_ITEM (token, tokens) {
        if (fr_json_number(token, 0) != IMAGES_IN_CONTEXT) continue;
        warn(j, "earlier images are left out, since context cannot hold them; /api/chat can");
        *(fr_json *)token = FR_JSON("[image left out]");
    }
    const fr_status status = tokenize_value(j, tokens, 0, context, error);
    if (status == FR_ERR_MALFORMED) fr_error_prefix(error, "context");
    return status;
}

/* Makes the job's prompt of these two. */
static fr_status join_prompts(job *j, prompt first, prompt second, fr_error *error)
{
    fr_token *ids = fr_arena_alloc(&j->arena, first.count + second.count, sizeof *ids);
    j->prompts = fr_arena_alloc(&j->arena, 1, sizeof *j->prompts);
    if (!ids || !j->prompts) return fr_fail_memory(error);
    if (first.count) memcpy(ids, first.ids, first.count * sizeof *ids);
    if (second.count) memcpy(ids + first.count, second.ids, second.count * sizeof *ids);
    *j->prompts = (prompt){.ids = ids, .count = first.count + second.count};
    j->prompt_count = 1;
    return FR_OK;
}

/* For a text that needs no chat template. */
static fr_status read_text(job *j, const generation *g, fr_json text, fr_error *error)
{
    prompt context, p;
    const unsigned flags = FR_TOKENIZE_PARSE_SPECIAL | (g->context ? 0 : FR_TOKENIZE_ADD_SPECIAL);
    FR_TRY(read_context(j, g->context, &context, error));
    FR_TRY(tokenize_value(j, &text, flags, &p, error));
    FR_TRY(join_prompts(j, context, p, error));
    return read_constraint(j, error);
}

static fr_status read_own_template(job *j, const generation *g, fr_error *error)
{
    fr_text text;
    FR_TRY(fr_render_go_template(j->served->info->model, j->body, &text, error));
    const fr_status status = read_text(j, g, FR_STRING(text.data, text.size), error);
    fr_text_free(&text);
    return status;
}

static fr_status read_infill(job *j, const generation *g, fr_error *error)
{
    const fr_json prefix = g->prompt ? *g->prompt : FR_JSON("");
    fr_tokens tokens;
    FR_TRY(infill_prompt(j->tokenizer, prefix.text, prefix.count, g->suffix->text, g->suffix->count,
                         &tokens, error));
    const fr_status status =
        join_prompts(j, (prompt){0}, (prompt){.ids = tokens.ids, tokens.count}, error);
    fr_tokens_free(&tokens);
    FR_TRY(status);
    FR_TRY(check_length(j, j->prompts->count, error));
    return read_constraint(j, error);
}

static void add_turn(transcript *t, const char *role, const fr_json *text)
{
    start_message(t, role);
    add_text(t, text->text, text->count);
}

static fr_status transcribe_first_turn(const fr_json *body, transcript *t, fr_error *error)
{
    const fr_json *system = fr_json_get(body, "system");
    if (system && system->count) add_turn(t, "system", system);
    size_t images = 0;
    start_message(t, "user");
    t->in_last_message = true;
    FR_TRY(add_text_and_images(t, body, "prompt", &images, error));
    return read_think(t, error);
}

/* Clients send the same system text in every turn, and the context holds it from the first. */
static fr_status is_in_context(job *j, const fr_json *system, bool *found, fr_error *error)
{
    prompt context;
    fr_text text;
    FR_TRY(read_context(j, fr_json_get(j->body, "context"), &context, error));
    FR_TRY(fr_detokenize(j->tokenizer, context.ids, context.count, 0, &text, error));
    *found = memmem(text.data, text.size, system->text, system->count) != NULL;
    fr_text_free(&text);
    return FR_OK;
}

/* Its first two messages stand for the context. */
static fr_status transcribe_later_turn(const fr_json *body, transcript *t, fr_error *error)
{
    const fr_json *system = fr_json_get(body, "system"), *text = fr_json_get(body, "prompt");
    const fr_json question = FR_JSON("?"), answer = FR_JSON("a");
    bool has_system = !system || system->count == 0;
    if (!has_system) FR_TRY(is_in_context(t->job, system, &has_system, error));
    add_turn(t, "user", &question);
    add_turn(t, "assistant", &answer);
    add_turn(t, "user", has_system ? text : system);
    if (!has_system) add_text(t, text->text, text->count);
    return read_think(t, error);
}

/* What follows an earlier answer is the ending that two prompts share if only that answer differs.
 * So the turn is rendered as in a chat, and the prompt's opening is not repeated. */
static fr_status read_later_turn(job *j, const generation *g, fr_error *error)
{
    prompt context;
    FR_TRY(read_context(j, g->context, &context, error));
    FR_TRY(read_transcript(j, transcribe_later_turn, error));
    const prompt one = *j->prompts;
    fr_chat_task *task = j->task;
    *(fr_json *)fr_json_get(&fr_json_get(&j->chat, "messages")->items[1], "content") = FR_JSON("1");
    j->task = NULL;
    j->prompt_count = 0;
    const fr_status status = read_chat(j, error);
    const prompt other = status == FR_OK ? *j->prompts : (prompt){0};
    size_t shared = 0;
    while (shared < FR_MIN(one.count, other.count) &&
           one.ids[one.count - 1 - shared] == other.ids[other.count - 1 - shared])
        shared++;
    fr_chat_task_free(task);
    FR_TRY(status);
    return join_prompts(j, context, (prompt){.ids = other.ids + other.count - shared, shared},
                        error);
}

/* A prompt that may be cut has to be read to its end first. */
static fr_status read_tokens(job *j, const generation *g, const truncation *cut, fr_error *error)
{
    size_t *limit = &j->exchange->quota.most_tokens;
    const size_t most = *limit;
    if (cut->allowed) *limit = FR_MAX(most, MAX_COUNTED_TOKENS);
    FR_TRY(g->raw        ? read_text(j, g, *g->prompt, error)
           : g->template ? read_own_template(j, g, error)
                         : read_later_turn(j, g, error));
    *limit = most;
    FR_TRY(truncate_tokens(j, cut, j->prompts, error));
    return check_length(j, j->prompts->count, error);
}

fr_status serve_ollama_generate(job *j, fr_error *error)
{
    generation g;
    truncation cut;
    FR_TRY(read_generation(j->body, &g, error));
    if (!g.prompt && !g.suffix && !g.images) return load_or_unload(j, &OLLAMA_GENERATE, error);
    FR_TRY(start_answer(j, &OLLAMA_GENERATE, &cut, error));
    j->wants.return_tokens = !g.raw && !g.suffix;
    if (g.raw || g.template || g.suffix) warn_of_field(j, j->body, "think");
    if (g.suffix && !g.template) return read_infill(j, &g, error);
    if (g.raw || g.template || g.context) return read_tokens(j, &g, &cut, error);
    FR_TRY(write_transcript(j, transcribe_first_turn, error));
    FR_TRY(truncate_chat(j, &cut, error));
    return read_chat(j, error);
}
