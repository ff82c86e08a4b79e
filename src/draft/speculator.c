#include "draft/speculator.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "base/alloc.h"
#include "draft/drafter.h"
#include "model/budget.h"
#include "model/heads/head.h"
#include "sample/noise.h"

static const char THEIR_NGRAMS[] = "ngram-cache ngram-simple ngram-map-k ngram-mod ngram-map-k4v";

/* In the order of a result's drafters. Rows may share a table. */
static const struct row {
    const char *name;
    const fr_drafter *table;
    unsigned uses;       /* as fr_spec_uses tells */
    const char *aliases; /* llama.cpp's names for what it replaces */
    const char *needs;   /* NULL if it is always available */
} REGISTRY[] = {
    {"grammar", &fr_drafter_grammar, 0, THEIR_NGRAMS, NULL},
    {"ngram", &fr_drafter_ngram, FR_USES_NGRAM_STATIC | FR_USES_NGRAM_DYNAMIC, THEIR_NGRAMS, NULL},
    {"recycle", &fr_drafter_ngram, FR_USES_NGRAM_DYNAMIC, THEIR_NGRAMS, NULL},
    {"model", &fr_drafter_model, FR_USES_DRAFT_MODEL | FR_USES_NGRAM_DYNAMIC, "draft-simple",
     "a draft model"},
    {"mtp", &fr_drafter_head, FR_USES_DRAFT_MODEL, "draft-mtp",
     "an MTP layer, which this model's files lack"},
    {"eagle", &fr_drafter_head, FR_USES_DRAFT_MODEL, "draft-eagle3",
     "an EAGLE head as the draft model"},
    {"dflash", &fr_drafter_block, FR_USES_DRAFT_MODEL, "draft-dflash draft-dspark draft-dflash2",
     "a DFlash, DSpark or DFlash2 drafter as the draft model"},
};

enum { ROWS = FR_COUNT_OF(REGISTRY), ALL = (1 << ROWS) - 1 };
static_assert((int)ROWS < FR_MAX_DRAFTERS, "tools need room to add one");

struct fr_speculator {
    fr_speculator_info info;
    fr_draft_setup setup;
    bool named;              /* the drafters were asked for, and are not merely all there are */
    fr_draft_head *own_head; /* the model's MTP layer, if that is in use */
    uint8_t given_id;        /* of the drafter that runs the options' draft model */
    bool isolate;
    bool residual;
    uint64_t owners[FR_MAX_OWNERS];
    size_t owner_count;
    void *(*learned)[FR_MAX_DRAFTERS]; /* by owner, and by the running drafter's id */

    fr_running_drafter running[FR_MAX_DRAFTERS + 1]; /* ends with one that has no table */
    size_t running_count;
    const fr_running_drafter *by_id[FR_MAX_DRAFTERS];

    fr_planner planner;
    fr_draft_terms terms; /* on which the last guesses were made */
    size_t sequences;
    fr_draft_job *jobs; /* both have room for every sequence */
    fr_tree **trees;
};

struct fr_speculation {
    fr_speculator *speculator;
    fr_draft_request request;
    bool off; /* guesses once ran its matcher into a limit */
    void *sequences[FR_MAX_DRAFTERS];
    void *learned[FR_MAX_DRAFTERS]; /* if its owner keeps nothing */
};

/* ---- Choosing the drafters ---- */

const char *fr_drafter_name(size_t index)
{
    return index < ROWS ? REGISTRY[index].name : NULL;
}

uint8_t fr_drafter_id(const char *name)
{
    uint8_t id = 0;
    while (id < ROWS && strcmp(REGISTRY[id].name, name) != 0) id++;
    assert(id < ROWS);
    return id;
}

/* The names of those whose bit is set, with commas between them. */
static void list_names(unsigned drafters, char list[FR_DRAFTER_LIST])
{
    char *end = stpcpy(list, "");
    for (size_t id = 0; id < ROWS; id++) {
        if (!(drafters >> id & 1)) continue;
        assert(end + 1 + strlen(REGISTRY[id].name) < list + FR_DRAFTER_LIST);
        end = stpcpy(stpcpy(end, end > list ? "," : ""), REGISTRY[id].name);
    }
}

