/* A request of OpenAI's Responses API as a chat request. */
#include <string.h>

#include "base/alloc.h"
#include "base/text.h"
#include "server/api/openai/history.h"
#include "server/api/transcript.h"

static const char SEARCH[] = "tool_search";

/* ---- Tools ---- */

typedef enum placing {
    AT_START,
    AT_START_UNLESS_DEFERRED,
    IN_MESSAGE,
} placing;

static fr_status read_name(const fr_json *item, const char **space, const char **name,
                           fr_error *error)
{
    *space = NULL;
    if (fr_json_get(item, "namespace") && !field_is(item, "namespace", ""))
        FR_TRY(get_tool_name(item, "namespace", space, error));
    return get_tool_name(item, "name", name, error);
}

static bool searches(const fr_json *source)
{
    return is_type(source, SEARCH) && field_is(source, "execution", "client");
}

/* `group` has the namespace, if any. Its description goes with the first tool that is shown. */
static fr_status read_tool(transcript *t, const fr_json *source, placing where, tool *group,
                           fr_error *error)
{
    tool wanted = *group, *added;
    wanted.source = source;
    wanted.listed = where != IN_MESSAGE;
    if (is_type(source, "custom")) {
        FR_TRY(read_custom_tool(&wanted, error));
    } else if (searches(source)) {
        wanted.kind = TOOL_SEARCH;
        wanted.name = SEARCH;
    } else if (is_type(source, "function") || !fr_json_get(source, "type")) {
        FR_TRY(get_tool_name(source, "name", &wanted.name, error));
    } else {
        leave_out_tool(t->job, source);
        return FR_OK;
    }
    if (wanted.kind != TOOL_CUSTOM)
        FR_TRY(get_field(source, "parameters", FR_JSON_OBJECT, &wanted.input, error));
    FR_TRY(add_tool(t->job, wanted, &added, error));
    if (where == AT_START_UNLESS_DEFERRED &&
        fr_json_bool(fr_json_get(source, "defer_loading"), false)) {
        added->listed = added->described = added->callable = false;
        return FR_OK;
    }
    if (where == IN_MESSAGE) load_tool(t, added);
    group->group = NULL;
    return check_size(t, error);
}

static fr_status read_tool_or_namespace(transcript *t, const fr_json *source, placing where,
                                        fr_error *error)
{
    tool group = {0};
    if (!is_type(source, "namespace")) return read_tool(t, source, where, &group, error);
    const fr_json *tools;
    group.group = source;
    FR_TRY(get_tool_name(source, "name", &group.space, error));
    FR_TRY(require_field(source, "tools", FR_JSON_ARRAY, &tools, error));
    EACH_ITEM (member, tools) FR_TRY(read_tool(t, member, where, &group, error));
    return FR_OK;
}

static fr_status read_tools(transcript *t, const fr_json *holder, placing where, fr_error *error)
{
    const fr_json *tools;
    FR_TRY(get_field(holder, "tools", FR_JSON_ARRAY, &tools, error));
    EACH_ITEM (source, tools)
        FR_TRY(in_item("tools", tools, source, read_tool_or_namespace(t, source, where, error),
                       error));
    return FR_OK;
}

/* Without a search that the client runs, the model would never learn of a deferred tool. */
static placing placing_of(const fr_json *tools)
{
    EACH_ITEM (source, tools) {
        if (searches(source)) return AT_START_UNLESS_DEFERRED;
    }
    return AT_START;
}

static fr_status find_named(const job *j, const fr_json *reference, tool **found, fr_error *error)
{
    const char *space = NULL, *name = SEARCH;
    if (!is_type(reference, SEARCH)) FR_TRY(read_name(reference, &space, &name, error));
    *found = find_tool(j, space, name);
    if (*found) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "'%s' is not among the tools, or is in two namespaces",
                   name);
}

/* Acts on the tool that is referred to, or on all of a namespace's. */
static fr_status for_referred(transcript *t, const fr_json *reference,
                              void (*act)(transcript *, tool *), fr_error *error)
{
    const job *j = t->job;
    tool *found;
    if (is_type(reference, "function") || is_type(reference, "custom") ||
        (is_type(reference, SEARCH) && find_tool(j, NULL, SEARCH))) {
        FR_TRY(find_named(j, reference, &found, error));
        act(t, found);
    }
    for (size_t i = 0; is_type(reference, "namespace") && i < j->tools.count; i++) {
        if (j->tools.items[i].space && field_is(reference, "name", j->tools.items[i].space))
            act(t, &j->tools.items[i]);
    }
    return FR_OK;
}

