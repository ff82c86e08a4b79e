/* Guesses from a smaller model of any family. The shared code in neural.c is given jobs of our own
 * making: their text is a transcript, and where the tokenizers differ their tree is a mirror. */
#include "base/alloc.h"
#include "base/system.h"
#include "draft/neural/habits.h"
#include "draft/neural/mirror.h"
#include "draft/neural/neural.h"
#include "draft/neural/transcript.h"

enum {
    WINDOW = 1024,      /* tokens of a long text that it reads */
    NARROWEST = 4,      /* a request starts with at least this part of the window */
    LEAST_SLICE = 24,   /* rows of catching up */
    USUAL_ANSWER = 256, /* tokens that we expect to come, or as many as have */
    SURE_ENDINGS = 16,  /* of a mirror's, that are brought into the draft vocabulary */
    MOST_STATES = 64,   /* sequences that a recurrent model serves at once */
};

static const double SLICE_TOKENS = 1.5;   /* catching up delays a pass by this many tokens' time */
static const double PREFILL_SHARE = 0.03; /* by which reading a prompt may delay the first token */
static const double STAKE_TOKENS = 2;     /* the time that a wider window may cost an answer */

/* A model agrees with a larger one more often than its own softmax says. Beyond that, it starts out
 * taken at its word. */
static const fr_draft_trust TRUST = {
    .children = 4,
    .sharpness = 1.25F,
    .weights = {{-0.5F, 0.8F, 0, 0.2F, 0}, {0.6F, 0.7F, 0.25F, 0.15F, 0}},
};

typedef struct drafter {
    fr_neural neural;
    fr_bridge bridge;
    fr_habits habits;
    fr_pass_result pass; /* its last */
    size_t target_vocabulary;
    size_t window;
    fr_draft_job *jobs;   /* room for every sequence */
    uint64_t held_states; /* a bit for each pair of slots */
    double size_share;    /* of the target's parameters */
    double reading_ms;    /* what it may still spend on prompts before their first tokens */
} drafter;

typedef struct learned {
    fr_neural_learned neural;
    fr_token_growth growth;
    fr_habit_trust trust;
} learned;

typedef struct sequence {
    fr_neural_sequence neural;
    fr_transcript transcript;
    fr_draft_request request;
    fr_mirror mirror;
    fr_own_habits *habits;
    fr_draft_terms terms; /* in its tokens */
    bool mirrored;        /* that is of the tree in this pass */
    fr_state_save save;   /* into its slot of recurrent state. Guesses run in the next slot */
} sequence;

/* ---- Pages and states ---- */

static bool is_recurrent(const drafter *d)
{
    return d->neural.network.states > 0;
}

static void let_go(drafter *d, sequence *s)
{
    if (s->neural.ready) d->held_states &= ~((uint64_t)1 << s->save.slot / 2);
    fr_neural_release(&d->neural, &s->neural);
}

static bool take_state(drafter *d, sequence *s)
{
    uint32_t pair = 0;
    while (2 * pair < d->neural.network.states && d->held_states >> pair & 1) pair++;
    if (2 * pair == d->neural.network.states) return false;
    d->held_states |= (uint64_t)1 << pair;
    s->save.slot = 2 * pair;
    return true;
}

static void keep_right_guesses(fr_neural *n, fr_neural_sequence *s, fr_history text)
{
    const size_t most = FR_MIN(s->ahead.count, text.count - 1 - s->kv.length);
    size_t right = 0;
    while (right < most && s->ahead.tokens[right] == text.tokens[s->kv.length + right]) right++;
    if (right) fr_kv_advance(n->pages, &s->kv, text.tokens, s->kv.length + right);
    fr_kv_trim(n->pages, &s->kv);
    s->ahead.count = 0;
}

/* Another request, or this one before a pause, may have read further. */
static void skip_what_is_known(fr_neural *n, fr_neural_sequence *s, fr_history text)
{
    fr_kv_sequence *kv = &s->kv;
    if (fr_kv_find(n->pages, kv->key, text.tokens, text.count - 1).length <= kv->length) return;
    fr_neural_release(n, s);
    const fr_kv_match match = fr_kv_find(n->pages, kv->key, text.tokens, text.count - 1);
    fr_kv_start(n->pages, kv, match, match.length); /* or else it starts from nothing */
}

