#include "engine/request.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/options.h"
#include "base/system.h"
#include "engine/answer.h"
#include "engine/prefix/restore.h"
#include "engine/prefix/save.h"
#include "engine/viewer.h"
#include "format/ollama/manifest.h"
#include "model/lora.h"
#include "tokenizer/tokenizer.h"

enum {
    SLOW_DRAW_MS = 8,
    SHORTEST_SYSTEM_PROMPT = 32, /* tokens of a first message that is worth a checkpoint */
};

/* Until it is done, its thread owns the request's chain and reads its tokens. */
typedef struct deferred_draw {
    float *logits;
    float *hidden; /* of its row, which a draft head reads once the token is known */
    fr_proposal proposal;
    double since_ms;
    pthread_t thread;
    bool started;

    atomic_bool done;
    fr_status status;
    fr_logprob choice;
} deferred_draw;

struct fr_request {
    fr_sequence sequence; /* first, for fr_request_of */
    size_t token_capacity;
    fr_request_env env;
    fr_prompt prompt;
    fr_adapter_set adapters;
    fr_chain chain;
    size_t max_tokens;
    fr_speculation *speculation; /* while unfinished */
    deferred_draw *deferred;     /* or NULL */
    fr_restore *restore;         /* or NULL */
    struct {
        const fr_picture *last;
        size_t count;
        double ms;
    } encoded; /* for it. Its result learns of this at its next pass, since it may be held */
    fr_saving saving;
    fr_answer answer;
    fr_error failure;

    fr_result result; /* which points to all that follows */
    float *logprobs;
    size_t logprob_capacity;
    fr_logprob *top_logprobs;
    size_t top_capacity;
    size_t *text_ends;
    size_t text_end_capacity;
    const char **guessed_by;
    size_t guessed_by_capacity;
    fr_drafter_count drafters[FR_MAX_DRAFTERS];
    float *prompt_logprobs;
    fr_logprob *prompt_top_logprobs;
};

void fr_request_options_init_for(const fr_model *model, fr_request_options *options, size_t size)
{
    fr_request_options recommended;
    fr_request_options_init(&recommended, sizeof recommended);
    fr_request_options_recommend(&recommended, model->sampling);
    const fr_manifest *manifest = model->checkpoint->manifest;
    if (manifest) {
        const double most = fr_json_number(fr_json_get(manifest->params, "num_predict"), 0);
        if (most > 0) recommended.max_tokens = (int32_t)FR_MIN(most, INT32_MAX);
        recommended.stop = manifest->stops;
        recommended.stop_count = manifest->stop_count;
    }
    fr_options_init(options, size, &recommended, sizeof recommended);
}

fr_sequence *fr_request_sequence(fr_request *request)
{
    return &request->sequence;
}

fr_request *fr_request_of(fr_sequence *sequence)
{
    return (fr_request *)sequence;
}

fr_history fr_request_text(const fr_request *request)
{
    return (fr_history){request->sequence.tokens, request->sequence.count};
}

const fr_prompt *fr_request_prompt(const fr_request *request)
{
    return &request->prompt;
}

bool fr_request_shares(const fr_request *request)
{
    return !request->env.isolate && !request->sequence.fresh;
}

bool fr_request_count_encoding(fr_request *request, const fr_picture *picture, double ms)
{
    const bool is_new = picture && picture != request->encoded.last;
    if (is_new) request->encoded.last = picture;
    request->encoded.count += is_new;
    request->encoded.ms += ms;
    return is_new;
}

fr_chain *fr_request_chain(fr_request *request)
{
    return &request->chain;
}

const fr_result *fr_request_result(const fr_request *request)
{
    return &request->result;
}

