/* Builds a static n-gram cache from a model alone.
 *
 * The model writes questions and answers them, and its predictions along the way are counted.
 * Beside that text, the same passes try tokens that it has predicted but not yet been seen after.
 */
#include <string.h>

#include "base/alloc.h"
#include "draft/drafter.h"
#include "draft/ngram/cache.h"
#include "draft/ngram/counter.h"
#include "draft/ngram/prediction.h"
#include "forerun_tools.h"
#include "sample/noise.h"

enum {
    WRITERS = 32,
    QUESTION_TOKENS = 56,
    ANSWER_TOKENS = 168,
    TRIALS_PER_PASS = 3, /* for each writer */
    REMEMBERED = 8,      /* tokens waiting to be tried after each token */
    ENOUGH_ROWS = 1,
};

/* Left to itself, a model asks much the same thing every time. */
static const char *const OPENINGS[] = {
    "What",      "What is",   "Who",      "Where",   "When",       "Why",       "Which",
    "How",       "How many",  "How do I", "Is",      "Can you",    "I",         "I'm",
    "My",        "A",         "The",      "If",      "In",         "Write",     "Write a",
    "Explain",   "Describe",  "Compare",  "List",    "Give me",    "Tell me",   "Imagine",
    "Summarize", "Translate", "Rewrite",  "Create",  "Solve",      "Find",      "Implement",
    "Fix",       "Suggest",   "Please",   "Here is", "Last year,", "Yesterday", "Suppose",
};

typedef struct explorer {
    fr_ngram_counter counter;
    bool out_of_memory;
    size_t rows;
    uint8_t *rows_of;                /* by token, as far as it matters */
    fr_token (*waiting)[REMEMBERED]; /* by the token that they were predicted after; plus one */
} explorer;

static void propose(void *self, const fr_draft_job *job)
{
    explorer *s = self;
    const fr_tree *tree = job->tree;
    fr_token *waiting = s->waiting[tree->nodes[0].token];
    for (size_t i = 0; i < REMEMBERED && tree->count <= job->terms->most; i++) {
        const fr_token token = waiting[i] - 1;
        waiting[i] = 0;
        if (token >= 0 && s->rows_of[token] < ENOUGH_ROWS) fr_draft_add(job, 0, token, 1, 0);
    }
}

static void count_row(explorer *s, const fr_scored_row *row, bool guessed)
{
    const fr_token *end = fr_suffix_end(&row->suffix);
    const fr_token token = end[-1];
    fr_continuation list[FR_PREDICTED];
    const size_t count = fr_prediction_weigh(&row->prediction, 1, list);
    /* A tried token suits the one before it, but maybe not the rest. */
    for (size_t order = 0; order <= FR_MIN(row->suffix.count, guessed ? 2 : FR_NGRAM_ORDER);
         order++) {
        const fr_ngram key = fr_ngram_before(end, order);
        s->out_of_memory |= !fr_ngram_counter_add(&s->counter, &key, list, count, 1);
    }
    s->rows++;
    s->rows_of[token] += s->rows_of[token] < ENOUGH_ROWS;
    for (size_t i = 0; i < row->prediction.count; i++) {
        const fr_token next = row->prediction.tokens[i];
        if (s->rows_of[next] < ENOUGH_ROWS) s->waiting[token][next % REMEMBERED] = next + 1;
    }
}

static void observe(void *self, const fr_draft_pass *pass, const fr_draft_job *jobs, size_t count)
{
    for (const fr_draft_job *job = jobs; job < jobs + count; job++) {
        for (size_t i = 0; i < job->outcome->scored; i++) {
            const fr_scored_row row = fr_scored_row_at(job->outcome, i, pass->scratch);
            count_row(self, &row, row.in_tree && i > 0);
        }
    }
}

static void stop(void *self)
{
    explorer *s = self;
    fr_ngram_counter_free(&s->counter);
    fr_free(s->rows_of);
    fr_free(s->waiting);
}

static const fr_drafter EXPLORER = {
    .size = sizeof(explorer), .stop = stop, .propose = propose, .observe = observe};

typedef struct writer {
    fr_request *request;
    fr_buffer prompt; /* tokens */
    bool asking;
} writer;

typedef struct warming {
    const fr_warm_options *options;
    /* The chat template's tokens before and after a user's message. Without the second, the model
     * only continues text. */
    fr_tokens before_question;
    fr_tokens after_question;
    const fr_model *model;
    fr_engine *engine;
    size_t writer_count;
    uint64_t texts; /* counts on from a start that the cache decides */
    writer writers[WRITERS];
} warming;

static void append(fr_buffer *prompt, const fr_token *tokens, size_t count)
{
    if (count > 0) fr_buffer_append(prompt, tokens, count * sizeof *tokens);
}

/* An answer if the writer has just asked something, and otherwise a new question. */
static fr_status write_next(warming *all, writer *w, fr_error *error)
{
    const uint64_t seed = fr_noise_mix(0, all->texts++);
    if (w->asking) {
        const fr_result *question = fr_request_result(w->request);
        append(&w->prompt, question->tokens,
               question->token_count - (question->finish == FR_FINISH_END_TOKEN));
        append(&w->prompt, all->after_question.ids, all->after_question.count);
    } else {
        const char *words = OPENINGS[seed % FR_COUNT_OF(OPENINGS)];
        fr_tokens opening;
        FR_TRY(fr_tokenize(all->model->tokenizer, words, strlen(words), 0, &opening, error));
        fr_buffer_truncate(&w->prompt, 0);
        append(&w->prompt, all->before_question.ids, all->before_question.count);
        append(&w->prompt, opening.ids, opening.count);
        fr_tokens_free(&opening);
    }
    if (w->prompt.failed) return fr_fail_memory(error);
    w->asking = !w->asking && all->after_question.count > 0;

    fr_request_options options;
    fr_request_options_init(&options, sizeof options);
    options.seed = seed;
    options.temperature = w->asking ? 1 : 0.7F;
    options.min_p = w->asking ? 0.01F : options.min_p;
    options.max_tokens = w->asking ? QUESTION_TOKENS : ANSWER_TOKENS;
    fr_request_free(w->request);
    return fr_engine_submit(all->engine, (const fr_token *)w->prompt.data,
                            w->prompt.size / sizeof(fr_token), &options, &w->request, error);
}

