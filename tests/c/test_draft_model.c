/* Draft models: their guesses, their pages, their vocabulary, and whether they earn their time.
 * That they change no bit of the output is in test_same_answer.c. */
#include <string.h>

#include "base/alloc.h"
#include "draft/drafter.h"
#include "draft/neural/neural.h"
#include "engine/engine.h"
#include "forerun_tools.h"
#include "support/oracle.h"
#include "support/testing.h"
#include "support/tiny_model.h"

enum { TEXTS = 6, LONGEST = 400, ANSWER = 60 };

static fr_model *model;

static int set_up(void **state)
{
    (void)state;
    model = tiny_model_open(NULL, NULL);
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    fr_model_close(model);
    return 0;
}

/* Fixed bounds make the drafter ignore the clock. */
static fr_engine_options drafting_with(const fr_model *draft)
{
    fr_engine_options options;
    fr_engine_options_init(&options, sizeof options);
    options.spec = draft ? "model" : "none";
    options.draft_model = draft;
    options.draft_min = options.draft_max = 7;
    return options;
}

static fr_engine *start(const fr_model *target, fr_engine_options options)
{
    fr_error error;
    fr_engine *engine = NULL;
    assert_ok(fr_engine_create(target, &options, &engine, &error));
    return engine;
}

typedef struct text {
    fr_token tokens[LONGEST];
    size_t prompt;
    float temperature;
    uint64_t owner;
} text;

static fr_request *submit(fr_engine *engine, const text *t)
{
    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.max_tokens = ANSWER;
    options.temperature = t->temperature;
    options.owner = t->owner;
    options.top_k = 20;
    options.top_p = 1;
    options.min_p = 0;
    options.seed = t->prompt;
    options.ignore_eos = true;
    fr_error error;
    fr_request *request = NULL;
    assert_ok(fr_engine_submit(engine, t->tokens, t->prompt, &options, &request, &error));
    return request;
}

static void step(fr_engine *engine)
{
    fr_error error;
    assert_ok(fr_engine_step(engine, &error));
}

static void write_text(text *t, const fr_model *target, size_t prompt, float temperature)
{
    *t = (text){.prompt = prompt, .temperature = temperature};
    tiny_prompt(prompt, t->tokens, prompt);
    fr_engine *engine = start(target, drafting_with(NULL));
    fr_request *request = submit(engine, t);
    while (fr_engine_busy(engine)) step(engine);
    memcpy(t->tokens + prompt, fr_request_result(request)->tokens, ANSWER * sizeof(fr_token));
    fr_request_free(request);
    fr_engine_free(engine);
}

/* Returns how many guesses were accepted. */
static size_t finish(fr_engine *engine, fr_request *request, const text *t)
{
    const fr_result *result = fr_request_result(request);
    while (!result->finish) step(engine);
    assert_int_equal(result->token_count, ANSWER);
    assert_memory_equal(result->tokens, t->tokens + t->prompt, ANSWER * sizeof(fr_token));
    const size_t accepted = result->drafts_accepted;
    fr_request_free(request);
    return accepted;
}

/* Comes after the draft model, and follows the known text down each of its trees. */
typedef struct spy {
    const text *texts;
    size_t right; /* nodes on the way whose first child was right */
    size_t wrong;
    size_t deepest;
    size_t undrafted;
    size_t wrong_at_root; /* another drafter's guesses, and their summed chances */
    double wrong_chance;
} spy;

static void inspect_tree(spy *s, const fr_tree *tree, const fr_token *real)
{
    s->undrafted += tree->count == 1 && tree->max_depth > 0;
    for (size_t node = 0, i = 1; i < tree->count; i++) {
        const fr_node *guess = &tree->nodes[i];
        if (guess->parent != node) continue;
        if (guess->token != real[guess->depth - 1]) {
            s->wrong++;
            return;
        }
        s->right++;
        s->deepest = FR_MAX(s->deepest, guess->depth);
        node = i;
    }
}

