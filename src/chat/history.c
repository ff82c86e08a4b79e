#include "chat/history.h"

#include <xxhash.h>

#include "chat/jinja/text.h"
#include "chat/probe.h"
#include "chat/request.h"
#include "chat/write_calls.h"

/* ---- Messages ---- */

static jinja_value new_message(jinja_vm *vm, const char *role, jinja_value content)
{
    const jinja_value message = fr_jinja_dict(vm);
    fr_chat_define(vm, message.dict, "role", fr_jinja_string(role));
    fr_chat_define(vm, message.dict, "content", content);
    return message;
}

static jinja_value joined(jinja_vm *vm, jinja_value first, const char *between, jinja_value second)
{
    if (first.size && second.size) fr_jinja_puts(vm, &first, between);
    fr_jinja_put(vm, &first, second);
    return first;
}

static bool is_system(jinja_vm *vm, jinja_value message)
{
    return fr_chat_has_role(vm, message, "system") || fr_chat_has_role(vm, message, "developer");
}

static bool is_result(jinja_vm *vm, jinja_value message)
{
    return fr_chat_has_role(vm, message, "tool") || fr_chat_has_role(vm, message, "function");
}

static bool has_calls(jinja_vm *vm, jinja_value message)
{
    return fr_chat_calls_of(vm, message).count > 0;
}

static bool has_reasoning(jinja_vm *vm, jinja_value message)
{
    return fr_history_reasoning_of(vm, message).size > 0;
}

static bool any(jinja_vm *vm, jinja_value messages, size_t from,
                bool (*test)(jinja_vm *vm, jinja_value message))
{
    for (size_t i = from; i < messages.count; i++)
        if (test(vm, messages.items[i])) return true;
    return false;
}

/* Adds the text to the last message if that has the role and no calls, or else as a new one. */
static void say(jinja_vm *vm, jinja_value *messages, const char *role, jinja_value text)
{
    const jinja_value *last = messages->count ? &messages->items[messages->count - 1] : NULL;
    if (last && fr_chat_has_role(vm, *last, role) && !has_calls(vm, *last))
        fr_chat_define(vm, last->dict, "content",
                       joined(vm, fr_chat_text_of(vm, *last), "\n\n", text));
    else
        fr_jinja_push(vm, messages, new_message(vm, role, text));
}

static void insert_first(jinja_vm *vm, fr_rendering *job, jinja_value message)
{
    jinja_value messages = fr_jinja_list();
    fr_jinja_push(vm, &messages, message);
    fr_jinja_extend(vm, &messages, job->messages.items, job->messages.count);
    job->messages = messages;
}

/* System messages that open the conversation become one. Later ones, or with `all` every one, join
 * the user's turn that they stand beside. */
static void fold_system(jinja_vm *vm, fr_rendering *job, bool all)
{
    jinja_value folded = fr_jinja_list();
    bool opening = !all, after_system = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const bool system = is_system(vm, message);
        opening &= system;
        if (system || (after_system && fr_chat_has_role(vm, message, "user")))
            say(vm, &folded, opening ? "system" : "user", fr_chat_text_of(vm, message));
        else
            fr_jinja_push(vm, &folded, message);
        after_system = system;
    }
    job->messages = folded;
}

/* ---- Tools ---- */

static void set_tools(jinja_vm *vm, fr_rendering *job, jinja_value tools)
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
        if (old) text = joined(vm, fr_jinja_str(vm, *old), "\n\n", text);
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
    set_tools(vm, job, functions);
}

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
        if (!function || has_calls(vm, message)) continue;
        id = fr_jinja_string("");
        fr_jinja_printf(vm, &id, false, "call%05zu", i);
        jinja_value call = fr_jinja_dict(vm), calls = fr_jinja_list();
        fr_chat_define(vm, call.dict, "id", id);
        fr_chat_define(vm, call.dict, "type", fr_jinja_string("function"));
        fr_chat_define(vm, call.dict, "function", *function);
        fr_jinja_push(vm, &calls, call);
        fr_chat_define(vm, message.dict, "function_call", fr_jinja_none());
        fr_chat_define(vm, message.dict, "tool_calls", calls);
    }
}

