/* Gemma 4's two towers: a transformer in the style of its language model, and the unified models'
 * embedding of large patches, which has no layers. */
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "vision/reader.h"

typedef struct gemma4_tower {
    const float *const *positions; /* for the columns, and for the rows */
    size_t axis_stride;            /* in rows of that table */
    size_t step_stride;
    const float *const *mean; /* these two standardise the pooled patches, or are NULL */
    const float *const *scale;
    fr_vit_norm position_norm; /* a unified model's */
    float epsilon;
    fr_vit_linear projection;
} gemma4_tower;

/* ---- What the two share ---- */

static void add_axial_position(const fr_vit *vit, fr_patch_place place, float *row)
{
    const gemma4_tower *own = vit->own;
    const float *x = *own->positions + place.column * own->step_stride * vit->width;
    const float *y =
        *own->positions + (own->axis_stride + place.row * own->step_stride) * vit->width;
    for (size_t i = 0; i < vit->width; i++) row[i] += x[i] + y[i];
}

static void standardise(const gemma4_tower *own, float *row, size_t width)
{
    const float root = sqrtf((float)width);
    for (size_t i = 0; i < width; i++) {
        row[i] *= root;
        if (own->mean) row[i] = (row[i] - (*own->mean)[i]) * (*own->scale)[i];
    }
}

static void norm_without_weight(float *row, size_t width, float epsilon)
{
    double squares = 0;
    for (size_t i = 0; i < width; i++) squares += (double)row[i] * row[i];
    const float factor = (float)(1 / sqrt(squares / (double)width + epsilon));
    for (size_t i = 0; i < width; i++) row[i] *= factor;
}

static void project_gemma4(const fr_vit_pass *pass, size_t tap, const fr_rows *patches)
{
    (void)tap;
    const gemma4_tower *own = pass->vit->own;
    const size_t width = pass->vit->width;
    const bool is_unified = own->position_norm.weight != NULL;
    if (is_unified) fr_vit_run_norm(pass, own->position_norm, patches, pass->result);
    float *row = fr_vit_pool_patches(pass, is_unified ? pass->result : patches, pass->normed);
    for (size_t token = 0; token < pass->tokens; token++, row += width) {
        if (!is_unified) standardise(own, row, width);
        norm_without_weight(row, width, own->epsilon);
    }
    fr_vit_run_linear(pass, own->projection, pass->normed, pass->result, false);
}

/* GGUF files do not say. Only E2B and E4B, which alone have inputs for each layer, are causal. */
static bool is_read_both_ways(const fr_tower_reader *r)
{
    const fr_json *text = fr_json_get(r->config.checkpoint->settings, "text_config");
    const char *stated = fr_json_string(fr_json_get(text, "use_bidirectional_attention"), "");
    return fr_is_gguf(&r->config) ? r->model->shape.layer_input_width == 0
                                  : strcmp(stated, "vision") == 0;
}

/* NULL is a failure. */
static gemma4_tower *read_common(fr_tower_reader *r, fr_vit *vit)
{
    fr_config *s = &r->config;
    gemma4_tower *own = fr_reader_alloc(r, 1, sizeof *own);
    if (!own) return NULL;
    vit->own = own;
    vit->input.kind = FR_PROCESSOR_GEMMA4;
    vit->input.patch = fr_config_count(s, (fr_config_key){"vision.patch_size", "patch_size"}, 16,
                                       FR_MAX_PATCH_SIZE);
    vit->input.merge =
        fr_config_count(s, (fr_config_key){"vision.projector.scale_factor", "pooling_kernel_size"},
                        3, FR_MAX_MERGE);
    own->epsilon = (float)fr_config_number(
        s, (fr_config_key){"vision.attention.layer_norm_epsilon", "rms_norm_eps"}, 1e-6);
    vit->channels_last = !fr_is_gguf(s);
    vit->bidirectional = is_read_both_ways(r);
    vit->add_position = add_axial_position;
    vit->project = project_gemma4;
    return own;
}

