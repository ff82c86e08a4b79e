/* The n-gram and recycling drafters, which grow one tree together, likeliest node first. Their
 * evidence is ranked jointly, because a token that two of them half believe in is a good guess. */
#include "base/alloc.h"
#include "draft/ngram/features.h"
#include "tokenizer/detokenizer.h"

enum { OWN_LIMIT = 1 << 14, RECYCLED_ORDERS = 3 };

/* Capping what an n-gram has seen lets newer continuations take over. */
static const float MOST_OWN = 6;
static const float MOST_DYNAMIC = 200;
static const float MOST_FROM_CORPUS = 64; /* beside the model's own prediction */
static const float WRONG_ROW_WEIGHT = 0.4F;

/* ---- Setting up ---- */

static fr_spelling_class class_of(const fr_buffer *spelling)
{
    const unsigned char *text = (const unsigned char *)fr_buffer_text(spelling);
    const bool spaced = text[0] == ' ';
    const unsigned char c = text[spaced];
    if (c <= ' ') return FR_CLASS_SPACE;
    if (c >= '0' && c <= '9') return FR_CLASS_DIGIT;
    if (c >= 'A' && c <= 'Z') return FR_CLASS_NAME;
    if ((c >= 'a' && c <= 'z') || c >= 0x80) return spaced ? FR_CLASS_WORD : FR_CLASS_PIECE;
    return FR_CLASS_MARK;
}

static bool find_classes(fr_ngram_drafter *d, const fr_tokenizer *tokenizer)
{
    d->classes = fr_alloc(d->vocabulary, 1);
    fr_buffer spelling = {0};
    for (size_t token = 0; d->classes && token < d->vocabulary; token++) {
        fr_buffer_truncate(&spelling, 0);
        fr_token_bytes(tokenizer, (fr_token)token, &spelling);
        d->classes[token] = (uint8_t)class_of(&spelling);
    }
    const bool found = d->classes && !spelling.failed;
    fr_buffer_free(&spelling);
    return found;
}

static fr_status read_statics(fr_ngram_drafter *d, const fr_engine_options *o,
                              fr_vocabulary_id vocabulary, fr_error *error)
{
    fr_ngram_cache all = fr_ngram_cache_start(NULL, FR_MAX_NGRAMS);
    all.vocabulary = vocabulary;
    const char *const paths[] = {o->ngram_warm, o->ngram_static};
    fr_status status = FR_OK;
    for (size_t i = 0; status == FR_OK && i < FR_COUNT_OF(paths); i++) {
        if (paths[i]) status = fr_ngram_cache_read(&all, paths[i], error);
        if (status != FR_OK && o->unreadable_cache) *o->unreadable_cache = paths[i];
    }
    for (size_t i = 0; status == FR_OK && i < all.counts.count; i++) {
        fr_ngram_entry *entry = &all.counts.entries[i];
        entry->total = FR_MIN(entry->total, MOST_FROM_CORPUS);
        if (!fr_ngram_merge_entry(&all.predictions, entry)) status = fr_fail_memory(error);
    }
    fr_ngram_table_free(&all.counts);
    d->statics = all.predictions;
    return status;
}

/* A cache that has a file keeps its size, and is copied and read again for each save. */
static fr_draft_memory memory(const fr_draft_setup *setup)
{
    const fr_engine_options *o = setup->options;
    const uint64_t dynamic = o->isolate ? 0 : (uint64_t)2 * FR_DYNAMIC_LIMIT * FR_NGRAM_BYTES;
    const uint64_t own = (uint64_t)2 * OWN_LIMIT * FR_NGRAM_BYTES;
    return (fr_draft_memory){
        .files = fr_ngram_cache_bytes(o->ngram_static) + fr_ngram_cache_bytes(o->ngram_warm) +
                 (o->ngram_dynamic ? dynamic : 0),
        .tables = (uint64_t)o->sequences * own + (o->ngram_dynamic ? 2 * dynamic : dynamic),
    };
}

static fr_status start(void *self, const fr_draft_setup *setup, fr_error *error)
{
    fr_ngram_drafter *d = self;
    const fr_engine_options *o = setup->options;
    const fr_tokenizer *tokenizer = setup->model->tokenizer;
    d->vocabulary = setup->model->shape.vocabulary;
    d->ngram_id = fr_drafter_id("ngram");
    d->recycle_id = fr_drafter_id("recycle");
    d->ngrams = setup->drafters >> d->ngram_id & 1;
    d->recycles = setup->drafters >> d->recycle_id & 1;
    d->isolated = o->isolate;
    d->own_limit = OWN_LIMIT >> setup->halvings;
    if (!find_classes(d, tokenizer)) return fr_fail_memory(error);
    const bool has_files = o->ngram_static || o->ngram_warm || o->ngram_dynamic;
    const fr_vocabulary_id id = has_files ? fr_vocabulary_id_of(tokenizer) : (fr_vocabulary_id){0};
    FR_TRY(read_statics(d, o, id, error));
    return fr_dynamic_open(setup, id, &d->dynamic, error);
}

