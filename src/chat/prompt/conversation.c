#include <strings.h>

#include "chat/jinja/text.h"
#include "chat/prompt/request.h"
#include "chat/prompt/rewrites.h"

static const char *const REASONING_NAMES[] = {"reasoning_content", "reasoning", "thinking"};

jinja_value fr_chat_joined(jinja_vm *vm, jinja_value first, const char *between, jinja_value second)
{
    if (first.size && second.size) fr_jinja_puts(vm, &first, between);
    fr_jinja_put(vm, &first, second);
    return first;
}

jinja_value fr_chat_content_part(jinja_vm *vm, const char *type, jinja_value text)
{
    const jinja_value part = fr_jinja_dict(vm);
    fr_chat_define(vm, part.dict, "type", fr_jinja_string(type));
    fr_chat_define(vm, part.dict, type, text);
    return part;
}

/* ---- Reasoning ---- */

jinja_value fr_conversation_reasoning_of(jinja_vm *vm, jinja_value message)
{
    for (size_t i = 0; i < FR_COUNT_OF(REASONING_NAMES); i++) {
        const jinja_value *text = fr_chat_field(vm, message, REASONING_NAMES[i]);
        if (text && text->kind == KIND_STRING && text->size) return *text;
    }
    return fr_jinja_string("");
}

void fr_conversation_add_reasoning(jinja_vm *vm, jinja_value message, jinja_value text)
{
    if (text.size == 0) return;
    fr_chat_define(vm, message.dict, "reasoning_content",
                   fr_chat_joined(vm, fr_conversation_reasoning_of(vm, message), "\n\n", text));
}

/* ---- Content ---- */

/* The value in a part such as {"type": "refusal", "refusal": "No."}, or NULL. */
static const jinja_value *value_of(jinja_vm *vm, jinja_value part, const char *type)
{
    const jinja_value *its = fr_chat_field(vm, part, "type");
    return its && fr_jinja_is(*its, type) ? fr_chat_field(vm, part, type) : NULL;
}

/* Leaves only parts of text. */
static void tidy_parts(jinja_vm *vm, const fr_chat *chat, jinja_value message, size_t index)
{
    jinja_value parts = *fr_chat_field(vm, message, "content");
    size_t kept = 0;
    for (size_t i = 0; i < parts.count; i++) {
        const jinja_value part = parts.items[i], *thinking = value_of(vm, part, "thinking");
        const jinja_value *text = part.kind == KIND_STRING ? &part : value_of(vm, part, "refusal");
        if (thinking) /* in which Mistral's clients nest more parts */
            fr_conversation_add_reasoning(vm, message, fr_chat_content_text(vm, *thinking));
        else if ((text && text->kind == KIND_STRING) || fr_chat_part_text(vm, part))
            parts.items[kept++] = text ? fr_chat_content_part(vm, "text", *text) : part;
        else
            fr_jinja_fail(vm, "request: messages[%zu].content[%zu] is not text%s", index, i,
                          chat->sound_files ? " or an image_url"
                                            : ", which is all that the model reads");
    }
    parts.count = kept;
    fr_chat_define(vm, message.dict, "content", kept ? parts : fr_jinja_string(""));
}

static bool holds_string(jinja_value value)
{
    for (size_t i = 0; value.kind == KIND_LIST && i < value.count; i++)
        if (holds_string(value.items[i])) return true;
    return value.kind == KIND_STRING || (value.kind == KIND_DICT && value.dict->count);
}

static bool has_key(jinja_vm *vm, jinja_value message, const char *key)
{
    return fr_jinja_dict_find(vm, message.dict, fr_jinja_string(key)) != NULL;
}

/* Such a message most likely has its text under a wrong name. */
static bool lacks_content(jinja_vm *vm, jinja_value message)
{
    static const char *const others[] = {"tool_calls", "function_call", "refusal"};
    if (has_key(vm, message, "content")) return false;
    if (!fr_chat_has_role(vm, message, "assistant")) return true;
    if (message.dict->count == 1) return false; /* an empty reply, from a client that drops nulls */
    for (size_t i = 0; i < FR_COUNT_OF(others); i++)
        if (has_key(vm, message, others[i])) return false;
    return fr_conversation_reasoning_of(vm, message).size == 0;
}

