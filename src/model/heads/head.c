#include "model/heads/head.h"

#include <inttypes.h>
#include <stdio.h>

#include "backend/streaming.h"
#include "base/alloc.h"
#include "base/float_modes.h"
#include "base/options.h"
#include "tokenizer/tokenizer.h"

/* Guesses need no precision, and a draft step's time is all reading. */
static const char DRAFT_QUANT[] = "q8_0";

static const fr_head_layout *const LAYOUTS[] = {&fr_assistant_layout, &fr_dflash_layout,
                                                &fr_eagle_layout, &fr_mtp_layout};

const fr_head_layout *fr_head_layout_of(const fr_checkpoint *checkpoint)
{
    for (size_t i = 0; i < FR_COUNT_OF(LAYOUTS); i++) {
        if (LAYOUTS[i]->holds(checkpoint)) return LAYOUTS[i];
    }
    return NULL;
}

/* Only its tensors tell EAGLE's first version, but no model has just one layer. */
static const fr_head_layout *layout_of_config(const fr_checkpoint *checkpoint)
{
    const fr_head_layout *layout = fr_head_layout_of(checkpoint);
    const fr_config config = fr_config_of(checkpoint, NULL);
    const fr_json *layers = fr_json_get(fr_text_config(&config), "num_hidden_layers");
    return !layout && fr_json_number(layers, 0) == 1 ? &fr_eagle_layout : layout;
}

bool fr_config_is_head(const fr_checkpoint *checkpoint)
{
    return layout_of_config(checkpoint) != NULL;
}

fr_status fr_check_head_config(fr_config *config)
{
    return layout_of_config(config->checkpoint)->check(config);
}

/* ---- What layouts share ---- */

void fr_head_check_target(const fr_draft_head *head, fr_config *config, size_t layers, size_t width,
                          size_t vocabulary)
{
    const fr_model *target = head->target;
    const fr_shape *has = &target->shape;
    const size_t used = fr_tokenizer_size(target->tokenizer); /* the rest is padding */
    if (width != has->width || vocabulary < used || vocabulary > has->vocabulary) {
        fr_config_fail(config, FR_ERR_ARGUMENT,
                       "this head was made for a model of width %zu with %zu tokens, but the "
                       "model has width %zu and %zu tokens",
                       width, vocabulary, has->width, has->vocabulary);
    }
    if (layers && layers != has->layers) {
        fr_config_fail(config, FR_ERR_ARGUMENT,
                       "this head was made for a model of %zu layers, but the model has %zu",
                       layers, has->layers);
    }
}

void fr_head_capture(fr_draft_head *head, fr_config *config, int64_t layer)
{
    const size_t layers = head->target->shape.layers;
    if (layer < 0 || (uint64_t)layer > layers) {
        fr_config_fail(config, FR_ERR_ARGUMENT,
                       "this head reads layer %" PRId64 " of its model, but the model has %zu "
                       "layers",
                       layer, layers);
    } else if (head->captured.count == FR_MAX_CAPTURED) {
        fr_config_fail(config, FR_ERR_LIMIT, "a head may read at most %d layers", FR_MAX_CAPTURED);
    } else {
        head->captured.layer[head->captured.count++] = (size_t)layer;
    }
}

void fr_head_capture_list(fr_draft_head *head, fr_config *config, fr_config_key key,
                          const fr_json *list, bool outputs)
{
    bool numbers = !list || list->kind == FR_JSON_ARRAY;
    for (size_t i = 0; list && numbers && i < list->count; i++) {
        int64_t layer = 0;
        numbers = fr_json_integer(&list->items[i], &layer);
        if (numbers) fr_head_capture(head, config, FR_MIN(layer, INT32_MAX) + outputs);
    }
    if (numbers) return;
    fr_config_fail(config, FR_ERR_MALFORMED, "the setting %s is not a list of layers",
                   fr_config_name_of(config, key).text);
}

