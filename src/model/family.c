/* Each family's description, then the registry, with a row for each and its defaults. */
#include "model/family.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/fmath.h"
#include "model/layers/delta_net.h"
#include "model/layers/mixture.h"

/* ---- Llama, the many models that share its architecture, and its near relations ---- */

static void describe_llama(fr_config *s, fr_shape *shape)
{
    fr_shape_read_windows(s, shape, 0);
    shape->rope.mscale = fr_is_gguf(s); /* Mistral's files state only YaRN's other setting */
    shape->rope.mscale_all_dim =
        fr_config_amount(s, (fr_config_key){"rope.scaling.yarn_log_multiplier", NULL});
    /* Mixtral */
    if (fr_config_or_zero(s, (fr_config_key){"expert_count", "num_local_experts"}, FR_MAX_EXPERTS))
        fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = true}, false);
}

/* Attention sharpens each time that the position passes the original context again. */
static void describe_ministral3(fr_config *s, fr_shape *shape)
{
    const fr_config_key growth = {"attention.temperature_scale", "llama_4_scaling_beta"};
    const fr_config_key period = {"rope.scaling.original_context_length",
                                  "original_max_position_embeddings"};
    describe_llama(s, shape);
    shape->score_growth = (float)fr_config_amount(s, growth);
    if (shape->score_growth != 0)
        shape->score_period = fr_config_count(s, period, 0, FR_MAX_CONTEXT);
}

/* Some layers have no RoPE, and only those may have a window. */
static void describe_smollm3(fr_config *s, fr_shape *shape)
{
    const fr_json *has_rope =
        fr_config_value(s, (fr_config_key){"attention.rope_pattern", "no_rope_layers"});
    const size_t period =
        fr_config_count(s, (fr_config_key){NULL, "no_rope_layer_interval"}, 4, FR_MAX_LAYERS);
    const bool typed =
        fr_config_value(s, (fr_config_key){"attention.sliding_window_pattern", "layer_types"});
    fr_shape_read_windows(s, shape, 0);
    for (size_t i = 0; i < shape->layers; i++) {
        fr_layer_shape *layer = &shape->layer[i];
        layer->no_rope = (i + 1) % period == 0;
        if (fr_json_is(has_rope, FR_JSON_ARRAY) && i < has_rope->count) {
            const fr_json *item = &has_rope->items[i];
            layer->no_rope = !fr_json_bool(item, fr_json_number(item, 0) != 0);
        }
        layer->windowed &= typed || layer->no_rope;
    }
}

/* Its fused tensors and its LongRoPE need no word here: they are recognised in any model. */
static void describe_phi3(fr_config *s, fr_shape *shape)
{
    fr_shape_read_windows(s, shape, 0);
    fr_shape_read_partial_rope(s, shape);
}

/* ---- Granite 3: Llama with four multipliers ---- */

static void describe_granite(fr_config *s, fr_shape *shape)
{
    const fr_config_key scores = {"attention.scale", "attention_multiplier"};
    shape->embedding_scale =
        (float)fr_config_number(s, (fr_config_key){"embedding_scale", "embedding_multiplier"}, 1);
    shape->residual_scale =
        (float)fr_config_number(s, (fr_config_key){"residual_scale", "residual_multiplier"}, 1);
    shape->logit_scale =
        (float)(1 / fr_config_number(s, (fr_config_key){"logit_scale", "logits_scaling"}, 1));
    shape->score_scale =
        (float)(fr_is_gguf(s) ? fr_config_amount(s, scores) : fr_config_number(s, scores, 1));

    const bool has_rope = fr_config_flag(s, (fr_config_key){"rope.scaling.finetuned", NULL}, true);
    for (size_t i = 0; i < shape->layers; i++) shape->layer[i].no_rope = !has_rope;
}

static void describe_granite_moe(fr_config *s, fr_shape *shape)
{
    describe_granite(s, shape);
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = true}, false);
}

/* ---- Qwen2 and 2.5, Qwen3, and the hybrids from Qwen3.5 on ---- */

/* Without a list of types, the windows start after the first layers. */
static void read_qwen_windows(fr_config *s, fr_shape *shape)
{
    fr_shape_read_windows(s, shape, 0);
    if (fr_config_value(s, (fr_config_key){NULL, "layer_types"})) return;
    const size_t full =
        fr_config_or_zero(s, (fr_config_key){NULL, "max_window_layers"}, FR_MAX_LAYERS);
    for (size_t i = 0; i < shape->layers; i++) shape->layer[i].windowed &= i >= full;
}

