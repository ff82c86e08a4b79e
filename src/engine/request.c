#include "engine/request.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "base/options.h"
#include "base/system.h"
#include "engine/output.h"
#include "engine/prefix/restore.h"
#include "engine/prefix/save.h"
#include "engine/viewer.h"
#include "format/ollama/manifest.h"
#include "model/lora.h"
#include "sample/task_hooks.h"

enum { SLOW_DRAW_MS = 8 };

struct fr_request {
    fr_sequence sequence; /* first, for fr_request_of */
    fr_request_env env;
    fr_prompt prompt;
    fr_adapter_set adapters;
    fr_output *output;
    fr_speculation *speculation; /* while unfinished */
    float *deferred_hidden;      /* of a deferred draw's row, for a head once the token is known */
    fr_restore *restore;         /* or NULL */
    struct {
        const fr_picture *last;
        size_t count;
        double ms;
    } encoded; /* for it. Its result learns of this at its next pass, since it may be held */
    fr_saving saving;
    fr_result result;
    fr_drafter_count drafters[FR_MAX_DRAFTERS];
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
    return fr_output_chain(request->output);
}

const fr_result *fr_request_result(const fr_request *request)
{
    return &request->result;
}

/* ---- The scheduler's hooks ---- */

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
    fr_quota_start(fr_request_chain(request)->pace.quota);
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

/* ---- Submission ---- */

static fr_status take_prompt(fr_request *request, fr_tokens tokens, const fr_request_options *o,
                             fr_error *error)
{
    const fr_request_env *env = &request->env;
    const fr_model *model = env->model;
    fr_prompt *prompt = &request->prompt;
    const fr_images *images = o->task.hooks && !o->images ? o->task.hooks->images : o->images;
    FR_TRY(fr_prompt_read(prompt, model, tokens, images, env->context, env->prompt_rows, error));
    FR_TRY(fr_viewer_check(env->viewer, prompt, error));
    if (o->prompt_logprobs && prompt->span_count)
        return fr_fail(error, FR_ERR_UNSUPPORTED,
                       "`prompt_logprobs` cannot score a prompt with images");

    fr_sequence *s = &request->sequence;
    *s = (fr_sequence){&HOOKS, o->owner, .image_end = prompt->end, .fresh = o->fresh};
    FR_TRY(fr_output_create(env, tokens, o, s, &request->result, &request->output, error));
    if (!env->isolate && (model->kv.window || model->shape.recurrent.layers))
        fr_prompt_find_message_ends(prompt, model->tokenizer, s);
    return FR_OK;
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
    fr_output_free(request->output);
    fr_free(request->deferred_hidden);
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
    if (status == FR_OK) status = join(made, &own, error);
    if (status != FR_OK) {
        destroy(made);
        return status;
    }
    *request = made;
    return FR_OK;
}

/* ---- Its end ---- */

/* Takes a finished request out of the queue, and leaves its pages to the cache. */
static void retire(fr_request *request)
{
    assert(request->result.finish);
    fr_scheduler_remove(request->env.scheduler, &request->sequence);
    fr_speculation_free(request->speculation);
    request->speculation = NULL;
    fr_output_close(request->output);
}

fr_status fr_request_abort(fr_request *request, const fr_error *failure, fr_error *error)
{
    const fr_status status = fr_output_fail(request->output, failure, error);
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
    fr_output_cancel(request->output);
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
        .room = fr_output_room(request->output),
        .paged_depth = spare_page ? SIZE_MAX : s->kv.page_count * FR_PAGE - s->count,
        .matcher = fr_request_chain(rows->request)->matcher,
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
        fr_output_credit(request->output, first + i - 1, count->name);
        count->accepted++;
    }
}

static fr_status emit(fr_request *request, fr_logits *logits, const fr_proposal *proposal,
                      fr_error *error)
{
    return fr_output_draw(request->output, logits, proposal, fr_request_should_defer(request),
                          error);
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
        row = s->deferred ? 0 : next_row(rows, row, s->tokens[s->count - 1]);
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
        FR_TRY(s->unscored ? fr_output_score(request->output, logits + i, error)
                           : emit(request, logits + i, NULL, error));
    return FR_OK;
}

fr_draft_outcome fr_request_outcome(const fr_request_rows *rows, const fr_pass_result *pass,
                                    size_t width)
{
    fr_request *request = rows->request;
    const fr_sequence *s = &request->sequence;
    const fr_draft_outcome o = {
        .speculation = request->speculation,
        .text = fr_request_text(request),
        .position = rows->position,
        .rows = rows->segment->rows,
        .kept = FR_MIN(s->kv.length, s->count - 1) - rows->position,
        .tree = rows->decoding ? &rows->tree : NULL,
        .order = rows->decoding ? rows->order : NULL,
        .path = rows->decoding ? rows->path : NULL,
        .scored = rows->decoding && (s->deferred || s->failed) ? 0 : rows->outputs,
        .logits = pass->logits + rows->segment->first_output,
        .hidden = pass->hidden ? pass->hidden + rows->segment->first_row * width : NULL,
    };
    if (s->deferred && o.hidden && (request->deferred_hidden = fr_alloc(width, sizeof(float))))
        memcpy(request->deferred_hidden, o.hidden + fr_kept_row(&o, o.kept) * width,
               width * sizeof(float));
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

/* With one slot nobody is held up. A caller's own samplers must run on the caller's thread. */
static bool may_defer(const fr_request *request)
{
    return !fr_output_chain(request->output)->options.custom_sampler_count &&
           request->env.slots > 1;
}

bool fr_request_is_paced(const fr_request *request)
{
    return fr_output_chain(request->output)->options.grammar && may_defer(request);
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

void fr_request_start_draw(fr_request *request)
{
    fr_output_start_draw(request->output);
}

fr_status fr_request_collect_draw(fr_request *request, fr_error *error)
{
    if (!request->sequence.deferred) return FR_OK;
    const fr_status status = fr_output_collect_draw(request->output, error);
    if (request->sequence.deferred) return status;
    if (status == FR_OK && request->deferred_hidden && request->result.running) {
        const fr_history text = fr_request_text(request);
        const fr_draft_outcome row = {request->speculation,
                                      text,
                                      .position = text.count - 2,
                                      .rows = 1,
                                      .kept = 1,
                                      .hidden = request->deferred_hidden};
        fr_speculator_observe(request->env.speculator, NULL, &row, 1);
    }
    fr_free(request->deferred_hidden);
    request->deferred_hidden = NULL;
    if (request->result.finish) retire(request);
    return status;
}