static void publish(fr_request *request)
{
    fr_result *result = &request->result;
    result->text = fr_buffer_text(&request->answer.text);
    result->text_size = request->answer.text.size;
    result->tokens = request->sequence.tokens + result->prompt_count;
    result->logprobs = request->logprobs;
    result->top_logprobs = request->top_logprobs;
    result->text_ends = request->text_ends;
    result->guessed_by = request->guessed_by;
    result->stop = request->answer.stopped_by;
    result->grammar_ms = request->chain.grammar_ms;
    result->token_count = request->sequence.count - result->prompt_count;
    result->incomplete =
        (result->finish == FR_FINISH_LENGTH || result->finish == FR_FINISH_CONTEXT) &&
        request->chain.matcher && !fr_matcher_is_accepting(request->chain.matcher);
}

/* ---- Submission ---- */

static size_t reach(fr_sequence *s, size_t most)
{
    const fr_request *request = fr_request_of(s);
    return fr_speculation_reach(request->speculation, fr_request_text(request), most);
}

static void started(fr_sequence *s)
{
    fr_request *request = fr_request_of(s);
    fr_result *result = &request->result;
    fr_speculation_resume(request->speculation, fr_request_text(request), s->kv.length);
    fr_quota_start(request->chain.pace.quota);
    if (s->preemptions == 0) result->prompt_cached = result->prompt_read = s->kv.length;
    result->prompt_restored = FR_MIN(result->prompt_restored, result->prompt_cached);
    result->running = true;
    fr_saving_start(&request->saving, request->env.prefix_cache, s);
}

static bool restore(fr_sequence *s, size_t most)
{
    fr_request *request = fr_request_of(s);
    request->restore = fr_restore_start(request->env.prefix_cache, s, most);
    return request->restore != NULL;
}

static void end_restore(fr_request *request)
{
    fr_result *result = &request->result;
    const fr_restored restored = fr_restore_end(request->restore);
    request->restore = NULL;
    if (request->sequence.preemptions == 0) result->prompt_restored = restored.tokens;
    *(result->token_count ? &result->decode_ms : &result->prompt_ms) += restored.ms;
}

void fr_request_collect_restore(fr_request *request)
{
    if (!request->restore || request->sequence.held || !fr_restore_poll(request->restore)) return;
    end_restore(request);
    fr_scheduler_restored(request->env.scheduler, &request->sequence);
}

static void stopping(fr_sequence *s)
{
    fr_request *request = fr_request_of(s);
    if (s->restoring) {
        end_restore(request);
        return;
    }
    fr_speculation_pause(request->speculation, fr_request_text(request));
    fr_saving_stop(&request->saving, s);
    request->result.running = false;
    request->result.pauses = s->preemptions;
}

static size_t at_hand(fr_sequence *s)
{
    return fr_viewer_reach(fr_request_of(s)->env.viewer, s);
}

static const fr_sequence_hooks HOOKS = {reach, started, stopping, restore, at_hand};

/* A message ends with a special token, and more follow closely to head the next. The first message
 * is often a system prompt that others share. The last two ends are where the next turn will differ
 * if the user edits their message, or if the template drops the answer's reasoning. */
static void find_message_ends(fr_sequence *s, const fr_prompt *prompt,
                              const fr_tokenizer *tokenizer)
{
    size_t *ends = s->message_ends;
    fr_buffer spelling = {0};
    for (size_t end = 1, i = 0; end < s->count; end++) {
        /* To resume inside an image, it would have to be encoded again. */
        for (; i < prompt->span_count && end > prompt->spans[i].first; i++)
            end = prompt->spans[i].first + prompt->spans[i].count;
        if (ends[2] && end < ends[2] + FR_NEAR_MARK) continue;
        fr_buffer_truncate(&spelling, 0);
        if (!fr_token_bytes(tokenizer, s->tokens[end - 1], &spelling)) continue;
        if (!ends[0] && end >= SHORTEST_SYSTEM_PROMPT) ends[0] = end;
        ends[1] = ends[2];
        ends[2] = end;
    }
    fr_buffer_free(&spelling);
}