const fr_tensor *fr_head_claim(fr_binder *binder, const char *name)
{
    const fr_checkpoint *checkpoint = binder->config->checkpoint;
    char rooted[64];
    snprintf(rooted, sizeof rooted, "%s%s", binder->config->root, name);
    const fr_tensor *tensor = fr_checkpoint_find(checkpoint, rooted);
    if (!tensor) tensor = fr_checkpoint_find(checkpoint, name);
    if (tensor) binder->bindings[tensor - checkpoint->tensors].spare = true;
    return tensor;
}

const fr_token *fr_head_read_tokens(fr_binder *binder, const fr_tensor *list, size_t vocabulary,
                                    bool distances)
{
    fr_config *s = binder->config;
    const size_t count = list->shape[0];
    const bool wide = list->type->type == FR_TYPE_I64;
    if ((!wide && list->type->type != FR_TYPE_I32) ||
        list->bytes != fr_type_bytes(list->type, count) || count == 0 || count > vocabulary) {
        fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s is not a list of 1 to %zu integers",
                       list->name, vocabulary);
    }
    if (s->status != FR_OK) return NULL;
    void *stored = fr_arena_alloc(binder->arena, count, sizeof(int64_t));
    fr_token *tokens = fr_arena_alloc(binder->arena, count, sizeof *tokens);
    if (!fr_bind_made(binder, stored) || !fr_bind_made(binder, tokens)) return NULL;
    s->status = fr_file_read(list->file, list->offset, stored, list->bytes, s->error);
    for (size_t i = 0; s->status == FR_OK && i < count; i++) {
        const int64_t value = wide ? ((const int64_t *)stored)[i] : ((const int32_t *)stored)[i];
        const uint64_t token = (uint64_t)value + (distances ? i : 0);
        tokens[i] = (fr_token)token;
        if (token < vocabulary) continue;
        fr_config_fail(s, FR_ERR_MALFORMED,
                       "entry %zu of tensor %s lies outside the vocabulary of %zu", i, list->name,
                       vocabulary);
    }
    return s->status == FR_OK ? tokens : NULL;
}

void fr_head_bind_tokens(fr_draft_head *head, fr_binder *binder)
{
    static const char *const FOR_TRAINING[] = {"t2d", "verifier_norm.weight",
                                               "verifier_lm_head.weight"};
    fr_config *s = binder->config;
    for (size_t i = 0; i < FR_COUNT_OF(FOR_TRAINING); i++) fr_head_claim(binder, FOR_TRAINING[i]);
    const fr_tensor *map = fr_head_claim(binder, "d2t");
    /* A folder holds distances, and GGUF the tokens themselves. */
    if (map) head->tokens = fr_head_read_tokens(binder, map, head->embedded, !fr_is_gguf(s));
    if (head->tokens) head->shape.vocabulary = map->shape[0];
    const size_t stated =
        fr_config_or_zero(s, (fr_config_key){NULL, "draft_vocab_size"}, INT32_MAX);
    if (!map && stated && stated != head->shape.vocabulary) {
        fr_config_fail(s, FR_ERR_MALFORMED,
                       "tensor d2t is missing, which says what its %zu tokens are", stated);
    }
}

const fr_matrix *fr_bind_table(fr_binder *binder, fr_role role, size_t width, size_t rows)
{
    fr_binder stored = *binder;
    stored.recipe = NULL;
    const fr_type_info *type = NULL;
    const fr_tensor *table = fr_bind_tensor(&stored, fr_place_at(role, 0), width, rows, &type);
    if (table) table = fr_tensor_rows(binder, table, 0, rows);
    return table ? fr_bind_made(binder, fr_weights_add_table(binder->weights, table, type)) : NULL;
}

const fr_vector *fr_bind_optional_norm(fr_binder *binder, fr_role role)
{
    const fr_place place = fr_place_at(role, 0);
    return fr_find_tensor(binder->config, place) ? fr_bind_norm(binder, place, binder->shape->width)
                                                 : NULL;
}

static void check_borrowing(const fr_draft_head *head, fr_config *config, const char *what)
{
    const size_t width = head->target->shape.width;
    if (head->shape.width == width) return;
    fr_config_fail(config, FR_ERR_MALFORMED,
                   "this head has no %s of its own, and its width is %zu, not the model's %zu",
                   what, head->shape.width, width);
}