static double inspect(void *self, const fr_draft_job *jobs, size_t count)
{
    spy *s = self;
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        const text *t = s->texts;
        while (t->prompt != job->request->prompt_count) t++;
        inspect_tree(s, job->tree, t->tokens + job->text.count);
        for (const fr_node *n = job->tree->nodes + 1; n < job->tree->nodes + job->tree->count;
             n++) {
            assert_true(n->chance <= job->tree->nodes[n->parent].chance);
            if (n->parent || n->proposer.drafter == fr_drafter_id("model") ||
                n->token == t->tokens[job->text.count])
                continue;
            s->wrong_at_root++;
            s->wrong_chance += n->chance;
        }
    }
    return 0;
}

static spy *add_spy(fr_engine *engine, const text *texts)
{
    static const fr_drafter SPY = {.size = sizeof(spy), .propose_batch = inspect};
    spy *added = fr_speculator_add(fr_engine_speculator(engine), &SPY);
    assert_non_null(added);
    added->texts = texts;
    return added;
}

static fr_running_drafter *drafter_of(fr_engine *engine)
{
    return fr_speculator_find(fr_engine_speculator(engine), &fr_drafter_model);
}

/* A model that drafts for itself has the target's own logits, unless its pages or states go wrong.
 */
static void a_self_draft_is_always_right(void **state)
{
    (void)state;
    size_t windowed = 0;
    size_t recurrent = 0;
    for (size_t i = 0; i == 0 || tiny_family(i - 1); i++) {
        fr_model *own = tiny_model_open_family(i ? tiny_family(i - 1) : "llama", NULL, NULL);
        text t;
        write_text(&t, own, 50, 0);
        fr_engine *engine = start(own, drafting_with(own));
        const spy *s = add_spy(engine, &t);
        for (int again = 0; again < 2; again++)
            assert_true(finish(engine, submit(engine, &t), &t) >= ANSWER / 2 - 1);
        assert_int_equal(s->wrong, 0);
        assert_true(s->deepest >= (i ? 2 : 4));
        windowed += own->kv.window > 0;
        recurrent += own->shape.recurrent.layers > 0;
        fr_engine_free(engine);
        fr_model_close(own);
    }
    assert_true(windowed > 0 && recurrent > 0);
}

static void it_shares_the_targets_noise(void **state)
{
    (void)state;
    text greedy;
    text sampled;
    write_text(&greedy, model, 20, 0);
    write_text(&sampled, model, 20, 4);
    assert_memory_not_equal(greedy.tokens, sampled.tokens, 25 * sizeof(fr_token));
    fr_engine *engine = start(model, drafting_with(model));
    const spy *s = add_spy(engine, &sampled);
    assert_true(finish(engine, submit(engine, &sampled), &sampled) > ANSWER / 2);
    assert_true(s->right > 10 * s->wrong);
    fr_engine_free(engine);
}

static void it_survives_pauses_and_cancellations(void **state)
{
    (void)state;
    static text texts[TEXTS];
    fr_engine_options options = drafting_with(model);
    options.sequences = TEXTS;
    options.context = 5 * FR_PAGE;
    fr_engine *engine = start(model, options);
    const spy *s = add_spy(engine, texts);
    fr_request *requests[TEXTS];
    for (size_t i = 0; i < TEXTS; i++) {
        write_text(&texts[i], model, 30 + 7 * i, 0);
        requests[i] = submit(engine, &texts[i]);
    }
    for (size_t i = 0; i < 6; i++) step(engine);
    assert_true(fr_request_result(requests[1])->drafts_accepted > 0);
    fr_request_free(requests[1]);
    for (size_t i = 0; i < TEXTS; i++) {
        if (i != 1) assert_true(finish(engine, requests[i], &texts[i]) > ANSWER / 3);
    }
    assert_true(fr_engine_get_stats(engine)->pauses > 0);
    assert_int_equal(s->wrong, 0);
    assert_int_equal(fr_kv_available(((fr_neural *)drafter_of(engine)->self)->pages), 5);
    fr_engine_free(engine);
}