static unsigned bit_of(const char *name)
{
    return 1U << fr_drafter_id(name);
}

static bool has_word(const char *words, const char *word, size_t size)
{
    for (size_t own; *words; words += own + (words[own] == ' ')) {
        own = strcspn(words, " ");
        if (own == size && memcmp(words, word, size) == 0) return true;
    }
    return false;
}

bool fr_spec_is_auto(const char *spec)
{
    return !spec || strcmp(spec, "auto") == 0;
}

static fr_status read_spec(const char *spec, unsigned *drafters, fr_error *error)
{
    *drafters = fr_spec_is_auto(spec) ? ALL : 0;
    if (fr_spec_is_auto(spec) || strcmp(spec, "none") == 0) return FR_OK;
    do {
        spec += strspn(spec, " ");
        const size_t size = strcspn(spec, ",");
        unsigned named = 0;
        for (size_t id = 0; id < ROWS; id++) {
            const struct row *row = &REGISTRY[id];
            if (has_word(row->name, spec, size) || has_word(row->aliases, spec, size))
                named |= 1U << id;
        }
        if (!named) {
            char known[FR_DRAFTER_LIST];
            list_names(ALL, known);
            return fr_fail(error, FR_ERR_ARGUMENT,
                           "unknown drafter '%.*s': expected auto, none, or some of %s", (int)size,
                           spec, known);
        }
        *drafters |= named;
        spec += size;
    } while (*spec++ == ',');
    return FR_OK;
}

fr_status fr_spec_uses(const char *spec, unsigned *uses, fr_error *error)
{
    unsigned drafters;
    *uses = 0;
    FR_TRY(read_spec(spec, &drafters, error));
    for (size_t id = 0; id < ROWS; id++) *uses |= drafters >> id & 1 ? REGISTRY[id].uses : 0;
    return FR_OK;
}

/* Refuses a drafter that is named but lacks what it needs. */
static fr_status choose(fr_speculator *s, const fr_model *model, const fr_engine_options *options,
                        fr_error *error)
{
    s->setup = (fr_draft_setup){.model = model, .options = options};
    s->named = !fr_spec_is_auto(options->spec);
    unsigned *drafters = &s->setup.drafters;
    FR_TRY(read_spec(options->spec, drafters, error));
    const fr_model *draft = options->draft_model;
    const fr_draft_head *head = draft ? draft->draft_head : NULL;
    if (head && head->target != model)
        return fr_fail(error, FR_ERR_ARGUMENT, "the head was opened for another model");

    const char *suited = head ? head->layout->name : "model";
    const unsigned given = draft ? bit_of(suited) : 0;
    const unsigned own = model->info.has_mtp ? bit_of(fr_mtp_layout.name) : 0;
    for (size_t id = 0; id < ROWS; id++) {
        const struct row *row = &REGISTRY[id];
        if (!row->needs || !((*drafters & ~given & ~own) >> id & 1)) continue;
        if (s->named) {
            return fr_fail(error, FR_ERR_ARGUMENT, "the drafter '%s' needs %s%s%s%s", row->name,
                           row->needs, draft ? "; what was given suits '" : "", draft ? suited : "",
                           draft ? "'" : "");
        }
        *drafters &= ~(1U << id);
    }
    if (!(*drafters & given)) return FR_OK;
    s->info.draft_model = draft;
    s->given_id = fr_drafter_id(suited);
    s->setup.head = head;
    if (!head || !(*drafters & own & ~given)) return FR_OK;
    *drafters &= ~own; /* a head that was given takes the place of the model's */
    return s->named ? fr_fail(error, FR_ERR_ARGUMENT, "an engine runs one head: choose %s or %s",
                              fr_mtp_layout.name, suited)
                    : FR_OK;
}

static const fr_drafter *table_of(const fr_draft_setup *setup, size_t id)
{
    const fr_drafter *table = REGISTRY[id].table;
    const bool assists = table == &fr_drafter_head && setup->head && setup->head->assistant;
    return assists ? &fr_drafter_assistant : table;
}