static void read_positions(fr_tower_reader *r, const char *in_folder, bool axes_alternate,
                           gemma4_tower *own, fr_vit *vit)
{
    const fr_spellings name = {"v.position_embd.weight", in_folder};
    const fr_tensor *stored = fr_reader_find(r, name, "");
    vit->most_along = stored ? FR_MAX(1, stored->shape[axes_alternate ? 2 : 1]) : 1;
    own->axis_stride = axes_alternate ? 1 : vit->most_along;
    own->step_stride = axes_alternate ? 2 : 1;
    own->positions =
        fr_reader_floats(r, fr_reader_take(r, name, "", vit->width, 2 * vit->most_along));
}

/* ---- The transformer ---- */

/* It turns each half of a head by itself, in pairs a quarter apart. With the middle quarters of
 * queries and keys exchanged, those are the usual pairs, and every score is the same. */
static size_t exchanged(size_t channel, size_t head_size)
{
    const size_t quarter = head_size / 4, which = channel % head_size / quarter;
    return which == 1 ? channel + quarter : which == 2 ? channel - quarter : channel;
}

static void exchange_quarters(float *head, size_t size)
{
    for (size_t i = size / 4; i < size / 2; i++) {
        const float kept = head[i];
        head[i] = head[i + size / 4];
        head[i + size / 4] = kept;
    }
}

typedef struct layer_plan {
    fr_vit_mlp mlp; /* with only its activation */
    size_t hidden;
    float epsilon;
    bool is_clipped;
    const int32_t *exchanged; /* for all of the queries' channels */
} layer_plan;

static fr_vit_linear read_clipped(fr_tower_reader *r, const layer_plan *plan, fr_spellings name,
                                  size_t inputs, size_t outputs, const int32_t *order)
{
    static const char *const BOUNDS[] = {".input_min", ".input_max", ".output_min", ".output_max"};
    const fr_tensor *tensor = fr_reader_take(
        r, name, fr_is_gguf(&r->config) ? ".weight" : ".linear.weight", inputs, outputs);
    float *bounds =
        plan->is_clipped ? fr_reader_alloc(r, FR_COUNT_OF(BOUNDS), sizeof *bounds) : NULL;
    for (size_t i = 0; bounds && i < FR_COUNT_OF(BOUNDS); i++)
        fr_read_number(r, name, BOUNDS[i], &bounds[i]);
    const fr_matrix *matrix =
        tensor && order ? fr_reader_note(r, fr_weights_add_listed(r->weights, tensor, order,
                                                                  outputs, tensor->type, FR_HOST))
                        : fr_reader_matrix(r, tensor);
    return (fr_vit_linear){matrix, .bounds = bounds};
}

#define LAYER_PART(gguf, folder) ((fr_spellings){"v.blk.#." gguf, "encoder.layers.#." folder})

static fr_vit_norm read_head_norm(fr_tower_reader *r, fr_spellings name, size_t size, float epsilon)
{
    const fr_tensor *tensor = fr_reader_take(r, name, ".weight", size, 1);
    return (fr_vit_norm){fr_reader_vector(r, tensor, exchange_quarters), .epsilon = epsilon};
}

