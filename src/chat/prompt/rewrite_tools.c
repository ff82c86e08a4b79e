/* rewrite_tools.c - tools, calls and results in plainer forms. */
#include <xxhash.h>

#include "chat/calls/pattern.h"
#include "chat/jinja/text.h"
#include "chat/prompt/request.h"
#include "chat/prompt/rewrites.h"

/* ---- Tools and calls as text, for a template that prints neither ---- */

static jinja_mark mark_of(jinja_value text)
{
    return text.size ? fr_jinja_mark_at(text, 0) : JINJA_REQUEST;
}

static void write_tagged(jinja_vm *vm, jinja_value *out, const fr_call_format *format,
                         const jinja_dict *arguments)
{
    const char *pad = format->padded ? "\n" : "";
    for (size_t i = 0; i < arguments->count; i++) {
        const jinja_value key = arguments->entries[i].key, value = arguments->entries[i].value;
        const fr_pattern_blanks blanks = {.key = key.data,
                                          .key_size = key.size,
                                          .is_string = value.kind == KIND_STRING,
                                          .mark = mark_of(key)};
        fr_pattern_write(vm, out, format->key, &blanks);
        fr_jinja_puts(vm, out, pad);
        fr_jinja_put(vm, out, blanks.is_string ? value : fr_chat_json(vm, value));
        fr_jinja_puts(vm, out, pad);
        fr_jinja_puts(vm, out, format->value_end);
    }
}

static void write_bare(jinja_vm *vm, jinja_value *out, const char *quote, jinja_value value)
{
    const bool object = value.kind == KIND_DICT;
    if (value.kind == KIND_STRING) {
        fr_jinja_puts(vm, out, quote);
        fr_jinja_put(vm, out, value);
        fr_jinja_puts(vm, out, quote);
    } else if (object || value.kind == KIND_LIST) {
        fr_jinja_puts(vm, out, object ? "{" : "[");
        for (size_t i = 0; i < (object ? value.dict->count : value.count); i++) {
            if (i) fr_jinja_puts(vm, out, ",");
            if (object) fr_jinja_put(vm, out, value.dict->entries[i].key);
            if (object) fr_jinja_puts(vm, out, ":");
            write_bare(vm, out, quote, object ? value.dict->entries[i].value : value.items[i]);
        }
        fr_jinja_puts(vm, out, object ? "}" : "]");
    } else {
        fr_jinja_put(vm, out, fr_chat_json(vm, value));
    }
}

static void write_literal(jinja_vm *vm, jinja_value *out, jinja_value value)
{
    const bool object = value.kind == KIND_DICT;
    if (!object && value.kind != KIND_LIST) {
        const bool constant = value.kind == KIND_BOOL || value.kind == KIND_NONE;
        fr_jinja_put(vm, out, constant ? fr_jinja_str(vm, value) : fr_chat_json(vm, value));
        return;
    }
    fr_jinja_puts(vm, out, object ? "{" : "[");
    for (size_t i = 0; i < (object ? value.dict->count : value.count); i++) {
        if (i) fr_jinja_puts(vm, out, ", ");
        if (object) write_literal(vm, out, value.dict->entries[i].key);
        if (object) fr_jinja_puts(vm, out, ": ");
        write_literal(vm, out, object ? value.dict->entries[i].value : value.items[i]);
    }
    fr_jinja_puts(vm, out, object ? "}" : "]");
}

static void write_keywords(jinja_vm *vm, jinja_value *out, const jinja_dict *arguments)
{
    for (size_t i = 0; i < arguments->count; i++) {
        if (i) fr_jinja_puts(vm, out, ", ");
        fr_jinja_put(vm, out, arguments->entries[i].key);
        fr_jinja_puts(vm, out, "=");
        write_literal(vm, out, arguments->entries[i].value);
    }
    fr_jinja_puts(vm, out, ")");
}

