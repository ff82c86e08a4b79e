/* Anthropic's messages: a request as a chat request, and the reply. */
#include <string.h>

#include "base/alloc.h"
#include "server/api/report.h"
#include "server/api/transcript.h"

/* ---- Tools ---- */

/* Tools that the client runs, and whose arguments Anthropic's models know without being told. */
static const char *definition_of(const fr_json *source)
{
    static const char BASH[] =
        "{\"description\":\"Runs a command in a bash shell that keeps its state, or restarts the "
        "shell.\",\"input_schema\":{\"type\":\"object\",\"properties\":{"
        "\"command\":{\"type\":\"string\"},\"restart\":{\"type\":\"boolean\"}}}}";
    static const char EDITOR[] =
        "{\"description\":\"Reads and changes files. view shows a folder, a file, or its lines in "
        "view_range. create writes file_text. str_replace puts new_str in place of old_str, which "
        "must occur once. insert puts insert_text after line insert_line.\",\"input_schema\":{"
        "\"type\":\"object\",\"required\":[\"command\",\"path\"],\"properties\":{"
        "\"command\":{\"type\":\"string\",\"enum\":[\"view\",\"create\",\"str_replace\",\"insert\"]"
        "},"
        "\"path\":{\"type\":\"string\"},\"file_text\":{\"type\":\"string\"},"
        "\"view_range\":{\"type\":\"array\",\"items\":{\"type\":\"integer\"}},"
        "\"old_str\":{\"type\":\"string\"},\"new_str\":{\"type\":\"string\"},"
        "\"insert_line\":{\"type\":\"integer\"},\"insert_text\":{\"type\":\"string\"}}}}";
    if (strncmp(type_of(source), "bash_2", strlen("bash_2")) == 0) return BASH;
    return is_type(source, "text_editor_20250728") ? EDITOR : NULL;
}

/* `*added` is NULL for any other tool that Anthropic runs or defines, such as web search. */
static fr_status read_tool(job *j, const fr_json *source, bool listed, tool **added,
                           fr_error *error)
{
    *added = NULL;
    const char *known = definition_of(source);
    if (!known && fr_json_get(source, "type") && !is_type(source, "custom")) {
        leave_out_tool(j, source);
        return FR_OK;
    }
    tool wanted = {TOOL_FUNCTION, .source = source, .listed = listed};
    FR_TRY(get_tool_name(source, "name", &wanted.name, error));
    if (known) FR_TRY(fr_json_parse(&j->arena, known, strlen(known), &wanted.source, error));
    FR_TRY(get_field(wanted.source, "input_schema", FR_JSON_OBJECT, &wanted.input, error));
    return add_tool(j, wanted, added, error);
}

static bool is_deferred(const fr_json *source)
{
    return fr_json_bool(fr_json_get(source, "defer_loading"), false);
}

/* A deferred tool waits for a reference. If the search that would give one is Anthropic's, which
 * does not run here, the model would never learn of it. */
static fr_status read_tools(job *j, const fr_json *body, fr_error *error)
{
    const fr_json *tools;
    FR_TRY(get_field(body, "tools", FR_JSON_ARRAY, &tools, error));
    bool can_search = false, hosted_search = false;
    EACH_ITEM (source, tools) {
        can_search |= !is_deferred(source) && fr_json_get(source, "input_schema");
        hosted_search |= strncmp(type_of(source), "tool_search", strlen("tool_search")) == 0;
    }
    EACH_ITEM (source, tools) {
        tool *added;
        FR_TRY(in_item("tools", tools, source, read_tool(j, source, true, &added, error), error));
        if (added && is_deferred(source) && can_search && !hosted_search)
            added->listed = added->described = added->callable = false;
    }
    return FR_OK;
}

static fr_status add_reference(transcript *t, const fr_json *reference, const char *key, bool adds,
                               fr_error *error)
{
    const char *name;
    FR_TRY(get_tool_name(reference, key, &name, error));
    tool *found = find_tool(t->job, NULL, name);
    if (found) {
        adds ? load_tool(t, found) : unload_tool(t, found);
        return FR_OK;
    }
    if (adds) warn(t->job, "the tool '%s' is referred to, but is not among the tools", name);
    add_labelled(t, "This tool is not available: ", fr_json_get(reference, key));
    return FR_OK;
}

