/* OpenAI's chat completions. */
#include <string.h>

#include "base/alloc.h"
#include "server/api/images.h"
#include "server/api/report.h"
#include "server/api/transcript.h"

/* ---- The request ----
 *
 * All but what follows is passed on as it is, since templates read fields of their own. */

static bool is_from_tool(const fr_json *message)
{
    return field_is(message, "role", "tool") || field_is(message, "role", "function") ||
           field_is(message, "role", "ipython");
}

/* A tool's result may be an array of anything, such as a folder's entries of type "file". */
static bool holds_media(const fr_json *item)
{
    static const char *const FORMS[][2] = {
        {"image_url", "image_url"},
        {"input_audio", "input_audio"},
        {"file", "file"},
        {"video_url", "video_url"},
        {"input_image", "image_url"},
        {"image", "source"},
        {"input_file", "file_data"},
        {"image", "data"},
        {"audio", "data"},
    };
    for (size_t i = 0; i < FR_COUNT_OF(FORMS); i++) {
        if (is_type(item, FORMS[i][0]) && fr_json_get(item, FORMS[i][1])) return true;
    }
    return false;
}

static void append_text(job *j, fr_json *parts, const char *type, fr_json text)
{
    fr_json_append(&j->tree, parts, FR_OBJECT(FR_FIELD("type", type), FR_FIELD(type, text)));
}

/* A template would drop any other part, or print it as Python. */
static fr_status append_part(job *j, fr_json *parts, const fr_json *item, bool from_tool,
                             bool newest, fr_error *error)
{
    const fr_json *text = fr_json_get(item, "text");
    fr_json image;
    if (is_type(item, "text")) FR_TRY(require_field(item, "text", FR_JSON_STRING, &text, error));
    if (is_type(item, "text") || is_type(item, "thinking") || (from_tool && !holds_media(item))) {
        fr_json_append(&j->tree, parts, *item);
    } else if (find_image(j, item, &image)) {
        fr_json_append(&j->tree, parts, image);
    } else if (is_type(item, "reasoning") && text) {
        append_text(j, parts, "thinking", *text);
    } else if (is_type(item, "refusal")) {
        FR_TRY(require_field(item, "refusal", FR_JSON_STRING, &text, error));
        append_text(j, parts, "text", *text);
    } else {
        fr_buffer note = {0};
        const fr_status status = write_media(j, item, newest && !from_tool, &note, error);
        append_text(j, parts, "text", fr_json_keep_text(&j->tree, &note));
        return status;
    }
    return FR_OK;
}

static fr_status rewrite_content(job *j, const fr_json *message, bool newest, fr_json *out,
                                 fr_error *error)
{
    const fr_json *content = fr_json_get(message, "content"), *refusal;
    FR_TRY(get_field(message, "refusal", FR_JSON_STRING, &refusal, error));
    if (refusal && refusal->count == 0) refusal = NULL;
    const fr_json *images = NULL;
    if (j->served->sees) FR_TRY(get_field(message, "images", FR_JSON_ARRAY, &images, error));
    if (!fr_json_is(content, FR_JSON_ARRAY) && !(content && refusal) && !items_begin(images)) {
        *out = FR_JSON(content ? content : refusal);
        return FR_OK;
    }
    const bool from_tool = is_from_tool(message);
    *out = FR_EMPTY_ARRAY;
    EACH_ITEM (item, images) { /* Ollama's strings, or OpenRouter's parts */
        fr_json image = *item;
        if (item->kind != FR_JSON_OBJECT) FR_TRY(read_listed_image(j, item, &image, error));
        FR_TRY(append_part(j, out, &image, from_tool, newest, error));
    }
    if (content && content->kind != FR_JSON_ARRAY) append_text(j, out, "text", *content);
    EACH_ITEM (item, content) FR_TRY(append_part(j, out, item, from_tool, newest, error));
    if (refusal) append_text(j, out, "text", *refusal);
    return FR_OK;
}

static fr_status rewrite_calls(job *j, const fr_json *calls, fr_json *out, fr_error *error)
{
    *out = FR_EMPTY_ARRAY;
    EACH_ITEM (call, calls) {
        const fr_json *custom, *input;
        const char *name;
        if (!is_type(call, "custom")) {
            fr_json_append(&j->tree, out, *call);
            continue;
        }
        FR_TRY(require_field(call, "custom", FR_JSON_OBJECT, &custom, error));
        FR_TRY(get_tool_name(custom, "name", &name, error));
        FR_TRY(require_field(custom, "input", FR_JSON_STRING, &input, error));
        append_custom_call(j, out, fr_json_get(call, "id"), name, *input);
    }
    return FR_OK;
}