static void it_reads_an_owners_prompt_only_once(void **state)
{
    (void)state;
    static text t;
    write_text(&t, model, 2 * FR_DRAFT_ROWS + 50, 0);
    for (int isolate = 0; isolate < 2; isolate++) {
        fr_engine_options options = drafting_with(model);
        options.isolate = isolate;
        fr_engine *engine = start(model, options);
        const spy *s = add_spy(engine, &t);
        fr_neural *neural = drafter_of(engine)->self;
        for (size_t turn = 0; turn < 3; turn++) {
            t.owner = turn / 2;
            neural->row_ms = 0; /* which only reading sets */
            finish(engine, submit(engine, &t), &t);
            assert_int_equal(neural->row_ms > 0, isolate || turn != 1);
        }
        assert_int_equal(s->undrafted, 0);
        assert_int_equal(s->wrong, 0);
        fr_engine_free(engine);
    }
}

/* Before any reading is timed, its size tells what a row costs: here, as much as the target's. */
static void it_reads_ahead_only_what_a_prompts_time_affords(void **state)
{
    (void)state;
    for (size_t count = 100; count <= 700; count += 600) {
        fr_token prompt[700];
        tiny_prompt(1, prompt, count);
        fr_engine_options options = drafting_with(model);
        options.draft_min = 0;
        options.chunk = 700;
        fr_engine *engine = start(model, options);
        fr_error error;
        fr_request *request = NULL;
        assert_ok(fr_engine_submit(engine, prompt, count, NULL, &request, &error));
        step(engine);
        assert_int_equal(fr_request_result(request)->token_count, 1);
        assert_int_equal(((fr_neural *)drafter_of(engine)->self)->row_ms > 0, count == 700);
        fr_request_free(request);
        fr_engine_free(engine);
    }
}

static void it_lowers_the_chance_of_another_drafters_wrong_guess(void **state)
{
    (void)state;
    text t;
    write_text(&t, model, 20, 0);
    fr_engine *engine = start(model, drafting_with(model));
    const oracle_text known = {t.tokens, t.prompt + ANSWER};
    oracle_install(engine, (oracle){.mode = ORACLE_WRONG, .texts = &known, .text_count = 1});
    const spy *s = add_spy(engine, &t);
    assert_true(finish(engine, submit(engine, &t), &t) > ANSWER / 2);
    assert_true(s->wrong_at_root > 5); /* each was offered at 0.5 or more */
    assert_true(s->wrong_chance < 0.2 * (double)s->wrong_at_root);
    fr_engine_free(engine);
}

/* Under the sanitizers, an id past either table is a read past its end. */
static void the_two_tables_may_differ_in_length(void **state)
{
    (void)state;
    fr_model *shorter = tiny_model_open(NULL, NULL);
    shorter->shape.vocabulary = 7 * FR_SUBMATRIX_BLOCK;
    const fr_matrix *head = shorter->network.output.matrix;
    fr_matrix *fewer_outputs = fr_submatrix_create(head, 7);
    fr_matrix *fewer_inputs = fr_submatrix_create(shorter->network.embedding, 7);
    shorter->network.output.matrix = fewer_outputs;
    shorter->network.embedding = fewer_inputs;

    text t;
    write_text(&t, model, 10, 1);
    fr_engine *engine = start(model, drafting_with(shorter));
    assert_true(finish(engine, submit(engine, &t), &t) > 0);
    fr_engine_free(engine);

    engine = start(shorter, drafting_with(model));
    t.prompt = 1;
    t.tokens[0] = TINY_BOS;
    fr_request *request = submit(engine, &t);
    while (fr_engine_busy(engine)) {
        step(engine);
        for (size_t i = 0; i < fr_engine_runner(engine)->batch.rows; i++)
            assert_in_range(fr_engine_runner(engine)->batch.tokens[i], 0,
                            shorter->shape.vocabulary - 1);
    }
    assert_true(fr_request_result(request)->drafts_accepted > 0);
    fr_request_free(request);
    fr_engine_free(engine);
    fr_submatrix_free(fewer_outputs);
    fr_submatrix_free(fewer_inputs);
    fr_model_close(shorter);
}