/* ---- Memory ---- */

static fr_draft_memory memory_of(const fr_draft_setup *setup)
{
    fr_draft_memory all = {0};
    const fr_drafter *counted = NULL; /* rows that share a table stand together */
    for (size_t id = 0; id < ROWS; id++) {
        const fr_drafter *table = table_of(setup, id);
        if (!(setup->drafters >> id & 1) || !table->memory || table == counted) continue;
        const fr_draft_memory own = table->memory(setup);
        all.fixed += own.fixed;
        all.page += own.page;
        all.files += own.files;
        all.tables += own.tables;
        counted = table;
    }
    return all;
}

static fr_status claim_files(const fr_draft_setup *setup, fr_runner_size *size, fr_error *error)
{
    const uint64_t needed = memory_of(setup).files;
    const uint64_t room = fr_budget_claimable(setup->model, *size);
    size->set_aside += needed;
    if (needed <= room || room == 0) return FR_OK; /* without any, the context is to blame */
    return fr_fail(error, FR_ERR_LIMIT,
                   "the n-gram caches need %" PRIu64 " MiB, but only %" PRIu64
                   " MiB of the budget are left",
                   FR_DIV_UP(needed, 1 << 20), room >> 20);
}

static void claim_tables(fr_draft_setup *setup, fr_runner_size *size)
{
    enum { MOST_HALVINGS = 5 };
    const uint64_t room =
        fr_budget_claimable(setup->model, *size) / (setup->options->context ? 4 : FR_TABLES_SHARE);
    const uint64_t wanted = memory_of(setup).tables;
    while (wanted >> setup->halvings > room && setup->halvings < MOST_HALVINGS) setup->halvings++;
    size->set_aside += FR_MIN(wanted >> setup->halvings, room);
}

/* Shortens a context that the user did not set, until the neural drafters fit beside it. */
static fr_status fit(const fr_draft_setup *setup, fr_runner_size *size, fr_error *error)
{
    const fr_draft_memory memory = memory_of(setup);
    if (setup->head) size->max_captured = setup->head->captured.count;
    for (;;) {
        const size_t pages = FR_DIV_UP(size->context, FR_PAGE);
        const uint64_t needed = memory.fixed + pages * memory.page;
        const uint64_t spare = fr_budget_spare(setup->model, *size);
        size->drafter_bytes = needed;
        if (needed <= spare) return FR_OK;
        if (setup->options->context || pages == 1) {
            return fr_fail(error, FR_ERR_LIMIT,
                           "the %s needs %" PRIu64 " MiB at a context of %zu tokens, but "
                           "only %" PRIu64 " MiB of the budget are left",
                           setup->head ? "head" : "draft model", FR_DIV_UP(needed, 1 << 20),
                           size->context, spare >> 20);
        }
        size->context = (pages - 1) * FR_PAGE;
        size->window_pages = FR_MIN(size->window_pages, pages - 1);
    }
}

/* Unasked, the model's own MTP layer may take at most half of the context. */
static fr_status fit_own_head(fr_speculator *s, fr_runner_size *size, fr_error *error)
{
    const fr_model *model = s->setup.model;
    fr_runner_size least = *size;
    if (!s->setup.options->context) least.context = s->named ? FR_PAGE : size->context / 2;
    FR_TRY(fr_draft_head_load_own(model, fr_budget_spare(model, least), &s->own_head, error));
    s->setup.head = s->own_head;
    fr_runner_size fitted = *size;
    FR_TRY(fit(&s->setup, &fitted, error));
    if (fitted.context < least.context && !s->named)
        return fr_fail(error, FR_ERR_LIMIT, "it would take more than half of the context");
    *size = fitted;
    return FR_OK;
}