static fr_kv_key key_of(const fr_draft_job *job)
{
    return fr_kv_key_of(&job->request->key, sizeof job->request->key);
}

static void reuse_pages(drafter *d, const fr_draft_job *job)
{
    fr_neural_sequence *s = job->sequence;
    if (!s->ready && is_recurrent(d) && !take_state(d, job->sequence)) return;
    if (!s->ready) s->kv.key = key_of(job);
    keep_right_guesses(&d->neural, s, job->text);
    if (!is_recurrent(d) && (s->kv.length == 0 || job->text.count - s->kv.length > FR_MAX_BACKLOG))
        skip_what_is_known(&d->neural, s, job->text);
    s->ready = true;
}

/* ---- Steps ---- */

/* The sizes of tree that are wanted count the target's tokens. */
static void prepare(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    for (const fr_draft_job *job = jobs; job < jobs + count && job->mirror; job++) {
        if (!fr_neural_can_expand(n, job)) continue;
        sequence *s = job->sequence;
        const fr_token_growth *growth = &((learned *)job->learned)->growth;
        s->terms.least = fr_mirror_nodes_for(&s->mirror, growth, s->mirror.real.terms->least);
        s->terms.most = fr_mirror_nodes_for(&s->mirror, growth, s->mirror.real.terms->most);
    }
}

static bool run(fr_neural *n, fr_capture capture)
{
    const fr_pass_wants wants = {.capture = capture};
    return fr_runner_pass(n->runner, &wants, &((drafter *)n)->pass, NULL) == FR_OK;
}

/* Recurrent state cannot be taken back, so a step runs on a copy, of which only what follows the
 * backlog is kept. */
static void lend_state(fr_neural *n, sequence *s)
{
    const fr_draft_step *step = &s->neural.step;
    fr_copy_state(n->runner->pass.backend, s->save.slot, s->save.slot + 1);
    step->segment->state = s->save.slot + 1;
    s->save.rows = step->backlog;
    step->segment->saves = &s->save;
    step->segment->save_count = step->backlog > 0 && !step->branches;
}

static void keep_backlog(fr_neural *n, const sequence *s)
{
    const fr_draft_step *step = &s->neural.step;
    const fr_pass *pass = &n->runner->pass;
    if (step->backlog == 0 || !step->branches) return;
    uint32_t path[FR_MAX_BACKLOG];
    for (uint32_t row = 0; row < FR_MAX_BACKLOG; row++) path[row] = row;
    fr_keep_path(pass->backend, pass->batch, step->segment, path, step->backlog);
    fr_copy_state(pass->backend, s->save.slot + 1, s->save.slot);
}

/* Nodes inside the text that is already there get no other children. */
static void heal(fr_neural *n, sequence *s, const fr_logits *logits)
{
    if (!s->mirrored || s->mirror.stem == 0 || s->neural.scored[0]) return;
    fr_mirror_heal(&s->mirror, &n->vocabulary, logits + s->neural.step.output);
    for (size_t node = 0; node < s->mirror.stem; node++) s->neural.scored[node] = true;
}

static fr_logits *forward(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    const bool recurrent = is_recurrent((drafter *)n);
    for (const fr_draft_job *job = jobs; recurrent && job < jobs + count; job++) {
        sequence *s = job->sequence;
        if (s->neural.step.segment) lend_state(n, s);
    }
    const fr_capture normed = {1, {n->network.layers.shape->layers + 1}};
    if (!run(n, normed)) return NULL;
    fr_logits *logits = ((drafter *)n)->pass.logits;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        sequence *s = job->sequence;
        if (!s->neural.step.segment) continue;
        if (recurrent) keep_backlog(n, s);
        heal(n, s, logits);
    }
    return logits;
}

static fr_logits amend(fr_neural *n, const fr_draft_job *job, size_t node, fr_logits *logits)
{
    drafter *d = (drafter *)n;
    const size_t place = n->runner->batch.outputs[logits - d->pass.logits];
    const float *hidden = d->pass.hidden + place * n->network.layers.shape->width;
    const fr_draft_row row = {job, node, hidden, logits, &n->vocabulary, &n->picker.candidates};
    return fr_habits_amend(&d->habits, &((sequence *)job->sequence)->habits,
                           &((learned *)job->learned)->trust, &row);
}

