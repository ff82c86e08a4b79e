/* SigLIP (arXiv:2303.15343), and the two families that project its patches: Idefics3 and SmolVLM,
 * which join them, and Gemma 3, which averages them. */
#include <math.h>

#include "base/alloc.h"
#include "vision/reader.h"

typedef struct siglip {
    const float *const *positions; /* [row][column][width] */
    fr_vit_norm final_norm;
    fr_vit_norm pooled_norm;
    fr_vit_linear projection;
} siglip;

/* What transformers takes for a setting that is left out. */
typedef struct siglip_defaults {
    size_t width;
    size_t heads;
    size_t patch;
} siglip_defaults;

#define IN_LAYER(gguf, folder) ((fr_spellings){gguf, "encoder.layers.#." folder})

static void read_siglip_layer(fr_tower_reader *r, size_t width, float epsilon, fr_vit_layer *l)
{
    l->attention_norm = fr_read_norm(r, IN_LAYER("v.blk.#.ln1 v.blk.#.layer_norm1", "layer_norm1"),
                                     width, epsilon, true);
    l->query =
        fr_read_linear(r, IN_LAYER("v.blk.#.attn_q", "self_attn.q_proj"), width, width, true);
    l->key = fr_read_linear(r, IN_LAYER("v.blk.#.attn_k", "self_attn.k_proj"), width, width, true);
    l->value =
        fr_read_linear(r, IN_LAYER("v.blk.#.attn_v", "self_attn.v_proj"), width, width, true);
    l->output =
        fr_read_linear(r, IN_LAYER("v.blk.#.attn_out v.blk.#.attn_output", "self_attn.out_proj"),
                       width, width, true);
    l->mlp_norm = fr_read_norm(r, IN_LAYER("v.blk.#.ln2 v.blk.#.layer_norm2", "layer_norm2"), width,
                               epsilon, true);
}

static void add_learned_position(const fr_vit *vit, fr_patch_place place, float *row)
{
    const siglip *own = vit->own;
    const size_t index = place.row * vit->most_along + place.column;
    fr_add_floats(row, *own->positions + index * vit->width, vit->width);
}

/* NULL is a failure. */
static siglip *read_siglip(fr_tower_reader *r, siglip_defaults usual, fr_vit *vit)
{
    fr_config *s = &r->config;
    const size_t width = vit->width = fr_config_count(
        s, (fr_config_key){"vision.embedding_length", "hidden_size"}, usual.width, FR_MAX_WIDTH);
    const size_t hidden = fr_config_count(
        s, (fr_config_key){"vision.feed_forward_length", "intermediate_size"}, 3072, FR_MAX_WIDTH);
    vit->layers = fr_config_count(s, (fr_config_key){"vision.block_count", "num_hidden_layers"}, 12,
                                  FR_MAX_LAYERS);
    vit->heads = vit->kv_heads =
        fr_config_count(s, (fr_config_key){"vision.attention.head_count", "num_attention_heads"},
                        usual.heads, width);
    vit->head_size = width % vit->heads ? 0 : width / vit->heads;
    const size_t patch = vit->input.patch = fr_config_count(
        s, (fr_config_key){"vision.patch_size", "patch_size"}, usual.patch, FR_MAX_PATCH_SIZE);
    vit->input.side = fr_config_count(s, (fr_config_key){"vision.image_size", "image_size"}, 224,
                                      FR_MAX_VIEW_SIDE);
    const size_t along = vit->most_along = vit->input.side / patch;
    const float epsilon = (float)fr_config_number(
        s, (fr_config_key){"vision.attention.layer_norm_epsilon", "layer_norm_eps"}, 1e-6);
    fr_vit_mlp mlp = {0};
    fr_read_activation(r, "hidden_act", "gelu_pytorch_tanh", false, &mlp);
    if (!along) fr_config_fail(s, FR_ERR_MALFORMED, "the vision tower's patch exceeds its image");

    siglip *own = fr_reader_alloc(r, 1, sizeof *own);
    vit->layer = fr_reader_alloc(r, vit->layers, sizeof *vit->layer);
    if (s->status != FR_OK) return NULL;
    vit->own = own;
    vit->add_position = add_learned_position;
    vit->embedding = fr_read_linear(
        r, (fr_spellings){"v.patch_embd v.patch_embedding", "embeddings.patch_embedding"},
        3 * patch * patch, width, true);
    const fr_spellings positions = {"v.position_embd v.position_embedding",
                                    "embeddings.position_embedding"};
    own->positions =
        fr_reader_floats(r, fr_reader_take(r, positions, ".weight", width, along * along));
    for (r->layer = 0; r->layer < vit->layers; r->layer++) {
        fr_vit_layer *layer = &vit->layer[r->layer];
        layer->mlp = mlp;
        read_siglip_layer(r, width, epsilon, layer);
        fr_read_up_and_down(r, IN_LAYER("v.blk.#.ffn_up v.blk.#.mlp.fc1", "mlp.fc1"),
                            IN_LAYER("v.blk.#.ffn_down v.blk.#.mlp.fc2", "mlp.fc2"), width, hidden,
                            &layer->mlp);
    }
    own->final_norm = fr_read_norm(
        r, (fr_spellings){"v.post_ln v.post_layernorm", "post_layernorm"}, width, epsilon, true);
    fr_reader_spare(r, (fr_spellings){"v.head.", "head. embeddings.position_ids"});
    return own;
}

