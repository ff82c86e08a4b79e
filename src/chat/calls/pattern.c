#include "chat/calls/pattern.h"

#include "chat/jinja/text.h"

enum {
    P_OPEN = 1,
    P_OR = 2,
    P_CLOSE = 3,
    P_GAP = 4,
    P_NAME = 5,
    P_KEY = 6,
    P_ID = 14,
    P_IS_STRING = 15,
    P_LABEL = 16,
    MAX_ID = 16,
    MAX_LABEL = 64,
};

static const char BLANKS[] = " \n\t\r";
static const char BRANCH_ENDS[] = {P_OR, P_CLOSE, 0};
static const char ID_BYTES[] = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz_";

/* ---- Reading ---- */

/* -1 at the end. */
static int peek(fr_pattern_cursor *cursor)
{
    if (cursor->at < cursor->end) return (uint8_t)*cursor->at;
    cursor->ran_out = true;
    return -1;
}

static bool take_text(fr_pattern_cursor *cursor, const char *text, size_t size)
{
    const size_t left = (size_t)(cursor->end - cursor->at);
    if (memcmp(cursor->at, text, FR_MIN(size, left)) != 0) return false;
    if (left < size) {
        cursor->ran_out = true;
        return false;
    }
    cursor->at += size;
    return true;
}

/* Takes bytes for as long as they are in the set, or out of it. Returns how many. */
static size_t take_run(fr_pattern_cursor *cursor, const char *set, bool inside, size_t most)
{
    size_t count = 0;
    for (; count < most; count++, cursor->at++) {
        const int c = peek(cursor);
        if (c < 0 || fr_jinja_is_one_of((uint32_t)c, set) != inside) break;
    }
    return count;
}

/* One name may be the start of another, so the longest wins. */
static bool take_name(fr_pattern_cursor *cursor)
{
    const char *const start = cursor->at;
    const char *longest = start;
    for (size_t i = 0; i < cursor->tools->count; i++) {
        const fr_tool *tool = &cursor->tools->items[i];
        cursor->at = start;
        if (!take_text(cursor, tool->name, strlen(tool->name)) || cursor->at <= longest) continue;
        longest = cursor->at;
        cursor->found.tool = tool;
    }
    cursor->at = longest;
    return longest > start;
}

static bool take_piece(fr_pattern_cursor *cursor, const char *piece)
{
    switch (*piece) {
    case P_GAP:
    case ' ':
    case '\n': take_run(cursor, BLANKS, true, FR_MAX_GAP); return true;
    case P_NAME: return take_name(cursor);
    case P_ID: return take_run(cursor, ID_BYTES, true, MAX_ID) > 0;
    case P_LABEL: take_run(cursor, "<\n", false, MAX_LABEL); return true;
    case P_KEY:
        cursor->found.key = cursor->at;
        cursor->found.key_size = take_run(cursor, (char[]){piece[1], '\n', 0}, false, FR_MAX_KEY);
        return true;
    case P_IS_STRING:
        cursor->found.is_string = take_text(cursor, "true", 4);
        return cursor->found.is_string || take_text(cursor, "false", 5);
    default: return take_text(cursor, piece, 1);
    }
}

static bool match(fr_pattern_cursor *cursor, const char *pattern, const char *then)
{
    for (const char *p = pattern; *p; p++) {
        const char *const start = cursor->at;
        if (*p == P_OPEN) {
            for (; *p != P_CLOSE; p = strpbrk(p + 1, BRANCH_ENDS)) {
                if (match(cursor, p + 1, then)) return true;
                cursor->at = start;
            }
            return false;
        }
        if (*p == P_OR) {
            p = strchr(p, P_CLOSE);
        } else if (*p != P_CLOSE && !take_piece(cursor, p)) {
            return false;
        }
    }
    return !then || match(cursor, then, NULL);
}

fr_pattern_outcome fr_pattern_take(fr_pattern_cursor *cursor, const char *first, const char *second)
{
    const char *const start = cursor->at;
    cursor->ran_out = false;
    const bool matched = match(cursor, first ? first : "", second);
    const bool undecided = cursor->ran_out && !cursor->last;
    if (matched && !undecided) return FR_HIT;
    cursor->at = start;
    return undecided ? FR_WAIT : FR_MISS;
}

/* ---- Constraining ---- */

static size_t literal_size(const char *pattern)
{
    size_t size = 0;
    while ((uint8_t)pattern[size] > ' ') size++;
    return size;
}

/* The expression up to the end of the pattern, or of the branch that `*pattern` is in. */
static fr_expr branch_expr(fr_grammar_builder *b, const char **pattern,
                           const fr_pattern_fillers *fillers)
{
    const char *const piece = *pattern;
    if (!*piece) return FR_EXPR_EMPTY;
    const size_t size = literal_size(piece);
    *pattern += FR_MAX(size, 1);
    fr_expr first;
    switch (*piece) {
    case P_OR:
    case P_CLOSE: return FR_EXPR_EMPTY;
    case P_OPEN:
        first = branch_expr(b, pattern, fillers);
        while ((*pattern)[-1] == P_OR)
            first = fr_expr_or(b, first, branch_expr(b, pattern, fillers));
        break;
    case P_GAP:
    case ' ':
    case '\n':
        first = fillers->as_written ? fr_expr_literal(b, piece, *piece != P_GAP)
                                    : fr_expr_repeat(b, fr_expr_byte_of(b, BLANKS), 0, FR_MAX_GAP);
        break;
    case P_NAME: first = fillers->name; break;
    case P_KEY: first = fillers->key; break;
    case P_ID: first = fr_expr_repeat(b, fr_expr_byte_of(b, ID_BYTES), 1, MAX_ID); break;
    case P_IS_STRING: first = fr_expr_text(b, fillers->is_string ? "true" : "false"); break;
    default: first = fr_expr_literal(b, piece, size);
    }
    return fr_expr_concat(b, first, branch_expr(b, pattern, fillers));
}

fr_expr fr_pattern_expr(fr_grammar_builder *builder, const char *pattern,
                        const fr_pattern_fillers *fillers)
{
    static const fr_pattern_fillers none = {0};
    return pattern ? branch_expr(builder, &pattern, fillers ? fillers : &none) : FR_EXPR_EMPTY;
}

/* ---- Writing ---- */

void fr_pattern_write(jinja_vm *vm, jinja_value *out, const char *pattern,
                      const fr_pattern_blanks *blanks)
{
    for (const char *p = pattern; p && *p; p++) {
        switch (*p) {
        case P_OR: p = strchr(p, P_CLOSE); break;
        case P_OPEN:
        case P_CLOSE:
        case P_GAP: break;
        case P_NAME:
            fr_jinja_put_bytes(vm, out, blanks->tool->name, strlen(blanks->tool->name),
                               FR_MAX(blanks->mark, JINJA_REQUEST));
            break;
        case P_KEY:
            fr_jinja_put_bytes(vm, out, blanks->key, blanks->key_size,
                               FR_MAX(blanks->mark, JINJA_REQUEST));
            break;
        case P_ID: fr_jinja_puts(vm, out, "0"); break;
        case P_IS_STRING: fr_jinja_puts(vm, out, blanks->is_string ? "true" : "false"); break;
        default: fr_jinja_put_bytes(vm, out, p, 1, JINJA_OWN);
        }
    }
}
