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

static bool holds(span s, const char *word)
{
    return memmem(s.start, s.size, word, strlen(word)) != NULL;
}

static bool is_letter(char c)
{
    return (c >= '0' && c <= '9') || ((c | ' ') >= 'a' && (c | ' ') <= 'z') || (c & 0x80);
}

/* How much of a text a message quotes, in whole characters. */
static size_t quoted_size(span text)
{
    size_t size = FR_MIN(text.size, LONGEST_QUOTE);
    while (size && (text.start[size] & 0xc0) == 0x80) size--;
    return size;
}

/* ---- Translating expressions. Each function is false for what it cannot translate. ---- */

typedef struct translator {
    fr_buffer *out;
    span rest; /* of the action */
    size_t nesting;
    bool has_responded;
    bool reads_messages;
} translator;

static span advance(translator *t, size_t size)
{
    const span taken = {t->rest.start, size};
    t->rest = (span){t->rest.start + size, t->rest.size - size};
    return taken;
}

static bool take_sign(translator *t, const char *sign)
{
    const bool has_it = t->rest.size >= strlen(sign) && !memcmp(t->rest.start, sign, strlen(sign));
    if (has_it) advance(t, strlen(sign));
    return has_it;
}

static span take_name(translator *t)
{
    size_t size = 0;
    for (const char *c = t->rest.start; size < t->rest.size; size++) {
        if ((!is_letter(c[size]) || (c[size] & 0x80)) && c[size] != '_') break;
    }
    return advance(t, size);
}

static bool is_at_end(translator *t)
{
    t->rest = trim(t->rest, true, false);
    return !t->rest.size || *t->rest.start == ')';
}

/* Go's escapes are Jinja's, so the text between the quotes is kept as it is. */
static bool take_string(translator *t, span *text)
{
    if (!take_sign(t, "\"")) return false;
    size_t size = 0;
    for (const char *c = t->rest.start; size < t->rest.size && c[size] != '"'; size++) {
        /* Go has no \%, and printf would part the two, leaving the backslash before a quote. */
        if (c[size] == '\\' && c[++size] == '%') return false;
    }
    if (size >= t->rest.size) return false;
    *text = advance(t, size);
    return take_sign(t, "\"");
}

/* Tools and reasoning are not among the fields: a template with those is left to its family's. */
static bool put_fields(translator *t)
{
    static const char *const FIELDS[] = {"Messages", "Response", "System", "Prompt",
                                         "Suffix",   "Role",     "Content"};
    while (take_sign(t, ".")) {
        span name = take_name(t);
        size_t i = 0;
        while (i < FR_COUNT_OF(FIELDS) && !take(&name, FIELDS[i])) i++;
        if (i == FR_COUNT_OF(FIELDS)) return false;
        t->reads_messages |= i == 0;
        t->has_responded |= i == 1;
        fr_buffer_printf(t->out, ".%s", FIELDS[i]);
    }
    return true;
}

static bool put_expression(translator *t);

static bool put_operand(translator *t)
{
    span text;
    if (is_at_end(t)) return false;
    if (*t->rest.start == '"') {
        if (!take_string(t, &text)) return false;
        fr_buffer_printf(t->out, "\"%.*s\"", (int)text.size, text.start);
    } else if (take_sign(t, "(")) {
        if (++t->nesting > MOST_NESTING || !put_expression(t) || !take_sign(t, ")")) return false;
        t->nesting--;
    } else if (take_sign(t, "$")) {
        text = take_name(t);
        fr_buffer_printf(t->out, "%s%.*s", text.size ? "go.v" : "root", (int)text.size, text.start);
    } else if (*t->rest.start == '.') {
        fr_buffer_puts(t->out, "dot");
    } else {
        if (take_sign(t, "-")) fr_buffer_putc(t->out, '-');
        text = take_name(t);
        fr_buffer_append(t->out, text.start, text.size);
        return text.size && (strspn(text.start, "0123456789") == text.size || take(&text, "true") ||
                             take(&text, "false"));
    }
    return put_fields(t);
}

static bool put_printf(translator *t)
{
    span format;
    if (!take_string(t, &format)) return false;
    for (const char *verb; (verb = memchr(format.start, '%', format.size)) != NULL;) {
        const size_t size = (size_t)(verb - format.start);
        fr_buffer_printf(t->out, "\"%.*s\" ~ ", (int)size, format.start);
        if (verb[1] != 's' || !put_operand(t)) return false;
        fr_buffer_puts(t->out, " ~ ");
        format = (span){verb + 2, format.size - size - 2};
    }
    fr_buffer_printf(t->out, "\"%.*s\"", (int)format.size, format.start);
    return true;
}

