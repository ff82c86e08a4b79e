/* The next slot goes to the group with the fewest, then to the owner with the fewest, and then in
 * order. A sequence is preempted for a younger one only while another of its group goes on, so each
 * finishes in the end. */
#include "engine/scheduler.h"

#include <assert.h>

#include "base/alloc.h"

enum {
    WORTH_WAITING = 16, /* shared tokens for which a sequence lets another go first */
    OLDEST_SHARE = 4,   /* the oldest prompt gets at least this fraction of a chunk */
    AHEAD_ROWS = 16,    /* a request that arrives waits for the pass that is under way */
    STALLED_MS = 1000,  /* for which a sequence may be held and keep what others need */
};

struct fr_scheduler {
    fr_scheduler_options options;
    fr_kv_pool *pages;
    fr_state_pool *states; /* or NULL */
    fr_sequence *queue;    /* in the order of their claims */
    uint64_t arrivals;
    double now_ms;
    size_t count;
    fr_sequence *scheduled[];
};

fr_scheduler *fr_scheduler_create(const fr_scheduler_options *options)
{
    assert(options->streaming_chunk <= options->chunk);
    assert(!options->states || options->states >= options->slots);
    fr_scheduler *self = fr_alloc_zeroed(1, sizeof *self + options->slots * sizeof(fr_sequence *));
    if (!self) return NULL;
    self->options = *options;
    self->pages = fr_kv_pool_create(&options->kv);
    self->states = options->states ? fr_state_pool_create(options->states) : NULL;
    if (self->pages && (self->states || !options->states)) return self;
    fr_scheduler_free(self);
    return NULL;
}

void fr_scheduler_free(fr_scheduler *self)
{
    if (!self) return;
    assert(!self->queue &&
           (!self->pages || fr_kv_available(self->pages) == self->options.kv.pages));
    fr_kv_pool_free(self->pages);
    fr_state_pool_free(self->states);
    fr_free(self);
}

fr_kv_pool *fr_scheduler_pages(const fr_scheduler *self)
{
    return self->pages;
}

fr_state_pool *fr_scheduler_states(const fr_scheduler *self)
{
    return self->states;
}

void fr_scheduler_count(const fr_scheduler *self)
{
    fr_engine_stats *stats = self->options.stats;
    stats->running = stats->waiting = 0;
    for (const fr_sequence *s = self->queue; s; s = s->next)
        ++*(s->running ? &stats->running : &stats->waiting);
    stats->page_tokens = FR_PAGE;
    stats->pages = self->options.kv.pages;
    stats->pages_in_use = stats->pages - fr_kv_available(self->pages);
    stats->pages_cached = fr_kv_cached(self->pages);
    stats->checkpoints = self->states ? fr_state_checkpoints(self->states) : 0;
}

/* ---- Prefix caching ----
 *
 * Full attention can resume at any token. Sliding-window and recurrent layers can resume only where
 * something was kept for them, so each sequence marks the places where others are likely to. */

/* Where a waiting sequence can start. Valid until the pools next change. */
typedef struct prefix {
    fr_kv_match match;
    uint32_t state;
    size_t most; /* the furthest that would be of use */
} prefix;

fr_kv_match fr_scheduler_find(fr_scheduler *self, fr_kv_key key, const fr_token *tokens,
                              size_t count, uint32_t *state)
{
    *state = FR_NO_STATE;
    fr_kv_match match = fr_kv_find(self->pages, key, tokens, count);
    const size_t known = match.known;
    while (self->states) {
        const size_t saved = fr_state_find(self->states, key, tokens, match.length, state);
        if (saved == match.length) break;
        match = fr_kv_find(self->pages, key, tokens, saved);
    }
    match.known = known;
    return match;
}