static void describe_qwen2(fr_config *s, fr_shape *shape)
{
    read_qwen_windows(s, shape);
    shape->always_biased = !fr_is_gguf(s);
}

static void describe_qwen3(fr_config *s, fr_shape *shape)
{
    read_qwen_windows(s, shape);
    shape->qk_norms = true;
}

static void describe_qwen3_moe(fr_config *s, fr_shape *shape)
{
    fr_shape_read_windows(s, shape, 0);
    shape->qk_norms = true;
    const fr_config_key as_ollama_says = {"norm_top_k_prob", NULL};
    const bool renormalise = fr_config_flag(s, as_ollama_says, fr_is_gguf(s));
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = renormalise}, true);
}

/* On text, its three axes of position are equal, which leaves plain RoPE. */
static void describe_qwen35(fr_config *s, fr_shape *shape)
{
    const fr_config_key interval = {"full_attention_interval", "full_attention_interval"};
    const size_t period = fr_config_count(s, interval, 4, FR_MAX_LAYERS);
    shape->qk_norms = shape->gated_attention = true;
    shape->zero_centred_norms = !fr_is_gguf(s);
    fr_shape_read_partial_rope(s, shape);
    size_t recurrent = 0;
    for (size_t i = 0; i < shape->layers; i++) {
        if (fr_layer_has_type(s, shape, i, "attention.recurrent_layers", "linear_attention",
                              period)) {
            shape->layer[i].kind = FR_DELTA_NET;
            recurrent++;
        }
    }
    if (recurrent) shape->recurrent = fr_delta_net_shape(s, recurrent);
}

static void describe_qwen35_moe(fr_config *s, fr_shape *shape)
{
    describe_qwen35(s, shape);
    fr_shape_read_mixture(s, shape, (fr_mixture_rules){.renormalise = true}, false);
}

/* ---- Gemma 2, 3 and 4: norms on both sides of each block, and windows in most layers ---- */

static void describe_gemma(fr_config *s, fr_shape *shape, size_t window_period)
{
    if (fr_is_gguf(s)) shape->activation = FR_GELU;
    shape->post_norms = true;
    shape->embedding_scale = sqrtf((float)shape->width);
    shape->logit_cap = (float)fr_config_amount(
        s, (fr_config_key){"final_logit_softcapping", "final_logit_softcapping"});
    fr_shape_read_windows(s, shape, window_period);
}

/* GGUF omits the scores' scale. It is the head size's in all but the 27B, known by its depth. */
static float usual_scale(const fr_shape *shape, size_t layers_of_27b)
{
    const size_t size =
        shape->layers == layers_of_27b ? shape->width / shape->heads : shape->layer[0].head_size;
    return 1 / sqrtf((float)size);
}

float fr_gemma3_usual_scale(const fr_shape *shape)
{
    return usual_scale(shape, 62);
}

static float stated_scale(fr_config *s)
{
    return 1 / sqrtf((float)fr_config_number(s, (fr_config_key){NULL, "query_pre_attn_scalar"}, 0));
}

static void describe_gemma2(fr_config *s, fr_shape *shape)
{
    describe_gemma(s, shape, 2);
    shape->score_scale = fr_is_gguf(s) ? usual_scale(shape, 46) : stated_scale(s);
    shape->zero_centred_norms = !fr_is_gguf(s);
    shape->score_cap = (float)fr_config_amount(
        s, (fr_config_key){"attn_logit_softcapping", "attn_logit_softcapping"});
}

static void describe_gemma3(fr_config *s, fr_shape *shape)
{
    describe_gemma(s, shape, 6);
    shape->score_scale = fr_is_gguf(s) ? fr_gemma3_usual_scale(shape) : stated_scale(s);
    shape->zero_centred_norms = !fr_is_gguf(s);
    shape->qk_norms = shape->rope.own_in_windows = true;
}

