#include "server/residents.h"

#include <assert.h>

static capacity left_by(const resident *first, capacity all, bool counts_those_who_go)
{
    for (const resident *r = first; r; r = r->next) {
        if (!counts_those_who_go && (r->is_closing || r->must_leave)) continue;
        assert(r->bytes <= all.bytes && r->device_bytes <= all.device_bytes && all.models > 0);
        all.bytes -= r->bytes;
        all.device_bytes -= r->device_bytes;
        all.models--;
    }
    return all;
}

static bool holds(capacity left, capacity needed)
{
    return left.models >= needed.models && left.bytes >= needed.bytes &&
           left.device_bytes >= needed.device_bytes;
}

/* The idle go first, by their last use. The busy go by their age, which no request changes: if the
 * choice moved from one to another, each could take new users in turn, and none would ever go. */
static bool goes_before(const resident *a, const resident *b)
{
    if ((a->users == 0) != (b->users == 0)) return a->users == 0;
    return a->users == 0 ? a->used_ms < b->used_ms : a->loaded_ms < b->loaded_ms;
}

/* Marks them in that order, and then spares each that the later ones make needless. */
static void mark(resident *first, capacity all, capacity needed)
{
    if (holds(left_by(first, all, false), needed)) return;
    resident *next = NULL;
    for (resident *r = first; r; r = r->next) {
        if (!r->is_closing && !r->must_leave && (!next || goes_before(r, next))) next = r;
    }
    assert(next);
    next->must_leave = true;
    mark(first, all, needed);
    next->must_leave = false;
    next->must_leave = !holds(left_by(first, all, false), needed);
}

capacity make_room(resident *first, capacity all, capacity needed, double now_ms)
{
    assert(needed.models > 0 && holds(all, needed));
    const capacity left = left_by(first, all, true);
    if (holds(left, needed)) return left;
    mark(first, all, needed);
    /* A busy model serves for as long as it took to load, or most of the time could go on loads. */
    bool too_soon = false;
    for (const resident *r = first; r; r = r->next)
        too_soon |= r->must_leave && r->users > 0 && now_ms < r->loaded_ms + r->load_ms;
    for (resident *r = first; r && too_soon; r = r->next) r->must_leave = false;
    return (capacity){0};
}
