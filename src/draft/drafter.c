#include "draft/drafter.h"

#include <string.h>

#include "base/alloc.h"

enum { GRAMMAR_ROUNDS = 3 };

static const fr_drafter *const REGISTRY[] = {
    &fr_drafter_grammar,
    &fr_drafter_ngram,
};

fr_status fr_drafters_add(fr_drafters *drafters, const fr_drafter *table, fr_error *error)
{
    for (size_t i = 0; i < drafters->count; i++) {
        if (drafters->tables[i] == table) return FR_OK;
    }
    if (drafters->count == FR_MAX_DRAFTERS)
        return fr_fail(error, FR_ERR_LIMIT, "more than %d drafters", FR_MAX_DRAFTERS);
    void *shared = fr_alloc_zeroed(1, table->shared_size);
    if (!shared) return fr_fail_memory(error);
    drafters->tables[drafters->count] = table;
    drafters->shared[drafters->count++] = shared;
    return FR_OK;
}

static const fr_drafter *find(const char *name, size_t size)
{
    for (size_t i = 0; i < FR_COUNT_OF(REGISTRY); i++) {
        if (strlen(REGISTRY[i]->name) == size && memcmp(REGISTRY[i]->name, name, size) == 0)
            return REGISTRY[i];
    }
    return NULL;
}

fr_status fr_drafters_select(fr_drafters *drafters, const char *spec, fr_error *error)
{
    if (!spec || strcmp(spec, "auto") == 0) {
        for (size_t i = 0; i < FR_COUNT_OF(REGISTRY); i++)
            FR_TRY(fr_drafters_add(drafters, REGISTRY[i], error));
        return FR_OK;
    }
    if (strcmp(spec, "none") == 0) return FR_OK;
    do {
        const size_t size = strcspn(spec, ",");
        const fr_drafter *table = find(spec, size);
        if (!table)
            return fr_fail(error, FR_ERR_ARGUMENT,
                           "unknown drafter '%.*s': expected auto, none, grammar or ngram",
                           (int)size, spec);
        FR_TRY(fr_drafters_add(drafters, table, error));
        spec += size;
    } while (*spec++ == ',');
    return FR_OK;
}

void fr_drafters_free(fr_drafters *drafters)
{
    while (drafters->count > 0) fr_free(drafters->shared[--drafters->count]);
}

void fr_drafters_propose(const fr_drafters *drafters, fr_draft_state *state,
                         const fr_draft_request *request, fr_tree *tree)
{
    /* Forced text and guessed text alternate, so under a grammar the drafters take turns, each
     * leaving room for those to come. */
    const size_t rounds = tree->matcher ? GRAMMAR_ROUNDS : 1;
    size_t seen[FR_MAX_DRAFTERS] = {0};
    for (size_t round = 0; round < rounds && tree->max_depth > 0; round++) {
        for (size_t i = 0; i < drafters->count; i++) {
            const fr_drafter *table = drafters->tables[i];
            if (round > 0 && (!table->continues_others || seen[i] == tree->count)) continue;
            if (!state->of[i]) state->of[i] = fr_alloc_zeroed(1, table->sequence_size);
            fr_draft_request turn = *request;
            turn.first_new = seen[i];
            if (rounds > 1) turn.most = FR_MIN(turn.most, (FR_MAX_GUESSES - tree->count) / 2);
            tree->drafter = (uint8_t)i;
            if (state->of[i]) table->propose(drafters->shared[i], state->of[i], &turn, tree);
            seen[i] = tree->count;
        }
    }
}

void fr_drafters_learn(const fr_drafters *drafters, const fr_tree *tree, const fr_token *real,
                       size_t count)
{
    size_t reached = 0;
    for (size_t depth = 0; depth < count; depth++) {
        for (const fr_node *guess = tree->nodes + 1; guess < tree->nodes + tree->count; guess++) {
            if (guess->parent != reached) continue;
            const fr_drafter *table = drafters->tables[guess->drafter];
            if (table->learn)
                table->learn(drafters->shared[guess->drafter], guess, guess->token == real[depth]);
        }
        reached = fr_tree_child(tree, reached, real[depth]);
        if (!reached) return;
    }
}

void fr_drafters_forget(const fr_drafters *drafters, fr_draft_state *state)
{
    for (size_t i = 0; i < drafters->count; i++) {
        if (state->of[i] && drafters->tables[i]->forget) drafters->tables[i]->forget(state->of[i]);
        fr_free(state->of[i]);
        state->of[i] = NULL;
    }
}
