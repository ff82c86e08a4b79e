#include "chat/calls/answer_grammar.h"

#include <assert.h>
#include <pthread.h>
#include <string.h>

#include "base/c_locale.h"
#include "base/quota.h"
#include "chat/calls/raw_syntax.h"
#include "grammar/compose.h"
#include "grammar/schema/schema.h"
#include "tokenizer/tokenizer.h"

enum { BYTES_PER_TOKEN = 4, FEW_STATES = 16 };

/* ---- Warnings ---- */

FR_PRINTF(2, 3) static void add_warning(fr_grammar_warnings *warnings, const char *format, ...)
{
    if (warnings->count == FR_MAX_WARNINGS) {
        warnings->items[FR_MAX_WARNINGS - 1] = "more of the tools' schemas is not enforced";
        return;
    }
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    fr_c_vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    const char *copy = fr_arena_text(&warnings->arena, text, strlen(text));
    if (copy) warnings->items[warnings->count++] = copy;
    warnings->failed |= !copy;
}

typedef struct listener {
    const fr_tool *tool;
    fr_grammar_warnings *warnings;
} listener;

static void warn_of_tool(void *user, const char *sentence)
{
    const listener *l = user;
    add_warning(l->warnings, "tool '%s': %s", l->tool->name, sentence);
}

/* ---- The answer ---- */

typedef struct composer {
    const fr_chat_plan *plan;
    const fr_tokenizer *tokenizer;
    fr_grammar_builder *builder;
    fr_rigour rigour; /* for the tools that are not strict */
    bool steered;
    fr_grammar_warnings *warnings;
} composer;

static fr_symbol pattern(const composer *c, const char *text)
{
    return fr_symbol_terminal(c->builder, fr_pattern_expr(c->builder, text, NULL));
}

static fr_symbol optional(const composer *c, fr_symbol symbol)
{
    return fr_symbol_repeat(c->builder, symbol, 0, 1);
}

/* ---- Reasoning ---- */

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

/* A block of reasoning, from inside. */
typedef struct block {
    fr_symbol closed;
    fr_symbol unclosed; /* what may stand before a call, with no closing marker */
} block;

/* Up to the budget of tokens that end neither the reasoning nor the answer. */
static fr_status counted_tokens(const composer *c, fr_token close, block *made, fr_error *error)
{
    size_t count;
    const fr_token *ends = fr_tokenizer_end_tokens(c->tokenizer, &count);
    fr_range *ids = fr_alloc(count + 1, sizeof *ids);
    if (!ids) return fr_fail_memory(error);
    ids[0] = (fr_range){(uint32_t)close, (uint32_t)close};
    for (size_t i = 0; i < count; i++)
        ids[i + 1] = (fr_range){(uint32_t)ends[i], (uint32_t)ends[i]};
    fr_grammar_builder *b = c->builder;
    const uint32_t budget = (uint32_t)c->plan->reasoning_budget;
    const fr_symbol other = fr_symbol_tokens(b, ids, count + 1, true);
    made->closed =
        FR_SEQUENCE(b, fr_symbol_repeat(b, other, 0, budget), fr_symbol_tokens(b, ids, 1, false));
    made->unclosed = budget ? fr_symbol_repeat(b, other, 0, budget - 1) : FR_SYMBOL_NOTHING;
    fr_free(ids);
    return FR_OK;
}

