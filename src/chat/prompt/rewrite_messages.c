/* rewrite_messages.c - roles, turns, content and reasoning in plainer forms. */
#include "chat/images.h"
#include "chat/jinja/text.h"
#include "chat/prompt/request.h"
#include "chat/prompt/rewrites.h"
#include "chat/task.h"

/* ---- What a template makes of reasoning, found by rendering an invented conversation ---- */

/* JSON, with ' for ". The word PROBE stands in the part that is asked about. */
#define ASKS "{'role': 'user', 'content': '?'}"
#define CALLS(fields) \
    "'messages': [" ASKS ", {'role': 'assistant', " fields ", 'tool_calls': [{'id': '123456789', " \
    "'type': 'function', 'function': {'name': 'f', 'arguments': {'x': '.'}}}]}, {'role': 'tool', " \
    "'tool_call_id': '123456789', 'name': 'f', 'content': '.'}]"

static const char TOOLS[] =
    ", 'tools': [{'type': 'function', 'function': {'name': 'f', 'description': '.', 'parameters': "
    "{'type': 'object', 'properties': {'x': {'type': 'string', 'description': '.'}}, 'required': "
    "['x']}}}]";

typedef enum reasoning_place {
    REASONING_AS_SENT,
    REASONING_IN_FIELD, /* called "thinking" */
    REASONING_IN_PART,
} reasoning_place;

typedef enum verdict { REFUSED, DROPPED, PRINTED } verdict;

static bool prompt_has(jinja_value text, const char *part)
{
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

/* `probe` is the start of a rendering. */
static verdict ask(jinja_vm *vm, const fr_rendering *job, fr_rendering probe, const char *fields)
{
    fr_buffer request = {0};
    fr_buffer_printf(&request, "{%s%s}", fields, fr_jinja_truth(job->tools) ? TOOLS : "");
    for (size_t i = 0; i < request.size; i++)
        if (request.data[i] == '\'') request.data[i] = '"';
    probe.chat = job->chat;
    const fr_status status =
        request.failed ? FR_ERR_MEMORY : fr_render_text(&probe, request.data, request.size, NULL);
    /* A list of parts that is printed as it is does not count. */
    const bool printed = status == FR_OK && prompt_has(probe.prompt, "PROBE") &&
                         !prompt_has(probe.prompt, "PROBE'") &&
                         !prompt_has(probe.prompt, "PROBE\"");
    fr_arena_free(&probe.vm.arena);
    fr_buffer_free(&request);
    if (status == FR_ERR_MEMORY) fr_jinja_stop(vm, status, "out of memory");
    fr_jinja_spend(vm, probe.vm.steps);
    return printed ? PRINTED : status == FR_OK ? DROPPED : REFUSED;
}

static reasoning_place template_reasoning_place(jinja_vm *vm, const fr_rendering *job)
{
    static const char FIELD[] = CALLS("'content': '', 'thinking': 'PROBE'");
    static const char PART[] = CALLS("'content': [{'type': 'thinking', 'thinking': 'PROBE'}]");
    if (ask(vm, job, (fr_rendering){0}, FIELD) == PRINTED) return REASONING_IN_FIELD;
    return ask(vm, job, (fr_rendering){0}, PART) == PRINTED ? REASONING_IN_PART : REASONING_AS_SENT;
}

static void define_both(jinja_vm *vm, fr_rendering *probe)
{
    const jinja_value *values = probe->user;
    fr_chat_define(vm, &probe->variables, "reasoning_effort", values[0]);
    fr_chat_define(vm, &probe->variables, "enable_thinking", values[1]);
}

/* `effort` is a plain word, or NULL for none. */
static bool template_takes_effort(jinja_vm *vm, const fr_rendering *job, const char *effort)
{
    const jinja_value name = fr_jinja_string("enable_thinking");
    const jinja_value *thinking = fr_jinja_dict_find(vm, &job->variables, name);
    jinja_value values[] = {
        effort ? fr_jinja_string(effort)
               : fr_jinja_undefined(fr_jinja_string("reasoning_effort"), NULL),
        thinking ? *thinking : fr_jinja_undefined(name, NULL),
    };
    const fr_rendering probe = {.rewrite = define_both, .user = values};
    return ask(vm, job, probe, "'messages': [" ASKS "]") != REFUSED;
}

/* ---- Rewrites ---- */

enum { STEPS_PER_SORTED_BYTE = 8 };

static bool has_calls(jinja_vm *vm, jinja_value message)
{
    return fr_chat_calls_of(vm, message).count > 0;
}

jinja_value fr_chat_new_message(jinja_vm *vm, const char *role, jinja_value content)
{
    const jinja_value message = fr_jinja_dict(vm);
    fr_chat_define(vm, message.dict, "role", fr_jinja_string(role));
    fr_chat_define(vm, message.dict, "content", content);
    return message;
}

void fr_chat_say(jinja_vm *vm, jinja_value *messages, const char *role, jinja_value text)
{
    const jinja_value *last = messages->count ? &messages->items[messages->count - 1] : NULL;
    if (last && fr_chat_has_role(vm, *last, role) && !has_calls(vm, *last))
        fr_chat_define(vm, last->dict, "content",
                       fr_chat_joined(vm, fr_chat_text_of(vm, *last), "\n\n", text));
    else
        fr_jinja_push(vm, messages, fr_chat_new_message(vm, role, text));
}

void fr_chat_instruct(jinja_vm *vm, fr_rendering *job, jinja_value text)
{
    const jinja_value first = job->messages.items[0];
    if (fr_chat_is_system(vm, first)) {
        fr_chat_define(vm, first.dict, "content",
                       fr_chat_joined(vm, fr_chat_text_of(vm, first), "\n\n", text));
        return;
    }
    jinja_value messages = fr_jinja_list();
    fr_jinja_push(vm, &messages, fr_chat_new_message(vm, "system", text));
    fr_jinja_extend(vm, &messages, job->messages.items, job->messages.count);
    job->messages = messages;
}

/* ---- Content ---- */

bool fr_rewrite_join_parts(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    bool changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        jinja_value *content = fr_chat_field(vm, job->messages.items[i], "content");
        changed |= content->kind != KIND_STRING;
        *content = fr_chat_text_of(vm, job->messages.items[i]);
    }
    return changed;
}