static fr_status save(void *self, bool wait, fr_error *error)
{
    return fr_dynamic_save(((fr_ngram_drafter *)self)->dynamic, wait, error);
}

static void stop(void *self)
{
    fr_ngram_drafter *d = self;
    fr_dynamic_free(d->dynamic);
    fr_ngram_table_free(&d->statics);
    fr_free(d->classes);
}

/* ---- Proposing ---- */

enum { BRANCHES = 6, ROOT_BRANCHES = 12, PRIOR_TRIALS = 24, GRADES = 7 };

/* Beyond the usual size of a tree, only guesses this likely are worth the time to find. */
static const float LIKELY = 0.2F;

/* Recent guesses that the ranker thought about equally likely. */
typedef struct grade_record {
    float right;
    float wrong;
    float expected_right;
    float expected_wrong;
} grade_record;

typedef struct guess {
    fr_token token;
    size_t parent;
    float chance;
    float probability;
    float estimate; /* the ranker's own */
    uint8_t drafter;
} guess;

/* Guesses that are not in the tree yet. */
typedef struct frontier {
    guess list[ROOT_BRANCHES + BRANCHES * FR_MAX_GUESSES];
    size_t count;
} frontier;

static size_t grade_of(float estimate)
{
    static const float BOUNDS[GRADES - 1] = {0.05F, 0.12F, 0.25F, 0.5F, 0.8F, 0.95F};
    size_t grade = 0;
    while (grade + 1 < GRADES && estimate > BOUNDS[grade]) grade++;
    return grade;
}

/* Scales the ranker's odds by how its recent guesses of this grade have fared. */
static float calibrate(const grade_record *grades, float estimate)
{
    const grade_record *grade = &grades[grade_of(estimate)];
    const float prior = PRIOR_TRIALS * estimate * (1 - estimate) + 1;
    const float right = estimate * (grade->right + prior) / (grade->expected_right + prior);
    const float wrong = (1 - estimate) * (grade->wrong + prior) / (grade->expected_wrong + prior);
    return right / (right + wrong);
}

static void learn(void *self, void *grades, const fr_node *node, uint32_t note, bool right)
{
    (void)self, (void)node;
    const float kept = 1 - 1.0F / 128;
    const float estimate = (float)note / UINT16_MAX;
    grade_record *grade = (grade_record *)grades + grade_of(estimate);
    grade->right = grade->right * kept + (right ? 1.0F : 0);
    grade->wrong = grade->wrong * kept + (right ? 0 : 1.0F);
    grade->expected_right = grade->expected_right * kept + estimate;
    grade->expected_wrong = grade->expected_wrong * kept + 1 - estimate;
}

static void expand(const fr_ngram_drafter *drafter, const fr_draft_job *job, size_t node,
                   frontier *open)
{
    fr_tree *tree = job->tree;
    if (tree->nodes[node].depth == tree->max_depth) return;
    fr_ngram_features features;
    float odds[FR_MOST_CANDIDATES];
    fr_ngram_gather(&features, drafter, job, node);
    fr_ngram_rank(&features, odds);
    float total = 1;
    for (size_t i = 0; i < features.count; i++) {
        /* What the grammar forbids takes no share from what it allows. */
        if (tree->matcher && !fr_tree_allows(tree, node, features.tokens[i])) odds[i] = 0;
        total += odds[i];
    }
    for (size_t branch = 0; branch < FR_MIN(features.count, node ? BRANCHES : ROOT_BRANCHES);
         branch++) {
        size_t best = 0;
        for (size_t i = 1; i < features.count; i++) best = odds[i] > odds[best] ? i : best;
        guess g = {features.tokens[best], node, .estimate = FR_MIN(odds[best] / total, 0.998F)};
        g.probability = calibrate(job->learned, g.estimate);
        g.chance = tree->nodes[node].chance * g.probability;
        /* The root's best is always added, so that a grade that looks poor can recover. */
        if (!(odds[best] > 0) || (node + branch > 0 && g.chance < job->terms->least_chance)) return;
        g.drafter = fr_ngram_credit(&features, drafter, best);
        open->list[open->count++] = g;
        odds[best] = 0;
    }
}

/* False when out of memory. */
static bool index_text(fr_ngram_sequence *s, const fr_draft_job *job)
{
    for (size_t at = s->index.count; at < job->text.count; at++) {
        uint8_t *uses = &s->uses[(uint32_t)job->text.tokens[at] % FR_USE_SLOTS];
        *uses += *uses < UINT8_MAX;
    }
    return fr_match_index_extend(&s->index, job->text.tokens, job->text.count,
                                 job->request->prompt_count);
}

