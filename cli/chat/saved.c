#include "cli/chat/saved.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/folder.h"
#include "cli/args/arguments.h"

/* Version 2 brought images. A chat without any is still written as version 1. */
enum { VERSION = 2, MAX_CHAT_BYTES = 512 << 20 };

static const char VERSION_KEY[] = "forerun_chat";

/* ---- Where ---- */

static fr_status folder_of_chats(char folder[PATH_MAX], fr_error *error)
{
    const char *data = getenv("XDG_DATA_HOME");
    if (!data || *data != '/') return fr_expand_home("~/.local/share/forerun/chats", folder, error);
    if (snprintf(folder, PATH_MAX, "%s/forerun/chats", data) < PATH_MAX) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "XDG_DATA_HOME is too long");
}

fr_status path_of_chat(const char *name, char path[PATH_MAX], fr_error *error)
{
    const char *suffix = strrchr(name, '.');
    if (strchr(name, '/') || (suffix && strcmp(suffix, ".json") == 0))
        return fr_expand_home(name, path, error);
    char folder[PATH_MAX];
    FR_TRY(folder_of_chats(folder, error));
    if (snprintf(path, PATH_MAX, "%s/%s.json", folder, name) < PATH_MAX) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT, "the name is too long");
}

/* Our own folder is made at need. A missing one of the user's is more likely a slip. */
static fr_status make_folder_for(const char *path, fr_error *error)
{
    char folder[PATH_MAX], made[PATH_MAX];
    const bool is_ours =
        folder_of_chats(folder, NULL) == FR_OK && strncmp(path, folder, strlen(folder)) == 0;
    return is_ours ? fr_folder_make(folder, made, error) : FR_OK;
}

/* ---- Reading ---- */

/* Gives NULL for an empty file. */
static fr_status parse_file(fr_arena *arena, const char *path, const fr_json **root,
                            fr_error *error)
{
    fr_text text;
    FR_TRY(fr_read_text(path, MAX_CHAT_BYTES, &text, error));
    *root = NULL;
    fr_status status = text.size ? fr_json_parse(arena, text.data, text.size, root, error) : FR_OK;
    fr_text_free(&text);
    if (status == FR_OK && *root && !fr_json_get(*root, VERSION_KEY))
        status = fr_fail(error, FR_ERR_MALFORMED, "not a saved chat, since it has no \"%s\"",
                         VERSION_KEY);
    if (status != FR_OK) fr_error_prefix(error, "%s", path);
    return status;
}

fr_status look_for_chat(const char *path, bool *is_there, fr_error *error)
{
    fr_path_info info;
    FR_TRY(fr_path_look(path, &info, error));
    *is_there = false;
    if (!info.exists) return FR_OK;
    fr_arena arena = {0};
    const fr_json *root = NULL;
    const bool is_chat = info.is_regular && parse_file(&arena, path, &root, NULL) == FR_OK;
    *is_there = is_chat && root;
    fr_arena_free(&arena);
    if (is_chat) return FR_OK;
    return fr_fail(error, FR_ERR_ARGUMENT,
                   "%s: will not overwrite it, since it is not a saved chat", path);
}

/* What a member that we passed over was meant to do would be lost. */
static fr_status check_members(const fr_json *object, const char *known, fr_error *error)
{
    if (object->kind != FR_JSON_OBJECT)
        return fr_fail(error, FR_ERR_MALFORMED, "expected an object");
    for (size_t i = 0; i < object->count; i++) {
        if (!lists_name(known, object->members[i].key))
            return fr_fail(error, FR_ERR_MALFORMED, "unknown member \"%.100s\"",
                           object->members[i].key);
    }
    return FR_OK;
}

/* As it would be typed. */
static fr_status spelling_of(const fr_json *value, const char *name, const char **text,
                             fr_error *error)
{
    const bool has_text = value->kind == FR_JSON_STRING || value->kind == FR_JSON_NUMBER;
    if (!has_text && value->kind != FR_JSON_BOOL)
        return fr_fail(error, FR_ERR_MALFORMED, "%.100s cannot be %s", name,
                       fr_json_kind_name(value->kind));
    if (has_text && strlen(value->text) != value->count)
        return fr_fail(error, FR_ERR_MALFORMED, "%.100s cannot hold a zero byte", name);
    *text = has_text ? value->text : value->boolean ? "true" : "false";
    return FR_OK;
}

static fr_status read_parameter(conversation *c, const fr_json_member *member, fr_error *error)
{
    const bool is_list = member->value.kind == FR_JSON_ARRAY;
    const fr_json *items = is_list ? member->value.items : &member->value;
    const size_t count = is_list ? member->value.count : 1;
    const char **values = fr_arena_alloc(&c->arena, count + 1, sizeof *values);
    if (!values) return fr_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        FR_TRY(spelling_of(&items[i], member->key, &values[i], error));
    return set_parameter(c, member->key, values, count, error);
}

static fr_status read_wishes(conversation *c, const fr_json *root, fr_error *error)
{
    const fr_json *think = fr_json_get(root, "think");
    const char *choice = NULL;
    if (think) FR_TRY(spelling_of(think, "think", &choice, error));
    if (think) FR_TRY(set_think(c, choice, error));

    c->format = fr_json_get(root, "format");
    if (c->format && c->format->kind != FR_JSON_OBJECT)
        return fr_fail(error, FR_ERR_MALFORMED, "format must be an object");

    const fr_json *parameters = fr_json_get(root, "parameters");
    if (parameters && parameters->kind != FR_JSON_OBJECT)
        return fr_fail(error, FR_ERR_MALFORMED, "parameters must be an object");
    for (size_t i = 0; parameters && i < parameters->count; i++)
        FR_TRY(read_parameter(c, &parameters->members[i], error));
    return FR_OK;
}

