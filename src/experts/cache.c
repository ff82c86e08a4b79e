#include "experts/cache.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file_direct.h"
#include "base/system.h"
#include "experts/look_ahead.h"
#include "experts/policies/policy.h"
#include "experts/readers.h"

/* A lane is a spare slot, and a reader unless the cache is on a device. */
enum { FEWEST_LANES = 2, MOST_LANES = 8, SLOTS_FOR_A_LANE = 16, MOST_GUESSES = 32 };

/* A wrong guess costs a read and a slot, and a right one saves only part of a stall. */
static const float WORTHWHILE = 0.5F;
static const float LEARNING_RATE = 1.0F / 64;
static const float DECAY = 0.9946F; /* halves a count of uses in 128 of its layer's steps */

/* The current step's use of one expert. */
typedef struct need {
    bool open; /* requested, and not yet released */
    bool miss;
    bool declined;
    int32_t slot; /* FR_NO_SLOT while it waits for a spare one */
} need;

/* An expert that was absent when it was guessed. Those that were not read still show how good their
 * rank's guesses are. */
typedef struct guess {
    int32_t expert;
    int32_t slot; /* pinned, or FR_NO_SLOT */
    size_t rank;
    bool judged;
} guess;

struct fr_expert_cache {
    fr_expert_supply supply;
    fr_policy *policy;
    fr_expert_loader *loader;
    const fr_mixture **layers; /* which it counts from the first that it serves */
    bool measures;             /* whether look-ahead pays; otherwise it stays as it was set */
    fr_look_ahead look_ahead;

    fr_expert_load *loads; /* one for each slot: the policy's, then the spare ones */
    int32_t slots;
    int32_t spares[MOST_LANES]; /* the free ones */
    size_t spare_count;

    size_t layer;
    need *needs; /* by expert */
    fr_placement *placements;
    bool *bypass;
    size_t first_waiting; /* no lower expert waits for a spare slot */

    float host_share; /* of the misses */
    float owed;       /* the part of a miss that earlier steps have left over */
    float *counts;    /* [layer][expert]: recent uses, if the host has a share */
    size_t most_experts;

    guess guesses[MOST_GUESSES];
    size_t guess_count;
    float precision[FR_MAX_CHOSEN]; /* by rank */

    double began_ms;
    uint64_t uses_before;
    bool scan;
    bool failed;
    fr_error error;
    fr_expert_work work;
    fr_expert_stats stats;
};

typedef struct extremes {
    size_t layers;
    size_t experts;
    size_t chosen;
    size_t slot_bytes;
} extremes;

static extremes measure(const fr_weights *weights)
{
    extremes most = {.slot_bytes = FR_DIRECT_BLOCK};
    for (const fr_mixture *m = fr_weights_cacheable(weights); m; m = m->next, most.layers++) {
        const size_t bytes = FR_ROUND_UP(fr_experts_packed_size(m->experts), FR_DIRECT_BLOCK);
        most.experts = FR_MAX(most.experts, m->rules.experts);
        most.chosen = FR_MAX(most.chosen, m->rules.chosen);
        most.slot_bytes = FR_MAX(most.slot_bytes, bytes);
    }
    return most;
}

static uint64_t bytes_of_lane(const fr_weights *weights, extremes most)
{
    return most.slot_bytes + (fr_weights_device(weights) ? 0 : fr_reader_bytes(weights));
}

uint64_t fr_expert_cache_least_bytes(const fr_weights *weights)
{
    const extremes most = measure(weights);
    return most.chosen * most.slot_bytes + FEWEST_LANES * bytes_of_lane(weights, most);
}

static size_t experts_in_layer(const fr_expert_cache *s)
{
    return s->layers[s->layer]->rules.experts;
}

static void start_load(fr_expert_cache *s, int32_t slot, size_t layer, size_t expert, bool urgent)
{
    fr_expert_load *load = &s->loads[slot];
    load->experts = s->layers[layer]->experts;
    load->expert = expert;
    s->loader->start(s->loader, load, urgent);
    s->work.loaded++;
}

/* In ascending order, which is the order of release, so the next expert always has its slot. */
static void fill_spares(fr_expert_cache *s)
{
    for (; s->spare_count > 0 && s->first_waiting < experts_in_layer(s); s->first_waiting++) {
        need *n = &s->needs[s->first_waiting];
        if (!n->open || n->slot != FR_NO_SLOT) continue;
        n->slot = s->spares[--s->spare_count];
        start_load(s, n->slot, s->layer, s->first_waiting, true);
    }
}