/* A call must begin within the budget. */
static fr_status reasoning_block(const composer *c, block *made, fr_error *error)
{
    fr_grammar_builder *b = c->builder;
    const fr_reasoning_markers *markers = c->plan->format->reasoning;
    const int32_t budget = c->plan->reasoning_budget;
    const fr_expr close = fr_expr_text(b, markers->close), byte = fr_expr_byte_range(b, 0, 255);
    fr_expr thought = fr_expr_without(b, close), lead = thought;
    if (budget >= 0) {
        const uint32_t bytes =
            (uint32_t)FR_MIN(budget, INT32_MAX / BYTES_PER_TOKEN) * BYTES_PER_TOKEN;
        lead =
            bytes ? fr_expr_and(b, lead, fr_expr_repeat(b, byte, 0, bytes - 1)) : FR_EXPR_NOTHING;
        thought = fr_expr_and(b, thought, fr_expr_repeat(b, byte, 0, bytes));
    }
    *made = (block){fr_symbol_terminal(b, fr_expr_concat(b, thought, close)),
                    fr_symbol_terminal(b, lead)};
    fr_token token = -1;
    if (budget >= 0 && c->tokenizer) FR_TRY(find_marker(c, markers->close, &token, error));
    if (token >= 0) FR_TRY(counted_tokens(c, token, made, error));
    made->closed = FR_SEQUENCE(b, made->closed, pattern(c, markers->after));
    return FR_OK;
}

/* ---- Calls and text ---- */

/* A strict tool is enforced whole or refused, whatever the rigour is. */
static fr_status argument_grammar(const composer *c, const fr_tool *tool,
                                  fr_argument_symbols *symbols, fr_error *error)
{
    fr_raw_syntax syntax;
    fr_arguments_options options = {.one_line = c->steered,
                                    .rigour = tool->strict ? FR_RIGOUR_STRICT : c->rigour,
                                    .warn = warn_of_tool,
                                    .user = &(listener){tool, c->warnings}};
    if (c->plan->format->syntax != FR_ARGUMENTS_JSON) {
        syntax = fr_raw_syntax_of(c->builder, c->plan->format, tool);
        options.raw = &syntax;
    }
    const fr_status status =
        fr_schema_compile_arguments(c->builder, tool->parameters, options, symbols, error);
    if (status != FR_OK && status != FR_ERR_MEMORY)
        fr_error_prefix(error, "%stool '%s'", tool->strict ? "strict " : "", tool->name);
    return c->warnings->failed ? fr_fail_memory(error) : status;
}

/* A pattern inside a call. */
static fr_symbol spaced(const composer *c, const char *text, fr_expr name)
{
    const fr_pattern_fillers fillers = {.name = name, .as_written = c->steered};
    return fr_symbol_terminal(c->builder, fr_pattern_expr(c->builder, text, &fillers));
}

/* A first call that lacks the trigger is free text until its head is whole, which is too late to
 * steer that. */
static fr_symbol unmarked(const composer *c, const char *head, fr_expr name)
{
    fr_grammar_builder *b = c->builder;
    const fr_call_format *format = c->plan->format;
    const fr_expr any =
        fr_expr_concat(b, fr_pattern_expr(b, format->open, NULL),
                       fr_pattern_expr(b, head, &(fr_pattern_fillers){.name = name}));
    const fr_expr marked =
        fr_expr_concat(b, fr_pattern_expr(b, format->trigger, NULL), FR_EXPR_ANYTHING);
    return fr_symbol_terminal(b, fr_expr_and(b, any, fr_expr_not(b, marked)));
}

/* A call without its tail. */
static fr_symbol call_of(const composer *c,
                         fr_symbol (*head)(const composer *, const char *, fr_expr), fr_expr name,
                         fr_symbol arguments)
{
    fr_grammar_builder *b = c->builder;
    const fr_call_format *format = c->plan->format;
    const fr_symbol named = FR_SEQUENCE(b, head(c, format->head, name), arguments);
    if (!format->unnamed_head) return named;
    return FR_CHOICE(b, named,
                     FR_SEQUENCE(b, head(c, format->unnamed_head, name), arguments,
                                 spaced(c, format->late_name, name)));
}

/* `aside` gets what the reader of tagged values needs (readings.h). Whitespace between calls is
 * never steered, since the choice to make another hangs on it. */