static void enable(transcript *t, tool *enabled)
{
    if (!enabled->callable) load_tool(t, enabled);
}

static void disable(transcript *t, tool *disabled)
{
    if (disabled->callable) unload_tool(t, disabled);
}

static void allow(transcript *t, tool *allowed)
{
    (void)t;
    allow_tool(allowed);
}

static fr_status update_tools(transcript *t, const fr_json *update, fr_error *error)
{
    const fr_json *replacing = fr_json_get(update, "replace");
    start_message(t, "developer");
    for (size_t i = 0; replacing && i < t->job->tools.count; i++)
        disable(t, &t->job->tools.items[i]);
    EACH_ITEM (reference, fr_json_get(update, "remove"))
        FR_TRY(for_referred(t, reference, disable, error));
    EACH_ITEM (entry, replacing ? replacing : fr_json_get(update, "add")) {
        const fr_json *definition = fr_json_get(entry, "definition");
        FR_TRY(definition ? read_tool_or_namespace(t, definition, IN_MESSAGE, error)
                          : for_referred(t, fr_json_get(entry, "reference"), enable, error));
    }
    return FR_OK;
}

static fr_status add_tool_choice(transcript *t, const fr_json *wanted, fr_error *error)
{
    const char *mode = fr_json_string(wanted, "auto");
    tool *forced = NULL;
    if (is_type(wanted, "allowed_tools")) {
        const fr_json *list;
        FR_TRY(require_field(wanted, "tools", FR_JSON_ARRAY, &list, error));
        mode = fr_json_string(fr_json_get(wanted, "mode"), "auto");
        for (size_t i = 0; i < t->job->tools.count; i++) t->job->tools.items[i].callable = false;
        EACH_ITEM (reference, list) FR_TRY(for_referred(t, reference, allow, error));
    } else if (is_type(wanted, "function") || is_type(wanted, "custom") ||
               is_type(wanted, SEARCH)) {
        FR_TRY(find_named(t->job, wanted, &forced, error));
        allow_tool(forced);
    } else if (wanted && wanted->kind != FR_JSON_STRING) {
        return fr_fail(error, FR_ERR_UNSUPPORTED, "a tool of type '%.100s' cannot be called here",
                       type_of(wanted));
    }
    add_tools(t, mode, forced ? forced->alias : NULL);
    return FR_OK;
}

/* ---- Items ---- */

/* A string or parts under `key`. */
static fr_status add_content(transcript *t, const fr_json *item, const char *key, fr_error *error)
{
    const fr_json *content = fr_json_get(item, key);
    if (fr_json_is(content, FR_JSON_STRING)) {
        add_text(t, content->text, content->count);
        return FR_OK;
    }
    FR_TRY(require_field(item, key, FR_JSON_ARRAY, &content, error));
    EACH_ITEM (piece, content) {
        const fr_json *text = fr_json_get(piece, "text");
        if (!text) text = fr_json_get(piece, "refusal");
        if (fr_json_is(text, FR_JSON_STRING)) {
            add_text(t, text->text, text->count);
        } else {
            FR_TRY(add_media(t, piece, error));
        }
    }
    return FR_OK;
}

/* An assistant's turn comes as several items: reasoning, a message and calls. */
static fr_status add_message(transcript *t, const fr_json *item, fr_error *error)
{
    const fr_json *role;
    FR_TRY(require_field(item, "role", FR_JSON_STRING, &role, error));
    (field_is(item, "role", "assistant") ? join_message : start_message)(t, role->text);
    t->apart = true;
    return add_content(t, item, "content", error);
}

static fr_status add_reasoning(transcript *t, const fr_json *item, fr_error *error)
{
    (void)error;
    const fr_json *content = fr_json_get(item, "content");
    if (!items_begin(content) && *fr_json_string(fr_json_get(item, "encrypted_content"), ""))
        warn(t->job, "the encrypted_content of past reasoning is left out, since it is not text");
    if (!items_begin(content)) content = fr_json_get(item, "summary");
    if (items_begin(content)) join_message(t, "assistant");
    EACH_ITEM (piece, content) add_thought(t, fr_json_get(piece, "text"));
    return FR_OK;
}