static const float *logits_after(fr_runner *runner, fr_token token)
{
    static const uint32_t PAGES[] = {0};
    fr_batch_clear(&runner->batch);
    fr_batch_add_segment(&runner->batch, PAGES);
    fr_batch_add_row(&runner->batch, token, 0, true);
    fr_error error;
    fr_pass_result pass;
    assert_ok(fr_runner_pass(runner, &(fr_pass_wants){0}, &pass, &error));
    return pass.logits->values;
}

static void a_draft_vocabulary_has_the_common_and_the_recent_tokens(void **state)
{
    (void)state;
    fr_error error;
    fr_runner *runner = NULL;
    fr_runner_size size = {.threads = 1, .context = 1, .max_rows = 1, .max_outputs = 1};
    assert_ok(fr_runner_create(model, size, &runner, &error));
    float whole[TINY_VOCABULARY];
    memcpy(whole, logits_after(runner, 9), sizeof whole);

    fr_draft_vocabulary list;
    assert_ok(fr_draft_vocabulary_init(&list, model->network.output.matrix, TINY_VOCABULARY,
                                       (fr_draft_vocabulary_size){64, 64}, &error));
    static const fr_token MENTIONED[] = {200, 140, 5, 201, 260, -1, TINY_VOCABULARY - 1, 1 << 20};
    for (size_t i = 0; i < FR_COUNT_OF(MENTIONED); i++)
        fr_draft_vocabulary_touch(&list, MENTIONED[i]);
    fr_runner_free(runner);
    size.output_matrix = list.reduced;
    assert_ok(fr_runner_create(model, size, &runner, &error));
    const float *cut = logits_after(runner, 9);
    assert_int_equal(list.columns, 128);
    for (fr_token token = -1; token <= TINY_VOCABULARY; token++) {
        const int32_t column = fr_draft_column(&list, token);
        const bool listed = (token >= 0 && token < 64) || token / 32 == 200 / 32 || token / 32 == 8;
        assert_int_equal(column >= 0, listed);
        if (!listed) continue;
        assert_int_equal(fr_draft_token(&list, (size_t)column), token);
        assert_memory_equal(&cut[column], &whole[token], sizeof(float));
    }
    fr_draft_vocabulary_free(&list);
    fr_runner_free(runner);
}

static void its_memory_counts_against_the_budget(void **state)
{
    (void)state;
    fr_model *target = tiny_model_open(NULL, NULL);
    fr_engine_options options = drafting_with(model);
    fr_error error;
    fr_engine *engine = NULL;
    options.isolate = true; /* so that it has no tables, which would shrink first */
    target->plan.budget[FR_HOST] = 40 << 20;
    for (int32_t context = TINY_CONTEXT; context == TINY_CONTEXT;) {
        target->plan.budget[FR_HOST] -= 1 << 18;
        engine = start(target, options);
        context = fr_engine_context(engine);
        fr_engine_free(engine);
    }
    options.context = TINY_CONTEXT;
    assert_fails(fr_engine_create(target, &options, &engine, &error), FR_ERR_LIMIT,
                 "the draft model needs");
    options.spec = "ngram";
    fr_engine_free(start(target, options));
    fr_model_close(target);
}

enum { PASSES = 5000 };
static const double TOKEN_MS = 30;

/* Returns the passes that it worked in. Each costs a third of a token. */
static size_t run_passes(fr_backoff *backoff, size_t passes, size_t right_in_ten)
{
    size_t worked = 0;
    for (size_t i = 0; i < passes; i++) {
        if (!fr_backoff_may_run(backoff, TOKEN_MS)) continue;
        const bool right = worked++ % 10 < right_in_ten;
        fr_backoff_charge(backoff, TOKEN_MS / 3);
        fr_backoff_settle(backoff, 1 + right, right ? TOKEN_MS : 0);
    }
    return worked;
}