static fr_status fit_all(fr_speculator *s, fr_runner_size *size, fr_error *error)
{
    const fr_engine_options *o = s->setup.options;
    const unsigned own = bit_of(fr_mtp_layout.name);
    if (!(s->setup.drafters & own) || s->setup.head) return fit(&s->setup, size, error);
    if (s->named) return fit_own_head(s, size, error);

    /* A layer that nobody asked for must not keep the model from running. */
    fr_error reason;
    if (o->draft_max != 0) {
        if (fit_own_head(s, size, &reason) == FR_OK) return FR_OK;
        fr_warn(o->log, o->log_user, "running without the model's MTP layer: %s", reason.message);
    }
    fr_draft_head_free(s->own_head);
    s->setup.head = s->own_head = NULL;
    s->setup.drafters &= ~own;
    return fit(&s->setup, size, error);
}

fr_status fr_speculator_claim(fr_speculator *s, fr_draft_claim claim, fr_runner_size *size,
                              fr_error *error)
{
    const size_t whole = size->context;
    switch (claim) {
    case FR_CLAIM_FILES: return claim_files(&s->setup, size, error);
    case FR_CLAIM_TABLES: claim_tables(&s->setup, size); break;
    case FR_CLAIM_WEIGHTS: FR_TRY(fit_all(s, size, error)); break;
    }
    const fr_draft_head *head = s->setup.head;
    list_names(s->setup.drafters, s->info.drafters);
    s->info.has_own_head = s->own_head != NULL;
    s->info.lost_context += whole - size->context;
    s->info.captured = head ? head->captured : (fr_capture){0};
    /* A row in a head's own pages pairs a hidden state with the next token. */
    s->info.lookahead = head && !head->assistant ? 1 : 0;
    if (size->context < whole && (s->own_head || s->info.draft_model)) {
        fr_warn(s->setup.options->log, s->setup.options->log_user,
                "%s shortens the context from %zu to %zu tokens, to fit the memory budget",
                s->own_head ? "the model's MTP layer" : "the draft model", whole, size->context);
    }
    return FR_OK;
}

/* ---- Setting up ---- */

fr_status fr_speculator_create(const fr_model *model, const fr_engine_options *o,
                               fr_speculator **speculator, fr_error *error)
{
    fr_speculator *s = *speculator = fr_alloc_zeroed(1, sizeof *s);
    if (!s) return fr_fail_memory(error);
    s->residual = o->verify && strcmp(o->verify, "residual") == 0;
    s->isolate = o->isolate;
    s->sequences = (size_t)o->sequences;
    s->planner = fr_planner_start(model, o);
    s->info.max_guesses = s->planner.budget;
    for (size_t id = 0; id < ROWS; id++) s->info.names[s->info.name_count++] = REGISTRY[id].name;

    s->learned = fr_alloc_zeroed(fr_owner_count(o), sizeof *s->learned);
    s->jobs = fr_alloc(s->sequences, sizeof *s->jobs);
    s->trees = fr_alloc(s->sequences, sizeof *s->trees);
    if (!s->learned || !s->jobs || !s->trees) return fr_fail_memory(error);
    s->owner_count = fr_owner_count(o);
    for (size_t i = 0; i < s->owner_count; i++) s->owners[i] = fr_owner_at(o, i);
    return choose(s, model, o, error);
}

void fr_speculator_free(fr_speculator *s)
{
    if (!s) return;
    for (const fr_running_drafter *d = s->running; d->table; d++) {
        for (size_t i = 0; i < s->owner_count; i++) fr_free(s->learned[i][d->id]);
        if (d->table->stop) d->table->stop(d->self);
        fr_free(d->self);
    }
    fr_draft_head_free(s->own_head);
    fr_free(s->learned);
    fr_free(s->jobs);
    fr_free(s->trees);
    fr_free(s);
}

fr_running_drafter *fr_speculator_find(fr_speculator *s, const fr_drafter *table)
{
    for (size_t i = 0; i < s->running_count; i++) {
        if (s->running[i].table == table) return &s->running[i];
    }
    return NULL;
}

static void *add_running(fr_speculator *s, const fr_drafter *table, size_t id)
{
    assert(id < FR_MAX_DRAFTERS && !s->by_id[id]);
    void *self = fr_alloc_zeroed(1, table->size);
    if (!self) return NULL;
    s->running[s->running_count] = (fr_running_drafter){table, self, (uint8_t)id};
    s->by_id[id] = &s->running[s->running_count++];
    return self;
}