static fr_status append_message(job *j, fr_json *messages, const fr_json *message, bool newest,
                                fr_error *error)
{
    if (message->kind != FR_JSON_OBJECT)
        return fr_fail(error, FR_ERR_MALFORMED, "a message must be an object");
    if (fr_json_get(message, "audio"))
        warn(j, "a message's audio is left out, since %s", obstacle_to(j, NULL).for_client);
    if (!j->served->sees && items_begin(fr_json_get(message, "images")))
        warn(j, "a message's images are left out, since the model reads only text");
    fr_json out = FR_EMPTY_OBJECT, content;
    FR_TRY(rewrite_content(j, message, newest, &content, error));
    for (size_t i = 0; i < message->count; i++) {
        fr_json_member m = message->members[i];
        /* Null content stays, since the library tells it from none. Any other comes last. */
        if (has_key(&m, "content") ? m.value.kind != FR_JSON_NULL : has_key(&m, "refusal"))
            continue;
        if (has_key(&m, "images") && j->served->sees) continue;
        if (has_key(&m, "content")) m.value = content;
        if (has_key(&m, "tool_calls") && m.value.kind == FR_JSON_ARRAY)
            FR_TRY(rewrite_calls(j, &message->members[i].value, &m.value, error));
        FR_ADD(&j->tree, &out, m);
    }
    if (content.kind != FR_JSON_NULL && !fr_json_get(&out, "content"))
        FR_ADD(&j->tree, &out, FR_FIELD("content", content));
    fr_json_append(&j->tree, messages, out);
    return FR_OK;
}

static fr_status rewrite_messages(job *j, const fr_json *messages, fr_json *out, fr_error *error)
{
    *out = FR_EMPTY_ARRAY;
    EACH_ITEM (message, messages)
        FR_TRY(in_item("messages", messages, message,
                       append_message(j, out, message, message + 1 == items_end(messages), error),
                       error));
    return FR_OK;
}

static fr_status rewrite_tools(job *j, const fr_json *tools, fr_json *out, fr_error *error)
{
    *out = FR_EMPTY_ARRAY;
    EACH_ITEM (item, tools) {
        if (!is_type(item, "custom")) {
            if (fr_json_get(item, "type") && !is_type(item, "function")) leave_out_tool(j, item);
            fr_json_append(&j->tree, out, *item);
            continue;
        }
        tool custom = {.listed = true}, *added;
        FR_TRY(require_field(item, "custom", FR_JSON_OBJECT, &custom.source, error));
        FR_TRY(read_custom_tool(&custom, error));
        FR_TRY(add_tool(j, custom, &added, error));
        append_tool(j, out, added);
    }
    return FR_OK;
}

static fr_json rewrite_choice(job *j, const fr_json *wanted)
{
    if (is_type(wanted, "custom"))
        return fr_json_keep(&j->tree,
                            FR_OBJECT(FR_FIELD("type", "function"),
                                      FR_FIELD("function", fr_json_get(wanted, "custom"))));
    const fr_json *allowed = fr_json_get(wanted, "allowed_tools");
    fr_json tools = FR_EMPTY_ARRAY;
    EACH_ITEM (item, fr_json_get(allowed, "tools"))
        fr_json_append(&j->tree, &tools, rewrite_choice(j, item));
    if (tools.count == 0) return *wanted;
    return fr_json_keep(&j->tree, FR_OBJECT(FR_FIELD("type", "allowed_tools"),
                                            FR_FIELD("mode", fr_json_get(allowed, "mode")),
                                            FR_FIELD("tools", tools)));
}

/* Thinking, as the clients of Qwen, OpenRouter, Ollama and DeepSeek ask for it. The first wins. */
static fr_json asked_thinking(const fr_json *body)
{
    const fr_json *enabled = fr_json_get(body, "enable_thinking");
    const fr_json *think = fr_json_get(body, "think"), *thinking = fr_json_get(body, "thinking");
    if (!enabled) enabled = fr_json_get(fr_json_get(body, "reasoning"), "enabled");
    if (!enabled && fr_json_is(think, FR_JSON_BOOL)) enabled = think;
    if (enabled || !fr_json_get(thinking, "type")) return FR_JSON(enabled);
    return FR_BOOL(!is_type(thinking, "disabled"));
}