static void tools_into_text(jinja_vm *vm, fr_rendering *job)
{
    jinja_value text = fr_jinja_string("");
    fr_write_tools(vm, &text, job->chat->defaults.format, job->tools);
    set_tools(vm, job, fr_jinja_none());
    const jinja_value first = job->messages.items[0];
    if (is_system(vm, first))
        fr_chat_define(vm, first.dict, "content",
                       joined(vm, fr_chat_text_of(vm, first), "\n\n", text));
    else
        insert_first(vm, job, new_message(vm, "system", text));
}

static void calls_into_text(jinja_vm *vm, fr_rendering *job)
{
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        if (!has_calls(vm, message)) continue;
        jinja_value text = fr_jinja_string("");
        fr_write_calls(vm, &text, job->chat->defaults.format, fr_chat_calls_of(vm, message));
        fr_chat_define(vm, message.dict, "content",
                       joined(vm, fr_chat_text_of(vm, message), "\n", text));
        fr_chat_define(vm, message.dict, "tool_calls", fr_jinja_none());
    }
    fr_chat_adapt_nulls(vm, job->messages);
}

static void results_into_text(jinja_vm *vm, fr_rendering *job)
{
    /* A model that was never trained on results otherwise repeats its call for ever. */
    static const char REMINDER[] =
        "\nTell me what this result says, in a sentence, if it is enough to answer.";
    const bool untrained = job->chat->defaults.format == fr_call_format_generic();
    jinja_value messages = fr_jinja_list();
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        if (!is_result(vm, message)) {
            fr_jinja_push(vm, &messages, message);
            continue;
        }
        jinja_value text = fr_jinja_string("<tool_response>\n");
        fr_jinja_put(vm, &text, fr_chat_text_of(vm, message));
        fr_jinja_puts(vm, &text, "\n</tool_response>");
        const bool more = i + 1 < job->messages.count && is_result(vm, job->messages.items[i + 1]);
        if (untrained && !more) fr_jinja_puts(vm, &text, REMINDER);
        say(vm, &messages, "user", text);
    }
    job->messages = messages;
}

/* The result of a call among those that follow message `index`, or NULL. */
static const jinja_value *result_of(jinja_vm *vm, jinja_value messages, size_t index,
                                    jinja_value call)
{
    const jinja_value *id = fr_chat_field(vm, call, "id");
    for (size_t i = index + 1; id && i < messages.count && is_result(vm, messages.items[i]); i++) {
        const jinja_value *its = fr_chat_field(vm, messages.items[i], "tool_call_id");
        if (its && fr_jinja_equal(vm, *id, *its)) return &messages.items[i];
    }
    return NULL;
}

static void name_ids(jinja_vm *vm, jinja_value messages)
{
    size_t number = 0;
    for (size_t i = 0; i < messages.count; i++) {
        const jinja_value calls = fr_chat_calls_of(vm, messages.items[i]);
        for (size_t k = 0; k < calls.count; k++) {
            const jinja_value call = calls.items[k], *result = result_of(vm, messages, i, call);
            const jinja_value *name = fr_chat_field(vm, fr_chat_function_of(vm, call), "name");
            jinja_value id = fr_jinja_string("functions.");
            if (name) fr_jinja_put(vm, &id, fr_jinja_str(vm, *name));
            fr_jinja_printf(vm, &id, false, ":%zu", number++);
            fr_chat_define(vm, call.dict, "id", id);
            if (result) fr_chat_define(vm, result->dict, "tool_call_id", id);
        }
    }
}