void fr_head_bind_embedding(fr_draft_head *head, fr_binder *binder)
{
    const fr_place place = fr_place_at(FR_ROLE_HEAD_EMBEDDING, 0);
    if (!fr_find_tensor(binder->config, place)) {
        check_borrowing(head, binder->config, "embedding");
        head->network.embedding = head->target->network.embedding;
        return;
    }
    head->network.embedding = fr_bind_table(binder, place.role, head->shape.width, head->embedded);
}

void fr_head_bind_output(fr_draft_head *head, fr_binder *binder)
{
    const fr_model *target = head->target;
    fr_shape *shape = &head->shape;
    const fr_place place = fr_place_at(FR_ROLE_HEAD_OUTPUT, 0);
    if (fr_find_tensor(binder->config, place) || head->tokens) {
        head->network.output.matrix =
            fr_bind_matrix(binder, place, shape->width, shape->vocabulary);
        return;
    }
    check_borrowing(head, binder->config, "output layer");
    head->network.output = target->network.output;
    shape->vocabulary = target->shape.vocabulary;
    shape->logit_scale = target->shape.logit_scale;
    shape->logit_cap = target->shape.logit_cap;
}

/* ---- Loading ---- */

/* A head takes its target's tier, device, KV type and choice of LongRoPE, since it runs on some of
 * the target's matrices. `files` has its checkpoint and recipe. */
static fr_status read_and_load(fr_draft_head *head, const fr_model *files,
                               const fr_model_options *options, uint64_t room, fr_error *error)
{
    const fr_model *target = head->target;
    const fr_checkpoint *checkpoint = files->checkpoint;
    head->kv.type = target->kv.type;
    FR_TRY(fr_weights_create_beside(target->weights, &head->weights, error));
    head->bindings = fr_arena_alloc(&head->arena, checkpoint->tensor_count, sizeof(fr_binding));
    if (!head->bindings) return fr_fail_memory(error);
    fr_config config = fr_config_of(checkpoint, error);
    fr_binder binder = {&config,       &head->shape,   files->recipe,
                        head->weights, head->bindings, &head->arena};
    head->layout->read(head, &binder, options->eagle_layers);
    FR_TRY(config.status);

    const fr_streaming *targets = fr_weights_streaming(target->weights);
    fr_weights_set_streaming(head->weights,
                             &(fr_streaming){.map = targets->map || targets->cache_bytes});
    head->size = fr_weights_plan(head->weights, room);
    if (head->size.resident > room)
        return fr_fail(error, FR_ERR_LIMIT, "%s: the budget has no room for its head",
                       checkpoint->path);
    if (options->describe_only) return FR_OK;
    FR_TRY(fr_model_load(files, head->weights, options, error));
    head->loaded = true;
    return FR_OK;
}

static fr_status load(const fr_model *target, const fr_head_layout *layout, const fr_model *files,
                      const fr_model_options *options, uint64_t room, fr_draft_head **head,
                      fr_error *error)
{
    *head = fr_alloc_zeroed(1, sizeof **head);
    if (!*head) return fr_fail_memory(error);
    (*head)->layout = layout;
    (*head)->target = target;
    const fenv_t callers = fr_use_default_float_modes();
    const fr_status status = read_and_load(*head, files, options, room, error);
    fesetenv(&callers);
    if (status == FR_OK) return FR_OK;
    fr_draft_head_free(*head);
    *head = NULL;
    return status;
}

fr_status fr_draft_head_load_own(const fr_model *target, uint64_t room, fr_draft_head **head,
                                 fr_error *error)
{
    const fr_model_options options = {.describe_only = !target->loaded};
    return load(target, &fr_mtp_layout, target, &options, room, head, error);
}

void fr_draft_head_free(fr_draft_head *head)
{
    if (!head) return;
    fr_weights_free(head->weights);
    fr_arena_free(&head->arena);
    fr_free(head);
}

static bool holds_floats(const fr_checkpoint *checkpoint)
{
    for (size_t i = 0; i < checkpoint->tensor_count; i++) {
        if (checkpoint->tensors[i].type->block_size > 1) return false;
    }
    return true;
}