static fr_status calls(const composer *c, fr_symbol *symbol, fr_symbol *aside, fr_error *error)
{
    fr_grammar_builder *b = c->builder;
    const fr_call_format *format = c->plan->format;
    const size_t count = c->plan->tools.count;
    const size_t unmarked_count = c->steered && !c->plan->must_call ? count : 0;
    fr_symbol *each = fr_alloc(2 * count + unmarked_count, sizeof *each);
    if (!each) return fr_fail_memory(error);
    fr_symbol *as_json = each + count, *each_unmarked = as_json + count;
    fr_status status = FR_OK;
    for (size_t i = 0; i < count && status == FR_OK; i++) {
        const fr_tool *tool = &c->plan->tools.items[i];
        const fr_expr name = fr_expr_text(b, tool->name);
        fr_argument_symbols arguments = {0};
        status = argument_grammar(c, tool, &arguments, error);
        as_json[i] = FR_SEQUENCE(b, fr_symbol_terminal(b, name), arguments.json);
        each[i] = call_of(c, spaced, name, arguments.written);
        if (unmarked_count) each_unmarked[i] = call_of(c, unmarked, name, arguments.written);
    }
    if (status == FR_OK) {
        *aside = fr_symbol_choice(b, as_json, count);
        const fr_symbol call = fr_symbol_choice(b, each, count);
        const fr_symbol tail = spaced(c, format->tail, FR_EXPR_NOTHING);
        const fr_symbol first =
            FR_CHOICE(b, FR_SEQUENCE(b, spaced(c, format->open, FR_EXPR_NOTHING), call),
                      fr_symbol_choice(b, each_unmarked, unmarked_count));
        const fr_symbol more = FR_SEQUENCE(b, pattern(c, format->separator), call, tail);
        /* Without the last gap, a newline after a call would commit the model to another. */
        *symbol = FR_SEQUENCE(b, first, tail,
                              fr_symbol_repeat(b, more, 0, c->plan->parallel ? FR_UNBOUNDED : 0),
                              pattern(c, format->close), pattern(c, GAP));
    }
    fr_free(each);
    return status;
}

/* A call, as far as its arguments. */
static fr_expr call_head(const composer *c)
{
    fr_grammar_builder *b = c->builder;
    const fr_chat_plan *plan = c->plan;
    const size_t known = plan->tools.count + plan->barred;
    fr_pattern_fillers any = {.name = FR_EXPR_NOTHING};
    for (size_t i = 0; i < known; i++)
        any.name = fr_expr_or(b, any.name, fr_expr_text(b, plan->tools.items[i].name));
    fr_expr head = fr_pattern_expr(b, plan->format->head, &any);
    if (plan->format->unnamed_head)
        head = fr_expr_or(b, head, fr_pattern_expr(b, plan->format->unnamed_head, NULL));
    return fr_expr_concat(b, fr_pattern_expr(b, plan->format->open, NULL), head);
}

/* Whatever commits the model to a call. */
static fr_expr call_opening(const composer *c)
{
    if (c->plan->tools.count + c->plan->barred == 0) return FR_EXPR_NOTHING;
    return fr_expr_or(c->builder, fr_pattern_expr(c->builder, c->plan->format->trigger, NULL),
                      call_head(c));
}