static fr_status take_prompt(fr_request *request, fr_tokens tokens, const fr_request_options *o,
                             fr_error *error)
{
    const fr_request_env *env = &request->env;
    const fr_model *model = env->model;
    fr_prompt *prompt = &request->prompt;
    const fr_images *images = o->task.hooks && !o->images ? o->task.hooks->images : o->images;
    FR_TRY(fr_prompt_read(prompt, model, tokens, images, env->context, env->prompt_rows, error));
    FR_TRY(fr_viewer_check(env->viewer, prompt, error));

    fr_sequence *s = &request->sequence;
    *s = (fr_sequence){&HOOKS, o->owner, .count = tokens.count, .image_end = prompt->end,
                       .fresh = o->fresh};
    if (!FR_RESERVE(s->tokens, request->token_capacity, s->count)) return fr_fail_memory(error);
    assert(s->tokens); /* the prompt is not empty */
    memcpy(s->tokens, tokens.ids, s->count * sizeof *s->tokens);
    s->prompt_count = request->result.prompt_count = s->count;
    if (!env->isolate && (model->kv.window || model->shape.recurrent.layers))
        find_message_ends(s, prompt, model->tokenizer);
    return FR_OK;
}

static fr_status start_scoring(fr_request *request, fr_error *error)
{
    fr_result *result = &request->result;
    const size_t count = result->prompt_count;
    if (request->prompt.span_count)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "`prompt_logprobs` cannot score a prompt with images");
    request->sequence.unscored = count - 1;
    result->prompt_logprobs = request->prompt_logprobs = fr_alloc(count, sizeof(float));
    result->prompt_top_logprobs = request->prompt_top_logprobs =
        fr_alloc(count * result->top_count, sizeof(fr_logprob));
    return result->prompt_logprobs && result->prompt_top_logprobs ? FR_OK : fr_fail_memory(error);
}

static fr_status set_up(fr_request *request, const fr_request_options *o, fr_error *error)
{
    const fr_model *model = request->env.model;
    const fr_tokenizer *tokenizer = model->tokenizer;
    const fr_sequence *s = &request->sequence;
    request->max_tokens = o->max_tokens < 0 ? SIZE_MAX : (size_t)o->max_tokens;
    FR_TRY(fr_chain_init(&request->chain, o, tokenizer, model->shape.vocabulary, error));
    request->result.top_count = fr_chain_top_count(&request->chain);
    const unsigned flags = o->special_text ? FR_DETOKENIZE_SPECIAL : 0;
    FR_TRY(fr_answer_start(&request->answer,
                           fr_detokenizer_start(tokenizer, flags, s->tokens[s->count - 1]), o->stop,
                           o->stop_count, o->task.hooks, error));
    publish(request);
    return o->prompt_logprobs ? start_scoring(request, error) : FR_OK;
}

/* It shares KV with the requests of its owner that have the same adapters, or if isolated with
 * none. */
static fr_status join(fr_request *request, const fr_request_options *o, fr_error *error)
{
    const fr_request_env *env = &request->env;
    fr_sequence *s = &request->sequence;
    fr_digest adapters; /* are checked first, since leaving the queue reorders it */
    FR_TRY(
        fr_lora_choose(env->model, o->loras, o->lora_count, &request->adapters, &adapters, error));
    if (request->prompt.span_count)
        FR_TRY(fr_lora_check_for_images(o->loras, o->lora_count, error));
    if (!fr_scheduler_add(env->scheduler, s, o->group)) return fr_fail_memory(error);
    const fr_digest root = fr_root_of(env, adapters, env->isolate ? s->number : o->owner);
    s->kv.key = (fr_kv_key){root, request->prompt.spans, request->prompt.span_count};

    const fr_speculator_info *info = fr_speculator_get_info(env->speculator);
    for (size_t i = 0; i < info->name_count; i++) request->drafters[i].name = info->names[i];
    request->result.drafters = request->drafters;
    request->result.drafter_count = info->name_count;
    request->speculation = fr_speculation_create(
        env->speculator, (fr_draft_ticket){o, s->count, s->number, s->kv.key});
    return request->speculation ? FR_OK : fr_fail_memory(error);
}

