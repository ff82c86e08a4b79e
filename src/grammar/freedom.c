#include "grammar/freedom.h"

enum { MAX_VISITS = 48 }; /* sub-expressions looked at for one state */

typedef enum question {
    MAY_END, /* the kinds whose every character is a whole match */
    MUST_END /* and, besides, can be taken no further */
} question;

typedef struct freedom {
    uint32_t kinds;
    uint32_t length;
} freedom;

static bool ends(const fr_exprs *exprs, fr_expr rest, question asked)
{
    return asked == MUST_END ? rest == FR_EXPR_EMPTY : exprs->info[rest].nullable;
}

/* Whether a match ends after each run of `count` bytes whose first is in `range` and whose others
 * are continuation bytes; the second only from `second`. */
static bool always_ends(fr_exprs *exprs, fr_expr expr, fr_range range, fr_range second, int count,
                        question asked)
{
    if (count == 0) return ends(exprs, expr, asked);
    const fr_byte_set edges = fr_opening_of(exprs, expr)->edges;
    for (unsigned byte = range.first; byte <= range.last; byte = fr_bytes_after(&edges, byte)) {
        if (!always_ends(exprs, fr_derive(exprs, expr, (uint8_t)byte), second,
                         (fr_range){0x80, 0xBF}, count - 1, asked)) {
            return false;
        }
    }
    return true;
}

static bool takes_wide(fr_exprs *exprs, fr_expr expr, question asked)
{
    static const struct {
        fr_range lead;
        fr_range second;
        int size;
    } forms[] = {
        {{0xC2, 0xDF}, {0x80, 0xBF}, 2}, {{0xE0, 0xE0}, {0xA0, 0xBF}, 3},
        {{0xE1, 0xEC}, {0x80, 0xBF}, 3}, {{0xED, 0xED}, {0x80, 0x9F}, 3},
        {{0xEE, 0xEF}, {0x80, 0xBF}, 3}, {{0xF0, 0xF0}, {0x90, 0xBF}, 4},
        {{0xF1, 0xF3}, {0x80, 0xBF}, 4}, {{0xF4, 0xF4}, {0x80, 0x8F}, 4},
    };
    for (size_t i = 0; i < FR_COUNT_OF(forms); i++) {
        if (!always_ends(exprs, expr, forms[i].lead, forms[i].second, forms[i].size, asked)) {
            return false;
        }
    }
    return true;
}

static uint32_t kinds_matched(fr_surveyor *surveyor, fr_expr body, question asked)
{
    fr_exprs *exprs = &surveyor->automaton->exprs;
    uint32_t kinds = fr_memo_get(&surveyor->known, body, asked);
    if (kinds != FR_NONE) return kinds;
    kinds = ~(FR_KIND_ODD | (takes_wide(exprs, body, asked) ? 0 : FR_KIND_WIDE));
    const fr_byte_set edges = fr_opening_of(exprs, body)->edges;
    for (unsigned byte = 0; byte < 0x80;) {
        const bool matched = ends(exprs, fr_derive(exprs, body, (uint8_t)byte), asked);
        for (const unsigned end = FR_MIN(fr_bytes_after(&edges, byte), 0x80); byte < end; byte++) {
            if (!matched) kinds &= ~surveyor->index->kind_of_byte[byte];
        }
    }
    fr_memo_put(&exprs->meter, &surveyor->known, body, asked, kinds);
    return kinds;
}

static unsigned worth(freedom f)
{
    return (unsigned)__builtin_popcount(f.kinds) * FR_MIN(f.length, 16) * 256 + f.length;
}

/* Looks for the repeats that `expr` can start with. */
static void search(fr_surveyor *surveyor, fr_expr expr, freedom *best, int *visits)
{
    fr_exprs *exprs = &surveyor->automaton->exprs;
    if (--*visits < 0) return;
    freedom found = {0};
    switch (exprs->info[expr].kind) {
    case FR_OP_REPEAT:
        found = (freedom){kinds_matched(surveyor, fr_operand(exprs, expr, 0), MAY_END),
                          FR_MIN(fr_operand(exprs, expr, 2), FR_MAX_FREE_LENGTH)};
        break;
    case FR_OP_NOT:
        if (expr == FR_EXPR_ANYTHING) found = (freedom){~FR_KIND_ODD, FR_MAX_FREE_LENGTH};
        break;
    case FR_OP_CONCAT: {
        const fr_expr head = fr_operand(exprs, expr, 0);
        const fr_expr tail = fr_operand(exprs, expr, 1);
        if (exprs->info[head].kind == FR_OP_BYTE) break;
        if (exprs->info[expr].empty == FR_NO) search(surveyor, head, best, visits);
        if (exprs->info[head].nullable) search(surveyor, tail, best, visits);
        break;
    }
    case FR_OP_OR:
        for (size_t i = 0; i < fr_operand_count(exprs, expr) && *visits > 0; i++) {
            search(surveyor, fr_operand(exprs, expr, i), best, visits);
        }
        break;
    default: break;
    }
    if (found.kinds && worth(found) > worth(*best)) *best = found;
}

void fr_survey_state(fr_surveyor *surveyor, fr_state state)
{
    fr_automaton *a = surveyor->automaton;
    freedom best = {0};
    for (size_t i = 0; i < fr_thread_count(a, state); i++) {
        const uint32_t wanted = fr_thread_wants(a, state, i);
        int visits = MAX_VISITS;
        if (!(wanted & FR_THREAD_TOKENS)) search(surveyor, wanted, &best, &visits);
    }
    a->info[state].free_kinds = best.kinds;
    a->info[state].free_length = (uint8_t)best.length;
    a->info[state].surveyed = true;
}

/* Whether a match of `expr` must start with something that is not plain. */
static bool stops_plain_text(const fr_surveyor *surveyor, fr_expr expr)
{
    const fr_exprs *exprs = &surveyor->automaton->exprs;
    const fr_byte_set *first = &fr_opening_of(exprs, expr)->first;
    for (unsigned byte = fr_bytes_after(first, 0); byte < 256; byte = fr_bytes_after(first, byte)) {
        if (surveyor->index->kind_of_byte[byte] & FR_KINDS_PLAIN) return false;
    }
    return !exprs->info[expr].nullable;
}

uint32_t fr_exact_plain_length(fr_surveyor *surveyor, fr_state state)
{
    const fr_automaton *a = surveyor->automaton;
    const fr_exprs *exprs = &a->exprs;
    if (fr_thread_count(a, state) != 1 || fr_state_wants_tokens(a, state)) return FR_NONE;
    fr_expr head = fr_thread_wants(a, state, 0);
    fr_expr tail = FR_EXPR_EMPTY;
    while (exprs->info[head].kind == FR_OP_CONCAT) {
        tail = fr_operand(exprs, head, 1);
        head = fr_operand(exprs, head, 0);
    }
    if (exprs->info[head].kind != FR_OP_REPEAT || !stops_plain_text(surveyor, tail)) return FR_NONE;
    const uint32_t kinds = kinds_matched(surveyor, fr_operand(exprs, head, 0), MUST_END);
    return FR_KINDS_PLAIN & ~kinds ? FR_NONE : fr_operand(exprs, head, 2);
}