static bool put_call(translator *t)
{
    static const struct {
        const char *name, *before, *between, *after;
        size_t least, most; /* operands */
    } FUNCTIONS[] = {
        {"and", "", " and ", "", 1, SIZE_MAX}, {"or", "", " or ", "", 1, SIZE_MAX},
        {"not", "not ", "", "", 1, 1},         {"len", "", "", " | length", 1, 1},
        {"eq", "", " == ", "", 2, 2},          {"ne", "", " != ", "", 2, 2},
        {"lt", "", " < ", "", 2, 2},           {"le", "", " <= ", "", 2, 2},
        {"gt", "", " > ", "", 2, 2},           {"ge", "", " >= ", "", 2, 2},
        {"index", "", "[", "]", 2, 2},         {"slice", "", "[", ":]", 2, 2},
    };
    if (take(&t->rest, "printf")) return put_printf(t);
    size_t f = 0, count = 0;
    while (f < FR_COUNT_OF(FUNCTIONS) && !take(&t->rest, FUNCTIONS[f].name)) f++;
    if (f == FR_COUNT_OF(FUNCTIONS)) return put_operand(t);
    for (; !is_at_end(t); count++) {
        fr_buffer_puts(t->out, count ? FUNCTIONS[f].between : FUNCTIONS[f].before);
        if (!put_operand(t)) return false;
    }
    fr_buffer_puts(t->out, FUNCTIONS[f].after);
    return count >= FUNCTIONS[f].least && count <= FUNCTIONS[f].most;
}

static bool put_expression(translator *t)
{
    fr_buffer_putc(t->out, '(');
    const bool is_known = !is_at_end(t) && put_call(t);
    fr_buffer_putc(t->out, ')');
    return is_known && is_at_end(t);
}

/* ---- Translating actions ---- */

static bool put_between(translator *t, const char *before, const char *after)
{
    fr_buffer_puts(t->out, before);
    const bool is_known = put_expression(t);
    fr_buffer_puts(t->out, after);
    return is_known && !t->rest.size;
}

/* Takes "$a :=", "$a =" or "$a, $b :=", and returns how many names there were. */
static size_t take_targets(translator *t, span names[2])
{
    const span before = t->rest;
    size_t count = 0;
    while (count < 2 && !is_at_end(t) && take_sign(t, "$")) {
        names[count++] = take_name(t);
        if (is_at_end(t) || !take_sign(t, ",")) break;
    }
    if (count && (take_sign(t, ":=") || take_sign(t, "="))) return count;
    t->rest = before;
    return 0;
}

static bool put_range(translator *t)
{
    span names[2];
    const size_t count = take_targets(t, names);
    if (!put_between(t, "{% for dot in ", " %}")) return false;
    for (size_t i = 0; i < count; i++)
        fr_buffer_printf(t->out, "{%% set go.v%.*s = %s %%}", (int)names[i].size, names[i].start,
                         i + 1 == count ? "dot" : "loop.index0");
    return true;
}

/* `blocks` holds the word that ends each open one, and `end` closes what is written. */
static bool put_action(translator *t, const char **blocks, size_t *depth, const char *end)
{
    span names[2];
    if (take_sign(t, "/*")) return holds(t->rest, "*/");
    if (take(&t->rest, "if")) {
        blocks[(*depth)++] = "endif";
        return put_between(t, "{% if ", " %}");
    }
    if (take(&t->rest, "range")) {
        blocks[(*depth)++] = "endfor";
        return put_range(t);
    }
    const char *word = !*depth                      ? NULL
                       : take(&t->rest, "else")     ? "else"
                       : take(&t->rest, "end")      ? blocks[--*depth]
                       : take(&t->rest, "break")    ? "break"
                       : take(&t->rest, "continue") ? "continue"
                                                    : NULL;
    if (word && !strcmp(word, "else") && take(&t->rest, "if"))
        return put_between(t, "{% elif ", " %}");
    if (word) fr_buffer_printf(t->out, "{%% %s %%}", word);
    if (word) return !t->rest.size;
    const size_t count = take_targets(t, names);
    if (!count) return put_between(t, "{{ ", end);
    fr_buffer_printf(t->out, "{%% set go.v%.*s = ", (int)names[0].size, names[0].start);
    return count == 1 && put_between(t, "", " %}");
}

/* Ollama first joins the neighbouring messages of one role. */
static const char TURNS[] =
    "{% set all = namespace(turns=[], System='', Prompt='', Response='') %}"
    "{% for m in messages %}"
    "{% if m.role not in ['system', 'user', 'assistant'] %}"
    "{{ raise_exception('there is no role ' + m.role) }}"
    "{% elif not loop.first and loop.previtem.role == m.role %}"
    "{% set text = all.turns[-1].Content + '\\n\\n' + m.content %}"
    "{% set all.turns = all.turns[:-1] + [{'Role': m.role, 'Content': text}] %}"
    "{% else %}{% set all.turns = all.turns + [{'Role': m.role, 'Content': '' + m.content}] %}"
    "{% endif %}"
    "{% endfor %}";

static const char AT_ONCE[] =
    "{% set systems = all.turns | selectattr('Role', 'eq', 'system') | map(attribute='Content') %}"
    "{{ body({'Messages': all.turns, 'System': systems | join('\\n\\n')}, true) }}";