/* ---- Reading ---- */

/* The texts that one pass reads on in. */
typedef struct reading {
    size_t count;
    const fr_draft_job *jobs[FR_DRAFT_ROWS];
} reading;

static void add_slice(fr_neural *n, reading *r, const fr_draft_job *job, size_t rows)
{
    sequence *s = job->sequence;
    const size_t end = s->neural.kv.length + rows;
    fr_segment *segment = fr_neural_open(n, &s->neural, end);
    if (!segment) return;
    segment->state = s->save.slot;
    r->jobs[r->count++] = job;
    for (size_t at = s->neural.kv.length; at < end; at++)
        fr_neural_add_row(n, job, job->text.tokens[at], at, false);
}

static bool read_slices(fr_neural *n, const reading *r)
{
    const fr_batch *batch = &n->runner->batch;
    const double began = fr_now_ms();
    if (r->count == 0 || !run(n, (fr_capture){0})) return false;
    fr_neural_time(&n->row_ms, (fr_now_ms() - began) / (double)batch->rows);
    for (size_t i = 0; i < r->count; i++) {
        fr_neural_sequence *s = r->jobs[i]->sequence;
        fr_kv_advance(n->pages, &s->kv, r->jobs[i]->text.tokens,
                      s->kv.length + batch->segments[i].rows);
    }
    return true;
}

static bool pays_to_read(fr_neural *n, const fr_draft_job *job, size_t sharers, size_t rows)
{
    const fr_draft_terms *t = job->terms;
    if (t->least) return true;
    /* Only if a step would follow: not while cheaper drafters have the text in hand. */
    const double gain_ms = fr_neural_root_gain(job) * t->token_ms;
    if (gain_ms * (double)sharers <= n->step_ms && !fr_neural_retry_is_due(n, t->token_ms))
        return false;
    const size_t written = job->text.count - job->request->prompt_count;
    const size_t expected = FR_MIN(job->room, FR_MAX(USUAL_ANSWER, written));
    const size_t served =
        fr_transcript_lasts(&((sequence *)job->sequence)->transcript, ((drafter *)n)->window);
    return fr_backoff_may_catch_up(&n->backoff, n->row_ms * (double)rows,
                                   n->row_ms * (double)fr_neural_backlog(n, job),
                                   FR_MIN(expected, served), t->token_ms);
}

static size_t slice_rows(const fr_neural *n, const fr_draft_terms *terms)
{
    if (terms->least) return FR_DRAFT_ROWS;
    const double rows = n->row_ms > 0 ? SLICE_TOKENS * terms->token_ms / n->row_ms : 0;
    return (size_t)FR_MIN(FR_MAX(rows, LEAST_SLICE), FR_DRAFT_ROWS);
}

/* Reads a slice of the texts that it has fallen behind on, oldest request first. */
static bool read_on(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    fr_batch *batch = &n->runner->batch;
    fr_batch_clear(batch);
    const size_t slice = slice_rows(n, jobs->terms);
    reading r = {0};
    for (const fr_draft_job *job = jobs; job < jobs + count && batch->rows < slice; job++) {
        const size_t backlog = fr_neural_backlog(n, job);
        if (!fr_neural_can_expand(n, job) || backlog <= FR_MAX_BACKLOG) continue;
        const size_t rows = FR_MIN(backlog, slice - batch->rows);
        if (pays_to_read(n, job, count, rows)) add_slice(n, &r, job, rows);
    }
    return read_slices(n, &r);
}

static void catch_up(fr_neural *n, const fr_draft_job *jobs, size_t count)
{
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        reuse_pages((drafter *)n, job);
        if (!job->mirror || job->request->owner == FR_UNLISTED) continue;
        for (size_t i = 0; i < FR_MIN(job->mirror->ending_count, SURE_ENDINGS); i++)
            fr_draft_vocabulary_touch(&n->vocabulary, job->mirror->endings[i]);
    }
    while (read_on(n, jobs, count) && jobs->terms->least) continue;
}

/* Until reading has been timed, the models' sizes tell what a row costs. 0 if nothing does. */
static double rows_in(const drafter *d, double ms, double target_row_ms)
{
    const double row_ms = d->neural.row_ms > 0 ? d->neural.row_ms : target_row_ms * d->size_share;
    return row_ms > 0 ? ms / row_ms : 0;
}

