#include "chat/answer_grammar.h"

#include "chat/argument_grammar.h"
#include "chat/pattern.h"
#include "grammar/compose.h"
#include "grammar/schema/schema.h"
#include "tokenizer/tokenizer.h"

enum { BYTES_PER_TOKEN = 4 };

typedef struct composer {
    const fr_plan *plan;
    const fr_tokenizer *tokenizer;
    fr_builder *builder;
    bool loose; /* hold arguments to their types alone */
} composer;

static fr_symbol pattern(const composer *c, const char *text)
{
    return fr_symbol_terminal(c->builder, fr_pattern_expr(c->builder, text, NULL));
}

static fr_symbol optional(const composer *c, fr_symbol symbol)
{
    return fr_symbol_repeat(c->builder, symbol, 0, 1);
}

static bool is_free(const fr_plan *plan)
{
    return !plan->must_call && !fr_plan_constrains_text(plan);
}

/* ---- Reasoning ---- */

static bool may_reason(const fr_plan *plan)
{
    return plan->start == FR_START_REASONING ||
           (plan->start == FR_START_FRESH && (plan->reasons || is_free(plan)));
}

/* The one token that spells the marker, or -1. */
static fr_status find_marker(const composer *c, const char *marker, fr_token *token,
                             fr_error *error)
{
    fr_tokens tokens;
    FR_TRY(fr_tokenize(c->tokenizer, marker, strlen(marker), FR_TOKENIZE_PARSE_SPECIAL, &tokens,
                       error));
    *token = tokens.count == 1 ? tokens.ids[0] : -1;
    fr_tokens_free(&tokens);
    return FR_OK;
}

/* Up to the budget of tokens that end neither the reasoning nor the answer, and then `close`. */
static fr_status counted_tokens(const composer *c, fr_token close, fr_symbol *block,
                                fr_error *error)
{
    size_t count;
    const fr_token *ends = fr_tokenizer_end_tokens(c->tokenizer, &count);
    fr_range *ids = fr_alloc(count + 1, sizeof *ids);
    if (!ids) return fr_fail_memory(error);
    ids[0] = (fr_range){(uint32_t)close, (uint32_t)close};
    for (size_t i = 0; i < count; i++)
        ids[i + 1] = (fr_range){(uint32_t)ends[i], (uint32_t)ends[i]};
    fr_builder *b = c->builder;
    const fr_symbol other = fr_symbol_tokens(b, ids, count + 1, true);
    *block = FR_SEQUENCE(b, fr_symbol_repeat(b, other, 0, (uint32_t)c->plan->reasoning_budget),
                         fr_symbol_tokens(b, ids, 1, false));
    fr_free(ids);
    return FR_OK;
}

/* From inside a block of reasoning to the end of the output. */
static fr_status reasoning_then(const composer *c, fr_symbol answer, fr_symbol *rest,
                                fr_error *error)
{
    fr_builder *b = c->builder;
    const fr_reasoning_markers *markers = c->plan->format->reasoning;
    const int32_t budget = c->plan->reasoning_budget;
    const fr_expr close = fr_expr_text(b, markers->close);
    fr_expr thought = fr_expr_without(b, close);
    if (budget >= 0) {
        const uint32_t bytes = (uint32_t)FR_MIN(budget, INT32_MAX / BYTES_PER_TOKEN);
        const fr_expr byte = fr_expr_byte_range(b, 0, 255);
        thought = fr_expr_and(b, thought, fr_expr_repeat(b, byte, 0, bytes * BYTES_PER_TOKEN));
    }
    fr_symbol block = fr_symbol_terminal(b, fr_expr_concat(b, thought, close));
    fr_token token = -1;
    if (budget >= 0 && c->tokenizer) FR_TRY(find_marker(c, markers->close, &token, error));
    if (token >= 0) FR_TRY(counted_tokens(c, token, &block, error));

    *rest = FR_SEQUENCE(b, block, pattern(c, markers->after), answer);
    if (is_free(c->plan) && budget < 0) *rest = FR_CHOICE(b, *rest, fr_symbol_terminal(b, thought));
    return FR_OK;
}

/* ---- Calls and text ---- */

static fr_status calls(const composer *c, fr_symbol *symbol, fr_error *error)
{
    fr_builder *b = c->builder;
    const fr_call_format *format = c->plan->format;
    fr_symbol *each = fr_alloc(c->plan->tools.count, sizeof *each);
    if (!each) return fr_fail_memory(error);
    fr_status status = FR_OK;
    for (size_t i = 0; i < c->plan->tools.count && status == FR_OK; i++) {
        const fr_tool *tool = &c->plan->tools.items[i];
        const fr_fillers fillers = {.name = fr_expr_text(b, tool->name)};
        fr_symbol arguments = FR_SYMBOL_NOTHING;
        status = fr_argument_grammar(b, format, tool, c->loose, &arguments, error);
        each[i] = FR_SEQUENCE(b, fr_symbol_terminal(b, fr_pattern_expr(b, format->head, &fillers)),
                              arguments);
    }
    if (status == FR_OK) {
        const fr_symbol call = FR_SEQUENCE(b, fr_symbol_choice(b, each, c->plan->tools.count),
                                           pattern(c, format->tail));
        const fr_symbol more = FR_SEQUENCE(b, pattern(c, format->separator), call);
        /* Without the last gap, a newline after a call would commit the model to another. */
        *symbol = FR_SEQUENCE(b, pattern(c, format->open), call,
                              fr_symbol_repeat(b, more, 0, c->plan->parallel ? FR_UNBOUNDED : 0),
                              pattern(c, format->close), pattern(c, GAP));
    }
    fr_free(each);
    return status;
}

