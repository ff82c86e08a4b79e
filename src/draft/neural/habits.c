#include "draft/neural/habits.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/alloc.h"
#include "draft/neural/mirror.h"
#include "draft/neural/neighbours.h"
#include "model/model.h"
#include "sample/noise.h"
#include "tokenizer/tokenizer.h"

enum {
    COMPARED = FR_LESSON_SHIFTS / 2, /* the best logits of each model */
    OWN_LESSONS = 256,               /* that a request keeps before its owner gets them */
    CHECKED = 8,                     /* the draft model's best, by which a correction is judged */
    SPARED = 16,                     /* and those that may be part of the target's last token */
    EXPECTED = 8,                    /* the target's best, which the draft vocabulary takes in */
};

/* A row as the draft model saw it. */
typedef struct impression {
    fr_signature signature;
    size_t position; /* in the answer */
    size_t count;    /* 0 if the node has not been scored */
    fr_candidate best[COMPARED];
    float corrections[CHECKED]; /* at full strength */
} impression;

struct fr_own_habits {
    size_t heir; /* the owner that learns from it, or FR_UNLISTED */
    fr_lessons lessons;
    size_t positions[OWN_LESSONS]; /* in the answer, by place in that ring */
    impression nodes[FR_MAX_GUESSES];
};

/* ---- Setting up ---- */

static bool copy_lessons(void *to, const void *from)
{
    const fr_lessons *ring = from;
    *(fr_lessons *)to = (fr_lessons){.limit = ring->limit, .models = ring->models};
    return fr_lessons_add_all(to, ring);
}

static fr_status write_lessons(void *ring, const char *path, fr_error *error)
{
    return fr_lessons_update(ring, path, error);
}

static void free_lessons(void *ring)
{
    fr_lessons_free(ring);
}

static const fr_saved_kind LESSONS = {sizeof(fr_lessons), copy_lessons, write_lessons,
                                      free_lessons};

/* Lessons that have a file keep their number, and a save takes three times their room again. */
fr_draft_memory fr_habits_memory(const fr_draft_setup *setup)
{
    const fr_engine_options *o = setup->options;
    const uint64_t kept = (uint64_t)FR_MAX_LESSONS * FR_LESSON_BYTES;
    const uint64_t own = sizeof(fr_own_habits) + (uint64_t)OWN_LESSONS * FR_LESSON_BYTES;
    return (fr_draft_memory){
        .fixed = (uint64_t)o->sequences * own + o->draft_model->shape.vocabulary * sizeof(float),
        .files = o->ngram_dynamic ? kept : 0,
        .tables = o->isolate ? 0 : (o->ngram_dynamic ? 3 : 1) * kept,
    };
}

/* As for a warm cache, models of one shape and tokenizer count as one. */
static uint64_t hash_model(const fr_model *model, uint64_t seed)
{
    const uint64_t facts[] = {model->shape.layers, model->shape.width,
                              fr_tokenizer_hash(model->tokenizer)};
    return XXH3_64bits_withSeed(facts, sizeof facts, seed);
}

/* Each pair of models has a file of its own, since the draft model may change unasked. For
 * the same reason, no fault of that file keeps the engine from starting. */
static fr_status read_file(fr_saved *own, const fr_engine_options *o, size_t owner, fr_error *error)
{
    fr_lessons *ring = own->learned;
    fr_buffer path = {0};
    fr_saver_name(&path, o, owner);
    fr_buffer_printf(&path, ".%016" PRIx64 ".habits", ring->models);
    own->path = path.data;
    if (path.failed) return fr_fail_memory(error);

    fr_error reason;
    fr_status status = fr_lessons_read(ring, own->path, &reason);
    if (status == FR_ERR_MALFORMED) {
        fr_warn(o->log, o->log_user, "the draft model learns afresh: %s", reason.message);
        status = FR_OK;
    }
    if (status == FR_OK && !o->isolate) status = fr_saver_try(own->path, &reason);
    if (status == FR_OK) return FR_OK;
    fr_warn(o->log, o->log_user, "the draft model learns without a file: %s", reason.message);
    fr_free(own->path);
    own->path = NULL;
    return FR_OK;
}

