#include "draft/drafter.h"

#include <string.h>

#include "base/alloc.h"
#include "base/system.h"
#include "sample/noise.h"

enum { GRAMMAR_ROUNDS = 3 };

static const fr_drafter *const REGISTRY[] = {
    &fr_drafter_grammar,
    &fr_drafter_lookup,
    &fr_drafter_head,
    &fr_drafter_model,
};

fr_status fr_drafters_add(fr_drafters *drafters, const fr_drafter *table, fr_error *error)
{
    if (drafters->count == FR_MAX_DRAFTERS)
        return fr_fail(error, FR_ERR_LIMIT, "more than %d drafters", FR_MAX_DRAFTERS);
    void *shared = fr_alloc_zeroed(1, table->shared_size);
    if (!shared) return fr_fail_memory(error);
    if (table->follower) drafters->follower = drafters->count + 1;
    drafters->tables[drafters->count] = table;
    drafters->shared[drafters->count++] = shared;
    drafters->observe_rows |= table->observe != NULL;
    return FR_OK;
}

fr_draft_memory fr_drafters_memory(const fr_draft_setup *setup)
{
    fr_draft_memory memory = {0};
    for (size_t i = 0; i < FR_COUNT_OF(REGISTRY); i++) {
        if (!(REGISTRY[i]->sources & setup->sources) || !REGISTRY[i]->memory) continue;
        const fr_draft_memory own = REGISTRY[i]->memory(setup);
        memory.fixed += own.fixed;
        memory.page += own.page;
        memory.files += own.files;
        memory.learning += own.learning;
    }
    return memory;
}

fr_status fr_drafters_start(fr_drafters *drafters, fr_draft_setup setup, fr_error *error)
{
    drafters->never_rest = setup.options->draft_min > 0;
    drafters->owner_count = fr_owner_count(setup.options);
    for (size_t i = 0; i < drafters->owner_count; i++)
        drafters->owners[i] = fr_owner_at(setup.options, i);
    if (!setup.options->isolate) {
        drafters->lessons = fr_alloc_zeroed(drafters->owner_count, sizeof *drafters->lessons);
        if (!drafters->lessons) return fr_fail_memory(error);
    }
    for (size_t i = 0; i < FR_COUNT_OF(REGISTRY); i++) {
        const fr_drafter *table = REGISTRY[i];
        if (!(table->sources & setup.sources)) continue;
        FR_TRY(fr_drafters_add(drafters, table, error));
        if (table->start)
            FR_TRY(table->start(drafters->shared[drafters->count - 1], &setup, error));
    }
    return FR_OK;
}

fr_status fr_drafters_start_save(const fr_drafters *drafters, fr_error *error)
{
    for (size_t i = 0; i < drafters->count; i++) {
        if (drafters->tables[i]->start_save)
            FR_TRY(drafters->tables[i]->start_save(drafters->shared[i], error));
    }
    return FR_OK;
}

fr_status fr_drafters_save(const fr_drafters *drafters, fr_error *error)
{
    for (size_t i = 0; i < drafters->count; i++) {
        if (drafters->tables[i]->save)
            FR_TRY(drafters->tables[i]->save(drafters->shared[i], error));
    }
    return FR_OK;
}

static void free_lessons(fr_draft_lessons *lessons)
{
    for (size_t i = 0; i < FR_MAX_DRAFTERS; i++) fr_free(lessons->of[i]);
    *lessons = (fr_draft_lessons){0};
}

void fr_drafters_free(fr_drafters *drafters)
{
    for (size_t i = 0; drafters->lessons && i < drafters->owner_count; i++)
        free_lessons(&drafters->lessons[i]);
    fr_free(drafters->lessons);
    drafters->lessons = NULL;
    while (drafters->count > 0) {
        const size_t i = --drafters->count;
        if (drafters->tables[i]->stop) drafters->tables[i]->stop(drafters->shared[i]);
        fr_free(drafters->shared[i]);
    }
}

size_t fr_drafters_find_owner(const fr_drafters *drafters, uint64_t owner)
{
    for (size_t i = 0; i < drafters->owner_count; i++) {
        if (drafters->owners[i] == owner) return i;
    }
    return FR_UNLISTED;
}

static void *learned_by(const fr_drafters *drafters, size_t i, fr_draft_state *state)
{
    const fr_drafter *table = drafters->tables[i];
    const bool kept = drafters->lessons && state->owner != FR_UNLISTED;
    void **learned = &(kept ? &drafters->lessons[state->owner] : &state->lessons)->of[i];
    if (*learned) return *learned;
    *learned = fr_alloc_zeroed(1, table->learned_size);
    if (*learned && table->start_learning) table->start_learning(drafters->shared[i], *learned);
    return *learned;
}

static void *state_of(const fr_drafters *drafters, size_t i, fr_draft_state *state)
{
    if (!state->of[i]) state->of[i] = fr_alloc_zeroed(1, drafters->tables[i]->sequence_size);
    return state->of[i];
}

static void give_turn(const fr_drafters *drafters, size_t i, fr_draft_job *job)
{
    const unsigned sources = drafters->tables[i]->sources;
    job->request.owner = job->state->owner;
    job->request.learned = learned_by(drafters, i, job->state);
    job->sequence = job->request.learned ? state_of(drafters, i, job->state) : NULL;
    job->tree->drafter = (uint8_t)i;
    job->tree->source = (uint8_t)(sources ? __builtin_ctz(sources) : 0);
}

