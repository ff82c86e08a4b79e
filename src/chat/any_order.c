#include "chat/any_order.h"

#include <string.h>

#include "base/alloc.h"

/* Returns how many are required. Both kinds keep their order. */
static size_t put_required_first(fr_member *members, size_t count)
{
    size_t required = 0;
    for (size_t i = 0; i < count; i++) {
        const fr_member member = members[i];
        if (!member.required) continue;
        memmove(members + required + 1, members + required, (i - required) * sizeof *members);
        members[required++] = member;
    }
    return required;
}

/* Halves keep the nesting shallow. */
static fr_symbol any_of(fr_builder *b, const fr_member *members, size_t count)
{
    if (count <= 1) return count ? members->symbol : FR_SYMBOL_NOTHING;
    const fr_symbol first = any_of(b, members, count / 2);
    return FR_CHOICE(b, first, any_of(b, members + count / 2, count - count / 2));
}

static fr_symbol in_turn(fr_builder *b, const fr_member *members, size_t count, fr_symbol between)
{
    if (count == 1) return members->symbol;
    const fr_symbol first = in_turn(b, members, count / 2, between);
    return FR_SEQUENCE(b, first, between,
                       in_turn(b, members + count / 2, count - count / 2, between));
}

fr_symbol fr_symbol_any_order(fr_builder *builder, fr_member *members, size_t count,
                              fr_symbol extra, fr_symbol separator)
{
    fr_builder *b = builder;
    const size_t required = put_required_first(members, count);
    const size_t tracked = FR_MAX(required, FR_MIN(count, FR_TRACKED_MEMBERS));
    const fr_symbol other = FR_CHOICE(b, extra, any_of(b, members + tracked, count - tracked));
    const fr_symbol others = fr_symbol_repeat(b, FR_SEQUENCE(b, separator, other), 0, FR_UNBOUNDED);
    if (required > FR_TRACKED_MEMBERS) {
        const fr_symbol before =
            fr_symbol_repeat(b, FR_SEQUENCE(b, other, separator), 0, FR_UNBOUNDED);
        return FR_SEQUENCE(
            b, before, in_turn(b, members, required, FR_SEQUENCE(b, others, separator)), others);
    }

    /* rest[seen] is what may follow once those members have come. */
    fr_symbol rest[1 << FR_TRACKED_MEMBERS], next = FR_SYMBOL_NOTHING;
    const size_t needed = ((size_t)1 << required) - 1;
    for (size_t seen = (size_t)1 << tracked; seen-- > 0;) {
        fr_symbol ways[FR_TRACKED_MEMBERS] = {0};
        for (size_t i = 0; i < tracked; i++)
            if (!(seen >> i & 1))
                ways[i] = FR_SEQUENCE(b, members[i].symbol, rest[seen | (size_t)1 << i]);
        next = fr_symbol_choice(b, ways, tracked);
        const fr_symbol end = (seen & needed) == needed ? FR_SYMBOL_EMPTY : FR_SYMBOL_NOTHING;
        rest[seen] = FR_SEQUENCE(b, others, FR_CHOICE(b, end, FR_SEQUENCE(b, separator, next)));
    }
    return FR_CHOICE(b, required ? FR_SYMBOL_NOTHING : FR_SYMBOL_EMPTY, next,
                     FR_SEQUENCE(b, other, rest[0]));
}
