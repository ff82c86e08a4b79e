/* plan.h - what one answer may hold. The grammar enforces it and the reply's reader expects it. */
#pragma once

#include "chat/calls/formats.h"
#include "chat/constraint.h"

/* Where the prompt leaves off. */
typedef enum fr_chat_start {
    FR_START_FRESH,     /* the model may open a block of reasoning */
    FR_START_REASONING, /* inside one */
    FR_START_ANSWER,    /* after one */
    FR_START_TEXT,      /* in the middle of the answer's text */
} fr_chat_start;

typedef struct fr_chat_plan {
    const fr_call_format *format;
    const fr_json *listed; /* an array of the tools to tell the model of, or NULL */
    fr_tools tools;        /* those that may be called */
    size_t barred;         /* how many more follow those, which the model knows of and may not */
    fr_constraint constraint;
    fr_chat_start start;
    int32_t reasoning_budget; /* or -1 */
    bool reasons;             /* the template knows of reasoning */
    bool grammar_has_calls;   /* the request's own grammar stands for the calls too */
    bool lazy;                /* that grammar, or its schema, waits for the request's triggers */
    bool steered;             /* calls are drawn only with the spacing that the template prints */
    bool must_call;
    bool parallel;
    bool special_text; /* some marker is a special token */
    bool reasoning_in_content;
} fr_chat_plan;

/* Reads what a request asks of its answer, over the defaults that `plan` holds. */
fr_status fr_chat_plan_read(fr_arena *arena, const fr_json *request, fr_chat_plan *plan,
                            fr_error *error);

static inline bool fr_chat_plan_constrains_text(const fr_chat_plan *plan)
{
    return plan->constraint.schema || plan->constraint.source;
}

static inline bool fr_chat_plan_is_free(const fr_chat_plan *plan)
{
    return !plan->must_call && !fr_chat_plan_constrains_text(plan);
}

/* Whether the answer's grammar spells out the tools' calls. */
static inline bool fr_chat_plan_checks_calls(const fr_chat_plan *plan)
{
    return plan->tools.count > 0 && !plan->grammar_has_calls;
}
