#include "server/api/transcript.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "server/api/images.h"

enum { MAX_REQUEST_MIB = 64 }; /* as fr_chat_prepare has it */

/* ---- Messages ---- */

static fr_json take_text(transcript *t)
{
    t->text_size += t->text.size;
    return fr_json_keep_text(&t->job->tree, &t->text);
}

static void end_text_part(transcript *t)
{
    const fr_json text = take_text(t);
    if (text.count)
        fr_json_append(&t->job->tree, &t->parts,
                       FR_OBJECT(FR_FIELD("type", "text"), FR_FIELD("text", text)));
}

/* False if it is no image that the model can see. */
static bool add_image(transcript *t, const fr_json *content)
{
    fr_json image;
    if (!find_image(t->job, content, &image)) return false;
    end_text_part(t);
    fr_json_append(&t->job->tree, &t->parts, image);
    return true;
}

fr_json take_content(transcript *t)
{
    if (t->parts.count == 0) return take_text(t);
    end_text_part(t);
    const fr_json parts = t->parts;
    t->parts = FR_EMPTY_ARRAY;
    return parts;
}

static void end_message(transcript *t)
{
    fr_json_builder *tree = &t->job->tree;
    t->text_size += t->reasoning.size;
    const fr_json content = take_content(t);
    const fr_json reasoning = fr_json_keep_text(tree, &t->reasoning);
    if (t->role)
        fr_json_append(tree, &t->messages,
                       FR_OBJECT(FR_FIELD("role", t->role), FR_FIELD("content", content),
                                 FR_FIELD_IF(t->call_id, "tool_call_id", t->call_id),
                                 FR_FIELD_IF(reasoning.count, "reasoning_content", reasoning),
                                 FR_FIELD_IF(t->calls.count, "tool_calls", t->calls)));
    t->calls = FR_EMPTY_ARRAY;
    t->role = NULL;
    t->call_id = NULL;
}

void start_message(transcript *t, const char *role)
{
    end_message(t);
    t->role = role;
}

void start_result(transcript *t, const fr_json *call_id)
{
    start_message(t, "tool");
    t->call_id = call_id;
}

void join_message(transcript *t, const char *role)
{
    if (!t->role || strcmp(t->role, role) != 0) start_message(t, role);
}

fr_status check_size(const transcript *t, fr_error *error)
{
    if (t->text_size + t->text.size <= (size_t)MAX_REQUEST_MIB << 20) return FR_OK;
    return fr_fail(error, FR_ERR_LIMIT, "written out, the conversation has more than %d MiB",
                   MAX_REQUEST_MIB);
}

static void start_line(transcript *t, const char *text)
{
    if (t->text.size) fr_buffer_putc(&t->text, '\n');
    fr_buffer_puts(&t->text, text);
}

/* Keeps two texts from running into one word. */
static void add_paragraph(fr_buffer *out, const char *text, size_t size)
{
    if (out->size && size && !isspace((uint8_t)out->data[out->size - 1]) &&
        !isspace((uint8_t)*text))
        fr_buffer_puts(out, "\n\n");
    fr_buffer_append(out, text, size);
}

void add_text(transcript *t, const char *text, size_t size)
{
    if (strcmp(t->role, "assistant") != 0) start_line(t, "");
    t->apart ? add_paragraph(&t->text, text, size) : fr_buffer_append(&t->text, text, size);
    t->apart &= size == 0;
}

void add_thought(transcript *t, const fr_json *text)
{
    if (fr_json_is(text, FR_JSON_STRING)) add_paragraph(&t->reasoning, text->text, text->count);
}

void add_labelled(transcript *t, const char *label, const fr_json *value)
{
    if (!fr_json_is(value, FR_JSON_STRING)) return;
    start_line(t, label);
    fr_buffer_append(&t->text, value->text, value->count);
}

/* ---- What a model cannot read ---- */

static bool is_bookkeeping(const char *key)
{
    static const char *const KEYS[] = {"type",        "id",     "call_id",
                                       "tool_use_id", "caller", "cache_control"};
    for (size_t i = 0; i < FR_COUNT_OF(KEYS); i++) {
        if (strcmp(key, KEYS[i]) == 0) return true;
    }
    return false;
}