static fr_status rewrite_request(job *j, fr_error *error)
{
    const fr_json *body = j->body, *think = fr_json_get(body, "think");
    j->chat = FR_EMPTY_OBJECT;
    for (size_t i = 0; i < body->count; i++) {
        fr_json_member m = body->members[i];
        const fr_json *given = &body->members[i].value;
        if (given->kind == FR_JSON_NULL) continue;
        if (given->kind == FR_JSON_ARRAY && has_key(&m, "messages")) {
            FR_TRY(rewrite_messages(j, given, &m.value, error));
        } else if (given->kind == FR_JSON_ARRAY && has_key(&m, "tools")) {
            FR_TRY(rewrite_tools(j, given, &m.value, error));
        } else if (given->kind == FR_JSON_OBJECT && has_key(&m, "chat_template_kwargs")) {
            m.value = with_thinking(j, given, asked_thinking(body));
        } else if (has_key(&m, "tool_choice")) {
            m.value = rewrite_choice(j, given);
        }
        FR_ADD(&j->tree, &j->chat, m);
    }
    const fr_json kwargs = with_thinking(j, NULL, asked_thinking(body));
    add_setting(j, "chat_template_kwargs", &kwargs);
    add_setting(j, "reasoning_effort",
                fr_json_is(think, FR_JSON_STRING)
                    ? think
                    : fr_json_get(fr_json_get(body, "reasoning"), "effort"));
    return FR_OK;
}

static fr_status check_fields(job *j, fr_error *error)
{
    EACH_ITEM (modality, fr_json_get(j->body, "modalities")) {
        const char *name = fr_json_string(modality, "");
        if (strcmp(name, "text") != 0)
            return fr_fail(error, FR_ERR_UNSUPPORTED,
                           "modalities has '%.100s', and the model writes only text", name);
    }
    warn_of_field(j, j->body, "audio");
    warn_of_field(j, j->body, "moderation");
    warn_of_field(j, j->body, "system");
    warn_of_field(j, j->body, "web_search_options");
    if (!field_is(j->body, "verbosity", "medium")) warn_of_field(j, j->body, "verbosity");
    warn_of_format(j, fr_json_get(fr_json_get(j->body, "response_format"), "json_schema"));
    return FR_OK;
}

/* Few templates show who is speaking, and one name tells whether this one does. */
static void check_names(job *j)
{
    const fr_chat_task_info *info = fr_chat_task_get_info(j->task);
    EACH_ITEM (message, fr_json_get(j->body, "messages")) {
        const char *name = fr_json_string(fr_json_get(message, "name"), "");
        if (!*name || is_from_tool(message)) continue;
        if (!memmem(info->prompt, info->prompt_size, name, strlen(name)))
            warn(j, "a message's name is left out, since the template has no place for it");
        return;
    }
}

fr_status read_chat_completion(job *j, fr_error *error)
{
    FR_TRY(check_fields(j, error));
    FR_TRY(rewrite_request(j, error));
    FR_TRY(read_chat(j, error));
    check_names(j);
    return FR_OK;
}

/* ---- The reply ---- */

/* A client that sends the older `functions` gets its one call in the older form. */
static bool is_older(const job *j)
{
    return fr_json_get(j->body, "functions") && !fr_json_get(j->body, "tools");
}

static const char *reason_of(const job *j, const choice *c)
{
    return c->calls_read && !was_cut(c) && is_older(j) ? "function_call" : finish_reason(c);
}

/* What a choice ends with. It speaks for the tokens from `first` on. */
static void put_ending(job *j, const choice *c, size_t first, const char *reason)
{
    if (!j->wants.logprobs || first == c->tokens_read) {
        fr_json_put(&j->out, "logprobs", FR_NULL);
    } else {
        FR_IN_OBJECT (&j->out, "logprobs") {
            fr_json_put(&j->out, "refusal", FR_NULL);
            put_logprobs(j, "content", c, first, c->tokens_read);
        }
    }
    FR_PUT(&j->out, FR_FIELD("finish_reason", reason));
}

static void put_chunk(job *j, const choice *c, fr_json delta, size_t first, const char *reason)
{
    put_completion_header(j);
    FR_IN_ARRAY (&j->out, "choices") {
        FR_IN_OBJECT (&j->out, NULL) {
            FR_PUT(&j->out, FR_FIELD("index", c->index), FR_FIELD("delta", delta));
            put_ending(j, c, first, reason);
        }
    }
}

static const char *call_type(const part *p)
{
    return is_custom(p) ? "custom" : "function";
}

static const char *call_text_key(const part *p)
{
    return is_custom(p) ? "input" : "arguments";
}

