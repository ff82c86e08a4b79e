#include "cli/chat/conversation.h"

#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "cli/args/arguments.h"

enum { MAX_IMAGE_BYTES = 48 << 20 }; /* whose base64 is as large as a request may be */

void free_conversation(conversation *c)
{
    fr_arena_free(&c->arena);
    fr_free(c->parameters);
    fr_free(c->turns);
    *c = (conversation){0};
}

static fr_status keep(conversation *c, const char *text, const char **kept, fr_error *error)
{
    const char *copy = fr_arena_text(&c->arena, text, strlen(text));
    if (!copy) return fr_fail_memory(error);
    *kept = copy;
    return FR_OK;
}

/* ---- Turns ---- */

fr_status add_content(conversation *c, fr_json content, fr_error *error)
{
    if (!FR_RESERVE(c->turns, c->capacity, c->count + 1)) return fr_fail_memory(error);
    c->turns[c->count++] = content;
    return FR_OK;
}

fr_status add_turn(conversation *c, const char *text, size_t size, fr_error *error)
{
    const char *copy = fr_arena_text(&c->arena, size ? text : "", size);
    return copy ? add_content(c, FR_STRING(copy, size), error) : fr_fail_memory(error);
}

static fr_status attach(conversation *c, fr_json part, fr_error *error)
{
    fr_json_builder tree = {.arena = &c->arena};
    fr_json parts = c->attached.count ? c->attached : FR_EMPTY_ARRAY;
    fr_json_append(&tree, &parts, part);
    if (tree.failed) return fr_fail_memory(error);
    c->attached = parts;
    return FR_OK;
}

fr_status add_question(conversation *c, const char *text, size_t size, fr_error *error)
{
    if (c->attached.count == 0) return add_turn(c, text, size, error);
    const char *copy = fr_arena_text(&c->arena, size ? text : "", size);
    if (!copy || !FR_RESERVE(c->turns, c->capacity, c->count + 1)) return fr_fail_memory(error);
    const fr_json words =
        FR_OBJECT(FR_FIELD("type", "text"), FR_FIELD("text", FR_STRING(copy, size)));
    if (size) FR_TRY(attach(c, words, error));
    c->turns[c->count++] = c->attached;
    c->attached = FR_NULL;
    return FR_OK;
}

fr_status attach_image(conversation *c, const char *path, fr_error *error)
{
    fr_text file, url;
    FR_TRY(fr_read_bytes(path, MAX_IMAGE_BYTES, &file, error));
    const fr_status status = fr_image_url(file.data, file.size, &url, error);
    fr_text_free(&file);
    if (status != FR_OK) fr_error_prefix(error, "%s", path ? path : "standard input");
    FR_TRY(status);
    const char *kept = fr_arena_text(&c->arena, url.data, url.size);
    fr_text_free(&url);
    if (!kept) return fr_fail_memory(error);
    return attach(c,
                  FR_OBJECT(FR_FIELD("type", "image_url"),
                            FR_FIELD("image_url", FR_OBJECT(FR_FIELD("url", kept)))),
                  error);
}

bool has_images(const conversation *c, size_t first)
{
    for (size_t i = first; i < c->count; i++) {
        if (c->turns[i].kind == FR_JSON_ARRAY) return true;
    }
    return false;
}

/* Reasoning is left out, as templates drop it from past turns. Calls stay as they were written. */
fr_status add_answer(conversation *c, const fr_completion_info *answer, fr_error *error)
{
    snprintf(c->next_seed, sizeof c->next_seed, "%" PRIu64, answer->seed + 1);
    const fr_message *message = answer->message;
    return message->call_count ? add_turn(c, answer->result->text, answer->result->text_size, error)
                               : add_turn(c, message->content, message->content_size, error);
}

/* ---- Wishes ---- */

fr_status set_system(conversation *c, const char *text, fr_error *error)
{
    return keep(c, text, &c->system, error);
}

fr_status set_think(conversation *c, const char *choice, fr_error *error)
{
    if (strcmp(choice, "on") == 0) choice = "true";
    if (strcmp(choice, "off") == 0) choice = "false";
    if (lists_name(THINK_CHOICES, choice)) return keep(c, choice, &c->think, error);
    return fr_fail(error, FR_ERR_ARGUMENT,
                   "think expects true, false, low, medium, high or max, not '%.100s'", choice);
}

fr_status set_format(conversation *c, const char *text, fr_error *error)
{
    if (strcmp(text, "json") == 0) text = "{\"type\": \"object\"}";
    if (text[strspn(text, " \t\r\n")] != '{')
        return fr_fail(error, FR_ERR_ARGUMENT, "format expects json or a JSON Schema, not '%.100s'",
                       text);
    const fr_json *schema = NULL;
    FR_TRY(keep(c, text, &text, error));
    const fr_status status = fr_json_parse(&c->arena, text, strlen(text), &schema, error);
    if (status == FR_OK) c->format = schema;
    if (status != FR_OK) fr_error_prefix(error, "the format's schema");
    return status;
}

/* ---- Parameters ---- */

bool is_parameter(const fr_setting *setting)
{
    return setting->group == FR_ABOUT_ANSWER && setting->fields;
}

