#include "engine/output.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/system.h"
#include "engine/answer.h"
#include "tokenizer/tokenizer.h"

/* Until it is done, its thread owns the chain and reads the tokens. */
typedef struct deferred_draw {
    float *logits;
    fr_proposal proposal;
    double since_ms;
    pthread_t thread;
    bool started;

    atomic_bool done;
    fr_status status;
    fr_logprob choice;
} deferred_draw;

struct fr_output {
    const fr_request_env *env;
    fr_sequence *sequence;
    size_t token_capacity;
    size_t max_tokens;
    fr_chain chain;
    deferred_draw *deferred; /* or NULL */

    fr_result *result; /* which points to all that follows */
    fr_answer answer;
    fr_error failure;
    float *logprobs;
    size_t logprob_capacity;
    fr_logprob *top_logprobs;
    size_t top_capacity;
    size_t *text_ends;
    size_t text_end_capacity;
    const char **guessed_by;
    size_t guessed_by_capacity;
    float *prompt_logprobs;
    fr_logprob *prompt_top_logprobs;
};

static void publish(fr_output *out)
{
    fr_result *result = out->result;
    result->text = fr_buffer_text(&out->answer.text);
    result->text_size = out->answer.text.size;
    result->tokens = out->sequence->tokens + result->prompt_count;
    result->logprobs = out->logprobs;
    result->top_logprobs = out->top_logprobs;
    result->text_ends = out->text_ends;
    result->guessed_by = out->guessed_by;
    result->stop = out->answer.stopped_by;
    result->grammar_ms = out->chain.grammar_ms;
    result->token_count = out->sequence->count - result->prompt_count;
    result->incomplete =
        (result->finish == FR_FINISH_LENGTH || result->finish == FR_FINISH_CONTEXT) &&
        out->chain.matcher && !fr_matcher_is_accepting(out->chain.matcher);
}

static fr_status start_scoring(fr_output *out, fr_error *error)
{
    fr_result *result = out->result;
    const size_t count = result->prompt_count;
    out->sequence->unscored = count - 1;
    result->prompt_logprobs = out->prompt_logprobs = fr_alloc(count, sizeof(float));
    result->prompt_top_logprobs = out->prompt_top_logprobs =
        fr_alloc(count * result->top_count, sizeof(fr_logprob));
    return result->prompt_logprobs && result->prompt_top_logprobs ? FR_OK : fr_fail_memory(error);
}

fr_status fr_output_create(const fr_request_env *env, fr_tokens prompt, const fr_request_options *o,
                           fr_sequence *s, fr_result *result, fr_output **output, fr_error *error)
{
    fr_output *out = *output = fr_alloc(1, sizeof *out);
    if (!out) return fr_fail_memory(error);
    *out = (fr_output){env, s, .max_tokens = o->max_tokens < 0 ? SIZE_MAX : (size_t)o->max_tokens,
                       .result = result};
    if (!FR_RESERVE(s->tokens, out->token_capacity, prompt.count)) return fr_fail_memory(error);
    assert(s->tokens); /* the prompt is not empty */
    memcpy(s->tokens, prompt.ids, prompt.count * sizeof *s->tokens);
    s->count = s->prompt_count = result->prompt_count = prompt.count;

    const fr_tokenizer *tokenizer = env->model->tokenizer;
    FR_TRY(fr_chain_init(&out->chain, o, tokenizer, env->model->shape.vocabulary, error));
    result->top_count = fr_chain_top_count(&out->chain);
    const unsigned flags = o->special_text ? FR_DETOKENIZE_SPECIAL : 0;
    FR_TRY(fr_answer_start(&out->answer,
                           fr_detokenizer_start(tokenizer, flags, s->tokens[s->count - 1]), o->stop,
                           o->stop_count, o->task.hooks, error));
    publish(out);
    return o->prompt_logprobs ? start_scoring(out, error) : FR_OK;
}

void fr_output_free(fr_output *out)
{
    if (!out) return;
    fr_chain_free(&out->chain);
    fr_answer_free(&out->answer);
    fr_free(out->sequence->tokens);
    fr_free(out->guessed_by);
    fr_free(out->logprobs);
    fr_free(out->top_logprobs);
    fr_free(out->text_ends);
    fr_free(out->prompt_logprobs);
    fr_free(out->prompt_top_logprobs);
    fr_free(out);
}

fr_chain *fr_output_chain(fr_output *out)
{
    return &out->chain;
}

size_t fr_output_room(const fr_output *out)
{
    return FR_MIN(out->max_tokens - out->result->token_count,
                  out->env->context - out->sequence->count);
}

void fr_output_credit(fr_output *out, size_t token, const char *drafter)
{
    assert(token < out->result->token_count);
    out->guessed_by[token] = drafter;
}

/* ---- One token ---- */