fr_status fr_habits_init(fr_habits *h, const fr_draft_setup *setup, fr_error *error)
{
    const fr_engine_options *o = setup->options;
    h->isolated = o->isolate;
    h->amended = fr_alloc(o->draft_model->shape.vocabulary, sizeof *h->amended);
    h->width = o->draft_model->shape.width;
    h->signs = fr_alloc(h->width, sizeof *h->signs);
    if (!h->amended || !h->signs) return fr_fail_memory(error);
    for (size_t i = 0; i < h->width; i++) h->signs[i] = fr_noise_mix(0, i) & 1 ? -1 : 1;
    FR_TRY(fr_saver_init(&h->saver, &LESSONS, o, error));
    const size_t room = FR_MAX_LESSONS >> (o->ngram_dynamic ? 0 : setup->halvings);
    const uint64_t models =
        o->ngram_dynamic ? hash_model(o->draft_model, hash_model(setup->model, 0)) : 0;
    for (size_t i = 0; i < h->saver.count; i++) {
        fr_saved *own = &h->saver.owners[i];
        *(fr_lessons *)own->learned =
            (fr_lessons){.limit = FR_DIV_UP(room, h->saver.count), .models = models};
        if (o->ngram_dynamic) FR_TRY(read_file(own, o, i, error));
    }
    return FR_OK;
}

void fr_habits_free(fr_habits *h)
{
    fr_saver_free(&h->saver);
    fr_free(h->amended);
    fr_free(h->signs);
}

/* ---- Signatures ---- */

/* Adds up the dimensions in turn, with random signs, which keeps angles about as they were. */
static fr_signature sign(const fr_habits *h, const float *hidden)
{
    float sums[FR_SIGNATURE_SIZE] = {0};
    for (size_t i = 0; i < h->width; i++) sums[i % FR_SIGNATURE_SIZE] += h->signs[i] * hidden[i];
    float squares = 0;
    for (size_t i = 0; i < FR_SIGNATURE_SIZE; i++) squares += sums[i] * sums[i];
    fr_signature signature = {0};
    if (!isnormal(squares)) return signature;
    const float scale = FR_SIGNATURE_LENGTH / sqrtf(squares);
    for (size_t i = 0; i < FR_SIGNATURE_SIZE; i++)
        signature.values[i] = (int8_t)lrintf(sums[i] * scale);
    return signature;
}

/* ---- Trust: the slope of a least-squares line through what was predicted and what came ---- */

static const float MOST_STRENGTH = 0.85F;
static const float LEAST_STRENGTH = 0.01F; /* enough to tell what the corrections were */
static const float FIRST_SQUARES = 200;    /* the evidence that a slope of 1 starts with */
static const float TRUST_KEPT = 0.998F;    /* at each row */

static float strength_of(const fr_habit_trust *t)
{
    const float slope = (t->products + FIRST_SQUARES) / (t->squares + FIRST_SQUARES);
    return fmaxf(MOST_STRENGTH * fminf(slope, 1), LEAST_STRENGTH);
}

/* Only differences between logits matter, so the mean is taken out. */
static void judge(fr_habit_trust *t, const impression *seen, const float *shifts)
{
    float mean = 0;
    for (size_t i = 0; i < CHECKED; i++) mean += seen->corrections[i] / CHECKED;
    t->products *= TRUST_KEPT;
    t->squares *= TRUST_KEPT;
    for (size_t i = 0; i < CHECKED; i++) {
        const float predicted = seen->corrections[i] - mean;
        t->products += predicted * shifts[i];
        t->squares += predicted * predicted;
    }
}

/* ---- Correcting ---- */

static void apply(const fr_neighbours *n, float strength, const fr_draft_vocabulary *vocabulary,
                  float *logits)
{
    for (size_t i = 0; i < n->count; i++) {
        const float step = strength * n->weights[i] / FR_SHIFT_STEPS;
        const fr_shift *shifts = n->lessons[i]->shifts;
        for (const fr_shift *s = shifts; s < shifts + FR_LESSON_SHIFTS && s->steps; s++) {
            const int32_t column = fr_draft_column(vocabulary, (fr_token)s->token);
            if (column >= 0) logits[column] += step * (float)s->steps;
        }
    }
}