/* GGUF states the windowed layers' heads apart, and an older config.json those of the others. */
static void size_heads(fr_config *s, fr_shape *shape, size_t index)
{
    fr_layer_shape *layer = &shape->layer[index];
    const bool shared = fr_is_gguf(s)
                            ? !fr_find_tensor(s, fr_place_at(FR_ROLE_VALUE, index)) &&
                                  !fr_find_tensor(s, fr_place_at(FR_ROLE_QKV, index))
                            : fr_config_flag(s, (fr_config_key){NULL, "attention_k_eq_v"}, false);
    layer->keys_as_values = shared && !layer->windowed;
    if (layer->windowed) {
        layer->head_size = fr_config_count(s, (fr_config_key){"attention.key_length_swa", NULL},
                                           layer->head_size, FR_MAX_HEAD_SIZE);
    } else if (!fr_is_gguf(s) && !fr_config_value(s, (fr_config_key){NULL, "per_layer_config"})) {
        const fr_config_key kv_heads = {NULL, shared ? "num_global_key_value_heads" : NULL};
        layer->head_size =
            fr_config_count(s, (fr_config_key){NULL, "global_head_dim"}, 512, FR_MAX_HEAD_SIZE);
        layer->kv_heads = fr_config_count(s, kv_heads, layer->kv_heads, shape->heads);
    }
    layer->value_size = layer->head_size;
}

/* The last layers read the keys and values of the last one of their kind that has its own. */
static void share_kv(fr_config *s, fr_shape *shape)
{
    const fr_config_key sharing = {"attention.shared_kv_layers", "num_kv_shared_layers"};
    const size_t owners = shape->layers - fr_config_or_zero(s, sharing, shape->layers);
    const bool doubled = fr_config_flag(s, (fr_config_key){NULL, "use_double_wide_mlp"}, false);
    for (fr_layer_shape *layer = shape->layer + owners; layer < shape->layer + shape->layers;
         layer++) {
        for (size_t i = 0; i < owners; i++) {
            if (shape->layer[i].windowed == layer->windowed) layer->kv_source = i;
        }
        if (layer->kv_source >= owners) {
            fr_config_fail(s, FR_ERR_UNSUPPORTED,
                           "layer %zu has no earlier layer to take keys and values from",
                           layer->kv_source);
        }
        if (doubled) layer->ffn_width *= 2;
    }
}

/* Experts run beside the dense block, not in its place. */
static void add_experts(fr_config *s, fr_shape *shape)
{
    const bool routed = fr_config_flag(s, (fr_config_key){NULL, "enable_moe_block"}, false) ||
                        fr_config_or_zero(s, (fr_config_key){"expert_count", NULL}, FR_MAX_EXPERTS);
    if (!routed) return;
    shape->mixture = fr_mixture_rules_read(
        s, (fr_mixture_rules){.renormalise = true, .activation = shape->activation});
    for (size_t i = 0; i < shape->layers; i++) {
        shape->layer[i].routed = true;
        if (shape->layer[i].ffn_width) continue;
        fr_config_fail(s, FR_ERR_MALFORMED, "the width of its dense blocks is missing");
    }
}

void fr_describe_gemma4_layers(fr_config *s, fr_shape *shape)
{
    const fr_config_key layer_inputs = {"embedding_length_per_layer_input",
                                        "hidden_size_per_layer_input"};
    describe_gemma(s, shape, 6);
    shape->layer[shape->layers - 1].windowed = false;
    shape->qk_norms = shape->value_norm = shape->rope.own_in_windows = shape->layer_scales = true;
    shape->score_scale = 1;
    shape->layer_input_width = fr_config_or_zero(s, layer_inputs, FR_MAX_WIDTH / shape->layers);
    for (size_t i = 0; i < shape->layers; i++) size_heads(s, shape, i);
    add_experts(s, shape);
}

static void describe_gemma4(fr_config *s, fr_shape *shape)
{
    fr_describe_gemma4_layers(s, shape);
    share_kv(s, shape);
}

/* ---- GLM-4.5 to 4.7. The Flash model is a DeepSeek ---- */

static void describe_glm4_moe(fr_config *s, fr_shape *shape)
{
    const bool has_norms = fr_find_tensor(s, fr_place_at(FR_ROLE_QUERY_NORM, 0));
    shape->qk_norms = fr_config_flag(s, (fr_config_key){NULL, "use_qk_norm"}, has_norms);
    fr_shape_read_partial_rope(s, shape);
    fr_shape_read_mixture(s, shape,
                          (fr_mixture_rules){.sigmoid = true, .renormalise = !fr_is_gguf(s)}, true);
}

/* ---- DeepSeek-V2 and V3, and GLM-4.7-Flash: latent attention, dense layers, then experts ---- */