static void write_call(jinja_vm *vm, jinja_value *out, const fr_call_format *format,
                       jinja_value function)
{
    const jinja_value *name = fr_chat_field(vm, function, "name");
    const jinja_value *given = fr_chat_field(vm, function, "arguments");
    const jinja_value arguments = given && given->kind == KIND_DICT ? *given : fr_jinja_dict(vm);
    const jinja_value text = name ? fr_jinja_str(vm, *name) : fr_jinja_string("");
    const fr_tool tool = {.name =
                              memcpy(fr_jinja_alloc(vm, text.size + 1, 1), text.data, text.size)};

    fr_pattern_write(vm, out, format->head,
                     &(fr_pattern_blanks){.tool = &tool, .mark = mark_of(text)});
    switch (format->syntax) {
    case FR_ARGUMENTS_JSON: fr_jinja_put(vm, out, fr_chat_json(vm, arguments)); break;
    case FR_ARGUMENTS_TAGGED: write_tagged(vm, out, format, arguments.dict); break;
    case FR_ARGUMENTS_PYTHON: write_keywords(vm, out, arguments.dict); break;
    case FR_ARGUMENTS_BARE: write_bare(vm, out, format->quote, arguments); break;
    }
    fr_pattern_write(vm, out, format->tail, &(fr_pattern_blanks){0});
}

/* Appends a list of OpenAI-style calls as the model would have written them. */
static void write_calls(jinja_vm *vm, jinja_value *out, const fr_call_format *format,
                        jinja_value calls)
{
    for (size_t i = 0; i < calls.count; i++) {
        fr_pattern_write(vm, out, i ? format->separator : format->open, &(fr_pattern_blanks){0});
        write_call(vm, out, format, fr_chat_function_of(vm, calls.items[i]));
    }
    fr_pattern_write(vm, out, format->close, &(fr_pattern_blanks){0});
}

/* Appends the tools and how to call them, for a system message. */
static void write_tools(jinja_vm *vm, jinja_value *out, const fr_call_format *format,
                        jinja_value tools)
{
    fr_jinja_puts(vm, out, "You have access to the following tools:\n<tools>\n");
    for (size_t i = 0; i < tools.count; i++) {
        fr_jinja_put(vm, out, fr_chat_json(vm, tools.items[i]));
        fr_jinja_puts(vm, out, "\n");
    }

    const jinja_value arguments = fr_jinja_dict(vm), example = fr_jinja_dict(vm);
    fr_chat_define(vm, arguments.dict, "argument_name", fr_jinja_string("value"));
    fr_chat_define(vm, example.dict, "name", fr_jinja_string("tool_name"));
    fr_chat_define(vm, example.dict, "arguments", arguments);
    jinja_value calls = fr_jinja_list();
    fr_jinja_push(vm, &calls, example);
    fr_jinja_puts(vm, out,
                  "</tools>\n\nWhen a tool can help, call it by answering in exactly this form:\n");
    write_calls(vm, out, format, calls);
    /* A tag named here, such as <tool_response>, is one that small models then write themselves. */
    fr_jinja_puts(
        vm, out,
        "\nYou will then be given its result. Once you have what you need, or if no tool fits, "
        "answer in plain text.");
}

/* ---- Rewrites ---- */

static bool supply(jinja_vm *vm, jinja_value object, const char *key, jinja_value value)
{
    if (object.kind != KIND_DICT || fr_chat_field(vm, object, key)) return false;
    fr_chat_define(vm, object.dict, key, value);
    return true;
}

/* ---- Tools ---- */

static size_t tool_count(const fr_rendering *job)
{
    return job->tools.kind == KIND_LIST ? job->tools.count : 0;
}

bool fr_rewrite_complete_tools(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    bool changed = false;
    for (size_t i = 0; i < tool_count(job); i++) {
        jinja_value *tool = &job->tools.items[i];
        const jinja_value function = fr_chat_function_of(vm, *tool);
        if (function.dict == tool->dict) *tool = fr_jinja_dict(vm);
        changed |= supply(vm, *tool, "type", fr_jinja_string("function"));
        changed |= supply(vm, *tool, "function", function);
        changed |= supply(vm, function, "description", fr_jinja_string(""));
        changed |= supply(vm, function, "parameters", fr_jinja_dict(vm));
        const jinja_value parameters = *fr_chat_field(vm, function, "parameters");
        changed |= supply(vm, parameters, "type", fr_jinja_string("object"));
        changed |= supply(vm, parameters, "properties", fr_jinja_dict(vm));
    }
    return changed;
}

