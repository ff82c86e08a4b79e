/* The registry: a row for each family, and its defaults. */
#include "model/family.h"

#include <string.h>

#include "base/alloc.h"
#include "model/families/families.h"

/* clang-format off */
static const fr_family FAMILIES[] = {
    {"llama", {"llama", "mistral", "ministral", "mixtral"}, fr_describe_llama,
     .gguf_pairs_adjacent = true},
    {"mistral3", {"ministral3"}, fr_describe_ministral3, .gguf_pairs_adjacent = true},
    {"smollm3", {"smollm3"}, fr_describe_smollm3, .gguf_pairs_adjacent = true},
    {"llama4", {"llama4_text"}, .describe = fr_describe_llama4},
    {"phi3", {"phi3"}, .describe = fr_describe_phi3},
    {"granite", {"granite"}, fr_describe_granite, .gguf_pairs_adjacent = true},
    {"granitemoe", {"granitemoe"}, fr_describe_granite_moe, .gguf_pairs_adjacent = true},
    {"granitehybrid", {"granitemoehybrid"}, fr_describe_granite_hybrid, .gguf_pairs_adjacent = true},
    {"nemotron_h", {"nemotron_h"}, fr_describe_nemotron_h, .gguf_pairs_adjacent = true},
    {"nemotron_h_moe", {NULL}, fr_describe_nemotron_h, .gguf_pairs_adjacent = true},
    {"lfm2", {"lfm2"}, .describe = fr_describe_lfm2},
    {"lfm2moe", {"lfm2_moe"}, .describe = fr_describe_lfm2_moe},
    {"qwen3next", {"qwen3_next"}, .describe = fr_describe_qwen3_next},
    {"qwen2", {"qwen2"}, .describe = fr_describe_qwen2},
    {"qwen3", {"qwen3"}, .describe = fr_describe_qwen3},
    {"qwen3moe", {"qwen3_moe"}, .describe = fr_describe_qwen3_moe},
    {"qwen2vl", {"qwen2_vl", "qwen2_vl_text", "qwen2_5_vl", "qwen2_5_vl_text"},
     .describe = fr_describe_qwen2_vl},
    {"qwen3vl", {"qwen3_vl_text"}, .describe = fr_describe_qwen3_vl},
    {"qwen3vlmoe", {"qwen3_vl_moe_text"}, .describe = fr_describe_qwen3_vl_moe},
    {"qwen35", {"qwen3_5_text"}, .describe = fr_describe_qwen35},
    {"qwen35moe", {"qwen3_5_moe_text"}, .describe = fr_describe_qwen35_moe},
    {"gemma2", {"gemma2"}, .describe = fr_describe_gemma2},
    {"gemma3", {"gemma3_text"}, .describe = fr_describe_gemma3},
    {"gemma4", {"gemma4_text", "gemma4_unified_text"}, .describe = fr_describe_gemma4},
    {"glm4moe", {"glm4_moe"}, .describe = fr_describe_glm4_moe},
    {"deepseek2", {"deepseek_v2", "deepseek_v3", "glm4_moe_lite"},
     .describe = fr_describe_deepseek},
    {"minimax-m2", {"minimax_m2"}, .describe = fr_describe_minimax_m2},
    {"gpt-oss", {"gpt_oss"}, .describe = fr_describe_gpt_oss},
    {"gemma-embedding", {NULL}, fr_describe_gemma3, .only_embeds = true},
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
#define QWEN2_VL SHARED("use_sliding_window": false, "sliding_window": 4096, \
    "max_window_layers": 80, "rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_key_value_heads": 8)
#define QWEN3_VL SHARED("max_position_embeddings": 128000, "rope_theta": 5e5)
#define QWEN35 SHARED("head_dim": 256, "partial_rotary_factor": 0.25)
#define LFM2 SHARED("max_position_embeddings": 128000, "num_key_value_heads": 8, "norm_eps": 1e-5, \
    "rope_theta": 1e6, "conv_L_cache": 3)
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
    ROW("llama4_text", NONE, "max_position_embeddings": 131072, "head_dim": 128, "rope_theta": 5e5,
        "rms_norm_eps": 1e-5, "num_local_experts": 16, "num_experts_per_tok": 1,
        "attention_chunk_size": 8192, "floor_scale": 8192, "attn_scale": 0.1),
    ROW("phi3", NONE, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5),
    ROW("granitemoe", NONE, "num_experts_per_tok": 2),
    ROW("granitemoehybrid", NONE, "num_local_experts": 8, "num_experts_per_tok": 2,
        "mamba_n_groups": 1, "mamba_d_conv": 4),
    ROW("nemotron_h", NONE, "max_position_embeddings": 4096, "num_key_value_heads": 8,
        "head_dim": 128, "layer_norm_epsilon": 1e-5, "n_groups": 8, "conv_kernel": 4,
        "num_experts_per_tok": 2),
    ROW("lfm2", LFM2, "block_ffn_dim_multiplier": 1),
    ROW("lfm2_moe", LFM2, "num_experts_per_tok": 4),
    ROW("qwen3_next", QWEN35, "max_position_embeddings": 32768, "num_experts_per_tok": 10),
    ROW("qwen2", QWEN, "max_position_embeddings": 32768),
    ROW("qwen3", QWEN, "max_position_embeddings": 32768, "head_dim": 128),
    ROW("qwen3_moe", QWEN, "max_position_embeddings": 32768, "num_experts_per_tok": 8),
    ROW("qwen2_vl", QWEN2_VL, "max_position_embeddings": 32768),
    ROW("qwen2_vl_text", QWEN2_VL, "max_position_embeddings": 32768),
    ROW("qwen2_5_vl", QWEN2_VL, "max_position_embeddings": 32768),
    ROW("qwen2_5_vl_text", QWEN2_VL, "max_position_embeddings": 32768),
    ROW("qwen3_vl_text", QWEN3_VL, "head_dim": 128),
    ROW("qwen3_vl_moe_text", QWEN3_VL, "num_experts_per_tok": 4),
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
    ROW("minimax_m2", NONE, "max_position_embeddings": 196608, "head_dim": 128, "rope_theta": 5e6,
        "num_experts_per_tok": 8),
    ROW("gpt_oss", NONE, "max_position_embeddings": 131072, "rms_norm_eps": 1e-5, "head_dim": 64,
        "sliding_window": 128, "num_experts_per_tok": 4, "rope_theta": 1.5e5,
        "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                            "original_max_position_embeddings": 4096}),
};

/* Those of llama.cpp, for keys that its converter leaves out, or once did. */
static const defaults OF_GGUF[] = {
    ROW("gemma2", NONE, "gemma2.attention.sliding_window": 4096,
        "gemma2.final_logit_softcapping": 30, "gemma2.attn_logit_softcapping": 50),
    ROW("nemotron_h", NONE, "nemotron_h.attention.layer_norm_rms_epsilon": 1e-5),
    ROW("nemotron_h_moe", NONE, "nemotron_h_moe.attention.layer_norm_rms_epsilon": 1e-5),
    ROW("llama4", NONE, "llama4.attention.chunk_size": 8192,
        "llama4.attention.temperature_length": 8192, "llama4.attention.temperature_scale": 0.1),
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