static bool is_opaque(const fr_json *holder, const fr_json_member *m)
{
    const char *text = fr_json_string(&m->value, "");
    if (!*text) return false;
    return strncmp(m->key, "encrypted_", strlen("encrypted_")) == 0 ||
           (strncmp(text, "data:", strlen("data:")) == 0 && strstr(text, ";base64,")) ||
           strcmp(m->key, "blob") == 0 ||
           (strcmp(m->key, "data") == 0 &&
            (is_type(holder, "base64") || fr_json_get(holder, "mimeType"))) ||
           (is_type(holder, "image_generation_call") && strcmp(m->key, "result") == 0);
}

/* Straight to text, since a tree would take many times the record's size until the job ends. */
static void write_readable(job *j, fr_buffer *out, const fr_json *value, bool outermost)
{
    if (value->kind < FR_JSON_ARRAY) {
        fr_json_write(out, *value);
        return;
    }
    const bool is_object = value->kind == FR_JSON_OBJECT;
    fr_buffer_putc(out, is_object ? '{' : '[');
    EACH_ITEM (item, value) {
        if (item != value->items) fr_buffer_putc(out, ',');
        write_readable(j, out, item, false);
    }
    for (size_t i = 0, shown = 0; is_object && i < value->count; i++) {
        const fr_json_member *m = &value->members[i];
        if (m->value.kind == FR_JSON_NULL || (outermost && is_bookkeeping(m->key))) continue;
        if (shown++) fr_buffer_putc(out, ',');
        fr_json_write_string(out, m->key, m->key_size);
        const bool opaque = is_opaque(value, m);
        fr_buffer_puts(out, opaque ? ":\"(left out)\"" : ":");
        if (!opaque) {
            write_readable(j, out, &m->value, false);
        } else {
            warn(j, "the %.100s of a past '%.100s' is left out, since it is not text", m->key,
                 fr_json_string(fr_json_get(value, "type"), "result"));
        }
    }
    fr_buffer_putc(out, is_object ? '}' : ']');
}

/* FR_ERR_MALFORMED unless `data`, base64 with or without a URL's head, holds a text file. Clients
 * label source code in many ways, so its bytes decide. */
static fr_status decode_text_file(const char *data, fr_text *text)
{
    static const char MARK[] = ";base64,";
    if (strstr(data, MARK)) data = strstr(data, MARK) + strlen(MARK);
    const size_t size = strlen(data);
    if (size == 0) return FR_ERR_MALFORMED;
    text->data = fr_alloc_zeroed(size + 1, 1);
    if (!text->data) return FR_ERR_MEMORY;
    const int padded = EVP_DecodeBlock((uint8_t *)text->data, (const uint8_t *)data, (int)size);
    if (padded < 0) return FR_ERR_MALFORMED;
    text->size = (size_t)padded;
    for (size_t i = size; text->size && i + 2 > size && data[i - 1] == '='; i--) text->size--;
    FR_TRY(fr_text_decode(text, NULL));
    const bool is_pdf = strncmp(text->data, "%PDF-", strlen("%PDF-")) == 0;
    return is_pdf || memchr(text->data, 0, text->size) ? FR_ERR_MALFORMED : FR_OK;
}

/* Anthropic's documents have their tags already. */
static fr_status write_text_file(const fr_json *content, const fr_json *file, fr_buffer *out)
{
    const bool tagged = is_type(content, "document");
    const fr_json *data = tagged ? fr_json_get(fr_json_get(content, "source"), "data")
                                 : fr_json_get(file, "file_data");
    fr_text text = {0};
    const fr_status status = decode_text_file(fr_json_string(data, ""), &text);
    if (status == FR_OK) {
        if (!tagged)
            fr_buffer_printf(out, "<document>\nTitle: %s\n",
                             fr_json_string(fr_json_get(file, "filename"), ""));
        fr_buffer_append(out, text.data, text.size);
        if (!tagged) fr_buffer_puts(out, "\n</document>");
    }
    fr_text_free(&text);
    return status;
}