static fr_status find_parameter(const char *name, const fr_setting **found, fr_error *error)
{
    if (strcmp(name, "num_predict") == 0) name = "max_tokens";
    char as_flag[LONGEST_NAME];
    snprintf(as_flag, sizeof as_flag, "--%s", name);
    for (char *c = as_flag; (c = strchr(c, '_'));) *c = '-';

    const char *nearest = NULL;
    size_t least = SIZE_MAX;
    const fr_setting *s;
    for (size_t i = 0; (s = fr_setting_at(i)); i++) {
        const bool is_meant = strcmp(s->name, name) == 0 || lists_name(s->fields, name) ||
                              lists_name(s->flags, as_flag);
        if (is_meant && is_parameter(s)) {
            *found = s;
            return FR_OK;
        }
        if (is_meant && s->flags)
            return fr_fail(error, FR_ERR_ARGUMENT,
                           "%s is fixed once a chat has begun; start with %.*s", name,
                           (int)strcspn(s->flags, " "), s->flags);
        const size_t distance = typing_distance(name, s->name, strlen(s->name));
        if (!is_parameter(s) || distance >= least) continue;
        nearest = s->name;
        least = distance;
    }
    const char *advice = advice_on_parameter(name);
    if (!advice && nearest)
        return fr_fail(error, FR_ERR_ARGUMENT, "unknown parameter '%s'; did you mean %s?", name,
                       nearest);
    return fr_fail(error, FR_ERR_ARGUMENT, "unknown parameter '%.100s'; %s", name,
                   advice ? advice : "/show parameters lists them");
}

static fr_status check_values(const fr_setting *s, const char *const *values, size_t count,
                              fr_error *error)
{
    if (count > 1 && !s->is_list)
        return fr_fail(error, FR_ERR_ARGUMENT, "%s takes one value, not %zu", s->name, count);
    fr_settings *trial = NULL;
    FR_TRY(fr_settings_create(&trial, error));
    fr_error refusal;
    fr_status status = FR_OK;
    for (size_t i = 0; i < count && status == FR_OK; i++)
        status = fr_settings_set(trial, s->name, values[i], &refusal);
    fr_settings_free(trial);
    return status == FR_OK ? FR_OK : refuse_as(s->name, &refusal, error);
}

fr_status set_parameter(conversation *c, const char *name, const char *const *values, size_t count,
                        fr_error *error)
{
    const fr_setting *s = NULL;
    FR_TRY(find_parameter(name, &s, error));
    FR_TRY(check_values(s, values, count, error));
    const size_t old = c->parameter_count;
    if (!FR_RESERVE(c->parameters, c->parameter_capacity, old + count))
        return fr_fail_memory(error);
    for (size_t i = 0; i < count; i++) {
        c->parameters[old + i].setting = s;
        FR_TRY(keep(c, values[i], &c->parameters[old + i].value, error));
    }
    c->parameter_count = 0;
    for (size_t i = 0; i < old + count; i++) {
        if (i >= old || c->parameters[i].setting != s)
            c->parameters[c->parameter_count++] = c->parameters[i];
    }
    if (strcmp(s->name, "seed") == 0) c->next_seed[0] = '\0';
    return FR_OK;
}

fr_status make_settings(const conversation *c, fr_settings **settings, fr_error *error)
{
    FR_TRY(fr_settings_create(settings, error));
    fr_status status = FR_OK;
    for (size_t i = 0; i < c->parameter_count && status == FR_OK; i++) {
        const parameter *p = &c->parameters[i];
        status = fr_settings_set(*settings, p->setting->name, p->value, error);
    }
    if (status == FR_OK && c->next_seed[0])
        status = fr_settings_set(*settings, "seed", c->next_seed, error);
    if (status == FR_OK) return FR_OK;
    fr_settings_free(*settings);
    *settings = NULL;
    return status;
}

/* ---- As a request ---- */

static void put_message(fr_json_writer *json, const char *role, fr_json content)
{
    FR_PUT_ITEM(json, FR_OBJECT(FR_FIELD("role", role), FR_FIELD("content", content)));
}

void put_messages(fr_json_writer *json, const conversation *c, size_t first)
{
    FR_IN_ARRAY (json, "messages") {
        if (c->system) put_message(json, "system", FR_JSON(c->system));
        for (size_t i = first; i < c->count; i++)
            put_message(json, i % 2 ? "assistant" : "user", c->turns[i]);
    }
}

void put_wishes(fr_json_writer *json, const conversation *c)
{
    FR_PUT(json, FR_FIELD_IF(c->format, "json_schema", c->format));
    if (!c->think) return;
    const bool thinks = strcmp(c->think, "false") != 0;
    /* The budget holds for a template that has no switch. */
    FR_PUT(json, FR_FIELD("chat_template_kwargs", FR_OBJECT(FR_FIELD("enable_thinking", thinks))),
           FR_FIELD_IF(!thinks, "reasoning_budget_tokens", 0),
           FR_FIELD_IF(thinks && strcmp(c->think, "true") != 0, "reasoning_effort", c->think));
}