/* Every template prints a tool's description, so the whole schema goes there. */
static void describe_schema(jinja_vm *vm, jinja_value function, jinja_value parameters)
{
    const jinja_value *description = fr_chat_field(vm, function, "description");
    const jinja_value schema =
        fr_chat_joined(vm, fr_jinja_string("Parameters:"), " ", fr_chat_json(vm, parameters));
    fr_chat_define(vm, function.dict, "description",
                   description ? fr_chat_joined(vm, fr_jinja_str(vm, *description), " ", schema)
                               : schema);
}

/* A schema's first type, other than null. */
static jinja_value plain_type(jinja_vm *vm, jinja_value schema)
{
    static const char *const keys[] = {"type", "anyOf", "oneOf", "allOf"};
    if (schema.kind == KIND_STRING) return schema;
    for (size_t i = 0; schema.kind == KIND_LIST && i < schema.count; i++) {
        const jinja_value type = plain_type(vm, schema.items[i]);
        if (!fr_jinja_is(type, "null")) return type;
    }
    for (size_t i = 0; i < FR_COUNT_OF(keys); i++)
        if (fr_chat_field(vm, schema, keys[i]))
            return plain_type(vm, *fr_chat_field(vm, schema, keys[i]));
    const bool object =
        fr_chat_field(vm, schema, "properties") || fr_chat_field(vm, schema, "$ref");
    return fr_jinja_string(object ? "object" : "string");
}

/* One type and a description for each of the first `levels` of a schema. */
static jinja_value flat_schema(jinja_vm *vm, jinja_value schema, int levels)
{
    const jinja_value flat = fr_jinja_dict(vm), type = plain_type(vm, schema);
    const jinja_value *items = fr_chat_field(vm, schema, "items");
    const jinja_value *description = fr_chat_field(vm, schema, "description");
    fr_chat_define(vm, flat.dict, "type", type);
    fr_chat_define(vm, flat.dict, "description",
                   description ? fr_jinja_str(vm, *description) : fr_jinja_string(""));
    if (fr_jinja_is(type, "array") && levels > 0)
        fr_chat_define(vm, flat.dict, "items",
                       flat_schema(vm, items ? *items : fr_jinja_none(), levels - 1));
    return flat;
}

static jinja_value flat_parameters(jinja_vm *vm, jinja_value parameters)
{
    const jinja_value flat = fr_jinja_dict(vm), properties = fr_jinja_dict(vm);
    const jinja_value *given = fr_chat_field(vm, parameters, "properties");
    const jinja_value *required = fr_chat_field(vm, parameters, "required");
    for (size_t i = 0; given && given->kind == KIND_DICT && i < given->dict->count; i++)
        fr_jinja_dict_set(vm, properties.dict, given->dict->entries[i].key,
                          flat_schema(vm, given->dict->entries[i].value, 2));
    fr_chat_define(vm, flat.dict, "type", fr_jinja_string("object"));
    fr_chat_define(vm, flat.dict, "properties", properties);
    fr_chat_define(vm, flat.dict, "required",
                   required && required->kind == KIND_LIST ? *required : fr_jinja_list());
    return flat;
}

/* Whether `flat` says all that `schema` does. */
static bool says_all(jinja_vm *vm, jinja_value flat, jinja_value schema)
{
    if (flat.kind != KIND_DICT || schema.kind != KIND_DICT) return fr_jinja_equal(vm, flat, schema);
    for (const jinja_entry *e = schema.dict->entries; e < schema.dict->entries + schema.dict->count;
         e++) {
        const jinja_value *its = fr_jinja_dict_find(vm, flat.dict, e->key);
        if (!its || !says_all(vm, *its, e->value)) return false;
    }
    return true;
}

