/* The scheduler by itself: no model runs, and a "pass" only counts. */
#include <string.h>

#include "base/alloc.h"
#include "engine/scheduler.h"
#include "support/testing.h"

enum { LONGEST = 400, MOST = 24, CHUNK = 96, STREAMING_CHUNK = 16, SCORED = 8 };

typedef struct job {
    fr_sequence s;
    fr_token tokens[LONGEST];
    size_t end;
    fr_kv_span span;
    size_t computed; /* rows of chains */
} job;

static struct world {
    fr_scheduler *scheduler;
    fr_scheduler_options options;
    fr_engine_stats stats;
    job jobs[MOST];
    size_t count;
    size_t running;
    double now_ms;
} w;

static size_t reach(fr_sequence *s, size_t most)
{
    (void)s;
    return most;
}

static void started(fr_sequence *s)
{
    assert_true(s->running && ++w.running <= w.options.slots);
}

static void stopping(fr_sequence *s)
{
    assert_true(s->running && w.running-- > 0);
}

static void copy_page(void *user, bool windowed, uint32_t from, uint32_t to)
{
    (void)user, (void)windowed;
    assert_int_not_equal(from, to);
}

static void copy_state(void *user, uint32_t from, uint32_t to)
{
    copy_page(user, false, from, to);
}

static void start(size_t slots, size_t pages, size_t window, size_t states)
{
    memset(&w, 0, sizeof w);
    const size_t window_pages = FR_MIN(pages, fr_kv_window_pages(window, slots, CHUNK));
    w.options = (fr_scheduler_options){
        slots,  CHUNK,      STREAMING_CHUNK,
        SCORED, SCORED,     .kv = {pages, window, window_pages, copy_page, NULL},
        states, copy_state, &w.stats};
    w.scheduler = fr_scheduler_create(&w.options);
    assert_non_null(w.scheduler);
}

/* Its prompt is `fill` again and again. */
static job *add(fr_token fill, size_t prompt, size_t answer, uint64_t group)
{
    static const fr_sequence_hooks HOOKS = {reach, started, stopping, .restore = NULL};
    job *j = &w.jobs[w.count++];
    for (size_t i = 0; i < LONGEST; i++) j->tokens[i] = fill;
    j->s = (fr_sequence){&HOOKS, .tokens = j->tokens, .count = prompt, .prompt_count = prompt};
    j->end = prompt + answer;
    assert_true(fr_scheduler_add(w.scheduler, &j->s, group));
    return j;
}

static void add_block(job *j, size_t first, size_t count)
{
    j->span = (fr_kv_span){first, count, true, .digest = {{count}}};
    j->s.kv.key = (fr_kv_key){.spans = &j->span, .span_count = 1};
}

/* A segment has one mask, and a bidirectional one runs to the end of its span. */
static void check_chain(const job *j)
{
    const size_t first = j->s.kv.length, end = first + j->s.prompt_rows;
    const bool both_ways = fr_is_bidirectional(&j->s, first);
    assert_true(first < end && end <= j->s.count);
    for (size_t at = first; at < end; at++)
        assert_int_equal(at - j->span.first < j->span.count, both_ways);
    if (both_ways) assert_int_equal(end, j->span.first + j->span.count);
}

static void step(void)
{
    const fr_schedule plan = fr_scheduler_plan(w.scheduler, w.now_ms);
    assert_null(plan.out_of_memory);
    size_t rows = 0, scored = 0;
    for (size_t i = 0; i < plan.count; i++) {
        job *j = (job *)plan.sequences[i];
        fr_sequence *s = &j->s;
        assert_true(s->running && !s->held && s->kv.page_count * FR_PAGE >= s->count);
        if (!s->decoding) check_chain(j);
        rows += s->prompt_rows;
        scored += s->unscored ? s->prompt_rows : 0;
        fr_scheduler_open(w.scheduler, s, s->kv.length + FR_MAX(1, s->prompt_rows),
                          &(fr_segment){0});
    }
    assert_true(rows <= CHUNK && scored <= SCORED);
    for (size_t i = 0; i < plan.count; i++) {
        job *j = (job *)plan.sequences[i];
        fr_sequence *s = &j->s;
        const size_t first = s->kv.length;
        j->computed += s->prompt_rows;
        fr_scheduler_advance(w.scheduler, s, FR_MAX(1, s->prompt_rows));
        for (size_t at = first; at < s->kv.length; at++) {
            if (!fr_needs_logits(s, at)) continue;
            assert_int_equal(at + 1 + s->unscored, s->count); /* each in turn, and once */
            s->count += !s->unscored;
            s->unscored -= s->unscored > 0;
        }
        if (s->count == j->end) fr_scheduler_remove(w.scheduler, s);
    }
}