static prefix find_prefix(fr_scheduler *self, fr_sequence *s)
{
    /* The last token always runs, for its logits, and so does each before one that is scored. */
    prefix p = {.most = s->fresh && !s->preemptions ? 0 : s->count - 1 - s->unscored};
    p.match = fr_scheduler_find(self, s->kv.key, s->tokens, s->hooks->reach(s, p.most), &p.state);
    return p;
}

/* Asks a running sequence to make resuming possible at or just before a position ahead of it. */
static void mark(fr_sequence *s, size_t position)
{
    if (position <= s->kv.length) return;
    size_t passed = FR_MAX_MARKS;
    for (size_t i = 0; i < s->mark_count; i++) {
        if (s->marks[i] <= position && position < s->marks[i] + FR_NEAR_MARK) return;
        if (s->marks[i] <= s->kv.length) passed = i;
    }
    const size_t place = s->mark_count < FR_MAX_MARKS ? s->mark_count++ : passed;
    if (place < FR_MAX_MARKS) s->marks[place] = position;
}

/* Also reserves pages for all of its tokens. Fails as fr_kv_start does. */
static fr_status start(fr_scheduler *self, fr_sequence *s, prefix p, bool may_restore)
{
    const fr_scheduler_options *o = &self->options;
    FR_TRY(fr_kv_start(self->pages, &s->kv, p.match, s->count));
    s->running = true;
    s->restoring = may_restore && s->hooks->restore && s->hooks->restore(s, p.most);
    if (s->restoring) return FR_OK;
    s->marks[0] = p.match.length;
    s->mark_count = 1;
    if (self->states) {
        s->state = fr_state_take(self->states); /* which may be the checkpoint's own */
        assert(s->state != FR_NO_STATE);
        if (p.state != FR_NO_STATE && p.state != s->state)
            o->copy_state(o->kv.user, p.state, s->state);
    }
    if (self->states || o->kv.window) {
        mark(s, s->image_end);
        for (size_t i = 0; i < FR_MESSAGE_ENDS; i++) mark(s, s->message_ends[i]);
        mark(s, FR_MAX(p.match.known, s->parts_at)); /* two prompts have parted there already */
        mark(s, s->prompt_count - 1);
    }
    if (!s->preemptions) o->stats->cached_tokens += s->kv.length;
    s->hooks->started(s);
    return FR_OK;
}

void fr_scheduler_restored(fr_scheduler *self, fr_sequence *s)
{
    assert(s->restoring);
    fr_kv_release(self->pages, &s->kv);
    s->running = s->restoring = false;
    (void)start(self, s, find_prefix(self, s), false); /* or else it waits again */
}

void fr_scheduler_open(fr_scheduler *self, fr_sequence *s, size_t end, fr_segment *segment)
{
    assert(s->running && s->save_count == 0);
    fr_kv_open_window(self->pages, &s->kv, end);
    const size_t every = self->options.mark_every;
    if (every && !s->decoding) mark(s, end - end % every);
    for (const size_t *at = s->marks; at < s->marks + s->mark_count; at++) {
        if (*at <= s->kv.length || *at > end) continue;
        fr_kv_mark(self->pages, &s->kv, *at);
        const uint32_t state = self->states ? fr_state_take(self->states) : FR_NO_STATE;
        if (state != FR_NO_STATE)
            s->saves[s->save_count++] = (fr_state_save){*at - s->kv.length, state};
    }
    segment->pages = s->kv.pages;
    segment->window_pages = s->kv.window_pages;
    segment->state = s->state;
    segment->saves = s->saves;
    segment->save_count = s->save_count;
}

static void give_state(fr_scheduler *self, const fr_sequence *s, uint32_t state, size_t length)
{
    fr_state_give(self->states, state, s->kv.key, s->tokens, length);
}

void fr_scheduler_advance(fr_scheduler *self, fr_sequence *s, size_t rows)
{
    assert(s->running && s->kv.length + rows <= s->count);
    for (size_t i = 0; i < s->save_count; i++)
        give_state(self, s, s->saves[i].slot, s->kv.length + s->saves[i].rows);
    s->save_count = 0;
    fr_kv_advance(self->pages, &s->kv, s->tokens, s->kv.length + rows);
    if (s->decoding) fr_kv_trim(self->pages, &s->kv);
}