static void a_useless_drafter_backs_off_until_it_is_useful(void **state)
{
    (void)state;
    assert_int_equal(run_passes(&(fr_backoff){0}, PASSES, 5), PASSES);
    fr_backoff backoff = {0};
    assert_in_range(run_passes(&backoff, PASSES, 0), 10, PASSES / 50);
    assert_in_range(run_passes(&backoff, PASSES, 1), 10, PASSES / 50);
    assert_true(run_passes(&backoff, PASSES, 7) >= PASSES - 512);
    assert_int_equal(backoff.last_pause, 0);
}

static void so_does_one_that_loses_a_little_in_each_pass(void **state)
{
    (void)state;
    fr_backoff backoff = {0};
    run_passes(&backoff, PASSES, 9);
    /* It loses a thirtieth of a token, and its earlier savings do not cover that for long. */
    assert_in_range(run_passes(&backoff, PASSES, 3), 10, PASSES / 4);
}

static void catching_up_is_paid_for_only_where_it_can_be_earned(void **state)
{
    (void)state;
    fr_backoff backoff = {0};
    assert_true(fr_backoff_may_catch_up(&backoff, TOKEN_MS, 10 * TOKEN_MS, 256, TOKEN_MS));
    assert_false(fr_backoff_may_catch_up(&backoff, TOKEN_MS, 10 * TOKEN_MS, 20, TOKEN_MS));
    assert_false(fr_backoff_may_catch_up(&backoff, TOKEN_MS, 60 * TOKEN_MS, 256, TOKEN_MS));
    run_passes(&backoff, 200, 9);
    assert_true(fr_backoff_may_catch_up(&backoff, TOKEN_MS, 60 * TOKEN_MS, 256, TOKEN_MS));

    /* One that has proved useless gets half a percent of the time to try again. */
    backoff = (fr_backoff){0};
    run_passes(&backoff, 200, 0);
    size_t tries = 0;
    for (size_t i = 0; i < PASSES; i++) {
        run_passes(&backoff, 1, 0);
        tries += fr_backoff_may_catch_up(&backoff, 10 * TOKEN_MS, 10 * TOKEN_MS, 256, TOKEN_MS);
    }
    assert_in_range(tries, 1, PASSES / 200 / 10);
}

static fr_draft_terms terms_at(double token_ms, float price)
{
    fr_draft_terms terms = {.most = 7, .token_ms = token_ms};
    for (size_t i = 0; i < terms.most; i++) terms.prices[i] = price;
    return terms;
}

/* Drafts once for a text, on made-up terms, and returns the tree's guesses. Before that,
 * `slow_steps` have each taken far longer than a token. */
static size_t guesses_when(double token_ms, float price, size_t slow_steps)
{
    fr_engine_options options = drafting_with(model);
    options.draft_min = 0;
    fr_engine *engine = start(model, options);
    fr_token tokens[10];
    tiny_prompt(1, tokens, FR_COUNT_OF(tokens));
    const fr_running_drafter *drafter = drafter_of(engine);
    fr_neural *neural = drafter->self;
    neural->timed_steps = slow_steps;
    neural->step_ms = slow_steps ? 1000 * token_ms : 0;
    const fr_draft_ticket ticket = {.options = &(fr_request_options){0}};
    fr_speculation *own = fr_speculation_create(fr_engine_speculator(engine), ticket);
    const fr_draft_terms terms = terms_at(token_ms, price);
    fr_tree tree;
    for (size_t count = 1; count <= 2; count++) { /* the first time, a step has no price yet */
        fr_draft_job job;
        assert_true(fr_speculation_job(own, drafter, (fr_history){tokens, count}, &job));
        fr_tree_start(job.tree = &tree, tokens[count - 1], 20);
        job.terms = &terms;
        fr_neural_propose(neural, &job, 1);
    }
    fr_speculation_free(own);
    fr_engine_free(engine);
    return tree.count - 1;
}