static void tidy_content(jinja_vm *vm, const fr_chat *chat, jinja_value message, size_t index)
{
    if (lacks_content(vm, message))
        fr_jinja_fail(vm, "request: messages[%zu].content is missing", index);
    jinja_value *content = fr_chat_field(vm, message, "content");
    if (content && !(fr_chat_is_result(vm, message) || fr_chat_has_role(vm, message, "ipython"))) {
        if (content->kind == KIND_LIST) tidy_parts(vm, chat, message, index);
    } else if (content && !holds_string(*content)) {
        /* Numbers carry no marks, so nothing would tell if they were left out. */
        const jinja_value json = fr_chat_json(vm, *content);
        *content = fr_jinja_request_text(json.data, json.size);
    }

    const jinja_value *refusal = fr_chat_field(vm, message, "refusal");
    if (!refusal || refusal->kind != KIND_STRING || refusal->size == 0) return;
    const jinja_value text = fr_chat_joined(vm, fr_chat_text_of(vm, message), "\n", *refusal);
    fr_chat_define(vm, message.dict, "content", fr_jinja_request_text(text.data, text.size));
    fr_chat_define(vm, message.dict, "refusal", fr_jinja_none());
}

/* Claude Code starts its system prompt with a line that changes in every request, which would leave
 * no prefix to reuse. Proxies pass it on to the other APIs. */
static void drop_billing_line(jinja_vm *vm, fr_rendering *job)
{
    const jinja_value first = job->messages.items[0];
    jinja_value *content = fr_chat_field(vm, first, "content");
    if (!content || !fr_chat_is_system(vm, first) || job->messages.count == 1) return;
    const bool parts = content->kind == KIND_LIST && content->count;
    jinja_value *text = parts ? fr_chat_part_text(vm, content->items[0]) : content;
    if (!text || text->kind != KIND_STRING ||
        !fr_jinja_has_at(*text, 0, fr_jinja_string("x-anthropic-billing-header:")))
        return;
    size_t end = FR_MIN(text->size, fr_jinja_find(vm, *text, fr_jinja_string("\n"), 0));
    while (end < text->size && text->data[end] == '\n') end++;
    *text = fr_jinja_substring(*text, end, text->size);
    if (text->size) return;
    jinja_value *holder = parts && content->count > 1 ? content : &job->messages;
    const jinja_value all = *holder;
    *holder = fr_jinja_list();
    fr_jinja_extend(vm, holder, all.items + 1, all.count - 1);
}

/* ---- Calls ---- */

/* The older `function_call` becomes a tool call, and the `function` message after it its result. */
static void update_function_calls(jinja_vm *vm, jinja_value messages)
{
    jinja_value id = {0};
    for (size_t i = 0; i < messages.count; i++) {
        const jinja_value message = messages.items[i];
        const jinja_value *function = fr_chat_field(vm, message, "function_call");
        if (fr_chat_has_role(vm, message, "function")) {
            fr_chat_define(vm, message.dict, "role", fr_jinja_string("tool"));
            if (id.size && !fr_chat_field(vm, message, "tool_call_id"))
                fr_chat_define(vm, message.dict, "tool_call_id", id);
        }
        jinja_value calls = fr_chat_calls_of(vm, message);
        if (!function || calls.count) continue;
        id = fr_jinja_string("");
        fr_jinja_printf(vm, &id, JINJA_OWN, "call%05zu", i);
        const jinja_value call = fr_jinja_dict(vm);
        fr_chat_define(vm, call.dict, "id", id);
        fr_chat_define(vm, call.dict, "type", fr_jinja_string("function"));
        fr_chat_define(vm, call.dict, "function", *function);
        fr_jinja_push(vm, &calls, call);
        fr_chat_define(vm, message.dict, "function_call", fr_jinja_none());
        fr_chat_define(vm, message.dict, "tool_calls", calls);
    }
}

static void tidy_calls(jinja_vm *vm, jinja_value message, size_t index)
{
    const jinja_value calls = fr_chat_calls_of(vm, message);
    if (calls.count == 0) fr_chat_define(vm, message.dict, "tool_calls", fr_jinja_none());
    for (size_t k = 0; k < calls.count; k++) {
        const jinja_value function = fr_chat_function_of(vm, calls.items[k]);
        const jinja_value *name = fr_chat_field(vm, function, "name");
        if (!name || name->kind != KIND_STRING)
            fr_jinja_fail(vm, "request: messages[%zu].tool_calls[%zu] names no function", index, k);
        if (!fr_chat_field(vm, function, "arguments"))
            fr_chat_define(vm, function.dict, "arguments", fr_jinja_dict(vm));
    }
}

/* ---- Tools and settings ---- */