/* Any text in which no call begins. */
static fr_expr free_text(const composer *c)
{
    fr_builder *b = c->builder;
    const fr_plan *plan = c->plan;
    if (plan->tools.count == 0) return FR_EXPR_ANYTHING;
    fr_fillers any = {.name = FR_EXPR_NOTHING};
    for (size_t i = 0; i < plan->tools.count; i++)
        any.name = fr_expr_or(b, any.name, fr_expr_text(b, plan->tools.items[i].name));
    const fr_expr opening = fr_expr_concat(b, fr_pattern_expr(b, plan->format->open, NULL),
                                           fr_pattern_expr(b, plan->format->head, &any));
    return fr_expr_without(b,
                           fr_expr_or(b, fr_pattern_expr(b, plan->format->trigger, NULL), opening));
}

static fr_status constrained_text(const composer *c, fr_composition *composition, fr_symbol *text,
                                  fr_error *error)
{
    const fr_constraint *given = &c->plan->constraint;
    const fr_status status = given->schema
                                 ? fr_schema_compile(c->builder, given->schema, NULL, text, error)
                                 : fr_compose_source(composition, given->kind, given->source->text,
                                                     given->source->count, text, error);
    if (status != FR_OK) fr_error_prefix(error, "%s", given->field);
    const fr_call_format *format = c->plan->format;
    if (status != FR_OK || c->plan->start == FR_START_TEXT) return status;
    *text = FR_SEQUENCE(c->builder, pattern(c, format->text_open), *text,
                        optional(c, pattern(c, format->text_close)));
    return FR_OK;
}

static fr_status compose(void *user, fr_composition *composition, fr_error *error)
{
    composer *c = user;
    const fr_plan *plan = c->plan;
    fr_builder *b = c->builder = composition->builder;
    composition->spelled_specials = plan->special_text;

    /* A grammar of the caller's own stands for the calls too. */
    fr_symbol called = FR_SYMBOL_NOTHING;
    if (plan->tools.count && !plan->constraint.source) FR_TRY(calls(c, &called, error));
    const fr_expr open = fr_pattern_expr(b, plan->format->reasoning->open, NULL);
    const fr_expr opening = fr_expr_concat(b, fr_pattern_expr(b, GAP, NULL), open);

    fr_symbol answer = called, direct = called; /* after reasoning, and without it */
    if (is_free(plan)) {
        const fr_expr text = free_text(c);
        const fr_expr reasoned = fr_expr_concat(b, opening, FR_EXPR_ANYTHING);
        const fr_expr unreasoned = fr_expr_and(b, text, fr_expr_not(b, reasoned));
        answer = FR_SEQUENCE(b, fr_symbol_terminal(b, text), optional(c, called));
        direct = FR_SEQUENCE(b, fr_symbol_terminal(b, unreasoned), optional(c, called));
    } else if (!plan->must_call || plan->constraint.source) {
        FR_TRY(constrained_text(c, composition, &answer, error));
        answer = direct = FR_CHOICE(b, answer, called);
    }

    composition->root = answer;
    if (!may_reason(plan)) return FR_OK;
    FR_TRY(reasoning_then(c, answer, &composition->root, error));
    if (plan->start == FR_START_FRESH)
        composition->root =
            FR_CHOICE(b, direct, FR_SEQUENCE(b, fr_symbol_terminal(b, opening), composition->root));
    return FR_OK;
}

bool fr_plan_needs_grammar(const fr_plan *plan)
{
    const bool limited =
        plan->reasoning_budget >= 0 &&
        (plan->start == FR_START_REASONING || (plan->start == FR_START_FRESH && plan->reasons));
    return limited || plan->tools.count || fr_plan_constrains_text(plan);
}

fr_status fr_plan_compile(const fr_plan *plan, const fr_tokenizer *tokenizer, fr_grammar **grammar,
                          fr_error *error)
{
    composer c = {.plan = plan, .tokenizer = tokenizer};
    const fr_status status = fr_grammar_compose(tokenizer, compose, &c, grammar, error);
    if (status == FR_OK || status == FR_ERR_MEMORY || plan->tools.count == 0) return status;
    c.loose = true;
    return fr_grammar_compose(tokenizer, compose, &c, grammar, error);
}

/* ---- Keys ---- */

static void write_text(fr_buffer *key, const char *text, size_t size)
{
    fr_buffer_append(key, &size, sizeof size);
    fr_buffer_append(key, text, size);
}

static void write_value(fr_buffer *key, const fr_json *value)
{
    fr_buffer_putc(key, (char)(value ? 'a' + value->kind * 2 + value->boolean : '-'));
    if (!value || value->kind <= FR_JSON_BOOL) return;
    if (value->kind <= FR_JSON_STRING) {
        write_text(key, value->text, value->count);
        return;
    }
    fr_buffer_append(key, &value->count, sizeof value->count);
    for (size_t i = 0; i < value->count; i++) {
        if (value->kind == FR_JSON_OBJECT)
            write_text(key, value->members[i].key, value->members[i].key_size);
        write_value(key,
                    value->kind == FR_JSON_OBJECT ? &value->members[i].value : value->items + i);
    }
}

void fr_plan_write_key(const fr_plan *plan, fr_buffer *key)
{
    fr_buffer_printf(key, "%s %d %d %d %d %d %d %d ", plan->format->name, (int)plan->start,
                     plan->reasoning_budget, plan->reasons, plan->must_call, plan->parallel,
                     plan->special_text, (int)plan->constraint.kind);
    write_value(key, plan->constraint.schema);
    write_value(key, plan->constraint.source);
    for (size_t i = 0; i < plan->tools.count; i++) {
        write_text(key, plan->tools.items[i].name, strlen(plan->tools.items[i].name));
        write_value(key, plan->tools.items[i].parameters);
    }
}