/* The start of a call, which speaks for no tokens, or more of its text. */
static void put_call_chunk(job *j, const choice *c, const part *p, bool starts, fr_json text)
{
    const fr_json function =
        FR_OBJECT(FR_FIELD_IF(starts, "name", p->name), FR_FIELD(call_text_key(p), text));
    const fr_json call =
        FR_OBJECT(FR_FIELD("index", p->call_index), FR_FIELD_IF(starts, "id", p->call_id),
                  FR_FIELD_IF(starts, "type", call_type(p)), FR_FIELD(call_type(p), function));
    const fr_json delta = FR_OBJECT(is_older(j) ? FR_FIELD("function_call", function)
                                                : FR_FIELD("tool_calls", FR_ARRAY(call)));
    put_chunk(j, c, delta, starts ? c->tokens_read : c->tokens_sent, NULL);
}

static void progress(job *j, const choice *c)
{
    IN_EVENT (j, NULL) {
        put_chunk(j, c, FR_EMPTY_OBJECT, c->tokens_read, NULL);
        put_progress(j, c);
    }
}

static void begin(job *j, const choice *c)
{
    const fr_json delta = FR_OBJECT(FR_FIELD("role", "assistant"), FR_FIELD("content", FR_NULL));
    IN_EVENT (j, NULL) put_chunk(j, c, delta, c->tokens_read, NULL);
}

static void open_part(job *j, const choice *c, const part *p)
{
    if (p->kind != PART_CALL) return;
    IN_EVENT (j, NULL) put_call_chunk(j, c, p, true, FR_JSON(""));
}

static void grow(job *j, const choice *c, const part *p, fr_json text)
{
    IN_EVENT (j, NULL) {
        if (p->kind == PART_CALL) {
            put_call_chunk(j, c, p, false, text);
        } else {
            const char *key = p->kind == PART_TEXT ? "content" : "reasoning_content";
            put_chunk(j, c, FR_OBJECT(FR_FIELD(key, text)), c->tokens_sent, NULL);
        }
        put_extras(j, c);
    }
}

static void finish(job *j, const choice *c)
{
    IN_EVENT (j, NULL) {
        put_chunk(j, c, FR_EMPTY_OBJECT, c->tokens_sent, reason_of(j, c));
        put_last_extras(j, c);
    }
}

static void put_calls(job *j, const choice *c)
{
    for (const part *p = c->parts; p < c->parts + c->part_count; p++) {
        if (p->kind != PART_CALL) continue;
        const fr_json function =
            FR_OBJECT(FR_FIELD("name", p->name), FR_FIELD(call_text_key(p), p->text));
        if (is_older(j)) {
            fr_json_put(&j->out, "function_call", function);
        } else {
            FR_PUT_ITEM(&j->out,
                        FR_OBJECT(FR_FIELD("id", p->call_id), FR_FIELD("type", call_type(p)),
                                  FR_FIELD(call_type(p), function)));
        }
    }
}

static void put_choice(job *j, const choice *c)
{
    const fr_message *m = fr_reply_message(c->reply);
    const bool only_calls = m->call_count && m->content_size == 0;
    FR_PUT(&j->out, FR_FIELD("index", c->index));
    FR_IN_OBJECT (&j->out, "message") {
        FR_PUT(&j->out, FR_FIELD("role", "assistant"),
               FR_FIELD("content", only_calls ? FR_NULL : FR_STRING(m->content, m->content_size)),
               FR_FIELD_IF(m->reasoning_size, "reasoning_content",
                           FR_STRING(m->reasoning, m->reasoning_size)));
        if (is_older(j)) {
            put_calls(j, c);
        } else if (m->call_count) {
            FR_IN_ARRAY (&j->out, "tool_calls") put_calls(j, c);
        }
    }
    put_ending(j, c, 0, reason_of(j, c));
}

static void whole(job *j)
{
    write_completion(j, put_choice);
}

static const api CHAT = {&SERVER_SENT_EVENTS,
                         "chatcmpl-",
                         "chat.completion",
                         "chat.completion.chunk",
                         .progress = progress,
                         begin,
                         open_part,
                         grow,
                         .finish = finish,
                         end_completion_stream,
                         .whole = whole};

fr_status serve_chat(job *j, fr_error *error)
{
    j->api = &CHAT;
    FR_TRY(read_settings(j, error));
    FR_TRY(read_copies(j, error));
    FR_TRY(get_bool(j->body, "logprobs", &j->wants.logprobs, error));
    FR_TRY(get_integer(j->body, "top_logprobs", 0, INT32_MAX, &j->options.top_logprobs, error));
    j->wants.logprobs |= j->options.top_logprobs > 0;
    return read_chat_completion(j, error);
}