static void destroy(fr_request *request)
{
    if (request->sequence.group) fr_scheduler_remove(request->env.scheduler, &request->sequence);
    fr_chain_free(&request->chain);
    fr_answer_free(&request->answer);
    fr_free(request->sequence.tokens);
    fr_free(request->guessed_by);
    fr_free(request->logprobs);
    fr_free(request->top_logprobs);
    fr_free(request->text_ends);
    fr_free(request->prompt_logprobs);
    fr_free(request->prompt_top_logprobs);
    fr_free(request);
}

fr_status fr_request_create(const fr_request_env *env, fr_tokens prompt,
                            const fr_request_options *options, fr_request **request,
                            fr_error *error)
{
    *request = NULL;
    fr_request_options own;
    FR_TRY(fr_request_options_read(&own, options, error));
    fr_request *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    made->env = *env;
    fr_status status = take_prompt(made, prompt, &own, error);
    if (status == FR_OK) status = set_up(made, &own, error);
    if (status == FR_OK) status = join(made, &own, error);
    if (status != FR_OK) {
        destroy(made);
        return status;
    }
    *request = made;
    return FR_OK;
}

/* ---- One token ---- */

/* Finishes it with the error in its `failure`, and passes that on. */
static fr_status fail(fr_request *request, fr_error *error)
{
    request->sequence.failed = true;
    request->result.finish = FR_FINISH_ERROR;
    request->result.error = request->failure.message;
    request->result.status = request->failure.status;
    if (error) *error = request->failure;
    return request->failure.status;
}

static bool is_end_token(const fr_request *request, fr_token token)
{
    size_t count = 0;
    const fr_token *ends = fr_tokenizer_end_tokens(request->env.model->tokenizer, &count);
    for (size_t i = 0; i < count; i++) {
        if (ends[i] == token) return true;
    }
    return false;
}

static fr_finish add_token(fr_request *request, fr_logprob choice)
{
    const size_t earlier = request->result.token_count;
    request->logprobs[earlier] = choice.logprob;
    request->guessed_by[earlier] = NULL;
    request->sequence.tokens[request->sequence.count++] = choice.token;
    if (is_end_token(request, choice.token)) return FR_FINISH_END_TOKEN;
    if (request->chain.matcher && fr_matcher_is_awake(request->chain.matcher)) {
        /* The text must be what the grammar matched: special tokens and a first space included. */
        request->answer.decoder.flags = FR_DETOKENIZE_SPECIAL;
        request->answer.decoder.at_start = false;
    }
    if (fr_answer_push(&request->answer, choice.token)) return FR_FINISH_STOP_STRING;
    if (earlier + 1 == request->max_tokens) return FR_FINISH_LENGTH;
    const bool full = request->sequence.count == request->env.context;
    return full ? FR_FINISH_CONTEXT : FR_FINISH_NONE;
}

static bool make_room(fr_request *request)
{
    const size_t count = request->result.token_count + 1;
    return FR_RESERVE(request->sequence.tokens, request->token_capacity,
                      request->sequence.count + 1) &&
           FR_RESERVE(request->logprobs, request->logprob_capacity, count) &&
           FR_RESERVE(request->text_ends, request->text_end_capacity, count) &&
           FR_RESERVE(request->top_logprobs, request->top_capacity,
                      count * request->result.top_count) &&
           FR_RESERVE(request->guessed_by, request->guessed_by_capacity, count);
}

/* Leaves any error in `failure`. */
static fr_status draw(fr_request *request, fr_candidates *scratch, fr_logits *logits,
                      const fr_proposal *proposal, fr_logprob *choice)
{
    const fr_result *result = &request->result;
    fr_chain *chain = &request->chain;
    fr_error *error = &request->failure;
    const fr_history history = fr_request_text(request);
    fr_logprob *top =
        result->top_count ? request->top_logprobs + result->token_count * result->top_count : NULL;
    const double start = fr_thread_ms();
    const fr_status status =
        fr_chain_choose(chain, scratch, history, logits, proposal, choice, top, error);
    request->sequence.draw_ms = fr_thread_ms() - start;
    if (status == FR_ERR_MALFORMED)
        fr_error_prefix(error, "%s", request->env.model->checkpoint->path);
    return status == FR_OK ? fr_chain_accept(chain, choice->token, error) : status;
}