/* For templates that look only for parts, as those of some models that see do. */
bool fr_rewrite_text_into_parts(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    bool changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        jinja_value *content = fr_chat_field(vm, job->messages.items[i], "content");
        if (content->kind != KIND_STRING) continue;
        const jinja_value part = fr_chat_content_part(vm, "text", *content);
        *content = fr_jinja_list();
        fr_jinja_push(vm, content, part);
        changed = true;
    }
    return changed;
}

/* Images are text already. With this, only a user's become parts again. */
bool fr_rewrite_images_as_text(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const jinja_value parts = *fr_chat_field(vm, message, "content");
        if (parts.kind != KIND_LIST || fr_chat_has_role(vm, message, "user")) continue;
        for (size_t k = 0; k < parts.count; k++)
            if (fr_image_in_part(vm, parts.items[k]) != FR_NO_IMAGE) return true;
    }
    return false;
}

/* Templates look for markers in a text, and then cut it or refuse it. A byte after the first of
 * each hides it. Inline reasoning, whose mark is below `least`, is still the template's to cut. */
static bool shield(jinja_vm *vm, jinja_value *value, jinja_mark least)
{
    if (!value) return false;
    bool changed = false;
    for (size_t i = 0; value->kind == KIND_LIST && i < value->count; i++)
        changed |= shield(vm, &value->items[i], least);
    for (size_t i = 0; value->kind == KIND_DICT && i < value->dict->count; i++)
        changed |= shield(vm, &value->dict->entries[i].value, least);
    if (value->kind != KIND_STRING) return changed;

    jinja_value out = fr_jinja_string("");
    size_t copied = 0;
    for (size_t at = 0; at < value->size; at++) {
        if (!fr_jinja_is_one_of((uint8_t)value->data[at], "<[") ||
            fr_jinja_mark_at(*value, at) < least)
            continue;
        fr_jinja_put(vm, &out, fr_jinja_substring(*value, copied, at + 1));
        fr_jinja_put_char(vm, &out, '~', FR_MARK_SHIELD);
        copied = at + 1;
    }
    if (copied == 0) return false;
    fr_jinja_put(vm, &out, fr_jinja_substring(*value, copied, value->size));
    *value = out;
    return true;
}