static void finish(void)
{
    for (size_t steps = 0; fr_scheduler_queue(w.scheduler); steps++) {
        assert_true(steps < (size_t)MOST * LONGEST);
        step();
    }
    fr_scheduler_count(w.scheduler);
    assert_int_equal(w.stats.pages_in_use + w.running, 0);
    fr_scheduler_free(w.scheduler);
}

static void the_oldest_prompt_has_a_share_and_the_shortest_the_rest(void **state)
{
    (void)state;
    start(3, 20, 0, 0);
    const job *oldest = add(1, 300, 1, 0), *middle = add(2, 200, 1, 0),
              *shortest = add(3, 50, 9, 0);
    step();
    assert_int_equal(oldest->computed, CHUNK / 4);
    assert_int_equal(shortest->computed, 50);
    assert_int_equal(middle->computed, CHUNK - CHUNK / 4 - 50);
    step();
    assert_int_equal(oldest->computed + middle->computed + 50, CHUNK + STREAMING_CHUNK);
    finish();
}

static void a_shared_prefix_is_computed_once_for_each_key(void **state)
{
    (void)state;
    for (size_t states = 0; states <= 8; states += 8) {
        start(3, 20, 0, states);
        const job *first = add(1, 200, 5, 0);
        job *second = add(1, 200, 5, 0), *stranger = add(1, 200, 5, 0);
        second->tokens[150] = 2;
        stranger->s.kv.key = fr_kv_key_of("another", 7);
        finish();
        assert_int_equal(first->computed, 200);
        assert_int_equal(second->computed, 50);
        assert_int_equal(stranger->computed, 200);
    }
}

static void a_block_runs_whole_even_beside_a_stream(void **state)
{
    (void)state;
    start(2, 20, 0, 0);
    add(1, 1, 50, 0);
    step();
    job *j = add(2, 120, 1, 0);
    add_block(j, 20, 90);
    static const size_t READ[] = {STREAMING_CHUNK, 20, 110, 120};
    for (size_t i = 0; i < FR_COUNT_OF(READ); i++) {
        step();
        assert_int_equal(j->computed, READ[i]);
    }
    finish();
}

static void a_held_sequence_yields_after_a_second(void **state)
{
    (void)state;
    start(1, 20, 0, 0);
    job *held = add(1, 10, 5, 0);
    step();
    held->s.held = true;
    const job *other = add(2, 10, 5, 0);
    w.now_ms = 999;
    step();
    assert_true(held->s.running && !other->s.running);
    w.now_ms = 1001;
    step();
    assert_true(!held->s.running && other->s.running);
    held->s.held = false;
    finish();
    assert_int_equal(held->s.preemptions, 1);
    assert_int_equal(held->computed, 10); /* it resumed from the cache */
}

static void everyone_finishes_however_tight_it_is(void **state)
{
    (void)state;
    size_t preemptions = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        uint64_t random = seed;
        const size_t slots = 1 + random_below(&random, 5);
        start(slots, 7 + random_below(&random, 6), seed % 3 == 1 ? 70 : 0,
              seed % 3 == 2 ? slots + seed % 4 : 0);
        while (w.count < MOST) {
            const size_t prompt = 1 + random_below(&random, 250);
            job *j = add((fr_token)random_below(&random, 3), prompt, 1 + random_below(&random, 140),
                         random_below(&random, 3));
            j->s.owner = random_below(&random, 2);
            const size_t kind = random_below(&random, 3), first = random_below(&random, prompt);
            if (kind == 1) j->s.unscored = prompt - 1;
            if (kind == 2 && !w.options.states) add_block(j, first, FR_MIN(CHUNK, prompt - first));
            for (size_t steps = random_below(&random, 9); steps > 0; steps--) step();
        }
        finish();
        preemptions += w.stats.pauses;
    }
    assert_true(preemptions > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_oldest_prompt_has_a_share_and_the_shortest_the_rest),
        cmocka_unit_test(a_shared_prefix_is_computed_once_for_each_key),
        cmocka_unit_test(a_block_runs_whole_even_beside_a_stream),
        cmocka_unit_test(a_held_sequence_yields_after_a_second),
        cmocka_unit_test(everyone_finishes_however_tight_it_is),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