static void let_go(fr_expert_cache *s, int32_t slot)
{
    if (slot >= s->slots) {
        assert(s->spare_count < MOST_LANES);
        s->spares[s->spare_count++] = slot;
    } else {
        fr_policy_unpin(s->policy, slot);
    }
}

/* Stops a load whose bytes are no longer wanted, and waits for the pieces that had started. */
static void abandon(fr_expert_cache *s, int32_t slot)
{
    if (slot == FR_NO_SLOT) return;
    s->loader->cancel(s->loader, &s->loads[slot]);
    if (s->loader->await(s->loader, &s->loads[slot], true) == FR_LOAD_SPOILED && slot < s->slots)
        fr_policy_discard(s->policy, slot);
    let_go(s, slot);
}

static void fail_pass(fr_expert_cache *s, int32_t expert)
{
    s->failed = true;
    s->error = s->loader->report(s->loader).error;
    fr_error_prefix(&s->error, "cannot read expert %d of mixture layer %zu", expert,
                    s->layers[s->layer]->index);
    for (need *n = s->needs; n < s->needs + experts_in_layer(s); n++) {
        if (n->open) abandon(s, n->slot);
        n->open = false;
    }
    while (s->guess_count > 0) abandon(s, s->guesses[--s->guess_count].slot);
}

static void judge(fr_expert_cache *s, guess *g)
{
    const bool right = s->needs[g->expert].open;
    s->precision[g->rank] += LEARNING_RATE * ((float)right - s->precision[g->rank]);
    g->judged = true;
    if (g->slot == FR_NO_SLOT) return;
    s->stats.guesses_used += right;
    if (!right && s->loader->cancel(s->loader, &s->loads[g->slot]))
        fr_policy_discard(s->policy, g->slot);
}

/* A guess keeps its slot pinned for as long as the loader may write there. */
static void settle_guesses(fr_expert_cache *s)
{
    size_t kept = 0;
    for (guess *g = s->guesses; g < s->guesses + s->guess_count; g++) {
        if (!g->judged) judge(s, g);
        if (g->slot != FR_NO_SLOT &&
            s->loader->await(s->loader, &s->loads[g->slot], false) == FR_LOAD_BUSY) {
            s->guesses[kept++] = *g;
        } else {
            abandon(s, g->slot);
        }
    }
    s->guess_count = kept;
}

/* Picks the misses that a GPU leaves to the host: those that were used least of late, since they
 * would soon leave the cache again. A scan has none. */
static void pick_for_host(fr_expert_cache *s, const fr_policy_step *step)
{
    bool *picked = s->bypass;
    memset(picked, 0, (size_t)step->count * sizeof *picked);
    if (step->scan) return;
    float *counts = s->counts + (size_t)step->layer * s->most_experts;
    for (size_t e = 0; e < s->most_experts; e++) /* down to zero, and not through the denormals */
        counts[e] = counts[e] > 1e-6F ? counts[e] * DECAY : 0;
    for (int32_t i = 0; i < step->count; i++) {
        counts[step->experts[i]]++;
        if (fr_policy_find(s->policy, step->layer, step->experts[i]) == FR_NO_SLOT)
            s->owed += s->host_share;
    }
    while (s->owed >= 1) {
        int32_t least = -1;
        for (int32_t i = 0; i < step->count; i++) {
            const int32_t expert = step->experts[i];
            if (picked[i] || fr_policy_find(s->policy, step->layer, expert) != FR_NO_SLOT) continue;
            if (least < 0 || counts[expert] < counts[step->experts[least]]) least = i;
        }
        if (least < 0) return;
        picked[least] = true;
        s->owed--;
    }
}

static need need_for(fr_placement placed, bool bypass)
{
    const bool declined = bypass && placed.slot == FR_NO_SLOT;
    return (need){!declined, placed.miss, declined, placed.slot};
}

