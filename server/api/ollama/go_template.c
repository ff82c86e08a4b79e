#include "server/api/ollama/go_template.h"

#include <ctype.h>
#include <string.h>

#include "base/alloc.h"

enum { MAX_DEPTH = 32, MOST_QUOTED = 100 };

typedef struct span {
    const char *start;
    const char *end;
} span;

typedef struct branch {
    bool active;
    bool over; /* no later `else` can become active */
} branch;

typedef struct rendering {
    go_field *fields;
    size_t count;
    fr_buffer *out;
    branch branches[MAX_DEPTH + 1];
    size_t depth;
    bool at_response;
} rendering;

static size_t size_of(span s)
{
    return (size_t)(s.end - s.start);
}

static span trim(span s, bool start, bool end)
{
    while (start && s.start < s.end && isspace((uint8_t)*s.start)) s.start++;
    while (end && s.start < s.end && isspace((uint8_t)s.end[-1])) s.end--;
    return s;
}

static bool spells(span s, const char *text)
{
    return size_of(s) == strlen(text) && memcmp(s.start, text, size_of(s)) == 0;
}

/* Moves past the first word, if it is this one. */
static bool take_word(span *s, const char *word)
{
    span first = {s->start, s->start};
    while (first.end < s->end && !isspace((uint8_t)*first.end)) first.end++;
    if (!spells(first, word)) return false;
    *s = trim((span){first.end, s->end}, true, false);
    return true;
}

static bool is_printing(const rendering *r)
{
    return r->branches[r->depth].active && !r->at_response;
}

static go_field *find_field(const rendering *r, span name)
{
    for (size_t i = 0; i < r->count; i++) {
        if (spells(name, r->fields[i].name)) return &r->fields[i];
    }
    return NULL;
}

/* Each of these three returns false for what it cannot read. */
static bool enter_branch(rendering *r, span condition)
{
    const bool negated = take_word(&condition, "not");
    const go_field *f = find_field(r, condition);
    branch *b = &r->branches[r->depth];
    b->active = !b->over && (f && f->value && f->value->count) != negated;
    b->over |= b->active;
    return f || spells(condition, ".Response");
}

static bool print_field(rendering *r, span name)
{
    go_field *f = find_field(r, name);
    if (f && f->value && is_printing(r)) {
        fr_buffer_append(r->out, f->value->text, f->value->count);
        f->printed = true;
    }
    r->at_response |= spells(name, ".Response");
    return f || spells(name, ".Response");
}

static bool run_action(rendering *r, span action)
{
    branch *b = &r->branches[r->depth];
    if (size_of(action) >= strlen("/**/") && memcmp(action.start, "/*", 2) == 0)
        return memcmp(action.end - 2, "*/", 2) == 0;
    if (r->depth < MAX_DEPTH && take_word(&action, "if")) {
        r->branches[++r->depth] = (branch){.over = !b->active};
        return enter_branch(r, action);
    }
    if (r->depth > 0 && take_word(&action, "else")) {
        if (take_word(&action, "if")) return enter_branch(r, action);
        *b = (branch){!b->over, true};
        return size_of(action) == 0;
    }
    if (r->depth == 0 || !spells(action, "end")) return print_field(r, action);
    r->depth--;
    return true;
}

fr_status render_go_template(const fr_json *source, go_field *fields, size_t count, fr_buffer *out,
                             fr_error *error)
{
    rendering r = {fields, count, out, .branches[0].active = true};
    span rest = {source->text, source->text + source->count};
    for (const char *open; (open = memmem(rest.start, size_of(rest), "{{", 2));) {
        span action = {open + 2, memmem(open + 2, (size_t)(rest.end - open - 2), "}}", 2)};
        if (!action.end) return fr_fail(error, FR_ERR_MALFORMED, "template has a {{ without a }}");
        const span after = {action.end + 2, rest.end};
        const bool trims_before = size_of(action) > 1 && *action.start == '-';
        const bool trims_after = size_of(action) > 1 && action.end[-1] == '-';
        const span text = trim((span){rest.start, open}, false, trims_before);
        if (is_printing(&r)) fr_buffer_append(out, text.start, size_of(text));
        action = trim((span){action.start + trims_before, action.end - trims_after}, true, true);
        if (!run_action(&r, action))
            return fr_fail(error, FR_ERR_UNSUPPORTED,
                           "template has {{ %.*s }}, and only .System, .Prompt, .Suffix, .Response "
                           "and ifs on those are supported; send the whole prompt with raw",
                           (int)FR_MIN(size_of(action), MOST_QUOTED), action.start);
        if (out->failed) break;
        rest = trim(after, trims_after, false);
    }
    if (is_printing(&r)) fr_buffer_append(out, rest.start, size_of(rest));
    if (out->failed) return fr_fail_memory(error);
    return r.depth ? fr_fail(error, FR_ERR_MALFORMED, "template has an if without an end") : FR_OK;
}