static bool is_media(const char *type)
{
    static const char *const WORDS[] = {"image", "screenshot", "audio",  "video",
                                        "file",  "document",   "upload", "encrypted"};
    for (size_t i = 0; i < FR_COUNT_OF(WORDS); i++) {
        if (strstr(type, WORDS[i])) return true;
    }
    return false;
}

fr_status write_media(job *j, const fr_json *content, bool is_newest, fr_buffer *out,
                      fr_error *error)
{
    const fr_json *type, *file = fr_json_get(content, "file"), *text = fr_json_get(content, "text");
    FR_TRY(require_field(content, "type", FR_JSON_STRING, &type, error));
    if (fr_json_is(text, FR_JSON_STRING) && !is_media(type->text)) {
        fr_buffer_append(out, text->text, text->count);
        return FR_OK;
    }
    if (!file) file = content;
    const fr_status status = write_text_file(content, file, out);
    if (status == FR_OK) return FR_OK;
    if (status == FR_ERR_MEMORY) return fr_fail_memory(error);

    const obstacle why = obstacle_to(j, content);
    if (is_newest && !items_begin(fr_json_get(j->body, "tools")))
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "content of type '%.100s' is not supported: %s%s%s", type->text,
                       why.for_client, why.cause ? ", since " : "", why.cause ? why.cause : "");
    if (!is_media(type->text)) {
        write_readable(j, out, content, false);
        return FR_OK;
    }
    const char *name = fr_json_string(fr_json_get(file, "filename"), "");
    warn(j, "content of type '%.100s' is left out, since %s", type->text, why.for_client);
    fr_buffer_printf(out, "[%s%s%s left out: %s]", type->text, *name ? " " : "", name,
                     why.for_model);
    return FR_OK;
}

fr_status add_media(transcript *t, const fr_json *content, fr_error *error)
{
    if (add_image(t, content)) return FR_OK;
    start_line(t, "");
    return write_media(t->job, content, t->in_last_message && strcmp(t->role, "tool") != 0,
                       &t->text, error);
}

void add_record(transcript *t, const char *label, const fr_json *record)
{
    start_line(t, label);
    if (*label) fr_buffer_puts(&t->text, ": ");
    write_readable(t->job, &t->text, record, true);
    if (strcmp(t->role, "assistant") == 0) fr_buffer_putc(&t->text, '\n');
}

void add_recorded_call(transcript *t, const fr_json *id, const char *name, const fr_json *record)
{
    fr_buffer text = {0};
    write_readable(t->job, &text, record, true);
    append_call(t->job, &t->calls, id, name, fr_json_keep_text(&t->job->tree, &text));
}

/* ---- Tools ---- */

void load_tool(transcript *t, tool *loaded)
{
    start_line(t, "You can now call the tool ");
    fr_buffer_printf(&t->text, "%s%s", loaded->alias, loaded->described ? "." : ": ");
    if (!loaded->described) fr_json_write(&t->text, function_of(t->job, loaded));
    loaded->described = loaded->callable = true;
}

void unload_tool(transcript *t, tool *unloaded)
{
    start_line(t, "You can no longer call the tool ");
    fr_buffer_printf(&t->text, "%s.", unloaded->alias);
    unloaded->callable = false;
}

void allow_tool(tool *allowed)
{
    allowed->listed |= !allowed->described;
    allowed->described = allowed->callable = true;
}

/* A tool that can no longer be called stays listed, so that the prompt's start stays cached. */
void add_tools(transcript *t, const char *mode, const char *forced)
{
    job *j = t->job;
    fr_json tools = FR_EMPTY_ARRAY, callable = FR_EMPTY_ARRAY;
    bool restricted = false;
    for (const tool *each = j->tools.items; each < j->tools.items + j->tools.count; each++) {
        if (each->listed || each->callable) append_tool(j, &tools, each);
        if (each->callable)
            fr_json_append(&j->tree, &callable,
                           FR_OBJECT(FR_FIELD("type", "function"), FR_FIELD("name", each->alias)));
        restricted |= each->listed && !each->callable;
    }
    const fr_json named = FR_OBJECT(FR_FIELD("type", "function"),
                                    FR_FIELD("function", FR_OBJECT(FR_FIELD("name", forced))));
    const fr_json allowed = FR_OBJECT(FR_FIELD("type", "allowed_tools"), FR_FIELD("mode", mode),
                                      FR_FIELD("tools", callable));
    const bool any = !restricted || strcmp(mode, "none") == 0;
    FR_ADD(&j->tree, &j->chat, FR_FIELD_IF(j->tools.count, "tools", tools),
           FR_FIELD("tool_choice", forced ? named
                                   : any  ? FR_JSON(mode)
                                          : allowed));
}