bool fr_rewrite_flatten_schemas(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    bool changed = false;
    for (size_t i = 0; i < tool_count(job); i++) {
        const jinja_value function = fr_chat_function_of(vm, job->tools.items[i]);
        const jinja_value *given = fr_chat_field(vm, function, "parameters");
        if (!given) continue;
        const jinja_value parameters = *given, flat = flat_parameters(vm, parameters);
        if (!says_all(vm, flat, parameters)) describe_schema(vm, function, parameters);
        fr_chat_define(vm, function.dict, "parameters", flat);
        changed |= !fr_jinja_equal(vm, flat, parameters);
    }
    return changed;
}

bool fr_rewrite_describe_schemas(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    bool changed = false;
    for (size_t i = 0; i < tool_count(job); i++) {
        const jinja_value function = fr_chat_function_of(vm, job->tools.items[i]);
        const jinja_value *parameters = fr_chat_field(vm, function, "parameters");
        if (!parameters || !fr_lost_texts_touch(losses, *parameters)) continue;
        describe_schema(vm, function, *parameters);
        changed = true;
    }
    return changed;
}

bool fr_rewrite_tools_into_text(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    if (tool_count(job) == 0) return false;
    jinja_value text = fr_jinja_string("");
    write_tools(vm, &text, job->chat->defaults.format, job->tools);
    fr_conversation_set_tools(vm, job, fr_jinja_none());
    fr_chat_instruct(vm, job, text);
    return true;
}

/* A template for tools alone loops over them unasked. */
bool fr_rewrite_empty_tools(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    if (job->tools.kind != KIND_NONE) return false;
    fr_chat_define(vm, &job->variables, "tools", job->tools = fr_jinja_list());
    return true;
}

/* ---- Ids ---- */

/* The result of a call among those that follow message `index`, or NULL. */
static const jinja_value *result_of(jinja_vm *vm, jinja_value messages, size_t index,
                                    jinja_value call)
{
    const jinja_value *id = fr_chat_field(vm, call, "id");
    for (size_t i = index + 1; id && i < messages.count && fr_chat_is_result(vm, messages.items[i]);
         i++) {
        const jinja_value *its = fr_chat_field(vm, messages.items[i], "tool_call_id");
        if (its && fr_jinja_equal(vm, *id, *its)) return &messages.items[i];
    }
    return NULL;
}

/* A result without an id answers the call in its own place. */
bool fr_rewrite_complete_calls(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    const jinja_value messages = job->messages;
    bool changed = false;
    for (size_t i = 0; i < messages.count; i++) {
        const jinja_value calls = fr_chat_calls_of(vm, messages.items[i]);
        bool answered = true;
        for (size_t k = 0; k < calls.count; k++) {
            jinja_value *call = &calls.items[k], id = fr_jinja_string("");
            const jinja_value function = fr_chat_function_of(vm, *call);
            const jinja_value *given = fr_chat_field(vm, *call, "id");
            if (given)
                id = *given;
            else
                fr_jinja_printf(vm, &id, JINJA_OWN, "call_%zu_%zu", i, k);
            if (function.dict == call->dict) *call = fr_jinja_dict(vm);
            changed |= supply(vm, *call, "id", id);
            changed |= supply(vm, *call, "type", fr_jinja_string("function"));
            changed |= supply(vm, *call, "function", function);

            answered &=
                i + 1 + k < messages.count && fr_chat_is_result(vm, messages.items[i + 1 + k]);
            if (answered) changed |= supply(vm, messages.items[i + 1 + k], "tool_call_id", id);
            const jinja_value *result = result_of(vm, messages, i, *call);
            const jinja_value name = *fr_chat_field(vm, function, "name");
            if (result)
                changed |= supply(vm, *result, "name", fr_jinja_request_text(name.data, name.size));
        }
    }
    return changed;
}