static void propose(void *self, const fr_draft_job *job)
{
    const fr_draft_terms *terms = job->terms;
    fr_tree *tree = job->tree;
    if (!index_text(job->sequence, job)) return;
    frontier open;
    open.count = 0;
    for (size_t node = job->first_new; node < tree->count; node++) {
        if (tree->nodes[node].chance >= terms->least_chance) expand(self, job, node, &open);
    }
    for (size_t added = 0; added < terms->most && open.count > 0;) {
        guess *best = open.list;
        for (guess *g = open.list + 1; g < open.list + open.count; g++)
            best = g->chance > best->chance ? g : best;
        if (added >= terms->usual && best->chance < LIKELY) return;
        const size_t fresh = tree->count;
        const fr_estimator by = {(uint32_t)(best->estimate * UINT16_MAX), best->drafter};
        const size_t node = fr_tree_add(tree, best->parent, best->token, best->probability, by);
        *best = open.list[--open.count];
        added += node != 0;
        if (node == fresh && added < terms->most) expand(self, job, node, &open);
    }
}

/* ---- Learning from the model's rows ---- */

static void remember(fr_ngram_table *table, fr_ngram key, const fr_continuation *list, size_t count,
                     float weight, float most)
{
    fr_ngram_entry *entry = fr_ngram_insert(table, &key);
    if (!entry) return;
    entry->total = FR_MIN(entry->total, most);
    fr_ngram_entry_add(entry, list, count, weight);
}

static void count_last_token(fr_ngram_table *counts, const fr_suffix *suffix)
{
    static const size_t ORDERS[] = {1, 2, 3, 4, FR_LONG_NGRAM};
    const fr_token *last = fr_suffix_end(suffix) - 1;
    for (size_t o = 0; o < FR_COUNT_OF(ORDERS) && ORDERS[o] < suffix->count; o++) {
        remember(counts, fr_ngram_before(last, ORDERS[o]), &(fr_continuation){*last, 1}, 1, 1,
                 MOST_DYNAMIC);
    }
}

void fr_ngram_learn_row(const fr_ngram_drafter *d, const fr_draft_job *job,
                        const fr_scored_row *row)
{
    fr_ngram_sequence *s = job->sequence;
    fr_ngram_table *predictions = &s->own.predictions;
    const fr_token *end = fr_suffix_end(&row->suffix);
    const bool written = row->in_tree && row->real;
    s->own.counts.limit = predictions->limit = d->own_limit;
    s->owner = job->request->owner;
    s->teaches = !d->isolated && s->owner != FR_UNLISTED;
    if (d->ngrams && s->teaches && written) count_last_token(&s->own.counts, &row->suffix);
    if (!d->recycles || row->prediction.count == 0) return;

    const float weight = written ? 1 : WRONG_ROW_WEIGHT;
    fr_continuation list[FR_PREDICTED];
    const size_t count = fr_prediction_weigh(&row->prediction, weight, list);
    for (size_t order = 1; order <= FR_MIN(row->suffix.count, RECYCLED_ORDERS); order++)
        remember(predictions, fr_ngram_before(end, order), list, count, weight, MOST_OWN);
    remember(predictions, fr_class_ngram(d, end[-1]), list, count, weight, MOST_DYNAMIC);
}

static void observe(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs, size_t count)
{
    fr_ngram_drafter *d = self;
    if (!pass) return;
    d->passes++;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        const fr_draft_outcome *o = job->outcome;
        if (!o->scored) continue;
        fr_prediction rows[FR_MAX_TREE];
        for (size_t i = 0; i < o->scored; i++) {
            const fr_scored_row row = fr_scored_row_at(o, i, pass->scratch);
            fr_ngram_learn_row(d, job, &row);
            rows[o->tree ? i : 0] = row.prediction;
        }
        fr_ngram_sequence *s = job->sequence;
        s->last_pass = fr_last_pass_of(o, rows);
        s->passes = d->passes;
    }
}

static void forget(void *self, void *sequence)
{
    fr_ngram_sequence *s = sequence;
    if (s->teaches)
        fr_dynamic_add(((fr_ngram_drafter *)self)->dynamic, s->owner, &s->own, MOST_DYNAMIC);
    fr_match_index_free(&s->index);
    fr_ngram_cache_free(&s->own);
}

const fr_drafter fr_drafter_ngram = {
    .size = sizeof(fr_ngram_drafter),
    .learned_size = GRADES * sizeof(grade_record),
    .sequence_size = sizeof(fr_ngram_sequence),
    .extends_others = true,
    .memory = memory,
    .start = start,
    .save = save,
    .stop = stop,
    .forget = forget,
    .propose = propose,
    .learn = learn,
    .observe = observe,
};