/* ---- The request ---- */

fr_json with_thinking(job *j, const fr_json *kwargs, fr_json enabled)
{
    static const char KEY[] = "enable_thinking";
    for (size_t i = 0; kwargs && i < kwargs->count; i++) {
        if (has_key(&kwargs->members[i], KEY)) return *kwargs;
    }
    fr_json all = FR_EMPTY_OBJECT;
    FR_ADD(&j->tree, &all, FR_FIELD_IF(enabled.kind != FR_JSON_NULL, KEY, enabled));
    if (kwargs) fr_json_add_members(&j->tree, &all, *kwargs);
    return all;
}

void add_setting(job *j, const char *key, const fr_json *value)
{
    if (value && !fr_json_get(&j->chat, key)) FR_ADD(&j->tree, &j->chat, FR_FIELD(key, value));
}

static fr_status add_settings_of_chat(transcript *t, fr_error *error)
{
    /* Other servers' own fields. They come first, so they win over what an API's have made. */
    static const char *const PASSED_ON[] = {"grammar",
                                            "grammar_lazy",
                                            "grammar_triggers",
                                            "lark",
                                            "regex",
                                            "json_schema",
                                            "guided_json",
                                            "guided_regex",
                                            "guided_choice",
                                            "guided_grammar",
                                            "structured_outputs",
                                            "reasoning_format",
                                            "thinking_budget_tokens",
                                            "reasoning_budget_tokens"};
    job *j = t->job;
    for (size_t i = 0; i < FR_COUNT_OF(PASSED_ON); i++)
        add_setting(j, PASSED_ON[i], fr_json_get(j->body, PASSED_ON[i]));
    add_setting(j, "thinking_budget_tokens", fr_json_get(t->thinking, "budget_tokens"));
    add_setting(j, "reasoning_effort", t->effort);

    const fr_json *kwargs, *schema;
    FR_TRY(get_field(j->body, "chat_template_kwargs", FR_JSON_OBJECT, &kwargs, error));
    const fr_json thinks = t->thinking ? FR_BOOL(!is_type(t->thinking, "disabled")) : FR_NULL;
    FR_ADD(&j->tree, &j->chat, FR_FIELD("chat_template_kwargs", with_thinking(j, kwargs, thinks)));

    if (is_type(t->format, "text") || is_type(t->format, "json_object")) {
        add_setting(j, "response_format", t->format);
    } else if (t->format) {
        FR_TRY(require_field(t->format, "schema", FR_JSON_OBJECT, &schema, error));
        add_setting(j, "response_format",
                    &FR_OBJECT(FR_FIELD("type", "json_schema"),
                               FR_FIELD("json_schema", FR_OBJECT(FR_FIELD("schema", schema)))));
        warn_of_format(j, t->format);
    }
    return FR_OK;
}

fr_status write_transcript(job *j, transcriber *write, fr_error *error)
{
    j->chat = FR_EMPTY_OBJECT;
    transcript t = {j, .messages = FR_EMPTY_ARRAY, .parts = FR_EMPTY_ARRAY,
                    .calls = FR_EMPTY_ARRAY};
    const fr_status status = write(j->body, &t, error);
    end_message(&t);
    FR_TRY(status);
    add_setting(j, "messages", &t.messages);
    return add_settings_of_chat(&t, error);
}

fr_status read_transcript(job *j, transcriber *write, fr_error *error)
{
    FR_TRY(write_transcript(j, write, error));
    return read_chat(j, error);
}