/* Leaves what a running sequence computed to the caches. */
static void stop(fr_scheduler *self, fr_sequence *s)
{
    if (self->states && !s->restoring) {
        for (size_t i = 0; i < s->save_count; i++) give_state(self, s, s->saves[i].slot, 0);
        give_state(self, s, s->state, s->failed ? 0 : s->kv.length);
    }
    s->hooks->stopping(s);
    fr_kv_release(self->pages, &s->kv);
    s->running = s->restoring = false;
}

/* ---- The queue ---- */

fr_sequence *fr_scheduler_queue(const fr_scheduler *self)
{
    return self->queue;
}

bool fr_scheduler_add(fr_scheduler *self, fr_sequence *s, uint64_t group)
{
    assert(s->count > 0 && s->count <= self->options.kv.pages * FR_PAGE && !s->group);
    fr_sequence **last = &self->queue;
    for (; *last; last = &(*last)->next) {
        if (group && (*last)->group->id == group) s->group = (*last)->group;
    }
    if (!s->group) s->group = fr_alloc_zeroed(1, sizeof *s->group);
    if (!s->group) return false;
    s->group->id = group;
    s->group->members++;
    s->number = ++self->arrivals;
    *last = s;
    return true;
}

/* Those of its group that wait go to the back, so that groups take turns at a single slot. */
void fr_scheduler_remove(fr_scheduler *self, fr_sequence *s)
{
    if (s->running) stop(self, s);
    fr_sequence *moved = NULL, **moved_end = &moved, **link = &self->queue;
    for (fr_sequence *other; (other = *link);) {
        if (other->group != s->group || other->running) {
            link = &other->next;
            continue;
        }
        *link = other->next;
        if (other == s) continue;
        *moved_end = other;
        moved_end = &other->next;
    }
    *moved_end = NULL;
    *link = moved;
    if (--s->group->members == 0) fr_free(s->group);
    s->group = NULL;
}

/* ---- Admission and preemption ---- */

static bool sits_out(const fr_sequence *s)
{
    return s->held || s->deferred;
}

static void take_slot(fr_sequence *s)
{
    s->has_slot = true;
    s->group->slots++;
}

static void schedule(fr_scheduler *self, fr_sequence *s)
{
    assert(self->count < self->options.slots);
    self->scheduled[self->count++] = s;
    s->decoding = !s->restoring && s->count == s->kv.length + 1 && s->count > s->prompt_count;
    s->prompt_rows = 0;
    s->at_hand = s->hooks->at_hand && !s->restoring ? s->hooks->at_hand(s) : SIZE_MAX;
}

static bool is_stalled(const fr_scheduler *self, const fr_sequence *s)
{
    return s->held && self->now_ms - s->held_since_ms > STALLED_MS;
}

/* A stalled sequence, or the youngest running one of the group with the most slots, or NULL. */
static fr_sequence *first_to_yield(const fr_scheduler *self)
{
    fr_sequence *found = NULL;
    for (fr_sequence *s = self->queue; s; s = s->next) {
        if (!s->running) continue;
        if (is_stalled(self, s)) return s;
        if (!found || s->group->slots >= found->group->slots) found = s;
    }
    return found;
}

/* It resumes later from whatever is left in the caches, and computes the same bits again. */
static void preempt(fr_scheduler *self, fr_sequence *s)
{
    s->preemptions += !s->restoring;
    self->options.stats->pauses++;
    stop(self, s);
    s->has_slot = false;
    s->group->slots--;
    size_t kept = 0;
    for (size_t i = 0; i < self->count; i++) {
        if (self->scheduled[i] != s) self->scheduled[kept++] = self->scheduled[i];
    }
    self->count = kept;
}

