#include "model/heads/assistant.h"

#include <assert.h>
#include <string.h>

#include "base/alloc.h"
#include "model/families/families.h"

enum { USUAL_TARGET_WIDTH = 1536, USUAL_CENTROIDS = 2048, USUAL_CHOSEN = 32, MOST_CHOSEN = 1024 };

static bool holds(const fr_checkpoint *checkpoint)
{
    const bool gguf = checkpoint->format == FR_FORMAT_GGUF;
    const char *name = fr_json_string(
        fr_json_get(checkpoint->settings, gguf ? "general.architecture" : "model_type"), "");
    if (gguf) return strcmp(name, FR_ASSISTANT_ARCHITECTURE) == 0;
    return strcmp(name, "gemma4_assistant") == 0 || strcmp(name, "gemma4_unified_assistant") == 0;
}

/* ---- Its settings ---- */

static void refuse_if(fr_config *s, bool stated, fr_config_key key)
{
    if (!stated) return;
    fr_config_fail(s, FR_ERR_UNSUPPORTED, "an assistant cannot have this value of the setting %s",
                   fr_config_name_of(s, key).text);
}

/* transformers refuses the same. */
static void refuse_what_only_models_have(fr_config *s, const fr_shape *shape)
{
    const fr_config_key sharing = {"attention.shared_kv_layers", "num_kv_shared_layers"};
    const fr_config_key inputs = {"embedding_length_per_layer_input",
                                  "hidden_size_per_layer_input"};
    const fr_config_key doubled = {NULL, "use_double_wide_mlp"};
    const fr_config_key routed = {NULL, "enable_moe_block"}, experts = {"expert_count", NULL};
    const size_t shared = fr_config_or_zero(s, sharing, shape->layers);
    refuse_if(s, shared != 0 && shared != shape->layers, sharing);
    refuse_if(s, fr_config_flag(s, doubled, false), doubled);
    refuse_if(s, fr_config_or_zero(s, inputs, FR_MAX_WIDTH), inputs);
    refuse_if(s, fr_config_flag(s, routed, false), routed);
    refuse_if(s, fr_config_or_zero(s, experts, FR_MAX_EXPERTS), experts);
}

static void read_layers(fr_draft_head *head, fr_config *s, size_t embedded)
{
    fr_shape *shape = &head->shape;
    const fr_family *family = fr_is_gguf(s) ? NULL : fr_family_find(s, &head->arena);
    s->architecture = FR_ASSISTANT_ARCHITECTURE;
    refuse_if(s, family && strcmp(family->architecture, "gemma4") != 0,
              (fr_config_key){NULL, "text_config.model_type"});
    if (s->status == FR_OK) *shape = fr_shape_read(s, embedded, &head->arena);
    refuse_what_only_models_have(s, shape);
    if (s->status == FR_OK) fr_describe_gemma4_layers(s, shape);
    if (s->status != FR_OK) return;
    shape->mtp_layers = 0; /* GGUF calls all of its layers that */
    shape->logit_cap = 0;  /* which neither transformers nor llama.cpp applies here */
    fr_shape_check(s, shape);
    fr_rope_read(s, shape, false, head->network.rope);
}

/* The part of reading that needs no target. `embedded` is as for fr_shape_read. */
static void read_shape(fr_draft_head *head, fr_config *s, size_t embedded)
{
    fr_config_log log = {0};
    s->log = &log;
    read_layers(head, s, embedded);
    if (s->status == FR_OK) fr_refuse_unread(s);
    s->log = NULL;
}

static fr_status check(fr_config *config)
{
    fr_draft_head head = {0};
    read_shape(&head, config, 1);
    fr_arena_free(&head.arena);
    return config->status;
}

/* ---- The target's pages ---- */

/* The layer whose pages the target's last of this one's kind reads, or NULL. */
static const fr_layer_shape *source_of(const fr_shape *target, const fr_layer_shape *layer)
{
    for (size_t i = target->layers; i-- > 0;) {
        const fr_layer_shape *last = &target->layer[i];
        if (last->windowed == layer->windowed) return &target->layer[last->kv_source];
    }
    return NULL;
}

