#include "format/ollama/go_template.h"

#include <string.h>

#include "base/alloc.h"
#include "base/json.h"

#define SPACES " \t\r\n"

enum { MOST_NESTING = 64, MOST_WORDS = 4096, LONGEST_QUOTE = 80 };

typedef struct span {
    const char *start;
    size_t size;
} span;

/* Some text, and the action that follows it. The last has no action. */
typedef struct piece {
    span text;
    span action;
} piece;

static span trim(span s, bool left, bool right)
{
    while (left && s.size && strchr(SPACES, *s.start)) s.start++, s.size--;
    while (right && s.size && strchr(SPACES, s.start[s.size - 1])) s.size--;
    return s;
}

/* `*at` is NULL after the last. */
static piece next_piece(const char **at)
{
    const char *open = strstr(*at, "{{"), *close = open ? strstr(open + 2, "}}") : NULL;
    piece p = {.text = {*at, close ? (size_t)(open - *at) : strlen(*at)}};
    *at = NULL;
    if (!close) return p;
    const char *inner = open + 2;
    const bool trims_before = *inner == '-', trims_after = close > inner + 1 && close[-1] == '-';
    p.text = trim(p.text, false, trims_before);
    p.action = (span){inner + trims_before, (size_t)(close - inner) - trims_before - trims_after};
    p.action = trim(p.action, true, true);
    *at = close + 2 + (trims_after ? strspn(close + 2, SPACES) : 0);
    return p;
}

static bool take(span *action, const char *word)
{
    const size_t size = strlen(word);
    if (action->size < size || memcmp(action->start, word, size) != 0 ||
        (action->size > size && !strchr(SPACES, action->start[size])))
        return false;
    *action = trim((span){action->start + size, action->size - size}, true, false);
    return true;
}

/* ---- Translating ---- */

/* Its name in Jinja, or NULL. A chat has no suffix. */
static const char *take_field(span *action)
{
    static const char *const FIELDS[][2] = {
        {".System", "system"}, {".Prompt", "prompt"}, {".Response", "response"}, {".Suffix", "''"}};
    if (action->size && *action->start == '$') action->start++, action->size--;
    for (size_t i = 0; i < FR_COUNT_OF(FIELDS); i++) {
        if (take(action, FIELDS[i][0])) return FIELDS[i][1];
    }
    return NULL;
}

static bool put_condition(span action, const char *keyword, fr_buffer *out)
{
    const char *joint = take(&action, "and") ? " and " : take(&action, "or") ? " or " : NULL;
    fr_buffer_printf(out, "{%% %s %s", keyword, !joint && take(&action, "not") ? "not " : "");
    for (const char *field; (field = take_field(&action)) != NULL;) {
        fr_buffer_printf(out, "%s%s", field, action.size && joint ? joint : " %}");
        if (!action.size || !joint) return !action.size;
    }
    return false;
}

/* Ollama joins the neighbouring messages of one role, renders each exchange, and cuts the last one
 * after .Response. */
static const char EXCHANGES[] =
    "{% set x = namespace(system='', prompt='', response='', role='') %}"
    "{% for m in messages %}"
    "{% if m.role != x.role and ((m.role == 'user' and x.response) or"
    " (m.role == 'system' and (x.prompt or x.response))) %}"
    "{{ exchange(x.system, x.prompt, x.response, true) }}"
    "{% set x.system = '' %}{% set x.prompt = '' %}{% set x.response = '' %}"
    "{% endif %}"
    "{% set gap = '\\n\\n' if m.role == x.role else '' %}"
    "{% if m.role == 'system' %}{% set x.system = x.system + gap + m.content %}"
    "{% elif m.role == 'user' %}{% set x.prompt = x.prompt + gap + m.content %}"
    "{% elif m.role == 'assistant' %}{% set x.response = x.response + gap + m.content %}"
    "{% else %}{{ raise_exception('there is no role ' + m.role) }}{% endif %}"
    "{% set x.role = m.role %}"
    "{% endfor %}"
    "{{ exchange(x.system, x.prompt, x.response, x.response and not add_generation_prompt) }}";