/* Makes room for all of the sequence's tokens. It may be the one that gets preempted. */
static fr_status find_pages(fr_scheduler *self, fr_sequence *s)
{
    while (s->running) {
        const fr_status status = fr_kv_reserve(self->pages, &s->kv, s->count);
        if (status != FR_ERR_LIMIT) return status;
        preempt(self, first_to_yield(self));
    }
    return FR_OK;
}

/* Whether a running sequence is about to compute more of this one's tokens than the caches have. */
static bool waits_for_shared_prefix(const fr_scheduler *self, const fr_sequence *s, prefix p)
{
    const size_t ahead = self->options.lookahead;
    bool waits = false;
    for (size_t i = 0; i < self->count; i++) {
        fr_sequence *other = self->scheduled[i];
        if (other->decoding) continue;
        const size_t same = fr_kv_common_prefix(s->kv.key, s->tokens, other->kv.key, other->tokens,
                                                FR_MIN(p.most + ahead, other->count));
        const size_t common = same > ahead ? same - ahead : 0;
        if (common < WORTH_WAITING || common <= FR_MAX(other->kv.length, p.match.length)) continue;
        mark(other, common);
        waits = true;
    }
    return waits;
}

static bool goes_before(const fr_scheduler *self, const fr_sequence *s, const fr_sequence *older)
{
    if (s->group->slots != older->group->slots) return s->group->slots < older->group->slots;
    ptrdiff_t lead = 0;
    for (size_t i = 0; s->owner != older->owner && i < self->count; i++) {
        const uint64_t owner = self->scheduled[i]->owner;
        lead += (owner == older->owner) - (owner == s->owner);
    }
    return lead > 0;
}

/* The waiting sequence whose group, and then whose owner, has the fewest slots, or NULL. */
static fr_sequence *next_in_line(const fr_scheduler *self)
{
    fr_sequence *found = NULL;
    for (fr_sequence *s = self->queue; s; s = s->next) {
        if (s->has_slot || sits_out(s)) continue;
        if (!found || goes_before(self, s, found)) found = s;
    }
    return found;
}

/* Preempts a stalled sequence, or one whose group would still have as many slots as this one's. */
static bool make_way_for(fr_scheduler *self, const fr_sequence *s)
{
    fr_sequence *other = first_to_yield(self);
    if (!other) return false;
    if (!is_stalled(self, other) && other->group->slots < s->group->slots + 2) return false;
    preempt(self, other);
    return true;
}

/* Returns a sequence that ran out of memory, or NULL. */
static fr_sequence *admit(fr_scheduler *self, size_t slots)
{
    for (fr_sequence *s; (s = next_in_line(self));) {
        if (slots == 0 && !make_way_for(self, s)) break;
        slots += slots == 0;
        const prefix p = find_prefix(self, s);
        const bool waits = waits_for_shared_prefix(self, s, p); /* and keeps its slot meanwhile */
        const fr_status status = waits ? FR_OK : start(self, s, p, true);
        if (status == FR_ERR_LIMIT) {
            if (!make_way_for(self, s)) break;
            slots++;
            continue;
        }
        if (status != FR_OK) return s;
        take_slot(s);
        slots--;
        if (!waits) schedule(self, s);
    }
    return NULL;
}

/* ---- Chunked prefill ---- */

/* The first bidirectional span that ends past a position, or NULL. */
static const fr_kv_span *next_block(const fr_sequence *s, size_t position)
{
    for (size_t i = 0; i < s->kv.key.span_count; i++) {
        const fr_kv_span *span = &s->kv.key.spans[i];
        if (span->bidirectional && span->first + span->count > position) return span;
    }
    return NULL;
}

bool fr_is_bidirectional(const fr_sequence *s, size_t position)
{
    const fr_kv_span *block = next_block(s, position);
    return block && block->first <= position;
}