static fr_status change_tools(transcript *t, const fr_json *block, fr_error *error)
{
    const fr_json *change, *definition;
    FR_TRY(require_field(block, "tool", FR_JSON_OBJECT, &change, error));
    if (is_type(change, "tool_reference"))
        return add_reference(t, change, "name", is_type(block, "tool_addition"), error);
    if (!is_type(change, "tool_definition")) {
        leave_out_tool(t->job, change);
        return FR_OK;
    }
    tool *added;
    FR_TRY(require_field(change, "definition", FR_JSON_OBJECT, &definition, error));
    FR_TRY(read_tool(t->job, definition, false, &added, error));
    if (added) load_tool(t, added);
    return FR_OK;
}

static fr_status add_tool_choice(transcript *t, const fr_json *body, fr_error *error)
{
    const fr_json *wanted;
    const char *name = NULL;
    FR_TRY(get_field(body, "tool_choice", FR_JSON_OBJECT, &wanted, error));
    if (is_type(wanted, "tool")) {
        FR_TRY(get_tool_name(wanted, "name", &name, error));
        tool *forced = find_tool(t->job, NULL, name);
        if (forced) allow_tool(forced);
    } else if (wanted && !is_type(wanted, "auto") && !is_type(wanted, "any") &&
               !is_type(wanted, "none")) {
        return fr_fail(error, FR_ERR_MALFORMED, "tool_choice.type must be auto, any, tool or none");
    }
    add_tools(t, !wanted ? "auto" : is_type(wanted, "any") ? "required" : type_of(wanted), name);
    if (fr_json_bool(fr_json_get(wanted, "disable_parallel_tool_use"), false))
        add_setting(t->job, "parallel_tool_calls", &FR_BOOL(false));
    return FR_OK;
}

/* ---- Content ---- */

static fr_status add_content(transcript *t, const fr_json *object, const char *key,
                             fr_error *error);

/* A document or a search result. Tags tell it from the words around it. */
static fr_status add_document(transcript *t, const fr_json *block, fr_error *error)
{
    const fr_json *source = fr_json_get(block, "source"), *text;
    if (fr_json_bool(fr_json_get(fr_json_get(block, "citations"), "enabled"), false))
        warn(t->job, "citations are not supported, so the answer has none");
    add_text(t, "<document>", strlen("<document>"));
    add_labelled(t, "Title: ", fr_json_get(block, "title"));
    add_labelled(t, "Context: ", fr_json_get(block, "context"));
    add_labelled(t, "Source: ", is_type(source, "url") ? fr_json_get(source, "url") : source);
    if (is_type(block, "search_result")) {
        FR_TRY(add_content(t, block, "content", error));
    } else if (is_type(source, "content")) {
        FR_TRY(add_content(t, source, "content", error));
    } else if (is_type(source, "text")) {
        FR_TRY(require_field(source, "data", FR_JSON_STRING, &text, error));
        add_text(t, text->text, text->count);
    } else {
        FR_TRY(add_media(t, block, error));
    }
    add_text(t, "</document>", strlen("</document>"));
    return FR_OK;
}

/* A block that adds to the text of the message that it is in. */
static fr_status add_piece(transcript *t, const fr_json *block, fr_error *error)
{
    const fr_json *text;
    if (is_type(block, "text")) {
        FR_TRY(require_field(block, "text", FR_JSON_STRING, &text, error));
        add_text(t, text->text, text->count);
    } else if (is_type(block, "document") || is_type(block, "search_result")) {
        return add_document(t, block, error);
    } else if (is_type(block, "tool_reference")) {
        return add_reference(t, block, "tool_name", true, error);
    } else if (is_type(block, "tool_addition") || is_type(block, "tool_removal")) {
        return change_tools(t, block, error);
    } else if (is_type(block, "compaction") && fr_json_get(block, "content")) {
        FR_TRY(add_content(t, block, "content", error));
        return add_content(t, block, "tool_changes", error);
    } else if (is_type(block, "compaction") || is_type(block, "browser_state") ||
               is_type(block, "mcp_tool_listing")) {
        add_record(t, type_of(block), block);
    } else if (!is_type(block, "fallback")) { /* which only says what model wrote the rest */
        return add_media(t, block, error);
    }
    return FR_OK;
}