/* While the target reads a prompt, so that the first passes have guesses. */
static void read_ahead(drafter *d, fr_draft_job job, double target_row_ms)
{
    fr_neural *n = &d->neural;
    const fr_neural_sequence *s = job.sequence;
    if (job.text.count <= s->kv.length + FR_MAX_BACKLOG || d->reading_ms <= 0) return;
    job.text.count -= FR_LOOSE_TOKENS;
    reuse_pages(d, &job);
    for (bool going = s->ready; going;) {
        const size_t backlog = fr_neural_backlog(n, &job);
        const size_t most = FR_MIN(backlog, n->row_ms > 0 ? FR_DRAFT_ROWS : LEAST_SLICE);
        const size_t rows = (size_t)FR_MIN(rows_in(d, d->reading_ms, target_row_ms), (double)most);
        if (rows < FR_MAX_BACKLOG) return;
        const double began = fr_now_ms();
        reading r = {0};
        fr_batch_clear(&n->runner->batch);
        add_slice(n, &r, &job, rows);
        going = read_slices(n, &r);
        d->reading_ms = FR_MAX(0, d->reading_ms - (fr_now_ms() - began));
    }
}

/* ---- Jobs ---- */

static size_t unread(const drafter *d, const fr_draft_job *job)
{
    const fr_token_list *text = &((const sequence *)job->sequence)->transcript.tokens;
    if (is_recurrent(d) || text->count == 0) return text->count;
    return text->count - fr_kv_find(d->neural.pages, key_of(job), text->ids, text->count).length;
}

/* Nothing tells how long an answer will be, and a short one never repays a whole window. A part
 * gives most of the gain, since the n-grams copy from the rest. So a prompt's transcript is halved
 * until what is not yet in the pages can be read beside the target's `prompt_rows`, or nearly. */
static void choose_window(drafter *d, const fr_draft_job *job, size_t prompt_rows,
                          double target_row_ms)
{
    fr_transcript *transcript = &((sequence *)job->sequence)->transcript;
    transcript->key = job->request->kv_key;
    if (transcript->followed > 0 || job->terms->least) return;
    const double ms =
        PREFILL_SHARE * target_row_ms * (double)prompt_rows + STAKE_TOKENS * job->terms->token_ms;
    const size_t narrowest = FR_DIV_UP(d->window, NARROWEST);
    const double affordable = FR_MAX(rows_in(d, ms, target_row_ms), (double)narrowest);
    fr_transcript_follow(transcript, &d->bridge, d->window, job->text, 0);
    for (size_t size = d->window; size > narrowest && (double)unread(d, job) > affordable;) {
        size = FR_DIV_UP(size, 2);
        fr_transcript_abridge(transcript, &d->bridge, size, job->text);
    }
}

/* Brings a transcript up to date. False if it has begun again. */
static bool follow(drafter *d, const fr_draft_job *job)
{
    sequence *s = job->sequence;
    if (fr_transcript_follow(&s->transcript, &d->bridge, d->window, job->text, s->neural.kv.length))
        return true;
    let_go(d, s);
    s->neural.touched = 0;
    return false;
}

static fr_history transcript_of(const sequence *s)
{
    return (fr_history){s->transcript.tokens.ids, s->transcript.tokens.count};
}

/* The job with `text` in place of its own, and as much of it counted as the answer. */
static fr_draft_job with_text(const fr_draft_job *job, fr_history text)
{
    sequence *s = job->sequence;
    s->request = *job->request;
    s->request.prompt_count += text.count - job->text.count; /* which may wrap around */
    fr_draft_job own = *job;
    own.request = &s->request;
    own.text = text;
    return own;
}

static fr_draft_job with_mirror(drafter *d, const fr_draft_job *job)
{
    sequence *s = job->sequence;
    fr_history text = transcript_of(s);
    /* The last root may have become a longer token. */
    s->neural.touched = FR_MIN(s->neural.touched, s->mirror.root);
    fr_mirror_open(&s->mirror, &d->bridge, job, text, s->neural.kv.length);
    s->mirrored = true;
    s->neural.scored[0] = false;
    text.count = s->mirror.root + 1;
    fr_draft_job own = with_text(job, text);
    /* Our draws are not of the target's tokens, so they can only be tried as plain guesses. */
    s->request.residual_temperature = 0;
    own.mirror = &s->mirror;
    own.tree = &s->mirror.tree;
    s->terms = *job->terms;
    s->terms.token_ms *= fr_transcript_worth(&s->transcript);
    own.terms = &s->terms;
    return own;
}