/* The most that one segment can hold, since a segment has one mask. */
static size_t readable(const fr_sequence *s)
{
    const size_t at = s->kv.length;
    const fr_kv_span *block = next_block(s, at);
    const size_t end = block ? block->first + (block->first <= at ? block->count : 0) : s->count;
    return FR_MIN(end, s->at_hand) - at;
}

/* Rows for prompts in this pass, and those of them that may be scored. */
typedef struct allowance {
    size_t rows;
    size_t scored;
} allowance;

/* What is left of a bidirectional span runs in one pass, or waits. */
static size_t wanted_rows(const fr_sequence *s, allowance left)
{
    if (s->decoding || s->restoring || (s->unscored && left.scored == 0)) return 0;
    const bool whole = fr_is_bidirectional(s, s->kv.length);
    const size_t most = s->ahead && !whole ? AHEAD_ROWS : SIZE_MAX;
    const size_t wanted = FR_MIN(readable(s), most) - s->prompt_rows;
    return whole && wanted > left.rows ? 0 : wanted;
}

static void grant(fr_sequence *s, size_t most, allowance *left)
{
    size_t rows = FR_MIN(most, wanted_rows(s, *left));
    if (s->unscored) {
        rows = FR_MIN(rows, left->scored);
        left->scored -= rows;
    }
    s->prompt_rows += rows;
    left->rows -= rows;
}

/* Reading the shortest prompt first gives the most sequences an early first token. */
static void share_chunk(fr_scheduler *self)
{
    const fr_scheduler_options *o = &self->options;
    fr_sequence *oldest = NULL;
    allowance left = {o->chunk, o->scored};
    for (size_t i = 0; i < self->count; i++) {
        fr_sequence *s = self->scheduled[i];
        if (s->decoding) left = (allowance){o->streaming_chunk, o->streaming_scored};
        if (s->decoding || s->restoring || readable(s) == 0) continue;
        if (!oldest || s->number < oldest->number) oldest = s;
    }
    if (!oldest) return;
    const bool whole = fr_is_bidirectional(oldest, oldest->kv.length);
    if (whole) left.rows = FR_MAX(left.rows, readable(oldest));
    grant(oldest, whole ? left.rows : FR_DIV_UP(left.rows, OLDEST_SHARE), &left);
    while (left.rows > 0) {
        fr_sequence *shortest = NULL;
        for (size_t i = 0; i < self->count; i++) {
            const size_t wanted = wanted_rows(self->scheduled[i], left);
            if (wanted && (!shortest || wanted < wanted_rows(shortest, left)))
                shortest = self->scheduled[i];
        }
        if (!shortest) break;
        grant(shortest, left.rows, &left);
    }
}

fr_schedule fr_scheduler_plan(fr_scheduler *self, double now_ms)
{
    const uint64_t pauses = self->options.stats->pauses;
    self->now_ms = now_ms;
    self->count = 0;
    size_t slots = self->options.slots;
    for (fr_sequence *s = self->queue; s; s = s->next) {
        s->has_slot = false;
        s->group->slots = 0;
        s->group->draws_ms = 0;
    }
    for (fr_sequence *s = self->queue; s; s = s->next) {
        if (s->running) take_slot(s);
        slots -= s->running;
    }
    for (fr_sequence *s = self->queue; s; s = s->next) {
        if (sits_out(s)) continue;
        if (find_pages(self, s) != FR_OK) return (fr_schedule){.out_of_memory = s};
        if (s->running) schedule(self, s);
    }
    fr_sequence *refused = self->options.stats->pauses == pauses ? admit(self, slots) : NULL;
    if (refused) return (fr_schedule){.out_of_memory = refused};
    share_chunk(self);

    fr_schedule plan = {.sequences = self->scheduled};
    for (size_t i = 0; i < self->count; i++) {
        fr_sequence *s = self->scheduled[i];
        if (s->decoding || s->prompt_rows > 0) plan.sequences[plan.count++] = s;
    }
    return plan;
}