/* A template without .Messages renders each exchange, and the last is cut after .Response. */
static const char BY_EXCHANGE[] =
    "{% for m in all.turns %}"
    "{% if (m.Role != 'assistant' and all.Response) or (m.Role == 'system' and all.Prompt) %}"
    "{{ body(all, true) }}{% set all.System = '' %}{% set all.Prompt = '' %}"
    "{% set all.Response = '' %}"
    "{% endif %}"
    "{% if m.Role == 'system' %}{% set all.System = m.Content %}"
    "{% elif m.Role == 'user' %}{% set all.Prompt = m.Content %}"
    "{% else %}{% set all.Response = m.Content %}{% endif %}"
    "{% endfor %}"
    "{{ body(all, all.Response and not add_generation_prompt) }}";

/* This too is cut after .Response, unless the template has read .Messages. */
static const char ONE_PROMPT[] =
    "{% set turns = [{'Role': 'system', 'Content': system}, {'Role': 'user', 'Content': prompt}] %}"
    "{{ body({'System': system, 'Prompt': prompt, 'Suffix': suffix, 'Response': '', "
    "'Messages': turns | selectattr('Content') | list}, ";

static fr_status put_body(translator *t, const char *go, fr_error *error)
{
    fr_buffer *jinja = t->out;
    const char *blocks[MOST_NESTING + 1];
    size_t depth = 0;
    for (const char *at = go; at;) {
        const piece p = next_piece(&at);
        const char *end = t->has_responded ? " if is_whole }}" : " }}";
        if (holds(p.text, "{{"))
            return fr_fail(error, FR_ERR_MALFORMED, "template has a {{ without a }}");
        if (p.text.size) {
            fr_buffer_puts(jinja, "{{ ");
            fr_json_write_string(jinja, p.text.start, p.text.size);
            fr_buffer_puts(jinja, end);
        }
        t->rest = p.action;
        const bool had_responded = t->has_responded;
        const size_t before = jinja->size;
        if (at && !put_action(t, blocks, &depth, end))
            return fr_fail(error, FR_ERR_UNSUPPORTED,
                           "template has {{ %.*s }}, which is not supported; send the whole prompt "
                           "with raw",
                           (int)quoted_size(p.action), p.action.start);
        if (depth > MOST_NESTING)
            return fr_fail(error, FR_ERR_LIMIT, "template is nested more than %d deep",
                           MOST_NESTING);
        if (jinja->failed) return fr_fail_memory(error);
        /* A condition on .Response writes nothing of it. */
        if (strncmp(fr_buffer_text(jinja) + before, "{{", 2) != 0) t->has_responded = had_responded;
    }
    if (depth == 0) return FR_OK;
    return fr_fail(error, FR_ERR_MALFORMED, "template has an if or a range without an end");
}

fr_status fr_go_template_translate(const char *go, fr_go_use use, fr_buffer *jinja, fr_error *error)
{
    translator t = {.out = jinja};
    fr_buffer_puts(jinja, "{% macro body(root, is_whole) %}{% set dot = root %}"
                          "{% set go = namespace() %}");
    FR_TRY(put_body(&t, go, error));
    fr_buffer_printf(jinja, "%s{%% endmacro %%}", t.has_responded ? "" : "{{ root.Response }}");
    if (use == FR_GO_CHAT) {
        fr_buffer_printf(jinja, "%s%s", TURNS, t.reads_messages ? AT_ONCE : BY_EXCHANGE);
    } else {
        fr_buffer_printf(jinja, "%s%s) }}", ONE_PROMPT, t.reads_messages ? "true" : "false");
    }
    return jinja->failed ? fr_fail_memory(error) : FR_OK;
}

/* ---- Comparing ---- */

/* Whether it is about tools, reasoning or a suffix, in a field or in a variable of either case. */
static bool is_special_case(span condition)
{
    return !take(&condition, "or") &&
           (holds(condition, "ool") || holds(condition, "hink") || holds(condition, "Suffix"));
}

/* A role's name may come from the message, and "s" from eos_token. */
static bool is_written(span word, const char *jinja)
{
    static const char *const ANYWAY[] = {"system", "user", "assistant", "s"};
    for (size_t i = 0; i < FR_COUNT_OF(ANYWAY); i++) {
        if (take(&word, ANYWAY[i])) return true;
    }
    const char *end = jinja + strlen(jinja);
    for (const char *at = jinja; (at = memmem(at, (size_t)(end - at), word.start, word.size));
         at++) {
        if (!is_letter(at[word.size])) return true; /* before it may be the n of an escape */
    }
    return false;
}

const char *fr_go_template_find_extra(const char *go, const char *jinja, size_t *size)
{
    size_t depth = 0, words = 0;
    size_t special_from = 0; /* the depth at which a special case began, or 0 */
    for (const char *at = go; at;) {
        piece p = next_piece(&at);
        const char *end = p.text.start + p.text.size;
        for (const char *c = p.text.start; !special_from && c < end; c++) {
            span word = {c, 0};
            while (c < end && is_letter(*c)) c++, word.size++;
            if (!word.size || (++words <= MOST_WORDS && is_written(word, jinja))) continue;
            word.size = FR_MIN(strcspn(word.start, "\r\n"), (size_t)(end - word.start));
            *size = quoted_size(word);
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