/* Mistral's templates want nine letters or digits. A call and its result keep matching. */
static bool shorten_id(jinja_vm *vm, jinja_value holder, const char *key)
{
    const jinja_value *given = fr_chat_field(vm, holder, key);
    const jinja_value id = given ? fr_jinja_str(vm, *given) : fr_jinja_string("");
    if (fr_jinja_char_count(vm, id) == 9) return false;
    jinja_value hash = fr_jinja_string("");
    fr_jinja_printf(vm, &hash, JINJA_OWN, "%09llx",
                    (unsigned long long)XXH64(id.data, id.size, 0) >> 28);
    fr_chat_define(vm, holder.dict, key, hash);
    return true;
}

bool fr_rewrite_shorten_ids(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    const jinja_value messages = job->messages;
    bool changed = false;
    for (size_t i = 0; i < messages.count; i++) {
        const jinja_value message = messages.items[i], calls = fr_chat_calls_of(vm, message);
        for (size_t k = 0; k < calls.count; k++) changed |= shorten_id(vm, calls.items[k], "id");
        if (fr_chat_is_result(vm, message)) changed |= shorten_id(vm, message, "tool_call_id");
    }
    return changed;
}

bool fr_rewrite_name_ids(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    const jinja_value messages = job->messages;
    size_t number = 0;
    for (size_t i = 0; i < messages.count; i++) {
        const jinja_value calls = fr_chat_calls_of(vm, messages.items[i]);
        for (size_t k = 0; k < calls.count; k++) {
            const jinja_value call = calls.items[k], *result = result_of(vm, messages, i, call);
            jinja_value id = fr_jinja_string("functions.");
            fr_jinja_put(vm, &id, *fr_chat_field(vm, fr_chat_function_of(vm, call), "name"));
            fr_jinja_printf(vm, &id, JINJA_OWN, ":%zu", number++);
            fr_chat_define(vm, call.dict, "id", id);
            if (result) fr_chat_define(vm, result->dict, "tool_call_id", id);
        }
    }
    return number > 0;
}

/* ---- Calls ---- */

/* For a format with one call in a turn: each call of several gets a turn, before its result. */
bool fr_rewrite_separate_calls(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    const jinja_value old = job->messages, placed = fr_jinja_dict(vm);
    jinja_value messages = fr_jinja_list();
    for (size_t i = 0; i < old.count; i++) {
        const jinja_value calls = fr_chat_calls_of(vm, old.items[i]);
        if (calls.count < 2 && !fr_jinja_dict_find(vm, placed.dict, fr_jinja_int((int64_t)i)))
            fr_jinja_push(vm, &messages, old.items[i]);
        for (size_t k = 0; calls.count > 1 && k < calls.count; k++) {
            const jinja_value turn =
                k ? fr_chat_new_message(vm, "assistant", fr_jinja_string("")) : old.items[i];
            jinja_value one = fr_jinja_list();
            fr_jinja_push(vm, &one, calls.items[k]);
            fr_chat_define(vm, turn.dict, "tool_calls", one);
            fr_jinja_push(vm, &messages, turn);
            const jinja_value *result = result_of(vm, old, i, calls.items[k]);
            if (!result || fr_jinja_dict_find(vm, placed.dict, fr_jinja_int(result - old.items)))
                continue;
            fr_jinja_push(vm, &messages, *result);
            fr_jinja_dict_set(vm, placed.dict, fr_jinja_int(result - old.items),
                              fr_jinja_bool(true));
        }
    }
    job->messages = messages;
    return messages.count != old.count;
}

static void write_into_content(jinja_vm *vm, const fr_rendering *job, jinja_value message)
{
    jinja_value text = fr_jinja_string("");
    write_calls(vm, &text, job->chat->defaults.format, fr_chat_calls_of(vm, message));
    fr_chat_define(vm, message.dict, "content",
                   fr_chat_joined(vm, fr_chat_text_of(vm, message), "\n", text));
    fr_chat_define(vm, message.dict, "tool_calls", fr_jinja_none());
}

/* The calls follow the text, as the model wrote them. A turn of its own would teach the model to
 * stop once it has announced a call, so only formats that wrap their text, and have no choice, get
 * one. */