static void read_gemma4_layer(fr_tower_reader *r, const layer_plan *p, const fr_vit *vit,
                              fr_vit_layer *l)
{
    const size_t width = vit->width, size = vit->head_size;
    const size_t queries = vit->heads * size, keys = vit->kv_heads * size;
    l->query =
        read_clipped(r, p, LAYER_PART("attn_q", "self_attn.q_proj"), width, queries, p->exchanged);
    l->key =
        read_clipped(r, p, LAYER_PART("attn_k", "self_attn.k_proj"), width, keys, p->exchanged);
    l->value = read_clipped(r, p, LAYER_PART("attn_v", "self_attn.v_proj"), width, keys, NULL);
    l->output =
        read_clipped(r, p, LAYER_PART("attn_out", "self_attn.o_proj"), queries, width, NULL);
    l->mlp = p->mlp;
    l->mlp.gate =
        read_clipped(r, p, LAYER_PART("ffn_gate", "mlp.gate_proj"), width, p->hidden, NULL);
    l->mlp.up = read_clipped(r, p, LAYER_PART("ffn_up", "mlp.up_proj"), width, p->hidden, NULL);
    l->mlp.down =
        read_clipped(r, p, LAYER_PART("ffn_down", "mlp.down_proj"), p->hidden, width, NULL);

    l->query_norm =
        read_head_norm(r, LAYER_PART("attn_q_norm", "self_attn.q_norm"), size, p->epsilon);
    l->key_norm =
        read_head_norm(r, LAYER_PART("attn_k_norm", "self_attn.k_norm"), size, p->epsilon);
    l->attention_norm =
        fr_read_norm(r, LAYER_PART("ln1", "input_layernorm"), width, p->epsilon, false);
    l->after_attention = fr_read_norm(r, LAYER_PART("attn_post_norm", "post_attention_layernorm"),
                                      width, p->epsilon, false);
    l->mlp_norm =
        fr_read_norm(r, LAYER_PART("ln2", "pre_feedforward_layernorm"), width, p->epsilon, false);
    l->after_mlp = fr_read_norm(r, LAYER_PART("ffn_post_norm", "post_feedforward_layernorm"), width,
                                p->epsilon, false);

    const fr_spellings scalar = LAYER_PART("out_scale.weight", "layer_scalar");
    float *scale = fr_reader_find(r, scalar, "") ? fr_reader_alloc(r, 1, sizeof *scale) : NULL;
    if (scale) fr_read_number(r, scalar, "", scale);
    l->scale = scale;
}

/* GGUF files leave the sizes of heads to the tensors. */
static void read_gemma4_heads(fr_tower_reader *r, fr_vit *vit)
{
    fr_config *s = &r->config;
    const fr_tensor *norm =
        fr_reader_find(r, (fr_spellings){"v.blk.0.attn_k_norm", NULL}, ".weight");
    const fr_tensor *keys = fr_reader_find(r, (fr_spellings){"v.blk.0.attn_k", NULL}, ".weight");
    vit->heads = fr_config_count(
        s, (fr_config_key){"vision.attention.head_count", "num_attention_heads"}, 12, vit->width);
    vit->head_size = fr_config_count(s, (fr_config_key){"vision.attention.head_dim", "head_dim"},
                                     norm ? norm->shape[0] : 64, FR_MAX_HEAD_SIZE);
    vit->kv_heads =
        fr_config_count(s, (fr_config_key){"vision.attention.head_count_kv", "num_key_value_heads"},
                        keys ? keys->shape[1] / vit->head_size : 12, vit->heads);
    vit->attention_scale = 1;
    vit->rope_base = (float)fr_config_number(s, (fr_config_key){NULL, "rope_theta"}, 100);
    vit->rope_column_first = true;
    const char *rope =
        fr_json_string(fr_config_value(s, (fr_config_key){NULL, "rope_type"}), "axial");
    if (!fr_words_have("axial default", rope))
        fr_config_fail(s, FR_ERR_UNSUPPORTED,
                       "the vision tower's rope_type '%.100s' is not supported", rope);
    fr_check_vit_heads(r, vit);
}

static bool read_switch(fr_tower_reader *r, const char *key, const char *tensor)
{
    return fr_config_flag(&r->config, (fr_config_key){NULL, key},
                          fr_reader_find(r, (fr_spellings){tensor, NULL}, "") != NULL);
}