static fr_own_habits *start_own(const fr_habits *h, const fr_draft_request *request)
{
    fr_own_habits *own = fr_alloc_zeroed(1, sizeof *own);
    if (!own) return NULL;
    own->heir = h->isolated ? FR_UNLISTED : request->owner;
    own->lessons.limit = OWN_LESSONS;
    return own;
}

void fr_habits_begin(fr_own_habits *own)
{
    for (size_t node = 0; own && node < FR_MAX_GUESSES; node++) own->nodes[node].count = 0;
}

/* Leaves them in the list, and returns 0 for a row that is no use. It fetches nothing more from a
 * device. */
static size_t find_best(fr_candidates *c, fr_logits *logits, size_t most)
{
    if (logits->top) most = FR_MIN(most, logits->top->count);
    if (most < CHECKED) return 0;
    fr_candidates_start(c, logits);
    const size_t count = fr_candidates_find_best(c, most);
    return count >= CHECKED && isfinite(c->list->logit - c->list[count - 1].logit) ? count : 0;
}

fr_logits fr_habits_amend(fr_habits *h, fr_own_habits **state, const fr_habit_trust *trust,
                          const fr_draft_row *row)
{
    const fr_draft_job *job = row->job;
    if (!*state) *state = start_own(h, job->request);
    fr_own_habits *own = *state;
    if (!own) return *row->logits;
    impression *seen = &own->nodes[row->node];
    seen->signature = sign(h, row->hidden);
    seen->position = job->text.count - job->request->prompt_count +
                     job->tree->nodes[row->node].depth - (job->mirror ? job->mirror->stem : 0);

    const size_t owner = job->request->owner;
    const fr_neighbours near =
        fr_neighbours_of(&seen->signature, seen->position, &own->lessons, own->positions,
                         owner == FR_UNLISTED ? &(fr_lessons){0} : h->saver.owners[owner].learned);
    const float strength = strength_of(trust);
    memcpy(h->amended, row->logits->values, row->vocabulary->columns * sizeof *h->amended);
    apply(&near, strength, row->vocabulary, h->amended);

    seen->count = find_best(row->scratch, row->logits, COMPARED);
    for (size_t i = 0; i < seen->count; i++) {
        const fr_candidate c = row->scratch->list[i];
        seen->best[i] = (fr_candidate){fr_draft_token(row->vocabulary, (size_t)c.token), c.logit};
        if (i < CHECKED) seen->corrections[i] = (h->amended[c.token] - c.logit) / strength;
    }
    return (fr_logits){.values = h->amended};
}

/* ---- Learning ---- */

static size_t find_token(const fr_token *tokens, size_t count, fr_token token)
{
    size_t i = 0;
    while (i < count && tokens[i] != token) i++;
    return i;
}

/* Two lists of the best logits at one row, each counted from its last. What a list lacks is 0. */
typedef struct comparison {
    size_t count; /* in each */
    const fr_candidate *ours;
    const fr_candidate *theirs;
    const fr_mirror *mirror;
    fr_token starts[COMPARED]; /* the target's token that each of ours starts with */

    size_t listed; /* ours in their order, and then the draft model's tokens for others */
    fr_token tokens[FR_LESSON_SHIFTS];
    float shifts[FR_LESSON_SHIFTS];
    bool settled[FR_LESSON_SHIFTS];
} comparison;

static float height(const comparison *c, const fr_candidate *list, size_t i)
{
    return list[i].logit - list[c->count - 1].logit;
}

/* A target with ".\n" as one token never writes "\n" after ".", but that tells nothing of how it
 * likes new lines. So a token that it would have joined to its `last` keeps its place. */
static void spare_joined(comparison *c, fr_token last)
{
    const fr_lexicon *target = &c->mirror->bridge->target;
    const size_t count = FR_MIN(c->count, SPARED);
    size_t best = count - 1; /* of the others */
    for (size_t i = count; i-- > 0;) {
        const fr_bytes next = fr_spelling(target, c->starts[i]);
        const bool space = next.size == 1 && next.data[0] == ' '; /* it goes with what follows */
        c->settled[i] = next.size > 0 && !space &&
                        fr_lexicon_find(target, fr_spelling(target, last), next) != FR_NO_TOKEN;
        if (!c->settled[i]) best = i;
    }
    for (size_t i = 0; i < count; i++) {
        if (c->settled[i]) c->shifts[i] = height(c, c->theirs, 0) - height(c, c->ours, best);
    }
}