/* Takes the outcome of a draw. */
static fr_status take_draw(fr_request *request, fr_status drawn, fr_logprob choice, fr_error *error)
{
    fr_result *result = &request->result;
    fr_quota *outer = fr_quota_enter(request->chain.pace.quota);
    if (drawn == FR_OK)
        result->finish = request->max_tokens ? add_token(request, choice) : FR_FINISH_LENGTH;
    if (result->finish && result->finish != FR_FINISH_STOP_STRING &&
        fr_answer_finish(&request->answer))
        result->finish = FR_FINISH_STOP_STRING;
    fr_quota_enter(outer);
    if (request->sequence.count > result->prompt_count + result->token_count)
        request->text_ends[result->token_count] = request->answer.decoded;
    if (fr_answer_failed(&request->answer)) drawn = fr_fail_memory(&request->failure);
    publish(request);
    return drawn == FR_OK ? FR_OK : fail(request, error);
}

/* With one slot nobody is held up. A caller's own samplers must run on the caller's thread. */
static bool may_defer(const fr_request *request)
{
    return !request->chain.options.custom_sampler_count && request->env.slots > 1;
}

bool fr_request_is_paced(const fr_request *request)
{
    return request->chain.options.grammar && may_defer(request);
}

bool fr_request_should_defer(const fr_request *request)
{
    const fr_sequence *s = &request->sequence;
    const double pass_ms = fr_speculator_get_info(request->env.speculator)->pass_ms;
    if (s->group->draws_ms + s->draw_ms < FR_MAX(SLOW_DRAW_MS, pass_ms / 2)) return false;
    const fr_sequence *other = fr_scheduler_queue(request->env.scheduler);
    while (other && (other->group == s->group || !other->running)) other = other->next;
    return other && may_defer(request);
}

/* Keeps what the draw needs, for the next step to start it. */
static fr_status defer(fr_request *request, fr_logits *logits, const fr_proposal *proposal,
                       fr_error *error)
{
    const size_t vocabulary = request->chain.vocabulary;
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
    request->deferred = d;
    request->sequence.deferred = true;
    return FR_OK;
}

/* Draws the next token and adds it, unless the draw is deferred. */
static fr_status emit(fr_request *request, fr_logits *logits, const fr_proposal *proposal,
                      fr_error *error)
{
    fr_logprob choice = {0};
    if (request->max_tokens == 0) return take_draw(request, FR_OK, choice, error);
    const double start = fr_now_ms() - request->chain.grammar_ms;
    fr_quota *outer = fr_quota_enter(request->chain.pace.quota);
    fr_status status = make_room(request) ? FR_ERR_CANCELLED : fr_fail_memory(&request->failure);
    if (status == FR_ERR_CANCELLED && !fr_request_should_defer(request))
        status = draw(request, request->env.candidates, logits, proposal, &choice);
    if (status == FR_ERR_CANCELLED) status = defer(request, logits, proposal, &request->failure);
    fr_quota_enter(outer);
    request->result.sample_ms += fr_now_ms() - request->chain.grammar_ms - start;
    if (!request->deferred) return take_draw(request, status, choice, error);
    publish(request);
    return FR_OK;
}

/* The log-probability of the prompt's next token, with the bits that generating it would report. */
static fr_status score(fr_request *request, fr_logits *logits, fr_error *error)
{
    fr_result *result = &request->result;
    fr_candidates *c = request->env.candidates;
    fr_logits_complete(logits);
    if (fr_logits_status(logits, &request->failure) != FR_OK) return fail(request, error);
    fr_candidates_start(c, logits);
    const double log_total = fr_candidates_log_total(c);
    if (isnan(log_total)) {
        fr_error_set(&request->failure, FR_ERR_MALFORMED,
                     "%s: the logits are not finite, so the weights are probably damaged",
                     request->env.model->checkpoint->path);
        return fail(request, error);
    }
    request->sequence.unscored--;
    const size_t at = result->prompt_logprob_count++;
    request->prompt_logprobs[at] =
        (float)(logits->values[request->sequence.tokens[at + 1]] - log_total);
    fr_logprob *top = request->prompt_top_logprobs + at * result->top_count;
    if (result->top_count) fr_report_top(c, log_total, top, result->top_count);
    return FR_OK;
}