void fr_read_gemma4_tower(fr_tower_reader *r, fr_vit *vit)
{
    fr_config *s = &r->config;
    gemma4_tower *own = read_common(r, vit);
    if (!own) return;
    const size_t width = vit->width = fr_config_count(
        s, (fr_config_key){"vision.embedding_length", "hidden_size"}, 768, FR_MAX_WIDTH);
    vit->layers = fr_config_count(s, (fr_config_key){"vision.block_count", "num_hidden_layers"}, 16,
                                  FR_MAX_LAYERS);
    vit->centred = true;
    read_gemma4_heads(r, vit);
    layer_plan plan = {.epsilon = own->epsilon};
    plan.hidden = fr_config_count(
        s, (fr_config_key){"vision.feed_forward_length", "intermediate_size"}, 3072, FR_MAX_WIDTH);
    plan.is_clipped = read_switch(r, "use_clipped_linears", "v.blk.0.attn_q.input_min");
    fr_read_activation(r, "hidden_activation", "gelu_pytorch_tanh", true, &plan.mlp);
    if (s->status != FR_OK) return;

    int32_t *order = fr_reader_alloc(r, vit->heads * vit->head_size, sizeof *order);
    vit->layer = fr_reader_alloc(r, vit->layers, sizeof *vit->layer);
    if (s->status != FR_OK) return;
    for (size_t i = 0; i < vit->heads * vit->head_size; i++)
        order[i] = (int32_t)exchanged(i, vit->head_size);
    plan.exchanged = order;

    vit->embedding = fr_read_linear(r, (fr_spellings){"v.patch_embd", "patch_embedder.input_proj"},
                                    3 * vit->input.patch * vit->input.patch, width, false);
    read_positions(r, "patch_embedder.position_embedding_table", false, own, vit);
    for (r->layer = 0; r->layer < vit->layers; r->layer++)
        read_gemma4_layer(r, &plan, vit, &vit->layer[r->layer]);
    if (read_switch(r, "standardize", "v.std_bias")) {
        const fr_spellings mean = {"v.std_bias", "std_bias"}, scale = {"v.std_scale", "std_scale"};
        own->mean = fr_reader_floats(r, fr_reader_take(r, mean, "", width, 1));
        own->scale = fr_reader_floats(r, fr_reader_take(r, scale, "", width, 1));
    }
    own->projection =
        fr_read_linear(r, (fr_spellings){"mm.input_projection", "embedding_projection"}, width,
                       vit->output_width, false);
    fr_reader_spare(r, (fr_spellings){"v.clamp_data", NULL}); /* Ollama's copy of all the bounds */
}

/* ---- The unified models ---- */

void fr_read_gemma4_unified(fr_tower_reader *r, fr_vit *vit)
{
    static const float EPSILON = 1e-5F; /* PyTorch's */
    fr_config *s = &r->config;
    gemma4_tower *own = read_common(r, vit);
    if (!own) return;
    const size_t width = vit->width = fr_config_count(
        s, (fr_config_key){"vision.embedding_length", "mm_embed_dim"}, 3840, FR_MAX_WIDTH);
    vit->input.patch *= vit->input.merge;
    vit->input.merge = 1;
    const size_t size = 3 * vit->input.patch * vit->input.patch;

    vit->before_embedding =
        fr_read_norm(r, (fr_spellings){"v.patch_norm.1", "patch_ln1"}, size, EPSILON, true);
    vit->embedding =
        fr_read_linear(r, (fr_spellings){"v.patch_embd", "patch_dense"}, size, width, true);
    vit->after_embedding =
        fr_read_norm(r, (fr_spellings){"v.patch_norm.2", "patch_ln2"}, width, EPSILON, true);
    read_positions(r, "pos_embedding", !fr_is_gguf(s), own, vit);
    own->position_norm =
        fr_read_norm(r, (fr_spellings){"v.patch_norm.3", "pos_norm"}, width, EPSILON, true);
    const fr_spellings projection = {
        "mm.input_projection", "embedding_projection multimodal_embedder.embedding_projection"};
    own->projection = fr_read_linear(r, projection, width, vit->output_width, false);
}