/* One of theirs stands for all of ours that it starts, or else for the one that starts it. */
static void settle(comparison *c, size_t theirs)
{
    const fr_token token = c->theirs[theirs].token;
    size_t first = find_token(c->starts, c->count, token);
    if (first == c->count) {
        const fr_token start = fr_mirror_draft_token(c->mirror, token);
        if (start == FR_NO_TOKEN) return;
        first = find_token(c->tokens, c->listed, start);
        if (first == c->listed) c->tokens[c->listed++] = start;
    }
    if (c->settled[first]) return;
    c->shifts[first] += height(c, c->theirs, theirs);
    c->settled[first] = true;
    for (size_t i = first + 1; i < c->count; i++) {
        if (c->starts[i] != token || c->settled[i]) continue;
        c->shifts[i] = c->shifts[first];
        c->settled[i] = true;
    }
}

static void compare(comparison *c, fr_token last)
{
    for (c->listed = 0; c->listed < c->count; c->listed++) {
        const size_t i = c->listed;
        c->tokens[i] = c->ours[i].token;
        c->starts[i] = fr_mirror_target_token(c->mirror, c->tokens[i]);
        c->shifts[i] = -height(c, c->ours, i);
    }
    if (c->mirror) spare_joined(c, last);
    for (size_t i = 0; i < c->count; i++) settle(c, i);
    const float most = (float)INT8_MAX / FR_SHIFT_STEPS;
    for (size_t i = 0; i < c->listed; i++) c->shifts[i] = FR_MIN(FR_MAX(c->shifts[i], -most), most);
}

static fr_lesson pack(const comparison *c)
{
    fr_lesson lesson = {0};
    fr_shift *next = lesson.shifts;
    for (size_t i = 0; i < c->listed; i++) {
        const long steps = lrintf(c->shifts[i] * FR_SHIFT_STEPS);
        if (steps) *next++ = (fr_shift){(uint32_t)c->tokens[i], (int32_t)steps};
    }
    return lesson;
}

static void keep(fr_habits *h, fr_own_habits *own, const impression *seen, const fr_lesson *lesson)
{
    fr_lessons *ring = &own->lessons;
    if (ring->count == ring->limit && own->heir != FR_UNLISTED) {
        fr_saved *heir = &h->saver.owners[own->heir];
        heir->unsaved |= fr_lessons_add(heir->learned, &ring->signatures[ring->next],
                                        &ring->lessons[ring->next]);
    }
    own->positions[ring->next] = seen->position;
    fr_lessons_add(ring, &seen->signature, lesson);
}

void fr_habits_learn(fr_habits *h, fr_own_habits *own, fr_habit_trust *trust,
                     const fr_draft_job *job, fr_candidates *scratch,
                     fr_draft_vocabulary *vocabulary)
{
    const fr_draft_outcome *o = job->outcome;
    for (size_t row = 0; own && fr_was_verified(o) && row < o->rows; row++) {
        const size_t node = fr_mirror_node(job->mirror, o->order[row]);
        if (node == FR_NO_NODE) continue;
        const impression *seen = &own->nodes[node];
        const size_t count = find_best(scratch, &o->logits[row], seen->count);
        if (count == 0) continue;
        comparison c = {count, seen->best, scratch->list, .mirror = job->mirror};
        compare(&c, o->tree->nodes[o->order[row]].token);
        const fr_lesson lesson = pack(&c);
        keep(h, own, seen, &lesson);
        judge(trust, seen, c.shifts);
        for (size_t i = 0; own->heir != FR_UNLISTED && i < EXPECTED; i++)
            fr_draft_vocabulary_touch(vocabulary,
                                      fr_mirror_draft_token(job->mirror, scratch->list[i].token));
    }
}

void fr_habits_finish(fr_habits *h, fr_own_habits *own)
{
    if (!own) return;
    if (own->heir != FR_UNLISTED && own->lessons.count > 0) {
        fr_saved *heir = &h->saver.owners[own->heir];
        heir->unsaved |= fr_lessons_add_all(heir->learned, &own->lessons);
    }
    fr_lessons_free(&own->lessons);
    fr_free(own);
}