/* For a format with one call in a turn: each call of several gets a turn, before its result. */
static void separate_calls(jinja_vm *vm, fr_rendering *job)
{
    const jinja_value old = job->messages, placed = fr_jinja_dict(vm);
    jinja_value messages = fr_jinja_list();
    for (size_t i = 0; i < old.count; i++) {
        const jinja_value calls = fr_chat_calls_of(vm, old.items[i]);
        if (calls.count < 2 && !fr_jinja_dict_find(vm, placed.dict, fr_jinja_int((int64_t)i)))
            fr_jinja_push(vm, &messages, old.items[i]);
        for (size_t k = 0; calls.count > 1 && k < calls.count; k++) {
            const jinja_value turn =
                k ? new_message(vm, "assistant", fr_jinja_string("")) : old.items[i];
            jinja_value one = fr_jinja_list();
            fr_jinja_push(vm, &one, calls.items[k]);
            fr_chat_define(vm, turn.dict, "tool_calls", one);
            fr_jinja_push(vm, &messages, turn);
            const jinja_value *result = result_of(vm, old, i, calls.items[k]);
            if (!result) continue;
            fr_jinja_push(vm, &messages, *result);
            fr_jinja_dict_set(vm, placed.dict, fr_jinja_int(result - old.items),
                              fr_jinja_bool(true));
        }
    }
    job->messages = messages;
}

/* ---- Reasoning ---- */

jinja_value fr_history_reasoning_of(jinja_vm *vm, jinja_value message)
{
    static const char *const names[] = {"reasoning_content", "reasoning", "thinking"};
    for (size_t i = 0; i < FR_COUNT_OF(names); i++) {
        const jinja_value *text = fr_chat_field(vm, message, names[i]);
        if (text && text->kind == KIND_STRING && text->size) return *text;
    }
    return fr_jinja_string("");
}

static void add_part(jinja_vm *vm, jinja_value *parts, const char *type, jinja_value text)
{
    const jinja_value part = fr_jinja_dict(vm);
    fr_chat_define(vm, part.dict, "type", fr_jinja_string(type));
    fr_chat_define(vm, part.dict, type, text);
    fr_jinja_push(vm, parts, part);
}

static void place_reasoning(jinja_vm *vm, fr_rendering *job)
{
    const bool as_field = fr_template_prints(vm, job, FR_PROBE_THINKING_FIELD);
    const bool as_part = !as_field && fr_template_prints(vm, job, FR_PROBE_THINKING_PART);
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const jinja_value reasoning = fr_history_reasoning_of(vm, message);
        if (reasoning.size == 0) continue;
        const jinja_value text = fr_chat_text_of(vm, message);
        fr_chat_define(vm, message.dict, "reasoning_content", reasoning);
        /* Beside a call, gpt-oss takes either text or thinking. */
        if (as_field && !(has_calls(vm, message) && text.size))
            fr_chat_define(vm, message.dict, "thinking", reasoning);
        if (!as_part) continue;
        jinja_value parts = fr_jinja_list();
        add_part(vm, &parts, "thinking", reasoning);
        add_part(vm, &parts, "text", text);
        fr_chat_define(vm, message.dict, "content", parts);
    }
}

void fr_history_rewrite(jinja_vm *vm, fr_rendering *job, const fr_json *tools)
{
    /* A template may have a syntax that no format here knows, so generic takes over all three. */
    const fr_call_format *format = job->chat->defaults.format;
    const bool generic = format == fr_call_format_generic();
    update_function_calls(vm, job->messages);
    fr_chat_adapt_nulls(vm, job->messages);
    show_functions(vm, job, tools);
    if (format->single_call) separate_calls(vm, job);
    if (format->named_ids) name_ids(vm, job->messages);
    if (fr_jinja_truth(job->tools) && (generic || !fr_template_prints(vm, job, FR_PROBE_TOOLS)))
        tools_into_text(vm, job);
    if (any(vm, job->messages, 0, has_calls) &&
        (generic || !fr_template_prints(vm, job, FR_PROBE_CALL)))
        calls_into_text(vm, job);
    if (any(vm, job->messages, 0, is_result) &&
        (generic || !fr_template_prints(vm, job, FR_PROBE_RESULT)))
        results_into_text(vm, job);
    if (any(vm, job->messages, 0, has_reasoning)) place_reasoning(vm, job);

    if (!any(vm, job->messages, 0, is_system)) return;
    const bool in_loop = is_result(vm, job->messages.items[job->messages.count - 1]);
    if (!fr_template_prints(vm, job,
                            in_loop ? FR_PROBE_SYSTEM_IN_TOOL_LOOP : FR_PROBE_FIRST_SYSTEM))
        fold_system(vm, job, true);
    else if (any(vm, job->messages, 1, is_system) &&
             !(fr_template_prints(vm, job, FR_PROBE_LATE_SYSTEM) &&
               fr_template_prints(vm, job, FR_PROBE_OVERRULED_SYSTEM)))
        fold_system(vm, job, false);
}