static fr_status add_call(transcript *t, const fr_json *item, fr_error *error)
{
    const bool custom = is_type(item, "custom_tool_call");
    const fr_json *id, *input;
    const char *space, *name;
    FR_TRY(require_field(item, "call_id", FR_JSON_STRING, &id, error));
    FR_TRY(read_name(item, &space, &name, error));
    FR_TRY(require_field(item, custom ? "input" : "arguments", FR_JSON_STRING, &input, error));
    FR_TRY(get_alias(t->job, space, name, &name, error));
    join_message(t, "assistant");
    (custom ? append_custom_call : append_call)(t->job, &t->calls, id, name, *input);
    return FR_OK;
}

/* The output of a tool that the model did not call, such as a notice to an agent, has no id. */
static fr_status add_output(transcript *t, const fr_json *item, fr_error *error)
{
    const fr_json *id;
    const bool is_notice = fr_json_get(item, "name") != NULL;
    FR_TRY((is_notice ? get_field : require_field)(item, "call_id", FR_JSON_STRING, &id, error));
    if (id) {
        start_result(t, id);
    } else {
        start_message(t, "user");
        add_labelled(t, "From the tool ", fr_json_get(item, "name"));
    }
    return add_content(t, item, "output", error);
}

/* A search that OpenAI ran has no call_id, and its result follows it. */
static const fr_json *id_of_search(const fr_json *item)
{
    static const fr_json HOSTED = {FR_JSON_STRING, .count = sizeof SEARCH - 1, .text = SEARCH};
    return fr_json_get(item, "call_id") ? fr_json_get(item, "call_id") : &HOSTED;
}

static fr_status add_search(transcript *t, const fr_json *item, fr_error *error)
{
    const fr_json *arguments = fr_json_get(item, "arguments");
    if (!arguments) return fr_fail(error, FR_ERR_MALFORMED, "arguments is missing");
    join_message(t, "assistant");
    append_call(t->job, &t->calls, id_of_search(item), SEARCH, *arguments);
    return FR_OK;
}

static fr_status add_search_output(transcript *t, const fr_json *item, fr_error *error)
{
    static const char NOTHING[] = "No tools were found.";
    start_result(t, id_of_search(item));
    FR_TRY(read_tools(t, item, IN_MESSAGE, error));
    if (t->text.size == 0) add_text(t, NOTHING, strlen(NOTHING));
    return FR_OK;
}

static fr_status add_more_tools(transcript *t, const fr_json *item, fr_error *error)
{
    start_message(t, "developer");
    return read_tools(t, item, IN_MESSAGE, error);
}

/* From the request, or from an item that changes them. */
static fr_status read_output_settings(transcript *t, const fr_json *holder, fr_error *error)
{
    const fr_json *reasoning, *effort, *text, *format;
    FR_TRY(get_field(holder, "reasoning", FR_JSON_OBJECT, &reasoning, error));
    FR_TRY(get_field(reasoning, "effort", FR_JSON_STRING, &effort, error));
    FR_TRY(get_field(holder, "text", FR_JSON_OBJECT, &text, error));
    FR_TRY(get_field(text, "format", FR_JSON_OBJECT, &format, error));
    if (effort) t->effort = effort;
    if (format) t->format = format;
    if (!field_is(text, "verbosity", "medium")) warn_of_field(t->job, text, "verbosity");
    if (!field_is(reasoning, "mode", "standard")) warn_of_field(t->job, reasoning, "mode");
    if (!field_is(reasoning, "context", "auto")) warn_of_field(t->job, reasoning, "context");
    warn_of_field(t->job, reasoning, "experimental");
    return FR_OK;
}

static fr_status add_update(transcript *t, const fr_json *item, fr_error *error)
{
    const fr_json *update;
    FR_TRY(get_field(item, "tools", FR_JSON_OBJECT, &update, error));
    if (update) FR_TRY(update_tools(t, update, error));
    return read_output_settings(t, item, error);
}

static fr_status refuse_item(transcript *t, const fr_json *item, fr_error *error)
{
    (void)t;
    return fr_fail(error, FR_ERR_UNSUPPORTED,
                   "items of type '%s' are not supported: this server does not compact",
                   type_of(item));
}

/* A conversation that began with OpenAI's models has their tools' items. One with a call_id is a
 * call or its result. The others hold both, or neither, and become text. */