static void check_target(const fr_draft_head *head, fr_config *s)
{
    const fr_shape *own = &head->shape, *target = &head->target->shape;
    const char *family = head->target->family->architecture;
    if (strcmp(family, "gemma4") != 0) {
        fr_config_fail(s, FR_ERR_ARGUMENT,
                       "this assistant was made for Gemma 4, but the model is a %s model", family);
    }
    const fr_config_key width = {"embedding_length_out", "backbone_hidden_size"};
    fr_head_check_target(head, s, 0, fr_config_count(s, width, USUAL_TARGET_WIDTH, FR_MAX_WIDTH),
                         own->vocabulary);
    if (own->window && own->window != target->window) {
        fr_config_fail(s, FR_ERR_ARGUMENT,
                       "this assistant was made for a sliding_window of %zu, but the model has %zu",
                       own->window, target->window);
    }
    refuse_if(s, own->window == 1, (fr_config_key){"attention.sliding_window", "sliding_window"});
    for (size_t i = 0; s->status == FR_OK && i < own->layers; i++) {
        const fr_layer_shape *layer = &own->layer[i], *source = source_of(target, layer);
        assert(source); /* a Gemma 4 ends with a full layer, and has a window only if it uses it */
        if (layer->head_size == source->head_size && own->heads % source->kv_heads == 0) continue;
        fr_config_fail(s, FR_ERR_ARGUMENT,
                       "layer %zu of this assistant has %zu heads of size %zu, which cannot read "
                       "the model's %zu KV heads of size %zu",
                       i, own->heads, layer->head_size, source->kv_heads, source->head_size);
    }
}

static void bind_layers(fr_draft_head *head, fr_binder *binder)
{
    const fr_model *target = head->target;
    fr_shape *shape = &head->shape;
    for (size_t i = 0; i < shape->layers; i++) shape->layer[i].kv_source = FR_TARGETS_KV;
    fr_network_bind_layers(&head->network, binder, &head->kv);
    for (size_t i = 0; binder->config->status == FR_OK && i < shape->layers; i++) {
        const fr_layer_shape *source = source_of(&target->shape, &shape->layer[i]);
        head->network.layers[i].kv_layer =
            target->network.layers[source - target->shape.layer].kv_layer;
    }
    /* A row attends from the position before the root, to what the root's window has of the text.
     * The target may have given up the page before that. */
    head->kv = target->kv;
    if (head->kv.window > 1) head->kv.window--;
}

/* ---- Its tensors ---- */

/* llama.cpp's converter leaves the clusters out, and a GGUF file has no settings for them. */
static void bind_output(fr_draft_head *head, fr_assistant *assistant, fr_binder *binder)
{
    static const char ORDERING[] = "masked_embedding.token_ordering";
    fr_config *s = binder->config;
    const fr_shape *shape = &head->shape;
    const bool tied =
        !fr_find_tensor(s, fr_place_at(FR_ROLE_OUTPUT, 0)) &&
        fr_json_bool(fr_json_get(s->checkpoint->settings, "tie_word_embeddings"), true);
    const fr_place place = fr_place_at(tied ? FR_ROLE_EMBEDDING : FR_ROLE_OUTPUT, 0);
    fr_bind_spare(binder, fr_place_at(FR_ROLE_EMBEDDING, 0)); /* it reads the target's */
    fr_bind_spare(binder, fr_place_at(FR_ROLE_HEAD_CENTROIDS, 0));
    const fr_tensor *ordering =
        fr_head_claim(binder, fr_is_gguf(s) ? "masked_embd_ordering" : ORDERING);
    if (!fr_config_flag(s, (fr_config_key){NULL, "use_ordered_embeddings"}, false)) {
        head->network.output.matrix =
            fr_bind_matrix(binder, place, shape->width, shape->vocabulary);
        return;
    }
    const size_t count = fr_config_count(s, (fr_config_key){NULL, "num_centroids"}, USUAL_CENTROIDS,
                                         shape->vocabulary);
    const size_t chosen = fr_config_count(s, (fr_config_key){NULL, "centroid_intermediate_top_k"},
                                          FR_MIN(USUAL_CHOSEN, count), FR_MIN(MOST_CHOSEN, count));
    if (!ordering) fr_config_fail(s, FR_ERR_MALFORMED, "tensor %s is missing", ORDERING);
    if (s->status != FR_OK) return;
    assistant->clusters = fr_bind_clusters(binder, count, chosen, ordering, place);
    head->network.output.matrix = assistant->clusters.matrix;
}

static void read_head(fr_draft_head *head, fr_binder *binder, const char *layers)
{
    (void)layers;
    fr_config *s = binder->config;
    const fr_shape *target = &head->target->shape;
    const fr_tensor *table = fr_find_tensor(s, fr_place_at(FR_ROLE_EMBEDDING, 0));
    read_shape(head, s, table ? table->shape[1] : target->vocabulary);
    if (s->status == FR_OK) check_target(head, s);
    fr_assistant *assistant = fr_arena_alloc(&head->arena, 1, sizeof *assistant);
    if (!fr_bind_made(binder, assistant) || s->status != FR_OK) return;
    head->assistant = assistant;
    head->architecture = FR_ASSISTANT_ARCHITECTURE;
    head->captured = (fr_capture){1, {target->layers + 1}};
    head->embedded = target->vocabulary;
    head->network.embedding = head->target->network.embedding;

    const size_t width = head->shape.width;
    s->block = "";
    assistant->pre_projection = fr_bind_linear(binder, fr_place_at(FR_ROLE_HEAD_PRE_PROJECTION, 0),
                                               2 * target->width, width);
    s->block = NULL;
    bind_layers(head, binder);
    head->network.output_norm = fr_bind_norm(binder, fr_place_at(FR_ROLE_OUTPUT_NORM, 0), width);
    s->block = "";
    assistant->post_projection =
        fr_bind_linear(binder, fr_place_at(FR_ROLE_HEAD_POST_PROJECTION, 0), width, target->width);
    bind_output(head, assistant, binder);
    fr_bind_finish(binder);
}