static bool request(void *self, size_t layer, size_t rows, const int32_t *experts, size_t count)
{
    fr_expert_cache *s = self;
    if (s->failed) return false;
    s->layer = layer -= s->layers[0]->index;
    for (size_t i = 0; i < count; i++) s->needs[experts[i]].open = true;
    settle_guesses(s);

    const fr_policy_step step = {(int32_t)layer, (int32_t)rows, experts,
                                 (int32_t)count, s->scan,       s->bypass};
    if (s->host_share > 0) pick_for_host(s, &step);
    const int32_t misses = fr_policy_place(s->policy, &step, s->placements);
    if (!s->scan) {
        s->stats.uses += count;
        s->stats.hits += count - (size_t)misses;
    }
    for (size_t i = 0; i < count; i++)
        s->needs[experts[i]] = need_for(s->placements[i], s->bypass[i]);
    for (size_t e = 0; e < experts_in_layer(s); e++) {
        const need *n = &s->needs[e];
        if (!n->open || n->slot == FR_NO_SLOT) continue;
        if (n->miss) {
            start_load(s, n->slot, layer, e, true);
        } else if (s->guess_count > 0) {
            s->loader->hurry(s->loader, &s->loads[n->slot]);
        }
    }
    s->first_waiting = 0;
    fill_spares(s);
    return true;
}

static bool wants_prefetch(void *self)
{
    const fr_expert_cache *s = self;
    return s->look_ahead.on && !s->scan;
}

static void prefetch(void *self, const int32_t *experts, size_t count)
{
    fr_expert_cache *s = self;
    const size_t layer = s->layer + 1;
    for (size_t i = 0; i < count && s->guess_count < MOST_GUESSES; i++) {
        if (fr_policy_find(s->policy, (int32_t)layer, experts[i]) != FR_NO_SLOT) continue;
        guess *g = &s->guesses[s->guess_count++];
        *g = (guess){experts[i], FR_NO_SLOT, i * s->layers[layer]->rules.chosen / count, false};
        if (s->precision[g->rank] < WORTHWHILE) continue;
        g->slot = fr_policy_admit(s->policy, (int32_t)layer, g->expert).slot;
        if (g->slot == FR_NO_SLOT) continue;
        start_load(s, g->slot, layer, (size_t)g->expert, false);
        s->stats.guesses++;
    }
}

static const uint8_t *find(void *self, int32_t expert)
{
    const fr_expert_cache *s = self;
    const int32_t slot = s->needs[expert].slot;
    if (slot == FR_NO_SLOT) return NULL;
    fr_expert_load *load = &s->loads[slot];
    return s->loader->await(s->loader, load, false) == FR_LOAD_DONE ? load->packed : NULL;
}

static bool wait_for(void *self, int32_t expert)
{
    fr_expert_cache *s = self;
    assert(s->needs[expert].open && s->needs[expert].slot != FR_NO_SLOT); /* see fill_spares */
    const double start = fr_now_ms();
    const fr_load_state state = s->loader->await(s->loader, &s->loads[s->needs[expert].slot], true);
    s->work.stalled_ms += fr_now_ms() - start;
    if (state != FR_LOAD_DONE) fail_pass(s, expert);
    return !s->failed;
}

static void release(void *self, int32_t expert)
{
    fr_expert_cache *s = self;
    assert(s->needs[expert].open);
    s->needs[expert].open = false;
    let_go(s, s->needs[expert].slot);
    fill_spares(s);
}

static bool is_declined(void *self, int32_t expert)
{
    const fr_expert_cache *s = self;
    return s->needs[expert].declined;
}