static fr_status warm(warming *all, fr_ngram_cache *cache, fr_error *error)
{
    explorer *s = fr_speculator_add(fr_engine_speculator(all->engine), &EXPLORER);
    if (!s) return fr_fail_memory(error);
    const size_t vocabulary = all->model->shape.vocabulary;
    s->counter.limit = FR_COUNTER_LIMIT;
    s->rows_of = fr_alloc_zeroed(vocabulary, sizeof *s->rows_of);
    s->waiting = fr_alloc_zeroed(vocabulary, sizeof *s->waiting);
    if (!s->rows_of || !s->waiting) return fr_fail_memory(error);
    for (fr_token token = 0; (size_t)token < vocabulary; token++) {
        const fr_ngram key = fr_ngram_before(&token + 1, 1);
        if (fr_ngram_find(&cache->predictions, &key)) s->rows_of[token] = ENOUGH_ROWS;
    }

    const fr_warm_options *o = all->options;
    while (s->rows < o->rows && !s->out_of_memory) {
        if (o->progress && !o->progress(o->progress_user, "warming", s->rows, o->rows)) break;
        for (writer *w = all->writers; w < all->writers + all->writer_count; w++) {
            if (!w->request || fr_request_result(w->request)->finish)
                FR_TRY(write_next(all, w, error));
        }
        FR_TRY(fr_engine_step(all->engine, error));
    }
    const bool counted =
        !s->out_of_memory && fr_ngram_counter_finish(&s->counter, &cache->predictions);
    return counted ? FR_OK : fr_fail_memory(error);
}

/* With as many writers as fit in memory. */
static fr_status create_engine(warming *all, fr_error *error)
{
    const size_t longest = all->before_question.count + all->after_question.count +
                           QUESTION_TOKENS + ANSWER_TOKENS + FR_PAGE;
    fr_engine_options sizes;
    fr_engine_options_init(&sizes, sizeof sizes);
    sizes.spec = "none";
    sizes.draft_min = sizes.draft_max = TRIALS_PER_PASS;
    fr_status status = FR_ERR_LIMIT;
    for (sizes.sequences = WRITERS; sizes.sequences && status == FR_ERR_LIMIT;
         sizes.sequences /= 2) {
        sizes.context = sizes.sequences * (int32_t)FR_MIN(longest, FR_MAX_CONTEXT / WRITERS);
        all->writer_count = (size_t)sizes.sequences;
        status = fr_engine_create(all->model, &sizes, &all->engine, error);
    }
    return status;
}

static fr_status read_template(const fr_tokenizer *tokenizer, warming *all, fr_error *error)
{
#define QUESTION "QuestionGoesHere"
    static const char REQUEST[] =
        "{\"messages\":[{\"role\":\"user\",\"content\":\"" QUESTION "\"}]}";
    if (!all->options->chat)
        return fr_tokenize(tokenizer, "", 0, FR_TOKENIZE_ADD_SPECIAL, &all->before_question, error);
    fr_text prompt;
    FR_TRY(fr_chat_render(all->options->chat, REQUEST, strlen(REQUEST), &prompt, error));
    const char *question = strstr(prompt.data, QUESTION);
    fr_status status =
        question ? fr_tokenize(tokenizer, prompt.data, (size_t)(question - prompt.data),
                               FR_TOKENIZE_PARSE_SPECIAL, &all->before_question, error)
                 : fr_fail(error, FR_ERR_MALFORMED, "the chat template drops the user's message");
    if (status == FR_OK) {
        const char *rest = question + strlen(QUESTION);
        status = fr_tokenize(tokenizer, rest, strlen(rest), FR_TOKENIZE_PARSE_SPECIAL,
                             &all->after_question, error);
    }
    fr_text_free(&prompt);
    return status;
}

fr_status fr_warm_cache(const fr_model *model, const char *path, const fr_warm_options *options,
                        size_t *count, fr_error *error)
{
    FR_TRY(fr_require_generator(model, error));
    warming all = {.options = options, .model = model};
    fr_ngram_cache cache = fr_ngram_cache_start(model->tokenizer, FR_MAX_NGRAMS);
    fr_status status = read_template(model->tokenizer, &all, error);
    /* Fails now, rather than after the work, on a damaged cache or a folder that takes no files. */
    if (status == FR_OK) status = fr_ngram_cache_update(&cache, path, error);
    all.texts = (uint64_t)cache.predictions.count << 32;
    if (status == FR_OK) status = create_engine(&all, error);
    if (status == FR_OK) status = warm(&all, &cache, error);
    for (writer *w = all.writers; w < all.writers + WRITERS; w++) {
        fr_request_free(w->request);
        fr_buffer_free(&w->prompt);
    }
    fr_engine_free(all.engine);
    if (status == FR_OK) status = fr_ngram_cache_update(&cache, path, error);
    *count = cache.predictions.count;
    fr_ngram_cache_free(&cache);
    fr_tokens_free(&all.before_question);
    fr_tokens_free(&all.after_question);
    return status;
}