bool fr_rewrite_shield_markers(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    bool changed = shield(vm, &job->tools, FR_MARK_FIRST_TEXT);
    changed |= shield(vm, &job->messages, FR_MARK_FIRST_TEXT);
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        jinja_value reasoning = fr_conversation_reasoning_of(vm, message);
        if (!shield(vm, &reasoning, JINJA_REQUEST)) continue;
        fr_chat_define(vm, message.dict, "reasoning_content", reasoning);
        changed = true;
    }
    return changed;
}

jinja_value fr_chat_unshield(jinja_vm *vm, jinja_value prompt)
{
    jinja_value out = fr_jinja_string("");
    for (size_t at = 0, copied = 0; at <= prompt.size; at++) {
        if (at < prompt.size && fr_jinja_mark_at(prompt, at) != FR_MARK_SHIELD) continue;
        fr_jinja_put(vm, &out, fr_jinja_substring(prompt, copied, at));
        copied = at + 1;
    }
    return out;
}

bool fr_rewrite_documents_into_text(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    jinja_value *documents = fr_jinja_dict_find(vm, &job->variables, fr_jinja_string("documents"));
    if (documents->kind != KIND_LIST || documents->count == 0) return false;
    jinja_value text = fr_jinja_string("You have these documents:");
    for (size_t i = 0; i < documents->count; i++)
        text = fr_chat_joined(vm, text, "\n", fr_chat_json(vm, documents->items[i]));
    *documents = fr_jinja_none();
    fr_chat_instruct(vm, job, text);
    return true;
}

/* ---- Roles and turns ---- */

bool fr_rewrite_developer_as_system(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    return fr_chat_adapt_developer_role(vm, job->messages);
}

/* Anyone else speaks in a user's turn, under their own name. */
bool fr_rewrite_known_roles(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    bool changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const jinja_value role = *fr_chat_field(vm, message, "role");
        if (fr_chat_is_system(vm, message) || fr_jinja_is(role, "user") ||
            fr_jinja_is(role, "assistant") || fr_jinja_is(role, "tool"))
            continue;
        const bool result = fr_jinja_is(role, "ipython") || fr_jinja_is(role, "observation");
        const bool model = fr_jinja_is(role, "model") || has_calls(vm, message);
        fr_chat_define(vm, message.dict, "role",
                       fr_jinja_string(result  ? "tool"
                                       : model ? "assistant"
                                               : "user"));
        if (!result && !model)
            fr_chat_define(vm, message.dict, "content",
                           fr_chat_joined(vm, role, ": ", fr_chat_text_of(vm, message)));
        changed = true;
    }
    return changed;
}

/* System messages that open the conversation become one. Later ones, or with `all` every one, join
 * the user's turn that they stand beside. */
static bool fold_system(jinja_vm *vm, fr_rendering *job, bool all)
{
    jinja_value folded = fr_jinja_list();
    bool opening = !all, after_system = false, changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const bool system = fr_chat_is_system(vm, message) && !has_calls(vm, message);
        const bool user = fr_chat_has_role(vm, message, "user") && !has_calls(vm, message);
        opening &= system;
        changed |= system && (all || i > 0);
        if (system || (after_system && user))
            fr_chat_say(vm, &folded, opening ? "system" : "user", fr_chat_text_of(vm, message));
        else
            fr_jinja_push(vm, &folded, message);
        after_system = system;
    }
    if (changed) job->messages = folded;
    return changed;
}