void *fr_speculator_add(fr_speculator *s, const fr_drafter *table)
{
    void *self = add_running(s, table, s->info.name_count);
    if (self) s->info.names[s->info.name_count++] = "other";
    return self;
}

void fr_speculator_lend_pages(fr_speculator *s, fr_backend *backend)
{
    s->setup.target_pages = backend;
}

fr_status fr_speculator_start(fr_speculator *s, size_t context, fr_pool *pool, fr_error *error)
{
    fr_draft_setup *setup = &s->setup;
    setup->context = context;
    setup->pool = pool;
    for (unsigned left = setup->drafters, cost = 0; left; cost++) {
        for (size_t id = 0; id < ROWS; id++) {
            const fr_drafter *table = table_of(setup, id);
            if (!(left >> id & 1) || table->cost != cost) continue;
            left &= ~(1U << id);
            s->by_id[id] = fr_speculator_find(s, table);
            if (s->by_id[id]) continue;
            void *self = add_running(s, table, id);
            if (!self) return fr_fail_memory(error);
            if (table->start) FR_TRY(table->start(self, setup, error));
        }
    }
    setup->options = NULL; /* they were the caller's */
    return FR_OK;
}

const fr_speculator_info *fr_speculator_get_info(const fr_speculator *s)
{
    return &s->info;
}

fr_head_pages fr_speculator_head_pages(const fr_speculator *s)
{
    for (const fr_running_drafter *d = s->running; d->table; d++) {
        if (d->table->pages) return d->table->pages(d->self);
    }
    return (fr_head_pages){0};
}

fr_status fr_speculator_save(fr_speculator *s, bool wait, fr_error *error)
{
    fr_status status = FR_OK;
    for (const fr_running_drafter *d = s->running; d->table; d++) {
        if (!d->table->save) continue;
        const fr_status saved = d->table->save(d->self, wait, status == FR_OK ? error : NULL);
        if (status == FR_OK) status = saved; /* and the others still get their files */
    }
    return status;
}

/* Mapped weights are read from their file, so that is checked before each use of them. */
static void check_draft_files(fr_speculator *s)
{
    fr_speculator_info *info = &s->info;
    if (info->draft_model && info->draft_failure.status == FR_OK)
        fr_model_check_files(info->draft_model, &info->draft_failure);
}

/* One that has lost its weights is only told to let go of what it holds. */
static bool is_working(const fr_speculator *s, const fr_running_drafter *d)
{
    return s->info.draft_failure.status == FR_OK || d != s->by_id[s->given_id];
}

/* ---- A request ---- */

fr_speculation *fr_speculation_create(fr_speculator *s, fr_draft_ticket ticket)
{
    fr_speculation *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return NULL;
    const fr_request_options *o = ticket.options;
    const float temperature = o->top_k == 1 ? 0 : FR_MAX(0, o->temperature);
    size_t owner = 0;
    while (owner < s->owner_count && s->owners[owner] != o->owner) owner++;
    made->speculator = s;
    made->request = (fr_draft_request){
        .prompt_count = ticket.prompt_count,
        .most_tokens = o->max_tokens < 0 ? SIZE_MAX : (size_t)o->max_tokens,
        .owner = owner < s->owner_count ? owner : FR_UNLISTED,
        .key = s->isolate ? ticket.number : o->owner,
        .kv_key = ticket.kv_key,
        .seed = o->seed,
        /* A residual draw is fair only if no guess has seen its noise. */
        .temperature = s->residual ? 0 : temperature,
        .residual_temperature = s->residual ? temperature : 0,
        .top_k = (size_t)FR_MAX(0, o->top_k),
        .min_p = o->min_p,
    };
    return made;
}

void fr_speculation_free(fr_speculation *speculation)
{
    if (!speculation) return;
    for (const fr_running_drafter *d = speculation->speculator->running; d->table; d++) {
        void *sequence = speculation->sequences[d->id];
        if (sequence && d->table->forget) d->table->forget(d->self, sequence);
        fr_free(sequence);
        fr_free(speculation->learned[d->id]);
    }
    fr_free(speculation);
}