/* Gives `handle` the files at `path`, and the head if they hold one. */
static fr_status open_handle(fr_model *handle, const fr_model *target, const char *path,
                             fr_model_options *options, fr_error *error)
{
    FR_TRY(fr_checkpoint_open(path, &handle->checkpoint, error));
    const fr_checkpoint *checkpoint = handle->checkpoint;
    const fr_head_layout *layout = fr_head_layout_of(checkpoint);
    if (options->eagle_layers && !(layout && layout->takes_layers))
        return fr_fail(error, FR_ERR_ARGUMENT, "%s: only an EAGLE head has layers to read", path);
    const bool quantises = layout ? holds_floats(checkpoint) : checkpoint->format != FR_FORMAT_GGUF;
    if (!options->quant && quantises) options->quant = DRAFT_QUANT;
    if (!layout) return FR_OK;

    if (options->quant) FR_TRY(fr_recipe_find(options->quant, &handle->recipe, error));
    handle->info.threads = target->info.threads;
    FR_TRY(load(target, layout, handle, options, UINT64_MAX, &handle->draft_head, error));
    const fr_draft_head *head = handle->draft_head;
    fr_model_describe(handle, head->architecture, fr_head_layers(head), head->bindings, head->size);
    return head->loaded ? fr_model_watch_files(handle, error) : FR_OK;
}

fr_status fr_model_open_draft(const fr_model *target, const char *path,
                              const fr_model_options *options, fr_model **draft, fr_error *error)
{
    *draft = NULL;
    fr_model_options own;
    fr_model_options_init(&own, sizeof own);
    FR_TRY(fr_options_read(&own, sizeof own, options, error));
    FR_TRY(fr_require_generator(target, error));
    fr_model *made = fr_alloc_zeroed(1, sizeof *made);
    if (!made) return fr_fail_memory(error);
    const fr_status status = open_handle(made, target, path, &own, error);
    if (status == FR_OK && made->draft_head) {
        *draft = made;
        return FR_OK;
    }
    fr_model_close(made);
    FR_TRY(status);
    FR_TRY(fr_model_open_with(path, &own, NULL, &made, error));
    if (fr_require_generator(made, error) == FR_OK) {
        *draft = made;
        return FR_OK;
    }
    fr_error_prefix(error, "%s", path);
    fr_model_close(made);
    return FR_ERR_UNSUPPORTED;
}

/* ---- Running ---- */

static size_t piece_width(const fr_draft_head *head)
{
    return FR_MAX(head->shape.width, head->target->shape.width);
}

bool fr_head_runner_init(fr_head_runner *h, const fr_draft_head *head, const fr_runner *runner)
{
    fr_backend *backend = runner->pass.backend;
    const size_t rows = runner->batch.max_rows;
    h->head = head;
    h->pass = &runner->pass;
    h->captured = fr_rows_create(backend, rows, fr_captured_width(head));
    h->normed_captured = fr_rows_create(backend, rows, fr_captured_width(head));
    h->piece = fr_rows_create(backend, rows, piece_width(head));
    h->state = fr_rows_create(backend, rows, head->shape.width);
    h->joined = fr_rows_create(backend, rows, 2 * head->shape.width);
    return h->captured && h->normed_captured && h->piece && h->state && h->joined;
}

uint64_t fr_head_runner_bytes(const fr_draft_head *head, size_t rows)
{
    return rows * (2 * fr_captured_width(head) + piece_width(head) + 3 * head->shape.width) *
           sizeof(float);
}

/* Returns `in` if the layout has no such norm. */
static fr_rows *norm(const fr_pass *pass, fr_rows *in, const fr_vector *weight, fr_rows *out)
{
    if (weight) fr_rms_norm(pass->backend, in, weight, pass->shape->norm_epsilon, out);
    return weight ? out : in;
}