/* A string or blocks under `key`, if there is anything. */
static fr_status add_content(transcript *t, const fr_json *object, const char *key, fr_error *error)
{
    const fr_json *content = fr_json_get(object, key);
    if (fr_json_is(content, FR_JSON_STRING)) {
        add_text(t, content->text, content->count);
        return FR_OK;
    }
    FR_TRY(get_field(object, key, FR_JSON_ARRAY, &content, error));
    EACH_ITEM (block, content) FR_TRY(add_piece(t, block, error));
    return FR_OK;
}

/* ---- Messages ---- */

/* The client's, and those that Anthropic ran: server_tool_use, web_search_tool_result and so on. */
static bool is_kind_of(const fr_json *block, const char *kind)
{
    const char *found = strstr(type_of(block), kind);
    return found && strcmp(found, kind) == 0;
}

static fr_status add_tool_use(transcript *t, const fr_json *block, fr_error *error)
{
    const fr_json *id, *input;
    const char *name, *space = NULL;
    FR_TRY(require_field(block, "id", FR_JSON_STRING, &id, error));
    FR_TRY(get_tool_name(block, "name", &name, error));
    FR_TRY(require_field(block, "input", FR_JSON_OBJECT, &input, error));
    const char *key = is_type(block, "mcp_tool_use") ? "server_name" : "toolset_name";
    if (fr_json_get(block, key)) FR_TRY(get_tool_name(block, key, &space, error));
    FR_TRY(get_alias(t->job, space, name, &name, error));
    append_call(t->job, &t->calls, id, name, *input);
    return FR_OK;
}

static fr_status add_tool_result(transcript *t, const fr_json *block, fr_error *error)
{
    const fr_json *id, *content = fr_json_get(block, "content");
    FR_TRY(require_field(block, "tool_use_id", FR_JSON_STRING, &id, error));
    start_result(t, id);
    if (fr_json_bool(fr_json_get(block, "is_error"), false) || field_is(block, "status", "failed"))
        add_text(t, "Error:", strlen("Error:"));
    if (field_is(block, "status", "running"))
        add_text(t, "Still running:", strlen("Still running:"));
    if (is_type(block, "tool_result") || is_type(block, "mcp_tool_result"))
        return add_content(t, block, "content", error);
    if (fr_json_get(content, "tool_references"))
        return add_content(t, content, "tool_references", error);
    if (content) add_record(t, "", content);
    return FR_OK;
}

static fr_status add_block(transcript *t, const char *role, const fr_json *block, fr_error *error)
{
    if (is_kind_of(block, "tool_result")) return add_tool_result(t, block, error);
    join_message(t, role);
    const bool calls = is_kind_of(block, "tool_use");
    if (!calls && !is_kind_of(block, "thinking")) return add_piece(t, block, error);
    if (strcmp(role, "assistant") != 0)
        return fr_fail(error, FR_ERR_MALFORMED, "only an assistant's message may hold %.100s",
                       type_of(block));
    t->apart |= calls;
    if (calls) return add_tool_use(t, block, error);
    if (is_type(block, "redacted_thinking")) {
        warn(t->job, "redacted_thinking is left out, since it is not text");
        return FR_OK;
    }
    const fr_json *thinking;
    FR_TRY(require_field(block, "thinking", FR_JSON_STRING, &thinking, error));
    add_thought(t, thinking);
    return FR_OK;
}

static fr_status read_output_config(transcript *t, const fr_json *holder, fr_error *error)
{
    const fr_json *config, *effort, *format;
    FR_TRY(get_field(holder, "output_config", FR_JSON_OBJECT, &config, error));
    FR_TRY(get_field(config, "effort", FR_JSON_STRING, &effort, error));
    FR_TRY(get_field(config, "format", FR_JSON_OBJECT, &format, error));
    warn_of_field(t->job, config, "task_budget");
    if (effort) t->effort = effort;
    if (format) t->format = format;
    return FR_OK;
}