/* States are made at their first use, so that a request that waits takes no room for them. */
bool fr_speculation_job(fr_speculation *speculation, const fr_running_drafter *d, fr_history text,
                        fr_draft_job *job)
{
    fr_speculator *s = speculation->speculator;
    const size_t owner = s->isolate ? FR_UNLISTED : speculation->request.owner;
    void **learned =
        owner == FR_UNLISTED ? &speculation->learned[d->id] : &s->learned[owner][d->id];
    void **sequence = &speculation->sequences[d->id];
    if (!*learned) *learned = fr_alloc_zeroed(1, d->table->learned_size);
    if (*learned && !*sequence) *sequence = fr_alloc_zeroed(1, d->table->sequence_size);
    *job =
        (fr_draft_job){&speculation->request, text, d->id, *sequence, *learned, .terms = &s->terms};
    return *sequence != NULL;
}

size_t fr_speculation_reach(const fr_speculation *speculation, fr_history text, size_t most)
{
    const fr_draft_job job = {.request = &speculation->request, .text = text};
    const fr_speculator *s = speculation->speculator;
    for (const fr_running_drafter *d = s->running; d->table; d++) {
        if (d->table->reach && is_working(s, d)) most = d->table->reach(d->self, &job, most);
    }
    return most;
}

void fr_speculation_resume(fr_speculation *speculation, fr_history text, size_t position)
{
    fr_draft_job job;
    for (const fr_running_drafter *d = speculation->speculator->running; d->table; d++) {
        if (d->table->resume && is_working(speculation->speculator, d) &&
            fr_speculation_job(speculation, d, text, &job))
            d->table->resume(d->self, &job, position);
    }
}

void fr_speculation_pause(fr_speculation *speculation, fr_history text)
{
    fr_draft_job job;
    for (const fr_running_drafter *d = speculation->speculator->running; d->table; d++) {
        if (d->table->pause && speculation->sequences[d->id] &&
            fr_speculation_job(speculation, d, text, &job))
            d->table->pause(d->self, &job);
    }
}

/* ---- Before a pass ---- */

float fr_draft_noise(const fr_draft_job *job, size_t depth, fr_token token)
{
    const fr_draft_request *request = job->request;
    if (request->temperature <= 0) return 0;
    const size_t position = job->text.count - request->prompt_count + depth;
    const uint64_t stream = fr_noise_stream(request->seed, position, FR_PURPOSE_DRAW);
    return request->temperature * (float)fr_gumbel(fr_noise_mix(stream, (uint64_t)token));
}

static bool job_for(const fr_draft_input *input, const fr_running_drafter *d, fr_draft_job *job)
{
    const bool ready = fr_speculation_job(input->speculation, d, input->text, job);
    job->tree = input->tree;
    job->room = input->room;
    job->kv = input->kv;
    return ready;
}

static void start_tree(const fr_speculator *s, const fr_draft_input *input)
{
    assert(input->text.count > 0 && input->room > 0);
    /* A node at depth d yields the (d + 1)th token of the step. One that is pinned must run, so it
     * may not compete with other trees for the last pages. */
    const size_t depth = FR_MIN(input->room - 1, s->residual ? input->paged_depth : SIZE_MAX);
    const bool guesses = s->terms.most > 0 && !input->speculation->off;
    fr_tree_start(input->tree, input->text.tokens[input->text.count - 1], guesses ? depth : 0);
    fr_tree_constrain(input->tree, s->setup.model->tokenizer, input->matcher);
}

enum { GRAMMAR_ROUNDS = 3 };

/* Forced text and guessed text alternate, so under a grammar the drafters take turns, each leaving
 * room for those to come. */
static void propose_cheaply(const fr_speculator *s, const fr_draft_input *input)
{
    const fr_tree *tree = input->tree;
    const size_t rounds = tree->matcher ? GRAMMAR_ROUNDS : 1;
    size_t seen[FR_MAX_DRAFTERS] = {0};
    for (size_t round = 0; round < rounds && tree->max_depth > 0; round++) {
        for (const fr_running_drafter *d = s->running; d->table; d++) {
            const bool again = d->table->extends_others && seen[d->id] < tree->count;
            fr_draft_job job;
            if (!d->table->propose || (round > 0 && !again) || !job_for(input, d, &job)) continue;
            fr_draft_terms terms = s->terms;
            if (rounds > 1) terms.most = FR_MIN(terms.most, (FR_MAX_GUESSES - tree->count) / 2);
            job.terms = &terms;
            job.first_new = seen[d->id];
            d->table->propose(d->self, &job);
            seen[d->id] = tree->count;
        }
    }
}

