#include "chat/plan.h"

#include <string.h>

#include "base/alloc.h"

#define refuse(error, ...) fr_fail(error, FR_ERR_MALFORMED, "request: " __VA_ARGS__)

static bool says(const fr_json *value, const char *word)
{
    return strcmp(fr_json_string(value, ""), word) == 0;
}

static fr_status choose_tool(const fr_json *choice, fr_tools *tools, fr_error *error)
{
    const fr_json *function = fr_json_get(choice, "function");
    const char *name = fr_json_string(fr_json_get(function ? function : choice, "name"), NULL);
    if (!name)
        return refuse(error, "tool_choice must be auto, none, required or a function with a name");
    for (size_t i = 0; i < tools->count; i++) {
        if (strcmp(tools->items[i].name, name) != 0) continue;
        *tools = (fr_tools){&tools->items[i], 1};
        return FR_OK;
    }
    return refuse(error, "tool_choice names '%.200s', which is not among the tools", name);
}

static fr_status read_tools(fr_arena *arena, const fr_json *request, fr_plan *plan, fr_error *error)
{
    FR_TRY(fr_tools_read(arena, fr_json_get(request, "tools"), &plan->tools, error));
    const fr_json *parallel = fr_json_get(request, "parallel_tool_calls");
    if (parallel && parallel->kind != FR_JSON_BOOL)
        return refuse(error, "parallel_tool_calls must be true or false");
    plan->parallel = fr_json_bool(parallel, true) && !plan->format->single_call;

    const fr_json *choice = fr_json_get(request, "tool_choice");
    if (says(choice, "none")) plan->tools.count = 0;
    if (!choice || says(choice, "auto") || says(choice, "none")) return FR_OK;
    plan->must_call = true;
    if (says(choice, "required"))
        return plan->tools.count ? FR_OK : refuse(error, "tool_choice is required, with no tools");
    plan->parallel = false;
    return choose_tool(choice, &plan->tools, error);
}

static fr_status read_reasoning(const fr_json *request, fr_plan *plan, fr_error *error)
{
    const fr_json *format = fr_json_get(request, "reasoning_format");
    if (format) plan->reasoning_in_content = says(format, "none");
    if (format && !says(format, "none") && !says(format, "auto") && !says(format, "deepseek") &&
        !says(format, "deepseek-legacy"))
        return refuse(error, "reasoning_format must be auto, deepseek or none");

    const char *name = "reasoning_budget_tokens"; /* llama-server takes both, and this one first */
    if (!fr_json_get(request, name)) name = "thinking_budget_tokens";
    const fr_json *budget = fr_json_get(request, name);
    int64_t tokens = plan->reasoning_budget;
    if (budget && (!fr_json_integer(budget, &tokens) || tokens < -1 || tokens > INT32_MAX))
        return refuse(error, "%s must be a count, or -1 for no limit", name);
    plan->reasoning_budget = (int32_t)tokens;
    return FR_OK;
}

fr_status fr_plan_read(fr_arena *arena, const fr_json *request, fr_plan *plan, fr_error *error)
{
    FR_TRY(read_tools(arena, request, plan, error));
    FR_TRY(fr_constraint_read(request, &plan->constraint, error));
    return read_reasoning(request, plan, error);
}