static double propose(void *self, const fr_draft_job *jobs, size_t count)
{
    drafter *d = self;
    size_t ready = 0;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        sequence *s = job->sequence;
        s->mirrored = false;
        fr_habits_begin(s->habits);
        if (job->tree->max_depth == 0) continue;
        choose_window(d, job, 0, 0);
        follow(d, job);
        if (s->transcript.tokens.count == 0) continue;
        d->jobs[ready++] = d->bridge.same ? with_text(job, transcript_of(s)) : with_mirror(d, job);
    }
    if (ready == 0) return 0;
    const double ms = fr_neural_propose(&d->neural, d->jobs, ready);
    for (const fr_draft_job *job = d->jobs; job < d->jobs + ready && job->mirror; job++) {
        fr_neural_sequence *s = job->sequence;
        fr_mirror_close(job->mirror, s->scored, &((learned *)job->learned)->growth,
                        d->target_vocabulary);
    }
    return ms;
}

/* ---- Learning ---- */

/* Estimates that were made in a mirror are judged there. */
static void learn(void *self, void *known, const fr_node *guess, uint32_t note, bool right)
{
    if (((drafter *)self)->bridge.same) fr_neural_learn(self, known, guess, note, right);
}

static void judge_mirror(drafter *d, const fr_draft_job *job)
{
    const sequence *s = job->sequence;
    learned *known = job->learned;
    if (!s->neural.scored[0] || !follow(d, job)) return;
    fr_mirror_verdict verdicts[FR_MAX_GUESSES];
    const size_t count =
        fr_mirror_judge(&s->mirror, job->text, transcript_of(s), &known->growth, verdicts);
    for (const fr_mirror_verdict *v = verdicts; v < verdicts + count; v++)
        fr_neural_learn(d, known, &s->mirror.tree.nodes[v->node], v->note, v->right);
}

/* Not for a short answer, nor while it is of no use. A fixed size of tree needs no clock. */
static bool reads_ahead(const drafter *d, const fr_draft_job *job)
{
    return !job->outcome->tree && job->terms->most > 0 && !job->terms->least &&
           job->request->most_tokens > FR_MAX_BACKLOG && d->neural.backoff.profit_ms >= 0;
}

static void observe(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs, size_t count)
{
    drafter *d = self;
    size_t rows = 0;
    for (size_t i = 0; i < count; i++) {
        sequence *s = jobs[i].sequence;
        rows += jobs[i].outcome->rows;
        d->jobs[i] = jobs[i];
        d->jobs[i].mirror = s->mirrored ? &s->mirror : NULL;
        if (!pass) continue;
        fr_habits_learn(&d->habits, s->habits, &((learned *)jobs[i].learned)->trust, &d->jobs[i],
                        pass->scratch, &d->neural.vocabulary);
    }
    fr_neural_observe(&d->neural, pass, d->jobs, count);
    bool prompts = false;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        sequence *s = job->sequence;
        if (s->mirrored && fr_was_verified(job->outcome)) judge_mirror(d, job);
        s->mirrored = false;
        if (!pass || !reads_ahead(d, job)) continue;
        prompts = true;
        const double target_row_ms = pass->ms / (double)rows;
        d->reading_ms += PREFILL_SHARE * target_row_ms * (double)job->outcome->rows;
        choose_window(d, job, job->text.count - job->outcome->position, target_row_ms);
        follow(d, job);
        read_ahead(d, with_text(job, transcript_of(s)), target_row_ms);
        /* What one prompt has left over must not delay the next. */
        if (job->text.count > job->request->prompt_count) d->reading_ms = 0;
    }
    if (!prompts) d->reading_ms = 0;
}

/* ---- Setting up ---- */

