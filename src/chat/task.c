/* task.c - a request made ready to run: its prompt, where that leaves off, and its grammar. */
#include "chat/task.h"

#include "chat/calls/pattern.h"
#include "chat/images.h"
#include "chat/jinja/text.h"
#include "chat/prompt/request.h"
#include "chat/prompt/rewrites.h"
#include "forerun_tools.h"
#include "grammar/match/matcher.h"

typedef struct preparation {
    fr_chat_task *task;
    uint64_t owner;
    fr_rendering job;
    jinja_value begun; /* the assistant's message that is to be continued, if any */
} preparation;

static jinja_value stripped(jinja_vm *vm, jinja_value text, jinja_side side)
{
    return fr_jinja_strip(vm, text, (jinja_value){0}, side);
}

static bool ends_with_marker(jinja_value text, const char *marker)
{
    const jinja_value part = fr_jinja_string(marker);
    return text.size >= part.size && fr_jinja_has_at(text, text.size - part.size, part) &&
           !fr_jinja_mark_at(text, text.size - 1);
}

/* Clients that keep reasoning in the content send it back there, without its opening marker if the
 * prompt had that. Returns whether there is any, and sets `closed`. */
static bool split_reasoning(jinja_vm *vm, const fr_chat_plan *plan, jinja_value *text,
                            jinja_value *reasoning, bool *closed)
{
    const fr_reasoning_markers *markers = plan->format->reasoning;
    const jinja_value whole = stripped(vm, *text, SIDE_LEFT);
    const jinja_value open = fr_jinja_string(markers->open),
                      close = fr_jinja_string(markers->close);
    const size_t start = fr_jinja_has_at(whole, 0, open) ? open.size : 0;
    const size_t end = fr_jinja_find(vm, whole, close, start);
    const bool has_close = end != JINJA_NOT_FOUND;
    if (!start && !(has_close && plan->start == FR_START_REASONING && reasoning->size == 0))
        return false;
    *closed = has_close;
    *reasoning = fr_jinja_substring(whole, start, has_close ? end : whole.size);
    fr_pattern_cursor rest = {whole.data + (has_close ? end + close.size : whole.size),
                              whole.data + whole.size, .last = true};
    fr_pattern_take(&rest, markers->after, NULL);
    *text = stripped(vm, fr_jinja_substring(whole, (size_t)(rest.at - whole.data), whole.size),
                     SIDE_LEFT);
    return true;
}

static void continue_message(jinja_vm *vm, preparation *work)
{
    fr_chat_plan *plan = &work->task->plan;
    const fr_reasoning_markers *markers = plan->format->reasoning;
    jinja_value *prompt = &work->job.prompt;
    jinja_value text = fr_chat_text_of(vm, work->begun);
    jinja_value reasoning = fr_conversation_reasoning_of(vm, work->begun);
    bool closed = text.size > 0;
    const bool inline_reasoning = split_reasoning(vm, plan, &text, &reasoning, &closed);

    /* Reasoning that is still under way goes on, even with thinking off. */
    const bool may_open =
        plan->start == FR_START_FRESH || (plan->start == FR_START_ANSWER && !closed);
    if (may_open && (reasoning.size || inline_reasoning)) {
        fr_jinja_puts(vm, prompt, markers->open);
        plan->start = FR_START_REASONING;
    }
    if (plan->start == FR_START_REASONING) {
        fr_jinja_put(vm, prompt, reasoning);
        work->task->continues = stripped(vm, reasoning, SIDE_LEFT).size > 0;
        if (!closed) return;
        fr_jinja_puts(vm, prompt, markers->close);
        fr_pattern_write(vm, prompt, markers->after, NULL);
        plan->start = FR_START_ANSWER;
    }
    if (text.size == 0) return;
    if (plan->constraint.schema)
        fr_jinja_fail(vm, "request: %s cannot apply to a message that is already begun",
                      plan->constraint.field);
    fr_pattern_write(vm, prompt, plan->format->text_open, NULL);
    fr_jinja_put(vm, prompt, text);
    plan->start = FR_START_TEXT;
}