void fr_speculator_propose(fr_speculator *s, const fr_draft_input *inputs, size_t count,
                           size_t prompt_rows)
{
    assert(count <= s->sequences);
    s->terms = fr_planner_terms(&s->planner, count);
    for (size_t i = 0; i < count; i++) {
        start_tree(s, &inputs[i]);
        propose_cheaply(s, &inputs[i]);
    }
    check_draft_files(s);
    double drafting_ms = 0;
    for (const fr_running_drafter *d = s->running; d->table; d++) {
        if (!d->table->propose_batch || !is_working(s, d)) continue;
        size_t ready = 0;
        for (size_t i = 0; i < count; i++) ready += job_for(&inputs[i], d, &s->jobs[ready]);
        if (ready) drafting_ms += d->table->propose_batch(d->self, s->jobs, ready);
    }
    for (size_t i = 0; i < count; i++) {
        fr_tree_release(s->trees[i] = inputs[i].tree);
        inputs[i].speculation->off |= fr_tree_broke_matcher(inputs[i].tree);
    }
    fr_planner_choose(&s->planner, s->trees, count, prompt_rows, drafting_ms);
}

/* ---- After it ---- */

/* Only passes that hold nothing but trees tell what a tree costs. */
static void time_pass(fr_speculator *s, const fr_draft_pass *pass, const fr_draft_outcome *outcomes,
                      size_t count)
{
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        if (!outcomes[i].tree) return;
        rows += outcomes[i].rows;
    }
    fr_planner_observe(&s->planner, rows, pass->ms, pass->experts);
    s->info.pass_ms = s->planner.pass_ms;
}

static void tell(const fr_draft_outcome *o, const fr_node *guess, fr_estimator by, bool right)
{
    const fr_running_drafter *d = o->speculation->speculator->by_id[by.drafter];
    fr_draft_job job;
    if (d->table->learn && fr_speculation_job(o->speculation, d, o->text, &job))
        d->table->learn(d->self, job.learned, guess, by.note, right);
}

static void tell_verdicts(const fr_draft_outcome *o)
{
    const fr_token *real = o->text.tokens + o->position; /* by depth */
    bool reached[FR_MAX_GUESSES] = {true};
    for (size_t i = 1; i < o->tree->count; i++) {
        const fr_node *guess = &o->tree->nodes[i];
        if (!reached[guess->parent] || guess->depth > o->kept) continue;
        reached[i] = guess->token == real[guess->depth];
        tell(o, guess, guess->proposer, reached[i]);
        if (guess->revised) tell(o, guess, guess->reviser, reached[i]);
    }
}

void fr_speculator_observe(fr_speculator *s, const fr_draft_pass *pass,
                           const fr_draft_outcome *outcomes, size_t count)
{
    const fr_draft_outcome *const end = outcomes + count;
    assert(count > 0 && count <= s->sequences);
    if (pass) time_pass(s, pass, outcomes, count);
    for (const fr_draft_outcome *o = outcomes; o < end; o++) {
        assert(o->kept <= o->rows && o->scored <= o->rows && o->position + o->kept < o->text.count);
        if (fr_was_verified(o)) tell_verdicts(o);
    }
    check_draft_files(s);
    for (const fr_running_drafter *d = s->running; d->table; d++) {
        if (!d->table->observe || !is_working(s, d)) continue;
        size_t ready = 0;
        for (const fr_draft_outcome *o = outcomes; o < end; o++) {
            if (fr_speculation_job(o->speculation, d, o->text, &s->jobs[ready]))
                s->jobs[ready++].outcome = o;
        }
        d->table->observe(d->self, pass, s->jobs, ready);
    }
}
