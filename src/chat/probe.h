/* probe.h - what a template would silently drop, found by rendering an invented conversation. */
#pragma once

#include "chat/render.h"

typedef enum fr_template_probe {
    FR_PROBE_TOOLS,
    FR_PROBE_CALL,
    FR_PROBE_RESULT,
    FR_PROBE_FIRST_SYSTEM,
    FR_PROBE_LATE_SYSTEM,
    FR_PROBE_OVERRULED_SYSTEM,    /* the first, when there is a later one */
    FR_PROBE_SYSTEM_IN_TOOL_LOOP, /* the first, when a result comes last */
    FR_PROBE_THINKING_FIELD,
    FR_PROBE_THINKING_PART,
} fr_template_probe;

/* Asks the template that `job` will use. A refusal counts as not printing. */
bool fr_template_prints(jinja_vm *vm, const fr_rendering *job, fr_template_probe what);