bool fr_rewrite_fold_late_system(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    return fold_system(vm, job, false);
}

bool fr_rewrite_fold_all_system(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    return fold_system(vm, job, true);
}

/* An answer that was cut off at once is one of these. */
bool fr_rewrite_drop_empty_turns(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    jinja_value kept = fr_jinja_list();
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        if (!fr_chat_has_role(vm, message, "assistant") || has_calls(vm, message) ||
            fr_chat_text_of(vm, message).size || fr_conversation_reasoning_of(vm, message).size)
            fr_jinja_push(vm, &kept, message);
    }
    const bool changed = kept.count < job->messages.count;
    if (kept.count == 0) fr_chat_say(vm, &kept, "user", fr_jinja_string(""));
    job->messages = kept;
    return changed;
}

/* For templates that want the user to speak first, and then each side in turn. */
bool fr_rewrite_alternate(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    jinja_value turns = fr_jinja_list();
    bool begun = false, changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const bool user = fr_chat_has_role(vm, message, "user");
        const bool assistant = fr_chat_has_role(vm, message, "assistant");
        const char *role = user ? "user" : "assistant";
        if (assistant && !begun) {
            fr_chat_say(vm, &turns, "user", fr_jinja_string(""));
            changed = true;
        }
        begun |= user || assistant;
        const jinja_value *last = turns.count ? &turns.items[turns.count - 1] : NULL;
        if ((user || assistant) && last && fr_chat_has_role(vm, *last, role) &&
            !has_calls(vm, *last) && !has_calls(vm, message)) {
            fr_chat_say(vm, &turns, role, fr_chat_text_of(vm, message));
            fr_conversation_add_reasoning(vm, *last, fr_conversation_reasoning_of(vm, message));
            changed = true;
        } else {
            fr_jinja_push(vm, &turns, message);
        }
    }
    job->messages = turns;
    return changed;
}

/* For templates that look for the user's question, and do not take a result for one. */
bool fr_rewrite_open_with_user(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    const jinja_value old = job->messages;
    const size_t first = fr_chat_is_system(vm, old.items[0]);
    if (first == old.count || !fr_jinja_has_at(fr_chat_text_of(vm, old.items[first]), 0,
                                               fr_jinja_string("<tool_response>")))
        return false;
    job->messages = fr_jinja_list();
    fr_jinja_extend(vm, &job->messages, old.items, first);
    fr_jinja_push(vm, &job->messages, fr_chat_new_message(vm, "user", fr_jinja_string("")));
    fr_jinja_extend(vm, &job->messages, old.items + first, old.count - first);
    return true;
}

/* ---- Reasoning ---- */

static bool holds(jinja_vm *vm, jinja_value text, const char *part)
{
    return fr_jinja_find(vm, text, fr_jinja_string(part), 0) != JINJA_NOT_FOUND;
}

const char *fr_sort_past_text(jinja_vm *vm, const fr_chat *chat, jinja_value text)
{
    const fr_call_format *format = chat->defaults.format;
    if (!holds(vm, text, format->reasoning->open) && !holds(vm, text, format->reasoning->close))
        return NULL;
    char *flags = fr_jinja_alloc(vm, text.size, 1);
    fr_jinja_spend(vm, STEPS_PER_SORTED_BYTE * (uint64_t)text.size);
    if (!fr_reply_sort(format, text.data, text.size, flags))
        fr_jinja_stop(vm, FR_ERR_MEMORY, "out of memory");
    return flags;
}

/* The runs of the text that have this flag. */
static jinja_value select_flagged(jinja_vm *vm, jinja_value text, const char *flags, char wanted)
{
    jinja_value out = fr_jinja_string("");
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        while (end < text.size && flags[end] == flags[start]) end++;
        if (flags[start] == wanted)
            out = fr_chat_joined(vm, out, "\n", fr_jinja_substring(text, start, end));
    }
    return fr_jinja_strip(vm, out, (jinja_value){0}, SIDE_BOTH);
}