static fr_status add_foreign_item(transcript *t, const char *type, const fr_json *item,
                                  fr_error *error)
{
    const fr_json *id;
    FR_TRY(get_field(item, "call_id", FR_JSON_STRING, &id, error));
    if (!id && is_type(item, "local_shell_call_output")) id = fr_json_get(item, "id");
    if (!id) {
        join_message(t, fr_text_ends_with(type, "_call") ? "assistant" : "user");
        add_record(t, type, item);
    } else if (fr_text_ends_with(type, "_output")) {
        const fr_json *output = fr_json_get(item, "output");
        start_result(t, id);
        if (t->job->served->sees && is_type(output, "computer_screenshot"))
            return add_media(t, output, error);
        add_record(t, "", item);
    } else {
        const size_t size = strlen(type) - (fr_text_ends_with(type, "_call") ? strlen("_call") : 0);
        const char *name = fr_arena_text(&t->job->arena, type, size);
        if (!name) return fr_fail_memory(error);
        join_message(t, "assistant");
        add_recorded_call(t, id, name, item);
    }
    return FR_OK;
}

static fr_status add_item(transcript *t, const fr_json *item, fr_error *error)
{
    static const struct {
        const char *type;
        fr_status (*add)(transcript *t, const fr_json *item, fr_error *error);
    } ITEMS[] = {
        {"message", add_message},
        {"reasoning", add_reasoning},
        {"function_call", add_call},
        {"function_call_output", add_output},
        {"custom_tool_call", add_call},
        {"custom_tool_call_output", add_output},
        {"tool_search_call", add_search},
        {"tool_search_output", add_search_output},
        {"additional_tools", add_more_tools},
        {"configuration_update", add_update},
        {"compaction_trigger", refuse_item},
    };
    FR_TRY(check_size(t, error));
    const char *type = fr_json_string(fr_json_get(item, "type"), "message");
    for (size_t i = 0; i < FR_COUNT_OF(ITEMS); i++) {
        if (strcmp(type, ITEMS[i].type) == 0) return ITEMS[i].add(t, item, error);
    }
    return add_foreign_item(t, type, item, error);
}

/* Some clients give all their tools in an item, before the conversation. */
static fr_status add_first_item(transcript *t, const fr_json *item, fr_error *error)
{
    if (t->job->tools.count || !is_type(item, "additional_tools")) return add_item(t, item, error);
    return read_tools(t, item, placing_of(fr_json_get(item, "tools")), error);
}

static fr_status add_input(transcript *t, const fr_json *body, fr_error *error)
{
    const fr_json *instructions;
    FR_TRY(get_field(body, "instructions", FR_JSON_STRING, &instructions, error));
    if (instructions && instructions->count) {
        start_message(t, "system");
        add_text(t, instructions->text, instructions->count);
    }
    full_input input;
    FR_TRY(gather_input(t->job, &input, error));
    for (size_t i = 0; i < input.items.count; i++) {
        t->in_last_message = i + 1 == input.items.count;
        const fr_status status = (i ? add_item : add_first_item)(t, &input.items.items[i], error);
        if (status == FR_OK) continue;
        if (i < input.inherited) {
            fr_error_prefix(error, "item %zu of the previous response's history", i);
        } else {
            fr_error_prefix(error, "input[%zu]", i - input.inherited);
        }
        return status;
    }
    return FR_OK;
}

/* ---- The request ---- */

static fr_status check_fields(job *j, const fr_json *body, fr_error *error)
{
    if (fr_json_get(body, "conversation") ||
        fr_json_is(fr_json_get(body, "prompt"), FR_JSON_OBJECT))
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "this server stores no conversation or prompt; give previous_response_id, "
                       "or send the earlier items as input");
    static const char *const UNSUPPORTED[] = {"background", "context_management", "moderation"};
    for (size_t i = 0; i < FR_COUNT_OF(UNSUPPORTED); i++) warn_of_field(j, body, UNSUPPORTED[i]);
    if (!field_is(body, "truncation", "disabled")) warn_of_field(j, body, "truncation");
    return FR_OK;
}

static fr_status transcribe(const fr_json *body, transcript *t, fr_error *error)
{
    FR_TRY(check_fields(t->job, body, error));
    FR_TRY(read_output_settings(t, body, error));
    FR_TRY(read_tools(t, body, placing_of(fr_json_get(body, "tools")), error));
    FR_TRY(add_input(t, body, error));
    add_setting(t->job, "parallel_tool_calls", fr_json_get(body, "parallel_tool_calls"));
    const fr_status status = add_tool_choice(t, fr_json_get(body, "tool_choice"), error);
    if (status != FR_OK) fr_error_prefix(error, "tool_choice");
    return status;
}

fr_status read_responses(job *j, fr_error *error)
{
    return read_transcript(j, transcribe, error);
}