void fr_conversation_set_tools(jinja_vm *vm, fr_rendering *job, jinja_value tools)
{
    job->tools = tools.kind == KIND_LIST && tools.count ? tools : fr_jinja_none();
    fr_chat_define(vm, &job->variables, "tools", job->tools);
}

/* Only some templates print a schema's unknown keys, but all print a tool's description. */
static void describe_grammars(jinja_vm *vm, jinja_value function)
{
    const jinja_value *schema = fr_chat_field(vm, function, "parameters");
    const jinja_value *properties = schema ? fr_chat_field(vm, *schema, "properties") : NULL;
    if (!properties || properties->kind != KIND_DICT) return;
    for (size_t i = 0; i < properties->dict->count; i++) {
        jinja_value *property = &properties->dict->entries[i].value;
        const jinja_value *grammar = fr_chat_field(vm, *property, "x-grammar");
        const jinja_value *syntax = grammar ? fr_chat_field(vm, *grammar, "syntax") : NULL;
        const jinja_value *source = syntax ? fr_chat_field(vm, *grammar, "definition") : NULL;
        if (!source) continue;
        jinja_value text = fr_jinja_string("The argument ");
        fr_jinja_put(vm, &text, properties->dict->entries[i].key);
        fr_jinja_puts(vm, &text,
                      fr_jinja_is(*syntax, "lark") ? " follows this Lark grammar:\n"
                                                   : " matches this pattern:\n");
        fr_jinja_put(vm, &text, fr_jinja_str(vm, *source));
        const jinja_value *old = fr_chat_field(vm, function, "description");
        if (old) text = fr_chat_joined(vm, fr_jinja_str(vm, *old), "\n\n", text);
        fr_chat_define(vm, function.dict, "description", text);
        const jinja_dict *keys = property->dict;
        *property = fr_jinja_dict(vm);
        for (size_t k = 0; k < keys->count; k++)
            if (!fr_jinja_is(keys->entries[k].key, "x-grammar"))
                fr_jinja_dict_set(vm, property->dict, keys->entries[k].key, keys->entries[k].value);
    }
}

/* A deferred tool is described later in the conversation, so that the prompt's start stays put. */
static void show_functions(jinja_vm *vm, fr_rendering *job, const fr_json *tools)
{
    if (!tools && job->tools.kind != KIND_LIST) return;
    jinja_value functions = fr_jinja_list();
    for (size_t i = 0; tools && i < tools->count; i++) {
        const fr_json *tool = &tools->items[i];
        if (strcmp(fr_json_string(fr_json_get(tool, "type"), "function"), "function") == 0 &&
            !fr_json_bool(fr_json_get(tool, "defer_loading"), false))
            fr_jinja_push(vm, &functions, fr_jinja_from_json(vm, tool));
    }
    for (size_t i = 0; i < functions.count; i++)
        describe_grammars(vm, fr_chat_function_of(vm, functions.items[i]));
    fr_conversation_set_tools(vm, job, functions);
}

static bool spells(jinja_value value, const char *word)
{
    return value.kind == KIND_STRING && value.size == strlen(word) &&
           strncasecmp(value.data, word, value.size) == 0;
}

/* To a template, the string "false" is true. */
static void tidy_switches(jinja_vm *vm, jinja_dict *variables)
{
    for (jinja_entry *entry = variables->entries; entry < variables->entries + variables->count;
         entry++) {
        jinja_value *value = &entry->value;
        if (spells(*value, "true") || spells(*value, "false"))
            *value = fr_jinja_bool(spells(*value, "true"));
        if (!fr_jinja_is(entry->key, "enable_thinking") || value->kind <= KIND_BOOL) continue;
        if (value->kind != KIND_INT)
            fr_jinja_fail(vm,
                          "request: chat_template_kwargs.enable_thinking must be true or false");
        *value = fr_jinja_bool(value->integer != 0);
    }
}

void fr_conversation_tidy(jinja_vm *vm, fr_rendering *job, const fr_json *tools)
{
    update_function_calls(vm, job->messages);
    for (size_t i = 0; i < job->messages.count; i++) {
        tidy_content(vm, job->chat, job->messages.items[i], i);
        tidy_calls(vm, job->messages.items[i], i);
    }
    drop_billing_line(vm, job);
    fr_chat_adapt_nulls(vm, job->messages);
    fr_chat_adapt_broken_arguments(vm, job->messages);
    show_functions(vm, job, tools);
    tidy_switches(vm, &job->variables);
}
