/* spacing.c - how a template spaces a past call, found by rendering an invented one. */
#include "chat/calls/pattern.h"
#include "chat/jinja/text.h"
#include "chat/prompt/rewrites.h"

#define ARGUMENTS "{\"x\": [{\"y\": \".\"}, {}], \"z\": []}"

static const char REQUEST[] =
    "{\"messages\": [{\"role\": \"user\", \"content\": \"?\"}, {\"role\": \"assistant\", "
    "\"content\": \"\", \"tool_calls\": [{\"id\": \"123456789\", \"type\": \"function\", "
    "\"function\": {\"name\": \"f\", \"arguments\": " ARGUMENTS "}}]}, {\"role\": \"tool\", "
    "\"tool_call_id\": \"123456789\", \"content\": \".\"}], \"tools\": [{\"type\": \"function\", "
    "\"function\": {\"name\": \"f\", \"description\": \".\", \"parameters\": {\"type\": "
    "\"object\", \"properties\": {}}}}]}";

typedef struct probe {
    fr_rendering job;
    bool usual;
} probe;

static void find_call(jinja_vm *vm, void *user)
{
    probe *p = user;
    const fr_call_format *format = p->job.chat->defaults.format;
    const fr_pattern_blanks blanks = {.tool = &(fr_tool){.name = "f"}};
    jinja_value call = fr_jinja_string("");
    fr_pattern_write(vm, &call, format->open, &blanks);
    fr_pattern_write(vm, &call, format->head, &blanks);
    fr_jinja_puts(vm, &call, ARGUMENTS);
    fr_pattern_write(vm, &call, format->tail, &blanks);
    p->usual = fr_jinja_find(vm, p->job.prompt, call, 0) != JINJA_NOT_FOUND;
}

static fr_status render(const fr_chat *chat, fr_arena *arena, probe *p)
{
    const fr_json *request;
    FR_TRY(fr_json_parse(arena, REQUEST, strlen(REQUEST), &request, NULL));
    fr_chat_plan plan = chat->defaults;
    plan.listed = fr_json_get(request, "tools");
    jinja_value begun;
    FR_TRY(fr_history_render(chat, &plan, request, strlen(REQUEST), &p->job, &begun, NULL));
    return fr_jinja_protect(&p->job.vm, find_call, p);
}

fr_status fr_prints_usual_spacing(const fr_chat *chat, bool *usual, fr_error *error)
{
    fr_arena arena = {0};
    probe p = {0};
    const fr_status status = render(chat, &arena, &p);
    fr_arena_free(&p.job.vm.arena);
    fr_arena_free(&arena);
    *usual = p.usual;
    return status == FR_ERR_MEMORY ? fr_fail_memory(error) : FR_OK;
}