bool fr_go_template_translate(const char *go, fr_buffer *jinja)
{
    size_t depth = 0;
    bool has_responded = false;
    fr_buffer_puts(jinja, "{% macro exchange(system, prompt, response, is_whole) %}");
    for (const char *at = go; at;) {
        piece p = next_piece(&at);
        const char *end = has_responded ? " if is_whole }}" : " }}", *field;
        if (p.text.size) {
            fr_buffer_puts(jinja, "{{ ");
            fr_json_write_string(jinja, p.text.start, p.text.size);
            fr_buffer_puts(jinja, end);
        }
        if (!at || strncmp(p.action.start, "/*", 2) == 0) continue;
        if (take(&p.action, "if")) {
            if (++depth > MOST_NESTING || !put_condition(p.action, "if", jinja)) return false;
        } else if (depth && take(&p.action, "else")) {
            if (!p.action.size) fr_buffer_puts(jinja, "{% else %}");
            if (p.action.size &&
                (!take(&p.action, "if") || !put_condition(p.action, "elif", jinja)))
                return false;
        } else if (depth && take(&p.action, "end")) {
            fr_buffer_puts(jinja, "{% endif %}");
            depth--;
        } else if ((field = take_field(&p.action)) != NULL && !p.action.size) {
            fr_buffer_printf(jinja, "{{ %s%s", field, end);
            has_responded |= strcmp(field, "response") == 0;
        } else {
            return false;
        }
    }
    fr_buffer_printf(jinja, "%s{%% endmacro %%}%s", has_responded ? "" : "{{ response }}",
                     EXCHANGES);
    return depth == 0;
}

/* ---- Comparing ---- */

static bool holds(span s, const char *word)
{
    return memmem(s.start, s.size, word, strlen(word)) != NULL;
}

static bool is_special_case(span condition)
{
    return !take(&condition, "or") &&
           (holds(condition, "ool") || holds(condition, "hink") || holds(condition, "Suffix"));
}

static bool is_letter(char c)
{
    return (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z') || (c & 0x80);
}

/* A role's name may come from the message, and "s" from eos_token. */
static bool is_written(span word, const char *jinja)
{
    static const char *const ANYWAY[] = {"system", "user", "assistant", "s"};
    for (size_t i = 0; i < FR_COUNT_OF(ANYWAY); i++) {
        if (take(&word, ANYWAY[i])) return true;
    }
    return memmem(jinja, strlen(jinja), word.start, word.size) != NULL;
}

const char *fr_go_template_find_extra(const char *go, const char *jinja, size_t *size)
{
    size_t depth = 0, special_from = 0,
           words = 0; /* the depth at which a special case began, or 0 */
    for (const char *at = go; at;) {
        piece p = next_piece(&at);
        const char *end = p.text.start + p.text.size;
        for (const char *c = p.text.start; !special_from && c < end; c++) {
            span word = {c, 0};
            while (c < end && is_letter(*c)) c++, word.size++;
            if (!word.size || (++words <= MOST_WORDS && is_written(word, jinja))) continue;
            *size = FR_MIN(strcspn(word.start, "\r\n"), (size_t)(end - word.start));
            *size = FR_MIN(*size, LONGEST_QUOTE);
            return word.start;
        }
        const bool is_else = take(&p.action, "else"), is_end = take(&p.action, "end");
        if ((is_else || is_end) && special_from == depth) special_from = 0;
        const bool opens =
            take(&p.action, "if") || take(&p.action, "range") || take(&p.action, "with");
        depth += opens && !is_else;
        depth -= is_end && depth;
        if (opens && !special_from && is_special_case(p.action)) special_from = depth;
    }
    return NULL;
}