static bool is_part(const fr_json *part)
{
    const char *type = fr_json_string(fr_json_get(part, "type"), "");
    const fr_json *value = fr_json_get(part, type);
    if (strcmp(type, "image_url") == 0) value = fr_json_get(value, "url");
    return lists_name("text image_url", type) && fr_json_is(value, FR_JSON_STRING);
}

static bool is_content(const fr_json *content, bool may_have_parts)
{
    if (!may_have_parts || !fr_json_is(content, FR_JSON_ARRAY))
        return fr_json_is(content, FR_JSON_STRING);
    for (size_t i = 0; i < content->count; i++) {
        if (!is_part(&content->items[i])) return false;
    }
    return content->count > 0;
}

static fr_status read_turn(conversation *c, const fr_json *message, bool is_first, fr_error *error)
{
    FR_TRY(check_members(message, "role content", error));
    const char *role = fr_json_string(fr_json_get(message, "role"), "");
    const fr_json *content = fr_json_get(message, "content");
    if (!is_content(content, strcmp(role, "user") == 0))
        return fr_fail(error, FR_ERR_MALFORMED,
                       "content must be a string, or a user's text and image_url parts");
    if (is_first && strcmp(role, "system") == 0)
        return spelling_of(content, "content", &c->system, error);
    const char *due = c->count % 2 ? "assistant" : "user";
    if (strcmp(role, due) != 0)
        return fr_fail(error, FR_ERR_MALFORMED, "expected the role \"%s\", not \"%.100s\"", due,
                       role);
    return add_content(c, *content, error);
}

static fr_status read_chat(conversation *c, const fr_json *root, fr_error *error)
{
    if (!root) return fr_fail(error, FR_ERR_MALFORMED, "the file is empty");
    int64_t version = 0;
    if (!fr_json_integer(fr_json_get(root, VERSION_KEY), &version) || version < 1)
        return fr_fail(error, FR_ERR_MALFORMED, "%s must be a whole number from 1", VERSION_KEY);
    if (version > VERSION)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "a chat of version %" PRId64 " needs a later release of forerun", version);
    FR_TRY(check_members(root, "forerun_chat model think format parameters messages", error));
    FR_TRY(read_wishes(c, root, error));

    const fr_json *messages = fr_json_get(root, "messages");
    if (!fr_json_is(messages, FR_JSON_ARRAY))
        return fr_fail(error, FR_ERR_MALFORMED, "messages must be an array");
    for (size_t i = 0; i < messages->count; i++) {
        const fr_status status = read_turn(c, &messages->items[i], i == 0, error);
        if (status != FR_OK) fr_error_prefix(error, "messages[%zu]", i);
        FR_TRY(status);
    }
    if (c->count % 2) return fr_fail(error, FR_ERR_MALFORMED, "the last message has no answer");
    return FR_OK;
}

fr_status load_chat(const char *path, conversation *c, const char **model, fr_error *error)
{
    const fr_json *root = NULL;
    FR_TRY(parse_file(&c->arena, path, &root, error));
    const fr_status status = read_chat(c, root, error);
    if (status != FR_OK) fr_error_prefix(error, "%s", path);
    *model = fr_json_string(fr_json_get(root, "model"), NULL);
    return status;
}

/* ---- Writing ---- */

/* A seed that the user chose is saved as far as it has advanced. */
static const char *value_to_save(const conversation *c, const parameter *p)
{
    const bool is_seed = strcmp(p->setting->name, "seed") == 0 && strcmp(p->value, "-1") != 0;
    return is_seed && c->next_seed[0] ? c->next_seed : p->value;
}

static void put_parameters(fr_json_writer *json, const conversation *c)
{
    FR_IN_OBJECT (json, "parameters") {
        for (size_t i = 0; i < c->parameter_count;) {
            const fr_setting *s = c->parameters[i].setting;
            if (!s->is_list) {
                FR_PUT(json, FR_FIELD(s->name, value_to_save(c, &c->parameters[i])));
                i++;
                continue;
            }
            FR_IN_ARRAY (json, s->name) {
                for (; i < c->parameter_count && c->parameters[i].setting == s; i++)
                    FR_PUT_ITEM(json, c->parameters[i].value);
            }
        }
    }
}

static fr_status write_privately(const char *path, fr_text text, fr_error *error)
{
    if (text.size > MAX_CHAT_BYTES)
        return fr_fail(error, FR_ERR_LIMIT, "a saved chat may have at most %d MiB",
                       MAX_CHAT_BYTES >> 20);
    FR_TRY(make_folder_for(path, error));
    fr_new_file *file = NULL;
    FR_TRY(fr_new_private_file_create(path, &file, error));
    fr_status status = fr_new_file_write(file, text.data, text.size, error);
    if (status == FR_OK) status = fr_new_file_commit(file, error);
    fr_new_file_close(file);
    return status;
}

fr_status save_chat(const conversation *c, const char *model, const char *path, fr_error *error)
{
    fr_json_writer json = {.spaced = true};
    FR_IN_OBJECT (&json, NULL) {
        FR_PUT(&json, FR_FIELD(VERSION_KEY, has_images(c, 0) ? VERSION : 1),
               FR_FIELD("model", model), FR_FIELD_IF(c->think, "think", c->think),
               FR_FIELD_IF(c->format, "format", c->format));
        put_parameters(&json, c);
        put_messages(&json, c, 0);
    }
    fr_buffer_putc(&json.text, '\n');
    fr_text text;
    FR_TRY(fr_buffer_finish(&json.text, &text, error));
    const fr_status status = write_privately(path, text, error);
    fr_text_free(&text);
    return status;
}