/* A newer GGUF file gives the latent's sizes as the heads', and the real ones apart. */
static void size_latent_heads(fr_config *s, fr_shape *shape)
{
    const fr_layer_shape stated = shape->layer[0];
    const bool gguf = fr_is_gguf(s);
    const size_t dims = fr_config_count(
        s, (fr_config_key){"rope.dimension_count", "qk_rope_head_dim"}, 0, FR_MAX_HEAD_SIZE / 2);
    const size_t room = FR_MAX_HEAD_SIZE - dims;
    const size_t head_size =
        gguf ? fr_config_count(s, (fr_config_key){"attention.key_length_mla", NULL},
                               stated.head_size, FR_MAX_HEAD_SIZE)
             : dims + fr_config_count(s, (fr_config_key){NULL, "qk_nope_head_dim"}, 0, room);
    const size_t value_size =
        fr_config_count(s, (fr_config_key){"attention.value_length_mla", "v_head_dim"},
                        gguf ? stated.value_size : 0, FR_MAX_HEAD_SIZE);
    if (head_size <= dims) {
        fr_config_fail(s, FR_ERR_MALFORMED, "a head of size %zu cannot have %zu RoPE dimensions",
                       head_size, dims);
    }
    shape->rope.dims = dims;
    shape->latent.rank =
        fr_config_count(s, (fr_config_key){"attention.kv_lora_rank", "kv_lora_rank"}, 0, room);
    shape->latent.query_rank =
        fr_config_or_zero(s, (fr_config_key){"attention.q_lora_rank", "q_lora_rank"}, FR_MAX_WIDTH);
    for (fr_layer_shape *layer = shape->layer; layer < shape->layer + shape->layers; layer++) {
        layer->kind = FR_LATENT_ATTENTION;
        layer->kv_heads = 1;
        layer->head_size = head_size;
        layer->value_size = value_size;
    }
}

/* YaRN's magnitude applies to whole queries and keys, not only to their RoPE part. GGUF keeps
 * one of its two settings, times 0.1; they are equal in every released model. */
static void scale_scores(fr_config *s, fr_shape *shape)
{
    const double factor = fr_config_number(s, (fr_config_key){"rope.scaling.factor", "factor"}, 1);
    const double stated =
        fr_config_amount(s, (fr_config_key){"rope.scaling.yarn_log_multiplier", "mscale_all_dim"});
    const double all_dim = fr_is_gguf(s) ? 10 * stated : stated;
    const double magnitude = factor > 1 ? 1 + 0.1 * all_dim * fr_log(factor) : 1;
    shape->score_scale = (float)(magnitude * magnitude / sqrt((double)shape->layer[0].head_size));
    if (fr_is_gguf(s)) shape->rope.mscale = shape->rope.mscale_all_dim = all_dim;
}

/* Mistral Large 3 sharpens its attention as Ministral 3 does. */
static void grow_scores(fr_config *s, fr_shape *shape)
{
    shape->score_growth =
        (float)fr_config_amount(s, (fr_config_key){"attention.temperature_scale", NULL});
    if (shape->score_growth == 0) return;
    const size_t original = fr_config_or_zero(
        s, (fr_config_key){"rope.scaling.original_context_length", NULL}, FR_MAX_CONTEXT);
    shape->score_period = fr_config_count(s, (fr_config_key){"attention.temperature_length", NULL},
                                          original, FR_MAX_CONTEXT);
}

static void describe_deepseek(fr_config *s, fr_shape *shape)
{
    shape->rope.adjacent = fr_config_flag(s, (fr_config_key){NULL, "rope_interleave"}, true);
    size_latent_heads(s, shape);
    scale_scores(s, shape);
    grow_scores(s, shape);

    /* Some files do not name their router's function. Only the sigmoid one has this bias. */
    bool routed = false;
    bool sigmoid = false;
    for (size_t i = 0; i < shape->layers; i++) {
        routed = routed || fr_layer_has_router(s, i);
        sigmoid = sigmoid || fr_find_tensor(s, fr_place_at(FR_ROLE_ROUTER_BIAS, i));
    }
    const fr_mixture_rules usual = {.sigmoid = sigmoid, .renormalise = sigmoid && !fr_is_gguf(s)};
    if (routed) fr_shape_read_mixture(s, shape, usual, true);
}

/* ---- gpt-oss: sinks, a window in every other layer, and clamped experts ---- */

static void describe_gpt_oss(fr_config *s, fr_shape *shape)
{
    shape->sinks = true;
    shape->rope.fractional_ramp = fr_is_gguf(s); /* it was trained so; older files do not say */
    fr_shape_read_windows(s, shape, 2);
    fr_shape_read_mixture(s, shape,
                          (fr_mixture_rules){.renormalise = true, .activation = FR_CLAMPED}, false);
}