/* As in Anthropic's API, neighbours of one role make one turn. A late system message stays late. */
static fr_status add_message(transcript *t, const fr_json *message, fr_error *error)
{
    static const char *const ROLES[] = {"user", "assistant", "system", NULL};
    const char *const *role = ROLES;
    while (*role && !field_is(message, "role", *role)) role++;
    if (!*role) return fr_fail(error, FR_ERR_MALFORMED, "role must be user, assistant or system");
    FR_TRY(read_output_config(t, message, error));
    const fr_json *content = fr_json_get(message, "content");
    if (!content && fr_json_get(message, "output_config")) return FR_OK;
    if (!content) return fr_fail(error, FR_ERR_MALFORMED, "content is missing");
    t->apart = true;
    EACH_ITEM (block, content) FR_TRY(add_block(t, *role, block, error));
    if (items_begin(content)) return FR_OK;
    join_message(t, *role);
    return add_content(t, message, "content", error);
}

static fr_status add_messages(transcript *t, const fr_json *body, fr_error *error)
{
    const fr_json *messages;
    FR_TRY(require_field(body, "messages", FR_JSON_ARRAY, &messages, error));
    if (messages->count == 0) return fr_fail(error, FR_ERR_MALFORMED, "messages is empty");
    start_message(t, "system");
    FR_TRY(add_content(t, body, "system", error));
    if (!t->text.size && !t->parts.count) t->role = NULL; /* the template may have its own */

    const fr_json *last_of_user = messages->items;
    EACH_ITEM (message, messages) {
        if (field_is(message, "role", "user")) last_of_user = message;
    }
    EACH_ITEM (message, messages) {
        if (message < last_of_user && field_is(message, "clear_at", "next_user_message")) continue;
        t->in_last_message = message + 1 == items_end(messages);
        FR_TRY(in_item("messages", messages, message, add_message(t, message, error), error));
    }
    return FR_OK;
}

/* ---- The request ---- */

static fr_status check_fields(job *j, const fr_json *body, fr_error *error)
{
    if (fr_json_get(fr_json_get(body, "thread"), "previous_message_id"))
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "this server stores nothing, so it cannot continue a thread; send the "
                       "earlier messages");
    if (fr_json_get(body, "compaction"))
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "compaction is not supported; ask the model for a summary");
    static const char *const UNSUPPORTED[] = {"container", "mcp_servers", "thread"};
    for (size_t i = 0; i < FR_COUNT_OF(UNSUPPORTED); i++) warn_of_field(j, body, UNSUPPORTED[i]);
    if (!is_type(fr_json_get(body, "resumption"), "disabled")) warn_of_field(j, body, "resumption");
    EACH_ITEM (edit, fr_json_get(fr_json_get(body, "context_management"), "edits")) {
        if (!field_is(edit, "keep", "all") && !is_type(fr_json_get(edit, "keep"), "all"))
            warn_of_field(j, body, "context_management");
    }
    return FR_OK;
}

static fr_status transcribe(const fr_json *body, transcript *t, fr_error *error)
{
    FR_TRY(check_fields(t->job, body, error));
    FR_TRY(get_field(body, "thinking", FR_JSON_OBJECT, &t->thinking, error));
    FR_TRY(get_field(body, "output_format", FR_JSON_OBJECT, &t->format, error));
    FR_TRY(read_output_config(t, body, error));
    FR_TRY(read_tools(t->job, body, error));
    FR_TRY(add_messages(t, body, error));
    return add_tool_choice(t, body, error);
}

fr_status read_messages(job *j, fr_error *error)
{
    return read_transcript(j, transcribe, error);
}

/* ---- The reply ---- */

static void put_usage(job *j, usage u)
{
    fr_json_put(&j->out, "usage",
                FR_OBJECT(FR_FIELD("input_tokens", u.prompt - u.cached),
                          FR_FIELD("cache_read_input_tokens", u.cached),
                          FR_FIELD("cache_creation_input_tokens", 0),
                          FR_FIELD("output_tokens", u.generated)));
}