/* Clients that keep reasoning in the content send it back there. */
bool fr_rewrite_reasoning_apart(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    bool changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        if (!fr_chat_has_role(vm, message, "assistant")) continue;
        const jinja_value text = fr_chat_text_of(vm, message);
        const char *flags = fr_sort_past_text(vm, job->chat, text);
        if (!flags || !memchr(flags, FR_BYTE_MARKER, text.size)) continue;
        fr_chat_define(vm, message.dict, "content",
                       select_flagged(vm, text, flags, FR_BYTE_CONTENT));
        fr_conversation_add_reasoning(vm, message,
                                      select_flagged(vm, text, flags, FR_BYTE_REASONING));
        changed = true;
    }
    return changed;
}

bool fr_rewrite_empty_reasoning(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    bool changed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        if (!fr_chat_has_role(vm, message, "assistant") ||
            fr_chat_field(vm, message, "reasoning_content"))
            continue;
        fr_chat_define(vm, message.dict, "reasoning_content", fr_jinja_string(""));
        changed = true;
    }
    return changed;
}

void fr_place_reasoning(jinja_vm *vm, fr_rendering *job)
{
    reasoning_place place = REASONING_AS_SENT;
    bool probed = false;
    for (size_t i = 0; i < job->messages.count; i++) {
        const jinja_value message = job->messages.items[i];
        const jinja_value reasoning = fr_conversation_reasoning_of(vm, message);
        if (reasoning.size == 0) continue;
        if (!probed) place = template_reasoning_place(vm, job);
        probed = true;
        const jinja_value text = fr_chat_text_of(vm, message);
        fr_chat_define(vm, message.dict, "reasoning_content", reasoning);
        if (place == REASONING_IN_FIELD) {
            /* Beside a call, gpt-oss takes either text or thinking. */
            const bool room = !(has_calls(vm, message) && text.size);
            if (room || fr_chat_field(vm, message, "thinking"))
                fr_chat_define(vm, message.dict, "thinking",
                               room ? reasoning : fr_jinja_string(""));
        } else if (place == REASONING_IN_PART) {
            jinja_value parts = fr_jinja_list();
            fr_jinja_push(vm, &parts, fr_chat_content_part(vm, "thinking", reasoning));
            fr_jinja_push(vm, &parts, fr_chat_content_part(vm, "text", text));
            fr_chat_define(vm, message.dict, "content", parts);
        }
    }
}

/* Of two that are as near, the greater wins. If the template takes none of them, it chooses. */
bool fr_rewrite_nearest_effort(jinja_vm *vm, fr_rendering *job, const fr_lost_texts *losses)
{
    (void)losses;
    static const char *const EFFORTS[] = {"no_think", "none", "minimal", "low",
                                          "medium",   "high", "xhigh",   "max"};
    const jinja_value name = fr_jinja_string("reasoning_effort");
    jinja_value *given = fr_jinja_dict_find(vm, &job->variables, name);
    const size_t count = FR_COUNT_OF(EFFORTS);
    size_t rank = 0;
    while (given && rank < count && !fr_jinja_is(*given, EFFORTS[rank])) rank++;
    if (!given || rank == count || template_takes_effort(vm, job, EFFORTS[rank])) return false;
    for (size_t step = 2; step < 2 * count; step++) {
        const size_t other = step % 2 ? rank - step / 2 : rank + step / 2; /* may wrap past 0 */
        if (other >= count || !template_takes_effort(vm, job, EFFORTS[other])) continue;
        *given = fr_jinja_string(EFFORTS[other]);
        return true;
    }
    if (!template_takes_effort(vm, job, NULL)) return false;
    *given = fr_jinja_undefined(name, NULL);
    return true;
}