static void a_step_is_taken_only_if_it_can_pay(void **state)
{
    (void)state;
    assert_true(guesses_when(1e12, 0.01F, 0) >= 7);
    assert_int_equal(guesses_when(1e12, 1, 0), 0);
    assert_int_equal(guesses_when(1e-9, 0, 0), 0);
    assert_true(guesses_when(1e12, 0.01F, 1) >= 7);
    assert_int_equal(guesses_when(1e12, 0.01F, 100), 0);
}

enum { LONG_PROMPT = 600 }; /* nearly the window of a tiny model */

/* How much of a prompt the draft model takes on, if a row takes it 1 ms. Unless `target_row_ms` is
 * 0, it has seen the target start on that prompt. */
static size_t window_when(fr_engine *engine, fr_draft_terms terms, double target_row_ms)
{
    fr_token tokens[LONG_PROMPT];
    tiny_prompt(1, tokens, LONG_PROMPT);
    const fr_running_drafter *drafter = drafter_of(engine);
    ((fr_neural *)drafter->self)->row_ms = 1;
    const fr_draft_ticket ticket = {.options = &(fr_request_options){.max_tokens = ANSWER},
                                    .prompt_count = LONG_PROMPT};
    fr_speculation *own = fr_speculation_create(fr_engine_speculator(engine), ticket);
    fr_draft_job job;
    assert_true(fr_speculation_job(own, drafter, (fr_history){tokens, LONG_PROMPT}, &job));
    job.terms = &terms;
    const fr_draft_outcome chunk = {.text = job.text, .rows = 100, .kept = 100};
    job.outcome = &chunk;
    if (target_row_ms > 0)
        drafter->table->observe(drafter->self, &(fr_draft_pass){.ms = 100 * target_row_ms}, &job,
                                1);
    fr_tree tree;
    fr_tree_start(job.tree = &tree, tokens[LONG_PROMPT - 1], 20);
    drafter->table->propose_batch(drafter->self, &job, 1);
    const size_t window = ((fr_neural_sequence *)job.sequence)->touched;
    fr_speculation_free(own);
    return window;
}

static void it_takes_on_only_as_much_of_a_prompt_as_a_short_answer_repays(void **state)
{
    (void)state;
    static const struct {
        double token_ms, target_row_ms;
        size_t least, most;
    } CASES[] = {
        {0, 0, 100, 170},  {20, 0, 100, 170},  {170, 0, 220, 340}, {400, 0, 600, 600},
        {20, 5, 100, 170}, {20, 17, 220, 340}, {20, 40, 600, 600},
    };
    for (size_t i = 0; i < FR_COUNT_OF(CASES); i++) {
        fr_engine *engine = start(model, drafting_with(model));
        const fr_draft_terms terms = terms_at(CASES[i].token_ms, 0.25F);
        assert_in_range(window_when(engine, terms, CASES[i].target_row_ms), CASES[i].least,
                        CASES[i].most);
        fr_engine_free(engine);
    }

    /* With a fixed size of tree it reads it all, and what has been read costs nothing. */
    fr_engine *engine = start(model, drafting_with(model));
    fr_draft_terms terms = terms_at(20, 0.25F);
    terms.least = 3;
    assert_int_equal(window_when(engine, terms, 0), LONG_PROMPT);
    assert_int_equal(window_when(engine, terms_at(20, 0.25F), 0), LONG_PROMPT);
    fr_engine_free(engine);
}