static void set_merge(fr_tower_reader *r, size_t merge, fr_vit *vit)
{
    vit->input.merge = merge;
    if (merge && merge <= FR_MAX_MERGE && vit->most_along % merge == 0) return;
    fr_config_fail(&r->config, FR_ERR_UNSUPPORTED,
                   "the vision tower cannot make tokens of %zu by %zu patches from %zu by %zu",
                   merge, merge, vit->most_along, vit->most_along);
}

/* ---- Idefics3 ---- */

static void project_joined(const fr_vit_pass *pass, size_t tap, const fr_rows *patches)
{
    (void)tap;
    const siglip *own = pass->vit->own;
    fr_vit_run_norm(pass, own->final_norm, patches, pass->normed);
    fr_vit_join_patches(pass, pass->normed);
    fr_vit_run_linear(pass, own->projection, pass->normed, pass->result, false);
}

void fr_read_idefics3(fr_tower_reader *r, fr_vit *vit)
{
    siglip *own = read_siglip(r, (siglip_defaults){1152, 16, 32}, vit);
    if (!own) return;
    vit->input.kind = FR_PROCESSOR_IDEFICS3;
    vit->project = project_joined;
    const fr_config_key factor = {"vision.projector.scale_factor", "scale_factor"};
    set_merge(r, fr_read_outer_count(r, factor, 2, FR_MAX_MERGE), vit);
    own->projection = fr_read_linear(r, (fr_spellings){"mm.model.fc", "modality_projection.proj"},
                                     fr_token_patches(vit) * vit->width, vit->output_width, false);
}

/* ---- Gemma 3 ---- */

static void project_pooled(const fr_vit_pass *pass, size_t tap, const fr_rows *patches)
{
    (void)tap;
    const siglip *own = pass->vit->own;
    fr_vit_run_norm(pass, own->final_norm, patches, pass->normed);
    fr_vit_pool_patches(pass, pass->normed, pass->result);
    fr_vit_run_norm(pass, own->pooled_norm, pass->result, pass->normed);
    fr_vit_run_linear(pass, own->projection, pass->normed, pass->result, false);
}

static void offset_by_one(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++) values[i] += 1;
}

static size_t read_pooling(fr_tower_reader *r, size_t along)
{
    const size_t tokens = fr_read_outer_count(
        r, (fr_config_key){"mm.tokens_per_image", "mm_tokens_per_image"}, 256, FR_MAX_VIEW_PATCHES);
    const bool is_projector = fr_words_have("clip", r->config.architecture);
    return fr_config_count(&r->config, (fr_config_key){"vision.projector.scale_factor", NULL},
                           is_projector ? 4 : FR_MAX(1, along / (size_t)sqrt((double)tokens)),
                           FR_MAX_MERGE);
}

void fr_read_gemma3_tower(fr_tower_reader *r, fr_vit *vit)
{
    siglip *own = read_siglip(r, (siglip_defaults){768, 12, 16}, vit);
    if (!own) return;
    vit->input.kind = FR_PROCESSOR_GEMMA3;
    vit->bidirectional = true;
    vit->project = project_pooled;
    set_merge(r, read_pooling(r, vit->most_along), vit);

    const fr_spellings norm = {"mm.soft_emb_norm mm.mm_soft_emb_norm", "mm_soft_emb_norm"};
    own->pooled_norm.epsilon = own->final_norm.epsilon;
    own->pooled_norm.weight = fr_reader_vector(r, fr_reader_take(r, norm, ".weight", vit->width, 1),
                                               fr_is_gguf(&r->config) ? NULL : offset_by_one);
    const fr_spellings name = {"mm.input_projection.weight mm.mm_input_projection.weight",
                               "mm_input_projection_weight"};
    const fr_tensor *tensor = fr_reader_take(r, name, "", vit->output_width, vit->width);
    if (!tensor) return;
    const fr_type_info *type = tensor->type->unpack ? fr_type_by_number(FR_TYPE_F32) : tensor->type;
    own->projection.matrix =
        fr_reader_note(r, fr_weights_add_transposed(r->weights, tensor, type, FR_HOST));
}
