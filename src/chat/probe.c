#include "chat/probe.h"

/* JSON, with ' for ". The word PROBE stands in the part that is asked about. */
#define SAYS(role, content) "{'role': '" role "', 'content': '" content "'}"
#define ASKS SAYS("user", "?")
#define SYSTEMS(first, late) \
    SAYS("system", first) \
    ", " ASKS ", " SAYS("assistant", ".") ", " SAYS("system", late) "," \
                                                                    " " ASKS
#define CALLS(fields, argument, result) \
    ASKS ", {'role': 'assistant', " fields ", 'tool_calls': [{'id': '123456789', 'type': " \
         "'function', 'function': {'name': 'f', 'arguments': {'x': '" argument "'}}}]}, {'role': " \
         "'tool', 'tool_call_id': '123456789', 'name': 'f', 'content': '" result "'}"
#define NO_TEXT "'content': ''"

static const char *const MESSAGES[] = {
    [FR_PROBE_TOOLS] = ASKS,
    [FR_PROBE_CALL] = CALLS(NO_TEXT, "PROBE", "."),
    [FR_PROBE_RESULT] = CALLS(NO_TEXT, ".", "PROBE"),
    [FR_PROBE_FIRST_SYSTEM] = SAYS("system", "PROBE") ", " ASKS,
    [FR_PROBE_LATE_SYSTEM] = SYSTEMS(".", "PROBE"),
    [FR_PROBE_OVERRULED_SYSTEM] = SYSTEMS("PROBE", "."),
    [FR_PROBE_SYSTEM_IN_TOOL_LOOP] = SAYS("system", "PROBE") ", " CALLS(NO_TEXT, ".", "."),
    [FR_PROBE_THINKING_FIELD] = CALLS(NO_TEXT ", 'thinking': 'PROBE'", ".", "."),
    [FR_PROBE_THINKING_PART] =
        CALLS("'content': [{'type': 'thinking', 'thinking': 'PROBE'}]", ".", "."),
};

static void write_request(fr_buffer *request, fr_template_probe what, bool with_tools)
{
    fr_buffer_printf(request, "{'messages': [%s]", MESSAGES[what]);
    if (with_tools)
        fr_buffer_printf(request,
                         ", 'tools': [{'type': 'function', 'function': {'name': 'f', "
                         "'description': '%s', 'parameters': {'type': 'object', 'properties': "
                         "{'x': {'type': 'string', 'description': '.'}}, 'required': ['x']}}}]",
                         what == FR_PROBE_TOOLS ? "PROBE" : ".");
    fr_buffer_putc(request, '}');
    for (size_t i = 0; i < request->size; i++)
        if (request->data[i] == '\'') request->data[i] = '"';
}

static bool holds(jinja_value text, const char *part)
{
    return memmem(text.data, text.size, part, strlen(part)) != NULL;
}

bool fr_template_prints(jinja_vm *vm, const fr_rendering *job, fr_template_probe what)
{
    fr_buffer request = {0};
    write_request(&request, what, fr_jinja_truth(job->tools));
    fr_rendering probe = {.chat = job->chat};
    const fr_status status =
        request.failed ? FR_ERR_MEMORY : fr_render_text(&probe, request.data, request.size, NULL);
    bool found = status == FR_OK && holds(probe.prompt, "PROBE");
    if (found && what == FR_PROBE_THINKING_PART) /* the list itself, printed, does not count */
        found = !holds(probe.prompt, "PROBE'") && !holds(probe.prompt, "PROBE\"");
    fr_arena_free(&probe.vm.arena);
    fr_buffer_free(&request);
    if (status == FR_ERR_MEMORY) fr_jinja_stop(vm, status, "out of memory");
    return found;
}