/* ---- Its end ---- */

static void join_draw(fr_request *request)
{
    if (!request->deferred->started) return;
    pthread_join(request->deferred->thread, NULL);
    request->deferred->started = request->sequence.group->drawing = false;
}

static void drop_draw(fr_request *request)
{
    deferred_draw *d = request->deferred;
    if (!d) return;
    fr_pace_stop(&request->chain.pace);
    join_draw(request);
    request->deferred = NULL;
    request->sequence.deferred = false;
    fr_free(d->hidden);
    fr_quota *outer = fr_quota_enter(request->chain.pace.quota);
    fr_free(d->logits);
    fr_free(d);
    fr_quota_enter(outer);
}

/* Takes a finished request out of the queue, and leaves its pages to the cache. */
static void retire(fr_request *request)
{
    assert(request->result.finish);
    drop_draw(request);
    fr_scheduler_remove(request->env.scheduler, &request->sequence);
    fr_speculation_free(request->speculation);
    request->speculation = NULL;
    fr_quota *outer = fr_quota_enter(request->chain.pace.quota);
    fr_chain_free(&request->chain);
    fr_quota_enter(outer);
}

fr_status fr_request_abort(fr_request *request, const fr_error *failure, fr_error *error)
{
    request->failure = *failure;
    const fr_status status = fail(request, error);
    retire(request);
    return status;
}

void fr_request_hold(fr_request *request, bool held)
{
    if (!request->sequence.held) request->sequence.held_since_ms = fr_now_ms();
    request->sequence.held = held;
}

void fr_request_cancel(fr_request *request)
{
    if (!request || request->result.finish) return;
    drop_draw(request);
    request->result.finish = FR_FINISH_CANCELLED;
    fr_answer_finish(&request->answer);
    publish(request);
    retire(request);
}

void fr_request_free(fr_request *request)
{
    if (!request) return;
    fr_request_cancel(request);
    destroy(request);
}

/* ---- A step ---- */

fr_draft_input fr_request_draft_input(fr_request_rows *rows, bool spare_page)
{
    const fr_request *request = rows->request;
    const fr_sequence *s = &request->sequence;
    return (fr_draft_input){
        .speculation = request->speculation,
        .text = fr_request_text(request),
        .room = FR_MIN(request->max_tokens - request->result.token_count,
                       request->env.context - s->count),
        .paged_depth = spare_page ? SIZE_MAX : s->kv.page_count * FR_PAGE - s->count,
        .matcher = request->chain.matcher,
        .tree = &rows->tree,
        .kv = &s->kv,
    };
}

/* Guesses never preempt another request: those that get no page are dropped. Returns the position
 * past the deepest that is left. */
static size_t fit_in_pages(fr_kv_pool *pages, fr_kv_sequence *kv, fr_tree *tree)
{
    size_t end = kv->length + 1;
    for (fr_node *node = tree->nodes + 1; node < tree->nodes + tree->count; node++) {
        const size_t needed = kv->length + node->depth + 1;
        node->chosen = node->chosen && tree->nodes[node->parent].chosen &&
                       fr_kv_reserve(pages, kv, needed) == FR_OK;
        if (node->chosen) end = FR_MAX(end, needed);
    }
    return end;
}

static const fr_node *node_in(const fr_request_rows *rows, size_t row)
{
    return &rows->tree.nodes[rows->order[row]];
}