static void propose_quickly(const fr_drafters *drafters, fr_draft_job *job)
{
    /* Forced text and guessed text alternate, so under a grammar the drafters take turns, each
     * leaving room for those to come. */
    fr_tree *tree = job->tree;
    const size_t rounds = tree->matcher ? GRAMMAR_ROUNDS : 1;
    size_t seen[FR_MAX_DRAFTERS] = {0};
    for (size_t round = 0; round < rounds && tree->max_depth > 0; round++) {
        for (size_t i = 0; i < drafters->count; i++) {
            const fr_drafter *table = drafters->tables[i];
            if (!table->propose) continue;
            if (round > 0 && (!table->continues_others || seen[i] == tree->count)) continue;
            give_turn(drafters, i, job);
            fr_draft_request turn = job->request;
            turn.first_new = seen[i];
            if (rounds > 1) turn.most = FR_MIN(turn.most, (FR_MAX_GUESSES - tree->count) / 2);
            if (job->sequence) table->propose(drafters->shared[i], job->sequence, &turn, tree);
            seen[i] = tree->count;
        }
    }
}

double fr_drafters_propose(fr_drafters *drafters, fr_draft_job *jobs, size_t count)
{
    double charged_ms = 0;
    if (count > 0) drafters->row_ms = jobs->request.row_ms;
    for (size_t j = 0; j < count; j++) propose_quickly(drafters, &jobs[j]);
    for (size_t i = 0; i < drafters->count && count > 0; i++) {
        const fr_drafter *table = drafters->tables[i];
        fr_account *account = &drafters->accounts[i];
        if (!table->propose_all) continue;
        if (!drafters->never_rest && !fr_account_may_work(account, jobs->request.token_ms))
            continue;
        for (size_t j = 0; j < count; j++) give_turn(drafters, i, &jobs[j]);
        if (table->catch_up) table->catch_up(drafters->shared[i], jobs, count, account);
        const double start = fr_now_ms();
        table->propose_all(drafters->shared[i], jobs, count);
        const double ms = fr_now_ms() - start;
        fr_account_charge(account, ms);
        charged_ms += ms;
    }
    return charged_ms;
}

static void tell(const fr_drafters *drafters, size_t i, fr_draft_state *state, fr_node guess,
                 uint32_t note, bool right)
{
    guess.note = note;
    void *learned = drafters->tables[i]->learn ? learned_by(drafters, i, state) : NULL;
    if (learned) drafters->tables[i]->learn(drafters->shared[i], learned, &guess, right);
}

void fr_drafters_learn(fr_drafters *drafters, fr_draft_state *state, const fr_tree *tree,
                       const fr_token *real, size_t count, double token_ms)
{
    double saved_ms[FR_MAX_DRAFTERS] = {0};
    bool took_part[FR_MAX_DRAFTERS] = {false};
    bool reached[FR_MAX_GUESSES] = {true};
    for (size_t i = 1; i < tree->count; i++) {
        const fr_node *guess = &tree->nodes[i];
        if (reached[guess->parent] && guess->depth <= count) {
            reached[i] = guess->token == real[guess->depth - 1];
            tell(drafters, guess->drafter, state, *guess, guess->note, reached[i]);
            if (guess->reviewed)
                tell(drafters, guess->reviewer, state, *guess, guess->review_note, reached[i]);
        }
        took_part[guess->reviewed ? guess->reviewer : guess->finder] = true;
        if (guess->chosen)
            saved_ms[guess->finder] += (reached[i] ? token_ms : 0) - drafters->row_ms;
    }
    for (size_t i = 0; i < drafters->count; i++)
        fr_account_settle(&drafters->accounts[i], took_part[i] ? count : 0, saved_ms[i]);
}

void fr_drafters_observe(const fr_drafters *drafters, fr_draft_state *state,
                         const fr_draft_row *row)
{
    fr_draft_row owned = *row;
    owned.owner = state->owner;
    for (size_t i = 0; i < drafters->count; i++) {
        const fr_drafter *table = drafters->tables[i];
        if (table->observe && state_of(drafters, i, state))
            table->observe(drafters->shared[i], state->of[i], &owned);
    }
}

fr_following fr_drafters_follower(const fr_drafters *drafters, fr_draft_state *state)
{
    if (!drafters->follower) return (fr_following){0};
    const size_t i = drafters->follower - 1;
    return (fr_following){drafters->tables[i]->follower, drafters->shared[i],
                          state ? state_of(drafters, i, state) : NULL};
}

void fr_drafters_forget(const fr_drafters *drafters, fr_draft_state *state)
{
    for (size_t i = 0; i < drafters->count; i++) {
        const fr_drafter *table = drafters->tables[i];
        if (state->of[i] && table->forget) table->forget(drafters->shared[i], state->of[i]);
        fr_free(state->of[i]);
        state->of[i] = NULL;
    }
    free_lessons(&state->lessons);
}

float fr_draft_noise(const fr_draft_request *request, size_t depth, fr_token token)
{
    if (request->temperature <= 0) return 0;
    const size_t position = request->count - request->prompt_count + depth;
    const uint64_t stream = fr_noise_stream(request->seed, position, FR_PURPOSE_DRAW);
    return request->temperature * (float)fr_gumbel(fr_noise_mix(stream, (uint64_t)token));
}