bool fr_rewrite_keep_text_beside_calls(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    jinja_value messages = fr_jinja_list();
    bool changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const bool lost = fr_chat_calls_of(vm, message).count &&
                          fr_lost_texts_touch(losses, *fr_chat_field(vm, message, "content"));
        if (lost && job->chat->defaults.format->text_open) {
            fr_jinja_push(vm, &messages,
                          fr_chat_new_message(vm, "assistant", fr_chat_text_of(vm, message)));
            fr_chat_define(vm, message.dict, "content", fr_jinja_string(""));
        } else if (lost) {
            write_into_content(vm, job, message);
        }
        fr_jinja_push(vm, &messages, message);
        changed |= lost;
    }
    job->messages = messages;
    if (changed) fr_chat_adapt_nulls(vm, messages);
    return changed;
}

bool fr_rewrite_calls_into_text(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    bool changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        if (fr_chat_calls_of(vm, job->messages.items[i]).count == 0) continue;
        write_into_content(vm, job, job->messages.items[i]);
        changed = true;
    }
    if (changed) fr_chat_adapt_nulls(vm, job->messages);
    return changed;
}

/* ---- Results ---- */

static jinja_value response_text(jinja_vm *vm, jinja_value result)
{
    jinja_value text = fr_jinja_string("<tool_response>\n");
    fr_jinja_put(vm, &text, fr_chat_text_of(vm, result));
    fr_jinja_puts(vm, &text, "\n</tool_response>");
    return text;
}

/* Mistral's templates want an answer between a result and the user's next words, and agents give
 * none. Only such a round becomes text, so that the prompt before it stays as it was. */
bool fr_rewrite_interrupted_into_text(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    const jinja_value old = job->messages;
    jinja_value messages = fr_jinja_list();
    bool changed = false;
    for (size_t i = 0; i < old.count; i++) {
        fr_jinja_push(vm, &messages, old.items[i]);
        if (fr_chat_calls_of(vm, old.items[i]).count == 0) continue;
        size_t end = i + 1;
        while (end < old.count && fr_chat_is_result(vm, old.items[end])) end++;
        if (end == old.count || !fr_chat_has_role(vm, old.items[end], "user") ||
            fr_chat_calls_of(vm, old.items[end]).count)
            continue;
        write_into_content(vm, job, old.items[i]);
        while (++i < end) fr_chat_say(vm, &messages, "user", response_text(vm, old.items[i]));
        fr_chat_say(vm, &messages, "user", fr_chat_text_of(vm, old.items[end]));
        changed = true;
    }
    job->messages = messages;
    if (changed) fr_chat_adapt_nulls(vm, messages);
    return changed;
}

/* With `only_orphans`, those that follow calls stay as they are. */
static bool results_into_text(jinja_vm *vm, fr_rendering *job, bool only_orphans)
{
    /* A model that was never trained on results otherwise repeats its call for ever. */
    static const char REMINDER[] =
        "\nTell me what this result says, in a sentence, if it is enough to answer.";
    const bool untrained = job->chat->defaults.format == fr_call_format_generic();
    jinja_value messages = fr_jinja_list();
    bool after_calls = false, changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const bool result = fr_chat_is_result(vm, message);
        if (!result) after_calls = fr_chat_calls_of(vm, message).count > 0;
        if (!result || (only_orphans && after_calls)) {
            fr_jinja_push(vm, &messages, message);
            continue;
        }
        jinja_value text = response_text(vm, message);
        const bool more =
            i + 1 < job->messages.count && fr_chat_is_result(vm, job->messages.items[i + 1]);
        if (untrained && !more) fr_jinja_puts(vm, &text, REMINDER);
        fr_chat_say(vm, &messages, "user", text);
        changed = true;
    }
    job->messages = messages;
    return changed;
}

bool fr_rewrite_orphans_into_text(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    return results_into_text(vm, job, true);
}

bool fr_rewrite_results_into_text(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    return results_into_text(vm, job, false);
}