/* ---- After a refusal ---- */

/* Mistral's templates want nine letters or digits. A call and its result keep matching. */
static bool shorten_id(jinja_vm *vm, jinja_value holder, const char *key)
{
    const jinja_value *given = fr_chat_field(vm, holder, key);
    const jinja_value id = given ? fr_jinja_str(vm, *given) : fr_jinja_string("");
    if (fr_jinja_char_count(vm, id) == 9) return false;
    jinja_value hash = fr_jinja_string("");
    fr_jinja_printf(vm, &hash, false, "%09llx",
                    (unsigned long long)XXH64(id.data, id.size, 0) >> 28);
    fr_chat_define(vm, holder.dict, key, hash);
    return true;
}

static bool shorten_ids(jinja_vm *vm, jinja_value messages)
{
    bool changed = false;
    for (size_t i = 0; i < messages.count; i++) {
        const jinja_value message = messages.items[i], calls = fr_chat_calls_of(vm, message);
        for (size_t k = 0; k < calls.count; k++) changed |= shorten_id(vm, calls.items[k], "id");
        if (is_result(vm, message)) changed |= shorten_id(vm, message, "tool_call_id");
    }
    return changed;
}

static bool supply(jinja_vm *vm, jinja_value object, const char *key, jinja_value value)
{
    if (object.kind != KIND_DICT || fr_chat_field(vm, object, key)) return false;
    fr_chat_define(vm, object.dict, key, value);
    return true;
}

static bool complete_tools(jinja_vm *vm, jinja_value tools)
{
    bool changed = false;
    for (size_t i = 0; tools.kind == KIND_LIST && i < tools.count; i++) {
        const jinja_value function = fr_chat_function_of(vm, tools.items[i]);
        changed |= supply(vm, function, "description", fr_jinja_string(""));
        changed |= supply(vm, function, "parameters", fr_jinja_dict(vm));
        const jinja_value parameters = *fr_chat_field(vm, function, "parameters");
        changed |= supply(vm, parameters, "type", fr_jinja_string("object"));
        changed |= supply(vm, parameters, "properties", fr_jinja_dict(vm));
    }
    return changed;
}

/* For templates that want the user to speak first, and then each side in turn. */
static bool alternate(jinja_vm *vm, fr_rendering *job)
{
    jinja_value turns = fr_jinja_list();
    bool begun = false, changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const bool user = fr_chat_has_role(vm, message, "user");
        const bool assistant = fr_chat_has_role(vm, message, "assistant");
        const char *role = user ? "user" : "assistant";
        if (assistant && !begun) {
            say(vm, &turns, "user", fr_jinja_string(""));
            changed = true;
        }
        begun |= user || assistant;
        const jinja_value *last = turns.count ? &turns.items[turns.count - 1] : NULL;
        if ((user || assistant) && last && fr_chat_has_role(vm, *last, role) &&
            !has_calls(vm, *last) && !has_calls(vm, message)) {
            say(vm, &turns, role, fr_chat_text_of(vm, message));
            changed = true;
        } else {
            fr_jinja_push(vm, &turns, message);
        }
    }
    job->messages = turns;
    return changed;
}

bool fr_history_rescue(jinja_vm *vm, fr_rendering *job)
{
    if (complete_tools(vm, job->tools) || shorten_ids(vm, job->messages) || alternate(vm, job))
        return true;
    if (any(vm, job->messages, 0, has_calls))
        calls_into_text(vm, job);
    else if (any(vm, job->messages, 0, is_result))
        results_into_text(vm, job);
    else if (fr_jinja_truth(job->tools))
        tools_into_text(vm, job);
    else if (job->tools.kind == KIND_NONE) /* a template for tools alone loops over them unasked */
        fr_chat_define(vm, &job->variables, "tools", job->tools = fr_jinja_list());
    else
        return false;
    return true;
}