void fr_request_add_rows(fr_request_rows *rows, fr_batch *batch)
{
    fr_request *request = rows->request;
    fr_scheduler *scheduler = request->env.scheduler;
    fr_sequence *s = &request->sequence;
    const size_t first = rows->position = s->kv.length;
    const size_t end = rows->decoding
                           ? fit_in_pages(fr_scheduler_pages(scheduler), &s->kv, &rows->tree)
                           : first + s->prompt_rows;
    fr_segment *segment = fr_batch_add_segment(batch, NULL);
    fr_scheduler_open(scheduler, s, end, segment);
    segment->adapters = &request->adapters;
    if (fr_is_bidirectional(s, first)) segment->mask = FR_BIDIRECTIONAL;

    const size_t count = rows->decoding ? fr_tree_order(&rows->tree, rows->order) : s->prompt_rows;
    for (size_t row = 0; row < count; row++) {
        const fr_node *node = rows->decoding ? node_in(rows, row) : NULL;
        const size_t at = first + (node ? node->depth : row);
        fr_input_row input = fr_prompt_row(&request->prompt, node ? node->token : s->tokens[at], at,
                                           node || fr_needs_logits(s, at));
        fr_viewer_fill(request->env.viewer, s, &input);
        fr_batch_add_input(batch, input);
    }
    segment->tentative = rows->decoding && count > 1;
    rows->outputs = batch->output_count - segment->first_output;
    rows->answering = request->result.token_count > 0;
    rows->kept = 0;
    rows->segment = segment;
}

/* The row of the guess that follows `row` with `token`, or 0 if no such guess ran. */
static uint32_t next_row(const fr_request_rows *rows, uint32_t row, fr_token token)
{
    const size_t child = fr_tree_child(&rows->tree, rows->order[row], token);
    if (!child || !rows->tree.nodes[child].chosen) return 0;
    while (rows->order[row] != child) row++;
    assert(row < rows->segment->rows);
    return row;
}

/* `first` is the place in the answer of the token that was drawn at the root. */
static void count_guesses(const fr_request_rows *rows, size_t first)
{
    fr_request *request = rows->request;
    request->result.passes++;
    request->result.drafted += rows->segment->rows - 1;
    request->result.drafts_accepted += rows->kept - 1;
    for (size_t row = 1; row < rows->segment->rows; row++)
        request->drafters[node_in(rows, row)->proposer.drafter].drafted++;
    for (size_t i = 1; i < rows->kept; i++) {
        fr_drafter_count *count =
            &request->drafters[node_in(rows, rows->path[i])->proposer.drafter];
        request->guessed_by[first + i - 1] = count->name;
        count->accepted++;
    }
}

/* Verifying is ordinary sampling: draw at the root, and go on while a child holds what was drawn.
 * Children that were drawn at random are all tried first, whether or not they ran. Any others are
 * point masses, and trying those is the same as drawing and then looking. */
static fr_status verify(fr_request_rows *rows, fr_logits *logits, fr_error *error)
{
    fr_request *request = rows->request;
    const fr_sequence *s = &request->sequence;
    const size_t first = request->result.token_count;
    size_t length = 0;
    uint32_t row = 0;
    do {
        rows->path[length++] = row;
        FR_TRY(emit(request, logits + row, node_in(rows, row)->drawn, error));
        row = request->deferred ? 0 : next_row(rows, row, s->tokens[s->count - 1]);
    } while (row && !request->result.finish);
    rows->kept = length;
    count_guesses(rows, first);
    return FR_OK;
}

fr_status fr_request_accept(fr_request_rows *rows, fr_runner *runner, fr_logits *logits,
                            fr_error *error)
{
    fr_request *request = rows->request;
    fr_result *result = &request->result;
    fr_sequence *s = &request->sequence;
    if (rows->decoding) FR_TRY(verify(rows, logits, error));
    if (!rows->decoding) rows->kept = rows->segment->rows;
    fr_runner_keep(runner, rows->segment, rows->decoding ? rows->path : NULL, rows->kept);
    fr_scheduler_advance(request->env.scheduler, s, rows->kept);
    if (rows->decoding) return FR_OK;

    result->prompt_read = FR_MAX(result->prompt_read, FR_MIN(s->kv.length, s->prompt_count));
    for (size_t i = 0; i < rows->outputs; i++)
        FR_TRY(s->unscored ? score(request, logits + i, error)
                           : emit(request, logits + i, NULL, error));
    return FR_OK;
}