static void put_stop(job *j, const choice *c)
{
    const char *stop = c->result.stop;
    const char *reason = !c->result.finish ? NULL
                         : was_cut(c)      ? "max_tokens"
                         : stop            ? "stop_sequence"
                         : c->calls_read   ? "tool_use"
                                           : "end_turn";
    FR_PUT(&j->out, FR_FIELD("stop_reason", reason), FR_FIELD("stop_sequence", stop));
}

static void put_block(job *j, const char *key, const part *p)
{
    FR_IN_OBJECT (&j->out, key) {
        if (p->kind == PART_TEXT) {
            FR_PUT(&j->out, FR_FIELD("type", "text"), FR_FIELD("text", p->text));
        } else if (p->kind == PART_REASONING) {
            FR_PUT(&j->out, FR_FIELD("type", "thinking"), FR_FIELD("thinking", p->text),
                   FR_FIELD("signature", ""));
        } else {
            FR_PUT(&j->out, FR_FIELD("type", "tool_use"), FR_FIELD("id", p->call_id),
                   FR_FIELD("name", p->name), FR_FIELD("input", arguments_of(j, p)));
        }
    }
}

static void put_message(job *j, const char *key, const choice *c, usage u)
{
    FR_IN_OBJECT (&j->out, key) {
        put_id(j);
        FR_PUT(&j->out, FR_FIELD("type", "message"), FR_FIELD("role", "assistant"),
               FR_FIELD("model", j->served->name));
        put_warnings(j);
        FR_IN_ARRAY (&j->out, "content")
            for (size_t i = 0; i < c->part_count; i++) put_block(j, NULL, &c->parts[i]);
        put_stop(j, c);
        put_usage(j, u);
    }
}

static void put_index(job *j, const part *p)
{
    FR_PUT(&j->out, FR_FIELD("index", p - j->choices->parts));
}

/* Nothing is known of the cache yet. The last event has the figures that count. */
static void begin(job *j, const choice *c)
{
    IN_EVENT (j, "message_start") put_message(j, "message", c, (usage){.prompt = c->prompt->count});
}

static void open_part(job *j, const choice *c, const part *p)
{
    (void)c;
    IN_EVENT (j, "content_block_start") {
        put_index(j, p);
        put_block(j, "content_block", p);
    }
}

static void send_delta(job *j, const part *p, const char *type, const char *key, fr_json text)
{
    IN_EVENT (j, "content_block_delta") {
        put_index(j, p);
        fr_json_put(&j->out, "delta", FR_OBJECT(FR_FIELD("type", type), FR_FIELD(key, text)));
    }
}

static void grow(job *j, const choice *c, const part *p, fr_json text)
{
    static const char *const NAMES[][2] = {
        [PART_TEXT] = {"text_delta", "text"},
        [PART_REASONING] = {"thinking_delta", "thinking"},
        [PART_CALL] = {"input_json_delta", "partial_json"},
    };
    (void)c;
    send_delta(j, p, NAMES[p->kind][0], NAMES[p->kind][1], text);
}

static void close_part(job *j, const choice *c, const part *p)
{
    (void)c;
    if (p->kind == PART_REASONING) send_delta(j, p, "signature_delta", "signature", FR_JSON(""));
    IN_EVENT (j, "content_block_stop") put_index(j, p);
}

static void finish(job *j, const choice *c)
{
    IN_EVENT (j, "message_delta") {
        FR_IN_OBJECT (&j->out, "delta") put_stop(j, c);
        put_usage(j, add_up_usage(j));
    }
    IN_EVENT (j, "message_stop") continue;
}

static void whole(job *j)
{
    put_message(j, NULL, j->choices, add_up_usage(j));
}

static void keep_alive(job *j, const choice *c, const part *p)
{
    (void)c, (void)p;
    IN_EVENT (j, "ping") continue;
}

static const api MESSAGES = {&SERVER_SENT_EVENTS, "msg_", .begin = begin, open_part, grow,
                             close_part,          finish, .whole = whole, keep_alive};

fr_status serve_messages(job *j, fr_error *error)
{
    j->api = &MESSAGES;
    FR_TRY(read_settings(j, error));
    return read_messages(j, error);
}