/* Finishes it with the error in its `failure`, and passes that on. */
static fr_status fail(fr_output *out, fr_error *error)
{
    out->sequence->failed = true;
    out->result->finish = FR_FINISH_ERROR;
    out->result->error = out->failure.message;
    out->result->status = out->failure.status;
    if (error) *error = out->failure;
    return out->failure.status;
}

static bool is_end_token(const fr_output *out, fr_token token)
{
    size_t count = 0;
    const fr_token *ends = fr_tokenizer_end_tokens(out->env->model->tokenizer, &count);
    for (size_t i = 0; i < count; i++) {
        if (ends[i] == token) return true;
    }
    return false;
}

static fr_finish add_token(fr_output *out, fr_logprob choice)
{
    const size_t earlier = out->result->token_count;
    out->logprobs[earlier] = choice.logprob;
    out->guessed_by[earlier] = NULL;
    out->sequence->tokens[out->sequence->count++] = choice.token;
    if (is_end_token(out, choice.token)) return FR_FINISH_END_TOKEN;
    if (out->chain.matcher && fr_matcher_is_awake(out->chain.matcher)) {
        /* The text must be what the grammar matched: special tokens and a first space included. */
        out->answer.decoder.flags = FR_DETOKENIZE_SPECIAL;
        out->answer.decoder.at_start = false;
    }
    if (fr_answer_push(&out->answer, choice.token)) return FR_FINISH_STOP_STRING;
    if (earlier + 1 == out->max_tokens) return FR_FINISH_LENGTH;
    const bool full = out->sequence->count == out->env->context;
    return full ? FR_FINISH_CONTEXT : FR_FINISH_NONE;
}

static bool make_room(fr_output *out)
{
    const size_t count = out->result->token_count + 1;
    return FR_RESERVE(out->sequence->tokens, out->token_capacity, out->sequence->count + 1) &&
           FR_RESERVE(out->logprobs, out->logprob_capacity, count) &&
           FR_RESERVE(out->text_ends, out->text_end_capacity, count) &&
           FR_RESERVE(out->top_logprobs, out->top_capacity, count * out->result->top_count) &&
           FR_RESERVE(out->guessed_by, out->guessed_by_capacity, count);
}

/* Leaves any error in `failure`. */
static fr_status draw(fr_output *out, fr_candidates *scratch, fr_logits *logits,
                      const fr_proposal *proposal, fr_logprob *choice)
{
    const fr_result *result = out->result;
    fr_chain *chain = &out->chain;
    fr_error *error = &out->failure;
    const fr_history history = {out->sequence->tokens, out->sequence->count};
    fr_logprob *top =
        result->top_count ? out->top_logprobs + result->token_count * result->top_count : NULL;
    const double start = fr_thread_ms();
    const fr_status status =
        fr_chain_choose(chain, scratch, history, logits, proposal, choice, top, error);
    out->sequence->draw_ms = fr_thread_ms() - start;
    if (status == FR_ERR_MALFORMED) fr_error_prefix(error, "%s", out->env->model->checkpoint->path);
    return status == FR_OK ? fr_chain_accept(chain, choice->token, error) : status;
}

/* Takes the outcome of a draw. */
static fr_status take_draw(fr_output *out, fr_status drawn, fr_logprob choice, fr_error *error)
{
    fr_result *result = out->result;
    fr_quota *outer = fr_quota_enter(out->chain.pace.quota);
    if (drawn == FR_OK)
        result->finish = out->max_tokens ? add_token(out, choice) : FR_FINISH_LENGTH;
    if (result->finish && result->finish != FR_FINISH_STOP_STRING && fr_answer_finish(&out->answer))
        result->finish = FR_FINISH_STOP_STRING;
    fr_quota_enter(outer);
    if (out->sequence->count > result->prompt_count + result->token_count)
        out->text_ends[result->token_count] = out->answer.decoded;
    if (fr_answer_failed(&out->answer)) drawn = fr_fail_memory(&out->failure);
    publish(out);
    return drawn == FR_OK ? FR_OK : fail(out, error);
}

/* Keeps what the draw needs, for the next step to start it. */
static fr_status defer(fr_output *out, fr_logits *logits, const fr_proposal *proposal,
                       fr_error *error)
{
    const size_t vocabulary = out->chain.vocabulary;
    fr_logits_complete(logits);
    FR_TRY(fr_logits_status(logits, error));
    deferred_draw *d = fr_alloc_zeroed(1, sizeof *d);
    float *copy = fr_alloc(vocabulary, sizeof *copy);
    if (!d || !copy) {
        fr_free(d);
        fr_free(copy);
        return fr_fail_memory(error);
    }
    d->logits = memcpy(copy, logits->values, vocabulary * sizeof *copy);
    if (proposal) d->proposal = *proposal;
    d->since_ms = fr_now_ms();
    out->deferred = d;
    out->sequence->deferred = true;
    return FR_OK;
}