/* Text that begins no call. Between two backticks, a call's marker is only spoken of. */
static fr_expr free_text(const composer *c)
{
    fr_grammar_builder *b = c->builder;
    if (c->plan->tools.count + c->plan->barred == 0) return FR_EXPR_ANYTHING;
    const fr_expr any = FR_EXPR_ANYTHING, tick = fr_expr_text(b, "`");
    const fr_expr trigger = fr_pattern_expr(b, c->plan->format->trigger, NULL);
    const fr_expr no_tick_before = fr_expr_not(b, fr_expr_concat(b, any, tick));
    const fr_expr no_tick_after = fr_expr_not(b, fr_expr_concat(b, tick, any));
    const fr_expr bare =
        fr_expr_or(b, fr_expr_concat(b, no_tick_before, fr_expr_concat(b, trigger, any)),
                   fr_expr_concat(b, any, fr_expr_concat(b, trigger, no_tick_after)));
    return fr_expr_and(b, fr_expr_not(b, bare), fr_expr_without(b, call_head(c)));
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

/* ---- The whole answer ---- */

/* How an answer may end inside its reasoning: with calls or, if it is free and began none, with
 * nothing. A model whose call does not fit must so close the block and call again. */
static fr_symbol ending_unclosed(const composer *c, const block *reasoning, fr_symbol called)
{
    fr_grammar_builder *b = c->builder;
    const fr_expr opening = call_opening(c);
    const fr_symbol with_calls = FR_SEQUENCE(b, reasoning->unclosed, called);
    if (c->plan->reasoning_budget >= 0) {
        /* If a call may begin with a space, the budget's last word could commit to one. */
        const fr_expr indented = fr_expr_concat(b, fr_expr_text(b, " "), FR_EXPR_ANYTHING);
        const fr_verdict marked =
            fr_expr_is_empty(b, fr_expr_and(b, opening, indented), FEW_STATES);
        return marked == FR_YES ? with_calls : FR_SYMBOL_NOTHING;
    }
    if (!fr_chat_plan_is_free(c->plan)) return with_calls;
    const fr_expr close = fr_expr_text(b, c->plan->format->reasoning->close);
    return FR_CHOICE(b, with_calls,
                     fr_symbol_terminal(b, fr_expr_without(b, fr_expr_or(b, close, opening))));
}

/* How many blocks of reasoning the model may open before its answer. Free text may hold more. */
static uint32_t blocks_to_open(const fr_chat_plan *plan)
{
    const bool only_one = plan->reasoning_budget >= 0 || plan->constraint.source;
    switch (plan->start) {
    case FR_START_FRESH:
        return !plan->reasons && !fr_chat_plan_is_free(plan) ? 0 : only_one ? 1 : FR_UNBOUNDED;
    case FR_START_REASONING: return only_one ? 0 : FR_UNBOUNDED;
    case FR_START_ANSWER: return only_one || !fr_chat_plan_is_free(plan) ? 0 : FR_UNBOUNDED;
    default: return 0;
    }
}

static fr_status compose(void *user, fr_composition *composition, fr_error *error)
{
    composer *c = user;
    const fr_chat_plan *plan = c->plan;
    fr_grammar_builder *b = c->builder = composition->builder;
    composition->spelled_specials = plan->special_text;

    fr_symbol called = FR_SYMBOL_NOTHING;
    if (plan->tools.count) FR_TRY(calls(c, &called, &composition->aside, error));
    if (!fr_chat_plan_checks_calls(plan)) called = FR_SYMBOL_NOTHING;
    const fr_expr open = fr_pattern_expr(b, plan->format->reasoning->open, NULL);
    const fr_expr opening = fr_expr_concat(b, fr_pattern_expr(b, GAP, NULL), open);

    fr_symbol answer = called;
    if (fr_chat_plan_is_free(plan)) {
        fr_expr text = free_text(c);
        if (plan->start != FR_START_TEXT)
            text =
                fr_expr_and(b, text, fr_expr_not(b, fr_expr_concat(b, opening, FR_EXPR_ANYTHING)));
        answer = FR_SEQUENCE(b, fr_symbol_terminal(b, text), optional(c, called));
    } else if (!plan->must_call || plan->grammar_has_calls) {
        FR_TRY(constrained_text(c, composition, &answer, error));
        answer = FR_CHOICE(b, answer, called);
    }

    composition->root = answer;
    const uint32_t blocks = blocks_to_open(plan);
    if (blocks == 0 && plan->start != FR_START_REASONING) return FR_OK;
    block reasoning;
    FR_TRY(reasoning_block(c, &reasoning, error));
    const fr_symbol opener = fr_symbol_terminal(b, opening);
    const fr_symbol unclosed = ending_unclosed(c, &reasoning, called);
    if (blocks > 0) {
        const fr_symbol whole = FR_SEQUENCE(b, opener, reasoning.closed);
        const fr_symbol earlier = fr_symbol_repeat(b, whole, 0, blocks == 1 ? 0 : FR_UNBOUNDED);
        answer = FR_CHOICE(b, FR_SEQUENCE(b, fr_symbol_repeat(b, whole, 0, blocks), answer),
                           FR_SEQUENCE(b, earlier, opener, unclosed));
    }
    composition->root = plan->start == FR_START_REASONING
                            ? FR_CHOICE(b, FR_SEQUENCE(b, reasoning.closed, answer), unclosed)
                            : answer;
    return FR_OK;
}

bool fr_chat_plan_needs_grammar(const fr_chat_plan *plan)
{
    const bool limited =
        plan->reasoning_budget >= 0 &&
        (plan->start == FR_START_REASONING || (plan->start == FR_START_FRESH && plan->reasons));
    return limited || plan->tools.count || plan->barred || fr_chat_plan_constrains_text(plan);
}

/* Tools that each compile may still pass a limit together. */
static fr_status compile_loosening(composer *c, fr_grammar **grammar, fr_error *error)
{
    const fr_tools *tools = &c->plan->tools;
    bool may_loosen = false;
    for (size_t i = 0; i < tools->count; i++) may_loosen |= !tools->items[i].strict;
    for (c->rigour = FR_RIGOUR_USUAL;; c->rigour++) {
        c->warnings->count = 0;
        const fr_status status = fr_grammar_compose(c->tokenizer, compose, c, NULL, grammar, error);
        if (status != FR_ERR_LIMIT || !may_loosen || c->rigour == FR_RIGOUR_NONE) return status;
    }
}

/* Steering only saves time, so no request fails for it. */
static fr_status compile_plan(const fr_chat_plan *plan, const fr_tokenizer *tokenizer,
                              fr_cached_grammar *made, fr_error *error)
{
    composer c = {.plan = plan, .tokenizer = tokenizer, .warnings = &made->warnings};
    FR_TRY(compile_loosening(&c, &made->grammar, error));
    if (!plan->steered) return FR_OK;
    fr_grammar_warnings repeated = {0};
    c.warnings = &repeated;
    c.steered = true;
    const fr_status status = fr_grammar_compose(tokenizer, compose, &c, NULL, &made->steered, NULL);
    fr_arena_free(&repeated.arena);
    return status == FR_ERR_MEMORY ? fr_fail_memory(error) : FR_OK;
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

/* Appends bytes that are equal only for plans of one chat that have the same grammar. */
static void write_key(const fr_chat_plan *plan, fr_buffer *key)
{
    fr_buffer_printf(key, "%s %d %d %d %d %d %d %d %d %d ", plan->format->name, (int)plan->start,
                     plan->reasoning_budget, plan->reasons, plan->must_call, plan->parallel,
                     plan->special_text, plan->grammar_has_calls, plan->steered,
                     (int)plan->constraint.kind);
    write_value(key, plan->constraint.schema);
    write_value(key, plan->constraint.source);
    for (size_t i = 0; i < plan->tools.count; i++) {
        write_text(key, plan->tools.items[i].name, strlen(plan->tools.items[i].name));
        write_value(key, plan->tools.items[i].parameters);
        fr_buffer_putc(key, plan->tools.items[i].strict ? 's' : '-');
    }
    for (size_t i = plan->tools.count; i < plan->tools.count + plan->barred; i++)
        fr_buffer_printf(key, "\n%s", plan->tools.items[i].name);
}

/* ---- The cache ---- */

enum { CAPACITY = 8, MAX_KEY_BYTES = 1 << 20 };

struct fr_grammar_cache {
    const fr_tokenizer *tokenizer;
    pthread_mutex_t lock;
    fr_cached_grammar *recent[CAPACITY]; /* the latest first, then NULLs */
};

fr_grammar_cache *fr_grammar_cache_create(const fr_tokenizer *tokenizer)
{
    fr_grammar_cache *cache = fr_alloc_zeroed(1, sizeof *cache);
    if (!cache) return NULL;
    cache->tokenizer = tokenizer;
    pthread_mutex_init(&cache->lock, NULL);
    return cache;
}

void fr_grammar_cache_free(fr_grammar_cache *cache)
{
    if (!cache) return;
    for (size_t i = 0; i < CAPACITY; i++) fr_cached_grammar_release(cache->recent[i]);
    pthread_mutex_destroy(&cache->lock);
    fr_free(cache);
}

void fr_cached_grammar_release(fr_cached_grammar *cached)
{
    if (!cached) return;
    assert(cached->holders > 0);
    if (--cached->holders > 0) return;
    fr_grammar_free(cached->grammar);
    fr_grammar_free(cached->steered);
    fr_arena_free(&cached->warnings.arena);
    fr_buffer_free(&cached->key);
    fr_free(cached);
}

/* Puts `entry` first, and returns the one that was at `place`. */
static fr_cached_grammar *promote(fr_grammar_cache *cache, size_t place, fr_cached_grammar *entry)
{
    fr_cached_grammar *displaced = cache->recent[place];
    for (size_t i = place; i > 0; i--) cache->recent[i] = cache->recent[i - 1];
    cache->recent[0] = entry;
    entry->holders++;
    return displaced;
}

static fr_cached_grammar *find(fr_grammar_cache *cache, const fr_buffer *key)
{
    fr_cached_grammar *found = NULL;
    pthread_mutex_lock(&cache->lock);
    for (size_t i = 0; i < CAPACITY && cache->recent[i] && !found; i++) {
        const fr_buffer *its = &cache->recent[i]->key;
        if (its->size == key->size && memcmp(its->data, key->data, key->size) == 0)
            found = promote(cache, i, cache->recent[i]);
    }
    pthread_mutex_unlock(&cache->lock);
    return found;
}

/* Forgets the oldest, and any more that no longer fit in `room`. */
static void keep(fr_grammar_cache *cache, fr_cached_grammar *entry, size_t room)
{
    if (entry->key.size > MAX_KEY_BYTES || entry->bytes > room) return;
    fr_cached_grammar *forgotten[CAPACITY] = {0};
    pthread_mutex_lock(&cache->lock);
    forgotten[0] = promote(cache, CAPACITY - 1, entry);
    size_t total = entry->bytes;
    for (size_t i = 1; i < CAPACITY && cache->recent[i]; i++) {
        total += cache->recent[i]->bytes;
        if (total <= room) continue;
        forgotten[i] = cache->recent[i];
        cache->recent[i] = NULL;
    }
    pthread_mutex_unlock(&cache->lock);
    fr_quota *outer = fr_quota_enter(NULL); /* they were never this request's */
    for (size_t i = 0; i < CAPACITY; i++) fr_cached_grammar_release(forgotten[i]);
    fr_quota_enter(outer);
}

/* Compiling holds no lock. Two threads may then compile the same plan, which costs only time. */
fr_status fr_grammar_cache_get(fr_grammar_cache *cache, uint64_t owner, const fr_chat_plan *plan,
                               fr_cached_grammar **cached, fr_error *error)
{
    *cached = NULL;
    const fr_quota *quota = fr_quota_current();
    const size_t held = quota ? quota->held : 0;
    fr_cached_grammar *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->holders = 1;
    fr_buffer_append(&made->key, &owner, sizeof owner);
    write_key(plan, &made->key);
    fr_status status = made->key.failed ? fr_fail_memory(error) : FR_OK;
    if (status == FR_OK) *cached = find(cache, &made->key);
    if (status == FR_OK && !*cached) status = compile_plan(plan, cache->tokenizer, made, error);
    if (status != FR_OK || *cached) {
        fr_cached_grammar_release(made);
        return status;
    }
    if (quota && quota->held > held) made->bytes = quota->held - held;
    keep(cache, made, fr_quota_cache_room(quota, SIZE_MAX));
    *cached = made;
    return FR_OK;
}