/* ---- The registry ---- */

/* clang-format off */
static const fr_family FAMILIES[] = {
    {"llama", {"llama", "mistral", "ministral", "mixtral"}, describe_llama,
     .gguf_pairs_adjacent = true, .writable = true},
    {"mistral3", {"ministral3"}, describe_ministral3, .gguf_pairs_adjacent = true},
    {"smollm3", {"smollm3"}, describe_smollm3, .gguf_pairs_adjacent = true, .writable = true},
    {"phi3", {"phi3"}, describe_phi3, .writable = true},
    {"granite", {"granite"}, describe_granite, .gguf_pairs_adjacent = true, .writable = true},
    {"granitemoe", {"granitemoe"}, describe_granite_moe, .gguf_pairs_adjacent = true},
    {"qwen2", {"qwen2"}, describe_qwen2, .writable = true},
    {"qwen3", {"qwen3"}, describe_qwen3, .writable = true},
    {"qwen3moe", {"qwen3_moe"}, describe_qwen3_moe, .writable = true},
    {"qwen35", {"qwen3_5_text"}, .describe = describe_qwen35},
    {"qwen35moe", {"qwen3_5_moe_text"}, .describe = describe_qwen35_moe},
    {"gemma2", {"gemma2"}, .describe = describe_gemma2},
    {"gemma3", {"gemma3_text"}, describe_gemma3, .writable = true},
    {"gemma4", {"gemma4_text", "gemma4_unified_text"}, .describe = describe_gemma4},
    {"glm4moe", {"glm4_moe"}, describe_glm4_moe, .writable = true},
    {"deepseek2", {"deepseek_v2", "deepseek_v3", "glm4_moe_lite"}, .describe = describe_deepseek},
    {"gpt-oss", {"gpt_oss"}, .describe = describe_gpt_oss},
    {"gemma-embedding", {NULL}, describe_gemma3, .only_embeds = true},
    {"bert", {"bert", "roberta", "xlm-roberta", "camembert"}, .only_embeds = true, .is_encoder = true},
    {"nomic-bert", {"nomic_bert"}, .only_embeds = true, .is_encoder = true},
};
/* clang-format on */

/* What a config means by leaving a key out, where that differs from Llama. */
typedef struct defaults {
    const char *name;
    const char *json;
} defaults;

/* The keys are JSON as it stands. `shared` is SHARED(...) or NONE. */
#define ROW(name, shared, ...) \
    { \
        name, "{" shared #__VA_ARGS__ "}" \
    }
#define SHARED(...) #__VA_ARGS__ ", "
#define NONE ""

/* clang-format off */
#define MISTRAL SHARED("max_position_embeddings": 131072, "num_key_value_heads": 8)
#define QWEN SHARED("use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28)
#define QWEN35 SHARED("head_dim": 256, "partial_rotary_factor": 0.25)
#define GEMMA SHARED("num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, \
    "query_pre_attn_scalar": 256, "hidden_activation": "gelu_pytorch_tanh")
#define GEMMA4 GEMMA SHARED("rope_parameters": {"sliding_attention": {"rope_theta": 1e4}, \
    "full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25, "rope_theta": 1e6}})

/* Those of transformers' classes. Most sizes are not here: a wrong guess would not fit the tensors,
 * and to say that the setting is missing is clearer. */