/* It goes by the name that Google and llama.cpp give it. */
const fr_head_layout fr_assistant_layout = {"mtp", holds, read_head, .check = check};

/* ---- Running ---- */

bool fr_assistant_runner_init(fr_assistant_runner *a, const fr_draft_head *head, fr_runner *runner)
{
    const fr_clusters *clusters = &head->assistant->clusters;
    const size_t width = head->target->shape.width;
    a->head = head;
    a->runner = runner;
    a->piece = fr_rows_create(runner->pass.backend, runner->batch.max_rows, width);
    a->joined = fr_rows_create(runner->pass.backend, runner->batch.max_rows, 2 * width);
    return a->piece && a->joined &&
           (!clusters->count || fr_cluster_scorer_init(&a->scorer, clusters, &runner->pass));
}

void fr_assistant_runner_free(fr_assistant_runner *a)
{
    fr_cluster_scorer_free(&a->scorer);
}

uint64_t fr_assistant_runner_bytes(const fr_draft_head *head, size_t rows)
{
    const fr_clusters *clusters = &head->assistant->clusters;
    return rows * 3 * head->target->shape.width * sizeof(float) +
           (clusters->count ? fr_cluster_scorer_bytes(clusters, rows) : 0);
}

/* The root has no key yet, so each row attends as the token before it would. */
static void stand_at_roots(fr_batch *batch)
{
    for (const fr_segment *s = batch->segments; s < batch->segments + batch->segment_count; s++) {
        const uint32_t root = batch->positions[s->first_row];
        assert(root > 0 && s->mask == FR_CAUSAL); /* a tree's rows would be written to the pages */
        for (size_t row = s->first_row; row < s->first_row + s->rows; row++) {
            batch->positions[row] = root - 1;
            batch->rope_positions[row] = root;
        }
    }
}

static void enter(const fr_assistant_runner *a, const float *const *states)
{
    const fr_pass *pass = &a->runner->pass;
    const fr_shape *target = &a->head->target->shape;
    fr_embed(pass->backend, pass->batch, a->head->network.embedding, a->piece);
    fr_add_and_scale(pass->backend, a->piece, NULL, target->embedding_scale);
    fr_place_rows(pass->backend, a->piece, a->joined, 0);
    fr_rows_write(pass->backend, a->piece, states, pass->batch->rows, target->width);
    fr_place_rows(pass->backend, a->piece, a->joined, target->width);
    fr_run_linear(pass, a->joined,
                  &(fr_linear_use){&a->head->assistant->pre_projection, pass->residual}, 1);
}

fr_head_results fr_assistant_propose(const fr_assistant_runner *a, const float *const *states)
{
    const fr_assistant *assistant = a->head->assistant;
    const fr_network *network = &a->head->network;
    const fr_pass *pass = &a->runner->pass;
    fr_backend *backend = pass->backend;
    const float epsilon = pass->shape->norm_epsilon;
    stand_at_roots(&a->runner->batch);
    fr_begin_pass(backend, pass->batch);
    for (size_t i = 0; i < FR_COUNT_OF(network->rope); i++)
        fr_rope_angles(backend, pass->batch, &network->rope[i].rope, pass->angles[i]);

    enter(a, states);
    for (size_t i = 0; i < pass->shape->layers; i++) {
        fr_rms_norm(backend, pass->residual, network->layers[i].attention_norm, epsilon,
                    pass->normed);
        fr_layer_finish(network, pass, i, fr_layer_attend(network, pass, i));
    }
    fr_rms_norm(backend, pass->residual, network->output_norm, epsilon, pass->normed);
    fr_run_linear(pass, pass->normed, &(fr_linear_use){&assistant->post_projection, a->piece}, 1);

    if (!assistant->clusters.count) fr_compute_logits(pass, pass->normed);
    fr_logits *logits = assistant->clusters.count
                            ? fr_score_clusters(&a->scorer, pass, pass->normed)
                            : fr_rows_read_logits(backend, pass->logits, false);
    return (fr_head_results){logits, fr_rows_read(backend, a->piece)};
}