static void find_start(jinja_vm *vm, void *user)
{
    preparation *work = user;
    fr_chat_plan *plan = &work->task->plan;
    const jinja_value prompt = stripped(vm, work->job.prompt, SIDE_RIGHT);
    plan->start = ends_with_marker(prompt, plan->format->reasoning->open)    ? FR_START_REASONING
                  : ends_with_marker(prompt, plan->format->reasoning->close) ? FR_START_ANSWER
                                                                             : FR_START_FRESH;
    if (work->begun.kind == KIND_DICT) continue_message(vm, work);
    work->task->after_label = ends_with_marker(work->job.prompt, ":");
}

static fr_status tell_of_images(fr_chat_task *task, const fr_chat *chat, const fr_json *request,
                                fr_error *error)
{
    fr_chat_task_info *info = &task->info;
    if (task->images) {
        info->image_count = task->images->picture_count;
        for (size_t i = 0; i < task->images->span_count; i++)
            info->image_tokens += task->images->spans[i].count;
        return FR_OK;
    }
    if (!chat->model || fr_chat_count_images(request) == 0) return FR_OK;
    const char **all = fr_arena_alloc(&task->arena, info->warning_count + 1, sizeof *all);
    if (!all) return fr_fail_memory(error);
    for (size_t i = 0; i < info->warning_count; i++) all[i] = info->warnings[i];
    all[info->warning_count++] = "images are left out, since the model reads only text";
    info->warnings = all;
    return FR_OK;
}

static fr_status fill(preparation *work, const fr_json *json, size_t size, fr_error *error)
{
    fr_chat_task *task = work->task;
    fr_chat_plan *plan = &task->plan;
    const fr_chat *chat = work->job.chat;
    *plan = chat->defaults;
    FR_TRY(fr_chat_plan_read(&task->arena, json, plan, error));
    plan->special_text |= (plan->tools.count || plan->barred) && chat->special_calls;

    FR_TRY(fr_chat_read_images(chat, json, &task->images, error));
    FR_TRY(fr_history_render(chat, plan, json, size, &work->job, &work->begun, error));
    FR_TRY(fr_jinja_protect(&work->job.vm, find_start, work));
    FR_TRY(fr_rendered_text(&work->job, &task->prompt, error));
    if (chat->tokenizer)
        FR_TRY(fr_tokens_with_images(&work->job, task->images, &task->tokens, error));
    /* An engine will refuse a longer prompt, which can still be counted. */
    if (task->images && task->tokens.count < chat->context)
        FR_TRY(fr_chat_check_images(chat, work->owner, task->images, error));
    if (plan->lazy) {
        FR_TRY(fr_constraint_compile(&task->arena, chat->tokenizer, json, plan->constraint,
                                     &task->lazy_grammar, error));
    } else if (fr_chat_plan_needs_grammar(plan)) {
        /* In a raw format, whitespace helps to tell where a value ends. */
        if (fr_chat_plan_checks_calls(plan) && plan->format->syntax == FR_ARGUMENTS_JSON)
            FR_TRY(fr_prints_usual_spacing(chat, &plan->steered, error));
        FR_TRY(fr_grammar_cache_get(chat->grammars, work->owner, plan, &task->grammar, error));
    }
    task->hooks = FR_CONTENT_HOOKS;
    task->hooks.steered = task->grammar ? task->grammar->steered : NULL;
    task->hooks.images = task->images;
    task->info = (fr_chat_task_info){
        .prompt = task->prompt.data,
        .prompt_size = task->prompt.size,
        .tokens = task->tokens.ids,
        .token_count = task->tokens.count,
        .format = plan->format->name,
        .grammar = task->grammar ? task->grammar->grammar : task->lazy_grammar,
        .warnings = task->grammar ? task->grammar->warnings.items : NULL,
        .warning_count = task->grammar ? task->grammar->warnings.count : 0,
    };
    return tell_of_images(task, chat, json, error);
}