static fr_status set_up(fr_expert_cache *s, const fr_weights *weights, uint64_t bytes,
                        fr_error *error)
{
    const fr_streaming *options = fr_weights_streaming(weights);
    const extremes most = measure(weights);
    const uint64_t lane_bytes = bytes_of_lane(weights, most);
    assert(bytes >= fr_expert_cache_least_bytes(weights));
    const uint64_t extra = bytes - fr_expert_cache_least_bytes(weights);
    const size_t lanes = FR_MIN(MOST_LANES, FEWEST_LANES + extra / (SLOTS_FOR_A_LANE * lane_bytes));
    s->slots =
        (int32_t)FR_MIN((bytes - lanes * lane_bytes) / most.slot_bytes, most.layers * most.experts);
    const size_t all = (size_t)s->slots + lanes;
    FR_TRY(fr_weights_device(weights)
               ? fr_uploader_create(weights, all, most.slot_bytes, &s->loader, error)
               : fr_readers_create(weights, lanes, all, most.slot_bytes, &s->loader, error));
    s->loads = fr_alloc_zeroed(all, sizeof *s->loads);
    s->layers = (const fr_mixture **)fr_alloc(most.layers, sizeof(const fr_mixture *));
    s->needs = fr_alloc_zeroed(most.experts, sizeof *s->needs);
    s->placements = fr_alloc(most.experts, sizeof *s->placements);
    s->bypass = fr_alloc_zeroed(most.experts, sizeof *s->bypass);
    s->counts = fr_alloc_zeroed(most.layers * most.experts, sizeof *s->counts);
    if (!s->loads || !s->layers || !s->needs || !s->placements || !s->bypass || !s->counts)
        return fr_fail_memory(error);

    for (size_t i = 0; i < all; i++) s->loads[i].packed = s->loader->memory + i * most.slot_bytes;
    for (size_t i = 0; i < lanes; i++) s->spares[s->spare_count++] = s->slots + (int32_t)i;
    const fr_mixture *first = fr_weights_cacheable(weights);
    for (const fr_mixture *m = first; m; m = m->next) s->layers[m->index - first->index] = m;
    for (size_t rank = 0; rank < FR_MAX_CHOSEN; rank++) s->precision[rank] = WORTHWHILE;
    s->host_share = options->host_share;
    s->most_experts = most.experts;
    s->measures = options->look_ahead == FR_LOOK_AHEAD_MEASURED;
    s->look_ahead.on = options->look_ahead == FR_LOOK_AHEAD_ALWAYS;
    s->stats.direct_reads = s->loader->report(s->loader).direct;
    s->stats.slots = (uint64_t)s->slots;

    const fr_policy_shape shape = {(int32_t)most.layers, (int32_t)most.experts, s->slots};
    return fr_policy_create(options->policy, shape, &s->policy, error);
}

fr_status fr_expert_cache_create(const fr_weights *weights, uint64_t bytes, fr_expert_cache **cache,
                                 fr_error *error)
{
    *cache = NULL;
    fr_expert_cache *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->supply = (fr_expert_supply){made, request,  wants_prefetch, prefetch,
                                      find, wait_for, release,        is_declined};
    const fr_status status = set_up(made, weights, bytes, error);
    if (status != FR_OK) {
        fr_expert_cache_free(made);
        return status;
    }
    *cache = made;
    return FR_OK;
}

void fr_expert_cache_free(fr_expert_cache *cache)
{
    if (!cache) return;
    if (cache->loader) cache->loader->destroy(cache->loader);
    fr_policy_free(cache->policy);
    fr_free(cache->loads);
    fr_free((void *)cache->layers);
    fr_free(cache->needs);
    fr_free(cache->placements);
    fr_free(cache->bypass);
    fr_free(cache->counts);
    fr_free(cache);
}

const fr_expert_supply *fr_expert_cache_supply(const fr_expert_cache *cache)
{
    return &cache->supply;
}

void fr_expert_cache_begin(fr_expert_cache *cache, bool scan)
{
    cache->began_ms = fr_now_ms();
    cache->uses_before = cache->stats.uses;
    cache->scan = scan;
    cache->failed = false;
    cache->work = (fr_expert_work){0};
}

fr_status fr_expert_cache_end(fr_expert_cache *cache, fr_expert_work *work, fr_error *error)
{
    fr_expert_stats *stats = &cache->stats;
    const fr_loader_report report = cache->loader->report(cache->loader);
    if (cache->scan) stats->prompt_bytes_read += report.bytes - stats->bytes_read;
    stats->bytes_read = report.bytes;
    stats->stalled_ms += cache->work.stalled_ms;
    stats->direct_reads = report.direct;
    work->loaded += cache->work.loaded;
    work->stalled_ms += cache->work.stalled_ms;
    if (cache->failed) return fr_fail(error, FR_ERR_IO, "%s", cache->error.message);
    if (cache->measures) {
        fr_look_ahead_observe(&cache->look_ahead, stats->uses - cache->uses_before,
                              fr_now_ms() - cache->began_ms, cache->work.stalled_ms);
    }
    return FR_OK;
}

const fr_expert_stats *fr_expert_cache_stats(const fr_expert_cache *cache)
{
    return &cache->stats;
}