fr_status fr_output_draw(fr_output *out, fr_logits *logits, const fr_proposal *proposal,
                         bool defers, fr_error *error)
{
    fr_logprob choice = {0};
    if (out->max_tokens == 0) return take_draw(out, FR_OK, choice, error);
    const double start = fr_now_ms() - out->chain.grammar_ms;
    fr_quota *outer = fr_quota_enter(out->chain.pace.quota);
    fr_status status = make_room(out) ? FR_ERR_CANCELLED : fr_fail_memory(&out->failure);
    if (status == FR_ERR_CANCELLED && !defers)
        status = draw(out, out->env->candidates, logits, proposal, &choice);
    if (status == FR_ERR_CANCELLED) status = defer(out, logits, proposal, &out->failure);
    fr_quota_enter(outer);
    out->result->sample_ms += fr_now_ms() - out->chain.grammar_ms - start;
    if (!out->deferred) return take_draw(out, status, choice, error);
    publish(out);
    return FR_OK;
}

fr_status fr_output_score(fr_output *out, fr_logits *logits, fr_error *error)
{
    fr_result *result = out->result;
    fr_candidates *c = out->env->candidates;
    fr_logits_complete(logits);
    if (fr_logits_status(logits, &out->failure) != FR_OK) return fail(out, error);
    fr_candidates_start(c, logits);
    const double log_total = fr_candidates_log_total(c);
    if (isnan(log_total)) {
        fr_error_set(&out->failure, FR_ERR_MALFORMED,
                     "%s: the logits are not finite, so the weights are probably damaged",
                     out->env->model->checkpoint->path);
        return fail(out, error);
    }
    out->sequence->unscored--;
    const size_t at = result->prompt_logprob_count++;
    out->prompt_logprobs[at] = (float)(logits->values[out->sequence->tokens[at + 1]] - log_total);
    fr_logprob *top = out->prompt_top_logprobs + at * result->top_count;
    if (result->top_count) fr_report_top(c, log_total, top, result->top_count);
    return FR_OK;
}

/* ---- Deferred draws ---- */

static void *draw_on_thread(void *user)
{
    fr_output *out = user;
    deferred_draw *d = out->deferred;
    fr_use_default_float_modes();
    fr_quota_enter(out->chain.pace.quota);
    fr_candidates scratch;
    d->status = fr_candidates_init(&scratch, NULL, out->chain.vocabulary, &out->failure);
    const fr_proposal *proposal = d->proposal.count ? &d->proposal : NULL;
    if (d->status == FR_OK)
        d->status = draw(out, &scratch, &(fr_logits){.values = d->logits}, proposal, &d->choice);
    fr_candidates_free(&scratch);
    d->done = true;
    return NULL;
}

void fr_output_start_draw(fr_output *out)
{
    deferred_draw *d = out->deferred;
    fr_sequence_group *group = out->sequence->group;
    if (!d || group->drawing || d->done) return;
    fr_pace_allow(&out->chain.pace, SIZE_MAX);
    const fr_status status = fr_thread_start(&d->thread, draw_on_thread, out, &out->failure);
    d->started = group->drawing = status == FR_OK;
    if (d->started) return;
    d->status = status;
    d->done = true;
}

static void join_draw(fr_output *out)
{
    if (!out->deferred->started) return;
    pthread_join(out->deferred->thread, NULL);
    out->deferred->started = out->sequence->group->drawing = false;
}

static void drop_draw(fr_output *out)
{
    deferred_draw *d = out->deferred;
    if (!d) return;
    fr_pace_stop(&out->chain.pace);
    join_draw(out);
    out->deferred = NULL;
    out->sequence->deferred = false;
    fr_quota *outer = fr_quota_enter(out->chain.pace.quota);
    fr_free(d->logits);
    fr_free(d);
    fr_quota_enter(outer);
}

fr_status fr_output_collect_draw(fr_output *out, fr_error *error)
{
    const deferred_draw *d = out->deferred;
    fr_result *result = out->result;
    if (!d || !d->done) return FR_OK;
    join_draw(out);
    if (out->sequence->held) return FR_OK;
    *(result->token_count ? &result->decode_ms : &result->prompt_ms) += fr_now_ms() - d->since_ms;
    const fr_status status = take_draw(out, d->status, d->choice, error);
    drop_draw(out);
    return status;
}

/* ---- Its end ---- */

fr_status fr_output_fail(fr_output *out, const fr_error *failure, fr_error *error)
{
    drop_draw(out); /* whose thread may write a failure of its own */
    out->failure = *failure;
    return fail(out, error);
}

void fr_output_cancel(fr_output *out)
{
    drop_draw(out);
    out->result->finish = FR_FINISH_CANCELLED;
    fr_answer_finish(&out->answer);
    publish(out);
}

void fr_output_close(fr_output *out)
{
    assert(out->result->finish && !out->deferred);
    fr_quota *outer = fr_quota_enter(out->chain.pace.quota);
    fr_chain_free(&out->chain);
    fr_quota_enter(outer);
}