/* From `text` unless the request comes parsed. */
static fr_status prepare(const fr_chat *chat, uint64_t owner, const fr_json *request,
                         const char *text, size_t size, fr_chat_task **task, fr_error *error)
{
    *task = NULL;
    preparation work = {fr_alloc_zeroed(1, sizeof *work.task), owner, .job = {.chat = chat}};
    if (!work.task) return fr_fail_memory(error);
    fr_status status = request
                           ? fr_chat_check_size(size, error)
                           : fr_chat_parse_request(&work.task->arena, text, size, &request, error);
    if (status == FR_OK) status = fill(&work, request, size, error);
    fr_arena_free(&work.job.vm.arena);
    if (status == FR_OK)
        *task = work.task;
    else
        fr_chat_task_free(work.task);
    return status;
}

/* About as many bytes as its text would have. */
static size_t size_as_text(const fr_json *value)
{
    if (value->kind < FR_JSON_ARRAY) return value->count + strlen("\"\",");
    size_t size = strlen("[],");
    for (size_t i = 0; i < value->count; i++) {
        size += value->kind == FR_JSON_ARRAY ? size_as_text(&value->items[i])
                                             : value->members[i].key_size + strlen("\"\":") +
                                                   size_as_text(&value->members[i].value);
    }
    return size;
}

fr_status fr_chat_prepare_parsed(const fr_chat *chat, uint64_t owner, const fr_json *request,
                                 fr_chat_task **task, fr_error *error)
{
    return prepare(chat, owner, request, NULL, size_as_text(request), task, error);
}

fr_status fr_chat_prepare_for(const fr_chat *chat, uint64_t owner, const char *request, size_t size,
                              fr_chat_task **task, fr_error *error)
{
    return prepare(chat, owner, NULL, request, size, task, error);
}

fr_status fr_chat_prepare(const fr_chat *chat, const char *request, size_t size,
                          fr_chat_task **task, fr_error *error)
{
    return fr_chat_prepare_for(chat, 0, request, size, task, error);
}

void fr_chat_task_free(fr_chat_task *task)
{
    if (!task) return;
    fr_cached_grammar_release(task->grammar);
    fr_grammar_free(task->lazy_grammar);
    fr_images_free(task->images);
    fr_tokens_free(&task->tokens);
    fr_text_free(&task->prompt);
    fr_arena_free(&task->arena);
    fr_free(task);
}

const fr_chat_task_info *fr_chat_task_get_info(const fr_chat_task *task)
{
    return &task->info;
}

const fr_images *fr_chat_task_images(const fr_chat_task *task)
{
    return task->images;
}

/* Whether a grammar of the caller's, compiled with no thought of calls or reasoning, would have to
 * be dropped or would hold the reasoning. A request's own constraint rightly overrides it. */
static bool conflicts(const fr_chat_task *task, const fr_grammar *grammar)
{
    if (!grammar || !fr_chat_plan_is_free(&task->plan)) return false;
    return task->info.grammar ||
           (task->plan.start == FR_START_REASONING && !fr_grammar_is_lazy(grammar));
}

void fr_chat_task_apply(const fr_chat_task *task, fr_request_options *options)
{
    static const fr_task_hooks CONFLICT = {
        .refusal = "a grammar that is compiled apart from the chat, as one with a trigger is, "
                   "cannot be joined with tools or reasoning"};
    if (task->plan.special_text) options->special_text = true;
    /* An earlier task's grammar is not the caller's own. That task may have been freed since. */
    if (options->grammar == options->task.grammar) options->grammar = NULL;
    const bool refused = conflicts(task, options->grammar);
    options->task.hooks = refused ? &CONFLICT : &task->hooks;
    options->task.grammar = task->info.grammar;
    if (!refused && task->info.grammar) options->grammar = task->info.grammar;
}