static const defaults OF_FOLDERS[] = {
    ROW("mistral", MISTRAL, "sliding_window": 4096),
    ROW("ministral", MISTRAL, "sliding_window": 4096),
    ROW("mixtral", MISTRAL, "rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_experts_per_tok": 2),
    ROW("ministral3", NONE, "max_position_embeddings": 262144, "num_key_value_heads": 8,
        "head_dim": 128, "rms_norm_eps": 1e-5,
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16,
                            "original_max_position_embeddings": 16384, "mscale": 1,
                            "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}),
    ROW("smollm3", NONE, "max_position_embeddings": 32768, "rope_theta": 2e6,
        "use_sliding_window": false),
    ROW("phi3", NONE, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5),
    ROW("granitemoe", NONE, "num_experts_per_tok": 2),
    ROW("qwen2", QWEN, "max_position_embeddings": 32768),
    ROW("qwen3", QWEN, "max_position_embeddings": 32768, "head_dim": 128),
    ROW("qwen3_moe", QWEN, "max_position_embeddings": 32768, "num_experts_per_tok": 8),
    ROW("qwen3_5_text", QWEN35, "max_position_embeddings": 32768),
    ROW("qwen3_5_moe_text", QWEN35, "max_position_embeddings": 32768, "num_experts_per_tok": 8),
    ROW("gemma2", GEMMA, "max_position_embeddings": 8192, "sliding_window": 4096,
        "final_logit_softcapping": 30, "attn_logit_softcapping": 50),
    ROW("gemma3_text", GEMMA, "max_position_embeddings": 131072, "sliding_window": 4096,
        "rope_theta": 1e6),
    ROW("gemma4_text", GEMMA4, "max_position_embeddings": 131072, "sliding_window": 512),
    ROW("gemma4_unified_text", GEMMA4, "max_position_embeddings": 262144,
        "sliding_window": 1024),
    ROW("glm4_moe", NONE, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
        "partial_rotary_factor": 0.5, "num_experts_per_tok": 8),
    ROW("deepseek_v2", NONE, "topk_method": "greedy"),
    ROW("deepseek_v3", NONE, "max_position_embeddings": 4096, "routed_scaling_factor": 2.5,
        "n_group": 8, "topk_group": 4, "num_experts_per_tok": 8),
    ROW("glm4_moe_lite", NONE, "max_position_embeddings": 202752, "rms_norm_eps": 1e-5,
        "routed_scaling_factor": 1.8, "num_experts_per_tok": 4),
    ROW("gpt_oss", NONE, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 64,
        "sliding_window": 128, "num_experts_per_tok": 4, "rope_theta": 1.5e5,
        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                            "original_max_position_embeddings": 4096}),
};

/* Those of llama.cpp, for files from before its converter wrote these keys. */
static const defaults OF_GGUF[] = {
    ROW("gemma2", NONE, "gemma2.attention.sliding_window": 4096,
        "gemma2.final_logit_softcapping": 30, "gemma2.attn_logit_softcapping": 50),
};
/* clang-format on */

/* `name` is config.json's model_type, or GGUF's architecture. */
static void adopt_defaults(fr_config *s, const char *name, fr_arena *arena)
{
    const defaults *rows = fr_is_gguf(s) ? OF_GGUF : OF_FOLDERS;
    const size_t count = fr_is_gguf(s) ? FR_COUNT_OF(OF_GGUF) : FR_COUNT_OF(OF_FOLDERS);
    const fr_json **scope = &s->scopes[FR_SCOPE_DEFAULTS];
    for (size_t i = 0; s->status == FR_OK && i < count; i++) {
        if (strcmp(rows[i].name, name) == 0)
            s->status = fr_json_parse(arena, rows[i].json, strlen(rows[i].json), scope, s->error);
    }
    fr_config_find_rope(s);
}

/* The names that a family goes by in one format; NULL past the last. */
static const char *name_of(const fr_family *family, bool gguf, size_t index)
{
    if (gguf) return index == 0 ? family->architecture : NULL;
    return index < FR_COUNT_OF(family->model_types) ? family->model_types[index] : NULL;
}

const fr_family *fr_family_find(fr_config *config, fr_arena *arena)
{
    const bool gguf = fr_is_gguf(config);
    const char *key = gguf ? "general.architecture" : "model_type";
    const fr_json *name = gguf ? fr_json_get(config->checkpoint->settings, key)
                               : fr_config_value(config, (fr_config_key){NULL, key});
    const char *wanted = fr_json_string(name, NULL);
    if (!wanted) {
        fr_config_fail(config, FR_ERR_MALFORMED, "the setting %s is missing", key);
        return NULL;
    }
    fr_buffer known = {0};
    const fr_family *found = NULL;
    for (const fr_family *f = FAMILIES; f < FAMILIES + FR_COUNT_OF(FAMILIES); f++) {
        const char *own = NULL;
        for (size_t i = 0; (own = name_of(f, gguf, i)) != NULL; i++) {
            if (strcmp(own, wanted) == 0) found = f;
            fr_buffer_printf(&known, "%s%s", known.size ? ", " : "", own);
        }
    }
    if (found) {
        config->architecture = found->architecture;
        adopt_defaults(config, wanted, arena);
    } else {
        fr_config_fail(config, FR_ERR_UNSUPPORTED,
                       "unsupported architecture '%s'; this release runs %s", wanted,
                       fr_buffer_text(&known));
    }
    fr_buffer_free(&known);
    return found;
}