fr_draft_outcome fr_request_outcome(const fr_request_rows *rows, const fr_pass_result *pass,
                                    size_t width)
{
    const fr_request *request = rows->request;
    const fr_sequence *s = &request->sequence;
    deferred_draw *d = request->deferred;
    const fr_draft_outcome o = {
        .speculation = request->speculation,
        .text = fr_request_text(request),
        .position = rows->position,
        .rows = rows->segment->rows,
        .kept = FR_MIN(s->kv.length, s->count - 1) - rows->position,
        .tree = rows->decoding ? &rows->tree : NULL,
        .order = rows->decoding ? rows->order : NULL,
        .path = rows->decoding ? rows->path : NULL,
        .scored = rows->decoding && (d || s->failed) ? 0 : rows->outputs,
        .logits = pass->logits + rows->segment->first_output,
        .hidden = pass->hidden ? pass->hidden + rows->segment->first_row * width : NULL,
    };
    if (d && o.hidden && (d->hidden = fr_alloc(width, sizeof(float))))
        memcpy(d->hidden, o.hidden + fr_kept_row(&o, o.kept) * width, width * sizeof(float));
    return o;
}

void fr_request_end_step(const fr_request_rows *rows, fr_step_times times)
{
    fr_result *result = &rows->request->result;
    result->draft_ms += (rows->decoding ? times.propose_ms : 0) + times.observe_ms;
    result->model_ms += times.pass_ms;
    result->images_encoded = rows->request->encoded.count;
    result->prompt_ms += rows->request->encoded.ms - result->image_ms;
    result->image_ms = rows->request->encoded.ms;
    *(rows->answering ? &result->decode_ms : &result->prompt_ms) += times.total_ms;
    fr_saving_go_on(&rows->request->saving, &rows->request->sequence);
    if (result->finish) retire(rows->request);
}

/* ---- Deferred draws ---- */

static void *draw_on_thread(void *user)
{
    fr_request *request = user;
    deferred_draw *d = request->deferred;
    fr_use_default_float_modes();
    fr_quota_enter(request->chain.pace.quota);
    fr_candidates scratch;
    d->status = fr_candidates_init(&scratch, NULL, request->chain.vocabulary, &request->failure);
    const fr_proposal *proposal = d->proposal.count ? &d->proposal : NULL;
    if (d->status == FR_OK)
        d->status =
            draw(request, &scratch, &(fr_logits){.values = d->logits}, proposal, &d->choice);
    fr_candidates_free(&scratch);
    d->done = true;
    return NULL;
}

void fr_request_start_draw(fr_request *request)
{
    deferred_draw *d = request->deferred;
    fr_sequence_group *group = request->sequence.group;
    if (!d || group->drawing || d->done) return;
    fr_pace_allow(&request->chain.pace, SIZE_MAX);
    const fr_status status =
        fr_thread_start(&d->thread, draw_on_thread, request, &request->failure);
    d->started = group->drawing = status == FR_OK;
    if (d->started) return;
    d->status = status;
    d->done = true;
}

fr_status fr_request_collect_draw(fr_request *request, fr_error *error)
{
    const deferred_draw *d = request->deferred;
    fr_result *result = &request->result;
    if (!d || !d->done) return FR_OK;
    join_draw(request);
    if (request->sequence.held) return FR_OK;
    *(result->token_count ? &result->decode_ms : &result->prompt_ms) += fr_now_ms() - d->since_ms;
    const fr_status status = take_draw(request, d->status, d->choice, error);
    if (status == FR_OK && d->hidden && result->running) {
        const fr_history text = fr_request_text(request);
        const fr_draft_outcome row = {
            request->speculation, text, .position = text.count - 2, .rows = 1, .kept = 1,
            .hidden = d->hidden};
        fr_speculator_observe(request->env.speculator, NULL, &row, 1);
    }
    drop_draw(request);
    if (result->finish) retire(request);
    return status;
}