static void read_captured(const fr_head_runner *h, const float **hidden)
{
    const fr_pass *pass = h->pass;
    const fr_draft_head *head = h->head;
    const size_t rows = pass->batch->rows;
    const size_t width = head->target->shape.width;
    if (!head->capture_fusion.matrix) {
        fr_rows_write(pass->backend, h->state, hidden, rows, width);
        return;
    }
    if (!head->captured_norms[0])
        fr_rows_write(pass->backend, h->captured, hidden, rows, head->captured.count * width);
    for (size_t i = 0; head->captured_norms[0] && i < head->captured.count; i++) {
        fr_rows_write(pass->backend, h->piece, hidden, rows, width);
        fr_place_rows(pass->backend,
                      norm(pass, h->piece, head->captured_norms[i], h->normed_captured),
                      h->captured, i * width);
        for (size_t row = 0; row < rows; row++) hidden[row] += width;
    }
    fr_run_linear(pass, norm(pass, h->captured, head->captured_norm, h->normed_captured),
                  &(fr_linear_use){&head->capture_fusion, h->state}, 1);
}

/* Starts the stream from each row's token and state. Returns the pass as its attention sees it. */
static fr_pass enter(const fr_head_runner *h)
{
    const fr_network *network = &h->head->network;
    const fr_draft_head *head = h->head;
    fr_pass pass = *h->pass;
    fr_rope_angles(pass.backend, pass.batch, &network->rope[0].rope, pass.angles[0]);
    fr_embed(pass.backend, pass.batch, network->embedding, h->piece);
    fr_place_rows(pass.backend, norm(&pass, h->piece, head->token_norm, pass.normed), h->joined, 0);
    const fr_rows *state = norm(&pass, h->state, head->state_norm, h->piece);
    fr_place_rows(pass.backend, state, h->joined, pass.shape->width);
    if (head->fusion.matrix) {
        fr_run_linear(&pass, h->joined, &(fr_linear_use){&head->fusion, pass.residual}, 1);
    } else {
        fr_place_rows(pass.backend, head->normed_residual ? state : h->state, pass.residual, 0);
    }
    pass.normed = pass.shape->doubled_input
                      ? h->joined
                      : norm(&pass, pass.residual, network->layers->attention_norm, pass.normed);
    return pass;
}

/* Every layer of a block drafter attends to the same rows, which know nothing of the next token. */
static fr_pass enter_state(const fr_head_runner *h)
{
    const fr_pass *pass = h->pass;
    fr_rope_angles(pass->backend, pass->batch, &h->head->network.rope[0].rope, pass->angles[0]);
    norm(pass, h->state, h->head->state_norm, pass->normed);
    return *pass;
}

const float *fr_draft_head_absorb(const fr_head_runner *h, const float **hidden)
{
    read_captured(h, hidden);
    const fr_pass pass = h->head->block ? enter_state(h) : enter(h);
    for (size_t i = 0; i < pass.shape->layers; i++) fr_layer_store(&h->head->network, &pass, i);
    return fr_rows_read(pass.backend, h->state);
}

fr_head_results fr_draft_head_propose(const fr_head_runner *h, const float *const *states,
                                      uint32_t *wanted, size_t wanted_count)
{
    const fr_network *network = &h->head->network;
    const fr_pass *pass = h->pass;
    const fr_shape *s = pass->shape;
    fr_rows_write(pass->backend, h->state, states, pass->batch->rows, s->width);
    const fr_pass entered = enter(h);
    fr_rows *attended = fr_layer_attend(network, &entered, 0);

    fr_batch kept = *pass->batch;
    kept.outputs = wanted;
    kept.output_count = wanted_count;
    fr_keep_outputs(pass->backend, &kept, attended);
    fr_keep_outputs(pass->backend, &kept, pass->residual);
    fr_mixtures_begin(pass->mixtures, pass->batch);
    fr_layer_finish(network, pass, 0, attended);
    (void)fr_mixtures_end(pass->mixtures, &(fr_expert_work){0}, NULL); /* none of them stream */

    const fr_rows *normed = norm(pass, pass->residual, network->output_norm, pass->normed);
    fr_compute_logits(pass, normed);
    const fr_rows *next = h->head->normed_result ? normed : pass->residual;
    return (fr_head_results){fr_rows_read_logits(pass->backend, pass->logits, false),
                             fr_rows_read(pass->backend, next)};
}