static fr_draft_network network_of(const fr_engine_options *options)
{
    const fr_model *model = options->draft_model;
    const fr_recurrent_shape *recurrent = &model->shape.recurrent;
    fr_draft_network network = {
        .layers = fr_layers_of(model),
        .model = model,
        .bytes = model->plan.resident + model->info.device_bytes + model->info.mapped_bytes,
        .embedded = model->shape.vocabulary,
        .longest = model->shape.trained_context,
        .trust = &TRUST,
        .catch_up = catch_up,
        .prepare = prepare,
        .forward = forward,
        .amend = amend,
    };
    if (!recurrent->layers) return network;
    network.states = 2 * FR_MIN((size_t)options->sequences, MOST_STATES);
    network.bytes += network.states * fr_recurrent_slot_bytes(recurrent) +
                     fr_recurrent_pass_bytes(recurrent, FR_DRAFT_ROWS, FR_DRAFT_ROWS);
    return network;
}

/* Positions in its pages, however long the target's context is. */
static size_t most_positions(const fr_engine_options *options)
{
    return ((size_t)options->sequences + 1) * WINDOW;
}

static fr_draft_memory memory(const fr_draft_setup *setup)
{
    const fr_engine_options *o = setup->options;
    const fr_draft_network network = network_of(o);
    fr_draft_memory needed = fr_neural_memory(&network, o);
    needed.fixed += FR_BRIDGE_BYTES * (uint64_t)(setup->model->shape.vocabulary + network.embedded);
    const fr_draft_memory habits = fr_habits_memory(setup);
    needed.fixed += habits.fixed;
    needed.files = habits.files;
    needed.tables = habits.tables;
    const size_t context = (size_t)(o->context ? o->context : setup->model->info.default_context);
    if (context > most_positions(o)) {
        needed.fixed += most_positions(o) / FR_PAGE * needed.page;
        needed.page = 0;
    }
    return needed;
}

static fr_status set_up(drafter *d, fr_draft_setup setup, fr_error *error)
{
    const fr_model *model = setup.options->draft_model;
    d->target_vocabulary = setup.model->shape.vocabulary;
    d->size_share = (double)model->info.parameters / (double)setup.model->info.parameters;
    d->jobs = fr_alloc((size_t)setup.options->sequences, sizeof *d->jobs);
    if (!d->jobs) return fr_fail_memory(error);
    FR_TRY(fr_bridge_init(&d->bridge, setup.model->tokenizer, model->tokenizer, setup.pool, error));
    if (!d->bridge.same) setup.model = model; /* whose tokens a mirror holds */
    setup.context = FR_MIN(setup.context, most_positions(setup.options));
    FR_TRY(fr_neural_start(&d->neural, network_of(setup.options), &setup, error));
    d->window = FR_MIN(WINDOW, FR_DIV_UP(d->neural.context * 3, 5));
    return FR_OK;
}

static fr_status start(void *self, const fr_draft_setup *setup, fr_error *error)
{
    const fr_status status = set_up(self, *setup, error);
    if (status != FR_OK)
        fr_error_prefix(error, "%s", setup->options->draft_model->checkpoint->path);
    return status == FR_OK ? fr_habits_init(&((drafter *)self)->habits, setup, error) : status;
}

static fr_status save(void *self, bool wait, fr_error *error)
{
    return fr_saver_save(&((drafter *)self)->habits.saver, wait, error);
}

static void stop(void *self)
{
    drafter *d = self;
    fr_neural_stop(&d->neural);
    fr_bridge_free(&d->bridge);
    fr_habits_free(&d->habits);
    fr_free(d->jobs);
}

static void release(void *self, const fr_draft_job *job)
{
    let_go(self, job->sequence);
}

static void forget(void *self, void *state)
{
    sequence *s = state;
    let_go(self, s);
    fr_neural_forget(self, s);
    fr_habits_finish(&((drafter *)self)->habits, s->habits);
    fr_free(s->transcript.tokens.ids);
    fr_free(s->mirror.scratch.ids);
}

const fr_drafter fr_drafter_model = {
    .size = sizeof(drafter),
    .learned_size = sizeof(learned),
    .sequence_size = sizeof(sequence),
    .cost = 2,
    .memory = memory,
    .start = start,
    .save = save,
    .stop = stop,
    .forget = forget,
    .propose_batch = propose,
    .learn = learn,
    .observe = observe,
    .pause = release,
};