static float root_gain(float hit_rate, float others_best, float price)
{
    const fr_draft_terms terms = terms_at(TOKEN_MS, price);
    fr_tree tree;
    fr_tree_start(&tree, 1, 4);
    if (others_best > 0) fr_tree_add(&tree, 0, 2, others_best, (fr_estimator){0});
    return fr_neural_root_gain(&(fr_draft_job){
        .terms = &terms, .tree = &tree, .learned = &(fr_neural_learned){.hit_rate = hit_rate}});
}

static void a_node_promises_what_other_drafters_and_the_price_leave(void **state)
{
    (void)state;
    const float whole = root_gain(1, 0, 0);
    assert_true(whole >= 1);
    assert_float_equal(root_gain(0.6F, 0, 0) / whole, 0.6, 1e-6);
    assert_float_equal(root_gain(0.6F, 0.9F, 0) / whole, 0.06, 1e-6);
    assert_float_equal(root_gain(0, 0, 0.25F), 0, 1e-6);
    /* An even spread about 1/2 passes 1/2 by 1/8. */
    assert_float_equal(root_gain(0.5F, 0, 0.5F) / whole, 0.125, 1e-6);
}

/* A chain of three has run. Without it, the first of those would have, and a rival of the second.
 */
static void it_is_credited_with_what_the_pass_would_have_lacked(void **state)
{
    (void)state;
    fr_tree tree;
    fr_tree_start(&tree, 1, 4);
    for (size_t node = 0; node < 3; node++) fr_tree_add(&tree, node, 2, 0.5F, (fr_estimator){0});
    fr_tree_add(&tree, 1, 3, 0.1F, (fr_estimator){0});
    const fr_draft_terms terms = terms_at(TOKEN_MS, 0.25F);
    static const struct {
        fr_token text[5];
        size_t kept;
        double tokens;
    } CASES[] = {{{1, 9}, 1, 0}, {{1, 2, 9}, 2, 0}, {{1, 2, 3}, 2, -1}, {{1, 2, 2, 2, 9}, 4, 2}};
    for (size_t i = 0; i < FR_COUNT_OF(CASES); i++) {
        fr_neural neural = {0};
        fr_neural_sequence sequence = {.unaided = {[1] = true, [4] = true}, .took_part = true};
        const fr_draft_outcome outcome = {.text = {CASES[i].text, CASES[i].kept + 1},
                                          .rows = 4,
                                          .kept = CASES[i].kept,
                                          .tree = &tree,
                                          .scored = 4};
        const fr_draft_job job = {.sequence = &sequence, .terms = &terms, .outcome = &outcome};
        for (size_t again = 0; again < 2; again++) { /* when it has taken no part */
            fr_neural_observe(&neural, NULL, &job, 1);
            assert_true(neural.backoff.balance_ms == (CASES[i].tokens - 0.25) * TOKEN_MS);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_self_draft_is_always_right),
        cmocka_unit_test(it_shares_the_targets_noise),
        cmocka_unit_test(it_survives_pauses_and_cancellations),
        cmocka_unit_test(it_reads_an_owners_prompt_only_once),
        cmocka_unit_test(it_reads_ahead_only_what_a_prompts_time_affords),
        cmocka_unit_test(it_lowers_the_chance_of_another_drafters_wrong_guess),
        cmocka_unit_test(the_two_tables_may_differ_in_length),
        cmocka_unit_test(a_draft_vocabulary_has_the_common_and_the_recent_tokens),
        cmocka_unit_test(its_memory_counts_against_the_budget),
        cmocka_unit_test(a_useless_drafter_backs_off_until_it_is_useful),
        cmocka_unit_test(so_does_one_that_loses_a_little_in_each_pass),
        cmocka_unit_test(catching_up_is_paid_for_only_where_it_can_be_earned),
        cmocka_unit_test(a_step_is_taken_only_if_it_can_pay),
        cmocka_unit_test(it_takes_on_only_as_much_of_a_prompt_as_a_short_answer_repays),
        cmocka_unit_test(a_node_promises_what_other_drafters_and_the_price_leave),
        cmocka_unit_test(it_is_credited_with_what_the_pass_would_have_lacked),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
